"""Time `tapwood.forest` beside scikit-learn and nvForest, in one process and on the same data.

Without a GPU it measures the CPU alone, and without nvForest it leaves that peer out.
"""

import argparse
import functools
import importlib.util
import itertools
import platform
import re
import tracemalloc
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from forest_bench import INFERENCE_FOREST, TASKS, TRAINING_FOREST, TWO_CLASSES, Bench, generated, outputs, report
from forest_quality import accuracy, alleles, minmax

from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.voting import Voter
from tapwood.runtime.device import Device, choose_device, describe_device
from tapwood.runtime.threads import usable_cores
from tapwood.runtime.webgpu import describe_adapter, wgpu_problem

NVFOREST_LAYOUTS = ("depth_first", "breadth_first", "layered")
NVFOREST_CHUNKS = (1, 2, 4, 8, 16, 32)


def inference(bench: Bench) -> None:
    """Forests of depth 20 and leaves of 5, fitted on a twentieth of the rows."""
    for task in TASKS:
        (X, y), fitted = generated(task, bench.rows), bench.rows // 20
        peer = bench.theirs(task, INFERENCE_FOREST).fit(X[:fitted], y[:fitted])
        model = bench.ours(task, "cpu", INFERENCE_FOREST).fit(X[:fitted], y[:fitted])
        some, many = X[: len(X) // 2], np.tile(X, (10, 1))
        report(f"{task}: scikit-learn", peer_rate := bench.rate(peer, some, 1), "M rows/s")
        report("ours, CPU", bench.rate(model, some), "M rows/s", peer_rate)
        on_cpu = outputs(model, some)
        if not wgpu_problem(only_real=True):
            np.testing.assert_array_equal(outputs(model.set_params(device="wgpu"), some), on_cpu)
            report(f"ours, {describe_adapter()}, from host memory", bench.rate(model, many), "M rows/s", peer_rate)
        if "gpu" in bench.devices:
            np.testing.assert_array_equal(outputs(model.set_params(device="gpu"), some), on_cpu)
            report(f"ours, GPU, {len(many):,} rows from host memory", bench.rate(model, many), "M rows/s", peer_rate)
            _on_gpu(bench, model, many)


def _on_gpu(bench: Bench, model: Any, many: np.ndarray) -> None:
    on_gpu = importlib.import_module("cupy").asarray(many)
    nvforest_rate = _nvforest_rate(bench, model, on_gpu) if importlib.util.find_spec("nvforest") else None
    report(f"ours, GPU, {len(many):,} rows on the GPU", bench.rate(model, on_gpu, 7), "M rows/s", nvforest_rate)
    report(f"ours, GPU, {bench.rows:,} rows on the GPU", bench.rate(model, on_gpu[: bench.rows], 7), "M rows/s")
    report("ours, GPU, from host memory on one thread", bench.rate(model.set_params(n_jobs=1), many), "M rows/s")


def _nvforest_rate(bench: Bench, model: Any, rows: Any) -> float:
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
    theirs, ours = (outputs(each, some).reshape(len(some), -1)[:, -1] for each in (loaded[layout], model))
    most = 1e-6 if hasattr(model, "classes_") else 1e-4  # float32 sums shares exactly, but not numbers
    np.testing.assert_array_less(difference := float(abs(theirs - ours).max()), most)
    report("largest difference between nvForest's outputs and ours", difference, "")
    rate = bench.rate(loaded[layout], rows, 7, chunk_size=chunk)
    report(f"nvForest {nvforest.__version__}, {layout}, chunks of {chunk}, on the GPU", rate, "M rows/s")
    return rate


def training(bench: Bench) -> None:
    """Forests of depth 16 on all rows, from host memory, binning included."""

    def rate(task: str, model: Any, repeats: int) -> float:
        X, y = generated(task, bench.rows)
        return model.n_estimators / bench.seconds(lambda: model.fit(X, y), repeats)

    for task in TASKS:
        peer_rate, some = (
            rate(task, bench.theirs(task, TRAINING_FOREST, bench.threads), 1),
            generated(task, bench.rows)[0][:50_000],
        )
        report(f"{task}: scikit-learn, {bench.threads} trees", peer_rate, "trees/s")
        on_cpu = bench.ours(task, "cpu", TRAINING_FOREST, bench.threads)
        report(f"ours, CPU, {bench.threads} trees", rate(task, on_cpu, 3), "trees/s", peer_rate)
        if "gpu" in bench.devices:
            rate(task, on_gpu := bench.ours(task, "gpu", TRAINING_FOREST, bench.threads), 1)
            np.testing.assert_array_equal(outputs(on_gpu, some), outputs(on_cpu, some))
            on_gpu.set_params(n_estimators=bench.trees)
            report(f"ours, GPU, {bench.trees} trees", rate(task, on_gpu, 3), "trees/s", peer_rate)


def options(bench: Bench) -> None:
    """What each option costs: the training above, with a tenth of the trees, and the inference of that forest."""
    (X, y), trees = generated(TASKS[-1], bench.rows), max(bench.trees // 10, 1)
    gappy, weights = (
        np.where(np.random.default_rng(0).random(X.shape) < 0.05, np.float32("nan"), X),
        1 + np.abs(X[:, 2]),
    )
    for name, settings, table, more in [
        ("squared error", {}, X, ()),
        ("absolute error", {"criterion": "absolute_error"}, X, ()),
        ("weights", {}, X, (weights,)),
        ("missing values", {}, gappy, ()),
        ("minmax", {"binning": "minmax"}, X, ()),
    ]:
        model = bench.ours(TASKS[-1], bench.devices[-1], TRAINING_FOREST | settings, trees)
        report(f"{name}: training", trees / bench.seconds(functools.partial(model.fit, table, y, *more)), "trees/s")
        report(f"{name}: inference from host memory", bench.rate(model, table), "M rows/s")


def growth(bench: Bench) -> None:
    """Training at ten times the rows. The further rows are copies with a little noise."""
    rows, labels = generated(TWO_CLASSES, bench.rows)
    noise = np.random.default_rng(0).standard_normal(rows.shape, np.float32) / 4
    larger = np.concatenate([rows + np.roll(noise, copy, axis=0) for copy in range(10)])
    for device, (X, y) in itertools.product(bench.devices, [(rows, labels), (larger, np.tile(labels, 10))]):
        model = bench.ours(TWO_CLASSES, device, TRAINING_FOREST, bench.threads if device == "cpu" else None)
        what = f"{device.upper()}, {model.n_estimators} trees, {len(X):,} rows"
        pool = importlib.import_module("cupy").get_default_memory_pool() if device == "gpu" else None
        if pool:
            pool.free_all_blocks()
        model.fit(X[:100], y[:100])  # which compiles
        tracemalloc.start()
        report(f"{what}: time", bench.seconds(functools.partial(model.fit, X, y), 1), "s")
        report(f"{what}: peak host memory beside the table", tracemalloc.get_traced_memory()[1] / 1e9, "GB")
        tracemalloc.stop()
        if pool:
            report(f"{what}: peak GPU memory", pool.total_bytes() / 1e9, "GB")


def small_calls(bench: Bench) -> None:
    """One call for three forests of 100 trees, from host memory on one thread, as the variant caller makes."""
    (rows, labels), fitted = generated(TWO_CLASSES, bench.rows), bench.rows // 20
    settings = TrainingSettings(100, max_depth=20, min_samples_leaf=5)
    forest = train_forest(rows[:fitted], labels[:fitted], settings, bench.devices[-1], bench.threads)
    for device, n_rows in itertools.product(bench.devices, (1000, 5000)):
        call = functools.partial(Voter([forest] * 3, device).votes, [rows[:n_rows]] * 3)
        report(f"{device.upper()}, {n_rows:,} rows for each forest", bench.seconds(call, 31) * 1e3, "ms")


def kernels(bench: Bench) -> None:
    """One fit and one prediction on the GPU, marked for `ncu --profile-from-start off`."""
    if "gpu" not in bench.devices:
        return
    import cupy
    from cupyx.profiler import profile

    (rows, labels), fitted = generated(TWO_CLASSES, bench.rows), bench.rows // 20
    model = bench.ours(TWO_CLASSES, "gpu", INFERENCE_FOREST).fit(rows[:fitted], labels[:fitted])
    many = cupy.tile(cupy.asarray(rows), (10, 1))
    with profile():
        bench.ours(TWO_CLASSES, "gpu", TRAINING_FOREST).fit(rows, labels)
        model.predict_proba(many)
        model.predict_proba(many[:5000])


SECTIONS = {
    section.__name__: section
    for section in (inference, training, options, growth, small_calls, accuracy, minmax, alleles, kernels)
}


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
    parser.add_argument("--table", type=Path, help="an .npz with the arrays X, y and kind, for the alleles section")
    arguments = parser.parse_args()

    devices: tuple[Device, ...] = ("cpu", "gpu") if choose_device("auto") == "gpu" else ("cpu",)
    print(f"{describe_device(devices[-1])}; {arguments.threads} threads of {_processor()}")
    print(f"scikit-learn {version('scikit-learn')}, NumPy {version('numpy')}, Numba {version('numba')}")
    bench = Bench(arguments.rows, arguments.trees, arguments.threads, devices, arguments.table)
    for name in arguments.only:
        print(f"{name}: {SECTIONS[name].__doc__}", flush=True)
        SECTIONS[name](bench)


if __name__ == "__main__":
    main()
