"""Give each candidate allele a row of features."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.chemistry.readout import by_methylation
from tapwood.evidence.alleles import PHRED, REALIGNED, Alleles, genotype_index
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import Observations
from tapwood.features.columns import FEATURE_ROW, NOT_REALIGNED
from tapwood.features.context import context_features, flank_features
from tapwood.features.indels import indel_features
from tapwood.features.read_support import GROUPS, SUMS, fragment_features, ratio
from tapwood.genome.bases import C, G, T
from tapwood.genotyping.likelihoods import IMPOSSIBLE, Likelihoods
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.scratch import stack_zeros

_new_sums = stack_zeros(GROUPS, SUMS)


class _Sites(NamedTuple):
    """The sites' evidence, and a diploid's likelihoods at them."""

    rows: np.ndarray
    alleles: Alleles
    observations: Observations
    likelihoods: Likelihoods
    polarity: bool


def extract_features(
    backend: Backend,
    sites: Array,
    alleles: Alleles,
    observations: Observations,
    likelihoods: Likelihoods,
    polarity: bool,
) -> Array:
    """Return a float32 table of shape (alleles, `FEATURE_NAMES`). `polarity` is that of the library's chemistry."""
    rows = backend.zeros(len(alleles.rows), FEATURE_ROW)
    backend.launch(_describe_alleles, len(rows), _Sites(sites, alleles, observations, likelihoods, polarity), rows)
    return backend.as_table(rows, np.float32)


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
        _linkage_features(allele, row)
        if allele["kind"] == INDEL:
            indel_features(site, allele, shown, scratch, row)
            continue
        ref, alt = wide(site["ref"]), wide(sites.alleles.bases[allele["alt"]])
        own = _own_strand(site, ref, alt)
        fragment_features(site, alt, own, shown, scratch, row)
        context_features(site, alt, own, row)
        _likelihood_features(sites, wide(allele["site"]), ref, alt, own, len(shown), row)


@shared
def _linkage_features(allele: np.void, row: np.void) -> None:
    row["heterozygotes_nearby"], row["homozygotes_nearby"] = allele["heterozygotes"], allele["homozygotes"]
    row["linked_markers"], row["most_discordant"] = allele["linked"], allele["most_discordant"]
    row["refs_on_its_haplotype"], row["refs_on_other_haplotype"] = allele["refs_alongside"], allele["refs_opposite"]
    row["alts_on_its_haplotype"], row["alts_on_other_haplotype"] = allele["alts_alongside"], allele["alts_opposite"]
    discordant = wide(allele["refs_alongside"]) + allele["alts_opposite"]
    row["third_haplotype_fraction"] = ratio(discordant, discordant + allele["refs_opposite"] + allele["alts_alongside"])
    refs, alts = wide(allele["pooled_refs"]), wide(allele["pooled_alts"])
    row["pooled_alt_fraction"] = ratio(alts, refs + alts)
    row["pooled_balance"] = ratio((alts - refs) * abs(alts - refs), max(refs + alts, 1) * (1 + allele["linked"]))
    depth, usual = wide(allele["local_depth"]), wide(allele["usual_depth"])
    row["depth_ratio"] = ratio(depth, usual)
    row["depth_excess"] = ratio((depth - usual) * abs(depth - usual), usual)
    row["other_haplotype_depth_ratio"] = ratio(2 * depth * refs, usual * (refs + alts))


@shared
def _likelihood_features(sites: _Sites, index: int, ref: int, alt: int, own: int, depth: int, row: np.void) -> None:
    alone, partner = sites.likelihoods.alone[index], sites.likelihoods.partner[index, own]
    margin = _margin(alone, alt)
    row["margin"] = ratio(margin, PHRED)
    row["margin_with_partner"] = ratio(_margin(sites.likelihoods.with_partner[index], alt), PHRED)
    row["margin_per_fragment"] = ratio(margin, PHRED * depth)
    row["homozygous_margin"] = ratio(alone[genotype_index(alt, alt)] - alone[genotype_index(ref, alt)], PHRED)
    unmod, mod = by_methylation(sites.polarity, partner[0], partner[1])
    row["partner_depth"], row["partner_beta"] = unmod + mod, ratio(mod, unmod + mod)


@shared
def _own_strand(site: np.void, ref: int, alt: int) -> int:
    """Return the strand from which an SNV is seen: OT if its two alleles include a C, and OB if they include a G.

    If they include both, the strand whose cytosine may be in a CpG is taken. If that does not decide, or they include
    neither, the strand is OT where the ALT is a C or a T.
    """
    has_c, has_g = C in (ref, alt), G in (ref, alt)
    if has_c != has_g:
        return OT if has_c else OB
    if has_c and site["in_cpg"][OT] != site["in_cpg"][OB]:
        return OT if site["in_cpg"][OT] else OB
    return OT if alt in (C, T) else OB


@shared
def _margin(likelihoods: np.ndarray, alt: int) -> int:
    """Return the log-likelihood of the best genotype with the base `alt`, less that of the best without it."""
    best_with = best_without = IMPOSSIBLE
    for high in range(4):
        for low in range(high + 1):
            if alt in (low, high):
                best_with = max(best_with, likelihoods[genotype_index(low, high)])
            else:
                best_without = max(best_without, likelihoods[genotype_index(low, high)])
    return best_with - best_without
