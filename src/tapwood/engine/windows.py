"""Cut a sample's regions into windows of bounded data volume, and deal the windows to shards.

A *tile* is one interval of the BAM's linear index. A *volume* is an estimate of the compressed bytes of reads.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import Regions
from tapwood.genome.window import ASSEMBLY_REACH, HALO, NEIGHBOURHOOD, RESTORING_REACH, Window
from tapwood.hts.index import TILE, TILE_BITS
from tapwood.reads.alignments import Alignments
from tapwood.runtime.jit import kernel

_GRID = 1024
"""The QC's loci and a gVCF's runs end a halo past each multiple of this many bases.

They are whole only if windows end at such places too.
"""
_PAST_A_TILE = HALO + math.ceil((NEIGHBOURHOOD - HALO + ASSEMBLY_REACH + RESTORING_REACH) / _GRID) * _GRID
"""Windows are cut this many bases past a tile's edge, or each would have to inflate the whole tile before it."""


class WindowSize(NamedTuple):
    """A size limits a window's compressed bytes and its tiles. A window of a single tile may have more bytes."""

    volume: int
    tiles: int

    def holds(self, volume: float, length: int) -> bool:
        """Return whether a window of `volume` compressed bytes and `length` bases is within this size."""
        return volume <= self.volume and length <= self.tiles * TILE + _PAST_A_TILE


_INFLATED_BYTES = 12 << 20
"""A window on the CPU should inflate to at most this many bytes of records."""
_LEAST_RATIO = 3
"""In sizing those windows, records are taken to inflate by at least this factor."""
_TILES = 64
"""A window on the CPU has at most this many tiles."""
_GAP_DISCOUNT = 4
"""This many bases between a group's windows count as one, since a position without reads takes less memory."""
_THREADS_A_SIZE = 4
"""A group on the CPU may have one window's volume for each this many threads, rounded up."""
_MOST_SIZES = 4
"""A group on the CPU may have at most this many windows' volume."""
_GAP_BYTES = 128_000
"""The CPU reads through a gap of up to this many compressed bytes for each thread.

Inflating that many takes as long as a small window holds the GIL.
"""
_WIDEST_GAP = 1 << 22
"""No group spans a gap of more bases than this. Going over more takes longer than another trip to the GPU."""


def cpu_window_size(alignments: Alignments) -> WindowSize:
    """Return the size of a window on the CPU. Larger windows take more memory, and fit the caches less well."""
    return WindowSize(int(_INFLATED_BYTES / max(alignments.text_ratio, _LEAST_RATIO)), _TILES)


def plan_windows(alignments: Alignments, regions: Regions) -> list[Window]:
    """Return windows over the parts of `regions` that may have reads, in the reference's order."""
    size = cpu_window_size(alignments)
    return [
        window
        for contig, length in alignments.reference.lengths.items()
        if contig in alignments.volumes and len(regions[contig])
        for window in _contig_windows(contig, length, regions[contig], alignments.volumes[contig], size)
    ]


def split_window(alignments: Alignments, window: Window, size: WindowSize) -> list[Window]:
    """Split a window into windows of at most `size`, which share out its positions."""
    if size.holds(window.volume, window.end - window.start):
        return [window]
    runs = np.array([[window.start >> TILE_BITS, (window.end - 1 >> TILE_BITS) + 1]])
    parts = _cut(alignments.volumes[window.contig], runs, size, window.start, window.end)
    return _in_a_row(window._replace(start=start, end=stop, volume=volume) for start, stop, volume in parts.tolist())


def group_windows(
    windows: Iterable[Window], size: WindowSize, between: Callable[[Window, Window], float] = lambda *_: 0
) -> list[list[Window]]:
    """Return the windows in consecutive groups, each of which may be parsed as one window of up to `size`.

    The positions between a group's windows count for only a part of their number. `between` gives the volume that is
    added by going on from one window to the next.
    """
    groups: list[list[Window]] = []
    volume: float = 0
    length = 0
    for window in windows:
        last = groups[-1][-1] if groups and groups[-1][-1].contig == window.contig else None
        gap, more = (window.start - last.end, between(last, window)) if last else (0, math.inf)
        volume, length = volume + more + window.volume, length + window.end - window.start + gap // _GAP_DISCOUNT
        if not (gap <= _WIDEST_GAP and size.holds(volume, length)):
            groups.append([])
            volume, length = window.volume, window.end - window.start
        groups[-1].append(window)
    return groups


def cpu_groups(alignments: Alignments, windows: Sequence[Window], threads: int) -> list[list[Window]]:
    """Return the windows in groups for the CPU, which reads all that lies between a group's windows.

    Each group holds the GIL for some milliseconds, whatever its size. So the more threads there are to be kept waiting,
    the larger the groups, and the more it pays to read through a gap.
    """
    size, total = cpu_window_size(alignments), sum(window.volume for window in windows)
    volume = min(size.volume * min(-(-threads // _THREADS_A_SIZE), _MOST_SIZES), total // threads)

    def between(one: Window, other: Window) -> float:
        start, stop = (one.end - 1 >> TILE_BITS) + 1, other.start >> TILE_BITS
        unwanted = int(alignments.volumes[one.contig][start:stop].sum()) if start < stop else 0
        return unwanted if unwanted <= threads * _GAP_BYTES and stop - start <= _TILES else math.inf

    return group_windows(windows, size._replace(volume=volume), between)


def join_windows(group: Sequence[Window]) -> Window:
    """Return one window that spans a group. Nothing between them is a target, so nothing that is reported changes."""
    if len(group) == 1:
        return group[0]
    targets = np.concatenate([window.targets for window in group])
    targets = targets[np.diff(targets[:, 0], prepend=-1) > 0]
    return group[0]._replace(end=group[-1].end, targets=targets, volume=sum(window.volume for window in group))


def deal_shards(windows: list[Window], count: int) -> list[list[Window]]:
    """Split the windows into `count` shards of consecutive windows and of about equal volume. Some may be empty."""
    volumes = np.array([window.volume for window in windows], np.int64)
    middles = np.cumsum(volumes) - volumes / 2
    edges = np.searchsorted(middles, np.linspace(0, volumes.sum(), count + 1)[1:-1]).tolist()
    return [windows[first:end] for first, end in zip([0, *edges], [*edges, len(windows)], strict=True)]


def _contig_windows(
    contig: str, length: int, targets: np.ndarray, volumes: np.ndarray, size: WindowSize
) -> list[Window]:
    """Return one contig's windows, trimmed to one base past their outermost targets. `volumes` is by tile."""
    starts, ends = np.maximum(targets[:, 0] - 1, 0), np.minimum(targets[:, 1] + 1, length)
    parts = _cut(volumes, _tile_runs(starts, ends, volumes), size, 0, length)
    spans = np.column_stack([np.searchsorted(ends, parts[:, 0], side="right"), np.searchsorted(starts, parts[:, 1])])
    parts, spans = (some[spans[:, 0] < spans[:, 1]] for some in (parts, spans))
    parts[:, 0], parts[:, 1] = (
        np.maximum(parts[:, 0], starts[spans[:, 0]]),
        np.minimum(parts[:, 1], ends[spans[:, 1] - 1]),
    )
    rows = np.column_stack([parts, spans]).tolist()
    return _in_a_row(Window(contig, start, stop, targets[low:high], volume) for start, stop, volume, low, high in rows)


def _in_a_row(windows: Iterable[Window]) -> list[Window]:
    """Tell each window but the first where the one before it ends."""
    row: list[Window] = []
    for window in windows:
        row.append(window._replace(previous_end=row[-1].end) if row else window)
    return row


def _tile_runs(starts: np.ndarray, ends: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """Return the runs of adjacent tiles that hold a target and may hold reads, as rows of (first, end) tiles."""
    steps = np.zeros(len(volumes) + 1, np.int64)
    np.add.at(steps, starts >> TILE_BITS, 1)
    np.add.at(steps, (ends - 1 >> TILE_BITS) + 1, -1)
    # An uncovered base may be half of a covered CpG, so the tiles beside those with reads count too.
    near_reads = np.convolve(volumes > 0, [1, 1, 1])[1:-1] > 0
    wanted = (np.cumsum(steps)[:-1] > 0) & near_reads
    return np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)


def _cut(volumes: np.ndarray, runs: np.ndarray, size: WindowSize, start: int, stop: int) -> np.ndarray:
    """Cut runs of tiles into parts of at most `size`, between two positions. Return rows of (start, end, volume)."""
    parts = np.empty((np.diff(runs).sum(), 3), np.int64)
    return parts[: _cut_runs(volumes, runs, size, start, stop, parts)]


@kernel
def _cut_runs(volumes: np.ndarray, runs: np.ndarray, size: WindowSize, least: int, most: int, parts: np.ndarray) -> int:
    count = 0
    for run in runs:
        tile, start, stop = run[0], max(run[0] * TILE, least), min(run[1] * TILE, most)
        while start < stop:
            last, volume = min(tile + size.tiles, run[1]) - 1, volumes[tile]
            while tile < last and volume + volumes[tile + 1] <= size.volume:
                tile, volume = tile + 1, volume + volumes[tile + 1]
            tile += 1
            parts[count, 0], parts[count, 1], parts[count, 2] = start, min(tile * TILE + _PAST_A_TILE, stop), volume
            start, count = parts[count, 1], count + 1
    return count
