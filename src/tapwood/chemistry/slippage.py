"""How often a molecule gains or loses units of a short tandem repeat, and how often a chromosome has done so.

The first is polymerase slippage, which reads show as stutter, and one such event is a slip. The second is the prior of
a true indel. Every table here is in phreds, and is indexed by the repeat's period and its number of copies.
"""

from collections.abc import Sequence

import numpy as np

MOST_PERIOD = 6
"""The longest repeat unit, in bases. A table has a row for each period up to this, and row 0 is for no repeat."""
MOST_COPIES = 30
"""A table has a column for each number of copies up to this. Longer repeats use the last column."""
GAP = 45
"""The rate, in phreds, at which a read has a gap outside repeats."""

_COPIES = (1, 5, 8, 10, 12, 15, 20, 30)
"""The numbers of copies at which the curves below are given. Tables interpolate between them."""
# Each of these has a curve for one-base units and a curve for two-base units, in phreds. The first two are the stutter
# of typical PCR-free and PCR libraries, and the third is the rate of true variants.
_PCR_FREE = ((GAP, 38, 29, 24, 21, 19, 15, 11), (GAP, 29, 23, 21, 20, 18, 15, 12))
_PCR = ((GAP, 36, 24, 16, 12, 10, 7, 5), (GAP, 26, 16, 14, 13, 11, 10, 7))
_VARIANT = ((42, 32, 16, 10, 7, 6, 4, 4), (42, 17, 8, 5, 4, 3, 2, 2))
_MOST_SLIPPERY = 4
"""The lowest value, in phreds, and so the highest rate of stutter, that `typical_slips` gives."""


def typical_slips(pcr: float) -> np.ndarray:
    """Return a table of the share of molecules that slip in a repeat, in phreds, for a typical library.

    `pcr` is 0 for a PCR-free library and 1 for a usual amount of PCR.
    """
    free = _table(_PCR_FREE)
    return np.maximum(free + pcr * (_table(_PCR) - free), _MOST_SLIPPERY)


def slip_table(fitted: Sequence[Sequence[int]]) -> np.ndarray:
    """Return a library's fitted table in whole phreds or, if it has none, one halfway between PCR-free and PCR."""
    return np.rint(fitted if fitted else typical_slips(0.5)).astype(np.uint8)


def variant_table() -> np.ndarray:
    """Return a table of the share of repeats in which a person differs from the reference, in whole phreds."""
    return np.rint(_table(_VARIANT)).astype(np.uint8)


def _table(curves: Sequence[Sequence[int]]) -> np.ndarray:
    """Interpolate the curves of one-base and two-base units into a table by period and copies.

    Longer units are taken to behave as two-base ones do, copy for copy.
    """
    one, two = (np.interp(np.arange(MOST_COPIES + 1), _COPIES, curve) for curve in curves)
    return np.stack([np.full_like(one, one[0]), one, *[two] * (MOST_PERIOD - 1)])
