"""The table of candidate alleles. An SNV is the allele that puts one base in place of one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.jit import shared, wide

MOST_ALLELES = 4
"""At one site, with the reference's. A site numbers its alleles as VCF does: 0 is the reference, then its rows."""

ALLELE = np.dtype(
    [
        ("site", "i4"),  # its row among the sites
        ("position", "i4"),
        ("span", "i4"),  # how many reference bases it replaces, which is the same for all of a site's alleles
        ("ref", "i4"),  # where those start in the table's `bases`
        ("alt", "i4"),  # where its own bases start
        ("length", "i4"),  # and how many they are
        ("kind", "u1"),  # its class, and so its forest
    ],
    align=True,
)


class Alleles(NamedTuple):
    """`ALLELE` rows in the order of their sites, each of which has at least one, and the bases that they point into."""

    rows: np.ndarray
    bases: np.ndarray

    @property
    def site_count(self) -> int:
        return int(self.rows[-1]["site"]) + 1 if len(self.rows) else 0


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


def join_alleles(parts: Sequence[Alleles]) -> Alleles:
    """One table for the sites of several windows, end to end."""
    rows, counts = joined([part.rows for part in parts]), [len(part.rows) for part in parts]
    rows["site"] += offsets([part.site_count for part in parts], counts)
    for column in ("ref", "alt"):
        rows[column] += offsets([len(part.bases) for part in parts], counts)
    return Alleles(rows, joined([part.bases for part in parts]))
