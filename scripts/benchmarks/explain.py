"""Time exact integrated gradients: beside the treeig package on small trees, and alone on the starter model.

Without a GPU it measures the CPU alone.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import treeig
import treelite
from sklearn.datasets import make_classification

from tapwood.engine.loop import Collector, Engine
from tapwood.engine.sources import ReadsSource
from tapwood.explain.contributions import ModelExplainer
from tapwood.forest import ForestClassifier
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.model.file import load_model
from tapwood.model.starter import STARTER_MODEL
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute, Device, choose_device, describe_device, numba_cuda
from tapwood.runtime.files import whole_file
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.demo import write_demo

ROWS, BASELINES, TREES, DEPTH, FITTED = 1000, 100, 100, 6, 20_000
ALLELES, ALLELES_ON_CPU = 100_000, 500
GENOME, SHARES_OF_READS = 2_000_000, (1, 0.8, 0.6, 0.45, 0.3)
REGRESSOR = 1  # Treelite's task type


def timed(what: str, work: Callable[[], np.ndarray], repeats: int) -> tuple[float, np.ndarray]:
    """The median seconds after a first call, from rows in host memory to a result there; and the result."""
    result, times = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    print(f"  {what:<40}{1000 * statistics.median(times):>12,.2f} ms", flush=True)
    return statistics.median(times), result


def beside_treeig(device: Device, threads: int) -> None:
    print(f"{ROWS:,} rows x {BASELINES} baselines x {TREES} trees of depth {DEPTH}, treeig {version('treeig')}")
    X, y = make_classification(
        FITTED + ROWS, 56, n_informative=20, n_redundant=10, flip_y=0.01, class_sep=1.5, random_state=0
    )
    X = X.astype(np.float32)
    model = ForestClassifier(TREES, max_depth=DEPTH, random_state=0, device=device, n_jobs=threads)
    exported = model.fit(X[:FITTED], y[:FITTED]).to_treelite()
    exported.get_header_accessor().set_field("task_type", np.array([REGRESSOR], np.uint8))
    regressor = treelite.sklearn.export_model(exported)
    rows, baselines, weights = X[FITTED:], X[:BASELINES], np.random.default_rng(0).random(BASELINES)

    explain = partial(model.explain, rows, baselines, weights)
    model.set_params(device="cpu")
    seconds, ours = timed(f"ours, CPU, {threads} threads", explain, 3)
    if device == "gpu":
        model.set_params(device="gpu")
        seconds, on_gpu = timed("ours, GPU", explain, 21)
        np.testing.assert_array_equal(on_gpu, ours)
        numba_cuda()
    kind = treeig.GPUTreeIG if device == "gpu" else treeig.TreeIG
    peer = kind(regressor, baseline=baselines, baseline_weights=weights)
    peer_seconds, theirs = timed(kind.__name__, partial(peer.attribute, rows), 21 if device == "gpu" else 1)
    print(f"  {peer_seconds / seconds:.1f} times the peer; attributions differ by {np.abs(ours - theirs).max():.1e}")


def simulate_alleles(path: Path, threads: int) -> None:
    """Store the feature rows of two simulated samples, each whole and thinned."""
    engine = Engine(Compute("cpu", threads))
    rows = Collector(lambda result: (result.alleles.rows["kind"], result.features), "alleles", "features")
    views = [ParseSettings(strand_convention="standard", keep_fraction=share) for share in SHARES_OF_READS]
    with tempfile.TemporaryDirectory() as name:
        write_demo(Path(name), bases=GENOME, depth=30, threads=threads)
        reference = Reference(Path(name) / "reference.fa")
        for bam in sorted(Path(name).glob("*.bam")):
            alignments = Alignments([bam], reference)
            engine.run(ReadsSource(alignments, Regions.whole(reference.lengths), engine.compute, *views), [rows])
    kinds, table = map(np.concatenate, zip(*rows.found, strict=True))
    chosen = np.random.default_rng(0).choice(len(kinds), ALLELES, replace=False)
    with whole_file(path) as unfinished, unfinished.open("wb") as file:
        np.savez_compressed(file, kinds=kinds[chosen], table=table[chosen])


def starter_model(alleles: Path, device: Device) -> None:
    print("The starter model, on candidate alleles of simulated samples")
    model = load_model(STARTER_MODEL)
    with np.load(alleles) as stored:
        kinds, table = stored["kinds"], stored["table"]

    def explain(explainer: ModelExplainer, count: int) -> np.ndarray:
        return explainer.explain(kinds[:count], table[:count]).by_feature

    work = partial(explain, ModelExplainer(model, "cpu"), ALLELES_ON_CPU)
    _, on_cpu = timed(f"{ALLELES_ON_CPU:,} rows, CPU, 1 thread", work, 1)
    if device == "gpu":
        _, on_gpu = timed(f"{len(kinds):,} rows, GPU", partial(explain, ModelExplainer(model, "gpu"), len(kinds)), 3)
        np.testing.assert_array_equal(on_gpu[:ALLELES_ON_CPU], on_cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alleles", type=Path, help="an .npz file of simulated feature rows, made if it is missing")
    arguments = parser.parse_args()
    device, threads = choose_device("auto"), usable_cores()
    print(f"On {describe_device(device)}")
    if not arguments.alleles.exists():
        simulate_alleles(arguments.alleles, threads)
    starter_model(arguments.alleles, device)
    beside_treeig(device, threads)


if __name__ == "__main__":
    main()
