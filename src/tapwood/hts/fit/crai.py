"""Check whether a CRAI index fits a CRAM.

It does if a sample of its containers lie where it says and hold what it says, and each is followed by the next that it
lists. Containers, slices and the integer encodings ITF-8 and LTF-8 are defined in the CRAM specification.
"""

import gzip
import itertools
import zlib
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tapwood.hts.fit.places import spread_over

_DEFINITION_SIZE = 26
"""The bytes in the file definition, which precedes the first container."""
_VERSION_AT = 4
"""The offset of the major version in the file definition. From version 3, a container's header ends in a CRC."""
_UNPLACED = -1
"""The contig number of a container of reads that have no position."""
_SEVERAL = -2
"""The contig number of a container whose reads lie on several contigs."""
_MOST_SLICES = 1 << 16
"""Bytes that claim more slices than this are not taken for a container's header."""


class _Container(NamedTuple):
    """What a container's header says: its reads' contig, start and span on the reference, and their number."""

    contig: int
    start: int
    span: int
    records: int
    end: int
    """The byte offset at which the next container begins."""


def crai_fits(path: Path, index: Path) -> bool:
    try:
        listed = defaultdict(list)
        for contig, start, span, container, _, _ in map(bytes.split, gzip.decompress(index.read_bytes()).splitlines()):
            listed[int(container)].append((int(contig), int(start), int(start) + int(span)))
        offsets = [_DEFINITION_SIZE, *sorted(listed)]  # the first container holds the header
        with path.open("rb") as file:
            has_checksums = file.read(_DEFINITION_SIZE)[_VERSION_AT] >= 3
            for offset, following in spread_over(list(itertools.zip_longest(offsets, offsets[1:]))):
                found = _container_at(file, offset, has_checksums)
                if offset in listed and not _holds(found, listed[offset]):
                    return False
                if not _leads_to(file, found.end, following, has_checksums):
                    return False
    except (ValueError, IndexError, OverflowError, OSError, EOFError, zlib.error):
        return False
    return True


def _holds(found: _Container, slices: list[tuple[int, int, int]]) -> bool:
    """Return whether `slices`, each a contig, start and end, cover all that a container's header says it holds."""
    contigs, starts, ends = zip(*slices, strict=True)
    is_covered = found.contig == _UNPLACED or (min(starts) <= found.start and found.start + found.span <= max(ends))
    return found.contig == _SEVERAL or (set(contigs) == {found.contig} and is_covered)


def _leads_to(file: BinaryIO, offset: int, goal: int | None, has_checksums: bool) -> bool:
    """Return whether only empty containers lie between the byte offsets `offset` and `goal`.

    If `goal` is None, the walk ends at the first container of unplaced reads, or at the end-of-file marker.
    """
    while offset != goal:
        found = _container_at(file, offset, has_checksums)
        if goal is None and found.contig == _UNPLACED:
            break
        if found.records:
            return False
        offset = found.end
    return True


def _container_at(file: BinaryIO, offset: int, has_checksums: bool) -> _Container:
    file.seek(offset)
    size = int.from_bytes(file.read(4), "little")
    contig, start, span, records = (_itf8(file) for _ in range(4))
    for _ in range(2):  # skip the record counter and the number of bases, which are LTF-8
        file.read(_leading_ones(file.read(1)[0]))
    _itf8(file)  # skip the number of blocks
    if (slices := _itf8(file)) > _MOST_SLICES:
        raise ValueError("not a container")
    for _ in range(slices):
        _itf8(file)
    return _Container(contig, start, span, records, file.tell() + 4 * has_checksums + size)


def _itf8(file: BinaryIO) -> int:
    """Read a signed 32-bit integer in ITF-8.

    The first byte's leading ones count the bytes that follow. A fifth byte gives only four bits.
    """
    first = file.read(1)[0]
    more = min(_leading_ones(first), 4)
    value = (first & 0xFF >> more) << 8 * more | int.from_bytes(file.read(more), "big")
    if more == 4:
        value = value >> 8 << 4 | value & 15
    return (value ^ 1 << 31) - (1 << 31)


def _leading_ones(byte: int) -> int:
    return 8 - (byte ^ 0xFF).bit_length()
