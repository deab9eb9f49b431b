"""Read a finished CpG BED, or one context of a cytosine report, back as arrays."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.hts.text_reader import READ_BYTES, TextReader, damaged
from tapwood.methylation.cpgs import CYTOSINE
from tapwood.output.bed import BED_HEADER
from tapwood.output.settings import CPG
from tapwood.output.text import NEWLINE, TAB
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, unsigned, wide


class _Layout(NamedTuple):
    """A layout gives the indexes of the columns that are read from one kind of file."""

    position: int
    strand: int
    label: int
    """This column says `REF` or `NEW` in a CpG BED, and the context in a cytosine report."""
    mod: int
    unmod: int
    columns: int
    """This is the number of all columns."""
    origin: int
    """The file gives this position to a contig's first base."""


_NAMES = BED_HEADER.split()
_BED = _Layout._make(
    [*map(_NAMES.index, ("start", "strand", "cpg", "mod_corrected", "unmod_corrected")), len(_NAMES), 0]
)
_REPORT = _Layout(position=1, strand=2, label=5, mod=3, unmod=4, columns=7, origin=1)
# These bytes mean the top strand in `strand`, the start of NEW in `cpg`, and the digit 0.
_PLUS = ord("+")
_NEW = ord("N")
_ZERO = ord("0")
_CONTIG = re.compile(rb"(?:#.*\n)*([^\t\n]*)")
"""This pattern skips any header lines, and captures the contig's name on the next line."""


def read_cytosines(path: Path, context: str, read_bytes: int = READ_BYTES) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a context's cytosines in batches, each a contig's name and some of its `CYTOSINE` rows.

    `path` is a CpG BED for CpGs, and a cytosine report for another context.

    Only the rows' position, strand, `is_new` and corrected counts are filled in. No batch parts the two bases of a CpG,
    or two rows of one base.
    """
    held_contig, held = "", np.zeros(0, CYTOSINE)
    for runs in map(functools.partial(_by_contig, path, context), TextReader(path, read_bytes)):  # frees the text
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


def _by_contig(path: Path, context: str, text: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Parse whole lines into the name and the rows of each contig, or raise an error if a line is damaged."""
    layout, label = (_BED, b"") if context == CPG else (_REPORT, context.encode())
    found, at, fields = [], 0, np.zeros(layout.columns + 2, np.int64)
    while (line := _CONTIG.match(text.data, at)) and line.start(1) < len(text):
        at, name = line.start(1), bytes(line[1])
        rows = np.empty(len(text) // layout.columns, CYTOSINE)
        count, size = _parse_rows(
            text[at:], layout, np.frombuffer(name, np.uint8), np.frombuffer(label, np.uint8), fields, rows
        )
        if not size:
            raise damaged(path)
        found.append((name.decode(errors="replace"), joined([rows[:count]])))
        at += size
    return found


@kernel
def _parse_rows(
    text: np.ndarray, layout: _Layout, contig: np.ndarray, label: np.ndarray, fields: np.ndarray, rows: np.ndarray
) -> tuple[int, int]:
    """Parse lines until one is damaged or of another contig. Return the number of rows, and the bytes that were read.

    Unless `label` is empty, only the lines that have it become rows.
    """
    count = at = 0
    while at < len(text):
        columns, end = _split_line(text, at, fields)
        if columns != layout.columns or not _field_is(text, fields, 0, contig):
            break
        row = rows[count]
        row["position"] = _number_at(text, fields, layout.position) - layout.origin
        row["mod"], row["unmod"] = _number_at(text, fields, layout.mod), _number_at(text, fields, layout.unmod)
        row["strand"] = OT if text[fields[layout.strand]] == _PLUS else OB
        row["is_new"] = text[fields[layout.label]] == _NEW
        if min(row["position"] - row["strand"], row["mod"], row["unmod"]) < 0:
            break
        count, at = count + (len(label) == 0 or _field_is(text, fields, layout.label, label)), end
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
def _field_is(text: np.ndarray, fields: np.ndarray, column: int, name: np.ndarray) -> bool:
    """Return whether the line has `name` in a column."""
    same = fields[column + 1] - 1 - fields[column] == len(name)
    for i in range(len(name) if same else 0):
        same &= text[fields[column] + i] == name[i]
    return bool(same)
