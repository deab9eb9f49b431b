"""Read one range of a contig as batches of whole fragments, in bounded memory."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from tapwood.hts.bgzf import MAX_BLOCK
from tapwood.reads.alignments import Alignments
from tapwood.reads.bam import BamFile
from tapwood.reads.cram import CramFile
from tapwood.reads.filter import READ_COUNTS, ReadFilter
from tapwood.reads.mates import pair_mates
from tapwood.reads.records import Tags
from tapwood.reads.settings import ParseSettings
from tapwood.reads.spill import Spill
from tapwood.reads.view import Reads, compact, footprints, join, sort_by_start, total_footprint, view_reads
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import stop_if_cancelled

Made = TypeVar("Made")
Restore = Callable[[Reads], tuple[Reads, np.ndarray]]
"""Gives what `restore_reads` does."""

SLAB_BYTES = 64 << 20
BATCH_BYTES = 96 << 20
_FIRST_READS_SLACK = 8  # a slab of ordinary reads fits whole; one of reads with long gaps is cut


class Batches:
    """The usable reads over a range on the host, sorted and with mates paired.

    Nearly always there is one batch, which stays in memory. A pile too deep for `BATCH_BYTES` goes through a temporary
    file, and is split by fragment id. Every later sum is order-free, so the result is the same.
    """

    def __init__(self, alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings) -> None:
        self.read_counts = np.zeros(len(READ_COUNTS), np.int64)
        """They allow for restored reads once all that `map` gives has been gone through."""
        self._size = 0
        self._spill: Spill | None = None
        parts: list[Reads] = []
        for reads, read_counts in itertools.chain(*_views(alignments, contig, keep, settings, SLAB_BYTES)):
            self.read_counts += read_counts
            self._size += total_footprint(reads.rows)
            if len(reads.rows):
                parts.append(compact(reads) if parts else reads)
            while parts and self._size > BATCH_BYTES:
                self._spill = self._spill or Spill(alignments.label)
                self._spill.add(parts.pop())
        self._whole = [_paired(join(parts), is_sorted=len(parts) == 1)] if parts else []

    def map(self, restore: Restore, function: Callable[[Reads], Made]) -> Iterable[Made]:
        """What a function makes of each restored batch. From a temporary file, it is made again in each iteration."""
        as_viewed = self.read_counts.copy()

        def each(batches: Iterable[Reads]) -> Iterator[Made]:
            read_counts = as_viewed.copy()
            for reads, changes in map(restore, batches):
                read_counts += changes
                if len(reads.rows):
                    yield function(reads)
            self.read_counts[:] = read_counts

        if self._spill is None:
            return list(each(self._whole))
        parts = functools.partial(self._spill.parts, -(-self._size // BATCH_BYTES))
        return _Repeatable(lambda: each(_paired(reads) for reads in parts() if len(reads.rows)))


def first_reads(
    alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings, most: int
) -> tuple[Reads | None, np.ndarray, int]:
    """Usable reads from the start of a range, up to about `most` bytes of them, shared evenly among the files.

    Also the `READ_COUNTS`, and the position up to which every file was read. The reads are yet to be restored, and some
    may lack their mates.
    """
    parts, read_counts, reached = [], np.zeros(len(READ_COUNTS), np.int64), keep.end
    most //= len(alignments.files_of(contig))
    for views in _views(alignments, contig, keep, settings, max(most, MAX_BLOCK)):
        size = 0
        for reads, more_counts in views:
            read_counts += more_counts
            sizes = size + np.append(0, np.cumsum(footprints(reads.rows), dtype=np.int64))
            count = min(int(np.searchsorted(sizes, _FIRST_READS_SLACK * most)), len(reads.rows))
            parts += [compact(Reads(reads.data, reads.rows[:count]))] if count else []
            if (size := int(sizes[count])) >= most:
                reached = min(reached, int(parts[-1].rows["end"].max()))
                break
    return _paired(join(parts), is_sorted=len(parts) == 1) if parts else None, read_counts, reached


def _views(
    alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings, slab_bytes: int
) -> list[Iterator[tuple[Reads, np.ndarray]]]:
    """For each file, the usable reads of one slab after another."""

    def of(file: BamFile | CramFile, number: int) -> Iterator[tuple[Reads, np.ndarray]]:
        strands = alignments.strands(settings)[file.path]
        for slab in file.slabs(
            number, keep.start, keep.end, slab_bytes, Tags.STORED if strands.reads_tags else Tags.NONE
        ):
            stop_if_cancelled()
            yield view_reads(CPU, slab, keep, [(len(slab.records), strands)])

    return list(itertools.starmap(of, alignments.files_of(contig)))


class _Repeatable(Generic[Made]):
    def __init__(self, start: Callable[[], Iterator[Made]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Made]:
        return self._start()


def _paired(reads: Reads, is_sorted: bool = False) -> Reads:
    reads = reads if is_sorted else sort_by_start(CPU, reads)
    pair_mates(reads.rows)
    return reads
