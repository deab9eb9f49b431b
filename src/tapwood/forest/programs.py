"""The forest's CUDA C programs, and the constants and structs that they share with Python."""

import functools
from importlib import resources
from typing import Any, NamedTuple, Self

import numpy as np

from tapwood.forest import binning, draws, ensemble, growth, impurity, layout, lines, targets
from tapwood.runtime.gpu import MAX_BLOCK, WARP, compile_program

_CONSTANTS = {
    binning: "BINS MISSING_BIN SEARCH_STEPS",
    draws: "ROWS_KEY ROOT_KEY LEFT_KEY RIGHT_KEY FEATURES_KEY FEISTEL_ROUNDS",
    ensemble: "LEAF LEAF_SCALE DIGITS DIGIT_BITS MIDDLE ABOVE_ALL",
    growth: "LABEL_MASK DRAWS_SHIFT ROW_SHIFT NO_CUT",
    impurity: "LOG_OF_TWO LAST_ODD",
    layout: "LINK_SHIFT NARROW_LINK_BITS WIDE_LINK_BITS TREES_IN_FLIGHT HAS_NAN HAS_INFINITY",
    lines: "SWITCH_TIME",
    targets: "CLASSES MEANS MEDIANS MAX_DRAWS BUCKETS TOP_VALUE",
}
"""The constants of each Python module that every program's source defines under the same names."""
_TYPES = {"u8": "unsigned char", "u16": "unsigned short", "u32": "unsigned int"}
"""The short names for integer types that every program's source defines."""
_TYPES |= {"u64": "unsigned long long", "i64": "long long"}
_SLOTS = 8
"""The most features that are counted in one pass over a node's samples, with the histograms in shared memory."""
_SPILLED_SLOTS = 4
"""The number of features in a pass when the histograms do not fit in shared memory."""
_SHARED_BYTES = 46 << 10
"""The shared memory for histograms, out of the 48 KiB that any GPU gives a block without being asked."""


class Program(NamedTuple):
    """A CUDA C program: the stems of its `.cu` files, separated by spaces, and the definitions that precede them."""

    files: str
    definitions: str = ""

    @classmethod
    def to_grow(cls, form: growth.Form) -> Self:
        slots = _shared_slots(form)
        constants = {name.upper(): int(value) for name, value in form._asdict().items()}
        constants |= {"CHANNELS": form.n_channels, "SLOTS": slots or _SPILLED_SLOTS, "IN_SHARED": int(slots > 0)}
        types = {"Cell": "int" if form.cell == np.int32 else "i64", "Value": "float" if form.per_node else "u8"}
        return cls("floats binning draws block impurity survey split grow", _define(constants, types))

    @classmethod
    def to_vote(cls, n_outputs: int) -> Self:
        return cls("floats binning raw_node vote", _define({"OUTPUTS": layout.outputs_at_once(n_outputs)}, {}))

    @classmethod
    def to_explain(cls) -> Self:
        return cls("floats raw_node explain")

    def source(self) -> str:
        """Return the program's whole source. It includes no header, so compiling it needs no CUDA toolkit."""
        constants = {name: getattr(module, name) for module, names in _CONSTANTS.items() for name in names.split()}
        parts = [_define(constants | {"WARP": WARP, "MAX_BLOCK": MAX_BLOCK}, _TYPES), self.definitions]
        for name in (f"{stem}.cu" for stem in self.files.split()):
            parts += [f'#line 1 "{name}"', resources.files("tapwood.forest").joinpath(name).read_text(encoding="utf-8")]
        return "\n".join(parts)

    def kernel(self, name: str) -> Any:
        """Return the kernel of this name for the current GPU. The program is compiled on first use."""
        return _module(self).get_function(name)


@functools.cache
def _module(program: Program) -> Any:
    return compile_program(program.source())


def _define(constants: dict[str, Any], types: dict[str, str]) -> str:
    lines = [f"using {name} = {meaning};" for name, meaning in types.items()]
    lines += [
        f"[[maybe_unused]] constexpr auto {name} = {np.array(value).item()};" for name, value in constants.items()
    ]
    return "\n".join(lines)


def histogram_cells(form: growth.Form) -> int:
    """Return the histogram cells that a block needs in the GPU's global memory to grow a node.

    That is 0, unless not even one feature's histogram fits in shared memory.
    """
    return 0 if _shared_slots(form) else _SPILLED_SLOTS * _slot_cells(form)


def _slot_cells(form: growth.Form) -> int:
    return form.n_channels * (binning.BINS + 1)


def _shared_slots(form: growth.Form) -> int:
    """Return how many features fit in shared memory at once. Each needs a histogram, and a list of its filled bins."""
    return min(_SHARED_BYTES // (_slot_cells(form) * form.cell().nbytes + binning.BINS), _SLOTS)


def struct(pointer_fields: str, int_fields: str, double_fields: str = "") -> np.dtype:
    """Return the dtype of a C struct of pointers, then doubles, and then an even number of ints.

    Each argument lists the names of fields, separated by spaces.
    """
    kinds = {pointer_fields: np.uint64, double_fields: np.float64, int_fields: np.int32}
    return np.dtype([(name, dtype) for names, dtype in kinds.items() for name in names.split()])


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
