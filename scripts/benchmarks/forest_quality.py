"""The forest benchmark's sections on accuracy. Every score is of rows that were held out."""

from typing import Any

import numpy as np
from forest_bench import INFERENCE_FOREST, REGRESSION, TEN_CLASSES, TWO_CLASSES, Bench, generated, report
from sklearn import datasets
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, StratifiedKFold, cross_val_score

CALLER_FOREST: dict[str, Any] = INFERENCE_FOREST | {"criterion": "entropy", "max_features": 0.25}
_BUNDLED = {"iris": TEN_CLASSES, "wine": TEN_CLASSES, "breast_cancer": TWO_CLASSES, "digits": TEN_CLASSES}
_ABSOLUTE: dict[str, Any] = {"criterion": "absolute_error"}


def accuracy(bench: Bench) -> None:
    """Accuracy or R²: five folds, four times, on bundled sets, and one split of generated ones."""

    def compare(name: str, task: str, data: Any, folds: Any, settings: dict[str, Any]) -> None:
        models = bench.theirs(task, settings), bench.ours(task, bench.devices[-1], settings)
        theirs, ours = (cross_val_score(model, *data, cv=folds).mean() for model in models)
        print(f"  {name:<52}scikit-learn {theirs:.4f}, ours {ours:.4f} ({ours - theirs:+.4f})", flush=True)

    folds = RepeatedKFold(n_splits=5, n_repeats=4, random_state=0)
    for name, task in (_BUNDLED | {"diabetes": REGRESSION}).items():
        compare(name, task, bundled := getattr(datasets, f"load_{name}")(return_X_y=True), folds, {})
    compare("diabetes, absolute error", REGRESSION, bundled, folds, _ABSOLUTE)
    for name, task, fitted, settings in [
        (TWO_CLASSES, TWO_CLASSES, 10_000, {}),
        (TEN_CLASSES, TEN_CLASSES, 10_000, {}),
        ("heavy tails", REGRESSION, 3000, {}),
        ("heavy tails, absolute error", REGRESSION, 3000, _ABSOLUTE),
        ("heavy tails, leaves of 5", REGRESSION, 3000, {"min_samples_leaf": 5}),
    ]:
        split = ShuffleSplit(1, train_size=fitted, random_state=0)
        compare(f"{name}, {fitted:,} rows", task, generated(task, 60_000), split, settings)


def minmax(bench: Bench) -> None:
    """A wave of 500 periods along one of three features, in 50 trees: R², by the binning."""
    X = np.random.default_rng(0).random((200_000, 3), np.float32)
    y, fitted = np.sin(1000 * np.pi * X[:, 0]) * (1 + X[:, 1]), len(X) // 2
    for binning in ("quantile", "minmax"):
        model = bench.ours(REGRESSION, bench.devices[-1], {"binning": binning, "min_samples_leaf": 3}, 50)
        report(f"{binning}: R²", model.fit(X[:fitted], y[:fitted]).score(X[fitted:], y[fitted:]), "")


def alleles(bench: Bench) -> None:
    """Three-fold AUC on each kind of row in --table, with the variant caller's settings."""
    if bench.table is None:
        return
    with np.load(bench.table) as arrays:
        X, y, kinds = arrays["X"], arrays["y"], arrays["kind"]
    models = {
        "scikit-learn": bench.theirs(TWO_CLASSES, CALLER_FOREST),
        "ours": bench.ours(TWO_CLASSES, bench.devices[-1], CALLER_FOREST),
    }
    for kind in np.unique(kinds):
        rows, labels, folds = X[kinds == kind], y[kinds == kind], StratifiedKFold(3, shuffle=True, random_state=0)
        for name, model in models.items():
            auc = cross_val_score(model, rows, labels, cv=folds, scoring="roc_auc").mean()
            report(f"kind {kind}, {len(rows):,} rows, {int(labels.sum()):,} positive: {name}", auc, "")
