"""Stream the records of one range of a BAM file, inflating its BGZF blocks in bulk.

As in the SAM/BAM specification, a virtual offset names a block's place in the file and a byte within the inflated
block, and a chunk is what lies between two virtual offsets.
"""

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
"""The compressed bytes from which `text_ratio` estimates a file's compression."""


class Chunk(NamedTuple):
    """An index chunk: a file's inflated bytes from the virtual offset `first` up to the virtual offset `last`."""

    first: int
    last: int

    @property
    def block(self) -> int:
        """Return the byte of the file at which the chunk's first block starts."""
        return self.first >> bgzf.OFFSET_BITS

    @property
    def skip(self) -> int:
        """Return how many inflated bytes of the first block come before the chunk."""
        return self.first & bgzf.WITHIN_BLOCK

    @property
    def last_block(self) -> int:
        """Return the compressed bytes from the start of the chunk's first block to the start of its last."""
        return (self.last >> bgzf.OFFSET_BITS) - self.block

    @property
    def most_bytes(self) -> int:
        """Return a number of compressed bytes that is sure to hold all of the chunk's blocks."""
        return self.last_block + bgzf.MAX_BLOCK

    def text_size(self, blocks: bgzf.Blocks) -> int | None:
        """Return where the chunk ends in the inflated bytes of `blocks`, or None if it goes on past them.

        `blocks` must be the chunk's first blocks.
        """
        if blocks.compressed[-2] == self.last_block:
            return min(int(blocks.inflated[-2]) + (self.last & bgzf.WITHIN_BLOCK), int(blocks.inflated[-1]))
        ends_with_block = blocks.compressed[-1] == self.last_block and not self.last & bgzf.WITHIN_BLOCK
        return int(blocks.inflated[-1]) if ends_with_block else None


class BamFile:
    """An indexed BAM file. Any number of threads may read it at once."""

    def __init__(self, path: Path, header: Header, index_path: Path | None = None) -> None:
        self.path = path
        self.index_path = index_path or find_index(path, "bam")
        self._tiles = read_bam_index(self.index_path, header.lengths)
        self.volumes = {contig: tiles.volumes() for contig, tiles in self._tiles.items()}
        """The compressed bytes of each 16 kb tile, by the contig's number in the header."""
        placed_end = max((tiles.end for tiles in self._tiles.values()), default=header.end)
        self._unplaced = Chunk(placed_end, path.stat().st_size << bgzf.OFFSET_BITS)
        if self._unplaced.first > self._unplaced.last:
            raise self._corrupt("it ends before its index does")

    def bounds(self, contig: int, starts: Any, ends: Any) -> tuple[Any, Any]:
        """Return the two virtual offsets between which lie all records that overlap a range, and some before it.

        `starts` and `ends` are the positions of one range, or arrays of those of several.
        """
        tiles, last_tiles = self._tiles[contig], ends - 1 >> TILE_BITS
        lasts = np.where(last_tiles < len(tiles.last), tiles.last.take(last_tiles, mode="clip"), tiles.end)
        return tiles.first.take(starts >> TILE_BITS, mode="clip"), lasts

    def slabs(self, contig: int, start: int, end: int, slab_bytes: int, tags: Tags = Tags.STORED) -> Iterator[Slab]:
        """Yield the records within the range's `bounds`, in buffers of about `slab_bytes` each.

        A BAM's records always come with their tags, whatever `tags` says.
        """
        return self._slabs(Chunk(*map(int, self.bounds(contig, start, end))), contig, end, slab_bytes)

    def unplaced(self, slab_bytes: int) -> Iterator[Slab]:
        """Yield the records that lie on no contig, in buffers of about `slab_bytes` each."""
        return self._slabs(self._unplaced, NO_CONTIG, 1 << 31, slab_bytes)

    def _slabs(self, chunk: Chunk, contig: int, end: int, slab_bytes: int) -> Iterator[Slab]:
        carried = np.empty(0, np.uint8)  # This holds the start of a record that ends in the next buffer.
        while chunk.first < chunk.last:
            found, chunk = self._read_slab(chunk, carried, contig, end, slab_bytes)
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

    def _read_blocks(self, chunk: Chunk, room: np.ndarray) -> bgzf.Blocks:
        """Read into `room` as many of a chunk's compressed blocks as fit, which is at least one."""
        file = os.open(self.path, os.O_RDONLY)
        try:
            raw = room[: os.preadv(file, [room.data], chunk.block)]
        finally:
            os.close(file)
        try:
            blocks = bgzf.find_blocks(raw)
        except bgzf.CorruptBlockError as error:
            raise self.corrupt_block(chunk.block + error.offset) from error
        count = bisect.bisect_left(blocks.compressed[:-1], chunk.last_block + bool(chunk.last & bgzf.WITHIN_BLOCK))
        if count == 0:
            raise self.corrupt_block(chunk.block)
        return blocks.first(count)

    def corrupt_block(self, offset: int) -> TapwoodError:
        """Return the error to raise for a corrupt block that starts at byte `offset` of the file."""
        return self._corrupt(f"the block at byte {offset:,} is corrupt")

    def text_ratio(self) -> float:
        """Estimate the inflated bytes for each compressed byte, from some blocks amid the fullest contig."""
        if not self.volumes:
            return 1.0
        tiles = self._tiles[contig := max(self.volumes, key=lambda contig: self.volumes[contig].sum())]
        total = np.cumsum(self.volumes[contig])
        chunk = Chunk(int(tiles.first[np.searchsorted(total, total[-1] / 2)]), tiles.end)
        blocks = self._read_blocks(chunk, np.empty(_SAMPLE_BYTES, np.uint8)) if chunk.first < chunk.last else None
        return max(blocks.inflated[-1] / blocks.compressed[-1], 1.0) if blocks else 1.0

    def _read_slab(self, chunk: Chunk, prefix: np.ndarray, contig: int, end: int, most: int) -> tuple[Walk, Chunk]:
        """Return the records in `prefix` and in about `most` inflated bytes of a chunk, and the rest of the chunk.

        `prefix` is the start of a record that the previous buffer cut short.
        """
        raw = np.empty(min(chunk.most_bytes, most // TYPICAL_RATIO + bgzf.MAX_BLOCK), np.uint8)
        blocks = self._read_blocks(chunk, raw)
        blocks = blocks.first(bisect.bisect_left(blocks.inflated, most))
        room = np.empty(len(prefix) + blocks.inflated[-1], np.uint8)
        room[: len(prefix)] = prefix
        size = chunk.text_size(blocks)
        slab = Slab(room if size is None else room[: len(prefix) + size], np.empty(len(room) // NAME + 1, np.int64))
        if chunk.skip > len(slab.data):
            raise self._corrupt("its index points past a block's end")
        failed, count, stop, status = _inflate_and_walk(
            raw, blocks, room[len(prefix) :], len(prefix), slab, chunk.skip, contig, end
        )
        if failed >= 0:
            raise self.corrupt_block(chunk.block + int(blocks.compressed[failed]))
        rest = Chunk(chunk.block + int(blocks.compressed[-1]) << bgzf.OFFSET_BITS, chunk.last)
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
    """Inflate each block and list its records at once, while it is in the CPU's cache. Stop at the range's end.

    The blocks are inflated into `text`, which is `slab.data` from byte `prefix` on, and the first record is at byte
    `at`. Return the index of a corrupt block or -1, the number of records, the byte at which the walk stopped, and the
    status that says why.
    """
    inflater, failed, count, status = bgzf.new_inflater(), -1, 0, MORE
    for i in range(len(blocks.compressed) - 1):
        if not bgzf.inflate_block(inflater, raw, blocks, i, text):
            failed = i
            break
        known = slab.data[: prefix + blocks.inflated[i + 1]]
        if count:  # The last record is walked again, so that the next is checked against its position.
            count -= 1
            at = slab.records[count]
        found, at, status = walk(known, at, len(known), contig, end, slab.records[count:])
        count += found
        if status != MORE:
            break
    bgzf.free_inflater(inflater)
    return failed, count, at, status
