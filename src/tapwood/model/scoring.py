"""Give each candidate allele a calibrated probability."""

import numpy as np

from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.voting import Voter
from tapwood.model.examples import FOREST_NAMES
from tapwood.model.file import Model
from tapwood.runtime.backend import CPU, Array, Backend, Share, team_step
from tapwood.runtime.device import Device
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import unsigned

SCORE = np.dtype([("votes", np.int32), ("depth", np.float32)])
"""Calibration needs to know only this of an allele."""


class Scorer:
    """A scorer keeps a model on a device. Any number of threads may use it at once."""

    def __init__(self, model: Model, device: Device) -> None:
        self._entries = [model.forests[name] for name in FOREST_NAMES]
        self._columns = [np.array(list(map(FEATURE_NAMES.index, entry.features))) for entry in self._entries]
        self._depth = np.array([FEATURE_NAMES.index("depth")])
        self._voter = Voter([entry.forest for entry in self._entries], device)

    def score(self, kinds: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Return the probability of each feature row, from the forest that its entry in `kinds` numbers.

        Votes are integers, so every device gives the same result.
        """
        return self.calibrate(kinds, self.vote(CPU, kinds, np.ascontiguousarray(table, np.float32)))

    def vote(self, backend: Backend, kinds: np.ndarray, table: Array) -> np.ndarray:
        """Return a `SCORE` for each row of a float32 table on the back end. `kinds` and the result are on the host."""
        rows = _by_kind(kinds)
        tables = [_select(backend, table, *chosen) for chosen in zip(rows, self._columns, strict=True)]
        depths = _select(backend, table, np.arange(len(kinds)), self._depth)
        depths, votes = backend.download((depths, self._voter.votes(list(map(backend.for_library, tables)))))
        found = np.empty(len(kinds), SCORE)
        found["votes"][np.concatenate(rows)], found["depth"] = np.concatenate(votes), depths[:, 0]
        return found

    def calibrate(self, kinds: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Return the probability of each `SCORE` in `votes`, from the curves of its class."""
        probabilities = np.empty(len(kinds))
        for some, entry in zip(_by_kind(kinds), self._entries, strict=True):
            probabilities[some] = entry.probability(votes["votes"][some], votes["depth"][some])
        return probabilities


def _by_kind(kinds: np.ndarray) -> list[np.ndarray]:
    """Return the indexes of the rows of each class, in the order of `FOREST_NAMES`."""
    kinds = np.ascontiguousarray(kinds)
    return [np.flatnonzero(kinds == kind) for kind in range(len(FOREST_NAMES))]


def _select(backend: Backend, table: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """Return `table[rows][:, columns]`. CuPy's own indexing would cost each run 0.2 s, to find its kernels."""
    chosen = backend.empty((len(rows), len(columns)), np.float32)
    backend.launch(_copy_cells, len(rows), table, *backend.upload((rows, columns)), chosen)
    return chosen


@team_step(WARP)
def _copy_cells(share: Share, table: np.ndarray, rows: np.ndarray, columns: np.ndarray, chosen: np.ndarray) -> None:
    for index in range(share.first, share.end):
        source, target = table[rows[index]], chosen[index]
        for column in range(share.member, len(columns), share.team):
            target[unsigned(column)] = source[unsigned(columns[unsigned(column)])]
