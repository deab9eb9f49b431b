"""Read one range of a contig as batches of whole fragments, in bounded memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from tapwood.reads.alignments import Alignments
from tapwood.reads.view import FATES, LOTS, ReadFilter, Reads, compact, join, pair_mates, tally_fates, view_reads
from tapwood.settings import ParseSettings

SLAB_BYTES = 64 << 20
BATCH_BYTES = 128 << 20


def read_filter(start: int, end: int, settings: ParseSettings) -> ReadFilter:
    """The filter for one range."""
    return ReadFilter(
        start,
        end,
        settings.min_mapq,
        settings.include_flags,
        settings.exclude_flags,
        reversed=settings.strand_convention == "reversed",
        first_lot=0,
        end_lot=round(settings.keep_fraction * LOTS),
    )


class Batches:
    """The usable reads over a range, with mates paired. It can be iterated more than once.

    Nearly always there is one batch, which is kept. A pile too deep for `BATCH_BYTES` is split by fragment id, and
    the file is read again for each part. Every later sum is order-free, so the result is the same.
    """

    def __init__(self, alignments: Alignments, contig: str, keep: ReadFilter, owned: tuple[int, int]) -> None:
        self._alignments, self._contig, self._keep = alignments, contig, keep
        self.fates = np.zeros(len(FATES), np.int64)
        """What became of the records that start in the `owned` range."""
        self._size = 0
        parts: list[Reads] = []
        for slab in alignments.slabs(contig, keep.start, keep.end, SLAB_BYTES):
            tally_fates(slab, keep, *owned, self.fates)
            reads = view_reads(slab, keep)
            self._size += _footprint(reads)
            if self._size > BATCH_BYTES:
                parts.clear()
            elif len(reads.rows):
                parts.append(compact(reads) if parts else reads)
        self._whole = _batch(parts) if parts else None

    @property
    def is_whole(self) -> bool:
        """Whether there is just one batch."""
        return self._whole is not None

    def __bool__(self) -> bool:
        return self._size > 0

    def __iter__(self) -> Iterator[Reads]:
        if self._whole is not None:
            yield self._whole
            return
        edges = np.linspace(0, self._keep.end_lot, -(-self._size // BATCH_BYTES) + 1).astype(int).tolist()
        for first, end in itertools.pairwise(edges):
            keep = self._keep._replace(first_lot=first, end_lot=end)
            slabs = self._alignments.slabs(self._contig, keep.start, keep.end, SLAB_BYTES)
            reads = _batch([compact(view_reads(slab, keep)) for slab in slabs])
            if len(reads.rows):
                yield reads


def first_reads(alignments: Alignments, contig: str, keep: ReadFilter, most: int, fates: np.ndarray) -> Reads | None:
    """Usable reads from the start of a range, up to about `most` bytes of them. Some may lack their mates."""
    parts, size = [], 0
    for slab in alignments.slabs(contig, keep.start, keep.end, most):
        tally_fates(slab, keep, keep.start, keep.end, fates)
        parts.append(compact(view_reads(slab, keep)))
        size += _footprint(parts[-1])
        if size >= most:
            break
    return _batch(parts) if size else None


def _footprint(reads: Reads) -> int:
    """The bytes of the records, and of their bases once laid along the reference."""
    rows = reads.rows
    return int(rows["size"].sum(dtype=np.int64) + 2 * (rows["end"] - rows["start"]).sum(dtype=np.int64))


def _batch(parts: list[Reads]) -> Reads:
    reads = join(parts)
    pair_mates(reads.rows)
    return reads
