"""Finish a batch of records from any aligner, and put them in order of position.

Each gets its mate's fields and the tags `NM`, `MD`, `MC`, `RG`, `RX`, `YU` and `SA`, and each fragment the key by which
its duplicates are found.
"""

from typing import NamedTuple

import numpy as np

from tapwood.align.duplicates import KEY, molecule_of, put_key
from tapwood.align.genome import Genome, ambiguous_letter, base_at
from tapwood.align.settings import APPENDED, IN_NAME, IN_TAG
from tapwood.align.sorting import SERIAL_BYTES, Sorted, copy_parts, sort_key
from tapwood.align.umis import put_umi, umi_start
from tapwood.chemistry.conversion import OB
from tapwood.genome.bases import N
from tapwood.hts.bgzf import read_i32, read_u16, read_u32, write_little_endian
from tapwood.hts.index import TILE_BITS
from tapwood.output.mismatches import put_mismatches
from tapwood.output.text import COMMA, literal, put_byte, put_count, put_number, put_text
from tapwood.reads import records as bam
from tapwood.reads.molecules import MOLECULE
from tapwood.reads.pileup import ReferenceSlice
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import shared, unsigned, wide

UMI_PLACES = "", IN_NAME, APPENDED, IN_TAG
"""Where a lane's records have their UMIs. `Finishing.umi` is an index into this."""
_NO_UMI, _IN_NAME, _APPENDED, _IN_TAG = range(len(UMI_PLACES))
_LEAST_QUALITY = 15
"""Of duplicates, the fragment is kept whose bases of at least this quality have the highest sum, as in Picard."""
_NM, _MD, _MC, _RG, _RX, _SA = (literal(tag) for tag in ("NMI", "MDZ", "MCZ", "RGZ", "RXZ", "SAZ"))
STRAND_TAGS = np.stack([literal("XGZCT\0"), literal("XGZGA\0")])
"""The whole tag that says that a record is of OT, and the one for OB, as Bismark writes them."""
_OPERATIONS = literal("MIDNSHP=X???????")
_PLUS, _MINUS, _SEMICOLON = b"+-;"
_MATE_FLAGS = bam.MATE_UNMAPPED | bam.MATE_REVERSE
_NOT_PRIMARY = bam.SECONDARY | bam.SUPPLEMENTARY

_ROW = np.dtype(
    [
        ("record", "i8"),  # this and the next five fields are as in `reads/view.py`, for `put_mismatches`
        ("cigar", "i4"),
        ("operations", "i4"),
        ("seq", "i4"),
        ("start", "i4"),
        ("flag", "i4"),
        ("end", "i4"),
        ("contig", "i4"),  # its number in the output
        ("outer", "i4"),  # the position of the read's first sequenced base, with any clip counted
        ("fragment", "i4"),
        ("mate", "i4"),  # the row of its mate's primary record, or -1
        ("distance", "i4"),  # its NM, or -1 if that is not worked out
        ("mismatches", "i4"),  # the length of its MD
        ("quality", "i4"),
        ("umi", "i4", 2),  # where its UMI starts and ends, from the record's start
        ("molecule", "i8"),  # the number for its `MOLECULE` tag, or -1
    ],
    align=True,
)


class Records(NamedTuple):
    """BAM records in which those of a fragment are consecutive."""

    data: np.ndarray
    starts: np.ndarray
    firsts: np.ndarray
    """The number of each fragment's first record, and then the number of records."""
    serials: np.ndarray
    """Each fragment's number among all of the sample's."""


class Finishing(NamedTuple):
    """What a lane's records are finished with."""

    contigs: np.ndarray
    """The number in the output of each of the lane's contigs. The reference's come first there."""
    offsets: np.ndarray
    """The sum of the lengths of the output's contigs before each, and then of all."""
    names: np.ndarray
    """The names of the output's contigs, end to end."""
    name_starts: np.ndarray
    group: np.ndarray
    """The read group's name. If it is empty, the records keep their own."""
    umi: int
    names_molecules: bool = False
    """Whether the records get `MOLECULE` tags, which needs UMIs and marked duplicates."""


class Finished(NamedTuple):
    """A batch's records in order, the `KEY` of each mapped fragment, and the number of mapped reads."""

    records: Sorted
    keys: np.ndarray
    mapped: int


class _Batch(NamedTuple):
    records: Records
    rows: np.ndarray
    finishing: Finishing
    scratch_starts: np.ndarray
    scratch: np.ndarray
    """For each record, its `MD`, and at the end of its room the reference's bases under it."""


def finish_records(backend: Backend, genome: Genome, records: Records, finishing: Finishing, label: str) -> Finished:
    """Finish the records, all of which `reads.records.is_sound` must hold for. `label` names the lane in errors."""
    count, fragments = len(records.starts), len(records.serials)
    rows, finishing, sizes = backend.empty(count, _ROW), backend.upload(finishing), backend.empty(count, np.int64)
    backend.launch(_describe, count, genome, records, finishing, rows, sizes)
    starts, total = backend.scan(sizes)
    batch = _Batch(records, rows, finishing, starts, backend.empty(total, np.uint8))
    backend.launch(_compare, count, genome, batch)

    keys, mapped = backend.empty(fragments, KEY), backend.empty(fragments, np.int64)
    has_key, lacks_umi = (backend.empty(fragments, np.bool_) for _ in range(2))
    backend.launch(_join_mates, fragments, batch, keys, mapped, has_key, lacks_umi)
    if len(lacking := backend.nonzero(lacks_umi)):
        _refuse(backend.download(records), int(backend.download(lacking)[0]), finishing.umi, label)

    places, untagged = (backend.empty(count, np.int64) for _ in range(2))
    backend.launch(_place, count, batch, places, untagged)
    order = backend.argsort(places)
    backend.launch(_put_finished, count, batch, order, sizes, batch.scratch[:0])
    starts, total = backend.scan(sizes)
    out = Sorted(backend.empty(total, np.uint8), starts, backend.take(places, order))
    parts = backend.take(records.starts, order), backend.take(untagged, order)
    backend.launch(copy_parts, count, records.data, *parts, starts, SERIAL_BYTES, out.data)
    backend.launch(_put_finished, count, batch, order, starts, out.data)
    return Finished(out, backend.take(keys, backend.nonzero(has_key)), backend.scan(mapped)[1])


def _refuse(records: Records, fragment: int, umi: int, label: str) -> None:
    name = records.data[records.starts[records.firsts[fragment]] + bam.NAME :][:256].tobytes().partition(b"\0")[0]
    place = "RX tag" if umi == _IN_TAG else "UMI at the end of its name"
    raise TapwoodError(f"{label}: the read {name.decode(errors='replace')} has no {place}; correct the umi")


@shared
def find_umi_tag(data: np.ndarray, record: int) -> tuple[int, int]:
    """Return where the text of a record's `RX` tag starts and ends. If it has none, both are the record's start."""
    return bam.find_text_tag(data, record, _RX)


@shared
def _is_reversed(data: np.ndarray, row: np.void) -> bool:
    """Return whether a record's `XG` tag says that its fragment's read 1 is a copy, and not the original strand."""
    first, end = bam.find_text_tag(data, row["record"], STRAND_TAGS[OB])
    is_bottom_by_flags = (row["flag"] & bam.REVERSE != 0) != (row["flag"] & bam.READ2 != 0)
    return bool(first < end and (data[first] == STRAND_TAGS[OB, bam.TAG_HEAD]) != is_bottom_by_flags)


@shared
def _output_contig(finishing: Finishing, contig: int) -> int:
    return wide(finishing.contigs[contig]) if 0 <= contig < len(finishing.contigs) else wide(bam.NO_CONTIG)


@step
def _describe(
    share: Share, genome: Genome, records: Records, finishing: Finishing, rows: np.ndarray, sizes: np.ndarray
) -> None:
    """Fill in what each record says of itself, and the size of the scratch that its `MD` needs."""
    data = records.data
    for number in range(share.first, share.end):
        record, row = records.starts[number], rows[number]
        flag, (cigar, operations) = read_u16(data, record + bam.FLAG) & ~bam.DUPLICATE, bam.find_cigar(data, record)
        contig, start = (
            _output_contig(finishing, read_i32(data, record + bam.CONTIG)),
            read_i32(data, record + bam.POSITION),
        )
        if flag & bam.UNMAPPED or contig < 0 or start < 0 or not operations:
            flag, contig, start, operations = flag & ~bam.PROPER | bam.UNMAPPED, wide(bam.NO_CONTIG), wide(-1), wide(0)
        span = clipped = wide(0)
        for index in range(operations):
            kind, size = bam.cigar_operation(data, cigar, index)
            is_outer = (span > 0) == (flag & bam.REVERSE != 0) and (kind == bam.SOFT_CLIP or kind == bam.HARD_CLIP)
            span, clipped = span + bam.reference_step(kind, size), clipped + size * is_outer
        row["record"], row["cigar"], row["operations"] = record, cigar - record, operations
        row["seq"], row["flag"], row["contig"] = bam.seq_start(data, record) - record, flag, contig
        row["start"], row["end"], row["mate"] = start, start + max(span, 1), -1
        row["outer"] = start + span + clipped if flag & bam.REVERSE else start - clipped

        length, quality = read_u32(data, record + bam.SEQ_LENGTH), wide(0)
        qualities = data[bam.tags_start(data, record) - length :][:length]
        for offset in range(length):
            quality += qualities[offset] * (
                (qualities[offset] >= _LEAST_QUALITY) & (qualities[offset] != bam.NO_QUALITY)
            )
        name = data[record + bam.NAME : bam.fragment_name_end(data, record)]
        first, end = record, record
        if finishing.umi == _IN_TAG:
            first, end = find_umi_tag(data, record)
        elif finishing.umi != _NO_UMI:
            first, end = record + bam.NAME + umi_start(name, finishing.umi == _APPENDED), record + bam.NAME + len(name)
        row["quality"], row["umi"][0], row["umi"][1] = quality, first - record, end - record
        is_known = 0 <= contig < len(genome.lengths) and start + span <= genome.lengths[contig] and length > 0
        sizes[number] = (3 * span + 2 * operations + 8) * is_known


@step
def _compare(share: Share, genome: Genome, batch: _Batch) -> None:
    """Work out the `NM` and `MD` of each record that lies on the reference."""
    for number in range(share.first, share.end):
        row, room = batch.rows[number], batch.scratch[batch.scratch_starts[number] : batch.scratch_starts[number + 1]]
        row["distance"], row["mismatches"] = -1, 0
        if len(room):
            under = room[len(room) - (row["end"] - row["start"]) :]
            first = genome.starts[row["contig"]] + row["start"]
            for offset in range(len(under)):
                base = base_at(genome, first + offset)
                under[unsigned(offset)] = ambiguous_letter(genome, first + offset) if base == N else base
            reference = ReferenceSlice(wide(row["start"]), under)
            row["mismatches"], row["distance"] = put_mismatches(room, wide(0), batch.records.data, row, reference)


@step
def _join_mates(
    share: Share, batch: _Batch, keys: np.ndarray, mapped: np.ndarray, has_key: np.ndarray, lacks_umi: np.ndarray
) -> None:
    """Tell each record its mate, put an unmapped read at its mate's position, and make the fragment's key."""
    records, rows = batch.records, batch.rows
    for fragment in range(share.first, share.end):
        one = other = wide(-1)
        mapped[fragment] = 0
        for number in range(records.firsts[fragment], records.firsts[fragment + 1]):
            flag = rows[number]["flag"]
            mapped[fragment] += not flag & (_NOT_PRIMARY | bam.UNMAPPED)
            if not flag & _NOT_PRIMARY:
                one, other = (one, number) if flag & bam.READ2 else (number, other)
        for number in range(records.firsts[fragment], records.firsts[fragment + 1]):
            row = rows[number]
            mate = (one if row["flag"] & bam.READ2 else other) if row["flag"] & bam.PAIRED else -1
            row["fragment"], row["mate"] = fragment, mate
            if mate >= 0 and row["flag"] & bam.UNMAPPED and not rows[mate]["flag"] & bam.UNMAPPED:
                row["contig"], row["start"], row["end"] = (
                    rows[mate]["contig"],
                    rows[mate]["start"],
                    rows[mate]["start"] + 1,
                )
        named = rows[one if one >= 0 else other if other >= 0 else records.firsts[fragment]]
        umi = records.data[named["record"] + named["umi"][0] : named["record"] + named["umi"][1]]
        lacks_umi[fragment] = batch.finishing.umi != _NO_UMI and not len(umi) and max(one, other) >= 0
        has_key[fragment] = mapped[fragment] > 0
        quality = (rows[one]["quality"] if one >= 0 else 0) + (rows[other]["quality"] if other >= 0 else 0)
        if _is_reversed(records.data, rows[other] if other >= 0 and named["flag"] & bam.UNMAPPED else named):
            one, other = other, one
        ends = _end_of(batch, one, other), _end_of(batch, other, one)
        put_key(keys[fragment], ends, umi, wide(quality), records.serials[fragment])
        is_named = batch.finishing.names_molecules and mapped[fragment] == 1 + (named["flag"] & bam.PAIRED != 0)
        for number in range(records.firsts[fragment], records.firsts[fragment + 1]):
            rows[number]["molecule"] = molecule_of(keys[fragment]) if is_named else -1


@shared
def _end_of(batch: _Batch, number: int, mate: int) -> int:
    """Return a number for where a primary record's read begins and which way it runs, or 0 if it is unmapped.

    If the record is missing, as from a part of a BAM, its `mate` says where it lies.
    """
    if number >= 0:
        row = batch.rows[number]
        contig, position, is_reverse = wide(row["contig"]), wide(row["outer"]), row["flag"] & bam.REVERSE != 0
        is_mapped = not row["flag"] & bam.UNMAPPED
    else:
        row, data = batch.rows[max(mate, 0)], batch.records.data
        contig = _output_contig(batch.finishing, read_i32(data, row["record"] + bam.MATE_CONTIG))
        position, is_reverse = read_i32(data, row["record"] + bam.MATE_POSITION), row["flag"] & bam.MATE_REVERSE != 0
        is_mapped = mate >= 0 and row["flag"] & (bam.PAIRED | bam.MATE_UNMAPPED) == bam.PAIRED
    return ((contig + 1 << 33) + position << 1 | is_reverse) * is_mapped


@step
def _place(share: Share, batch: _Batch, places: np.ndarray, untagged: np.ndarray) -> None:
    """Give each record its sorting key, and its size without its tags."""
    for number in range(share.first, share.end):
        row = batch.rows[number]
        serial = batch.records.serials[row["fragment"]]
        places[number] = sort_key(batch.finishing.offsets, wide(row["contig"]), wide(row["start"]), serial)
        untagged[number] = bam.tags_start(batch.records.data, row["record"]) - row["record"]


@step
def _put_finished(share: Share, batch: _Batch, order: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Finish the copied records, each after its fragment's serial. If `out` is empty, put their sizes in `starts`."""
    for place in range(share.first, share.end):
        row, start = batch.rows[order[place]], (starts[place] if len(out) else 0) + SERIAL_BYTES
        at = _put_tags(
            out, start + bam.tags_start(batch.records.data, row["record"]) - row["record"], batch, order[place]
        )
        if len(out):
            write_little_endian(out, start - SERIAL_BYTES, batch.records.serials[row["fragment"]], SERIAL_BYTES)
            write_little_endian(out, start, at - start - bam.SIZE_FIELD, 4)
            _put_fields(out, start, batch, row)
        else:
            starts[place] = at


@shared
def _put_fields(out: np.ndarray, start: int, batch: _Batch, row: np.void) -> None:
    """Mend the fixed fields of a record that was copied to offset `start`."""
    flag, insert = wide(row["flag"]), wide(0)
    mate_contig, mate_start = wide(bam.NO_CONTIG), wide(-1)
    if row["mate"] >= 0:
        mate = batch.rows[row["mate"]]
        mate_contig, mate_start = wide(mate["contig"]), wide(mate["start"])
        flag = flag & ~_MATE_FLAGS | bam.MATE_REVERSE * (mate["flag"] & bam.REVERSE != 0)
        if mate["flag"] & bam.UNMAPPED:
            flag = flag & ~bam.PROPER | bam.MATE_UNMAPPED
        elif (
            not flag & bam.UNMAPPED and mate_contig == row["contig"]
        ):  # As samtools fixmate does, from 5' end to 5' end.
            insert = wide(mate["end"] if mate["flag"] & bam.REVERSE else mate["start"])
            insert -= row["end"] if flag & bam.REVERSE else row["start"]
    elif flag & bam.PAIRED:
        mate_contig = _output_contig(batch.finishing, read_i32(out, start + bam.MATE_CONTIG))
        mate_start, insert = read_i32(out, start + bam.MATE_POSITION), read_i32(out, start + bam.INSERT)
    if flag & bam.UNMAPPED:
        out[start + bam.MAPQ] = 0
    write_little_endian(out, start + bam.CONTIG, wide(row["contig"]), 4)
    write_little_endian(out, start + bam.POSITION, wide(row["start"]), 4)
    write_little_endian(out, start + bam.BIN, bin_of(wide(row["start"]), wide(row["end"])), 2)
    write_little_endian(out, start + bam.FLAG, flag, 2)
    write_little_endian(out, start + bam.MATE_CONTIG, mate_contig, 4)
    write_little_endian(out, start + bam.MATE_POSITION, mate_start, 4)
    write_little_endian(out, start + bam.INSERT, insert, 4)


@shared
def bin_of(start: int, end: int) -> int:
    """Return the number of the smallest bin of a BAI that holds a range (SAM/BAM specification, section 5.3)."""
    for level in range(5, 0, -1):
        bits = TILE_BITS + 3 * (5 - level)
        if start >> bits == end - 1 >> bits:
            return ((1 << 3 * level) - 1) // 7 + (start >> bits)
    return 0


@shared
def _put_tags(out: np.ndarray, at: int, batch: _Batch, number: int) -> int:
    """Write the tags that a record keeps, and then its new ones. Return where they end."""
    row, data, finishing = batch.rows[number], batch.records.data, batch.finishing
    tag, end = bam.tags_start(data, row["record"]), bam.record_end(data, row["record"])
    has_split, is_named = False, finishing.umi == _IN_NAME or finishing.umi == _APPENDED
    while tag + bam.TAG_HEAD < end:
        after = bam.tag_end(data, tag, end)
        is_replaced = (row["distance"] >= 0 and (bam.is_tag(data, tag, _NM) or bam.is_tag(data, tag, _MD))) or (
            row["mate"] >= 0 and bam.is_tag(data, tag, _MC)
        )
        is_replaced |= (len(finishing.group) > 0 and bam.is_tag(data, tag, _RG)) or (
            is_named and bam.is_tag(data, tag, _RX)
        )
        if after <= end and not (is_replaced or bam.is_tag(data, tag, MOLECULE)):
            at = put_text(out, at, data[tag:after])
        has_split, tag = has_split or bam.is_tag(data, tag, _SA), after
    if row["distance"] >= 0:
        at = put_text(out, at, _NM)
        for byte in range(4):
            at = put_byte(out, at, row["distance"] >> 8 * byte & 0xFF)
        mismatches = batch.scratch[batch.scratch_starts[number] :][: row["mismatches"]]
        at = put_byte(out, put_text(out, put_text(out, at, _MD), mismatches), 0)
    if row["mate"] >= 0 and batch.rows[row["mate"]]["operations"]:
        at = put_byte(out, _put_cigar(out, put_text(out, at, _MC), data, batch.rows[row["mate"]]), 0)
    if len(finishing.group):
        at = put_byte(out, put_text(out, put_text(out, at, _RG), finishing.group), 0)
    if is_named:
        umi = data[row["record"] + row["umi"][0] : row["record"] + row["umi"][1]]
        at = put_byte(out, put_umi(out, put_text(out, at, _RX), umi), 0)
    if row["molecule"] >= 0:
        at = put_byte(out, put_count(out, put_text(out, at, MOLECULE), row["molecule"]), 0)
    return at if has_split else _put_other_parts(out, at, batch, number)


@shared
def _put_cigar(out: np.ndarray, at: int, data: np.ndarray, row: np.void) -> int:
    for index in range(row["operations"]):
        kind, length = bam.cigar_operation(data, row["record"] + row["cigar"], index)
        at = put_byte(out, put_count(out, at, length), _OPERATIONS[kind])
    return at


@shared
def _put_other_parts(out: np.ndarray, at: int, batch: _Batch, number: int) -> int:
    """Write the `SA` tag of a split read's record, which lists the read's other parts. Other records get nothing."""
    row, data, finishing, begin = batch.rows[number], batch.records.data, batch.finishing, at
    for other in range(batch.records.firsts[row["fragment"]], batch.records.firsts[row["fragment"] + 1]):
        part = batch.rows[other]
        either = part["flag"] | row["flag"]
        is_part = either & (_NOT_PRIMARY | bam.UNMAPPED) == bam.SUPPLEMENTARY
        if other != number and is_part and not (part["flag"] ^ row["flag"]) & bam.READ2:
            name = finishing.names[finishing.name_starts[part["contig"]] : finishing.name_starts[part["contig"] + 1]]
            at = put_number(
                out, put_text(out, put_text(out, at, _SA) if at == begin else at, name), COMMA, part["start"] + 1
            )
            at = put_byte(out, put_byte(out, at, COMMA), _MINUS if part["flag"] & bam.REVERSE else _PLUS)
            at = put_number(
                out, _put_cigar(out, put_byte(out, at, COMMA), data, part), COMMA, wide(data[part["record"] + bam.MAPQ])
            )
            at = put_byte(out, put_number(out, at, COMMA, max(wide(part["distance"]), 0)), _SEMICOLON)
    return put_byte(out, at, 0) if at > begin else at
