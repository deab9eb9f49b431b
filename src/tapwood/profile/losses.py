"""Tell whether an aligner has lost methylated reads, from the reads that it kept.

The reads over one cytosine differ in how many CpGs they hold, by where they happen to start. An aligner that takes
conversion for error loses more of the methylated ones the more CpGs they hold, so the densest reads that are left are
the least methylated. Uneven capture, GC bias and PCR cannot do that, since they do not change a cytosine's β.
"""

import numpy as np

from tapwood.chemistry.readout import is_methylated

LEAST_DENSITIES = (0, 3, 7, 10, 13)
"""The lower bound of each class of CpG density, in CpGs for each 100 bases."""
LOSS_SHAPE = (len(LEAST_DENSITIES), 3)
"""The shape of the sums of a score test. Each class of density has three: the covariance of conversion with a read's
density; the variance of that sum; and the Fisher information, by which the covariance is divided to give a slope in
log-odds.
"""

_SIGMAS = 4
"""The standard errors by which the covariance must lie below 0."""
_LEAST_SLOPE = 0.03
"""The fall in the log-odds of methylation, for each further CpG in 100 bases of a read, that is worth a warning."""


def tally_losses(seen: np.ndarray) -> np.ndarray:
    """Return sums of `LOSS_SHAPE` from `CPG_BASE` rows.

    A span's CpGs are not independent, so in the variance each span counts as one observation.
    """
    site = 2 * seen["cpg"] + seen["strand"]
    usual = (np.bincount(site, seen["density"]) / np.maximum(np.bincount(site), 1))[site]
    classes, denser = np.searchsorted(LEAST_DENSITIES, usual, side="right") - 1, seen["density"] - usual
    cells, size = seen["span"] * len(LEAST_DENSITIES) + classes, len(LEAST_DENSITIES)
    by_span = np.bincount(cells, seen["excess"] * denser, size * (seen["span"].max(initial=0) + 1)).reshape(-1, size)
    information = np.bincount(classes, (seen["excess"] * denser) ** 2, size)
    return np.column_stack([by_span.sum(axis=0), (by_span**2).sum(axis=0), information])


def lossy_classes(sums: np.ndarray, polarity: bool) -> list[bool]:
    """Return, for each class of density, whether its denser reads are significantly less methylated."""
    covariance, variance, information = sums.T
    fall = -covariance if is_methylated(polarity, True) else covariance
    return (fall > np.maximum(_SIGMAS * np.sqrt(variance), _LEAST_SLOPE * information)).tolist()
