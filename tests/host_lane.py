"""A stand-in for `card.Lane` on a machine without a card. Its arrays are NumPy's, and zlib plays nvCOMP's part.

Kernels run in Numba's CUDA simulator if that is on, and are otherwise compiled for the CPU, as a grid of one thread.
"""

import contextlib
import ctypes
import functools
import types
import zlib

import numba
import numpy as np

from tapwood.features import gpu as features_gpu
from tapwood.hts import nvcomp
from tapwood.pipeline import on_card
from tapwood.runtime import cuda as card
from tapwood.runtime import jit

_ONE_THREAD = types.ModuleType("one_thread")
_ONE_THREAD.grid, _ONE_THREAD.gridsize = numba.njit(lambda _: 0), numba.njit(lambda _: 1)
_ONE_THREAD.atomic = types.ModuleType("atomic")


@numba.njit(_nrt=False)
def _add(array, index, value):
    array[index] += value


_ONE_THREAD.atomic.add = _add


class HostLane:
    launches = None
    """Set to a dict, it keeps each kernel's last arguments."""

    def __init__(self, memory=0):
        self.memory, self._used = memory, 0

    @contextlib.contextmanager
    def working(self):
        self._used = 0
        yield

    def empty(self, shape, dtype):
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0xA5  # as little like zeros as a card's leavings
        self._used += array.nbytes
        if 0 < self.memory < self._used:
            raise card.NoRoomError
        return array

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0
        return array

    def upload(self, array):
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def launch(self, kernel, threads, *arguments):
        if not threads:
            return
        if self.launches is not None:
            self.launches[kernel] = arguments
        if numba.config.ENABLE_CUDASIM:  # as defaults, the arrays escape a wrapper that cannot copy a record
            card.cuda.jit(types.FunctionType(kernel.fn.__code__, kernel.fn.__globals__, argdefs=arguments))[1, 3]()
        else:
            _for_the_cpu(kernel)(*arguments)

    download = staticmethod(np.copy)
    as_table = staticmethod(lambda rows, dtype: rows.view(dtype).reshape(len(rows), -1))
    address = staticmethod(lambda array: array.ctypes.data)
    wait = staticmethod(lambda: None)


@functools.cache
def _for_the_cpu(kernel):
    function = kernel.py_func
    twin = types.FunctionType(function.__code__, function.__globals__ | {"cuda": _ONE_THREAD})
    twin.__qualname__ = twin.__name__ = f"{function.__name__}_on_host"
    return jit.kernel(twin)


def inflate_with_zlib(_lane, streams):
    results = []
    for source, source_size, target, room in zip(*(column.tolist() for column in streams), strict=True):
        assert source % 4 == 0
        text = zlib.decompress(ctypes.string_at(source, source_size), wbits=-15)
        ctypes.memmove(target, text, min(len(text), room))
        results.append((int(len(text) > room), len(text), zlib.crc32(ctypes.string_at(target, room))))
    return nvcomp.Inflated(*np.array(results).T)


def stand_in(patch):
    """Make the GPU's features and parser run on the host. `patch` is like `setattr`."""
    for module in (card, features_gpu, on_card):
        patch(module, "Lane", HostLane)
    patch(on_card, "pinned_bytes", lambda size: np.empty(size, np.uint8))
    patch(nvcomp, "inflate", inflate_with_zlib)
