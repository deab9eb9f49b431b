"""Genotype each candidate site: the forests choose the alleles, and the likelihoods the genotype that holds them."""

import math

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.features.likelihood import GENOTYPES, PHRED, genotype_index
from tapwood.model.scores import Scores
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import touches

MAX_QUALITY = 99
FILTERS = ("PASS", "LowML", "NotHaploid")
PASS, LOW_ML, NOT_HAPLOID = range(len(FILTERS))

CALL = np.dtype(
    [
        ("position", "i4"),
        ("depth", "i4"),
        ("quality", "f8"),
        ("ml", "f8", (4,)),  # by allele number, like `alleles` and `support`
        ("support", "i4", (4,)),
        ("pl", "i4", (GENOTYPES,)),
        ("alleles", "u1", (4,)),  # the reference base, the passing alleles, then any rejected ones that are listed
        ("listed", "u1"),  # how many of those there are
        ("genotype", "u1", (2,)),  # allele numbers; a haploid call has one number twice
        ("ploidy", "u1"),
        ("gq", "u1"),
        ("filter", "u1"),
    ],
    align=True,
)


def call_variants(sites: np.ndarray, scores: Scores, haploid: np.ndarray, ml: float, list_rejected: bool) -> np.ndarray:
    """A `CALL` for each site, haploid in the given intervals. Alleles pass at a probability of `ml` or more."""
    calls = np.zeros(len(sites), CALL)
    _call_sites(sites, scores, haploid, float(ml), list_rejected, calls)
    return calls


@shared
def ploidy_at(haploid: np.ndarray, position: int) -> int:
    return 1 if touches(haploid, position, position) else 2


@shared
def _phred(probability: float) -> float:
    return min(-10 * math.log10(max(probability, 1e-10)), MAX_QUALITY)


@kernel
def _call_sites(
    sites: np.ndarray, scores: Scores, haploid: np.ndarray, ml: float, list_rejected: bool, calls: np.ndarray
) -> None:
    row = 0
    for index in range(len(calls)):
        call, site, likelihoods = calls[index], sites[index], scores.likelihoods[index]
        call["position"], call["ploidy"] = site["position"], ploidy_at(haploid, site["position"])
        call["alleles"][0] = site["ref"]
        for base in range(4):
            call["depth"] += site["counts"][OT, base] + site["counts"][OB, base]
        candidates = passing = 0
        while row < len(scores.alleles) and scores.alleles[row]["site"] == index:
            candidates += 1
            passing += scores.probabilities[row] >= ml
            _rank(call, candidates, scores.alleles[row]["alt"], scores.probabilities[row])
            row += 1
        passing = _genotype(call, likelihoods, min(passing, wide(call["ploidy"])))
        call["quality"] = _phred(1 - call["ml"][1])
        call["listed"] = 1 + (candidates if list_rejected else passing)
        _fill_likelihoods(call, likelihoods)
        _fill_support(call, site)


@shared
def _rank(call: np.void, place: int, base: int, probability: float) -> None:
    """Add an allele at the first free place, and move it ahead of those that are less likely."""
    while place > 1 and call["ml"][place - 1] < probability:
        call["alleles"][place], call["ml"][place] = call["alleles"][place - 1], call["ml"][place - 1]
        place -= 1
    call["alleles"][place], call["ml"][place] = base, probability


@shared
def _cost(call: np.void, likelihoods: np.ndarray, one: int, other: int) -> int:
    return wide(likelihoods[genotype_index(wide(call["alleles"][one]), wide(call["alleles"][other]))])


@shared
def _genotype(call: np.void, likelihoods: np.ndarray, passing: int) -> int:
    """Set the genotype, its quality and the filter. Returns how many alternative alleles the genotype holds."""
    if passing == 0:
        call["filter"], call["gq"] = LOW_ML, int(_phred(call["ml"][1]))
        return 0
    if passing == 2:
        call["genotype"][0], call["genotype"][1] = 1, 2
        lead = MAX_QUALITY * PHRED
    elif call["ploidy"] == 2:
        lead = _cost(call, likelihoods, 0, 1) - _cost(call, likelihoods, 1, 1)
        call["genotype"][0], call["genotype"][1] = lead > 0, 1
    else:
        lead = _cost(call, likelihoods, 0, 0) - _cost(call, likelihoods, 1, 1)
        if lead <= 0:  # the forests know only diploids, and took a minority of the reads for a heterozygote
            call["filter"], call["gq"] = NOT_HAPLOID, min(-lead // PHRED, MAX_QUALITY)
            return 0
        call["genotype"][0] = call["genotype"][1] = 1
    call["filter"], call["gq"] = PASS, int(min(abs(lead) / PHRED, _phred(1 - call["ml"][passing])))
    return passing


@shared
def _fill_likelihoods(call: np.void, likelihoods: np.ndarray) -> None:
    count, best = 0, 1 << 62
    for high in range(call["listed"]):
        for low in range(0 if call["ploidy"] == 2 else high, high + 1):
            call["pl"][count] = _cost(call, likelihoods, low, high)
            best = min(best, call["pl"][count])
            count += 1
    for index in range(count):
        call["pl"][index] = (call["pl"][index] - best + PHRED // 2) // PHRED


@shared
def _fill_support(call: np.void, site: np.void) -> None:
    """A converted base counts for the allele it came from, and for neither where two listed alleles could give it."""
    listed = 0
    for allele in range(call["listed"]):
        listed |= 1 << call["alleles"][allele]
    for allele in range(call["listed"]):
        base = call["alleles"][allele]
        for strand in (OT, OB):
            call["support"][allele] += site["counts"][strand, base]
            if base == unconverted_base(strand) and not listed >> converted_base(strand) & 1:
                call["support"][allele] += site["converted"][strand]
            if base == converted_base(strand) and listed >> unconverted_base(strand) & 1:
                call["support"][allele] -= site["converted"][strand]
