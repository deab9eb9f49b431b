"""Write lines into a byte array from compiled code.

Each `put_` function returns where the next byte goes, and writes nothing past the array's end. So a kernel that has too
little room still learns how much it needs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.genome.bases import LETTERS
from tapwood.runtime.jit import kernel, shared, unsigned

TAB, NEWLINE, COLON, COMMA, DOT, SLASH, ZERO = b"\t\n:,./0"


class Lines(NamedTuple):
    """Lines of one contig. Line i is `text[starts[i]:starts[i + 1]]`, and is about `positions[i]` up to `ends[i]`."""

    text: np.ndarray
    starts: np.ndarray
    positions: np.ndarray
    ends: np.ndarray

    @classmethod
    def unplaced(cls, text: bytes) -> "Lines":
        """Text that no index points into."""
        return cls(np.frombuffer(text, np.uint8).copy(), np.zeros(1, np.int64), *np.zeros((2, 0), np.int64))


def format_lines(write: Callable[..., int], contig: str, most: int, usual_length: int, *arguments: Any) -> Lines:
    """Run a kernel that takes `Lines`, the contig's name and `arguments`, and returns how many lines it wrote.

    That is up to `most`. Their usual length, without the name, is only a first guess at the room that they need.
    """
    name = literal(contig)
    text = np.empty(most * (len(name) + usual_length), np.uint8)
    lines = Lines(text, np.zeros(most + 1, np.int64), np.empty(most, np.int64), np.empty(most, np.int64))
    count = write(lines, name, *arguments)
    if (size := lines.starts[count]) > len(text):
        lines = lines._replace(text=np.empty(size, np.uint8))
        write(lines, name, *arguments)
    return Lines(lines.text[:size], lines.starts[: count + 1], lines.positions[:count], lines.ends[:count])


def interleave(parts: Sequence[Lines]) -> Lines:
    """Several parts' lines in order of position. Where that is equal, an earlier part's come first."""
    text, positions, ends = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("text", "positions", "ends")
    )
    sizes, order = np.concatenate([np.diff(part.starts) for part in parts]), np.argsort(positions, kind="stable")
    merged = Lines(np.empty_like(text), np.append(0, np.cumsum(sizes[order])), positions[order], ends[order])
    _copy_lines(text, (np.cumsum(sizes) - sizes)[order], merged)
    return merged


@kernel
def _copy_lines(text: np.ndarray, starts: np.ndarray, out: Lines) -> None:
    for line in range(len(starts)):
        put_text(out.text, out.starts[line], text[starts[line] :][: out.starts[line + 1] - out.starts[line]])


def literal(text: str) -> np.ndarray:
    """Text in the form that `put_text` takes."""
    return np.frombuffer(text.encode(), np.uint8)


_LETTERS = literal(LETTERS + "*")


@shared
def end_line(lines: Lines, number: int, at: int, position: int, end: int) -> None:
    lines.starts[number + 1] = put_byte(lines.text, at, NEWLINE)
    lines.positions[number], lines.ends[number] = position, end


@shared
def put_byte(out: np.ndarray, at: int, byte: int) -> int:
    if at < len(out):
        out[unsigned(at)] = byte
    return at + 1


@shared
def put_text(out: np.ndarray, at: int, text: np.ndarray) -> int:
    if at + len(text) <= len(out):
        for i in range(len(text)):
            out[unsigned(at + i)] = text[i]
    return at + len(text)


@shared
def put_letter(out: np.ndarray, at: int, base: int) -> int:
    return put_byte(out, at, _LETTERS[base])


@shared
def put_base(out: np.ndarray, at: int, separator: int, base: int) -> int:
    return put_letter(out, put_byte(out, at, separator), base)


@shared
def put_bases(out: np.ndarray, at: int, separator: int, bases: np.ndarray) -> int:
    at = put_byte(out, at, separator)
    for base in bases:
        at = put_letter(out, at, base)
    return at


@shared
def put_number(out: np.ndarray, at: int, separator: int, value: int) -> int:
    """A separator, then a number that is not negative."""
    ten, digits = np.uint64(10), 1
    rest = np.uint64(value) // ten
    while rest:
        rest, digits = rest // ten, digits + 1
    if at + digits < len(out):
        out[unsigned(at)], rest = separator, np.uint64(value)
        for i in range(digits):
            out[unsigned(at + digits - i)] = np.uint64(ZERO) + rest % ten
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
        at = put_byte(out, at, ZERO + digit)
    return at


@shared
def put_beta(out: np.ndarray, at: int, separator: int, cytosine: np.void, missing: np.ndarray) -> int:
    """β, by the one rule of every output."""
    depth = cytosine["mod"] + cytosine["unmod"]
    if depth == 0:
        return put_text(out, put_byte(out, at, separator), missing)
    return put_decimal(out, at, separator, cytosine["mod"] / depth, 10_000)
