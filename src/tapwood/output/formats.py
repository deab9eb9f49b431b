"""Format corrected counts for other tools. docs/reference/formats.md gives each one's columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.hts.tabix import BED_COLUMNS, Columns
from tapwood.methylation.cpgs import Methylation, has_beta, merge_strands
from tapwood.output.text import (
    DOT,
    TAB,
    ZERO,
    Lines,
    end_line,
    format_lines,
    literal,
    put_beta,
    put_byte,
    put_decimal,
    put_number,
    put_text,
)
from tapwood.runtime.arrays import chosen
from tapwood.runtime.jit import kernel, shared, wide

_MERGED, _METHYLKIT, _BISMARK, _BEDGRAPH, _BEDMETHYL, _MODKIT = range(6)
_USUAL_LINE = 80
"""A line usually takes about this many bytes, without the contig's name."""
_PERCENT_SCALE = 10_000
"""Percentages are rounded to one over this.

methylKit gets its counts back by rounding, which this keeps exact up to a depth of 10^6.
"""
_TOP_SCORE = 1000
"""The score column of a bedMethyl is capped at this, the highest score that BED allows."""
_NA, _REF, _NEW = map(literal, ("NA", "\tREF", "\tNEW"))
_CPG, _BLACK, _METHYL, _RED = map(literal, ("\tCpG", "\t0,0,0", "\tm", "\t255,0,0"))
_NO_OTHER_CALLS = literal("\t0" * 5)
"""These zeros are modkit's Nother_mod, Ndelete, Nfail, Ndiff and Nnocall."""
_PLUS, _MINUS, _FORWARD, _REVERSE = map(literal, ("\t+", "\t-", "\tF", "\tR"))


def _with_beta(methylation: Methylation) -> np.ndarray:
    return chosen(methylation.cytosines, has_beta(methylation.cytosines))


def _one_a_base(methylation: Methylation) -> np.ndarray:
    """Return at most one row for each base, for the formats that have no strand.

    Of a base that is in two CpGs, the reference CpG's row stays, or else the first.
    """
    rows = _with_beta(methylation)
    firsts = np.flatnonzero(np.diff(rows["position"]) == 0)
    keep = np.ones(len(rows), bool)
    keep[firsts + rows["is_new"][firsts + 1]] = False
    return chosen(rows, keep)


class Format(NamedTuple):
    """A format holds its code in the kernel, its header, its index's columns, and the function that picks its rows."""

    code: int
    header: str
    columns: Columns
    select: Callable[[Methylation], np.ndarray]

    def lines(self, contig: str, methylation: Methylation) -> Lines:
        """Return one window's lines in this format."""
        rows = self.select(methylation)
        return format_lines(_format, contig, len(rows), _USUAL_LINE, self.code, rows)


LAYOUTS = {
    "merged": Format(
        _MERGED,
        "#chr\tstart\tend\tbeta_est\tmod_corrected\tunmod_corrected\tcpg\n",
        BED_COLUMNS,
        lambda methylation: merge_strands(methylation.pairs),
    ),
    "methylkit": Format(
        _METHYLKIT,
        "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n",
        Columns(preset=0, contig=2, start=3, end=3, title_lines=1),
        _with_beta,
    ),
    "bismark": Format(_BISMARK, "", Columns(preset=0, contig=1, start=2, end=3), _one_a_base),
    "bedgraph": Format(_BEDGRAPH, "track type=bedGraph\n", BED_COLUMNS._replace(title_lines=1), _one_a_base),
    "bedmethyl": Format(_BEDMETHYL, "", BED_COLUMNS, _with_beta),
    "modkit": Format(_MODKIT, "", BED_COLUMNS, _with_beta),
}
"""These are the formats of `settings.FORMATS` that are text and hold only CpGs."""


@kernel
def _format(lines: Lines, contig: np.ndarray, code: int, rows: np.ndarray) -> int:
    out = lines.text
    for index in range(len(rows)):
        row, at = rows[index], put_text(out, lines.starts[index], contig)
        if code == _MERGED:
            at = _put_counts(out, put_beta(out, _put_span(out, at, row, 0, 2), TAB, row, _NA), row)
            at = put_text(out, at, _NEW if row["is_new"] else _REF)
        elif code == _METHYLKIT:
            at = _put_methylkit(out, at, contig, row)
        elif code == _BEDMETHYL:
            at = _put_bedmethyl(out, at, row)
        elif code == _MODKIT:
            at = _put_modkit(out, at, row)
        else:
            at = _put_percent(out, _put_span(out, at, row, wide(code == _BISMARK), 1), row, row["mod"])
            at = _put_counts(out, at, row) if code == _BISMARK else at
        end_line(lines, index, at, row["position"], row["position"] + (2 if code == _MERGED else 1))
    return len(rows)


@shared
def _depth(row: np.void) -> int:
    return wide(row["mod"]) + wide(row["unmod"])


@shared
def _put_span(out: np.ndarray, at: int, row: np.void, start: int, end: int) -> int:
    """Write two columns: the row's position plus `start`, and its position plus `end`."""
    return put_number(out, put_number(out, at, TAB, row["position"] + start), TAB, row["position"] + end)


@shared
def _put_counts(out: np.ndarray, at: int, row: np.void) -> int:
    return put_number(out, put_number(out, at, TAB, row["mod"]), TAB, row["unmod"])


@shared
def _put_percent(out: np.ndarray, at: int, row: np.void, count: int) -> int:
    return put_decimal(out, at, TAB, 100 * count / _depth(row), _PERCENT_SCALE)


@shared
def _put_methylkit(out: np.ndarray, at: int, contig: np.ndarray, row: np.void) -> int:
    """Write the rest of a methylKit line. As after bisulfite, `freqC` is the methylated percentage."""
    at = put_byte(out, put_number(out, at, DOT, row["position"] + 1), TAB)
    at = put_number(out, put_text(out, at, contig), TAB, row["position"] + 1)
    at = put_number(out, put_text(out, at, _FORWARD if row["strand"] == OT else _REVERSE), TAB, _depth(row))
    return _put_percent(out, _put_percent(out, at, row, row["mod"]), row, row["unmod"])


@shared
def _put_bed9(out: np.ndarray, at: int, row: np.void, name: np.ndarray, score: int, colour: np.ndarray) -> int:
    """Write columns 2 to 9 of a BED line, from `chromStart` to `itemRgb`."""
    at = put_number(out, put_text(out, _put_span(out, at, row, 0, 1), name), TAB, score)
    at = _put_span(out, put_text(out, at, _PLUS if row["strand"] == OT else _MINUS), row, 0, 1)
    return put_text(out, at, colour)


@shared
def _methylated_in(row: np.void, parts: int) -> int:
    """Return a row's β times `parts`, rounded to a whole number. A half is rounded up."""
    return (2 * parts * wide(row["mod"]) + _depth(row)) // (2 * _depth(row))


@shared
def _put_bedmethyl(out: np.ndarray, at: int, row: np.void) -> int:
    at = _put_bed9(out, at, row, _CPG, min(_depth(row), _TOP_SCORE), _BLACK)
    return put_number(out, put_number(out, at, TAB, _depth(row)), TAB, _methylated_in(row, 100))


@shared
def _put_modkit(out: np.ndarray, at: int, row: np.void) -> int:
    """Write the rest of a line of modkit's bedMethyl. The percentage always has two decimals."""
    at = put_number(out, _put_bed9(out, at, row, _METHYL, _depth(row), _RED), TAB, _depth(row))
    percent, hundredths = divmod(_methylated_in(row, 10_000), 100)
    at = put_number(out, put_number(out, at, TAB, percent), DOT, hundredths // 10)
    at = put_byte(out, at, ZERO + hundredths % 10)
    return put_text(out, _put_counts(out, at, row), _NO_OTHER_CALLS)
