"""Make the text and the seed index of a reference's dense stretches, in which each stretch is a contig."""

import contextlib
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align.genome import Genome, checksums, pack_genome
from tapwood.align.mapper.index import SeedIndex, bucket_bits_for, build_index
from tapwood.align.mapper.index_file import LAYOUT, SUFFIX, read_index, write_index
from tapwood.align.stations import Stations
from tapwood.genome.dense import cache_path, cached_array
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import turn_to_make


class Stretches(NamedTuple):
    """The dense stretches, ready to be aligned to."""

    genome: Genome
    seeds: SeedIndex
    contigs: np.ndarray
    """The number in the reference of each stretch's contig."""
    starts: np.ndarray
    """The position on that contig at which each stretch starts."""


class _StretchesAsReference(Reference):
    """A view of a reference whose contigs are its stretches, named by their numbers."""

    def __init__(self, reference: Reference, rows: np.ndarray) -> None:
        self._whole, self._names, self._rows = reference, list(reference.lengths), rows.tolist()
        self.lengths = {str(number): end - start for number, (_, start, end) in enumerate(self._rows)}

    def fetch(self, contig: str, start: int, end: int) -> np.ndarray:
        number, first, _ = self._rows[int(contig)]
        return self._whole.fetch(self._names[number], first + start, first + end)


def open_stretches(reference: Reference, regions: Regions, stations: Stations) -> Stretches:
    """Load the stretches' text and index from the cache folder, or build them and keep them there."""
    counts = [len(regions[name]) for name in reference.lengths]
    contigs, spans = np.repeat(np.arange(len(counts)), counts), np.concatenate([*map(regions.__getitem__, regions)])
    rows = np.column_stack([contigs, spans])

    def pack() -> np.ndarray:
        packed = pack_genome(_StretchesAsReference(reference, rows), stations.threads)
        return np.concatenate([packed.starts, packed.planes])

    words = cached_array(cache_path(reference, ".text", (LAYOUT, zlib.crc32(rows.data))), np.dtype("i8"), pack)
    genome = Genome(words[len(rows) :], words[: len(rows)], spans[:, 1] - spans[:, 0])
    path = cache_path(reference, SUFFIX, (LAYOUT, checksums(genome, stations.threads)))
    return Stretches(genome, _open_seeds(genome, path, stations), contigs, spans[:, 0].copy())


def _open_seeds(genome: Genome, path: Path | None, stations: Stations) -> SeedIndex:
    def build() -> SeedIndex:
        return build_index(stations, stations.share(genome), np.zeros((0, 2), np.int64))

    if path is None:
        return build()
    with turn_to_make(path):
        if path.is_file() and (index := read_index(stations, path, bucket_bits_for(genome))):
            return index
        index = build()
        with contextlib.suppress(TapwoodError):  # A full cache folder only costs the next run the same time.
            write_index(stations, index, path)
        return index
