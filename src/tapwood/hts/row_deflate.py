"""Deflate rows of numbers several times as fast as libdeflate can, for outputs where it would take most of a run.

Nothing is searched for or counted. A match refers only to the bytes at the same place in the row above, and every block
has the same Huffman codes (RFC 1951, 3.2.7), which suit digits.
"""

import functools
import heapq
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.runtime.jit import kernel, shared, unsigned, wide

_END_OF_BLOCK = 256
"""Deflate's symbol for the end of a block. Those below it are literal bytes, and those above it match lengths."""
_SYMBOLS = 286
"""The size of deflate's alphabet of literals and lengths."""
_DISTANCE_SYMBOLS = 30
"""The size of deflate's alphabet of distances."""
_STEP = 4
"""The number of bytes that are compared, or written as literals, at a time. It is also the shortest match."""
_LONGEST_MATCH = 257
"""The most bytes in a match. Deflate allows 258, but by a symbol of its own, which is not used here."""
_FARTHEST = 1 << 15
"""The greatest distance of a match that deflate allows, in bytes."""
_SIZE_BITS = 5
"""A code is packed in one integer: its length in this many low bits, and the code's own bits above them."""
_STORED_HEADER = 5
"""The bytes before the text in a stored (uncompressed) deflate block."""


class _Codes(NamedTuple):
    """The Huffman codes that every block uses, each packed as `_SIZE_BITS` describes."""

    literals: np.ndarray
    """The code of each byte, and then that of the block's end. None has over 14 bits, so four fit in a word."""
    lengths: np.ndarray
    """The code of each match length, with its extra bits, indexed by the length."""
    distances: np.ndarray
    """The code of each match distance, with its extra bits, indexed by the distance."""
    header: np.ndarray
    """The bit fields that start a block and declare these codes."""


def compress_rows(text: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deflate `text` into BGZF blocks, and return them with their offsets, as `bgzf.compress` does.

    `rows` holds the offset in `text` at which each row starts, followed by the end of the last.
    """
    count = -(-len(text) // bgzf.BLOCK_TEXT)
    out, starts = np.empty((count + 1) * bgzf.MAX_BLOCK, np.uint8), np.zeros(count + 1, np.int64)
    _deflate_blocks(text, rows, _codes(), out, starts)
    return out[: starts[-1]], starts


@functools.cache
def _codes() -> _Codes:
    """Build the Huffman codes from fixed symbol weights, which favour digits and separators."""
    weights, by_distance = np.ones(_SYMBOLS, int), np.ones(_DISTANCE_SYMBOLS, int)
    weights[ord("A") : ord("z") + 1], weights[_END_OF_BLOCK + 2 : _END_OF_BLOCK + 20], by_distance[11:14] = 4, 20, 50
    for letters, weight in {b"0123456789": 600, b"\t": 800, b":,.": 250, b"MU\n+-": 80}.items():
        weights[list(letters)] = weight
    sizes, distance_sizes = _code_sizes(weights), _code_sizes(by_distance)
    symbols = _canonical(sizes)
    # The header marks a final block with dynamic codes, and gives the sizes of the alphabets. It then declares a plain
    # code of four bits for code lengths, and lists each symbol's code length in that code.
    fields = [(1, 1), (2, 2), (_SYMBOLS - 257, 5), (_DISTANCE_SYMBOLS - 1, 5), (15, 4), (0, 9), *[(4, 3)] * 16]
    header = [bits << _SIZE_BITS | size for bits, size in fields]
    header += list(_canonical([4] * 16)[[*sizes, *distance_sizes]])
    lengths, distances = _by_value(symbols[_END_OF_BLOCK + 1 : -1], 3, 4), _by_value(_canonical(distance_sizes), 1, 2)
    return _Codes(symbols[: _END_OF_BLOCK + 1], lengths, distances, np.array(header))


def _code_sizes(weights: np.ndarray) -> list[int]:
    """Return the length in bits of each symbol's code, by Huffman's algorithm (Huffman 1952)."""
    sizes, trees = np.zeros(len(weights), int), sorted((weight, [symbol]) for symbol, weight in enumerate(weights))
    while len(trees) > 1:
        (one, some), (other, others) = heapq.heappop(trees), heapq.heappop(trees)
        sizes[some + others] += 1
        heapq.heappush(trees, (one + other, some + others))
    return sizes.tolist()


def _canonical(sizes: list[int]) -> np.ndarray:
    """Return the packed canonical codes of these lengths (RFC 1951, 3.2.2).

    Codes are given out in order of length. Their bits are reversed, because deflate sends a code from its highest bit.
    """
    codes, code, last = np.empty(len(sizes), np.int64), -1, 0
    for size, symbol in sorted(zip(sizes, range(len(sizes)), strict=True)):
        code, last = code + 1 << size - last, size
        codes[symbol] = int(f"{code:0{size}b}"[::-1], 2) << _SIZE_BITS | size
    return codes


def _by_value(symbols: np.ndarray, least: int, alike: int) -> np.ndarray:
    """Expand the codes of length or distance symbols into a table by value, with each value's extra bits appended.

    `least` is the value of the first symbol. After the first `alike` symbols, each further group of `alike` takes one
    more extra bit than the group before, starting from none (RFC 1951, 3.2.5).
    """
    parts = [np.zeros(least, np.int64)]
    for number, code in enumerate(symbols):
        extra = max(number // alike - 1, 0)
        parts.append(code + extra + (np.arange(1 << extra) << _size(code) + _SIZE_BITS))
    return np.concatenate(parts)


@shared
def _size(code: int) -> int:
    return code & (1 << _SIZE_BITS) - 1


@shared
def _join(bits: int, size: int, code: int) -> tuple[int, int]:
    """Append a packed code to the `size` pending `bits`. Return the new bits and their number."""
    return bits | code >> _SIZE_BITS << size, size + _size(code)


@shared
def _flush(out: np.ndarray, at: int, bits: int, size: int) -> tuple[int, int, int]:
    """Write the pending bits at `at`. Return the new offset, and the bits left over with their number.

    A whole word is written, but the offset moves on only by the bytes that are complete.
    """
    for i in range(8):
        out[unsigned(at) + unsigned(i)] = bits >> 8 * i
    return at + (size >> 3), bits >> (size & ~7), size & 7


@kernel
def _deflate_blocks(text: np.ndarray, rows: np.ndarray, codes: _Codes, out: np.ndarray, starts: np.ndarray) -> None:
    row = 0
    for block in range(len(starts) - 1):
        first, end = block * bgzf.BLOCK_TEXT, min((block + 1) * bgzf.BLOCK_TEXT, len(text))
        while rows[row + 1] <= first:
            row += 1
        payload = out[starts[block] + bgzf.HEADER_SIZE :]
        size = _deflate_block(text, rows[row:], first, end, codes, payload)
        if size > end - first + _STORED_HEADER:
            size = _store(text[first:end], payload)
        starts[block + 1] = bgzf.frame(text[first:end], out, starts[block], size)


@shared
def _deflate_block(text: np.ndarray, rows: np.ndarray, first: int, end: int, codes: _Codes, out: np.ndarray) -> int:
    """Deflate `text[first:end]` into `out`, and return the bytes written. `rows` starts at the row holding `first`."""
    at = bits = size = 0
    for code in codes.header:
        bits, size = _join(bits, size, code)
        at, bits, size = _flush(out, at, bits, size)
    here, row = first, 0
    while here < end:
        stop, distance = min(rows[row + 1], end), rows[row] - rows[max(row - 1, 0)]
        has_above = distance > 0 and distance <= min(here - first, _FARTHEST)
        while here < stop:
            if here + _STEP > end:
                bits, size = _join(bits, size, codes.literals[text[here]])
                here += 1
            elif has_above and bgzf.read_u32(text, here) == bgzf.read_u32(text, here - distance):
                length = _match_length(text, here, distance, min(end - here, _LONGEST_MATCH))
                bits, size = _join(bits, size, codes.lengths[length])
                bits, size = _join(bits, size, codes.distances[distance])
                here += length
            else:
                for i in range(_STEP):
                    bits, size = _join(bits, size, codes.literals[text[unsigned(here + i)]])
                here += _STEP
            at, bits, size = _flush(out, at, bits, size)
        row += 1
    bits, size = _join(bits, size, codes.literals[_END_OF_BLOCK])
    return _flush(out, at, bits, size + 7)[0]


@shared
def _match_length(text: np.ndarray, here: int, distance: int, most: int) -> int:
    length = _STEP
    while length < most and text[unsigned(here + length)] == text[unsigned(here + length - distance)]:
        length += 1
    return length


@shared
def _store(text: np.ndarray, out: np.ndarray) -> int:
    """Write `text` uncompressed, for a block that the codes do not suit. Return the bytes written."""
    bgzf.write_little_endian(out, 0, 1 | len(text) << 8 | (len(text) ^ 0xFFFF) << 24, _STORED_HEADER)
    for i in range(len(text)):
        out[_STORED_HEADER + i] = text[i]
    return _STORED_HEADER + wide(len(text))
