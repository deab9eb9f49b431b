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
_PLAIN = re.compile(r'([^\s"]+)\t([0-9]{1,18})\t([0-9]{1,18})(?:\t([^\s"]+)(?:\t.*)?)?')
_SEPARATOR = re.compile(r"[\t ,;]")
_DECIMAL = re.compile(r"\d{1,18}(\.0)?|\d{1,3}(,\d{3}){1,5}|\d(\.\d+)?[eE]\+?\d\d?")  # 5.000 may be 5 or 5,000
# awk puts a space before a further column. Three digits after it may instead be the rest of 1 500.
_END_AND_MORE = re.compile(r"(\d+) (?!\d{3}\b)")
_MOST_DIGITS = 18


class Interval(NamedTuple):
    """0-based and half-open."""

    contig: str
    start: int
    end: int
    name: str = ""


def read_intervals(path: Path, reference: Reference) -> list[Interval]:
    """In the file's order, whether or not the reference has their contigs. Titles above the first are skipped."""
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
    """At least four, of which some may be empty."""
    if plain := _PLAIN.fullmatch(line):  # an exome has 200,000 of these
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
    """R writes 100000 as 1e+05, and pandas as 100000.0."""
    if text.isdecimal() and len(text) <= _MOST_DIGITS:
        return int(text)
    if _DECIMAL.fullmatch(text) and (value := float(text.replace(",", ""))).is_integer():
        return int(value)
    return None


def _may_be_title(first: str, others: tuple[str, ...], reference: Reference) -> bool:
    """Not a faulty interval, nor the titles of columns in another order, nor the head of a 1-based interval list."""
    names_a_contig = first in reference.lengths or first.rpartition(":")[0] in reference.lengths
    start_is_elsewhere = not _is_start(others[0]) and any(map(_is_start, [first, *others]))
    return not (names_a_contig or start_is_elsewhere or first.startswith("@"))


def _is_start(title: str) -> bool:
    return title.lower().endswith("start")


def _not_bed(path: Path, number: int) -> TapwoodError:
    return TapwoodError(f"{path}: line {number} is not a BED line; give a contig, a 0-based start and an end")
