"""What only the GPU does. Tests elsewhere that take `device` run on it too."""

import contextlib
import re

import numpy as np
import pytest
from forest import naive

from tapwood.forest import ForestClassifier
from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.growth import Form
from tapwood.forest.programs import Program
from tapwood.forest.targets import BUCKETS, CLASSES, MEANS, MEDIANS
from tapwood.forest.voting import Voter
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.gpu import COMPILER_OPTIONS

MEBIBYTE = 1 << 20
PROGRAMS = {
    "two classes": Program.to_grow(Form(CLASSES, 2, 1, False, False, False, False)),
    "every option": Program.to_grow(Form(CLASSES, 1024, 1024, True, True, True, True)),
    "means": Program.to_grow(Form(MEANS, 2, 4, False, False, True, False)),
    "medians": Program.to_grow(Form(MEDIANS, BUCKETS, 4, True, False, False, False)),
    "one vote": Program.to_vote(1),
    "ten votes": Program.to_vote(10),
    "explain": Program.to_explain(),
}


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.slow
def test_every_kernel_compiles_without_a_gpu(program, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = PROGRAMS[program].source()
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"--gpu-architecture={architecture}")]
    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), b"program.cu", 0, [], [])
    [status] = nvrtc.nvrtcCompileProgram(handle, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(handle)[1])
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert (int(status), log.strip(b"\0")) == (0, b"")
    binary = bytearray(nvrtc.nvrtcGetCUBINSize(handle)[1])
    nvrtc.nvrtcGetCUBIN(handle, binary)
    kernels = re.findall(r"__global__ void (?:__\w+__\(.*\s+)?(\w+)", source)
    assert kernels
    assert all(f".text.{name}".encode() in binary for name in kernels)


@contextlib.contextmanager
def memory_limit(size):
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + size)
    try:
        yield
    finally:
        pool.set_limit(size=0)


def assert_devices_agree(X, y, settings):
    naive.assert_same_forest(train_forest(X, y, settings, "gpu"), train_forest(X, y, settings, "cpu", threads=4))


@pytest.mark.gpu
@pytest.mark.parametrize("n_rows", [2, 31, 33, 127, 129, 511, 513, 1023, 1024, 1025, 8191, 8192, 8193])
def test_both_devices_grow_the_same_forest_at_awkward_sizes(n_rows):
    assert_devices_agree(*naive.make_table(n_rows), TrainingSettings(3, bootstrap=False))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((100_000, 20), TrainingSettings(8)),
        ((100_000, 20), TrainingSettings(8, 9, 20, criterion="entropy", seed=2**64 - 1)),
        ((30_000, 65), TrainingSettings(5, max_features=19, binning="uniform", max_samples=0.6)),
        ((30_000, 7), TrainingSettings(5, max_features=1, n_bins=3, bootstrap=False, max_samples=0.3)),
        ((2000, 700), TrainingSettings(5, max_features="log2")),
        ((300, 1), TrainingSettings(1500, max_depth=1)),
    ],
)
def test_both_devices_grow_the_same_forest_under_any_settings(shape, settings):
    assert_devices_agree(*naive.make_table(*shape), settings)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [2, 10, 300, "squared_error", "absolute_error"])
@pytest.mark.parametrize("options", ["", "weights missing", "minmax missing entropy", "minmax weights entropy limits"])
def test_both_devices_give_the_same_bits_for_every_task(kind, options):
    X, y = naive.make_task(kind, 15_000, 11, missing=0.1 * ("missing" in options))
    X[:, 3] *= 1e-40  # which a GPU would rather take for zero
    weights = np.random.default_rng(0).lognormal(size=len(X)).round(1) if "weights" in options else None
    settings = {"binning": "minmax"} if "minmax" in options else {}
    settings |= {"criterion": "entropy"} if "entropy" in options and isinstance(kind, int) else {}
    if "limits" in options:
        settings |= {"min_impurity_decrease": 1e-4, "min_weight_fraction_leaf": 1e-3, "min_samples_split": 40}
    ours, theirs = (
        naive.estimator(kind, 2, **settings, max_depth=9, oob_score=True, device=on) for on in ("gpu", "cpu")
    )
    with pytest.warns(UserWarning, match="every tree drew"):
        naive.assert_same_forest(ours.fit(X, y, weights)._forest, theirs.fit(X, y, weights)._forest)
    assert ours.oob_score_ == theirs.oob_score_
    np.testing.assert_array_equal(ours.explain(X[:40], X[40:43]), theirs.explain(X[:40], X[40:43]))


@pytest.mark.gpu
def test_training_takes_fewer_trees_at_once_when_memory_is_short():
    X, _ = naive.make_table(50_000)
    noise = np.random.default_rng(1).random(len(X)) < 0.5  # so that the nodes outgrow the first guess
    with memory_limit(8 * MEBIBYTE):
        assert_devices_agree(X, noise, TrainingSettings(40))


@pytest.mark.gpu
def test_nodes_may_come_back_on_several_threads(monkeypatch):
    monkeypatch.setattr("tapwood.forest.grow_gpu.NODES_A_THREAD", 1)
    table, settings = naive.make_table(5000), TrainingSettings(9)
    naive.assert_same_forest(train_forest(*table, settings, "gpu", 4), train_forest(*table, settings, "cpu"))


@pytest.mark.gpu
def test_too_little_memory_is_explained():
    with memory_limit(MEBIBYTE), pytest.raises(TapwoodError, match="too little free memory to train"):
        train_forest(np.zeros((20_000_000, 1), np.float32), np.zeros(20_000_000, bool), TrainingSettings(1), "gpu")


@pytest.mark.gpu
@pytest.mark.parametrize("threads", [1, 4])
def test_a_table_larger_than_free_memory_is_scored_in_batches(threads):
    forest, X = naive.random_forest([naive.full_tree(3000)] * 50, 64), naive.random_rows(300_000, 64)
    with memory_limit(X.nbytes // 4):
        [votes] = Voter([forest], "gpu", threads).votes([X])
    np.testing.assert_array_equal(votes, Voter([forest], "cpu", 4).votes([X])[0])


@pytest.mark.gpu
@pytest.mark.parametrize(("n_features", "n_splits"), [(20, 900), (65, 900), (200, 900), (20, 9000), (600, 900)])
def test_the_shared_memory_of_the_smallest_supported_gpu_is_enough(monkeypatch, n_features, n_splits):
    from tapwood.forest import vote_gpu

    limits = vote_gpu.describe_gpu(0)._replace(processors=40, shared_bytes=64 * 1024, paired_bytes=0)
    monkeypatch.setattr(vote_gpu, "describe_gpu", lambda _: limits)
    forest = naive.random_forest([naive.full_tree(n_splits + tree) for tree in range(23)], n_features)
    X = naive.random_rows(20_000, n_features)
    np.testing.assert_array_equal(Voter([forest], "gpu").votes([X]), Voter([forest], "cpu").votes([X]))


@pytest.mark.gpu
def test_a_gpu_that_shares_host_memory_reads_the_table_in_place(monkeypatch):
    import cupyx

    from tapwood.forest import vote_gpu

    limits = vote_gpu.describe_gpu(0)._replace(reads_host_memory=True)
    monkeypatch.setattr(vote_gpu, "describe_gpu", lambda _: limits)
    forest = naive.random_forest([naive.full_tree(100)] * 5, 9)
    X = cupyx.empty_pinned((1000, 9), np.float32)  # which any GPU can read
    X[:] = naive.random_rows(1000, 9)
    np.testing.assert_array_equal(Voter([forest], "gpu").votes([X])[0], naive.votes(forest, X))


@pytest.mark.gpu
@pytest.mark.parametrize("binning", ["quantile", "uniform"])
def test_cupy_tables_give_cupy_results_equal_to_numpys(device, binning):
    import cupy

    X, y = naive.make_table(300_000, 5)
    settings = {"n_estimators": 4, "max_depth": 8, "binning": binning, "random_state": 1}
    on_gpu = cupy.asarray(X, np.float64, order="F")
    model = ForestClassifier(**settings, device=device).fit(on_gpu, cupy.asarray(y))
    expected = ForestClassifier(**settings, device="cpu").fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(on_gpu).get(), expected.predict_proba(X))
    np.testing.assert_array_equal(model.predict(on_gpu).get(), expected.predict(X))
    assert model.predict_proba(on_gpu[:0]).shape == (0, 2)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:(?s).*newer Treelite version")
def test_nvforest_predicts_the_same_even_on_the_thresholds():
    nvforest = pytest.importorskip("nvforest")
    X, y = naive.make_table(2000)
    model = ForestClassifier(20, min_samples_leaf=3, random_state=0).fit(np.round(X * 4), y)
    rows = np.round(X * 8) / 2
    predicted = nvforest.load_from_treelite_model(model.to_treelite(), device="gpu").predict_proba(rows)
    np.testing.assert_allclose(predicted[:, -1].get(), model.predict_proba(rows)[:, 1], atol=1e-6)
