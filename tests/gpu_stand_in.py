"""A stand-in for the GPU on a machine without one. Its arrays are NumPy's, and zlib plays nvCOMP's part.

Each step is compiled for the CPU, but called as the GPU calls it: for one item and one member of a team at a time.
The calls go backwards, so that a step that depends on their order goes wrong.
"""

import contextlib
import ctypes
import functools
import zlib

import numpy as np

from tapwood.align import stations
from tapwood.engine import gpu_reads, pinned_room, recipe
from tapwood.hts import nvcomp
from tapwood.model.scoring import Scorer
from tapwood.runtime import cuda_backend, device, gpu
from tapwood.runtime.backend import Backend, Share, map_arrays
from tapwood.runtime.errors import NoRoomError
from tapwood.runtime.jit import kernel, wide

STEP = TEAM = None


def _thread_by_thread(count, arguments):
    for thread in range(count * TEAM - 1, -1, -1):
        STEP(Share(thread // TEAM, thread // TEAM + 1, thread % TEAM, wide(TEAM)), *arguments)


def _item_by_item(count, arguments):
    """Threads that wait for each other cannot run in turn, so only a real GPU tests how such a team shares its work."""
    for item in range(count - 1, -1, -1):
        STEP(Share(item, item + 1, wide(0), wide(1)), *arguments)


@functools.cache
def _compiled(step):
    return kernel(step.inside(_item_by_item if step.meets else _thread_by_thread))


class StandIn(Backend):
    is_gpu = True
    launches = None
    """Set to a dict, it keeps each step's last arguments."""

    def __init__(self, memory=0, _expected=None, _pinned=None):
        self.memory, self._used = memory, 0

    @contextlib.contextmanager
    def working(self):
        self._used = 0
        yield

    def empty(self, shape, dtype):
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0xA5  # as little like zeros as what a GPU's last user left
        self._used += array.nbytes
        if 0 < self.memory < self._used:
            raise NoRoomError
        return array

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0
        return array

    def upload(self, arrays):
        return map_arrays(self._copy, arrays)

    def upload_joined(self, parts):
        return self._copy(super().upload_joined(parts))

    def launch(self, step, count, *arguments):
        if count and self.launches is not None:
            self.launches[step] = arguments
        _compiled(step)(int(count), arguments)

    def _copy(self, array):
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    release = staticmethod(lambda: None)
    address = staticmethod(lambda array: array.ctypes.data)


def inflate_with_zlib(_backend, payloads):
    results = []
    for source, source_size, target, room in zip(*(column.tolist() for column in payloads), strict=True):
        assert source % 4 == 0
        text = zlib.decompress(ctypes.string_at(source, source_size), wbits=-15)
        ctypes.memmove(target, text, min(len(text), room))
        results.append((int(len(text) > room), len(text), zlib.crc32(ctypes.string_at(target, room))))
    return nvcomp.Inflated(*np.array(results).T)


def deflate_with_zlib(_backend, text, block_text, _is_kept):
    parts, stride = [text[at : at + block_text].tobytes() for at in range(0, len(text), block_text)], 2 * block_text
    streams = [zlib.compress(part, 1, wbits=-15) for part in parts]
    payloads = np.frombuffer(bytearray().join(stream.ljust(stride) for stream in streams), np.uint8)
    sizes, crcs = np.array(list(map(len, streams))), np.array(list(map(zlib.crc32, parts)), np.uint32)
    return nvcomp.Deflated(payloads, stride, np.zeros(len(parts), np.int32), sizes, crcs)


def stand_in(patch):
    """Make the engine's GPU run on the host. `patch` is like `setattr`."""
    for module in (cuda_backend, gpu_reads):
        patch(module, "CudaBackend", StandIn)
    patch(device, "gpu_problem", lambda: None)
    patch(device, "describe_device", str)
    patch(device, "capability_of", lambda _: "")
    patch(recipe, "Scorer", lambda model, _: Scorer(model, "cpu"))
    patch(pinned_room, "pinned_buffer", lambda size: np.empty(size, np.uint8))
    patch(gpu_reads, "free_memory", lambda: 1 << 36)
    patch(gpu_reads, "nvcomp_problem", lambda: None)
    patch(nvcomp, "inflate", inflate_with_zlib)
    patch(nvcomp, "deflate", deflate_with_zlib)
    patch(stations, "nvcomp_problem", lambda: None)
    patch(gpu, "free_memory", lambda: 1 << 36)
    patch(gpu, "pinned_buffer", lambda size: np.empty(size, np.uint8))
