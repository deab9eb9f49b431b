"""The score stage: a calibrated probability for each candidate allele."""

from typing import Any

import numpy as np

from tapwood.chemistry.conversion import FOREST_NAMES
from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.tables import array_module, on_host
from tapwood.forest.voting import Voter
from tapwood.model.file import Model
from tapwood.runtime.device import Device

VOTE = np.dtype([("votes", np.int32), ("depth", np.float32)])
"""What calibration needs to know of an allele."""


class Scorer:
    """A model resident on a device. Any number of threads may use it at once."""

    def __init__(self, model: Model, device: Device) -> None:
        self._entries = [model.forests[name] for name in FOREST_NAMES]
        self._columns = [np.array(list(map(FEATURE_NAMES.index, entry.features))) for entry in self._entries]
        self._depth = FEATURE_NAMES.index("depth")
        self._voter = Voter([entry.forest for entry in self._entries], device)

    def score(self, kinds: np.ndarray, table: Any) -> np.ndarray:
        """The probability of each row, from the forest of its class. Votes are integers, so devices agree."""
        return self.calibrate(kinds, self.vote(kinds, table))

    def vote(self, kinds: np.ndarray, table: Any) -> np.ndarray:
        """A `VOTE` for each row of a NumPy or CuPy table. Each copy to or from a GPU is a wait, so there are few."""
        xp, rows = array_module(table), _by_kind(kinds)
        parts = [*rows, *self._columns]
        indexes = xp.split(xp.asarray(np.concatenate(parts)), np.cumsum(list(map(len, parts)))[:-1].tolist())
        pairs = zip(indexes[: len(rows)], indexes[len(rows) :], strict=True)
        votes = self._voter.votes([table.take(some, axis=0).take(columns, axis=1) for some, columns in pairs])
        both = on_host(xp.concatenate([*votes, xp.ascontiguousarray(table[:, self._depth], np.float32).view(np.int32)]))
        found = np.empty(len(kinds), VOTE)
        found["votes"][np.concatenate(rows)], found["depth"] = both[: len(kinds)], both[len(kinds) :].view(np.float32)
        return found

    def calibrate(self, kinds: np.ndarray, votes: np.ndarray) -> np.ndarray:
        probabilities = np.empty(len(kinds))
        for some, entry in zip(_by_kind(kinds), self._entries, strict=True):
            probabilities[some] = entry.probability(votes["votes"][some], votes["depth"][some])
        return probabilities


def _by_kind(kinds: np.ndarray) -> list[np.ndarray]:
    kinds = np.ascontiguousarray(kinds)
    return [np.flatnonzero(kinds == kind) for kind in range(len(FOREST_NAMES))]
