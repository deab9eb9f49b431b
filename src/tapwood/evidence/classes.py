"""The classes of candidate alleles, by how methylation can be mistaken for them. Each class has a forest of its own."""

from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import shared

CPG, DENOVO, OTHER, INDEL = range(4)
"""An SNV that reads as a converted cytosine does, an SNV that makes such a cytosine, any other SNV, and an indel."""
CLASS_NAMES = ("cpg", "denovo", "other")
"""The names of the three classes of SNVs."""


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
