"""Format VCF records.

Throughout, `here` holds the `CYTOSINE` rows at a record's position: none, one, or two if the base is in two CpGs.
"""

import numpy as np

from tapwood.evidence.alleles import Alleles, genotype_index
from tapwood.genome.bases import DELETED
from tapwood.genotyping.calls import FILTERS, HALVED, PASS, STAR, TOO_TANGLED, longest_ref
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
    put_base,
    put_bases,
    put_beta,
    put_byte,
    put_decimal,
    put_letter,
    put_number,
    put_text,
)
from tapwood.runtime.jit import kernel, shared, wide

_USUAL_LINE = 130
"""A line usually takes about this many bytes, without the contig's name."""
_MISSING = literal(".")
_NO_VALUE = literal("\t.")
_PASS = literal(f"\t{FILTERS[PASS]}")
_FILTERS = literal("".join(f"\t{name}" for name in FILTERS))
_FILTER_STARTS = np.cumsum([0, *(1 + len(name) for name in FILTERS)])
"""The text of filter i is `_FILTERS[_FILTER_STARTS[i] : _FILTER_STARTS[i + 1]]`."""
_TANGLED = literal(f"\t.\t{FILTERS[TOO_TANGLED]}\t.\tGT:DP")
_OTHER = literal("<*>")
_TANGLED_KEYS, _NO_VALUES = literal(":AD:PL"), literal(":.:.")
_UNEXPLAINED = 25
"""A fragment costs about this many phreds if neither chromosome can have given it."""
_CONTRADICTED = literal("PhaseConflict")
_SEMICOLON = ord(";")
_CPG = literal("\tCPG")
_NOVO = literal("\tCPGnovo")
_BOTH = literal("\tCPG;CPGnovo")
_VARIANT_KEYS = literal("\tGT:GQ:PL:DP:AD:ML")
_REFERENCE_KEYS = literal("\tGT:GQ:DP:AD")
_PHASED_KEYS = literal("\tGT:GQ:PL:DP:AD:ML:PS")
_FRACTION_KEYS = literal("\tGT:GQ:PL:DP:AD:ML:AF")
_BAR = ord("|")
_CPG_KEYS = literal(":M5mC:DPM5mC:ADM5mC")


def format_vcf(contig: str, records: Records, variants_only: bool, with_other: bool = False) -> Lines:
    """Return a line for each reported call and, unless `variants_only`, for each other base of a CpG.

    With `with_other`, each call lists `<*>` as its last ALT, as in a gVCF.
    """
    most = len(records.calls) + (0 if variants_only else len(records.cytosines))
    return format_lines(_format, contig, most, _USUAL_LINE, records, variants_only, with_other)


@kernel
def _format(lines: Lines, contig: np.ndarray, records: Records, variants_only: bool, with_other: bool) -> int:
    calls, cytosines, out = records.calls, records.cytosines, lines.text
    count = site = first = 0
    while site < len(calls) or first < len(cytosines):
        position = calls[site]["position"] if site < len(calls) else cytosines[first]["position"]
        if first < len(cytosines):
            position = min(position, cytosines[first]["position"])
        end = first
        while end < len(cytosines) and cytosines[end]["position"] == position:
            end += 1
        here = cytosines[first:end]
        # An indel has a line of its own, after that of its anchor's methylation.
        is_site = (
            site < len(calls) and calls[site]["position"] == position and not (calls[site]["is_indel"] and end > first)
        )
        is_variant = is_site and calls[site]["reported"]

        if is_variant or (len(here) > 0 and not variants_only):
            at = put_number(out, put_text(out, lines.starts[count], contig), TAB, position + 1)
            at, span = put_text(out, at, _NO_VALUE), 1
            if is_variant:
                at, span = _put_alleles(out, at, calls[site], records.alleles, with_other)
                at = (
                    _put_tangled(out, at, calls[site], with_other)
                    if calls[site]["filter"] == TOO_TANGLED
                    else _put_call(out, at, calls[site], here, with_other)
                )
            elif is_site:
                at = _put_reference(out, at, here, calls[site]["depth"], calls[site]["support"][0])
            else:
                cpg, side = records.cpgs[here[_leading(here)]["cpg"]], here[_leading(here)]["strand"]
                support = cpg["unconverted"][side] + cpg["converted"][side] + cpg["masked"][side] + cpg["no_snp"][side]
                at = _put_reference(out, at, here, cpg["coverage"][side], support)
            end_line(lines, count, _put_methylation(out, at, here), position, position + span)
            count += 1
        site, first = site + is_site, end
    return count


@shared
def _put_info_and_keys(out: np.ndarray, at: int, here: np.ndarray, keys: np.ndarray, is_contradicted: bool) -> int:
    """Write the INFO and FORMAT columns. At a base of a CpG, the keys of methylation follow `keys`."""
    new = 0
    for cytosine in here:
        new += cytosine["is_new"]
    if len(here):
        at = put_text(out, at, _CPG if new == 0 else _NOVO if new == len(here) else _BOTH)
    if is_contradicted:
        at = put_text(out, put_byte(out, at, _SEMICOLON if len(here) else TAB), _CONTRADICTED)
    elif len(here) == 0:
        at = put_text(out, at, _NO_VALUE)
    at = put_text(out, at, keys)
    return put_text(out, at, _CPG_KEYS) if len(here) else at


@shared
def _leading(here: np.ndarray) -> int:
    """Return the index of the row to report first: that of the reference's CpG if the base is in two, or else 0."""
    return wide(len(here) == 2 and not here[1]["is_new"])


@shared
def _put_reference(out: np.ndarray, at: int, here: np.ndarray, depth: int, support: int) -> int:
    """Write the fields from REF to AD, for a base of a CpG that has no ALT."""
    row = here[_leading(here)]
    at = put_text(out, put_base(out, at, TAB, row["ref"]), _NO_VALUE)
    at = put_text(out, put_number(out, at, TAB, row["gq"]), _PASS)
    at = _put_info_and_keys(out, at, here, _REFERENCE_KEYS, False)
    for copy in range(row["ploidy"]):
        at = put_byte(out, put_byte(out, at, SLASH if copy else TAB), DOT if row["genotype"][copy] == DELETED else ZERO)
    at = put_number(out, at, COLON, row["gq"])
    at = put_number(out, at, COLON, depth)
    return put_number(out, at, COLON, support)


@shared
def _put_alleles(out: np.ndarray, at: int, call: np.void, alleles: Alleles, with_other: bool) -> tuple[int, int]:
    """Write REF and ALT. Return where they end, and REF's length.

    REF is the longest of the listed alleles' own, and the other alleles are padded to match it.
    """
    longest = longest_ref(call, alleles)
    if longest < 0:
        anchor = alleles.bases[alleles.rows[call["first_allele"]]["ref"]]
        return put_text(out, put_byte(out, put_base(out, at, TAB, anchor), TAB), _OTHER if with_other else _MISSING), 1
    ref = alleles.bases[alleles.rows[longest]["ref"] :][: alleles.rows[longest]["span"]]
    at = put_bases(out, at, TAB, ref)
    for place in range(1, call["listed"]):
        if call["alleles"][place] == STAR:
            at = put_base(out, at, COMMA, DELETED)
            continue
        row = alleles.rows[call["first_allele"] + call["alleles"][place] - 1]
        at = put_bases(out, at, COMMA if place > 1 else TAB, alleles.bases[row["alt"] : row["alt"] + row["length"]])
        for base in ref[row["span"] :]:
            at = put_letter(out, at, base)
    return put_text(out, put_byte(out, at, COMMA), _OTHER) if with_other else at, len(ref)


@shared
def _put_tangled(out: np.ndarray, at: int, call: np.void, with_other: bool) -> int:
    """Write the fields from QUAL on, for an indel that was too tangled to judge. Its genotype is missing."""
    at = put_text(out, at, _TANGLED)
    at = put_text(out, at, _TANGLED_KEYS) if with_other else at
    for copy in range(call["ploidy"]):
        at = put_byte(out, put_byte(out, at, SLASH if copy else TAB), DOT)
    at = put_number(out, at, COLON, call["depth"])
    return put_text(out, at, _NO_VALUES) if with_other else at


@shared
def _put_call(out: np.ndarray, at: int, call: np.void, here: np.ndarray, with_other: bool) -> int:
    """Write a call's fields from QUAL to ML, and its PS if it is phased or its AF if it is made by fraction."""
    listed = wide(call["listed"])
    at = put_decimal(out, at, TAB, call["quality"], 100)
    at = put_text(out, at, _FILTERS[_FILTER_STARTS[call["filter"]] : _FILTER_STARTS[call["filter"] + 1]])
    keys = _FRACTION_KEYS if call["by_fraction"] else _PHASED_KEYS if call["phase_set"] else _VARIANT_KEYS
    at = _put_info_and_keys(out, at, here, keys, call["is_contradicted"])
    for copy in range(call["ploidy"]):
        separator = TAB if copy == 0 else _BAR if call["phase_set"] else SLASH
        at = put_number(out, at, separator, call["genotype"][copy ^ wide(call["is_flipped"])])
    at = put_number(out, at, COLON, call["gq"])
    for genotype in range(listed * (listed + 1) // 2 if call["ploidy"] == 2 else listed):
        at = put_number(out, at, COMMA if genotype else COLON, call["pl"][genotype])
    at = _put_other_likelihoods(out, at, call) if with_other else at
    at = put_number(out, at, COLON, call["depth"])
    for allele in range(listed):
        at = put_number(out, at, COMMA if allele else COLON, call["support"][allele])
    at = put_number(out, at, COMMA, 0) if with_other else at
    for allele in range(1, listed):
        if call["alleles"][allele] == STAR:
            at = put_byte(out, put_byte(out, at, COMMA), DOT)
        else:
            at = put_decimal(out, at, COMMA if allele > 1 else COLON, call["ml"][allele], 10_000)
    at = put_byte(out, put_byte(out, at, COMMA), DOT) if with_other else at
    for allele in range(1, (listed + with_other) * call["by_fraction"]):
        fraction = call["fractions"][allele] if allele < listed else 0
        at = put_decimal(out, at, COMMA if allele > 1 else COLON, fraction, 1_000)
    return put_number(out, at, COLON, call["phase_set"]) if call["phase_set"] else at


@shared
def _put_other_likelihoods(out: np.ndarray, at: int, call: np.void) -> int:
    """Write the PL of each genotype with `<*>`, which stands for an allele that no fragment shows.

    Beside a listed allele it explains what two copies of that one do, at half the chance. Alone it explains nothing.
    """
    alone = 0
    for allele in range(wide(call["listed"])):
        twice = call["pl"][genotype_index(allele, allele) if call["ploidy"] == 2 else allele]
        alone = max(alone, twice + _UNEXPLAINED * call["support"][allele])
        if call["ploidy"] == 2:
            at = put_number(out, at, COMMA, twice + HALVED * call["support"][allele])
    return put_number(out, at, COMMA, alone)


@shared
def _put_methylation(out: np.ndarray, at: int, here: np.ndarray) -> int:
    """Write M5mC, DPM5mC and ADM5mC, each with the reference CpG's value first."""
    swap = _leading(here)
    for i in range(len(here)):
        at = put_beta(out, at, COMMA if i else COLON, here[i ^ swap], _MISSING)
    for i in range(len(here)):
        at = put_number(out, at, COMMA if i else COLON, here[i ^ swap]["mod"] + here[i ^ swap]["unmod"])
    for i in range(len(here)):
        at = put_number(out, at, COMMA if i else COLON, here[i ^ swap]["mod"])
    return at
