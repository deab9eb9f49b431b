"""Build a tabix or BAM index from offsets noted while writing, so that the output is never read again."""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS

CHUNK = np.dtype([("tile", "i8"), ("last_tile", "i8"), ("first", "i8"), ("last", "i8"), ("lines", "i8")])
"""Consecutive lines that start in one tile and end by another, from one virtual offset up to another."""
UNPLACED = "*"
"""The contig of the reads that have none."""


class Columns(NamedTuple):
    """How tabix finds a line's place."""

    preset: int
    contig: int
    start: int
    end: int
    title_lines: int = 0
    tile_bits: int = TILE_BITS
    """Any other number needs a CSI."""


VCF_COLUMNS, BED_COLUMNS = Columns(2, 1, 2, 0), Columns(0x10000, 1, 2, 3)


def tabix_index(chunks: Mapping[str, np.ndarray], columns: Columns, csi: bool) -> bytes:
    """A TBI or CSI file for each contig's chunks, which are in the file's order."""
    names = b"".join(name.encode() + b"\0" for name in chunks)
    layout = struct.pack("<7i", *columns[:4], ord("#"), columns.title_lines, len(names)) + names
    count, levels = struct.pack("<i", len(chunks)), _levels(columns.tile_bits, csi)
    head = (
        b"CSI\1" + struct.pack("<3i", columns.tile_bits, levels, len(layout)) + layout + count
        if csi
        else b"TBI\1" + count + layout
    )
    body = b"".join(_contig_index(rows, levels, csi) for rows in chunks.values())
    return _deflated(head + body)


def bam_index(chunks: Mapping[str, np.ndarray], contigs: Sequence[str], unmapped: Counter[str], csi: bool) -> bytes:
    """A BAI or CSI file. `contigs` are the header's, and `unmapped` counts each one's unmapped reads."""
    levels = _levels(TILE_BITS, csi)
    head = b"CSI\1" + struct.pack("<3i", TILE_BITS, levels, 0) if csi else b"BAI\1"
    parts = [
        _contig_index(chunks[name], levels, csi, unmapped[name]) if name in chunks else bytes(4 if csi else 8)
        for name in contigs
    ]
    index = b"".join([head, struct.pack("<i", len(contigs)), *parts, struct.pack("<Q", unmapped[UNPLACED])])
    return _deflated(index) if csi else index


def _levels(tile_bits: int, csi: bool) -> int:
    """A CSI's hold any position that 31 bits can."""
    return -(-(31 - tile_bits) // 3) if csi else 5


def _deflated(index: bytes) -> bytes:
    return bgzf.compress(np.frombuffer(index, np.uint8), 1)[0].tobytes() + bgzf.EOF_BLOCK


def _contig_index(chunks: np.ndarray, levels: int, csi: bool, unmapped: int = 0) -> bytes:
    # A line lies in the smallest bin that holds all of it. Each level up, a bin is eight times as wide.
    up = sum(chunks["tile"] >> 3 * level != chunks["last_tile"] >> 3 * level for level in range(levels))
    numbers = (8 ** (levels - up) - 1) // 7 + (chunks["tile"] >> 3 * up)
    heads = np.flatnonzero(np.diff(numbers, prepend=-1))  # a run of lines that two pieces share is joined here
    spans = np.column_stack([chunks["first"][heads], np.maximum.reduceat(chunks["last"], heads)])
    order = np.argsort(numbers[heads], kind="stable")
    bins, firsts, counts = np.unique(numbers[heads][order], return_index=True, return_counts=True)

    # For each tile, the offset of the first line that reaches it or goes past it.
    reach = np.maximum.accumulate(chunks["last_tile"])
    floors = chunks["first"][np.searchsorted(reach, np.arange(reach[-1] + 1))].astype("<u8")
    first_tiles = (chunks["tile"] >> 3 * up << 3 * up)[heads[order[firsts]]]
    titles = np.column_stack([bins, *(floors[first_tiles].view("<u4").reshape(-1, 2).T if csi else ()), counts])
    words = spans[order].astype("<u8").view("<u4").ravel()
    body = np.insert(words, np.repeat(4 * firsts, titles.shape[1]), titles.ravel())  # each bin's title before its spans

    statistics = struct.pack("<I", (8 ** (levels + 1) - 1) // 7 + 1) + bytes(8 * csi)
    statistics += struct.pack(
        "<i4Q", 2, chunks["first"][0], chunks["last"][-1], chunks["lines"].sum() - unmapped, unmapped
    )
    linear = b"" if csi else struct.pack("<i", len(floors)) + floors.tobytes()
    return struct.pack("<i", len(bins) + 1) + body.tobytes() + statistics + linear
