"""Weigh two copies of an SNV against one, by more than its own column of the pileup."""

import math

import numpy as np

from tapwood.evidence.alleles import PHRED
from tapwood.evidence.neighbours import WHOLE_NEIGHBOUR
from tapwood.runtime.jit import shared, wide

_USUAL_NEIGHBOURS = (0.4 * WHOLE_NEIGHBOUR, 0.3 * WHOLE_NEIGHBOUR)
"""These heterozygotes and homozygotes are added to an allele's neighbours, so that a few say little."""
_BY_NEIGHBOURS = 12 * PHRED
"""The prior odds of two copies for each tenfold ratio of those. All three were fitted to the training truth sets."""
_ON_ONE_HAPLOTYPE = 150
"""What each fragment after the first takes from two copies. It is under a half, since the markers' phase is fitted."""
_MISPHASED = 20 * PHRED
"""The cost of a fragment that its markers put on the wrong haplotype."""
_FOREIGN = 25 * PHRED
"""The prior cost of a homozygote's having reads of another locus, which show REF."""
_FOREIGN_REF = 620
"""What each REF fragment then costs, beyond a half, if it is one of a share of 0.12."""
_FOREIGN_ALT = 245
"""What each ALT fragment then costs less than a half."""


@shared
def homozygous_lead(allele: np.void, by_likelihood: int, refs: int, alts: int) -> int:
    """Return how much likelier two copies of an allele are than one, in units of cost.

    `by_likelihood` is that ratio if fragments come from either haplotype by chance. But where markers put them all on
    one haplotype, they say little of the other; and ALT on both haplotypes means two copies.
    A few of the fragments `refs` among many `alts` are likelier to be misplaced than to be a chromosome's.
    """
    phased = wide(allele["alts_alongside"]) + allele["alts_opposite"] + allele["refs_opposite"]
    by_phase = _MISPHASED * min(allele["alts_opposite"], 2) - _ON_ONE_HAPLOTYPE * max(phased - 1, 0)
    lead = by_phase + (
        max(by_likelihood, _FOREIGN_ALT * alts - _FOREIGN_REF * refs - _FOREIGN) if refs else by_likelihood
    )
    ratio = (allele["neighbours"][1] + _USUAL_NEIGHBOURS[1]) / (allele["neighbours"][0] + _USUAL_NEIGHBOURS[0])
    return wide(lead + round(_BY_NEIGHBOURS * math.log10(ratio)))
