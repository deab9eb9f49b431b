"""A cell is what one fragment shows at one reference position, in 16 bits."""

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, N, T
from tapwood.runtime.jit import shared

# A cell is 0 where the fragment shows nothing, POOR or DELETED, or else a base with its quality and flags.
POOR, DELETED = 1, 2
BASE_BITS, QUALITY_SHIFT, TOP_QUALITY = 3, 2, 127
MASKED, FROM_SECOND, AGREED, DISPUTED, HAS_BASE = (1 << bit for bit in range(9, 14))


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
    """The better of two mates' cells, read 1's on a tie. A base is unmasked if either mate shows it unmasked."""
    if not first & second & HAS_BASE:
        return max(first, second)
    best = second if quality_of(second) > quality_of(first) else first
    if (first ^ second) & BASE_BITS:
        return best | DISPUTED
    return best & ~MASKED | first & second & MASKED | AGREED


@shared
def differences(before: int, ref: int, after: int, strand: int, base: int) -> tuple[bool, bool]:
    """Whether a base is a mismatch that conversion cannot explain, and whether it is the other strand's conversion."""
    as_ot, as_ob = (ref == C) & (base == T) & (after == G), (ref == G) & (base == A) & (before == C)
    return (base != ref) & (ref != N) & (as_ot == as_ob), (as_ot & (strand == OB)) | (as_ob & (strand == OT))
