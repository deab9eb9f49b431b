"""Which base conversion acts on in each strand, and which alleles it can be mistaken for."""

from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import shared

OT, OB = range(2)
"""The original top and bottom strands. Methylation shows as C>T on OT and as G>A on OB."""

CPG, DENOVO, OTHER = range(3)
CLASS_NAMES = ("cpg", "denovo", "other")


@shared
def unconverted_base(strand: int) -> int:
    """The base that conversion acts on in fragments of a strand."""
    return C if strand == OT else G


@shared
def converted_base(strand: int) -> int:
    """What conversion makes of it."""
    return T if strand == OT else A


@shared
def allele_class(before: int, ref: int, after: int, alt: int) -> int:
    """The class of an SNV, and so the forest that scores it, from the reference base and its two neighbours."""
    if (ref == C and after == G and alt == T) or (ref == G and before == C and alt == A):
        return CPG
    if (alt == C and after == G) or (alt == G and before == C):
        return DENOVO
    return OTHER
