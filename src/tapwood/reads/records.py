"""The layout of a BAM record, and the walk that finds records and checks their lengths.

Compiled code checks no bounds, so nothing reads a record that `find_records` has not passed.
"""

from typing import NamedTuple

import numpy as np

from tapwood.bgzf import read_i32, read_u16, read_u32
from tapwood.jit import kernel, shared, wide

# Byte offsets from a record's start.
CONTIG, POSITION, NAME_LENGTH, MAPQ, CIGAR_LENGTH, FLAG, SEQ_LENGTH = 4, 8, 12, 13, 16, 18, 20
MATE_POSITION, NAME = 28, 36

PAIRED, PROPER, UNMAPPED, MATE_UNMAPPED, REVERSE, MATE_REVERSE, READ1, READ2 = (1 << bit for bit in range(8))
SECONDARY, QC_FAIL, DUPLICATE, SUPPLEMENTARY = (1 << bit for bit in range(8, 12))

MATCH, INSERTION, DELETION, SKIP, SOFT_CLIP, HARD_CLIP, PADDING, EQUAL, DIFFERENT = range(9)
_ALIGNED = 1 << MATCH | 1 << EQUAL | 1 << DIFFERENT
_ON_READ = _ALIGNED | 1 << INSERTION | 1 << SOFT_CLIP
_ON_REFERENCE = _ALIGNED | 1 << DELETION | 1 << SKIP

MORE, FINISHED, CORRUPT, UNSORTED = range(4)
"""Why a walk stopped: at the data's end, past the wanted range, at an impossible length, or at a step backwards."""

_MAX_RECORD = 1 << 28


class Slab(NamedTuple):
    """Inflated bytes, and the offset of each checked record in them."""

    data: np.ndarray
    records: np.ndarray


class Walk(NamedTuple):
    """What `find_records` found, where it stopped and why."""

    slab: Slab
    stop: int
    status: int


def find_records(data: np.ndarray, start: int, contig: int, end: int) -> Walk:
    """Find the records from byte `start` on, while they lie on `contig` and begin before position `end`."""
    records = np.empty(len(data) // NAME + 1, np.int64)
    count, stop, status = _walk(data, start, contig, end, records)
    return Walk(Slab(data, records[:count]), stop, status)


@shared
def record_end(data: np.ndarray, record: int) -> int:
    return record + 4 + read_u32(data, record)


@shared
def seq_start(data: np.ndarray, record: int) -> int:
    return record + NAME + wide(data[record + NAME_LENGTH]) + 4 * read_u16(data, record + CIGAR_LENGTH)


@shared
def cigar_operation(data: np.ndarray, cigar: int, index: int) -> tuple[int, int]:
    """The kind and length of one operation."""
    word = read_u32(data, cigar + 4 * index)
    return word & 15, word >> 4


@shared
def is_aligned(operation: int) -> bool:
    return _ALIGNED >> operation & 1 == 1


@shared
def read_step(operation: int, length: int) -> int:
    return length * (_ON_READ >> operation & 1)


@shared
def reference_step(operation: int, length: int) -> int:
    return length * (_ON_REFERENCE >> operation & 1)


@shared
def find_cigar(data: np.ndarray, record: int) -> tuple[int, int]:
    """Where a record's CIGAR starts, and its number of operations. A very long one lies in the `CG` tag."""
    count = read_u16(data, record + CIGAR_LENGTH)
    cigar = seq_start(data, record) - 4 * count
    if count > 0:
        operation, length = cigar_operation(data, cigar, 0)
        if operation == SOFT_CLIP and length == read_u32(data, record + SEQ_LENGTH):
            tag = _find_cigar_tag(data, _tags_start(data, record), record_end(data, record))
            if tag >= 0:
                return tag + 8, read_u32(data, tag + 4)
    return cigar, count


@shared
def _tags_start(data: np.ndarray, record: int) -> int:
    length = read_u32(data, record + SEQ_LENGTH)
    return seq_start(data, record) + (length + 1) // 2 + length


@shared
def _value_size(kind: int) -> int:
    if kind == ord("A") or kind == ord("c") or kind == ord("C"):
        return 1
    return 2 if kind == ord("s") or kind == ord("S") else 8 if kind == ord("d") else 4


@shared
def _find_cigar_tag(data: np.ndarray, tag: int, end: int) -> int:
    """Where a whole `CG:B:I` tag starts, or -1."""
    while tag + 8 <= end:
        kind = data[tag + 2]
        if kind == ord("B"):
            after = tag + 8 + _value_size(data[tag + 3]) * read_u32(data, tag + 4)
            if data[tag] == ord("C") and data[tag + 1] == ord("G") and _value_size(data[tag + 3]) == 4:
                return tag if after <= end else -1
            tag = after
        elif kind == ord("Z") or kind == ord("H"):
            tag += 3
            while tag < end and data[tag] != 0:
                tag += 1
            tag += 1
        else:
            tag += 3 + _value_size(kind)
    return -1


@shared
def _is_sound(data: np.ndarray, record: int) -> bool:
    if data[record + NAME_LENGTH] == 0 or _tags_start(data, record) > record_end(data, record):
        return False
    if read_u16(data, record + FLAG) & UNMAPPED:
        return True
    cigar, count = find_cigar(data, record)
    on_read, end = 0, read_i32(data, record + POSITION)
    for index in range(count):
        operation, length = cigar_operation(data, cigar, index)
        if operation > DIFFERENT:
            return False
        on_read += read_step(operation, length)
        end += reference_step(operation, length)
    length = read_u32(data, record + SEQ_LENGTH)
    return end < 1 << 31 and (count == 0 or length == 0 or on_read == length)


@kernel
def _walk(data: np.ndarray, at: int, contig: int, end: int, records: np.ndarray) -> tuple[int, int, int]:
    count, previous = 0, -1
    while at + NAME <= len(data):
        after = record_end(data, at)
        if not NAME < after - at < _MAX_RECORD:
            return count, at, CORRUPT
        position = read_i32(data, at + POSITION)
        if read_i32(data, at + CONTIG) != contig:
            return count, at, UNSORTED
        if position >= end:
            return count, at, FINISHED
        if after > len(data):
            break
        if position < previous:
            return count, at, UNSORTED
        if not _is_sound(data, at):
            return count, at, CORRUPT
        records[count] = at
        count, previous, at = count + 1, position, after
    return count, at, MORE
