"""The evidence stage: from a window's pileups to its candidates, and to what each fragment says of them."""

from collections.abc import Iterable
from typing import NamedTuple

from tapwood.chemistry.table import ContextRates
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.clusters import Clusters, find_clusters
from tapwood.evidence.gate import gate_bases, list_snvs
from tapwood.evidence.gather import gather
from tapwood.evidence.haplotypes import Scoring
from tapwood.evidence.indel_sites import Candidates, list_indels, observe_indels
from tapwood.evidence.indels import find_indels
from tapwood.evidence.layout import Observations
from tapwood.evidence.polish import polish_insertions
from tapwood.evidence.realign import realign
from tapwood.evidence.segments import cut_segments
from tapwood.genome.window import Window
from tapwood.reads.counts import Counts
from tapwood.reads.pileup import Pileup
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.backend import Array, Backend


class Evidence(NamedTuple):
    sites: Array
    alleles: Alleles
    cpgs: Array
    clusters: Clusters
    observations: Observations
    fragment_ids: Array


def collect_evidence(
    backend: Backend,
    window: Window,
    settings: ParseSettings,
    pileups: Iterable[Pileup],
    counts: Counts,
    rates: ContextRates,
    scoring: Scoring,
) -> Evidence:
    """`rates` and `scoring` are on the host."""
    gating = gate_bases(backend, counts, rates)
    indels = find_indels(backend, pileups, counts, gating.alts)
    clusters = cut_segments(backend, pileups, find_clusters(backend, indels, counts, window), settings)
    sites, alleles, cpgs = list_snvs(backend, gating, window, clusters.rows)
    observed = gather(backend, pileups, sites, cpgs, settings.max_coverage)
    if len(clusters.rows):
        scoring, snvs = backend.upload(scoring), Candidates(sites, alleles, len(sites))
        polish_insertions(backend, counts.reference, clusters, indels)
        sites, alleles, _ = found = list_indels(backend, counts.reference, clusters.rows, indels, snvs, scoring)
        observed = observe_indels(backend, clusters, realign(backend, clusters, alleles, scoring), found, *observed)
    return Evidence(sites, alleles, cpgs, clusters, *observed)
