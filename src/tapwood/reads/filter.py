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
    SOFT_CLIP,
    SUPPLEMENTARY,
    UNMAPPED,
    cigar_operation,
    end_on_reference,
    find_cigar,
)
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

OUTCOMES = ("used", "unmapped", "duplicate", "secondary", "failed QC", "other flags", "low MAPQ", "no bases")
"""The names of what the filter can make of a record. The constants below are their indexes."""
USED, IS_UNMAPPED, IS_DUPLICATE, _SECONDARY, _QC_FAIL, OTHER_FLAGS, LOW_MAPQ, _NO_BASES = range(len(OUTCOMES))

READ_COUNTS = (*OUTCOMES, "unclipped", "placed", "not flagged proper")
"""The counts that are kept of a sample's records. The last three count records that have an outcome too: used reads
that had a soft clip put back; used reads that their aligner left unmapped; and reads of concordant pairs that are
dropped only because the settings ask for the aligner's proper-pair flag."""
UNCLIPPED, PLACED, NOT_FLAGGED = range(len(OUTCOMES), len(READ_COUNTS))
TALLIES = 32
"""The rows of counts that a step keeps, so that the GPU's threads seldom add to the same one."""

DRAWS = 1 << 16
"""Each fragment draws a number below this from its id. Downsampling keeps the fragments with the lowest draws."""

LONGEST_PAIR = 2000
"""The most bases from a forward read's start to its reverse mate's in a concordant pair. No short-read sequencer
reads a longer molecule."""
EITHER_UNMAPPED = UNMAPPED | MATE_UNMAPPED

_UNKNOWN_MAPQ = 255
"""The MAPQ that means "not available" in the SAM specification."""
_MAPQ_FOR_UNKNOWN = 30
"""The MAPQ that such a read is taken to have."""
_BOWTIE_UNIQUE = (8, 23, 24)
"""The lower MAPQs that Bowtie 2 and Bismark give only to a read without a second alignment, for its mismatches."""
_MAPQ_FOR_UNIQUE = 40
"""The MAPQ that such a read is taken to have, which is what they give it with fewer mismatches."""
_PAIR_FLAGS = PAIRED | PROPER | MATE_UNMAPPED | MATE_REVERSE | READ1 | READ2
"""The flags that mean nothing for an unpaired read, which are neither required of it nor held against it."""


class ReadFilter(NamedTuple):
    """The rules for which records to keep. A read is wanted if it overlaps an `owned` range or its `margin`."""

    owned: np.ndarray
    """The ranges whose reads are wanted and counted, as sorted and disjoint rows of (start, end)."""
    counted_from: int
    """Records that start before this position are not counted here, since a neighbouring window counts them."""
    margin: int
    """The bases on each side of an owned range whose reads are wanted too."""
    reach: int
    """How many bases beyond the margin a record may lie, if its read is to be wanted once it is restored."""
    min_mapq: int
    include_flags: int
    exclude_flags: int
    judges_pairs: bool
    """Whether `is_concordant` takes the place of the aligner's proper-pair flag."""
    draws: int
    """A fragment is kept if its draw is below this. With `DRAWS`, all are kept."""

    @property
    def ranges(self) -> np.ndarray:
        """Return the ranges whose records must be read: the owned ones, widened by `margin` and `reach`."""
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
    """Build the filter for one (start, end) or several.

    Unless `counted_from` says otherwise, it counts no record that starts before the first range.
    """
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
    """Return a record's MAPQ, or `_MAPQ_FOR_UNKNOWN` if its aligner gave none."""
    mapq = wide(data[record + MAPQ])
    return _MAPQ_FOR_UNKNOWN if mapq == _UNKNOWN_MAPQ else mapq


@shared
def on_usual_scale(mapq: int) -> int:
    """Return a MAPQ of Bowtie 2 or Bismark as other aligners give it, or a read would be doubted for its variants."""
    return _MAPQ_FOR_UNIQUE if mapq in _BOWTIE_UNIQUE else mapq


@shared
def is_counted(data: np.ndarray, record: int, keep: ReadFilter) -> bool:
    """Tell whether a record overlaps an owned range, and is not left for a neighbouring window to count."""
    start = read_i32(data, record + POSITION)
    index = count_below(keep.owned[:, 1], start + 1)
    if index == len(keep.owned) or start < keep.counted_from:
        return False
    return bool(keep.owned[index, 0] <= start or keep.owned[index, 0] < end_on_reference(data, record))


@shared
def is_concordant(data: np.ndarray, record: int) -> bool:
    """Tell whether a read and its mate lie as the two ends of one molecule do.

    They must be on one contig, and face each other within `LONGEST_PAIR` bases. An aligner withholds its proper-pair
    flag from any pair of unusual length, so the lack of that flag says nothing. A pair that has the flag is accepted in
    any layout on one contig.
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
    """Return the index in `OUTCOMES` of what becomes of a record, judged as if it had this `flag`."""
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
    """Return the index in `OUTCOMES` that the filter's required and excluded flags alone give."""
    ignored = 0 if flag & PAIRED else _PAIR_FLAGS
    excluded, required = flag & keep.exclude_flags & ~ignored, keep.include_flags & ~ignored
    if excluded & DUPLICATE:
        return IS_DUPLICATE
    if excluded & (SECONDARY | SUPPLEMENTARY):
        return _SECONDARY
    if excluded & QC_FAIL:
        return _QC_FAIL
    return OTHER_FLAGS if excluded or flag & required != required else USED


@shared
def may_be_placed_again(data: np.ndarray, record: int) -> bool:
    """Tell whether a record of `LOW_MAPQ` is a soft-clipped read of a mapped pair. Its MAPQ is that of a part alone."""
    if read_u16(data, record + FLAG) & (PAIRED | MATE_UNMAPPED | SECONDARY | SUPPLEMENTARY) != PAIRED:
        return False
    cigar, operations = find_cigar(data, record)
    if operations < 2:
        return False
    first, last = cigar_operation(data, cigar, 0)[0], cigar_operation(data, cigar, operations - 1)[0]
    return SOFT_CLIP in (first, last)


@shared
def may_be_reunited(data: np.ndarray, record: int, keep: ReadFilter) -> bool:
    """Tell whether a record is of a pair with just one mate mapped, and would be used if both were mapped.

    Its mark as a duplicate is not held against it, since that was judged by one end.
    """
    flag = read_u16(data, record + FLAG)
    is_half_mapped = flag & EITHER_UNMAPPED != 0 and flag & EITHER_UNMAPPED != EITHER_UNMAPPED
    if not is_half_mapped or flag & (PAIRED | SECONDARY | SUPPLEMENTARY) != PAIRED:
        return False
    as_placed = flag & ~(EITHER_UNMAPPED | DUPLICATE) | PROPER
    if flag & UNMAPPED:
        return outcome_by_flag(as_placed, keep) == USED and read_i32(data, record + POSITION) >= 0
    return outcome_of(data, record, as_placed, keep) == USED
