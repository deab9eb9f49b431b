"""Read a lane's FASTQ files in batches of whole fragments, and say what is wrong with a faulty one."""

import codecs
import contextlib
import itertools
import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rapidgzip
from xopen import xopen

from tapwood.hts.bgzf import EOF_BLOCK, HEADER_SIZE, is_bgzf
from tapwood.output.text import NEWLINE
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file
from tapwood.runtime.jit import kernel

LINES = 4
"""The number of lines in a FASTQ record."""
FIRST_FRAGMENTS = 4096
"""A lane's first batch has this many fragments whatever the size of the others, since the aligner learns from it."""
_FIRST_BYTES = 4 << 20
"""The room for each file's part of the first batch. No batch has less, so no read may be longer than this."""
_PIECE = 1 << 20
"""A file is read in pieces of this many bytes, whose lines are counted while they are in the cache."""
_GZIP_MAGIC = b"\x1f\x8b\x08"
_TAIL = 300
"""So many of a gzip file's last bytes hold any member's header, with the name of a file in it."""
_PADDING = bytes(5)
"""The least padding that rapidgzip takes for damage."""
_TAB, _RETURN, _SPACE = b"\t\r "


class BatchSize(NamedTuple):
    """The most that a batch holds."""

    text_bytes: int
    reads: int


class TextBatch(NamedTuple):
    """The text of some `fragments` from each of a lane's files, beginning with its fragment number `first`."""

    first: int
    fragments: int
    texts: list[np.ndarray]


class _Fastq(contextlib.ExitStack):
    """One open file, and the text that was read from it but not yet taken."""

    def __init__(self, path: Path, threads: int) -> None:
        super().__init__()
        self.path, self.lines_taken, self.has_ended = path, 0, False
        with require_file(path).open("rb") as file:
            self._is_gzip = file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        self._is_rapid = self._is_gzip and _suits_rapidgzip(path)
        with self._explaining():
            opened = rapidgzip.open(os.fspath(path), threads) if self._is_rapid else xopen(path, "rb", threads=0)
            self._file: Any = self.enter_context(opened)
            start = self._file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        self._text, self._size, self._counts = np.frombuffer(start, np.uint8), len(start), [(0, 0)]

    @property
    def lines(self) -> int:
        """The number of whole lines that are waiting, without blank ones after the last record, which may end the file.

        A read without bases has blank lines of its own, and those count.
        """
        end, whole = _end_of_words(self.waiting), self._counts[-1][1]
        filled = whole - _count_lines(self.waiting[end:]) + 1 if end else 0
        return min(whole, -(-filled // LINES) * LINES)

    @property
    def waiting(self) -> np.ndarray:
        return self._text[: self._size]

    def fill(self, buffer: np.ndarray, lines: int) -> None:
        """Move what is waiting into a buffer, and read on until that is full, has so many lines, or the file ends."""
        buffer[: self._size] = self.waiting
        self._text, self._counts = buffer, [(0, 0), (self._size, _count_lines(buffer[: self._size]))]
        while not self.has_ended and self.lines < lines and self._size < len(buffer):
            piece = buffer[self._size : self._size + _PIECE]
            with self._explaining():
                size = self._file.readinto(piece.data)
                # rapidgzip ends without a word at some cuts through a deflate block.
                if not size and self._is_rapid and self._file.tell_compressed() < 8 * self.path.stat().st_size:
                    raise EOFError
            self.has_ended = not size
            if self.has_ended and self._size and buffer[self._size - 1] != NEWLINE:
                piece[0], size = NEWLINE, 1
            self._size += size
            self._counts.append((self._size, self._counts[-1][1] + _count_lines(piece[:size])))
        if self.has_ended and self.lines < self._counts[-1][1]:
            self._counts.append((_end_of_line(self.waiting, self.lines), self.lines))
            self._size = self._counts[-1][0]

    def take(self, lines: int) -> np.ndarray:
        """Return the first of the waiting lines. The rest are copied, so the buffer is free once those are done."""
        start, before = next(count for count in reversed(self._counts) if count[1] < lines)
        end = start + _end_of_line(self._text[start : self._size], lines - before)
        taken, self._text, self._size = self._text[:end], self._text[end : self._size].copy(), self._size - end
        self.lines_taken += lines
        return taken

    def count_reads(self) -> int:
        """Read to the file's end, and return the number of all its reads."""
        buffer = np.empty(max(len(self._text), _FIRST_BYTES), np.uint8)
        while True:
            self.fill(buffer, len(buffer))
            if self.lines < LINES:
                return self.lines_taken // LINES
            self.take(self.lines // LINES * LINES)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each library that may inflate the file has errors of its own.
            cause = "it cannot be inflated" if self._is_gzip else str(error).partition("\n")[0].rstrip(".")
            raise _damaged(self.path, getattr(error, "strerror", None) or cause) from error


def _suits_rapidgzip(path: Path) -> bool:
    """Return whether rapidgzip would judge a gzip file's end rightly. If not, one thread must inflate the file.

    It refuses a padding of zeros, as tapes and some copies add, and it misses a cut just after a member's header. Zeros
    that stand in place of a BGZF file's last blocks are refused here.
    """
    with path.open("rb") as file:
        head, end = file.read(HEADER_SIZE), file.seek(0, os.SEEK_END)

        def before(end: int, size: int) -> bytes:
            return os.pread(file.fileno(), min(size, end), max(end - size, 0))

        if (tail := before(end, _TAIL)).endswith(EOF_BLOCK):
            return True
        if is_bgzf(head) and tail.endswith(_PADDING):
            while not (kept := before(end, _PIECE).rstrip(b"\0")):
                end -= _PIECE
            if not before(max(end - _PIECE, 0) + len(kept), _TAIL).endswith(EOF_BLOCK.rstrip(b"\0")):
                raise _damaged(path, "it ends in zeros, without BGZF's last block")
    return not tail.endswith(_PADDING) and _GZIP_MAGIC not in tail


def count_mates(paths: Sequence[Path]) -> int:
    """Return 2 for two files, or for one whose first two reads have one name, and otherwise 1."""
    names = []
    with contextlib.suppress(Exception), xopen(paths[0], "rb", threads=0) as file:  # Damage is reported later.
        lines = itertools.islice(iter(lambda: file.readline(_FIRST_BYTES), b""), 0, LINES + 1, LINES)
        names = [re.split(rb"(?:/[12])?\s", title.removeprefix(codecs.BOM_UTF8))[0] for title in lines]
    return 2 if len(paths) == 2 or (len(names) == 2 and names[0] == names[1]) else 1


def read_batches(
    paths: Sequence[Path], mates: int, size: BatchSize, threads: int, new_buffer: Callable[[int], np.ndarray]
) -> Generator[TextBatch | TapwoodError, None, None]:
    """Yield a lane's batches, for which `threads` inflate.

    A fault is yielded last and not raised, since a batch before it may turn out to hold its cause.
    """
    room, lines_a_fragment = max(size.text_bytes // len(paths), _FIRST_BYTES), LINES * mates // len(paths)
    first, most = 0, FIRST_FRAGMENTS
    try:
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(_Fastq(path, max(threads // len(paths), 1))) for path in paths]
            each = stack.enter_context(ThreadPoolExecutor(len(files))).map
            while True:
                rooms = each(new_buffer, [room if first else _FIRST_BYTES] * len(files))
                list(each(_Fastq.fill, files, rooms, [most * lines_a_fragment] * len(files)))
                count = min(most, *(file.lines // lines_a_fragment for file in files))
                if not count:
                    _check_end(files, lines_a_fragment)
                    return
                texts = [file.take(count * lines_a_fragment) for file in files]
                if not first:
                    _check_encoding(paths[0], texts[0])
                yield TextBatch(first, count, texts)
                first, most = first + count, max(size.reads // mates, 1)
    except TapwoodError as error:
        yield error


def _check_encoding(path: Path, text: np.ndarray) -> None:
    """Refuse a file whose first reads have qualities as Illumina wrote them until 2011: from 64 up, to about 105."""
    qualities = b"".join(text.tobytes().splitlines()[LINES - 1 :: LINES])
    if re.fullmatch(rb"[;-j]*", qualities) and re.search(rb"[f-j]", qualities):
        raise TapwoodError(f"{path}: its qualities are in the old Phred+64; convert it, as with seqtk seq -Q64 -V")


def _check_end(files: Sequence[_Fastq], lines_a_fragment: int) -> None:
    """Raise the right error if anything is left in a lane's files, now that one has no whole fragment to give."""
    for file in files:
        if file.lines < lines_a_fragment and len(file.waiting):
            if not file.has_ended:
                raise _damaged(file.path, f"a read has over {_FIRST_BYTES:,} bytes")
            check_records(file.path, file.waiting, file.lines_taken)
            raise out_of_step([file.path], "its last read has no mate")
    if any(len(file.waiting) for file in files):
        counts = [file.count_reads() for file in files]
        raise TapwoodError(
            f"{files[0].path} and {files[1].path}: mates out of step, with {counts[0]:,} reads and {counts[1]:,}; copy "
            "the shorter file again, or name the files of one lane"
        )


def check_records(path: Path, text: np.ndarray, lines_before: int) -> None:
    """Raise an error for the first faulty record in some whole lines of a file, if there is one. This is slow."""
    lines = [line.removesuffix(b"\r") for line in text.tobytes().split(b"\n")[:-1]]
    for at in range(0, len(lines), LINES):
        (title, *rest), number = lines[at : at + LINES], lines_before + at + 1
        if not title.strip():
            raise TapwoodError(f"{path}: line {number:,} is blank, where a read should begin; remove it")
        if not re.match(rb"@[!-~]", title):
            raise _damaged(path, f"line {number:,} should be @ and a read's name")
        if not rest and b"\r+" in title:
            raise TapwoodError(f"{path}: its lines end in CR alone; convert it, as with mac2unix")
        if len(rest) < LINES - 1:
            raise _damaged(path, f"it ends within the read at line {number:,}")
        if not rest[1].startswith(b"+"):
            raise _damaged(path, f"line {number + 2:,} should begin with +")
        if rest[2].strip() and rest[2].endswith((b" ", b"\t")):
            raise TapwoodError(f"{path}: line {number + 3:,} ends in white space; remove that from all lines")
        if len(rest[0]) != len(rest[2]) or re.search(rb"[^!-~]", rest[2]):
            raise _damaged(path, f"line {number + 3:,} should have a quality for each of {len(rest[0])} bases")


def out_of_step(paths: Sequence[Path], cause: str) -> TapwoodError:
    return TapwoodError(
        f"{' and '.join(map(str, paths))}: mates out of step ({cause}); name the files of one lane, as they came from "
        "the sequencer"
    )


def _damaged(path: Path, cause: str) -> TapwoodError:
    return TapwoodError(f"{path}: truncated, damaged or not FASTQ ({cause}); copy it again")


@kernel
def _count_lines(text: np.ndarray) -> int:
    count = 0
    for at in range(len(text)):
        count += text[at] == NEWLINE
    return count


@kernel
def _end_of_words(text: np.ndarray) -> int:
    """Return the length of a text without the white space at its end. Zeros are a sign of damage, and stay."""
    end = len(text)
    while end and (text[end - 1] == _SPACE or _TAB <= text[end - 1] <= _RETURN):
        end -= 1
    return end


@kernel
def _end_of_line(text: np.ndarray, lines: int) -> int:
    """Return the offset after so many lines of a text."""
    at = 0
    while lines:
        lines, at = lines - (text[at] == NEWLINE), at + 1
    return at
