"""Write β of CpGs or of regions by samples, as the BEDs of phenotypes that tensorQTL and QTLtools read.

The two differ. tensorQTL takes four columns before the samples and no missing value, so a sample without a β gets the
mean of the others. QTLtools takes six, and `NA`.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.cohort.matrices import Span, spans_of, tabulate
from tapwood.cohort.region_matrices import CELLS_AT_ONCE
from tapwood.genome.bed import Interval
from tapwood.genome.reference import Reference
from tapwood.hts.tabix import BED_COLUMNS
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.pieces import Piece
from tapwood.output.text import TAB, Lines, end_line, format_lines, literal, put_decimal, put_number, put_text
from tapwood.runtime.jit import kernel, shared
from tapwood.runtime.threads import Workers

_LEAST_COVERAGE = 5
"""A sample has a β only where it has at least this many fragments."""
_LEAST_SHARE = 0.8
"""A row is written only if at least this share of the samples have a β."""
_HEADS = "#chr\tstart\tend\tphenotype_id", "#Chr\tstart\tend\tpid\tgid\tstrand"
_NA, _STRAND = literal("\tNA"), literal("\t+")
_USUAL_START, _USUAL_CELL = 70, 7
_TAB_TEXT, _UNDERSCORE = literal("\t"), ord("_")


class _Phenotypes(NamedTuple):
    """Some rows of one contig, in order of position."""

    spans: np.ndarray
    """Each row's start and end, in shape (rows, 2)."""
    counts: np.ndarray
    """The methylated and the total counts, in shape (2, rows, samples)."""
    names: Lines
    """The rows' IDs. With none, each is named by its contig and its 1-based position."""


def write_cpg_phenotypes(
    beds: Mapping[str, Path], reference: Reference, left_out: Collection[str], threads: int, *paths: Path
) -> None:
    """Write the files for tensorQTL and for QTLtools, from each sample's CpG BED. A CpG's row spans its C."""
    with Outputs(reference.longest) as outputs, Workers(threads) as workers:
        files = _open(outputs, paths, list(beds))

        def pieces_of(span: Span) -> tuple[str, list[Piece]]:
            sites, counts = tabulate(span)
            spans = sites["position"].astype(np.int64)[:, None] + [0, 1]
            return span.contig, _pieces(files, span.contig, _Phenotypes(spans, counts, Lines.unplaced(b"")))

        for contig, pieces in workers.map(
            pieces_of, spans_of(beds.values(), list(reference.lengths), left_out, workers)
        ):
            for file, piece in zip(files, pieces, strict=True):
                file.add(contig, piece)


def write_region_phenotypes(
    sums: Mapping[str, Path], reference: Reference, regions: Sequence[Interval], *paths: Path
) -> None:
    """Write the same for regions, in the reference's order. `sums` is as for `write_region_matrices`."""
    ranks, names, step = dict(zip(reference.lengths, itertools.count())), _ids(regions), CELLS_AT_ONCE // len(sums)
    order = sorted(range(len(regions)), key=lambda number: (ranks[regions[number].contig], *regions[number][1:3]))
    with Outputs(reference.longest) as outputs:
        files = _open(outputs, paths, list(sums))
        for contig, numbers in itertools.groupby(order, lambda number: regions[number].contig):
            while some := list(itertools.islice(numbers, step)):
                counts = np.stack([np.load(path, "r")[some] for path in sums.values()]).T.astype(np.int32, order="C")
                spans = np.array([regions[number][1:3] for number in some], np.int64)
                rows = _Phenotypes(spans, counts, Lines.of([names[number].encode() for number in some], *spans.T))
                for file, piece in zip(files, _pieces(files, contig, rows), strict=True):
                    file.add(contig, piece)


def _ids(regions: Sequence[Interval]) -> list[str]:
    """Return each region's name, made distinct and free of spaces as both tools need. A nameless one has its place."""
    names = [
        "_".join(name.split()) if name.strip(". ") else f"{contig}_{start + 1}_{end}"
        for contig, start, end, name in regions
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{number}" for number, name in enumerate(names, 1)]


def _open(outputs: Outputs, paths: Sequence[Path], samples: list[str]) -> list[OutputFile]:
    """Start both files. The samples' names stand as they are, since the tools match them with the VCF's."""
    headers = ["\t".join([head, *samples]) + "\n" for head in _HEADS]
    return [outputs.open(path, header, BED_COLUMNS) for path, header in zip(paths, headers, strict=True)]


def _pieces(files: list[OutputFile], contig: str, rows: _Phenotypes) -> list[Piece]:
    usual = _USUAL_START + _USUAL_CELL * rows.counts.shape[2]
    return [
        file.piece_of(format_lines(_format, contig, len(rows.spans), usual, rows, for_qtltools))
        for file, for_qtltools in zip(files, (False, True), strict=True)
    ]


@kernel
def _format(lines: Lines, contig: np.ndarray, rows: _Phenotypes, for_qtltools: bool) -> int:
    out, count = lines.text, 0
    for row in range(len(rows.spans)):
        methylated, totals, summed, known = rows.counts[0, row], rows.counts[1, row], 0.0, 0
        for sample in range(len(totals)):
            if totals[sample] >= _LEAST_COVERAGE:
                summed, known = summed + methylated[sample] / totals[sample], known + 1
        if known < _LEAST_SHARE * len(totals):
            continue
        start, end = rows.spans[row, 0], rows.spans[row, 1]
        at = put_number(out, put_number(out, put_text(out, lines.starts[count], contig), TAB, start), TAB, end)
        at = _put_id(out, at, contig, rows, row)
        at = put_text(out, _put_id(out, at, contig, rows, row), _STRAND) if for_qtltools else at
        for sample in range(len(totals)):
            if totals[sample] >= _LEAST_COVERAGE:
                at = put_decimal(out, at, TAB, methylated[sample] / totals[sample], 10_000)
            else:
                at = put_text(out, at, _NA) if for_qtltools else put_decimal(out, at, TAB, summed / known, 10_000)
        end_line(lines, count, at, start, end)
        count += 1
    return count


@shared
def _put_id(out: np.ndarray, at: int, contig: np.ndarray, rows: _Phenotypes, row: int) -> int:
    at, names = put_text(out, at, _TAB_TEXT), rows.names
    if len(names.positions):
        return put_text(out, at, names.text[names.starts[row] : names.starts[row + 1]])
    return put_number(out, put_text(out, at, contig), _UNDERSCORE, rows.spans[row, 1])
