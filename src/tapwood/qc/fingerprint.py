"""What is kept of a sample to compare it with others: its SNVs, where it would show any, and its methylation by patch.

Places count along all contigs, each of which starts a new patch.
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
PATCH = BINS * BIN
PATCHES = np.dtype([("number", "u4"), ("genotyped", "u4"), ("mod", "u4"), ("unmod", "u4")])
"""`genotyped` has a bit for each bin. Where windows share a patch, each gives a row."""
SNV_COPIES_BITS, SNV_BASE_BITS = 2, 2
"""An SNV is its place, its ALT and its copies, in one integer."""


class Fingerprint(NamedTuple):
    """All in order of place."""

    patches: np.ndarray
    snvs: np.ndarray


def contig_origins(lengths: Mapping[str, int]) -> dict[str, int]:
    sizes = (-(-length // PATCH) * PATCH for length in lengths.values())
    return dict(zip(lengths, itertools.accumulate(sizes, initial=0), strict=False))


def take_fingerprint(origin: int, window: Window, records: Records, genotyped_bins: np.ndarray) -> Fingerprint:
    """Of one window, on the contig that starts at `origin`."""
    first = window.start // PATCH
    patches = np.zeros((window.end - 1) // PATCH + 1 - first, PATCHES)
    patches["number"] = origin // PATCH + first + np.arange(len(patches))
    snvs = np.empty(2 * len(records.calls), np.int64)
    count = _fill(origin, window.start, records, genotyped_bins, Fingerprint(patches, snvs))
    return Fingerprint(patches[(patches["genotyped"] | patches["mod"] | patches["unmod"]) > 0], snvs[:count].copy())


def write_fingerprint(path: Path, parts: Sequence[Fingerprint], regions: Regions, origins: Mapping[str, int]) -> None:
    """As NumPy's archive of `patches`, `snvs` and `regions`."""
    patches, snvs = map(joined, zip(Fingerprint(np.zeros(0, PATCHES), np.zeros(0, np.int64)), *parts, strict=True))
    spans = np.concatenate([regions[contig] + origin for contig, origin in origins.items()])
    with path.open("wb") as file:
        np.savez(file, patches=patches, snvs=snvs, regions=spans)


@kernel
def _fill(origin: int, start: int, records: Records, genotyped_bins: np.ndarray, out: Fingerprint) -> int:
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
            for place in range(max(low, 1), high + 1):
                if (place == low) | (place == high) and call["alleles"][place] != STAR:
                    allele = origin + call["position"] << SNV_BASE_BITS | listed_base(records.alleles, call, place)
                    out.snvs[count] = allele << SNV_COPIES_BITS | 1 + (low == high)
                    count += 1
    return count
