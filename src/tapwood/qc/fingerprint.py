"""Take a sample's fingerprint, by which it is compared with others: its SNVs, its coverage and its methylation.

The genome is cut into patches of `PATCH` bases, and each patch into bins of `BIN` bases. The fingerprint has the
methylation of each patch, and which bins are deep enough that an SNV would show. A place is a position counted along
all contigs, each of which starts a new patch.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.genotyping.calls import PASS, STAR, listed_base
from tapwood.methylation.reported import Records
from tapwood.reads.depths import BIN
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, wide

BINS = 32
"""The number of bins in a patch, which is the number of bits in `genotyped`."""
PATCH = BINS * BIN
"""The length of a patch, in bases."""
PATCHES = np.dtype([("number", "u4"), ("genotyped", "u4"), ("mod", "u4"), ("unmod", "u4")])
"""One patch. `genotyped` has a bit for each bin that is deep enough for a genotype, and `mod` and `unmod` sum the
counts of its cytosines. Where windows share a patch, each gives a row.
"""
SNV_COPIES_BITS = 2
"""An SNV is packed in one integer. This many of its lowest bits hold the copies of its ALT, 1 or 2."""
SNV_BASE_BITS = 2
"""The next bits hold the ALT base, and those above them hold the SNV's place."""
_LEAST_GQ = 10
"""The bin of an SNV with a lower GQ does not count as genotyped. After bisulfite, one strand must tell a transition, so
even a deep bin can hold such calls.
"""


class Fingerprint(NamedTuple):
    """The `PATCHES` rows and the packed SNVs of a sample or of one window, both in order of place."""

    patches: np.ndarray
    snvs: np.ndarray


def contig_origins(lengths: Mapping[str, int]) -> dict[str, int]:
    """Return the place of each contig's first base."""
    sizes = (-(-length // PATCH) * PATCH for length in lengths.values())
    return dict(zip(lengths, itertools.accumulate(sizes, initial=0), strict=False))


def take_fingerprint(origin: int, window: Window, records: Records, genotyped_bins: np.ndarray) -> Fingerprint:
    """Return the fingerprint of one window, whose contig starts at the place `origin`."""
    first = window.start // PATCH
    patches = np.zeros((window.end - 1) // PATCH + 1 - first, PATCHES)
    patches["number"] = origin // PATCH + first + np.arange(len(patches))
    snvs = np.empty(2 * len(records.calls), np.int64)
    count = _fill(origin, window.start, records, genotyped_bins, Fingerprint(patches, snvs))
    return Fingerprint(patches[(patches["genotyped"] | patches["mod"] | patches["unmod"]) > 0], snvs[:count].copy())


def write_fingerprint(path: Path, parts: Sequence[Fingerprint], regions: Regions, origins: Mapping[str, int]) -> None:
    """Write the windows' fingerprints as one NumPy archive of `patches`, `snvs` and `regions`, all in places."""
    patches, snvs = map(joined, zip(Fingerprint(np.zeros(0, PATCHES), np.zeros(0, np.int64)), *parts, strict=True))
    spans = np.concatenate([regions[contig] + origin for contig, origin in origins.items()])
    with path.open("wb") as file:
        np.savez(file, patches=patches, snvs=snvs, regions=spans)


@kernel
def _fill(origin: int, start: int, records: Records, genotyped_bins: np.ndarray, out: Fingerprint) -> int:
    """Fill the fingerprint of the window that starts at `start`, and return the number of its SNVs."""
    for index in range(len(genotyped_bins)):
        number = start // BIN + index
        out.patches[number // BINS - start // PATCH]["genotyped"] |= wide(genotyped_bins[index]) << number % BINS
    for row in records.cytosines:
        patch = out.patches[row["position"] // PATCH - start // PATCH]
        patch["mod"], patch["unmod"] = patch["mod"] + row["mod"], patch["unmod"] + row["unmod"]
    count = 0
    for call in records.calls:
        low, high = wide(call["genotype"][0]), wide(call["genotype"][1])
        if call["filter"] == PASS and call["in_target"] and not call["is_indel"]:
            if high > 0 and call["gq"] < _LEAST_GQ:
                patch = out.patches[call["position"] // PATCH - start // PATCH]
                patch["genotyped"] &= ~(1 << call["position"] // BIN % BINS)
                continue
            for place in range(max(low, 1), high + 1):
                if (place == low) | (place == high) and call["alleles"][place] != STAR:
                    allele = origin + call["position"] << SNV_BASE_BITS | listed_base(records.alleles, call, place)
                    out.snvs[count] = allele << SNV_COPIES_BITS | 1 + (low == high)
                    count += 1
    return count
