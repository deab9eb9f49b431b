"""Find where molecules gain or lose units of a repeat (stutter), and where the sequencer skips or adds a base."""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import C, G, N
from tapwood.simulate.draws import exponential, mix

MAX_UNIT = 4
"""The most bases in the unit of a repeat that slips."""
MAX_SLIP = 4
"""The most units that one slip gains or loses."""

_HEAVY_MIN_LENGTH = 7
"""With "heavy" slippage, the fewest bases in a repeat that slips. It must also have four units."""
_HEAVY_RATE = 0.002
"""With "heavy" slippage, the chance of a slip in the shortest homopolymer. It grows quadratically with length."""
_HEAVY_MAX_RATE = 0.3
"""With "heavy" slippage, the highest chance of a slip."""

_COPIES = (3, 4, 5, 8, 10, 12, 15, 20, 30)
"""The numbers of units at which `_PHREDS` gives values. Those between are interpolated."""
_PHREDS = {
    "pcr-free": ((41, 40, 38, 29, 24, 21, 19, 15, 12), (38, 33, 29, 23, 21, 20, 18, 15, 12)),
    "pcr": ((41, 39, 36, 24, 16, 12, 10, 7, 6), (37, 31, 26, 16, 14, 13, 11, 10, 8)),
}
"""The chance that a molecule slips in a repeat, as a phred: a row for runs of A or T, and one for longer units."""
_LEAST_COPIES = {1: 4, 2: 3, 3: 3, 4: 3}
"""The fewest units in a repeat that slips, by the bases in its unit."""
_UNIT_PHREDS = {1: 0, 2: 0, 3: 2, 4: 3}
"""The phreds that are added to those of `_PHREDS`, by the bases in the unit."""
_C_OR_G_PHREDS = -2
"""The phreds that are added for a run of C or G."""
_LOCUS_DRAWS = 4
"""A locus scales its rate by the mean of this many exponential draws, which is 1 with a deviation of 0.5."""
_MAX_RATE = 0.4
"""With "pcr" and "pcr-free" slippage, the highest chance of a slip."""
_READ_INDEL_RATE = 10**-4.5
"""With those, the chance that a read skips or adds a base, at each base outside repeats."""


class Slips(NamedTuple):
    """Arrays with an entry for each base of a sequence. The first three describe a tandem repeat, at its first base."""

    unit: np.ndarray
    """The bases in the repeat's unit."""
    most: np.ndarray
    """The most units that a molecule can gain or lose."""
    rate: np.ndarray
    """The chance that a molecule slips."""
    read_indel_rate: np.ndarray
    """The chance that a read skips this base, or has another before it."""


def find_slips(bases: np.ndarray, positions: np.ndarray, key: np.uint64, slippage: str) -> Slips:
    """Return the slips of a sequence whose bases lie at `positions`, for one of `SLIPPAGES`."""
    slips = Slips(*np.zeros((2, len(bases)), np.uint8), *np.zeros((2, len(bases)), np.float32))
    repeat_edges = np.zeros(len(bases) + 1, np.int32)
    for unit in range(MAX_UNIT, 0, -1):  # A homopolymer has every period, so the shortest is written last.
        if slippage == "heavy":
            starts, lengths = tandem_repeats(bases, unit, max(_HEAVY_MIN_LENGTH, 4 * unit))
            rates = _HEAVY_RATE * ((lengths - _HEAVY_MIN_LENGTH + 1) / unit) ** 2
            slips.most[starts], slips.rate[starts] = 1, np.minimum(rates, _HEAVY_MAX_RATE)
        else:
            starts, lengths = tandem_repeats(bases, unit, _LEAST_COPIES[unit] * unit)
            loci = mix(key, positions[starts - 1])  # The base before a repeat is the same for all its alleles.
            scales = np.mean([exponential(loci, draw) for draw in range(_LOCUS_DRAWS)], axis=0)
            rates = scales * _mean_rates(slippage, unit, lengths / unit, bases[starts])
            slips.most[starts] = np.minimum(lengths // unit // 2, MAX_SLIP)
            slips.rate[starts] = np.minimum(rates, _MAX_RATE)
            repeat_edges[starts] += 1
            repeat_edges[starts + lengths] -= 1
        slips.unit[starts] = unit
    if slippage != "heavy":
        slips.read_indel_rate[np.cumsum(repeat_edges[:-1]) == 0] = _READ_INDEL_RATE
    return slips


def tandem_repeats(bases: np.ndarray, unit: int, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and lengths of the tandem repeats with a period of `unit` and at least `least` bases."""
    same = (bases[:-unit] == bases[unit:]) & (bases[unit:] != N)
    edges = np.flatnonzero(np.diff(same, prepend=False, append=False))
    starts, lengths = edges[::2], edges[1::2] - edges[::2] + unit
    return starts[lengths >= least], lengths[lengths >= least]


def _mean_rates(slippage: str, unit: int, copies: np.ndarray, first_bases: np.ndarray) -> np.ndarray:
    """Return each repeat's chance of a slip, before its locus scales it."""
    phreds = np.interp(copies, _COPIES, _PHREDS[slippage][unit > 1]) + _UNIT_PHREDS[unit]
    if unit == 1:
        phreds += _C_OR_G_PHREDS * np.isin(first_bases, (C, G))
    return 10 ** (-phreds / 10)
