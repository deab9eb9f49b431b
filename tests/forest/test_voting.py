import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from forest import naive

from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.layout import plan_stages
from tapwood.forest.voting import Voter

MIXED = [naive.full_tree(700), [False], naive.chain(300), naive.full_tree(1), naive.full_tree(90)]


def assert_votes_right(forest, X, device, threads=1):
    [votes] = Voter([forest], device, threads).votes([X])
    np.testing.assert_array_equal(votes, naive.votes(forest, X).astype(np.int32), strict=True)


@pytest.mark.parametrize("n_rows", [0, 1, 7, 9, 127, 128, 129, 4095, 4097, 16_383, 16_384, 17_407, 17_409])
def test_votes_equal_a_plain_walk_at_awkward_sizes(voting_device, n_rows):
    assert_votes_right(naive.random_forest(MIXED, 13), naive.random_rows(n_rows, 13), voting_device, threads=2)


@pytest.mark.parametrize("n_features", [1, 8, 9, 255, 256, 2000])
def test_any_width_of_table_is_walked(voting_device, n_features):
    X = naive.random_rows(17_000 if n_features < 1000 else 300, n_features)
    assert_votes_right(naive.random_forest(MIXED, n_features), X, voting_device)


@pytest.mark.parametrize("n_splits", [32_767, 32_768])  # the last that 16-bit links can hold, and the first not
def test_a_very_large_tree_is_walked(voting_device, n_splits):
    assert_votes_right(
        naive.random_forest([naive.full_tree(n_splits), [False]], 20), naive.random_rows(17_000, 20), voting_device
    )


def test_one_leaf_trees_give_their_votes(voting_device):
    assert_votes_right(naive.random_forest([[False]] * 9, 3), naive.random_rows(17_000, 3), voting_device)


def test_many_threads_share_one_voter_of_three_forests(voting_device):
    forests = [train_forest(*naive.make_table(300, width), TrainingSettings(5), "cpu") for width in (4, 9, 65)]
    calls = [
        [naive.make_table(size, forest.n_features, seed)[0] for forest, size in zip(forests, sizes, strict=True)]
        for seed, sizes in enumerate([(0, 10, 900), (500, 0, 3), (70, 2000, 70), (0, 0, 0)])
    ]
    expected = [[naive.votes(*pair).tolist() for pair in zip(forests, tables, strict=True)] for tables in calls]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(Voter(forests, voting_device).votes, calls * 10))
    assert [[votes.tolist() for votes in result] for result in results] == expected * 10


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("n_rows", [5, 17_000])
def test_a_value_that_is_not_finite_is_refused(voting_device, value, n_rows):
    X = naive.random_rows(n_rows, 13)
    X[-1, -1] = value
    with pytest.raises(ValueError, match="NaN or infinity"):
        Voter([naive.random_forest(MIXED * 4, 13)], voting_device).votes([X])


@pytest.mark.parametrize("shapes", [[(5, 12)], [(5, 13), (5, 13)], []])
def test_tables_that_do_not_fit_the_forests_are_refused(shapes):
    with pytest.raises(ValueError, match=r"tables of \[13\] features"):
        Voter([naive.random_forest(MIXED, 13)], "cpu").votes([np.zeros(shape, np.float32) for shape in shapes])


def test_stages_fit_their_room_and_hold_whole_groups_of_trees_where_they_can():
    sizes = np.array([10] * 5 + [60, 1, 1, 1, 1])
    assert plan_stages(sizes, 60).tolist() == [0, 3, 5, 6, 10]


def test_importing_the_engine_loads_no_heavy_package():
    code = "import sys, tapwood.forest.voting; print({'sklearn', 'pandas', 'cupy', 'treelite'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
