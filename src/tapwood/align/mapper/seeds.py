"""Choose and hash seeds in three letters, with C as T, so that methylation cannot change them.

A seed starts at each open syncmer (Edgar 2021): a 20-mer whose middle 16-mer has the least hash of its five. That takes
a fifth of the positions, and the same ones in a read as in the reference. Twenty bases in three letters occur by
chance some twenty times in a human genome, and 100,000 times in an Alu. So a seed's key also has a few bits of hash
for each of three longer spans. In a sorted table, those narrow a crowded seed to the places that share more bases.
"""

import numpy as np

from tapwood.align.planes import Bases, bases_at, shifted, word_of
from tapwood.runtime.bits import WORD, low_bits, mixed, shift_right
from tapwood.runtime.jit import shared, wide

SPANS = np.array([20, 28, 44, 76])
"""The number of bases that a seed covers at each level."""
LEVELS = len(SPANS)
SEED = int(SPANS[0])
"""The length of the shortest seed."""
POSITION_BITS = 34
"""The lowest bits of an entry of the index hold a position in the text. The others hold its check."""
CHECK_BITS = 63 - POSITION_BITS
"""A check is the part of a seed's key that its bucket does not give."""
UNCHECKED = np.array([22, 14, 7, 0])
"""The number of a check's lowest bits that belong to longer spans than each level's."""
_CORE = 16
"""The length of the s-mers whose hashes choose the syncmers."""
_CORE_MIXER = 0x9E3779B1
_CORE_SALT = 0x5BD1E995  # Without it poly-A, whose code is 0, would have the least hash of all.


@shared
def _three_letters(bases: Bases, count: int) -> int:
    """Return a code for the first `count` bases, up to 32, in which C and T are alike."""
    return bases.low & low_bits(count) | (bases.high & ~bases.low & low_bits(count)) << count


@shared
def _core_hash(one: Bases, following: Bases, offset: int) -> int:
    """Return the hash of the s-mer that starts `offset` bases, from 0 to 63, into two words."""
    return (_three_letters(shifted(one, following, offset), _CORE) ^ _CORE_SALT) * _CORE_MIXER & 0xFFFFFFFF


@shared
def syncmers(planes: np.ndarray, word: int, count: int) -> int:
    """Return a bit for each of a word's first `count` positions, which is set if a syncmer starts there.

    The sequence must have two more words. A repeat with a unit of one or two bases has no syncmers.
    """
    one, following, found = word_of(planes, word), word_of(planes, word + 1), wide(0)
    first, second = _core_hash(one, following, 0), _core_hash(one, following, 1)
    middle, fourth = _core_hash(one, following, 2), _core_hash(one, following, 3)
    one, following = shifted(one, following, 4), shifted(following, word_of(planes, word + 2), 4)
    for offset in range(min(count, WORD)):
        last = _core_hash(one, following, offset)
        found |= wide((middle < min(first, second)) & (middle <= min(fourth, last))) << offset
        first, second, middle, fourth = second, middle, fourth, last
    return found


@shared
def seed_hash(bases: Bases) -> int:
    """Return the hash of the shortest seed at the start of some bases. Its highest bits choose the seed's bucket."""
    return mixed(_three_letters(bases, SEED) + 1)


@shared
def bucket_of(hashed: int, bucket_bits: int) -> int:
    return shift_right(hashed, WORD - bucket_bits)


@shared
def check_of(planes: np.ndarray, position: int, level: int) -> int:
    """Return the bits that a level adds to the check of the seed at a position, in their place."""
    first = SPANS[level - 1] if level else 0
    above = UNCHECKED[level - 1] if level else CHECK_BITS
    hashed = mixed(_three_letters(bases_at(planes, position + first), SPANS[level] - first) + 1)
    return (hashed & low_bits(above - UNCHECKED[level])) << UNCHECKED[level]
