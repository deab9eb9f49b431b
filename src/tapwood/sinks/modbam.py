"""Write the modBAM: the sample's reads, with tags for their methylation and their haplotypes.

A window's records are read again, a few megabytes to a thread, so that none has to wait in memory for phasing.
"""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.engine.sample_run import SampleRun
from tapwood.engine.windows import cpu_window_size, split_window
from tapwood.genome.window import Window
from tapwood.hts.index import TILE
from tapwood.hts.tabix import UNPLACED
from tapwood.output.bam_header import merge_headers
from tapwood.output.files import Outputs
from tapwood.output.modbam import Annotation, KeptRecords, annotate, likelihood_bytes
from tapwood.output.pieces import Piece, by_level, make_piece
from tapwood.output.text import Lines, interleave
from tapwood.phasing.fragments import Fragments, no_fragments
from tapwood.phasing.neighbours import BEFORE_ALL
from tapwood.reads.alignments import Opened, noting_groups
from tapwood.reads.filter import read_filter
from tapwood.reads.header import MAX_CONTIG_LENGTH, RESTORED
from tapwood.reads.pileup import ReferenceSlice
from tapwood.reads.records import NO_CONTIG, UNMAPPED, Slab, Tags
from tapwood.reads.view import IS_CONTESTED, READ, Reads, view_reads
from tapwood.runtime.arrays import chosen
from tapwood.runtime.backend import CPU
from tapwood.runtime.threads import Line, Workers, stop_if_cancelled

_LEVEL = 3
"""The modBAM is compressed at this level of libdeflate."""
_SLAB_BYTES = 16 << 20
"""Records are read in batches, called slabs, of about this many bytes."""
_UNCALLED_TILES = 16
"""Records that lie past a contig's last window are copied in ranges of this many tiles of the index."""
_EVERYWHERE = np.array([[BEFORE_ALL, 1 << 32]])
"""These targets cover every position."""


class _Range(NamedTuple):
    """A range stands for the records that overlap `start` to `end`, less those that start before `first`."""

    contig: str
    first: int
    start: int
    end: int


class _Written(NamedTuple):
    """This holds one range's compressed records, and how many of them are unmapped."""

    contig: str
    pieces: list[Piece]
    unmapped: int


class BamSink(Sink):
    """This sink writes the modBAM.

    If regions were named, it writes only the records that overlap them. Otherwise it also writes those that no window
    holds.
    """

    needs = ("fragments",)

    def __init__(self, outputs: Outputs, path: Path, run: SampleRun, command: str) -> None:
        alignments, chemistry = run.alignments_over(run.regions), run.engine.recipe.chemistry
        self._alignments, self._regions, self._settled = alignments, run.named_regions, noting_groups(run.settled)
        header = merge_headers([opened.header for opened in alignments.opened], alignments.reference, command, RESTORED)
        self._file, self._likelihoods = outputs.open_bam(path, header), likelihood_bytes(chemistry)
        self._polarity = chemistry.polarity
        numbers = {name: number for number, name in enumerate(header.names)}
        sources = [*alignments.opened, *(each.opened for each in alignments.recovered)]
        self._numbers = {
            each.file: np.array([numbers.get(name, NO_CONTIG) for name in each.header.names]) for each in sources
        }
        self._files: dict[str, list[tuple[Opened, int]]] = collections.defaultdict(list)
        for opened in sources:
            for number in opened.file.volumes:
                self._files[opened.header.names[number]].append((opened, number))
        self._unfinished, self._reached = collections.deque(header.names), BEFORE_ALL

    def begin(self, workers: Workers) -> None:
        self._line = Line(workers, self._write)

    def prepare(self, result: Result) -> Fragments:
        return result.fragments

    def add(self, window: Window, prepared: Fragments) -> None:
        while self._unfinished[0] != window.contig:
            self._finish_contig()
        for part in split_window(self._alignments, window, cpu_window_size(self._alignments)):
            self._queue(part.contig, part.start, part.end, prepared)

    def finish(self) -> None:
        while self._unfinished:
            self._finish_contig()
        for opened in self._alignments.opened if self._regions is None else ():
            for slab in self._still_unplaced(opened):
                self._line.add(functools.partial(self._copy_unplaced, opened, slab))
        self._line.finish()

    def _still_unplaced(self, opened: Opened) -> Iterator[Slab]:
        """Yield a file's unplaced records, less those that were recovered and so have been written in their places."""
        by_origin = {each.origin: each.numbers for each in self._alignments.recovered}
        recovered, first = by_origin.get(opened.file.path, np.zeros(0, np.int64)), 0
        for slab in opened.file.unplaced(_SLAB_BYTES):
            low, high = np.searchsorted(recovered, [first, first + len(slab.records)])
            yield Slab(slab.data, np.delete(slab.records, recovered[low:high] - first))
            first += len(slab.records)

    def _finish_contig(self) -> None:
        """Queue the rest of the current contig's records, unless regions were named, and move on to the next contig.

        No window holds the records that lie on a contig that the reference lacks, or past a contig's end.
        """
        contig = self._unfinished.popleft()
        if self._regions is None and contig in self._files:
            volumes = [opened.file.volumes[number] for opened, number in self._files[contig]]
            ends = np.unique(np.flatnonzero(np.sum(volumes, axis=0)) // _UNCALLED_TILES + 1) * _UNCALLED_TILES * TILE
            for end in [*ends[:-1].tolist(), MAX_CONTIG_LENGTH]:
                if end > self._reached:
                    self._queue(contig, max(self._reached, 0), end, None)
        self._reached = BEFORE_ALL

    def _queue(self, contig: str, start: int, end: int, fragments: Fragments | None) -> None:
        self._line.add(functools.partial(self._copy, _Range(contig, self._reached, start, end), fragments))
        self._reached = end

    def _copy(self, wanted: _Range, fragments: Fragments | None) -> _Written:
        """Annotate and compress a range's records, with those of several files merged by position."""
        files = [self._records(opened, number, wanted, fragments) for opened, number in self._files[wanted.contig]]
        if len(files) > 1 and (parts := list(itertools.chain(*files))):
            files = [iter([(interleave([lines for lines, _ in parts]), sum(count for _, count in parts))])]
        return _compressed(wanted.contig, itertools.chain(*files))

    def _records(
        self, opened: Opened, number: int, wanted: _Range, fragments: Fragments | None
    ) -> Iterator[tuple[Lines, int]]:
        """Yield one file's annotated records in a range, in parts, each with its count of unmapped records."""
        targets = _EVERYWHERE if self._regions is None else self._regions[wanted.contig]
        choice = KeptRecords(wanted.first, wanted.end, np.ascontiguousarray(targets), self._numbers[opened.file])
        for slab in opened.file.slabs(number, wanted.start, wanted.end, _SLAB_BYTES, Tags.AS_SAM):
            stop_if_cancelled()
            known = self._nothing_of(slab) if fragments is None else self._known_of(opened, slab, wanted, fragments)
            yield from annotate(slab, choice, known)

    def _known_of(self, opened: Opened, slab: Slab, wanted: _Range, fragments: Fragments) -> Annotation:
        """Return a slab's annotation: its mapped reads that pass the filters, their fragments and their reference."""
        strands = self._alignments.strands(self._settled)[opened.file.path]
        keep = read_filter((wanted.start, wanted.end), self._settled)
        reads, _ = view_reads(CPU, slab, keep, [(len(slab.records), strands)])
        passes = (reads.rows["flag"] & (UNMAPPED | IS_CONTESTED) == 0) & (reads.rows["mapq"] >= keep.min_mapq)
        reads = reads._replace(rows=chosen(reads.rows, passes))
        start, end = int(reads.rows["start"].min(initial=wanted.end)), int(reads.rows["end"].max(initial=wanted.end))
        reference = ReferenceSlice(start, self._alignments.reference.fetch(wanted.contig, start, end))
        return Annotation(reads, fragments, reference, self._likelihoods, self._polarity)

    def _nothing_of(self, slab: Slab) -> Annotation:
        """Return an empty annotation, under which a slab's records get no calls and no haplotypes."""
        reads, reference = Reads(slab.data, np.empty(0, READ)), ReferenceSlice(0, np.empty(0, np.uint8))
        return Annotation(reads, no_fragments(), reference, self._likelihoods, self._polarity)

    def _copy_unplaced(self, opened: Opened, slab: Slab) -> _Written:
        choice = KeptRecords(BEFORE_ALL, 1 << 31, _EVERYWHERE, self._numbers[opened.file])
        return _compressed(UNPLACED, annotate(slab, choice, self._nothing_of(slab)))

    def _write(self, written: _Written) -> None:
        for piece in written.pieces:
            self._file.add(written.contig, piece)
        self._file.unmapped[written.contig] += written.unmapped


def _compressed(contig: str, parts: Iterable[tuple[Lines, int]]) -> _Written:
    pieces, unmapped = [], 0
    for lines, count in parts:
        pieces.append(make_piece(lines, True, deflate=functools.partial(by_level, level=_LEVEL)))
        unmapped += count
    return _Written(contig, pieces, unmapped)
