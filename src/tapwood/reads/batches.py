"""Read one range of a contig as batches of whole fragments, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from tapwood.reads.alignments import Alignments
from tapwood.reads.spill import Spill
from tapwood.reads.view import FATES, LOTS, ReadFilter, Reads, compact, join, pair_mates, view_reads
from tapwood.settings import ParseSettings
from tapwood.threads import stop_if_cancelled

SLAB_BYTES = 64 << 20
BATCH_BYTES = 96 << 20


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
            self._size += _footprint(reads)
            if len(reads.rows):
                parts.append(compact(reads) if parts else reads)
            while parts and self._size > BATCH_BYTES:
                self._spill = self._spill or Spill()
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
        parts.append(compact(reads))
        size += _footprint(parts[-1])
        if size >= most:
            break
    return _paired(join(parts)) if size else None


def _footprint(reads: Reads) -> int:
    """The bytes of the records, and of their bases once laid along the reference."""
    rows = reads.rows
    return int(rows["size"].sum(dtype=np.int64) + 2 * (rows["end"] - rows["start"]).sum(dtype=np.int64))


def _paired(reads: Reads) -> Reads:
    pair_mates(reads.rows)
    return reads
