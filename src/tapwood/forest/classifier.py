"""The public estimator. It follows scikit-learn's conventions without needing scikit-learn."""

import importlib
import inspect
import secrets
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tapwood.forest.binning import on_host
from tapwood.forest.explaining import Explainer
from tapwood.forest.export import to_treelite
from tapwood.forest.lines import Baselines
from tapwood.forest.tables import as_array, as_table, is_on_gpu
from tapwood.forest.training import TrainingSettings, train_forest
from tapwood.forest.voting import Voter
from tapwood.runtime.device import DEVICE_CHOICES, Device, choose_device
from tapwood.runtime.threads import ordered_map, usable_cores

_ROWS_PER_JOB = 1 << 17


class ForestClassifier:
    """A random forest for two classes, on the CPU or on an NVIDIA GPU.

    Tables may be NumPy, pandas or CuPy, are read as float32, and must be finite. With one `random_state`, the forest
    and its predictions are the same on either device and with any number of threads.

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
        `n_bins` values gets a bin for each.
    bootstrap
        Whether each tree draws its rows with replacement.
    max_samples
        How many rows each tree draws: a count, a fraction, or None for as many as there are.
    random_state
        A seed, a NumPy generator to draw one from, or None for a new one at each fit.
    device
        "cpu", "gpu", or "auto" for the GPU if one is usable.
    n_jobs
        CPU threads. None means 1, and -1 all usable cores.

    Attributes
    ----------
    classes_
        The two labels, sorted. The second is the positive class.
    n_features_in_
        The number of features seen in `fit`.
    feature_names_in_
        Their names, if the table had columns named by strings.
    feature_importances_
        Each feature's mean share of the fall in impurity.
    """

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
        random_state: int | np.random.Generator | np.random.RandomState | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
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

    def fit(self, X: Any, y: Any) -> Self:
        """Grow the forest on a table of rows by features, and a label for each row."""
        parameters = self.get_params()
        seed = _seed(parameters.pop("random_state"))
        device, threads = _device(parameters.pop("device")), _threads(parameters.pop("n_jobs"))
        settings = TrainingSettings(**parameters, seed=seed)
        classes, labels = _encode_labels(y)
        self._forest = train_forest(X, labels, settings, device, threads)
        self.classes_ = classes
        self.n_features_in_ = self._forest.n_features
        vars(self).pop("feature_names_in_", None)
        if names := _column_names(X):
            self.feature_names_in_ = np.array(names, object)
        self._resident: dict[tuple[str, Device, int], Any] = {}
        return self

    def predict_proba(self, X: Any) -> Any:
        """For each row, the float64 probabilities of `classes_`. A CuPy table gives a CuPy array."""
        votes = self._votes(X)
        xp = _array_module(X)
        probabilities = xp.empty((len(votes), 2))

        def fill(rows: slice) -> None:
            negative, positive = probabilities[rows].T
            xp.divide(xp.asarray(votes[rows]), self._forest.full_vote, out=positive)
            xp.subtract(1, positive, out=negative)

        # On one thread, writing the result to the host can take longer than the GPU took to count the votes.
        step = _ROWS_PER_JOB if xp is np else max(len(votes), 1)
        jobs = [slice(start, start + step) for start in range(0, len(votes), step)]
        list(ordered_map(fill, jobs, min(_threads(self.n_jobs), len(jobs))))
        return probabilities

    def predict(self, X: Any) -> Any:
        """For each row, the likelier label, or the first on a tie. A CuPy table gives numeric labels in CuPy."""
        positive = self._votes(X) > self._forest.full_vote // 2
        if is_on_gpu(X) and self.classes_.dtype.kind in "biuf":
            xp = _array_module(X)
            return xp.asarray(self.classes_)[xp.asarray(positive, np.uint8)]
        return self.classes_[on_host(positive).astype(np.uint8)]

    def score(self, X: Any, y: Any) -> float:
        """The share of rows whose label is predicted."""
        predicted, labels = on_host(self.predict(X)), on_host(as_array(y))
        if labels.shape[1:] == (1,):
            labels = labels[:, 0]
        if labels.shape != predicted.shape:
            raise ValueError(f"the table has {len(predicted)} rows, but the labels have the shape {labels.shape}")
        return float(np.mean(predicted == labels))

    def explain(self, X: Any, baselines: Any, weights: Any = None) -> Any:
        """Exact integrated gradients of the positive class's probability: float64, rows by features.

        `baselines` is a table or a single row, and `weights`, which are equal by default, need not sum to 1. A row's
        attributions sum to its probability less the baselines' weighted mean. A CuPy table gives a CuPy array.
        """
        table = self._table(X)
        self._check_names(baselines)
        starts = Baselines.checked(baselines, weights, self.n_features_in_)
        explainer = self._on_device("explainer", lambda *place: Explainer(self._forest, *place))
        return _array_module(X).asarray(explainer.attributions(table, starts))

    @property
    def feature_importances_(self) -> np.ndarray:
        self._require_fitted()
        return self._forest.importances

    def to_treelite(self) -> Any:
        """The forest as a `treelite.Model` whose one output is the probability of the positive class."""
        self._require_fitted()
        return to_treelite(self._forest)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        if unknown := sorted(parameters.keys() - self.get_params().keys()):
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {name: value for name, value in self.get_params().items() if value != defaults[name].default}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_resident": {}} if self.__sklearn_is_fitted__() else {})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags("classifier", TargetTags(required=True), classifier_tags=ClassifierTags(multi_class=False))

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise _sklearn_type("NotFittedError", _NotFittedError)(
                f"this {type(self).__name__} is not fitted yet; call fit first"
            )

    def _votes(self, X: Any) -> Any:
        table = self._table(X)
        return self._on_device("voter", lambda *place: Voter([self._forest], *place)).votes([table])[0]

    def _table(self, X: Any) -> Any:
        self._require_fitted()
        table = as_table(X)
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        self._check_names(X)
        return table

    def _check_names(self, table: Any) -> None:
        names = _column_names(table)
        if names and names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError("the table's columns must have the names and the order that they had in fit")

    def _on_device(self, role: str, make: Callable[[Device, int], Any]) -> Any:
        """What `make` gave when it was first called for this role, device and number of threads."""
        key = role, _device(self.device), _threads(self.n_jobs)
        if key not in self._resident:
            self._resident[key] = make(*key[1:])
        return self._resident[key]


class _NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's error of that name, and has the same bases."""


def _sklearn_type(name: str, stand_in: type) -> Any:
    """One of scikit-learn's errors or warnings, if it is installed, so that its users can catch it."""
    try:
        return getattr(importlib.import_module("sklearn.exceptions"), name)
    except ImportError:
        return stand_in


def _array_module(array: Any) -> Any:
    return importlib.import_module("cupy") if is_on_gpu(array) else np


def _column_names(table: Any) -> list[str]:
    """Of a pandas table, or of one of its rows."""
    names = list(table.axes[-1] if hasattr(table, "axes") else getattr(table, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else []


def _encode_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The two classes, and whether each row is of the second."""
    labels = on_host(as_array(y))
    if labels.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected; give it the shape (rows,)"
        warnings.warn(message, _sklearn_type("DataConversionWarning", UserWarning), stacklevel=3)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y should be a 1d array of labels, not of the shape {labels.shape}")
    if (labels != labels).any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise ValueError("y holds NaN or infinity; drop those rows")
    try:
        classes = np.unique(labels)
    except TypeError:
        raise ValueError("y holds missing labels, or labels of several types") from None
    if len(classes) > 2:
        hint = ", and looks continuous" if labels.dtype.kind == "f" and (classes % 1).any() else ""
        raise ValueError(f"Only binary classification is supported. y has {len(classes)} classes{hint}")
    if len(classes) < 2:
        raise ValueError(f"training needs rows of two classes, but y has {'one class' if len(classes) else 'no rows'}")
    return classes, labels == classes[1]


def _seed(random_state: Any) -> Any:
    if random_state is None:
        return secrets.randbits(64)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(8), "little")
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state < 2**64:
        raise ValueError(f"random_state must be a whole number from 0, a NumPy generator or None, not {random_state!r}")
    return random_state


def _device(request: str) -> Device:
    if request not in DEVICE_CHOICES:
        raise ValueError(f"device must be 'auto', 'cpu' or 'gpu', not {request!r}")
    return choose_device(request)


def _threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}")
    return int(n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1))
