"""The random forest classifier."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.forest.ensemble import MAX_CLASSES
from tapwood.forest.estimator import Estimator, RandomState
from tapwood.forest.fitting import Grown
from tapwood.forest.tables import array_module, is_on_gpu, on_host
from tapwood.forest.targets import CLASSES, Task


class _Classes(NamedTuple):
    """A classifier's summary of its targets: the distinct labels, sorted, and their totals."""

    labels: np.ndarray
    totals: np.ndarray
    """For each label, the sum of its rows' weights, or their number if there are no weights."""


class ForestClassifier(Estimator):
    """A random forest for up to 1,024 classes, on the CPU or on a GPU.

    Tables may be NumPy, pandas or CuPy, and are read as float32. NaN is a missing value. With one `random_state`, the
    forest and its predictions are the same on every device and with any number of threads.

    Parameters
    ----------
    n_estimators
        The number of trees, at most 65,535.
    max_depth
        The most splits between the root and a leaf, or None for no limit.
    min_samples_leaf
        The fewest rows in a leaf. A row that was drawn twice counts twice.
    max_features
        How many features a node tries: "sqrt", "log2", a count, a fraction, or None for all. If none of them can
        split the node, it tries as many again.
    criterion
        "gini" or "entropy".
    n_bins
        The most bins for a feature, from 2 to 256. Splits fall between bins.
    binning
        "quantile" for bins of equal counts, or "uniform" for equal widths. Either way, a feature with at most
        `n_bins` values gets a bin for each. "minmax" takes equal widths anew at each node, over that node's own range.
    bootstrap
        Whether each tree draws its rows with replacement.
    max_samples
        How many rows each tree draws: a count, a fraction, or None for as many as there are.
    random_state
        A seed, a NumPy generator to draw one from, or None for a new one at each fit.
    device
        "cpu"; "gpu" for CUDA; "wgpu" to predict on any GPU, and do the rest on the CPU; or "auto".
    n_jobs
        CPU threads. None means 1, and -1 all usable cores.
    min_samples_split
        The fewest rows in a node that may split: a count, or a fraction of a tree's draws.
    min_impurity_decrease
        The least fall in impurity that a split must bring, times its node's share of the tree's weight.
    min_weight_fraction_leaf
        The least share of a tree's weight in a leaf, up to 0.5.
    oob_score
        Whether to score each row by the trees that did not draw it.
    class_weight
        A weight for each label, which multiplies `sample_weight`; or "balanced", for the same total in each class.

    Attributes
    ----------
    classes_
        The labels, sorted.
    n_features_in_
        The number of features seen in `fit`.
    feature_names_in_
        Their names, if the table had columns named by strings.
    feature_importances_
        Each feature's mean share of the fall in impurity.
    oob_score_, oob_decision_function_
        With `oob_score`, the accuracy and each row's probabilities. They are NaN for a row that every tree drew.
    """

    _CRITERIA = ("gini", "entropy")

    def __init__(
        self,
        n_estimators: int = 400,
        *,
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        max_features: str | int | float | None = "sqrt",
        criterion: str = "gini",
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
        class_weight: Mapping[Any, float] | str | None = None,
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
        self.class_weight = class_weight

    def predict_proba(self, X: Any) -> Any:
        """Return the float64 probabilities of `classes_`, of shape (rows, classes). A CuPy table gives a CuPy array."""
        self._require_fitted()
        xp, full_vote = array_module(X), self._forest.full_vote

        def convert(votes: Any, probabilities: Any) -> None:
            xp.divide(votes, full_vote, out=probabilities if votes.ndim > 1 else probabilities[:, 1])
            if votes.ndim == 1:
                xp.subtract(1, probabilities[:, 1], out=probabilities[:, 0])

        return self._convert(X, self.classes_.shape, convert)

    def predict(self, X: Any) -> Any:
        """Return each row's likeliest label, or the first on a tie. A CuPy table gives numeric labels in CuPy."""
        votes = self._votes(X)
        best = votes.argmax(axis=1) if votes.ndim > 1 else (votes > self._forest.full_vote // 2).astype(np.uint8)
        if is_on_gpu(X) and self.classes_.dtype.kind in "biuf":
            xp = array_module(X)
            return xp.asarray(self.classes_)[xp.asarray(best)]
        return self.classes_[on_host(best)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the weighted share of rows whose label is predicted correctly."""
        predicted, labels, weights = self._to_score(X, y, sample_weight)
        if isinstance(predicted[0], str) != isinstance(labels[0], str):
            raise ValueError(f"the model's labels are like {predicted[0]!r}, but y's are like {labels[0]!r}")
        return float(np.average(predicted == labels, weights=weights))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        inputs = InputTags(allow_nan=True)
        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(), input_tags=inputs)

    def _read_targets(self, y: np.ndarray) -> np.ndarray:
        if y.dtype.kind in "fc" and not np.isfinite(y).all():
            raise ValueError("y holds NaN or infinity; drop those rows")
        return y

    def _summarise(self, y: np.ndarray, weights: np.ndarray | None) -> _Classes:
        labels, counts = _distinct(y)
        return _Classes(labels, counts if weights is None else np.bincount(np.searchsorted(labels, y), weights))

    def _combine(self, summaries: Sequence[_Classes]) -> _Classes:
        each, totals = map(np.concatenate, zip(*summaries, strict=True))
        labels = _distinct(each)[0]
        if len(labels) > 2 and any(isinstance(label, float) and label % 1 for label in labels.tolist()):
            raise ValueError("Unknown label type: y looks continuous; ForestRegressor predicts numbers")
        if len(labels) > MAX_CLASSES:
            raise ValueError(f"y has {len(labels):,} classes, and at most {MAX_CLASSES:,} are allowed")
        if len(labels) < 2:
            raise ValueError(
                f"training needs rows of two classes or more, but y has {'one class' if len(labels) else 'no rows'}"
            )
        return _Classes(labels, np.bincount(np.searchsorted(labels, each), totals))

    def _encode(
        self, y: np.ndarray, weights: np.ndarray | None, summary: _Classes
    ) -> tuple[np.ndarray, np.ndarray | None, Task]:
        labels = summary.labels
        numbers = (y == labels[1]).view(np.uint8) if len(labels) == 2 else np.searchsorted(labels, y)
        if self.class_weight is not None:
            weights = _class_weights(self.class_weight, summary)[numbers] * (1 if weights is None else weights)
        return numbers, weights, Task(CLASSES, len(labels))

    def _adopt(self, grown: Grown, names: list[str], summary: _Classes) -> None:
        super()._adopt(grown, names, summary)
        self.classes_ = summary.labels

    def _keep_out_of_bag(self, means: np.ndarray, y: np.ndarray, rows: np.ndarray) -> None:
        self.oob_decision_function_ = means if means.ndim > 1 else np.column_stack([1 - means, means])
        self.oob_score_ = float(np.mean(self.oob_decision_function_[rows].argmax(axis=1) == y[rows]))


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels and their counts. Missing labels and mixed types are refused."""
    try:
        labels, counts = np.unique(y, return_counts=True)
        if (labels == labels).all():
            return labels, counts
    except TypeError:
        pass
    raise ValueError("y holds NaN or missing labels, or labels of several types")


def _class_weights(class_weight: Any, classes: _Classes) -> np.ndarray:
    """Return the weight of each of `classes.labels`, as the parameter `class_weight` asks."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return classes.totals.max() / np.where(classes.totals > 0, classes.totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be a weight for each label, 'balanced' or None, not {class_weight!r}")
    labels = classes.labels.tolist()
    # A fold of cross-validation may lack a class, so a spare key is a mistake only beside a class without a key.
    if (unknown := class_weight.keys() - {*labels}) and not class_weight.keys() >= {*labels}:
        raise ValueError(f"class_weight names {unknown.pop()!r}, which is not among the labels")
    weights = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("class_weight must be finite, and not negative")
    return weights
