"""The forest's CUDA C programs, and the constants and structs that they share with Python."""

import functools
from importlib import resources
from typing import Any

import numpy as np

from tapwood.forest import binning, draws, ensemble, growth, layout
from tapwood.runtime.gpu import MAX_BLOCK, WARP, compile_program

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
    """A kernel for the current GPU."""
    return _module(program).get_function(name)


@functools.cache
def _module(program: str) -> Any:
    return compile_program(program_source(program))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
