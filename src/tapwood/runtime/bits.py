"""Treat an int64 as 64 bits, with the processor's own instructions on either device. Only compiled code may call these.

Numba's uint64 would serve too, but any sum of one with an int64 silently becomes a float.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic, overload

from tapwood.runtime.jit import shared

WORD = 64
"""The number of bits in a word."""
WORD_SHIFT = 6
"""Shifting the number of a bit right by this gives the number of its word."""
_ODD_CONSTANT = 0x2545F4914F6CDD1D  # A product with it carries every bit of a word into the highest ones.


def _counter(name: str, *flags: Any) -> Callable[[int], int]:
    """Return LLVM's intrinsic of this name as a function of a word."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, name)(arguments[0], *flags)

    return cast(Callable[[int], int], intrinsic(lambda _, word: (numba.int64(numba.int64), build)))


count_ones = _counter("ctpop")
"""Return the number of a word's bits that are set."""
_trailing_zeros = _counter("cttz", ir.IntType(1)(False))


def lowest_one(word: int) -> int:
    """Return the number of a word's lowest bit that is set, or 64 if none is. Python may call this too."""
    return int(word & -word).bit_length() - 1 if word else WORD


overload(lowest_one, jit_options={"forceinline": True})(lambda word: lambda word: _trailing_zeros(word))


@intrinsic
def _shift_right(_context: Any, word: Any, bits: Any) -> Any:
    return numba.int64(numba.int64, numba.int64), lambda _, builder, __, arguments: builder.lshr(*arguments)


shift_right = cast(Callable[[int, int], int], _shift_right)
"""Shift a word right by 0 to 63 bits, and fill it with zeros."""


@shared
def funnel(low: int, high: int, bits: int) -> int:
    """Return the 64 bits that begin at bit number `bits`, from 0 to 63, of two consecutive words."""
    return shift_right(low, bits) | high << 1 << WORD - 1 - bits


@shared
def low_bits(count: int) -> int:
    """Return a word whose lowest `count` bits are set. A count over 64 sets them all, and one under 0 none."""
    return -1 if count >= WORD else (1 << max(count, 0)) - 1


@shared
def mixed(word: int) -> int:
    """Return a hash of a word, in which every bit depends on all of the word's. No two words have the same hash."""
    word = (word ^ shift_right(word, 32)) * _ODD_CONSTANT
    word = (word ^ shift_right(word, 29)) * _ODD_CONSTANT
    return word ^ shift_right(word, 32)
