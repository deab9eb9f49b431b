"""Pick the unplaced fragments that look like converted CpG-dense sequence, and make them ready for the mapper.

Conversion turns CpG into TpG along the original strand, which reads as CpA along the copy. Microbial DNA, adapters and
noise seldom have many of those together with few CpGs. Either mate may be of the original strand.
"""

import logging
from typing import NamedTuple

import numpy as np

from tapwood.align.fastq_reads import FRAGMENT, Fragments, layout_of
from tapwood.align.mapper.placing import LONGEST_READ
from tapwood.align.settings import AlignSettings, Umi
from tapwood.hts.bgzf import read_u16, read_u32
from tapwood.output.text import literal, put_text
from tapwood.reads import records as bam
from tapwood.reads.view import name_hash
from tapwood.runtime.jit import kernel, shared, unsigned, wide

log = logging.getLogger(__name__)

SHORTEST = 30
"""The fewest bases of a read, or of a fragment, that are placed with trust when most of the genome is not searched."""
_BASES_A_CONVERSION = 12
"""A fragment needs a TpG in each so many of its bases. Human DNA has one in 14 before any conversion."""
_CONVERTED_A_KEPT = 2
"""It also needs this many TpGs for each CpG."""
_MOST_STRAY_BYTES = 128 << 20
"""The most bytes of records that wait for their mates."""

_LETTERS, _COMPLEMENTS = literal("=ACMGRSVTWYHKDBN"), literal("=TGKCYSBAWRDMHVN")
"""The letter for each of BAM's base codes, and that of its complement."""
_QUALITY_ZERO = 33
"""The letter of quality 0 in the mapper's text."""
_TG, _CA, _CG = 0x84, 0x21, 0x24
"""Three dinucleotides, each as two of BAM's base codes in a byte."""
_NEVER_TAKEN = bam.SECONDARY | bam.SUPPLEMENTARY | bam.QC_FAIL
_SKIPPED, _SINGLE, _PAIR, _STRAY = range(4)
"""What becomes of a record. Only the first record of a pair is a `_PAIR`. A *stray* does not lie beside its mate."""


class Unplaced(NamedTuple):
    """Some of a file's unplaced records."""

    slab: bam.Slab
    numbers: np.ndarray
    """Each record's number among all of the file's unplaced ones."""


class Candidates(NamedTuple):
    """Fragments that are worth aligning, all with the same number of reads."""

    data: np.ndarray
    records: np.ndarray
    """The offset in `data` of each read's record, with a row for each fragment. Read 1 comes first."""
    numbers: np.ndarray
    """The records' numbers among the file's unplaced ones, in the same shape."""


class Strays:
    """The reads whose mates do not lie beside them, as at a buffer's edge or after some programs' sorting."""

    def __init__(self, label: str) -> None:
        self._label, self._parts, self._size = label, list[Unplaced](), 0

    def add(self, some: Unplaced) -> None:
        """Keep some strays, if there is room. They must come in the file's order."""
        if self._size <= _MOST_STRAY_BYTES < self._size + len(some.slab.data):
            log.warning(
                "%s: too many unplaced reads lie apart from their mates, so not all can be recovered; align the reads "
                "again with tapwood align",
                self._label,
            )
        self._size += len(some.slab.data)
        if self._size <= _MOST_STRAY_BYTES:
            self._parts.append(some)

    def by_name(self, count: int) -> list[Unplaced]:
        """Return the strays with mates side by side, in batches of about `count` records."""
        if not self._parts:
            return []
        slabs, numbers = zip(*self._parts, strict=True)
        shifts = np.cumsum([0, *(len(slab.data) for slab in slabs[:-1])])
        records = np.concatenate([slab.records + shift for slab, shift in zip(slabs, shifts, strict=True)])
        data, hashes = np.concatenate([slab.data for slab in slabs]), np.empty(len(records), np.int64)
        _hash_names(bam.Slab(data, records), hashes)
        order, all_numbers = np.argsort(hashes, kind="stable"), np.concatenate(numbers)
        cuts = np.searchsorted(hashes[order], hashes[order[count::count]])
        return [Unplaced(bam.Slab(data, records[part]), all_numbers[part]) for part in np.split(order, cuts)]


def screen(unplaced: Unplaced) -> tuple[list[Candidates], Unplaced]:
    """Return the single reads and the pairs that are worth aligning, and a copy of the strays that may be."""
    (data, records), fates = unplaced.slab, np.zeros(len(unplaced.numbers), np.uint8)
    _screen(unplaced.slab, fates)
    singles, firsts, strays = (np.flatnonzero(fates == fate) for fate in (_SINGLE, _PAIR, _STRAY))
    is_swapped = data[records[firsts] + bam.FLAG] & bam.READ2 != 0
    chosen = singles[:, None], np.column_stack([firsts + is_swapped, firsts + ~is_swapped])
    candidates = [Candidates(data, records[each], unplaced.numbers[each]) for each in chosen if len(each)]
    starts = np.append(0, np.cumsum(record_sizes(data, records[strays])))
    copied = bam.Slab(np.empty(starts[-1], np.uint8), starts[:-1])
    _copy_records(bam.Slab(data, records[strays]), copied)
    return candidates, Unplaced(copied, unplaced.numbers[strays])


def record_sizes(data: np.ndarray, records: np.ndarray) -> np.ndarray:
    """Return the size in bytes of each of some records."""
    return data[records.reshape(-1, 1) + np.arange(bam.SIZE_FIELD)].view("<i4").ravel() + bam.SIZE_FIELD


def as_fragments(candidates: Candidates) -> Fragments:
    """Return candidates as they were sequenced. They are not trimmed, so that their new records hold every base."""
    (count, mates), room = candidates.records.shape, 2 * record_sizes(candidates.data, candidates.records).sum()
    text, rows = np.empty(room, np.uint8), np.zeros(count, FRAGMENT)
    _spell_fragments(candidates, text, rows)
    rows["serial"] = candidates.numbers[:, 0]
    return Fragments(text, rows, layout_of(Umi(), AlignSettings()), mates, int(rows["lengths"].max()))


@shared
def _may_be_taken(data: np.ndarray, record: int) -> bool:
    flag = read_u16(data, record + bam.FLAG)
    return not flag & _NEVER_TAKEN and SHORTEST <= read_u32(data, record + bam.SEQ_LENGTH) <= LONGEST_READ


@shared
def _are_mates(data: np.ndarray, one: int, other: int) -> bool:
    flags = read_u16(data, one + bam.FLAG), read_u16(data, other + bam.FLAG)
    is_pair = flags[0] & flags[1] & bam.PAIRED != 0 and (flags[0] ^ flags[1]) & bam.READ2 != 0
    return is_pair and name_hash(data, one) == name_hash(data, other)


@shared
def _count_dinucleotides(data: np.ndarray, record: int) -> tuple[int, int, int, int]:
    """Return a read's bases, TpGs, CpAs and CpGs, along the strand of its fragment that read 1 runs along."""
    flag, length = read_u16(data, record + bam.FLAG), read_u32(data, record + bam.SEQ_LENGTH)
    packed = data[bam.seq_start(data, record) :][: (length + 1) // 2]
    tg = ca = cg = before = wide(0)
    for at in range(len(packed)):
        within = wide(packed[unsigned(at)])
        across, before = (before & 15) << 4 | within >> 4, within
        tg += wide(within == _TG) + wide(across == _TG)
        ca += wide(within == _CA) + wide(across == _CA)
        cg += wide(within == _CG) + wide(across == _CG)
    is_turned = (flag & bam.REVERSE != 0) != (flag & bam.READ2 != 0)
    return (length, ca, tg, cg) if is_turned else (length, tg, ca, cg)


@shared
def _looks_converted(data: np.ndarray, one: int, other: int) -> bool:
    """Return whether two mates together have many TpGs and few CpGs on one strand. A lone read is given twice."""
    own, theirs = _count_dinucleotides(data, one), _count_dinucleotides(data, other)
    converted = max(own[1] + theirs[1], own[2] + theirs[2])
    is_dense = _BASES_A_CONVERSION * converted >= own[0] + theirs[0]
    return is_dense and converted >= _CONVERTED_A_KEPT * (own[3] + theirs[3])


@kernel
def _screen(slab: bam.Slab, fates: np.ndarray) -> None:
    """Fill in each record's fate. A read at the buffer's edge is kept as it is, since its mate may be the next."""
    data, records, index = slab.data, slab.records, 0
    while index < len(records):
        record, last = records[index], len(records) - 1
        is_pair = index < last and _are_mates(data, record, records[index + 1])
        mate = records[index + is_pair]
        if _may_be_taken(data, record) and _may_be_taken(data, mate):
            is_likely = _looks_converted(data, record, mate)
            if is_pair or not read_u16(data, record + bam.FLAG) & bam.PAIRED:
                fates[index] = (_PAIR if is_pair else _SINGLE) if is_likely else _SKIPPED
            elif is_likely or index == 0 or index == last:
                fates[index] = _STRAY
        index += 1 + is_pair


@kernel
def _copy_records(source: bam.Slab, target: bam.Slab) -> None:
    for index in range(len(source.records)):
        record = source.records[index]
        put_text(target.data, target.records[index], source.data[record : bam.record_end(source.data, record)])


@kernel
def _hash_names(slab: bam.Slab, hashes: np.ndarray) -> None:
    for index in range(len(hashes)):
        hashes[index] = name_hash(slab.data, slab.records[index])


@kernel
def _spell_fragments(candidates: Candidates, text: np.ndarray, rows: np.ndarray) -> None:
    """Write each fragment's name, bases and qualities into `text`, and describe them in its `FRAGMENT` row."""
    data, at = candidates.data, wide(0)
    for fragment in range(len(rows)):
        row, first = rows[fragment], candidates.records[fragment, 0]
        row["name"][0], row["hash"] = at, name_hash(data, first)
        row["name"][1] = at = put_text(text, at, data[first + bam.NAME : bam.fragment_name_end(data, first)])
        for mate in range(candidates.records.shape[1]):
            record = candidates.records[fragment, mate]
            length, sequence = read_u32(data, record + bam.SEQ_LENGTH), bam.seq_start(data, record)
            is_reverse, qualities = read_u16(data, record + bam.FLAG) & bam.REVERSE, sequence + (length + 1) // 2
            row["bases"][mate], row["qualities"][mate], row["lengths"][mate] = at, at + length, length
            for offset in range(length):
                source = length - 1 - offset if is_reverse else offset
                code = bam.base_code(data, sequence, source)
                text[at + offset] = _COMPLEMENTS[code] if is_reverse else _LETTERS[code]
                text[at + length + offset] = wide(data[qualities + source]) + _QUALITY_ZERO & 0xFF
            at += 2 * length
