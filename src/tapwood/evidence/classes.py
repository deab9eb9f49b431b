"""The classes of candidate alleles, by how conversion can be mistaken for them. Each class has a forest of its own."""

from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import shared

CPG, DENOVO, OTHER_SNV, INDEL = range(4)
"""`CPG` is an SNV that reads as a converted cytosine does: a C>T or G>A in a CpG, or in another context that converts.
`DENOVO` is an SNV that makes such a cytosine. `OTHER_SNV` is any other SNV, and `INDEL` is an indel."""
CLASS_NAMES = ("cpg", "denovo", "other")
"""The names of the three classes of SNVs."""


@shared
def allele_class(before: int, ref: int, after: int, alt: int) -> int:
    """Return the class of an SNV where only CpGs convert, from the reference base and its two neighbours."""
    return class_by_context(ref, alt, after == G, before == C)


@shared
def class_by_context(ref: int, alt: int, c_is_methylable: bool, g_is_methylable: bool) -> int:
    """Return the class of an SNV, given whether a C, and a G, in its place would be in a context that converts."""
    if (ref == C and alt == T and c_is_methylable) or (ref == G and alt == A and g_is_methylable):
        return CPG
    if (alt == C and c_is_methylable) or (alt == G and g_is_methylable):
        return DENOVO
    return OTHER_SNV
