"""Whether a CRAI index fits a CRAM.

It does if a sample of its containers lie where it says and hold what it says, and each is followed by the next that
it lists.
"""

import gzip
import itertools
import zlib
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tapwood.hts.fit.places import spread_over

_DEFINITION_SIZE, _VERSION_AT = 26, 4  # of what precedes the first container
_UNPLACED, _SEVERAL = -1, -2
_MOST_SLICES = 1 << 16


class _Container(NamedTuple):
    contig: int
    start: int
    span: int
    records: int
    end: int
    """The byte at which the next begins."""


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
    """Whether slices, each with its contig, start and end, cover all that a container's header says it holds."""
    contigs, starts, ends = zip(*slices, strict=True)
    is_covered = found.contig == _UNPLACED or (min(starts) <= found.start and found.start + found.span <= max(ends))
    return found.contig == _SEVERAL or (set(contigs) == {found.contig} and is_covered)


def _leads_to(file: BinaryIO, offset: int, goal: int | None, has_checksums: bool) -> bool:
    """Whether only empty containers lie before the goal. With none, before unplaced reads or the end-of-file marker."""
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
    for _ in range(2):  # the records before it and its bases, as LTF-8
        file.read(_leading_ones(file.read(1)[0]))
    _itf8(file)  # its blocks
    if (slices := _itf8(file)) > _MOST_SLICES:
        raise ValueError("not a container")
    for _ in range(slices):
        _itf8(file)
    return _Container(contig, start, span, records, file.tell() + 4 * has_checksums + size)


def _itf8(file: BinaryIO) -> int:
    """A signed integer of 32 bits. The first byte's leading ones count those that follow; a fifth gives four bits."""
    first = file.read(1)[0]
    more = min(_leading_ones(first), 4)
    value = (first & 0xFF >> more) << 8 * more | int.from_bytes(file.read(more), "big")
    if more == 4:
        value = value >> 8 << 4 | value & 15
    return (value ^ 1 << 31) - (1 << 31)


def _leading_ones(byte: int) -> int:
    return 8 - (byte ^ 0xFF).bit_length()
