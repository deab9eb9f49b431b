"""Fill each span's cells from its reads' bases, which is called laying the reads along the reference.

On the GPU a team of threads takes each span. Member m has the positions that leave remainder m when divided by the
team's size, so that together they read and write adjacent memory. On the CPU the team is one thread, and the loop over
bases is written for the compiler to vectorise: it avoids branches, and uses narrow types and unsigned indexes.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from tapwood.chemistry.conversion import differences
from tapwood.genome.bases import N
from tapwood.reads.cells import (
    FROM_SECOND,
    HAS_BASE,
    IN_DELETION,
    MASKED,
    POOR,
    QUALITY_SHIFT,
    TOP_QUALITY,
    masked,
    merge,
)
from tapwood.reads.cigar import first_operation, next_operation, source_of
from tapwood.reads.masks import fragment_end_range, unmasked_range
from tapwood.reads.pileup import Pileup
from tapwood.reads.records import DELETION, NO_QUALITY, base_code, is_aligned
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.backend import Backend, Share, add_to, team_step
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.prefetch import AHEAD, prefetch

_GOOD_QUALITY = 20
"""In phreds, the quality under which a base counts among its read's `poor_bases`."""
_LONGEST_RUN = 254
"""The most bases in one vectorised loop, so that a byte can count them."""
_VECTOR = 16
"""The number of bytes, of two bases each, that the CPU's loops are rounded up to a multiple of."""
_u8, _u16 = cast(Any, np.uint8), cast(Any, np.uint16)


class LayingRules(NamedTuple):
    """The settings that decide what a read's base puts in its cell."""

    min_baseq: int
    masking: bool
    """Whether any end mask is set."""
    masks_3prime: bool
    """Whether any 3' end mask is set."""
    masks: np.ndarray
    """The lengths of the end masks in bases, by strand, mate and end (5' first)."""


class _Limits(NamedTuple):
    """The values that are the same for a whole run of bases, in narrow types. `flags` go into each base's cell."""

    min_baseq: int
    top_quality: int
    strand: int
    flags: int
    converts_outside_cpgs: bool


class _AlignedRun(NamedTuple):
    """A run of a read's aligned bases that has no gap, and is either all masked or all unmasked.

    It starts at `position` on the reference, and at `offset` in the read.
    """

    position: int
    offset: int
    length: int


def laying_rules(backend: Backend, settings: ParseSettings) -> LayingRules:
    masks = np.array(settings.masks, np.int64).reshape(2, 2, 2)
    return LayingRules(settings.min_baseq, bool(masks.any()), bool(masks[..., 1].any()), backend.upload(masks))


def lay_bases(backend: Backend, pileup: Pileup, settings: ParseSettings) -> None:
    """Fill the pileup's cells, and add each read's mismatches and poor bases to the pileup's `noise`."""
    rules = laying_rules(backend, settings)
    backend.launch(_fill_spans, len(pileup.spans), pileup, rules, backend.empty(_LONGEST_RUN + 4, np.uint8))


@team_step(16)
def _fill_spans(share: Share, pileup: Pileup, rules: LayingRules, codes: np.ndarray) -> None:
    """Lay each span's reads into its cells, and apply the 5' masks. `codes` is scratch space for the CPU."""
    rows, cells = pileup.reads.rows, pileup.cells
    for index in range(share.first, share.end):
        span = pileup.spans[unsigned(index)]
        if index + AHEAD < share.end:
            _prefetch_span(pileup, pileup.spans[unsigned(index + AHEAD)])
        if span["reads"][1] >= 0 or rows[span["reads"][0]]["operations"] > 1:  # else one run of bases sets every cell
            for i in range(_first_own(share, span["start"]) - span["start"], span["end"] - span["start"], share.team):
                cells[unsigned(span["cells"] + i)] = 0
        for which in range(2 if span["reads"][1] >= 0 else 1):
            _lay_read(share, pileup, span, which, rules, codes)
        for read in (span["reads"][0], rows[span["reads"][0]]["mate"]):
            if rules.masking and read >= 0:
                first, end = fragment_end_range(pileup.cigars[source_of(rows[read])], rows[read], rules.masks)
                for position in range(_first_own(share, max(first, span["start"])), min(end, span["end"]), share.team):
                    at = span["cells"] + position - span["start"]
                    cells[at] = masked(wide(cells[at]))


@shared
def _prefetch_span(pileup: Pileup, span: np.void) -> None:
    row = pileup.reads.rows[span["reads"][0]]
    prefetch(
        pileup.reads.data, row["record"] + row["seq"] - 4 * row["operations"], _qualities_start(row) + row["length"]
    )
    prefetch(pileup.cells, span["cells"], span["cells"] + span["end"] - span["start"])


@shared
def _first_own(share: Share, position: int) -> int:
    """Return the first position, from `position` on, that belongs to this member of the team."""
    return position + (share.member - position) % share.team


@shared
def _lay_read(share: Share, pileup: Pileup, span: np.void, which: int, rules: LayingRules, codes: np.ndarray) -> None:
    """Merge a span's first read (`which` is 0) or its second (1) into its cells.

    If no 3' mask is set and no base is hidden, nothing is masked here, since the 5' masks can wait until both reads are
    merged.
    """
    data, read = pileup.reads.data, wide(span["reads"][which])
    row = pileup.reads.rows[read]
    cigars, top_quality = pileup.cigars[source_of(row)], _top_quality(data, row, rules)
    first, end = wide(row["start"]), wide(row["end"])
    if rules.masks_3prime or row["hidden"]:
        first, end = unmasked_range(cigars, row, rules.masks)

    operation = first_operation(cigars, row)
    while operation.number < row["operations"]:
        position, stop = operation.position, operation.position + operation.length
        while is_aligned(operation.kind) and position < stop:
            is_masked = not first <= position < end
            mask_edge = first if position < first else end if position < end else stop
            length = min(min(stop, mask_edge) - position, _LONGEST_RUN)
            flags = HAS_BASE | FROM_SECOND * which | MASKED * is_masked
            limits = _Limits(
                _u8(rules.min_baseq), _u8(top_quality), span["strand"], _u16(flags), pileup.converts_outside_cpgs
            )
            run = _AlignedRun(position, operation.offset + position - operation.position, length)
            if which:  # each branch is compiled apart, so that a first read's loop has no merging to slow it
                _lay_run(share, pileup, span, read, run, limits, codes, True)
            else:
                _lay_run(share, pileup, span, read, run, limits, codes, False)
            position += length
        if operation.kind == DELETION:
            for deleted in range(_first_own(share, position), stop, share.team):
                at = span["cells"] + deleted - span["start"]
                pileup.cells[at] = merge(pileup.cells[at], _u16(IN_DELETION))
        operation = next_operation(cigars, row, operation)


@shared
def _lay_run(
    share: Share,
    pileup: Pileup,
    span: np.void,
    read: int,
    run: _AlignedRun,
    limits: _Limits,
    codes: np.ndarray,
    merging: bool,
) -> None:
    """Write one run of bases into its span's cells, or merge it with what they hold, and count the read's noise."""
    data, row, bases, cells = pileup.reads.data, pileup.reads.rows[read], pileup.reference.bases, pileup.cells
    sequence, odd = wide(row["record"] + row["seq"]), run.offset & 1
    if share.team == 1:  # BAM packs two bases in a byte, and a loop that unpacks them as it goes is not vectorised
        pairs = (odd + run.length + 1) // 2
        # A whole number of vectors is quicker. The bytes past the bases are the read's own qualities.
        for i in range(_whole_vectors(pairs, _VECTOR) if row["length"] >= _VECTOR else pairs):
            pair = data[unsigned(sequence + (run.offset >> 1) + i)]
            codes[unsigned(2 * i)], codes[unsigned(2 * i + 1)] = pair >> 4, pair & 15

    qualities, under = _qualities_start(row) + run.offset, run.position - pileup.reference.origin
    first_cell = span["cells"] + run.position - span["start"]
    room = min(len(data) - qualities, len(bases) - 1 - under, len(cells) - first_cell)
    # The loop runs on to a whole number of vectors, and leaves the extra cells as they are. Otherwise the last few
    # bases would go one at a time, and take as long as all the others.
    end = min(_whole_vectors(run.length, 2 * _VECTOR), room) if share.team == 1 else run.length
    poor = mismatches = wrong_strand = _u8(0)
    for i in range(_first_own(share, run.position) - run.position, end, share.team):
        code = codes[unsigned(odd + i)] if share.team == 1 else _u8(base_code(data, sequence, run.offset + i))
        around = bases[unsigned(under + i - 1)], bases[unsigned(under + i)], bases[unsigned(under + i + 1)]
        cell, is_poor, mismatch, wrong = _judge_base(code, data[unsigned(qualities + i)], around, limits)
        earlier, is_own = cells[unsigned(first_cell + i)], (share.team > 1) | (_u8(i) < _u8(run.length))
        cell = merge(earlier, cell) if merging else cell
        cells[unsigned(first_cell + i)] = cell if is_own else earlier
        poor = _u8(poor + _u8(is_poor & is_own))
        mismatches = _u8(mismatches + _u8(mismatch & is_own))
        wrong_strand = _u8(wrong_strand + _u8(wrong & is_own))
    if poor:
        add_to(pileup.noise["poor_bases"], read, poor)
    if mismatches:
        add_to(pileup.noise["mismatches"], read, mismatches)
    if wrong_strand:
        add_to(pileup.noise["wrong_strand"], read, wrong_strand)


@shared
def _whole_vectors(count: int, width: int) -> int:
    """Round `count` up to a multiple of `width`."""
    return -(-count // width) * width


@shared
def _qualities_start(row: np.void) -> int:
    return wide(row["record"] + row["seq"]) + (row["length"] + 1) // 2


@shared
def _top_quality(data: np.ndarray, row: np.void, rules: LayingRules) -> int:
    """Return the cap on a read's base qualities. A read without qualities gets one that passes the threshold."""
    return TOP_QUALITY if data[_qualities_start(row)] != NO_QUALITY else max(_GOOD_QUALITY, rules.min_baseq)


@shared
def base_quality(data: np.ndarray, row: np.void, offset: int, rules: LayingRules) -> int:
    """Return the quality, in phreds, that a cell would give the read's base at `offset`."""
    return min(wide(data[_qualities_start(row) + offset]), _top_quality(data, row, rules))


@shared
def _judge_base(code: int, quality: int, around: tuple[int, int, int], limits: _Limits) -> tuple[int, bool, bool, bool]:
    """Return an aligned base's cell, and whether it counts as poor, as a mismatch, and as a wrong-strand conversion.

    `code` is the base as BAM codes it. `around` is the reference before it, under it and after it.
    """
    ref, quality = around[1], min(quality, limits.top_quality)
    # BAM codes A, C, G and T as 1, 2, 4 and 8, an ambiguous base as their sum, and the reference's base as 0.
    base = _u8((code >> 1) - (code >> 3)) if code else ref
    plain = (code <= 2) | (code == 4) | (code == 8)  # `code & code - 1` becomes an intrinsic that does not vectorise
    usable = (quality >= limits.min_baseq) & plain & (base != N)
    cell = _u16(limits.flags | _u16(quality) << QUALITY_SHIFT | base)
    mismatch, wrong = differences(around, limits.strand, base, limits.converts_outside_cpgs)
    return cell if usable else _u16(POOR), quality < _GOOD_QUALITY, usable & mismatch, usable & wrong
