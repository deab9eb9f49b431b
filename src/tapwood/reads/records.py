"""Define the layout of a BAM record, and the walk that finds records and checks their lengths.

The layout, flags and CIGAR operations are those of the SAM/BAM specification. Throughout, `data` holds inflated bytes,
and `record` is the offset in them at which a record starts.

Compiled code checks no bounds, so nothing reads a record that `find_records` has not passed.
"""

import enum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.hts.bgzf import read_i32, read_u16, read_u32
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared, unsigned, wide

CORE = np.dtype(
    [
        ("size", "<i4"),  # This counts the bytes of the record after this field.
        ("contig", "<i4"),
        ("position", "<i4"),
        ("name_size", "u1"),
        ("mapq", "u1"),
        ("bin", "<u2"),
        ("operations", "<u2"),
        ("flag", "<u2"),
        ("length", "<i4"),
        ("mate_contig", "<i4"),
        ("mate_position", "<i4"),
        ("insert", "<i4"),
    ]
)
"""The fixed fields that begin each record. Its name, CIGAR, bases, qualities and tags follow."""
SIZE_FIELD = CORE["size"].itemsize
"""The bytes of the `size` field, which a record's size does not count."""

# These are the byte offsets of the fields from a record's start.
_OFFSETS = {name: offset for name, (_, offset, *_) in dict(CORE.fields or {}).items()}
CONTIG = _OFFSETS["contig"]
POSITION = _OFFSETS["position"]
MATE_POSITION = _OFFSETS["mate_position"]
NAME_LENGTH = _OFFSETS["name_size"]
CIGAR_LENGTH = _OFFSETS["operations"]
SEQ_LENGTH = _OFFSETS["length"]
MAPQ = _OFFSETS["mapq"]
BIN = _OFFSETS["bin"]
FLAG = _OFFSETS["flag"]
NAME = CORE.itemsize
MATE_CONTIG = _OFFSETS["mate_contig"]
INSERT = _OFFSETS["insert"]

# These are the bits of a record's flag.
PAIRED, PROPER, UNMAPPED, MATE_UNMAPPED, REVERSE, MATE_REVERSE, READ1, READ2 = (1 << bit for bit in range(8))
SECONDARY, QC_FAIL, DUPLICATE, SUPPLEMENTARY = (1 << bit for bit in range(8, 12))

# These are the CIGAR operations MIDNSHP=X, and three sets of them with a bit for each operation.
MATCH, INSERTION, DELETION, SKIP, SOFT_CLIP, HARD_CLIP, PADDING, EQUAL, DIFFERENT = range(9)
_ALIGNED = 1 << MATCH | 1 << EQUAL | 1 << DIFFERENT
_ON_READ = _ALIGNED | 1 << INSERTION | 1 << SOFT_CLIP
_ON_REFERENCE = _ALIGNED | 1 << DELETION | 1 << SKIP

MORE, FINISHED, CORRUPT, UNSORTED = range(4)
"""The statuses that say why a walk over records stopped.

`MORE` is at the data's end, `FINISHED` past the wanted range, `CORRUPT` at an unsound record, and `UNSORTED` at a step
backwards or a record of another contig.
"""

NO_CONTIG = -1
"""The contig number of an unplaced record."""
NO_QUALITY = 255
"""The byte that stands for each base's quality in a record that has no qualities."""
TAG_HEAD = 3
"""The bytes of a tag's name and type, which its value follows."""
MAX_READ = 1 << 20
"""The most bases in an aligned read, and in the reference under it: a pileup keeps a cell for each, gaps too."""
TYPICAL_RATIO = 6
"""The bytes of records for each compressed byte of a BAM, at the high end of what real files show."""
_MAX_RECORD = 1 << 26
"""A record of this many bytes or more is taken to be corrupt."""
_MALFORMED = -1
"""What `_read_size` returns for a record that is cut short or whose fields contradict each other."""


class Tags(enum.Enum):
    """The tags with which a CRAM's records are decoded. Each costs time. A BAM's records always have their own."""

    NONE = enum.auto()
    STORED = enum.auto()
    AS_SAM = enum.auto()
    """The stored tags, and also `MD` and `NM`, which a CRAM leaves out and htslib must compute."""


class Slab(NamedTuple):
    """A buffer of inflated records: the bytes, and the offset in them of each record that has been checked."""

    data: np.ndarray
    records: np.ndarray


class Walk(NamedTuple):
    """The records that `find_records` found, the byte at which it stopped, and the status that says why."""

    slab: Slab
    stop: int
    status: int


def find_records(data: np.ndarray, start: int, contig: int, end: int) -> Walk:
    """Find the records from byte `start` on, while they lie on `contig` and begin before position `end`."""
    records = np.empty(len(data) // NAME + 1, np.int64)
    count, stop, status = _walk(data, start, contig, end, records)
    return Walk(Slab(data, records[:count]), stop, status)


def refuse_too_long(path: Path, data: np.ndarray, record: int) -> None:
    """Raise an error if all that is wrong with an unsound record is that it passes `MAX_READ`."""
    if (size := _measure(data, record)) > MAX_READ:
        name = data[record + NAME : record + NAME + int(data[record + NAME_LENGTH]) - 1].tobytes()
        raise TapwoodError(
            f"{path}: read {name.decode(errors='replace')!r} has or spans {size:,} bases, and the limit is "
            f"{MAX_READ:,}; drop such reads with samtools view -e 'qlen <= {MAX_READ} && rlen <= {MAX_READ}'"
        )


@shared
def record_end(data: np.ndarray, record: int) -> int:
    return record + SIZE_FIELD + read_u32(data, record)


@shared
def fragment_name_end(data: np.ndarray, record: int) -> int:
    """Return the offset at which a read's name ends, less the `/1` or `/2` by which some tools tell mates apart."""
    end = record + NAME + wide(data[record + NAME_LENGTH]) - 1
    has_suffix = end - 2 > record + NAME and data[end - 2] == ord("/") and ord("1") <= data[end - 1] <= ord("2")
    return end - 2 if has_suffix else end


@shared
def seq_start(data: np.ndarray, record: int) -> int:
    """Return the offset of a record's packed bases."""
    return record + NAME + wide(data[record + NAME_LENGTH]) + 4 * read_u16(data, record + CIGAR_LENGTH)


@shared
def base_code(data: np.ndarray, sequence: int, index: int) -> int:
    """Return BAM's four-bit code for base `index` of the read whose packed bases start at offset `sequence`."""
    return wide(data[unsigned(sequence + (index >> 1))]) >> (0 if index & 1 else 4) & 15


@shared
def put_base_code(data: np.ndarray, sequence: int, index: int, code: int) -> None:
    """Overwrite the four-bit code that `base_code` reads."""
    shift, pair = 0 if index & 1 else 4, sequence + (index >> 1)
    data[pair] = data[pair] & ~(15 << shift) | code << shift


@shared
def cigar_operation(data: np.ndarray, cigar: int, index: int) -> tuple[int, int]:
    """Return the kind and length of operation `index` of the CIGAR that starts at offset `cigar`."""
    word = read_u32(data, cigar + 4 * index)
    return word & 15, word >> 4


@shared
def is_aligned(operation: int) -> bool:
    return _ALIGNED >> operation & 1 == 1


@shared
def read_step(operation: int, length: int) -> int:
    """Return how many bases of the read an operation consumes."""
    return length * (_ON_READ >> operation & 1)


@shared
def reference_step(operation: int, length: int) -> int:
    """Return how many bases of the reference an operation consumes."""
    return length * (_ON_REFERENCE >> operation & 1)


@shared
def find_cigar(data: np.ndarray, record: int) -> tuple[int, int]:
    """Return the offset of a record's CIGAR, and its number of operations. A very long one lies in the `CG` tag."""
    count = read_u16(data, record + CIGAR_LENGTH)
    cigar = seq_start(data, record) - 4 * count
    if count > 0:
        operation, length = cigar_operation(data, cigar, 0)
        if operation == SOFT_CLIP and length == read_u32(data, record + SEQ_LENGTH):
            tag = _find_cigar_tag(data, tags_start(data, record), record_end(data, record))
            if tag >= 0 and read_u32(data, tag + 4) >= count:
                return tag + 8, read_u32(data, tag + 4)
    return cigar, count


@shared
def end_on_reference(data: np.ndarray, record: int) -> int:
    """Return the position after the last that a record covers.

    As in an index, a record that is unmapped or has no aligned base covers one position.
    """
    span, (cigar, operations) = 0, find_cigar(data, record)
    for index in range(0 if read_u16(data, record + FLAG) & UNMAPPED else operations):
        kind, length = cigar_operation(data, cigar, index)
        span += reference_step(kind, length)
    return read_i32(data, record + POSITION) + max(span, 1)


@shared
def tags_start(data: np.ndarray, record: int) -> int:
    length = read_u32(data, record + SEQ_LENGTH)
    return seq_start(data, record) + (length + 1) // 2 + length


@shared
def _value_size(kind: int) -> int:
    """Return the bytes of one value of a tag, given the letter of its type."""
    if kind == ord("A") or kind == ord("c") or kind == ord("C"):
        return 1
    return 2 if kind == ord("s") or kind == ord("S") else 8 if kind == ord("d") else 4


@shared
def tag_end(data: np.ndarray, tag: int, end: int) -> int:
    """Return the offset at which a tag ends, which is past its record's `end` if the tag is cut short.

    The tag's name and type must lie before `end`.
    """
    kind = data[tag + 2]
    if kind == ord("B") and tag + 8 <= end:
        return tag + 8 + _value_size(data[tag + 3]) * read_u32(data, tag + 4)
    if kind == ord("Z") or kind == ord("H"):
        tag += TAG_HEAD
        while tag < end and data[tag] != 0:
            tag += 1
        return tag + 1
    return tag + TAG_HEAD + _value_size(kind)


@shared
def is_tag(data: np.ndarray, tag: int, name: np.ndarray) -> bool:
    """Tell whether the tag at offset `tag` is named by the first two bytes of `name`."""
    return bool(data[tag] == name[0] and data[tag + 1] == name[1])


@shared
def find_text_tag(data: np.ndarray, record: int, head: np.ndarray) -> tuple[int, int]:
    """Return the offsets at which the text starts and ends of the tag whose name and type are `head`, such as `RXZ`.

    If the record has no such tag, both are the record's start.
    """
    tag, end = tags_start(data, record), record_end(data, record)
    while tag + TAG_HEAD < end:
        after = tag_end(data, tag, end)
        if is_tag(data, tag, head) and data[tag + 2] == head[2] and after <= end:
            return tag + TAG_HEAD, after - 1
        tag = after
    return record, record


@shared
def _find_cigar_tag(data: np.ndarray, tag: int, end: int) -> int:
    """Return the offset of a whole `CG:B:I` tag among those from `tag` up to `end`, or -1."""
    while tag + 8 <= end:
        after = tag_end(data, tag, end)
        if data[tag] == ord("C") and data[tag + 1] == ord("G") and data[tag + 2] == ord("B"):
            holds_integers = data[tag + 3] == ord("I") or data[tag + 3] == ord("i")
            return tag if holds_integers and after <= end else -1
        tag = after
    return -1


@shared
def has_sound_size(data: np.ndarray, record: int) -> bool:
    """Tell whether a record's size is plausible, which can be checked before the rest of it has been read."""
    return NAME < record_end(data, record) - record < _MAX_RECORD


@shared
def is_sound(data: np.ndarray, record: int) -> bool:
    """Tell whether a record lies whole in the data, its lengths agree, and it is within `MAX_READ`.

    It is safe to ask this of any offset.
    """
    return 0 <= _read_size(data, record) <= MAX_READ


@shared
def _read_size(data: np.ndarray, record: int) -> int:
    """Return the greater of a read's length and its span on the reference; 0 if it is unmapped; or `_MALFORMED`."""
    if record < 0 or record + NAME > len(data) or not has_sound_size(data, record):
        return _MALFORMED
    if data[record + NAME_LENGTH] == 0 or not tags_start(data, record) <= record_end(data, record) <= len(data):
        return _MALFORMED
    if read_u16(data, record + FLAG) & UNMAPPED:
        return 0
    cigar, count = find_cigar(data, record)
    on_read = span = 0
    for index in range(count):
        operation, length = cigar_operation(data, cigar, index)
        if operation > DIFFERENT:
            return _MALFORMED
        on_read += read_step(operation, length)
        span += reference_step(operation, length)
    length = read_u32(data, record + SEQ_LENGTH)
    if read_i32(data, record + POSITION) + span >= 1 << 31 or (count > 0 and length > 0 and on_read != length):
        return _MALFORMED
    return max(length, span)


@kernel
def _measure(data: np.ndarray, record: int) -> int:
    return _read_size(data, record)


@kernel
def _walk(data: np.ndarray, at: int, contig: int, end: int, records: np.ndarray) -> tuple[int, int, int]:
    return walk(data, at, len(data), contig, end, records)


@shared
def walk(data: np.ndarray, at: int, stop: int, contig: int, end: int, records: np.ndarray) -> tuple[int, int, int]:
    """Write to `records` the offsets of the records that start from byte `at` up to byte `stop`.

    The walk also stops at a record that begins at position `end` or later. Return the number of records, the byte at
    which it stopped, and the status that says why.
    """
    count, previous = 0, -1
    while at + NAME <= len(data):
        after = record_end(data, at)
        if not has_sound_size(data, at):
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
        if at >= stop:
            break
        if not is_sound(data, at):
            return count, at, CORRUPT
        records[count] = at
        count, previous, at = count + 1, position, after
    return count, at, MORE
