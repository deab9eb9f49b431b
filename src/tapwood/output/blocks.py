"""Read and write bgzipped text in bulk, and find the fields of its lines from compiled code."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tapwood.hts import bgzf
from tapwood.output.text import NEWLINE, TAB
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file, whole_file
from tapwood.runtime.jit import shared, unsigned, wide

READ_BYTES = 1 << 20

_LEVEL, _ZERO = 2, ord("0")
_HEADER, _FIRST_FIELD = re.compile(rb"(?:#.*\n)*"), re.compile(rb"[^\t\n]*")


class TextReader:
    """Yields a file's text in arrays of whole lines. It keeps no file open, so a cohort can have one a sample."""

    def __init__(self, path: Path, read_bytes: int = READ_BYTES) -> None:
        self._path, self._read_bytes = require_file(path), max(read_bytes, bgzf.MAX_BLOCK)
        self._offset, self._end, self._rest = 0, path.stat().st_size - len(bgzf.EOF_BLOCK), np.zeros(0, np.uint8)
        if np.fromfile(path, np.uint8, offset=max(self._end, 0)).tobytes() != bgzf.EOF_BLOCK:
            raise damaged(path)

    def __iter__(self) -> "TextReader":
        return self

    def __next__(self) -> np.ndarray:
        if self._offset >= self._end:
            if len(self._rest):
                raise damaged(self._path)
            raise StopIteration
        data = np.fromfile(self._path, np.uint8, self._read_bytes, offset=self._offset)
        try:
            blocks = bgzf.find_blocks(data)
            text = np.empty(len(self._rest) + blocks.inflated[-1], np.uint8)
            bgzf.inflate(data, blocks, text[len(self._rest) :])
        except bgzf.CorruptBlockError as error:
            raise damaged(self._path) from error
        if not blocks.compressed[-1]:
            raise damaged(self._path)
        text[: len(self._rest)] = self._rest
        tail = text[-bgzf.MAX_BLOCK :].tobytes()
        whole = len(text) - len(tail) + tail.rfind(b"\n") + 1 if b"\n" in tail else 0
        self._offset, self._rest = self._offset + int(blocks.compressed[-1]), text[whole:].copy()
        return text[:whole]


def damaged(path: Path) -> TapwoodError:
    return TapwoodError(f"{path}: truncated, damaged or not written by Tapwood; delete it and run again")


def compress(text: np.ndarray) -> np.ndarray:
    return bgzf.compress(text, _LEVEL)[0]


@contextlib.contextmanager
def block_writer(path: Path, header: str) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that takes what `compress` gives."""
    with whole_file(path) as partial, partial.open("wb") as file:
        file.write(compress(np.frombuffer(header.encode(), np.uint8)).data)
        yield lambda blocks: file.write(blocks.data)
        file.write(bgzf.EOF_BLOCK)


@shared
def split_line(text: np.ndarray, at: int, fields: np.ndarray) -> tuple[int, int]:
    """Note where the line's first fields start. Returns the number of its fields, and where the next line starts.

    Field i ends one byte before `fields[i + 1]`. The text must end with a line break.
    """
    count, fields[0] = 1, at
    while True:
        byte = text[unsigned(at)]
        at += 1
        if (byte == TAB) | (byte == NEWLINE):
            fields[unsigned(min(count, len(fields) - 1))] = at
            if byte == NEWLINE:
                return count, at
            count += 1


@shared
def number_at(text: np.ndarray, fields: np.ndarray, column: int) -> int:
    """A field's value, or -1 if it is not a whole number that 32 bits can hold."""
    value = 0
    for at in range(fields[column], fields[column + 1] - 1):
        digit = wide(text[unsigned(at)]) - _ZERO
        value = 10 * value + digit
        if not 0 <= digit <= 9 or value >= 1 << 31:
            return -1
    return value


@shared
def same_contig(text: np.ndarray, fields: np.ndarray, name: np.ndarray) -> bool:
    """Whether the line's first field is `name`."""
    same = fields[1] - 1 - fields[0] == len(name)
    for i in range(len(name) if same else 0):
        same &= text[fields[0] + i] == name[i]
    return bool(same)


def by_contig(
    path: Path, text: np.ndarray, parse: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, int]]
) -> list[tuple[str, np.ndarray]]:
    """Rows for each run of lines of one contig, header lines left out.

    `parse` takes text and a contig's name. It returns the rows of the first lines that are sound and of that contig,
    and the bytes that they take.
    """
    found, lines = [], text.data
    at = _span(_HEADER, lines, 0)
    while at < len(text):
        name = bytes(lines[at : _span(_FIRST_FIELD, lines, at)])
        rows, size = parse(text[at:], np.frombuffer(name, np.uint8))
        if not size:
            raise damaged(path)
        found.append((name.decode(errors="replace"), rows))
        at += size
    return found


def _span(pattern: re.Pattern[bytes], lines: memoryview, at: int) -> int:
    match = pattern.match(lines, at)
    return match.end() if match else at
