"""Draw random numbers as functions of a key and a counter.

Nothing here has state, so a draw depends on what it is for (a position, a fragment, a cycle) and never on the order
of work. That is why results are the same for any thread count and any region. The functions take scalars inside
kernels, and arrays outside them.
"""

import hashlib
from typing import Any

import numpy as np

from tapwood.runtime.jit import shared

_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
"""The three large constants of SplitMix64 (Steele et al. 2014)."""
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
"""The shifts of its finaliser, in bits."""
_BEYOND_DOUBLE = np.uint64(64 - 52)
"""The bits of a 64-bit draw that are dropped, so that the rest fit a double's fraction."""


def root_key(seed: int, *purpose: str) -> np.uint64:
    """Return the key of the stream of draws that a seed and some words name."""
    return np.uint64(int.from_bytes(hashlib.sha256(repr((int(seed), purpose)).encode()).digest()[:8], "little"))


@shared
def mix(key: Any, counter: Any) -> Any:
    """Return 64 random bits, by the finaliser of SplitMix64. They can serve as a further key."""
    bits = (key + np.uint64(counter)) * _MULTIPLIERS[0]
    bits = (bits ^ bits >> _SHIFTS[0]) * _MULTIPLIERS[1]
    bits = (bits ^ bits >> _SHIFTS[1]) * _MULTIPLIERS[2]
    return bits ^ bits >> _SHIFTS[2]


@shared
def uniform(key: Any, counter: Any) -> Any:
    """Return a uniform draw strictly between 0 and 1."""
    return (np.int64(mix(key, counter) >> _BEYOND_DOUBLE) + 0.5) * 2.0**-52


def exponential(key: Any, counter: Any) -> np.ndarray:
    """Return exponential draws with a mean of 1."""
    return -np.log(uniform(key, counter))


def logistic(key: Any, counter: Any) -> np.ndarray:
    """Return logistic draws, which are bell-shaped, with a mean of 0 and a standard deviation of 1."""
    draws = uniform(key, counter)
    return np.log(draws / (1 - draws)) * (np.sqrt(3) / np.pi)


def by_tile(key: np.uint64, start: int, end: int, size: int) -> np.ndarray:
    """Return a uniform draw for each position of the range, constant over each tile of `size` bases."""
    draws = uniform(key, np.arange(start // size, end // size + 1))
    return np.repeat(draws.astype(np.float32), size)[start % size :][: end - start]
