"""Encode bases as small integers: A, C, G, T and N are 0 to 4."""

import numpy as np

from tapwood.runtime.jit import kernel, shared

A, C, G, T, N = range(5)
LETTERS = "ACGTN"
"""The letter of each base code."""
DELETED = len(LETTERS)
"""The code that stands in a genotype for a base that the chromosome lacks. It is written as `*`."""

CODES = np.full(256, N, np.uint8)
"""The base code of each byte."""
CODES[list(b"ACGTacgt")] = [A, C, G, T] * 2
SPELT_CODES = CODES.copy()
"""The same, but a letter other than A, C, G, T and N, such as an IUPAC code, is the byte of its capital."""
SPELT_CODES[list(b"BDEFHIJKLMOPQRSUVWXYZbdefhijklmopqrsuvwxyz")] = list(b"BDEFHIJKLMOPQRSUVWXYZ") * 2


def encode(letters: str) -> np.ndarray:
    """Return the uint8 base codes of a sequence in upper or lower case. Any letter but A, C, G and T becomes N."""
    return CODES[np.frombuffer(letters.encode("ascii", "replace"), np.uint8)]


@kernel
def encode_into(text: np.ndarray, table: np.ndarray, codes: np.ndarray) -> None:
    """Write the code that `table` has for each byte of `text` into `codes`, without the GIL."""
    for i in range(len(text)):
        codes[i] = table[text[i]]


def decode(codes: np.ndarray) -> str:
    """Return base codes as a string of upper-case letters."""
    return np.frombuffer(LETTERS.encode(), np.uint8)[codes].tobytes().decode()


@shared
def transition(base: int) -> int:
    """Return the other purine, or the other pyrimidine."""
    return base ^ 2
