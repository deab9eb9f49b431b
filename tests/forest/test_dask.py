"""On a real cluster of two processes, which share the GPU where there is one."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from forest import naive

import tapwood.forest

distributed, da, dd = map(pytest.importorskip, ("distributed", "dask.array", "dask.dataframe"))
on_cluster = pytest.importorskip("tapwood.forest.dask")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}  # any free port
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as made,
    ):
        yield made


def like(model):
    return getattr(on_cluster, type(model).__name__)(**model.get_params())


@pytest.mark.parametrize(("kind", "trees"), [(2, 1), (5, 41), ("absolute_error", 41)])
@pytest.mark.slow
def test_an_ordinary_table_gives_the_forest_of_one_machine(client, device, kind, trees):
    X, y = naive.make_task(kind, 300, missing=0.1)
    weights, alone = np.arange(300) % 3, naive.estimator(kind, trees, oob_score=trees > 1, device=device)
    shared = like(alone).fit(X, y, weights)
    gathered = pickle.loads(pickle.dumps(shared.gather()))
    assert type(gathered) is getattr(tapwood.forest, type(alone).__name__)
    naive.assert_same_forest(gathered._forest, alone.fit(X, y, weights)._forest)
    assert getattr(gathered, "oob_score_", None) == getattr(alone, "oob_score_", None)


@pytest.mark.parametrize(("kind", "binning"), [(2, "quantile"), (4, "uniform"), ("squared_error", "minmax")])
@pytest.mark.slow
def test_partitions_give_nearly_as_good_a_forest_and_lazy_predictions(client, device, kind, binning):
    X, y = naive.make_task(kind, 12_000, missing=0.05)
    alone = naive.estimator(kind, 20, binning=binning, min_samples_leaf=5, device=device)
    shared = like(alone).fit(da.from_array(X[:10_000], ((4000, 0, 1000, 5000), 4)), y[:10_000])
    held_out = da.from_array(X[10_000:], (700, -1))
    lazy = naive.outputs(shared, held_out)
    assert lazy.chunks[0] == (700, 700, 600)
    np.testing.assert_array_equal(lazy.compute(), naive.outputs(shared.gather(), X[10_000:]))
    np.testing.assert_array_equal(
        shared.explain(held_out, X[:2])[:9].compute(), shared.explain(X[10_000:10_009], X[:2])
    )
    assert shared.score(held_out, y[10_000:]) > alone.fit(X[:10_000], y[:10_000]).score(X[10_000:], y[10_000:]) - 0.02


def test_a_worker_that_lacks_a_class_grows_its_share_of_the_trees_on_its_own_rows(client, device):
    frame = pd.DataFrame({"x": np.arange(400.0), "label": np.repeat(["c", "c", "b", "a"], 100)})
    frame = dd.from_pandas(frame, npartitions=2)
    model = on_cluster.ForestClassifier(10, device=device).fit(frame[["x"]], frame["label"])
    assert (model.classes_.tolist(), model.feature_names_in_.tolist()) == (["a", "b", "c"], ["x"])
    assert model.predict_proba(frame[["x"]]).compute()[[0, 399]].tolist() == [[0, 0.5, 0.5], [0.5, 0, 0.5]]
    assert model.predict(frame[["x"]]).compute()[[0, 399]].tolist() == ["b", "a"]


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.slow
def test_a_worker_that_is_killed_while_it_grows_changes_nothing(client, is_partitioned):
    X, y = naive.make_task(3, 500)
    X, model = da.from_array(X, (100, -1)) if is_partitioned else X, like(naive.estimator(3, 8, device="cpu"))
    client.wait_for_workers(2)
    undisturbed = model.fit(X, y)._forest

    def arm(flag):
        import tapwood.forest.dask as module

        def grow(*arguments, real=module.grow_forest):
            module.grow_forest = real
            try:
                flag.unlink()
            except FileNotFoundError:
                return real(*arguments)
            os.kill(os.getpid(), 9)

        module.grow_forest = grow

    with tempfile.TemporaryDirectory() as folder:
        (flag := Path(folder, "kill one")).touch()
        client.run(arm, flag)
        naive.assert_same_forest(model.fit(X, y)._forest, undisturbed)
        assert not flag.exists()
    client.wait_for_workers(2)


def test_a_large_table_is_sent_without_a_warning(client):
    X = np.arange(4_000_000, dtype=np.float32).reshape(-1, 400)
    assert on_cluster.ForestClassifier(2, device="cpu").fit(X, X[:, 0] > 1e6).score(X, X[:, 0] > 1e6) > 0.99


def test_parquet_files_and_labels_in_memory_are_matched_to_their_rows(client, tmp_path):
    frame = pd.DataFrame(np.arange(600.0)[:, None] % [100, 7, 8, 9, 10, 11], columns=list("abcdef"))
    labels = pd.Series(np.where(frame["a"] < 50, "low", "high"), dtype="category")
    dd.from_pandas(frame.assign(label=labels), npartitions=6).to_parquet(tmp_path)
    stored, model = dd.read_parquet(tmp_path), on_cluster.ForestClassifier(4, max_features=None, device="cpu")
    assert model.fit(stored[list("abcdef")], stored["label"]).score(frame, labels) > 0.98
    assert model.fit(da.from_array(frame.to_numpy(), (100, 3)), labels, 2.0).score(frame, labels) > 0.98
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(da.zeros((9, 5)))


def test_targets_that_do_not_match_the_partitions_are_refused(client):
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(40.0)}), npartitions=4)
    for X, y, problem in [
        (frame, frame["x"].repartition(npartitions=2), "same partitions"),
        (da.zeros((40, 1), chunks=10), np.zeros(39), "40 rows"),
        (frame, frame["x"].where(frame["x"] < 39), "NaN"),
    ]:
        with pytest.raises(ValueError, match=problem):
            on_cluster.ForestRegressor(2, device="cpu").fit(X, y)


@pytest.mark.slow
def test_without_dask_the_import_says_what_to_install():
    code = "import sys; sys.modules['distributed'] = None; import tapwood.forest.dask"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert said.splitlines()[-1].endswith("needs Dask; install it with `pip install 'tapwood[dask]'`")
