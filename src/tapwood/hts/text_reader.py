"""Read bgzipped text in bulk."""

from pathlib import Path

import numpy as np

from tapwood.hts import bgzf
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file

READ_BYTES = 1 << 20
"""The compressed bytes that are read at a time, by default."""


class TextReader:
    """An iterator over a bgzipped file's text, in uint8 arrays of whole lines.

    It keeps no file open between reads, so a cohort can have one reader for each sample.
    """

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
    """Return the error for one of Tapwood's own outputs that cannot be read back."""
    return TapwoodError(f"{path}: truncated, damaged or not written by Tapwood; delete it and run again")
