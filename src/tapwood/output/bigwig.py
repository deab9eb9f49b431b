"""Write the bigWig format (Kent et al. 2010), for tracks that have a value at single bases.

A file holds a header, a B+ tree of the contigs' names, and then the rows and each zoom level, as compressed blocks with
an R-tree that finds them by position. Browsers draw a zoom level in place of the rows, and neither Python library gets
those right: most of pybigtools 0.3's means are wrong, and pyBigWig 0.3.30 gives each block's last record a mean of 0.
"""

import struct
from collections.abc import Callable, Mapping
from typing import BinaryIO, NamedTuple

import deflate
import numpy as np

ROW = np.dtype([("position", "<u4"), ("value", "<f4")])
"""A row holds a 0-based position and the track's value there."""
ZOOMS = tuple(1024 * 4**level for level in range(7))
"""A record of each zoom level sums up this many bases. The ranges that they sum up start at multiples of that."""

# The format fixes these layouts, which are all little-endian.
_SUMMARY = np.dtype(
    [(name, "<u4") for name in ("contig", "start", "end", "bases")]
    + [(name, "<f4") for name in ("least", "most", "sum", "squares")]
)
_RANGE = np.dtype([("first_contig", "<u4"), ("start", "<u4"), ("last_contig", "<u4"), ("end", "<u4")])
_BLOCK_ENTRY = np.dtype([("key", _RANGE), ("offset", "<u8"), ("size", "<u8")])
_HEADER = struct.Struct("<IHHQQQHHQQIQ")
_ZOOM_HEADER = struct.Struct("<I4xQQ")
_TOTALS = struct.Struct("<Qdddd")
_NAME_TREE_HEADER = struct.Struct("<IIIIQ8x")
_BLOCK_TREE_HEADER = struct.Struct("<IIQ16sQI4x")
_NODE_HEADER = struct.Struct("<?xH")
_ROWS_HEADER = struct.Struct("<IIIIIBxH")
_ROW_BLOCK_COUNT = struct.Struct("<Q")
_RECORD_COUNT = struct.Struct("<I")
_MAGIC = 0x888FFC26
"""This number starts and ends the file."""
_NAME_TREE_MAGIC = 0x78CA8C91
"""This number starts the tree of the contigs' names."""
_BLOCK_TREE_MAGIC = 0x2468ACE0
"""This number starts each tree of blocks."""
_VERSION = 4
"""The header states this version of the format."""
_VARIABLE_STEP = 2
"""This is the format's code for a block of (position, value) pairs, as `ROW`s are."""
_BLOCK_ITEMS = 1024
"""A compressed block holds at most this many rows or zoom records."""
_NODE_ITEMS = 256
"""A node of a tree holds at most this many items."""
_DEFLATE_LEVEL = 1
"""Blocks are compressed at this level of libdeflate."""
_TOTALS_OFFSET = _HEADER.size + len(ZOOMS) * _ZOOM_HEADER.size
"""The whole track's summary starts at this byte of the file."""
_NAMES_OFFSET = _TOTALS_OFFSET + _TOTALS.size
"""The tree of names starts at this byte of the file."""


class _Block(NamedTuple):
    """A block holds compressed rows or zoom records, all of one contig, with their range and their number."""

    contig: int
    start: int
    end: int
    items: int
    data: bytes


class BigWigWriter:
    """A writer writes one bigWig to a seekable file, given the contigs' lengths.

    Rows go to the file as they come. The zoom levels lie after them in the file, so they wait in memory, compressed.
    """

    def __init__(self, file: BinaryIO, lengths: Mapping[str, int]) -> None:
        self._file, self._numbers = file, {contig: number for number, contig in enumerate(lengths)}
        self._row_entries: list[np.ndarray] = []
        self._zoom_blocks: list[list[_Block]] = [[] for _ in ZOOMS]
        self._coarsest: list[np.ndarray] = []
        file.write(bytes(_NAMES_OFFSET))
        self._write_names(lengths)
        self._rows_offset = file.tell()
        file.write(bytes(_ROW_BLOCK_COUNT.size))

    def add(self, contig: str, rows: np.ndarray) -> None:
        """Take one or more `ROW`s, in the order of the contigs and of position.

        The rows that share a record of the coarsest zoom level must come in one call.
        """
        number = self._numbers[contig]
        self._row_entries.append(self._write_blocks([_row_block(number, some) for some in _in_blocks(rows)]))
        for size, blocks in zip(ZOOMS, self._zoom_blocks, strict=True):
            records = _summarise(number, rows, size)
            blocks.extend(map(_zoom_block, _in_blocks(records)))
        self._coarsest.append(records)

    def finish(self) -> None:
        """Write the trees and the zoom levels, and then the header, which says where they lie."""
        file, entries = self._file, np.concatenate([np.empty(0, _BLOCK_ENTRY), *self._row_entries])
        tree_offset, zoom_headers = self._write_block_tree(entries), []
        for size, blocks in zip(ZOOMS, self._zoom_blocks, strict=True):
            offset = file.tell()
            file.write(_RECORD_COUNT.pack(sum(block.items for block in blocks)))
            zoom_headers.append(_ZOOM_HEADER.pack(size, offset, self._write_block_tree(self._write_blocks(blocks))))
        file.write(_MAGIC.to_bytes(4, "little"))
        file.seek(self._rows_offset)
        file.write(_ROW_BLOCK_COUNT.pack(len(entries)))
        file.seek(0)
        offsets, largest_block = (_NAMES_OFFSET, self._rows_offset, tree_offset), _BLOCK_ITEMS * _SUMMARY.itemsize
        # The zeros stand for the fields that only a bigBed uses.
        file.write(_HEADER.pack(_MAGIC, _VERSION, len(ZOOMS), *offsets, 0, 0, 0, _TOTALS_OFFSET, largest_block, 0))
        file.write(b"".join(zoom_headers) + _totals(np.concatenate([np.empty(0, _SUMMARY), *self._coarsest])))

    def _write_names(self, lengths: Mapping[str, int]) -> None:
        """Write the tree of contigs, sorted by name for readers to search. Their numbers keep the reference's order."""
        names = np.array([contig.encode() for contig in lengths])
        entries = np.empty(len(names), [("key", names.dtype), ("number", "<u4"), ("length", "<u4")])
        entries["key"], entries["number"], entries["length"] = names, np.arange(len(names)), list(lengths.values())
        width, value_size = min(_NODE_ITEMS, len(names)), entries.itemsize - names.itemsize
        self._file.write(_NAME_TREE_HEADER.pack(_NAME_TREE_MAGIC, width, names.itemsize, value_size, len(names)))
        _write_tree(self._file, entries[np.argsort(names)], width, key_of=lambda keys: keys[0])

    def _write_blocks(self, blocks: list[_Block]) -> np.ndarray:
        """Write the blocks, and return a `_BLOCK_ENTRY` for each."""
        entries = np.empty(len(blocks), _BLOCK_ENTRY)
        for index, block in enumerate(blocks):
            entries[index] = (block.contig, block.start, block.contig, block.end), self._file.tell(), len(block.data)
            self._file.write(block.data)
        return entries

    def _write_block_tree(self, entries: np.ndarray) -> int:
        """Write the tree that finds some blocks by position. Return its offset, which is where those blocks end."""
        offset, whole = self._file.tell(), np.array(_range_of(entries["key"]), _RANGE).tobytes()
        header = _BLOCK_TREE_HEADER.pack(_BLOCK_TREE_MAGIC, _NODE_ITEMS, len(entries), whole, offset, _BLOCK_ITEMS)
        self._file.write(header)
        _write_tree(self._file, entries, _NODE_ITEMS, key_of=_range_of)
        return offset


def _in_blocks(items: np.ndarray) -> list[np.ndarray]:
    return [items[first : first + _BLOCK_ITEMS] for first in range(0, len(items), _BLOCK_ITEMS)]


def _compress(data: bytes) -> bytes:
    return bytes(deflate.zlib_compress(data, _DEFLATE_LEVEL))


def _row_block(contig: int, rows: np.ndarray) -> _Block:
    start, end, step, span = int(rows["position"][0]), int(rows["position"][-1]) + 1, 0, 1
    header = _ROWS_HEADER.pack(contig, start, end, step, span, _VARIABLE_STEP, len(rows))
    return _Block(contig, start, end, len(rows), _compress(header + rows.tobytes()))


def _zoom_block(records: np.ndarray) -> _Block:
    first, last = records[0], records[-1]
    return _Block(first["contig"], first["start"], last["end"], len(records), _compress(records.tobytes()))


def _summarise(contig: int, rows: np.ndarray, size: int) -> np.ndarray:
    """Return a `_SUMMARY` for each range of `size` bases that has rows. It reaches from its first row to its last."""
    positions, values = rows["position"], rows["value"].astype(np.float64)
    firsts = np.append(0, np.flatnonzero(np.diff(positions // size)) + 1)
    ends, records = np.append(firsts[1:], len(rows)), np.empty(len(firsts), _SUMMARY)
    records["contig"], records["bases"] = contig, ends - firsts
    records["start"], records["end"] = positions[firsts], positions[ends - 1] + 1
    records["least"], records["most"] = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    records["sum"], records["squares"] = np.add.reduceat(values, firsts), np.add.reduceat(values * values, firsts)
    return records


def _totals(records: np.ndarray) -> bytes:
    """Return the header's summary of the whole track, from the records of any one zoom level."""
    extremes = (records["least"].min(), records["most"].max()) if len(records) else (0, 0)
    sums = (records[name].sum(dtype=np.float64) for name in ("sum", "squares"))
    return _TOTALS.pack(records["bases"].sum(), *extremes, *sums)


def _range_of(ranges: np.ndarray) -> tuple[int, int, int, int]:
    """Return the `_RANGE` that covers some sorted ranges, or zeros if there are none."""
    if not len(ranges):
        return 0, 0, 0, 0
    return ranges[0]["first_contig"], ranges[0]["start"], ranges[-1]["last_contig"], ranges[-1]["end"]


def _write_tree(file: BinaryIO, entries: np.ndarray, width: int, key_of: Callable[[np.ndarray], object]) -> None:
    """Write a tree whose leaves hold the entries, level by level from its root. Each node has room for `width` items.

    An item of an inner node is the offset of a child, under the key that `key_of` makes of that child's keys.
    """
    levels, pointer = [entries], np.dtype([("key", entries.dtype["key"]), ("offset", "<u8")])
    while len(below := levels[0]) > width:
        keys = (key_of(below["key"][first : first + width]) for first in range(0, len(below), width))
        levels.insert(0, np.array([(key, 0) for key in keys], pointer))
    node_sizes = [_NODE_HEADER.size + width * items.itemsize for items in levels]
    for depth, items in enumerate(levels):
        is_leaf, firsts = items is entries, range(0, max(len(items), 1), width)
        if not is_leaf:
            next_level = file.tell() + len(firsts) * node_sizes[depth]
            items["offset"] = next_level + node_sizes[depth + 1] * np.arange(len(items))
        for first in firsts:
            node = items[first : first + width]
            file.write((_NODE_HEADER.pack(is_leaf, len(node)) + node.tobytes()).ljust(node_sizes[depth], b"\0"))
