"""The classifier and the regressor for a `dask.distributed` cluster with a worker for each GPU.

Each worker grows a share of the trees: on a copy of an ordinary table, or on its own partitions of a Dask one. Only
summaries and finished trees travel. Every step is a task, so the scheduler does again whatever a lost worker held.
"""

import functools
import itertools
import operator
import uuid
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tapwood.forest import classifier, regressor
from tapwood.forest.binning import Tally, choose_cuts, join_cuts, merge_tallies, sample_columns, sketch, tally_column
from tapwood.forest.ensemble import Forest
from tapwood.forest.estimator import Estimator
from tapwood.forest.fitting import Binning, Grown, TrainingSettings, grow_forest, unbinned
from tapwood.forest.tables import array_module, as_array, as_table, column_names, find_missing, on_host
from tapwood.runtime.device import Device

try:
    import dask
    import dask.array
    import distributed
except ImportError:
    raise ImportError("tapwood.forest.dask needs Dask; install it with `pip install 'tapwood[dask]'`") from None

__all__ = ["ForestClassifier", "ForestRegressor"]


class _Rows(NamedTuple):
    """A checked table, with its targets and any weights."""

    table: Any
    y: np.ndarray
    weights: np.ndarray | None


class _Survey(NamedTuple):
    """What the client needs to know of one worker's rows, so that all workers share the same classes and cuts."""

    n_rows: int
    summary: Any
    has_missing: np.ndarray
    tallies: list[Tally]


class _OnCluster(Estimator):
    """The base of both estimators. It uses the current `distributed.Client`.

    `device` and `n_jobs` apply to each worker.
    """

    _ORDINARY: ClassVar[type[Estimator]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on the cluster.

        An ordinary table gives the same forest as on one machine. With a Dask table, each tree sees one worker's rows.
        """
        settings, blank, client = self._settings(), self._ORDINARY(**self.get_params()), _client()
        if not client.nthreads():
            client.wait_for_workers(1)
        if not dask.is_dask_collection(X):
            rows = _Rows(*self._read(X, *dask.compute(y, sample_weight)))
            summary = self._combine([self._summarise(rows.y, rows.weights)])
            held, workers = _send(client, rows), list(client.nthreads())
            shares = _share_out(settings.n_estimators, [1] * len(workers))
            jobs = [(held, worker, trees) for worker, trees in zip(workers, shares, strict=True)]
            self._adopt(grown := _grow_all(client, blank, settings, summary, None, jobs), column_names(X), summary)
            if settings.oob_score:
                self._score_out_of_bag(self._examples(*rows, summary), grown.in_bag)
            return self
        if settings.oob_score:
            raise ValueError("oob_score needs an ordinary table; score a Dask table on rows that you hold out")
        groups = _gather_on_workers(client, blank, _partitions(X, y, sample_weight), settings.n_estimators)
        surveys = client.gather([client.submit(_survey, blank, settings, rows, pure=False) for rows, _ in groups])
        summary = self._combine([survey.summary for survey in surveys])
        shares = _share_out(settings.n_estimators, [survey.n_rows for survey in surveys])
        jobs = [(*group, trees) for group, trees in zip(groups, shares, strict=True)]
        grown = _grow_all(client, blank, settings, summary, _shared_binning(surveys, settings), jobs)
        self._adopt(grown, column_names(X), summary)
        return self

    def gather(self) -> Any:
        """Return the fitted model as the ordinary estimator, which needs no cluster."""
        self._require_fitted()
        vars(model := self._ORDINARY()).update(self.__getstate__())
        return model

    def predict(self, X: Any) -> Any:
        """Predict as the ordinary estimator does. A Dask table gives a lazy Dask array with the same partitions."""
        self._require_fitted()
        return self._by_partition("predict", X, getattr(self, "classes_", np.empty(0)).dtype, ())

    def explain(self, X: Any, baselines: Any, weights: Any = None) -> Any:
        self._require_fitted()
        of_classes = self._forest.leaf_votes.shape[1:] if not self._forest.unit else ()
        shape = (self.n_features_in_, *of_classes)
        return self._by_partition("explain", X, np.float64, shape, *dask.compute(baselines, weights))

    def _place(self) -> tuple[Device, int]:
        """Return the device and threads for work on the client's own machine, which need not have the workers' GPU."""
        return self._ORDINARY(**self.get_params() | {"device": "cpu" if self.device == "cpu" else "auto"})._place()

    def _to_score(self, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the predictions, targets and weights. Only these are gathered on the client, and not the table."""
        return super()._to_score(X, *dask.compute(y, sample_weight))

    def _by_partition(self, method: str, X: Any, dtype: Any, shape: tuple[int, ...], *arguments: Any) -> Any:
        """Apply a method of the ordinary estimator to `X`, lazily and by partition if `X` is a Dask table.

        `dtype` and `shape` are those of one row's result.
        """
        if not dask.is_dask_collection(X):
            return getattr(self._ORDINARY, method)(self, X, *arguments)
        if X.ndim != 2 or not np.isnan(X.shape[1]):
            self._table(np.empty((0, *X.shape[1:])))  # this checks the shape now, before any task runs
        self._check_names(X)
        # The model is one task, so that a worker gets it, and uploads it to its GPU, only once.
        model = dask.delayed(_Sealed((self.gather(), arguments)), name=f"forest-{uuid.uuid4().hex}", traverse=False)
        lengths = X.chunks[0] if isinstance(X, dask.array.Array) else itertools.repeat(np.nan)
        parts = [dask.delayed(_apply)(model, method, part) for part in _blocks(X)]
        blocks = [dask.array.from_delayed(part, (n, *shape), dtype) for part, n in zip(parts, lengths, strict=False)]
        return dask.array.concatenate(blocks, allow_unknown_chunksizes=True)


class ForestClassifier(_OnCluster, classifier.ForestClassifier):
    """`tapwood.forest.ForestClassifier`, on the current `distributed.Client`."""

    _ORDINARY = classifier.ForestClassifier

    def predict_proba(self, X: Any) -> Any:
        self._require_fitted()
        return self._by_partition("predict_proba", X, np.float64, self.classes_.shape)


class ForestRegressor(_OnCluster, regressor.ForestRegressor):
    """`tapwood.forest.ForestRegressor`, on the current `distributed.Client`."""

    _ORDINARY = regressor.ForestRegressor


class _Sealed:
    """A wrapper that Dask passes on whole, where it would take a tuple apart."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _client() -> Any:
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError("there is no Dask cluster; make a distributed.Client first") from None


def _send(client: Any, rows: _Rows) -> Any:
    """Send rows to the cluster, and return their future.

    They go as a task, which the scheduler keeps. Scattered data would be lost with the workers that hold it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(operator.attrgetter("content"), _Sealed(rows), pure=False)


def _blocks(collection: Any) -> list[Any]:
    """Return the delayed partitions of a Dask array or data frame, each with whole rows."""
    if isinstance(collection, dask.array.Array):
        return list(collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)).to_delayed().ravel())
    return list(collection.to_delayed(optimize_graph=False))  # optimising would join narrow columns' partitions


def _partitions(X: Any, y: Any, sample_weight: Any) -> list[tuple[Any, ...]]:
    """Return the table, targets and weights of each partition of a Dask table."""
    tables, lengths = _blocks(X), X.chunks[0] if isinstance(X, dask.array.Array) else (np.nan,)

    def beside(values: Any, name: str) -> list[Any]:
        if values is None or np.isscalar(values):
            return [values] * len(tables)
        is_lazy = dask.is_dask_collection(values)
        if not np.isnan(lengths).any() and (isinstance(values, dask.array.Array) or not is_lazy):
            shape = np.shape(values)
            if shape[:1] != X.shape[:1] and not np.isnan(shape).any():
                raise ValueError(f"the table has {X.shape[0]} rows, but {name} has the shape {shape}")
            if not is_lazy:
                return np.split(on_host(as_array(values)), np.cumsum(lengths)[:-1])
            values = values.rechunk({0: lengths}) if shape[0] == X.shape[0] else values
        if not is_lazy or len(parts := _blocks(values)) != len(tables):
            raise ValueError(f"{name} must be a Dask array or series with the same partitions as the table")
        return parts

    return list(zip(tables, beside(y, "y"), beside(sample_weight, "sample_weight"), strict=True))


def _gather_on_workers(
    client: Any, blank: Estimator, partitions: list[tuple[Any, ...]], n_trees: int
) -> list[tuple[Any, str]]:
    """Join partitions into one table on each worker. Return each table's future with its worker's address.

    The partitions are dealt in turn, and not by where they lie: a table that is sorted by class then still gives each
    worker most classes, and the same table and number of workers always give the same forest.
    """
    workers = sorted(client.nthreads())[: min(len(partitions), n_trees)]
    groups = []
    for number, worker in enumerate(workers):
        place = {"workers": [worker], "allow_other_workers": True}
        own = client.compute(
            [dask.delayed(_read)(blank, *part) for part in partitions[number :: len(workers)]], **place
        )
        groups.append((client.submit(_join, own, pure=False, **place), worker))
    return groups


def _share_out(n_trees: int, sizes: Sequence[int]) -> list[range]:
    """Return each worker's range of trees, in proportion to `sizes`, the workers' numbers of rows.

    A worker that has any rows gets at least one tree, so far as the trees go.
    """
    if not any(sizes):
        raise ValueError("the table has no rows with any weight")
    least = np.minimum(np.cumsum(np.array(sizes) > 0), n_trees)
    ends = least + np.rint((n_trees - least[-1]) * np.cumsum(sizes) / sum(sizes)).astype(int)
    return list(itertools.starmap(range, itertools.pairwise([0, *ends.tolist()])))


def _shared_binning(surveys: Sequence[_Survey], settings: TrainingSettings) -> Binning:
    """Choose one set of cuts for all workers from their merged sketches."""
    has_missing = np.any([survey.has_missing for survey in surveys], axis=0)
    if settings.binning == "minmax":
        return unbinned(has_missing)
    tallies = map(merge_tallies, zip(*(survey.tallies for survey in surveys), strict=True))
    pairs = zip(tallies, has_missing, strict=True)
    return Binning(
        join_cuts(choose_cuts(tally, settings.n_bins, settings.binning, gaps) for tally, gaps in pairs), has_missing
    )


def _grow_all(
    client: Any,
    blank: Estimator,
    settings: TrainingSettings,
    summary: Any,
    binning: Binning | None,
    jobs: Sequence[tuple[Any, str, range]],
) -> Grown:
    """Run the jobs, and merge their forests in order. A job is a future of rows, a worker, and a range of trees."""
    grow = functools.partial(_grow, blank, settings, summary, binning)
    submit = functools.partial(client.submit, grow, pure=False, allow_other_workers=True)
    parts = client.gather([submit(rows, trees, workers=[worker]) for rows, worker, trees in jobs if trees])
    return Grown(Forest.merge([part.forest for part in parts]), np.sum([part.in_bag for part in parts], axis=0))


# The rest runs on the workers.


def _read(blank: Estimator, X: Any, y: Any, weights: Any) -> _Rows:
    """Check and convert one partition, which may be empty. `blank` is an unfitted estimator with the parameters."""
    if not len(X) and not len(y):
        return _Rows(as_table(X), on_host(as_array(y)).reshape(0), None if weights is None else np.empty(0))
    return _Rows(*blank._read(X, y, weights))


def _join(parts: Sequence[_Rows]) -> _Rows:
    tables, y, weights = zip(*parts, strict=True)
    joined_weights = None if weights[0] is None else np.concatenate(weights)
    return _Rows(array_module(tables[0]).concatenate(tables), np.concatenate(y), joined_weights)


def _survey(blank: Estimator, settings: TrainingSettings, rows: _Rows) -> _Survey:
    table = rows.table if rows.weights is None or rows.weights.all() else rows.table[np.flatnonzero(rows.weights)]
    summary, has_missing = blank._summarise(rows.y, rows.weights), find_missing(table)
    columns = sample_columns(table, settings.binning, blank._place()[1]) if settings.binning != "minmax" else ()
    return _Survey(len(table), summary, has_missing, [sketch(tally_column(some, True), len(table)) for some in columns])


def _grow(
    blank: Estimator, settings: TrainingSettings, summary: Any, binning: Binning | None, rows: _Rows, trees: range
) -> Grown:
    return grow_forest(blank._examples(*rows, summary), settings, *blank._place(), trees, binning)


def _apply(sealed: _Sealed, method: str, part: Any) -> Any:
    model, arguments = sealed.content
    return on_host(getattr(model, method)(part, *arguments))
