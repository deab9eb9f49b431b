"""Labelled feature rows: split by genomic block, and sampled within a memory bound."""

import zlib
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapwood.features.columns import FEATURE_NAMES
from tapwood.features.extract import Features
from tapwood.genome.bases import CLASS_NAMES
from tapwood.genome.reference import Reference, bare_name
from tapwood.genome.regions import Regions
from tapwood.reads.windows import Window

if TYPE_CHECKING:
    from tapwood.truth.labels import TruthSet

BLOCK = 10_000
TRAIN, CALIBRATE, TEST = range(3)
_SPLITS = np.array([TRAIN] * 13 + [CALIBRATE] * 4 + [TEST] * 3, np.uint8)
"""A block draws one of these from its place alone, so a site has the same role in every sample and at every depth."""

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


class Labeller:
    """The label stage, for one sample."""

    def __init__(self, truth: "TruthSet", reference: Reference, seed: int) -> None:
        self._truth, self._seed = truth, np.uint64(seed)
        self._numbers = {contig: number for number, contig in enumerate(reference.lengths)}
        self._weights = _mix(np.arange(1, len(FEATURE_NAMES) + 1, dtype=np.uint64))

    def label(self, window: Window, features: Features) -> Examples:
        """The window's own alleles whose truth is known."""
        positions = features.alleles["position"].astype(np.int64)
        labels = self._truth.label(window.contig, positions, features.alleles["alt"])
        known = (labels >= 0) & window.owns(positions) & window.reaches(positions)
        alleles, table, positions = features.alleles[known], features.table[known], positions[known]

        contig = np.uint64(zlib.crc32(bare_name(window.contig).encode())) << np.uint64(32)
        blocks = positions // BLOCK
        marks = np.zeros(len(alleles), MARK)
        marks["kind"], marks["is_true"] = alleles["kind"], labels[known]
        marks["split"] = _SPLITS[_mix(contig | blocks.astype(np.uint64)) % np.uint64(len(_SPLITS))]
        marks["allele"] = _mix(contig | positions.astype(np.uint64)) + alleles["alt"]
        marks["draw"] = _mix(marks["allele"] + self._seed + table.view(np.uint32) @ self._weights)
        seen = np.unique(blocks[marks["split"] != TEST])
        return Examples(table, marks, np.column_stack([np.full(len(seen), self._numbers[window.contig]), seen]))


class Pool:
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
        kept = np.concatenate([order[marks["kind"][order] == kind][: self._most] for kind in range(len(CLASS_NAMES))])
        blocks = np.unique(np.concatenate([part.blocks for part in self._parts]), axis=0)
        table = np.concatenate([part.table for part in self._parts])
        self._parts.clear()  # first, so that no more than two copies of the rows exist at once
        self._parts, self._added = [Examples(table[kept], marks[kept], blocks)], 0
        return self._parts[0]


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
