"""Share out each allele's calibrated log-odds among its features. docs/development.md states the rule."""

from typing import NamedTuple

import numpy as np

from tapwood.features.columns import FEATURE_NAMES
from tapwood.forest.explaining import Explainer
from tapwood.forest.lines import Baselines
from tapwood.forest.voting import Voter
from tapwood.model.examples import FOREST_NAMES
from tapwood.model.file import CalibratedForest, Model, vote_log_odds
from tapwood.runtime.device import Device

_DEPTH = FEATURE_NAMES.index("depth")
_LEAST_STEP = 1e-7  # of the share of the vote. Over less, a secant's slope would be lost in rounding.


class Contributions(NamedTuple):
    """An allele's log-odds are its `start` plus the sum of its row of `by_feature`."""

    start: np.ndarray
    """The log-odds of the baselines' mean vote, on the curve for the allele's depth."""
    by_feature: np.ndarray
    """Of shape (alleles, `FEATURE_NAMES`)."""
    is_used: np.ndarray
    """Of the same shape: whether the allele's forest has the feature."""

    def ranked(self, row: int) -> np.ndarray:
        """The columns of an allele's forest, from the one that moved it most, either way."""
        columns = np.flatnonzero(self.is_used[row])
        return columns[np.argsort(-np.abs(self.by_feature[row, columns]), kind="stable")]


class ModelExplainer:
    """A model and its baselines, resident on a device. Any number of threads may use it at once."""

    def __init__(self, model: Model, device: Device) -> None:
        self._forests = [_ForestExplainer(model.forests[name], device) for name in FOREST_NAMES]

    def explain(self, kinds: np.ndarray, table: np.ndarray) -> Contributions:
        """Each row, by the forest of its class."""
        found = Contributions(np.empty(len(table)), np.zeros(table.shape), np.zeros(table.shape, bool))
        for kind, forest in enumerate(self._forests):
            rows = np.flatnonzero(kinds == kind)
            found.start[rows], found.by_feature[np.ix_(rows, forest.columns)] = forest.explain(table[rows])
            found.is_used[np.ix_(rows, forest.columns)] = True
        return found


class _ForestExplainer:
    def __init__(self, entry: CalibratedForest, device: Device) -> None:
        self.columns = np.array([FEATURE_NAMES.index(name) for name in entry.features])
        self._entry, self._explainer = entry, Explainer(entry.forest, device)
        self._baselines = Baselines.checked(entry.baselines, None, len(self.columns))
        self._mean_vote = Voter([entry.forest], "cpu").votes([self._baselines.rows])[0].mean(keepdims=True)

    def explain(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-odds are not linear in the vote, so a row's attributions all take the slope of the secant."""
        forest = self._entry.forest
        parts = self._explainer.attributions(table[:, self.columns], self._baselines)
        steps = parts.sum(axis=1)
        steps[np.abs(steps) < _LEAST_STEP] = _LEAST_STEP
        score = vote_log_odds(self._mean_vote, forest)
        slopes = (vote_log_odds(self._mean_vote + steps * forest.full_vote, forest) - score) / steps
        start = np.empty(len(table))
        for rows, curve in self._entry.bands(table[:, _DEPTH]):
            start[rows] = curve.slope * score + curve.intercept
            slopes[rows] *= curve.slope
        return start, parts * slopes[:, None]
