"""One window's lines become a piece of an output, to be joined without recompression."""

from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import TILE_BITS
from tapwood.hts.tabix import CHUNK
from tapwood.output.text import Lines
from tapwood.runtime.jit import kernel, shared

_LEVEL = 1  # for the BED, half the time of level 2 and 2% larger


class Piece(NamedTuple):
    """Plain text or whole BGZF blocks, and for the latter its index `CHUNK`s, with offsets from its own start."""

    data: np.ndarray
    chunks: np.ndarray


def make_piece(lines: Lines, compressed: bool) -> Piece:
    """Prepare lines for a plain or a compressed file."""
    if not compressed:
        return Piece(lines.text, np.zeros(0, CHUNK))
    data, block_starts = bgzf.compress(lines.text, _LEVEL)
    chunks = np.empty(len(lines.positions), CHUNK)
    return Piece(data, chunks[: _find_chunks(lines, block_starts, chunks)])


@shared
def _tiles(lines: Lines, line: int) -> tuple[int, int]:
    return lines.positions[line] >> TILE_BITS, lines.ends[line] - 1 >> TILE_BITS


@shared
def _offset(lines: Lines, block_starts: np.ndarray, line: int) -> int:
    """The virtual offset of a line, or of the end of the last."""
    if line == len(lines.positions):
        return int(block_starts[-1] << bgzf.OFFSET_BITS)
    block, within = divmod(lines.starts[line], bgzf.BLOCK_TEXT)
    return int(block_starts[block] << bgzf.OFFSET_BITS | within)


@kernel
def _find_chunks(lines: Lines, block_starts: np.ndarray, chunks: np.ndarray) -> int:
    count = first = 0
    for end in range(1, len(lines.positions) + 1):
        if end == len(lines.positions) or _tiles(lines, end) != _tiles(lines, first):
            chunk = chunks[count]
            (chunk["tile"], chunk["last_tile"]), chunk["lines"] = _tiles(lines, first), end - first
            chunk["first"], chunk["last"] = _offset(lines, block_starts, first), _offset(lines, block_starts, end)
            count, first = count + 1, end
    return count
