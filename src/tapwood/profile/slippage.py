"""Measure how often the sampled molecules slip in short tandem repeats."""

import numpy as np

from tapwood.chemistry.slippage import MOST_COPIES, MOST_PERIOD, typical_slips
from tapwood.genome.bases import N
from tapwood.reads.cigar import net_gap
from tapwood.reads.pileup import Pileup, ReferenceSlice, spans_near
from tapwood.runtime.jit import kernel, shared

SLIPS_SHAPE = (MOST_PERIOD + 1, MOST_COPIES + 1, 2)
"""By period and copies, the fragments that span a repeat with the length of one of its alleles, and with another."""

_LONGEST_PERIOD, _SHORTEST, _FEWEST_COPIES, _FLANK = 4, 6, 4, 8
_FEWEST_READS, _MOST_READS, _ALLELE_SHARE, _LONGEST_GAP = 8, 60, 0.3, 40
_PCR_LEVELS = np.linspace(-1, 2, 31)
_TRUSTED_SLIPS = 20  # at this many, a cell's own rate counts as much as the library's curve


def count_slips(pileup: Pileup, stretch: ReferenceSlice) -> np.ndarray:
    slips = np.zeros(SLIPS_SHAPE, np.int64)
    _count(pileup, stretch, np.empty(2 * _LONGEST_GAP + 1, np.int64), slips)
    return slips


def fit_slippage(slips: np.ndarray) -> list[list[int]]:
    """`ChemistryTable.slippage`: the typical curves that fit best, moved towards each cell's own rate."""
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
def _count(pileup: Pileup, stretch: ReferenceSlice, by_gap: np.ndarray, slips: np.ndarray) -> None:
    origin, bases = stretch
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
    shift = 2 if period == 4 else 1
    return bool(period > 1 and bases[start] == bases[start + shift] and bases[start + 1] == bases[start + 1 + shift])


@shared
def _count_repeat(pileup: Pileup, start: int, end: int, by_gap: np.ndarray, cell: np.ndarray) -> None:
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
