"""The one walk along a read's CIGAR, and what the stages ask of it."""

from typing import NamedTuple

import numpy as np

from tapwood.reads.records import DELETION, INSERTION, cigar_operation, is_aligned, read_step, reference_step
from tapwood.runtime.jit import shared, wide


class Operation(NamedTuple):
    """One operation of a read. The walk has ended when its `number` is the row's count of operations."""

    number: int
    kind: int
    length: int
    position: int
    """Where it starts on the reference."""
    offset: int
    """And in the read, soft clips counted."""


@shared
def first_operation(data: np.ndarray, row: np.void) -> Operation:
    return _operation(data, row, wide(0), wide(row["start"]), wide(0))


@shared
def next_operation(data: np.ndarray, row: np.void, done: Operation) -> Operation:
    position = done.position + reference_step(done.kind, done.length)
    return _operation(data, row, done.number + 1, position, done.offset + read_step(done.kind, done.length))


@shared
def _operation(data: np.ndarray, row: np.void, number: int, position: int, offset: int) -> Operation:
    kind, length = cigar_operation(data, row["record"] + row["cigar"], min(number, row["operations"] - 1))
    return Operation(number, kind, length, position, offset)


@shared
def locate(data: np.ndarray, row: np.void, position: int, farthest: int) -> tuple[int, int]:
    """The offset in the read of the base at a position, and its distance from the nearest indel, up to `farthest`."""
    offset, to_indel = position - row["start"], farthest
    if row["operations"] > 1:  # most reads need no look at their record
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
    """Where the read's base at `offset` lies, or the next aligned one. Soft clips count as if they were aligned."""
    if row["operations"] == 1:  # most reads need no look at their record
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
    """The offset in the read of the base that is aligned to a position, or -1."""
    here = first_operation(data, row)
    while here.number < row["operations"]:
        if is_aligned(here.kind) and here.position <= position < here.position + here.length:
            return here.offset + position - here.position
        here = next_operation(data, row, here)
    return -1


@shared
def gap_size(operation: Operation) -> int:
    """The bases that an operation inserts, less those that it deletes."""
    return operation.length if operation.kind == INSERTION else -operation.length if operation.kind == DELETION else 0


@shared
def net_gap(data: np.ndarray, row: np.void, first: int, last: int) -> int:
    """The sum of the sizes of a read's gaps that begin from position `first` to `last`."""
    total, here = 0, first_operation(data, row)
    while here.number < row["operations"]:
        total += gap_size(here) if first <= here.position <= last else 0
        here = next_operation(data, row, here)
    return total
