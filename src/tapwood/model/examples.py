"""Labelled feature rows: split by genomic block, and sampled within a memory bound."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.classes import CLASS_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

BLOCK = 10_000
TRAIN, CALIBRATE, TEST = range(3)

FOREST_NAMES = (*CLASS_NAMES, "indel")
"""A model has a forest for each class of allele, in this order."""

MARK = np.dtype([("draw", "u8"), ("allele", "u8"), ("kind", "u1"), ("split", "u1"), ("is_true", "?")], align=True)
"""`allele` is the same for one allele in any sample. `draw` is a row's random number, for sampling."""


class Examples(NamedTuple):
    """Feature rows with a `MARK` each."""

    table: np.ndarray
    marks: np.ndarray
    blocks: np.ndarray
    """The blocks that gave rows for training or calibration, as (the contig's number in the reference, block)."""

    @classmethod
    def empty(cls) -> "Examples":
        return cls(np.zeros((0, len(FEATURE_NAMES)), np.float32), np.zeros(0, MARK), np.zeros((0, 2), np.int64))

    def regions(self, reference: Reference) -> Regions:
        """`blocks`, as regions."""
        contigs = list(reference.lengths)
        starts = {contigs[n]: self.blocks[self.blocks[:, 0] == n, 1] * BLOCK for n in np.unique(self.blocks[:, 0])}
        return Regions({contig: np.column_stack([start, start + BLOCK]) for contig, start in starts.items()})


class Reservoir:
    """Keeps the rows of each class with the lowest draws: a uniform sample, whatever order they come in.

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
        """The sample so far, by class and draw."""
        marks = np.concatenate([part.marks for part in self._parts], dtype=MARK)
        order = np.lexsort([marks["is_true"], marks["draw"], marks["kind"]])
        kept = np.concatenate([order[marks["kind"][order] == kind][: self._most] for kind in range(len(FOREST_NAMES))])
        blocks = np.unique(np.concatenate([part.blocks for part in self._parts]), axis=0)
        table = np.concatenate([part.table for part in self._parts])
        self._parts.clear()  # first, so that no more than two copies of the rows exist at once
        self._parts, self._added = [Examples(table[kept], marks[kept], blocks)], 0
        return self._parts[0]
