"""List the covered cytosines of any context, each with the counts of its own strand."""

import numpy as np

from tapwood.chemistry.contexts import onward
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.genome.window import Window
from tapwood.reads.counts import Counts
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.search import touches

CYTOSINE_COUNTS = np.dtype(
    [
        ("position", "i4"),
        ("converted", "i4"),
        ("unconverted", "i4"),
        ("strand", "u1"),
        ("bases", "u1", (3,)),  # the reference here and two bases onward, as the top strand has them
    ],
    align=True,
)


def count_cytosines(backend: Backend, counts: Counts, window: Window) -> Array:
    """Return a `CYTOSINE_COUNTS` row wherever the reference or a fragment has a cytosine in the window's targets.

    A cytosine is left out if no fragment of its own strand shows it either converted or unconverted.
    """
    first, marks = window.start - counts.reference.origin, backend.empty(2 * (window.end - window.start), np.bool_)
    backend.launch(_mark, len(marks), counts, first, backend.upload(window.targets), marks)
    places = backend.nonzero(marks)
    rows = backend.zeros(len(places), CYTOSINE_COUNTS)
    backend.launch(_describe, len(rows), counts, first, places, rows)
    return rows


@step
def _mark(share: Share, counts: Counts, first: int, targets: np.ndarray, marks: np.ndarray) -> None:
    """Mark the cytosines that get a row. Each position has two items, the first for OT and the second for OB."""
    (origin, bases), seen = counts
    for place in range(share.first, share.end):
        at, strand = first + place // 2, place % 2
        cytosine = unconverted_base(strand)
        marks[place] = (
            (bases[at] == cytosine or seen[at, OT, cytosine] + seen[at, OB, cytosine] > 0)
            and seen[at, strand, cytosine] + seen[at, strand, converted_base(strand)] > 0
            and touches(targets, origin + at, origin + at)
        )


@step
def _describe(share: Share, counts: Counts, first: int, places: np.ndarray, rows: np.ndarray) -> None:
    (origin, bases), seen = counts
    for index in range(share.first, share.end):
        row, at, strand = rows[index], first + places[index] // 2, places[index] % 2
        row["position"], row["strand"] = origin + at, strand
        row["converted"], row["unconverted"] = (
            seen[at, strand, converted_base(strand)],
            seen[at, strand, unconverted_base(strand)],
        )
        for i in range(3):
            row["bases"][i] = bases[at + i * onward(strand)]
