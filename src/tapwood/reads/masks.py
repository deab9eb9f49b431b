"""Where a read's end masks lie on the reference. `masks` is indexed by strand, mate and end (5' first)."""

import numpy as np

from tapwood.reads.records import REVERSE, cigar_operation, is_aligned, read_step, reference_step
from tapwood.reads.settings import MAX_MASK
from tapwood.reads.view import is_read2
from tapwood.runtime.jit import shared, wide


@shared
def unmasked_range(data: np.ndarray, row: np.void, masks: np.ndarray) -> tuple[int, int]:
    """The positions between a read's two masks."""
    ends = masks[row["strand"], wide(is_read2(row["flag"]))]
    left, right = (ends[1], ends[0]) if row["flag"] & REVERSE else (ends[0], ends[1])
    length = wide(row["length"])
    return _reference_position(data, row, min(left, length)), _reference_position(data, row, max(length - right, 0))


@shared
def fragment_end_range(data: np.ndarray, row: np.void, masks: np.ndarray) -> tuple[int, int]:
    """The positions under a read's 5' mask. That is its fragment's end, so the mate's bases there are masked too."""
    first, end = unmasked_range(data, row, masks)
    # A clip is followed no further than any window's halo reaches, or the result would depend on the window.
    if row["flag"] & REVERSE:
        return end, wide(row["end"]) + min(row["right_clip"], MAX_MASK)
    return wide(row["start"]) - min(row["left_clip"], MAX_MASK), first


@shared
def _reference_position(data: np.ndarray, row: np.void, offset: int) -> int:
    """Where the read's base at `offset` lies, or the next aligned one. Soft clips count as if they were aligned."""
    position, query = wide(row["start"]), 0
    if offset < row["left_clip"]:
        return position - (row["left_clip"] - offset)
    for index in range(row["operations"]):
        operation, length = cigar_operation(data, row["record"] + row["cigar"], index)
        if query + read_step(operation, length) > offset:
            past_the_alignment = position == row["end"]
            return position + (offset - query if is_aligned(operation) or past_the_alignment else 0)
        position += reference_step(operation, length)
        query += read_step(operation, length)
    return position + row["right_clip"]
