"""Discount the differences between haplotypes that a mixture of cells can explain.

Where a tumour has lost or gained a haplotype, the major haplotype's fragments are those of the minor one's cells and
a *surplus* from the tumour alone. Wherever the tumour's methylation is not its normal's, the haplotypes then differ,
though no cell tells them apart. The surplus may have any β, so with a share s of the major haplotype's fragments it can
put that haplotype's β anywhere from (1 - s) b to (1 - s) b + s, where b is the minor haplotype's.
"""

import math

import numpy as np

from tapwood.phasing.asm import LEAST_DIFFERENCE, region_betas

_UNLIKELY = math.log(100)
"""A haplotype is not taken for the major one if a region's fragments make the other this much likelier to be it."""


def discounted_p(regions: np.ndarray, minors: np.ndarray) -> np.ndarray:
    """Return the `REGION`s' p-values, given the minor haplotype's share of the fragments along each one's segment.

    Where that is under ½, the major haplotype's β must also lie outside its range, by a Wald test in which each
    fragment counts as one draw. As in any region, it must do so by `LEAST_DIFFERENCE`, here of the cells' part of it.
    """
    p, uneven = regions["p"].copy(), np.flatnonzero(minors < 0.5)
    betas, fragments = region_betas(regions[uneven]), regions["fragments"][uneven]
    smoothed = (betas * fragments + 1) / (fragments + 2)
    variances, rest = smoothed * (1 - smoothed) / fragments, (minors / (1 - minors))[uneven, None]
    # The last axis tries each haplotype as the major one.
    lowest = rest * betas[:, ::-1]
    excess = np.maximum(lowest - betas, betas - lowest - (1 - rest))
    z = np.where(excess > LEAST_DIFFERENCE * rest, excess / np.sqrt(variances + rest**2 * variances[:, ::-1]), 0)
    z[(fragments - fragments[:, ::-1]) * np.log(rest) > _UNLIKELY] = np.inf
    p[uneven] = np.maximum(p[uneven], [math.erfc(least / math.sqrt(2)) for least in z.min(axis=1).tolist()])
    return p
