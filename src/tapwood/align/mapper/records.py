"""Write placed fragments as bare BAM records, like those of any other aligner. `finishing.py` adds the rest."""

from typing import NamedTuple

import numpy as np

from tapwood.align.fastq_reads import Fragments, put_name
from tapwood.align.finishing import STRAND_TAGS, Records
from tapwood.align.genome import Genome, contig_at, text_size
from tapwood.align.mapper.gapped import Spelt, band_of, put_operation, room_to_trace, trace_alignment
from tapwood.align.mapper.pairing import PARTS, PRIMARY, SPLIT
from tapwood.align.mapper.places import GAPPED, aligned_score
from tapwood.align.mapper.placing import Placed
from tapwood.hts.bgzf import write_little_endian
from tapwood.output.text import literal, put_byte, put_text
from tapwood.reads import records as bam
from tapwood.runtime.backend import Backend, Share, step, team_step
from tapwood.runtime.jit import shared, unsigned, wide

_NIBBLES = np.full((2, 256), 15, np.uint8)
"""BAM's code for each letter, and in the second row for its complement."""
for _letters in (b"ACMGRSVTWYHKDB", b"acmgrsvtwyhkdb"):
    _NIBBLES[:, list(_letters)] = [range(1, 15), [int(f"{code:04b}"[::-1], 2) for code in range(1, 15)]]
_QUALITY_ZERO = 33
"""The letter of quality 0 in a FASTQ file."""
_SCORE_TAG = literal("ASS")
"""The name and type of the tag that holds the alignment's score, in two bytes."""
_PLAIN_CIGAR = 12
"""The bytes of a CIGAR without gaps, which has at most three operations."""
_SPELLING = np.dtype(
    [
        ("bases", "i8"),  # where its record's bases begin in the output
        ("contig", "i4"),
        ("position", "i4"),
        ("operations", "i4"),
        ("is_on_reverse", "i4"),  # 1 if it lies on the text's second strand
    ],
    align=True,
)
"""Where a choice lies on the reference."""
_WRITERS = 16
"""The number of GPU threads that write one read's bases, which is far quicker where they write adjacent bytes."""


class _Spelling(NamedTuple):
    """A `_SPELLING` for each choice, and its CIGAR, which runs from the molecule's end to its start."""

    rows: np.ndarray
    starts: np.ndarray
    cigars: np.ndarray


def write_records(backend: Backend, genome: Genome, fragments: Fragments, placed: Placed) -> Records:
    """Return a record for each read, with a supplementary one after it if it is split."""
    count = len(placed.choices)
    sizes = backend.empty(count, np.int64)
    backend.launch(_measure_cigars, count, placed, sizes)
    starts, total = backend.scan(sizes)
    spelling = _Spelling(backend.empty(count, _SPELLING), starts, backend.empty(total, np.uint8))
    backend.launch_uneven(_spell, sizes, genome, placed, spelling)
    sizes, counts = (backend.empty(len(fragments.rows), np.int64) for _ in range(2))
    backend.launch(_measure_records, len(sizes), fragments, placed, spelling, sizes, counts)
    (offsets, total), (firsts, count) = backend.scan(sizes), backend.scan(counts)
    out = Records(backend.empty(total, np.uint8), backend.empty(count, np.int64), firsts, counts)
    backend.launch(_put_records, len(sizes), fragments, placed, spelling, offsets, out)
    backend.launch(_put_bases, len(placed.molecules.rows), fragments, placed, spelling, out.data)
    return out


@step
def _measure_cigars(share: Share, placed: Placed, sizes: np.ndarray) -> None:
    for number in range(share.first, share.end):
        choice, sizes[number] = placed.choices[number], _PLAIN_CIGAR
        if choice["place"]["state"] == GAPPED:
            band = band_of(placed.molecules, number // PARTS, choice["place"])
            sizes[number] = room_to_trace(band.length, band.width)


@step
def _spell(share: Share, genome: Genome, placed: Placed, spelling: _Spelling) -> None:
    for number in range(share.first, share.end):
        place, row = placed.choices[number]["place"], spelling.rows[number]
        row["contig"], row["position"], row["operations"], row["is_on_reverse"] = bam.NO_CONTIG, -1, 0, 0
        if not placed.choices[number]["is_mapped"]:
            continue
        band, is_on_reverse = (
            band_of(placed.molecules, number // PARTS, place),
            2 * place["diagonal"] > text_size(genome),
        )
        room = spelling.cigars[spelling.starts[number] : spelling.starts[number + 1]]
        if place["state"] == GAPPED:  # Gaps go leftmost on the reference, whichever strand the molecule is of.
            spelt = trace_alignment(band, genome.planes, is_on_reverse, room)
        else:
            count = put_operation(room, wide(0), bam.SOFT_CLIP, band.length - place["end"])
            count = put_operation(room, count, bam.MATCH, wide(place["end"]) - place["first"])
            count = put_operation(room, count, bam.SOFT_CLIP, wide(place["first"]))
            spelt = Spelt(place["diagonal"] + place["first"], place["diagonal"] + place["end"], count)
        row["contig"], row["operations"], row["is_on_reverse"] = (
            contig_at(genome, spelt.start),
            spelt.operations,
            is_on_reverse,
        )
        row["position"] = (text_size(genome) - spelt.end if is_on_reverse else spelt.start) - genome.starts[
            row["contig"]
        ]


@shared
def _choices_of(fragments: Fragments, fragment: int) -> tuple[int, int]:
    """Return the number of a fragment's first choice, and the number after its last."""
    return PARTS * fragments.mates * fragment, PARTS * fragments.mates * (fragment + 1)


@shared
def _has_record(placed: Placed, number: int) -> bool:
    return bool(placed.choices[number]["is_mapped"] or number % PARTS == PRIMARY)


@shared
def _is_reverse(placed: Placed, spelling: _Spelling, number: int) -> int:
    """Return 1 if a choice's read, as it was sequenced, runs against the reference, and otherwise 0."""
    is_copy = placed.molecules.rows[number // PARTS]["is_copy"]
    return wide(spelling.rows[number]["is_on_reverse"] ^ is_copy) * placed.choices[number]["is_mapped"]


@step
def _measure_records(
    share: Share, fragments: Fragments, placed: Placed, spelling: _Spelling, sizes: np.ndarray, counts: np.ndarray
) -> None:
    for fragment in range(share.first, share.end):
        first, end = _choices_of(fragments, fragment)
        name = put_name(fragments.text[:0], wide(0), fragments, fragment) + 1
        sizes[fragment] = counts[fragment] = 0
        for number in range(first, end):
            is_mapped, length = placed.choices[number]["is_mapped"], placed.molecules.rows[number // PARTS]["length"]
            if _has_record(placed, number):
                sizes[fragment] += (
                    bam.NAME + name + 4 * spelling.rows[number]["operations"] + (length + 1) // 2 + length
                )
                is_told = placed.molecules.rows[number // PARTS]["is_told"]
                sizes[fragment] += (len(_SCORE_TAG) + 2 + STRAND_TAGS.shape[1] * is_told) * is_mapped
                counts[fragment] += 1


@step
def _put_records(
    share: Share, fragments: Fragments, placed: Placed, spelling: _Spelling, offsets: np.ndarray, out: Records
) -> None:
    for fragment in range(share.first, share.end):
        (first, end), at, record = _choices_of(fragments, fragment), offsets[fragment], out.firsts[fragment]
        out.serials[fragment] = fragments.rows[fragment]["serial"]
        for number in range(first, end):
            if _has_record(placed, number):
                out.starts[record], record = at, record + 1
                at = _put_record(out.data, at, fragments, placed, spelling, number)


@shared
def _put_record(
    out: np.ndarray, start: int, fragments: Fragments, placed: Placed, spelling: _Spelling, number: int
) -> int:
    """Write the record of a choice at offset `start`, and return its end.

    Its bases, its qualities and the fields of its mate are left unwritten.
    """
    read, choice, row = number // PARTS, placed.choices[number], spelling.rows[number]
    fragment, mate, length = (
        read // fragments.mates,
        read % fragments.mates,
        wide(placed.molecules.rows[read]["length"]),
    )
    flag = (
        bam.REVERSE * _is_reverse(placed, spelling, number)
        | bam.UNMAPPED * (1 - choice["is_mapped"])
        | bam.SUPPLEMENTARY * (number % PARTS == SPLIT)
    )
    if fragments.mates == 2:
        flag |= bam.PAIRED | (bam.READ2 if mate else bam.READ1)
        flag |= bam.PROPER * (placed.choices[PARTS * read]["insert"] > 0)
    at = put_byte(out, put_name(out, start + bam.NAME, fragments, fragment), 0)
    out[start + bam.NAME_LENGTH], out[start + bam.MAPQ] = at - start - bam.NAME, choice["mapq"]
    write_little_endian(out, start + bam.CONTIG, wide(row["contig"]), 4)
    write_little_endian(out, start + bam.POSITION, wide(row["position"]), 4)
    write_little_endian(out, start + bam.CIGAR_LENGTH, row["operations"] | flag << 16, 4)
    write_little_endian(out, start + bam.SEQ_LENGTH, length, 4)
    for operation in range(row["operations"]):
        source = spelling.starts[number] + 4 * (
            operation if row["is_on_reverse"] else row["operations"] - 1 - operation
        )
        at = put_text(out, at, spelling.cigars[source : source + 4])
    row["bases"], at = at, at + (length + 1) // 2 + length
    if choice["is_mapped"]:
        at = put_text(out, at, _SCORE_TAG) + 2
        write_little_endian(out, at - 2, aligned_score(choice["place"], length), 2)
        if placed.molecules.rows[read]["is_told"]:
            at = put_text(out, at, STRAND_TAGS[row["is_on_reverse"]])
    write_little_endian(out, start, at - start - bam.SIZE_FIELD, 4)
    return at


@team_step(_WRITERS)
def _put_bases(share: Share, fragments: Fragments, placed: Placed, spelling: _Spelling, out: np.ndarray) -> None:
    """Write into each read's records its bases as they were sequenced, and its qualities, along the reference."""
    for number in range(PARTS * share.first, PARTS * share.end):
        if not _has_record(placed, number):
            continue
        read, at, is_reverse = number // PARTS, spelling.rows[number]["bases"], _is_reverse(placed, spelling, number)
        fragment, mate, text = fragments.rows[read // fragments.mates], read % fragments.mates, fragments.text
        length, onward = wide(fragment["lengths"][mate]), 1 - 2 * is_reverse
        letters = fragment["bases"][mate] + (length - 1) * is_reverse
        scores = fragment["qualities"][mate] + (length - 1) * is_reverse
        for pair in range(share.member, (length + 1) // 2, share.team):
            letter = letters + 2 * pair * onward
            second = _NIBBLES[is_reverse, text[unsigned(letter + onward)]] if 2 * pair + 1 < length else 0
            out[unsigned(at + pair)] = _NIBBLES[is_reverse, text[unsigned(letter)]] << 4 | second
        for offset in range(share.member, length, share.team):
            out[unsigned(at + (length + 1) // 2 + offset)] = text[unsigned(scores + onward * offset)] - _QUALITY_ZERO
