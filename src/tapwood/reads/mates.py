"""Pair mates. Where reads repeat a name and both positions, the nth read 1 goes with the nth read 2.

Reads that this leaves alone are then paired by name, since clipping primers moves a read without telling its mate.
"""

import numpy as np

from tapwood.genome.window import RESTORING_REACH
from tapwood.reads.filter import DRAWS
from tapwood.reads.records import PAIRED, SECONDARY, SUPPLEMENTARY, UNMAPPED
from tapwood.reads.settings import MAX_MASK
from tapwood.reads.strands import UNTOLD, is_read2
from tapwood.runtime.backend import CPU, Array, Backend, Share, step
from tapwood.runtime.jit import kernel, shared, wide

_SPREAD = 40_503
"""A multiplier of positions in the hash, so that neighbouring reads of one name do not crowd neighbouring slots."""


def pair_mates(rows: np.ndarray) -> None:
    """Set each `READ` row's `mate` to the index of its mate's row, on the CPU. A read without one keeps -1."""
    _pair(rows, np.empty(1 << (2 * len(rows)).bit_length(), np.int32), np.empty(len(rows), np.int32))
    pair_by_name(CPU, rows)


def pair_by_name(backend: Backend, rows: Array) -> None:
    """Pair the reads that have no mate yet, if two of one file and name lie within `MAX_MASK` bases of each other."""
    is_alone = backend.empty(len(rows), np.bool_)
    backend.launch(_mark_alone, len(rows), rows, is_alone)
    if len(alone := backend.nonzero(is_alone)) > 1:
        keys = backend.empty(len(alone), np.int64)
        backend.launch(_list_keys, len(alone), rows, alone, keys)
        backend.launch(_pair_neighbours, len(alone) - 1, rows, alone, backend.argsort(keys))


@step
def _mark_alone(share: Share, rows: np.ndarray, is_alone: np.ndarray) -> None:
    for index in range(share.first, share.end):
        is_alone[index] = rows[index]["mate"] < 0 and may_have_mate(rows[index])


@step
def _list_keys(share: Share, rows: np.ndarray, alone: np.ndarray, keys: np.ndarray) -> None:
    for index in range(share.first, share.end):
        keys[index] = rows[alone[index]]["fragment"] ^ rows[alone[index]]["file"]


@step
def _pair_neighbours(share: Share, rows: np.ndarray, alone: np.ndarray, order: np.ndarray) -> None:
    """Pair each lone read with the next in `order`, where the reads of one name stand together, sorted by start."""
    for place in range(share.first, share.end):
        one, other = alone[order[place]], alone[order[place + 1]]
        is_taken = place > 0 and _belong_together(rows[alone[order[place - 1]]], rows[one])
        if _belong_together(rows[one], rows[other]) and not is_taken:
            rows[one]["mate"], rows[other]["mate"] = other, one


@shared
def _belong_together(earlier: np.void, later: np.void) -> bool:
    is_near = later["start"] - earlier["end"] <= MAX_MASK
    return bool(_are_of_one_fragment(earlier, later) and earlier["file"] == later["file"] and is_near)


@shared
def _are_of_one_fragment(one: np.void, other: np.void) -> bool:
    """Tell whether two reads are read 1 and read 2 of one name and strand.

    An unmapped or `UNTOLD` read has no strand yet, so it fits either.
    """
    is_open = (one["flag"] | other["flag"]) & UNMAPPED != 0 or UNTOLD in (one["tag"], other["tag"])
    return bool(
        one["fragment"] == other["fragment"]
        and (one["strand"] == other["strand"] or is_open)
        and is_read2(one["flag"]) != is_read2(other["flag"])
    )


@shared
def near_mate(rows: np.ndarray, index: int) -> int:
    """Return the row of a read's mate, if the two lie within `RESTORING_REACH`, or else the read's own row.

    Every window that has a read has such a mate too, so what is judged by both does not depend on the window.
    """
    row, other = rows[index], wide(rows[index]["mate"])
    if other < 0 or rows[other]["mate"] != index:
        return index
    is_near = max(row["end"], rows[other]["end"]) - min(row["start"], rows[other]["start"]) <= RESTORING_REACH
    return other if is_near else index


@shared
def may_have_mate(row: np.void) -> bool:
    """Tell whether a read is a primary alignment of a paired read."""
    return bool(row["flag"] & (PAIRED | SECONDARY | SUPPLEMENTARY) == PAIRED)


@shared
def are_mates(one: np.void, other: np.void) -> bool:
    """Tell whether two reads are mates. Their positions are checked too, since a sample's lanes may repeat a name."""
    return bool(
        _are_of_one_fragment(one, other) and one["mate_start"] == other["start"] and other["mate_start"] == one["start"]
    )


@shared
def are_alike(one: np.void, other: np.void) -> bool:
    """Tell whether two reads would take the same mate: they agree in name, strand, read number and both positions."""
    return bool(
        one["fragment"] == other["fragment"]
        and one["strand"] == other["strand"]
        and is_read2(one["flag"]) == is_read2(other["flag"])
        and one["start"] == other["start"]
        and one["mate_start"] == other["mate_start"]
    )


@kernel
def _pair(rows: np.ndarray, table: np.ndarray, links: np.ndarray) -> None:
    """Pair mates through a hash table. Reads that would take the same mate queue for it, and the earliest gets it.

    A queue is a ring in `links`. The hash table points to its newest read, which links back to its oldest.
    """
    for slot in range(len(table)):
        table[slot] = -1
    for index in range(len(rows)):
        row = rows[index]
        if not may_have_mate(row):
            continue
        slot = _slot(rows, table, row)
        last = table[slot]
        if last < 0 or rows[last]["mate"] >= 0:  # No read waits in this slot.
            table[slot] = links[index] = index
        elif are_alike(row, rows[last]):
            table[slot], links[index], links[last] = index, links[last], index
        else:
            first = links[last]
            row["mate"], rows[first]["mate"], links[last] = first, index, links[first]


@shared
def _slot(rows: np.ndarray, table: np.ndarray, row: np.void) -> int:
    """Return the slot that holds a row's mate or a read like it, or else an empty one, by linear probing."""
    slot = (row["fragment"] // DRAWS + _SPREAD * (row["start"] + row["mate_start"])) & (len(table) - 1)
    while table[slot] >= 0 and not (are_mates(row, rows[table[slot]]) or are_alike(row, rows[table[slot]])):
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)
