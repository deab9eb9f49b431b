"""What the speed benchmark measures with: a process's time and memory, the GPU's memory, and a file's floors."""

import contextlib
import ctypes
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import deflate
import numba
import numpy as np

from tapwood.engine.windows import WindowSize, group_windows, plan_windows
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.hts import bgzf, bgzf_device
from tapwood.hts.htslib import pointer_from
from tapwood.hts.index import read_bam_index
from tapwood.hts.raw_records import END_OF_RANGE, next_record
from tapwood.reads.alignments import Alignments
from tapwood.reads.cram import OpenCram
from tapwood.reads.records import Tags
from tapwood.reads.records_gpu import read_ranges
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.gpu import pinned_buffer
from tapwood.runtime.threads import Lender, ordered_map

_INFLATE_TILES, _READ_BYTES, _CHECKED_BLOCKS, _STREAMS = 16, 64 << 20, 256, 8

# A forked child inherits its parent's peak memory, so a small interpreter stands between this script and a run.
_MEASURE = "import os, sys; _, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0);" + (
    "print(usage.ru_maxrss); sys.exit(status != 0)"
)


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    messages: str


def run(command: list[object], **environment: str) -> Usage:
    began = time.perf_counter()
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(measured, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return Usage(time.perf_counter() - began, 1024 * int(done.stdout.split()[-1]), done.stderr)


@contextlib.contextmanager
def gpu_memory(watch: bool) -> Iterator[list[int]]:
    """On exit, the list holds the most bytes that the GPU had in use beyond the first of five samples a second."""
    peaks: list[int] = []
    if not watch:
        yield peaks
        return
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", "0", "-lms", "200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield peaks
        finally:
            watcher.terminate()
        before, *during = map(int, watcher.communicate()[0].split())
        peaks.append(max(during, default=before) - before << 20)


def forget(path: Path) -> None:
    """Drop a file from the page cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reading_seconds(path: Path, threads: int) -> float:
    """Read a file into reused buffers, and do nothing else."""
    size = path.stat().st_size
    return _time_parts(path, [*range(0, size, _READ_BYTES), size], threads, 0, lambda *_: None)


def inflating_seconds(path: Path, lengths: list[int], threads: int) -> float:
    """Read a BAM, inflate it and check its CRCs into reused buffers, with no start-up and nothing else."""
    tiles = read_bam_index(Path(f"{path}.bai"), lengths).values()
    starts = [first >> bgzf.OFFSET_BITS for contig in tiles for first in contig.first[::_INFLATE_TILES].tolist()]
    edges = sorted({0, *starts, path.stat().st_size})
    return _time_parts(path, edges, threads, 12, lambda data, out: bgzf.inflate(data, bgzf.find_blocks(data), out))


def gpu_inflating_seconds(path: Path, fasta: Path) -> float:
    """Read a BAM, and inflate it and check its CRCs on the GPU, with no start-up and nothing else."""
    alignments = Alignments([path], Reference(fasta))
    windows = plan_windows(alignments, Regions.whole(alignments.reference.lengths))
    streams = Lender(_STREAMS, lambda: (CudaBackend(), pinned_buffer(2 * _READ_BYTES)))

    def inflate(group: list[Window]) -> None:
        files: Any = alignments.files_of(group[0].contig)
        with streams.borrow() as (backend, room), backend.working():
            if read := read_ranges(files, np.array([[group[0].start, group[-1].end]]), lambda size: room[:size]):
                bgzf_device.inflate(backend, read.raw, read.blocks)

    groups = group_windows(windows, WindowSize(_READ_BYTES, sys.maxsize))
    list(ordered_map(inflate, groups[: 2 * _STREAMS], _STREAMS))
    began = time.perf_counter()
    list(ordered_map(inflate, groups, _STREAMS))
    seconds = time.perf_counter() - began
    for backend, _ in streams.made():
        backend.release()
    return seconds


def decoding_seconds(path: Path, fasta: Path, threads: int) -> float:
    """Have htslib decode the fields that a call needs from a CRAM, in four long ranges a thread, and drop them."""
    alignments = Alignments([path], Reference(fasta))
    windows = plan_windows(alignments, Regions.whole(alignments.reference.lengths))
    size = WindowSize(sum(window.volume for window in windows) // (4 * threads), sys.maxsize)

    def decode(group: list[Window]) -> None:
        ((file, contig),) = alignments.files_of(group[0].contig)
        handle = OpenCram(path, file.index_path, alignments.reference, Tags.NONE)
        span = ctypes.c_int64(group[0].start), ctypes.c_int64(group[-1].end)
        iterator = pointer_from("sam_itr_queryi", handle.index, contig, *span)
        if _drop_records(*(pointer.value or 0 for pointer in (handle.file, iterator, handle.record))) != END_OF_RANGE:
            raise SystemExit(f"{path} could not be decoded")

    decode(windows[:1])
    began = time.perf_counter()
    list(ordered_map(decode, group_windows(windows, size), threads))
    return time.perf_counter() - began


@numba.njit(nogil=True)
def _drop_records(file: int, iterator: int, record: int) -> int:
    status = 0
    while status >= 0:
        status = next_record(0, iterator, record, file)
    return status


def checksum(path: Path, threads: int) -> int:
    """The CRC of a bgzipped table's text, but for its header."""
    data = np.fromfile(path, np.uint8)
    blocks, crc = bgzf.find_blocks(data), None

    def inflate(first: int) -> bytearray:
        starts, ends = (side[first : first + _CHECKED_BLOCKS + 1] for side in blocks)
        text = bytearray(int(ends[-1] - ends[0]))
        bgzf.inflate(data, bgzf.Blocks(starts, ends - ends[0]), np.frombuffer(text, np.uint8))
        return text

    for text in ordered_map(inflate, range(0, len(blocks.inflated) - 1, _CHECKED_BLOCKS), threads):
        crc = deflate.crc32(text[text.index(b"\n", text.rindex(b"#")) :]) if crc is None else deflate.crc32(text, crc)
    return crc or 0


def _time_parts(
    path: Path, edges: list[int], threads: int, growth: int, work: Callable[[np.ndarray, np.ndarray], None]
) -> float:
    room = max(np.diff(edges))
    buffers = [(np.ones(room, np.uint8), np.ones(growth * room, np.uint8)) for _ in range(threads)]

    def take(span: tuple[int, int]) -> None:
        raw, out = pair = buffers.pop()
        with path.open("rb", buffering=0) as file:
            file.seek(span[0])
            work(raw[: file.readinto(raw[: span[1] - span[0]].data)], out)
        buffers.append(pair)

    work(*(buffer[:0] for buffer in buffers[0]))  # which loads the kernels
    began = time.perf_counter()
    list(ordered_map(take, itertools.pairwise(edges), threads))
    return time.perf_counter() - began
