"""The table of candidate alleles, in which SNVs and indels alike replace some reference bases with their own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide

MOST_ALLELES = 4
"""The most alleles at one site, counting the reference's. A site numbers its alleles as VCF does: 0 is the reference,
and its rows in the table follow from 1."""
PHRED = 100
"""The number of units of cost in one phred. A cost is a negative log-likelihood, held as an integer."""
SNV_PRIOR = 30 * PHRED
"""The prior cost of having an SNV, which is that of one site in a thousand."""

ALONE, REALIGNED, TANGLED = range(3)
"""An allele's `state`: it is judged by its own column of the pileup, by the haplotypes of its cluster, or not at
all."""
LEAST_MARGIN = -300 * PHRED
"""The lowest margin, in units of cost. It is also the margin of an allele that is on no haplotype."""

ALLELE = np.dtype(
    [
        ("site", "i4"),  # its row among the sites
        ("position", "i4"),  # 0-based; an indel's is that of its anchor, the base before it
        ("span", "i4"),  # how many reference bases it replaces; an indel's include the anchor, as in VCF
        ("ref", "i4"),  # where those reference bases start in the table's `bases`
        ("alt", "i4"),  # where its own bases start there
        ("length", "i4"),  # how many bases of its own it has, with any anchor
        ("kind", "u1"),  # its class from `classes`, which chooses its forest
        ("state", "u1"),  # ALONE, REALIGNED or TANGLED
        # The next five fields are set only if it is REALIGNED, but every indel has a prior. A margin is the difference
        # in cost between two best pairs of haplotypes.
        ("near_indels", "u1"),  # how many members of its cluster are indels
        ("near_snvs", "u1"),  # how many members of its cluster are SNVs
        ("margin", "i4"),  # how much better the best pair with it is than the best without it, before its prior
        ("homozygous_margin", "i4"),  # how much better the best pair with two copies is than the best with one
        ("prior", "i2"),  # the prior cost of having it
        # The next fields come from `linkage`. Its haplotype is that of most of its fragments.
        ("heterozygotes", "u1"),  # how many SNVs around it look heterozygous
        ("homozygotes", "u1"),  # how many look homozygous
        ("neighbours", "u2", (2,)),  # the heterozygotes and the homozygotes further around, weighed by nearness
        ("linked", "u1"),  # how many of its markers have an allele that goes with it, and one that goes with REF
        ("most_discordant", "u1"),  # the most fragments that need a third haplotype with any one marker
        ("refs_alongside", "u1"),  # REF fragments that the markers put on its haplotype
        ("refs_opposite", "u1"),  # REF fragments that they put on the other
        ("alts_alongside", "u1"),
        ("alts_opposite", "u1"),
        ("pooled_refs", "i4"),  # the fragments of the other haplotype, summed over it and its linked markers
        ("pooled_alts", "i4"),  # those of its own
        ("local_depth", "i4"),  # the mean depth at it and at the SNVs around it
        ("usual_depth", "i4"),  # the library's, or 0 if its depth is uneven
        ("proposals", "i4"),  # how many fragments have it in their own alignment; an SNV has this only as a member
        # The remaining fields are set only for an indel.
        ("period", "u1"),  # the length of the repeat unit of its inserted or deleted bases
        ("repeat", "u1"),  # how many reference bases it deletes, or could slide along
        ("is_in_repeat", "?"),  # whether it adds or takes copies of something, so that only a whole read tells how many
        ("is_adrift", "?"),  # whether that repeat starts too far back for the indel to be left-aligned
        ("slip", "u1"),  # the rate of stutter in that repeat, in phreds
        ("rival_margin", "i4"),  # the margin of the best other indel in the same repeat, or LEAST_MARGIN
        ("measuring", "i4"),  # how many fragments fit it from one side of its repeat to the other
        ("outrunning", "i4", (2,)),  # how many show more of its repeat than the reference has, and than it has
        ("depth", "i4"),  # the depth of the pileup at its anchor
    ],
    align=True,
)


class Alleles(NamedTuple):
    """`ALLELE` rows in the order of their sites, and the bases that they point into.

    A site has the SNVs of one position, or one indel. A window's SNVs come first, by position.
    """

    rows: np.ndarray
    bases: np.ndarray

    @property
    def site_count(self) -> int:
        return int(self.rows[-1]["site"]) + 1 if len(self.rows) else 0


@shared
def genotype_index(one: int, other: int) -> int:
    """Return the index of an unordered pair of bases, or of allele numbers, in the VCF specification's genotype order.

    That order is 0/0, 0/1, 1/1, 0/2, 1/2, 2/2, and so on.
    """
    high = max(one, other)
    return high * (high + 1) // 2 + min(one, other)


@shared
def allele_extent(alleles: Alleles, first_row: int, number: int) -> tuple[int, int]:
    """Return where an allele starts and ends in `alleles.bases`, given its site's first row and its allele number."""
    row = alleles.rows[first_row + max(number - 1, 0)]
    start, length = (row["alt"], row["length"]) if number else (row["ref"], row["span"])
    return wide(start), wide(start) + length


@shared
def snv_base(alleles: Alleles, first_row: int, number: int) -> int:
    """Return the base of an allele at a site of SNVs, given the site's first row and the allele's number."""
    return wide(alleles.bases[allele_extent(alleles, first_row, number)[0]])


def kinds_of(backend: Backend, alleles: Alleles) -> np.ndarray:
    """Return the class of each allele, in an array on the host."""
    kinds = backend.empty(len(alleles.rows), ALLELE["kind"])
    backend.launch(_list_kinds, len(kinds), alleles.rows, kinds)
    return backend.download(kinds)


@step
def _list_kinds(share: Share, rows: np.ndarray, kinds: np.ndarray) -> None:
    for index in range(share.first, share.end):
        kinds[index] = rows[index]["kind"]


def join_alleles(parts: Sequence[Alleles]) -> Alleles:
    """Join the tables of several windows end to end, renumbering their sites and their offsets into the bases."""
    rows, counts = joined([part.rows for part in parts]), [len(part.rows) for part in parts]
    rows["site"] += offsets([part.site_count for part in parts], counts)
    for column in ("ref", "alt"):
        rows[column] += offsets([len(part.bases) for part in parts], counts)
    return Alleles(rows, joined([part.bases for part in parts]))
