"""Compare the samples' methylation, by principal component analysis and by hierarchical clustering.

Both use each sample's β in the 1,024-base intervals of a `Panel`.
"""

from typing import NamedTuple

import numpy as np

_SHARED_BY = 0.8
"""An interval is used if at least this share of the compared samples, and at least two, have a β there."""
_FEWEST_INTERVALS = 3
"""No comparison is made on fewer intervals than this."""
_SPARSE = 0.2
"""A sample is left out unless its number of intervals with a β is above this share of the median sample's."""


class Likeness(NamedTuple):
    """The principal components of the samples' methylation, and their tree."""

    samples: list[int]
    """The indexes of the samples that were compared."""
    patches: int
    """The number of intervals on which they were compared."""
    components: list[list[float]]
    """Each compared sample's first two principal components, on the scale of β."""
    variance: list[float]
    """The share of the total variance that each of the two components explains."""
    joins: list[tuple[int, int, float]]
    """The tree: for each join, its two branches and its height, a root-mean-square difference in β.

    As in SciPy's linkage, the compared samples are the first branches, and each join makes the next.
    """


def compare_methylation(betas: np.ndarray) -> Likeness | None:
    """Compare the samples of a `Panel` by its `betas`. Return None if they share too few intervals.

    Samples with few intervals are left out, and a missing β is taken to be its interval's mean.
    """
    known = np.isfinite(betas)
    counts = known.sum(axis=1)
    samples = np.flatnonzero(counts > _SPARSE * np.median(counts)) if len(counts) else counts
    shared = known[samples].sum(axis=0) >= max(_SHARED_BY * len(samples), 2)
    if shared.sum() < _FEWEST_INTERVALS:
        return None
    table = betas[np.ix_(samples, np.flatnonzero(shared))].astype(np.float64)
    table -= np.nanmean(table, axis=0)
    np.nan_to_num(table, copy=False)
    products = table @ table.T / table.shape[1]
    values, vectors = np.linalg.eigh(products)
    values, vectors = np.maximum(values[:-3:-1], 0), vectors[:, :-3:-1]
    vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), [0, 1]])
    own = np.diag(products)
    return Likeness(
        samples.tolist(),
        table.shape[1],
        (vectors * np.sqrt(values)).round(6).tolist(),
        (values / (own.sum() or 1)).round(4).tolist(),
        _average_linkage(np.sqrt(np.maximum(own + own[:, None] - 2 * products, 0))),
    )


def _average_linkage(distances: np.ndarray) -> list[tuple[int, int, float]]:
    """Cluster by average linkage (UPGMA; Sokal and Michener 1958), and return the joins.

    This overwrites `distances`. SciPy has the method, but would be a large dependency for it.
    """
    count = len(distances)
    branches, sizes, joins = list(range(count)), np.ones(count), list[tuple[int, int, float]]()
    np.fill_diagonal(distances, np.inf)
    for branch in range(count, 2 * count - 1):
        kept, gone = sorted(divmod(int(distances.argmin()), count))
        joins.append((branches[kept], branches[gone], round(float(distances[kept, gone]), 6)))
        distances[kept] = distances[:, kept] = np.average(distances[[kept, gone]], 0, sizes[[kept, gone]])
        distances[gone] = distances[:, gone] = np.inf
        branches[kept], sizes[kept] = branch, sizes[kept] + sizes[gone]
    return joins
