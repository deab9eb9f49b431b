"""Take from the assembled haplotypes what no single read can tell: long insertions, and which alleles lie together."""

import numpy as np

from tapwood.assembly.assemble import Assemblies
from tapwood.assembly.consensus import MOST_ASSEMBLED
from tapwood.assembly.sequences import INSERTED, UNPLACED, plainest
from tapwood.assembly.tiles import TILE_BASES
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.indel_rows import INDEL_CANDIDATE, LONGEST_REACH, WHOLE_FRAGMENT, left_align
from tapwood.reads.pileup import ReferenceSlice
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

_LEAST_INSERTION = 20
"""Shorter insertions than this are proposed by the reads that span them."""
_NEAR = 48
"""A haplotype proposes an insertion that lies within this many bases of its tile."""


def assembled_insertions(backend: Backend, assemblies: Assemblies, reference: ReferenceSlice) -> Array:
    """Return an `INDEL_CANDIDATE` row for each haplotype's longest insertion near its tile, if that is long."""
    count = len(assemblies.haplotypes)
    rows, is_sound = backend.empty(count, INDEL_CANDIDATE), backend.zeros(count, np.bool_)
    backend.launch(_propose_insertions, count, assemblies, reference, rows, is_sound)
    return backend.take(rows, backend.nonzero(is_sound))


def seed_clusters(backend: Backend, assemblies: Assemblies, clusters: Array, alleles: Alleles) -> None:
    """Set each cluster's `seeds` to the members that each haplotype of the nearest tile has."""
    backend.launch(_seed, MOST_ASSEMBLED * len(clusters) * bool(len(assemblies.tiles)), assemblies, clusters, alleles)


@step
def _propose_insertions(
    share: Share, assemblies: Assemblies, reference: ReferenceSlice, indels: np.ndarray, is_sound: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        haplotype, indel = assemblies.haplotypes[index], indels[index]
        places, start = haplotype["places"], assemblies.tiles[index // MOST_ASSEMBLED]["start"] - haplotype["origin"]
        run = size = first = 0
        for at in range(haplotype["first"], haplotype["end"]):
            if run > size and start - _NEAR <= places[at] < start + TILE_BASES + _NEAR:
                size, first = run, at - run
            run = run + 1 if places[at] == INSERTED else 0
        if not _LEAST_INSERTION <= size <= LONGEST_REACH:
            continue
        depths = 0
        for i in range(size):
            indel["bases"][i], depths = (
                plainest(haplotype["bases"][first + i]),
                depths + haplotype["depths"][first + i],
            )
        indel["position"], indel["size"] = haplotype["origin"] + places[first + size], size
        indel["weight"], indel["depth"], indel["is_given"] = WHOLE_FRAGMENT * depths // size, 0, False
        is_sound[index] = left_align(reference, indel)


@step
def _seed(share: Share, assemblies: Assemblies, clusters: np.ndarray, alleles: Alleles) -> None:
    starts = assemblies.tiles["start"]
    for index in range(share.first, share.end):
        cluster, number = clusters[index // MOST_ASSEMBLED], index % MOST_ASSEMBLED
        centred = (cluster["start"] + cluster["end"] - TILE_BASES) // 2  # where a tile with the same middle starts
        tile = min(count_below(starts, centred), len(starts) - 1)
        tile -= tile > 0 and centred - starts[tile - 1] <= abs(starts[tile] - centred)
        if cluster["members"] > 1 and abs(starts[tile] - centred) <= TILE_BASES + _NEAR:
            haplotype = assemblies.haplotypes[tile * MOST_ASSEMBLED + number]
            cluster["seeds"][number] = _members_on(haplotype, cluster, alleles)


@shared
def _members_on(haplotype: np.void, cluster: np.void, alleles: Alleles) -> int:
    """Return a bit for each of a cluster's members that an assembled haplotype has."""
    members, inserted, last = wide(0), 0, wide(UNPLACED)
    for at in range(haplotype["first"], haplotype["end"]):
        place = wide(haplotype["places"][at])
        if place <= INSERTED:
            inserted += place == INSERTED
            continue
        position = haplotype["origin"] + place
        if last != UNPLACED and cluster["start"] <= position < cluster["end"]:
            size, gap = inserted - (place - last - 1), haplotype["origin"] + last + 1
            for member in range(cluster["members"]):
                allele = alleles.rows[cluster["rows"][member]]
                if allele["kind"] == INDEL:
                    is_on = (
                        size == allele["length"] - allele["span"]
                        and 0 < gap - allele["position"] <= allele["repeat"] + 1
                    )
                else:
                    bases, ref, alt = haplotype["bases"][at], alleles.bases[allele["ref"]], alleles.bases[allele["alt"]]
                    is_on = position == allele["position"] and bases >> alt & 1 == 1 and bases >> ref & 1 == 0
                members |= wide(is_on) << member
        inserted, last = 0, place
    return members
