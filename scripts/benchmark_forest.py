"""Time `tapwood.forest` beside scikit-learn and nvForest, in one process and on the same data.

Without a GPU it measures the CPU alone, and without nvForest it leaves that peer out.
"""

import argparse
import functools
import importlib.util
import itertools
import platform
import re
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from tapwood.forest import ForestClassifier
from tapwood.forest.training import TrainingSettings, train_forest
from tapwood.forest.voting import Voter
from tapwood.runtime.device import Device, choose_device, describe_device
from tapwood.runtime.threads import usable_cores

INFERENCE_FOREST: dict[str, Any] = {"max_depth": 20, "min_samples_leaf": 5, "random_state": 0}
TRAINING_FOREST: dict[str, Any] = {"max_depth": 16, "random_state": 0}
CALLER_FOREST: dict[str, Any] = INFERENCE_FOREST | {"criterion": "entropy", "max_features": 0.25}
NVFOREST_LAYOUTS = ("depth_first", "breadth_first", "layered")
NVFOREST_CHUNKS = (1, 2, 4, 8, 16, 32)


def report(what: str, value: float, unit: str, peer: float | None = None) -> None:
    against = f"  ({value / peer:,.1f} times the peer)" if peer else ""
    print(f"  {what:<68}{value:>12,.5g} {unit}{against}", flush=True)


@dataclass
class Bench:
    X: np.ndarray
    y: np.ndarray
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
        model.predict_proba(rows[: len(rows) // 10], **options)
        return len(rows) / self.seconds(lambda: model.predict_proba(rows, **options), repeats) / 1e6

    def ours(self, device: Device, settings: dict[str, Any], trees: int | None = None) -> ForestClassifier:
        return ForestClassifier(trees or self.trees, **settings, device=device, n_jobs=self.threads)

    def theirs(self, settings: dict[str, Any], trees: int | None = None) -> Any:
        return RandomForestClassifier(trees or self.trees, **settings, n_jobs=self.threads)

    def _wait(self) -> None:
        if "gpu" in self.devices:
            importlib.import_module("cupy").cuda.Device().synchronize()


def inference(bench: Bench) -> None:
    """Forests of depth 20 and leaves of 5, fitted on a twentieth of the rows."""
    X, y, fitted = bench.X, bench.y, len(bench.X) // 20
    peer = bench.theirs(INFERENCE_FOREST).fit(X[:fitted], y[:fitted])
    model = bench.ours("cpu", INFERENCE_FOREST).fit(X[:fitted], y[:fitted])
    held_out = slice(fitted, 5 * fitted)
    for name, each in (("scikit-learn", peer), ("ours", model)):
        report(f"held-out AUC, {name}", roc_auc_score(y[held_out], each.predict_proba(X[held_out])[:, 1]), "")
    peer_rate = bench.rate(peer, X[: len(X) // 2])
    report("scikit-learn", peer_rate, "M rows/s")
    report("ours, CPU", bench.rate(model, X[: len(X) // 2]), "M rows/s", peer_rate)
    if "gpu" not in bench.devices:
        return
    import cupy

    on_cpu = model.predict_proba(X)
    model.set_params(device="gpu")
    np.testing.assert_array_equal(model.predict_proba(X), on_cpu)
    many = np.tile(X, (10, 1))
    on_gpu = cupy.asarray(many)
    report(f"ours, GPU, {len(many):,} rows from host memory", bench.rate(model, many), "M rows/s", peer_rate)
    nvforest_rate = _nvforest_rate(bench, model, on_gpu) if importlib.util.find_spec("nvforest") else None
    report(f"ours, GPU, {len(many):,} rows on the GPU", bench.rate(model, on_gpu, 7), "M rows/s", nvforest_rate)
    report(f"ours, GPU, {len(X):,} rows on the GPU", bench.rate(model, on_gpu[: len(X)], 7), "M rows/s")
    report(f"ours, GPU, {len(X):,} rows from host memory", bench.rate(model, X), "M rows/s")
    model.set_params(n_jobs=1)
    report(f"ours, GPU, {len(many):,} rows from host memory, one thread", bench.rate(model, many), "M rows/s")


def _nvforest_rate(bench: Bench, model: ForestClassifier, rows: Any) -> float:
    """nvForest's speed on our forest, with the layout and chunk size that do best on a tenth of the rows."""
    import nvforest

    exported, some = model.to_treelite(), rows[: len(rows) // 10]
    loaded = {
        layout: nvforest.load_from_treelite_model(exported, device="gpu", layout=layout, precision="single")
        for layout in NVFOREST_LAYOUTS
    }
    layout, chunk = max(
        itertools.product(NVFOREST_LAYOUTS, NVFOREST_CHUNKS),
        key=lambda choice: bench.rate(loaded[choice[0]], some, chunk_size=choice[1]),
    )
    difference = abs(loaded[layout].predict_proba(some)[:, -1] - model.predict_proba(some)[:, 1]).max()
    np.testing.assert_array_less(float(difference), 1e-6)
    report("largest difference between nvForest's probabilities and ours", float(difference), "")
    rate = bench.rate(loaded[layout], rows, 7, chunk_size=chunk)
    report(f"nvForest {nvforest.__version__}, {layout}, chunks of {chunk}, on the GPU", rate, "M rows/s")
    return rate


def training(bench: Bench) -> None:
    """Forests of depth 16 on all rows, from host memory, binning included."""

    def rate(model: Any, repeats: int) -> float:
        return model.n_estimators / bench.seconds(lambda: model.fit(bench.X, bench.y), repeats)

    peer_rate = rate(bench.theirs(TRAINING_FOREST, bench.threads), 1)
    report(f"scikit-learn, {bench.threads} trees", peer_rate, "trees/s")
    on_cpu = bench.ours("cpu", TRAINING_FOREST, bench.threads)
    report(f"ours, CPU, {bench.threads} trees", rate(on_cpu, 3), "trees/s", peer_rate)
    if "gpu" in bench.devices:
        report(f"ours, GPU, {bench.trees} trees", rate(bench.ours("gpu", TRAINING_FOREST), 3), "trees/s", peer_rate)
        on_gpu = bench.ours("gpu", TRAINING_FOREST, bench.threads).fit(bench.X, bench.y)
        np.testing.assert_array_equal(on_gpu.predict_proba(bench.X), on_cpu.predict_proba(bench.X))


def growth(bench: Bench) -> None:
    """Training at ten times the rows. The further rows are copies with a little noise."""
    noise = np.random.default_rng(0).standard_normal(bench.X.shape, np.float32) / 4
    larger = np.concatenate([bench.X + np.roll(noise, copy, axis=0) for copy in range(10)])
    for device, (X, y) in itertools.product(bench.devices, [(bench.X, bench.y), (larger, np.tile(bench.y, 10))]):
        model = bench.ours(device, TRAINING_FOREST, bench.threads if device == "cpu" else None)
        what = f"{device.upper()}, {model.n_estimators} trees, {len(X):,} rows"
        pool = importlib.import_module("cupy").get_default_memory_pool() if device == "gpu" else None
        if pool:
            pool.free_all_blocks()
        tracemalloc.start()
        report(f"{what}: time", bench.seconds(functools.partial(model.fit, X, y), 1), "s")
        report(f"{what}: peak host memory beside the table", tracemalloc.get_traced_memory()[1] / 1e9, "GB")
        tracemalloc.stop()
        if pool:
            report(f"{what}: peak GPU memory", pool.total_bytes() / 1e9, "GB")


def small_calls(bench: Bench) -> None:
    """One call for three forests of 100 trees, from host memory on one thread, as the variant caller makes."""
    fitted = len(bench.X) // 20
    settings = TrainingSettings(100, max_depth=20, min_samples_leaf=5)
    forest = train_forest(bench.X[:fitted], bench.y[:fitted], settings, bench.devices[-1], bench.threads)
    for device, n_rows in itertools.product(bench.devices, (1000, 5000)):
        call = functools.partial(Voter([forest] * 3, device).votes, [bench.X[:n_rows]] * 3)
        report(f"{device.upper()}, {n_rows:,} rows for each forest", bench.seconds(call, 31) * 1e3, "ms")


def quality(bench: Bench) -> None:
    """Three-fold held-out AUC on each kind of row in --table, with the variant caller's settings."""
    if bench.table is None:
        return
    with np.load(bench.table) as arrays:
        X, y, kinds = arrays["X"], arrays["y"], arrays["kind"]
    for kind in np.unique(kinds):
        rows, labels = X[kinds == kind], y[kinds == kind]
        folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(rows, labels))
        models = {
            "scikit-learn": bench.theirs(CALLER_FOREST),
            "ours": bench.ours(bench.devices[-1], CALLER_FOREST),
        }
        for name, model in models.items():
            aucs = [
                roc_auc_score(labels[test], model.fit(rows[train], labels[train]).predict_proba(rows[test])[:, 1])
                for train, test in folds
            ]
            report(f"kind {kind}, {len(rows):,} rows, {int(labels.sum()):,} positive: {name}", np.mean(aucs), "")


def kernels(bench: Bench) -> None:
    """One fit and one prediction on the GPU, marked for `ncu --profile-from-start off`."""
    if "gpu" not in bench.devices:
        return
    import cupy
    from cupyx.profiler import profile

    fitted = len(bench.X) // 20
    model = bench.ours("gpu", INFERENCE_FOREST).fit(bench.X[:fitted], bench.y[:fitted])
    many = cupy.tile(cupy.asarray(bench.X), (10, 1))
    with profile():
        bench.ours("gpu", TRAINING_FOREST).fit(bench.X, bench.y)
        model.predict_proba(many)
        model.predict_proba(many[:5000])


SECTIONS = {section.__name__: section for section in (inference, training, growth, small_calls, quality, kernels)}


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=400)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--table", type=Path, help="an .npz with the arrays X, y and kind, for the quality section")
    options = parser.parse_args()

    devices: tuple[Device, ...] = ("cpu", "gpu") if choose_device("auto") == "gpu" else ("cpu",)
    print(f"{describe_device(devices[-1])}; {options.threads} threads of {_processor()}")
    print(f"scikit-learn {version('scikit-learn')}, NumPy {version('numpy')}, Numba {version('numba')}")
    X, y = make_classification(
        options.rows, 56, n_informative=20, n_redundant=10, flip_y=0.01, class_sep=1.5, random_state=0
    )
    bench = Bench(X.astype(np.float32), y, options.trees, options.threads, devices, options.table)
    for device in devices:  # compile
        bench.ours(device, TRAINING_FOREST, 2).fit(X[:100], y[:100]).predict(X[:100])
    for name in options.only:
        print(f"{name}: {SECTIONS[name].__doc__}", flush=True)
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
