"""Lay each fragment's bases along the reference: the one definition of what a fragment shows at a position.

Mates that overlap or abut share a span; any other read has its own. A span has a cell for each reference position,
so counting and gathering never look at a CIGAR to find a base or its neighbours.

The loops over all bases are written for the compiler to vectorise: no branches, narrow types, and slices indexed from
zero.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from tapwood.genome.bases import N
from tapwood.reads.cells import (
    DELETED,
    FROM_SECOND,
    HAS_BASE,
    POOR,
    QUALITY_SHIFT,
    TOP_QUALITY,
    differences,
    masked,
    merge,
)
from tapwood.reads.masks import fragment_end_range, unmasked_range
from tapwood.reads.records import DELETION, cigar_operation, is_aligned, read_step, reference_step
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import Reads, is_read2
from tapwood.runtime.jit import kernel, shared, unsigned, wide

SPAN = np.dtype([("cells", "i8"), ("start", "i4"), ("end", "i4"), ("reads", "i4", (2,)), ("strand", "u1")], align=True)
NOISE = np.dtype([("mismatches", "i4"), ("wrong_strand", "i4"), ("poor_bases", "i4")])

_NO_QUALITY, _GOOD_QUALITY = 255, 20
_LONGEST_RUN = 255  # bases in one vectorised loop, so that a byte can count them
_u8, _u16 = cast(Any, np.uint8), cast(Any, np.uint16)


class Stretch(NamedTuple):
    """Reference bases from position `origin` on."""

    origin: int
    bases: np.ndarray


class BaseRules(NamedTuple):
    """The quality threshold, and the end masks by strand, mate and end (5' first)."""

    min_baseq: int
    masking: bool
    masks: np.ndarray

    @classmethod
    def of(cls, settings: ParseSettings) -> "BaseRules":
        masks = np.array([settings.mask_ot, settings.mask_ob], np.int64).reshape(2, 2, 2)
        return cls(settings.min_baseq, bool(masks.any()), masks)


class Pileup(NamedTuple):
    """A batch of reads laid along the reference. A span's `reads` are rows: read 1's first, then read 2's or -1."""

    reads: Reads
    reference: Stretch
    spans: np.ndarray
    cells: np.ndarray
    noise: np.ndarray


class _Scratch(NamedTuple):
    """Room for one read: its BAM base codes, a byte each and viewed in pairs, and the cells of a second mate."""

    codes: np.ndarray
    code_pairs: np.ndarray
    cells: np.ndarray


class _Run(NamedTuple):
    """Aligned bases without a gap. `reference` starts one base before them."""

    codes: np.ndarray
    qualities: np.ndarray
    reference: np.ndarray


class Limits(NamedTuple):
    """What holds for all of a read, in narrow types."""

    min_baseq: int
    top_quality: int
    strand: int
    flags: int


def pile_up(reads: Reads, reference: Stretch, rules: BaseRules) -> Pileup:
    """`reference` must reach one base past every read on both sides."""
    spans = np.empty(len(reads.rows), SPAN)
    count, size, longest = _lay_out_all(reads.rows, spans)
    codes, spare = np.empty(longest, np.uint8), np.empty(longest, np.uint16)
    pileup = Pileup(reads, reference, spans[:count], np.empty(size, np.uint16), np.empty(len(reads.rows), NOISE))
    _fill_spans(pileup, rules, _Scratch(codes, codes.view(np.uint16), spare))
    return pileup


@shared
def cell_at(pileup: Pileup, span: np.void, position: int) -> int:
    if span["start"] <= position < span["end"]:
        return wide(pileup.cells[unsigned(span["cells"] + position - span["start"])])
    return 0


@shared
def lay_out(rows: np.ndarray, first: int, end: int, spans: np.ndarray, first_cell: int) -> tuple[int, int, int]:
    """Start `spans` with those of some rows. Mates' joint span is the earlier row's, so spans keep the rows' order.

    Returns the number of spans, their cells in all, and an even number of cells that any one read or span fits in.
    """
    count = size = longest = 0
    for index in range(first, end):
        row, other = rows[index], wide(rows[index]["mate"])
        longest = max(longest, wide(row["length"]))
        mate = rows[other] if other >= 0 else row
        together = other >= 0 and max(row["start"], mate["start"]) <= min(row["end"], mate["end"])
        if together and other < index:
            continue
        span, swap = spans[count], together and is_read2(row["flag"])
        span["cells"] = first_cell + size
        span["start"] = min(row["start"], mate["start"]) if together else row["start"]
        span["end"] = max(row["end"], mate["end"]) if together else row["end"]
        span["reads"][0] = other if swap else index
        span["reads"][1] = index if swap else other if together else -1
        span["strand"] = row["strand"]
        length = wide(span["end"]) - span["start"]
        count, size, longest = count + 1, size + length, max(longest, length)
    return count, size, longest + longest % 2


@shared
def limits_of(span: np.void, which: int, qualities: np.ndarray, rules: BaseRules) -> Limits:
    """For a span's first read or its second."""
    top = max(_GOOD_QUALITY, rules.min_baseq) if qualities[0] == _NO_QUALITY else TOP_QUALITY
    return Limits(_u8(rules.min_baseq), _u8(top), span["strand"], _u16(HAS_BASE | FROM_SECOND * which))


@shared
def judge_base(code: int, quality: int, around: tuple[int, int, int], limits: Limits) -> tuple[int, bool, bool, bool]:
    """An aligned base's cell, and whether it counts as a poor base, as a mismatch, and as the wrong strand's.

    `around` is the reference before it, under it and after it.
    """
    (before, ref, after), quality = around, min(quality, limits.top_quality)
    # BAM codes A, C, G and T as 1, 2, 4 and 8, an ambiguous base as their sum, and the reference's base as 0.
    base = _u8((code >> 1) - (code >> 3)) if code else ref
    plain = (code <= 2) | (code == 4) | (code == 8)  # `code & code - 1` becomes an intrinsic that does not vectorise
    usable = (quality >= limits.min_baseq) & plain & (base != N)
    cell = _u16(limits.flags | _u16(quality) << QUALITY_SHIFT | base)
    mismatch, wrong = differences(before, ref, after, limits.strand, base)
    return cell if usable else _u16(POOR), quality < _GOOD_QUALITY, usable & mismatch, usable & wrong


@shared
def _fill_span(pileup: Pileup, span: np.void, rules: BaseRules, scratch: _Scratch) -> None:
    """Set a span's cells, and its reads' noise."""
    length = span["end"] - span["start"]
    cells = pileup.cells[span["cells"] : span["cells"] + length]
    for which in range(2 if span["reads"][1] >= 0 else 1):
        _lay_read(pileup, span, which, rules, scratch, scratch.cells[:length] if which else cells)
    if span["reads"][1] >= 0:
        for i in range(length):
            cells[i] = merge(wide(cells[i]), wide(scratch.cells[i]))
    if rules.masking:
        rows = pileup.reads.rows
        for read in (span["reads"][0], rows[span["reads"][0]]["mate"]):
            if read >= 0:
                first, end = fragment_end_range(pileup.reads.data, rows[read], rules.masks)
                _mask(span, cells, first, end)


@kernel
def _lay_out_all(rows: np.ndarray, spans: np.ndarray) -> tuple[int, int, int]:
    return lay_out(rows, wide(0), len(rows), spans, wide(0))


@kernel
def _fill_spans(pileup: Pileup, rules: BaseRules, scratch: _Scratch) -> None:
    for span in pileup.spans:
        _fill_span(pileup, span, rules, scratch)


@shared
def _lay_read(
    pileup: Pileup, span: np.void, which: int, rules: BaseRules, scratch: _Scratch, cells: np.ndarray
) -> None:
    """Fill `cells`, which start where the span does, from one of its reads alone."""
    data, row, noise = pileup.reads.data, pileup.reads.rows[span["reads"][which]], pileup.noise[span["reads"][which]]
    sequence, packed = data[row["record"] + row["seq"] :], (row["length"] + 1) // 2
    for i in range(packed):
        scratch.code_pairs[i] = _u16(sequence[i] >> 4 | _u16(sequence[i] & 15) << 8)
    for i in range(len(cells)):
        cells[i] = 0
    noise["mismatches"] = noise["wrong_strand"] = noise["poor_bases"] = 0
    qualities, reference = sequence[packed:], pileup.reference.bases[span["start"] - 1 - pileup.reference.origin :]
    limits = limits_of(span, which, qualities, rules)

    at, query = wide(row["start"] - span["start"]), 0
    for index in range(row["operations"]):
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        if is_aligned(operation):
            for done in range(0, length, _LONGEST_RUN):
                codes = scratch.codes[query + done : query + min(done + _LONGEST_RUN, length)]
                run = _Run(codes, qualities[query + done :], reference[at + done :])
                _lay_run(run, limits, cells[at + done :], noise)
        elif operation == DELETION:
            for i in range(at, at + length):
                cells[i] = DELETED
        at += reference_step(operation, length)
        query += read_step(operation, length)

    if rules.masking:
        first, end = unmasked_range(data, row, rules.masks)
        _mask(span, cells, wide(span["start"]), first)
        _mask(span, cells, end, wide(span["end"]))


@shared
def _lay_run(run: _Run, limits: Limits, cells: np.ndarray, noise: np.void) -> None:
    poor = mismatches = wrong_strand = _u8(0)
    for i in range(len(run.codes)):
        around = run.reference[i], run.reference[i + 1], run.reference[i + 2]
        cells[i], is_poor, mismatch, wrong = judge_base(run.codes[i], run.qualities[i], around, limits)
        poor = _u8(poor + _u8(is_poor))
        mismatches = _u8(mismatches + _u8(mismatch))
        wrong_strand = _u8(wrong_strand + _u8(wrong))
    noise["poor_bases"] += poor
    noise["mismatches"] += mismatches
    noise["wrong_strand"] += wrong_strand


@shared
def _mask(span: np.void, cells: np.ndarray, first: int, end: int) -> None:
    for i in range(max(first, span["start"]) - span["start"], min(end, span["end"]) - span["start"]):
        cells[i] = masked(wide(cells[i]))
