"""Define the reads that are being aligned, the places that are found for them, and how a place is scored.

Scores are those of BWA-MEM (Li 2013), except that a long gap and a mismatch at a base of poor quality cost less. A
place's score includes the cost of its clipped ends.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.planes import PLANES, bases_at, mismatches, voids, word_of
from tapwood.runtime.bits import WORD, WORD_SHIFT, low_bits, lowest_one, mixed
from tapwood.runtime.jit import shared, wide

MISMATCH = 4
"""The cost of a mismatch. A match scores 1."""
POOR_MISMATCH = 1
"""The cost of a mismatch at a base of poor quality, or at an N of the reference."""
GAP_OPENING = 7
"""A gap of one base costs this much. Each further base costs a half, so a long indel beats a paralog's mismatches."""
CLIP = 5
"""The cost of leaving an end of the read unaligned."""
NO_SCORE = -1000
"""A score below that of any place."""
_LEAST_SCORE = 30
"""The least score of the aligned part of a read that counts as mapped, unless the read is too short for that."""

FOUND = 16
"""The most places that seeds give a read."""
SLOTS = 2 * FOUND
"""The room for a read's places. Those past `FOUND` are for what is found beside each of its mate's."""
SMOOTH, ROUGH, EXAMINED, GAPPED = range(4)
"""The states of a place. A gap can improve only a rough one. Once that is tried, it is in one of the last two."""
PLACE = np.dtype(
    [
        ("diagonal", "i8"),  # where in the text the read's first base would lie, were there no gaps
        ("score", "i2"),
        ("first", "i2"),  # the offset in the read of the first aligned base
        ("end", "i2"),  # the offset after the last
        ("rival", "i2"),  # of a rescued read, the score of the second best place beside that mate
        ("first_shift", "i1"),  # how far from `diagonal` the alignment begins
        ("end_shift", "i1"),  # how far from it the alignment ends
        ("low", "i1"),  # the least shift of the band in which gaps were sought
        ("high", "i1"),  # the greatest
        ("state", "u1"),
        ("is_rescued", "u1"),
    ],
    align=True,
)
"""One place at which a read may lie."""
MOLECULE_READ = np.dtype(
    [
        ("hash", "i8"),  # of the fragment's name, which breaks ties
        ("length", "i2"),
        ("unseen", "i2"),  # the best score that a place which was not found might have
        ("places", "i1"),  # the number of its places
        ("is_sought", "i1"),  # 0 if it gets no seeds, since its fragment is plainly of the other direction
        ("is_copy", "i1"),  # 1 if it is of the copied strand, and so has been reverse-complemented
        ("is_told", "i1"),  # 1 if its fragment's bases tell which strand that is, and its records are to say so
    ],
    align=True,
)
"""What is known of one read."""


class Molecules(NamedTuple):
    """A batch of fragments, each as its converted strand. Read m of fragment f is number `f * mates + m`."""

    rows: np.ndarray
    """A `MOLECULE_READ` for each read."""
    planes: np.ndarray
    """Each read's bases, in `words` words of each plane."""
    words: int
    mates: int


class Run(NamedTuple):
    """The best stretch of a read along one diagonal, from offset `first` up to `end`."""

    score: int
    first: int
    end: int
    is_rough: bool
    """Whether it is clipped, or has mismatches so close together that a gap would cost less."""


@shared
def words_of(molecules: Molecules, read: int) -> slice:
    """Return where a read lies in `molecules.planes`."""
    return slice(PLANES * molecules.words * read, PLANES * molecules.words * (read + 1))


@shared
def slots_of(molecules: Molecules, read: int) -> slice:
    """Return where a read's places lie among those of its batch."""
    return slice(SLOTS * read, SLOTS * read + molecules.rows[read]["places"])


@shared
def best_run(read: np.ndarray, length: int, text: np.ndarray, diagonal: int) -> Run:
    """Return the stretch that scores best without gaps. Its cost grows with the mismatches, not with the bases."""
    best, best_first, best_end = wide(NO_SCORE), wide(0), wide(0)
    score = first = at = peak = deepest = wide(0)
    for word in range(-(-length // WORD)):
        own, theirs = word_of(read, word), bases_at(text, diagonal + (word << WORD_SHIFT))
        left = mismatches(own, theirs) & low_bits(length - (word << WORD_SHIFT))
        while left:
            bit, left = lowest_one(left), left & left - 1
            offset = (word << WORD_SHIFT) + bit
            score += offset - at
            if score - CLIP > best:
                best, best_first, best_end = score - CLIP, first, offset
            peak, at = max(peak, score), offset + 1
            score -= POOR_MISMATCH if (own.marked | theirs.marked) >> bit & 1 else MISMATCH
            deepest = max(deepest, peak - score)
            if score < -CLIP or voids(theirs) >> bit & 1:
                score, first = wide(-CLIP), at
    if score + length - at >= best:
        best, best_first, best_end = score + length - at, first, length
    return Run(best, best_first, best_end, deepest >= GAP_OPENING - 1 or best_end - best_first < length)


@shared
def put_place(place: np.void, diagonal: int, run: Run) -> None:
    place["diagonal"], place["score"], place["first"], place["end"] = diagonal, run.score, run.first, run.end
    place["first_shift"] = place["end_shift"] = place["low"] = place["high"] = 0
    place["rival"], place["state"], place["is_rescued"] = NO_SCORE, ROUGH if run.is_rough else SMOOTH, 0


@shared
def clip_cost(first: int, end: int, length: int) -> int:
    return CLIP * (wide(first > 0) + wide(end < length))


@shared
def aligned_score(place: np.void, length: int) -> int:
    """Return a place's score without the cost of its clipped ends."""
    return wide(place["score"]) + clip_cost(place["first"], place["end"], length)


@shared
def is_enough(place: np.void, length: int) -> bool:
    """Return whether a place fits well enough for the read to count as mapped there."""
    return aligned_score(place, length) >= min(_LEAST_SCORE, max(length - 1 - MISMATCH, length * 3 // 4 + 1))


@shared
def best_score(places: np.ndarray) -> int:
    best = wide(NO_SCORE)
    for slot in range(len(places)):
        best = max(best, wide(places[slot]["score"]))
    return best


@shared
def is_same_place(one: np.void, other: np.void) -> bool:
    """Return whether two places are one alignment, or parts of one: they begin or end on a common diagonal."""
    apart = one["diagonal"] - other["diagonal"]
    at_first, at_end = apart + one["first_shift"], apart + one["end_shift"]
    return bool(at_first == other["first_shift"] or at_end == other["end_shift"])


@shared
def luck(row: np.void, diagonal: int) -> int:
    """Return a random number from 0 to 2**40 for a read at a place. Of places that tie, the luckiest is taken."""
    return mixed(row["hash"] ^ diagonal) & low_bits(LUCK_BITS)


LUCK_BITS = 40
"""A score, shifted left by this, can be added to a place's luck."""
