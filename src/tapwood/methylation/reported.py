"""The calling stage: turn one window's evidence and scores into the rows that it reports."""

import bisect
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.haplotypes import scoring_for
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.genotyping.calls import Rules, Scored, call_snvs
from tapwood.genotyping.haplotype_pairs import call_clusters
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.genotyping.settings import CallSettings
from tapwood.methylation.cpgs import Methylation, call_cytosines
from tapwood.methylation.realigned_cpgs import CalledHaplotypes, place_cpgs
from tapwood.runtime.arrays import inserted
from tapwood.runtime.jit import kernel
from tapwood.runtime.search import touches


class Records(NamedTuple):
    """Rows at a window's own positions, in order, and the tables that they refer to."""

    calls: np.ndarray
    """`CALL` rows, an SNV's before an indel's. One that lists no ALT is written only as part of a CpG."""
    alleles: Alleles
    cytosines: np.ndarray
    cpgs: np.ndarray
    """The raw counts behind `cytosines`."""
    pairs: np.ndarray
    """For each cluster, the two haplotypes that it is called with, as bits for their members."""


class Caller:
    """Genotypes windows of one sample."""

    def __init__(
        self, reference: Reference, chemistry: ChemistryTable, settings: CallSettings, ceilings: np.ndarray
    ) -> None:
        """`ceilings` are the highest probabilities that the forests can give, by class."""
        self._chemistry, self._settings, self._ceilings = chemistry, settings, ceilings
        self._haploid = haploid_regions(reference, settings)
        self._scoring = scoring_for(chemistry)

    def call(
        self, window: Window, scored: Scored, cpgs: np.ndarray, clusters: Clusters
    ) -> tuple[np.ndarray, Records, Methylation]:
        """A call for each site of SNVs, and what the window reports."""
        haploid, settings, chemistry = self._haploid[window.contig], self._settings, self._chemistry
        rules = Rules(self._ceilings, haploid, float(settings.ml), settings.all_candidates)
        snvs = call_snvs(scored, rules)
        indels, pairs = call_clusters(scored, clusters.rows, rules, snvs)
        sample = self.sample(window, clusters, pairs, scored.alleles)
        rows, cpgs = place_cpgs(sample, call_cytosines(cpgs, snvs, scored.alleles, haploid, chemistry), cpgs)

        calls = snvs if settings.no_indels or not len(indels) else _with_indels(snvs, indels)
        calls, cytosines = calls[_owned(window, calls["position"])], rows[_owned(window, rows["position"])]
        _mark_reported(calls, cytosines, window.targets, settings.variants_only, settings.cpgs_only)
        both_rows = rows[_owned(window, rows["position"] - rows["strand"])]
        return snvs, Records(calls, scored.alleles, cytosines, cpgs, pairs), Methylation(cytosines, both_rows)

    def sample(self, window: Window, clusters: Clusters, pairs: np.ndarray, alleles: Alleles) -> CalledHaplotypes:
        haploid, wrong_strand = self._haploid[window.contig], float(self._chemistry.wrong_strand)
        return CalledHaplotypes(clusters, pairs, alleles, self._scoring, window.targets, haploid, wrong_strand)


def _with_indels(snvs: np.ndarray, indels: np.ndarray) -> np.ndarray:
    indels = indels.take(np.argsort(indels["position"], kind="stable"))
    return inserted(snvs, np.searchsorted(snvs["position"], indels["position"], side="right"), indels)


def _owned(window: Window, positions: np.ndarray) -> slice:
    return slice(bisect.bisect_left(positions, window.start), bisect.bisect_left(positions, window.end))


@kernel
def _mark_reported(
    calls: np.ndarray, cytosines: np.ndarray, targets: np.ndarray, variants_only: bool, cpgs_only: bool
) -> None:
    at = 0
    for call in calls:
        position = call["position"]
        call["in_target"] = touches(targets, position, position)
        while at < len(cytosines) and cytosines[at]["position"] < position:
            at += 1
        if not call["is_indel"] and at < len(cytosines) and cytosines[at]["position"] == position:
            wanted = call["in_target"] or not variants_only
        else:
            wanted = call["in_target"] and not cpgs_only
        call["reported"] = wanted and call["listed"] > 1
