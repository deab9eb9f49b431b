"""Stream the records of one stretch of a BAM file, inflating its blocks in bulk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapwood import bgzf
from tapwood.errors import TapwoodError
from tapwood.reads.index import TILE_BITS, find_index, read_bam_index
from tapwood.reads.records import CONTIG, CORRUPT, FINISHED, UNSORTED, Slab, find_records, refuse_too_long

_WITHIN_BLOCK = (1 << bgzf.OFFSET_BITS) - 1
_TYPICAL_RATIO = 6  # inflated bytes for each compressed byte, at the high end of what real files show


class BamFile:
    """An indexed BAM file. Any number of threads may read it at once."""

    def __init__(self, path: Path, lengths: list[int], header_end: int) -> None:
        self.path = path
        self._index_path = find_index(path, (".bai", ".csi"))
        self._tiles = read_bam_index(self._index_path, lengths)
        self.volumes = {contig: tiles.volumes() for contig, tiles in self._tiles.items()}
        """The compressed bytes of each tile, by contig number."""
        self._check_index_ends_with_file(max((tiles.end for tiles in self._tiles.values()), default=header_end))

    def slabs(self, contig: int, start: int, end: int, slab_bytes: int) -> Iterator[Slab]:
        """Yield all records that overlap the range, and some before it, in about `slab_bytes` of memory each."""
        tiles = self._tiles[contig]
        first = int(tiles.first[min(max(start, 0) >> TILE_BITS, len(tiles.first) - 1)])
        last = int(tiles.last[min(end - 1 >> TILE_BITS, len(tiles.last) - 1)])
        block, skip = first >> bgzf.OFFSET_BITS, first & _WITHIN_BLOCK
        carried = np.empty(0, np.uint8)  # the start of a record that ends in the next slab
        while first < last and block << bgzf.OFFSET_BITS < last:
            data, block = self._inflate(block, last, carried, slab_bytes)
            if skip > len(data):
                raise self._corrupt("its index points past a block's end")
            walk = find_records(data, skip, contig, end)
            if walk.status == UNSORTED:
                raise TapwoodError(
                    f"{self.path}: not sorted by position, or {self._index_path.name} is not its index; run samtools "
                    "sort and samtools index on it"
                )
            if walk.status == CORRUPT:
                refuse_too_long(self.path, data, walk.stop)
                raise self._corrupt("a record has an impossible length")
            yield walk.slab
            if walk.status == FINISHED:
                return
            carried, skip = data[walk.stop :].copy(), 0
        if len(carried):
            raise self._corrupt("a record is cut short")

    def _inflate(self, block: int, last: int, prefix: np.ndarray, most: int) -> tuple[np.ndarray, int]:
        """`prefix`, then the bytes from the block at `block` on, short of virtual offset `last`; and the next block."""
        last_block = (last >> bgzf.OFFSET_BITS) - block
        size = min(last_block, most // _TYPICAL_RATIO) + bgzf.MAX_BLOCK
        with self.path.open("rb", buffering=0) as file:
            file.seek(block)
            raw = np.empty(size, np.uint8)
            raw = raw[: file.readinto(raw.data)]
        try:
            blocks = bgzf.find_blocks(raw)
            wanted = np.searchsorted(blocks.compressed[:-1], last_block + bool(last & _WITHIN_BLOCK))
            count = min(wanted, np.searchsorted(blocks.inflated, most))
            if count == 0:
                raise bgzf.CorruptBlockError(0)
            blocks = bgzf.Blocks(blocks.compressed[: count + 1], blocks.inflated[: count + 1])
            data = np.empty(len(prefix) + blocks.inflated[-1], np.uint8)
            data[: len(prefix)] = prefix
            bgzf.inflate(raw, blocks, data[len(prefix) :])
        except bgzf.CorruptBlockError as error:
            raise self._corrupt(f"the block at byte {block + error.offset:,} is corrupt") from error
        if blocks.compressed[-2] == last_block:
            data = data[: len(prefix) + blocks.inflated[-2] + (last & _WITHIN_BLOCK)]
        return data, block + int(blocks.compressed[-1])

    def _check_index_ends_with_file(self, end: int) -> None:
        """After the last indexed record there may only be unplaced reads. Else the index would hide some."""
        size = self.path.stat().st_size
        if end > size << bgzf.OFFSET_BITS:
            raise self._corrupt("it ends before its index does")
        if end >> bgzf.OFFSET_BITS < size:
            nothing = np.empty(0, np.uint8)
            data, _ = self._inflate(end >> bgzf.OFFSET_BITS, size << bgzf.OFFSET_BITS, nothing, 2 * bgzf.MAX_BLOCK)
            rest = data[end & _WITHIN_BLOCK :]
            if len(data) < end & _WITHIN_BLOCK or rest[CONTIG : CONTIG + 4].tobytes().strip(b"\xff"):
                raise self._corrupt("it holds reads that its index lacks")

    def _corrupt(self, cause: str) -> TapwoodError:
        return TapwoodError(
            f"{self.path}: {cause}; the file is damaged or truncated, or {self._index_path.name} is not its index, "
            "so copy it again and run samtools index on it"
        )
