"""A cell is what one fragment shows at one reference position, in 16 bits."""

import numpy as np

from tapwood.genome.bases import OB, OT, A, C, G, N, T
from tapwood.jit import shared

# A cell is 0 where the fragment shows nothing, POOR or DELETED, or else a base with its quality and flags.
POOR, DELETED = 1, 2
BASE_BITS, QUALITY_SHIFT, TOP_QUALITY = 3, 2, 127
MASKED, FROM_SECOND, AGREED, DISPUTED, DIFFERS, HAS_BASE = (1 << bit for bit in range(9, 15))
"""`DIFFERS` marks a base that is not the reference's. Few do, so loops look for them four cells at a time."""

WORD = 4
"""Cells in 64 bits."""
DIFFERS_IN_WORD = DIFFERS * 0x0001_0001_0001_0001

EXPECTED, MISMATCH, WRONG_STRAND = range(3)


@shared
def base_of(cell: int) -> int:
    return cell & BASE_BITS if cell & HAS_BASE else N


@shared
def quality_of(cell: int) -> int:
    return cell >> QUALITY_SHIFT & TOP_QUALITY


@shared
def merge(first: int, second: int) -> int:
    """The better of two mates' cells, read 1's on a tie. A base is unmasked if either mate shows it unmasked."""
    if not first & second & HAS_BASE:
        return max(first, second)
    best = second if quality_of(second) > quality_of(first) else first
    if (first ^ second) & BASE_BITS:
        return best | DISPUTED
    return best & ~MASKED | first & second & MASKED | AGREED


@shared
def difference(bases: np.ndarray, at: int, strand: int, base: int) -> int:
    """What it says about a read that it shows `base` at index `at` of the reference."""
    ref = bases[at]
    if base == ref or ref == N:
        return EXPECTED
    if ref == C and base == T and bases[at + 1] == G:
        return EXPECTED if strand == OT else WRONG_STRAND
    if ref == G and base == A and bases[at - 1] == C:
        return EXPECTED if strand == OB else WRONG_STRAND
    return MISMATCH
