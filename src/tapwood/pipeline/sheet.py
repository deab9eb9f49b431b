"""Read the sample sheet."""

import csv
import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tapwood.pipeline.giab import genome_named
from tapwood.pipeline.schema import SHEET_ROW, check, keys_of, nearest, respell
from tapwood.pipeline.settings import SheetRow
from tapwood.reads.settings import EndMask
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import decode_text, require_file

log = logging.getLogger(__name__)

_REQUIRED = ("sample", "reads")
_NOT_MISSPELT = (*_REQUIRED, "truth", "confident", "sex", "train", "convert")
"""A column that is nearly one of these is refused. Near the others lie users' own, such as region and note."""
_SEPARATORS = "\t,;|"
_EMPTY = ("", "na", "n/a", "-", ".")
_SEXES = {"f": "female", "m": "male"}
_UNFIT_NAME = re.compile(r"[/{}]|<[a-z][a-z0-9_]*>|^\.")


@dataclasses.dataclass(frozen=True)
class Sample:
    """The rows of one sample. Paths are as the sheet gives them, relative to the working folder."""

    name: str
    truth: str | None
    confident: str | None
    giab: str | None
    """The genome whose truth set is to be downloaded. A truth set given by path comes first."""
    sex: str
    train: bool
    convert: bool
    regions: tuple[str, ...]
    masks: dict[str, EndMask | str]
    """By field of `ParseSettings`."""
    reads: tuple[str, ...]
    lines: tuple[int, ...]
    """The sheet's line for each file of reads."""

    @property
    def has_truth(self) -> bool:
        return bool(self.truth or self.giab)


def read_sheet(path: Path) -> dict[str, Sample]:
    """The samples by name, in the sheet's order. A sample with several files has a row for each."""
    rows: dict[str, dict[int, dict[str, Any]]] = {}
    for line, cells in _rows(path, keys_of(SHEET_ROW)):
        where = f"{path}, line {line}"
        row = check(SHEET_ROW, cells, where).model_dump(by_alias=True, exclude_unset=True)
        if ("truth" in row) != ("confident" in row):
            raise TapwoodError(f"{where}: truth and confident go together; give both or neither")
        row |= {"sex": _SEXES[row["sex"]]} if row.get("sex") in _SEXES else {}
        if _UNFIT_NAME.search(row["sample"]) or not row["sample"].isprintable():
            raise TapwoodError(
                f"{where}: {row['sample']!r} cannot name a file; leave out /, braces, <> and a first dot"
            )
        for earlier_line, earlier in rows.get(row["sample"], {}).items():
            if Path(earlier["reads"]).resolve() == Path(row["reads"]).resolve():
                raise TapwoodError(f"{where}: repeats line {earlier_line}; remove one")
            if differing := [key for key in row if key != "reads" and earlier.get(key, row[key]) != row[key]]:
                raise TapwoodError(f"{where}: its {differing[0]} is not that of line {earlier_line}; make them agree")
        rows.setdefault(row["sample"], {})[line] = row
    if not rows:
        raise TapwoodError(f"{path}: has no samples; add a row for each, under a header with sample and reads")
    samples = {}
    for name, by_line in rows.items():
        try:
            samples[name] = _sample(by_line)
        except TapwoodError as error:
            raise TapwoodError(f"{path}, sample {name}: {error}") from None
    return samples


def region_text(text: str) -> str:
    """A region as `parse_regions` takes it. A BED needs no @, which spreadsheets and YAML both trip over."""
    is_bed = text.startswith("@") or text.lower().endswith((".bed", ".bed.gz"))
    return f"@{at_home(text.removeprefix('@'))}" if is_bed else text


def at_home(path: str) -> str:
    """A path with any first ~ spelt out. Snakemake compares paths as text, so nothing else about it changes."""
    return os.path.expanduser(path)  # noqa: PTH111


def _sample(rows: dict[int, dict[str, Any]]) -> Sample:
    cells = {key: value for row in rows.values() for key, value in row.items()}
    by_path = "truth" in cells
    return Sample(
        name=cells["sample"],
        truth=at_home(cells["truth"]) if by_path else None,
        confident=at_home(cells["confident"]) if by_path else None,
        giab=genome_named(cells["giab"]) if "giab" in cells and not by_path else None,
        sex=cells.get("sex", SheetRow.sex),
        train=(by_path or "giab" in cells) and cells.get("train", SheetRow.train),
        convert=cells.get("convert", SheetRow.convert),
        regions=(region_text(cells["regions"]),) if "regions" in cells else (),
        masks={field: cells[key] for key, field in (("nOT", "mask_ot"), ("nOB", "mask_ob")) if key in cells},
        reads=tuple(at_home(row["reads"]) for row in rows.values()),
        lines=tuple(rows),
    )


def _rows(path: Path, columns: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and its filled cells, in the columns that Tapwood knows."""
    lines = list(enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1))
    header_line, header, separator = _header(path, lines, columns)
    for number, line in _whole_rows(lines[header_line:], separator):
        cells = _cells(line, separator)
        if not any(cells) or [respell(cell.lower(), columns) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise TapwoodError(
                f"{path}, line {number}: more cells than the header has; quote a cell with {separator!r}"
            )
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell and name in columns}
        if any("\N{REPLACEMENT CHARACTER}" in cell for cell in row.values()):
            raise TapwoodError(f"{path}, line {number}: not UTF-8 text; save the sheet as CSV UTF-8")
        yield number, {name: cell for name, cell in row.items() if name in _REQUIRED or cell.lower() not in _EMPTY}


def _header(path: Path, lines: list[tuple[int, str]], columns: list[str]) -> tuple[int, list[str], str]:
    """The first line that names the two required columns, whatever titles or comments come before it."""
    for number, line in lines:
        for separator in _SEPARATORS:
            names = [respell(cell.lower(), columns) for cell in _cells(line.lstrip("# "), separator)]
            if set(_REQUIRED) <= set(names):
                _check_names(path, names, columns)
                return number, names, separator
    raise TapwoodError(
        f"{path}: no header has the columns sample and reads; add both, and save it as tab- or comma-separated text"
    )


def _check_names(path: Path, names: list[str], columns: list[str]) -> None:
    absent = [column for column in columns if column not in names]
    for name in names:
        if name in columns and names.count(name) > 1:
            raise TapwoodError(f"{path}: the column {name} is there twice; remove one")
        near = None if name in columns else nearest(name, absent)
        if name == "gender" and "sex" in absent:
            log.warning("%s: the column gender is ignored; name it sex if it should be used", path)
        if near in _NOT_MISSPELT:
            raise TapwoodError(f"{path}: unknown column {name}; did you mean {near}?")
        if near:
            log.warning("%s: the column %s is ignored; did you mean %s?", path, name, near)


def _whole_rows(lines: list[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    """The lines but comments, joined where a quoted cell, such as a note, holds a line break."""
    done = 0
    for at, (number, line) in enumerate(lines):
        if at < done or line.lstrip().startswith("#"):
            continue
        done = at + 1
        if line.count('"') % 2 and re.search(rf'(^|[{separator}]) *"([^"]|"")*$', line):
            done = next((end + 1 for end in range(done, len(lines)) if lines[end][1].count('"') % 2), done)
        yield number, " ".join(text for _, text in lines[at:done])


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # a line of a binary file
        return [line]


def _text(path: Path) -> str:
    """Bytes of another encoding do no harm in a column of the user's own."""
    return decode_text(require_file(path).read_bytes())
