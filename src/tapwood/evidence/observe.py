"""Observe proposed alleles: record what each fragment of one library shows at each of them."""

from collections.abc import Iterable
from typing import NamedTuple

from tapwood.evidence.alleles import Alleles
from tapwood.evidence.assembled import seed_clusters
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.gate import list_snvs
from tapwood.evidence.gather import gather
from tapwood.evidence.haplotypes import Scoring
from tapwood.evidence.indel_sites import Candidates, list_indels, observe_indels
from tapwood.evidence.layout import Observations
from tapwood.evidence.linkage import link_alleles
from tapwood.evidence.neighbours import weigh_neighbours
from tapwood.evidence.polish import polish_insertions
from tapwood.evidence.propose import Proposal
from tapwood.evidence.realign import realign
from tapwood.evidence.segments import cut_segments
from tapwood.reads.pileup import Pileup
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.backend import Array, Backend


class Evidence(NamedTuple):
    """What a library shows of a proposal. The stage `observe` in `engine/stages.py` describes each field."""

    sites: Array
    alleles: Alleles
    cpgs: Array
    clusters: Clusters
    observations: Observations
    fragment_ids: Array


def observe_alleles(
    backend: Backend, proposal: Proposal, pileups: Iterable[Pileup], settings: ParseSettings, scoring: Scoring
) -> Evidence:
    """Read each SNV and CpG from its column of the pileups, and realign the fragments over each cluster of indels.

    `scoring` is on the host. The proposal's clusters are filled in, and become the evidence's.
    """
    clusters = cut_segments(backend, pileups, proposal.clusters, settings)
    sites, alleles, cpgs = list_snvs(backend, proposal.gating, proposal.places)
    observed, snv_sites = gather(backend, pileups, proposal.gating, sites, cpgs, settings), len(sites)
    if len(clusters.rows):
        reference, scoring = proposal.gating.counts.reference, backend.upload(scoring)
        indels = polish_insertions(backend, reference, clusters, proposal.indels)
        found = list_indels(backend, reference, clusters.rows, indels, Candidates(sites, alleles, snv_sites), scoring)
        sites, alleles, _ = found
        seed_clusters(backend, proposal.assemblies, clusters.rows, alleles)
        observed = observe_indels(backend, clusters, realign(backend, clusters, alleles, scoring), found, *observed)
    usual_depth = round(settings.usual_depth * settings.keep_fraction)
    observations, sources = observed
    link_alleles(backend, proposal.gating, sites, snv_sites, alleles, observations, sources, usual_depth)
    weigh_neighbours(backend, proposal.gating, alleles)
    return Evidence(sites, alleles, cpgs, clusters, observations, sources.ids)
