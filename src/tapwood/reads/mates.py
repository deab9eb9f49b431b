"""Pair mates. Where reads repeat a name and both positions, the nth read 1 goes with the nth read 2."""

import numpy as np

from tapwood.reads.records import PAIRED, SECONDARY, SUPPLEMENTARY
from tapwood.reads.view import DRAWS, is_read2
from tapwood.runtime.jit import kernel, shared

_SPREAD = 40_503  # so that neighbouring reads of one name do not crowd neighbouring slots


def pair_mates(rows: np.ndarray) -> None:
    """Set each row's `mate`."""
    _pair(rows, np.empty(1 << (2 * len(rows)).bit_length(), np.int32), np.empty(len(rows), np.int32))


@shared
def may_have_mate(row: np.void) -> bool:
    return bool(row["flag"] & (PAIRED | SECONDARY | SUPPLEMENTARY) == PAIRED)


@shared
def are_mates(one: np.void, other: np.void) -> bool:
    """Positions are checked too, since the lanes of one sample may repeat a name."""
    return bool(
        one["fragment"] == other["fragment"]
        and one["strand"] == other["strand"]
        and is_read2(one["flag"]) != is_read2(other["flag"])
        and one["mate_start"] == other["start"]
        and other["mate_start"] == one["start"]
    )


@shared
def are_alike(one: np.void, other: np.void) -> bool:
    """Whether two reads would take the same mate."""
    return bool(
        one["fragment"] == other["fragment"]
        and one["strand"] == other["strand"]
        and is_read2(one["flag"]) == is_read2(other["flag"])
        and one["start"] == other["start"]
        and one["mate_start"] == other["mate_start"]
    )


@kernel
def _pair(rows: np.ndarray, table: np.ndarray, links: np.ndarray) -> None:
    """Reads that would take the same mate queue for it, so that each mate goes to the earliest.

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
        if last < 0 or rows[last]["mate"] >= 0:  # none waits
            table[slot] = links[index] = index
        elif are_alike(row, rows[last]):
            table[slot], links[index], links[last] = index, links[last], index
        else:
            first = links[last]
            row["mate"], rows[first]["mate"], links[last] = first, index, links[first]


@shared
def _slot(rows: np.ndarray, table: np.ndarray, row: np.void) -> int:
    slot = (row["fragment"] // DRAWS + _SPREAD * (row["start"] + row["mate_start"])) & (len(table) - 1)
    while table[slot] >= 0 and not (are_mates(row, rows[table[slot]]) or are_alike(row, rows[table[slot]])):
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)
