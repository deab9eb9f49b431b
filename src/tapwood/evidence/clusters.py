"""Group nearby candidates into clusters, whose alleles are realigned and judged together.

A cluster's members are the alleles from which its haplotypes are built, so a haplotype is a bit mask of members. The
cluster keeps each haplotype in a numbered slot. A cluster that is too wide to realign, or whose repeat is too long, is
called tangled.
"""

from typing import NamedTuple

import numpy as np

from tapwood.assembly.consensus import MOST_ASSEMBLED
from tapwood.evidence.indel_rows import LONGEST_REACH
from tapwood.genome.window import MARGIN, Window
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import reference_base
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below, touches

CLUSTER_FLANK = 12
"""A cluster reaches this many bases past its indels and their repeats, on each side."""
WIDEST = 256
"""The most reference bases in a cluster that is not tangled. This width and one more indel's reach fit inside the halo,
so every window sees the same cluster."""
MOST_MEMBERS = 62
"""The most alleles that one cluster realigns. A bit for each fits in a positive integer."""
MOST_HAPLOTYPES = 12
"""The number of a cluster's slots for haplotypes."""
HAPLOTYPE_PAIRS = MOST_HAPLOTYPES * (MOST_HAPLOTYPES + 1) // 2
"""The number of unordered pairs of slots, counting each slot with itself."""

_MOST_PAD = 100
"""The most reference bases that a haplotype has on either side of its cluster."""
_MOST_INSERTED = 256
"""The most bases by which one haplotype may be longer than the reference."""

CLUSTER = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("depth", "i4"),  # the greatest depth at any of its positions
        ("first_indel", "i4"),  # its row among the candidates or, after `list_indels`, in the table of alleles
        ("indels", "i4"),  # how many rows of indels it has
        ("is_tangled", "?"),
        ("is_given", "?"),  # whether its first member comes from a list, so that slot 1 must keep that allele alone
        ("pad", "i4"),  # how many reference bases its haplotypes have on either side of it
        ("room", "i4"),  # the most bases in one haplotype, with both pads
        ("segment_room", "i4"),  # the most bases in one segment
        ("members", "i4"),  # how many alleles its haplotypes are made of
        ("rows", "i4", (MOST_MEMBERS,)),  # each member's row in the table of alleles
        ("seeds", "i8", (MOST_ASSEMBLED,)),  # a bit for each member on each haplotype that was assembled there
        ("live", "i4"),  # a bit for each slot that holds a haplotype
        ("unscored", "i4"),  # a bit for each slot to whose haplotype the segments are yet to be aligned
        ("haplotypes", "i8", (MOST_HAPLOTYPES,)),  # by slot, a bit for each member in it; slot 0 is the reference
        ("costs", "i4", (HAPLOTYPE_PAIRS,)),  # the fragments' total cost given each pair of slots, by `genotype_index`
        ("reference", "u1", (WIDEST + 2 * _MOST_PAD,)),  # its bases, from `pad` bases before `start`
    ],
    align=True,
)


class Clusters(NamedTuple):
    """`CLUSTER` rows in order. Cluster i has `segments[starts[i]:starts[i + 1]]`, in no particular order."""

    rows: np.ndarray
    starts: np.ndarray
    segments: np.ndarray
    bases: np.ndarray
    """The bases of all the segments, a byte each, packed as `segments` describes."""


def find_clusters(backend: Backend, indels: Array, counts: Counts, window: Window) -> Array:
    """Return `CLUSTER` rows for the clusters that touch a window's targets, or come within `MARGIN` of them.

    `indels` are `INDEL_CANDIDATE` rows in order. The clusters have no members yet.
    """
    leads = backend.empty(len(indels), np.bool_)
    bounds = window.start - MARGIN, window.end + MARGIN
    backend.launch(_mark_leaders, len(indels), indels, bounds, backend.upload(window.targets), leads)
    leaders = backend.nonzero(leads)
    rows = backend.zeros(len(leaders), CLUSTER)
    backend.launch(_describe, len(rows), indels, counts, leaders, rows)
    return rows


@shared
def indels_of(cluster: np.void) -> slice:
    """Return the slice of rows that holds a cluster's indels."""
    return slice(wide(cluster["first_indel"]), wide(cluster["first_indel"]) + cluster["indels"])


@shared
def is_realigned(clusters: np.ndarray, position: int) -> bool:
    """Return whether a position lies in a cluster that is not tangled."""
    index = count_below(clusters["end"], position + 1)
    return bool(index < len(clusters) and clusters[index]["start"] <= position and not clusters[index]["is_tangled"])


@shared
def _extent(indels: np.ndarray, first: int) -> tuple[int, int]:
    """Return the end of the cluster that starts with indel `first`, and its number of indels."""
    end, count = wide(indels[first]["end"]) + CLUSTER_FLANK, 1
    while first + count < len(indels) and indels[first + count]["position"] - CLUSTER_FLANK < end:
        end, count = max(end, indels[first + count]["end"] + CLUSTER_FLANK), count + 1
    return end, count


@step
def _mark_leaders(
    share: Share, indels: np.ndarray, bounds: tuple[int, int], targets: np.ndarray, leads: np.ndarray
) -> None:
    """Mark each indel that starts a wanted cluster.

    An indel starts one if no earlier indel's flank overlaps its own.
    """
    for index in range(share.first, share.end):
        start, earlier = indels[index]["position"] - CLUSTER_FLANK, index - 1
        leads[index] = True
        while leads[index] and earlier >= 0 and indels[earlier]["position"] + LONGEST_REACH + CLUSTER_FLANK >= start:
            leads[index], earlier = indels[earlier]["end"] + CLUSTER_FLANK <= start, earlier - 1
        if leads[index]:
            end, _ = _extent(indels, index)
            leads[index] = start < bounds[1] and end > bounds[0] and touches(targets, start - MARGIN, end + MARGIN)


@step
def _describe(share: Share, indels: np.ndarray, counts: Counts, leaders: np.ndarray, rows: np.ndarray) -> None:
    for index in range(share.first, share.end):
        describe_cluster(counts, indels, leaders[index], _extent(indels, leaders[index])[1], rows[index])


@shared
def describe_cluster(counts: Counts, indels: np.ndarray, first: int, count: int, cluster: np.void) -> None:
    """Fill a `CLUSTER` row, which starts as zeros, for a run of indels."""
    start, end = wide(indels[first]["position"]) - CLUSTER_FLANK, wide(0)
    most_deleted = most_inserted = all_inserted = farthest = 0
    for indel in indels[first : first + count]:
        start, end = min(start, indel["position"] - CLUSTER_FLANK), max(end, indel["end"] + CLUSTER_FLANK)
        most_deleted, most_inserted = max(most_deleted, -indel["size"]), max(most_inserted, indel["size"])
        all_inserted += max(indel["size"], 0)
        farthest = max(farthest, indel["end"] - indel["position"])
    cluster["start"], cluster["end"], cluster["first_indel"], cluster["indels"] = start, end, first, count
    cluster["is_tangled"] = end - start > WIDEST or farthest > LONGEST_REACH
    if cluster["is_tangled"]:
        return
    pad = cluster["pad"] = min(most_deleted + most_inserted + CLUSTER_FLANK // 2, _MOST_PAD)
    cluster["room"] = end - start + 2 * pad + min(all_inserted, _MOST_INSERTED)
    cluster["segment_room"] = end - start + most_inserted + CLUSTER_FLANK // 2
    for i in range(end - start + 2 * pad):
        cluster["reference"][i] = reference_base(counts.reference, start - pad + i)
    for position in range(start, end):
        cluster["depth"] = max(cluster["depth"], depth_at(counts, position - counts.reference.origin))
