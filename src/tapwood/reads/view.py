"""Describe the BAM records that pass the filter in a table of reads, with a row for each.

The table is a view of the records: a row points into its record's bytes, and does not copy the bases.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.hts.bgzf import read_i32, read_u16, read_u32
from tapwood.reads.filter import (
    DRAWS,
    IS_DUPLICATE,
    LOW_MAPQ,
    NOT_FLAGGED,
    OTHER_FLAGS,
    PLACED,
    READ_COUNTS,
    TALLIES,
    USED,
    ReadFilter,
    is_concordant,
    is_counted,
    mapq_of,
    may_be_placed_again,
    may_be_reunited,
    on_usual_scale,
    outcome_of,
)
from tapwood.reads.molecules import molecule_id
from tapwood.reads.records import (
    DELETION,
    FLAG,
    INSERTION,
    MATE_POSITION,
    NAME,
    PAIRED,
    POSITION,
    PROPER,
    SEQ_LENGTH,
    SOFT_CLIP,
    UNMAPPED,
    Slab,
    base_code,
    cigar_operation,
    find_cigar,
    fragment_name_end,
    record_end,
    reference_step,
    seq_start,
)
from tapwood.reads.strands import FileStrands, find_strand
from tapwood.runtime.arrays import joined, offsets
from tapwood.runtime.backend import Backend, Share, add_to, step
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.prefetch import AHEAD, prefetch
from tapwood.runtime.search import touches

READ = np.dtype(
    [
        ("record", "i8"),  # the record's offset in the data; `cigar` and `seq` are offsets from it
        ("fragment", "i8"),  # a hash of the read's name, or its molecule's number; never negative
        ("size", "i4"),  # the record's size in bytes
        ("cigar", "i4"),
        ("operations", "i4"),  # the number of the CIGAR's operations
        ("seq", "i4"),
        ("length", "i4"),  # the number of bases, with those that are soft-clipped
        ("start", "i4"),  # the 0-based position of the first aligned base
        ("end", "i4"),  # the position after the last aligned base
        ("mate_start", "i4"),
        ("mate", "i4"),  # the mate's row, or -1
        ("left_clip", "i4"),  # the soft-clipped bases before `start`
        ("right_clip", "i4"),  # the soft-clipped bases from `end` on
        ("indels", "u2"),  # the number of the CIGAR's insertions and deletions
        ("flag", "u2"),  # the record's flags, with the four below that SAM does not have
        ("group", "u2"),  # the read group; like `tag`, it is known only where the file's rules need it
        ("mapq", "u1"),
        ("strand", "u1"),  # OT or OB
        ("lead", "u1"),  # the conversions by which its fragment's bases told that strand, or `SURE_OF_STRAND`
        ("hidden", "u1"),  # the bases at its original strand's 3' end that give no methylation, or `ALL_HIDDEN`
        ("tag", "u1"),  # how the aligner's strand tag compares with the flags
        ("file", "u1"),  # the low bits of its file's number
    ],
    align=True,
)
"""One read's row in the table."""

IS_COUNTED = 1 << 14
"""A flag that SAM does not have, for a read that is among the `READ_COUNTS` of the window that is being read."""
IS_HELD = 1 << 15
"""Another such flag, for a read of a half-mapped pair, or a clipped one of low MAPQ. It is held back, and used only if
its pair can be restored.
"""
IS_REWRITTEN = 1 << 13
"""A third, for a read that has a new alignment. Its `cigar` is then an offset into its pileup's `cigars`."""
IS_CONTESTED = 1 << 12
"""A fourth, for the mapped read of a half-mapped pair that is held because it is marked as a duplicate."""

SURE_OF_STRAND = 255
"""The `lead` of a read whose strand does not rest on a few conversions."""
ALL_HIDDEN = 255
"""The `hidden` of a read whose molecule escaped conversion."""

GROUP_BITS = 17
"""The number of a fragment id's lowest bits that its read group may change. Bit 0 is left for its strand."""

_USUAL_HEAD = 100
"""The usual number of a record's bytes before its bases, which is how many are prefetched."""
_FNV_BASIS = np.uint64(0xCBF29CE484222325)
"""The offset basis of the 64-bit Fowler-Noll-Vo (FNV) hash."""
_FNV_PRIME = np.uint64(0x100000001B3)
"""The prime of that hash."""
_MIXER = np.uint64(0xFF51AFD7ED558CCD)
"""The first multiplier of MurmurHash3's 64-bit finaliser."""


class Reads(NamedTuple):
    """BAM records, and a `READ` row for each usable one."""

    data: np.ndarray
    rows: np.ndarray


class _Viewed(NamedTuple):
    """The outputs of `_view`: a `READ` row for each record, whether to keep it, and `TALLIES` rows of counts."""

    rows: np.ndarray
    usable: np.ndarray
    tallies: np.ndarray


def view_reads(
    backend: Backend, slab: Slab, keep: ReadFilter, files: Sequence[tuple[int, FileStrands]]
) -> tuple[Reads, np.ndarray]:
    """Return the reads that pass the filter or are `IS_HELD`, and the `READ_COUNTS` before any is restored.

    `slab` is a buffer with the records of one file after another. For each file, `files` has its number of records and
    its strand rules.
    """
    rows, usable = backend.empty(len(slab.records), READ), backend.empty(len(slab.records), np.bool_)
    tallies, first = backend.zeros((TALLIES, len(READ_COUNTS)), np.int64), 0
    for count, strands in files:
        backend.launch(_view, count, slab, first, *backend.upload((keep, strands)), _Viewed(rows, usable, tallies))
        first += count
    return Reads(slab.data, backend.take(rows, backend.nonzero(usable))), backend.download(tallies).sum(axis=0)


def sort_by_start(backend: Backend, reads: Reads) -> Reads:
    """Return the reads in order of their starts. Those that start together keep their order."""
    starts = backend.empty(len(reads.rows), np.int32)
    backend.launch(_list_starts, len(starts), reads.rows, starts)
    return Reads(reads.data, backend.take(reads.rows, backend.argsort(starts)))


def compact(reads: Reads) -> Reads:
    """Return the same reads in a new buffer that has only their own records, in the rows' order.

    The rows are changed in place, so the given `reads` must not be used again.
    """
    data = np.empty(reads.rows["size"].sum(dtype=np.int64), np.uint8)
    _compact(reads, data)
    return Reads(data, reads.rows)


def join(parts: list[Reads]) -> Reads:
    """Return one table with the reads of several, in the order given."""
    if len(parts) == 1:
        return parts[0]
    rows = joined([part.rows for part in parts])
    rows["record"] += offsets([len(part.data) for part in parts], [len(part.rows) for part in parts])
    return Reads(np.concatenate([part.data for part in parts]), rows)


@shared
def read_base(data: np.ndarray, row: np.void, offset: int) -> int:
    """Return a read's base at `offset`, or N if it is ambiguous, is BAM's "=", or lies outside the read."""
    code = base_code(data, row["record"] + row["seq"], offset) if 0 <= offset < row["length"] else 0
    return (code >> 1) - (code >> 3) if code and not code & code - 1 else N


@shared
def read_quality(data: np.ndarray, row: np.void, offset: int) -> int:
    """Return the quality of a read's base as BAM stores it, which is 255 if the read has none."""
    return wide(data[row["record"] + row["seq"] + (row["length"] + 1) // 2 + offset])


@shared
def fragment_id(row: Any) -> Any:
    """Return the id that a fragment's reads share, for one row or for each row of a table.

    It is their name's hash, with their file and any known read group mixed into the lowest `GROUP_BITS` bits, since
    lanes may repeat a name.
    """
    return wide(row["fragment"]) ^ wide(row["group"]) << 1


@shared
def footprints(rows: Any) -> Any:
    """Return the bytes that a read's record and cells take, for one row or for each row of a table."""
    return rows["size"] + 2 * (rows["end"] - rows["start"])


@kernel
def total_footprint(rows: np.ndarray) -> int:
    total = 0
    for row in rows:
        total += footprints(row)
    return total


@shared
def name_hash(data: np.ndarray, record: int) -> int:
    """Return a 63-bit hash of a record's fragment name.

    It is like FNV-1a, but takes four bytes a step, and is mixed so that both its high and its low bits are uniform.
    """
    value, at, end = _FNV_BASIS, record + NAME, fragment_name_end(data, record)
    while at < end:
        step = 4 if at + 4 <= end else 1
        value = (value ^ np.uint64(read_u32(data, at) if step == 4 else data[at])) * _FNV_PRIME
        value, at = value ^ value >> np.uint64(29), at + step
    value = (value ^ value >> np.uint64(33)) * _MIXER
    return wide((value ^ value >> np.uint64(33)) >> np.uint64(1))


@shared
def _describe(data: np.ndarray, record: int, row: np.void) -> None:
    """Fill a `READ` row from a record. An unmapped read covers one base, at the position that its aligner gave it."""
    flag = read_u16(data, record + FLAG) & ~(IS_COUNTED | IS_HELD | IS_REWRITTEN | IS_CONTESTED)
    cigar, operations = (record, 0) if flag & UNMAPPED else find_cigar(data, record)
    row["record"] = record
    row["fragment"] = name_hash(data, record)
    row["size"] = record_end(data, record) - record
    row["cigar"] = cigar - record
    row["operations"] = operations
    row["seq"] = seq_start(data, record) - record
    row["length"] = read_u32(data, record + SEQ_LENGTH)
    row["start"] = row["end"] = read_i32(data, record + POSITION)
    row["mate_start"] = read_i32(data, record + MATE_POSITION)
    row["mate"], row["lead"] = -1, SURE_OF_STRAND
    row["flag"] = flag
    row["mapq"] = mapq_of(data, record)
    row["left_clip"] = row["right_clip"] = row["indels"] = row["hidden"] = 0
    for index in range(operations):
        operation, length = cigar_operation(data, cigar, index)
        if operation == SOFT_CLIP and row["end"] == row["start"]:
            row["left_clip"] += length
        elif operation == SOFT_CLIP:
            row["right_clip"] += length
        row["indels"] += operation in (INSERTION, DELETION)
        row["end"] += reference_step(operation, length)
    row["end"] += flag & UNMAPPED != 0


@step
def _view(share: Share, slab: Slab, first: int, keep: ReadFilter, strands: FileStrands, out: _Viewed) -> None:
    """Filter and count one file's records, which start at index `first`, and describe those that may be used."""
    rows, usable, tallies = out
    for index in range(first + share.first, first + share.end):
        record, row = slab.records[index], rows[index]
        if index + 2 * AHEAD < first + share.end:
            prefetch(slab.data, slab.records[index + 2 * AHEAD], slab.records[index + 2 * AHEAD] + _USUAL_HEAD)
        outcome, lacks_only_the_flag = _judge(slab.data, record, keep)
        is_own = is_counted(slab.data, record, keep)
        if is_own:
            add_to(tallies, (index % TALLIES, outcome), 1)
            if lacks_only_the_flag:
                add_to(tallies, (index % TALLIES, NOT_FLAGGED), 1)
            if strands.is_recovered and outcome == USED:
                add_to(tallies, (index % TALLIES, PLACED), 1)
        usable[index] = False
        is_unsure = outcome == LOW_MAPQ and may_be_placed_again(slab.data, record)
        if outcome == USED or is_unsure or may_be_reunited(slab.data, record, keep):
            _describe(slab.data, record, row)
            if strands.has_molecules:
                molecule = molecule_id(slab.data, record)
                row["fragment"] = molecule if molecule >= 0 else row["fragment"]
            find_strand(slab.data, record, strands, row)
            row["mapq"] = on_usual_scale(wide(row["mapq"])) if strands.has_bowtie_mapqs else row["mapq"]
            row["flag"] |= IS_COUNTED * is_own | IS_HELD * (outcome != USED) | IS_CONTESTED * (outcome == IS_DUPLICATE)
            beside = keep.margin + keep.reach
            is_near = row["start"] < row["end"] and touches(keep.owned, row["start"] - beside, row["end"] - 1 + beside)
            usable[index] = is_near and row["fragment"] % DRAWS < keep.draws


@shared
def _judge(data: np.ndarray, record: int, keep: ReadFilter) -> tuple[int, bool]:
    """Return a record's outcome, and whether it is dropped only because its sound pair lacks the proper-pair flag."""
    flag = read_u16(data, record + FLAG)
    judged = flag & ~PROPER | PROPER * is_concordant(data, record) if flag & PAIRED else flag
    outcome = outcome_of(data, record, judged if keep.judges_pairs else flag, keep)
    return outcome, outcome == OTHER_FLAGS and judged > flag and outcome_of(data, record, judged, keep) == USED


@step
def _list_starts(share: Share, rows: np.ndarray, starts: np.ndarray) -> None:
    for index in range(share.first, share.end):
        starts[index] = rows[index]["start"]


@kernel
def _compact(reads: Reads, data: np.ndarray) -> None:
    at = 0
    for row in reads.rows:
        source, target = reads.data[row["record"] :], data[at:]
        for i in range(row["size"]):
            target[i] = source[i]
        row["record"] = at
        at += row["size"]
