"""Migrate a sample sheet of an earlier release, which ignored the columns that it did not know.

Such a sheet may hold anything under the names that have since gained a meaning. Release 0.1 took only BAMs and CRAMs,
and 0.2 had no `chemistry`, `kind`, `mutations` or parents. What would now be refused there is dropped with a warning,
so the rest of the package has one strict set of rules for all columns.
"""

import contextlib
import logging
from pathlib import Path

from tapwood.align.settings import read_umi
from tapwood.chemistry.rates import read_chemistry
from tapwood.qc.settings import read_kind

log = logging.getLogger(__name__)

_LABELS = ("umi", "subject", "group", "father", "mother", "kind", "mutations")
_FASTQS = ("fastq_1", "fastq_2")


def migrate(path: Path, header: list[str], rows: dict[int, dict[str, str]]) -> None:
    """Edit in place the names of the columns, and the filled cells of each row, which are given by line number."""
    for name in (*_LABELS, "chemistry", *_FASTQS * ("reads" in header)):
        while header.count(name) > 1:
            log.warning("%s: the column %s is there twice, so its last filled cell counts", path, name)
            header.remove(name)
    samples: dict[str, dict[int, dict[str, str]]] = {}
    for line, row in rows.items():
        earlier = samples.setdefault(row.get("sample", ""), {})
        _drop_other_meanings(f"{path}, line {line}", row)
        if "reads" in row:
            _drop_overridden(f"{path}, line {line}", row, earlier)
        earlier[line] = row
    for name, by_line in samples.items():
        if all("reads" in row for row in by_line.values()):
            _drop_unusable_umi(f"{path}, sample {name}", list(by_line.values()))


def _drop_overridden(where: str, row: dict[str, str], earlier: dict[int, dict[str, str]]) -> None:
    """Drop the FASTQ files beside a row's `reads`, and the labels of its sample's earlier rows that differ from it."""
    if [row.pop(name) for name in _FASTQS if name in row]:
        log.warning("%s: has reads, so its FASTQ files are not aligned; to align them, empty that cell", where)
    for line, other in earlier.items():
        for name in _LABELS:
            if name in row and other.get(name, row[name]) != row[name]:
                log.warning("%s: its %s is not that of line %d, so the later one counts", where, name, line)
                del other[name]


def _drop_other_meanings(where: str, row: dict[str, str]) -> None:
    """Drop such cells as a `chemistry` that is a version of reagents, a `kind` of tissue, or `mutations` by name."""
    for name, read in (("chemistry", read_chemistry), ("kind", read_kind), ("mutations", _read_vcf_name)):
        try:
            if name in row:
                read(row[name])
        except ValueError as error:
            log.warning("%s: its %s is ignored; %s", where, name, error)
            del row[name]


def _read_vcf_name(given: str) -> str:
    if not given.lower().endswith((".vcf", ".vcf.gz", ".vcf.bgz", ".bcf")):
        raise ValueError(f"{given!r} should name a VCF")
    return given


def _drop_unusable_umi(where: str, rows: list[dict[str, str]]) -> None:
    """Drop the `umi` of a sample of aligned reads, unless it names a place where such reads can have one."""
    umi = next((row["umi"] for row in rows if "umi" in row), "")
    with contextlib.suppress(ValueError):
        if not any(read_umi(umi).prefixes):
            return
    log.warning("%s: its umi %r is ignored; for aligned reads, write name or RX", where, umi)
    for row in rows:
        row.pop("umi", None)
