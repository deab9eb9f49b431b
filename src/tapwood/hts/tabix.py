"""Build a tabix or BAM index from offsets noted while writing, so that the output is never read again.

The formats are TBI (Li 2011), BAI (SAM/BAM specification, section 5) and CSI.
"""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS

CHUNK = np.dtype([("tile", "i8"), ("last_tile", "i8"), ("first", "i8"), ("last", "i8"), ("lines", "i8")])
"""An index chunk: a run of consecutive lines that start in `tile` and end by `last_tile`.

They lie from virtual offset `first` up to `last`, and `lines` is their number.
"""
UNPLACED = "*"
"""The name that stands for the contig of reads that have none."""


class Columns(NamedTuple):
    """The settings by which tabix finds a line's position. Columns are counted from 1."""

    preset: int
    """Tabix's code for the format: 0 for any table or 2 for VCF. Adding 0x10000 means 0-based, half-open intervals."""
    contig: int
    start: int
    end: int
    """The column of the end, or 0 if there is none."""
    title_lines: int = 0
    """The number of lines to skip at the start of the file."""
    tile_bits: int = TILE_BITS
    """The smallest bin is `2 ** tile_bits` bases wide. Any number but the default needs a CSI."""


VCF_COLUMNS = Columns(2, 1, 2, 0)
BED_COLUMNS = Columns(0x10000, 1, 2, 3)


def tabix_index(chunks: Mapping[str, np.ndarray], columns: Columns, csi: bool) -> bytes:
    """Return the bytes of a TBI or CSI file. `chunks` holds each contig's `CHUNK` rows, all in the file's order."""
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
    """Return the bytes of a BAI or CSI file, given each contig's `CHUNK` rows.

    `contigs` are those of the BAM header, and `unmapped` counts the unmapped reads on each, and on `UNPLACED`.
    """
    levels = _levels(TILE_BITS, csi)
    head = b"CSI\1" + struct.pack("<3i", TILE_BITS, levels, 0) if csi else b"BAI\1"
    parts = [
        _contig_index(chunks[name], levels, csi, unmapped[name]) if name in chunks else bytes(4 if csi else 8)
        for name in contigs
    ]
    index = b"".join([head, struct.pack("<i", len(contigs)), *parts, struct.pack("<Q", unmapped[UNPLACED])])
    return _deflated(index) if csi else index


def _levels(tile_bits: int, csi: bool) -> int:
    """Return the number of levels of bins below the root: 5, or for a CSI enough for any position of 31 bits."""
    return -(-(31 - tile_bits) // 3) if csi else 5


def _deflated(index: bytes) -> bytes:
    return bgzf.compress(np.frombuffer(index, np.uint8), 1)[0].tobytes() + bgzf.EOF_BLOCK


def _contig_index(chunks: np.ndarray, levels: int, csi: bool, unmapped: int = 0) -> bytes:
    """Return one contig's part of an index: its bins, the pseudo-bin of statistics, and any linear index."""
    # A line lies in the smallest bin that holds all of it. Each level up, a bin is eight times as wide.
    up = sum(chunks["tile"] >> 3 * level != chunks["last_tile"] >> 3 * level for level in range(levels))
    numbers = (8 ** (levels - up) - 1) // 7 + (chunks["tile"] >> 3 * up)
    heads = np.flatnonzero(np.diff(numbers, prepend=-1))  # a run of lines that two pieces share is joined here
    spans = np.column_stack([chunks["first"][heads], np.maximum.reduceat(chunks["last"], heads)])
    order = np.argsort(numbers[heads], kind="stable")
    bins, firsts, counts = np.unique(numbers[heads][order], return_index=True, return_counts=True)

    # The linear index holds, for each tile, the offset of the first line that reaches it or goes past it.
    reach = np.maximum.accumulate(chunks["last_tile"])
    floors = chunks["first"][np.searchsorted(reach, np.arange(reach[-1] + 1))].astype("<u8")
    first_tiles = (chunks["tile"] >> 3 * up << 3 * up)[heads[order[firsts]]]
    headers = np.column_stack([bins, *(floors[first_tiles].view("<u4").reshape(-1, 2).T if csi else ()), counts])
    words = spans[order].astype("<u8").view("<u4").ravel()
    # Each bin's header goes before its chunks.
    body = np.insert(words, np.repeat(4 * firsts, headers.shape[1]), headers.ravel())

    statistics = struct.pack("<I", (8 ** (levels + 1) - 1) // 7 + 1) + bytes(8 * csi)
    statistics += struct.pack(
        "<i4Q", 2, chunks["first"][0], chunks["last"][-1], chunks["lines"].sum() - unmapped, unmapped
    )
    linear = b"" if csi else struct.pack("<i", len(floors)) + floors.tobytes()
    return struct.pack("<i", len(bins) + 1) + body.tobytes() + statistics + linear
