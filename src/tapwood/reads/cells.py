"""A cell is what one fragment shows at one reference position, in 16 bits."""

from typing import Any, cast

import numpy as np

from tapwood.genome.bases import N
from tapwood.runtime.jit import shared

# A cell is 0 where the fragment shows nothing, POOR or DELETED, or else a base with its quality and flags.
POOR, DELETED = 1, 2
BASE_BITS, QUALITY_SHIFT, TOP_QUALITY = 3, 2, 127
MASKED, FROM_SECOND, AGREED, DISPUTED, HAS_BASE = (1 << bit for bit in range(9, 14))
_QUALITY_BITS = TOP_QUALITY << QUALITY_SHIFT
_u16 = cast(Any, np.uint16)


@shared
def base_of(cell: int) -> int:
    return cell & BASE_BITS if cell & HAS_BASE else N


@shared
def quality_of(cell: int) -> int:
    return cell >> QUALITY_SHIFT & TOP_QUALITY


@shared
def masked(cell: int) -> int:
    return cell | MASKED if cell & HAS_BASE else cell


@shared
def merge(first: int, second: int) -> int:
    """The better of two mates' cells, read 1's on a tie. A base is unmasked if either mate shows it unmasked.

    Every case is worked out, in 16 bits, so that a loop around this vectorises.
    """
    best = second if _u16(second & _QUALITY_BITS) > _u16(first & _QUALITY_BITS) else first
    agreed = _u16(best & ~MASKED | first & second & MASKED | AGREED)
    from_both = _u16(best | DISPUTED) if _u16((first ^ second) & BASE_BITS) else agreed
    return from_both if _u16(first & second & HAS_BASE) else max(first, second)
