"""Features of the reference around an allele."""

import numpy as np

from tapwood.chemistry.contexts import onward, seen_from
from tapwood.evidence.layout import FLANK
from tapwood.features.fragments import ratio
from tapwood.genome.bases import C, G, N
from tapwood.runtime.jit import shared, wide

_WIDTH = 2 * FLANK + 1
_LONGEST_PERIOD, _NEARBY = 6, 5
_BIT = 1000
_N_LOG_N = np.rint([_BIT * n * np.log2(max(n, 1)) for n in range(_WIDTH + 1)]).astype(np.int64)


@shared
def context_features(site: np.void, alt: int, own: int, row: np.void) -> None:
    """Fill the features of an SNV that come from the site's flank and from the candidates near it."""
    flank, ref = site["flank"], wide(site["ref"])
    step = onward(own)
    row["ref_base"] = seen_from(own, ref)
    row["alt_base"] = seen_from(own, alt)
    row["base_before"] = seen_from(own, wide(flank[FLANK - step]))
    row["base_after"] = seen_from(own, wide(flank[FLANK + step]))
    row["is_transition"] = abs(ref - alt) == 2
    row["ref_run"] = _longest_repeat(flank, ref, 1, 1, 0)
    row["alt_run"] = _longest_repeat(flank, alt, 1, 1, 0)
    row["ref_repeat"] = _longest_repeat(flank, ref, 2, _LONGEST_PERIOD, 0)
    row["alt_repeat"] = _longest_repeat(flank, alt, 2, _LONGEST_PERIOD, 0)
    row["sites_within_10"] = site["near_sites"]
    row["sites_within_50"] = site["far_sites"]


@shared
def flank_features(site: np.void, row: np.void) -> None:
    """Fill the features that come from the reference alone."""
    flank = site["flank"]
    row["nearby_repeat"] = _longest_repeat(flank, wide(site["ref"]), 1, _LONGEST_PERIOD, _NEARBY)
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
def _longest_repeat(flank: np.ndarray, centre: int, shortest: int, longest: int, reach: int) -> int:
    """The longest stretch of two or more copies of a unit within `reach` of the site, if its base were `centre`."""
    best = 1
    for period in range(shortest, longest + 1):
        matches = 0
        for at in range(period, _WIDTH):
            here = centre if at == FLANK else wide(flank[at])
            earlier = centre if at - period == FLANK else wide(flank[at - period])
            matches = matches + 1 if here == earlier and here != N else 0
            if matches >= period and at - matches - period < FLANK + reach and at >= FLANK - reach:
                best = max(best, matches + period)
    return best
