"""The write stage: one window's records become pieces of the outputs, which are joined without recompression."""

from typing import NamedTuple

import numpy as np

from tapwood import bgzf
from tapwood.output.tabix import CHUNK
from tapwood.output.text import Lines
from tapwood.reads.index import TILE_BITS

_LEVEL = 2


class Piece(NamedTuple):
    """Plain text or whole BGZF blocks, and for the latter its index `CHUNK`s, with offsets from its own start."""

    data: np.ndarray
    chunks: np.ndarray


def make_piece(lines: Lines, compressed: bool) -> Piece:
    """Prepare lines for a plain or a compressed file."""
    if not compressed:
        return Piece(lines.text, np.zeros(0, CHUNK))
    data, block_starts = bgzf.compress(lines.text, _LEVEL)
    tiles = lines.positions >> TILE_BITS
    edges = np.append(np.flatnonzero(np.diff(tiles, prepend=-1)), len(tiles))
    block, within = np.divmod(lines.starts[edges[:-1]], bgzf.BLOCK_TEXT)
    offsets = np.append(block_starts[block] << bgzf.OFFSET_BITS | within, len(data) << bgzf.OFFSET_BITS)
    chunks = np.zeros(len(edges) - 1, CHUNK)
    chunks["tile"], chunks["lines"] = tiles[edges[:-1]], np.diff(edges)
    chunks["first"], chunks["last"] = offsets[:-1], offsets[1:]
    return Piece(data, chunks)
