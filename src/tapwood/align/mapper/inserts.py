"""Model a library's insert sizes, and tell whether two places make a pair."""

from typing import NamedTuple

import numpy as np

from tapwood.align.genome import Genome, contig_at
from tapwood.runtime.jit import shared, wide

LONGEST_INSERT = 2000
"""The longest fragment, in bases, that counts as a proper pair. Illumina's flow cells cluster little beyond 1,500."""
UNPAIRED = 15
"""What it costs, as a score, that mates are no pair: about one fragment in 100 is a chimera, which may join any two
places of a genome.
"""
PHRED_A_POINT = 4
"""One point of score stands for this much likelihood on the Phred scale, so a mismatch stands for 20."""
_ENOUGH = 100
"""With fewer sure pairs than this, all insert sizes are taken to be alike."""
_USUAL_REACH = 1000
"""A mate is then sought up to this many bases away."""
_SMOOTHING = 30
"""The sizes that were seen are spread by a Gaussian with this standard deviation, in bases."""
_MOST_COST = 6
"""The cost of a size that was never seen, which 1 in 1,000 fragments may have all the same."""


class Inserts(NamedTuple):
    """What a lane's insert sizes are like."""

    costs: np.ndarray
    """The cost of each size up to `LONGEST_INSERT`, as a score. The commonest size costs nothing."""
    reach: int
    """A read is sought beside its mate in fragments of up to this many bases."""


def fit_inserts(sizes: np.ndarray) -> Inserts:
    """Return the model for the insert sizes of some pairs that were placed surely."""
    if len(sizes) < _ENOUGH:
        return Inserts(np.zeros(LONGEST_INSERT + 1, np.int64), _USUAL_REACH)
    gaussian = np.rint(1000 * np.exp(-0.5 * (np.arange(-4 * _SMOOTHING, 4 * _SMOOTHING + 1) / _SMOOTHING) ** 2))
    density = np.convolve(np.bincount(sizes, minlength=LONGEST_INSERT + 1), gaussian.astype(np.int64), "same") + 1
    costs = np.minimum(np.rint(10 * np.log10(density.max() / density) / PHRED_A_POINT), _MOST_COST)
    return Inserts(costs.astype(np.int64), min(int(np.quantile(sizes, 0.99)) * 3 // 2, LONGEST_INSERT))


@shared
def insert_size(genome: Genome, row: np.void, place: np.void, mates_place: np.void) -> int:
    """Return the size of the fragment that the places of a read and its mate imply, or 0 if they are no pair."""
    original, copy = (mates_place, place) if row["is_copy"] else (place, mates_place)
    start = original["diagonal"] + original["first_shift"] + original["first"]
    end = copy["diagonal"] + copy["end_shift"] + copy["end"]
    is_near = 0 < end - start <= LONGEST_INSERT
    return wide(end - start) if is_near and contig_at(genome, start) == contig_at(genome, end - 1) else wide(0)


@shared
def pair_cost(inserts: Inserts, size: int) -> int:
    """Return what two places lose as a pair, given their `insert_size`."""
    return wide(inserts.costs[size] if size else UNPAIRED)
