"""Features of the reference around an allele."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import onward, seen_from
from tapwood.evidence.layout import FLANK
from tapwood.features.read_support import ratio
from tapwood.genome.bases import C, G, N
from tapwood.runtime.jit import shared, unsigned, wide

_WIDTH = 2 * FLANK + 1
"""The number of bases in a site's flank, counting the site itself."""
_LONGEST_PERIOD = 6
"""The longest repeat unit that is looked for, in bases."""
_NEARBY = 5
"""A repeat counts for `nearby_repeat` if it comes within this many bases of the site."""
_BIT = 1000
"""The number of integer units in one bit of entropy. Integer sums are the same on every device."""
_N_LOG_N = np.rint([_BIT * n * np.log2(max(n, 1)) for n in range(_WIDTH + 1)]).astype(np.int64)
"""The value of n log2(n) in those units, for each count n that a base can have in a flank."""


class _Bits(NamedTuple):
    """A flank as three bit masks, each with a bit for each position.

    `low` and `high` hold the two bits of each base's code, and `known` marks the bases that are not N.
    """

    low: int
    high: int
    known: int


@shared
def context_features(site: np.void, alt: int, own: int, row: np.void) -> None:
    """Fill the features of an SNV that come from the site's flank and from the candidates near it.

    `alt` is the SNV's base, and `own` is the strand from which it is seen.
    """
    flank, ref = site["flank"], wide(site["ref"])
    step = onward(own)
    row["ref_base"] = seen_from(own, ref)
    row["alt_base"] = seen_from(own, alt)
    row["base_before"] = seen_from(own, wide(flank[FLANK - step]))
    row["base_after"] = seen_from(own, wide(flank[FLANK + step]))
    row["is_transition"] = abs(ref - alt) == 2
    with_ref, with_alt = _as_bits(flank, ref), _as_bits(flank, alt)
    row["ref_run"] = _longest_repeat(with_ref, 1, 1, 0)
    row["alt_run"] = _longest_repeat(with_alt, 1, 1, 0)
    row["ref_repeat"] = _longest_repeat(with_ref, 2, _LONGEST_PERIOD, 0)
    row["alt_repeat"] = _longest_repeat(with_alt, 2, _LONGEST_PERIOD, 0)
    row["sites_within_10"] = site["near_sites"]
    row["sites_within_50"] = site["far_sites"]


@shared
def flank_features(site: np.void, row: np.void) -> None:
    """Fill the features that come from the reference alone."""
    flank = site["flank"]
    row["nearby_repeat"] = _longest_repeat(_as_bits(flank, wide(site["ref"])), 1, _LONGEST_PERIOD, _NEARBY)
    known = strong = order = 0
    for base in range(4):
        count = 0
        for at in range(_WIDTH):
            count += int(flank[at] == base)
        known += count
        strong += count if base in (C, G) else 0
        order += _N_LOG_N[count]
    row["gc_fraction"] = ratio(strong, known)
    row["entropy"] = ratio(_N_LOG_N[known] - order, _BIT * known)


@shared
def _as_bits(flank: np.ndarray, centre: int) -> _Bits:
    """Return a flank as bit masks, with the base `centre` at the site itself."""
    low = high = known = wide(0)
    for at in range(_WIDTH):
        base = centre if at == FLANK else wide(flank[unsigned(at)])
        low, high, known = low | (base & 1) << at, high | (base >> 1 & 1) << at, known | wide(base != N) << at
    return _Bits(low, high, known)


@shared
def _longest_repeat(flank: _Bits, shortest: int, longest: int, reach: int) -> int:
    """Return the length in bases of the longest tandem repeat within `reach` of the site, or 1 if there is none.

    A repeat has two or more copies of a unit of `shortest` to `longest` bases.
    """
    best, (low, high, known) = 1, flank
    for period in range(shortest, longest + 1):
        # This marks each base that equals the one a period before it.
        runs = known & known << period & ~(low ^ low << period | high ^ high << period)
        near, length = (1 << 2 * reach + period + 1) - 1 << FLANK - reach, 0
        while runs & near:  # Each turn keeps the starts of the runs that are one base longer.
            runs, near, length = runs & runs >> 1, near | near >> 1, length + 1
        best = max(best, length + period if length >= period else 1)
    return best
