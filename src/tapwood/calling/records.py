"""Turn one window's evidence and scores into the rows that it reports."""

import bisect
from typing import NamedTuple

import numpy as np

from tapwood.calling.methylation import call_cytosines
from tapwood.calling.ploidy import haploid_regions
from tapwood.calling.settings import CallSettings
from tapwood.calling.variants import call_variants
from tapwood.chemistry.rates import Chemistry
from tapwood.evidence.layout import Evidence
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.model.scores import Scores
from tapwood.runtime.jit import kernel
from tapwood.runtime.search import touches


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
        haploid, settings = self._haploid[window.contig], self._settings
        calls = call_variants(evidence.sites, scores, haploid, settings.ml, settings.all_candidates)
        cytosines = call_cytosines(evidence.cpgs, calls, haploid, self._chemistry)
        calls = _owned(window, calls)
        in_target = np.empty(len(calls), np.bool_)
        _mark_targets(calls, window.targets, in_target)
        return Records(calls, _owned(window, cytosines), evidence.cpgs, in_target)


def _owned(window: Window, rows: np.ndarray) -> np.ndarray:
    positions = rows["position"]
    return rows[bisect.bisect_left(positions, window.start) : bisect.bisect_left(positions, window.end)]


@kernel
def _mark_targets(calls: np.ndarray, targets: np.ndarray, marks: np.ndarray) -> None:
    for index in range(len(calls)):
        marks[index] = touches(targets, calls[index]["position"], calls[index]["position"])
