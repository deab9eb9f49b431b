"""Find each read's best places without gaps, from its seeds.

The work is capped, and what the cap may have hidden is noted for the MAPQ. A place that was not found must differ from
the read within every seed whose hits were all checked. So it has at least as many further mismatches as there are such
seeds that do not overlap.

A read in a repeat has a hundred times as many hits as another. So on the GPU a whole warp scores each read's hits, and
the steps that give a read one thread put like reads side by side.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.mapper.index import SeedIndex
from tapwood.align.mapper.places import (
    FOUND,
    LUCK_BITS,
    MISMATCH,
    NO_SCORE,
    PLACE,
    SLOTS,
    Molecules,
    best_run,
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
from tapwood.runtime.backend import Array, Backend, Share, add_to, step, team_step
from tapwood.runtime.bits import WORD, WORD_SHIFT, count_ones, low_bits, lowest_one, shift_right
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.prefetch import AHEAD, prefetch
from tapwood.runtime.scratch import stack_zeros
from tapwood.runtime.search import count_below

_MOST_SEEDS = 64
"""The most seeds of a read. Those of a read with over about 300 bases are spaced out."""
_CLOSEST = 3
"""A read's seeds start at least this many bases apart, as syncmers do unless their hashes tie."""
_FEW = 32
"""A seed with more hits than this is lengthened. If it still has more, it is crowded."""
_CROWDED_HITS = 400
"""The most hits of crowded seeds that are checked for a read."""
_SURE_SEEDS = 3
"""Crowded seeds are left alone once this many others, which do not overlap, have been checked."""
_STREAK = 6
_LEAST_STREAKS = 18
"""A hit is scored only if this many of the read's bases begin `_STREAK` matches in a row. A bare seed has 15."""
_AHEAD = 12
"""The CPU asks for the text under the hit that lies this many ahead of the one it is at."""
_RECENT = 16
"""The size of the table of diagonals that were checked last, which spares checking most of them twice."""

_SEED = np.dtype(
    [
        ("first", "u4"),  # its first entry in the index
        ("hits", "i4"),  # the number of its entries, and then of those that are to be checked
        ("offset", "i2"),
        ("span", "u1"),  # the number of bases that it covers
        ("is_done", "u1"),  # whether all of its hits are to be checked
    ],
    align=True,
)
"""A seed of a read."""
_new_recent = stack_zeros(_RECENT, np.dtype("i8"))
_new_kept = stack_zeros(FOUND, np.dtype([("rank", "i8"), ("diagonal", "i8")]))


class _Seeds(NamedTuple):
    """The seeds of a batch's reads."""

    rows: np.ndarray
    """A row of `_SEED` for each read."""
    counts: np.ndarray
    """How many of its row each read uses."""


class _Hits(NamedTuple):
    """The hits that a batch's reads are to check."""

    seeds: np.ndarray
    """A row of `_SEED` for each read. Its hits are those of its first seeds in turn."""
    starts: np.ndarray
    """The number of each read's first hit, and then of all."""
    scores: np.ndarray
    """The score of each hit, or `NO_SCORE` if it is poor or was just seen."""


def find_places(backend: Backend, molecules: Molecules, text: Array, index: SeedIndex, longest: int) -> Array:
    """Return `SLOTS` rows of `PLACE` for each read, and set its `places` and `unseen`. None is over `longest` bases."""
    reads, most = len(molecules.rows), min(max(longest - SEED, 0) // _CLOSEST + 1, _MOST_SEEDS)
    seeds, counts = (
        _Seeds(backend.empty((reads, most), _SEED), backend.empty(reads, np.int64)),
        backend.empty(reads, np.int64),
    )
    crowded, scored = (backend.zeros(reads, np.int64) for _ in range(2))
    backend.launch(_list_seeds, reads, molecules, seeds)
    backend.launch(_look_up_seeds, reads, molecules, index, seeds, crowded)
    backend.launch_uneven(_choose_hits, crowded, molecules, seeds, counts)
    starts, total = backend.scan(counts)
    hits, places = _Hits(seeds.rows, starts, backend.empty(total, np.int16)), backend.empty(SLOTS * reads, PLACE)
    backend.launch_uneven(_score_hits, counts, molecules, text, index, hits, scored)
    backend.launch_uneven(_keep_best, scored, molecules, text, index, hits, places)
    return places


@step
def _list_seeds(share: Share, molecules: Molecules, seeds: _Seeds) -> None:
    """Give each seed of each read its offset."""
    for read in range(share.first, share.end):
        planes, length = molecules.planes[words_of(molecules, read)], wide(molecules.rows[read]["length"])
        room, count, earliest, starts = seeds.rows[read], wide(0), wide(0), length - SEED + 1
        for word in range(-(-starts // WORD) * molecules.rows[read]["is_sought"]):
            found = syncmers(planes, word, starts - (word << WORD_SHIFT))
            while found:
                offset, found = (word << WORD_SHIFT) + lowest_one(found), found & found - 1
                if offset >= earliest and count < len(room):
                    room[count]["offset"] = offset
                    count, earliest = count + 1, offset + max(length // _MOST_SEEDS, _CLOSEST)
        seeds.counts[read] = count


@team_step(WARP)
def _look_up_seeds(share: Share, molecules: Molecules, index: SeedIndex, seeds: _Seeds, crowded: np.ndarray) -> None:
    """Give each seed its hits, and add up each read's `crowded` seeds.

    The CPU takes all of a read's seeds through each stage in turn, so that their waits for memory overlap.
    """
    for read in range(share.first, share.end):
        planes, length = molecules.planes[words_of(molecules, read)], wide(molecules.rows[read]["length"])
        own = seeds.rows[read][: seeds.counts[read]]
        for number in range(share.member, len(own), share.team):
            seed = own[number]
            seed["first"] = bucket = bucket_of(seed_hash(bases_at(planes, wide(seed["offset"]))), index.bucket_bits)
            prefetch(index.buckets, bucket, bucket + 1)
        for number in range(share.member, len(own), share.team):
            seed = own[number]
            first, end = wide(index.buckets[seed["first"]]), wide(index.buckets[wide(seed["first"]) + 1])
            prefetch(index.entries, first, min(end, first + 2 * AHEAD))
            seed["first"], seed["hits"] = first, end - first
        for number in range(share.member, len(own), share.team):
            _look_up(planes, length, index, own[number])
            if not own[number]["is_done"]:
                add_to(crowded, read, 1)


@step
def _choose_hits(share: Share, molecules: Molecules, listed: _Seeds, counts: np.ndarray) -> None:
    """Leave each seed with the hits that are to be checked.

    Until `_keep_best`, a read's `unseen` is how much less than its best place one that is not among them must score.
    """
    for read in range(share.first, share.end):
        row, seeds = molecules.rows[read], listed.rows[read][: listed.counts[read]]
        is_narrowed, budget, sampled = False, wide(_CROWDED_HITS), wide(-1)
        for number in range(len(seeds)):
            is_narrowed |= seeds[number]["span"] > SEED or not seeds[number]["is_done"]
        while is_narrowed and sampled < 0 and _count_apart(seeds) < _SURE_SEEDS:
            rarest = _rarest_left(seeds)
            seed = seeds[rarest]
            if seed["is_done"]:
                break
            if seed["hits"] > budget:  # The hits are cut into equal parts, of which the fragment's name picks one.
                hits, parts = wide(seed["hits"]), -(-seed["hits"] // max(budget, 1))
                part = luck(row, wide(0)) % parts
                seed["first"] = wide(seed["first"]) + hits * part // parts
                seed["hits"] = hits * (part + 1) // parts - hits * part // parts
                sampled = rarest
            else:
                seed["is_done"] = 1
                budget -= wide(seed["hits"])
        row["unseen"], total = (1 + MISMATCH) * _count_apart(seeds) if is_narrowed else -2 * NO_SCORE, wide(0)
        for number in range(len(seeds)):
            if seeds[number]["is_done"] or number == sampled:
                total += seeds[number]["hits"]
            else:
                seeds[number]["hits"] = 0
        counts[read] = total


@shared
def _look_up(planes: np.ndarray, length: int, index: SeedIndex, seed: np.void) -> None:
    """Narrow a seed from its bucket to its hits, at the first level that has few. It is done unless it is crowded.

    A level without any hit is not taken: the read has an error there, and its place is among the shorter seed's hits.
    """
    check, offset = wide(0), wide(seed["offset"])
    for level in range(LEVELS):
        if offset + SPANS[level] > length:
            break
        check |= check_of(planes, offset, level)
        entries = index.entries[wide(seed["first"]) :][: seed["hits"]]
        below = count_below(entries, check << POSITION_BITS)
        hits = count_below(entries[below:], check << POSITION_BITS | low_bits(POSITION_BITS + UNCHECKED[level]))
        if level and not hits:
            break
        seed["first"], seed["hits"], seed["span"] = wide(seed["first"]) + below, hits, SPANS[level]
        if hits <= _FEW:
            break
    seed["is_done"] = seed["hits"] <= _FEW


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
def _move(seeds: np.ndarray, seed: int, hit: int) -> tuple[int, int]:
    """Return the seed and its hit that lie `hit` hits past the first of `seed`. The read must have that many."""
    while hit >= seeds[unsigned(seed)]["hits"]:
        seed, hit = seed + 1, hit - seeds[unsigned(seed)]["hits"]
    return seed, hit


@shared
def _diagonal_of(index: SeedIndex, seed: np.void, hit: int) -> int:
    return (index.entries[unsigned(wide(seed["first"]) + hit)] & low_bits(POSITION_BITS)) - seed["offset"]


@team_step(WARP)
def _score_hits(
    share: Share, molecules: Molecules, text: np.ndarray, index: SeedIndex, hits: _Hits, scored: np.ndarray
) -> None:
    """Fill in the hits' scores, and add to `scored` how many of each read's have one."""
    for read in range(share.first, share.end):
        planes, length = molecules.planes[words_of(molecules, read)], wide(molecules.rows[read]["length"])
        seeds, scores, recent = hits.seeds[read], hits.scores[hits.starts[read] : hits.starts[read + 1]], _new_recent()
        seed, hit, later_seed, later_hit, count = wide(0), share.member, wide(0), wide(0), wide(0)
        for number in range(share.member - _AHEAD * (share.team == 1), len(scores), share.team):
            if share.team == 1 and number + _AHEAD < len(scores):
                later_seed, later_hit = _move(seeds, later_seed, later_hit)
                word, later_hit = _diagonal_of(index, seeds[later_seed], later_hit) >> WORD_SHIFT, later_hit + 1
                prefetch(text, PLANES * word, PLANES * (word + (length >> WORD_SHIFT) + 1))
            if number >= 0:
                seed, hit = _move(seeds, seed, hit)
                diagonal, hit, score = _diagonal_of(index, seeds[seed], hit), hit + share.team, wide(NO_SCORE)
                is_new = recent[diagonal & _RECENT - 1] != diagonal
                if is_new and _count_streaks(planes, length, text, diagonal) >= min(_LEAST_STREAKS, length // 2):
                    score, recent[diagonal & _RECENT - 1] = best_run(planes, length, text, diagonal).score, diagonal
                    count += 1
                scores[unsigned(number)] = score
        if count:
            add_to(scored, read, count)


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


@step
def _keep_best(
    share: Share, molecules: Molecules, text: np.ndarray, index: SeedIndex, hits: _Hits, places: np.ndarray
) -> None:
    """Give each read its best hits as places, the best first. The best of the others counts as unseen."""
    for read in range(share.first, share.end):
        row, seeds, kept = molecules.rows[read], hits.seeds[read], _new_kept()
        scores = hits.scores[hits.starts[read] : hits.starts[read + 1]]
        count, dropped, seed, first = wide(0), wide(NO_SCORE), wide(0), wide(0)
        number = _next_reaching(scores, wide(0), dropped + 1)
        while number < len(scores):
            seed, hit = _move(seeds, seed, number - first)
            diagonal, first = _diagonal_of(index, seeds[seed], hit), number - hit
            count, lost = _insert(kept, count, wide(scores[number]) << LUCK_BITS | luck(row, diagonal), diagonal)
            dropped = max(dropped, lost >> LUCK_BITS)
            may_tie = count == FOUND and dropped == kept[FOUND - 1]["rank"] >> LUCK_BITS
            number = _next_reaching(scores, number + 1, dropped + 1 - may_tie)
        planes = molecules.planes[words_of(molecules, read)]
        for slot in range(count):
            diagonal = kept[slot]["diagonal"]
            put_place(places[SLOTS * read + slot], diagonal, best_run(planes, wide(row["length"]), text, diagonal))
        best = kept[0]["rank"] >> LUCK_BITS if count else NO_SCORE
        row["places"], row["unseen"] = count, max(dropped, best - row["unseen"])


@shared
def _next_reaching(scores: np.ndarray, number: int, least: int) -> int:
    """Return the number of the next score that is at least `least`, or the number of scores.

    With this as a loop of its own, the threads of a warp come together again before the work on such a hit.
    """
    while number < len(scores) and scores[unsigned(number)] < least:
        number += 1
    return number


@shared
def _insert(kept: np.ndarray, count: int, rank: int, diagonal: int) -> tuple[int, int]:
    """Put a hit among the `count` that are kept by falling rank, unless it is there.

    Return their new count, and the rank of the one for which there is no room, or else that of `NO_SCORE`.
    """
    slot = count
    while slot and kept[slot - 1]["rank"] < rank:
        slot -= 1
    if slot and kept[slot - 1]["rank"] == rank:
        return count, wide(NO_SCORE << LUCK_BITS)
    if slot == FOUND:
        return count, rank
    lost = kept[FOUND - 1]["rank"] if count == FOUND else wide(NO_SCORE << LUCK_BITS)
    for moved in range(min(count, FOUND - 1), slot, -1):
        kept[moved]["rank"], kept[moved]["diagonal"] = kept[moved - 1]["rank"], kept[moved - 1]["diagonal"]
    kept[slot]["rank"], kept[slot]["diagonal"] = rank, diagonal
    return min(count + 1, FOUND), lost
