"""Group nearby candidates into clusters, whose alleles are judged together."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.indels import LONGEST_REACH
from tapwood.genome.window import MARGIN, Window
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import reference_base
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below, touches

FLANK = 12
"""A cluster reaches this far past its indels and their repeats."""
WIDEST = 190
"""A wider cluster is tangled. With this and one more indel's reach inside the halo, no window can see it otherwise."""
MOST_MEMBERS = MOST_HAPLOTYPES = 12
PAIRS = MOST_HAPLOTYPES * (MOST_HAPLOTYPES + 1) // 2

_MOST_INSERTED = 128  # on one haplotype

CLUSTER = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("depth", "i4"),  # the greatest
        ("first_indel", "i4"),  # among the candidates; from `realign` on, in the table of alleles
        ("indels", "i4"),
        ("is_tangled", "?"),
        ("is_given", "?"),  # whether its first member comes from a list, so that slot 1 must keep that allele alone
        ("pad", "i4"),  # the reference bases that its haplotypes have on either side
        ("room", "i4"),  # for the bases of one haplotype
        ("segment_room", "i4"),  # and of one segment
        ("members", "i4"),  # how many alleles its haplotypes are made of
        ("rows", "i4", (MOST_MEMBERS,)),  # theirs in the table of alleles
        ("live", "i4"),  # a bit for each slot that holds a haplotype
        ("unscored", "i4"),  # the same, if the segments are yet to be aligned to it
        ("haplotypes", "i4", (MOST_HAPLOTYPES,)),  # a bit for each member that it has; slot 0 is the reference
        ("costs", "i4", (PAIRS,)),  # of the fragments, given each pair of slots, by `genotype_index`
        ("reference", "u1", (WIDEST + 2 * LONGEST_REACH + 2,)),  # from `pad` bases before the start
    ],
    align=True,
)


class Clusters(NamedTuple):
    """`CLUSTER` rows in order. Cluster i has `segments[starts[i]:starts[i + 1]]`, in no particular order."""

    rows: np.ndarray
    starts: np.ndarray
    segments: np.ndarray
    bases: np.ndarray
    """The segments' own."""


def find_clusters(backend: Backend, indels: Array, counts: Counts, window: Window) -> Array:
    """The `CLUSTER` rows that touch a window's targets, or its `MARGIN`. They have no members yet."""
    leads = backend.empty(len(indels), np.bool_)
    bounds = window.start - MARGIN, window.end + MARGIN
    backend.launch(_mark_leaders, len(indels), indels, bounds, backend.upload(window.targets), leads)
    leaders = backend.nonzero(leads)
    rows = backend.zeros(len(leaders), CLUSTER)
    backend.launch(_describe, len(rows), indels, counts, leaders, rows)
    return rows


@shared
def indels_of(cluster: np.void) -> slice:
    return slice(wide(cluster["first_indel"]), wide(cluster["first_indel"]) + cluster["indels"])


@shared
def is_realigned(clusters: np.ndarray, position: int) -> bool:
    """Whether a position lies in a cluster that is not tangled."""
    index = count_below(clusters["end"], position + 1)
    return bool(index < len(clusters) and clusters[index]["start"] <= position and not clusters[index]["is_tangled"])


@shared
def _extent(indels: np.ndarray, first: int) -> tuple[int, int]:
    """The end of the cluster that an indel leads, and its number of indels."""
    end, count = wide(indels[first]["end"]) + FLANK, 1
    while first + count < len(indels) and indels[first + count]["position"] - FLANK < end:
        end, count = max(end, indels[first + count]["end"] + FLANK), count + 1
    return end, count


@step
def _mark_leaders(
    share: Share, indels: np.ndarray, bounds: tuple[int, int], targets: np.ndarray, leads: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        start, earlier = indels[index]["position"] - FLANK, index - 1
        leads[index] = True
        while leads[index] and earlier >= 0 and indels[earlier]["position"] + LONGEST_REACH + FLANK >= start:
            leads[index], earlier = indels[earlier]["end"] + FLANK <= start, earlier - 1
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
    start, end = wide(indels[first]["position"]) - FLANK, wide(0)
    most_deleted = most_inserted = all_inserted = farthest = 0
    for indel in indels[first : first + count]:
        start, end = min(start, indel["position"] - FLANK), max(end, indel["end"] + FLANK)
        most_deleted, most_inserted = max(most_deleted, -indel["size"]), max(most_inserted, indel["size"])
        all_inserted += max(indel["size"], 0)
        farthest = max(farthest, indel["end"] - indel["position"])
    cluster["start"], cluster["end"], cluster["first_indel"], cluster["indels"] = start, end, first, count
    cluster["is_tangled"] = end - start > WIDEST or farthest > LONGEST_REACH
    if cluster["is_tangled"]:
        return
    pad = cluster["pad"] = min(most_deleted + most_inserted + FLANK // 2, LONGEST_REACH)
    cluster["room"] = end - start + 2 * pad + min(all_inserted, _MOST_INSERTED)
    cluster["segment_room"] = end - start + most_inserted + FLANK // 2
    for i in range(end - start + 2 * pad):
        cluster["reference"][i] = reference_base(counts.reference, start - pad + i)
    for position in range(start, end):
        cluster["depth"] = max(cluster["depth"], depth_at(counts, position - counts.reference.origin))
