"""Find the rows and cells in a sample sheet's text, however it was typed or saved."""

import csv
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tapwood.pipeline.schema import nearest, respell
from tapwood.pipeline.sheet_migration import migrate
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import decode_text, require_file

log = logging.getLogger(__name__)

GENDER = "gender"
_FREE_TEXT = ("subject", "group", "father", "mother", GENDER)
"""These columns name no file, so bytes of another encoding do no harm in them."""
_REQUIRED = ("sample", "reads")
_NOT_MISSPELT = (*_REQUIRED, "truth", "confident", "sex", "train", "convert")
"""A column that is nearly one of these is refused. Users' own, such as region and note, resemble the others."""
_FASTQS = ("fastq_1", "fastq_2")
_SEPARATORS = "\t,;|"
_EMPTY = ("", "na", "n/a", "-", ".")


def read_rows(path: Path, columns: list[str]) -> dict[int, dict[str, str]]:
    """Return each row's filled cells by column, keyed by its line number.

    Only `columns` are kept, and `GENDER` if the sheet has no column `sex`.
    """
    lines = list(enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1))
    header_line, header, separator = _header(path, lines, columns)
    rows = {}
    for number, line in _whole_rows(lines[header_line:], separator):
        cells = _cells(line, separator)
        if _is_comment(line):
            _warn_if_a_row(f"{path}, line {number}", header, cells)
            continue
        if not any(cells) or [respell(cell.lower(), columns) for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise TapwoodError(
                f"{path}, line {number}: more cells than the header has; quote a cell with {separator!r}"
            )
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell and name in columns}
        if "fastq_1" in header and row.get("reads", "").lower() in _EMPTY:
            row.pop("reads", None)
        row |= {name: cell for name, cell in zip(header, cells, strict=False) if name == GENDER and "sex" not in header}
        rows[number] = {name: cell for name, cell in row.items() if name in _REQUIRED or cell.lower() not in _EMPTY}
    migrate(path, header, rows)
    _check_names(path, header, columns)
    for number, row in rows.items():
        if any("\N{REPLACEMENT CHARACTER}" in cell for name, cell in row.items() if name not in _FREE_TEXT):
            raise TapwoodError(f"{path}, line {number}: not UTF-8 text; save the sheet as CSV UTF-8")
    return rows


def _header(path: Path, lines: list[tuple[int, str]], columns: list[str]) -> tuple[int, list[str], str]:
    """Return the header's line number, its column names and its separator.

    The header is the first line that names the samples and their reads, whatever titles or comments come before it.
    """
    for number, line in lines:
        for separator in _SEPARATORS:
            names = [respell(cell.lower(), columns) for cell in _cells(line.lstrip("# "), separator)]
            if "sample" in names and ("reads" in names or "fastq_1" in names):
                return number, names, separator
    raise TapwoodError(
        f"{path}: no header has the columns sample and reads, or sample and fastq_1; add them, and save it as tab- or "
        "comma-separated text"
    )


def _check_names(path: Path, names: list[str], columns: list[str]) -> None:
    """Refuse a repeated column, and refuse or warn of one that looks like a misspelling of an absent one."""
    absent = [column for column in columns if column not in names]
    of_fastqs = _FASTQS * ("reads" not in names)
    for name in dict.fromkeys(names):
        if name in columns and names.count(name) > 1:
            raise TapwoodError(f"{path}: the column {name} is there twice; remove one")
        near = None if name in columns else nearest(name, absent)
        if name == GENDER and "sex" in absent:
            log.warning("%s: the column gender is taken for sex; name it sex, or anything else to leave it out", path)
        if near in (*_NOT_MISSPELT, *of_fastqs):
            raise TapwoodError(f"{path}: unknown column {name}; did you mean {near}?")
        if near:
            log.warning("%s: the column %s is ignored; did you mean %s?", path, name, near)


def _whole_rows(lines: list[tuple[int, str]], separator: str) -> Iterator[tuple[int, str]]:
    """Yield each row's first line number and its text, joining lines where a quoted cell holds a line break."""
    done = 0
    for at, (number, line) in enumerate(lines):
        if at < done:
            continue
        done = at + 1
        if not _is_comment(line) and line.count('"') % 2 and re.search(rf'(^|[{separator}]) *"([^"]|"")*$', line):
            done = next((end + 1 for end in range(done, len(lines)) if lines[end][1].count('"') % 2), done)
        yield number, " ".join(text for _, text in lines[at:done])


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _warn_if_a_row(where: str, header: list[str], cells: list[str]) -> None:
    """Warn of a comment that names a file of reads, since a sample #7 looks like a sample 7 that was commented out."""
    row = dict(zip(header, cells, strict=False))
    reads = (row.get("reads") or row.get("fastq_1", "")).lstrip("#")
    is_file = reads.lower().endswith((".bam", ".cram", "q.gz")) or os.path.isfile(reads)  # noqa: PTH113 (never raises)
    if is_file and not cells[0].startswith("# "):
        log.warning(
            '%s: is skipped as a comment; to run it write "%s" in quotes or without its #, '
            "and to skip it in silence put a space after the #",
            where,
            cells[0],
        )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # The line is from a binary file.
        return [line]


def _text(path: Path) -> str:
    """Return the sheet's text. Bytes that are not UTF-8 become U+FFFD, and do no harm in a column of the user's own."""
    return decode_text(require_file(path).read_bytes())
