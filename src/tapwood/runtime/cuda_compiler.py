"""Compile a step for the GPU with Numba-CUDA. This module is imported only when the cache lacks a kernel.

It holds the one use of Numba-CUDA's internals, which is why pyproject.toml allows only one series. `compile_ptx` takes
a compute capability, but asks the driver for it again for each function that the kernel calls, and no option stops
that. So `assemble` answers in the driver's place while it compiles.
"""

import importlib
import types
from typing import Any

import numba
import numpy as np
from cuda import core
from numba.extending import overload

from tapwood.runtime.backend import Share, Step, add_to, meet
from tapwood.runtime.device import numba_cuda
from tapwood.runtime.jit import unsigned, wide
from tapwood.runtime.prefetch import prefetch_byte

cuda = numba_cuda()
_dispatcher: Any = importlib.import_module("numba.cuda.dispatcher")

STEP: Any = None
TEAM = 1


def over_the_grid(order: np.ndarray, count: int, arguments: tuple[Any, ...]) -> None:
    """Run the step as a kernel, in which `TEAM` consecutive threads take each of `count` items.

    The items come as `order` lists them, unless that is empty.
    """
    thread = wide(cuda.grid(1))
    if thread < count * TEAM:
        item = wide(order[unsigned(thread // TEAM)]) if len(order) else thread // TEAM
        STEP(Share(item, item + 1, thread % TEAM, wide(TEAM)), *arguments)


def _add_atomically(array: np.ndarray, index: Any, value: int) -> None:
    cuda.atomic.add(array, index, value)


def _meet_in_block() -> None:
    cuda.syncthreads()


overload(add_to, target="cuda", strict=False)(lambda *_: _add_atomically)
overload(prefetch_byte, target="cuda", strict=False)(lambda *_: prefetch_byte)
overload(meet, target="cuda", strict=False)(lambda: _meet_in_block)


def assemble(step: Step, signature: tuple[Any, ...], capability: str) -> str:
    """Return a step's PTX for a compute capability such as "90".

    No driver is needed, so the processes that help to compile take none of the GPU's memory.
    """
    gpu = types.SimpleNamespace(compute_capability=divmod(int(capability), 10))
    ask_driver, _dispatcher.get_current_device = _dispatcher.get_current_device, lambda: gpu
    try:
        kernel, order = step.inside(over_the_grid), numba.uint32[::1]
        return str(cuda.compile_ptx(kernel, (order, *signature), cc=gpu.compute_capability)[0])
    finally:
        _dispatcher.get_current_device = ask_driver


def compile_step(step: Step, signature: tuple[Any, ...], capability: str) -> bytes:
    """Return the kernel's name, a line break, and its machine code as a cubin."""
    ptx = assemble(step, signature, capability)
    code = core.Program(ptx, "ptx", core.ProgramOptions(arch=f"sm_{capability}")).compile("cubin").code
    return ptx.partition(".entry ")[2].partition("(")[0].encode() + b"\n" + bytes(code)
