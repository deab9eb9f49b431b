"""Sort a sample's records through the disk, in bounded memory.

Each batch is sorted by itself, deflated and spilled as a *run*. A run's *marks* give the key and offset of one record
in each of its blocks. From all the marks, the keys are cut into ranges of about one size. Each range is then read from
every run, sorted, and deflated as a piece of the BAM. The order is by position, and then as the fragments came.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tapwood.align.consensus import write_consensus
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

Part = TypeVar("Part")

SERIAL_BYTES = 8
"""In a run, each record follows its fragment's serial, which takes this many bytes."""
_COARSE_BITS = 27
"""A key ends in so many of the serial's highest bits, so that even unplaced reads can be cut into ranges."""
MOST_BASES = low_bits(63 - _COARSE_BITS)
"""A BAM's contigs must together have fewer bases than this. It stands for the position of an unplaced read."""
_BLOCK = 16 << 10
"""The inflated bytes in a block of a run. A range reads up to two blocks of each run in vain, so they are small."""
RANGE_BYTES = 64 << 20
"""The records of a range take about this many bytes at scale 1, unless that would leave threads idle."""
_RANGES_A_THREAD = 4
_LEAST_BLOCKS = 64
"""A range has at least this many blocks."""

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


class _Plan(NamedTuple):
    """The ranges. The keys of each are from its entry in `lows` to that in `highs`, inclusive."""

    lows: np.ndarray
    highs: np.ndarray
    firsts: np.ndarray
    """For each range and run, the first of `marks` from which the range may have records."""
    ends: np.ndarray
    """Likewise, the mark by which it has had them all."""
    marks: np.ndarray
    """The marks of all the runs in turn."""
    blocks: np.ndarray
    """The offsets of all their blocks."""
    first_blocks: np.ndarray
    """Where each run's begin among those."""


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


def make_run(backend: Backend, records: Sorted, new_buffer: Callable[[int], np.ndarray]) -> Run:
    """Deflate a batch that is not empty, and return it on the host."""
    data, blocks = bgzf_device.deflate(backend, records.data, _BLOCK, False, new_buffer)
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

    def ranges(
        self,
        stations: Stations,
        offsets: np.ndarray,
        duplicates: np.ndarray,
        prepare: Callable[[Range], Part],
        has_molecules: bool = False,
    ) -> Iterator[Part]:
        """Yield what `prepare` makes of each range in turn. A record is flagged if its bit in `duplicates` is set.

        With `has_molecules`, the duplicates give the read that is kept their consensus.
        """
        if not self._runs:
            return
        plan, tables = _plan_ranges(self._runs, stations, has_molecules), stations.share((offsets, duplicates))
        self._runs.clear()

        def sort_range(number: int) -> Part:
            data, blocks, edges = _read_range(plan, number, self._spill, stations.buffer)

            def sort_on(backend: Backend) -> Range:
                (own_offsets, bits), (firsts, ends) = tables.on(backend), backend.upload(edges)
                text, low, high = bgzf_device.inflate(backend, data, blocks), plan.lows[number], plan.highs[number]
                loaded = _Loaded(text, firsts, ends, own_offsets, int(low), int(high))
                return _sort_range(backend, loaded, bits, has_molecules, stations.buffer)

            return prepare(stations.run(sort_on))

        yield from stations.workers.map(sort_range, range(len(plan.lows)))


def _plan_ranges(runs: list[Run], stations: Stations, keeps_positions: bool) -> _Plan:
    """Cut the keys into ranges. With `keeps_positions`, the placed records of one position lie in one range."""
    keys = np.sort(np.concatenate([run.keys for run in runs]))
    fitting = min(stations.scale * RANGE_BYTES // _BLOCK, len(keys) // (_RANGES_A_THREAD * stations.workers.threads))
    blocks = max(fitting, len(runs), _LEAST_BLOCKS)
    lows = np.append(0, keys[blocks::blocks])
    is_rounded = (lows >> _COARSE_BITS < MOST_BASES) & keeps_positions
    lows = np.unique(np.where(is_rounded, lows >> _COARSE_BITS << _COARSE_BITS, lows))
    highs = np.append(lows[1:] - 1, np.iinfo(np.int64).max)
    firsts, ends = (np.empty((len(lows), len(runs)), np.int32) for _ in range(2))
    for number, (run, before) in enumerate(zip(runs, _starts([len(run.marks) for run in runs]), strict=True)):
        firsts[:, number] = before + np.searchsorted(run.keys[1:], lows)
        ends[:, number] = before + np.searchsorted(run.keys[:-1], highs, "right")
    marks, offsets = np.concatenate([run.marks for run in runs]), np.concatenate([run.blocks for run in runs])
    return _Plan(lows, highs, firsts, ends, marks, offsets, _starts([len(run.blocks) for run in runs]))


def _starts(sizes: ArrayLike) -> np.ndarray:
    """Return where each of some things starts, if they lie end to end."""
    return np.cumsum(sizes) - sizes


def _read_range(
    plan: _Plan, number: int, spill: Spill, new_buffer: Callable[[int], np.ndarray]
) -> tuple[np.ndarray, bgzf.Blocks, list[np.ndarray]]:
    """Return the blocks that a range has records in, and where its stretches start and end once those are inflated.

    A stretch runs from one mark to the next.
    """
    used = plan.firsts[number] < plan.ends[number]
    firsts, ends = plan.firsts[number, used].astype(np.int64), plan.ends[number, used].astype(np.int64)
    first_blocks, end_blocks = plan.marks[firsts].astype(np.int64) // _BLOCK, -(-plan.marks[ends] // _BLOCK)
    starts, stops = (plan.blocks[plan.first_blocks[used] + blocks] for blocks in (first_blocks, end_blocks))
    spill.gather(starts, stops, data := new_buffer(int((stops - starts).sum())))
    blocks, counts = bgzf.find_blocks(data), ends - firsts
    shifts = np.repeat(blocks.inflated[_starts(end_blocks - first_blocks)] - first_blocks * _BLOCK, counts)
    stretches = np.repeat(firsts - _starts(counts), counts) + np.arange(counts.sum())
    return data, blocks, [plan.marks[stretches + side] + shifts for side in range(2)]


def _sort_range(
    backend: Backend, loaded: _Loaded, duplicates: Array, has_molecules: bool, new_buffer: Callable[[int], np.ndarray]
) -> Range:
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
    backend.launch(copy_parts, count, loaded.data, starts, sizes, targets, 0, out)
    backend.launch(_mark, count, loaded.data, starts, targets, duplicates, out, lines)
    if has_molecules:
        write_consensus(backend, out, targets[:count])
    return Range(*bgzf_device.deflate(backend, out, bgzf.BLOCK_TEXT, True, new_buffer), backend.download(lines))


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
def copy_parts(
    share: Share,
    data: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    targets: np.ndarray,
    gap: int,
    out: np.ndarray,
) -> None:
    """Copy the parts of `data` that have these starts and sizes into `out`, each `gap` bytes past its target."""
    for number in range(share.first, share.end):
        source, target = starts[number], targets[number] + gap
        for byte in range(share.member, sizes[number], share.team):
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
