"""The features stage: each site gets genotype likelihoods, and then each allele a row of features."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.alleles import PHRED, REALIGNED, Alleles, genotype_index, snv_base
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import Observations
from tapwood.features.columns import FEATURE_ROW, NOT_REALIGNED
from tapwood.features.context import context_features, flank_features
from tapwood.features.indels import indel_features
from tapwood.features.read_support import GROUPS, SUMS, fragment_features, ratio
from tapwood.genome.bases import C, G, T
from tapwood.genotyping.likelihoods import BY_BETA, GENOTYPES, LIKELIHOODS, Tables, site_likelihoods
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.scratch import stack_zeros

_WORST, _MOST_COST = -(1 << 62), (1 << 31) - 1
_new_sums = stack_zeros(GROUPS, SUMS)


class _Sites(NamedTuple):
    """The sites' evidence, and a row of `LIKELIHOODS` for each."""

    rows: np.ndarray
    alleles: Alleles
    observations: Observations
    likelihoods: np.ndarray


def extract_features(
    backend: Backend, tables: Tables, sites: Array, alleles: Alleles, observations: Observations
) -> tuple[Array, Array]:
    """Each site's genotype costs, and a float32 table of shape (alleles, `FEATURE_NAMES`). `tables` are on the host.

    A cost is how far a genotype's likelihood lies below the best, in hundredths of a phred. A site's costs are in VCF's
    order for its alleles' numbers. An indel's are its cluster's, and are left at 0 here.
    """
    found = _Sites(sites, alleles, observations, backend.zeros(len(sites), LIKELIHOODS))
    costs, rows = backend.zeros((len(sites), GENOTYPES), np.int32), backend.zeros(len(alleles.rows), FEATURE_ROW)
    backend.launch(_weigh_sites, len(sites), found, backend.upload(tables), backend.empty(len(sites), BY_BETA), costs)
    backend.launch(_describe_alleles, len(rows), found, rows)
    return costs, backend.as_table(rows, np.float32)


@step
def _weigh_sites(share: Share, sites: _Sites, tables: Tables, by_beta: np.ndarray, costs: np.ndarray) -> None:
    starts, words = sites.observations
    for index in range(share.first, share.end):
        site, likelihoods = sites.rows[index], sites.likelihoods[index]
        if sites.alleles.rows[site["first_allele"]]["kind"] == INDEL:
            continue
        site_likelihoods(site, words[starts[index] : starts[index + 1]], tables, by_beta[index], likelihoods)
        by_bases, best = likelihoods["alone"], _WORST
        for genotype in range(GENOTYPES):
            best = max(best, by_bases[genotype])
        for high in range(site["alleles"] + 1):
            for low in range(high + 1):
                one = snv_base(sites.alleles, site["first_allele"], low)
                other = snv_base(sites.alleles, site["first_allele"], high)
                costs[index, genotype_index(low, high)] = min(best - by_bases[genotype_index(one, other)], _MOST_COST)


@step
def _describe_alleles(share: Share, sites: _Sites, rows: np.ndarray) -> None:
    starts, words = sites.observations
    for index in range(share.first, share.end):
        allele, row = sites.alleles.rows[index], rows[index]
        site, shown = sites.rows[allele["site"]], words[starts[allele["site"]] : starts[allele["site"] + 1]]
        scratch = _new_sums()
        row["haplotype_margin"] = ratio(
            allele["margin"] if allele["state"] == REALIGNED else NOT_REALIGNED * PHRED, PHRED
        )
        row["cluster_indels"], row["cluster_snvs"] = allele["near_indels"], allele["near_snvs"]
        flank_features(site, row)
        if allele["kind"] == INDEL:
            indel_features(site, allele, shown, scratch, row)
            continue
        ref, alt = wide(site["ref"]), wide(sites.alleles.bases[allele["alt"]])
        own = _own_strand(site, ref, alt)
        fragment_features(site, alt, own, shown, scratch, row)
        context_features(site, alt, own, row)
        _likelihood_features(sites.likelihoods[allele["site"]], ref, alt, own, len(shown), row)


@shared
def _likelihood_features(likelihoods: np.void, ref: int, alt: int, own: int, depth: int, row: np.void) -> None:
    alone, margin = likelihoods["alone"], _margin(likelihoods["alone"], alt)
    row["margin"] = ratio(margin, PHRED)
    row["margin_with_partner"] = ratio(_margin(likelihoods["with_partner"], alt), PHRED)
    row["margin_per_fragment"] = ratio(margin, PHRED * depth)
    row["homozygous_margin"] = ratio(alone[genotype_index(alt, alt)] - alone[genotype_index(ref, alt)], PHRED)
    partner_depth = likelihoods["partner_unmod"][own] + likelihoods["partner_mod"][own]
    row["partner_depth"] = partner_depth
    row["partner_beta"] = ratio(likelihoods["partner_mod"][own], partner_depth)


@shared
def _own_strand(site: np.void, ref: int, alt: int) -> int:
    has_c, has_g = C in (ref, alt), G in (ref, alt)
    if has_c != has_g:
        return OT if has_c else OB
    if has_c and site["in_cpg"][OT] != site["in_cpg"][OB]:
        return OT if site["in_cpg"][OT] else OB
    return OT if alt in (C, T) else OB


@shared
def _margin(likelihoods: np.ndarray, alt: int) -> int:
    best_with = best_without = _WORST
    for high in range(4):
        for low in range(high + 1):
            if alt in (low, high):
                best_with = max(best_with, likelihoods[genotype_index(low, high)])
            else:
                best_without = max(best_without, likelihoods[genotype_index(low, high)])
    return best_with - best_without
