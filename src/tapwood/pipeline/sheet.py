"""Read the sample sheet."""

import dataclasses
import functools
import logging
import os
import re
import unicodedata
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tapwood.align.settings import read_umi
from tapwood.genotyping.settings import PARENTS, SEXES
from tapwood.pipeline.giab import genome_named
from tapwood.pipeline.schema import SHEET_ROW, check, keys_of
from tapwood.pipeline.settings import SheetRow
from tapwood.pipeline.sheet_text import GENDER, read_rows
from tapwood.reads.settings import EndMask
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_FILES = "files"
_SEXES = {"f": "female", "m": "male"}
_UNFIT_NAME = re.compile(r"[/{}]|<[a-z][a-z0-9_]*>|^\.")


class Row(NamedTuple):
    line: int
    files: tuple[str, ...]
    """A row has a BAM or CRAM, or one or two FASTQ files."""
    is_fastq: bool


@dataclasses.dataclass(frozen=True)
class Sample:
    """This holds what the rows of one sample say. Paths are as the sheet gives them, relative to the working folder."""

    name: str
    truth: str | None
    confident: str | None
    giab: str | None
    """This genome's truth set is to be downloaded. It is None if the sheet gives a truth set by path."""
    sex: str
    train: bool
    convert: bool
    regions: tuple[str, ...]
    masks: dict[str, EndMask | str]
    """The end masks are keyed by their fields in `ParseSettings`."""
    umi: str
    subject: str | None
    group: str | None
    rows: tuple[Row, ...]
    chemistry: str | None
    parents: dict[str, str]
    """The sheet's `father` and `mother`, by those words. `pedigree` checks them."""
    phased_vcf: str | None
    called_vcf: str | None
    kind: str
    mutations: str | None

    @property
    def reads(self) -> tuple[str, ...]:
        """Return the BAMs and CRAMs that are called as they are."""
        return tuple(row.files[0] for row in self.rows if row not in self.lanes)

    @functools.cached_property
    def lanes(self) -> tuple[Row, ...]:
        """Return the rows of which the workflow makes a BAM: FASTQ files, and aligned reads with UMIs."""
        return tuple(row for row in self.rows if row.is_fastq or read_umi(self.umi).place)

    @property
    def has_truth(self) -> bool:
        return bool(self.truth or self.giab)


def read_sheet(path: Path) -> dict[str, Sample]:
    """Return the samples by name, in the sheet's order. A sample with several files has a row for each."""
    rows: dict[str, dict[int, dict[str, Any]]] = {}
    genders: dict[str, set[str]] = {}
    for line, cells in read_rows(path, keys_of(SHEET_ROW)).items():
        where, gender = f"{path}, line {line}", cells.pop(GENDER, "").lower()
        row = check(SHEET_ROW, cells, where).model_dump(by_alias=True, exclude_unset=True)
        if ("truth" in row) != ("confident" in row):
            raise TapwoodError(f"{where}: truth and confident go together; give both or neither")
        row |= {"sex": _SEXES[row["sex"]]} if row.get("sex") in _SEXES else {}
        if _UNFIT_NAME.search(row["sample"]) or not row["sample"].isprintable():
            raise TapwoodError(
                f"{where}: {row['sample']!r} cannot name a file; leave out /, braces, <>, hidden signs and a first dot"
            )
        row[_FILES] = _take_files(row, line, where)
        for earlier_line, earlier in rows.get(row["sample"], {}).items():
            _check_against(row, earlier, where, earlier_line)
        rows.setdefault(row["sample"], {})[line] = row
        if gender:
            genders.setdefault(row["sample"], set()).add(_SEXES.get(gender, gender))
    if not rows:
        raise TapwoodError(f"{path}: has no samples; add a row for each, under the header")
    samples = {}
    for name, by_line in rows.items():
        where = f"{path}, sample {name}"
        try:
            samples[name] = _sample(by_line, _sex_of(genders.get(name, {SheetRow.sex}), where))
        except TapwoodError as error:
            raise TapwoodError(f"{where}: {error}") from None
    _warn_of_like_names(path, samples.values())
    _warn_of_shared_reads(path, samples.values())
    return samples


def region_text(text: str) -> str:
    """Return a region as `parse_regions` takes it. A BED needs no @, which spreadsheets and YAML both trip over."""
    is_bed = text.startswith("@") or text.lower().endswith((".bed", ".bed.gz"))
    return f"@{at_home(text.removeprefix('@'))}" if is_bed else text


def at_home(path: str) -> str:
    """Expand a path's leading ~. Snakemake compares paths as text, so nothing else about it changes."""
    return os.path.expanduser(path)  # noqa: PTH111


def _take_files(cells: dict[str, Any], line: int, where: str) -> Row:
    """Remove a row's files of reads from its cells, and return them."""
    reads, first, second = (cells.pop(key, None) for key in ("reads", "fastq_1", "fastq_2"))
    if not (reads or first):
        raise TapwoodError(f"{where}: {'fastq_1' if second else 'reads or fastq_1'} is missing or empty; fill it in")
    if second and _identity(first) == _identity(second):
        raise TapwoodError(f"{where}: {first} is both fastq_1 and fastq_2; name read 2's file, or leave that empty")
    return Row(line, tuple(map(at_home, filter(None, (reads, first, second)))), not reads)


def _check_against(cells: dict[str, Any], earlier: dict[str, Any], where: str, earlier_line: int) -> None:
    """Refuse a row that repeats a file of an earlier row of its sample, or disagrees with one of its cells."""
    if not set(map(_identity, cells[_FILES].files)).isdisjoint(map(_identity, earlier[_FILES].files)):
        raise TapwoodError(f"{where}: repeats line {earlier_line}; remove one")
    for key, value in cells.items():
        if key != _FILES and earlier.get(key, value) != value:
            raise TapwoodError(f"{where}: its {key} is not that of line {earlier_line}; make them agree")


def _sample(rows: dict[int, dict[str, Any]], default_sex: str) -> Sample:
    """Merge one sample's rows, which are given by line number."""
    cells = {key: value for row in rows.values() for key, value in row.items()}
    try:
        read_umi(cells.get("umi", ""))
    except ValueError as error:
        raise TapwoodError(f"umi: {error}") from None
    by_path, files = "truth" in cells, tuple(row[_FILES] for row in rows.values())
    return Sample(
        name=cells["sample"],
        truth=at_home(cells["truth"]) if by_path else None,
        confident=at_home(cells["confident"]) if by_path else None,
        giab=genome_named(cells["giab"]) if "giab" in cells and not by_path else None,
        sex=cells.get("sex", default_sex),
        train=(by_path or "giab" in cells) and cells.get("train", SheetRow.train),
        convert=cells.get("convert", SheetRow.convert),
        regions=(region_text(cells["regions"]),) if "regions" in cells else (),
        masks={field: cells[key] for key, field in (("nOT", "mask_ot"), ("nOB", "mask_ob")) if key in cells},
        umi=cells.get("umi", ""),
        subject=cells.get("subject"),
        group=cells.get("group"),
        rows=files,
        chemistry=cells.get("chemistry"),
        parents={role: cells[role] for role in PARENTS if role in cells},
        phased_vcf=at_home(cells["phased_vcf"]) if "phased_vcf" in cells else None,
        called_vcf=at_home(cells["called_vcf"]) if "called_vcf" in cells else None,
        kind=cells.get("kind", SheetRow.kind),
        mutations=at_home(cells["mutations"]) if "mutations" in cells else None,
    )


def _sex_of(genders: set[str], where: str) -> str:
    """Return the sex that a sample's cells under `gender` agree on, or else warn and return the default.

    Unlike the column `sex`, that column may hold any words, so none is refused.
    """
    if len(genders) == 1 and genders <= set(SEXES):
        return min(genders)
    given = " and ".join(map(repr, sorted(genders)))
    log.warning("%s: its gender is %s, so its sex is unknown; write male or female in a column sex", where, given)
    return SheetRow.sex


def _warn_of_like_names(path: Path, samples: Iterable[Sample]) -> None:
    """Warn of names that differ only in case or Unicode form, which macOS, Windows and many shares take for one."""
    firsts: dict[str, Sample] = {}
    for sample in samples:
        first = firsts.setdefault(unicodedata.normalize("NFD", sample.name).casefold(), sample)
        if first is not sample:
            log.warning(
                "%s, lines %d and %d: %s and %s differ only in letter case or Unicode form, so on some disks they "
                "share their result files; rename one, or spell them alike if they are one sample",
                *(path, first.rows[0].line, sample.rows[0].line, first.name, sample.name),
            )


def _warn_of_shared_reads(path: Path, samples: Iterable[Sample]) -> None:
    """Warn if two samples have the same file. That is often a slip, but may be meant, to compare masks or regions."""
    firsts: dict[Hashable, tuple[int, str]] = {}
    for sample in samples:
        for line, reads in ((row.line, path) for row in sample.rows for path in row.files):
            first_line, first = firsts.setdefault(_identity(reads), (line, sample.name))
            if first != sample.name:
                log.warning(
                    "%s, lines %d and %d: %s and %s have the same reads, %s; unless that is meant, correct one",
                    *(path, first_line, line, first, sample.name, reads),
                )


def _identity(path: str) -> Hashable:
    """Return a value that is equal for all the names of one file, links included."""
    try:
        status = Path(at_home(path)).stat()
    except OSError:
        return os.path.realpath(at_home(path))
    return status.st_dev, status.st_ino
