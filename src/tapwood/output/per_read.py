"""Format the table that has a row for each fragment."""

from collections.abc import Iterator

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.evidence.layout import unpack
from tapwood.output.text import COMMA, TAB, Lines, end_line, format_lines, literal, put_byte, put_number, put_text
from tapwood.phasing.fragments import IS_METHYLATED, Fragments, marks_of, position_of
from tapwood.runtime.jit import kernel, shared, wide

_COLUMNS = "#chr start end name mapq strand length mod unmod cpgs states haplotype phase_set"
PER_READ_HEADER = _COLUMNS.replace(" ", "\t") + "\n"

_USUAL_LINE = 110
"""A line usually takes about this many bytes, without the contig's name."""
_LINES_AT_ONCE = 1 << 15
"""This many lines are formatted at a time, which bounds the text that is held uncompressed."""
_PLUS, _MINUS, _NONE, _NEITHER, _STATES = map(literal, ("\t+", "\t-", ".", "\t.\t.", "UM"))
_FIRST_PRINTABLE = ord("!")
"""The bytes below this are the space and control characters, which could break a line or a column."""
_UNPRINTABLE = ord("?")
"""This stands in for each such byte of a name."""


def format_fragments(contig: str, fragments: Fragments) -> Iterator[Lines]:
    """Yield the lines of the fragments that the window owns, in parts, in order of their starts.

    Fragments that start together are in an order that only their names decide.
    """
    owned, keys = np.empty((2, len(fragments.rows)), np.int64)
    count = _list_owned(fragments, owned, keys)
    order = owned[np.argsort(keys[:count], kind="stable")]
    for part in np.split(order, range(_LINES_AT_ONCE, count, _LINES_AT_ONCE)):
        yield format_lines(_format, contig, len(part), _USUAL_LINE, fragments, part)


@kernel
def _list_owned(fragments: Fragments, owned: np.ndarray, keys: np.ndarray) -> int:
    count = 0
    for index in range(len(fragments.rows)):
        row = fragments.rows[index]
        if fragments.start <= row["start"] < fragments.end:
            owned[count], keys[count], count = index, wide(row["start"]) << 32 | row["key"] & 0xFFFFFFFF, count + 1
    return count


@kernel
def _format(lines: Lines, contig: np.ndarray, fragments: Fragments, order: np.ndarray) -> int:
    out = lines.text
    for index in range(len(order)):
        row = fragments.rows[order[index]]
        at = put_number(out, put_text(out, lines.starts[index], contig), TAB, row["start"])
        at = put_byte(out, put_number(out, at, TAB, row["end"]), TAB)
        at = _put_name(out, at, fragments.names[row["name"] : row["name"] + row["name_size"]])
        at = put_text(out, put_number(out, at, TAB, row["mapq"]), _PLUS if row["strand"] == OT else _MINUS)
        at = put_number(out, at, TAB, row["insert"] or row["end"] - row["start"])
        at = _put_marks(out, at, fragments, row)
        if row["haplotype"]:
            at = put_number(out, put_number(out, at, TAB, row["haplotype"]), TAB, row["phase_set"])
        else:
            at = put_text(out, at, _NEITHER)
        end_line(lines, index, at, row["start"], row["end"])
    return len(order)


@shared
def _put_name(out: np.ndarray, at: int, name: np.ndarray) -> int:
    end = put_text(out, at, name if len(name) else _NONE)
    written = out[at:end]
    for i in range(len(written)):
        written[i] = written[i] if written[i] >= _FIRST_PRINTABLE else _UNPRINTABLE
    return end


@shared
def _put_marks(out: np.ndarray, at: int, fragments: Fragments, row: np.void) -> int:
    """Write a fragment's CpG calls: the columns `mod`, `unmod`, `cpgs` and `states`."""
    marks, methylated = fragments.marks[marks_of(row)], 0
    for mark in marks:
        methylated += unpack(mark, IS_METHYLATED)
    at = put_number(out, put_number(out, at, TAB, methylated), TAB, len(marks) - methylated)
    if len(marks) == 0:
        return put_text(out, at, _NEITHER)
    for i in range(len(marks)):
        at = put_number(out, at, COMMA if i else TAB, position_of(fragments, marks[i]) - row["start"])
    at = put_byte(out, at, TAB)
    for mark in marks:
        at = put_byte(out, at, _STATES[unpack(mark, IS_METHYLATED)])
    return at
