"""Run batches of work on the CPU's threads or the GPU's streams. Whatever does not fit the GPU is done by the CPU."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from tapwood.hts.nvcomp import nvcomp_problem
from tapwood.runtime import cuda_backend, gpu
from tapwood.runtime.backend import CPU, Backend
from tapwood.runtime.buffers import Buffers
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import NoRoomError
from tapwood.runtime.threads import Lender, Workers

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_STREAM_BYTES = 768 << 20
"""The GPU memory that a stream needs for work of scale 1."""
_LARGEST_SCALE = 2
"""A stream takes work of up to this many times that size, if there is memory for `_ENOUGH_STREAMS` such streams.

A step lasts as long as its slowest read, so a GPU does larger batches in less time for each read.
"""
_ENOUGH_STREAMS = 3
_MOST_STREAMS = 8
"""More streams than this keep a GPU no busier."""
_RESERVED = 1 << 30
"""The GPU memory that is left for CUDA itself and the kernels' stacks, in bytes."""
_HOST_THREADS = 3
"""With a GPU, this many more threads than streams take batches, since a batch also reads or writes a file."""


class Stations(contextlib.ExitStack):
    """The back ends on which batches run. With a GPU, `resident` bytes of its memory are kept for what all share."""

    def __init__(self, compute: Compute, resident: int, earlier: "Stations | None" = None) -> None:
        """Open the stations. They take over the host's buffers from any `earlier` ones."""
        super().__init__()
        memory = _memory_for_streams(compute, resident) if compute.device == "gpu" else 0
        self.scale = _LARGEST_SCALE if memory >= _ENOUGH_STREAMS * _LARGEST_SCALE * _STREAM_BYTES else 1
        """How many times the usual size a batch may have."""
        needed = self.scale * _STREAM_BYTES
        streams = min(memory // needed, _MOST_STREAMS, compute.threads)
        self.is_gpu, self.threads = streams > 0, compute.threads
        self.callback(self._release)
        self.workers = self.enter_context(Workers(streams + _HOST_THREADS if streams else compute.threads))
        self._streams = Lender(streams, lambda: cuda_backend.CudaBackend(memory // streams >> 20 << 20, needed))
        self.home: Backend = cuda_backend.CudaBackend() if streams else CPU
        """The back end whose memory holds the shared arrays."""
        self._has_said = False
        allocate = gpu.pinned_buffer if streams else lambda size: np.empty(size, np.uint8)
        self.buffer: Callable[[int], np.ndarray] = earlier.buffer if earlier else Buffers(allocate).take
        """Return so many bytes of the host's memory that the device copies quickly."""

    def _release(self) -> None:
        for backend in (self.home, *self._streams.made()):
            backend.release()

    def run(self, task: Callable[[Backend], Outcome]) -> Outcome:
        """Return `task(backend)`, which must hold none of the device's arrays. The task may be begun twice."""
        if self.is_gpu:
            try:
                with self._streams.borrow() as backend, backend.working():
                    outcome = task(backend)
                    backend.wait()
                    return outcome
            except NoRoomError:
                if not self._has_said:
                    log.info("a batch needs more GPU memory than is allowed, so the CPU takes such batches")
                self._has_said = True
        return task(CPU)

    def map(self, task: Callable[[Backend, Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        """Yield `task(backend, item)` for each item, in order."""
        return self.workers.map(lambda item: self.run(lambda backend: task(backend, item)), items)

    def share(self, arrays: Item) -> "Shared[Item]":
        """Return the host's arrays with a copy on the device."""
        with self.home.working():
            copy = self.home.upload(arrays)
            self.home.wait()
        return Shared(copy, lambda: arrays)


class Shared(Generic[Item]):
    """Arrays that every batch reads. `for_host` gives them on the host, and is called only if a batch needs that."""

    def __init__(self, at_home: Item, for_host: Callable[[], Item]) -> None:
        self._at_home, self._for_host = at_home, for_host
        self._on_host: Item | None = None
        self._lock = threading.Lock()

    def on(self, backend: Backend) -> Item:
        if backend.is_gpu:
            return self._at_home
        with self._lock:
            if self._on_host is None:
                self._on_host = self._for_host()
            return self._on_host


def _memory_for_streams(compute: Compute, resident: int) -> int:
    """Return the bytes of the GPU's memory that the streams may have, or 0 if the CPU must work. The log says why."""
    needed, allowed = resident + _RESERVED + _STREAM_BYTES, int(compute.gpu_memory * 2**30)
    problem, free = nvcomp_problem(), gpu.free_memory()
    if not problem and needed > min(allowed, free):
        limit = f"--gpu-memory allows {compute.gpu_memory:g}" if allowed < free else f"it has {free / 2**30:.1f} free"
        problem = f"the GPU needs {needed / 2**30:.1f} GiB for this reference, and {limit}"
    if problem:
        log.warning("aligning on the CPU, since %s", problem)
    return 0 if problem else min(allowed, free) - resident - _RESERVED
