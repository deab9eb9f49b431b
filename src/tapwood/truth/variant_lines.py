"""Read the lines of VCF text that have an ALT, from the whole file or through its index.

The lines without one are 58 million of the 62 million rows of a human VCF with CpGs, and htslib would parse every
field of each.
"""

import gzip
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, cast

import numpy as np
import pysam

CHUNK_BYTES = 1 << 23
"""The bytes of text that are filtered at a time, when the whole file is read."""
_CHUNK_LINES = 50_000
"""The lines that are filtered at a time, when it is read through its index."""
_TABS_BEFORE_ALT = 4
_TAB, _NEWLINE, _DOT, _HASH = b"\t\n.#"
_ANY_BYTES = "latin-1"
"""An encoding that decodes any bytes, and gives the same ones back."""


class Query(NamedTuple):
    """A range of a contig to fetch through an index, 0-based and half-open."""

    contig: str
    start: int
    end: int
    done: int
    """A record that starts before this position is skipped, since an earlier query gave it."""


def is_text(path: Path) -> bool:
    """Tell whether the file is VCF text, compressed or not, as opposed to BCF."""
    with _open(path) as file:
        return file.read(2) == b"##"


def variant_lines(path: Path) -> Iterator[bytes]:
    """Yield runs of whole lines: all but the header and those whose ALT is `.`.

    Malformed lines stay, so that the parser refuses them.
    """
    with _open(path) as file:
        while chunk := file.read(CHUNK_BYTES) + file.readline():
            yield _with_alt(chunk)


def indexed_lines(path: Path, index: Path, queries: Iterable[Query]) -> Iterator[bytes]:
    """Yield runs of whole lines as `variant_lines` does, but only of the records that overlap the queries."""
    with pysam.TabixFile(str(path.absolute()), index=str(index.absolute()), encoding=_ANY_BYTES) as file:
        indexed = set(file.contigs)
        lines = (
            line
            for query in queries
            if query.contig in indexed
            for line in file.fetch(query.contig, query.start, query.end)
            if int(line.split("\t", 2)[1]) > query.done
        )
        while chunk := "\n".join(itertools.islice(lines, _CHUNK_LINES)):
            yield _with_alt(chunk.encode(_ANY_BYTES))


def line_number(path: Path, line: bytes) -> int:
    """Return the 1-based number of a line that is in the file. Only an error needs it, so no reader keeps count."""
    with _open(path) as file:
        return next(number for number, text in enumerate(file, 1) if text.startswith(line))


def _with_alt(chunk: bytes) -> bytes:
    """Return the lines of `chunk` without header lines and those whose ALT is `.`."""
    text = np.frombuffer(chunk if chunk.endswith(b"\n") else chunk + b"\n", np.uint8)
    ends = np.flatnonzero(text == _NEWLINE) + 1
    starts = np.append(0, ends[:-1])
    tabs = np.append(np.flatnonzero(text == _TAB), len(text))
    before_alt = np.searchsorted(tabs, starts) + _TABS_BEFORE_ALT - 1
    first, last = tabs.take(before_alt, mode="clip") + 1, tabs.take(before_alt + 1, mode="clip")
    no_alt = (last < ends) & (last - first == 1) & (text.take(first, mode="clip") == _DOT)
    return text[np.repeat(~no_alt & (text[starts] != _HASH), ends - starts)].tobytes()


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if compressed else path.open("rb")
