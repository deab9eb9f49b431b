"""Read a finished CpG BED back as arrays."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.hts.text_reader import READ_BYTES, TextReader, damaged
from tapwood.methylation.cpgs import CYTOSINE
from tapwood.output.bed import BED_HEADER
from tapwood.output.text import NEWLINE, TAB
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, unsigned, wide

_NAMES = BED_HEADER.split()
_COLUMNS = len(_NAMES)
# These are the indexes of the columns that are read.
_START = _NAMES.index("start")
_STRAND = _NAMES.index("strand")
_CPG = _NAMES.index("cpg")
_MOD = _NAMES.index("mod_corrected")
_UNMOD = _NAMES.index("unmod_corrected")
# These bytes mean the top strand in `strand`, the start of NEW in `cpg`, and the digit 0.
_PLUS = ord("+")
_NEW = ord("N")
_ZERO = ord("0")
_CONTIG = re.compile(rb"(?:#.*\n)*([^\t\n]*)")
"""This pattern skips any header lines, and captures the contig's name on the next line."""


def read_cpg_bed(path: Path, read_bytes: int = READ_BYTES) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a CpG BED in batches, each a contig's name and some of its `CYTOSINE` rows.

    Only the rows' position, strand, `is_new` and corrected counts are filled in. No batch parts the two bases of a CpG,
    or two rows of one base.
    """
    held_contig, held = "", np.zeros(0, CYTOSINE)
    for runs in map(lambda text: _by_contig(path, text), TextReader(path, read_bytes)):  # noqa: C417 (frees the text)
        for contig, rows in runs:
            if contig == held_contig:
                rows = joined([held, rows])
            elif len(held):
                yield held_contig, held
            cuts = np.flatnonzero((rows["strand"][1:] == OT) & (np.diff(rows["position"]) > 0))
            cut = cuts[-1] + 1 if len(cuts) else 0
            held_contig, held = contig, rows[cut:]
            if cut:
                yield contig, rows[:cut]
    if len(held):
        yield held_contig, held


def _by_contig(path: Path, text: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Parse whole lines into the name and the rows of each contig, or raise an error if a line is damaged."""
    found, at = [], 0
    while (line := _CONTIG.match(text.data, at)) and line.start(1) < len(text):
        at, name = line.start(1), bytes(line[1])
        rows = np.empty(len(text) // _COLUMNS, CYTOSINE)
        count, size = _parse_rows(text[at:], np.frombuffer(name, np.uint8), np.zeros(_COLUMNS + 2, np.int64), rows)
        if not size:
            raise damaged(path)
        found.append((name.decode(errors="replace"), joined([rows[:count]])))
        at += size
    return found


@kernel
def _parse_rows(text: np.ndarray, contig: np.ndarray, fields: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    """Parse lines until one is damaged or of another contig. Return how many were parsed, and their size in bytes."""
    count = at = 0
    while at < len(text):
        columns, end = _split_line(text, at, fields)
        if columns != _COLUMNS or not _same_contig(text, fields, contig):
            break
        row = rows[count]
        row["position"] = _number_at(text, fields, _START)
        row["mod"], row["unmod"] = _number_at(text, fields, _MOD), _number_at(text, fields, _UNMOD)
        row["strand"], row["is_new"] = OT if text[fields[_STRAND]] == _PLUS else OB, text[fields[_CPG]] == _NEW
        if min(row["position"] - row["strand"], row["mod"], row["unmod"]) < 0:
            break
        count, at = count + 1, end
    return count, at


@shared
def _split_line(text: np.ndarray, at: int, fields: np.ndarray) -> tuple[int, int]:
    """Note where the line's first fields start. Return the number of its fields, and where the next line starts.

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
def _number_at(text: np.ndarray, fields: np.ndarray, column: int) -> int:
    """Return a field's value, or -1 if it is not a whole number from 0 to 2^31 - 1."""
    value = 0
    for at in range(fields[column], fields[column + 1] - 1):
        digit = wide(text[unsigned(at)]) - _ZERO
        value = 10 * value + digit
        if not 0 <= digit <= 9 or value >= 1 << 31:
            return -1
    return value


@shared
def _same_contig(text: np.ndarray, fields: np.ndarray, name: np.ndarray) -> bool:
    """Return whether the line's first field is `name`."""
    same = fields[1] - 1 - fields[0] == len(name)
    for i in range(len(name) if same else 0):
        same &= text[fields[0] + i] == name[i]
    return bool(same)
