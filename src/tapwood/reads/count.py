"""Count fragments by strand and base at every position."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, N, T
from tapwood.reads.cells import BASE_BITS, HAS_BASE
from tapwood.reads.pileup import Pileup, Stretch
from tapwood.runtime.jit import kernel, shared, unsigned, wide

_LANE_BITS = 16
_LANE_FULL = (1 << _LANE_BITS) - 1


class Counts(NamedTuple):
    """The reference over a range, and the fragments there in an array of shape (positions, strands, bases)."""

    reference: Stretch
    fragments: np.ndarray

    @classmethod
    def zeros(cls, reference: Stretch) -> "Counts":
        return cls(reference, np.zeros((len(reference.bases), 2, 4), np.int32))


def add_counts(pileup: Pileup, counts: Counts) -> None:
    """Add a pileup's fragments to `counts`."""
    packed = np.empty((2, len(counts.fragments)), np.uint64)
    _add_counts(pileup, counts, packed, packed.view(np.uint16))


def deep_runs(counts: Counts, start: int, end: int, depth: int) -> np.ndarray:
    """The (start, end) of each run of positions in a range that have a known base and `depth` fragments, if not 0."""
    deep = np.empty(end - start if depth else 0, np.bool_)
    if depth:
        _mark_deep(counts, start, depth, deep)
    return runs_of(deep, start)


def runs_of(marks: np.ndarray, start: int) -> np.ndarray:
    """The (start, end) of each run of marked positions."""
    if not len(marks):
        return np.empty((0, 2), np.int64)
    return start + np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)


@shared
def strand_depth(counts: Counts, at: int, strand: int) -> int:
    seen, at = counts.fragments, unsigned(at)
    return wide(seen[at, strand, A]) + seen[at, strand, C] + seen[at, strand, G] + seen[at, strand, T]


@shared
def depth_at(counts: Counts, at: int) -> int:
    return strand_depth(counts, at, OT) + strand_depth(counts, at, OB)


@shared
def is_deep(counts: Counts, position: int, depth: int) -> bool:
    at = position - counts.reference.origin
    return bool(depth_at(counts, at) >= depth and counts.reference.bases[at] != N)


@kernel
def _mark_deep(counts: Counts, start: int, depth: int, deep: np.ndarray) -> None:
    for i in range(len(deep)):
        deep[i] = is_deep(counts, start + i, depth)


@kernel
def _add_counts(pileup: Pileup, counts: Counts, packed: np.ndarray, lanes: np.ndarray) -> None:
    """A position's four counts share a word, so that the loop over cells vectorises. `lanes` views those words."""
    origin, bases = counts.reference
    for first_span in range(0, len(pileup.spans), _LANE_FULL):
        for strand in range(2):
            for at in range(len(bases)):
                packed[strand, at] = 0
        for span in pileup.spans[first_span : first_span + _LANE_FULL]:
            first, end = max(span["start"], origin), min(span["end"], origin + len(bases))
            cells, sums = (
                pileup.cells[span["cells"] + first - span["start"] :],
                packed[span["strand"], first - origin :],
            )
            for i in range(end - first):
                sums[i] += np.uint64(cells[i] & HAS_BASE != 0) << np.uint64(_LANE_BITS * (cells[i] & BASE_BITS))
        for at in range(len(bases)):
            for strand in range(2):
                for base in range(4):
                    counts.fragments[at, strand, base] += lanes[strand, 4 * at + base]
