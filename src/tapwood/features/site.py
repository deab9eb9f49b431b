"""The work of one thread of the features stage, written once for the CPU and the GPU."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, allele_class
from tapwood.evidence.layout import FLANK
from tapwood.features.context import context_features
from tapwood.features.fragments import GROUPS, fragment_features, ratio
from tapwood.features.likelihood import PHRED, Tables, genotype_index, site_likelihoods
from tapwood.genome.bases import C, G, T
from tapwood.runtime.jit import shared, wide

_WORST = -(1 << 62)


class Work(NamedTuple):
    """Inputs and outputs, all on one device. The last two start as zeros, and `alleles` gains its `kind`."""

    sites: np.ndarray
    starts: np.ndarray
    observations: np.ndarray
    alleles: np.ndarray
    likelihoods: np.ndarray
    rows: np.ndarray


class Scratch(NamedTuple):
    """Zeros on the same device: a `BY_BETA` for each site, and `GROUPS` of `SUMS` for each allele."""

    by_beta: np.ndarray
    sums: np.ndarray


@shared
def weigh_site(work: Work, scratch: Scratch, tables: Tables, index: int) -> None:
    """One site's genotype likelihoods."""
    words = work.observations[work.starts[index] : work.starts[index + 1]]
    site_likelihoods(work.sites[index], words, tables, scratch.by_beta[index], work.likelihoods[index])


@shared
def describe_allele(work: Work, scratch: Scratch, index: int) -> None:
    """One allele's class and feature row. Its site must have been weighed."""
    allele, row = work.alleles[index], work.rows[index]
    site, likelihoods = work.sites[allele["site"]], work.likelihoods[allele["site"]]
    words = work.observations[work.starts[allele["site"]] : work.starts[allele["site"] + 1]]
    ref, alt = wide(site["ref"]), wide(allele["alt"])
    own = _own_strand(site, ref, alt)
    allele["kind"] = allele_class(site["flank"][FLANK - 1], ref, site["flank"][FLANK + 1], alt)
    fragment_features(site, alt, own, words, scratch.sums[GROUPS * index : GROUPS * (index + 1)], row)
    context_features(site, alt, own, row)

    alone, margin = likelihoods["alone"], _margin(likelihoods["alone"], alt)
    row["margin"] = ratio(margin, PHRED)
    row["margin_with_partner"] = ratio(_margin(likelihoods["with_partner"], alt), PHRED)
    row["margin_per_fragment"] = ratio(margin, PHRED * len(words))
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
