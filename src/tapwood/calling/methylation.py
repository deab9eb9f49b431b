"""Estimate each CpG's methylation on the chromosomes that, by the called genotypes, have it."""

import math
from typing import NamedTuple

import numpy as np

from tapwood.calling.variants import MAX_QUALITY, listed_base, ploidy_at
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.rates import Chemistry
from tapwood.evidence.alleles import Alleles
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
    ],
    align=True,
)

_ERROR = 1e-3
"""The chance that a base is wrong, where only counts are at hand."""


class Methylation(NamedTuple):
    """A window's `CYTOSINE` rows, in order of position. Two share a position where one base belongs to two CpGs."""

    cytosines: np.ndarray
    """Those at its own positions."""
    pairs: np.ndarray
    """Both rows of each CpG whose C is at one of its positions."""


def call_cytosines(
    cpgs: np.ndarray, calls: np.ndarray, alleles: Alleles, haploid: np.ndarray, chemistry: Chemistry
) -> np.ndarray:
    """`CYTOSINE` rows for the C and the G of each reference CpG, and of each de-novo CpG that the sample has."""
    rows = np.empty(2 * len(cpgs), CYTOSINE)
    rates = float(chemistry.background_rate), float(chemistry.conversion_rate)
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


@kernel
def _call_cpgs(
    cpgs: np.ndarray,
    calls: np.ndarray,
    alleles: Alleles,
    haploid: np.ndarray,
    rates: tuple[float, float],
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
        intact = _is_intact(cpg, pair)
        for side in (OT, OB):
            pair[side]["is_new"] = is_new
            pair[side]["mod"] = _methylated(cpg, pair, side) if intact else 0
            pair[side]["unmod"] = cpg["paired_unmod"][side] if intact else 0
        count += 2 * (intact or not is_new)
    return count


@shared
def _copies(row: np.void, base: int) -> int:
    return int(row["genotype"][0] == base) + int(row["genotype"][1] == base)


@shared
def _is_intact(cpg: np.void, pair: np.ndarray) -> bool:
    """Whether one chromosome has both the C and the G. Where both are heterozygous, the fragments must tell."""
    c_copies, g_copies = _copies(pair[OT], unconverted_base(OT)), _copies(pair[OB], unconverted_base(OB))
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
def _methylated(cpg: np.void, pair: np.ndarray, side: int) -> int:
    """How many of the converted bases, in fragments that show the partner, come from methylation."""
    converted = wide(cpg["paired_mod"][side])
    partner_copies = _copies(pair[1 - side], unconverted_base(1 - side))
    if converted == 0 or not _copies(pair[side], converted_base(side)) or partner_copies < 2:
        return converted
    # A C/T heterozygote: this strand shows T with probability (1 + β) / 2, and the partner's shows β itself. The β
    # that is likeliest given both is the root of a quadratic. Of the Ts, β / (1 + β) are then methylation.
    mod, unmod = wide(cpg["paired_mod"][1 - side]), wide(cpg["paired_unmod"][OT] + cpg["paired_unmod"][OB])
    total, excess = mod + unmod + converted, converted - unmod
    beta = (excess + math.sqrt(excess * excess + 4 * mod * total)) / (2 * total)
    return int(converted * beta / (1 + beta) + 0.5)


@shared
def _reference_quality(cpg: np.void, side: int, ploidy: int, rates: tuple[float, float]) -> int:
    """In phreds, how much better C/C fits the counts than C/T (in a haploid, C than T), each at its best β."""
    unconverted, converted = cpg["unmod"][side], cpg["mod"][side]
    c_share = 0.5 if ploidy == 2 else 0.0
    seen = converted / max(unconverted + converted, 1)
    as_reference = min(max(seen, rates[0]), rates[1])
    as_variant = min(max(seen, 1 - c_share * (1 - rates[0])), 1 - c_share * (1 - rates[1]))
    lead = _log_binomial(unconverted, converted, as_reference) - _log_binomial(unconverted, converted, as_variant)
    unconverted, converted = cpg["no_snp"][side], cpg["snp"][side]
    lead += _log_binomial(unconverted, converted, 0.0) - _log_binomial(unconverted, converted, 1 - c_share)
    return int(min(max(10 * lead, 0.0), MAX_QUALITY))


@shared
def _log_binomial(unconverted: int, converted: int, rate: float) -> float:
    rate = min(max(rate, _ERROR), 1 - _ERROR)
    return unconverted * math.log10(1 - rate) + converted * math.log10(rate)
