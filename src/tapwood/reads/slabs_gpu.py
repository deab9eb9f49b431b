"""View a window's records on the GPU. A CRAM's are decoded on the host, and `records_gpu` finds a BAM's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.reads.bam import BamFile
from tapwood.reads.cram import CramFile
from tapwood.reads.filter import ReadFilter
from tapwood.reads.mates_gpu import pair_mates
from tapwood.reads.records import POSITION, Slab, Tags
from tapwood.reads.strands import FileStrands
from tapwood.reads.view import Reads, sort_by_start, view_reads
from tapwood.runtime.arrays import offsets
from tapwood.runtime.backend import Backend
from tapwood.runtime.threads import stop_if_cancelled

_SLAB_BYTES = 16 << 20
_CONTAINER_REACH = 1 << 16
"""Ranges are decoded as one if they lie closer than this, about what a CRAM's container spans at 30x."""


class SampleFile(NamedTuple):
    file: BamFile | CramFile
    contig: int
    """Its own number for the window's."""
    strands: FileStrands


class Decoded(NamedTuple):
    """The slabs of one file after another, and each file's number of records."""

    slabs: list[Slab]
    counts: list[int]


def decode_ranges(files: Sequence[SampleFile], ranges: np.ndarray, room: Callable[[int], np.ndarray]) -> Decoded:
    """Each record that overlaps one of the sorted ranges, once, and perhaps others, in the bytes that `room` gives."""
    is_apart = ranges[1:, 0] - ranges[:-1, 1] > _CONTAINER_REACH
    starts, ends = ranges[np.append(True, is_apart), 0].tolist(), ranges[np.append(is_apart, True), 1].tolist()
    found = Decoded([], [0] * len(files))
    for number, (file, contig, strands) in enumerate(files):
        for start, end, done in zip(starts, ends, [0, *ends], strict=False):
            for slab in file.slabs(contig, start, end, _SLAB_BYTES, Tags.STORED if strands.reads_tags else Tags.NONE):
                stop_if_cancelled()
                kept = Slab(room(len(slab.data)), _from_position(slab, done) if done else slab.records)
                kept.data[:] = slab.data
                found.slabs.append(kept)
                found.counts[number] += len(kept.records)
    return found


def upload_slabs(backend: Backend, slabs: Sequence[Slab]) -> Slab:
    """As one."""
    records = np.concatenate([slab.records for slab in slabs])
    records += offsets([len(slab.data) for slab in slabs], [len(slab.records) for slab in slabs])
    return Slab(backend.upload_joined([slab.data for slab in slabs]), backend.upload(records))


def view_on_gpu(
    backend: Backend, slab: Slab, keep: ReadFilter, files: Sequence[SampleFile], counts: Sequence[int]
) -> tuple[Reads, np.ndarray]:
    """The usable reads, sorted and with mates paired, and the `READ_COUNTS`."""
    rules = [(count, file.strands) for count, file in zip(counts, files, strict=True)]
    reads, read_counts = view_reads(backend, slab, keep, rules)
    if np.count_nonzero(counts) > 1 and len(reads.rows):
        reads = sort_by_start(backend, reads)
    pair_mates(backend, reads.rows)
    return reads, read_counts


def _from_position(slab: Slab, start: int) -> np.ndarray:
    positions = slab.data[slab.records[:, None] + POSITION + np.arange(4)].view("<i4").ravel()
    return slab.records[positions >= start]
