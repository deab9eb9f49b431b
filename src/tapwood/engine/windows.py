"""Cut a sample's regions into windows of bounded data volume, and deal the windows to shards."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import Regions
from tapwood.genome.window import HALO, Window
from tapwood.hts.index import TILE, TILE_BITS
from tapwood.reads.alignments import Alignments


class WindowSize(NamedTuple):
    """The most compressed bytes in a window, unless it is a single tile, and the most tiles."""

    volume: int
    tiles: int

    def holds(self, volume: int, length: int) -> bool:
        return volume <= self.volume and length <= self.tiles * TILE + HALO


_INFLATED_BYTES, _LEAST_RATIO, _TILES = 12 << 20, 3, 64


def cpu_window_size(alignments: Alignments) -> WindowSize:
    """Larger windows fit the caches less well, and smaller ones leave many threads waiting for the GIL.

    Each window holds that for a millisecond or so, whatever its size.
    """
    return WindowSize(int(_INFLATED_BYTES / max(alignments.text_ratio, _LEAST_RATIO)), _TILES)


def plan_windows(alignments: Alignments, regions: Regions, window_bytes: int = 0) -> list[Window]:
    """Windows over the parts of `regions` that may have reads, in the reference's order."""
    size = WindowSize(window_bytes, _TILES) if window_bytes else cpu_window_size(alignments)
    return [
        window
        for contig, length in alignments.reference.lengths.items()
        if contig in alignments.volumes and len(regions[contig])
        for window in _contig_windows(contig, length, regions[contig], alignments.volumes[contig], size)
    ]


def split_window(alignments: Alignments, window: Window, size: WindowSize) -> list[Window]:
    """Windows of at most `size` that share out this one's positions."""
    first_tile, end_tile = window.start >> TILE_BITS, (window.end - 1 >> TILE_BITS) + 1
    if size.holds(window.volume, window.end - window.start):
        return [window]
    total = np.append(0, np.cumsum(alignments.volumes[window.contig][:end_tile]))
    return [
        window._replace(start=start, end=stop, volume=volume)
        for start, stop, volume in _cut(total, first_tile, end_tile, size, window.start, window.end)
    ]


def merge_windows(windows: list[Window], size: WindowSize) -> list[Window]:
    """Join windows that abut, up to `size`. They own the same positions, so nothing that is counted changes."""
    groups: list[list[Window]] = []
    volume = 0
    for window in windows:
        abuts = groups and (groups[-1][-1].contig, groups[-1][-1].end) == (window.contig, window.start)
        if not (abuts and size.holds(volume + window.volume, window.end - groups[-1][0].start)):
            groups.append([])
            volume = 0
        groups[-1].append(window)
        volume += window.volume
    return [
        group[0]._replace(
            end=group[-1].end,
            targets=np.unique(np.concatenate([window.targets for window in group]), axis=0),
            volume=sum(window.volume for window in group),
        )
        for group in groups
    ]


def deal_shards(windows: list[Window], count: int) -> list[list[Window]]:
    """`count` consecutive runs of windows, of about equal volume. Some may be empty."""
    volumes = np.array([window.volume for window in windows], np.int64)
    middles = np.cumsum(volumes) - volumes / 2
    edges = np.searchsorted(middles, np.linspace(0, volumes.sum(), count + 1)[1:-1]).tolist()
    return [windows[first:end] for first, end in zip([0, *edges], [*edges, len(windows)], strict=True)]


def _contig_windows(
    contig: str, length: int, targets: np.ndarray, volumes: np.ndarray, size: WindowSize
) -> Iterator[Window]:
    starts, ends = np.maximum(targets[:, 0] - 1, 0), np.minimum(targets[:, 1] + 1, length)
    total = np.append(0, np.cumsum(volumes))
    for first, end in _tile_runs(starts, ends, volumes):
        for start, stop, volume in _cut(total, first, end, size, first * TILE, min(end * TILE, length)):
            low, high = np.searchsorted(ends, start, side="right"), np.searchsorted(starts, stop)
            if low < high:
                start, stop = max(start, int(starts[low])), min(stop, int(ends[high - 1]))
                yield Window(contig, start, stop, targets[low:high], volume)


def _tile_runs(starts: np.ndarray, ends: np.ndarray, volumes: np.ndarray) -> list[list[int]]:
    """Runs of adjacent tiles that hold a target and may hold reads."""
    steps = np.zeros(len(volumes) + 1, np.int64)
    np.add.at(steps, starts >> TILE_BITS, 1)
    np.add.at(steps, (ends - 1 >> TILE_BITS) + 1, -1)
    # An uncovered base may be half of a covered CpG, so the tiles beside those with reads count too.
    near_reads = np.convolve(volumes > 0, [1, 1, 1])[1:-1] > 0
    wanted = (np.cumsum(steps)[:-1] > 0) & near_reads
    return np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2).tolist()


def _cut(
    total: np.ndarray, first: int, run_end: int, size: WindowSize, start: int, stop: int
) -> Iterator[tuple[int, int, int]]:
    """The start, end and volume of each part of a run of tiles. `total` is the volume before each tile.

    Cuts lie a halo past a tile's edge, or each part would have to inflate the whole tile before it.
    """
    while start < stop:
        fits = int(np.searchsorted(total, total[first] + size.volume, side="right")) - 1
        end = min(max(fits, first + 1), first + size.tiles, run_end)
        cut = min(end * TILE + HALO, stop)
        yield start, cut, int(total[end] - total[first])
        first, start = end, cut
