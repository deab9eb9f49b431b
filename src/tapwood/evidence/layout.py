"""The layouts of the rows of sites and of CpGs, and the packing of an observation into one integer."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import is_cpg
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.genome.bases import N
from tapwood.runtime.jit import shared, wide

FLANK = 20
"""A site keeps this many reference bases on each side, for the features of its context."""
NEAR = 10
"""A site's `near_sites` counts the other candidate sites within this many bases."""
FAR = 50
"""A site's `far_sites` counts the other candidate sites within this many bases."""
LINK_REACH = 300
"""An allele is compared with the SNVs within this many bases."""

SITE = np.dtype(
    [
        ("position", "i4"),
        ("counts", "i4", (2, 4)),  # fragments by strand and base; at an indel, by strand and group
        ("converted", "i4", (2,)),  # of those, the OT Ts and the OB As that conversion may explain
        ("deleted", "i4"),  # fragments with a deletion here
        ("poor", "i4"),  # fragments whose base is N or below the quality threshold
        ("first_allele", "i4"),  # its first row in the table of alleles
        ("alleles", "u1"),  # how many rows it has there
        ("ref", "u1"),
        # Whether the reference or a candidate has a G after the site, and a C before it. It stands in for the
        # neighbouring base of a fragment that ends at the site.
        ("in_cpg", "u1", (2,)),
        # For a C and for a G here, the most methylated context outside CpGs that those alleles allow, or NO_CONTEXT.
        ("context", "u1", (2,)),
        ("converts", "u1", (2,)),  # whether the cytosine may read as converted in that context
        ("near_sites", "u1"),  # other candidate sites within NEAR bases
        ("far_sites", "u1"),  # other candidate sites within FAR bases
        ("flank", "u1", (2 * FLANK + 1,)),  # the reference, centred here
    ],
    align=True,
)

# Each count has an entry for the C, whose own strand is OT, and one for the G, whose own strand is OB. The
# converted base is T for the C, and A for the G.
CPG_COUNTS = np.dtype(
    [
        ("position", "i4"),  # of the C
        ("ref", "u1", (2,)),
        ("coverage", "i4", (2,)),  # fragments of either strand that have a base here
        ("unconverted", "i4", (2,)),  # own-strand fragments that show the unconverted base
        ("converted", "i4", (2,)),  # own-strand fragments that show the converted base
        ("masked", "i4", (2,)),  # own-strand fragments that show either under an end mask, and count as neither
        ("no_snp", "i4", (2,)),  # other-strand fragments that show the unconverted base
        ("snp", "i4", (2,)),  # other-strand fragments that show the converted base, which suggests an SNV
        # These repeat three of the counts above, for only the fragments that show the CpG's other base unconverted.
        ("paired_unconverted", "i4", (2,)),
        ("paired_converted", "i4", (2,)),
        ("paired_snp", "i4", (2,)),
    ],
    align=True,
)


class Observations(NamedTuple):
    """The packed observations of all sites. Site i has `words[starts[i]:starts[i + 1]]`, in no particular order."""

    starts: np.ndarray
    words: np.ndarray


class Field(NamedTuple):
    """A bit field of an integer, starting at bit `shift`. `most` is its mask, and larger values are stored as that."""

    shift: int
    most: int


def _after(previous: Field, bits: int) -> Field:
    return Field(previous.shift + previous.most.bit_length(), (1 << bits) - 1)


# An observation is one fragment's base at one site, in 63 bits. Where mates overlap, "the read" is the one whose base
# was chosen. Distances to things that the read lacks are the field's largest value.
BASE = Field(0, 3)
STRAND = _after(BASE, 1)
QUALITY = _after(STRAND, 6)
BEFORE = _after(QUALITY, 3)  # the fragment's base to the left of the site, or N
AFTER = _after(BEFORE, 3)  # the fragment's base to the right of the site, or N
MAPQ = _after(AFTER, 6)
IS_REVERSE = _after(MAPQ, 1)
CYCLE = _after(IS_REVERSE, 4)  # sixteenths of the read from its 5' end
TO_END = _after(CYCLE, 6)  # bases to the nearer end of the alignment
TO_CLIP = _after(TO_END, 6)  # bases to the nearer soft clip
TO_INDEL = _after(TO_CLIP, 6)  # bases to the read's nearest indel
IS_CLIPPED = _after(TO_INDEL, 1)
INDELS = _after(IS_CLIPPED, 2)  # indels in the read's alignment
MISMATCHES = _after(INDELS, 4)  # mismatches elsewhere in the read, not counting what conversion explains
STRAYS = _after(MISMATCHES, 4)  # mismatches anywhere in the read that few other fragments show
WRONG_STRAND = _after(STRAYS, 2)  # CpGs elsewhere in the read that look converted on the other strand
POOR_BASES = _after(WRONG_STRAND, 3)  # the bit length of the number of bases below quality 20
MATES_AGREE = _after(POOR_BASES, 1)  # whether both mates show this base
MATES_DIFFER = _after(MATES_AGREE, 1)  # whether the mates show different bases
EITHER_STRAND = _after(MATES_DIFFER, 1)  # whether nothing but this base, at most, tells the fragment's strand

REF, ALT, AMBIGUOUS, OTHER = range(4)
"""The groups into which one allele sorts fragments: those that show the reference, the allele, either of the two, and
some other allele."""
# At an indel, BASE is the fragment's group, and QUALITY is how many phreds better it fits that group's haplotypes than
# the next group's. Two more fields take the place of the neighbouring bases.
MISFIT = BEFORE  # the fragment's cost on its best haplotype, in tens of phreds
SPANS = Field(AFTER.shift, 1)  # whether its segment reaches both ends of the cluster


@shared
def pack(field: Field, value: int) -> int:
    """Return a value shifted into its field, and capped at the field's largest value."""
    return min(wide(value), field.most) << field.shift


@shared
def unpack(word: int, field: Field) -> int:
    return word >> field.shift & field.most


@shared
def site_depth(site: np.void) -> int:
    """Return the number of fragments counted at a site, which may be more than its number of observations."""
    depth = 0
    for base in range(4):
        depth += site["counts"][OT, base] + site["counts"][OB, base]
    return depth


@shared
def is_cpg_context(site: np.void, strand: int, neighbour: int) -> bool:
    """Return whether a strand's cytosine here would be in a CpG, given the fragment's next base along that strand.

    If that base is N, the reference and the candidate alleles decide.
    """
    if neighbour == N:
        return bool(site["in_cpg"][strand])
    return is_cpg(strand, neighbour)


@shared
def may_convert(site: np.void, strand: int, neighbour: int) -> bool:
    """Return whether a cytosine here could read as converted, given the fragment's next base along its strand."""
    return is_cpg_context(site, strand, neighbour) | (site["converts"][strand] != 0)


@shared
def neighbour_of(word: int, side: int) -> int:
    """Return the fragment's base that follows the site along a strand."""
    return unpack(word, AFTER) if side == OT else unpack(word, BEFORE)


@shared
def group_of(site: np.void, alt: int, word: int) -> tuple[int, bool, bool]:
    """Return an observation's group at an SNV, whether its cytosine may convert, and whether that blurs the alleles.

    A base that may be a converted cytosine counts for the allele that has the cytosine, or is ambiguous if the other
    allele is the converted base itself.
    """
    ref, base, strand = wide(site["ref"]), unpack(word, BASE), unpack(word, STRAND)
    unconverted, converted = unconverted_base(strand), converted_base(strand)
    convertible = may_convert(site, strand, neighbour_of(word, strand))
    blurred = convertible and unconverted in (ref, alt) and converted in (ref, alt)
    source = unconverted if convertible and base == converted and unconverted in (ref, alt) else base
    group = AMBIGUOUS if blurred and base == converted else REF if source == ref else ALT if source == alt else OTHER
    return group, convertible, blurred
