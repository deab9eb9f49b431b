"""What the forest benchmark's sections share: the generated tasks, both libraries' estimators, and the clock."""

import functools
import importlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from tapwood.forest import ForestClassifier, ForestRegressor
from tapwood.runtime.device import Device

TASKS = TWO_CLASSES, TEN_CLASSES, REGRESSION = "two classes", "ten classes", "regression"
INFERENCE_FOREST: dict[str, Any] = {"max_depth": 20, "min_samples_leaf": 5, "max_features": "sqrt"}
TRAINING_FOREST: dict[str, Any] = {"max_depth": 16, "max_features": "sqrt"}


@functools.cache
def generated(task: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For regression, the noise is Student's t with three degrees of freedom."""
    shape = {"n_informative": 20, "n_redundant": 10, "n_classes": 10 if task == TEN_CLASSES else 2}
    X, y = make_classification(rows, 56, **shape, flip_y=0.01, class_sep=1.5, random_state=0)
    if task == REGRESSION:
        y = 4 * y + X[:, 0] + np.abs(X[:, 1]) + np.random.default_rng(0).standard_t(3, rows)
    return X.astype(np.float32), y


def outputs(model: Any, rows: Any, **options: Any) -> Any:
    is_classifier = getattr(model, "is_classifier", hasattr(model, "predict_proba"))
    return (model.predict_proba if is_classifier else model.predict)(rows, **options)


def report(what: str, value: float, unit: str, peer: float | None = None) -> None:
    against = f"  ({value / peer:,.1f} times the peer)" if peer else ""
    print(f"  {what:<68}{value:>12,.5g} {unit}{against}", flush=True)


@dataclass
class Bench:
    rows: int
    trees: int
    threads: int
    devices: tuple[Device, ...]
    table: Path | None

    def seconds(self, work: Callable[[], object], repeats: int = 3) -> float:
        """The median wall time, including all that the work left running on the GPU."""
        times = []
        for _ in range(repeats):
            self._wait()
            start = time.perf_counter()
            work()
            self._wait()
            times.append(time.perf_counter() - start)
        return statistics.median(times)

    def rate(self, model: Any, rows: Any, repeats: int = 3, **options: Any) -> float:
        """Millions of rows a second, after a warm-up."""
        outputs(model, rows[: len(rows) // 10], **options)
        return len(rows) / self.seconds(lambda: outputs(model, rows, **options), repeats) / 1e6

    def ours(self, task: str, device: Device, settings: dict[str, Any], trees: int | None = None) -> Any:
        kind: Any = ForestRegressor if task == REGRESSION else ForestClassifier
        return kind(trees or self.trees, **{"random_state": 0} | settings, device=device, n_jobs=self.threads)

    def theirs(self, task: str, settings: dict[str, Any], trees: int | None = None) -> Any:
        kind = RandomForestRegressor if task == REGRESSION else RandomForestClassifier
        return kind(trees or self.trees, **{"random_state": 0} | settings, n_jobs=self.threads)

    def _wait(self) -> None:
        if "gpu" in self.devices:
            importlib.import_module("cupy").cuda.Device().synchronize()
