"""Count fragments by strand and base at every position."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.cells import DIFFERS, DIFFERS_IN_WORD, HAS_BASE, WORD, base_of
from tapwood.evidence.pileup import Pileup, Stretch, word_count
from tapwood.genome.bases import OB, OT, N
from tapwood.jit import kernel, shared, wide


class Counts(NamedTuple):
    """The reference over a range, and the fragments there in an array of shape (positions, strands, bases)."""

    reference: Stretch
    fragments: np.ndarray

    @classmethod
    def zeros(cls, reference: Stretch) -> "Counts":
        return cls(reference, np.zeros((len(reference.bases), 2, 4), np.int32))


def add_counts(pileup: Pileup, counts: Counts) -> None:
    """Add a pileup's fragments to `counts`."""
    _add_counts(pileup, counts, np.zeros((2, len(counts.fragments)), np.int32))


def deep_runs(counts: Counts, start: int, end: int, depth: int) -> np.ndarray:
    """The (start, end) of each run of positions in a range that have a known base and `depth` fragments, if not 0."""
    if not depth:
        return np.zeros((0, 2), np.int64)
    own = slice(start - counts.reference.origin, end - counts.reference.origin)
    deep = (np.einsum("ijk->i", counts.fragments[own]) >= depth) & (counts.reference.bases[own] != N)
    return start + np.flatnonzero(np.diff(deep, prepend=False, append=False)).reshape(-1, 2)


@kernel
def _add_counts(pileup: Pileup, counts: Counts, matching: np.ndarray) -> None:
    """Nearly all bases are the reference's. They are summed apart, by strand, in a loop that vectorises."""
    origin, bases = counts.reference
    for span in pileup.spans:
        first, end = max(span["start"], origin), min(span["end"], origin + len(bases))
        cells = pileup.cells[span["cells"] + first - span["start"] :]
        sums = matching[span["strand"], first - origin :]
        for i in range(end - first):
            sums[i] += np.int32(cells[i] & (HAS_BASE | DIFFERS) == HAS_BASE)
        _add_differences(pileup, span, counts)
    for at in range(len(bases)):
        if bases[at] != N:
            counts.fragments[at, OT, bases[at]] += matching[OT, at]
            counts.fragments[at, OB, bases[at]] += matching[OB, at]


@shared
def _add_differences(pileup: Pileup, span: np.void, counts: Counts) -> None:
    cells, words = pileup.cells[span["cells"] :], pileup.words[span["cells"] // WORD :]
    for word in range(word_count(span["end"] - span["start"])):
        if words[word] & DIFFERS_IN_WORD:
            for i in range(WORD * word, WORD * word + WORD):
                at = span["start"] - counts.reference.origin + i
                if cells[i] & DIFFERS and 0 <= at < len(counts.fragments):
                    counts.fragments[at, span["strand"], base_of(wide(cells[i]))] += 1
