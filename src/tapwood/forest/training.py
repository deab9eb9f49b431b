"""Train a forest: check the settings and the table, choose the cuts, and hand the trees to a device."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from tapwood.forest import grow_cpu
from tapwood.forest.binning import BINS, find_cuts, on_host
from tapwood.forest.ensemble import MAX_FEATURES, MAX_TREES, Forest
from tapwood.forest.growth import MAX_ROWS, Plan, x_log_x_table
from tapwood.forest.tables import as_array, as_table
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
            "criterion": (self.criterion in ("gini", "entropy"), "'gini' or 'entropy'"),
            "n_bins": (_is_count(self.n_bins, 2, BINS), f"a whole number from 2 to {BINS}"),
            "binning": (self.binning in ("quantile", "uniform"), "'quantile' or 'uniform'"),
            "bootstrap": (isinstance(self.bootstrap, bool | np.bool_), "True or False"),
            "max_samples": (_is_amount(self.max_samples), amount),
            "seed": (_is_count(self.seed, 0, 2**64 - 1), "a whole number from 0 to 2**64 - 1"),
        }
        for name, (valid, expected) in rules.items():
            if not valid:
                raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def train_forest(
    X: Any, y: Any, settings: TrainingSettings, device: Device, threads: int = 1, trees: range | None = None
) -> Forest:
    """Grow a forest on a table of rows by features, and labels that are 0 or 1.

    `trees` grows only the trees of those numbers. Parts merged in order equal the whole forest, bit for bit,
    whichever device grew each.
    """
    trees = range(settings.n_estimators) if trees is None else trees
    if not trees or min(trees) < 0 or max(trees) >= settings.n_estimators:
        raise ValueError(f"trees must name some of the {settings.n_estimators} trees, not {trees}")
    table = as_table(X)
    _check_shape(table.shape)
    labels = _as_labels(y, len(table))
    plan = _make_plan(settings, *table.shape)
    cuts = find_cuts(table, settings.n_bins, settings.binning, threads)
    if device == "cpu":
        return Forest.merge(grow_cpu.grow_trees(on_host(table), labels, cuts, plan, trees, threads))
    from tapwood.forest import grow_gpu

    return Forest.merge(grow_gpu.grow_trees(table, labels, cuts, plan, trees, threads))


def _is_count(value: Any, least: int, most: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _is_amount(value: Any) -> bool:
    if value is None:
        return True
    return _is_count(value, 1) if isinstance(value, Integral) else isinstance(value, Real) and 0 < float(value) <= 1


def _resolve_amount(name: str, amount: Any, whole: int) -> int:
    if amount is None:
        return whole
    if not isinstance(amount, Integral):
        return max(int(amount * whole), 1)
    if int(amount) > whole:
        raise ValueError(f"{name} is {amount}, but the table has only {whole}")
    return int(amount)


def _check_shape(shape: tuple[int, int]) -> None:
    for size, most, unit in zip(shape, (MAX_ROWS, MAX_FEATURES), ("row(s)", "feature(s)"), strict=True):
        if not 1 <= size <= most:
            limit = f"at most {most:,} are allowed" if size else "a minimum of 1 is required"
            raise ValueError(f"the table has {size} {unit} (shape={shape}) while {limit} for training")


def _as_labels(y: Any, n_rows: int) -> np.ndarray:
    labels = on_host(as_array(y))
    if labels.shape != (n_rows,):
        raise ValueError(f"the table has {n_rows} rows, but the labels have the shape {labels.shape}")
    if not ((labels == 0) | (labels == 1)).all():
        raise ValueError("each label must be 0 or 1")
    return labels.astype(np.uint8)


def _make_plan(settings: TrainingSettings, n_rows: int, n_features: int) -> Plan:
    named: dict[object, int] = {"sqrt": math.isqrt(n_features), "log2": max(n_features.bit_length() - 1, 1)}
    n_draws = _resolve_amount("max_samples", settings.max_samples, n_rows)
    return Plan(
        seed=np.uint64(settings.seed),
        n_draws=n_draws,
        replace=bool(settings.bootstrap),
        max_depth=min(int(settings.max_depth or n_draws), n_draws),
        min_leaf=min(int(settings.min_samples_leaf), n_draws),
        max_features=_resolve_amount(
            "max_features", named.get(settings.max_features, settings.max_features), n_features
        ),
        x_log_x=x_log_x_table(n_draws) if settings.criterion == "entropy" else np.empty(0),
    )
