"""Measure stutter: how often the library's molecules slip, and so gain or lose units of a short tandem repeat."""

import numpy as np

from tapwood.chemistry.slippage import MOST_COPIES, MOST_PERIOD, typical_slips
from tapwood.genome.bases import N
from tapwood.reads.cigar import net_gap
from tapwood.reads.pileup import Pileup, ReferenceSlice, spans_near
from tapwood.runtime.jit import kernel, shared

SLIPS_SHAPE = (MOST_PERIOD + 1, MOST_COPIES + 1, 2)
"""The shape of the counts of fragments that span repeats: by the repeat's period and copies, and then by whether the
fragment shows the length of one of its alleles (0) or another length (1).
"""

_LONGEST_PERIOD = 4
"""The longest repeat unit that is measured, in bases."""
_SHORTEST = 6
"""The shortest repeat that is measured, in bases."""
_FEWEST_COPIES = 4
"""The fewest copies of its unit that a measured repeat has."""
_FLANK = 8
"""The bases that a read must have aligned on each side of a repeat to span it."""
_FEWEST_READS = 8
"""The fewest spanning reads with which a repeat is counted."""
_MOST_READS = 60
"""The most spanning reads that are counted at one repeat."""
_ALLELE_SHARE = 0.3
"""A length that this share of a repeat's reads show is taken for an allele. Any rarer length is stutter."""
_LONGEST_GAP = 40
"""A read's net gain or loss of bases is capped at this many."""
_PCR_LEVELS = np.linspace(-1, 2, 31)
"""The levels of `typical_slips` that are tried, where 0 is a PCR-free library and 1 a usual PCR."""
_TRUSTED_SLIPS = 20
"""With this many slips at one period and number of copies, their own rate counts as much as the library's curve."""


def count_slips(pileup: Pileup, reference: ReferenceSlice) -> np.ndarray:
    """Return counts of `SLIPS_SHAPE`, from the pileup's reads over the repeats in a slice of the reference."""
    slips = np.zeros(SLIPS_SHAPE, np.int64)
    _count(pileup, reference, np.empty(2 * _LONGEST_GAP + 1, np.int64), slips)
    return slips


def fit_slippage(slips: np.ndarray) -> list[list[int]]:
    """Return `ChemistryTable.slippage`, in phreds by period and copies, from counts of `SLIPS_SHAPE`.

    The typical curve with the best binomial likelihood is chosen, under a weak prior for a level of 0.5. Each entry is
    then moved from that curve towards its own measured rate.
    """
    faithful, slipped = np.moveaxis(slips, -1, 0)
    rates = 10 ** (-np.array([typical_slips(level) for level in _PCR_LEVELS]) / 10)
    fits = (slipped * np.log(rates) + faithful * np.log1p(-rates)).sum(axis=(1, 2)) - (_PCR_LEVELS - 0.5) ** 2
    curve = rates[fits.argmax()]
    return (
        np.rint(-10 * np.log10((slipped + _TRUSTED_SLIPS) / (slips.sum(axis=-1) + _TRUSTED_SLIPS / curve)))
        .astype(int)
        .tolist()
    )


@kernel
def _count(pileup: Pileup, reference: ReferenceSlice, by_gap: np.ndarray, slips: np.ndarray) -> None:
    """Find each perfect tandem repeat in the reference, and add its fragments to `slips`. `by_gap` is scratch space."""
    origin, bases = reference
    for period in range(1, _LONGEST_PERIOD + 1):
        start = 0
        for at in range(period, len(bases)):
            if bases[at] == bases[at - period] and bases[at] != N:
                continue
            if at - start >= max(_SHORTEST, _FEWEST_COPIES * period) and not _has_shorter_unit(bases, start, period):
                cell = slips[period, min((at - start) // period, MOST_COPIES)]
                _count_repeat(pileup, origin + start, origin + at, by_gap, cell)
            start = at - period + 1


@shared
def _has_shorter_unit(bases: np.ndarray, start: int, period: int) -> bool:
    """Return whether the repeat at `start` also has a shorter period, as ATAT has, and so is counted under that."""
    shift = 2 if period == 4 else 1
    return bool(period > 1 and bases[start] == bases[start + shift] and bases[start + 1] == bases[start + 1 + shift])


@shared
def _count_repeat(pileup: Pileup, start: int, end: int, by_gap: np.ndarray, cell: np.ndarray) -> None:
    """Add the fragments that span one repeat to `cell`: first those with an allele's length, then the others."""
    for gap in range(len(by_gap)):
        by_gap[gap] = 0
    first, last = spans_near(pileup, start, end)
    reads = 0
    for span in pileup.spans[first:last]:
        for read in span["reads"]:
            row = pileup.reads.rows[read]
            if read >= 0 and row["start"] <= start - _FLANK and row["end"] >= end + _FLANK and reads < _MOST_READS:
                gap = net_gap(pileup.reads.data, row, start - 1, end + 1)
                by_gap[min(max(gap, -_LONGEST_GAP), _LONGEST_GAP) + _LONGEST_GAP] += 1
                reads += 1
                break
    for count in by_gap[: len(by_gap) if reads >= _FEWEST_READS else 0]:
        cell[int(count < _ALLELE_SHARE * reads)] += count
