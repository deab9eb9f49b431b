"""Make a window's table of reads on the GPU. A CRAM's records are decoded on the host; `records_gpu` finds a BAM's."""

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
"""The bytes of records that are decoded on the host at a time."""
_CONTAINER_REACH = 1 << 16
"""Ranges are decoded as one if no more bases than this lie between, about what a CRAM's container spans at 30x."""


class SampleFile(NamedTuple):
    """One of a sample's files that has reads on the window's contig, with its strand rules."""

    file: BamFile | CramFile
    contig: int
    """The number of the window's contig in this file's header."""
    strands: FileStrands


class Decoded(NamedTuple):
    """The buffers of inflated records of one file after another, and each file's number of records."""

    slabs: list[Slab]
    counts: list[int]


def decode_ranges(files: Sequence[SampleFile], ranges: np.ndarray, room: Callable[[int], np.ndarray]) -> Decoded:
    """Decode on the host each record that overlaps one of the sorted ranges, once, and perhaps others.

    `room` is called with a number of bytes, and returns a buffer in which to keep them.
    """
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
    """Join several buffers of inflated records into one on the device, and shift the records' offsets to match."""
    records = np.concatenate([slab.records for slab in slabs])
    records += offsets([len(slab.data) for slab in slabs], [len(slab.records) for slab in slabs])
    return Slab(backend.upload_joined([slab.data for slab in slabs]), backend.upload(records))


def view_on_gpu(
    backend: Backend, slab: Slab, keep: ReadFilter, files: Sequence[SampleFile], counts: Sequence[int]
) -> tuple[Reads, np.ndarray]:
    """Return the usable reads among the records, sorted and with mates paired, and the `READ_COUNTS`.

    `counts` has each file's number of records.
    """
    rules = [(count, file.strands) for count, file in zip(counts, files, strict=True)]
    reads, read_counts = view_reads(backend, slab, keep, rules)
    if np.count_nonzero(counts) > 1 and len(reads.rows):
        reads = sort_by_start(backend, reads)
    pair_mates(backend, reads.rows)
    return reads, read_counts


def _from_position(slab: Slab, start: int) -> np.ndarray:
    """Return the offsets of the records that begin at position `start` or later."""
    positions = slab.data[slab.records[:, None] + POSITION + np.arange(4)].view("<i4").ravel()
    return slab.records[positions >= start]
