"""Find each read's best places without gaps, from its seeds.

The work is capped, and what the cap may have hidden is noted for the MAPQ. A place that was not found must differ from
the read within every seed whose hits were all checked. So it has at least as many further mismatches as there are such
seeds that do not overlap.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.mapper.index import SeedIndex
from tapwood.align.mapper.places import (
    FOUND,
    LUCK_BITS,
    MISMATCH,
    NO_SCORE,
    SLOTS,
    Molecules,
    best_run,
    best_score,
    luck,
    put_place,
    words_of,
)
from tapwood.align.mapper.seeds import (
    LEVELS,
    POSITION_BITS,
    SEED,
    SPANS,
    UNCHECKED,
    bucket_of,
    check_of,
    seed_hash,
    syncmers,
)
from tapwood.align.planes import PLANES, bases_at, mismatches, word_of
from tapwood.runtime.backend import Share, step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits, lowest_one, shift_right
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.prefetch import AHEAD, prefetch
from tapwood.runtime.scratch import stack_zeros
from tapwood.runtime.search import count_below

_MOST_SEEDS = 64
"""The most seeds of a read. Those of a read with over about 300 bases are spaced out."""
_FEW = 32
"""A seed with more hits than this is lengthened. If it still has more, it is crowded."""
_CROWDED_HITS = 400
"""The most hits of crowded seeds that are checked for a read."""
_SURE_SEEDS = 3
"""Crowded seeds are left alone once this many others, which do not overlap, have been checked."""
_STREAK = 6
_LEAST_STREAKS = 18
"""A hit is scored only if this many of the read's bases begin `_STREAK` matches in a row. A bare seed has 15."""
_RECENT = 64
"""The size of the table of diagonals that were checked last, which spares checking most of them twice."""

_SEED = np.dtype([("first", "i8"), ("hits", "i4"), ("offset", "i2"), ("span", "u1"), ("is_done", "u1")], align=True)
"""A seed of a read: its first entry in the index, the number of its entries, and the bases that it covers."""
_new_seeds = stack_zeros(_MOST_SEEDS, _SEED)
_new_recent = stack_zeros(_RECENT, np.dtype("i8"))


class _Search(NamedTuple):
    """One read, and what is being found for it."""

    planes: np.ndarray
    row: np.void
    slots: np.ndarray
    recent: np.ndarray


@step
def find_places(share: Share, molecules: Molecules, text: np.ndarray, index: SeedIndex, places: np.ndarray) -> None:
    """Fill each read's `places`, and set its `unseen`."""
    for read in range(share.first, share.end):
        row, planes, room = molecules.rows[read], molecules.planes[words_of(molecules, read)], _new_seeds()
        row["places"], row["unseen"] = 0, NO_SCORE
        search = _Search(planes, row, places[SLOTS * read : SLOTS * read + FOUND], _new_recent())
        seeds = room[: _list_seeds(planes, wide(row["length"]), index, room)]
        is_narrowed = False
        for number in range(len(seeds)):
            is_narrowed |= _look_up(planes, wide(row["length"]), index, seeds[number])
            _prefetch_hit(text, index, seeds[number], wide(0), wide(row["length"]))
        budget, number = wide(_CROWDED_HITS), wide(0)
        while number < len(seeds) or (budget and is_narrowed and _count_apart(seeds) < _SURE_SEEDS):
            seed = seeds[number if number < len(seeds) else _rarest_left(seeds)]
            hits = wide(seed["hits"])
            if number < len(seeds):
                wanted, number = hits * (hits <= _FEW), number + 1
            elif seed["is_done"]:
                break
            else:
                wanted = min(hits, budget)
                budget -= wanted
            _check_hits(search, text, index, seed, wanted)
        if is_narrowed:
            unseen = best_score(search.slots[: row["places"]]) - (1 + MISMATCH) * _count_apart(seeds)
            row["unseen"] = max(wide(row["unseen"]), unseen)


@shared
def _list_seeds(planes: np.ndarray, length: int, index: SeedIndex, seeds: np.ndarray) -> int:
    """Give each of a read's seeds its offset and the entries of its bucket. Return their number."""
    count, earliest, starts = wide(0), wide(0), length - SEED + 1
    for word in range(-(-starts // WORD)):
        found = syncmers(planes, word, starts - (word << WORD_SHIFT))
        while found:
            offset, found = (word << WORD_SHIFT) + lowest_one(found), found & found - 1
            if offset >= earliest and count < _MOST_SEEDS:
                bucket = bucket_of(seed_hash(bases_at(planes, offset)), index.bucket_bits)
                prefetch(index.buckets, bucket, bucket + 1)
                seeds[count]["offset"], seeds[count]["first"] = offset, bucket
                count, earliest = count + 1, offset + length // _MOST_SEEDS
    for number in range(count):
        seed = seeds[number]
        first, end = wide(index.buckets[seed["first"]]), wide(index.buckets[seed["first"] + 1])
        prefetch(index.entries, first, min(end, first + 2 * AHEAD))
        seed["first"], seed["hits"] = first, end - first
    return count


@shared
def _look_up(planes: np.ndarray, length: int, index: SeedIndex, seed: np.void) -> bool:
    """Narrow a seed from its bucket to its hits, at the first level that has few. Return whether the shortest has more.

    A level without any hit is not taken: the read has an error there, and its place is among the shorter seed's hits.
    """
    check, offset, is_crowded = wide(0), wide(seed["offset"]), False
    for level in range(LEVELS):
        if offset + SPANS[level] > length:
            break
        check |= check_of(planes, offset, level)
        entries = index.entries[seed["first"] : seed["first"] + seed["hits"]]
        below = count_below(entries, check << POSITION_BITS)
        hits = count_below(entries[below:], check << POSITION_BITS | low_bits(POSITION_BITS + UNCHECKED[level]))
        if level and not hits:
            break
        seed["first"], seed["hits"], seed["span"] = seed["first"] + below, hits, SPANS[level]
        if hits <= _FEW:
            break
        is_crowded = True
    return is_crowded


@shared
def _count_apart(seeds: np.ndarray) -> int:
    """Return the greatest number of seeds, all of whose hits were checked, that do not overlap."""
    count, limit = wide(0), wide(1 << 30)
    for number in range(len(seeds) - 1, -1, -1):
        seed = seeds[number]
        if seed["is_done"] and seed["hits"] and seed["offset"] + seed["span"] <= limit:
            count, limit = count + 1, wide(seed["offset"])
    return count


@shared
def _rarest_left(seeds: np.ndarray) -> int:
    """Return the number of the seed with the fewest hits among those that are not done, or 0 if all are."""
    rarest = wide(0)
    for number in range(len(seeds)):
        if not seeds[number]["is_done"] and (seeds[rarest]["is_done"] or seeds[number]["hits"] < seeds[rarest]["hits"]):
            rarest = number
    return rarest


@shared
def _diagonal_of(index: SeedIndex, seed: np.void, hit: int) -> int:
    return (index.entries[unsigned(seed["first"] + hit)] & low_bits(POSITION_BITS)) - seed["offset"]


@shared
def _prefetch_hit(text: np.ndarray, index: SeedIndex, seed: np.void, hit: int, length: int) -> None:
    if hit < seed["hits"]:
        word = _diagonal_of(index, seed, hit) >> WORD_SHIFT
        prefetch(text, PLANES * word, PLANES * (word + (length >> WORD_SHIFT) + 1))


@shared
def _check_hits(search: _Search, text: np.ndarray, index: SeedIndex, seed: np.void, wanted: int) -> None:
    """Check `wanted` of a seed's hits. If that is not all, the fragment's name decides which."""
    length, hits = wide(search.row["length"]), wide(seed["hits"])
    first = luck(search.row, wide(0)) % hits if 0 < wanted < hits else 0
    for number in range(-min(AHEAD, wanted), wanted):
        hit, ahead = first + number, first + number + min(AHEAD, wanted)
        _prefetch_hit(text, index, seed, ahead - hits * (ahead >= hits and first > 0), length)
        if number < 0:
            continue
        diagonal = _diagonal_of(index, seed, hit - hits * (hit >= hits))
        if search.recent[diagonal & _RECENT - 1] != diagonal:
            search.recent[diagonal & _RECENT - 1] = diagonal
            if _count_streaks(search.planes, length, text, diagonal) >= min(_LEAST_STREAKS, length // 2):
                _offer(search, text, diagonal)
    seed["is_done"] = wanted == hits


@shared
def _count_streaks(read: np.ndarray, length: int, text: np.ndarray, diagonal: int) -> int:
    """Return how many of a read's bases end `_STREAK` matches in a row. That is much quicker than a score."""
    count = before = wide(0)
    for word in range(-(-length // WORD)):
        same = ~mismatches(word_of(read, word), bases_at(text, diagonal + (word << WORD_SHIFT)))
        streaks = same = same & low_bits(length - (word << WORD_SHIFT))
        for back in range(1, _STREAK):
            streaks &= same << back | shift_right(before, WORD - back)
        count, before = count + count_ones(streaks), same
    return count


@shared
def _offer(search: _Search, text: np.ndarray, diagonal: int) -> None:
    """Keep a place if it is new, and among the read's best so far. The best of those that are dropped is `unseen`."""
    row, slots = search.row, search.slots
    run, count = best_run(search.planes, wide(row["length"]), text, diagonal), wide(row["places"])
    if run.score < row["unseen"]:
        return
    worst, least = count, wide(run.score << LUCK_BITS | luck(row, diagonal))
    for slot in range(count):
        if slots[slot]["diagonal"] == diagonal:
            return
        if count == FOUND and slots[slot]["score"] <= least >> LUCK_BITS:
            rank = wide(slots[slot]["score"]) << LUCK_BITS | luck(row, slots[slot]["diagonal"])
            worst, least = (slot, rank) if rank < least else (worst, least)
    if count == FOUND:
        row["unseen"] = max(wide(row["unseen"]), least >> LUCK_BITS)
    if worst < FOUND:
        put_place(slots[worst], diagonal, run)
        row["places"] = max(count, worst + 1)
