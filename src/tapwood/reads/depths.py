"""Depth over stretches of a window: where it is enough for a genotype, and how much each target has."""

import numpy as np

from tapwood.genome.bases import N
from tapwood.genome.window import Window
from tapwood.reads.counts import Counts, depth_at
from tapwood.runtime.backend import Array, Backend, Share, step

BIN, GENOTYPE_DEPTH = 32, 6
"""A bin of this many bases is genotyped if each has this many fragments."""
AMPLE_DEPTH = 10

PART = np.dtype([("start", "i8"), ("sums", "i8", (3,))])
"""A part of a target: its depths, its covered bases, and those with `AMPLE_DEPTH`."""
_LONGEST_PART = 1024  # a GPU thread sums each


def genotyped_bins(backend: Backend, window: Window, counts: Counts) -> Array:
    """A mark for each bin that the window reaches into, from the one that holds its start."""
    first = window.start // BIN
    marks = backend.empty((window.end - 1) // BIN + 1 - first, np.bool_)
    backend.launch(_mark_bins, len(marks), counts, first * BIN - counts.reference.origin, marks)
    return marks


def target_parts(backend: Backend, window: Window, counts: Counts, edges: np.ndarray) -> Array:
    """`PART` rows for what the window has of the targets, cut at each of their sorted `edges`."""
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
