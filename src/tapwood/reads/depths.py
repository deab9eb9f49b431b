"""Summarise a window's depth: where it is enough for a genotype, and how much each target region has."""

import numpy as np

from tapwood.genome.bases import N
from tapwood.genome.window import Window
from tapwood.reads.counts import Counts, depth_at
from tapwood.runtime.backend import Array, Backend, Share, step

BIN = 32
"""The bases in a bin."""
GENOTYPE_DEPTH = 6
"""A bin counts as genotyped if each of its bases has at least this many fragments."""
AMPLE_DEPTH = 10
"""The depth, in fragments, from which a target's base counts towards the last of a `PART`'s sums."""

PART = np.dtype([("start", "i8"), ("sums", "i8", (3,))])
"""The depth over one part of a target.

`sums` holds the sum of its bases' depths, the number of bases with any fragment, and the number with at least
`AMPLE_DEPTH`. Where the reference has N, the depth counts as 0.
"""
_LONGEST_PART = 1024
"""The most bases in a part, since a single GPU thread sums each."""


def genotyped_bins(backend: Backend, window: Window, counts: Counts) -> Array:
    """Return whether each bin that the window overlaps is genotyped, from the bin that holds the window's start."""
    first = window.start // BIN
    marks = backend.empty((window.end - 1) // BIN + 1 - first, np.bool_)
    backend.launch(_mark_bins, len(marks), counts, first * BIN - counts.reference.origin, marks)
    return marks


def target_parts(backend: Backend, window: Window, counts: Counts, edges: np.ndarray) -> Array:
    """Return `PART` rows for the targets within the window, cut at each of the targets' sorted `edges`."""
    if not len(edges):
        return np.zeros(0, PART)
    inner = edges[slice(*np.searchsorted(edges, [window.start, window.end]))]
    cuts = np.append(np.union1d(inner, np.arange(window.start, window.end, _LONGEST_PART)), window.end)
    spans = np.column_stack([cuts[:-1], cuts[1:]])[window.reaches(cuts[:-1])]
    parts = backend.zeros(len(spans), PART)
    backend.launch(_sum_parts, len(parts), counts, backend.upload(spans), parts)
    return parts


@step
def _mark_bins(share: Share, counts: Counts, first: int, marks: np.ndarray) -> None:
    for index in range(share.first, share.end):
        least = GENOTYPE_DEPTH
        for i in range(BIN):
            least = min(least, depth_at(counts, first + index * BIN + i))
        marks[index] = least == GENOTYPE_DEPTH


@step
def _sum_parts(share: Share, counts: Counts, spans: np.ndarray, parts: np.ndarray) -> None:
    origin, bases = counts.reference
    for index in range(share.first, share.end):
        part = parts[index]
        part["start"] = spans[index, 0]
        for at in range(spans[index, 0] - origin, spans[index, 1] - origin):
            depth = depth_at(counts, at) if bases[at] != N else 0
            part["sums"][0] += depth
            part["sums"][1] += depth > 0
            part["sums"][2] += depth >= AMPLE_DEPTH
