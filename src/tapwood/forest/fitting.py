"""Train a forest: check the settings and the table, choose the cuts, and hand the trees to a device."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from tapwood.forest import grow_cpu
from tapwood.forest.binning import BINS, MISSING_BIN, Cuts, find_cuts
from tapwood.forest.ensemble import MAX_FEATURES, MAX_TREES, Forest
from tapwood.forest.growth import MAX_ROWS, NO_CUT, Form, Plan, store
from tapwood.forest.impurity import least_fall, x_log_x_table
from tapwood.forest.tables import NotFiniteError, as_array, as_table, find_missing, on_host
from tapwood.forest.targets import CLASSES, CRITERIA, Targets, Task, choose_rows, make_targets
from tapwood.runtime.device import Device


@dataclass(frozen=True)
class TrainingSettings:
    """How to grow a forest. `ForestClassifier` describes each setting."""

    n_estimators: int = 400
    max_depth: int | None = None
    min_samples_leaf: int = 1
    max_features: str | int | float | None = "sqrt"
    criterion: str = "gini"
    n_bins: int = BINS
    binning: str = "quantile"
    bootstrap: bool = True
    max_samples: int | float | None = None
    seed: int = 0
    min_samples_split: int | float = 2
    min_impurity_decrease: float = 0.0
    min_weight_fraction_leaf: float = 0.0
    oob_score: bool = False
    takes_missing: bool = False
    """Whether NaN is taken as a missing value, rather than refused. With "minmax" binning it always is."""

    def __post_init__(self) -> None:
        amount = "a count from 1, a fraction in (0, 1] or None"
        rules = {
            "n_estimators": (_is_count(self.n_estimators, 1, MAX_TREES), f"a whole number from 1 to {MAX_TREES}"),
            "max_depth": (self.max_depth is None or _is_count(self.max_depth, 1), "a whole number from 1, or None"),
            "min_samples_leaf": (_is_count(self.min_samples_leaf, 1), "a whole number from 1"),
            "max_features": (
                self.max_features in ("sqrt", "log2") or _is_amount(self.max_features),
                f"'sqrt', 'log2', {amount}",
            ),
            "criterion": (self.criterion in tuple(CRITERIA), " or ".join(map(repr, CRITERIA))),
            "n_bins": (_is_count(self.n_bins, 2, BINS), f"a whole number from 2 to {BINS}"),
            "binning": (self.binning in ("quantile", "uniform", "minmax"), "'quantile', 'uniform' or 'minmax'"),
            "bootstrap": (isinstance(self.bootstrap, bool | np.bool_), "True or False"),
            "max_samples": (_is_amount(self.max_samples), amount),
            "seed": (_is_count(self.seed, 0, 2**64 - 1), "a whole number from 0 to 2**64 - 1"),
            "min_samples_split": (
                _is_count(self.min_samples_split, 2) or _is_fraction(self.min_samples_split),
                "a whole number from 2, or a fraction in (0, 1]",
            ),
            "min_impurity_decrease": (
                isinstance(self.min_impurity_decrease, Real) and 0 <= self.min_impurity_decrease < math.inf,
                "a number from 0",
            ),
            "min_weight_fraction_leaf": (
                isinstance(self.min_weight_fraction_leaf, Real) and 0 <= self.min_weight_fraction_leaf <= 0.5,
                "a number from 0 to 0.5",
            ),
            "oob_score": (isinstance(self.oob_score, bool | np.bool_), "True or False"),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")


class TrainingSet(NamedTuple):
    """A checked table, each row's class number or float64 target, and any float64 weights."""

    table: Any
    y: np.ndarray
    weights: np.ndarray | None
    task: Task


class Binning(NamedTuple):
    """The features' cuts, and for each feature whether it has missing values."""

    cuts: Cuts
    has_missing: np.ndarray


class Grown(NamedTuple):
    """A newly grown forest, with what is needed to score it out of bag."""

    forest: Forest
    in_bag: np.ndarray
    """For each row, its summed votes from the trees that drew it, and then the number of those trees.

    It is int32 of shape (rows, outputs + 1). Without `oob_score` it has no rows.
    """


def train_forest(
    X: Any, y: Any, settings: TrainingSettings, device: Device, threads: int = 1, trees: range | None = None
) -> Forest:
    """Check a table and its labels, which must be 0 or 1, and return the forest that `grow_forest` grows on them."""
    table = training_table(X)
    labels = on_host(as_array(y))
    check_rows(table, labels, "labels")
    if not ((labels == 0) | (labels == 1)).all():
        raise ValueError("each label must be 0 or 1")
    return grow_forest(TrainingSet(table, labels, None, Task(CLASSES, 2)), settings, device, threads, trees).forest


def grow_forest(
    examples: TrainingSet,
    settings: TrainingSettings,
    device: Device,
    threads: int = 1,
    trees: range | None = None,
    binning: Binning | None = None,
) -> Grown:
    """Grow a forest on `device`, or only those of its trees whose numbers are in `trees`.

    Parts merged in order equal the whole forest, bit for bit, whichever device grew each. Parts that are grown on
    different rows must be given one `binning`.
    """
    trees = range(settings.n_estimators) if trees is None else trees
    if not trees or min(trees) < 0 or max(trees) >= settings.n_estimators:
        raise ValueError(f"trees must name some of the {settings.n_estimators} trees, not {trees}")
    table, y, weights, task = examples
    if weights is not None and not weights.any():
        raise ValueError("every row's weight is zero")
    if (rows := choose_rows(task, y, weights)) is not None:
        table, y, weights = table[rows], y[rows], None if weights is None else weights[rows]
    targets, grower = make_targets(task, y, weights), grow_cpu.grow_trees
    if device == "gpu":
        from tapwood.forest.grow_gpu import grow_trees as grower

    takes_missing = settings.takes_missing or settings.binning == "minmax"

    def grow(binning: Binning) -> Grown:
        plan = _make_plan(settings, table.shape, task, targets, binning)
        if settings.oob_score and not (plan.replace or plan.n_draws < len(table)):
            raise ValueError("oob_score needs rows that a tree does not draw; set bootstrap or max_samples")
        in_bag = np.zeros((len(table) if settings.oob_score else 0, task.n_outputs + 1), np.int32)
        parts = grower(table, targets, binning.cuts, plan, trees, threads, in_bag)
        forest = Forest.merge([store(part, binning.cuts, task, takes_missing, threads) for part in parts])
        if rows is None or not settings.oob_score:
            return Grown(forest, in_bag)
        (of_all := np.zeros((len(examples.y), in_bag.shape[1]), np.int32))[rows] = in_bag
        return Grown(forest, of_all)

    def binned(has_missing: np.ndarray) -> Binning:
        if settings.binning == "minmax":
            return unbinned(has_missing)
        return Binning(find_cuts(table, settings.n_bins, settings.binning, threads, has_missing), has_missing)

    if binning:
        return grow(binning)
    # Binning finds any value that is not finite, so a table without one is spared a pass of its own.
    if settings.binning != "minmax":
        try:
            return grow(binned(np.zeros(table.shape[1], bool)))
        except NotFiniteError:
            if not settings.takes_missing:
                raise
    return grow(binned(find_missing(table)))


def unbinned(has_missing: np.ndarray) -> Binning:
    """Return a `Binning` with no cuts, for "minmax" binning, in which each node makes its own bins."""
    return Binning(Cuts(np.zeros(len(has_missing), np.int32), np.empty(0, np.float32)), has_missing)


def training_table(X: Any) -> Any:
    """Return `X` as a float32 table. Raise `ValueError` if it is empty, or has too many rows or features."""
    table = as_table(X)
    for size, most, unit in zip(table.shape, (MAX_ROWS, MAX_FEATURES), ("row(s)", "feature(s)"), strict=True):
        if not 1 <= size <= most:
            limit = f"at most {most:,} are allowed" if size else "a minimum of 1 is required"
            raise ValueError(f"the table has {size} {unit} (shape={table.shape}) while {limit} for training")
    return table


def check_rows(table: Any, values: np.ndarray, name: str) -> None:
    """Raise `ValueError` unless `values` is a vector with one entry for each row of `table`."""
    if values.shape != (len(table),):
        raise ValueError(f"the table has {len(table)} rows, but the {name} have the shape {values.shape}")


def _is_count(value: Any, least: int, most: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1


def _is_amount(value: Any) -> bool:
    return value is None or _is_count(value, 1) or _is_fraction(value)


def _resolve_amount(name: str, amount: Any, whole: int) -> int:
    """Return the count that a setting means: itself, a fraction of `whole`, or for None all of `whole`."""
    if amount is None:
        return whole
    if not isinstance(amount, Integral):
        return max(int(amount * whole), 1)
    if int(amount) > whole:
        raise ValueError(f"{name} is {amount}, but the table has only {whole}")
    return int(amount)


def _make_plan(
    settings: TrainingSettings, shape: tuple[int, int], task: Task, targets: Targets, binning: Binning
) -> Plan:
    (n_rows, n_features), per_node = shape, settings.binning == "minmax"
    named: dict[object, int] = {"sqrt": math.isqrt(n_features), "log2": max(n_features.bit_length() - 1, 1)}
    n_draws, least = _resolve_amount("max_samples", settings.max_samples, n_rows), settings.min_samples_split
    min_leaf = min(int(settings.min_samples_leaf), n_draws)
    min_split = int(least) if isinstance(least, Integral) else math.ceil(least * n_draws)
    form = Form(
        *(task.kind, task.n_sums, task.n_outputs),
        is_weighted=len(targets.weights) > 0,
        per_node=per_node,
        has_missing=bool(binning.has_missing.any()),
        by_entropy=settings.criterion == "entropy",
    )
    last_cuts = MISSING_BIN - 1 if per_node else binning.cuts.counts - 1
    return Plan(
        form=form,
        seed=np.uint64(settings.seed),
        n_draws=n_draws,
        replace=bool(settings.bootstrap),
        max_depth=min(int(settings.max_depth or n_draws), n_draws),
        min_leaf=min_leaf,
        min_split=max(min(min_split, n_draws + 1), 2 * min_leaf),
        max_features=_resolve_amount(
            "max_features", named.get(settings.max_features, settings.max_features), n_features
        ),
        n_bins=int(settings.n_bins),
        least_fall=least_fall(float(settings.min_impurity_decrease), form, task.unit, targets.moment_scale),
        least_share=float(settings.min_weight_fraction_leaf),
        missing_cuts=np.where(binning.has_missing, last_cuts, NO_CUT).astype(np.int32),
        x_log_x=x_log_x_table(n_draws) if form.by_entropy and not form.is_weighted else np.empty(0),
    )
