"""How alike the samples' methylation is: principal components, and a tree."""

from typing import NamedTuple

import numpy as np

_SHARED_BY, _FEWEST_PATCHES, _SPARSE = 0.8, 3, 0.2


class Likeness(NamedTuple):
    samples: list[int]
    """Those that were compared."""
    patches: int
    components: list[list[float]]
    """Each sample's first two, on the scale of β."""
    variance: list[float]
    """Their shares of it."""
    joins: list[tuple[int, int, float]]
    """The two branches that each joins, and its height. They are numbered on from the samples, as SciPy's are."""


def compare_methylation(betas: np.ndarray) -> Likeness | None:
    """From a `Panel`'s. Samples with few patches are left out, and a missing β is taken to be its patch's mean."""
    known = np.isfinite(betas)
    counts = known.sum(axis=1)
    samples = np.flatnonzero(counts > _SPARSE * np.median(counts)) if len(counts) else counts
    shared = known[samples].sum(axis=0) >= max(_SHARED_BY * len(samples), 2)
    if shared.sum() < _FEWEST_PATCHES:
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
    """SciPy has this, but would be a large dependency for it."""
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
