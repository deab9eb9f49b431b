"""Format the records of a VCF of several samples.

Throughout, `rows` holds one sample's `COPIES` rows for the ALTs of one record.
"""

import numpy as np

from tapwood.evidence.given import GivenAlleles
from tapwood.genotyping.calls import HALVED, MAX_QUALITY, first_partner
from tapwood.genotyping.copies import OWN_PRIOR, WHOLE
from tapwood.output.text import (
    COLON,
    COMMA,
    DOT,
    SLASH,
    TAB,
    Lines,
    end_line,
    format_lines,
    literal,
    put_bases,
    put_byte,
    put_decimal,
    put_letter,
    put_number,
    put_text,
)
from tapwood.runtime.jit import kernel, shared, wide

_USUAL_START, _USUAL_SAMPLE = 80, 40
"""A line's first nine columns, and each sample's, usually take about this many bytes."""
_NO_ID, _TO_AC, _AN, _KEYS, _AF = map(literal, ("\t.", "\tPASS\tAC", ";AN", "\tGT:GQ:PL:DP:AD:QS:ML", ":AF"))
_EQUALS, _BAR = b"=|"


def format_joint(
    contig: str,
    alleles: GivenAlleles,
    table: np.ndarray,
    starts: np.ndarray,
    genotypes: np.ndarray,
    qualities: np.ndarray,
    is_phased: np.ndarray,
) -> Lines:
    """Return a line for each record in which a sample has an ALT.

    `table` has a `COPIES` row for each allele and sample, and the other arrays are the fields of a `Joint`.
    """
    usual, called = _USUAL_START + _USUAL_SAMPLE * table.shape[1], (genotypes, qualities, is_phased)
    return format_lines(_format, contig, len(starts) - 1, usual, alleles, table, starts, *called)


@kernel
def _format(
    lines: Lines,
    contig: np.ndarray,
    alleles: GivenAlleles,
    table: np.ndarray,
    starts: np.ndarray,
    genotypes: np.ndarray,
    qualities: np.ndarray,
    is_phased: np.ndarray,
) -> int:
    out, count = lines.text, 0
    for record in range(len(starts) - 1):
        first, end, is_carried, by_fraction = starts[record], starts[record + 1], False, False
        for sample in range(table.shape[1]):
            is_carried |= max(genotypes[record, sample, 0], genotypes[record, sample, 1]) > 0
            by_fraction |= table[first, sample]["fraction"] >= 0
        if not is_carried:
            continue
        position = wide(alleles.rows[first]["position"])
        at = put_text(out, put_number(out, put_text(out, lines.starts[count], contig), TAB, position + 1), _NO_ID)
        at, span = _put_alleles(out, at, alleles.rows[first:end], alleles.bases)
        at = put_text(out, _put_counts(out, at, table[first:end], genotypes[record]), _KEYS)
        at = put_text(out, at, _AF) if by_fraction else at
        for sample in range(table.shape[1]):
            rows = table[first:end, sample]
            for copy in range(rows[0]["ploidy"]):
                separator = TAB if copy == 0 else _BAR if is_phased[record, sample] else SLASH
                at = _put_value(out, at, separator, wide(genotypes[record, sample, copy]), 1)
            at = _put_evidence(out, put_number(out, at, COLON, qualities[record, sample]), rows)
            for alt in range(len(rows) * by_fraction):
                at = _put_value(out, at, COMMA if alt else COLON, wide(rows[alt]["fraction"]), WHOLE)
        end_line(lines, count, at, position, position + span)
        count += 1
    return count


@shared
def _put_value(out: np.ndarray, at: int, separator: int, value: int, unit: int) -> int:
    """Write a separator, and then a value over its unit, or a dot if the value is negative."""
    if value < 0:
        return put_byte(out, put_byte(out, at, separator), DOT)
    return put_decimal(out, at, separator, value / unit, unit)


@shared
def _put_alleles(out: np.ndarray, at: int, rows: np.ndarray, bases: np.ndarray) -> tuple[int, int]:
    """Write REF, which is the longest of the alleles' own, and ALT. Return where they end, and REF's length."""
    longest = 0
    for alt in range(len(rows)):
        longest = alt if rows[alt]["span"] > rows[longest]["span"] else longest
    ref = bases[rows[longest]["first"] :][: rows[longest]["span"]]
    at = put_bases(out, at, TAB, ref)
    for alt in range(len(rows)):
        row = rows[alt]
        at = put_bases(out, at, COMMA if alt else TAB, bases[row["first"] + row["span"] :][: row["length"]])
        for base in ref[row["span"] :]:
            at = put_letter(out, at, base)
    return at, len(ref)


@shared
def _put_counts(out: np.ndarray, at: int, table: np.ndarray, genotypes: np.ndarray) -> int:
    """Write QUAL, which is that of the surest carrier alone, then FILTER, and then AC and AN."""
    quality = called = 0
    for sample in range(len(genotypes)):
        for copy in range(table[0, sample]["ploidy"]):
            place = wide(genotypes[sample, copy])
            called += place >= 0
            quality = max(quality, table[place - 1, sample]["costs"][0] - OWN_PRIOR) if place > 0 else quality
    at = put_text(out, put_number(out, at, TAB, min(quality, MAX_QUALITY)), _TO_AC)
    for alt in range(len(table)):
        copies = 0
        for sample in range(len(genotypes)):
            for copy in range(table[0, sample]["ploidy"]):
                copies += genotypes[sample, copy] == alt + 1
        at = put_number(out, at, COMMA if alt else _EQUALS, copies)
    return put_number(out, put_text(out, at, _AN), _EQUALS, called)


@shared
def _likelihood(rows: np.ndarray, low: int, high: int) -> int:
    """Return a genotype's cost in phreds, which is at least that of its number of copies of any one ALT."""
    cost = 0
    for alt in range(len(rows)):
        cost = max(cost, wide(rows[alt]["pl"][wide(low == alt + 1) + (high == alt + 1)]))
    return cost


@shared
def _put_evidence(out: np.ndarray, at: int, rows: np.ndarray) -> int:
    """Write PL, DP, AD, QS and ML. An allele's QS is what its fragments would cost if the sample lacked it."""
    ploidy, best, depth, refs, against = wide(rows[0]["ploidy"]), 1 << 30, 0, 1 << 30, 1 << 30
    for high in range(len(rows) + 1):
        for low in range(first_partner(high, ploidy), high + 1):
            best = min(best, _likelihood(rows, low, high))
    for high in range(len(rows) + 1):
        for low in range(first_partner(high, ploidy), high + 1):
            at = put_number(out, at, COMMA if high else COLON, _likelihood(rows, low, high) - best)
    for alt in range(len(rows)):
        row, depth = rows[alt], max(depth, rows[alt]["depth"])
        if row["is_known"]:
            refs, against = min(refs, row["refs"]), min(against, _unexplained(row, 2, wide(row["refs"])))
    is_known = refs < 1 << 30
    at = put_number(out, put_number(out, at, COLON, depth), COLON, refs * is_known)
    for alt in range(len(rows)):
        at = put_number(out, at, COMMA, rows[alt]["alts"])
    at = put_number(out, at, COLON, against * is_known)
    for alt in range(len(rows)):
        at = put_number(out, at, COMMA, _unexplained(rows[alt], 0, wide(rows[alt]["alts"])))
    for alt in range(len(rows)):
        at = _put_value(out, at, COMMA if alt else COLON, wide(rows[alt]["ml"]), WHOLE)
    return at


@shared
def _unexplained(row: np.void, copies: int, fragments: int) -> int:
    """Return what some fragments cost a homozygote with `copies` of the ALT, which cannot have given them."""
    if row["ploidy"] == 1 or fragments == 0:
        return wide(row["pl"][copies]) * (fragments > 0)
    return max(wide(row["pl"][copies]) - row["pl"][1] + HALVED * (wide(row["refs"]) + row["alts"]), 0)
