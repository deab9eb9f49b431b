"""Format the VCF's lines for the alleles that a list gave."""

import numpy as np

from tapwood.evidence.alleles import PHRED, Alleles, genotype_index
from tapwood.evidence.given import GivenAlleles
from tapwood.genotyping.calls import STAR, TOO_TANGLED, first_partner
from tapwood.genotyping.given import ANOTHER, GIVEN
from tapwood.methylation.reported import Records
from tapwood.output.text import (
    COLON,
    COMMA,
    DOT,
    SLASH,
    TAB,
    ZERO,
    Lines,
    end_line,
    format_lines,
    literal,
    put_bases,
    put_byte,
    put_number,
    put_text,
)
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

_USUAL_LINE = 70
_NO_VALUE = literal("\t.")
_ANOTHER = literal(",<*>")
_REF_CALL, _UNCONFIRMED, _NO_CALL = (
    literal(f"\t.\t{name}\t.\tGT:GQ:PL:DP:AD") for name in ("RefCall", "Unconfirmed", "NoCall")
)


def format_given(contig: str, given: GivenAlleles, calls: np.ndarray, records: Records | None = None) -> Lines:
    """Return a line for each given allele and its `GIVEN_CALL`, unless the line of one of `records` lists it."""
    is_listed = np.zeros(len(calls), np.bool_)
    if records is not None:
        _mark_listed(given, records.calls, records.alleles, is_listed)
    return format_lines(_format, contig, len(calls), _USUAL_LINE, given, calls, is_listed)


@kernel
def _mark_listed(given: GivenAlleles, calls: np.ndarray, alleles: Alleles, is_listed: np.ndarray) -> None:
    positions = given.rows["position"]
    for call in calls:
        if not call["reported"] or call["filter"] == TOO_TANGLED:
            continue
        for index in range(count_below(positions, call["position"]), count_below(positions, call["position"] + 1)):
            for number in call["alleles"][1 : call["listed"]]:
                if number != STAR:
                    is_listed[index] |= _is_same(given, index, alleles, call["first_allele"] + number - 1)


@shared
def _is_same(given: GivenAlleles, index: int, alleles: Alleles, row: int) -> bool:
    one, other = given.rows[index], alleles.rows[row]
    is_same = one["span"] == other["span"] and one["length"] == other["length"]
    for i in range(one["length"] * is_same):
        is_same = is_same and given.bases[one["first"] + one["span"] + i] == alleles.bases[other["alt"] + i]
    return bool(is_same)


@kernel
def _format(lines: Lines, contig: np.ndarray, given: GivenAlleles, calls: np.ndarray, is_listed: np.ndarray) -> int:
    out, count = lines.text, 0
    for index in range(len(calls)):
        if is_listed[index]:
            continue
        allele, bases = given.rows[index], given.bases[given.rows[index]["first"] :]
        at = put_number(out, put_text(out, lines.starts[count], contig), TAB, allele["position"] + 1)
        at = put_bases(out, put_text(out, at, _NO_VALUE), TAB, bases[: allele["span"]])
        at = put_bases(out, at, TAB, bases[allele["span"] :][: allele["length"]])
        end_line(
            lines, count, _put_call(out, at, calls[index]), allele["position"], allele["position"] + allele["span"]
        )
        count += 1
    return count


@shared
def _put_call(out: np.ndarray, at: int, call: np.void) -> int:
    """Write the rest of a line after the given ALT, beginning with a `<*>` if the genotype has another allele."""
    genotype, is_called = call["genotype"], call["support"][0] + call["support"][1] + call["support"][2] > 0
    last = ANOTHER if is_called and genotype[1] == ANOTHER else GIVEN
    at = put_text(out, at, _ANOTHER) if last == ANOTHER else at
    has_it = genotype[0] == GIVEN or genotype[1] == GIVEN
    at = put_text(out, at, _NO_CALL if not is_called else _UNCONFIRMED if has_it else _REF_CALL)
    for copy in range(call["ploidy"]):
        at = put_byte(out, put_byte(out, at, SLASH if copy else TAB), ZERO + genotype[copy] if is_called else DOT)
    at = put_number(out, at, COLON, wide(call["gq"]) * is_called)
    for high in range(last + 1):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            cost = call["costs"][genotype_index(low, high)] * is_called
            at = put_number(out, at, COMMA if high else COLON, (cost + PHRED // 2) // PHRED)
    at = put_number(out, at, COLON, call["depth"])
    for allele in range(last + 1):
        at = put_number(out, at, COMMA if allele else COLON, call["support"][allele])
    return at
