"""The base of the classifier and the regressor. Both follow scikit-learn's conventions without needing it."""

import importlib
import inspect
import secrets
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.explaining import Explainer
from tapwood.forest.export import to_treelite
from tapwood.forest.fitting import Grown, TrainingSet, TrainingSettings, check_rows, grow_forest, training_table
from tapwood.forest.lines import Baselines
from tapwood.forest.tables import array_module, as_array, as_table, column_names, on_host
from tapwood.forest.targets import Task
from tapwood.forest.voting import Voter
from tapwood.runtime.device import DEVICE_CHOICES, Device, choose_device
from tapwood.runtime.threads import ordered_map, usable_cores

RandomState = int | np.random.Generator | np.random.RandomState | None

_ROWS_PER_JOB = 1 << 17
"""The number of rows whose votes a thread converts to results at a time."""


class Estimator:
    """The fitting, prediction and explanation that do not depend on the kind of target.

    A subclass says how its targets are read, summarised and encoded. Their *summary* is all that the parts of a table
    must agree on: the classes, or the greatest absolute target.
    """

    _CRITERIA: ClassVar[tuple[str, ...]]
    criterion: str
    device: str
    n_jobs: int | None
    random_state: RandomState

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on a table of rows by features, a target for each row, and perhaps a weight."""
        settings, place = self._settings(), self._place()
        table, y, weights = self._read(X, y, sample_weight)
        summary = self._combine([self._summarise(y, weights)])
        examples = self._examples(table, y, weights, summary)
        self._adopt(grown := grow_forest(examples, settings, *place), column_names(X), summary)
        if settings.oob_score:
            self._score_out_of_bag(examples, grown.in_bag)
        return self

    def explain(self, X: Any, baselines: Any, weights: Any = None) -> Any:
        """Return exact integrated gradients (Sundararajan et al. 2017), as float64 of shape (rows, features).

        They explain the prediction, or the probability of the second of two classes. More classes give a last axis.
        `baselines` is a table or a single row, and `weights`, which are equal by default, need not sum to 1. A row's
        attributions sum to its own output less the baselines' weighted mean. A CuPy table gives a CuPy array.
        """
        table = self._table(X)
        self._check_names(baselines)
        starts = Baselines.checked(baselines, weights, self.n_features_in_)
        explainer = self._on_device("explainer", lambda *place: Explainer(self._forest, *place))
        return array_module(X).asarray(explainer.attributions(table, starts))

    @property
    def feature_importances_(self) -> np.ndarray:
        self._require_fitted()
        return self._forest.importances

    def to_treelite(self) -> Any:
        """Return the forest as a `treelite.Model`. With two classes, its one output is the second's probability."""
        self._require_fitted()
        return to_treelite(self._forest)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        if unknown := sorted(parameters.keys() - self.get_params().keys()):
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        vars(self).update(parameters)
        return self

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn's metadata routing that `fit` and `score` want any `sample_weight`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in (request.fit, request.score):
            method.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {name: value for name, value in self.get_params().items() if value != defaults[name].default}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in changed.items())})"

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, without the copies of the forest that are resident on devices."""
        return vars(self) | ({"_resident": {}} if self.__sklearn_is_fitted__() else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle. Parameters that are newer than the pickle get their defaults."""
        vars(self).update(type(self)().get_params() | state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_forest")

    def _read_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the targets in the type that the subclass needs, or raise `ValueError`."""
        raise NotImplementedError

    def _summarise(self, y: np.ndarray, weights: np.ndarray | None) -> Any:
        """Return the summary of the targets in one part of the table."""
        raise NotImplementedError

    def _combine(self, summaries: Sequence[Any]) -> Any:
        """Return the summary of the whole table, given those of its parts."""
        raise NotImplementedError

    def _encode(
        self, y: np.ndarray, weights: np.ndarray | None, summary: Any
    ) -> tuple[np.ndarray, np.ndarray | None, Task]:
        """Return the targets and weights as a `TrainingSet` holds them, and the forest's task."""
        raise NotImplementedError

    def _keep_out_of_bag(self, means: np.ndarray, y: np.ndarray, rows: np.ndarray) -> None:
        """Set the `oob_` attributes from each row's out-of-bag mean. `rows` are the indexes of those that have one."""
        raise NotImplementedError

    def _settings(self) -> TrainingSettings:
        if self.criterion not in self._CRITERIA:
            raise ValueError(f"criterion must be {' or '.join(map(repr, self._CRITERIA))}, not {self.criterion!r}")
        parameters = {name: value for name, value in self.get_params().items() if hasattr(TrainingSettings, name)}
        return TrainingSettings(**parameters, seed=_seed(self.random_state), takes_missing=True)

    def _place(self) -> tuple[Device, int]:
        """Return the device to work on, and the number of CPU threads."""
        if self.device not in DEVICE_CHOICES:
            raise ValueError(f"device must be one of {', '.join(map(repr, DEVICE_CHOICES))}, not {self.device!r}")
        return choose_device(self.device), _threads(self.n_jobs)

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, np.ndarray | None]:
        """Check and return a training table, its targets, and its weights or None."""
        y = on_host(as_array(y))
        if y.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected; give it the shape (rows,)"
            warnings.warn(message, _sklearn_type("DataConversionWarning", UserWarning), stacklevel=3)
            y = y[:, 0]
        if y.ndim != 1:
            raise ValueError(f"y should be a 1d array, not of the shape {y.shape}")
        check_rows(table := training_table(X), y, "targets")
        return table, self._read_targets(y), read_weights(sample_weight, table)

    def _examples(self, table: Any, y: np.ndarray, weights: np.ndarray | None, summary: Any) -> TrainingSet:
        return TrainingSet(table, *self._encode(y, weights, summary))

    def _adopt(self, grown: Grown, names: list[str], summary: Any) -> None:
        """Take a newly grown forest as the fitted state, and drop the attributes of any earlier fit."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)
        self._forest: Forest = grown.forest
        self.n_features_in_ = self._forest.n_features
        if names:
            self.feature_names_in_ = np.array(names, object)
        self._resident: dict[tuple[str, Device, int], Any] = {}

    def _score_out_of_bag(self, examples: TrainingSet, in_bag: np.ndarray) -> None:
        """Score each row by the trees that did not draw it: all trees' votes, less those in `in_bag`."""
        votes = on_host(self._votes(examples.table))
        votes, n_trees = votes - in_bag[:, :-1].reshape(votes.shape), self._forest.n_trees - in_bag[:, -1]
        if not n_trees.all():
            message = f"every tree drew {np.sum(n_trees == 0)} of the rows, so oob_score_ leaves them out; grow more"
            warnings.warn(message, UserWarning, stacklevel=3)
        with np.errstate(invalid="ignore"):
            self._keep_out_of_bag(self._forest.means(votes, n_trees), examples.y, np.flatnonzero(n_trees))

    def _convert(self, X: Any, shape: tuple[int, ...], convert: Callable[[Any, Any], None]) -> Any:
        """Count the votes for `X`, and return a float64 result of shape (rows, *shape).

        `convert` takes some rows' votes, and writes their results into its second argument.
        """
        votes, xp = self._votes(X), array_module(X)
        result = xp.empty((len(votes), *shape))
        # On one thread, writing the result to the host can take longer than the GPU took to count the votes.
        step = _ROWS_PER_JOB if xp is np else max(len(votes), 1)
        jobs = [slice(start, start + step) for start in range(0, len(votes), step)]
        threads = min(_threads(self.n_jobs), len(jobs))
        list(ordered_map(lambda rows: convert(xp.asarray(votes[rows]), result[rows]), jobs, threads))
        return result

    def _to_score(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the predictions for `X`, the true targets, and the weights or None, all on the host."""
        predicted, truth = on_host(as_array(self.predict(X))), on_host(as_array(y))
        check_rows(predicted, truth := truth[:, 0] if truth.shape[1:] == (1,) else truth, "targets")
        return predicted, self._read_targets(truth), read_weights(sample_weight, predicted)

    def predict(self, X: Any) -> Any:
        raise NotImplementedError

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
        names = column_names(table)
        if names and names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError("the table's columns must have the names and the order that they had in fit")

    def _on_device(self, role: str, make: Callable[[Device, int], Any]) -> Any:
        """Return the voter or explainer for the present device and threads. `make` builds it on first use."""
        key = role, *self._place()
        if key not in self._resident:
            self._resident[key] = make(*key[1:])
        return self._resident[key]


class _NotFittedError(ValueError, AttributeError):
    """A stand-in for scikit-learn's `NotFittedError`, with the same bases."""


def _sklearn_type(name: str, stand_in: type) -> Any:
    """Return scikit-learn's error or warning of this name, so that its users can catch it, or else `stand_in`."""
    try:
        return getattr(importlib.import_module("sklearn.exceptions"), name)
    except ImportError:
        return stand_in


def read_weights(sample_weight: Any, table: Any) -> np.ndarray | None:
    """Return a checked float64 weight for each row of `table`, or None. A single number applies to every row."""
    if sample_weight is None:
        return None
    weights = on_host(as_array(sample_weight)).astype(np.float64)
    check_rows(table, weights := weights if weights.ndim else np.full(len(table), weights), "weights")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite, and not negative")
    return weights


def _seed(random_state: Any) -> Any:
    if random_state is None:
        return secrets.randbits(64)
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes(random_state.bytes(8), "little")
    if not isinstance(random_state, int | np.integer) or not 0 <= random_state < 2**64:
        raise ValueError(f"random_state must be a whole number from 0, a NumPy generator or None, not {random_state!r}")
    return random_state


def _threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a whole number other than 0, or None, not {n_jobs!r}")
    return int(n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1))
