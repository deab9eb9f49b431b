"""Check whether a BAI, CSI or TBI index fits a BAM, a BCF or a bgzipped VCF.

It does if a sample of its bins each begin with a record that belongs there, and no placed record follows the last.
"""

import gzip
import struct
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tapwood.hts.fit.places import spread_over

_BGZF_MAGIC = b"\x1f\x8b\x08\x04"
_BAM_MAGIC = b"BAM\1"
_BCF_MAGIC = b"BCF\2"
_MAX_BLOCK = 1 << 16
"""The most bytes in a BGZF block, and so the factor of the block's offset in a virtual offset."""
_RECORD_START = 1024
"""The bytes that are read of a record. They are enough for a VCF line's contig and position."""
_COUNT = struct.Struct("<I")
"""A count in an index or a BAM header."""
_CHUNK = struct.Struct("<QQ")
"""An index chunk: the virtual offsets of its start and its end."""
_TABIX_LAYOUT = struct.Struct("<24xI")
"""A tabix header: the settings for its columns, which are skipped, and then the bytes that its contig names take."""


class _CorruptBlockError(Exception):
    """A block starts where the index says, but cannot be inflated."""


class _Bin(NamedTuple):
    """A bin of the index, with its contig's number and the 0-based, half-open range that it covers."""

    contig: int
    start: int
    end: int
    chunks: list[tuple[int, int]]
    """The virtual offsets at which each of the bin's chunks starts and ends."""


class _Index:
    """An index whose bins are located at once, but parsed only when asked for: a genome's index has 200,000."""

    def __init__(self, raw: bytes) -> None:
        self._raw = raw = gzip.decompress(raw) if raw.startswith(_BGZF_MAGIC[:2]) else raw
        self._leaf_bits, self._levels, self._header_size = 14, 5, 8
        self.names: list[bytes] = []
        if is_csi := raw.startswith(b"CSI\1"):
            self._leaf_bits, self._levels, extra = struct.unpack_from("<III", raw, 4)
            self._header_size, at = 16, 20 + extra
            self.names = raw[16 + _TABIX_LAYOUT.size : 16 + extra].split(b"\0")
            (contigs,) = _COUNT.unpack_from(raw, at - 4)
        elif raw.startswith(b"TBI\1"):
            at = 8 + _TABIX_LAYOUT.size + _TABIX_LAYOUT.unpack_from(raw, 8)[0]
            self.names, (contigs,) = raw[8 + _TABIX_LAYOUT.size : at].split(b"\0"), _COUNT.unpack_from(raw, 4)
        elif raw.startswith(b"BAI\1"):
            at, (contigs,) = 8, _COUNT.unpack_from(raw, 4)
        else:
            raise ValueError("not an index")
        if self._leaf_bits + 3 * self._levels > 60:
            raise ValueError("impossible bins")

        self.places: list[list[int]] = []
        """For each contig, the byte offsets in the index of its bins that hold records."""
        bin_header, statistics = struct.Struct(f"<I{self._header_size - 8}xI"), _first_bin(self._levels + 1) + 1
        for _ in range(contigs):
            self.places.append(places := [])
            at += _COUNT.size
            for _ in range(_COUNT.unpack_from(raw, at - _COUNT.size)[0]):
                number, chunks = bin_header.unpack_from(raw, at)
                if chunks and number != statistics:
                    places.append(at)
                at += self._header_size + _CHUNK.size * chunks
            at += 0 if is_csi else _COUNT.size + 8 * _COUNT.unpack_from(raw, at)[0]
        if at > len(raw):
            raise ValueError("cut short")

    def bin(self, contig: int, at: int) -> _Bin:
        """Parse the bin at byte offset `at` of the index."""
        first = at + self._header_size
        (number,), (count,) = _COUNT.unpack_from(self._raw, at), _COUNT.unpack_from(self._raw, first - _COUNT.size)
        level = max(level for level in range(self._levels + 1) if _first_bin(level) <= number)
        width = 1 << self._leaf_bits + 3 * (self._levels - level)
        start = (number - _first_bin(level)) * width
        chunks = list(_CHUNK.iter_unpack(self._raw[first : first + _CHUNK.size * count]))
        return _Bin(contig, start, start + width, chunks)


def bins_fit(path: Path, index_path: Path) -> bool:
    """Return whether the index at `index_path` fits the file at `path`.

    A corrupt block is no fault of the index. It gives True, and is left for the file's reader to report.
    """
    try:
        with path.open("rb") as file:
            return _fits(file, _Index(index_path.read_bytes()))
    except _CorruptBlockError:
        return True
    except (ValueError, IndexError, struct.error, EOFError, zlib.error, OSError):
        return False


def _fits(file: BinaryIO, index: _Index) -> bool:
    magic = _text_at(file, 0, len(_BAM_MAGIC))
    samples = [
        index.bin(contig, at)
        for contig, places in spread_over([entry for entry in enumerate(index.places) if entry[1]])
        for at in (places[0], places[len(places) // 2])
    ]
    for sample in samples:
        contig, position = _place(_text_at(file, sample.chunks[0][0], _RECORD_START), magic, index.names)
        if contig != sample.contig or not sample.start <= max(position, 0) < sample.end:
            return False
    if not samples:
        return magic == _BAM_MAGIC and _is_unplaced(_first_read(file))
    _, last = max((index.bin(contig, at[0]).chunks[0], contig) for contig, at in enumerate(index.places) if at)
    rest = _text_at(file, max(end for at in index.places[last] for _, end in index.bin(last, at).chunks), _RECORD_START)
    return _is_unplaced(rest) if magic == _BAM_MAGIC else not rest.strip()


def _first_bin(level: int) -> int:
    """Return the number of the first bin on a level, where level 0 is the root."""
    return int(8**level - 1) // 7


def _text_at(file: BinaryIO, virtual_offset: int, size: int) -> bytes:
    """Return up to `size` inflated bytes from a virtual offset. Raise `ValueError` if the file has no such offset."""
    block, skip = divmod(virtual_offset, _MAX_BLOCK)
    file.seek(block - 1 if block else 0)
    if block and not file.read(1):
        raise ValueError("past the file's end")
    if file.read(len(_BGZF_MAGIC)) not in (_BGZF_MAGIC, b""):
        raise ValueError("no block starts here")
    file.seek(block)
    try:
        # Reading one block further makes gzip reach the end of the block, and so check its CRC.
        text = gzip.GzipFile(fileobj=file).read(skip + size + _MAX_BLOCK)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise _CorruptBlockError from error
    if len(text) < skip:
        raise ValueError("past the block's end")
    return text[skip : skip + size]


def _place(record: bytes, magic: bytes, names: list[bytes]) -> tuple[int, int]:
    """Return a record's contig, by its number in the index, and its 0-based position."""
    if magic in (_BAM_MAGIC, _BCF_MAGIC):
        return struct.unpack_from("<ii", record, 4 if magic == _BAM_MAGIC else 8)
    name, position, _ = record.split(b"\t", 2)
    return names.index(name), int(position) - 1


def _is_unplaced(read: bytes) -> bool:
    """Return whether a BAM record has no contig. Empty bytes, which mean the end of the file, also give True."""
    return not read or _place(read, _BAM_MAGIC, [])[0] == -1


def _first_read(file: BinaryIO) -> bytes:
    """Return the first bytes after a BAM's header, which are empty if it has no records."""
    file.seek(0)
    text = gzip.GzipFile(fileobj=file)

    def count() -> int:
        return int(_COUNT.unpack(text.read(_COUNT.size))[0])

    text.read(len(_BAM_MAGIC))
    text.seek(count(), 1)
    for _ in range(count()):
        text.seek(count() + _COUNT.size, 1)  # skip a contig's name and length
    return text.read(_RECORD_START)
