"""Keep the aligned fragments that fit their stretch nearly whole, and turn their records into the file's own.

Most of the genome is not searched, so a partial or a poor fit may well belong elsewhere, or to another organism.
"""

import numpy as np

from tapwood.align.finishing import Records, bin_of, find_umi_tag
from tapwood.align.genome import Genome, base_at
from tapwood.align.mapper.pairing import PARTS
from tapwood.align.mapper.places import MISMATCH, aligned_score
from tapwood.align.mapper.placing import Placed
from tapwood.align.recovery.screening import SHORTEST, Candidates, record_sizes
from tapwood.align.sorting import SERIAL_BYTES, Sorted
from tapwood.genome.bases import A, C, G, T
from tapwood.hts.bgzf import read_i32, read_u16, write_little_endian
from tapwood.output.text import put_text
from tapwood.reads import records as bam
from tapwood.runtime.jit import kernel, shared, wide

_LEAST_SCORE_IN_100 = 80
"""The least score of a fragment for each 100 of its bases, which allows four mismatches, as for a rescued mate."""
_LEAST_READ_SCORE_IN_100 = 60
"""The same for each of its reads."""
_STALE_TAGS = np.array([*b"ASXSNMMDMCMQSAXAXGXRYTYF"], np.uint8).view("<u2")
"""The tags by which the first aligner described its attempt. A read keeps all others."""
_REJECTED, WITHOUT_UMI, WITH_UMI = range(3)
"""The verdicts on a fragment."""


def judge_fits(
    candidates: Candidates, placed: Placed, records: Records, genome: Genome, is_allowed: np.ndarray, anywhere: bool
) -> np.ndarray:
    """Return a verdict on each fragment, from the mapper's records of it.

    `is_allowed` says which stretches may be used, and `anywhere` whether the library converts outside CpGs.
    """
    verdicts = np.zeros(len(candidates.records), np.uint8)
    _judge(candidates, placed, records, genome, is_allowed, anywhere, verdicts)
    return verdicts


def with_own_tags(candidates: Candidates, records: Records, fragments: np.ndarray) -> Records:
    """Return the mapper's records of some accepted fragments, each with the tags that its unplaced record had."""
    mates, old = candidates.records.shape[1], candidates.records[fragments].ravel()
    new = records.starts[records.firsts[fragments, None] + np.arange(mates)].ravel()
    room = record_sizes(candidates.data, old).sum() + record_sizes(records.data, new).sum()
    out = bam.Slab(np.empty(room, np.uint8), np.empty(len(old), np.int64))
    _join_tags(bam.Slab(records.data, new), bam.Slab(candidates.data, old), out)
    return Records(*out, np.arange(0, len(old) + 1, mates), records.serials[fragments])


@kernel
def move_to_contigs(finished: Sorted, contigs: np.ndarray, starts: np.ndarray) -> None:
    """Move finished records from their stretches to the reference's contigs. Mates lie on the same stretch."""
    data = finished.data
    for number in range(len(finished.keys)):
        record = finished.starts[number] + SERIAL_BYTES
        _move_place(data, record + bam.CONTIG, record + bam.POSITION, contigs, starts)
        _move_place(data, record + bam.MATE_CONTIG, record + bam.MATE_POSITION, contigs, starts)
        start, end = read_i32(data, record + bam.POSITION), bam.end_on_reference(data, record)
        write_little_endian(data, record + bam.BIN, bin_of(start, end), 2)


@shared
def _move_place(data: np.ndarray, contig: int, position: int, contigs: np.ndarray, starts: np.ndarray) -> None:
    """Rewrite the fields at the offsets `contig` and `position`, unless they name no place."""
    stretch = read_i32(data, contig)
    if stretch >= 0:
        write_little_endian(data, contig, contigs[stretch], 4)
        write_little_endian(data, position, starts[stretch] + read_i32(data, position), 4)


@kernel
def _judge(
    candidates: Candidates,
    placed: Placed,
    records: Records,
    genome: Genome,
    is_allowed: np.ndarray,
    anywhere: bool,
    verdicts: np.ndarray,
) -> None:
    """Accept a fragment that has one record a read, is a proper pair or a single read, and scores nearly in full.

    The bases by which a read runs past its fragment's end are adapter, and are not expected to fit.
    """
    mates = placed.molecules.mates
    for fragment in range(len(verdicts)):
        is_fit, total, expected = records.firsts[fragment + 1] - records.firsts[fragment] == mates, wide(0), wide(0)
        for mate in range(mates):
            read, record = mates * fragment + mate, records.starts[records.firsts[fragment] + mate]
            choice, row = placed.choices[PARTS * read], placed.molecules.rows[read]
            bases = min(wide(row["length"]), wide(choice["insert"])) if mates == 2 else wide(row["length"])
            is_fit = is_fit and choice["is_mapped"] != 0 and bases >= SHORTEST
            if is_fit:
                is_bottom = (read_u16(records.data, record + bam.FLAG) & bam.REVERSE != 0) != (row["is_copy"] != 0)
                score = aligned_score(choice["place"], wide(row["length"]))
                score -= (
                    0 if anywhere else (1 + MISMATCH) * _count_other_conversions(records, record, genome, is_bottom)
                )
                is_fit = 100 * score >= _LEAST_READ_SCORE_IN_100 * bases
                is_fit = is_fit and is_allowed[read_i32(records.data, record + bam.CONTIG)]
                total, expected = total + score, expected + bases
        if is_fit and 100 * total >= _LEAST_SCORE_IN_100 * expected:
            first, end = find_umi_tag(candidates.data, candidates.records[fragment, 0])
            verdicts[fragment] = WITH_UMI if first < end else WITHOUT_UMI


@shared
def _count_other_conversions(records: Records, record: int, genome: Genome, is_bottom: bool) -> int:
    """Count a read's bases that look converted outside the reference's CpGs, which the mapper takes for matches."""
    data, count, offset = records.data, wide(0), wide(0)
    cytosine, converted, guanine, onward = (G, A, C, -1) if is_bottom else (C, T, G, 1)
    position = genome.starts[read_i32(data, record + bam.CONTIG)] + read_i32(data, record + bam.POSITION)
    (cigar, operations), sequence = bam.find_cigar(data, record), bam.seq_start(data, record)
    for index in range(operations):
        kind, length = bam.cigar_operation(data, cigar, index)
        for along in range(length if bam.is_aligned(kind) else 0):
            if bam.base_code(data, sequence, offset + along) == 1 << converted:
                at = position + along
                count += base_at(genome, at) == cytosine and base_at(genome, at + onward) != guanine
        offset, position = offset + bam.read_step(kind, length), position + bam.reference_step(kind, length)
    return count


@kernel
def _join_tags(new: bam.Slab, old: bam.Slab, out: bam.Slab) -> None:
    at = wide(0)
    for index in range(len(out.records)):
        out.records[index] = start = at
        at = put_text(out.data, at, new.data[new.records[index] : bam.record_end(new.data, new.records[index])])
        tag, end = bam.tags_start(old.data, old.records[index]), bam.record_end(old.data, old.records[index])
        while tag + 4 <= end:
            after, is_stale = bam.tag_end(old.data, tag, end), False
            for name in _STALE_TAGS:
                is_stale |= read_u16(old.data, tag) == name
            at, tag = at if is_stale or after > end else put_text(out.data, at, old.data[tag:after]), after
        write_little_endian(out.data, start, at - start - bam.SIZE_FIELD, bam.SIZE_FIELD)
