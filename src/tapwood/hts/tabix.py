"""Build a tabix index from offsets noted while writing, so that the output is never read again.

Every line is about one base, so it falls in a leaf bin, and each bin is one chunk of the file.
"""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS

CHUNK = np.dtype([("tile", "i8"), ("first", "i8"), ("last", "i8"), ("lines", "i8")])
"""Lines of one tile, from one virtual offset up to another."""

TBI_LIMIT = 1 << 29
"""A longer contig needs a CSI index."""


class Columns(NamedTuple):
    """How tabix finds a line's place."""

    preset: int
    contig: int
    start: int
    end: int


VCF_COLUMNS, BED_COLUMNS = Columns(2, 1, 2, 0), Columns(0x10000, 1, 2, 3)


def tabix_index(chunks: Mapping[str, np.ndarray], columns: Columns, csi: bool) -> bytes:
    """A TBI or CSI file for each contig's chunks, which are in the file's order."""
    names = b"".join(name.encode() + b"\0" for name in chunks)
    layout = struct.pack("<7i", *columns, ord("#"), 0, len(names)) + names
    count, levels = struct.pack("<i", len(chunks)), 6 if csi else 5
    head = (
        b"CSI\1" + struct.pack("<3i", TILE_BITS, levels, len(layout)) + layout + count
        if csi
        else b"TBI\1" + count + layout
    )
    body = b"".join(_contig_index(rows, levels, csi) for rows in chunks.values())
    return bgzf.compress(np.frombuffer(head + body, np.uint8), 1)[0].tobytes() + bgzf.EOF_BLOCK


def _contig_index(chunks: np.ndarray, levels: int, csi: bool) -> bytes:
    tiles, firsts = np.unique(chunks["tile"], return_index=True)  # a tile that two pieces share is joined here
    floor = [("floor", "<u8")] if csi else []
    bins = np.zeros(len(tiles), [("number", "<u4"), *floor, ("chunks", "<i4"), ("first", "<u8"), ("last", "<u8")])
    bins["number"], bins["chunks"] = (8**levels - 1) // 7 + tiles, 1
    bins["first"], bins["last"] = chunks["first"][firsts], np.maximum.reduceat(chunks["last"], firsts)
    linear = b""
    if csi:
        bins["floor"] = bins["first"]
    else:
        offsets = bins["first"][np.searchsorted(tiles, np.arange(tiles[-1] + 1))]
        linear = struct.pack("<i", len(offsets)) + offsets.tobytes()
    statistics = struct.pack("<I", (8 ** (levels + 1) - 1) // 7 + 1) + bytes(8 * csi)
    statistics += struct.pack("<i4Q", 2, chunks["first"][0], chunks["last"][-1], chunks["lines"].sum(), 0)
    return struct.pack("<i", len(bins) + 1) + bins.tobytes() + statistics + linear
