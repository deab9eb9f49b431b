"""All use of the GPU goes through here: its streams, its memory, its compiler for CUDA C, and its failures.

It needs only CuPy. `cuda_backend` makes a stream run the stages' steps.
"""

import atexit
import contextlib
import functools
import logging
import mmap
import os
import signal
import time
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tapwood.runtime.errors import NoRoomError, TapwoodError

log = logging.getLogger(__name__)

WARP = 32  # CUDA runs this many threads in lockstep.
MAX_BLOCK = 1024  # CUDA allows at most this many threads in a block.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")  # A fused multiply-add would round unlike the CPU.

_POLL = 0.0005  # A wait with a deadline sleeps this many seconds between checks, since CUDA has no timed wait.
_GRACE = 30  # A run whose GPU is stuck has this many seconds to report that, before a signal ends it.
_CUDA_PACKAGES = ("cupy", "cuda.", "numba.cuda.cudadrv")
_NO_ROOM_TO_SORT = "std::bad_alloc"  # CuPy raises this error of Thrust's as a plain MemoryError.


class Stream:
    """A stream is one thread's queue of work on the GPU, with a memory pool of its own. Only its waits block."""

    def __init__(self, memory: int = 0, expected: int | None = None) -> None:
        """Limit the pool to `memory` bytes, unless that is 0, and reserve them, or only the `expected` bytes."""
        import cupy

        self._cupy, self.memory = cupy, memory
        self.queue = cupy.cuda.Stream(non_blocking=True)
        self._done = cupy.cuda.Event(block=True, disable_timing=True)  # A thread that waits for it frees its core.
        self._pool = cupy.cuda.MemoryPool()
        self._stuck = ""
        if memory:
            self._pool.set_limit(memory)
            with self.working():
                # The block returns to the pool at once, and later arrays are cut from it.
                self._pool.malloc(min(expected or memory, memory))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Make CuPy use this stream and its memory pool inside the block, and explain any failure there."""
        if self._stuck:
            raise gpu_fault(self._stuck)
        with explaining_failures("run the stages"):
            try:
                with self.queue, self._cupy.cuda.using_allocator(self._pool.malloc):
                    yield
            except MemoryError as error:
                if self.memory:
                    raise NoRoomError from error
                raise

    def release(self) -> None:
        """Give the GPU its memory back now, and not when the garbage collector gets to it."""
        self._pool.free_all_blocks()

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy of `size` bytes between two addresses, each of which may be on the host or the GPU."""
        if size:
            runtime = self._cupy.cuda.runtime
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.queue.ptr)

    def clear(self, address: int, size: int) -> None:
        if size:
            self._cupy.cuda.runtime.memsetAsync(address, 0, size, self.queue.ptr)

    def wait(self) -> None:
        self._done.record(self.queue)
        self._done.synchronize()

    def wait_at_most(self, seconds: float) -> None:
        """Wait for queued work that may never end, and raise if it takes over `seconds`.

        Only the end of the process can stop such work, so the stream is unusable afterwards.
        """
        self._done.record(self.queue)
        deadline = time.monotonic() + seconds
        while not self._done.done:
            if time.monotonic() > deadline:
                self._stuck = f"a step did not end within {seconds:g} s"
                # Freeing the memory would wait for that work, so the stream is kept alive, and teardown is skipped.
                atexit.register(lambda _: os._exit(1), self)
                log.warning("the GPU is stuck; if that holds up other threads, a signal ends this run in %d s", _GRACE)
                signal.alarm(_GRACE)
                raise gpu_fault(self._stuck)
            time.sleep(_POLL)


class GpuLimits(NamedTuple):
    processors: int
    shared_bytes: int
    """One block can have at most this much shared memory."""
    paired_bytes: int
    """Each of two full blocks on one multiprocessor can have this much. It is 0 if two cannot run at once."""
    reads_host_memory: bool
    """This is true if host and device share memory, so that a kernel can read an ordinary array where it lies."""


@functools.cache
def describe_gpu(device_id: int) -> GpuLimits:
    import cupy

    has = cupy.cuda.Device(device_id).attributes
    coherent = has.get("Integrated") or has.get("PageableMemoryAccessUsesHostPageTables")
    shares_memory = bool(coherent and has.get("PageableMemoryAccess"))
    most = has["MaxSharedMemoryPerBlockOptin"]
    reserved = has["MaxSharedMemoryPerMultiprocessor"] - most  # The driver keeps this much for each block.
    paired = (most - reserved) // 2 if has["MaxThreadsPerMultiProcessor"] >= 2 * MAX_BLOCK else 0
    return GpuLimits(has["MultiProcessorCount"], most, paired, shares_memory)


def free_memory() -> int:
    """Return the bytes that CuPy can still allocate on the current GPU."""
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def pinned_bytes(size: int) -> np.ndarray:
    """Return `size` bytes of pinned host memory, which the GPU copies at full speed. They are slow to allocate."""
    import cupy

    with explaining_failures("pin a buffer"):
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0), np.uint8, size)


def pinned_buffer(size: int) -> np.ndarray:
    """Return `size` bytes of pinned host memory for large copies.

    Huge pages make it twice as fast to allocate as `pinned_bytes`, and most of that time holds up no other thread.
    """
    import cupy

    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # Linux may have been built without huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    buffer = np.frombuffer(memory, np.uint8)
    buffer[:: mmap.PAGESIZE] = 0
    with explaining_failures("pin a buffer"):
        cupy.cuda.runtime.hostRegister(buffer.ctypes.data, size, 0)
    weakref.finalize(buffer, _unpin, buffer.ctypes.data).atexit = False
    return buffer


def _unpin(address: int) -> None:
    import cupy

    with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):  # It fails after a fault, which was reported.
        cupy.cuda.runtime.hostUnregister(address)


def compile_program(source: str) -> Any:
    """Return a CuPy module of CUDA C source, which NVRTC compiles. CuPy caches the result on disk."""
    import cupy

    return cupy.RawModule(code=source, options=COMPILER_OPTIONS)


@contextlib.contextmanager
def explaining_failures(task: str, cure: str = "free some") -> Iterator[None]:
    """Turn a lack of GPU memory, and any other failure of CUDA's, into an error that says what to do."""
    try:
        yield
    except Exception as error:
        if not (type(error).__module__.startswith(_CUDA_PACKAGES) or error.args == (_NO_ROOM_TO_SORT,)):
            raise
        if isinstance(error, MemoryError):
            raise TapwoodError(f"the GPU has too little free memory to {task}; {cure}, or use device cpu") from error
        raise gpu_fault(" ".join(str(error).split())[:160]) from error


def gpu_fault(cause: str) -> TapwoodError:
    return TapwoodError(
        f"the GPU failed ({cause}); run again with device cpu, which also finds any damage in the input"
    )
