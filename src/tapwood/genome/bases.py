"""Bases, strands and allele classes as small integers."""

import numpy as np

from tapwood.jit import kernel, shared

A, C, G, T, N = range(5)
LETTERS = "ACGTN"

OT, OB = range(2)
"""The original top and bottom strands. Methylation shows as C>T on OT and as G>A on OB."""

CPG, DENOVO, OTHER = range(3)
CLASS_NAMES = ("cpg", "denovo", "other")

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
def kept_base(strand: int) -> int:
    """The base that conversion acts on in fragments of a strand."""
    return C if strand == OT else G


@shared
def turned_base(strand: int) -> int:
    """What conversion makes of it."""
    return T if strand == OT else A


@shared
def allele_class(before: int, ref: int, after: int, alt: int) -> int:
    """The class of an SNV, and so the forest that scores it, from the reference base and its two neighbours."""
    if (ref == C and after == G and alt == T) or (ref == G and before == C and alt == A):
        return CPG
    if (alt == C and after == G) or (alt == G and before == C):
        return DENOVO
    return OTHER
