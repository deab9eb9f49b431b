"""Stream the records of one stretch of a BAM file, inflating its blocks in bulk."""

import bisect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.fit.reads import find_index
from tapwood.hts.index import TILE_BITS, read_bam_index
from tapwood.reads.header import Header
from tapwood.reads.records import (
    CORRUPT,
    FINISHED,
    MORE,
    NAME,
    NO_CONTIG,
    TYPICAL_RATIO,
    UNSORTED,
    Slab,
    Tags,
    Walk,
    refuse_too_long,
    walk,
)
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel

_SAMPLE_BYTES = 1 << 20


class Chunk(NamedTuple):
    """A file's inflated bytes from one virtual offset up to another."""

    first: int
    last: int

    @property
    def block(self) -> int:
        """Where in the file its first block starts."""
        return self.first >> bgzf.OFFSET_BITS

    @property
    def skip(self) -> int:
        """How many inflated bytes of its first block come before it."""
        return self.first & bgzf.WITHIN_BLOCK

    @property
    def last_block(self) -> int:
        """Where its last block starts, counted from its first."""
        return (self.last >> bgzf.OFFSET_BITS) - self.block

    @property
    def most_bytes(self) -> int:
        """Room for all its blocks."""
        return self.last_block + bgzf.MAX_BLOCK

    def text_size(self, blocks: bgzf.Blocks) -> int | None:
        """Its end, counted in the inflated bytes of `blocks`, which are its first; or None if it goes on past them."""
        if blocks.compressed[-2] == self.last_block:
            return min(int(blocks.inflated[-2]) + (self.last & bgzf.WITHIN_BLOCK), int(blocks.inflated[-1]))
        ends_with_block = blocks.compressed[-1] == self.last_block and not self.last & bgzf.WITHIN_BLOCK
        return int(blocks.inflated[-1]) if ends_with_block else None


class BamFile:
    """An indexed BAM file. Any number of threads may read it at once."""

    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.index_path = find_index(path, "bam")
        self._tiles = read_bam_index(self.index_path, header.lengths)
        self.volumes = {contig: tiles.volumes() for contig, tiles in self._tiles.items()}
        """The compressed bytes of each tile, by contig number."""
        placed_end = max((tiles.end for tiles in self._tiles.values()), default=header.end)
        self._unplaced = Chunk(placed_end, path.stat().st_size << bgzf.OFFSET_BITS)
        if self._unplaced.first > self._unplaced.last:
            raise self._corrupt("it ends before its index does")

    def bounds(self, contig: int, starts: Any, ends: Any) -> tuple[Any, Any]:
        """For a range or arrays of them, the ends of what holds all records that overlap it, and some before it."""
        tiles, last_tiles = self._tiles[contig], ends - 1 >> TILE_BITS
        lasts = np.where(last_tiles < len(tiles.last), tiles.last.take(last_tiles, mode="clip"), tiles.end)
        return tiles.first.take(starts >> TILE_BITS, mode="clip"), lasts

    def slabs(self, contig: int, start: int, end: int, slab_bytes: int, tags: Tags = Tags.STORED) -> Iterator[Slab]:
        """Yield the records of the range's `bounds`, in about `slab_bytes` of memory each, and always with tags."""
        return self._slabs(Chunk(*map(int, self.bounds(contig, start, end))), contig, end, slab_bytes)

    def unplaced(self, slab_bytes: int) -> Iterator[Slab]:
        """Likewise, the records that lie on no contig."""
        return self._slabs(self._unplaced, NO_CONTIG, 1 << 31, slab_bytes)

    def _slabs(self, extent: Chunk, contig: int, end: int, slab_bytes: int) -> Iterator[Slab]:
        carried = np.empty(0, np.uint8)  # the start of a record that ends in the next slab
        while extent.first < extent.last:
            found, extent = self._read_slab(extent, carried, contig, end, slab_bytes)
            data = found.slab.data
            if found.status == UNSORTED:
                raise TapwoodError(
                    f"{self.path}: not sorted by position, or {self.index_path.name} is not its index; run samtools "
                    "sort and samtools index on it"
                )
            if found.status == CORRUPT:
                refuse_too_long(self.path, data, found.stop)
                raise self._corrupt("a record has an impossible length")
            yield found.slab
            if found.status == FINISHED:
                return
            carried = data[found.stop :].copy()
        if len(carried):
            raise self._corrupt("a record is cut short")

    def _read_blocks(self, extent: Chunk, room: np.ndarray) -> bgzf.Blocks:
        """Read into `room` as many of an extent's blocks as fit: at least one."""
        file = os.open(self.path, os.O_RDONLY)
        try:
            raw = room[: os.preadv(file, [room.data], extent.block)]
        finally:
            os.close(file)
        try:
            blocks = bgzf.find_blocks(raw)
        except bgzf.CorruptBlockError as error:
            raise self.corrupt_block(extent.block + error.offset) from error
        count = bisect.bisect_left(blocks.compressed[:-1], extent.last_block + bool(extent.last & bgzf.WITHIN_BLOCK))
        if count == 0:
            raise self.corrupt_block(extent.block)
        return blocks.first(count)

    def corrupt_block(self, offset: int) -> TapwoodError:
        return self._corrupt(f"the block at byte {offset:,} is corrupt")

    def text_ratio(self) -> float:
        """Inflated bytes for each compressed byte, in a few blocks from the middle of the fullest contig."""
        if not self.volumes:
            return 1.0
        tiles = self._tiles[contig := max(self.volumes, key=lambda contig: self.volumes[contig].sum())]
        total = np.cumsum(self.volumes[contig])
        extent = Chunk(int(tiles.first[np.searchsorted(total, total[-1] / 2)]), tiles.end)
        blocks = self._read_blocks(extent, np.empty(_SAMPLE_BYTES, np.uint8)) if extent.first < extent.last else None
        return max(blocks.inflated[-1] / blocks.compressed[-1], 1.0) if blocks else 1.0

    def _read_slab(self, extent: Chunk, prefix: np.ndarray, contig: int, end: int, most: int) -> tuple[Walk, Chunk]:
        """The records in `prefix` and in about `most` inflated bytes of an extent, and the rest of the extent."""
        raw = np.empty(min(extent.most_bytes, most // TYPICAL_RATIO + bgzf.MAX_BLOCK), np.uint8)
        blocks = self._read_blocks(extent, raw)
        blocks = blocks.first(bisect.bisect_left(blocks.inflated, most))
        room = np.empty(len(prefix) + blocks.inflated[-1], np.uint8)
        room[: len(prefix)] = prefix
        size = extent.text_size(blocks)
        slab = Slab(room if size is None else room[: len(prefix) + size], np.empty(len(room) // NAME + 1, np.int64))
        if extent.skip > len(slab.data):
            raise self._corrupt("its index points past a block's end")
        failed, count, stop, status = _inflate_and_walk(
            raw, blocks, room[len(prefix) :], len(prefix), slab, extent.skip, contig, end
        )
        if failed >= 0:
            raise self.corrupt_block(extent.block + int(blocks.compressed[failed]))
        rest = Chunk(extent.block + int(blocks.compressed[-1]) << bgzf.OFFSET_BITS, extent.last)
        return Walk(Slab(slab.data, slab.records[:count]), stop, status), rest

    def _corrupt(self, cause: str) -> TapwoodError:
        return TapwoodError(
            f"{self.path}: {cause}; the file is damaged or truncated, or {self.index_path.name} is not its index, "
            "so copy it again and run samtools index on it"
        )


@kernel
def _inflate_and_walk(
    raw: np.ndarray, blocks: bgzf.Blocks, text: np.ndarray, prefix: int, slab: Slab, at: int, contig: int, end: int
) -> tuple[int, int, int, int]:
    """Inflate a block and list its records at once, while it is in the CPU's cache; stop at the range's end.

    `text` is where the blocks go, from byte `prefix` of the slab. Returns the index of a corrupt block or -1, then the
    number of records, the byte at which the walk stopped, and why.
    """
    inflater, failed, count, status = bgzf.new_inflater(), -1, 0, MORE
    for i in range(len(blocks.compressed) - 1):
        if not bgzf.inflate_block(inflater, raw, blocks, i, text):
            failed = i
            break
        known = slab.data[: prefix + blocks.inflated[i + 1]]
        if count:  # the last record is walked again, so that the next is checked against its position
            count -= 1
            at = slab.records[count]
        found, at, status = walk(known, at, len(known), contig, end, slab.records[count:])
        count += found
        if status != MORE:
            break
    bgzf.free_inflater(inflater)
    return failed, count, at, status
