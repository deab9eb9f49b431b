"""Bases as small integers."""

import numpy as np

from tapwood.runtime.jit import kernel, shared

A, C, G, T, N = range(5)
LETTERS = "ACGTN"
DELETED = len(LETTERS)
"""In a genotype, in place of a base that the chromosome lacks. It is written as `*`."""

_CODES = np.full(256, N, np.uint8)
_CODES[list(b"ACGTacgt")] = [A, C, G, T] * 2


def encode(letters: str) -> np.ndarray:
    """Base codes for a sequence in either case. Every other letter becomes N."""
    return _CODES[np.frombuffer(letters.encode("ascii", "replace"), np.uint8)]


@kernel
def encode_into(text: np.ndarray, codes: np.ndarray) -> None:
    """The same from bytes, without the GIL."""
    for i in range(len(text)):
        codes[i] = _CODES[text[i]]


def decode(codes: np.ndarray) -> str:
    """The letters of base codes."""
    return np.frombuffer(LETTERS.encode(), np.uint8)[codes].tobytes().decode()


@shared
def transition(base: int) -> int:
    """Return the other purine, or the other pyrimidine."""
    return base ^ 2
