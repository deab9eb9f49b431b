"""Find the tiles of the reference in which several reads are troubled at one position, and sample each tile's reads.

A read is troubled where it has a long clip of good bases, a long gap, or two gaps close together. Tiles lie on a fixed
grid, so every window sees the same ones.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.assembly.sequences import GOOD_QUALITY, base_set, bases_of, usable_range
from tapwood.reads.cigar import first_operation, gap_size, next_operation
from tapwood.reads.clips import Fitting
from tapwood.reads.filter import DRAWS
from tapwood.reads.pileup import ReferenceSlice
from tapwood.reads.restore import LONGEST_READ, Ends
from tapwood.reads.strands import is_read2
from tapwood.reads.view import Reads, read_quality
from tapwood.runtime.backend import Array, Backend, Share, add_to, meet, step, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned, wide
from tapwood.runtime.search import count_below

TILE_BASES = 128
"""The reference bases in a tile."""
TILE = np.dtype(
    [
        ("start", "i4"),
        ("trouble", "i4"),  # the most troubled reads at one of its positions
        ("reads", "i4"),  # how many reads lie over it
        ("longest", "i4"),  # the length of the longest of those
        ("taken", "i4"),  # how many were drawn for its sample; with more than it has room for, none is used
        ("room", "i4"),
    ],
    align=True,
)
SAMPLED_READ = np.dtype(
    [
        ("rank", "i8"),  # the highest is the next to grow a haplotype; with 0 it never will
        ("first", "i8"),  # where its bytes start
        ("origin", "i4"),  # where the first of those lies, by the read's own alignment
        ("length", "i4"),
        ("at", "i4"),  # its place on the haplotype that is growing
        ("is_settled", "?"),  # whether it lies wholly on that haplotype, so that its place cannot change
        ("is_member", "?"),  # whether it has such a place
    ],
    align=True,
)

_COUNT_BITS = 15
"""The width of each of a position's two counts of troubled reads: those clipped after it, and the others."""
_FULL = (1 << _COUNT_BITS) - 1
_LEAST_CLIP = 8
"""The fewest clipped bases that trouble a read. All but one of that many must be good."""
_LONG_GAP = 10
"""The fewest bases in a gap that troubles a read."""
_CLOSE = 24
"""Two gaps trouble a read if they start within this many bases."""
_RAREST = 20
"""A tile is assembled if at least two reads, and one in this many of its own, are troubled at one position."""
_FLANK = 32
"""A tile's reads are those that are aligned within this many bases of it."""
_USUAL_READS = 96
"""A tile with more reads is thinned to about this many."""
_MOST_READS = 192
"""The most reads in a sample. A base's votes must fit in a byte."""
_RANK_BITS = 48
"""The lowest bits of a rank, which break ties by the read's name."""


class Troubles(NamedTuple):
    """The numbers of troubled reads at each position from `origin` on, which is a tile's start."""

    origin: int
    counts: np.ndarray


class Samples(NamedTuple):
    """`TILE` rows in order, and their reads. Tile i's start at `first_reads[i]`, with bytes from `first_bases[i]`."""

    tiles: np.ndarray
    first_reads: np.ndarray
    first_bases: np.ndarray
    reads: np.ndarray
    bases: np.ndarray


def find_tiles(backend: Backend, batches: Iterable[Reads], start: int, end: int, ends: Ends) -> tuple[Array, Troubles]:
    """Return the `TILE` rows from `start` up to `end` that are to be assembled, and the troubles that chose them."""
    first, count = start // TILE_BASES, -(-end // TILE_BASES) - start // TILE_BASES
    troubles = Troubles(first * TILE_BASES, backend.zeros(count * TILE_BASES, np.int32))
    for reads in batches:
        backend.launch(_count_troubles, len(reads.rows), reads, ends, troubles)
    is_suspect = backend.empty(count, np.bool_)
    backend.launch(_mark_suspects, count, troubles, is_suspect)
    numbers = backend.nonzero(is_suspect)
    tiles, is_wanted = backend.zeros(len(numbers), TILE), backend.empty(len(numbers), np.bool_)
    for reads in batches if len(tiles) else ():
        backend.launch(_count_reads, len(tiles), reads.rows, troubles, numbers, tiles, is_wanted)
    return backend.take(tiles, backend.nonzero(is_wanted)) if len(tiles) else tiles, troubles


def sample_reads(
    backend: Backend,
    batches: Iterable[Reads],
    tiles: Array,
    troubles: Troubles,
    reference: ReferenceSlice,
    ends: Ends,
    converts_outside_cpgs: bool,
) -> Samples:
    """Copy out each tile's reads, thinned by their names. Their order depends on the batches, and means nothing."""
    counts, sizes = backend.empty(len(tiles), np.int64), backend.empty(len(tiles), np.int64)
    backend.launch(_make_room, len(tiles), tiles, counts, sizes)
    (first_reads, count), (first_bases, size) = backend.scan(counts), backend.scan(sizes)
    samples = Samples(
        tiles, first_reads, first_bases, backend.empty(count, SAMPLED_READ), backend.empty(size, np.uint8)
    )
    for data, rows in batches:
        fitting = Fitting(data, reference, converts_outside_cpgs)
        backend.launch(_sample, len(tiles), fitting, rows, ends, troubles, samples)
    return samples


@shared
def is_over(row: np.void, tile_start: int) -> bool:
    """Return whether a read is one of a tile's. Long reads, and reads with huge gaps, are left as they were aligned."""
    is_short = row["length"] <= LONGEST_READ and row["end"] - row["start"] <= LONGEST_READ + TILE_BASES
    return bool(is_short and row["start"] < tile_start + TILE_BASES + _FLANK and row["end"] > tile_start - _FLANK)


@shared
def _rows_near(rows: np.ndarray, tile_start: int) -> tuple[int, int]:
    starts = rows["start"]
    first = count_below(starts, tile_start - _FLANK - LONGEST_READ - TILE_BASES)
    return first, count_below(starts, tile_start + TILE_BASES + _FLANK)


@shared
def is_good_clip(data: np.ndarray, row: np.void, is_right: bool, usable: tuple[int, int]) -> bool:
    """Return whether a read has a clip of good bases at one end, and so not just a poor tail."""
    first = row["length"] - row["right_clip"] if is_right else row["left_clip"] - _LEAST_CLIP
    if first < usable[0] or first + _LEAST_CLIP > usable[1]:
        return False
    good = 0
    for offset in range(first, first + _LEAST_CLIP):
        good += read_quality(data, row, offset) >= GOOD_QUALITY
    return good >= _LEAST_CLIP - 1


@shared
def _trouble_at(data: np.ndarray, row: np.void, usable: tuple[int, int], which: int) -> int:
    """Return the position of a read's trouble at its left end (0), its right end (1) or a gap (2), or -1 for none."""
    if which < 2:
        return wide(row["end"] if which else row["start"]) if is_good_clip(data, row, which == 1, usable) else -1
    here, last = first_operation(data, row), -_CLOSE - 1
    while row["indels"] and here.number < row["operations"]:
        if gap_size(here):
            if abs(gap_size(here)) >= _LONG_GAP or here.position - last <= _CLOSE:
                return here.position
            last = here.position
        here = next_operation(data, row, here)
    return -1


@step
def _count_troubles(share: Share, reads: Reads, ends: Ends, troubles: Troubles) -> None:
    for index in range(share.first, share.end):
        row = reads.rows[index]
        if row["operations"] == 1 or row["length"] > LONGEST_READ:
            continue
        usable = usable_range(reads.rows, row, ends)
        for which in range(3):
            position = _trouble_at(reads.data, row, usable, which)
            if position >= 0 and 0 <= position - troubles.origin < len(troubles.counts):
                add_to(troubles.counts, position - troubles.origin, 1 << _COUNT_BITS * (which == 1))


@shared
def _trouble_near(troubles: Troubles, position: int, which: int) -> int:
    """Return the number of reads that share a trouble, as `_trouble_at` gives it."""
    at = position - troubles.origin
    return wide(troubles.counts[at]) >> _COUNT_BITS * (which == 1) & _FULL if 0 <= at < len(troubles.counts) else 0


@shared
def _most_trouble(troubles: Troubles, number: int) -> int:
    most = np.int32(0)
    for i in range(TILE_BASES):
        both = troubles.counts[unsigned(number * TILE_BASES + i)]
        most = max(most, np.int32(both & _FULL), np.int32(both >> _COUNT_BITS))
    return wide(most)


@step
def _mark_suspects(share: Share, troubles: Troubles, is_suspect: np.ndarray) -> None:
    for number in range(share.first, share.end):
        is_suspect[number] = _most_trouble(troubles, number) >= 2


@step
def _count_reads(
    share: Share, rows: np.ndarray, troubles: Troubles, numbers: np.ndarray, tiles: np.ndarray, is_wanted: np.ndarray
) -> None:
    """Add one batch's reads to the tiles' counts, and mark the tiles that have enough trouble for the reads so far."""
    for index in range(share.first, share.end):
        tile, start = tiles[index], troubles.origin + numbers[index] * TILE_BASES
        tile["start"], tile["trouble"] = start, _most_trouble(troubles, numbers[index])
        first, end = _rows_near(rows, start)
        for row in rows[first:end]:
            if is_over(row, start):
                tile["reads"], tile["longest"] = tile["reads"] + 1, max(tile["longest"], row["length"])
        is_wanted[index] = _RAREST * tile["trouble"] >= tile["reads"] // 2


@step
def _make_room(share: Share, tiles: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> None:
    for index in range(share.first, share.end):
        tiles[index]["room"] = counts[index] = min(tiles[index]["reads"], _MOST_READS)
        sizes[index] = counts[index] * tiles[index]["longest"]


@team_step(WARP, meets=True)
def _sample(share: Share, fitting: Fitting, rows: np.ndarray, ends: Ends, troubles: Troubles, out: Samples) -> None:
    """Add one batch's reads to each tile's sample. Every thread of a team goes over all of them, and copies a share."""
    for index in range(share.first, share.end):
        tile = out.tiles[index]
        taken, start = wide(tile["taken"]), wide(tile["start"])
        first_row, row_end = _rows_near(rows, start)
        for row in rows[first_row:row_end]:
            if not is_over(row, start) or row["fragment"] // DRAWS % DRAWS * tile["reads"] >= _USUAL_READS * DRAWS:
                continue
            if taken < tile["room"]:
                usable, first = usable_range(rows, row, ends), out.first_bases[index] + taken * tile["longest"]
                own = bases_of(fitting, row)
                for i in range(share.member, usable[1] - usable[0], share.team):
                    out.bases[unsigned(first + i)] = base_set(own, usable[0] + i)
                if taken % share.team == share.member:
                    read = out.reads[out.first_reads[index] + taken]
                    read["first"], read["length"] = first, usable[1] - usable[0]
                    read["origin"] = row["start"] - row["left_clip"] + usable[0]
                    read["rank"] = _rank(fitting.data, row, usable, troubles, start)
            taken += 1
        meet()
        tile["taken"] = taken


@shared
def _rank(data: np.ndarray, row: np.void, usable: tuple[int, int], troubles: Troubles, tile_start: int) -> int:
    """Rank a read by how many share its trouble near a tile. It gets 0 if none does."""
    most = 0
    for which in range(3 if row["operations"] > 1 else 0):
        position = _trouble_at(data, row, usable, which)
        if position >= 0 and tile_start - _FLANK <= position < tile_start + TILE_BASES + _FLANK:
            most = max(most, min(_trouble_near(troubles, position, which), _MOST_READS))
    tie = ((row["fragment"] >> 1) + row["start"] << 1 | is_read2(row["flag"])) & (1 << _RANK_BITS) - 1
    return most << _RANK_BITS | tie if most >= 2 else 0
