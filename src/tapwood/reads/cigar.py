"""Walk along a read's CIGAR, and convert between positions on the reference and offsets in the read.

In each function, `row` is one read's `READ` row from `view.py`, and `data` holds its CIGAR. That is the inflated BAM
records, or for a read of a pileup the pileup's `cigars[source_of(row)]`.
"""

from typing import NamedTuple

import numpy as np

from tapwood.reads.records import DELETION, INSERTION, cigar_operation, is_aligned, read_step, reference_step
from tapwood.reads.view import IS_REWRITTEN
from tapwood.runtime.jit import shared, wide


class Operation(NamedTuple):
    """One operation of a read's CIGAR. The walk has ended when `number` equals the row's count of operations."""

    number: int
    kind: int
    length: int
    position: int
    """The position on the reference at which the operation starts."""
    offset: int
    """The offset in the read at which it starts, with soft-clipped bases counted."""


@shared
def source_of(row: np.void) -> int:
    """Return 0 if a read's CIGAR is in its record, and 1 if it was written anew, for which records have no room."""
    return wide(row["flag"] & IS_REWRITTEN != 0)


@shared
def first_operation(data: np.ndarray, row: np.void) -> Operation:
    return _operation(data, row, wide(0), wide(row["start"]), wide(0))


@shared
def next_operation(data: np.ndarray, row: np.void, done: Operation) -> Operation:
    position = done.position + reference_step(done.kind, done.length)
    return _operation(data, row, done.number + 1, position, done.offset + read_step(done.kind, done.length))


@shared
def _operation(data: np.ndarray, row: np.void, number: int, position: int, offset: int) -> Operation:
    cigar = row["cigar"] + (0 if source_of(row) else row["record"])
    kind, length = cigar_operation(data, cigar, min(number, row["operations"] - 1))
    return Operation(number, kind, length, position, offset)


@shared
def locate(data: np.ndarray, row: np.void, position: int, farthest: int) -> tuple[int, int]:
    """Return the offset in the read of the base at a position, and its distance from the read's nearest indel.

    The distance counts the reference bases between the two, and is capped at `farthest`.
    """
    offset, to_indel = position - row["start"], farthest
    if row["operations"] > 1:  # Most reads have one operation, and need no look at their record.
        here = first_operation(data, row)
        while here.number < row["operations"]:
            after = next_operation(data, row, here)
            if is_aligned(here.kind) and here.position <= position < after.position:
                offset = here.offset + position - here.position
            elif here.kind in (INSERTION, DELETION):
                is_before = position < here.position
                to_indel = min(to_indel, here.position - 1 - position if is_before else position - after.position)
            here = after
    return offset, to_indel


@shared
def position_of(data: np.ndarray, row: np.void, offset: int) -> int:
    """Return the position of the read's base at `offset`, or for an inserted base that of the next aligned one.

    Soft-clipped bases count as if they were aligned.
    """
    if row["operations"] == 1:  # Most reads have one operation, and need no look at their record.
        return wide(row["start"]) + offset
    if offset < row["left_clip"]:
        return wide(row["start"]) - (row["left_clip"] - offset)
    here = first_operation(data, row)
    while here.number < row["operations"]:
        after = next_operation(data, row, here)
        if after.offset > offset:
            past_the_alignment = here.position == row["end"]
            return here.position + (offset - here.offset if is_aligned(here.kind) or past_the_alignment else 0)
        here = after
    return here.position + row["right_clip"]


@shared
def aligned_offset(data: np.ndarray, row: np.void, position: int) -> int:
    """Return the offset in the read of the base that is aligned to a position, or -1 if none is."""
    here = first_operation(data, row)
    while here.number < row["operations"]:
        if is_aligned(here.kind) and here.position <= position < here.position + here.length:
            return here.offset + position - here.position
        here = next_operation(data, row, here)
    return -1


@shared
def gap_size(operation: Operation) -> int:
    """Return the length of an insertion, minus the length of a deletion, and 0 for any other operation."""
    return operation.length if operation.kind == INSERTION else -operation.length if operation.kind == DELETION else 0


@shared
def net_gap(data: np.ndarray, row: np.void, first: int, last: int) -> int:
    """Return the bases inserted less those deleted, in the read's gaps that begin from `first` to `last` inclusive."""
    total, here = 0, first_operation(data, row)
    while here.number < row["operations"]:
        total += gap_size(here) if first <= here.position <= last else 0
        here = next_operation(data, row, here)
    return total
