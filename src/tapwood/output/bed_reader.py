"""Read a finished CpG BED back as arrays."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.output.bed import BED_HEADER
from tapwood.output.blocks import READ_BYTES, TextReader, by_contig, number_at, same_contig, split_line
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel

ROW = np.dtype(
    [
        ("position", "i4"),
        ("mod", "i4"),  # corrected for genotype, like `unmod`
        ("unmod", "i4"),
        ("coverage", "i4"),
        ("strand", "u1"),
        ("is_new", "?"),
        ("ploidy", "u1"),
        ("copies", "u1"),  # of the CpG's own base in the genotype
    ],
    align=True,
)

_NAMES = BED_HEADER.split()
_COLUMNS = len(_NAMES)
_START, _STRAND, _COVERAGE, _GENOTYPE, _CPG, _MOD, _UNMOD = map(
    _NAMES.index, ("start", "strand", "coverage", "genotype", "cpg", "mod_corrected", "unmod_corrected")
)
_PLUS, _C, _G, _NEW = b"+CGN"


def read_cpg_bed(path: Path, read_bytes: int = READ_BYTES) -> Iterator[tuple[str, np.ndarray]]:
    """Runs of `ROW`s, each of one contig. No run parts the two bases of a CpG, or two rows of one base."""
    held_contig, held = "", np.zeros(0, ROW)
    for runs in map(lambda text: by_contig(path, text, _parse), TextReader(path, read_bytes)):  # noqa: C417 (frees text)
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


def cpg_starts(rows: np.ndarray) -> np.ndarray:
    """The index of each CpG's first row."""
    return np.flatnonzero(np.diff(rows["position"] - rows["strand"], prepend=-2))


def merge_strands(rows: np.ndarray) -> np.ndarray:
    """A row for each CpG, at its C, with the counts of both strands added."""
    starts = cpg_starts(rows)
    merged = rows.take(starts)
    merged["position"] -= merged["strand"]
    merged["strand"] = OT
    for name in ("mod", "unmod"):
        merged[name] = np.add.reduceat(rows[name], starts)
    return merged


def has_beta(rows: np.ndarray) -> np.ndarray:
    return (rows["mod"] > 0) | (rows["unmod"] > 0)


def _parse(text: np.ndarray, contig: np.ndarray) -> tuple[np.ndarray, int]:
    rows = np.empty(len(text) // _COLUMNS, ROW)
    count, size = _parse_rows(text, contig, np.zeros(_COLUMNS + 2, np.int64), rows)
    return joined([rows[:count]]), size


@kernel
def _parse_rows(text: np.ndarray, contig: np.ndarray, fields: np.ndarray, rows: np.ndarray) -> tuple[int, int]:
    count = at = 0
    while at < len(text):
        columns, end = split_line(text, at, fields)
        if columns != _COLUMNS or not same_contig(text, fields, contig):
            break
        row = rows[count]
        row["position"], row["coverage"] = number_at(text, fields, _START), number_at(text, fields, _COVERAGE)
        row["mod"], row["unmod"] = number_at(text, fields, _MOD), number_at(text, fields, _UNMOD)
        row["strand"], row["is_new"] = OT if text[fields[_STRAND]] == _PLUS else OB, text[fields[_CPG]] == _NEW
        if min(row["position"] - row["strand"], row["coverage"], row["mod"], row["unmod"]) < 0:
            break
        row["ploidy"] = row["copies"] = 0
        for base in range(fields[_GENOTYPE], fields[_GENOTYPE + 1] - 1, 2):
            row["ploidy"] += 1
            row["copies"] += text[base] == (_C if row["strand"] == OT else _G)
        count, at = count + 1, end
    return count, at
