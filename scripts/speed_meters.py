"""What the speed benchmark measures with: a process's time and memory, the GPU's memory, and a file's floors."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.hts import bgzf
from tapwood.hts.index import read_bam_index
from tapwood.runtime.threads import ordered_map

_INFLATE_TILES, _READ_BYTES = 16, 64 << 20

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
    """On exit, the list holds the most bytes that the GPU had in use, sampled five times a second."""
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
        peaks.append(max(map(int, watcher.communicate()[0].split()), default=0) << 20)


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
