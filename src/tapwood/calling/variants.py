"""Genotype each candidate site: the forests choose the alleles, and the likelihoods the genotype that holds them."""

import math

import numpy as np

from tapwood.features.likelihood import GENOTYPES, PHRED, genotype_index
from tapwood.genome.bases import OB, OT, kept_base, turned_base
from tapwood.jit import kernel, shared, wide
from tapwood.model.scores import Scores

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


def call_variants(sites: np.ndarray, scores: Scores, ploidy: np.ndarray, ml: float, list_rejected: bool) -> np.ndarray:
    """A `CALL` for each site. Alleles pass at a probability of `ml` or more."""
    by_base = np.full((len(sites), 4), -1.0)
    by_base[scores.alleles["site"], scores.alleles["alt"]] = scores.probabilities
    ranked = np.argsort(-by_base, axis=1, kind="stable")[:, :3]  # the reference base is never a candidate
    calls = np.zeros(len(sites), CALL)
    calls["position"], calls["ploidy"], calls["depth"] = sites["position"], ploidy, sites["counts"].sum(axis=(1, 2))
    calls["alleles"] = np.column_stack([sites["ref"], ranked])
    calls["ml"][:, 1:] = np.take_along_axis(by_base, ranked, axis=1)
    _call_sites(sites, scores.likelihoods, float(ml), list_rejected, calls)
    return calls


@shared
def _phred(probability: float) -> float:
    return min(-10 * math.log10(max(probability, 1e-10)), MAX_QUALITY)


@kernel
def _call_sites(sites: np.ndarray, likelihoods: np.ndarray, ml: float, list_rejected: bool, calls: np.ndarray) -> None:
    for index in range(len(calls)):
        call = calls[index]
        candidates = passing = 0
        for allele in range(1, 4):
            candidates += call["ml"][allele] >= 0
            passing += call["ml"][allele] >= ml and allele <= call["ploidy"]
        passing = _genotype(call, likelihoods[index], passing)
        call["quality"] = _phred(1 - call["ml"][1])
        call["listed"] = 1 + (candidates if list_rejected else passing)
        _fill_likelihoods(call, likelihoods[index])
        _fill_support(call, sites[index])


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
            if base == kept_base(strand) and not listed >> turned_base(strand) & 1:
                call["support"][allele] += site["converted"][strand]
            if base == turned_base(strand) and listed >> kept_base(strand) & 1:
                call["support"][allele] -= site["converted"][strand]
