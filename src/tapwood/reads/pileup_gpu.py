"""Lay fragments along the reference on the GPU, and find the spans over a position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tapwood.reads.cells import DELETED, masked, merge
from tapwood.reads.masks import fragment_end_range, unmasked_range
from tapwood.reads.pileup import NOISE, SPAN, BaseRules, Pileup, Stretch, judge_base, lay_out, limits_of
from tapwood.reads.records import DELETION, base_code, cigar_operation, is_aligned, read_step, reference_step
from tapwood.reads.view import Reads, reach_of
from tapwood.runtime.cuda import Lane, NotForCardError, card_kernel, cuda
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.search import count_below

LONGEST_SPAN = 1 << 16
"""Each position looks at all spans that start within the longest one's length before it."""

_CHUNK_ROWS = 64
_TEAM = 16  # threads for each span; they take its positions in turn, so that together they read and write in a row
_CHUNK = np.dtype([(name, "i8") for name in ("first_span", "first_cell", "spans", "cells", "longest", "start", "end")])


class SortedPileup(NamedTuple):
    """A pileup on the card. Its spans are in order of their starts, and none has more than `longest` cells."""

    pileup: Pileup
    longest: int


def pile_up(lane: Lane, reads: Reads, reference: Callable[[int, int], Stretch], rules: BaseRules) -> SortedPileup:
    """`reads` are sorted and on the card. `reference` gives the host's bases for reads from a start to an end."""
    # Rows are laid out twice: first to learn how many spans and cells each chunk has, then in their final places.
    chunks = np.zeros(-(-len(reads.rows) // _CHUNK_ROWS), _CHUNK)
    chunks["first_span"] = _CHUNK_ROWS * np.arange(len(chunks))
    on_card = lane.upload(chunks)
    lane.launch(_lay_out_chunks, len(chunks), reads.rows, on_card, lane.empty(len(reads.rows), SPAN))
    chunks = lane.download(on_card)
    longest = int(chunks["longest"].max())
    if longest > LONGEST_SPAN:
        raise NotForCardError(f"a fragment has or spans more than {LONGEST_SPAN:,} bases")
    for first, size in (("first_span", "spans"), ("first_cell", "cells")):
        chunks[first] = np.cumsum(chunks[size]) - chunks[size]
    spans, cells = lane.empty(chunks["spans"].sum(), SPAN), lane.zeros(chunks["cells"].sum(), np.uint16)
    lane.launch(_lay_out_chunks, len(chunks), reads.rows, lane.upload(chunks), spans)

    origin, bases = reference(int(chunks["start"].min()), int(chunks["end"].max()))
    pileup = Pileup(reads, Stretch(origin, lane.upload(bases)), spans, cells, lane.zeros(len(reads.rows), NOISE))
    lane.launch(_fill_spans, _TEAM * len(spans), pileup, rules._replace(masks=lane.upload(rules.masks)))
    return SortedPileup(pileup, longest)


@shared
def spans_near(piled: SortedPileup, first: int, last: int) -> tuple[int, int]:
    """The indexes of a run of spans, among them all that have a cell from position `first` to `last`."""
    starts = piled.pileup.spans["start"]
    return count_below(starts, first + 1 - piled.longest), count_below(starts, last + 1)


@card_kernel
def _lay_out_chunks(rows: np.ndarray, chunks: np.ndarray, spans: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(chunks), cuda.gridsize(1)):
        chunk, first = chunks[index], _CHUNK_ROWS * index
        end = min(first + _CHUNK_ROWS, len(rows))
        sizes = lay_out(rows, first, end, spans[chunk["first_span"] :], chunk["first_cell"])
        chunk["spans"], chunk["cells"], chunk["longest"] = sizes
        chunk["start"], chunk["end"], _ = reach_of(rows[first:end])


@card_kernel
def _fill_spans(pileup: Pileup, rules: BaseRules) -> None:
    """The cells and the noise start as zeros."""
    rows, noise = pileup.reads.rows, pileup.noise
    for thread in range(cuda.grid(1), _TEAM * len(pileup.spans), cuda.gridsize(1)):
        span, member = pileup.spans[thread // _TEAM], thread % _TEAM
        for which in range(2 if span["reads"][1] >= 0 else 1):
            poor, mismatches, wrong_strand = _add_read(pileup, span, which, rules, member)
            if poor:
                cuda.atomic.add(noise["poor_bases"], span["reads"][which], poor)
            if mismatches:
                cuda.atomic.add(noise["mismatches"], span["reads"][which], mismatches)
            if wrong_strand:
                cuda.atomic.add(noise["wrong_strand"], span["reads"][which], wrong_strand)
        for read in (span["reads"][0], rows[span["reads"][0]]["mate"]):
            if rules.masking and read >= 0:
                first, end = fragment_end_range(pileup.reads.data, rows[read], rules.masks)
                for position in range(_first_own(max(first, span["start"]), member), min(end, span["end"]), _TEAM):
                    at = span["cells"] + position - span["start"]
                    pileup.cells[at] = masked(wide(pileup.cells[at]))


@shared
def _first_own(position: int, member: int) -> int:
    return position + (member - position) % _TEAM


@shared
def _add_read(pileup: Pileup, span: np.void, which: int, rules: BaseRules, member: int) -> tuple[int, int, int]:
    """Merge one of a span's reads into one member's cells, and return the noise of its bases there."""
    data, row, (origin, bases) = pileup.reads.data, pileup.reads.rows[span["reads"][which]], pileup.reference
    sequence = wide(row["record"] + row["seq"])
    qualities = data[sequence + (row["length"] + 1) // 2 :]
    limits = limits_of(span, which, qualities, rules)
    start, query = wide(row["start"]), 0
    first, end = unmasked_range(data, row, rules.masks) if rules.masking else (start, wide(row["end"]))
    poor = mismatches = wrong_strand = 0
    for index in range(row["operations"]):
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        shown = length if is_aligned(operation) or operation == DELETION else 0
        for position in range(_first_own(start, member), start + shown, _TEAM):
            cell, at, i = DELETED, position - origin, query + position - start
            if operation != DELETION:
                code = base_code(data, sequence, i)
                around = bases[unsigned(at - 1)], bases[unsigned(at)], bases[unsigned(at + 1)]
                cell, is_poor, mismatch, wrong = judge_base(code, qualities[unsigned(i)], around, limits)
                poor, mismatches, wrong_strand = poor + is_poor, mismatches + mismatch, wrong_strand + wrong
            own, cell = unsigned(span["cells"] + position - span["start"]), wide(cell)
            pileup.cells[own] = merge(wide(pileup.cells[own]), cell if first <= position < end else masked(cell))
        start += reference_step(operation, length)
        query += read_step(operation, length)
    return poor, mismatches, wrong_strand
