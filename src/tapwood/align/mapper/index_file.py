"""Keep the seed index in a file, and find it again.

The file's name holds a digest of the reference's bases and of the seeds' layout, so no index is ever used with another
reference. Its content is a header, the buckets, and the entries. The format is internal: a release
that changes it gives the file another name, and builds it anew.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import deflate
import numpy as np

from tapwood.align.genome import Genome, checksums, text_size
from tapwood.align.mapper.index import MOST_POSITIONS, SeedIndex, bucket_bits_for, build_index
from tapwood.align.planes import PLANES
from tapwood.align.stations import Shared, Stations
from tapwood.genome.alternates import alternate_contigs, names_beside
from tapwood.genome.reference import Reference, name_a_few
from tapwood.runtime.backend import CPU, Array, Arrays, Backend
from tapwood.runtime.bits import WORD
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import turn_to_make, whole_file, write_at

log = logging.getLogger(__name__)

SUFFIX = ".seeds"
LAYOUT = 1
"""This number must rise whenever the seeds or the file's layout change."""
_HEADER = np.dtype([("entries", "<i8"), ("checksum", "<i8")])
"""The file's header. `checksum` is the sum of the CRCs of the parts that follow it."""
_PART = 64 << 20
"""The index is read and written in parts of this many bytes."""


def open_index(
    stations: Stations, genome: Shared[Genome], reference: Reference, named: Path, folder: Path
) -> Shared[SeedIndex]:
    """Load the index that lies beside the FASTA or in `folder`. If there is none, build it and keep it in `folder`.

    `named` is the FASTA's path as the user gave it.
    """
    on_host = genome.on(CPU)
    if text_size(on_host) > MOST_POSITIONS:
        raise TapwoodError(f"{named}: passes our aligner's limit of {MOST_POSITIONS // 2:,} bases; choose another")
    alternates = alternate_contigs(reference, named)
    skipped = _words_of(on_host, np.array([name in alternates for name in reference.lengths]))
    described = repr((LAYOUT, on_host.lengths.tolist(), skipped.tolist(), checksums(on_host, stations.threads)))
    own = folder / f"tapwood-{hashlib.sha256(described.encode()).hexdigest()[:16]}{SUFFIX}"
    if alternates:
        log.info("leaving out %d ALT, HLA or patch contig(s) (%s)", len(alternates), name_a_few(sorted(alternates)))

    def load(path: Path) -> SeedIndex | None:
        return read_index(stations, path, bucket_bits_for(on_host)) if path.is_file() else None

    def with_host_copy(index: SeedIndex) -> Shared[SeedIndex]:
        return Shared(index, lambda: _download(stations.home, index))

    for path in dict.fromkeys([*(prefix.with_name(own.name) for prefix in names_beside(named)), own]):
        if index := load(path):
            log.info("using the index %s", path)
            return with_host_copy(index)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TapwoodError(f"{folder}: cannot hold the index ({error.strerror}); choose another place") from error
    before = own.exists() and own.stat().st_mtime_ns
    with turn_to_make(own):
        if own.exists() and own.stat().st_mtime_ns != before and (index := load(own)):
            return with_host_copy(index)  # Another run built it while this one waited.
        log.info("building the index %s", own)
        index = build_index(stations, genome, skipped)
        write_index(stations, index, own)
    return with_host_copy(index)


def _download(home: Backend, arrays: Arrays) -> Arrays:
    with home.working():
        return home.download(arrays)


def _words_of(genome: Genome, chosen: np.ndarray) -> np.ndarray:
    """Return the sorted intervals of the text's words that hold the chosen contigs, on both strands."""
    starts, words = genome.starts[chosen], len(genome.planes) // PLANES
    forward = np.column_stack([starts // WORD, -(-(starts + genome.lengths[chosen]) // WORD)])
    return np.concatenate([forward, words - forward[::-1, ::-1]])


def _parts(index: SeedIndex) -> Iterator[tuple[int, Array]]:
    """Yield each part of the index's arrays, with its offset in the file."""
    offset = _HEADER.itemsize
    for array in (index.buckets, index.entries):
        for at in range(0, len(array), count := _PART // array.dtype.itemsize):
            yield offset, (part := array[at : at + count])
            offset += part.nbytes


def read_index(stations: Stations, path: Path, bucket_bits: int) -> SeedIndex | None:
    """Return the index in a file, on the stations' home device. If the file is damaged, warn and return None."""
    backend = stations.home

    def read_part(file: BinaryIO, offset: int, part: Array) -> int:
        data = stations.buffer(part.nbytes) if backend.is_gpu else part.view(np.uint8)
        os.preadv(file.fileno(), [data.data], offset)
        if backend.is_gpu:
            with backend.working():
                backend.upload_into(part, data)
                backend.wait()
        return deflate.crc32(data.data)

    with path.open("rb") as file:
        [header] = np.frombuffer(file.read(_HEADER.itemsize).ljust(_HEADER.itemsize, b"\0"), _HEADER)
        count, buckets = int(header["entries"]), (1 << bucket_bits) + 1
        if path.stat().st_size == _HEADER.itemsize + 4 * buckets + 8 * count:
            with backend.working():
                index = SeedIndex(backend.empty(count, np.int64), backend.empty(buckets, np.uint32), bucket_bits)
            if sum(stations.workers.map(lambda part: read_part(file, *part), _parts(index))) == header["checksum"]:
                return index
    log.warning("%s: this index is truncated or damaged, so it is not used", path)
    return None


def write_index(stations: Stations, index: SeedIndex, path: Path) -> None:
    megabytes = (index.entries.nbytes + index.buckets.nbytes) // 10**6 + 1

    def write_part(file: BinaryIO, offset: int, part: Array) -> int:
        data = _download(stations.home, part).view(np.uint8)
        write_at(file, data.data, offset)
        return deflate.crc32(data.data)

    try:
        with whole_file(path) as partial, partial.open("r+b", buffering=0) as file:
            checksum = sum(stations.workers.map(lambda part: write_part(file, *part), _parts(index)))
            write_at(file, np.array([(len(index.entries), checksum)], _HEADER).view(np.uint8).data, 0)
    except OSError as error:
        raise TapwoodError(
            f"{path}: cannot be written ({error.strerror}); make room for {megabytes:,} MB, or "
            "give the index another folder"
        ) from error
