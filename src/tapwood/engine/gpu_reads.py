"""Take windows from compressed bytes through the stages on the GPU, and hand back those that it cannot take."""

import logging
import sys
from collections.abc import Collection, Iterator
from typing import cast

import numpy as np

from tapwood.engine.loop import Process
from tapwood.engine.parsing import Parsing
from tapwood.engine.pinned_room import PinnedRoom, new_buffers
from tapwood.engine.products import Product, Result
from tapwood.engine.windows import WindowSize, cpu_groups, cpu_window_size, group_windows, join_windows, split_window
from tapwood.genome.window import Window
from tapwood.hts.index import TILE
from tapwood.hts.nvcomp import nvcomp_problem
from tapwood.reads.alignments import Alignments
from tapwood.reads.bam import BamFile
from tapwood.reads.filter import READ_COUNTS
from tapwood.reads.records_gpu import Compressed, find_records, read_ranges
from tapwood.reads.settings import ParseSettings
from tapwood.reads.slabs_gpu import Decoded, SampleFile, decode_ranges, upload_slabs, view_on_gpu
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.errors import NoRoomError, NotForGpuError
from tapwood.runtime.gpu import free_memory
from tapwood.runtime.threads import Lender

log = logging.getLogger(__name__)

STREAMS, BUFFERS = 3, 3
"""Windows on the GPU at once, and windows being read or copied to it."""
_WAITING = 2  # results are taken in order, so some more may be done and waiting their turn

# A stream's memory for each inflated byte and each position of a window. Where reads compress better than the sampled
# ones, the first window that does not fit makes all later ones smaller.
_PER_BYTE, _PER_POSITION = 3.2, 200
_RESERVED, _LEAST_MEMORY = 1 << 30, 1 << 30  # the former for CUDA itself, the model, and what the CPU parses
_LARGEST_READ = 256 << 20  # compressed bytes in a window; more would pin more of the host's memory for no gain
_LARGEST_DECODED, _MOST_DECODED = 32 << 20, 320 << 20
"""From a CRAM each thread holds a window: of this volume, and never of more than these bytes of records."""
_DECODED_BUFFER = 32 << 20  # it borrows as many of these as those fill
_LEAST_EXPECTED = 64 << 20  # a stream's memory for what does not grow with its window
_LEAST_GROWTH = 4  # a stream's memory for each compressed byte, at the very least
_LEAST_TRIPS, _WORTH_A_TRIP = 32, 48 << 20
"""Nothing overlaps the first window's reading or the last one's writing, so a short run has smaller windows."""
_SMALL_WINDOW, _FEW = 1 << 20, 64


def open_gpu_reader(alignments: Alignments, allowed_gib: float) -> "GpuReader | None":
    """None, with the reason in the log, if the CPU must parse."""
    allowed = int(allowed_gib * 2**30) - _RESERVED
    problem = None if alignments.has_cram else nvcomp_problem()
    if not problem and allowed < _LEAST_MEMORY:
        problem = f"the GPU needs {(_LEAST_MEMORY + _RESERVED) / 2**30:g} GiB for that, and is allowed {allowed_gib:g}"
    memory = 0 if problem else min(allowed, free_memory() - _RESERVED)
    if not problem and memory < _LEAST_MEMORY:
        problem = "the GPU has too little free memory"
    log.info("parsing on the %s", f"CPU: {problem}" if problem else "GPU")
    return None if problem else GpuReader(alignments, memory)


class GpuReader:
    """Any number of threads may parse at once, and they take turns at the streams.

    It takes the CPU's windows in groups, each of which goes through the stages as one window.
    """

    def __init__(self, alignments: Alignments, memory: int) -> None:
        self._alignments, self._stream_memory = alignments, memory // STREAMS >> 20 << 20
        largest = _LARGEST_DECODED if alignments.has_cram else _LARGEST_READ
        volume = min(int(self._stream_memory / _PER_BYTE / alignments.text_ratio), largest)
        self._size = WindowSize(volume, max(self._stream_memory // (_PER_POSITION * TILE), 1))
        self._cpu_size = cpu_window_size(alignments)
        self._least_volume = self._usual_read = self._expected = 0
        self._said: set[str] = set()
        self._streams = Lender(STREAMS, self._new_stream)
        self._buffers = new_buffers(sys.maxsize if alignments.has_cram else BUFFERS)

    def plan(self, windows: list[Window], needs: Collection[Product]) -> list[list[Window]]:
        """Groups that suit the GPU, and the host's work on the products that it needs."""
        tiles = min(self._size.tiles, *(product.most_tiles for product in needs))
        fitting = int(min(product.most_record_bytes for product in needs) / self._alignments.text_ratio)
        share = max(_volume(windows) // _LEAST_TRIPS, _WORTH_A_TRIP)
        self._size = WindowSize(min(self._size.volume, fitting, share), tiles)
        groups = group_windows(windows, self._size)
        largest = min(max(map(_volume, groups)), self._size.volume)
        self._usual_read = largest + largest // 8  # with its halo
        self._expected = max(map(self._memory_for, groups))
        # A trip to the GPU takes some milliseconds however small the window, and only `STREAMS` can be under way.
        if (small := sum(_volume(group) < _SMALL_WINDOW for group in groups)) > _FEW:
            log.info("parsing %s of %s windows on the CPU, which is faster for small ones", small, len(groups))
            self._least_volume = _SMALL_WINDOW
        return groups

    def places(self, group: list[Window]) -> int:
        """How many such groups to start at once."""
        is_for_host = self._alignments.has_cram or _volume(group) < self._least_volume
        return sys.maxsize if is_for_host else STREAMS + BUFFERS + _WAITING

    def parse(self, group: list[Window], settings: ParseSettings, process: Process) -> Iterator[Result | list[Window]]:
        """The group's results, whole or in parts. What is left to the CPU comes as bare groups."""
        if _volume(group) < self._least_volume:
            yield from cpu_groups(self._alignments, group, threads=1)
            return
        for part in self._regroup(group, self._size):
            outcome = self._attempt(part, settings, process)
            if isinstance(outcome, Result):
                yield outcome
            elif len(smaller := self._smaller(part, outcome)) > 1:
                for piece in smaller:
                    yield from self.parse(piece, settings, process)
            else:
                self._say(join_windows(part), str(outcome))
                yield from cpu_groups(self._alignments, part, threads=1)

    def close(self) -> None:
        for stream in self._streams.made():
            stream.release()

    def _memory_for(self, group: list[Window]) -> int:
        """More than enough as a rule, so that a small run leaves the rest to others. A stream can take more later."""
        by_bytes = _PER_BYTE * self._alignments.text_ratio * _volume(group)
        return int(by_bytes) + _PER_POSITION * (group[-1].end - group[0].start) + _LEAST_EXPECTED

    def _new_stream(self) -> CudaBackend:
        try:
            return CudaBackend(self._stream_memory, self._expected)
        except NoRoomError as error:
            raise NotForGpuError("another program has taken the GPU's memory") from error

    def _regroup(self, group: list[Window], size: WindowSize) -> list[list[Window]]:
        return group_windows((part for window in group for part in split_window(self._alignments, window, size)), size)

    def _attempt(self, group: list[Window], settings: ParseSettings, process: Process) -> Result | NotForGpuError:
        try:
            with self._room() as room:
                return self._parse(group, settings, process, room)
        except NotForGpuError as problem:
            problem.__cause__ = problem.__context__ = None  # whose frames hold the GPU's memory
            return problem.with_traceback(None)

    def _parse(self, group: list[Window], settings: ParseSettings, process: Process, room: PinnedRoom) -> Result:
        parsing, strands = Parsing(self._alignments.reference, group, settings), self._alignments.strands(settings)
        keep, numbered = parsing.keep, self._alignments.files_of(group[0].contig)
        files = [SampleFile(file, number, strands[file.path]) for file, number in numbered]
        fetched: Decoded | Compressed | None
        if self._alignments.has_cram:
            fetched = decode_ranges(files, keep.ranges, room.take)
        else:
            bams = cast(list[tuple[BamFile, int]], numbered)
            fetched = read_ranges(bams, keep.ranges, room.take)

        def load() -> Result:
            if isinstance(fetched, Compressed):
                slab, counts = find_records(backend, fetched, room.close)
            elif fetched and any(fetched.counts):
                slab, counts = upload_slabs(backend, fetched.slabs), fetched.counts
            else:
                return parsing.result(np.zeros(len(READ_COUNTS), np.int64), parsing.piler.stretch, [])
            reads, read_counts = view_on_gpu(backend, slab, keep, files, counts)
            piler = parsing.piler.on(backend)
            if len(reads.rows):
                reads, changes = piler.restore(backend, reads, keep)
                read_counts += changes
            return parsing.result(
                read_counts, piler.stretch, [piler.pile_up(backend, reads)] if len(reads.rows) else []
            )

        with self._streams.borrow() as backend, backend.working():
            return process(backend, load)

    def _smaller(self, group: list[Window], problem: NotForGpuError) -> list[list[Window]]:
        """Smaller groups, so that the CPU gets little more than the place that the GPU cannot take."""
        volume = _volume(group)
        if not isinstance(problem, NoRoomError):
            return self._regroup(group, self._size._replace(volume=max(volume // 8, self._cpu_size.volume)))
        size = self._size._replace(volume=max(volume * 2 // 3, 1))
        if self._size.volume // 2 < volume <= self._size.volume and size.volume > self._cpu_size.volume:
            self._size = size
        return self._regroup(group, size)

    def _room(self) -> PinnedRoom:
        if self._alignments.has_cram:
            return PinnedRoom(self._buffers, _DECODED_BUFFER, min(self._stream_memory // 2, _MOST_DECODED))
        return PinnedRoom(self._buffers, self._usual_read, self._stream_memory // _LEAST_GROWTH)

    def _say(self, window: Window, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            place = f"{window.contig}:{window.start + 1}-{window.end}"
            log.info("parsing %s on the CPU, and any more places where %s", place, reason)


def _volume(group: list[Window]) -> int:
    return sum(window.volume for window in group)
