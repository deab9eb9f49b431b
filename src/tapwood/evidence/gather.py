"""Gather what each fragment shows at the CpGs and the candidate sites."""

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.evidence import layout
from tapwood.evidence.layout import pack
from tapwood.evidence.observations import Observations, offer
from tapwood.genome.bases import C, G
from tapwood.reads.cells import (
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
from tapwood.reads.pileup import Pileup, cell_at
from tapwood.reads.records import DELETION, INSERTION, REVERSE, cigar_operation, is_aligned, read_step, reference_step
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below


def gather(pileup: Pileup, sites: np.ndarray, cpgs: np.ndarray, observations: Observations) -> None:
    """Add a pileup to the counts of `sites` and `cpgs`, and to the sites' observations."""
    _gather(pileup, sites, cpgs, observations)


@shared
def gather_cpg(pileup: Pileup, span: np.void, cpg: np.void) -> None:
    """Add one span to a CpG's counts."""
    at_c, at_g = cell_at(pileup, span, wide(cpg["position"])), cell_at(pileup, span, wide(cpg["position"]) + 1)
    _tally_cpg_base(cpg, OT, span["strand"], at_c, base_of(at_g) == G)
    _tally_cpg_base(cpg, OB, span["strand"], at_g, base_of(at_c) == C)


@shared
def gather_site(pileup: Pileup, span: np.void, sites: np.ndarray, index: int, observations: Observations) -> None:
    """Add one span to a site's counts and observations."""
    site, strand = sites[index], span["strand"]
    position = wide(site["position"])
    cell = cell_at(pileup, span, position)
    if not cell & HAS_BASE:
        site["poor"] += cell == POOR
        site["deleted"] += cell == DELETED
        return
    if base_of(cell) == converted_base(strand):
        neighbour = base_of(cell_at(pileup, span, position + 1 if strand == OT else position - 1))
        site["converted"][strand] += layout.is_cpg_context(site, strand, neighbour)
    offer(observations, index, pileup.reads.rows[span["reads"][0]]["fragment"], _observe(pileup, span, position))


@kernel
def _gather(pileup: Pileup, sites: np.ndarray, cpgs: np.ndarray, observations: Observations) -> None:
    first_site = first_cpg = 0
    for span in pileup.spans:
        first_cpg = index = _seek(cpgs["position"], first_cpg, span["start"] - 1)
        while index < len(cpgs) and cpgs[index]["position"] < span["end"]:
            gather_cpg(pileup, span, cpgs[index])
            index += 1
        first_site = index = _seek(sites["position"], first_site, wide(span["start"]))
        while index < len(sites) and sites[index]["position"] < span["end"]:
            gather_site(pileup, span, sites, index, observations)
            index += 1


@shared
def _seek(positions: np.ndarray, guess: int, start: int) -> int:
    """The index of the first position from `start` on. Spans come in sorted runs, so it is mostly near the last."""
    if guess > 0 and positions[guess - 1] >= start:
        return count_below(positions, start)
    while guess < len(positions) and positions[guess] < start:
        guess += 1
    return guess


@shared
def _tally_cpg_base(cpg: np.void, side: int, strand: int, cell: int, partner_kept: bool) -> None:
    if not cell & HAS_BASE:
        return
    cpg["coverage"][side] += 1
    kept, turned = base_of(cell) == unconverted_base(side), base_of(cell) == converted_base(side)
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
