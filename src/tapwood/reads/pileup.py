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

SPAN = np.dtype([("cells", "i8"), ("start", "i4"), ("end", "i4"), ("reads", "i4", (2,)), ("strand", "u1")], align=True)
"""`cells` is where its cells start in the pileup's. `reads` are the rows of reads 1 and 2, or one row and -1."""
NOISE = np.dtype([("mismatches", "i4"), ("wrong_strand", "i4"), ("poor_bases", "i4")], align=True)
"""Of a read's aligned bases."""


class ReferenceSlice(NamedTuple):
    """Reference bases from position `origin` on."""

    origin: int
    bases: np.ndarray


class Pileup(NamedTuple):
    """A batch of reads. Its spans are in order of their starts, and none has more than `longest` cells."""

    reads: Reads
    reference: ReferenceSlice
    spans: np.ndarray
    longest: int
    cells: np.ndarray
    noise: np.ndarray
    converts_outside_cpgs: bool
    """Whether `noise` allows for methylation outside CpGs."""


@shared
def reference_base(reference: ReferenceSlice, position: int) -> int:
    """N outside the stretch."""
    at = position - reference.origin
    return wide(reference.bases[unsigned(at)]) if 0 <= at < len(reference.bases) else N


@shared
def cell_at(pileup: Pileup, span: np.void, position: int) -> int:
    if span["start"] <= position < span["end"]:
        return wide(pileup.cells[unsigned(span["cells"] + position - span["start"])])
    return 0


@shared
def prefetch_cells(pileup: Pileup, number: int) -> None:
    """For a loop over the spans that has come to this one."""
    span = pileup.spans[unsigned(min(number + AHEAD, len(pileup.spans) - 1))]
    prefetch(pileup.cells, span["cells"], span["cells"] + span["end"] - span["start"])


@shared
def spans_near(pileup: Pileup, first: int, last: int) -> tuple[int, int]:
    """The indexes of a run of spans, among them all that have a cell from position `first` to `last`."""
    starts = pileup.spans["start"]
    return count_below(starts, first + 1 - pileup.longest), count_below(starts, last + 1)
