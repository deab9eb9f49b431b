"""Lay fragments along the reference on the GPU, and find the spans over a position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tapwood.card import Lane, NotForCardError, card_kernel, cuda
from tapwood.evidence.pileup import NOISE, SPAN, BaseRules, Pileup, Scratch, Stretch, fill_span, lay_out
from tapwood.jit import shared
from tapwood.reads.view import Reads, reach_of
from tapwood.search import count_below

LONGEST_SPAN = 1 << 16
"""Each position looks at all spans that start within the longest one's length before it."""

_CHUNK_ROWS = 64
_FILLERS, _SCRATCH_SHARE = 1 << 16, 16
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
    spans, cells = lane.empty(chunks["spans"].sum(), SPAN), lane.empty(chunks["cells"].sum(), np.uint16)
    lane.launch(_lay_out_chunks, len(chunks), reads.rows, lane.upload(chunks), spans)

    origin, bases = reference(int(chunks["start"].min()), int(chunks["end"].max()))
    pileup = Pileup(reads, Stretch(origin, lane.upload(bases)), spans, cells, lane.empty(len(reads.rows), NOISE))
    fillers = max(min(len(spans), _FILLERS, lane.memory // _SCRATCH_SHARE // (3 * longest)), 1)
    codes = lane.empty((fillers, longest), np.uint8)
    scratch = Scratch(codes, codes.view(np.uint16), lane.empty((fillers, longest), np.uint16))
    lane.launch(_fill_spans, fillers, pileup, rules._replace(masks=lane.upload(rules.masks)), scratch)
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
def _fill_spans(pileup: Pileup, rules: BaseRules, scratch: Scratch) -> None:
    """`scratch` has a row for each filler, which takes a share of the spans."""
    fillers = len(scratch.codes)
    for filler in range(cuda.grid(1), fillers, cuda.gridsize(1)):
        own = Scratch(scratch.codes[filler], scratch.code_pairs[filler], scratch.cells[filler])
        for index in range(filler, len(pileup.spans), fillers):
            fill_span(pileup, pileup.spans[index], rules, own)
