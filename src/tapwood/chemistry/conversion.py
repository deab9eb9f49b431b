"""Which base conversion acts on in each strand, and which alleles it can be mistaken for."""

from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import shared

OT, OB = range(2)
"""The original top and bottom strands. Methylation shows as C>T on OT and as G>A on OB."""


@shared
def unconverted_base(strand: int) -> int:
    """The base that conversion acts on in fragments of a strand."""
    return C if strand == OT else G


@shared
def converted_base(strand: int) -> int:
    """What conversion makes of it."""
    return T if strand == OT else A
