"""Choose the parts of the genome on which samples are compared, and load what each sample has there.

A sample's fingerprint (`qc/fingerprint.py`) divides the genome into intervals of 1,024 bases, which the code calls
patches. A whole genome gives far more of them than are needed, and a targeted library only those of its targets. So
each sample names its first intervals in a fixed, scrambled order, which samples of one kind agree on.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import within
from tapwood.qc.fingerprint import BINS, PATCH, SNV_BASE_BITS, SNV_COPIES_BITS
from tapwood.reads.depths import BIN

UNKNOWN = -1
"""The number of copies where a sample was not genotyped."""
_NAMED = 20_000
"""The most intervals that one sample names."""
_MOST_PATCHES = 40_000
"""The most intervals that are kept for the whole cohort."""
_SCRAMBLE = np.uint32(0x9E3779B1)
"""The multiplier, near 2**32 over the golden ratio, whose products put the intervals in their scrambled order."""
_LEAST_FRAGMENTS = 10
"""An interval has a β only if its methylated and unmethylated counts add up to at least this."""


class Panel(NamedTuple):
    """The samples' genotypes and methylation in the chosen intervals."""

    copies: np.ndarray
    """The copies that each sample has of each SNV that any has: 0, 1, 2 or `UNKNOWN`. Its shape is (samples, SNVs)."""
    betas: np.ndarray
    """Each sample's β in each interval, or NaN. Its shape is (samples, intervals)."""


def read_panel(fingerprints: Sequence[Path]) -> Panel:
    """Build the panel from the samples' fingerprint files, with one file open at a time."""
    chosen = _choose_patches(fingerprints)
    alleles = np.zeros(0, np.int64)
    for path in fingerprints:
        alleles = np.union1d(alleles, _snvs_in(path, chosen) >> SNV_COPIES_BITS)
    places, shape = alleles >> SNV_BASE_BITS, (len(fingerprints), len(chosen))
    panel = Panel(np.zeros((len(fingerprints), len(alleles)), np.int8), np.full(shape, np.nan, np.float32))
    patch_of, bit_of = np.searchsorted(chosen, places // PATCH), places // BIN % BINS
    for path, copies, betas in zip(fingerprints, *panel, strict=True):
        with np.load(path) as file:
            patches, regions = file["patches"], file["regions"]
        patches = patches[np.isin(patches["number"], chosen)]
        columns = np.searchsorted(chosen, patches["number"])
        bits, mod, unmod = (np.zeros(len(chosen), np.int64) for _ in range(3))
        np.bitwise_or.at(bits, columns, patches["genotyped"])
        np.add.at(mod, columns, patches["mod"])
        np.add.at(unmod, columns, patches["unmod"])
        np.divide(mod, mod + unmod, out=betas, where=mod + unmod >= _LEAST_FRAGMENTS)
        snvs = _snvs_in(path, chosen)
        copies[np.searchsorted(alleles, snvs >> SNV_COPIES_BITS)] = snvs % (1 << SNV_COPIES_BITS)
        copies[(bits[patch_of] >> bit_of & 1 == 0) | ~within(regions, places)] = UNKNOWN
    return panel


def _choose_patches(fingerprints: Sequence[Path]) -> np.ndarray:
    """Return the sorted numbers of the intervals to compare on.

    Where the samples name too many, those that some sample put early are kept.
    """
    numbers, ranks = np.zeros(0, np.uint32), np.zeros(0, np.int64)
    for path in fingerprints:
        with np.load(path) as file:
            patches = file["patches"]
        # Off-target reads give a targeted library many intervals, but few that are genotyped.
        own = np.unique(
            patches["number"][patches["genotyped"] > 0] if patches["genotyped"].any() else patches["number"]
        )
        own = own[np.argsort(own * _SCRAMBLE)[:_NAMED]]
        numbers, ranks = np.append(numbers, own), np.append(ranks, np.arange(len(own)))
        order = np.lexsort((numbers, ranks))
        kept = order[np.sort(np.unique(numbers[order], return_index=True)[1])[:_MOST_PATCHES]]
        numbers, ranks = numbers[kept], ranks[kept]
    return np.sort(numbers).astype(np.int64)


def _snvs_in(path: Path, patches: np.ndarray) -> np.ndarray:
    """Return a fingerprint's packed SNVs that lie in the given intervals."""
    with np.load(path) as file:
        snvs = file["snvs"]
    return snvs[np.isin((snvs >> SNV_COPIES_BITS + SNV_BASE_BITS) // PATCH, patches)]
