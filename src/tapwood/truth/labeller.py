"""Turn feature rows into training examples: label each, and give it its role and its random draw."""

import zlib

import numpy as np

from tapwood.evidence.alleles import TANGLED, Alleles
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference, bare_name
from tapwood.genome.window import Window
from tapwood.model.examples import BLOCK, CALIBRATE, MARK, TEST, TRAIN, Examples
from tapwood.truth.codes import candidate_codes, mix
from tapwood.truth.labels import TruthSet

_SPLITS = np.array([TRAIN] * 13 + [CALIBRATE] * 4 + [TEST] * 3, np.uint8)
"""The roles that a block of the genome can draw: 65% train, 20% calibrate and 15% test.

The draw depends on the block's place alone, so a site has the same role in every sample and at every depth.
"""


class Labeller:
    """The stage that turns one sample's candidate alleles into labelled training examples."""

    def __init__(self, truth: TruthSet, reference: Reference, seed: int) -> None:
        self._truth, self._seed = truth, np.uint64(seed)
        self._numbers = {contig: number for number, contig in enumerate(reference.lengths)}
        self._weights = mix(np.arange(1, len(FEATURE_NAMES) + 1, dtype=np.uint64))

    def label(self, window: Window, alleles: Alleles, features: np.ndarray) -> Examples:
        """Return an example for each allele that the window owns, whose truth is known, and that is not `TANGLED`.

        `features` has a row for each of `alleles`.
        """
        positions = alleles.rows["position"].astype(np.int64)
        labels = self._truth.label(window.contig, alleles)
        known = (labels >= 0) & (alleles.rows["state"] != TANGLED) & window.owns(positions) & window.reaches(positions)
        table, positions = features[known], positions[known]

        contig = np.uint64(zlib.crc32(bare_name(window.contig).encode())) << np.uint64(32)
        blocks = positions // BLOCK
        marks = np.zeros(len(table), MARK)
        marks["kind"], marks["is_true"] = alleles.rows["kind"][known], labels[known]
        marks["split"] = _SPLITS[mix(contig | blocks.astype(np.uint64)) % np.uint64(len(_SPLITS))]
        marks["allele"] = mix(contig | positions.astype(np.uint64)) + candidate_codes(alleles)[known].astype(np.uint64)
        marks["draw"] = mix(marks["allele"] + self._seed + table.view(np.uint32) @ self._weights)
        seen = np.unique(blocks[marks["split"] != TEST])
        return Examples(table, marks, np.column_stack([np.full(len(seen), self._numbers[window.contig]), seen]))
