"""Drop the rows without an ALT from VCF text, in bulk.

They are 58 million of the 62 million rows of a human VCF with CpGs, and htslib would parse every field of each.
"""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

CHUNK_BYTES = 1 << 23
_TABS_BEFORE_ALT = 4
_TAB, _NEWLINE, _DOT, _HASH, _SPACE = b"\t\n.# "


def is_text(path: Path) -> bool:
    """Whether the file is VCF text, compressed or not, as opposed to BCF."""
    with _open(path) as file:
        return file.read(2) == b"##"


def variant_lines(path: Path) -> Iterator[bytes]:
    """Runs of whole lines: all but the header and those whose ALT is `.`. Malformed lines stay, to be refused.

    Blank lines and trailing spaces, which editors leave and htslib refuses, are removed.
    """
    with _open(path) as file:
        while chunk := file.read(CHUNK_BYTES) + file.readline():
            text = np.frombuffer(chunk if chunk.endswith(b"\n") else chunk + b"\n", np.uint8)
            ends = np.flatnonzero(text == _NEWLINE) + 1
            starts = np.append(0, ends[:-1])
            tabs = np.append(np.flatnonzero(text == _TAB), len(text))
            before_alt = np.searchsorted(tabs, starts) + _TABS_BEFORE_ALT - 1
            first, last = tabs.take(before_alt, mode="clip") + 1, tabs.take(before_alt + 1, mode="clip")
            no_alt = (last < ends) & (last - first == 1) & (text.take(first, mode="clip") == _DOT)
            kept = ~no_alt & (text[starts] != _HASH)
            lines = text[np.repeat(kept, ends - starts)].tobytes()
            if (text[starts] <= _SPACE).any() or (text.take([ends - 2, ends - 3], mode="clip") == _SPACE).any():
                lines = b"".join(line.rstrip(b" \r") + b"\n" for line in lines.split(b"\n") if line.strip())
            if lines:
                yield lines


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if compressed else path.open("rb")
