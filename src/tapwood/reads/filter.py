"""Decide which records are used, and count what becomes of each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tapwood.hts.bgzf import read_i32, read_u16, read_u32
from tapwood.reads.records import (
    CIGAR_LENGTH,
    CONTIG,
    DUPLICATE,
    FLAG,
    MAPQ,
    MATE_CONTIG,
    MATE_POSITION,
    MATE_REVERSE,
    MATE_UNMAPPED,
    PAIRED,
    POSITION,
    PROPER,
    QC_FAIL,
    READ1,
    READ2,
    REVERSE,
    SECONDARY,
    SEQ_LENGTH,
    SUPPLEMENTARY,
    UNMAPPED,
    end_on_reference,
)
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

OUTCOMES = ("used", "unmapped", "duplicate", "secondary", "failed QC", "other flags", "low MAPQ", "no bases")
"""What the filter can make of a record."""
USED, IS_UNMAPPED, _DUPLICATE, _SECONDARY, _QC_FAIL, OTHER_FLAGS, LOW_MAPQ, _NO_BASES = range(len(OUTCOMES))

READ_COUNTS = (*OUTCOMES, "unclipped", "placed", "not flagged proper")
"""The counts that are kept of a sample's records. The last three count records that have an outcome too: used reads
that had a soft clip put back; used reads that their aligner left unmapped; and reads of concordant pairs that are
dropped only because the settings ask for the aligner's proper-pair flag."""
UNCLIPPED, PLACED, NOT_FLAGGED = range(len(OUTCOMES), len(READ_COUNTS))
TALLIES = 32
"""A step keeps this many rows of counts, so that the GPU's threads seldom add to the same one."""

DRAWS = 1 << 16
"""Each fragment draws a number below this from its id. Thinning keeps those with the lowest."""

LONGEST_PAIR = 2000
"""The most bases from a forward read's start to its reverse mate's in a concordant pair. No short-read sequencer
reads a longer molecule."""
EITHER_UNMAPPED = UNMAPPED | MATE_UNMAPPED

_UNKNOWN_MAPQ, _MAPQ_FOR_UNKNOWN = 255, 30
_PAIR_FLAGS = PAIRED | PROPER | MATE_UNMAPPED | MATE_REVERSE | READ1 | READ2


class ReadFilter(NamedTuple):
    """Which records to keep. Reads that overlap the `owned` ranges or a `margin` beside them are wanted."""

    owned: np.ndarray
    """Sorted and disjoint."""
    counted_from: int
    """Records that start before this position are counted by a neighbour."""
    margin: int
    reach: int
    """How far beyond the margin a record may lie whose read is wanted once it is restored."""
    min_mapq: int
    include_flags: int
    exclude_flags: int
    judges_pairs: bool
    """Whether `is_concordant` takes the place of the aligner's proper-pair flag."""
    draws: int
    """Fragments that draw a lower number than this are kept."""

    @property
    def ranges(self) -> np.ndarray:
        """The records that overlap these are needed."""
        return self.owned + np.array([-1, 1]) * (self.margin + self.reach)

    @property
    def start(self) -> int:
        return int(self.owned[0, 0]) - self.margin - self.reach

    @property
    def end(self) -> int:
        return int(self.owned[-1, 1]) + self.margin + self.reach


def read_filter(
    ranges: ArrayLike, settings: ParseSettings, margin: int = 0, reach: int = 0, counted_from: int | None = None
) -> ReadFilter:
    """The filter for one (start, end) or several. Unless told otherwise, it counts no record that starts earlier."""
    owned = np.array(ranges, np.int64).reshape(-1, 2)
    return ReadFilter(
        owned,
        int(owned[0, 0]) if counted_from is None else counted_from,
        margin,
        reach,
        settings.min_mapq,
        PAIRED | PROPER if settings.include_flags is None else settings.include_flags,
        settings.exclude_flags,
        judges_pairs=settings.include_flags is None,
        draws=round(settings.keep_fraction * DRAWS),
    )


@shared
def mapq_of(data: np.ndarray, record: int) -> int:
    mapq = wide(data[record + MAPQ])
    return _MAPQ_FOR_UNKNOWN if mapq == _UNKNOWN_MAPQ else mapq


@shared
def is_counted(data: np.ndarray, record: int, keep: ReadFilter) -> bool:
    """Whether a record overlaps an owned range, and is no neighbour's to count."""
    start = read_i32(data, record + POSITION)
    index = count_below(keep.owned[:, 1], start + 1)
    if index == len(keep.owned) or start < keep.counted_from:
        return False
    return bool(keep.owned[index, 0] <= start or keep.owned[index, 0] < end_on_reference(data, record))


@shared
def is_concordant(data: np.ndarray, record: int) -> bool:
    """Whether a read and its mate lie as the two ends of one molecule do.

    They must be on one contig, and face each other within `LONGEST_PAIR` bases. An aligner withholds its proper-pair
    flag from any pair of unusual length, so the lack of that flag says nothing. The flag does vouch for other layouts.
    """
    flag, mate_contig = read_u16(data, record + FLAG), read_i32(data, record + MATE_CONTIG)
    if flag & PROPER:
        return mate_contig < 0 or mate_contig == read_i32(data, record + CONTIG)
    if flag & MATE_UNMAPPED or mate_contig != read_i32(data, record + CONTIG):
        return False
    ahead = read_i32(data, record + MATE_POSITION) - read_i32(data, record + POSITION)
    distance = -ahead if flag & REVERSE else ahead
    is_opposite = (flag & REVERSE != 0) != (flag & MATE_REVERSE != 0)
    return is_opposite and -read_u32(data, record + SEQ_LENGTH) < distance <= LONGEST_PAIR


@shared
def outcome_of(data: np.ndarray, record: int, flag: int, keep: ReadFilter) -> int:
    """One of `OUTCOMES`, for a record that is taken to have this flag."""
    if flag & UNMAPPED or read_i32(data, record + POSITION) < 0:
        return IS_UNMAPPED
    outcome = outcome_by_flag(flag, keep)
    if outcome != USED:
        return outcome
    if mapq_of(data, record) < keep.min_mapq:
        return LOW_MAPQ
    if read_u32(data, record + SEQ_LENGTH) == 0 or read_u16(data, record + CIGAR_LENGTH) == 0:
        return _NO_BASES
    return USED


@shared
def outcome_by_flag(flag: int, keep: ReadFilter) -> int:
    ignored = 0 if flag & PAIRED else _PAIR_FLAGS
    excluded, required = flag & keep.exclude_flags & ~ignored, keep.include_flags & ~ignored
    if excluded & DUPLICATE:
        return _DUPLICATE
    if excluded & (SECONDARY | SUPPLEMENTARY):
        return _SECONDARY
    if excluded & QC_FAIL:
        return _QC_FAIL
    return OTHER_FLAGS if excluded or flag & required != required else USED


@shared
def may_be_reunited(data: np.ndarray, record: int, keep: ReadFilter) -> bool:
    """Whether this is one of a pair with just one mate mapped, and would be used were the other placed beside it."""
    flag = read_u16(data, record + FLAG)
    is_half_mapped = flag & EITHER_UNMAPPED != 0 and flag & EITHER_UNMAPPED != EITHER_UNMAPPED
    if not is_half_mapped or flag & (PAIRED | SECONDARY | SUPPLEMENTARY) != PAIRED:
        return False
    as_placed = flag & ~EITHER_UNMAPPED | PROPER
    if flag & UNMAPPED:
        return outcome_by_flag(as_placed, keep) == USED and read_i32(data, record + POSITION) >= 0
    return outcome_of(data, record, as_placed, keep) == USED
