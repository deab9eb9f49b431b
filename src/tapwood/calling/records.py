"""Turn one window's evidence and scores into the rows that it reports."""

from typing import NamedTuple

import numpy as np

from tapwood.arrays import chosen
from tapwood.calling.methylation import call_cytosines
from tapwood.calling.ploidy import haploid_regions
from tapwood.calling.variants import call_variants
from tapwood.evidence.layout import Evidence
from tapwood.genome.reference import Reference
from tapwood.model.scores import Scores
from tapwood.reads.windows import Window
from tapwood.settings import CallSettings, Chemistry


class Records(NamedTuple):
    """Rows in order of position."""

    calls: np.ndarray
    """`CALL` rows. One that lists no alternative allele is written only as part of a CpG."""
    cytosines: np.ndarray
    """`CYTOSINE` rows. Two share a position where one base belongs to two CpGs."""
    cpgs: np.ndarray
    """The raw counts that `cytosines` refer to."""
    in_target: np.ndarray
    """For each call, whether it was asked for itself, and not only as the other base of a CpG."""


class Caller:
    """Genotypes windows of one sample."""

    def __init__(self, reference: Reference, chemistry: Chemistry, settings: CallSettings) -> None:
        self._chemistry, self._settings = chemistry, settings
        self._haploid = haploid_regions(reference, settings)

    def call(self, window: Window, evidence: Evidence, scores: Scores) -> Records:
        def ploidy(positions: np.ndarray) -> np.ndarray:
            return 2 - self._haploid.contains(window.contig, positions)

        sites, cpgs, settings = evidence.sites, evidence.cpgs, self._settings
        calls = call_variants(sites, scores, ploidy(sites["position"]), settings.ml, settings.all_candidates)
        pairs = call_cytosines(cpgs, calls, ploidy(cpgs["position"][:, None] + np.arange(2)), self._chemistry)
        cytosines = chosen(pairs, pairs["reported"] & window.owns(pairs["position"]))
        calls = chosen(calls, window.owns(calls["position"]))
        return Records(calls, cytosines, cpgs, window.reaches(calls["position"]))
