"""Which base conversion acts on in each strand, and which mismatches it explains."""

from tapwood.genome.bases import A, C, G, N, T
from tapwood.runtime.jit import shared

OT, OB = range(2)
"""The original top and bottom strands. Conversion shows as C>T on OT and as G>A on OB."""


@shared
def unconverted_base(strand: int) -> int:
    """Return the base that conversion acts on in fragments of a strand: C on OT, and G on OB."""
    return C if strand == OT else G


@shared
def converted_base(strand: int) -> int:
    """Return the base that a converted cytosine reads as in fragments of a strand: T on OT, and A on OB."""
    return T if strand == OT else A


@shared
def differences(around: tuple[int, int, int], strand: int, base: int, anywhere: bool) -> tuple[bool, bool]:
    """Return whether a base is a mismatch that conversion cannot explain, and whether it is a wrong-strand conversion.

    `around` holds the reference's bases before, under and after the read's base. A C>T or G>A in a CpG of the reference
    is never a mismatch, but it is a wrong-strand conversion in a fragment of the other strand. With `anywhere`, a
    conversion on the fragment's own strand needs no CpG.
    """
    before, ref, after = around
    as_ot = (ref == C) & (base == T) & ((after == G) | anywhere & (strand == OT))
    as_ob = (ref == G) & (base == A) & ((before == C) | anywhere & (strand == OB))
    return (base != ref) & (ref != N) & (as_ot == as_ob), (as_ot & (strand == OB)) | (as_ob & (strand == OT))
