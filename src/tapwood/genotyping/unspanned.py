"""Find the alleles of a called pair of haplotypes that rest on a guess at a repeat's length."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.classes import INDEL
from tapwood.evidence.haplotypes import growth
from tapwood.evidence.layout import REF
from tapwood.genotyping.calls import Scored
from tapwood.runtime.jit import shared, wide

_FEWEST_OUTRUNNING = 2
"""A genotype is not trusted if this many fragments show a longer repeat than it has."""
_RAREST_OUTRUNNING = 8
"""There must also be one of them for every this many fragments that cross its longer allele."""


class Guesses(NamedTuple):
    """Two sets of a cluster's members, each a bit mask."""

    outrun: int
    """The indels, called or not, of whose repeat many fragments show more than either haplotype has."""
    members: int
    """The members that lie only on haplotypes with a repeat of unknown length. They may make up for a wrong one."""


@shared
def guesses_of(scored: Scored, cluster: np.void, pair: np.ndarray) -> Guesses:
    """Return the guesses in a pair of haplotypes.

    An insertion of other sequence needs no fragment to cross it, since the reads from its two sides overlap in just one
    way.
    """
    outrun, unknown, guessed, known = _outrun_members(scored, cluster, pair), wide(0), wide(0), wide(0)
    longest = max(growth(cluster, scored.alleles, pair[0]), growth(cluster, scored.alleles, pair[1]))
    for member in range(cluster["members"]):
        allele = scored.alleles.rows[cluster["rows"][member]]
        unknown |= wide(allele["is_in_repeat"] and allele["measuring"] == 0) << member
    for haplotype in pair:
        if haplotype & unknown or (outrun and growth(cluster, scored.alleles, haplotype) == longest):
            guessed |= haplotype
        else:
            known |= haplotype
    return Guesses(outrun, guessed & ~known)


@shared
def _outrun_members(scored: Scored, cluster: np.void, pair: np.ndarray) -> int:
    """Return the indels that are outrun, by fragments of a chromosome that is too long for any of them to cross."""
    longer = pair[wide(growth(cluster, scored.alleles, pair[1]) > growth(cluster, scored.alleles, pair[0]))]
    has_indel, found = False, wide(0)
    for member in range(cluster["members"]):
        has_indel |= longer >> member & 1 == 1 and scored.alleles.rows[cluster["rows"][member]]["kind"] == INDEL
    for member in range(cluster["members"]):
        allele, has_it = scored.alleles.rows[cluster["rows"][member]], longer >> member & 1
        counts, outrunning = scored.sites[allele["site"]]["counts"], allele["outrunning"][has_it]
        crossing = allele["measuring"] if has_it else counts[OT, REF] + counts[OB, REF]
        if (has_it or not has_indel) and outrunning >= _FEWEST_OUTRUNNING:
            found |= wide(_RAREST_OUTRUNNING * outrunning >= crossing) << member
    return found
