"""Write the records that htslib decodes into an array, in BAM's layout, without the GIL.

htslib's own writer needs a file, which even in memory costs two more copies and the system calls. The layout is that of
the SAM/BAM specification, section 4.2.
"""

import ctypes

import numpy as np

from tapwood.hts.bgzf import write_little_endian
from tapwood.hts.htslib import htslib
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.native import INT, POINTER, SIZE, bytes_at, external, libc

END_OF_RANGE = -1
"""The status with which htslib says that an iterator has no more records.

A lower status is a failure. A higher one is the size in bytes of a record that is decoded but not yet written.
"""

_DECODED = np.dtype(
    [
        ("position", "i8"),
        ("contig", "i4"),
        ("bin", "u2"),
        ("mapq", "u1"),
        ("padding", "u1"),  # the extra NUL bytes after the name, which name_size includes
        ("flag", "u2"),
        ("name_size", "u2"),
        ("operations", "u4"),
        ("length", "i4"),
        ("mate_contig", "i4"),
        ("mate_position", "i8"),
        ("insert", "i8"),
        ("id", "u8"),
        ("data", "i8"),
        ("data_size", "i4"),
    ],
    align=True,
)
"""The first fields of htslib's record, `bam1_t`, whose layout is part of htslib's binary interface."""
_CORE_SIZE = 36
"""The bytes in a BAM record before the read's name, including the field with the record's size."""
_MOST_OPERATIONS = 0xFFFF
"""The most CIGAR operations that a BAM record's 16-bit count can hold. A longer CIGAR goes into a `CG` tag."""
_CIGAR_TAG = int.from_bytes(b"CGBI", "little")
"""The first four bytes of that tag: its name, and its type, an array of uint32."""
_SOFT_CLIP = 4
"""BAM's code for the CIGAR operation S."""
_SKIP = 3
"""BAM's code for the CIGAR operation N."""
_LONG_CIGAR_SIZE = 16
"""The extra bytes that a long CIGAR takes: two operations that stand in for it, and the head of its tag."""

next_record = external(htslib, "hts_itr_next", INT, POINTER, POINTER, POINTER, POINTER)
_reference_length = external(htslib, "bam_cigar2rlen", SIZE, INT, POINTER)
_memcpy = external(libc, "memcpy", POINTER, POINTER, POINTER, SIZE)


def write_records(
    file: ctypes.c_void_p, iterator: ctypes.c_void_p, record: ctypes.c_void_p, status: int, most: int
) -> tuple[np.ndarray, int]:
    """Return the iterator's next records as BAM bytes, and a status (see `END_OF_RANGE`).

    The records fill up to `most` bytes, or are one longer record. `record` is the `bam1_t` that htslib decodes into.
    `status` is the one that the last call returned, or 0 for the first call.
    """
    out, decoded = np.empty(max(most, status), np.uint8), bytes_at(record, _DECODED.itemsize).view(_DECODED)
    size, status = _write_records(file.value or 0, iterator.value or 0, decoded, status > 0, out)
    return out[:size], status


@kernel
def _write_records(file: int, iterator: int, decoded: np.ndarray, is_waiting: bool, out: np.ndarray) -> tuple[int, int]:
    """Write records until `out` is full or htslib stops. Return the bytes written, and the status.

    `is_waiting` says that `decoded` still holds a record for which the last call had no room.
    """
    at, record = 0, decoded[0]
    while True:
        status = 0 if is_waiting else wide(next_record(0, iterator, np.intp(decoded.ctypes.data), file))
        if status < 0:
            return at, status
        size = _CORE_SIZE + wide(record["data_size"]) - record["padding"]
        size += _LONG_CIGAR_SIZE * (record["operations"] > _MOST_OPERATIONS)
        if at + size > len(out):
            return at, size
        _write_record(record, out[at : at + size])
        at, is_waiting = at + size, False


@shared
def _put(out: np.ndarray, at: int, value: int, size: int) -> int:
    write_little_endian(out, at, value, size)
    return at + size


@shared
def _copy(out: np.ndarray, at: int, source: int, size: int) -> int:
    _memcpy(np.intp(out.ctypes.data) + at, source, size)
    return at + size


@shared
def _write_record(record: np.void, out: np.ndarray) -> None:
    """Write one decoded record into `out`, which has exactly its size."""
    name_size, operations = wide(record["name_size"]) - record["padding"], wide(record["operations"])
    is_long, at = operations > _MOST_OPERATIONS, wide(0)
    sizes = name_size | wide(record["mapq"]) << 8 | wide(record["bin"]) << 16
    flags = (2 if is_long else operations) | wide(record["flag"]) << 16
    place, mate = (wide(record["contig"]), record["position"]), (wide(record["mate_contig"]), record["mate_position"])
    for word in (len(out) - 4, *place, sizes, flags, wide(record["length"]), *mate, record["insert"]):
        at = _put(out, at, word, 4)
    at, cigar = _copy(out, at, record["data"], name_size), record["data"] + record["name_size"]
    if not is_long:
        _copy(out, at, cigar, len(out) - at)
        return
    at = _put(out, at, wide(record["length"]) << 4 | _SOFT_CLIP, 4)
    at = _put(out, at, _reference_length(operations, cigar) << 4 | _SKIP, 4)
    at = _copy(out, at, cigar + 4 * operations, record["data_size"] - record["name_size"] - 4 * operations)
    _copy(out, _put(out, _put(out, at, _CIGAR_TAG, 4), operations, 4), cigar, 4 * operations)
