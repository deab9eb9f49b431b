"""The random forest regressor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tapwood.forest.estimator import Estimator, RandomState
from tapwood.forest.targets import CRITERIA, Task


class ForestRegressor(Estimator):
    """A random forest that predicts one number for each row, on the CPU or on a GPU.

    Its parameters and attributes are those of `ForestClassifier`, without the classes, and with these differences.

    Parameters
    ----------
    criterion
        "squared_error", whose leaves hold means; or "absolute_error", whose leaves hold medians.
    min_samples_leaf, min_samples_split
        A row that was drawn twice counts once.
    max_features
        All, by default.

    Attributes
    ----------
    oob_score_, oob_prediction_
        With `oob_score`, the R² and each row's prediction. That is NaN for a row that every tree drew.
    """

    _CRITERIA = ("squared_error", "absolute_error")

    def __init__(
        self,
        n_estimators: int = 400,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        max_features: str | int | float | None = 1.0,
        criterion: str = "squared_error",
        n_bins: int = 256,
        binning: str = "quantile",
        bootstrap: bool = True,
        max_samples: int | float | None = None,
        random_state: RandomState = None,
        device: str = "auto",
        n_jobs: int | None = None,
        min_samples_split: int | float = 2,
        min_impurity_decrease: float = 0.0,
        min_weight_fraction_leaf: float = 0.0,
        oob_score: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.criterion = criterion
        self.n_bins = n_bins
        self.binning = binning
        self.bootstrap = bootstrap
        self.max_samples = max_samples
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.min_samples_split = min_samples_split
        self.min_impurity_decrease = min_impurity_decrease
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.oob_score = oob_score

    def predict(self, X: Any) -> Any:
        """Return, for each row, the float64 mean of the leaves that it reaches. A CuPy table gives a CuPy array."""

        def convert(votes: Any, predictions: Any) -> None:
            predictions[:] = self._forest.means(votes, self._forest.n_trees)

        return self._convert(X, (), convert)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions for `X`."""
        return r_squared(*self._to_score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, RegressorTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True)
        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags(), input_tags=inputs)

    def _read_targets(self, y: np.ndarray) -> np.ndarray:
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        try:
            values = y.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"y must hold numbers, and none may be missing ({error})") from None
        if not np.isfinite(values).all():
            raise ValueError("y holds NaN or infinity; drop those rows")
        return values

    def _summarise(self, y: np.ndarray, weights: np.ndarray | None) -> float:
        return float(np.abs(y).max(initial=0, where=True if weights is None else weights > 0))

    def _combine(self, summaries: Sequence[float]) -> float:
        return max(summaries)

    def _encode(
        self, y: np.ndarray, weights: np.ndarray | None, summary: float
    ) -> tuple[np.ndarray, np.ndarray | None, Task]:
        return y, weights, Task.for_values(CRITERIA[self.criterion], summary)

    def _keep_out_of_bag(self, means: np.ndarray, y: np.ndarray, rows: np.ndarray) -> None:
        self.oob_prediction_, self.oob_score_ = means, r_squared(means[rows], y[rows], None)


def r_squared(predicted: Any, y: Any, weights: Any) -> Any:
    """Return the weighted coefficient of determination. If all targets are equal, it is 1 for a perfect fit, else 0."""
    scale = np.abs(y).max(initial=0) or 1  # dividing by this keeps the squares from overflowing
    predicted, y = predicted / scale, y / scale
    error, spread = (
        np.average((y - some) ** 2, weights=weights) for some in (predicted, np.average(y, weights=weights))
    )
    return float(1 - error / spread if spread else error == 0)
