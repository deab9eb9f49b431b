import itertools
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from forest import naive

from tapwood.forest import ForestClassifier
from tapwood.forest.ensemble import LEAF, LEAF_SCALE, Forest
from tapwood.forest.explaining import Explainer
from tapwood.forest.export import to_treelite
from tapwood.forest.lines import Baselines


def explain(forest, X, baselines, weights=None, device="cpu"):
    return Explainer(forest, device).attributions(X, Baselines.checked(baselines, weights, forest.n_features))


def by_the_definition(forest, baseline, row):
    """In exact arithmetic: find the leaf at both ends and between all crossings, and where their paths part."""
    b, x = ([Fraction(float(value)) for value in end] for end in (baseline, row))
    splits = np.flatnonzero(forest.node_features != LEAF).tolist()
    cuts = dict(zip(splits, map(Fraction, forest.thresholds().tolist()), strict=True))
    lefts = dict(zip(splits, forest.left_children().tolist(), strict=True))
    votes = dict(zip(np.flatnonzero(forest.node_features == LEAF).tolist(), forest.leaf_votes.tolist(), strict=True))
    features, result = forest.node_features.tolist(), np.zeros(forest.n_features)

    def path(root, time):
        nodes = [root]
        while (f := features[nodes[-1]]) != LEAF:
            nodes.append(root + lefts[nodes[-1]] + (b[f] + time * (x[f] - b[f]) > cuts[nodes[-1]]))
        return nodes

    crossings = {(cut - b[f]) / (x[f] - b[f]) for node, cut in cuts.items() if x[f := features[node]] != b[f]}
    edges = sorted({Fraction(0), Fraction(1), *(time for time in crossings if 0 < time < 1)})
    times = [0, *((early + late) / 2 for early, late in itertools.pairwise(edges)), 1]
    for root in forest.tree_starts()[:-1].tolist():
        for before, after in itertools.pairwise(path(root, time) for time in times):
            if before != after:
                result[features[max(set(before) & set(after))]] += votes[after[-1]] - votes[before[-1]]
    return result / forest.full_vote


@pytest.fixture(scope="module")
def fitted():
    X, y = naive.make_table(3000, 6)
    return ForestClassifier(12, min_samples_leaf=2, random_state=0, device="cpu").fit(X, y), X


@pytest.mark.parametrize(
    ("baseline", "row", "expected"),
    [
        ((0, 0), (2, 1), (1, 2)),
        ((0, 0), (1, 2), (3, 0)),
        ((0, 0), (1, 1), (3, 0)),
        ((0.5, 0), (1, 1), (1, 2)),
        ((1, 1), (1, 0.5), (0, -2)),
    ],
)
def test_a_worked_tree(device, baseline, row, expected):
    arrays = {
        "tree_sizes": [5],
        "node_features": [0, LEAF, 1, LEAF, LEAF],
        "split_cuts": [0, 0],
        "leaf_votes": [0, 1, 3],
        "cut_counts": [1, 1],
        "cuts": np.float32([0.5, 0.5]),
        "importance_sums": [0, 0],
    }
    assert (explain(Forest.from_arrays(arrays), [row], baseline, device=device) * LEAF_SCALE).tolist() == [[*expected]]


@pytest.mark.parametrize("rows", ["continuous", "tied", "on thresholds"])
def test_attributions_equal_treeigs(device, fitted, rows, monkeypatch):
    treeig, treelite = pytest.importorskip("treeig"), pytest.importorskip("treelite")
    for module in (treeig.core, treeig.api):  # its kernels take longer to compile than to run as plain Python
        for name, value in vars(module).items():
            if hasattr(value, "py_func"):
                monkeypatch.setattr(module, name, value.py_func)
    rng = np.random.default_rng(1)
    forest, X = fitted[0]._forest, rng.normal(size=(40, 6)).astype(np.float32)
    if rows == "tied":  # all features have the same cuts, and these lines cross several at once
        forest = naive.random_forest([naive.full_tree(300)] * 8, 6)
        X = np.float32(rng.choice([-0.5, 127.5, 255.5], X.shape))
    elif rows == "on thresholds":
        cuts = np.split(forest.cuts, np.cumsum(forest.cut_counts)[:-1])
        X = np.column_stack([rng.choice(some, len(X)) for some in cuts])
    model = to_treelite(forest)
    model.get_header_accessor().set_field("task_type", np.uint8([1]))  # a regressor, which is what treeig takes
    weights = rng.random(7)
    peer = treeig.TreeIG(treelite.sklearn.export_model(model), baseline=X[:7], baseline_weights=weights)
    np.testing.assert_allclose(explain(forest, X, X[:7], weights, device), peer.attribute(X), rtol=0, atol=1e-9)


def test_attributions_follow_the_definition_through_ties_at_any_time(device):
    forest = naive.random_forest([naive.full_tree(40), naive.chain(30), [False]], 3)
    forest = Forest.from_arrays(forest.to_arrays() | {"split_cuts": forest.split_cuts % 4})
    X = np.random.default_rng(0).integers(-1, 8, (30, 3)) / 2
    for baseline in X[:5]:
        expected = [by_the_definition(forest, baseline, row) for row in X]
        np.testing.assert_allclose(explain(forest, X, baseline, device=device), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("shape", [naive.full_tree(70_000), naive.chain(3000)], ids=["wide", "deep"])
def test_attributions_sum_to_the_change_in_score_in_trees_of_any_size(device, shape):
    forest, X = naive.random_forest([shape], 5), naive.random_rows(60, 5)
    X[0], X[-1] = 300, -1
    shares = naive.votes(forest, X) / forest.full_vote
    sums = explain(forest, X, X[:3], [1, 2, 5], device).sum(axis=1)
    np.testing.assert_allclose(sums, shares - np.average(shares[:3], weights=[1, 2, 5]), rtol=0, atol=1e-12)


def test_the_classifier_follows_changes_of_baselines_and_weights(device, fitted):
    model, X = pickle.loads(pickle.dumps(fitted[0])).set_params(device=device, n_jobs=2), fitted[1][:200]
    baselines, probabilities = X[:50].copy(), model.predict_proba(X)[:, 1]
    for first, weights in [(0, None), (50, None), (50, np.arange(50))]:
        baselines[:] = X[first : first + 50]
        expected = probabilities - np.average(probabilities[first : first + 50], weights=weights)
        np.testing.assert_allclose(model.explain(X, baselines, weights).sum(axis=1), expected, rtol=0, atol=1e-12)
    assert model.explain(X[:0], X[0]).shape == (0, 6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).explain(X, X[0]), model.explain(X, X[:1]))


def test_equal_baselines_are_not_sent_to_the_device_again(device, fitted, monkeypatch):
    explainer, X, sent = Explainer(fitted[0]._forest, device), fitted[1], []
    hold = explainer._engine.hold
    monkeypatch.setattr(explainer._engine, "hold", lambda *arrays: sent.append(len(arrays[0])) or hold(*arrays))
    for count in (3, 3, 4):
        explainer.attributions(X[:2], Baselines.checked(X[:count], None, 6))
    assert sent == [3, 4]


@pytest.mark.parametrize(
    ("X", "baselines", "weights", "message"),
    [
        ([[0, np.inf]], [0, 0], None, "^the table holds infinity"),
        ([[0, 0]], [0, np.inf], None, "^baselines: .* infinity"),
        ([[0, 0, 0]], [0, 0], None, "X has 3 features"),
        ([[0, 0]], [0, 0, 0], None, "rows of 2 features"),
        ([[0, 0]], np.zeros((0, 2)), None, "one or more rows"),
        ([[0, 0]], pd.DataFrame({"b": [0], "a": [0]}), None, "names and the order"),
        ([[0, 0]], pd.Series({"b": 0, "a": 0}), None, "names and the order"),
        ([[0, 0]], [0, 0], [1, 1], "weights have the shape"),
        *(([[0, 0]], [[0, 0], [1, 1]], bad, "weights must be") for bad in ([0, 0], [2, -1], [1, np.nan])),
    ],
)
def test_bad_input_is_explained(X, baselines, weights, message):
    model = ForestClassifier(1, bootstrap=False, device="cpu").fit(pd.DataFrame({"a": [0, 1], "b": [0, 1]}), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.explain(X, baselines, weights)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_baselines"),
    [(1, 1, 1), (31, 7, 9), (33, 65, 100), (1000, 56, 3), (70, 384, 2), (70, 385, 2), (3000, 700, 2)],
)
def test_both_devices_give_the_same_bits(n_rows, n_features, n_baselines):
    forest = naive.random_forest([naive.full_tree(size) for size in (0, 1, 63, 500, 5000)], n_features)
    X, baselines = naive.random_rows(n_rows, n_features), naive.random_rows(n_baselines, n_features, seed=1)
    arguments = forest, X, baselines, np.random.default_rng(0).random(n_baselines)
    np.testing.assert_array_equal(explain(*arguments, "gpu"), explain(*arguments, "cpu"))


@pytest.mark.gpu
def test_cupy_tables_give_cupy_attributions(device, fitted):
    import cupy

    model, X = pickle.loads(pickle.dumps(fitted[0])).set_params(device=device), fitted[1]
    on_gpu = cupy.asarray(X, np.float64, order="F")
    found = model.explain(on_gpu, on_gpu[:4], cupy.arange(4))
    np.testing.assert_array_equal(found.get(), fitted[0].explain(X, X[:4], np.arange(4)))
    np.testing.assert_array_equal(model.explain(X, on_gpu[0]), fitted[0].explain(X, X[0]))
