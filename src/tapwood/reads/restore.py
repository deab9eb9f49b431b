"""Put back what an aligner lost by taking conversion for error: clipped bases, and unmapped reads of mapped mates.

What is put back depends only on the reference and on the records of a fragment and its copies, so it is the same in
every window. The records are changed where they lie in memory, and no later stage knows that they were.
"""

from typing import NamedTuple

import numpy as np

from tapwood.reads.clips import Fitting, restore_clip
from tapwood.reads.copies import find_copies, is_copy
from tapwood.reads.filter import (
    IS_DUPLICATE,
    IS_UNMAPPED,
    LOW_MAPQ,
    NOT_FLAGGED,
    OTHER_FLAGS,
    PLACED,
    READ_COUNTS,
    TALLIES,
    UNCLIPPED,
    USED,
    ReadFilter,
    outcome_by_flag,
)
from tapwood.reads.foreign_bases import blank_foreign_bases
from tapwood.reads.hidden import hide_bases
from tapwood.reads.own_strands import tell_strands
from tapwood.reads.pileup import ReferenceSlice
from tapwood.reads.records import DUPLICATE, MATE_UNMAPPED, PROPER, UNMAPPED
from tapwood.reads.rescue import place_beside
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import BY_BASES, rules_of
from tapwood.reads.view import IS_CONTESTED, IS_COUNTED, IS_HELD, Reads
from tapwood.runtime.backend import Array, Backend, Share, add_to, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import touches

LONGEST_READ = 350
"""The longest read that is restored, in bases. Longer ones are left as they were aligned. Two mates of this length lie
within `RESTORING_REACH` if they touch.
"""

_SURE_MAPQ = 20
"""The least MAPQ of a mate beside which a read's low MAPQ, or a pair's mark as a duplicate, may be overturned. Below
it, the whole pair is often on the wrong copy of a repeat.
"""
_LAST = (1 << 31) - 1
"""The sorting key of a read that is dropped, which puts it after all others."""
_DROPPED = len(READ_COUNTS)
"""The index of the tallies' one extra column, which counts the dropped reads."""
_UNCLIPPED, _PLACED, _PLACED_AGAIN, _MATE_PLACED = (1 << bit for bit in range(4))
"""The bits that say what restoring did for a read: it put back a clip; it placed the read, which was unmapped or of low
MAPQ; or it placed the read's mate.
"""


class Ends(NamedTuple):
    """Whether the clips at the reads' 5' ends may be the sample's bases, and those at their 3' ends."""

    five_prime: bool
    three_prime: bool


def usable_ends(settings: ParseSettings) -> Ends:
    return Ends(*(not is_deliberate for is_deliberate in settings.deliberate_clips))


def restore_reads(
    backend: Backend, reads: Reads, keep: ReadFilter, reference: ReferenceSlice, settings: ParseSettings
) -> tuple[Reads, np.ndarray]:
    """Restore reads whose mates are paired, note what their own bases tell, and drop those that are then not wanted.

    Return the wanted reads in order of their new starts, and the changes to add to the `READ_COUNTS`.
    """
    count, fitting = len(reads.rows), Fitting(reads.data, reference, settings.converts_outside_cpgs)
    changes, keys = backend.empty(count, np.uint8), backend.empty(count, np.int32)
    if any(rule & BY_BASES for rule in rules_of(settings)):
        tell_strands(backend, fitting, reads.rows, settings.converts_nearly_all)
    backend.launch(_restore, count, fitting, reads.rows, usable_ends(settings), changes)
    if settings.hides_bases:
        hide_bases(backend, fitting, reads.rows, settings)
    if settings.is_digested or any(settings.primed):
        blank_foreign_bases(backend, fitting, reads.rows, settings)
    copies, tallies = find_copies(backend, [reads.rows]), backend.zeros((TALLIES, _DROPPED + 1), np.int64)
    backend.launch(_choose, count, reads.rows, changes, *backend.upload((copies, keep)), keys, tallies)
    counts = backend.download(tallies).sum(axis=0)
    return in_order(backend, reads, keys, count - counts[_DROPPED]), counts[:_DROPPED]


def in_order(backend: Backend, reads: Reads, keys: Array, count: int) -> Reads:
    """Return the `count` reads with the lowest keys, in order of those, each pointing at its mate's new row."""
    order, places = backend.argsort(keys), backend.empty(len(keys), np.int32)
    rows = backend.take(reads.rows, order[:count])
    backend.launch(_invert, len(keys), order, places)
    backend.launch(_follow_mates, len(rows), places, rows)
    return Reads(reads.data, rows)


@step
def _restore(share: Share, fitting: Fitting, rows: np.ndarray, ends: Ends, changes: np.ndarray) -> None:
    """Restore each fragment, and note in `changes` what was done for each read.

    The earlier of two mates does the work of both, since each one's ends depend on the other's.
    """
    for index in range(share.first, share.end):
        mate = wide(rows[index]["mate"])
        other = mate if mate >= 0 and rows[mate]["mate"] == index else index
        if other >= index:
            changes[index] = changes[other] = 0
            if _is_incomplete(rows[index]) or _is_incomplete(rows[other]):
                _restore_fragment(fitting, rows, index, other, ends, changes)


@shared
def _is_incomplete(row: np.void) -> bool:
    return bool(row["left_clip"] | row["right_clip"] | row["flag"] & UNMAPPED)


@shared
def _is_lost(row: np.void) -> bool:
    """Tell whether a read is held for its own sake, as unmapped or of low MAPQ, and not for its mate's."""
    return bool(row["flag"] & UNMAPPED or row["flag"] & (IS_HELD | MATE_UNMAPPED) == IS_HELD)


@shared
def _may_place(row: np.void, mate: np.void, ends: Ends) -> bool:
    """Tell whether a lost read is to be looked for beside its mate."""
    is_sure = mate["mapq"] >= _SURE_MAPQ
    if row["flag"] & UNMAPPED:
        return bool(mate["flag"] & MATE_UNMAPPED != 0 and (is_sure or not mate["flag"] & IS_CONTESTED))
    # Placing a mapped read again would also put back any clip that was made on purpose.
    return bool(is_sure and ends.five_prime and ends.three_prime)


@shared
def _restore_fragment(
    fitting: Fitting, rows: np.ndarray, index: int, other: int, ends: Ends, changes: np.ndarray
) -> None:
    """Restore the clips of the reads in rows `index` and `other`, and place one of them if it is lost.

    `other` equals `index` for a read that has no mate here. A fragment's 5' ends bound its 3' ends, so they are
    restored first. The mapped mate's 5' end also bounds the search for a lost read.
    """
    first, second = (other, index) if _is_lost(rows[index]) else (index, other)
    if _is_lost(rows[first]) or max(rows[first]["length"], rows[second]["length"]) > LONGEST_READ:
        return
    has_mate = second != first
    for turn in range(4):
        is_3prime, own = turn >= 2, second if turn & 1 else first
        row, mate = rows[own], rows[first + second - own]
        if turn == 1 and _is_lost(row):
            is_unmapped = row["flag"] & UNMAPPED != 0
            has_mate = _may_place(row, mate, ends) and place_beside(fitting, row, mate)
            if has_mate:
                changes[first] |= _MATE_PLACED
                changes[second] |= _PLACED if is_unmapped else _PLACED_AGAIN | _UNCLIPPED
        if (has_mate or not turn & 1) and (ends.three_prime if is_3prime else ends.five_prime):
            changes[own] |= _UNCLIPPED * restore_clip(fitting, row, mate, has_mate, is_3prime)


@step
def _choose(
    share: Share,
    rows: np.ndarray,
    changes: np.ndarray,
    copies: np.ndarray,
    keep: ReadFilter,
    keys: np.ndarray,
    tallies: np.ndarray,
) -> None:
    """Filter and count the restored reads, and give each a sorting key: its start, or `_LAST` if it is dropped."""
    for index in range(share.first, share.end):
        row, change, counts = rows[index], changes[index], tallies[index % TALLIES]
        if change & ~_UNCLIPPED and row["flag"] & IS_HELD and not is_copy(rows, index, copies):
            _judge_again(row, _earlier_outcome(row, change), keep, counts)
        if row["flag"] & (IS_COUNTED | IS_HELD) == IS_COUNTED and change & (_PLACED | _UNCLIPPED):
            add_to(counts, PLACED if change & _PLACED else UNCLIPPED, 1)
        is_near = touches(keep.owned, row["start"] - keep.margin, row["end"] - 1 + keep.margin)
        is_wanted = is_near and not row["flag"] & IS_HELD
        keys[index] = row["start"] if is_wanted else _LAST
        if not is_wanted:
            add_to(counts, _DROPPED, 1)


@shared
def _earlier_outcome(row: np.void, change: int) -> int:
    """Return the outcome under which an `IS_HELD` read was counted before its pair was made whole."""
    if change & (_PLACED | _PLACED_AGAIN):
        return IS_UNMAPPED if change & _PLACED else LOW_MAPQ
    return IS_DUPLICATE if row["flag"] & IS_CONTESTED else OTHER_FLAGS


@shared
def _judge_again(row: np.void, earlier: int, keep: ReadFilter, counts: np.ndarray) -> None:
    """Filter an `IS_HELD` read now that its pair is whole, and move its count away from the `earlier` outcome."""
    outcome = outcome_by_flag(row["flag"] & ~DUPLICATE | PROPER * keep.judges_pairs, keep)
    is_sure = row["mapq"] >= keep.min_mapq
    if outcome == USED and is_sure:
        row["flag"] &= ~IS_HELD
    if row["flag"] & IS_COUNTED:
        add_to(counts, earlier, -1)
        add_to(counts, LOW_MAPQ if outcome == USED and not is_sure else outcome, 1)
        add_to(counts, NOT_FLAGGED, wide(outcome != USED and is_sure))


@step
def _invert(share: Share, order: np.ndarray, places: np.ndarray) -> None:
    for place in range(share.first, share.end):
        places[order[place]] = place


@step
def _follow_mates(share: Share, places: np.ndarray, rows: np.ndarray) -> None:
    """Point each read at its mate's new row, or at -1 if the mate was dropped, and so has a place past the last row."""
    for index in range(share.first, share.end):
        mate = rows[index]["mate"]
        rows[index]["mate"] = places[mate] if mate >= 0 and places[mate] < len(rows) else -1
