"""Hold labelled feature rows, which are split by genomic block and sampled within a bound on memory."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.classes import CLASS_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

BLOCK = 10_000  # All alleles in a block of this many bases share one split, so neighbours do not leak into the test.
TRAIN, CALIBRATE, TEST = range(3)

FOREST_NAMES = (*CLASS_NAMES, "indel")
"""A model has a forest for each class of allele, in this order."""

MARK = np.dtype([("draw", "u8"), ("allele", "u8"), ("kind", "u1"), ("split", "u1"), ("is_true", "?")], align=True)
"""A mark labels a row. `draw` is its random number, for sampling, and `allele` is the same id in every sample."""


class Examples(NamedTuple):
    """This holds a float32 table of shape (rows, `FEATURE_NAMES`), and a `MARK` for each row."""

    table: np.ndarray
    marks: np.ndarray
    blocks: np.ndarray
    """Each row is the (contig number, block number) of a block that gave rows for training or calibration."""

    @classmethod
    def empty(cls) -> "Examples":
        return cls(np.zeros((0, len(FEATURE_NAMES)), np.float32), np.zeros(0, MARK), np.zeros((0, 2), np.int64))

    def regions(self, reference: Reference) -> Regions:
        """Return the regions of the reference that `blocks` cover."""
        contigs = list(reference.lengths)
        starts = {contigs[n]: self.blocks[self.blocks[:, 0] == n, 1] * BLOCK for n in np.unique(self.blocks[:, 0])}
        return Regions({contig: np.column_stack([start, start + BLOCK]) for contig, start in starts.items()})


class Reservoir:
    """A reservoir keeps each class's `most_rows` lowest draws, a uniform sample whatever order the rows come in.

    True and false rows are kept alike, so calibration sees their natural ratio.
    """

    def __init__(self, most_rows: int) -> None:
        self._most, self._parts, self._added = most_rows, [Examples.empty()], 0

    def add(self, examples: Examples) -> None:
        self._parts.append(examples)
        self._added += len(examples.marks)
        if self._added > self._most:
            self.examples()

    def examples(self) -> Examples:
        """Return the sample so far, sorted by class and then by draw."""
        marks = np.concatenate([part.marks for part in self._parts], dtype=MARK)
        order = np.lexsort([marks["is_true"], marks["draw"], marks["kind"]])
        kept = np.concatenate([order[marks["kind"][order] == kind][: self._most] for kind in range(len(FOREST_NAMES))])
        blocks = np.unique(np.concatenate([part.blocks for part in self._parts]), axis=0)
        table = np.concatenate([part.table for part in self._parts])
        self._parts.clear()  # Clearing first means that no more than two copies of the rows exist at once.
        self._parts, self._added = [Examples(table[kept], marks[kept], blocks)], 0
        return self._parts[0]
