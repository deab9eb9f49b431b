"""Lay each fragment's bases along the reference: the one definition of what a fragment shows at a position.

Mates that overlap or abut share a span; any other read has its own. A span has a 16-bit cell for each reference
position, so counting and gathering never look at a CIGAR to find a base or its neighbours.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import OB, OT, A, C, G, N, T
from tapwood.jit import kernel, shared, unsigned, wide
from tapwood.reads.records import DELETION, REVERSE, cigar_operation, is_aligned, read_step, reference_step
from tapwood.reads.view import Reads, is_read2
from tapwood.settings import MAX_MASK, ParseSettings

# A cell is 0 where the fragment shows nothing, POOR or DELETED, or else a base with its quality and flags.
POOR, DELETED = 1, 2
_BASE_BITS, _QUALITY_SHIFT, _QUALITY_BITS = 3, 2, 127
MASKED, FROM_SECOND, AGREED, DISPUTED, HAS_BASE = (1 << bit for bit in range(9, 14))

SPAN = np.dtype([("cells", "i8"), ("start", "i4"), ("end", "i4"), ("reads", "i4", (2,)), ("strand", "u1")], align=True)
NOISE = np.dtype([("mismatches", "i4"), ("wrong_strand", "i4"), ("poor_bases", "i4")])
EXPECTED, MISMATCH, WRONG_STRAND = range(3)

_SAME_AS_REFERENCE = 5
_BASE_OF_NIBBLE = np.array([_SAME_AS_REFERENCE, A, C, N, G, N, N, N, T, N, N, N, N, N, N, N], np.uint8)
_NO_QUALITY, _GOOD_QUALITY = 255, 20


class Stretch(NamedTuple):
    """Reference bases from position `origin` on."""

    origin: int
    bases: np.ndarray


class BaseRules(NamedTuple):
    """The quality threshold, and the end masks by strand, mate and end (5' first)."""

    min_baseq: int
    masks: np.ndarray

    @classmethod
    def of(cls, settings: ParseSettings) -> "BaseRules":
        return cls(settings.min_baseq, np.array([settings.mask_ot, settings.mask_ob], np.int64).reshape(2, 2, 2))


class Pileup(NamedTuple):
    """A batch of reads laid along the reference. A span's `reads` are rows: read 1's first, then read 2's or -1."""

    reads: Reads
    reference: Stretch
    spans: np.ndarray
    cells: np.ndarray
    noise: np.ndarray


def pile_up(reads: Reads, reference: Stretch, rules: BaseRules) -> Pileup:
    """`reference` must reach one base past every read on both sides."""
    spans = np.empty(len(reads.rows), SPAN)
    count, size = _lay_out(reads.rows, spans)
    pileup = Pileup(reads, reference, spans[:count], np.zeros(size, np.uint16), np.zeros(len(reads.rows), NOISE))
    _fill_spans(pileup, rules)
    return pileup


@shared
def cell_at(pileup: Pileup, span: np.void, position: int) -> int:
    if span["start"] <= position < span["end"]:
        return wide(pileup.cells[span["cells"] + position - span["start"]])
    return 0


@shared
def base_of(cell: int) -> int:
    return cell & _BASE_BITS if cell & HAS_BASE else N


@shared
def quality_of(cell: int) -> int:
    return cell >> _QUALITY_SHIFT & _QUALITY_BITS


@shared
def difference(bases: np.ndarray, at: int, strand: int, base: int) -> int:
    """What it says about a read that it shows `base` at index `at` of the reference."""
    ref = bases[at]
    if base == ref or ref == N:
        return EXPECTED
    if ref == C and base == T and bases[at + 1] == G:
        return EXPECTED if strand == OT else WRONG_STRAND
    if ref == G and base == A and bases[at - 1] == C:
        return EXPECTED if strand == OB else WRONG_STRAND
    return MISMATCH


@kernel
def _lay_out(rows: np.ndarray, spans: np.ndarray) -> tuple[int, int]:
    count = size = 0
    for index in range(len(rows)):
        row = rows[index]
        mate = rows[row["mate"]] if row["mate"] >= 0 else row
        together = row["mate"] >= 0 and max(row["start"], mate["start"]) <= min(row["end"], mate["end"])
        if together and is_read2(row["flag"]):
            continue
        span = spans[count]
        span["cells"] = size
        span["start"] = min(row["start"], mate["start"]) if together else row["start"]
        span["end"] = max(row["end"], mate["end"]) if together else row["end"]
        span["reads"][0] = index
        span["reads"][1] = row["mate"] if together else -1
        span["strand"] = row["strand"]
        count, size = count + 1, size + span["end"] - span["start"]
    return count, size


@kernel
def _fill_spans(pileup: Pileup, rules: BaseRules) -> None:
    masking = False
    for mask in rules.masks.flat:
        masking |= mask > 0
    for span in pileup.spans:
        for which in range(2):
            if span["reads"][which] >= 0:
                _add_read(pileup, span, which, rules, masking)
        if masking:
            row = pileup.reads.rows[span["reads"][0]]
            _mask_fragment_end(pileup, span, row, rules)
            if row["mate"] >= 0:
                _mask_fragment_end(pileup, span, pileup.reads.rows[row["mate"]], rules)


@shared
def _add_read(pileup: Pileup, span: np.void, which: int, rules: BaseRules, masking: bool) -> None:
    data, row = pileup.reads.data, pileup.reads.rows[span["reads"][which]]
    clear = _unmasked_range(data, row, rules) if masking else (wide(row["start"]), wide(row["end"]))
    position, query = wide(row["start"]), 0
    for index in range(row["operations"]):
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        if is_aligned(operation):
            _add_block(pileup, span, which, (position, query, length), clear, rules.min_baseq)
        elif operation == DELETION:
            cells = pileup.cells[span["cells"] + position - span["start"] :]
            for i in range(length):
                cells[i] = _merge(wide(cells[i]), DELETED)
        position += reference_step(operation, length)
        query += read_step(operation, length)


@shared
def _add_block(
    pileup: Pileup, span: np.void, which: int, block: tuple[int, int, int], clear: tuple[int, int], min_baseq: int
) -> None:
    """Add one gapless block: its position, its offset in the read and its length."""
    position, query, length = block
    row, noise = pileup.reads.rows[span["reads"][which]], pileup.noise[span["reads"][which]]
    sequence = pileup.reads.data[row["record"] + row["seq"] :]
    # Slices that are indexed from 0 spare the compiled loop a test for negative indexes.
    qualities = sequence[(row["length"] + 1) // 2 + query :]
    cells = pileup.cells[span["cells"] + position - span["start"] :]
    at = position - pileup.reference.origin
    reference = pileup.reference.bases[at:]
    flags = HAS_BASE | FROM_SECOND * which
    poor_bases = 0
    for i in range(length):
        nibble = sequence[unsigned(query + i >> 1)] >> 4 * (~(query + i) & 1) & 15
        base, quality = wide(_BASE_OF_NIBBLE[nibble]), wide(qualities[i])
        if quality == _NO_QUALITY:
            quality = max(_GOOD_QUALITY, min_baseq)
        poor_bases += quality < _GOOD_QUALITY
        if base == _SAME_AS_REFERENCE:
            base = wide(reference[i])
        cell = POOR
        if quality >= min_baseq and base != N:
            cell = flags | min(quality, _QUALITY_BITS) << _QUALITY_SHIFT | base
            if not clear[0] <= position + i < clear[1]:
                cell |= MASKED
            if base != reference[i]:
                kind = difference(pileup.reference.bases, at + i, span["strand"], base)
                noise["mismatches"] += kind == MISMATCH
                noise["wrong_strand"] += kind == WRONG_STRAND
        cells[i] = _merge(wide(cells[i]), cell) if which else cell
    noise["poor_bases"] += poor_bases


@shared
def _merge(first: int, second: int) -> int:
    """The better of two mates' cells, read 1's on a tie. A base is unmasked if either mate shows it unmasked."""
    if not first & second & HAS_BASE:
        return max(first, second)
    best = second if quality_of(second) > quality_of(first) else first
    if (first ^ second) & _BASE_BITS:
        return best | DISPUTED
    return best & ~MASKED | first & second & MASKED | AGREED


@shared
def _reference_position(data: np.ndarray, row: np.void, offset: int) -> int:
    """Where the read's base at `offset` lies, or the next aligned one. Soft clips count as if they were aligned."""
    position, query = wide(row["start"]), 0
    if offset < row["left_clip"]:
        return position - (row["left_clip"] - offset)
    for index in range(row["operations"]):
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        if query + read_step(operation, length) > offset:
            past_the_alignment = position == row["end"]
            return position + (offset - query if is_aligned(operation) or past_the_alignment else 0)
        position += reference_step(operation, length)
        query += read_step(operation, length)
    return position + row["right_clip"]


@shared
def _unmasked_range(data: np.ndarray, row: np.void, rules: BaseRules) -> tuple[int, int]:
    ends = rules.masks[row["strand"], wide(is_read2(row["flag"]))]
    left, right = (ends[1], ends[0]) if row["flag"] & REVERSE else (ends[0], ends[1])
    length = wide(row["length"])
    return _reference_position(data, row, min(left, length)), _reference_position(data, row, max(length - right, 0))


@shared
def _mask_fragment_end(pileup: Pileup, span: np.void, row: np.void, rules: BaseRules) -> None:
    """A read's 5' end is its fragment's end, so its mask there covers the mate's bases too."""
    first, end = _unmasked_range(pileup.reads.data, row, rules)
    # A clip is followed no further than any window's halo reaches, or the result would depend on the window.
    if row["flag"] & REVERSE:
        first, end = end, row["end"] + min(row["right_clip"], MAX_MASK)
    else:
        first, end = row["start"] - min(row["left_clip"], MAX_MASK), first
    for position in range(max(first, span["start"]), min(end, span["end"])):
        if cell_at(pileup, span, position) & HAS_BASE:
            pileup.cells[span["cells"] + position - span["start"]] |= MASKED
