"""Measure depth and β by the density of CpGs, and tell whether methylated molecules are missing where it is high.

An aligner that takes conversion for error loses the molecules that have most of it. Depth then falls where CpGs are
both dense and methylated. GC bias lowers the depth of CpG islands too, but that of unmethylated ones just as much.
Capture and PCR can change a place's depth for any reason, so only an evenly covered library is judged by its depth.
That rules out bisulfite and RRBS. Any library is judged by its reads too, in `profile/losses.py`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.rates import BISULFITE, TAPS
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.methylation.cpgs import Methylation, merge_strands
from tapwood.profile.losses import LEAST_DENSITIES
from tapwood.runtime.arrays import chosen

DENSITY_REACH = 100
"""A CpG's density is the number of CpGs in 100 bases of the reference, over this many bases on each side of it."""
DENSITY_NAMES = ("under 3", "3 to 6", "7 to 9", "10 to 12", "13 or more")
"""The names of the classes of density. The first two are sparse, and the others are those of CpG islands."""
_SPARSE = 2
"""The number of classes that are sparse."""

_STATES = _SHALLOW, _UNMETHYLATED, _METHYLATED = range(3)
"""The states by which the CpGs of each class are tallied."""
_LEAST_DEPTH = 5
"""A CpG with fewer fragments is shallow, and is left out where depths are compared."""
_LEAST_METHYLATED = 3
"""The fewest methylated fragments of a CpG that counts as methylated."""
_LEAST_BETA = 0.15
"""The least β of a CpG that counts as methylated."""
_ROOT_UNIT = 16
"""Square roots are multiplied by this and added as integers, so that their sums do not depend on the windows."""
_FRAGMENT = 300
"""A fragment's length in bases. The depths of CpGs that lie closer than this are not independent."""
_MOST_DEPTH = 0.88
"""Methylated CpGs are short of molecules only if they have under this share of the expected depth."""
_SIGMAS = 3
"""The standard errors by which their depth must also fall short."""
_SAME_BETA = 0.03
"""A class is not judged if its β differs from that of the sparse classes by less than this."""
_FEWEST_CPGS = 30
"""The fewest sparse CpGs, and the fewest methylated ones of a class, whose depths are compared."""
_MOST_DISPERSION = 2
"""In an evenly covered library, the depth of sparse CpGs has at most this many times the Poisson variance."""
_QUARTILES_APART = 1.349
"""The interquartile range of a normal distribution, in standard deviations."""
_SPARSE_DEPTH = "sparse_depth"
"""The name of the tally's histogram of the depths of sparse CpGs."""
_CAUSES = {
    TAPS: "the aligner has probably taken their conversion for error",
    BISULFITE: "a filter has probably taken them for unconverted reads",
}
"""The likely cause of missing methylated molecules in each chemistry."""


class _Sums(NamedTuple):
    """Sums over some CpGs. Depths are compared by their square roots, so that a few very deep sites do not decide."""

    cpgs: int
    depth: int
    """The sum of the fragments at the C and at the G, and so twice the sum of the CpGs' depths."""
    methylated: int
    unmethylated: int
    roots: int
    """The sum of the square root of each CpG's `depth`, times `_ROOT_UNIT`."""
    squares: int
    """The sum of the squares of those roots."""

    @property
    def beta(self) -> float | None:
        fragments = self.methylated + self.unmethylated
        return self.methylated / fragments if fragments else None

    @property
    def mean_root(self) -> float:
        return self.roots / self.cpgs

    @property
    def root_variance(self) -> float:
        return self.squares / self.cpgs - self.mean_root**2


def density_classes(reference: Reference, contig: str, positions: np.ndarray) -> np.ndarray:
    """Return each CpG's index in `DENSITY_NAMES`. `positions` are those of the Cs, sorted, and there must be some."""
    start = int(positions[0]) - DENSITY_REACH
    bases = reference.fetch(contig, start, int(positions[-1]) + DENSITY_REACH + 1)
    cpgs = start + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    around = np.searchsorted(cpgs, positions + DENSITY_REACH) - np.searchsorted(cpgs, positions - DENSITY_REACH)
    return np.searchsorted(LEAST_DENSITIES, 100 * around // (2 * DENSITY_REACH), side="right") - 1


def tally_densities(reference: Reference, window: Window, methylation: Methylation, cpgs: np.ndarray) -> dict[str, int]:
    """Tally the `_Sums` of a window's covered reference CpGs by class and state, and the sparse CpGs by their depth.

    `cpgs` are the window's `CPG_COUNTS`.
    """
    rows = merge_strands(methylation.pairs)
    rows = chosen(rows, ~rows["is_new"])
    if not len(rows):
        return {}
    depths, mod, unmod = cpgs["coverage"][rows["cpg"]].sum(axis=1), rows["mod"], rows["unmod"]
    is_methylated = (mod >= _LEAST_METHYLATED) & (mod >= _LEAST_BETA * (mod + unmod))
    states = np.where(depths < 2 * _LEAST_DEPTH, _SHALLOW, np.where(is_methylated, _METHYLATED, _UNMETHYLATED))
    classes, roots = density_classes(reference, window.contig, rows["position"]), np.rint(_ROOT_UNIT * np.sqrt(depths))
    cells, sparse = len(_STATES) * classes + states, np.unique(depths[classes < _SPARSE] // 2, return_counts=True)
    return {f"{_SPARSE_DEPTH} {depth}": count for depth, count in np.transpose(sparse).tolist()} | {
        _key(*divmod(cell, len(_STATES)), field): int(total)
        for field, values in zip(_Sums._fields, (None, depths, mod, unmod, roots, roots**2), strict=True)
        for cell, total in enumerate(np.bincount(cells, values).tolist())
        if total
    }


def density_figures(tally: Mapping[str, int]) -> dict[str, list[Any]]:
    """Return the QC JSON's `cpg_density`, except for its `lost_reads`."""
    classes = [_sums(tally, [number], _STATES) for number in range(len(DENSITY_NAMES))]
    is_even = _is_even(tally)
    return {
        "cpgs_in_100": list(DENSITY_NAMES),
        "cpgs": [some.cpgs for some in classes],
        "depth": [some.depth / 2 / some.cpgs if some.cpgs else None for some in classes],
        "beta": [some.beta for some in classes],
        "missing": [_missing_share(tally, number) if is_even else None for number in range(len(DENSITY_NAMES))],
    }


def density_warnings(figures: Mapping[str, list[Any]], chemistry: str) -> Iterator[str]:
    """Yield a warning if the depths or the reads in `cpg_density` show that methylated molecules are missing."""
    signs = zip(DENSITY_NAMES, figures["missing"], figures["lost_reads"], strict=True)
    if names := [name for name, share, has_lost_reads in signs if share or has_lost_reads]:
        yield (
            f"methylated molecules are missing where 100 bases have {', or '.join(names)} CpGs, so β is too low there; "
            f"{_CAUSES[chemistry]}, so give the workflow the FASTQ files"
        )


def _is_even(tally: Mapping[str, int]) -> bool:
    """Return whether the sparse CpGs are evenly covered.

    The square root of a Poisson count has a variance of about 1/4. That of the depths is estimated from quartiles.
    """
    counts = sorted((int(key.split()[1]), count) for key, count in tally.items() if key.startswith(_SPARSE_DEPTH))
    if not counts:
        return False
    depths, weights = np.transpose(counts)
    low, high = np.quantile(np.sqrt(depths), [0.25, 0.75], weights=weights, method="inverted_cdf")
    return bool(4 * ((high - low) / _QUARTILES_APART) ** 2 <= _MOST_DISPERSION)


def _key(number: int, state: int, field: str) -> str:
    return f"density_{field} {number} {state}"


def _sums(tally: Mapping[str, int], classes: range | list[int], states: range | list[int]) -> _Sums:
    cells = [(number, state) for number in classes for state in states]
    return _Sums(*(sum(tally.get(_key(*cell, field), 0) for cell in cells) for field in _Sums._fields))


def _missing_share(tally: Mapping[str, int], number: int) -> float | None:
    """Return the share of their depth that the methylated CpGs of class `number` lack, or None if no lack is shown.

    They should be as deep as sparse CpGs. Where most of the class is unmethylated, as in a healthy genome, those CpGs
    show the GC bias, and the methylated ones need only be as deep as they are.
    """
    sparse = _sums(tally, range(_SPARSE), [_UNMETHYLATED, _METHYLATED])
    methylated, unmethylated = (_sums(tally, [number], [state]) for state in (_METHYLATED, _UNMETHYLATED))
    if number < _SPARSE or min(sparse.cpgs, methylated.cpgs) < _FEWEST_CPGS:
        return None
    if abs((_sums(tally, [number], _STATES).beta or 0) - (sparse.beta or 0)) < _SAME_BETA:
        return None  # whatever is missing is no more methylated than the rest
    shows_gc_bias = unmethylated.cpgs > methylated.cpgs and unmethylated.mean_root < sparse.mean_root
    expected, density = (unmethylated, LEAST_DENSITIES[number]) if shows_gc_bias else (sparse, 1)
    places = _places(methylated, LEAST_DENSITIES[number]), _places(expected, density)
    error = math.sqrt(expected.root_variance * sum(1 / count for count in places))
    share = (methylated.mean_root / expected.mean_root) ** 2
    is_short = share < _MOST_DEPTH and expected.mean_root - methylated.mean_root > _SIGMAS * error
    return round(1 - share, 3) if is_short else None


def _places(some: _Sums, density: int) -> float:
    """Return how many independent measurements of depth some CpGs make, at `density` CpGs in 100 bases."""
    return max(some.cpgs / (density * _FRAGMENT / 100), 1)
