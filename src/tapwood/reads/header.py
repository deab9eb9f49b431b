"""Read the header of a BAM or CRAM file, and nothing else of it.

pysam would also load whatever index lies beside the file, and a damaged one can abort the process.
"""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pysam

from tapwood.hts import bgzf
from tapwood.runtime.errors import TapwoodError

MAX_CONTIGS = 1 << 24
"""The most contigs that a BAM's header may list."""
MAX_CONTIG_LENGTH = (1 << 31) - 1
"""The most bases in a contig. BAM stores a position as a signed 32-bit integer."""
RESTORED = "converted CpGs restored"
"""The description (`DS`) in the `@PG` line by which a modBAM that Tapwood wrote is recognised."""
PREPARED = "prepared for calling"
"""The description in the `@PG` line of reads whose duplicates the workflow has marked, or was told to leave."""
_MAX_TEXT = 1 << 30
"""The most bytes in a header's text."""
_MAX_NAME = 1 << 16
"""The most bytes in a contig's name."""
_BAM_MAGIC = b"BAM\1"
"""The first bytes of a BAM, once inflated."""
_CRAM_MAGIC = b"CRAM"
"""The first bytes of a CRAM."""
_BGZF_MAGIC = bgzf.EOF_BLOCK[:4]
"""The first bytes of a BGZF block."""
_CRAM_EOF = b"\xe0EOF"
"""The start position of a CRAM's last container, which spells EOF from version 2.1 of the format on."""
_CRAM_EOF_SIZE = 38
"""The bytes at the file's end in which that marker is looked for."""


class Header(NamedTuple):
    """The header's text, and its contigs in order."""

    text: str
    names: list[str]
    lengths: list[int]
    is_cram: bool = False
    end: int = 0
    """In a BAM, the virtual offset of the first record."""

    def encode(self) -> bytes:
        """Return the header as the uncompressed bytes with which a BAM begins."""
        text = self.text.encode(errors="replace")
        parts = [_BAM_MAGIC, struct.pack("<i", len(text)), text, struct.pack("<i", len(self.names))]
        for name, length in zip(self.names, self.lengths, strict=True):
            parts += [struct.pack("<i", len(name.encode()) + 1), name.encode(), struct.pack("<xi", length)]
        return b"".join(parts)

    def values(self, kind: str, key: str) -> list[str]:
        """Return a field's value in each header line of a kind, such as `SM` in the `RG` lines.

        The other lines are not parsed, so they may break the SAM specification.
        """
        return re.findall(rf"^@{kind}(?:\t[^\t\n]*)*?\t{key}:([^\t\r\n\0]+)", self.text, re.MULTILINE)


def read_header(path: Path) -> Header:
    """Read the header of a BAM or CRAM. Refuse any other format, and a file that lacks its end-of-file marker."""
    with path.open("rb") as file:
        magic = file.read(len(_CRAM_MAGIC))
        file.seek(max(0, path.stat().st_size - _CRAM_EOF_SIZE))
        tail = file.read()
        file.seek(0)
        try:
            if magic == _CRAM_MAGIC:
                header = _cram_header(path) if _CRAM_EOF in tail else None
            elif magic == _BGZF_MAGIC:
                header = parse_bam_header((blocks := _BlockReader(file)).read, path)
                header = header._replace(end=blocks.offset) if tail.endswith(bgzf.EOF_BLOCK) else None
            else:
                raise _not_alignments(path)
        except (OSError, ValueError, NotImplementedError, EOFError, struct.error, bgzf.CorruptBlockError):
            header = None
    if header is None:
        raise TapwoodError(f"{path}: truncated or damaged (no end-of-file marker, or a bad header); copy it again")
    if not header.names:
        raise _not_alignments(path)
    if len(set(header.names)) < len(header.names):
        raise TapwoodError(f"{path}: its header names one contig twice; align the reads to a reference that does not")
    if max(header.lengths) > MAX_CONTIG_LENGTH:
        raise TapwoodError(f"{path}: a contig passes the limit of {MAX_CONTIG_LENGTH:,} bases; align to it in parts")
    return header


def parse_bam_header(read: Callable[[int], bytes | bytearray], path: Path) -> Header:
    """Parse a BAM header from `read`, which returns inflated bytes. Raise `struct.error` if they end too soon."""

    def integer() -> int:
        return int(struct.unpack("<I", read(4))[0])

    def count(most: int, things: str) -> int:
        if (found := integer()) > most:
            raise TapwoodError(f"{path}: its header has {found:,} {things}, and the limit is {most:,}; check the file")
        return found

    def string(most: int, things: str) -> str:
        return read(count(most, things)).rstrip(b"\0").decode(errors="replace")

    if read(len(_BAM_MAGIC)) != _BAM_MAGIC:
        raise _not_alignments(path)
    header = Header(string(_MAX_TEXT, "bytes of text"), [], [])
    for _ in range(count(MAX_CONTIGS, "contigs")):
        header.names.append(string(_MAX_NAME, "bytes in a contig's name"))
        header.lengths.append(integer())
    return header


def _not_alignments(path: Path) -> TapwoodError:
    return TapwoodError(f"{path}: not a BAM or CRAM file of aligned reads; give a sorted, indexed one")


def _cram_header(path: Path) -> Header:
    pysam.set_verbosity(0)  # htslib would print its own lines beside ours
    with path.open("rb", buffering=0) as nameless, pysam.AlignmentFile(nameless, check_sq=False) as opened:
        return Header(str(opened.header), list(opened.references), list(opened.lengths), is_cram=True)


class _BlockReader:
    """A reader of a BGZF file's inflated bytes, which inflates one block at a time."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._block, self._next_block = file, 0, 0
        self._data, self._used = b"", 0

    @property
    def offset(self) -> int:
        """Return the virtual offset of the next byte to be read."""
        return (
            self._block << bgzf.OFFSET_BITS | self._used
            if self._used < len(self._data)
            else self._next_block << bgzf.OFFSET_BITS
        )

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            if self._used == len(self._data):
                self._advance()
            parts.append(self._data[self._used : self._used + size])
            self._used += len(parts[-1])
            size -= len(parts[-1])
        return b"".join(parts)

    def _advance(self) -> None:
        self._file.seek(self._next_block)
        raw = np.frombuffer(bytearray(self._file.read(bgzf.MAX_BLOCK)), np.uint8)
        first = bgzf.find_blocks(raw).first(1)
        if len(first.compressed) < 2:
            raise EOFError
        data = np.empty(first.inflated[1], np.uint8)
        bgzf.inflate(raw, first, data)
        self._block, self._next_block = self._next_block, self._next_block + int(first.compressed[1])
        self._data, self._used = data.tobytes(), 0
