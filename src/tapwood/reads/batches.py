"""Read one range of a contig as batches of whole fragments, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from tapwood.reads.alignments import Alignments
from tapwood.reads.mates import pair_mates
from tapwood.reads.settings import ParseSettings
from tapwood.reads.spill import Spill
from tapwood.reads.view import FATES, LOTS, ReadFilter, Reads, compact, extent, footprint, join, view_reads
from tapwood.runtime.threads import stop_if_cancelled

SLAB_BYTES = 64 << 20
BATCH_BYTES = 96 << 20
_FIRST_READS_SLACK = 8  # a slab of ordinary reads fits whole; one of reads with long gaps is cut


def read_filter(start: int, end: int, settings: ParseSettings, margin: int = 0) -> ReadFilter:
    """The filter for one range and a margin on both sides of it."""
    return ReadFilter(
        start - margin,
        end + margin,
        margin,
        settings.min_mapq,
        settings.include_flags,
        settings.exclude_flags,
        reversed=settings.strand_convention == "reversed",
        lots=round(settings.keep_fraction * LOTS),
    )


class Batches:
    """The usable reads over a range, with mates paired. It can be iterated more than once.

    Nearly always there is one batch, which is kept. A pile too deep for `BATCH_BYTES` goes through a temporary file,
    and is split by fragment id. Every later sum is order-free, so the result is the same.
    """

    def __init__(self, alignments: Alignments, contig: str, keep: ReadFilter) -> None:
        self.fates = np.zeros(len(FATES), np.int64)
        """What became of the records that start in the owned range."""
        self._size = 0
        self._spill: Spill | None = None
        parts: list[Reads] = []
        for slab in alignments.slabs(contig, keep.start, keep.end, SLAB_BYTES):
            stop_if_cancelled()
            reads, fates = view_reads(slab, keep)
            self.fates += fates
            self._size += extent(reads.rows)[2]
            if len(reads.rows):
                parts.append(compact(reads) if parts else reads)
            while parts and self._size > BATCH_BYTES:
                self._spill = self._spill or Spill(alignments.label)
                self._spill.add(parts.pop())
        self._whole = [_paired(join(parts))] if parts else []

    @property
    def is_whole(self) -> bool:
        """Whether the reads are all in memory."""
        return self._spill is None

    def __bool__(self) -> bool:
        return self._size > 0

    def __iter__(self) -> Iterator[Reads]:
        if self._spill is None:
            return iter(self._whole)
        return (_paired(reads) for reads in self._spill.parts(-(-self._size // BATCH_BYTES)) if len(reads.rows))


def first_reads(alignments: Alignments, contig: str, keep: ReadFilter, most: int, fates: np.ndarray) -> Reads | None:
    """Usable reads from the start of a range, up to about `most` bytes of them. Some may lack their mates."""
    parts, size = [], 0
    for slab in alignments.slabs(contig, keep.start, keep.end, most):
        reads, more_fates = view_reads(slab, keep)
        fates += more_fates
        sizes = size + np.append(0, np.cumsum(footprint(reads.rows), dtype=np.int64))
        count = min(int(np.searchsorted(sizes, _FIRST_READS_SLACK * most)), len(reads.rows))
        parts.append(compact(Reads(reads.data, reads.rows[:count])))
        size = int(sizes[count])
        if size >= most:
            break
    return _paired(join(parts)) if size else None


def _paired(reads: Reads) -> Reads:
    pair_mates(reads.rows)
    return reads
