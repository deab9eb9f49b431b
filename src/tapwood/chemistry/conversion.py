"""Which base conversion acts on in each strand, and which alleles it can be mistaken for."""

from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import shared

OT, OB = range(2)
"""The original top and bottom strands. Methylation shows as C>T on OT and as G>A on OB."""

CPG, DENOVO, OTHER, INDEL = range(4)
CLASS_NAMES = ("cpg", "denovo", "other")
"""The classes of SNVs."""
FOREST_NAMES = (*CLASS_NAMES, "indel")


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
    """The class of an SNV where only CpGs are methylated, from the reference base and its two neighbours."""
    return class_by_context(ref, alt, after == G, before == C)


@shared
def class_by_context(ref: int, alt: int, c_is_methylable: bool, g_is_methylable: bool) -> int:
    """The class of an SNV, and so its forest, given whether a C or a G in its place may be methylated."""
    if (ref == C and alt == T and c_is_methylable) or (ref == G and alt == A and g_is_methylable):
        return CPG
    if (alt == C and c_is_methylable) or (alt == G and g_is_methylable):
        return DENOVO
    return OTHER
