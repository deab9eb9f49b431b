"""The table of candidate alleles. An SNV is the allele that puts one base in place of one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide

MOST_ALLELES = 4
"""At one site, with the reference's. A site numbers its alleles as VCF does: 0 is the reference, then its rows."""
PHRED = 100
"""The units of cost in one phred."""
SNV_PRIOR = 30 * PHRED  # one site in a thousand

ALONE, REALIGNED, TANGLED = range(3)
"""An allele is judged by its own column of the pileup, by the haplotypes of its cluster, or not at all."""
NO_HAPLOTYPE = -300 * PHRED
"""The lowest margin, and that of an allele that is on no haplotype."""

ALLELE = np.dtype(
    [
        ("site", "i4"),  # its row among the sites
        ("position", "i4"),
        ("span", "i4"),  # how many reference bases it replaces; an indel's include the anchor, as in VCF
        ("ref", "i4"),  # where those start in the table's `bases`
        ("alt", "i4"),  # where its own bases start
        ("length", "i4"),  # and how many they are
        ("kind", "u1"),  # its class, and so its forest
        ("state", "u1"),
        # The next five are known if it is REALIGNED. The margins are between the best pairs of haplotypes.
        ("near_indels", "u1"),  # the members of its cluster
        ("near_snvs", "u1"),
        ("margin", "i4"),  # with it, over without it, before its prior
        ("homozygous_margin", "i4"),  # with two copies, over one
        ("prior", "i2"),  # the cost of having it
        # The rest are an indel's.
        ("period", "u1"),  # of its own bases
        ("repeat", "u1"),  # the reference bases that it deletes, or along which it could slide
        ("is_adrift", "?"),  # whether that repeat starts too far back to align it there
        ("slip", "u1"),  # how seldom molecules slip there, in phreds
        ("rival_margin", "i4"),  # that of the best other indel in the same repeat
        ("proposals", "i4"),  # fragments whose own alignment has it
        ("depth", "i4"),  # of the pileup at its anchor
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
    """The place of a pair of bases, or of VCF allele numbers, in VCF's order of genotypes."""
    high = max(one, other)
    return high * (high + 1) // 2 + min(one, other)


@shared
def allele_extent(alleles: Alleles, first_row: int, number: int) -> tuple[int, int]:
    """Where an allele starts and ends in the table's bases, by its site's first row and its number."""
    row = alleles.rows[first_row + max(number - 1, 0)]
    start, length = (row["alt"], row["length"]) if number else (row["ref"], row["span"])
    return wide(start), wide(start) + length


@shared
def snv_base(alleles: Alleles, first_row: int, number: int) -> int:
    """The base of an allele at a site of SNVs."""
    return wide(alleles.bases[allele_extent(alleles, first_row, number)[0]])


def kinds_of(backend: Backend, alleles: Alleles) -> np.ndarray:
    """On the host."""
    kinds = backend.empty(len(alleles.rows), ALLELE["kind"])
    backend.launch(_list_kinds, len(kinds), alleles.rows, kinds)
    return backend.download(kinds)


@step
def _list_kinds(share: Share, rows: np.ndarray, kinds: np.ndarray) -> None:
    for index in range(share.first, share.end):
        kinds[index] = rows[index]["kind"]


def join_alleles(parts: Sequence[Alleles]) -> Alleles:
    """One table for the sites of several windows, end to end."""
    rows, counts = joined([part.rows for part in parts]), [len(part.rows) for part in parts]
    rows["site"] += offsets([part.site_count for part in parts], counts)
    for column in ("ref", "alt"):
        rows[column] += offsets([len(part.bases) for part in parts], counts)
    return Alleles(rows, joined([part.bases for part in parts]))
