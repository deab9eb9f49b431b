"""Find where a read's end masks lie on the reference.

An end mask hides the bases at one end of a read. `masks` holds their lengths in bases, and is indexed by strand, mate
and end (5' first).
"""

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.reads.cigar import position_of
from tapwood.reads.records import REVERSE
from tapwood.reads.settings import MAX_MASK
from tapwood.reads.strands import is_read2
from tapwood.reads.view import ALL_HIDDEN
from tapwood.runtime.jit import shared, wide


@shared
def unmasked_range(data: np.ndarray, row: np.void, masks: np.ndarray) -> tuple[int, int]:
    """Return the start and end of the positions between a read's two masks, less its `hidden` bases."""
    ends = masks[row["strand"], wide(is_read2(row["flag"]))]
    left, right = (ends[1], ends[0]) if row["flag"] & REVERSE else (ends[0], ends[1])
    length = wide(row["length"])
    first, end = position_of(data, row, min(left, length)), position_of(data, row, max(length - right, 0))
    if not row["hidden"]:
        return first, end
    if row["hidden"] == ALL_HIDDEN:
        return first, first
    if row["strand"] == OT:
        return first, min(end, wide(row["end"]) - row["hidden"])
    return max(first, wide(row["start"]) + row["hidden"]), end


@shared
def fragment_end_range(data: np.ndarray, row: np.void, masks: np.ndarray) -> tuple[int, int]:
    """Return the start and end of the positions under a read's 5' mask.

    That is its fragment's end, so the mate's bases there are masked too.
    """
    length = wide(row["length"])
    mask = min(masks[row["strand"], wide(is_read2(row["flag"])), 0], length)
    # A clip is followed no further than any window's halo reaches, or the result would depend on the window.
    if row["flag"] & REVERSE:
        return position_of(data, row, length - mask), wide(row["end"]) + min(row["right_clip"], MAX_MASK)
    return wide(row["start"]) - min(row["left_clip"], MAX_MASK), position_of(data, row, mask)
