"""Compile the `.cu` files with NVRTC, and what else the GPU's trainer, voter and explainer share."""

import contextlib
import functools
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from tapwood.forest import binning, draws, ensemble, growth, layout
from tapwood.runtime.errors import TapwoodError

WARP = 32
MAX_BLOCK = 1024
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")  # a fused multiply-add would round unlike the CPU
PROGRAMS = {
    "grow": ("binning.cu", "draws.cu", "grow.cu"),
    "vote": ("binning.cu", "vote.cu"),
    "explain": ("explain.cu",),
}

_CONSTANTS = {
    binning: ("BINS", "SEARCH_STEPS"),
    draws: ("ROWS_KEY", "ROOT_KEY", "LEFT_KEY", "RIGHT_KEY", "FEATURES_KEY", "FEISTEL_ROUNDS"),
    ensemble: ("LEAF",),
    growth: ("LABEL_MASK", "WEIGHT_SHIFT", "MAX_WEIGHT", "ROW_SHIFT"),
    layout: ("LINK_SHIFT", "NARROW_LINK_BITS", "WIDE_LINK_BITS", "TREES_IN_FLIGHT"),
}


def program_source(program: str) -> str:
    """A program's files, after the constants that it shares with Python. It includes no header, so needs no toolkit."""
    constants = {name: getattr(module, name) for module, names in _CONSTANTS.items() for name in names}
    constants |= {"WARP": WARP, "MAX_BLOCK": MAX_BLOCK}
    parts = [f"[[maybe_unused]] constexpr int {name} = {value};" for name, value in constants.items()]
    for name in PROGRAMS[program]:
        parts += [f'#line 1 "{name}"', resources.files("tapwood.forest").joinpath(name).read_text(encoding="utf-8")]
    return "\n".join(parts)


def struct(wide_fields: str, int_fields: str) -> np.dtype:
    """The layout of a C struct of 64-bit fields, such as pointers, and then an even number of ints."""
    wide = [(name, np.uint64) for name in wide_fields.split()]
    return np.dtype([*wide, *((name, np.int32) for name in int_fields.split())])


def load_kernel(program: str, name: str) -> Any:
    """A kernel for the current card."""
    return _module(program).get_function(name)


@functools.cache
def _module(program: str) -> Any:
    import cupy

    return cupy.RawModule(code=program_source(program), options=COMPILER_OPTIONS)


@contextlib.contextmanager
def enough_memory(task: str, cure: str) -> Iterator[None]:
    """Turn CuPy's failure to allocate into an error that says what to do."""
    import cupy

    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise TapwoodError(f"the GPU has too little free memory to {task}; {cure}, or use device cpu") from error


def free_memory() -> int:
    """The bytes that CuPy can still allocate on the current card."""
    import cupy

    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
