"""Write a CpG BED's corrected counts in the formats of other tools. docs/formats.md gives each one's columns."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.output.bed_reader import has_beta, merge_strands, read_cpg_bed
from tapwood.output.blocks import block_writer, compress
from tapwood.output.text import DOT, NEWLINE, TAB, literal, put_beta, put_byte, put_decimal, put_number, put_text
from tapwood.runtime.arrays import chosen
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.threads import ordered_map

_MERGED, _METHYLKIT, _BISMARK, _BEDGRAPH, _BEDMETHYL = range(5)
_LONGEST_LINE = 110  # but for the contig's name, which may stand twice
_PERCENT_SCALE = 10_000  # methylKit gets its counts back by rounding, which this keeps exact up to a depth of 10^6
_TOP_SCORE = 1000
_NA, _REF, _NEW, _NAME, _COLOUR = map(literal, ("NA", "\tREF", "\tNEW", "\tCpG", "\t0,0,0"))
_PLUS, _MINUS, _FORWARD, _REVERSE = map(literal, ("\t+", "\t-", "\tF", "\tR"))


def _with_beta(rows: np.ndarray) -> np.ndarray:
    return chosen(rows, has_beta(rows))


def _one_a_base(rows: np.ndarray) -> np.ndarray:
    """For formats without a strand. Of a base in two CpGs, the reference CpG's row stays, or else the first."""
    rows = _with_beta(rows)
    firsts = np.flatnonzero(np.diff(rows["position"]) == 0)
    keep = np.ones(len(rows), bool)
    keep[firsts + rows["is_new"][firsts + 1]] = False
    return chosen(rows, keep)


class _Format(NamedTuple):
    code: int
    header: str
    select: Callable[[np.ndarray], np.ndarray]


_FORMATS = {
    "merged": _Format(_MERGED, "#chr\tstart\tend\tbeta_est\tmod_corrected\tunmod_corrected\tcpg\n", merge_strands),
    "methylkit": _Format(_METHYLKIT, "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n", _with_beta),
    "bismark": _Format(_BISMARK, "", _one_a_base),
    "bedgraph": _Format(_BEDGRAPH, "track type=bedGraph\n", _one_a_base),
    "bedmethyl": _Format(_BEDMETHYL, "", _with_beta),
}


def write_format(bed: Path, name: str, output: Path, threads: int = 1) -> None:
    """`name` is a key of `settings.FORMATS`."""
    code, header, select = _FORMATS[name]

    def convert(run: tuple[str, np.ndarray]) -> np.ndarray:
        contig, rows = literal(run[0]), select(run[1])
        text = np.empty(len(rows) * (2 * len(contig) + _LONGEST_LINE), np.uint8)
        return compress(text[: _format(code, contig, rows, text)])

    with block_writer(output, header) as write:
        for blocks in ordered_map(convert, read_cpg_bed(bed), threads):
            write(blocks)


@kernel
def _format(code: int, contig: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    at = 0
    for row in rows:
        at = put_text(out, at, contig)
        if code == _MERGED:
            at = _put_counts(out, put_beta(out, _put_span(out, at, row, 0, 2), TAB, row, _NA), row)
            at = put_text(out, at, _NEW if row["is_new"] else _REF)
        elif code == _METHYLKIT:
            at = _put_methylkit(out, at, contig, row)
        elif code == _BEDMETHYL:
            at = _put_bedmethyl(out, at, row)
        else:
            at = _put_percent(out, _put_span(out, at, row, wide(code == _BISMARK), 1), row, row["mod"])
            at = _put_counts(out, at, row) if code == _BISMARK else at
        at = put_byte(out, at, NEWLINE)
    return at


@shared
def _depth(row: np.void) -> int:
    return wide(row["mod"]) + wide(row["unmod"])


@shared
def _put_span(out: np.ndarray, at: int, row: np.void, start: int, end: int) -> int:
    return put_number(out, put_number(out, at, TAB, row["position"] + start), TAB, row["position"] + end)


@shared
def _put_counts(out: np.ndarray, at: int, row: np.void) -> int:
    return put_number(out, put_number(out, at, TAB, row["mod"]), TAB, row["unmod"])


@shared
def _put_percent(out: np.ndarray, at: int, row: np.void, count: int) -> int:
    return put_decimal(out, at, TAB, 100 * count / _depth(row), _PERCENT_SCALE)


@shared
def _put_methylkit(out: np.ndarray, at: int, contig: np.ndarray, row: np.void) -> int:
    """As after bisulfite, `freqC` is the methylated share."""
    at = put_byte(out, put_number(out, at, DOT, row["position"] + 1), TAB)
    at = put_number(out, put_text(out, at, contig), TAB, row["position"] + 1)
    at = put_number(out, put_text(out, at, _FORWARD if row["strand"] == OT else _REVERSE), TAB, _depth(row))
    return _put_percent(out, _put_percent(out, at, row, row["mod"]), row, row["unmod"])


@shared
def _put_bedmethyl(out: np.ndarray, at: int, row: np.void) -> int:
    at = put_number(out, put_text(out, _put_span(out, at, row, 0, 1), _NAME), TAB, min(_depth(row), _TOP_SCORE))
    at = _put_span(out, put_text(out, at, _PLUS if row["strand"] == OT else _MINUS), row, 0, 1)
    return _put_percent(out, put_number(out, put_text(out, at, _COLOUR), TAB, _depth(row)), row, row["mod"])
