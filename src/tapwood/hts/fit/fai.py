"""Check whether a FASTA's `.fai`, and its `.gzi` if it is bgzipped, fit it.

They do if every contig's title line, first line end and last base lie where they say, and nothing follows the last
contig.
"""

import bisect
import functools
import gzip
import os
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

_MAX_BLOCK = 1 << 16
"""The most bytes in a BGZF block, compressed or not."""
_MOST_BETWEEN = 1 << 20
"""The limit, in bytes, on what lies between a contig's last base and the next one's first, and on a line's end."""
_TITLE = re.compile(rb"(?:\s*+>[ \t]*+(\S++)[^\n]*+\n)+")
"""Matches one or more title lines, and captures the last name. There may be several: an index omits empty contigs."""
_LINE_END = re.compile(rb"[^\s>][^\S\n]*\n")
"""Matches a line's last base and the white space that ends the line."""

_Read = Callable[[int, int], bytes]
"""A function of an offset and a size that returns so many bytes of the FASTA's text, or fewer at its end."""


class Contig(NamedTuple):
    """A line of a `.fai`. `offset` is that of the first base, and `line_bytes` includes the line's end."""

    name: bytes
    length: int
    offset: int
    line_bases: int
    line_bytes: int

    @property
    def end(self) -> int:
        """The byte offset after the contig's last base."""
        if not self.length:
            return self.offset
        lines, rest = divmod(self.length - 1, self.line_bases)
        return self.offset + lines * self.line_bytes + rest + 1


def read_fai(fasta: Path) -> list[Contig]:
    """Return the contigs in a FASTA's `.fai`, in the FASTA's order. There are none if it is missing or damaged."""
    try:
        rows = [line.split(b"\t") for line in Path(f"{fasta}.fai").read_bytes().rstrip().split(b"\n")]
        return sorted((Contig(name, *map(int, numbers)) for name, *numbers in rows), key=lambda contig: contig.offset)
    except (OSError, ValueError, TypeError):
        return []


def fai_fits(fasta: Path) -> bool:
    try:
        with fasta.open("rb") as file:
            if file.read(2) == b"\x1f\x8b":
                return _fits(read_fai(fasta), _Bgzipped(file, Path(f"{fasta}.gzi")).read)
            return _fits(read_fai(fasta), lambda offset, size: os.pread(file.fileno(), size, offset))
    except (OSError, ValueError, ArithmeticError, EOFError, struct.error, zlib.error):
        return False


def _fits(contigs: list[Contig], read: _Read) -> bool:
    end = 0
    for contig in contigs:
        if not (0 < contig.offset - end < _MOST_BETWEEN and 0 <= contig.line_bytes - contig.line_bases < _MOST_BETWEEN):
            return False
        title = _TITLE.fullmatch(read(end, contig.offset - end))
        if not title or title[1] != contig.name:
            return False
        if contig.length > contig.line_bases:
            line_end = read(contig.offset + contig.line_bases - 1, contig.line_bytes - contig.line_bases + 1)
            if not _LINE_END.fullmatch(line_end):
                return False
        end = contig.end
        if contig.length and not read(end - 1, 1).strip():
            return False
    return bool(contigs) and not read(end, _MOST_BETWEEN).strip()


class _Bgzipped:
    """A reader of a bgzipped FASTA by its `.gzi`. It raises if a block is not where that says, or not as long."""

    def __init__(self, file: BinaryIO, gzi: Path) -> None:
        raw = gzi.read_bytes()
        blocks = [(0, 0), *struct.iter_unpack("<QQ", raw[8:])]
        if struct.unpack_from("<Q", raw)[0] != len(blocks) - 1:
            raise ValueError("cut short")
        self._file = file
        self._compressed = [offset for offset, _ in blocks] + [file.seek(0, os.SEEK_END)]
        self._inflated = [offset for _, offset in blocks]
        self._text = functools.lru_cache(1)(self._inflate)  # small contigs share a block

    def read(self, offset: int, size: int) -> bytes:
        first, last = (bisect.bisect_right(self._inflated, at) - 1 for at in (offset, offset + size - 1))
        skip = offset - self._inflated[first]
        return b"".join(map(self._text, range(first, last + 1)))[skip : skip + size]

    def _inflate(self, block: int) -> bytes:
        start, end = self._compressed[block : block + 2]
        if not 0 <= end - start <= 2 * _MAX_BLOCK:  # the range may include empty blocks, which are not listed
            raise ValueError("not one block")
        text = gzip.decompress(os.pread(self._file.fileno(), end - start, start))
        is_last = block + 1 == len(self._inflated)
        if len(text) > _MAX_BLOCK if is_last else len(text) != self._inflated[block + 1] - self._inflated[block]:
            raise ValueError("another block")
        return text
