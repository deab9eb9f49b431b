import hashlib

import numpy as np
import pytest
from forest import naive

from tapwood.forest.ensemble import Forest
from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.voting import Voter

# The first tree: x0 <= 0.5 gives 0, else x1 <= 2 gives a half, else 1. The second is a leaf of a quarter.
STORED = {
    "tree_sizes": np.array([5, 1]),
    "node_features": np.array([0, -1, 1, -1, -1, -1]),
    "split_cuts": np.array([0, 1]),
    "leaf_votes": np.array([0, 16384, 32768, 8192]),
    "cut_counts": np.array([1, 2]),
    "cuts": np.array([0.5, -1, 2], np.float32),
    "importance_sums": np.array([3, 1]),
}


def test_stored_arrays_keep_their_meaning():
    forest = Forest.from_arrays(STORED)
    [votes] = Voter([forest], "cpu").votes([np.array([[0.5, 9], [1, 2], [1, 2.5]], np.float32)])
    assert (votes / forest.full_vote).tolist() == [0.125, 0.375, 0.625]
    assert forest.thresholds().tolist() == [0.5, 2]
    assert forest.importances.tolist() == [0.75, 0.25]


@pytest.mark.parametrize("n_features", [1, 128, 129, 300])
def test_a_forest_survives_a_file(tmp_path, n_features):
    forest = naive.random_forest([naive.full_tree(2000), naive.chain(3)], n_features)
    np.savez_compressed(tmp_path / "forest.npz", **forest.to_arrays())
    with np.load(tmp_path / "forest.npz", allow_pickle=False) as arrays:
        loaded = Forest.from_arrays(arrays)
    np.testing.assert_array_equal(loaded.node_features, forest.node_features)
    naive.assert_same_forest(loaded, forest)


def test_a_seed_gives_the_same_forest_on_every_machine(device):
    X = (np.arange(6000).reshape(1000, 6) ** 2 % 1009).astype(np.float32)
    settings = TrainingSettings(3, criterion="entropy", seed=1)
    forest = train_forest(X, (X[:, 0] + X[:, 3]) % 200 > 90, settings, device)
    digest = hashlib.sha256(b"".join(array.tobytes() for array in forest.to_arrays().values())).hexdigest()
    assert digest[:16] == "4b10c35754c6a978"


@pytest.mark.parametrize(
    ("name", "values", "problem"),
    [
        ("tree_sizes", [5, 3], "do not match"),
        ("tree_sizes", [3, 3], "two children"),
        ("tree_sizes", [6, 0], "out of range"),
        ("tree_sizes", [2**32 + 5, 1], "out of range"),
        ("tree_sizes", np.zeros(0, int), "from 1 to"),
        ("tree_sizes", [5.0, 1.0], "shape or type"),
        ("tree_sizes", [[5, 1]], "shape or type"),
        ("node_features", [-1, 0, 1, -1, -1, -1], "before its parent"),
        ("node_features", [0, -1, -1, 1, -1, -1], "before its parent"),
        ("node_features", [2, -1, 1, -1, -1, -1], "feature that does not exist"),
        ("node_features", [0, -2, 1, -1, -1, -1], "out of range"),
        ("split_cuts", [1, 1], "cut that does not exist"),
        ("split_cuts", [0], "one cut for each split"),
        ("leaf_votes", [0, 0, 0], "one vote for each leaf"),
        ("leaf_votes", [0, 0, 0, 32769], "out of range"),
        ("cut_counts", [2, 2], "do not match"),
        ("cuts", np.array([0.5, 2, 2], np.float32), "do not rise"),
        ("cuts", np.array([np.nan, -1, 2], np.float32), "not finite"),
        ("cuts", np.array([0.5, -1, 2]), "shape or type"),
        ("importance_sums", [1], "one importance"),
    ],
)
def test_damaged_arrays_are_refused(name, values, problem):
    with pytest.raises(ValueError, match=problem):
        Forest.from_arrays(STORED | {name: np.asarray(values)})


@pytest.mark.parametrize("name", STORED)
def test_a_missing_array_is_named(name):
    with pytest.raises(ValueError, match=name):
        Forest.from_arrays({other: array for other, array in STORED.items() if other != name})


def test_forests_with_other_bins_are_not_merged():
    other = Forest.from_arrays(STORED | {"cuts": np.array([0.25, -1, 2], np.float32)})
    with pytest.raises(ValueError, match="same bins"):
        Forest.merge([Forest.from_arrays(STORED), other])
