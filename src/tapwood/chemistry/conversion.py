"""Which base conversion acts on in each strand, and which mismatches it explains."""

from tapwood.genome.bases import A, C, G, N, T
from tapwood.runtime.jit import shared

OT, OB = range(2)
"""The original top and bottom strands. Conversion shows as C>T on OT and as G>A on OB."""


@shared
def unconverted_base(strand: int) -> int:
    """The base that conversion acts on in fragments of a strand."""
    return C if strand == OT else G


@shared
def converted_base(strand: int) -> int:
    """What conversion makes of it."""
    return T if strand == OT else A


@shared
def differences(around: tuple[int, int, int], strand: int, base: int, anywhere: bool) -> tuple[bool, bool]:
    """Whether a base is a mismatch that conversion cannot explain, and whether it is the other strand's conversion.

    `around` is the reference before it, under it and after it. With `anywhere`, conversion needs no CpG.
    """
    before, ref, after = around
    as_ot = (ref == C) & (base == T) & ((after == G) | anywhere & (strand == OT))
    as_ob = (ref == G) & (base == A) & ((before == C) | anywhere & (strand == OB))
    return (base != ref) & (ref != N) & (as_ot == as_ob), (as_ot & (strand == OB)) | (as_ob & (strand == OT))
