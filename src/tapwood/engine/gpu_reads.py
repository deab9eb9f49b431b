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
from tapwood.runtime.buffers import Buffers
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.errors import NoRoomError, NotForGpuError
from tapwood.runtime.gpu import free_memory, pinned_buffer
from tapwood.runtime.threads import Lender

log = logging.getLogger(__name__)

STREAMS = 3
"""This many windows may be on the GPU at once, each on its own CUDA stream."""
BUFFERS = 3
"""This many windows of a BAM may be being read, or copied to the GPU, at once."""
_WAITING = 2
"""Results are taken in order, so this many more windows may be done and waiting their turn."""

_PER_BYTE = 3.2
"""A stream needs this many bytes of memory for each inflated byte of a window's records.

Where reads compress better than the sampled ones, the first window that does not fit makes all later ones smaller.
"""
_PER_POSITION = 200
"""A stream needs this many bytes of memory for each position of a window."""
_RESERVED = 1 << 30
"""This many bytes of the GPU's memory are left for CUDA itself, the model, and the windows that the CPU parses."""
_LEAST_MEMORY = 1 << 30
"""With fewer bytes than this for all the streams together, the CPU parses instead."""
_LARGEST_READ = 256 << 20
"""A window of a BAM has at most this many compressed bytes. More would pin more host memory for no gain."""
_LARGEST_DECODED = 32 << 20
"""A window of a CRAM has at most this many compressed bytes, since each thread holds one decoded."""
_MOST_DECODED = 320 << 20
"""A window of a CRAM may never decode to more than this many bytes of records."""
_DECODED_BUFFER = 32 << 20
"""A window of a CRAM borrows pinned buffers of this many bytes, as many as its records fill."""
_LEAST_EXPECTED = 64 << 20
"""A stream is expected to need this many bytes for what does not grow with its window."""
_LEAST_GROWTH = 4
"""A stream needs at the very least this many bytes of memory for each compressed byte."""
_LEAST_TRIPS = 32
"""A short run's windows are made smaller, so that there are about this many.

The reason is that no other work overlaps the first window's reading or the last one's writing.
"""
_WORTH_A_TRIP = 48 << 20
"""A short run does not bring the limit on a window below this many compressed bytes."""
_SMALL_WINDOW = 1 << 20
"""A group of windows with fewer compressed bytes than this is parsed faster by the CPU."""
_FEW = 64
"""Small groups are left to the CPU only if the run has more than this many of them."""


def open_gpu_reader(alignments: Alignments, allowed_gib: float) -> "GpuReader | None":
    """Return a reader that may use `allowed_gib` of the GPU's memory, or None if the CPU must parse.

    The log says why.
    """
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
    """A reader parses windows on the GPU. Any number of threads may use it at once, and take turns at the streams.

    It takes the windows that were planned for the CPU in groups, each of which goes through the stages as one window.
    """

    def __init__(self, alignments: Alignments, memory: int) -> None:
        self._alignments, self._stream_memory = alignments, memory // STREAMS >> 20 << 20
        largest = _LARGEST_DECODED if alignments.has_cram else _LARGEST_READ
        volume = min(int(self._stream_memory / _PER_BYTE / alignments.text_ratio), largest)
        self._size = WindowSize(volume, max(self._stream_memory // (_PER_POSITION * TILE), 1))
        self._cpu_size = cpu_window_size(alignments)
        self._least_volume = self._usual_read = self._expected = 0
        self._said: set[str] = set()
        self._for_results = Buffers(pinned_buffer)
        self._streams = Lender(STREAMS, self._new_stream)
        self._buffers = new_buffers(sys.maxsize if alignments.has_cram else BUFFERS)

    def plan(self, windows: list[Window], needs: Collection[Product]) -> list[list[Window]]:
        """Return the windows in groups that suit the GPU's memory, and the host's work on the needed products."""
        tiles = min(self._size.tiles, *(product.most_tiles for product in needs))
        fitting = int(min(product.most_record_bytes for product in needs) / self._alignments.text_ratio)
        share = max(_volume(windows) // _LEAST_TRIPS, _WORTH_A_TRIP)
        self._size = WindowSize(min(self._size.volume, fitting, share), tiles)
        groups = group_windows(windows, self._size)
        largest = min(max(map(_volume, groups)), self._size.volume)
        self._usual_read = largest + largest // 8  # The eighth is room for the halo.
        self._expected = max(map(self._memory_for, groups))
        # A trip to the GPU takes some milliseconds however small the window, and only `STREAMS` can be under way.
        if (small := sum(_volume(group) < _SMALL_WINDOW for group in groups)) > _FEW:
            log.info("parsing %s of %s windows on the CPU, which is faster for small ones", small, len(groups))
            self._least_volume = _SMALL_WINDOW
        return groups

    def places(self, group: list[Window]) -> int:
        """Return how many groups like this one may be under way at once."""
        is_for_host = self._alignments.has_cram or _volume(group) < self._least_volume
        return sys.maxsize if is_for_host else STREAMS + BUFFERS + _WAITING

    def parse(self, group: list[Window], settings: ParseSettings, process: Process) -> Iterator[Result | list[Window]]:
        """Yield the group's results, whole or in parts. A part that is left to the CPU comes as a list of windows."""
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
        """Return the bytes that a stream should start with for a group, which as a rule are more than enough.

        A small run thus leaves the rest of the GPU's memory to other programs. A stream can take more later.
        """
        by_bytes = _PER_BYTE * self._alignments.text_ratio * _volume(group)
        return int(by_bytes) + _PER_POSITION * (group[-1].end - group[0].start) + _LEAST_EXPECTED

    def _new_stream(self) -> CudaBackend:
        try:
            return CudaBackend(self._stream_memory, self._expected, self._for_results)
        except NoRoomError as error:
            raise NotForGpuError("another program has taken the GPU's memory") from error

    def _regroup(self, group: list[Window], size: WindowSize) -> list[list[Window]]:
        return group_windows((part for window in group for part in split_window(self._alignments, window, size)), size)

    def _attempt(self, group: list[Window], settings: ParseSettings, process: Process) -> Result | NotForGpuError:
        """Parse a group on the GPU, and return its result, or else the error that says why the GPU cannot take it."""
        try:
            with self._room() as room:
                return self._parse(group, settings, process, room)
        except NotForGpuError as problem:
            problem.__cause__ = problem.__context__ = None  # Their frames would hold on to the GPU's memory.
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
                return parsing.result(backend, parsing.piler, [], np.zeros(len(READ_COUNTS), np.int64))
            reads, read_counts = view_on_gpu(backend, slab, keep, files, counts)
            piler = parsing.piler.on(backend)
            if len(reads.rows):
                reads, changes = piler.restore(backend, reads, keep)
                read_counts += changes
            return parsing.result(backend, piler, [reads] if len(reads.rows) else [], read_counts)

        with self._streams.borrow() as backend, backend.working():
            return process(backend, load)

    def _smaller(self, group: list[Window], problem: NotForGpuError) -> list[list[Window]]:
        """Split a group that failed, so that the CPU gets little more than the place that the GPU cannot take.

        If a group of about the usual size ran out of memory, later groups are made smaller too.
        """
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
        """Log that a window is left to the CPU, once for each reason."""
        if reason not in self._said:
            self._said.add(reason)
            place = f"{window.contig}:{window.start + 1}-{window.end}"
            log.info("parsing %s on the CPU, and any more places where %s", place, reason)


def _volume(group: list[Window]) -> int:
    return sum(window.volume for window in group)
