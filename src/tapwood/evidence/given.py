"""Propose the alleles of a list, whatever the reads show.

They are observed apart from the library's own candidates, so that a list changes no other call, however dense it is.
Each indel gets a cluster to itself, with copies of the library's candidate indels around it as its rivals. The
candidate SNVs there are members too, or the indel would be taken to explain their mismatches. Overlapping clusters
share those SNVs' rows, so the margins that are written in them mean nothing.
"""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.evidence.clusters import CLUSTER, CLUSTER_FLANK, WIDEST, describe_cluster
from tapwood.evidence.gate import Gating, Places
from tapwood.evidence.indel_rows import INDEL_CANDIDATE, LONGEST_REACH, left_align
from tapwood.evidence.propose import Proposal
from tapwood.genome.bases import A, N, T
from tapwood.reads.counts import Counts
from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

GIVEN_ALLELE = np.dtype(
    [
        ("first", "i8"),  # where its REF starts in the list's bases; its ALT follows
        ("position", "i4"),
        ("span", "i4"),  # the length of REF
        ("length", "i4"),  # the length of ALT
    ],
    align=True,
)
"""An SNV, or a left-aligned indel with its anchor base, which at a contig's start comes after it, as in a VCF."""

_GIVEN_WEIGHT = 1 << 28
"""A given indel outweighs any that reads propose, and so is its cluster's first member."""


class GivenAlleles(NamedTuple):
    """One contig's `GIVEN_ALLELE` rows, in order of position and each once, and the bases that they point into."""

    rows: np.ndarray
    bases: np.ndarray

    def between(self, start: int, end: int) -> "GivenAlleles":
        """Return the alleles whose positions lie in a range, with only their own bases."""
        rows = self.rows[
            bisect.bisect_left(self.rows["position"], start) : bisect.bisect_left(self.rows["position"], end)
        ]
        if not len(rows):
            return NO_ALLELES
        rows, first, last = rows.copy(), rows["first"][0], rows[-1]
        rows["first"] -= first
        return GivenAlleles(rows, self.bases[first : last["first"] + last["span"] + last["length"]])

    def take(self, numbers: np.ndarray) -> "GivenAlleles":
        """Return the alleles with some numbers, in that order, with only their own bases."""
        rows = self.rows.take(numbers)
        sizes = rows["span"].astype(np.int64) + rows["length"]
        firsts = np.cumsum(sizes) - sizes
        bases = self.bases[np.repeat(rows["first"] - firsts, sizes) + np.arange(sizes.sum())]
        rows["first"] = firsts
        return GivenAlleles(rows, bases)

    @classmethod
    def join(cls, parts: Sequence["GivenAlleles"]) -> "GivenAlleles":
        """Return one or more lists as one, which is in order only if each one's alleles lie after the last's."""
        rows = joined([part.rows for part in parts])
        rows["first"] += offsets([len(part.bases) for part in parts], [len(part.rows) for part in parts])
        return cls(rows, np.concatenate([part.bases for part in parts]))


NO_ALLELES = GivenAlleles(np.zeros(0, GIVEN_ALLELE), np.zeros(0, np.uint8))


def observable(given: GivenAlleles) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows that are SNVs, and of those that are indels of a size that can be realigned."""
    sizes, firsts = given.rows["length"] - given.rows["span"], given.rows["first"]
    is_known, has_anchor = given.bases[firsts] != N, given.bases[firsts] == given.bases[firsts + given.rows["span"]]
    is_indel = has_anchor & (sizes != 0) & (np.abs(sizes) <= LONGEST_REACH)
    return np.flatnonzero(is_known & (sizes == 0)), np.flatnonzero(is_known & is_indel)


def propose_snvs(backend: Backend, own: Proposal, given: GivenAlleles, numbers: np.ndarray) -> Proposal:
    """Propose some of a list's SNVs, a site for each in order. The library's `own` proposal gives their contexts."""
    counts = own.gating.counts
    places = backend.upload(given.rows["position"][numbers].astype(np.int64) - counts.reference.origin)
    alts = backend.join(own.gating.alts, backend.empty(0, np.uint8))
    backend.launch(_admit_a_base, len(places), own.gating, places, alts)
    no_indels = backend.empty(0, INDEL_CANDIDATE), backend.empty(0, CLUSTER), own.assemblies
    return Proposal(own.gating._replace(alts=alts), Places(0, places, backend.empty(0, np.int64)), *no_indels)


def propose_indels(backend: Backend, own: Proposal, given: GivenAlleles, numbers: np.ndarray) -> Proposal:
    """Propose some of a list's indels, a cluster for each in their order. Such clusters may overlap."""
    counts, listed = own.gating.counts, backend.zeros(len(numbers), INDEL_CANDIDATE)
    sizes, clusters = backend.empty(len(numbers), np.int64), backend.zeros(len(numbers), CLUSTER)
    backend.launch(_spell, len(numbers), counts, *backend.upload((given, numbers)), own.indels, listed, sizes)
    starts, total = backend.scan(sizes)
    indels = backend.empty(total, INDEL_CANDIDATE)
    is_site = backend.zeros(len(own.gating.alts), np.bool_)
    backend.launch(_group, len(numbers), own.gating, own.indels, listed, starts, indels, clusters, is_site)
    places = Places(0, backend.nonzero(is_site), backend.empty(0, np.int64))
    return Proposal(own.gating, places, indels, clusters, own.assemblies)


@step
def _admit_a_base(share: Share, own: Gating, places: np.ndarray, alts: np.ndarray) -> None:
    """Give each place a candidate if it has none, which a site needs. Its likelihoods cover all four bases anyway.

    The candidate is an A or a T, which makes no CpG for a neighbour. Two threads may set the same value.
    """
    for index in range(share.first, share.end):
        at = places[index]
        alts[at] = own.alts[at] if own.alts[at] else 1 << (T if own.counts.reference.bases[at] == A else A)


@step
def _spell(
    share: Share,
    counts: Counts,
    given: GivenAlleles,
    numbers: np.ndarray,
    own: np.ndarray,
    listed: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Write each given indel as a candidate, and count the indels of its cluster."""
    for index in range(share.first, share.end):
        allele, indel = given.rows[numbers[index]], listed[index]
        indel["position"], indel["size"] = allele["position"] + 1, allele["length"] - allele["span"]
        for i in range(indel["size"]):
            indel["bases"][i] = given.bases[allele["first"] + allele["span"] + 1 + i]
        indel["is_given"], indel["weight"] = True, _GIVEN_WEIGHT * left_align(counts.reference, indel)
        sizes[index] = 1 + _copy_rivals(indel, own, own[:0])


@step
def _group(
    share: Share,
    gating: Gating,
    own: np.ndarray,
    listed: np.ndarray,
    starts: np.ndarray,
    indels: np.ndarray,
    clusters: np.ndarray,
    is_site: np.ndarray,
) -> None:
    """Describe each given indel's cluster, and mark the candidate SNVs in it. Two threads may set the same mark."""
    counts, origin = gating.counts, gating.counts.reference.origin
    for index in range(share.first, share.end):
        first, end = starts[index], starts[index + 1]
        indels[first] = listed[index]
        _copy_rivals(listed[index], own, indels[first + 1 : end])
        cluster = clusters[index]
        describe_cluster(counts, indels, first, end - first, cluster)
        cluster["is_tangled"], cluster["is_given"] = cluster["is_tangled"] or listed[index]["weight"] == 0, True
        for at in range(cluster["start"] - origin, 0 if cluster["is_tangled"] else cluster["end"] - origin):
            if gating.alts[at]:
                is_site[at] = True


@shared
def _copy_rivals(given: np.void, own: np.ndarray, out: np.ndarray) -> int:
    """Count the library's other indels that lie near a given one and fit its cluster. Copy those that fit in `out`."""
    start, end, count = wide(given["position"]), wide(given["end"]), 0
    first = count_below(own["position"], start - LONGEST_REACH - 2 * CLUSTER_FLANK)
    for number in range(first, count_below(own["position"], end + 2 * CLUSTER_FLANK)):
        rival = own[number]
        is_other = rival["size"] != 0 and (rival["key"] != given["key"] or rival["spelling"] != given["spelling"])
        # A row without a size widens the cluster if it holds the given indel, as a converted repeat does.
        is_other |= rival["size"] == 0 and rival["position"] <= given["position"] and given["end"] <= rival["end"]
        is_near = (
            rival["end"] + 2 * CLUSTER_FLANK > given["position"] and rival["end"] - rival["position"] <= LONGEST_REACH
        )
        if (
            is_other
            and is_near
            and max(end, rival["end"]) - min(start, rival["position"]) + 2 * CLUSTER_FLANK <= WIDEST
        ):
            start, end = min(start, rival["position"]), max(end, rival["end"])
            if count < len(out):
                out[count] = rival
            count += 1
    return count
