"""Read one range of a contig as batches of whole fragments, in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from tapwood.hts.bgzf import MAX_BLOCK
from tapwood.reads.alignments import Alignments
from tapwood.reads.bam import BamFile
from tapwood.reads.copies import find_copies
from tapwood.reads.cram import CramFile
from tapwood.reads.filter import READ_COUNTS, ReadFilter
from tapwood.reads.mates import pair_mates
from tapwood.reads.records import Tags
from tapwood.reads.settings import ParseSettings
from tapwood.reads.spill import Spill
from tapwood.reads.view import (
    IS_HELD,
    Reads,
    compact,
    footprints,
    fragment_id,
    join,
    sort_by_start,
    total_footprint,
    view_reads,
)
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import stop_if_cancelled

Made = TypeVar("Made")
Restore = Callable[[Reads], tuple[Reads, np.ndarray]]
"""A function that does as `restore_reads`: it returns the restored reads, and what to add to the `READ_COUNTS`."""

SLAB_BYTES = 64 << 20
"""The inflated bytes of records that are read from a file at a time."""
BATCH_BYTES = 128 << 20
"""The most bytes that a batch of reads should take in memory. A range with more is split into several batches."""
_FIRST_READS_SLACK = 8
"""How many times its share of bytes `first_reads` may take from one file.

A buffer of ordinary reads then fits whole, while one of reads with long gaps is cut.
"""
_NO_IDS = np.zeros(0, np.int64)


class Batches:
    """The usable reads over a range, in the host's memory, sorted and with mates paired.

    Nearly always there is one batch, which stays in memory. Reads too deep for `BATCH_BYTES` go through a temporary
    file, and are split by fragment id. No later sum depends on the order of its terms, so the result is the same.
    """

    def __init__(self, alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings) -> None:
        self.read_counts = np.zeros(len(READ_COUNTS), np.int64)
        """The range's `READ_COUNTS`. They include restored reads only once the results of `restored` are used up."""
        self._size = 0
        self._spill: Spill | None = None
        parts: list[Reads] = []
        for reads, read_counts in itertools.chain(*_reads_by_file(alignments, contig, keep, settings, SLAB_BYTES)):
            self.read_counts += read_counts
            self._size += total_footprint(reads.rows)
            if len(reads.rows):
                parts.append(compact(reads) if parts else reads)
            while parts and self._size > BATCH_BYTES:
                self._spill = self._spill or Spill(alignments.label)
                self._spill.add(parts.pop())
        self._whole = [_paired(join(parts), is_sorted=len(parts) == 1)] if parts else []

    def restored(self, restore: Restore) -> Iterable[Reads]:
        """Restore each batch, and return those that have reads.

        They can be iterated more than once. If they are in a temporary file, each iteration restores them again.
        """
        before_restoring = self.read_counts.copy()

        def each(batches: Iterable[Reads]) -> Iterator[Reads]:
            read_counts = before_restoring.copy()
            for reads, changes in map(restore, batches):
                read_counts += changes
                if len(reads.rows):
                    yield reads
            self.read_counts[:] = read_counts

        if self._spill is None:
            return list(each(self._whole))
        copies = self._find_copies(restore)
        return _Repeatable(lambda: each(self.paired(copies)))

    def paired(self, copies: np.ndarray = _NO_IDS) -> Iterator[Reads]:
        """Yield each batch before it is restored. Those from a temporary file lack the held reads of some `copies`."""
        yield from self._whole
        for data, rows in self._spill.parts(-(-self._size // BATCH_BYTES)) if self._spill else ():
            if len(copies):
                rows = rows[(rows["flag"] & IS_HELD == 0) | ~np.isin(fragment_id(rows), copies)]
            if len(rows):
                yield _paired(Reads(data, rows))

    def _find_copies(self, restore: Restore) -> np.ndarray:
        """Run `find_copies` over all the batches together, since a fragment's copies may lie in any of them."""

        def placed() -> Iterator[np.ndarray]:
            for reads in self.paired():
                restore(reads)  # This changes the rows where they lie, and drops none from them.
                yield reads.rows

        return find_copies(CPU, _Repeatable(placed)) if self._spill and self._spill.has_contested else _NO_IDS


def map_batches(function: Callable[[Reads], Made], batches: Iterable[Reads]) -> Iterable[Made]:
    """Return what a function makes of each batch: at once for a list, and otherwise anew in each iteration."""
    return list(map(function, batches)) if isinstance(batches, list) else _Repeatable(lambda: map(function, batches))


def first_reads(
    alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings, most: int
) -> tuple[Reads | None, np.ndarray, int]:
    """Return usable reads from the start of a range, up to about `most` bytes, shared evenly among the files.

    The result is the reads or None, their `READ_COUNTS`, and the position up to which every file was read. The reads
    are yet to be restored, and some may lack their mates.
    """
    parts, read_counts, reached = [], np.zeros(len(READ_COUNTS), np.int64), keep.end
    most //= len(alignments.files_of(contig))
    for buffers in _reads_by_file(alignments, contig, keep, settings, max(most, MAX_BLOCK)):
        size = 0
        for reads, more_counts in buffers:
            read_counts += more_counts
            sizes = size + np.append(0, np.cumsum(footprints(reads.rows), dtype=np.int64))
            count = min(int(np.searchsorted(sizes, _FIRST_READS_SLACK * most)), len(reads.rows))
            parts += [compact(Reads(reads.data, reads.rows[:count]))] if count else []
            if (size := int(sizes[count])) >= most:
                reached = min(reached, int(parts[-1].rows["end"].max()))
                break
    return _paired(join(parts), is_sorted=len(parts) == 1) if parts else None, read_counts, reached


def _reads_by_file(
    alignments: Alignments, contig: str, keep: ReadFilter, settings: ParseSettings, slab_bytes: int
) -> list[Iterator[tuple[Reads, np.ndarray]]]:
    """Return an iterator for each file, which yields the usable reads and `READ_COUNTS` of each buffer of records."""

    def of(file: BamFile | CramFile, number: int) -> Iterator[tuple[Reads, np.ndarray]]:
        strands = alignments.strands(settings)[file.path]
        for slab in file.slabs(
            number, keep.start, keep.end, slab_bytes, Tags.STORED if strands.reads_tags else Tags.NONE
        ):
            stop_if_cancelled()
            yield view_reads(CPU, slab, keep, [(len(slab.records), strands)])

    return list(itertools.starmap(of, alignments.files_of(contig)))


class _Repeatable(Generic[Made]):
    """An iterable that calls `start` for a fresh iterator each time."""

    def __init__(self, start: Callable[[], Iterator[Made]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Made]:
        return self._start()


def _paired(reads: Reads, is_sorted: bool = False) -> Reads:
    reads = reads if is_sorted else sort_by_start(CPU, reads)
    pair_mates(reads.rows)
    return reads
