"""Write the cohort's matrices of methylated counts and of coverage: sites by samples, on one site list.

A site is a CpG with its strands merged, or in another context a single cytosine. All samples' files are read side
by side, one span of the genome at a time.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.hts import bgzf
from tapwood.methylation.cpgs import CYTOSINE, has_beta, merge_strands
from tapwood.output.bed_reader import read_cytosines
from tapwood.output.files import Outputs
from tapwood.output.pieces import Piece, make_piece
from tapwood.output.settings import CPG
from tapwood.output.spreadsheet import as_text, table_text
from tapwood.output.text import TAB, Lines, end_line, format_lines, literal, put_number, put_text
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import Workers

_SPAN_BY_SAMPLES = 1 << 26
"""The most that a span's bases times the samples may come to.

With a CpG in a hundred bases, a matrix then has under a million cells a span.
"""
_LONGEST_SPAN = 1 << 22
"""The most bases in a span, however few the samples are."""
_DENSER = 32
"""Another context has up to about this many sites for each CpG, so its spans are that much shorter."""
_USUAL_START = 16
"""A first guess at the bytes of a line's position and label, by which a buffer is sized."""
_USUAL_CELL = 4
"""A first guess at the bytes of each count."""
_REF = literal("\tREF")
"""The `cpg` column of a CpG that the reference has."""
_NEW = literal("\tNEW")
"""The `cpg` column of a de-novo CpG."""
_PLUS = literal("\t+")
"""The `strand` column of a cytosine of the top strand."""
_MINUS = literal("\t-")
"""The `strand` column of a cytosine of the bottom strand."""


class Span(NamedTuple):
    """All samples' sites in one span of a contig, which begins at `start`."""

    contig: str
    start: int
    rows: list[np.ndarray]
    """An array of `CYTOSINE` rows for each sample."""
    are_cpgs: bool


class _SampleSites:
    """A reader of one sample's file, which hands out in order a context's sites that have a β."""

    def __init__(self, path: Path, context: str, ranks: Mapping[str, int], left_out: Collection[str]) -> None:
        self._path, self._context, self._ranks, self._left_out = path, context, ranks, left_out
        self._runs, self._rows = read_cytosines(path, context, 2 * bgzf.MAX_BLOCK), np.zeros(0, CYTOSINE)
        self._last = (-1, 0)
        self.next: tuple[int, int] | None = None
        """The contig's rank and the position of the first site not yet taken, or None at the file's end."""
        self._refill()

    def take(self, rank: int, end: int) -> np.ndarray:
        """Remove and return the rows before position `end` on the contig whose rank in the reference is `rank`."""
        parts = []
        while self.next and self.next < (rank, end):
            count = self._rows["position"].searchsorted(np.int32(end))
            parts.append(self._rows[:count])
            self._rows = self._rows[count:]
            if len(self._rows):
                self.next = rank, int(self._rows["position"][0])
            else:
                self._refill()
        return parts[0] if len(parts) == 1 else joined([np.zeros(0, CYTOSINE), *parts])

    def _refill(self) -> None:
        """Read on to the next rows that are wanted, and check that they are in the reference's order."""
        self.next = None
        for contig, rows in self._runs:
            rows = merge_strands(rows) if self._context == CPG else rows
            rows = chosen(rows, has_beta(rows))
            if len(rows) and contig not in self._left_out:
                rank, positions = self._ranks.get(contig, -1), rows["position"]
                if (rank, positions[0]) <= self._last or rank < 0 or (np.diff(_places(rows, 0)) <= 0).any():
                    raise TapwoodError(f"{self._path}: not in the reference's order; call the sample again")
                self._rows, self.next, self._last = rows, (rank, int(positions[0])), (rank, int(positions[-1]))
                return


def write_matrices(
    files: Mapping[str, Path],
    contigs: Sequence[str],
    left_out: Collection[str],
    methylated: Path,
    coverage: Path,
    threads: int = 1,
    context: str = CPG,
) -> None:
    """Write the two matrices, with a row for each site at which any sample has a β, and 0 where a sample has none.

    `files` maps each sample's name to its CpG BED or, for another `context`, to its cytosine report. `contigs` are the
    reference's, in its order, and those in `left_out` are skipped.
    """
    header = table_text([["chr", "pos", "cpg" if context == CPG else "strand", *map(as_text, files)]])
    with Outputs(longest_contig=0) as outputs, Workers(threads) as workers:
        tables = [outputs.open(path, header, columns=None) for path in (methylated, coverage)]
        for pieces in workers.map(_format_span, spans_of(files.values(), contigs, left_out, workers, context)):
            for table, piece in zip(tables, pieces, strict=True):
                table.add("", piece)


def spans_of(
    files: Iterable[Path], contigs: Sequence[str], left_out: Collection[str], workers: Workers, context: str = CPG
) -> Iterator[Span]:
    """Yield the samples' rows span by span. Each span starts at the first site that any sample has left."""
    ranks, are_cpgs = {contig: rank for rank, contig in enumerate(contigs)}, context == CPG
    samples = [_SampleSites(path, context, ranks, left_out) for path in files]
    length = min(_SPAN_BY_SAMPLES // len(samples), _LONGEST_SPAN) // (1 if are_cpgs else _DENSER)
    share = -(-len(samples) // workers.threads)
    groups = [samples[first : first + share] for first in range(0, len(samples), share)]
    while waiting := [sample.next for sample in samples if sample.next]:
        rank, start = min(waiting)
        tasks = [(group, rank, min(start + length, np.iinfo(np.int32).max)) for group in groups]
        yield Span(contigs[rank], start, [rows for taken in workers.map(_take, tasks) for rows in taken], are_cpgs)


def _take(task: tuple[list[_SampleSites], int, int]) -> list[np.ndarray]:
    samples, rank, end = task
    return [sample.take(rank, end) for sample in samples]


def _places(rows: np.ndarray, start: int) -> np.ndarray:
    """Number the sites from position `start` on. Each position has two, since a C>G variant changes the strand."""
    return 2 * (rows["position"].astype(np.int64) - start) + rows["strand"]


def tabulate(span: Span) -> tuple[np.ndarray, np.ndarray]:
    """Return a `CYTOSINE` row for each of a span's sites, and the methylated and total counts.

    The counts have the shape (2, sites, samples).
    """
    rows = joined(span.rows)
    offsets = _places(rows, span.start)
    sources = np.full(offsets.max() + 1, -1, np.int32)
    sources[offsets] = np.arange(len(rows), dtype=np.int32)
    listed = sources >= 0
    sites = rows.take(sources[listed])
    lines = np.cumsum(listed, dtype=np.int32)[offsets] - 1
    columns = np.repeat(np.arange(len(span.rows)), [len(part) for part in span.rows])
    counts = np.zeros((2, len(sites), len(span.rows)), np.int32)
    counts[0][lines, columns], counts[1][lines, columns] = rows["mod"], rows["mod"] + rows["unmod"]
    return sites, counts


def _format_span(span: Span) -> list[Piece]:
    """Return one span's compressed lines of the methylated matrix, and those of the coverage matrix."""
    (sites, counts), usual_line = tabulate(span), _USUAL_START + _USUAL_CELL * len(span.rows)
    texts = (format_lines(_format, span.contig, len(sites), usual_line, sites, each, span.are_cpgs) for each in counts)
    return [make_piece(text, compressed=True) for text in texts]


@kernel
def _format(lines: Lines, contig: np.ndarray, sites: np.ndarray, table: np.ndarray, are_cpgs: bool) -> int:
    out = lines.text
    for line in range(len(sites)):
        position = sites[line]["position"]
        at = put_number(out, put_text(out, lines.starts[line], contig), TAB, position + 1)
        if are_cpgs:
            at = put_text(out, at, _NEW if sites[line]["is_new"] else _REF)
        else:
            at = put_text(out, at, _PLUS if sites[line]["strand"] == OT else _MINUS)
        for count in table[line]:
            at = put_number(out, at, TAB, count)
        end_line(lines, line, at, position, position + 1)
    return len(sites)
