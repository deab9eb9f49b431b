"""Genotype the alleles of a list by their likelihoods alone, with no forest and no prior against them.

At each, a chromosome has the reference, the given allele, or some other allele, which must pay its usual prior.
"""

from collections.abc import Callable

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.alleles import PHRED, SNV_PRIOR, Alleles, genotype_index
from tapwood.evidence.given import GivenAlleles, observable, propose_indels, propose_snvs
from tapwood.evidence.indel_sites import rivals_of
from tapwood.evidence.layout import ALT, OTHER, REF, site_depth
from tapwood.evidence.linkage import clear_on_strand
from tapwood.evidence.observe import Evidence
from tapwood.evidence.propose import Proposal
from tapwood.evidence.realign import pair_cost, slot_count
from tapwood.genome.regions import within
from tapwood.genotyping.calls import as_quality, first_partner, snv_support
from tapwood.genotyping.likelihoods import Tables, weigh_sites
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide

GIVEN_CALL = np.dtype(
    [
        ("costs", "i8", (6,)),  # of the genotypes of the three alleles, by `genotype_index`; the least is 0
        ("support", "i4", (3,)),
        ("clear", "i4", (2, 2)),  # by strand, the fragments plainly without and with it, which conversion cannot blur
        ("depth", "i4"),
        ("genotype", "u1", (2,)),  # a haploid call has one allele twice
        ("ploidy", "u1"),
        ("gq", "u1"),
    ],
    align=True,
)
"""The call of one given allele. If no allele has any support, it has no genotype."""
REFERENCE, GIVEN, ANOTHER = range(3)

_IMPOSSIBLE = 999 * PHRED
"""How much worse than the best a genotype is written if no pair of haplotypes has it."""
_UNSET = 1 << 60


def unobserved_calls(given: GivenAlleles, haploid: np.ndarray) -> np.ndarray:
    """Return a `GIVEN_CALL` with no genotype for each allele."""
    calls = np.zeros(len(given.rows), GIVEN_CALL)
    calls["ploidy"] = 2 - within(haploid, given.rows["position"])
    return calls


def genotype_given(
    backend: Backend,
    given: GivenAlleles,
    own: Proposal,
    observe: Callable[[Proposal], Evidence],
    tables: Tables,
    haploid: np.ndarray,
) -> Array:
    """Return a `GIVEN_CALL` for each of a window's alleles. `own` is what the library's reads propose there."""
    calls, (snvs, indels) = backend.upload(unobserved_calls(given, haploid)), observable(given)
    if len(snvs):
        seen = observe(propose_snvs(backend, own, given, snvs))
        likelihoods, _ = weigh_sites(backend, tables, seen.sites, seen.alleles, seen.observations)
        numbers, alts = backend.upload((snvs, given.bases[given.rows["first"][snvs] + 1]))
        backend.launch(_call_snvs, len(snvs), seen.sites, likelihoods.alone, alts, numbers, calls)
    if len(indels):
        seen = observe(propose_indels(backend, own, given, indels))
        numbers = backend.upload(indels)
        backend.launch(_call_indels, len(indels), seen.sites, seen.alleles, seen.clusters.rows, numbers, calls)
    return calls


@step
def _call_snvs(
    share: Share, sites: np.ndarray, likelihoods: np.ndarray, alts: np.ndarray, numbers: np.ndarray, calls: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        site, call, alt = sites[index], calls[numbers[index]], wide(alts[index])
        ref = wide(site["ref"])
        _clear(call)
        for high in range(4):
            for low in range(high + 1):
                one = REFERENCE if low == ref else GIVEN if low == alt else ANOTHER
                other = REFERENCE if high == ref else GIVEN if high == alt else ANOTHER
                prior = SNV_PRIOR * (wide(one == ANOTHER) + (other == ANOTHER and low != high))
                _offer(call, one, other, prior - likelihoods[index, genotype_index(low, high)])
        _choose(call)
        listed = 1 << ref | 1 << alt
        for base in range(4 if call["genotype"][1] == ANOTHER else 0):
            listed |= wide(site["counts"][1 - side_of(base), base] > 0) << base
        for base in range(4):
            if listed >> base & 1:
                allele = REFERENCE if base == ref else GIVEN if base == alt else ANOTHER
                call["support"][allele] += snv_support(site, base, listed)
        call["depth"] = site_depth(site)
        for strand in range(2):
            call["clear"][strand, 0], call["clear"][strand, 1] = clear_on_strand(site, ref, alt, wide(strand))


@step
def _call_indels(
    share: Share, sites: np.ndarray, alleles: Alleles, clusters: np.ndarray, numbers: np.ndarray, calls: np.ndarray
) -> None:
    """The given indel is its cluster's member 0, and `ANOTHER` is any other indel in its repeat."""
    for index in range(share.first, share.end):
        cluster, call = clusters[index], calls[numbers[index]]
        if cluster["is_tangled"]:
            continue
        site, rivals = sites[alleles.rows[cluster["rows"][0]]["site"]], rivals_of(cluster, alleles, wide(0))
        _clear(call)
        for high in range(slot_count(cluster)):
            for low in range(high + 1):
                one, other = cluster["haplotypes"][low], cluster["haplotypes"][high]
                cost = pair_cost(cluster, alleles, low, high, wide(1))
                _offer(call, _indel_on(one, rivals), _indel_on(other, rivals), cost)
        _choose(call)
        counts, call["depth"] = site["counts"], site_depth(site)
        call["support"][REFERENCE] = counts[OT, REF] + counts[OB, REF]
        call["support"][GIVEN] = counts[OT, ALT] + counts[OB, ALT]
        call["support"][ANOTHER] = (counts[OT, OTHER] + counts[OB, OTHER]) * (call["genotype"][1] == ANOTHER)
        for strand in range(2):
            call["clear"][strand, 0] = counts[strand, REF] + counts[strand, OTHER]
            call["clear"][strand, 1] = counts[strand, ALT]


@shared
def _indel_on(haplotype: int, rivals: int) -> int:
    return ANOTHER if haplotype & rivals else GIVEN if haplotype & 1 else REFERENCE


@shared
def _clear(call: np.void) -> None:
    for genotype in range(len(call["costs"])):
        call["costs"][genotype] = _UNSET


@shared
def _offer(call: np.void, one: int, other: int, cost: int) -> None:
    """Lower a genotype's cost to that of one way to have it."""
    call["costs"][genotype_index(one, other)] = min(call["costs"][genotype_index(one, other)], cost)


@shared
def _choose(call: np.void) -> None:
    """Set the genotype to the cheapest that the ploidy allows, with its quality, and count the costs from it."""
    costs, least, second = call["costs"], _UNSET, _UNSET
    for high in range(ANOTHER + 1):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            cost = costs[genotype_index(low, high)]
            if cost < least:
                call["genotype"][0], call["genotype"][1] = low, high
            least, second = min(least, cost), min(second, max(least, cost))
    call["gq"] = as_quality(second - least)
    for genotype in range(len(costs)):
        costs[genotype] = costs[genotype] - least if costs[genotype] < _UNSET else _IMPOSSIBLE
