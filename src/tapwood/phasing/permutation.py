"""Test whether two groups of small whole-number scores differ in their means.

This is the exact two-sided Fisher-Pitman permutation test. The permutations are counted by dynamic programming.
"""

import numpy as np

from tapwood.runtime.jit import shared, unsigned, wide

TOP_SCORE = 12
"""Scores run from 0 to this."""
MOST_SCORES = 160
"""A test takes at most this many scores. With `TOP_SCORE`, it bounds the size of the table."""


def new_table() -> np.ndarray:
    """Return a table that is large enough for any call of `permutation_p`."""
    return np.empty((MOST_SCORES // 2 + 1, MOST_SCORES // 2 * TOP_SCORE + 1))


@shared
def permutation_p(scores: np.ndarray, size: int, total: int, table: np.ndarray) -> float:
    """Return the share of all choices of `size` scores whose sum lies at least as far from the mean sum as `total`.

    The scores are in rising order, and `size` is at most half of them. `table[k, s]` counts the ways to choose k with
    the sum s. Of the first i scores, k have a sum between that of the first k and that of the last k.
    """
    count = len(scores)
    for chosen in range(size + 1):
        for value in range(chosen * TOP_SCORE + 1):
            table[chosen, value] = chosen == 0
    for done in range(count):
        score, least, most = wide(scores[done]), 0, 0
        for i in range(min(done, size - 1)):
            least, most = least + scores[i], most + scores[done - 1 - i]
        for chosen in range(min(done, size - 1), max(size - count + done, 0) - 1, -1):
            source, target = table[chosen], table[chosen + 1]
            for value in range(most + 1 - least):
                target[unsigned(least + value + score)] += source[unsigned(least + value)]
            if chosen:
                least, most = least - scores[chosen - 1], most - scores[done - chosen]
    whole = 0
    for score in scores:
        whole += score
    ways = as_far = 0.0
    for value in range(size * TOP_SCORE + 1):
        ways += table[size, value]
        as_far += table[size, value] * (abs(value * count - whole * size) >= abs(total * count - whole * size))
    return as_far / ways
