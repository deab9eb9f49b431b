"""Inflate and deflate BGZF blocks in bulk with libdeflate, without the GIL.

BGZF (SAM/BAM specification, section 4.1) is a series of gzip members, called blocks. Each has a header that states the
block's size, a deflate stream (the payload), and a trailer. Here `data` means compressed bytes and `text` inflated
ones, both as uint8 arrays.
"""

from typing import NamedTuple

import numpy as np
from deflate import _deflate
from numba import types

from tapwood.runtime.jit import kernel, shared, unsigned, wide
from tapwood.runtime.native import INT, POINTER, SIZE, VOID, external, library_of

EOF_BLOCK = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
"""The empty block that marks the end of a BGZF file."""
MAX_BLOCK = 1 << 16
"""The most bytes in a block, compressed or not."""
BLOCK_TEXT = 0xFF00
"""The inflated bytes in each block that we write, but the last. It is under `MAX_BLOCK`, so that text which does not
compress still fits.
"""
OFFSET_BITS = 16
"""A virtual offset is a block's offset in the file, shifted left by this, plus an offset into the inflated block."""
WITHIN_BLOCK = (1 << OFFSET_BITS) - 1
"""The mask that takes the offset into the inflated block from a virtual offset."""

_HEADER = np.frombuffer(EOF_BLOCK[:16], np.uint8)
"""The bytes that start every block that we write, up to the field with the block's size."""
HEADER_SIZE = 18
"""The bytes in such a header, including the block's size."""
_FIXED_HEADER_SIZE = 12
"""The bytes in a gzip header before its extra fields. The last two give the length of those fields."""
_TRAILER_SIZE = 8
"""The bytes after a block's payload: the CRC-32 of its text, and the text's size."""
FRAME_SIZE = HEADER_SIZE + _TRAILER_SIZE
"""The bytes that we write around a block's payload."""

_library = library_of(_deflate)
new_inflater = external(_library, "libdeflate_alloc_decompressor", POINTER)
free_inflater = external(_library, "libdeflate_free_decompressor", VOID, POINTER)
_inflate = external(_library, "libdeflate_deflate_decompress", INT, POINTER, POINTER, SIZE, POINTER, SIZE, POINTER)
_new_deflater = external(_library, "libdeflate_alloc_compressor", POINTER, INT)
_free_deflater = external(_library, "libdeflate_free_compressor", VOID, POINTER)
_deflate_block = external(_library, "libdeflate_deflate_compress", SIZE, POINTER, POINTER, SIZE, POINTER, SIZE)
_crc32 = external(_library, "libdeflate_crc32", types.uint32, types.uint32, POINTER, SIZE)


class CorruptBlockError(Exception):
    """A block has a bad header, length, deflate stream or CRC."""

    def __init__(self, offset: int) -> None:
        super().__init__(f"corrupt BGZF block at byte {offset}")
        self.offset = offset


class Blocks(NamedTuple):
    """The byte offsets at which consecutive blocks start, in the compressed data and in the inflated text.

    Both arrays have one more entry than there are blocks, which is where the last block ends.
    """

    compressed: np.ndarray
    inflated: np.ndarray

    def first(self, count: int) -> "Blocks":
        """Return the offsets of only the first `count` blocks."""
        return Blocks(self.compressed[: count + 1], self.inflated[: count + 1])


class Frames(NamedTuple):
    """Each block's payload: the offset at which it starts, its size in bytes, and the CRC that is stored after it."""

    payloads: np.ndarray
    sizes: np.ndarray
    crcs: np.ndarray


def is_bgzf(head: bytes) -> bool:
    """Return whether a file's first `HEADER_SIZE` bytes are those of gzip with BGZF's extra field."""
    return head.startswith(EOF_BLOCK[:2]) and head.startswith(b"BC", _FIXED_HEADER_SIZE)


def find_blocks(data: np.ndarray) -> Blocks:
    """Locate the whole blocks at the start of `data`. A last, partial block is left out."""
    most = len(data) // len(EOF_BLOCK) + 2
    blocks = Blocks(np.empty(most, np.int64), np.empty(most, np.int64))
    count, sound = _find_blocks(data, blocks)
    if not sound:
        raise CorruptBlockError(int(blocks.compressed[count]))
    return blocks.first(count)


def frames(data: np.ndarray, blocks: Blocks) -> Frames:
    """Locate the payloads and CRCs of `blocks` in `data`, for an inflater that does not know BGZF, such as nvCOMP."""
    found = Frames(*np.empty((len(Frames._fields), len(blocks.compressed) - 1), np.int64))
    _read_frames(data, blocks, found)
    return found


def inflate(data: np.ndarray, blocks: Blocks, out: np.ndarray) -> None:
    """Inflate `blocks` of `data` into the start of `out`, and check each one's length and CRC."""
    if len(out) < blocks.inflated[-1]:
        raise ValueError("the output buffer is too small")
    failed = _inflate_blocks(data, blocks, out)
    if failed >= 0:
        raise CorruptBlockError(int(blocks.compressed[failed]))


def compress(text: np.ndarray, level: int, block_text: int = BLOCK_TEXT) -> tuple[np.ndarray, np.ndarray]:
    """Deflate `text` into blocks of `block_text` inflated bytes, with no EOF block.

    Return the compressed bytes, and the offset at which each block starts, followed by the end of the last.
    """
    count = -(-len(text) // block_text)
    out = np.empty(count * (block_text + MAX_BLOCK - BLOCK_TEXT), np.uint8)
    starts = np.zeros(count + 1, np.int64)
    _deflate_blocks(np.require(text, np.uint8, ["C", "W"]), level, block_text, out, starts)
    return out[: starts[-1]], starts


@shared
def _byte(data: np.ndarray, at: int, index: int) -> int:
    """Return byte `index` of the little-endian integer at `at`, shifted into its place.

    The indexes are unsigned, because the compiler then joins the reads of neighbouring bytes into one load.
    """
    return wide(data[unsigned(at) + unsigned(index)]) << 8 * index


@shared
def read_u16(data: np.ndarray, at: int) -> int:
    return _byte(data, at, 0) | _byte(data, at, 1)


@shared
def read_u32(data: np.ndarray, at: int) -> int:
    return _byte(data, at, 0) | _byte(data, at, 1) | _byte(data, at, 2) | _byte(data, at, 3)


@shared
def read_i32(data: np.ndarray, at: int) -> int:
    return (read_u32(data, at) ^ 0x80000000) - 0x80000000


@shared
def write_little_endian(data: np.ndarray, at: int, value: int, size: int) -> None:
    """Write the lowest `size` bytes of `value` at offset `at`."""
    for i in range(size):
        data[at + i] = value >> 8 * i & 0xFF


@shared
def _payload_start(data: np.ndarray, block: int) -> int:
    return block + _FIXED_HEADER_SIZE + read_u16(data, block + _FIXED_HEADER_SIZE - 2)


@shared
def _block_size(data: np.ndarray, block: int) -> int:
    """Return the size in bytes that the `BC` field of the block at offset `block` states, or 0 if it has none."""
    field, end = block + _FIXED_HEADER_SIZE, _payload_start(data, block)
    while field + 6 <= end:
        if data[field] == ord("B") and data[field + 1] == ord("C"):
            return read_u16(data, field + 4) + 1
        field += 4 + read_u16(data, field + 2)
    return 0


@shared
def stated_size(data: np.ndarray, block: int) -> int:
    """Return the size in bytes of the block at offset `block`, or 0 if its header is cut short or states no size."""
    is_whole = block + HEADER_SIZE <= len(data) and _payload_start(data, block) <= len(data)
    return _block_size(data, block) if is_whole else 0


@kernel
def _find_blocks(data: np.ndarray, blocks: Blocks) -> tuple[int, bool]:
    """Fill `blocks`. Return the number of whole blocks found, and False if a corrupt one follows them."""
    count = at = 0
    blocks.compressed[0] = blocks.inflated[0] = 0
    while at + HEADER_SIZE <= len(data):
        if read_u32(data, at) != read_u32(_HEADER, 0):
            return count, False
        if _payload_start(data, at) > len(data):
            break
        end = at + _block_size(data, at)
        if end > len(data):
            break
        if end < _payload_start(data, at) + 2 + _TRAILER_SIZE or read_u32(data, end - 4) > MAX_BLOCK:
            return count, False
        blocks.compressed[count + 1] = at = end
        blocks.inflated[count + 1] = blocks.inflated[count] + read_u32(data, end - 4)
        count += 1
    return count, True


@kernel
def _read_frames(data: np.ndarray, blocks: Blocks, found: Frames) -> None:
    for i in range(len(found.payloads)):
        payload, trailer = _payload_start(data, blocks.compressed[i]), blocks.compressed[i + 1] - _TRAILER_SIZE
        found.payloads[i], found.sizes[i], found.crcs[i] = payload, trailer - payload, read_u32(data, trailer)


@shared
def inflate_block(inflater: int, data: np.ndarray, blocks: Blocks, i: int, out: np.ndarray) -> bool:
    """Inflate block `i` into its place in `out`. Return whether its length and CRC are right."""
    payload, trailer = _payload_start(data, blocks.compressed[i]), blocks.compressed[i + 1] - _TRAILER_SIZE
    source, target = np.intp(data.ctypes.data) + payload, np.intp(out.ctypes.data) + blocks.inflated[i]
    size = blocks.inflated[i + 1] - blocks.inflated[i]
    status = _inflate(inflater, source, trailer - payload, target, size, 0)
    return bool(status == 0 and _crc32(0, target, size) == read_u32(data, trailer))


@kernel
def _inflate_blocks(data: np.ndarray, blocks: Blocks, out: np.ndarray) -> int:
    """Inflate the blocks into `out`. Return the number of the first corrupt block, or -1 if there is none."""
    inflater, failed = new_inflater(), -1
    for i in range(len(blocks.compressed) - 1):
        if not inflate_block(inflater, data, blocks, i, out):
            failed = i
            break
    free_inflater(inflater)
    return failed


@kernel
def _deflate_blocks(text: np.ndarray, level: int, block_text: int, out: np.ndarray, starts: np.ndarray) -> None:
    deflater = _new_deflater(level)
    for i in range(len(starts) - 1):
        part, payload = text[i * block_text : (i + 1) * block_text], np.intp(out.ctypes.data) + starts[i] + HEADER_SIZE
        room = block_text + MAX_BLOCK - BLOCK_TEXT - FRAME_SIZE
        size = _deflate_block(deflater, np.intp(part.ctypes.data), len(part), payload, room)
        starts[i + 1] = frame(part, out, starts[i], wide(size))
    _free_deflater(deflater)


@shared
def frame(text: np.ndarray, out: np.ndarray, block: int, size: int) -> int:
    """Write the header and trailer of the block at offset `block` of `out`, and return the block's end.

    The payload, which is `text` deflated to `size` bytes, must already lie `HEADER_SIZE` bytes into the block.
    """
    return put_frame(out, block, size, wide(_crc32(0, np.intp(text.ctypes.data), len(text))), len(text))


@shared
def put_frame(out: np.ndarray, block: int, size: int, crc: int, text_size: int) -> int:
    """Do as `frame` does, given the CRC and the size of the text. The GPU may call this."""
    trailer = block + HEADER_SIZE + size
    for i in range(len(_HEADER)):
        out[block + i] = _HEADER[i]
    write_little_endian(out, block + len(_HEADER), trailer + _TRAILER_SIZE - block - 1, 2)
    write_little_endian(out, trailer, crc, 4)
    write_little_endian(out, trailer + 4, text_size, 4)
    return trailer + _TRAILER_SIZE
