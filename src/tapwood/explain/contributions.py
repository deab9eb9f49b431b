"""Share out each allele's calibrated log-odds among its features.

The forest's vote is shared out by integrated gradients (Sundararajan et al. 2017), from baselines: rows of typical
candidates that the model stores. docs/development.md states the rule.
"""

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
_LEAST_STEP = 1e-7
"""The least change in the share of the vote over which a secant is taken. Over less, rounding would hide its slope."""


class Contributions(NamedTuple):
    """What each feature adds to some alleles' log-odds, which are `start` plus the sum of a row of `by_feature`."""

    start: np.ndarray
    """For each allele, the log-odds of the baselines' mean vote, on the calibration curve for the allele's depth."""
    by_feature: np.ndarray
    """The log-odds that each feature adds, in shape (alleles, `FEATURE_NAMES`)."""
    is_used: np.ndarray
    """Whether the allele's forest has the feature, in the same shape."""

    def ranked(self, row: int) -> np.ndarray:
        """Return the columns of an allele's forest, starting with the feature that moved it most, either way."""
        columns = np.flatnonzero(self.is_used[row])
        return columns[np.argsort(-np.abs(self.by_feature[row, columns]), kind="stable")]


class ModelExplainer:
    """A model and its baselines, resident on a device. Any number of threads may use it at once."""

    def __init__(self, model: Model, device: Device) -> None:
        self._forests = [_ForestExplainer(model.forests[name], device) for name in FOREST_NAMES]

    def explain(self, kinds: np.ndarray, table: np.ndarray) -> Contributions:
        """Explain each row of a table of `FEATURE_NAMES`, by the forest whose index `kinds` gives for it."""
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
        """Return the `start` of each row, and the log-odds that each of this forest's features adds.

        The log-odds are not linear in the vote. So a row's attributions are all multiplied by the slope of the secant
        from the baselines' mean vote to the row's, which makes them add up to the change in log-odds.
        """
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
