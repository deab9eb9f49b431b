"""The score stage: a calibrated probability for each candidate allele."""

from typing import Any

import numpy as np

from tapwood.chemistry.conversion import FOREST_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.binning import on_host
from tapwood.forest.voting import Voter
from tapwood.model.file import Model
from tapwood.runtime.device import Device


class Scorer:
    """A model resident on a device. Any number of threads may use it at once."""

    def __init__(self, model: Model, device: Device) -> None:
        self._entries = [model.forests[name] for name in FOREST_NAMES]
        self._columns = [[FEATURE_NAMES.index(name) for name in entry.features] for entry in self._entries]
        self._voter = Voter([entry.forest for entry in self._entries], device)

    def score(self, kinds: np.ndarray, table: Any) -> np.ndarray:
        """The probability of each row, from the forest of its class. Votes are integers, so devices agree.

        The table may be NumPy's or CuPy's.
        """
        rows = [np.flatnonzero(kinds == kind) for kind in range(len(FOREST_NAMES))]
        tables = [table[some].take(columns, axis=1) for some, columns in zip(rows, self._columns, strict=True)]
        all_votes = self._voter.votes(tables)  # queued before any copy to the host waits for the GPU
        probabilities, depths = np.empty(len(kinds)), on_host(table[:, FEATURE_NAMES.index("depth")])
        for some, entry, votes in zip(rows, self._entries, all_votes, strict=True):
            probabilities[some] = entry.probability(on_host(votes), depths[some])
        return probabilities
