"""Estimate each CpG's methylation on the chromosomes that, by the called genotypes, have it."""

import math
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import Alleles
from tapwood.genotyping.calls import MAX_QUALITY, listed_base, ploidy_at
from tapwood.runtime.jit import kernel, shared, wide

CYTOSINE = np.dtype(
    [
        ("position", "i4"),
        ("cpg", "i4"),  # its row in the evidence
        ("mod", "i4"),  # corrected for genotype; β is mod / (mod + unmod), and missing if both are 0
        ("unmod", "i4"),
        ("strand", "u1"),  # OT for the CpG's C, OB for its G
        ("ref", "u1"),
        ("genotype", "u1", (2,)),  # bases; a haploid call has one base twice
        ("ploidy", "u1"),
        ("gq", "u1"),
        ("is_new", "?"),
        ("is_intact", "?"),  # whether some chromosome has both bases
        ("copies", "u1"),  # the chromosomes that have its CpG; a haploid's counts twice
        ("is_placed", "?"),  # counted on the haplotypes of a cluster, and not in the pileup
        ("by_segments", "?"),  # the same, unless a variant destroys it or blurs it
    ],
    align=True,
)

_GOLDEN_RATIO = 0.6180339887498949
_FEWEST_AGAINST = 3
_ERROR = 1e-3
"""The chance that a base is wrong, where only counts are at hand."""


class Methylation(NamedTuple):
    """A window's `CYTOSINE` rows, in order of position. Two share a position where one base belongs to two CpGs."""

    cytosines: np.ndarray
    """Those at its own positions."""
    pairs: np.ndarray
    """Those of Cs at its positions, and of Gs one base further on."""


class _Rates(NamedTuple):
    background: float
    conversion: float
    wrong_strand: float


def call_cytosines(
    cpgs: np.ndarray, calls: np.ndarray, alleles: Alleles, haploid: np.ndarray, chemistry: ChemistryTable
) -> np.ndarray:
    """`CYTOSINE` rows for the C and the G of each reference CpG, and of each de-novo CpG that the sample has."""
    rows = np.empty(2 * len(cpgs), CYTOSINE)
    rates = _Rates(float(chemistry.background_rate), float(chemistry.conversion_rate), float(chemistry.wrong_strand))
    return rows[: _call_cpgs(cpgs, calls, alleles, haploid, rates, rows)]


def merge_strands(rows: np.ndarray) -> np.ndarray:
    """A row for each CpG, at its C, with the counts of both strands added."""
    starts = np.flatnonzero(np.diff(rows["position"] - rows["strand"], prepend=-2))  # each CpG's first row
    merged = rows.take(starts)
    merged["position"] -= merged["strand"]
    merged["strand"] = OT
    for name in ("mod", "unmod"):
        merged[name] = np.add.reduceat(rows[name], starts)
    return merged


def has_beta(rows: np.ndarray) -> np.ndarray:
    return (rows["mod"] > 0) | (rows["unmod"] > 0)


@shared
def rounded(count: float, position: int) -> int:
    """Up or down by the position, so that sums over many sites keep their fractions."""
    return int(count + position * _GOLDEN_RATIO % 1)


@shared
def less_wrong_strand(row: np.void, share: float) -> None:
    """A fragment of the wrong strand shows both bases unconverted only if it is unmethylated."""
    if share and row["mod"]:
        row["unmod"] -= rounded(row["unmod"] * share, row["position"])


@kernel
def _call_cpgs(
    cpgs: np.ndarray,
    calls: np.ndarray,
    alleles: Alleles,
    haploid: np.ndarray,
    rates: _Rates,
    rows: np.ndarray,
) -> int:
    count = site = 0
    for index in range(len(cpgs)):
        cpg, pair = cpgs[index], rows[count : count + 2]
        for side in (OT, OB):
            row = pair[side]
            row["position"], row["ploidy"] = cpg["position"] + side, ploidy_at(haploid, cpg["position"] + side)
            row["cpg"], row["strand"], row["ref"] = index, side, cpg["ref"][side]
            while site < len(calls) and calls[site]["position"] < row["position"]:
                site += 1
            if site < len(calls) and calls[site]["position"] == row["position"]:
                for copy in range(2):
                    row["genotype"][copy] = listed_base(alleles, calls[site], calls[site]["genotype"][copy])
                row["gq"] = calls[site]["gq"]
            else:
                row["genotype"][0] = row["genotype"][1] = row["ref"]
                row["gq"] = _reference_quality(cpg, side, row["ploidy"], rates)

        is_new = cpg["ref"][OT] != unconverted_base(OT) or cpg["ref"][OB] != unconverted_base(OB)
        intact = _is_intact(cpg, pair, is_new)
        for side in (OT, OB):
            pair[side]["is_intact"] = intact
            pair[side]["is_new"], pair[side]["is_placed"], pair[side]["by_segments"] = is_new, False, False
            pair[side]["copies"] = min(_copies(pair[OT], unconverted_base(OT)), _copies(pair[OB], unconverted_base(OB)))
            pair[side]["mod"] = _methylated(cpg, pair, side) if intact else 0
            pair[side]["unmod"] = cpg["paired_unmod"][side] if intact else 0
            less_wrong_strand(pair[side], rates.wrong_strand)
        count += 2 * (intact or not is_new)
    return count


@shared
def _copies(row: np.void, base: int) -> int:
    return int(row["genotype"][0] == base) + int(row["genotype"][1] == base)


@shared
def _is_intact(cpg: np.void, pair: np.ndarray, is_new: bool) -> bool:
    """Whether one chromosome has both the C and the G. Where both are heterozygous, the fragments must tell."""
    c_copies, g_copies = _copies(pair[OT], unconverted_base(OT)), _copies(pair[OB], unconverted_base(OB))
    if is_new and (_is_belied(cpg, pair, OT) or _is_belied(cpg, pair, OB)):
        return False
    if c_copies != 1 or g_copies != 1:
        return c_copies > 0 and g_copies > 0
    together = apart = blurred = 0
    for side in (OT, OB):
        together += cpg["paired_unmod"][side]
        if _copies(pair[side], converted_base(side)):
            apart += cpg["paired_snp"][side]
            blurred += 1
        else:
            together += cpg["paired_mod"][side]
    # A fully methylated CG beside a TA chromosome shows no fragment for either side.
    return together >= apart and (together > 0 or blurred == 2)


@shared
def _is_belied(cpg: np.void, pair: np.ndarray, side: int) -> bool:
    """Whether the fragments with the CpG's other base show a true T at this one, which the genotype lacks.

    Next to none then shows the CpG unconverted, and both strands show the T about as often.
    """
    against, unconverted = cpg["paired_snp"][side], cpg["paired_unmod"][OT] + cpg["paired_unmod"][OB]
    if _copies(pair[side], converted_base(side)) or against <= 4 * unconverted:
        return False
    return bool(against >= _FEWEST_AGAINST and 3 * against >= cpg["paired_mod"][side])


@shared
def is_blurred(row: np.void, partner: np.void) -> bool:
    """Whether one chromosome has a T for a CpG's cytosine, and nothing at its other base tells the two apart."""
    side = wide(row["strand"])
    return _copies(row, converted_base(side)) > 0 and _copies(partner, unconverted_base(1 - side)) == 2


@shared
def _methylated(cpg: np.void, pair: np.ndarray, side: int) -> int:
    """How many of the converted bases, in fragments that show the partner, come from methylation."""
    converted = wide(cpg["paired_mod"][side])
    if converted == 0 or not is_blurred(pair[side], pair[1 - side]):
        return converted
    # A C/T heterozygote: this strand shows T with probability (1 + β) / 2, and the partner's shows β itself. The β
    # that is likeliest given both is the root of a quadratic. Of the Ts, β / (1 + β) are then methylation.
    mod, unmod = wide(cpg["paired_mod"][1 - side]), wide(cpg["paired_unmod"][OT] + cpg["paired_unmod"][OB])
    total, excess = mod + unmod + converted, converted - unmod
    beta = (excess + math.sqrt(excess * excess + 4 * mod * total)) / (2 * total)
    return int(converted * beta / (1 + beta) + 0.5)


@shared
def _reference_quality(cpg: np.void, side: int, ploidy: int, rates: _Rates) -> int:
    """In phreds, how much better C/C fits the counts than C/T (in a haploid, C than T), each at its best β."""
    unconverted, converted = cpg["unmod"][side], cpg["mod"][side]
    c_share = 0.5 if ploidy == 2 else 0.0
    right = 1 - rates.wrong_strand
    seen, least, most = converted / max(unconverted + converted, 1), rates.background * right, rates.conversion * right
    as_reference = min(max(seen, least), most)
    as_variant = min(max(seen, 1 - c_share * (1 - least)), 1 - c_share * (1 - most))
    lead = _log_binomial(unconverted, converted, as_reference) - _log_binomial(unconverted, converted, as_variant)
    unconverted, converted, stray = cpg["no_snp"][side], cpg["snp"][side], as_reference * rates.wrong_strand / right
    lead += _log_binomial(unconverted, converted, stray) - _log_binomial(unconverted, converted, 1 - c_share)
    return int(min(max(10 * lead, 0.0), MAX_QUALITY))


@shared
def _log_binomial(unconverted: int, converted: int, rate: float) -> float:
    rate = min(max(rate, _ERROR), 1 - _ERROR)
    return unconverted * math.log10(1 - rate) + converted * math.log10(rate)
