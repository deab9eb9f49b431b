"""Gather what each fragment shows at the CpGs and the candidate sites."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence import layout
from tapwood.evidence.cells import (
    AGREED,
    DELETED,
    DISPUTED,
    FROM_SECOND,
    HAS_BASE,
    MASKED,
    POOR,
    base_of,
    differences,
    quality_of,
)
from tapwood.evidence.layout import pack
from tapwood.evidence.pileup import Pileup, cell_at
from tapwood.genome.bases import OB, OT, C, G, kept_base, turned_base
from tapwood.jit import kernel, shared, wide
from tapwood.reads.records import DELETION, INSERTION, REVERSE, cigar_operation, is_aligned, read_step, reference_step

_BUCKET_BITS = 5


class Observations(NamedTuple):
    """Packed observations grouped by site, as in `Evidence`, with each one's fragment id."""

    starts: np.ndarray
    words: np.ndarray
    fragments: np.ndarray


class _Places(NamedTuple):
    """Sorted positions, with the index of the first in each bucket, so that a span finds its own with no search."""

    positions: np.ndarray
    buckets: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "_Places":
        positions = rows["position"].astype(np.int64)
        sizes = np.bincount(positions - positions[0] >> _BUCKET_BITS) if len(rows) else positions
        return cls(positions, np.append(0, np.cumsum(sizes)).astype(np.int64))


def gather(pileup: Pileup, sites: np.ndarray, cpgs: np.ndarray) -> Observations:
    """Add a pileup to the counts of `sites` and `cpgs`, and return its observations at the sites."""
    _tally_cpgs(pileup, _Places.of(cpgs), cpgs)
    places, depths = _Places.of(sites), np.zeros(len(sites), np.int64)
    _tally_sites(pileup, places, sites, depths)
    starts = np.append(0, np.cumsum(depths))
    observations = Observations(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64))
    _observe_sites(pileup, places, starts[:-1].copy(), observations)
    return observations


def keep_lowest(parts: list[Observations], most: int) -> Observations:
    """Pool observations of the same sites, keeping at each the `most` with the lowest fragment ids."""
    depths = sum(np.diff(part.starts) for part in parts)
    if len(parts) == 1 and not np.any(depths > most):
        return parts[0]
    site = np.concatenate([np.repeat(np.arange(len(part.starts) - 1), np.diff(part.starts)) for part in parts])
    words = np.concatenate([part.words for part in parts])
    fragments = np.concatenate([part.fragments for part in parts])
    order = np.lexsort([words, fragments, site])
    rank = np.arange(len(order)) - np.append(0, np.cumsum(depths))[site[order]]
    kept = order[rank < most]
    return Observations(np.append(0, np.cumsum(np.minimum(depths, most))), words[kept], fragments[kept])


@shared
def _places_in(places: _Places, start: int, end: int) -> tuple[int, int]:
    """The indexes of the positions from `start` up to `end`."""
    count = len(places.positions)
    if count == 0:
        return 0, 0
    first = places.buckets[min(max(start - places.positions[0], 0) >> _BUCKET_BITS, len(places.buckets) - 1)]
    while first < count and places.positions[first] < start:
        first += 1
    last = first
    while last < count and places.positions[last] < end:
        last += 1
    return first, last


@shared
def _tally_cpg_base(cpg: np.void, side: int, strand: int, cell: int, partner_kept: bool) -> None:
    if not cell & HAS_BASE:
        return
    cpg["coverage"][side] += 1
    kept, turned = base_of(cell) == kept_base(side), base_of(cell) == turned_base(side)
    if strand != side:
        cpg["no_snp"][side] += kept
        cpg["snp"][side] += turned
        cpg["paired_snp"][side] += turned and partner_kept
    elif cell & MASKED:
        cpg["masked"][side] += kept or turned
    else:
        cpg["unmod"][side] += kept
        cpg["mod"][side] += turned
        cpg["paired_unmod"][side] += kept and partner_kept
        cpg["paired_mod"][side] += turned and partner_kept


@kernel
def _tally_cpgs(pileup: Pileup, places: _Places, cpgs: np.ndarray) -> None:
    for span in pileup.spans:
        first, end = _places_in(places, span["start"] - 1, wide(span["end"]))
        for index in range(first, end):
            at_c = cell_at(pileup, span, places.positions[index])
            at_g = cell_at(pileup, span, places.positions[index] + 1)
            _tally_cpg_base(cpgs[index], OT, span["strand"], at_c, base_of(at_g) == G)
            _tally_cpg_base(cpgs[index], OB, span["strand"], at_g, base_of(at_c) == C)


@kernel
def _tally_sites(pileup: Pileup, places: _Places, sites: np.ndarray, depths: np.ndarray) -> None:
    for span in pileup.spans:
        strand = span["strand"]
        first, end = _places_in(places, wide(span["start"]), wide(span["end"]))
        for index in range(first, end):
            site, position = sites[index], places.positions[index]
            cell = cell_at(pileup, span, position)
            depths[index] += cell & HAS_BASE != 0
            site["poor"] += cell == POOR
            site["deleted"] += cell == DELETED
            if base_of(cell) == turned_base(strand):
                neighbour = base_of(cell_at(pileup, span, position + 1 if strand == OT else position - 1))
                site["converted"][strand] += layout.is_cpg_context(site, strand, neighbour)


@kernel
def _observe_sites(pileup: Pileup, places: _Places, cursors: np.ndarray, observations: Observations) -> None:
    for span in pileup.spans:
        first, end = _places_in(places, wide(span["start"]), wide(span["end"]))
        for index in range(first, end):
            if cell_at(pileup, span, places.positions[index]) & HAS_BASE:
                observations.words[cursors[index]] = _observe(pileup, span, places.positions[index])
                observations.fragments[cursors[index]] = pileup.reads.rows[span["reads"][0]]["fragment"]
                cursors[index] += 1


@shared
def _observe(pileup: Pileup, span: np.void, position: int) -> int:
    cell = cell_at(pileup, span, position)
    read = span["reads"][1 if cell & FROM_SECOND else 0]
    noise = pileup.noise[read]
    bases, at = pileup.reference.bases, position - pileup.reference.origin
    mismatch, wrong_strand = differences(bases[at - 1], bases[at], bases[at + 1], span["strand"], base_of(cell))
    poor_bits = 0
    while noise["poor_bases"] >> poor_bits:
        poor_bits += 1
    return (
        pack(layout.BASE, base_of(cell))
        | pack(layout.STRAND, span["strand"])
        | pack(layout.QUALITY, quality_of(cell))
        | pack(layout.BEFORE, base_of(cell_at(pileup, span, position - 1)))
        | pack(layout.AFTER, base_of(cell_at(pileup, span, position + 1)))
        | pack(layout.MATES_AGREE, cell & AGREED)
        | pack(layout.MATES_DIFFER, cell & DISPUTED)
        | pack(layout.MISMATCHES, noise["mismatches"] - mismatch)
        | pack(layout.WRONG_STRAND, noise["wrong_strand"] - wrong_strand)
        | pack(layout.POOR_BASES, poor_bits)
        | _place_in_read(pileup.reads.data, pileup.reads.rows[read], position)
    )


@shared
def _place_in_read(data: np.ndarray, row: np.void, position: int) -> int:
    """The fields of an observation that come from the read's alignment."""
    at, query, offset, to_indel = wide(row["start"]), 0, position - row["start"], layout.TO_INDEL.most
    for index in range(row["operations"] if row["operations"] > 1 else 0):  # most reads need no look at their record
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        after = at + reference_step(operation, length)
        if is_aligned(operation) and at <= position < after:
            offset = query + position - at
        elif operation in (INSERTION, DELETION):
            to_indel = min(to_indel, at - 1 - position if position < at else position - after)
        at, query = after, query + read_step(operation, length)

    reverse = row["flag"] & REVERSE != 0
    to_left, to_right, no_clip = position - row["start"], row["end"] - 1 - position, layout.TO_CLIP.most
    to_clip = min(to_left if row["left_clip"] else no_clip, to_right if row["right_clip"] else no_clip)
    cycle = row["length"] - 1 - offset if reverse else offset
    return (
        pack(layout.MAPQ, row["mapq"])
        | pack(layout.IS_REVERSE, reverse)
        | pack(layout.CYCLE, cycle * (layout.CYCLE.most + 1) // row["length"])
        | pack(layout.TO_END, min(to_left, to_right))
        | pack(layout.TO_CLIP, to_clip)
        | pack(layout.TO_INDEL, to_indel)
        | pack(layout.CLIPPED, row["left_clip"] + row["right_clip"])
        | pack(layout.INDELS, row["indels"])
    )
