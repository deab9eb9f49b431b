"""Align a read across indels, by a dynamic program with affine gaps (Gotoh 1982) in a band of diagonals.

The band lies around the place's own diagonal. It is widened to any other diagonal on which a clipped end of the read
fits, which a bit-parallel scan finds. So a long indel costs a wide band only where there is one.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.mapper.places import (
    CLIP,
    EXAMINED,
    GAP_OPENING,
    GAPPED,
    MISMATCH,
    NO_SCORE,
    POOR_MISMATCH,
    ROUGH,
    SLOTS,
    Molecules,
    aligned_score,
    best_score,
    slots_of,
    words_of,
)
from tapwood.align.planes import Bases, bases_at, mismatches, shifted, voids, word_of
from tapwood.hts.bgzf import write_little_endian
from tapwood.reads.records import DELETION, INSERTION, MATCH, SOFT_CLIP
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits, shift_right
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.scratch import stack_zeros

_MARGIN = 10
"""The band reaches this many diagonals beyond those that are known to fit."""
_FARTHEST = 53
"""An end of a read is sought up to this many diagonals away, which with the margin keeps a band under 128 wide."""
_PROBE = 16
"""The length of the parts of a clipped end that are sought."""
_PROBE_MISMATCHES = 2
"""The most mismatches with which such a part counts as found."""
_CLOSE = 15
"""A place that scores within this much of the read's best is aligned with gaps even if no end of it was found."""
_WIDEST = 2 * WORD

# A cell holds twice a score in its high bits. The low ones break ties. In `_improve` they say where the alignment
# began. In `trace_alignment` they count down for each T over a C outside a CpG, so that no gap slides to make one.
_LOW_BITS = 18
_HALF = 1 << _LOW_BITS
_ONE = 2 * _HALF
_SHIFT_BITS = 7
_LAST_OFFSET = (1 << _LOW_BITS - _SHIFT_BITS) - 1
_NEVER = NO_SCORE * _ONE
_CELL = np.dtype([("best", "i4"), ("inserted", "i4")])
_new_cells = stack_zeros(_WIDEST + 1, _CELL)

# These are the bits of a cell's byte in the trace.
_BEGINS, _FROM_INSERTION, _FROM_DELETION, _INSERTION_GOES_ON, _DELETION_GOES_ON = (1 << bit for bit in range(5))


class Band(NamedTuple):
    """A read, and the `width` diagonals from `diagonal` on, in which it is aligned."""

    read: np.ndarray
    length: int
    diagonal: int
    width: int


class _End(NamedTuple):
    """The cell in which the best alignment ends."""

    value: int
    offset: int
    column: int


class Spelt(NamedTuple):
    """An alignment whose CIGAR has been written. It covers the text from position `start` up to `end`."""

    start: int
    end: int
    operations: int


def improve_places(backend: Backend, molecules: Molecules, text: Array, places: Array) -> None:
    """Try gaps at each rough place where they could matter."""
    marks = backend.zeros(len(places), np.bool_)
    backend.launch(_mark_rough, len(molecules.rows), molecules, places, marks)
    jobs = backend.nonzero(marks)
    widths = backend.empty(len(jobs), np.int64)
    backend.launch(_find_bands, len(jobs), molecules, text, jobs, places, widths)
    backend.launch_uneven(_improve, widths, molecules, text, jobs, places)


@step
def _mark_rough(share: Share, molecules: Molecules, places: np.ndarray, marks: np.ndarray) -> None:
    """Mark the places to examine. Those near the read's best are given a band at once."""
    for read in range(share.first, share.end):
        own, length = places[slots_of(molecules, read)], wide(molecules.rows[read]["length"])
        best = best_score(own)
        close = _CLOSE if best < length - _CLOSE else GAP_OPENING
        for slot in range(len(own)):
            place = own[slot]
            if place["state"] != ROUGH:
                continue
            # With one indel, half of the read lies on one diagonal. Less matters only if nothing fits well.
            clipped, score = length - place["end"] + place["first"], aligned_score(place, length)
            may_win = score + clipped >= best - _CLOSE and (2 * score >= length - 2 * _CLOSE or best < length - _CLOSE)
            if place["is_rescued"] or (place["score"] >= best - close and 2 * place["score"] >= best):
                place["low"], place["high"], may_win = -_MARGIN, _MARGIN, True
            marks[SLOTS * read + slot], place["state"] = may_win, EXAMINED


@step
def _find_bands(
    share: Share, molecules: Molecules, text: np.ndarray, jobs: np.ndarray, places: np.ndarray, widths: np.ndarray
) -> None:
    """Widen each place's band to where its ends fit. A place may be left without a band, and its width is then 0."""
    for number in range(share.first, share.end):
        job = jobs[number]
        place, read = places[job], molecules.planes[words_of(molecules, job // SLOTS)]
        last = wide(molecules.rows[job // SLOTS]["length"]) - _PROBE
        for probe in range(4 if last >= 0 else 0):
            first, end = wide(place["first"]), wide(place["end"])
            inner = first - _PROBE - _MARGIN if probe == 2 else end + _MARGIN
            offset = (0 if probe == 0 else last) if probe < 2 else inner
            if probe < 2 or _PROBE <= offset <= last - _PROBE:
                shift = _best_shift(bases_at(read, offset), text, place["diagonal"] + offset)
                if shift:
                    place["low"] = min(wide(place["low"]), min(shift, 0) - _MARGIN)
                    place["high"] = max(wide(place["high"]), max(shift, 0) + _MARGIN)
        widths[number] = wide(place["high"]) - place["low"]


@shared
def _best_shift(probe: Bases, text: np.ndarray, position: int) -> int:
    """Return how far from a position a probe fits best, or 0 if it fits nowhere better. The nearest of a tie wins."""
    here, before, after = bases_at(text, position), bases_at(text, position - WORD), bases_at(text, position + WORD)
    best, least = wide(0), min(count_ones(mismatches(probe, here) & low_bits(_PROBE)), _PROBE_MISMATCHES + 1)
    for distance in range(1, _FARTHEST + 1 if least else 0):
        ahead = count_ones(mismatches(probe, shifted(here, after, distance)) & low_bits(_PROBE))
        behind = count_ones(mismatches(probe, shifted(before, here, WORD - distance)) & low_bits(_PROBE))
        if min(ahead, behind) < least:
            best, least = (distance, ahead) if ahead <= behind else (-distance, behind)
    return best


@shared
def band_of(molecules: Molecules, read: int, place: np.void) -> Band:
    length, width = wide(molecules.rows[read]["length"]), wide(place["high"]) - place["low"] + 1
    return Band(molecules.planes[words_of(molecules, read)], length, place["diagonal"] + place["low"], width)


@step
def _improve(share: Share, molecules: Molecules, text: np.ndarray, jobs: np.ndarray, places: np.ndarray) -> None:
    for job in jobs[share.first : share.end]:
        place = places[job]
        if not place["high"]:
            continue
        end = _fill(band_of(molecules, job // SLOTS, place), text, text[:0], False, False)
        if end.value // _ONE > place["score"]:
            place["score"], place["state"] = end.value // _ONE, GAPPED
            place["first"], place["end"] = _LAST_OFFSET - (end.value >> _SHIFT_BITS & _LAST_OFFSET), end.offset + 1
            place["first_shift"] = place["low"] + (end.value & low_bits(_SHIFT_BITS))
            place["end_shift"] = place["low"] + end.column


@shared
def _fill(band: Band, text: np.ndarray, trace: np.ndarray, is_traced: bool, gaps_last: bool) -> _End:
    """Fill the band row by row, and return its best end. With `is_traced`, write a byte for each cell in `trace`.

    Column j of row i aligns the read's base i with the text's at `band.diagonal + i + j`. Where a gap can slide, it is
    put as early as can be, or with `gaps_last` as late.
    """
    cells, end, opening = _new_cells(), _End(wide(_NEVER), wide(0), wide(0)), GAP_OPENING * _ONE
    for column in range(band.width + 1):
        cells[column]["best"] = cells[column]["inserted"] = _NEVER
    for offset in range(band.length):
        word, bit = word_of(band.read, offset >> WORD_SHIFT), offset & WORD - 1
        base = Bases(-(word.low >> bit & 1), -(word.high >> bit & 1), wide(0))
        loss = (1 + (POOR_MISMATCH if word.marked >> bit & 1 else MISMATCH)) * _ONE
        origin = _HALF // 2 if is_traced else _LAST_OFFSET - offset << _SHIFT_BITS
        fresh, left, deleted = origin - CLIP * _ONE * (offset > 0), wide(_NEVER), wide(_NEVER)
        top, top_column = wide(_NEVER), wide(0)
        for part in range(0, band.width, WORD):
            theirs = bases_at(text, band.diagonal + offset + part)
            differing, unknown, void = mismatches(base, theirs), theirs.marked, voids(theirs)
            before_g = shift_right(theirs.high & ~theirs.low, 1)
            doubtful = base.low & base.high & theirs.low & ~theirs.high & ~before_g
            for column in range(part, min(part + WORD, band.width)):
                cell, above = cells[unsigned(column)], cells[unsigned(column + 1)]
                begun = fresh if is_traced else fresh + column
                before = wide(cell["best"])
                matched = max(before, begun) + _ONE - (loss & -(differing & 1)) - (doubtful & 1 if is_traced else 0)
                if unknown & 1:
                    matched = _NEVER if void & 1 else max(before, begun) - POOR_MISMATCH * _ONE
                longer, opened = wide(above["inserted"]) - _HALF, wide(above["best"]) - opening
                inserted, goes_on = max(longer, opened), deleted - _HALF > left - opening
                deleted = max(deleted - _HALF, left - opening)
                gap = max(inserted, deleted)
                if is_traced:
                    source = _FROM_INSERTION if inserted >= deleted else _FROM_DELETION
                    bits = source * (gap + gaps_last > matched) | _BEGINS * (begun > before)
                    bits |= _INSERTION_GOES_ON * (longer > opened) | _DELETION_GOES_ON * goes_on
                    trace[unsigned(offset * band.width + column)] = bits
                left = max(matched, gap)
                cell["best"], cell["inserted"] = left, inserted
                top, top_column = (matched, column) if matched > top else (top, top_column)
                differing, unknown, void, doubtful = differing >> 1, unknown >> 1, void >> 1, doubtful >> 1
        top -= CLIP * _ONE * (offset < band.length - 1)
        if top >> _LOW_BITS >= end.value >> _LOW_BITS:
            end = _End(top, offset, top_column)
    return end


@shared
def room_to_trace(length: int, width: int) -> int:
    """Return the bytes that `trace_alignment` needs: room for a CIGAR, in which each gap costs 7, and for the trace."""
    return _cigar_bytes(length) + length * width


@shared
def _cigar_bytes(length: int) -> int:
    return 4 * (length // 3 + 8)


@shared
def put_operation(cigar: np.ndarray, count: int, kind: int, length: int) -> int:
    """Append an operation to a CIGAR of `count`, unless its length is 0. Return the new count."""
    if length:
        write_little_endian(cigar, 4 * count, length << 4 | kind, 4)
    return count + (length > 0)


@shared
def trace_alignment(band: Band, text: np.ndarray, gaps_last: bool, room: np.ndarray) -> Spelt:
    """Write the CIGAR of the best alignment in a band at the start of `room`, from its last operation to its first."""
    trace = room[_cigar_bytes(band.length) :]
    end = _fill(band, text, trace, True, gaps_last)
    offset, column, kind, run = end.offset, end.column, wide(MATCH), wide(0)
    count = put_operation(room, wide(0), SOFT_CLIP, band.length - 1 - offset)
    while True:
        bits, run = trace[offset * band.width + column], run + 1
        if kind == MATCH and bits & _BEGINS:
            break
        goes_on = bits & (_INSERTION_GOES_ON if kind == INSERTION else _DELETION_GOES_ON if kind == DELETION else 0)
        offset, column = offset - (kind != DELETION), column + (kind == INSERTION) - (kind == DELETION)
        bits = trace[offset * band.width + column]
        earlier = INSERTION if bits & _FROM_INSERTION else DELETION if bits & _FROM_DELETION else MATCH
        if not goes_on and earlier != kind:
            count, kind, run = put_operation(room, count, kind, run), wide(earlier), wide(0)
    count = put_operation(room, put_operation(room, count, MATCH, run), SOFT_CLIP, offset)
    return Spelt(band.diagonal + offset + column, band.diagonal + end.offset + end.column + 1, count)
