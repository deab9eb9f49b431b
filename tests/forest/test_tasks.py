"""Many classes, regression, weights, missing values, bins for each node, and out-of-bag scores."""

import numpy as np
import pytest
from forest import naive

from tapwood.forest import ForestClassifier, ForestRegressor, draws
from tapwood.forest.binning import QUANTILE_ROWS
from tapwood.forest.ensemble import LEAF, LEAF_SCALE, MAX_CLASSES
from tapwood.forest.voting import Voter

KINDS = [2, 5, "squared_error", "absolute_error"]
ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None}


@pytest.mark.parametrize(("kind", "criterion"), [(2, "gini"), (7, "gini"), (7, "entropy"), ("squared_error",) * 2])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "limits",
    [{}, {"min_samples_split": 0.1}, {"min_impurity_decrease": 0.004}, {"min_weight_fraction_leaf": 0.05}],
    ids=str,
)
def test_a_tree_with_missing_values_equals_scikit_learns(device, kind, criterion, is_weighted, limits):
    tree = pytest.importorskip("sklearn.tree")
    X, y = naive.make_task(kind, 3000, missing=0.1)
    X = np.round(X * 8)  # few enough values for a bin each
    weights = np.random.default_rng(0).random(len(X)) + 0.1 if is_weighted else None
    settings = {"criterion": criterion, "max_depth": 5, "min_samples_leaf": 40} | limits
    ours = naive.estimator(kind, **ONE_TREE, **settings, device=device).fit(X, y, weights)
    peer = tree.DecisionTreeRegressor if isinstance(kind, str) else tree.DecisionTreeClassifier
    peer = peer(**settings, random_state=0).fit(X, y, weights)
    assert ours._forest.tree_sizes[0] == peer.tree_.node_count > 5
    np.testing.assert_allclose(naive.outputs(ours, X), naive.outputs(peer, X), atol=1 / LEAF_SCALE)
    np.testing.assert_allclose(ours.feature_importances_, peer.feature_importances_, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_absolute_error_is_exact_in_a_node_with_a_bucket_for_each_row(device, seed):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(16, 3)), rng.standard_cauchy(16), rng.integers(1, 4, 16)

    def error(left):
        sides = (np.repeat(y[side], weights[side]) for side in (left, ~left))
        return sum(np.abs(side - np.median(side)).sum() for side in sides)

    model = ForestRegressor(**ONE_TREE, criterion="absolute_error", max_depth=1, device=device).fit(X, y, weights)
    best = min(error(column <= cut) for column in X.T for cut in np.sort(column)[:-1])
    left = X[:, model._forest.node_features[0]] <= model._forest.thresholds()[0]
    assert error(left) == pytest.approx(best)
    for side in (left, ~left):
        np.testing.assert_allclose(model.predict(X[side]), np.median(np.repeat(y[side], weights[side])))


@pytest.mark.parametrize("criterion", KINDS[2:])
def test_a_row_that_was_drawn_many_times_cannot_fill_a_leaf_of_numbers(device, criterion):
    X, y = np.arange(40)[:, None], np.arange(40) == 0
    forest = (
        ForestRegressor(200, criterion=criterion, min_samples_leaf=3, random_state=0, device=device).fit(X, y)._forest
    )
    assert forest.thresholds().min() > 2


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_r_squared_is_the_same_at_any_scale(scale):
    model = ForestRegressor(**ONE_TREE, device="cpu").fit([[0], [1]], [0, 2 * scale])
    assert model.score([[0], [1]], [scale, 3 * scale]) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("rare", [-5, 5])
def test_absolute_error_finds_the_few_rows_that_differ_from_all_the_rest(device, rare):
    X = np.arange(1000.0)[:, None] // 10
    y = np.where(X[:, 0] == 99, rare, 0)
    model = ForestRegressor(**ONE_TREE, criterion="absolute_error", device=device).fit(X, y)
    assert model._forest.thresholds().tolist() == [98.5]


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize(("scale", "offset", "outlier"), [(1e-200, 0, 1), (1e200, 0, 1), (1, 1e12, 1), (1, 0, 1e12)])
def test_targets_of_any_size_keep_their_precision(device, criterion, scale, offset, outlier):
    X, y = np.arange(200.0)[:, None], np.random.default_rng(0).normal(size=200) * scale + offset
    y[0] *= outlier
    model = ForestRegressor(**ONE_TREE, criterion=criterion, device=device).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-15, atol=np.abs(y).max() * 2.0**-57)


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_of_zero_is_a_missing_row_and_equal_weights_are_none(device, kind):
    X, y = naive.make_task(kind, 600)
    kept = np.arange(600) % 3 > 0
    weighted, plain = (naive.estimator(kind, 3, device=device) for _ in range(2))
    naive.assert_same_forest(weighted.fit(X, y, 2.5 * kept)._forest, plain.fit(X[kept], y[kept])._forest)


def test_class_weights_multiply_the_rows_own():
    X, y, own = np.zeros((6, 1)), np.array(list("aaaabc")), [1, 1, 1, 1, 2, 1]
    for class_weight, shares in [(None, [4, 2, 1]), ({"c": 10}, [4, 2, 10]), ("balanced", [1, 1, 1])]:
        model = ForestClassifier(**ONE_TREE, class_weight=class_weight, device="cpu").fit(X, y, own)
        np.testing.assert_allclose(model.predict_proba(X[:1])[0], np.divide(shares, sum(shares)), atol=1 / LEAF_SCALE)


@pytest.mark.parametrize(
    ("settings", "weights", "problem"),
    [
        ({}, [1, -1, 1], "not negative"),
        ({}, [1, np.nan, 1], "finite"),
        ({}, [0, 0, 0], "weight is zero"),
        ({}, [1, 1], "3 rows"),
        ({"class_weight": {"0": 2}}, None, "names '0'"),
        ({"class_weight": "balanced_subsample"}, None, "'balanced' or None"),
        ({"criterion": "squared_error"}, None, "'gini' or 'entropy'"),
        ({"min_samples_split": 1}, None, "min_samples_split"),
        ({"min_samples_split": None}, None, "min_samples_split"),
        ({"min_impurity_decrease": -1}, None, "min_impurity_decrease"),
        ({"oob_score": True, "bootstrap": False}, None, "does not draw"),
    ],
)
def test_wrong_weights_and_settings_are_named(settings, weights, problem):
    with pytest.raises(ValueError, match=problem):
        ForestClassifier(**settings, device="cpu").fit([[0], [1], [2]], [0, 1, 1], weights)


def test_the_most_classes_are_told_apart(device):
    y = np.arange(MAX_CLASSES)
    X = np.column_stack(divmod(y, 32))
    model = ForestClassifier(**ONE_TREE, criterion="entropy", device=device).fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), np.eye(MAX_CLASSES))


@pytest.mark.parametrize("binning", ["quantile", "uniform", "minmax"])
@pytest.mark.slow
def test_being_missing_can_be_the_whole_signal(device, binning):
    X = np.random.default_rng(0).normal(size=(2000, 2))
    X[::2, 0] = X[:, 1] = np.nan
    model = ForestClassifier(**ONE_TREE, binning=binning, device=device).fit(X, np.isnan(X[:, 0]))
    assert model._forest.node_features.tolist() == [0, LEAF, LEAF]
    assert model.predict([[np.nan, 0], [3e38, 0], [-3e38, np.nan]]).tolist() == [True, False, False]
    with pytest.raises(ValueError, match="holds infinity"):
        model.predict([[np.inf, np.nan]])


def test_a_missing_value_outside_the_rows_that_choose_the_cuts_gets_its_bin(device):
    X = np.random.default_rng(0).random((2 * QUANTILE_ROWS, 1))
    X[1] = np.nan
    model = ForestClassifier(**ONE_TREE, device=device).fit(X, np.isnan(X[:, 0]))
    assert model.predict([[np.nan], [1]]).tolist() == [True, False]


@pytest.mark.parametrize("n_low", [3, 7])
def test_a_missing_value_that_training_never_met_goes_with_most_rows(n_low):
    model = ForestRegressor(**ONE_TREE, device="cpu").fit(np.arange(10)[:, None], np.arange(10) >= n_low)
    assert model.predict([[np.nan]]).tolist() == [n_low < 5]


def test_minmax_splits_where_equal_widths_of_the_nodes_own_range_do_best(device):
    X, y = naive.make_task("squared_error", 300, 3)
    forest = ForestRegressor(**ONE_TREE, binning="minmax", n_bins=5, max_depth=3, device=device).fit(X, y)._forest
    queue, thresholds = [np.arange(300)], iter(forest.thresholds())
    for feature, rows in zip(forest.node_features, queue, strict=True):
        if feature != LEAF:
            columns = [column for column in X[rows].T.astype(float) if np.ptp(column)]
            options = [(some - some.min()) * (5 / np.ptp(some)) < edge for some in columns for edge in range(1, 5)]
            best = min(sum(y[rows][side].var() * side.sum() for side in (left, ~left)) for left in options)
            left = X[rows, feature] <= (threshold := next(thresholds))
            assert sum(y[rows][side].var() * side.sum() for side in (left, ~left)) == pytest.approx(best)
            assert threshold == pytest.approx((X[rows, feature][left].max() + X[rows, feature][~left].min()) / 2)
            queue += [rows[left], rows[~left]]


def test_minmax_resolves_stripes_that_are_narrower_than_any_global_bin():
    X = np.random.default_rng(0).random((40_000, 1))
    y = (X[:, 0] * 1000).astype(int) % 2
    models = (ForestClassifier(3, binning=binning, random_state=0, device="cpu") for binning in ("quantile", "minmax"))
    by_quantile, by_node = (model.fit(X[:30_000], y[:30_000]).score(X[30_000:], y[30_000:]) for model in models)
    assert by_quantile < 0.6 < 0.95 < by_node


@pytest.mark.parametrize("kind", KINDS[:3])
def test_out_of_bag_outputs_are_those_of_the_trees_that_did_not_draw_the_row(device, kind):
    X, y = naive.make_task(kind, 60)
    model = naive.estimator(kind, 30, oob_score=True, n_jobs=2, device=device).fit(X, y)
    totals, counts, before = 0, np.zeros(60), 0
    for tree in range(30):
        with np.errstate(over="ignore"):
            key = draws.draw(draws.tree_key(np.uint64(0), tree), draws.ROWS_KEY)
            is_out = ~np.isin(np.arange(60), [draws.drawn_row(key, index, 60, True) for index in range(60)])
        so_far = naive.outputs(naive.estimator(kind, tree + 1, device="cpu").fit(X, y), X).T * (tree + 1)
        totals, counts, before = totals + (so_far - before) * is_out, counts + is_out, so_far
    expected = (totals / counts).T
    if isinstance(kind, str):
        np.testing.assert_allclose(model.oob_prediction_, expected, atol=1e-9)
        assert model.oob_score_ == pytest.approx(1 - np.mean((expected - y) ** 2) / y.var())
    else:
        np.testing.assert_allclose(model.oob_decision_function_, expected, atol=1e-9)
        assert model.oob_score_ == np.mean(expected.round(9).argmax(axis=1) == y)


@pytest.mark.parametrize("kind", [2, 3, 10, 40, "squared_error"])
@pytest.mark.parametrize(("binning", "missing"), [("quantile", 0), ("quantile", 0.1), ("minmax", 0.1)])
@pytest.mark.slow
def test_votes_of_every_kind_equal_a_plain_walk(voting_device, kind, binning, missing):
    X, y = naive.make_task(kind, 17_000, missing=missing)
    X[:, 0] *= 1e-40
    forest = naive.estimator(kind, 7, binning=binning, device="cpu").fit(X[:500], y[:500])._forest
    for rows in (X, X[:129], X[:0]):
        np.testing.assert_array_equal(Voter([forest], voting_device).votes([rows])[0], naive.votes(forest, rows))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("binning", ["quantile", "minmax"])
def test_attributions_sum_to_the_change_in_output_and_treelite_agrees(device, kind, binning):
    X, y = naive.make_task(kind, 400, missing=0.1)
    model = naive.estimator(kind, 6, binning=binning, min_samples_leaf=3, device=device).fit(X, y)
    outputs = naive.outputs(model, X)[:, 1] if kind == 2 else naive.outputs(model, X)
    attributions = model.explain(X, X[:5])
    assert attributions.shape == (*X.shape, *outputs.shape[1:])
    np.testing.assert_allclose(attributions.sum(axis=1), outputs - outputs[:5].mean(axis=0), atol=1e-10)
    treelite = pytest.importorskip("treelite")
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    np.testing.assert_allclose(treelite.gtil.predict(exported, X, nthread=1).reshape(outputs.shape), outputs, atol=1e-6)


@pytest.mark.parametrize("rows_miss", [False, True])
@pytest.mark.parametrize("baselines_miss", [False, True])
def test_two_classes_are_explained_whichever_end_of_a_line_misses_values(device, rows_miss, baselines_miss):
    X, y = naive.make_task(2, 400, missing=0.2)
    model = naive.estimator(2, 6, device=device).fit(X, y)
    rows, baselines = X if rows_miss else np.nan_to_num(X), X[:20] if baselines_miss else np.nan_to_num(X[:20])
    change = model.predict_proba(rows)[:, 1] - model.predict_proba(baselines)[:, 1].mean()
    np.testing.assert_allclose(model.explain(rows, baselines).sum(axis=1), change, atol=1e-10)


def test_an_additive_target_is_explained_feature_by_feature(device):
    X = np.array([[a, b] for a in range(4) for b in range(4)], float)
    model = ForestRegressor(**ONE_TREE, device=device).fit(X, X @ [100, -3])
    np.testing.assert_allclose(model.explain([[3, 2]], [0, 0]), [[300, -6]], atol=1e-9)
