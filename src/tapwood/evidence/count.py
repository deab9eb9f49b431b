"""Count fragments by strand and base at every position."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.pileup import HAS_BASE, Pileup, Stretch, base_of
from tapwood.jit import kernel, unsigned, wide


class Counts(NamedTuple):
    """The reference over a range, and the fragments there in an array of shape (positions, strands, bases)."""

    reference: Stretch
    fragments: np.ndarray

    @classmethod
    def zeros(cls, reference: Stretch) -> "Counts":
        return cls(reference, np.zeros((len(reference.bases), 2, 4), np.int32))


@kernel
def add_counts(pileup: Pileup, counts: Counts) -> None:
    """Add a pileup's fragments to `counts`."""
    origin = counts.reference.origin
    for span in pileup.spans:
        first, end = max(span["start"], origin), min(span["end"], origin + len(counts.fragments))
        cells = pileup.cells[span["cells"] + first - span["start"] :]
        fragments = counts.fragments[first - origin :]
        strand = span["strand"]
        for i in range(end - first):
            if cells[i] & HAS_BASE:
                fragments[i, strand, unsigned(base_of(wide(cells[i])))] += 1
