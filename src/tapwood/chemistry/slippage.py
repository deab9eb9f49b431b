"""How often a molecule gains or loses units of a short tandem repeat, and how often a chromosome has done so."""

from collections.abc import Sequence

import numpy as np

MOST_PERIOD, MOST_COPIES = 6, 30
"""Tables have a row for each period and a column for each count of copies, up to these. Row 0 is for no repeat."""
GAP = 45
"""In phreds, how seldom a read has a gap outside repeats."""

_COPIES = (1, 5, 8, 10, 12, 15, 20, 30)
# Each has a row for one-base units, and one for two-base units.
_PCR_FREE = ((GAP, 38, 29, 24, 21, 19, 15, 11), (GAP, 29, 23, 21, 20, 18, 15, 12))
_PCR = ((GAP, 36, 24, 16, 12, 10, 7, 5), (GAP, 26, 16, 14, 13, 11, 10, 7))
_VARIANT = ((42, 32, 16, 10, 7, 6, 4, 4), (42, 17, 8, 5, 4, 3, 2, 2))
_MOST_SLIPPERY = 4


def typical_slips(pcr: float) -> np.ndarray:
    """In phreds, the share of molecules that slip in a repeat. `pcr` is 0 for a PCR-free library, 1 for a usual PCR."""
    free = _table(_PCR_FREE)
    return np.maximum(free + pcr * (_table(_PCR) - free), _MOST_SLIPPERY)


def slip_table(fitted: Sequence[Sequence[int]]) -> np.ndarray:
    """A library's own table, in whole phreds; or without one, a table between the two kinds of library."""
    return np.rint(fitted if fitted else typical_slips(0.5)).astype(np.uint8)


def variant_table() -> np.ndarray:
    """In phreds, the share of repeats in which a person differs from the reference."""
    return np.rint(_table(_VARIANT)).astype(np.uint8)


def _table(curves: Sequence[Sequence[int]]) -> np.ndarray:
    """Longer units are taken to behave as two-base ones do, copy for copy."""
    one, two = (np.interp(np.arange(MOST_COPIES + 1), _COPIES, curve) for curve in curves)
    return np.stack([np.full_like(one, one[0]), one, *[two] * (MOST_PERIOD - 1)])
