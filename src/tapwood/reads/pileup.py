"""Fragments laid along the reference: the one definition of what a fragment shows at a position.

Mates that overlap or abut share a span; any other read has its own. A span has a cell for each reference position,
so counting and gathering never look at a CIGAR to find a base or its neighbours.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.reads.view import Reads
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.prefetch import AHEAD, prefetch
from tapwood.runtime.search import count_below

SPAN = np.dtype(
    [("cells", "i8"), ("start", "i4"), ("end", "i4"), ("reads", "i4", (2,)), ("twin", "i4"), ("strand", "u1")],
    align=True,
)
"""One span. `cells` is the index of its first cell in the pileup's, and it covers the positions from `start` up to
`end`. `reads` are the rows of reads 1 and 2, or one read's row and -1. `twin` is the span of the molecule's other
strand that overlaps it most, or -1.
"""
NOISE = np.dtype([("mismatches", "i4"), ("wrong_strand", "i4"), ("poor_bases", "i4"), ("explained", "i4")], align=True)
"""The numbers of one read's aligned bases that are mismatches, that look converted on the wrong strand, and that have a
low quality. `explained` counts those of the mismatches that many other fragments show too, once `gather` has looked.
"""


class ReferenceSlice(NamedTuple):
    """Reference bases from position `origin` on."""

    origin: int
    bases: np.ndarray


class Pileup(NamedTuple):
    """A batch of reads, laid along the reference."""

    reads: Reads
    reference: ReferenceSlice
    spans: np.ndarray
    """The `SPAN` rows, in order of their starts."""
    longest: int
    """The number of cells in the longest span."""
    cells: np.ndarray
    """The cells of all spans, one span after another, as `cells.py` packs them."""
    noise: np.ndarray
    """A `NOISE` row for each read."""
    converts_outside_cpgs: bool
    """Whether `noise` allows for methylation outside CpGs."""
    cigars: tuple[np.ndarray, np.ndarray]
    """The bytes that hold a read's CIGAR, by `source_of` it: the records, and the CIGARs that were written anew."""


@shared
def reference_base(reference: ReferenceSlice, position: int) -> int:
    """Return the reference's base at a position, or N outside the slice."""
    at = position - reference.origin
    return wide(reference.bases[unsigned(at)]) if 0 <= at < len(reference.bases) else N


@shared
def cell_at(pileup: Pileup, span: np.void, position: int) -> int:
    """Return a span's cell at a position, or 0 outside the span."""
    if span["start"] <= position < span["end"]:
        return wide(pileup.cells[unsigned(span["cells"] + position - span["start"])])
    return 0


@shared
def prefetch_cells(pileup: Pileup, number: int) -> None:
    """Prefetch the cells of a later span, for a loop over the spans that has come to span `number`."""
    span = pileup.spans[unsigned(min(number + AHEAD, len(pileup.spans) - 1))]
    prefetch(pileup.cells, span["cells"], span["cells"] + span["end"] - span["start"])


@shared
def spans_near(pileup: Pileup, first: int, last: int) -> tuple[int, int]:
    """Return the start and end indexes of a run of spans that includes all with a cell from `first` to `last`.

    Both positions are inclusive. The run may also hold spans that end before `first`.
    """
    starts = pileup.spans["start"]
    return count_below(starts, first + 1 - pileup.longest), count_below(starts, last + 1)
