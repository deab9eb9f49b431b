"""Spell alleles and genotypes in letters."""

import numpy as np

from tapwood.evidence.alleles import Alleles, allele_extent
from tapwood.genome.bases import decode
from tapwood.genotyping.calls import STAR


def ref_and_alt(alleles: Alleles, row: int) -> tuple[str, str]:
    """Return the REF and ALT of an allele by itself, without the padding that a shared record may add."""
    ref, alt = (decode(alleles.bases[slice(*allele_extent(alleles, row, number))]) for number in range(2))
    return ref, alt


def as_in_vcf(alleles: Alleles, call: np.void, row: int) -> tuple[str, str]:
    """Return an allele's REF and ALT, padded to the longest REF that its call lists.

    For example, beside CAA>C, the allele CA>C is written CAA>CA.
    """
    ref, alt = ref_and_alt(alleles, row)
    listed = [call["first_allele"] + number - 1 for number in call["alleles"][1 : call["listed"]] if number != STAR]
    longest = max([ref, *(ref_and_alt(alleles, other)[0] for other in listed)], key=len)
    return longest, alt + longest[len(ref) :]


def genotype_text(alleles: Alleles, call: np.void) -> str:
    """Return a passing call's genotype in letters, such as `CA/C` or `T/*`."""

    def spelt(place: int) -> str:
        number = call["alleles"][max(place, 1)]
        return "*" if number == STAR else as_in_vcf(alleles, call, call["first_allele"] + number - 1)[int(place > 0)]

    return "/".join(map(spelt, call["genotype"][: call["ploidy"]]))
