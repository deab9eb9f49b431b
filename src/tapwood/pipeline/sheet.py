"""Read the sample sheet."""

import codecs
import csv
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from tapwood.errors import TapwoodError
from tapwood.files import require_file
from tapwood.pipeline.schema import Schema, nearest

_CHOICES = ("sex", "train", "convert")
_SEXES = {"f": "female", "m": "male"}
_YES = ("yes", "true")
_UNFIT_NAME = re.compile(r"[/{}]|^\.")


@dataclasses.dataclass(frozen=True)
class Sample:
    """The rows of one sample. Paths are as the sheet gives them, relative to the working folder."""

    name: str
    truth: str | None
    confident: str | None
    sex: str
    train: bool
    convert: bool
    reads: tuple[str, ...] = ()
    lines: tuple[int, ...] = ()
    """The sheet's line for each file of reads."""


def read_sheet(path: Path, schema: Schema) -> dict[str, Sample]:
    """The samples by name, in the sheet's order. A sample with several files has a row for each."""
    rows: dict[str, dict[int, dict[str, str]]] = {}
    for line, row in _rows(path, schema.keys):
        where = f"{path}, line {line}"
        schema.check(row, where)
        if _UNFIT_NAME.search(row["sample"]) or not row["sample"].isprintable():
            raise TapwoodError(f"{where}: {row['sample']!r} cannot name a file; leave out /, braces and a first dot")
        for earlier_line, earlier in rows.get(row["sample"], {}).items():
            if Path(earlier["reads"]) == Path(row["reads"]):
                raise TapwoodError(f"{where}: repeats line {earlier_line}; remove one")
            if differing := [key for key in row if key != "reads" and earlier.get(key, row[key]) != row[key]]:
                raise TapwoodError(f"{where}: its {differing[0]} is not that of line {earlier_line}; make them agree")
        rows.setdefault(row["sample"], {})[line] = row
    if not rows:
        raise TapwoodError(f"{path}: has no samples; add a row for each, under a header with sample and reads")
    return {name: _sample(by_line) for name, by_line in rows.items()}


def _sample(rows: dict[int, dict[str, str]]) -> Sample:
    cells = {key: value for row in rows.values() for key, value in row.items()}
    sex = cells.get("sex", "unknown")
    return Sample(
        name=cells["sample"],
        truth=cells.get("truth"),
        confident=cells.get("confident"),
        sex=_SEXES.get(sex, sex),
        train="truth" in cells and cells.get("train", "yes") in _YES,
        convert=cells.get("convert") in _YES,
        reads=tuple(row["reads"] for row in rows.values()),
        lines=tuple(rows),
    )


def _rows(path: Path, columns: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its filled cells, in the columns that Tapwood knows."""
    lines = enumerate(_text(path).splitlines(), 1)
    header, separator = _header(path, lines)
    for name in header:
        if name in columns and header.count(name) > 1:
            raise TapwoodError(f"{path}: the column {name} is there twice; remove one")
        if name not in columns and (near := nearest(name, [column for column in columns if column not in header])):
            raise TapwoodError(f"{path}: unknown column {name}; did you mean {near}?")
    for number, line in lines:
        cells = _cells(line, separator)
        if line.lstrip().startswith("#") or not any(cells):
            continue
        if any(cells[len(header) :]):
            raise TapwoodError(
                f"{path}, line {number}: more cells than the header has; quote a cell with {separator!r}"
            )
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell and name in columns}
        yield number, {name: cell.lower() if name in _CHOICES else cell for name, cell in row.items()}


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> tuple[list[str], str]:
    """The first line that names the two required columns, whatever titles or comments come before it."""
    for _, line in lines:
        for separator in "\t,;":
            names = [cell.lower() for cell in _cells(line.lstrip("# "), separator)]
            if {"sample", "reads"} <= set(names):
                return names, separator
    raise TapwoodError(f"{path}: no header has the columns sample and reads; add both, separated by tabs or commas")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _text(path: Path) -> str:
    data = require_file(path).read_bytes()
    try:
        return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise TapwoodError(f"{path}: not UTF-8 text; save it as CSV UTF-8, or as tab-separated text") from error
