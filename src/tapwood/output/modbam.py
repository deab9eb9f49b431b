"""Copy BAM records with their converted CpGs restored, and with tags for their methylation and their haplotype.

`MM`, `ML` and `MN` follow the SAM tags specification. `HP` and `PS` give the haplotype and the phase set, as WhatsHap's
haplotag does. Records come in batches, called slabs, and leave as `Lines`, with a record for a line.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import onward
from tapwood.chemistry.conversion import OT, converted_base, unconverted_base
from tapwood.chemistry.emission import methylation_probability
from tapwood.chemistry.readout import is_methylated, reads_converted
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.epireads import HAS_READ1, HAS_READ2, HAS_REWRITTEN, fragment_key
from tapwood.evidence.layout import unpack
from tapwood.genome.bases import N
from tapwood.hts.bgzf import read_i32, read_u16, write_little_endian
from tapwood.output.mismatches import put_mismatches
from tapwood.output.text import COMMA, Lines, literal, put_byte, put_number, put_text
from tapwood.phasing.fragments import (
    IN_READ2,
    IN_SEGMENT,
    IS_METHYLATED,
    OFFSET,
    Fragments,
    last_with_key,
    marks_of,
    position_of,
)
from tapwood.reads import records as bam
from tapwood.reads.cigar import first_operation, next_operation
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.strands import UNTOLD, is_read2
from tapwood.reads.view import Reads, fragment_id, read_base, read_quality
from tapwood.runtime.jit import kernel, shared, unsigned, wide
from tapwood.runtime.search import touches

_NO_CALL, _UNCONVERTED, _CONVERTED = range(3)
"""A read's base has no CpG call, or is an unconverted cytosine, or is a converted one."""
_USUAL_QUALITY = 20
"""The bases of a record without qualities are taken to have this quality, in phreds."""
# A tag's two-letter name is compared as a little-endian number.
_MM = int.from_bytes(b"MM", "little")
_ML = int.from_bytes(b"ML", "little")
_MN = int.from_bytes(b"MN", "little")
_HP = int.from_bytes(b"HP", "little")
_PS = int.from_bytes(b"PS", "little")
_MD = int.from_bytes(b"MD", "little")
_NM = int.from_bytes(b"NM", "little")
_OURS = _MM, _ML, _MN, _HP, _PS
"""Tapwood writes these tags, and drops any that the input has."""
_ORIGINAL, _COPY, _END_AND_ML, _MD_TEXT = map(literal, ("MMZC+m?", "MMZG-m?", ";\0MLBC", "MDZ"))
_FOR_EACH_BASE = 8
"""A record can gain at most this many bytes for each base of its read and of the reference under it."""
_SURE_QUALITY = 20
"""In phreds, the quality from which a base after a cytosine is believed not to be a G."""
_FOR_TAGS = 128
"""A record can gain at most this many bytes more, whatever its length."""


class Annotation(NamedTuple):
    """An annotation holds what is known of a slab's records."""

    reads: Reads
    """These are the records that pass the filters."""
    fragments: Fragments
    reference: ReferenceSlice
    """This is the reference under all the reads."""
    likelihoods: np.ndarray
    """This is the table from `likelihood_bytes`."""
    polarity: bool


class KeptRecords(NamedTuple):
    """Records are kept if they start from `first` up to `end` and overlap one of the `targets`.

    `contigs` gives the number in the merged header of each contig of the records' file.
    """

    first: int
    end: int
    targets: np.ndarray
    contigs: np.ndarray


def likelihood_bytes(chemistry: ChemistryTable) -> np.ndarray:
    """Return the `ML` byte for each call and base quality, in shape (3, 256).

    The byte is 256 times the chance that the cytosine was methylated, from even odds. It is always kept on the call's
    side of a half, so that it tells which bases were restored.
    """
    chances = 256 * methylation_probability(chemistry, np.append(np.arange(bam.NO_QUALITY), _USUAL_QUALITY))
    is_high = np.array([[is_methylated(chemistry.polarity, is_converted)] for is_converted in (False, True)])
    return np.vstack([0 * chances[0], np.clip(chances, 128 * is_high, 127 + 128 * is_high)]).astype(np.uint8)


def annotate(slab: bam.Slab, choice: KeptRecords, known: Annotation) -> Iterator[tuple[Lines, int]]:
    """Yield the chosen records with their tags, in parts, each with its count of unmapped records.

    The slab's bases are restored in place.
    """
    records, room, done = slab.records, len(slab.data) * 5 // 4, 0
    calls = np.zeros(int(known.reads.rows["length"].max(initial=0)), np.uint8)
    while done < len(records):
        most = len(records) - done
        lines = Lines(np.empty(room, np.uint8), np.zeros(most + 1, np.int64), *np.empty((2, most), np.int64))
        taken, count, unmapped = _annotate(bam.Slab(slab.data, records[done:]), choice, known, calls, lines)
        text, starts, positions, ends = lines
        yield Lines(text[: starts[count]], starts[: count + 1], positions[:count], ends[:count]), unmapped
        done, room = done + taken, room if taken else 2 * room


@kernel
def _annotate(
    slab: bam.Slab, choice: KeptRecords, known: Annotation, calls: np.ndarray, out: Lines
) -> tuple[int, int, int]:
    """Write the chosen records to `out`, and stop before one that might not fit.

    Return how many records were looked at, how many were kept, and how many of those are unmapped.
    """
    data, reads, read, count, unmapped = slab.data, known.reads.rows, 0, 0, 0
    for index in range(len(slab.records)):
        record = slab.records[index]
        start, end = read_i32(data, record + bam.POSITION), bam.end_on_reference(data, record)
        if not (choice.first <= start < choice.end and touches(choice.targets, start, end - 1)):
            continue
        while read < len(reads) and reads[read]["record"] < record:
            read += 1
        is_used, at = read < len(reads) and reads[read]["record"] == record, out.starts[count]
        gain = _FOR_TAGS + _FOR_EACH_BASE * (reads[read]["length"] + end - start) if is_used else 0
        if at + bam.record_end(data, record) - record + gain > len(out.text):
            return index, count, unmapped
        if is_used:
            after = _put_used(out.text, at, known, reads[read], calls[: reads[read]["length"]])
        else:
            after = _put_other(out.text, at, data, record)
        _finish(out.text[at:after], choice.contigs)
        out.starts[count + 1], out.positions[count], out.ends[count] = after, max(start, 0), max(end, 1)
        count, unmapped = count + 1, unmapped + (read_u16(data, record + bam.FLAG) & bam.UNMAPPED != 0)
    return len(slab.records), count, unmapped


@shared
def _finish(record: np.ndarray, contigs: np.ndarray) -> None:
    """Set a copied record's size, and renumber its contig and its mate's."""
    write_little_endian(record, 0, len(record) - bam.SIZE_FIELD, bam.SIZE_FIELD)
    for field in (bam.CONTIG, bam.MATE_CONTIG):
        if 0 <= read_i32(record, field) < len(contigs):
            write_little_endian(record, field, contigs[read_i32(record, field)], 4)


@shared
def _next_tag(data: np.ndarray, tag: int, end: int) -> tuple[int, int]:
    """Return the name and the end of the tag at offset `tag`.

    Bytes that are too few to be a tag get the name 0, and are copied as they are.
    """
    return (read_u16(data, tag), min(bam.tag_end(data, tag, end), end)) if tag + 3 <= end else (0, end)


@shared
def _put_other(out: np.ndarray, at: int, data: np.ndarray, record: int) -> int:
    """Copy a record that was not used, without the tags in `_OURS`: another program's would be mistaken for ours."""
    tag, end = bam.tags_start(data, record), bam.record_end(data, record)
    at = put_text(out, at, data[record:tag])
    while tag < end:
        name, after = _next_tag(data, tag, end)
        at, tag = at if name in _OURS else put_text(out, at, data[tag:after]), after
    return at


@shared
def _put_used(out: np.ndarray, at: int, known: Annotation, read: np.void, calls: np.ndarray) -> int:
    """Copy a record that passed the filters, with its cytosines restored and its tags added. Return where it ends.

    If a base was restored, any `MD` and `NM` are worked out afresh.
    """
    data, record, owner = known.reads.data, wide(read["record"]), _fragment_of(known.fragments, read)
    called, restored = _call_bases(known, read, known.fragments.rows[owner], calls) if owner >= 0 else (0, 0)
    tag, end = bam.tags_start(data, record), bam.record_end(data, record)
    at, has_md, has_nm = put_text(out, at, data[record:tag]), False, False
    while tag < end:
        name, after = _next_tag(data, tag, end)
        if restored and name in (_MD, _NM):
            has_md, has_nm = has_md or name == _MD, has_nm or name == _NM
        elif name not in _OURS:
            at = put_text(out, at, data[tag:after])
        tag = after
    if has_md or has_nm:
        after, distance = put_mismatches(out, put_text(out, at, _MD_TEXT), data, read, known.reference)
        at = put_byte(out, after, 0) if has_md else at
        at = _put_integer(out, at, _NM, distance) if has_nm else at
    at = _put_integer(out, _put_calls(out, at, known, read, calls, called), _MN, wide(read["length"]))
    if owner >= 0 and known.fragments.rows[owner]["haplotype"]:
        at = _put_integer(out, at, _HP, wide(known.fragments.rows[owner]["haplotype"]))
        at = _put_integer(out, at, _PS, wide(known.fragments.rows[owner]["phase_set"]))
    return at


@shared
def _fragment_of(fragments: Fragments, read: np.void) -> int:
    """Return the row of a read's fragment, or -1 if it has none. An `UNTOLD` read takes its fragment's strand."""
    owner = _on_its_strand(fragments, read)
    if owner < 0 and read["tag"] == UNTOLD:
        read["strand"] ^= 1
        owner = _on_its_strand(fragments, read)
    return owner


@shared
def _on_its_strand(fragments: Fragments, read: np.void) -> int:
    owner = last_with_key(fragments.rows, fragments.table, fragment_key(fragment_id(read), read["strand"]))
    mate = HAS_READ2 if is_read2(read["flag"]) else HAS_READ1
    while owner >= 0:
        row = fragments.rows[owner]
        slack = (read["end"] - read["start"] - 1) * (row["reads"] & HAS_REWRITTEN != 0)  # its ends may have moved
        if row["start"] - slack <= read["start"] and read["end"] <= row["end"] + slack and row["reads"] & mate:
            break
        owner = wide(row["namesake"])
    return owner


@shared
def _call_bases(known: Annotation, read: np.void, fragment: np.void, calls: np.ndarray) -> tuple[int, int]:
    """Note in `calls` each base that agrees with its fragment's CpG call, and restore it if it was converted.

    Return how many bases were called, and how many of them were restored.
    """
    data, strand, sequence = known.reads.data, wide(read["strand"]), wide(read["record"] + read["seq"])
    here, called, restored = first_operation(data, read), 0, 0
    for mark in known.fragments.marks[marks_of(fragment)]:
        position, offset = position_of(known.fragments, mark) + strand, -1
        if unpack(mark, IN_SEGMENT):
            offset = unpack(mark, OFFSET) if unpack(mark, IN_READ2) == is_read2(read["flag"]) else -1
        elif read["start"] <= position < read["end"]:
            while here.position + bam.reference_step(here.kind, here.length) <= position:
                here = next_operation(data, read, here)
            offset = here.offset + position - here.position if bam.is_aligned(here.kind) else -1
            if fragment["reads"] & HAS_REWRITTEN and not _may_be_cpg(data, read, offset):
                continue  # The call comes from a new alignment, in which another base of the read lay here.
        if not 0 <= offset < len(calls) or calls[offset]:
            continue
        is_converted = reads_converted(known.polarity, unpack(mark, IS_METHYLATED) == 1)
        code = bam.base_code(data, sequence, offset) or 1 << reference_base(known.reference, position)
        if code == 1 << (converted_base(strand) if is_converted else unconverted_base(strand)):
            bam.put_base_code(data, sequence, offset, 1 << unconverted_base(strand))
            calls[offset], called, restored = _UNCONVERTED + is_converted, called + 1, restored + is_converted
    return called, restored


@shared
def _may_be_cpg(data: np.ndarray, read: np.void, offset: int) -> bool:
    """Return whether the base after a cytosine may be a G. Where it is poor, the mate may have shown one."""
    strand = wide(read["strand"])
    after = offset + onward(strand)
    is_sure = 0 <= after < read["length"] and read_quality(data, read, after) >= _SURE_QUALITY
    return not is_sure or read_base(data, read, after) in (unconverted_base(1 - strand), N)


@shared
def _put_calls(out: np.ndarray, at: int, known: Annotation, read: np.void, calls: np.ndarray, called: int) -> int:
    """Write the `MM` and `ML` tags, which run along the read as it was sequenced, and clear `calls`."""
    data, sequence, is_reverse = known.reads.data, wide(read["record"] + read["seq"]), read["flag"] & bam.REVERSE != 0
    at = put_text(out, at, _ORIGINAL if (read["strand"] == OT) != is_reverse else _COPY)
    first, step = (len(calls) - 1, -1) if is_reverse else (0, 1)
    offset, cytosine = first, 1 << unconverted_base(read["strand"])
    for _ in range(called):
        skipped = 0
        while not calls[unsigned(offset)]:
            skipped, offset = skipped + (bam.base_code(data, sequence, offset) == cytosine), offset + step
        at, offset = put_number(out, at, COMMA, skipped), offset + step
    at = put_text(out, at, _END_AND_ML)
    write_little_endian(out, at, called, 4)
    offset, at, qualities = first, at + 4, sequence + (len(calls) + 1) // 2
    for _ in range(called):
        while not calls[unsigned(offset)]:
            offset += step
        at, calls[offset] = put_byte(out, at, known.likelihoods[calls[offset], data[qualities + offset]]), _NO_CALL
    return at


@shared
def _put_integer(out: np.ndarray, at: int, name: int, value: int) -> int:
    """Write a tag whose value is not negative, in one byte if it fits and otherwise in four."""
    kind, size = (ord("C"), 1) if value < 1 << 8 else (ord("i"), 4)
    write_little_endian(out, at, name | kind << 16 | value << 24, 3 + size)
    return at + 3 + size
