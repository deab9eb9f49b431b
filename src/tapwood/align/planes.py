"""Hold bases as bit planes, so that 64 of them are compared in a few instructions.

A sequence is an int64 vector with `PLANES` words for each 64 bases, the first base in the lowest bit. Two of the words
hold the two bits of the bases' codes. Conversion keeps the low bit, which tells a pyrimidine from a purine.
"""

from typing import NamedTuple

import numpy as np

from tapwood.runtime.bits import WORD, WORD_SHIFT, funnel
from tapwood.runtime.jit import shared, unsigned

PLANES = 3
"""The number of words for each 64 bases."""


class Bases(NamedTuple):
    """The planes of 64 consecutive bases."""

    low: int
    high: int
    marked: int
    """In a read this marks the bases of poor quality. In the reference it marks each N, and the void between contigs.

    There the high bit is clear for an N and set for the void, which no alignment may enter.
    """


@shared
def word_of(planes: np.ndarray, word: int) -> Bases:
    """Return the bases from number `64 * word` on."""
    at = unsigned(PLANES * word)
    return Bases(planes[at], planes[at + unsigned(1)], planes[at + unsigned(2)])


@shared
def put_word(planes: np.ndarray, word: int, bases: Bases) -> None:
    planes[PLANES * word], planes[PLANES * word + 1], planes[PLANES * word + 2] = bases


@shared
def shifted(one: Bases, following: Bases, count: int) -> Bases:
    """Return the bases that begin `count`, from 0 to 63, into two consecutive words."""
    return Bases(
        funnel(one.low, following.low, count),
        funnel(one.high, following.high, count),
        funnel(one.marked, following.marked, count),
    )


@shared
def bases_at(planes: np.ndarray, position: int) -> Bases:
    """Return the 64 bases from any position on. The sequence must have a word to spare after that position's."""
    word = position >> WORD_SHIFT
    return shifted(word_of(planes, word), word_of(planes, word + 1), position & WORD - 1)


@shared
def mismatches(read: Bases, text: Bases) -> int:
    """Return a bit for each base that differs. A read's T may stand for the text's C, but its C never for a T."""
    return (read.low ^ text.low) | (read.high ^ text.high) & ~(read.low & read.high) | text.marked


@shared
def voids(text: Bases) -> int:
    """Return a bit for each position that lies between contigs."""
    return text.marked & text.high
