"""Turn one window's lines into a *piece*: a part of an output that can be appended without recompression."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS
from tapwood.hts.row_deflate import compress_rows
from tapwood.hts.tabix import CHUNK
from tapwood.output.text import Lines
from tapwood.runtime.jit import kernel, shared

Deflater = Callable[[Lines], tuple[np.ndarray, np.ndarray]]
"""A deflater returns lines as BGZF blocks, with the offset of each block and then of their end."""


class Piece(NamedTuple):
    """A piece holds plain text, or else whole BGZF blocks and their index `CHUNK`s, with offsets from its own start."""

    data: np.ndarray
    chunks: np.ndarray


def by_level(lines: Lines, level: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Compress lines with libdeflate. For the BED, level 1 takes half the time of level 2, and is 2% larger."""
    return bgzf.compress(lines.text, level)


def by_rows(lines: Lines) -> tuple[np.ndarray, np.ndarray]:
    """Compress lines with `compress_rows`.

    For the table of fragments, that takes a quarter of the time of level 1, and is about a third larger.
    """
    return compress_rows(lines.text, lines.starts)


def make_piece(lines: Lines, compressed: bool, tile_bits: int = TILE_BITS, deflate: Deflater = by_level) -> Piece:
    """Prepare lines for a plain or a compressed file."""
    if not compressed:
        return Piece(lines.text, np.zeros(0, CHUNK))
    data, block_starts = deflate(lines)
    return Piece(data.copy(), find_chunks(lines, block_starts, block_starts[-1] << bgzf.OFFSET_BITS, tile_bits))


def find_chunks(lines: Lines, block_starts: np.ndarray, end: int, tile_bits: int = TILE_BITS) -> np.ndarray:
    """Return the index's chunks for lines that were deflated into these blocks, and end at virtual offset `end`."""
    chunks = np.empty(len(lines.positions), CHUNK)
    return chunks[: _find_chunks(lines, block_starts, int(end), tile_bits, chunks)].copy()


@shared
def _offset(lines: Lines, block_starts: np.ndarray, line: int) -> int:
    """Return the BGZF virtual offset of a line's start."""
    block, within = divmod(lines.starts[line], bgzf.BLOCK_TEXT)
    return int(block_starts[block] << bgzf.OFFSET_BITS | within)


@kernel
def _find_chunks(lines: Lines, block_starts: np.ndarray, end: int, tile_bits: int, chunks: np.ndarray) -> int:
    """Group consecutive lines that start in one tile into the index's chunks, and return the number of chunks.

    Once a line has reached past its tile, the shorter ones after it join its chunk. Otherwise reads would make a chunk
    each.
    """
    count = 0
    for line in range(len(lines.positions)):
        tile, last_tile = lines.positions[line] >> tile_bits, lines.ends[line] - 1 >> tile_bits
        chunk = chunks[max(count - 1, 0)]
        if count == 0 or tile != chunk["tile"] or last_tile > chunk["last_tile"]:
            chunk, count = chunks[count], count + 1
            chunk["tile"], chunk["last_tile"], chunk["lines"] = tile, last_tile, 0
            chunk["first"] = _offset(lines, block_starts, line)
        chunk["lines"] += 1
    for number in range(count):
        is_last = number + 1 == count
        chunks[number]["last"] = end if is_last else chunks[number + 1]["first"]
    return count
