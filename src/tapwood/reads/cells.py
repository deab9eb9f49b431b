"""Pack and merge cells. A cell is what one fragment shows at one reference position, in 16 bits.

It is 0 where the fragment shows nothing, or `POOR`, or `IN_DELETION`. Otherwise it has `HAS_BASE`, with the base in
bits 0 and 1, the base's quality in bits 2 to 8, and flags above those.
"""

from typing import Any, cast

import numpy as np

from tapwood.genome.bases import N
from tapwood.runtime.jit import shared

POOR = 1
"""The whole cell, where the base is ambiguous or its quality is too low."""
IN_DELETION = 2
"""The whole cell, where the read has a deletion."""
BASE_BITS = 3
"""The mask of the bits that hold the base."""
QUALITY_SHIFT = 2
"""The lowest bit of the quality."""
TOP_QUALITY = 127
"""The highest quality that a cell can hold, in phreds."""
MASKED = 1 << 9
"""The flag of a base that lies under an end mask, and so gives no methylation."""
FROM_SECOND = 1 << 10
"""The flag of a base that comes from the second read of its span."""
AGREED = 1 << 11
"""The flag of a base that both mates show."""
DISPUTED = 1 << 12
"""The flag of a base where the other mate shows a different one."""
HAS_BASE = 1 << 13
"""The flag of every cell that holds a base."""
_QUALITY_BITS = TOP_QUALITY << QUALITY_SHIFT
"""The mask of the bits that hold the quality."""
_u16 = cast(Any, np.uint16)


@shared
def base_of(cell: int) -> int:
    """Return a cell's base, or N if it has none."""
    return cell & BASE_BITS if cell & HAS_BASE else N


@shared
def quality_of(cell: int) -> int:
    return cell >> QUALITY_SHIFT & TOP_QUALITY


@shared
def masked(cell: int) -> int:
    """Return the cell with `MASKED` set, if it has a base."""
    return cell | MASKED if cell & HAS_BASE else cell


@shared
def merge(first: int, second: int) -> int:
    """Return the cell of two mates at one position: the base of higher quality, or read 1's on a tie.

    A base is unmasked if either mate shows it unmasked. Every case is computed, in 16 bits, and then one is chosen, so
    that a loop around this vectorises.
    """
    best = second if _u16(second & _QUALITY_BITS) > _u16(first & _QUALITY_BITS) else first
    agreed = _u16(best & ~MASKED | first & second & MASKED | AGREED)
    from_both = _u16(best | DISPUTED) if _u16((first ^ second) & BASE_BITS) else agreed
    return from_both if _u16(first & second & HAS_BASE) else max(first, second)
