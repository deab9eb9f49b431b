"""Weigh a read's place against the chance that the read is not from the reference at all.

In three letters, a random read finds some 30 matching bases in a human genome, and more where it is rich in T, which
matches C too. So what counts is not a place's score, but the information in the bases that match.
"""

import numpy as np

from tapwood.align.mapper.pairing import PARTS, PRIMARY
from tapwood.align.mapper.places import Molecules, aligned_score, words_of
from tapwood.align.planes import word_of
from tapwood.runtime.backend import Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits
from tapwood.runtime.jit import shared, wide

# These are how unlikely each base of a read is to match by chance where 41% are G or C, in tenths of a Phred.
_T = 30
_A = 53
_C_OR_G = 69
_LOST_POINT = 45
"""What each point that mismatches and gaps cost takes from that, likewise."""
_BESIDE_MATE = 300
"""The places that a read may have beside its mate are about 1,000, which is this in tenths of a Phred."""
_CLIPPED = 350
"""A clipped alignment may begin at any of about 100 bases of the read, and only 1 in 30 true ones is clipped."""
_LEAST = 200
"""A place that chance would give a random read more often than once in 100 times is dropped."""


@step
def doubt_short_matches(share: Share, molecules: Molecules, positions: int, choices: np.ndarray) -> None:
    """Cap each MAPQ by the odds against chance, and unmap a read for which those are low.

    `positions` is the number of the text's positions, in tenths of a Phred.
    """
    mates = molecules.mates
    for fragment in range(share.first, share.end):
        first, last = PARTS * mates * fragment, PARTS * (mates * fragment + mates - 1)
        one, other = _information(molecules, choices, first), _information(molecules, choices, last)
        size, bases = wide(choices[first]["insert"]), molecules.rows[last // PARTS]["length"]
        # The less telling mate adds only as much of itself as the other does not overlap.
        apart = min(max(size - max(molecules.rows[first // PARTS]["length"], bases), 0), bases)
        together = max(one, other) + max(min(one, other) * apart // bases - _BESIDE_MATE, 0)
        for number in range(first, last + PARTS):
            choice, own = choices[number], _information(molecules, choices, number)
            is_primary = number % PARTS == PRIMARY
            odds = min(together - positions, own - _BESIDE_MATE) if size and is_primary else own - positions
            choice["mapq"] = max(min(wide(choice["mapq"]), odds // 10), 0)
            if odds < _LEAST or not choices[number - number % PARTS]["is_mapped"]:
                choice["is_mapped"] = choice["mapq"] = 0
                if is_primary:
                    choices[first]["insert"] = choices[last]["insert"] = 0


@shared
def _information(molecules: Molecules, choices: np.ndarray, number: int) -> int:
    """Return how unlikely a choice's alignment is at one random position, in tenths of a Phred."""
    place, planes = choices[number]["place"], molecules.planes[words_of(molecules, number // PARTS)]
    length, first, end = wide(molecules.rows[number // PARTS]["length"]), wide(place["first"]), wide(place["end"])
    if not choices[number]["is_mapped"]:
        return wide(0)
    total = -_LOST_POINT * (end - first - aligned_score(place, length)) - _CLIPPED * (end - first < length)
    for word in range(-(-end // WORD)):
        bases = word_of(planes, word)
        aligned = low_bits(end - (word << WORD_SHIFT)) & ~low_bits(first - (word << WORD_SHIFT))
        total += _T * count_ones(aligned & bases.low & bases.high) + _A * count_ones(
            aligned & ~(bases.low | bases.high)
        )
        total += _C_OR_G * count_ones(aligned & (bases.low ^ bases.high))
    return total
