"""Write lines into a byte array from compiled code.

Each `put_` function returns where the next byte goes, and writes nothing past the array's end. So a kernel that has too
little room still learns how much it needs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tapwood.genome.bases import LETTERS
from tapwood.runtime.jit import kernel, shared, unsigned

TAB = ord("\t")
NEWLINE = ord("\n")
COLON = ord(":")
COMMA = ord(",")
DOT = ord(".")
SLASH = ord("/")
ZERO = ord("0")


class Lines(NamedTuple):
    """This holds lines of one contig, with the range that an index files each under.

    Line i is `text[starts[i]:starts[i + 1]]`, and covers the 0-based positions from `positions[i]` up to `ends[i]`.
    """

    text: np.ndarray
    starts: np.ndarray
    positions: np.ndarray
    ends: np.ndarray

    @classmethod
    def unplaced(cls, text: bytes) -> "Lines":
        """Wrap text that no index points into, such as a header."""
        return cls(np.frombuffer(text, np.uint8).copy(), np.zeros(1, np.int64), *np.zeros((2, 0), np.int64))

    @classmethod
    def of(cls, texts: Sequence[bytes], positions: np.ndarray, ends: np.ndarray) -> "Lines":
        """Join lines that are few enough for Python to have formatted. Each must end in a line break."""
        text, starts = np.frombuffer(bytearray().join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
        return cls(text, starts, positions.astype(np.int64), ends.astype(np.int64))


def format_lines(write: Callable[..., int], contig: str, most: int, usual_length: int, *arguments: Any) -> Lines:
    """Return the lines that the kernel `write` makes.

    The kernel takes `Lines`, the contig's name and `arguments`, and returns how many lines it wrote, which is up to
    `most`. `usual_length` is a line's bytes without the name. It is only a first guess: if the text does not fit, the
    kernel is run again with enough room.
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
    """Merge several parts' lines in order of position. Where positions are equal, an earlier part's come first."""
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
    """Return text as the array of bytes that `put_text` takes."""
    return np.frombuffer(text.encode(), np.uint8)


_LETTERS = literal(LETTERS + "*")


@shared
def end_line(lines: Lines, number: int, at: int, position: int, end: int) -> None:
    """End line `number` at offset `at`, and note that it covers the positions from `position` up to `end`."""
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
    """Write the letter of a base's code."""
    return put_byte(out, at, _LETTERS[base])


@shared
def put_base(out: np.ndarray, at: int, separator: int, base: int) -> int:
    """Write a separator, and then the letter of a base's code."""
    return put_letter(out, put_byte(out, at, separator), base)


@shared
def put_bases(out: np.ndarray, at: int, separator: int, bases: np.ndarray) -> int:
    at = put_byte(out, at, separator)
    for base in bases:
        at = put_letter(out, at, base)
    return at


@shared
def put_number(out: np.ndarray, at: int, separator: int, value: int) -> int:
    """Write a separator, and then a whole number, which must not be negative."""
    return put_count(out, put_byte(out, at, separator), value)


@shared
def put_count(out: np.ndarray, at: int, value: int) -> int:
    """Write a whole number, which must not be negative."""
    ten, digits = np.uint64(10), 1
    rest = np.uint64(value) // ten
    while rest:
        rest, digits = rest // ten, digits + 1
    if at + digits <= len(out):
        rest = np.uint64(value)
        for i in range(digits):
            out[unsigned(at + digits - 1 - i)] = np.uint64(ZERO) + rest % ten
            rest //= ten
    return at + digits


@shared
def put_decimal(out: np.ndarray, at: int, separator: int, value: float, scale: int) -> int:
    """Write a separator, and then a value rounded to 1 / `scale`, without trailing zeros. `scale` is a power of ten."""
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
    """Write a separator, and then a cytosine's β to four decimals, or `missing` if it has no counts.

    Every output writes a cytosine's β by this one rule.
    """
    depth = cytosine["mod"] + cytosine["unmod"]
    if depth == 0:
        return put_text(out, put_byte(out, at, separator), missing)
    return put_decimal(out, at, separator, cytosine["mod"] / depth, 10_000)
