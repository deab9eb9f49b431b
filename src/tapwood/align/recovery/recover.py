"""Align the unplaced reads of a sample's files to the reference's dense stretches, and return those that fit.

The result depends only on a file's records, the reference and the library's profile. Memory holds a few buffers of
records for each thread, since what fits is spilled as it comes.
"""

import functools
import itertools
import logging
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tapwood.align.bam_writer import Headers, prepare_part
from tapwood.align.duplicates import Duplicates, sort_keys
from tapwood.align.finishing import UMI_PLACES, Finishing, finish_records
from tapwood.align.mapper.inserts import fit_inserts
from tapwood.align.mapper.placing import LaneModel, place_fragments
from tapwood.align.mapper.records import write_records
from tapwood.align.recovery.fitting import WITH_UMI, WITHOUT_UMI, judge_fits, move_to_contigs, with_own_tags
from tapwood.align.recovery.nameless_bam import write_nameless_bam
from tapwood.align.recovery.screening import Candidates, Strays, Unplaced, as_fragments, screen
from tapwood.align.recovery.stretches import Stretches, open_stretches
from tapwood.align.settings import IN_TAG
from tapwood.align.sorting import Sorter, make_run
from tapwood.align.spill import Spill
from tapwood.align.stations import Stations
from tapwood.genome.regions import Regions
from tapwood.hts.index import TILE
from tapwood.reads.alignments import Alignments, Opened, Recovered
from tapwood.reads.records import DUPLICATE, FLAG
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import REVERSED
from tapwood.runtime.backend import CPU
from tapwood.runtime.device import Compute

log = logging.getLogger(__name__)

_SLAB_BYTES = 4 << 20
"""Unplaced records are read, and given to a thread, in buffers of about this many bytes."""
_STRAYS_A_BATCH = 10_000
_MARKERS = re.compile(r"mark_?dup|samblaster|dedup", re.IGNORECASE)
"""Matches the header's line for a program that marks or removes duplicates."""
_SAMPLES = 4
"""Without such a line, a buffer of records from each of this many places shows whether duplicates are marked."""


def recover_reads(
    alignments: Alignments, files: Sequence[Opened], dense: Regions, settled: ParseSettings, threads: int
) -> list[Recovered]:
    """Return what is recovered from each of some `files` of a sample. Those that give nothing are left out."""
    compute = Compute("cpu", threads)
    compute.expect(("sorting", "mapping", "recovering"))
    found = []
    with Stations(compute, 0) as stations, Stations(compute, 0) as for_index:
        # The first batch that needs the index opens it, with threads of its own, since the other batches wait for it.
        stretches = _once(lambda: open_stretches(alignments.reference, dense, for_index))
        for opened in files:
            with Spill(Path(tempfile.gettempdir(), "recovered")) as spill:
                found.append(_FileRecovery(alignments, opened, settled, stretches, stations, spill).run())
    return [each for each in found if each]


def _once(make: Callable[[], Stretches]) -> Callable[[], Stretches]:
    """Return a function that any thread may call for what `make` gives, which is made only once."""
    lock, remembered = threading.Lock(), functools.cache(make)

    def get() -> Stretches:
        with lock:
            return remembered()

    return get


class _FileRecovery:
    """The recovery of one file's reads."""

    def __init__(
        self,
        alignments: Alignments,
        opened: Opened,
        settled: ParseSettings,
        stretches: Callable[[], Stretches],
        stations: Stations,
        spill: Spill,
    ) -> None:
        self._opened, self._stretches, self._stations = opened, stretches, stations
        self._sorter, self._duplicates = Sorter(spill), Duplicates(spill)
        self._marks_duplicates, self._count = bool(settled.exclude_flags & DUPLICATE), 0
        headers = Headers(alignments.reference)
        self._header, self._offsets = headers.own, headers.offsets
        # A contig without placed reads lost them for another reason, and would get only the methylated ones back.
        with_reads = {opened.header.names[number] for number in opened.file.volumes}
        self._has_reads = np.array([name in with_reads for name in self._header.names])
        # A read group that runs the other way fits poorly, and so is tried in the other direction too.
        is_reversed = bool(alignments.strands(settled)[opened.file.path].rules[-1] & REVERSED)
        self._lane = LaneModel(is_reversed, settled.converts_outside_cpgs, fit_inserts(np.zeros(0, np.int64)))

    def run(self) -> Recovered | None:
        path, workers = self._opened.file.path, self._stations.workers
        strays, taken = Strays(str(path)), []
        for numbers, more_strays in workers.map(self._take, self._unplaced()):
            taken += numbers
            strays.add(more_strays)
        for numbers, _ in workers.map(self._take, strays.by_name(_STRAYS_A_BATCH)):
            taken += numbers
        if not taken:
            log.info("%s: none of its %s unplaced reads is of a methylated CpG island", path, f"{self._count:,}")
            return None
        is_marked = self._marks_duplicates and _has_marked_duplicates(self._opened)
        bits = (
            self._duplicates.find(self._stations, self._count)
            if is_marked
            else np.zeros(self._count // 8 + 1, np.uint8)
        )
        parts = self._sorter.ranges(self._stations, self._offsets, bits, prepare_part)
        (file, duplicates), recovered = write_nameless_bam(self._header, parts), np.sort(np.concatenate(taken))
        log.info(
            "%s: recovered %s of its %s unplaced reads in CpG-dense sequence, and marked %s of them as duplicates",
            *(path, f"{len(recovered):,}", f"{self._count:,}", f"{duplicates:,}"),
        )
        return Recovered(path, Opened(file, self._header), recovered)

    def _unplaced(self) -> Iterator[Unplaced]:
        for slab in self._opened.file.unplaced(_SLAB_BYTES):
            first, self._count = self._count, self._count + len(slab.records)
            yield Unplaced(slab, np.arange(first, self._count))

    def _take(self, unplaced: Unplaced) -> tuple[list[np.ndarray], Unplaced]:
        """Spill what is recovered from some records. Return the numbers of the records that it was, and the strays."""
        candidates, strays = screen(unplaced)
        return list(itertools.chain.from_iterable(map(self._align, candidates))), strays

    def _align(self, candidates: Candidates) -> Iterator[np.ndarray]:
        (genome, seeds, contigs, starts), fragments = self._stretches(), as_fragments(candidates)
        placed = place_fragments(CPU, genome, seeds, fragments, self._lane)
        records, is_allowed = write_records(CPU, genome, fragments, placed), self._has_reads[contigs]
        verdicts = judge_fits(candidates, placed, records, genome, is_allowed, self._lane.converts_anywhere)
        for verdict, umi in (WITHOUT_UMI, ""), (WITH_UMI, IN_TAG):
            if len(chosen := np.flatnonzero(verdicts == verdict)):
                # Records are finished on their stretches, but get the sorting keys of their places on the reference.
                offsets, no_text = np.append(self._offsets[contigs] + starts, self._offsets[-1]), np.zeros(0, np.uint8)
                finishing = Finishing(np.arange(len(starts)), offsets, no_text, starts, no_text, UMI_PLACES.index(umi))
                own = with_own_tags(candidates, records, chosen)
                finished = finish_records(CPU, genome, own, finishing, str(self._opened.file.path))
                move_to_contigs(finished.records, contigs, starts)
                self._sorter.add(make_run(CPU, finished.records, self._stations.buffer))
                self._duplicates.add(sort_keys(CPU, finished.keys))
                yield candidates.numbers[chosen].ravel()


def _has_marked_duplicates(opened: Opened) -> bool:
    """Return whether a file's own duplicates were marked or removed, by its header or else by a sample of its reads.

    If they were not, marking the recovered ones would drop methylated molecules alone.
    """
    file, header = opened
    if any(_MARKERS.search(text) for key in ("ID", "PN") for text in header.values("PG", key)):
        return True
    if any(re.match(r"\S*(samtools|sambamba) markdup", text) for text in header.values("PG", "CL")):
        return True
    contig = max(file.volumes, key=lambda number: file.volumes[number].sum())
    total = np.cumsum(file.volumes[contig])
    for tile in np.unique(np.searchsorted(total, np.arange(_SAMPLES) * total[-1] // _SAMPLES, "right")).tolist():
        for data, records in itertools.islice(file.slabs(contig, tile * TILE, len(total) * TILE, _SLAB_BYTES), 1):
            if (data[records[:, None] + [FLAG, FLAG + 1]].view("<u2") & DUPLICATE).any():
                return True
    return False
