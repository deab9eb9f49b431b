"""Pair mates on the GPU. The CPU's hash table is filled read by read; here each read searches the sorted rows."""

import numpy as np

from tapwood.reads.mates import are_alike, are_mates, may_have_mate, pair_by_name
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.errors import NotForGpuError
from tapwood.runtime.jit import shared
from tapwood.runtime.search import count_below

MOST_AT_ONE_START = 1 << 15
"""The most reads that may start at one position.

A read looks for its mate among all that start where the mate does, so the work grows with the square of their number.
"""


def pair_mates(backend: Backend, rows: Array) -> None:
    """Set each `READ` row's `mate` to the index of its mate's row.

    The rows must be sorted by start. Raise `NotForGpuError` if more than `MOST_AT_ONE_START` reads start at one
    position.
    """
    crowded = backend.zeros(1, np.uint8)
    backend.launch(_pair, len(rows), rows, MOST_AT_ONE_START, crowded)
    if backend.download(crowded)[0]:
        raise NotForGpuError(f"more than {MOST_AT_ONE_START:,} reads start at one position")
    pair_by_name(backend, rows)


@shared
def _find_mate(rows: np.ndarray, index: int, most: int) -> int:
    """Return the row of a read's mate, or -1. The nth of several like reads takes the nth mate, as on the CPU."""
    row, starts = rows[index], rows["start"]
    rank = 0
    for other in range(max(count_below(starts, row["start"]), index - most), index):
        rank += are_alike(row, rows[other]) and may_have_mate(rows[other])
    first = count_below(starts, row["mate_start"])
    for other in range(first, min(first + most, len(rows))):
        if starts[other] != row["mate_start"]:
            break
        if are_mates(row, rows[other]) and may_have_mate(rows[other]):
            if rank == 0:
                return other
            rank -= 1
    return -1


@step
def _pair(share: Share, rows: np.ndarray, most: int, crowded: np.ndarray) -> None:
    for index in range(share.first, share.end):
        if index >= most and rows[index - most]["start"] == rows[index]["start"]:
            crowded[0] = 1
        elif may_have_mate(rows[index]):
            rows[index]["mate"] = _find_mate(rows, index, most)
