"""The alignment with affine gaps, against a plain dynamic program."""

import functools

import numba
import numpy as np
import pytest
from builders import random_bases

from tapwood.assembly.affine import MATRIX, align_affine
from tapwood.assembly.sequences import INSERTED
from tapwood.genome.bases import encode
from tapwood.runtime.backend import Share


@numba.njit
def fill(query, target, matrices, places):
    align_affine(Share(0, 1, 0, 1), query, target, matrices[0], 0, places)


def places_of(query, target):
    places = np.empty(len(query), np.int16)
    fill(1 << encode(query), 1 << encode(target), np.empty(1, MATRIX), places)
    return places.tolist()


def score_of(query, target, places):
    score, expected, is_inserting = 0, 0, False
    for base, place in [*zip(query, places, strict=True), (None, len(target))]:
        if place == INSERTED:
            score, is_inserting = score - 1 - 8 * (not is_inserting), True
            continue
        assert place == expected or (place > expected and not is_inserting)
        score -= (8 + place - expected) * (place > expected)
        score += 0 if base is None else 1 if base == target[place] else -2
        expected, is_inserting = place + 1, False
    return score


def best_score(query, target):
    @functools.cache
    def rest(i, j, last):
        ways = [0] if (i, j) == (len(query), len(target)) else [-1e9]
        if i < len(query) and j < len(target):
            ways.append((1 if query[i] == target[j] else -2) + rest(i + 1, j + 1, "M"))
        if i < len(query) and last != "D":
            ways.append(-1 - 8 * (last != "I") + rest(i + 1, j, "I"))
        if j < len(target) and last != "I":
            ways.append(-1 - 8 * (last != "D") + rest(i, j + 1, "D"))
        return max(ways)

    return rest(0, 0, "M")


@pytest.mark.parametrize("seed", range(60))
def test_the_alignment_is_a_best_one(seed):
    rng = np.random.default_rng(seed)
    query = target = random_bases(int(rng.integers(1, 70)), seed)
    for _ in range(rng.integers(5)):
        at, (lost, gained) = rng.integers(len(query) + 1), rng.integers(0, 12, 2)
        query = query[:at] + random_bases(gained, seed + 99) + query[at + lost :]
    assert score_of(query, target, places_of(query, target)) == best_score(query, target)


def test_a_gap_in_a_repeat_lies_at_its_start():
    assert places_of("GACACT", "GACACACT") == [0, 3, 4, 5, 6, 7]
    assert places_of("GTTTTC", "GTTC") == [0, INSERTED, INSERTED, 1, 2, 3]
