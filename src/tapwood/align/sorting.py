"""Sort a sample's records through the disk, in bounded memory.

Each batch is sorted by itself, deflated and spilled as a *run*. A run's *marks* give the key and offset of one record
in each of its blocks. From all the marks, the keys are cut into ranges of about one size. Each range is then read from
every run, sorted, and deflated as a piece of the BAM. The order is by position, and then as the fragments came.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapwood.align.duplicates import SERIAL_BITS, is_duplicate
from tapwood.align.spill import Spill
from tapwood.align.stations import Stations
from tapwood.hts import bgzf, bgzf_device
from tapwood.hts.bgzf import read_i32, read_u16, read_u32, write_little_endian
from tapwood.reads import records as bam
from tapwood.runtime.backend import Array, Backend, Share, step, team_step
from tapwood.runtime.bits import low_bits
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned
from tapwood.runtime.threads import Lender

SERIAL_BYTES = 8
"""In a run, each record follows its fragment's serial, which takes this many bytes."""
_COARSE_BITS = 27
"""A key ends in so many of the serial's highest bits, so that even unplaced reads can be cut into ranges."""
MOST_BASES = low_bits(63 - _COARSE_BITS)
"""A BAM's contigs must together have fewer bases than this. It stands for the position of an unplaced read."""
_BLOCK = 16 << 10
"""The inflated bytes in a block of a run. A range reads up to two blocks of each run in vain, so they are small."""
RANGE_BYTES = 128 << 20
"""The records of a range take about this many bytes, unless the sample is too small to keep all threads busy so."""

LINE = np.dtype([("start", "i8"), ("contig", "i4"), ("position", "i4"), ("end", "i4"), ("flag", "i4")])
"""What the BAM's index and the figures need of a record. `start` is its offset in its range's inflated bytes."""


class Sorted(NamedTuple):
    """Records in order of their keys, each after its serial. `starts` ends with the size of `data`."""

    data: np.ndarray
    starts: np.ndarray
    keys: np.ndarray


class Run(NamedTuple):
    """A sorted batch, deflated."""

    data: np.ndarray
    blocks: np.ndarray
    """The offset of each block and of the end, in `data` or, once the run is spilled, in the file."""
    keys: np.ndarray
    """The key of each marked record, and then that of the run's last."""
    marks: np.ndarray
    """The inflated offset of each marked record, and then the run's inflated size."""


class Range(NamedTuple):
    """A part of the BAM: its blocks, the offset of each and of their end, and a `LINE` for each record."""

    data: np.ndarray
    blocks: np.ndarray
    lines: np.ndarray


class _Loaded(NamedTuple):
    """The inflated blocks that a range has records in. Those lie among the ones from each of `firsts` to its `ends`."""

    data: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray
    offsets: np.ndarray
    """As in `Finishing`."""
    low: int
    high: int
    """The range's keys are from `low` to `high`, inclusive."""


@shared
def sort_key(offsets: np.ndarray, contig: int, position: int, serial: int) -> int:
    """Return a record's key. Records with one key are ordered by their serials."""
    place = min(offsets[contig] + position, offsets[contig + 1] - 1) if contig >= 0 else MOST_BASES
    return place << _COARSE_BITS | serial >> SERIAL_BITS - _COARSE_BITS


def make_run(backend: Backend, records: Sorted) -> Run:
    """Deflate a batch that is not empty, and return it on the host."""
    data, blocks = bgzf_device.deflate(backend, records.data, _BLOCK, is_kept=False)
    starts, keys = backend.download((records.starts, records.keys))
    marked = np.unique(np.append(np.searchsorted(starts, np.arange(0, starts[-1], _BLOCK)), len(keys)))
    return Run(data, blocks, keys[np.minimum(marked, len(keys) - 1)], starts[marked].astype(np.int32))


class Sorter:
    """The runs of one sample."""

    def __init__(self, spill: Spill) -> None:
        self._spill = spill
        self._runs: list[Run] = []

    def add(self, run: Run) -> None:
        """Spill a run. Any thread may call this."""
        self._runs.append(run._replace(data=run.data[:0].copy(), blocks=self._spill.append(run.data) + run.blocks))

    def ranges(self, stations: Stations, offsets: np.ndarray, duplicates: np.ndarray) -> Iterator[Range]:
        """Yield all the records in order, with the flag set on those whose bit in `duplicates` is."""
        if not self._runs:
            return
        keys = np.sort(np.concatenate([run.keys for run in self._runs]))
        blocks = max(min(RANGE_BYTES // _BLOCK, len(keys) // (4 * stations.workers.threads)), len(self._runs), 64)
        lows = np.unique(np.append(0, keys[blocks::blocks]))
        highs = np.append(lows[1:] - 1, np.iinfo(np.int64).max)
        del keys
        # These have a row for each run and a column for each range, and number the marks of all runs together.
        befores = np.cumsum([0, *(len(run.marks) for run in self._runs)])
        firsts, ends = (np.empty((len(self._runs), len(lows)), np.int32) for _ in range(2))
        for number, run in enumerate(self._runs):
            firsts[number] = befores[number] + np.searchsorted(run.keys[1:], lows)
            ends[number] = befores[number] + np.searchsorted(run.keys[:-1], highs, "right")
        marks, block_starts = (
            np.concatenate([getattr(run, name) for run in self._runs]) for name in ("marks", "blocks")
        )
        first_blocks = np.cumsum([0, *(len(run.blocks) for run in self._runs[:-1])])
        self._runs.clear()
        tables = stations.share((offsets, duplicates))
        buffers = Lender(stations.workers.threads, lambda: [np.zeros(0, np.uint8)])

        def sort_range(number: int) -> Range:
            used = firsts[:, number] < ends[:, number]
            first, end = firsts[used, number].astype(np.int64), ends[used, number].astype(np.int64)
            first_block, end_block = marks[first] // _BLOCK, -(-marks[end] // _BLOCK)
            starts, stops = (block_starts[first_blocks[used] + block] for block in (first_block, end_block))
            with buffers.borrow() as held:
                if len(held[0]) < (size := int((stops - starts).sum())):
                    held[0] = stations.buffer(size * 3 // 2)
                self._spill.gather(starts, stops, data := held[0][:size])
                found = bgzf.find_blocks(data)
                # A stretch runs from one mark to the next. This is where each lies once all the blocks are inflated.
                shifts = (
                    found.inflated[np.cumsum(end_block - first_block) - (end_block - first_block)]
                    - first_block * _BLOCK
                )
                counts = end - first
                stretches = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
                edges = [marks[stretches + side] + np.repeat(shifts, counts) for side in range(2)]

                def sort_on(backend: Backend) -> Range:
                    own_offsets, bits = tables.on(backend)
                    text, bounds = bgzf_device.inflate(backend, data, found), (int(lows[number]), int(highs[number]))
                    lower, upper = backend.upload(edges)
                    return _sort_range(backend, _Loaded(text, lower, upper, own_offsets, *bounds), bits)

                return stations.run(sort_on)

        yield from stations.workers.map(sort_range, range(len(lows)))


def _sort_range(backend: Backend, loaded: _Loaded, duplicates: Array) -> Range:
    counts, nothing = backend.zeros(len(loaded.firsts), np.int64), backend.empty(0, np.int64)
    backend.launch(_list_records, len(counts), loaded, counts, nothing, nothing, nothing)
    firsts, count = backend.scan(counts)
    starts, serials, keys = (backend.empty(count, np.int64) for _ in range(3))
    backend.launch(_list_records, len(counts), loaded, firsts, starts, serials, keys)
    order = backend.argsort(serials)
    starts = backend.take(starts, backend.take(order, backend.argsort(backend.take(keys, order))))
    sizes = backend.empty(count, np.int64)
    backend.launch(_measure, count, loaded.data, starts, sizes)
    targets, total = backend.scan(sizes)
    out, lines = backend.empty(total, np.uint8), backend.empty(count, LINE)
    backend.launch(_copy_records, count, loaded.data, starts, targets, out)
    backend.launch(_mark, count, loaded.data, starts, targets, duplicates, out, lines)
    return Range(*bgzf_device.deflate(backend, out, bgzf.BLOCK_TEXT, is_kept=True), backend.download(lines))


@shared
def _serial_of(data: np.ndarray, record: int) -> int:
    return read_u32(data, record - SERIAL_BYTES) | read_u32(data, record - SERIAL_BYTES + 4) << 32


@step
def _list_records(
    share: Share, loaded: _Loaded, firsts: np.ndarray, starts: np.ndarray, serials: np.ndarray, keys: np.ndarray
) -> None:
    """List the range's records from each stretch's first. If `starts` is empty, count them into `firsts` instead."""
    data = loaded.data
    for stretch in range(share.first, share.end):
        record, number = loaded.firsts[stretch] + SERIAL_BYTES, firsts[stretch]
        while record < loaded.ends[stretch]:
            serial = _serial_of(data, record)
            key = sort_key(
                loaded.offsets, read_i32(data, record + bam.CONTIG), read_i32(data, record + bam.POSITION), serial
            )
            if loaded.low <= key <= loaded.high:
                if len(starts):
                    starts[number], serials[number], keys[number] = record, serial, key
                number += 1
            record = bam.record_end(data, record) + SERIAL_BYTES
        if not len(starts):
            firsts[stretch] = number


@step
def _measure(share: Share, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> None:
    for number in range(share.first, share.end):
        sizes[number] = bam.record_end(data, starts[number]) - starts[number]


@team_step(WARP)
def _copy_records(share: Share, data: np.ndarray, starts: np.ndarray, targets: np.ndarray, out: np.ndarray) -> None:
    for number in range(share.first, share.end):
        source, target = starts[number], targets[number]
        for byte in range(share.member, targets[number + 1] - target, share.team):
            out[unsigned(target + byte)] = data[unsigned(source + byte)]


@step
def _mark(
    share: Share,
    data: np.ndarray,
    starts: np.ndarray,
    targets: np.ndarray,
    duplicates: np.ndarray,
    out: np.ndarray,
    lines: np.ndarray,
) -> None:
    """Flag the mapped records of duplicates in `out`, and describe each record in `lines`."""
    for number in range(share.first, share.end):
        record, line = starts[number], lines[number]
        flag = read_u16(data, record + bam.FLAG)
        if not flag & bam.UNMAPPED and is_duplicate(duplicates, _serial_of(data, record)):
            flag |= bam.DUPLICATE
            write_little_endian(out, targets[number] + bam.FLAG, flag, 2)
        line["start"], line["contig"], line["flag"] = targets[number], read_i32(data, record + bam.CONTIG), flag
        line["position"], line["end"] = read_i32(data, record + bam.POSITION), bam.end_on_reference(data, record)
