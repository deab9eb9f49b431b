"""Draw random numbers as pure functions of a key, so that no result depends on the order of work. Twin: `draws.cu`.

The seed and a tree's number give the tree's key, which gives a key for its rows and one for its root. A node's key
gives its children's keys and the order in which it tries the features.
"""

import numpy as np

from tapwood.runtime.jit import shared

ROWS_KEY = 0
"""The index at which a tree's key gives the key that draws its rows."""
ROOT_KEY = 1
"""The index at which a tree's key gives its root's key."""
LEFT_KEY = 0
"""The index at which a node's key gives its left child's key."""
RIGHT_KEY = 1
"""The index at which a node's key gives its right child's key."""
FEATURES_KEY = 2
"""The index at which a node's key gives the key that orders its features."""
FEISTEL_ROUNDS = 4
"""The number of rounds in the Feistel network of `shuffled`."""


@shared
def draw(key: np.uint64, index: int | np.uint64) -> np.uint64:
    """Return the `index`-th output of SplitMix64 (Steele, Lea and Flood 2014) seeded with `key`."""
    bits = np.uint64(key) + (np.uint64(index) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@shared
def tree_key(seed: np.uint64, tree: int) -> np.uint64:
    return draw(draw(seed, 0), tree)


@shared
def shuffled(key: np.uint64, index: int, size: int) -> int:
    """Return the `index`-th item of a random permutation of `range(size)`, without computing the others.

    A Feistel network permutes the next power of four, and is applied until it lands within `size` (cycle walking; Black
    and Rogaway 2002). A last rotation makes each item equally likely at each place, however small `size` is.
    """
    half = np.uint64(1)
    while np.uint64(1) << (half + half) < np.uint64(size):
        half += np.uint64(1)
    mask = (np.uint64(1) << half) - np.uint64(1)
    item = np.uint64(index)
    while True:
        for step in range(FEISTEL_ROUNDS):
            high, low = item >> half, item & mask
            item = (low << half) | ((high ^ draw(key, low * np.uint64(FEISTEL_ROUNDS) + np.uint64(step))) & mask)
        if item < np.uint64(size):
            return np.int64((item + (key >> np.uint64(1))) % np.uint64(size))  # type: ignore[return-value]


@shared
def drawn_row(key: np.uint64, index: int, n_rows: int, replace: bool) -> int:
    """Return the row that a tree's `index`-th draw takes, with or without replacement."""
    if replace:
        return np.int64(draw(key, index) % np.uint64(n_rows))  # type: ignore[return-value]
    return shuffled(key, index, n_rows)
