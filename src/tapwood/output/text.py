"""Write text into a byte array from compiled code. Each function returns where the next byte goes."""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import LETTERS
from tapwood.runtime.jit import shared

TAB, NEWLINE, COLON, COMMA, DOT, SLASH = b"\t\n:,./"
_ZERO = ord("0")


class Lines(NamedTuple):
    """Lines of one contig, each about one base. Line i is `text[starts[i]:starts[i + 1]]`."""

    text: np.ndarray
    starts: np.ndarray
    positions: np.ndarray

    @classmethod
    def with_room(cls, lines: int, size: int) -> "Lines":
        return cls(np.empty(size, np.uint8), np.zeros(lines + 1, np.int64), np.empty(lines, np.int64))

    def first(self, count: int) -> "Lines":
        return Lines(self.text[: self.starts[count]], self.starts[: count + 1], self.positions[:count])


def literal(text: str) -> np.ndarray:
    """Text in the form that `put_text` takes."""
    return np.frombuffer(text.encode(), np.uint8)


_LETTERS = literal(LETTERS)


@shared
def put_byte(out: np.ndarray, at: int, byte: int) -> int:
    out[at] = byte
    return at + 1


@shared
def put_text(out: np.ndarray, at: int, text: np.ndarray) -> int:
    for i in range(len(text)):
        out[at + i] = text[i]
    return at + len(text)


@shared
def put_base(out: np.ndarray, at: int, separator: int, base: int) -> int:
    return put_byte(out, put_byte(out, at, separator), _LETTERS[base])


@shared
def put_number(out: np.ndarray, at: int, separator: int, value: int) -> int:
    """A separator, then a number that is not negative."""
    out[at] = separator
    ten, digits = np.uint64(10), 1
    rest = np.uint64(value) // ten
    while rest:
        rest, digits = rest // ten, digits + 1
    rest = np.uint64(value)
    for i in range(digits):
        out[at + digits - i] = np.uint64(_ZERO) + rest % ten
        rest //= ten
    return at + 1 + digits


@shared
def put_decimal(out: np.ndarray, at: int, separator: int, value: float, scale: int) -> int:
    """A separator, then a value rounded to 1 / `scale`, a power of ten, without trailing zeros."""
    whole, rest = divmod(int(value * scale + 0.5), scale)
    at = put_number(out, at, separator, whole)
    if rest:
        at = put_byte(out, at, DOT)
    while rest:
        digit, rest = divmod(10 * rest, scale)
        at = put_byte(out, at, _ZERO + digit)
    return at


@shared
def put_beta(out: np.ndarray, at: int, separator: int, cytosine: np.void, missing: np.ndarray) -> int:
    """β, by the one rule of every output."""
    depth = cytosine["mod"] + cytosine["unmod"]
    if depth == 0:
        return put_text(out, put_byte(out, at, separator), missing)
    return put_decimal(out, at, separator, cytosine["mod"] / depth, 10_000)
