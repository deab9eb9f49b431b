"""Slow, plain counterparts of the tuned routines, and small tables and forests to try them on."""

from collections import deque
from fractions import Fraction

import numpy as np

from tapwood.forest import ForestClassifier, ForestRegressor, draws
from tapwood.forest.ensemble import LEAF, LEAF_SCALE, Forest


def make_table(n_rows, n_features=10, seed=0):
    """Continuous, few-valued and mostly zero columns, and noisy labels that depend on the first three."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    X[:, 1::3] = np.round(X[:, 1::3])
    X[:, 2::3] = np.maximum(X[:, 2::3] - 0.8, 0)
    return X, X[:, :3].sum(axis=1) + rng.normal(scale=0.5, size=n_rows) > 0


def assert_same_forest(one, other):
    theirs = other.to_arrays()
    for name, array in one.to_arrays().items():
        np.testing.assert_array_equal(array, theirs[name], err_msg=name, strict=True)


def votes(forest, X):
    """Walk the stored trees on raw values, reading nothing but the stored arrays."""
    arrays = forest.to_arrays()
    cuts = np.split(arrays["cuts"], np.cumsum(arrays["cut_counts"])[:-1])
    features, split_cuts, leaf_votes = (iter(arrays[n].tolist()) for n in ("node_features", "split_cuts", "leaf_votes"))
    sides = iter(arrays.get("missing_right", np.ones_like(arrays["split_cuts"])))
    total = np.zeros((len(X), *arrays["leaf_votes"].shape[1:]), np.int64)
    for _ in range(forest.n_trees):
        queue = deque([np.arange(len(X))])
        while queue:
            rows, feature = queue.popleft(), next(features)
            if feature == LEAF:
                total[rows] += next(leaf_votes)
            else:
                values, cut = X[rows, feature], next(split_cuts)
                threshold = cuts[feature][cut] if isinstance(cut, int) else np.float32(cut)
                left = np.where(np.isnan(values), not next(sides), values <= threshold)
                queue += [rows[left], rows[~left]]
    return total


def make_task(kind, n_rows, n_features=6, missing=0.0, seed=0):
    """A table, and heavy-tailed numbers if `kind` is a criterion, or else that many classes."""
    X, rng = make_table(n_rows, n_features, seed)[0], np.random.default_rng(seed + 1)
    y = X[:, :3].sum(axis=1) + rng.standard_t(3, n_rows) / 2
    X[:, ::2][rng.random(X[:, ::2].shape) < missing * (1 + (y[:, None] > 1))] = np.nan
    return X, y if isinstance(kind, str) else np.argsort(np.argsort(y)) * kind // n_rows


def estimator(kind, *arguments, **settings):
    if isinstance(kind, str):
        return ForestRegressor(*arguments, **{"random_state": 0, "criterion": kind} | settings)
    return ForestClassifier(*arguments, **{"random_state": 0} | settings)


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)


def grow_gini_tree(X, y, cuts, *, seed, tree, max_depth, min_leaf, max_features):
    """A bootstrapped tree's features, cuts and leaf votes, by trying each cut on raw values in exact arithmetic."""
    features, split_cuts, leaf_votes = [], [], []
    with np.errstate(over="ignore"):
        key = draws.tree_key(np.uint64(seed), tree)
        drawn = [draws.drawn_row(draws.draw(key, draws.ROWS_KEY), i, len(X), True) for i in range(len(X))]
        queue = deque([(np.array(drawn), draws.draw(key, draws.ROOT_KEY), 0)])
        while queue:
            rows, key, depth = queue.popleft()
            order = [draws.shuffled(draws.draw(key, draws.FEATURES_KEY), i, X.shape[1]) for i in range(X.shape[1])]
            options = []
            while order and not options and depth < max_depth and 0 < y[rows].sum() < len(rows):
                tried, order = order[:max_features], order[max_features:]
                options = [option for f in tried for option in _options(X[rows, f], y[rows], f, cuts[f], min_leaf)]
            if not options:
                features.append(LEAF)
                leaf_votes.append(int(y[rows].mean() * LEAF_SCALE + 0.5))
                continue
            _, feature, cut = min(options, key=lambda option: option[0])
            left = X[rows, feature] <= cuts[feature][cut]
            features.append(feature)
            split_cuts.append(cut)
            queue.append((rows[left], draws.draw(key, draws.LEFT_KEY), depth + 1))
            queue.append((rows[~left], draws.draw(key, draws.RIGHT_KEY), depth + 1))
    return features, split_cuts, leaf_votes


def _options(values, labels, feature, cuts, min_leaf):
    n_left = (values[:, None] <= cuts).sum(axis=0)
    for size in np.unique(n_left):
        if min_leaf <= size <= len(values) - min_leaf:
            alike = np.flatnonzero(n_left == size)
            cut = (alike[0] + alike[-1]) // 2
            sides = labels[values <= cuts[cut]], labels[values > cuts[cut]]
            yield sum(Fraction(int(side.sum() * (~side).sum()), len(side)) for side in sides), feature, cut


def random_forest(shapes, n_features, seed=0):
    """Random tests and votes on trees of the given shapes: for each, whether each node splits, breadth first."""
    rng = np.random.default_rng(seed)
    splits = np.concatenate(shapes).astype(bool)
    return Forest.from_arrays(
        {
            "tree_sizes": np.array([len(shape) for shape in shapes]),
            "node_features": np.where(splits, rng.integers(n_features, size=len(splits)), LEAF),
            "split_cuts": rng.integers(255, size=splits.sum()),
            "leaf_votes": rng.integers(LEAF_SCALE + 1, size=(~splits).sum()),
            "cut_counts": np.full(n_features, 255),
            "cuts": np.tile(np.arange(255, dtype=np.float32), n_features),
            "importance_sums": np.zeros(n_features, int),
        }
    )


def full_tree(n_splits):
    return [True] * n_splits + [False] * (n_splits + 1)


def chain(depth):
    return [True, False] * depth + [False]


def random_rows(n_rows, n_features, seed=0):
    """Rows for `random_forest`. Half of the values lie exactly on a cut."""
    return (np.random.default_rng(seed).integers(-2, 514, size=(n_rows, n_features)) / 2).astype(np.float32)
