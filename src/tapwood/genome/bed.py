"""Read the intervals of a BED file, as genome tools, R, pandas and spreadsheets write them."""

import csv
import gzip
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import decode_text, require_file

_NOT_AN_INTERVAL = re.compile(r'\s*("?#|(track|browser)(\s|$))|[\s,;"]*$')
"""Matches a comment, a `track` or `browser` line, or a line of empty cells."""
_PLAIN = re.compile(r'([^\s"]+)\t([0-9]{1,18})\t([0-9]{1,18})(?:\t([^\s"]+)(?:\t.*)?)?')
"""Matches an ordinary, tab-separated BED line, and captures its contig, start, end and any name."""
_SEPARATOR = re.compile(r"[\t ,;]")
_DECIMAL = re.compile(r"\d{1,18}(\.0)?|\d{1,3}(,\d{3}){1,5}|\d(\.\d+)?[eE]\+?\d\d?")
"""Matches a position such as 5000.0, 5,000 or 5e+03. It does not match 5.000, which may be 5 or 5,000."""
_END_AND_MORE = re.compile(r"(\d+) (?!\d{3}\b)")
"""Matches an end that is followed by a space, which awk puts before a further column.

It does not match if three digits follow the space, since they may be the rest of a number such as 1 500.
"""
_MOST_DIGITS = 18
"""The most digits in a position. Any number of so many digits fits an int64."""


class Interval(NamedTuple):
    """A 0-based, half-open interval on a contig, with the name from a BED's fourth column if it has one."""

    contig: str
    start: int
    end: int
    name: str = ""


def read_intervals(path: Path, reference: Reference) -> list[Interval]:
    """Return a BED file's intervals in the file's order, whether or not the reference has their contigs.

    Lines of column titles above the first interval are skipped.
    """
    intervals: list[Interval] = []
    titles: dict[int, str] = {}
    for number, line in enumerate(_lines(path), 1):
        if _NOT_AN_INTERVAL.match(line):
            continue
        cells = _cells(line)
        contig, start, end = cells[0], _position(cells[1]), _position(cells[2])
        if start is None or end is None:
            if intervals or not _may_be_title(contig, cells[1:], reference):
                raise _not_bed(path, number)
            titles[number] = cells[1]
            continue
        if start > end:
            raise TapwoodError(f"{path}: line {number} ends before it starts; correct it")
        if end > reference.lengths.get(contig, end):
            raise TapwoodError(
                f"{path}: line {number} ends at {end:,}, but {contig} has {reference.lengths[contig]:,} bases in "
                f"{reference.path}; use files of one genome build"
            )
        intervals.append(Interval(contig, start, end, cells[3]))
    for number, title in titles.items():
        if not intervals and not _is_start(title):  # column titles alone are an empty table
            raise _not_bed(path, number)
    return intervals


def _lines(path: Path) -> list[str]:
    data = require_file(path).read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise TapwoodError(f"{path}: damaged; give a plain or gzipped BED file") from error
    return decode_text(data).replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _cells(line: str) -> tuple[str, ...]:
    """Split a line at tabs, spaces, commas or semicolons. Return at least four cells, of which some may be empty."""
    if plain := _PLAIN.fullmatch(line):  # the fast path: an exome has 200,000 such lines
        return plain.groups("")
    cells = re.split(r"\t+", line.lstrip())
    if len(cells) < 3 or " " in cells[0].rstrip():
        separator = _SEPARATOR.search(line.lstrip())
        if separator and separator[0] in ",;":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator[0]))
        else:
            cells = re.split(r"[\t ]+", line.strip())  # a no-break space may lie inside a number
    elif end := _END_AND_MORE.match(cells[2]):
        cells[2] = end[1]
    return *(cell.strip().strip('"') for cell in cells), "", "", ""


def _position(text: str) -> int | None:
    """Return the whole number in a cell, or None. R writes 100000 as 1e+05, and pandas as 100000.0."""
    if text.isdecimal() and len(text) <= _MOST_DIGITS:
        return int(text)
    if _DECIMAL.fullmatch(text) and (value := float(text.replace(",", ""))).is_integer():
        return int(value)
    return None


def _may_be_title(first: str, others: tuple[str, ...], reference: Reference) -> bool:
    """Return whether a line that is no interval may be skipped as column titles, given its first cell and the rest.

    It may not if it is a faulty interval, the titles of columns in another order, or the header of a 1-based interval
    list.
    """
    names_a_contig = first in reference.lengths or first.rpartition(":")[0] in reference.lengths
    start_is_elsewhere = not _is_start(others[0]) and any(map(_is_start, [first, *others]))
    return not (names_a_contig or start_is_elsewhere or first.startswith("@"))


def _is_start(title: str) -> bool:
    return title.lower().endswith("start")


def _not_bed(path: Path, number: int) -> TapwoodError:
    return TapwoodError(f"{path}: line {number} is not a BED line; give a contig, a 0-based start and an end")
