from dataclasses import replace

import numpy as np
import pytest
from forest import naive

from tapwood.forest import draws, growth
from tapwood.forest.binning import QUANTILE_ROWS, Cuts, bin_table, find_cuts
from tapwood.forest.ensemble import LEAF, Forest
from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.impurity import x_log_x_table
from tapwood.forest.targets import CLASSES, Task


@pytest.mark.parametrize(("max_features", "min_leaf", "max_depth"), [(1, 1, 50), (3, 4, 6), (10, 2, 4)])
def test_trees_equal_an_exhaustive_search(device, max_features, min_leaf, max_depth):
    X, y = naive.make_table(200)
    forest = train_forest(
        X, y, TrainingSettings(4, max_depth, min_leaf, max_features, seed=7), device, trees=range(3, 4)
    )
    cuts = np.split(forest.cuts, np.cumsum(forest.cut_counts)[:-1])
    expected = naive.grow_gini_tree(
        X, y, cuts, seed=7, tree=3, max_depth=max_depth, min_leaf=min_leaf, max_features=max_features
    )
    assert (forest.node_features.tolist(), forest.split_cuts.tolist(), forest.leaf_votes.tolist()) == expected


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_on_all_rows_and_features_equals_scikit_learns(device, criterion):
    tree = pytest.importorskip("sklearn.tree")
    X, y = naive.make_table(3000)
    X = np.round(X * 8)  # few enough values for a bin each
    settings = TrainingSettings(1, 4, 40, max_features=None, criterion=criterion, bootstrap=False)
    forest = train_forest(X, y, settings, device)
    peer = tree.DecisionTreeClassifier(criterion=criterion, max_depth=4, min_samples_leaf=40, random_state=0).fit(X, y)
    np.testing.assert_allclose(naive.votes(forest, X) / forest.full_vote, peer.predict_proba(X)[:, 1], atol=2e-5)
    np.testing.assert_allclose(forest.importances, peer.feature_importances_, atol=1e-9)


def test_parts_merge_into_the_whole_whatever_the_threads(device):
    X, y = naive.make_table(1000)
    settings = TrainingSettings(7, seed=3)
    parts = [train_forest(X, y, settings, device, 2, trees) for trees in (range(1), range(1, 5), range(5, 7))]
    naive.assert_same_forest(Forest.merge(parts), train_forest(X, y, settings, "cpu"))


def test_seeds_and_trees_differ():
    X, y = naive.make_table(500)
    grown = [
        train_forest(X, y, TrainingSettings(2, seed=seed), "cpu", trees=range(tree, tree + 1))
        for seed in (0, 1)
        for tree in (0, 1)
    ]
    assert len({forest.node_features.tobytes() for forest in grown}) == 4


def test_a_node_draws_more_features_when_its_first_cannot_split(device):
    X = np.zeros((40, 30), np.float32)
    X[20:, 17] = 1
    forest = train_forest(X, X[:, 17], TrainingSettings(10, max_features=1), device)
    assert forest.node_features.tolist() == [17, LEAF, LEAF] * 10


def test_a_threshold_lies_in_the_middle_of_the_bins_that_its_node_leaves_empty(device):
    # The first column sets aside the rows that fill the second's bins 1 to 9.
    X = np.array([[0, 0]] * 10 + [[0, 10]] * 2 + [[1, value] for value in range(11)] * 4, np.float32)
    y = np.array([0] * 10 + [1] * 2 + [1] * 44)
    forest = train_forest(X, y, TrainingSettings(1, max_features=None, bootstrap=False), device)
    assert forest.thresholds().tolist() == [0.5, 4.5]


@pytest.mark.parametrize(("max_samples", "n_leaves"), [(None, 200), (0.25, 50), (7, 7)])
def test_without_replacement_a_tree_holds_exactly_its_share_of_rows(device, max_samples, n_leaves):
    # Only the first row is positive, and nothing can be split, so a tree's vote is 1 in the number of rows, or 0.
    settings = TrainingSettings(200, bootstrap=False, max_samples=max_samples)
    forest = train_forest(np.zeros((200, 1)), np.arange(200) == 0, settings, device)
    assert set(forest.leaf_votes.tolist()) - {0} == {round(forest.full_vote / 200 / n_leaves)}


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_a_tiny_table_of_one_class_gives_one_leaf_trees(device, n_rows):
    X, _ = naive.make_table(n_rows)
    forest = train_forest(X, np.ones(n_rows), TrainingSettings(3), device)
    assert forest.tree_sizes.tolist() == [1, 1, 1]
    assert naive.votes(forest, X).tolist() == [forest.full_vote] * n_rows
    assert not forest.importances.any()


def test_alternating_labels_grow_a_tree_as_deep_as_the_table_is_long(device):
    X, y = np.arange(256.0)[:, None], np.arange(256) % 2
    forest = train_forest(X, y, TrainingSettings(1, bootstrap=False), device)
    assert forest.node_features.tolist() == [0, LEAF] * 255 + [LEAF]
    np.testing.assert_array_equal(naive.votes(forest, X), y * forest.full_vote)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e39])
def test_a_value_that_is_not_finite_is_refused_wherever_it_lies(device, value):
    for n_rows, row in ((10, 4), (2 * QUANTILE_ROWS, 1)):  # the second lies outside the rows that choose the cuts
        X = np.zeros((n_rows, 1))
        X[row] = value
        with pytest.raises(ValueError, match="NaN or infinity"):
            train_forest(X, np.zeros(n_rows), TrainingSettings(1), device)


@pytest.mark.parametrize(
    "wrong",
    [
        {"n_estimators": 0},
        {"n_estimators": 70_000},
        {"max_depth": 0},
        {"min_samples_leaf": 0.5},
        {"max_features": "all"},
        {"max_features": 11},
        {"criterion": "error"},
        {"n_bins": 257},
        {"binning": "log"},
        {"bootstrap": "no"},
        {"max_samples": 1.5},
        {"max_samples": 21},
        {"seed": -1},
    ],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        train_forest(*naive.make_table(20), replace(TrainingSettings(), **wrong), "cpu")


@pytest.mark.parametrize("trees", [range(0), range(-1, 1), range(2, 4)])
def test_tree_numbers_must_belong_to_the_forest(trees):
    with pytest.raises(ValueError, match="some of the 3 trees"):
        train_forest(*naive.make_table(20), TrainingSettings(3), "cpu", trees=trees)


@pytest.mark.parametrize("binning", ["quantile", "uniform"])
@pytest.mark.parametrize("n_bins", [2, 100, 256])
def test_a_bin_counts_the_cuts_below_a_value(binning, n_bins):
    X, _ = naive.make_table(1001)
    X[:4, 0] = [-3e38, 3e38, 1, np.nextafter(np.float32(1), 2)]
    cuts = find_cuts(X, n_bins, binning, 1)
    assert cuts.counts.max() == n_bins - 1
    each = np.split(cuts.values, np.cumsum(cuts.counts)[:-1])
    expected = np.column_stack([np.searchsorted(own, column) for own, column in zip(each, X.T, strict=True)])
    np.testing.assert_array_equal(bin_table(X, cuts, 2), expected)


def test_a_common_value_takes_one_bin_and_leaves_the_others_equal_shares():
    X = np.concatenate([np.zeros(9000), np.arange(1, 1001)]).astype(np.float32)[:, None]
    sizes = np.bincount(bin_table(X, find_cuts(X, 11, "quantile", 1), 1)[:, 0])
    assert sizes[0] == 9000
    np.testing.assert_allclose(sizes[1:], [100] * 10, atol=1)


def test_uniform_bins_span_all_rows_not_only_the_sampled_ones():
    X = np.random.default_rng(0).random((2 * QUANTILE_ROWS, 1), np.float32)
    X[0], X[1] = 0, 8
    assert find_cuts(X, 4, "uniform", 1).values.tolist() == [2, 4, 6]


@pytest.mark.parametrize("size", [1, 2, 5, 16, 17, 65])
def test_a_shuffle_is_a_permutation(size):
    with np.errstate(over="ignore"):
        assert sorted(draws.shuffled(draws.draw(np.uint64(1), 0), i, size) for i in range(size)) == list(range(size))


def test_each_pair_of_features_is_drawn_about_equally_often():
    with np.errstate(over="ignore"):
        keys = [draws.draw(np.uint64(1), index) for index in range(2000)]
        pairs = [draws.shuffled(key, 0, 5) * 5 + draws.shuffled(key, 1, 5) for key in keys]
    counts = np.bincount(pairs, minlength=25).reshape(5, 5)[~np.eye(5, dtype=bool)]
    assert 65 < counts.min() <= counts.max() < 135


def test_the_entropy_table_is_accurate():
    x = np.arange(1, 100_001)
    np.testing.assert_allclose(x_log_x_table(100_000), np.append(0, x * np.log(x)), rtol=1e-14)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_each_tree_has_an_equal_share_of_the_importances_however_many_threads_sum_them(threads, monkeypatch):
    monkeypatch.setattr(growth, "NODES_A_THREAD", 1)
    features = np.array([0, 1, LEAF, LEAF, LEAF, LEAF, 1, LEAF, LEAF, LEAF], np.int32)
    splits = np.zeros(3, np.uint8), np.zeros(3, bool), np.array([3.0, 1.0, 7.0])
    trees = growth.Trees(np.array([5, 1, 3, 1], np.int32), features, *splits, np.zeros((7, 1), np.uint16))
    cuts = Cuts(np.ones(2, np.int32), np.zeros(2, np.float32))
    forest = growth.store(trees, cuts, Task(CLASSES, 2), False, threads)
    np.testing.assert_allclose(forest.importances, [0.75 / 2, 1.25 / 2])
