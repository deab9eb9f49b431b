"""The calling stage: turn one window's evidence and scores into the rows that it reports."""

import bisect
from typing import NamedTuple

import numpy as np

from tapwood.calling.methylation import Methylation, call_cytosines
from tapwood.calling.ploidy import haploid_regions
from tapwood.calling.settings import CallSettings
from tapwood.calling.variants import Scored, call_variants
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import Alleles
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.runtime.jit import kernel
from tapwood.runtime.search import count_below, touches


class Records(NamedTuple):
    """Rows at a window's own positions, in order, and the tables that they refer to."""

    calls: np.ndarray
    """`CALL` rows. One that lists no alternative allele is written only as part of a CpG."""
    alleles: Alleles
    cytosines: np.ndarray
    cpgs: np.ndarray
    """The raw counts behind `cytosines`."""


class Caller:
    """Genotypes windows of one sample."""

    def __init__(
        self, reference: Reference, chemistry: ChemistryTable, settings: CallSettings, ceilings: np.ndarray
    ) -> None:
        """`ceilings` are the highest probabilities that the forests can give, by class."""
        self._chemistry, self._settings, self._ceilings = chemistry, settings, ceilings
        self._haploid = haploid_regions(reference, settings)

    def call(self, window: Window, scored: Scored, cpgs: np.ndarray) -> tuple[np.ndarray, Records, Methylation]:
        """A call for each site, and what the window reports."""
        haploid, settings = self._haploid[window.contig], self._settings
        all_calls = call_variants(scored, self._ceilings, haploid, settings.ml, settings.all_candidates)
        rows = call_cytosines(cpgs, all_calls, scored.alleles, haploid, self._chemistry)
        calls, cytosines = all_calls[_owned(window, all_calls)], rows[_owned(window, rows)]
        _mark_reported(calls, cytosines, window.targets, settings.variants_only, settings.cpgs_only)
        cpg_rows = _owned(window, rows[::2])
        pairs = rows[2 * cpg_rows.start : 2 * cpg_rows.stop]
        return all_calls, Records(calls, scored.alleles, cytosines, cpgs), Methylation(cytosines, pairs)


def _owned(window: Window, rows: np.ndarray) -> slice:
    positions = rows["position"]
    return slice(bisect.bisect_left(positions, window.start), bisect.bisect_left(positions, window.end))


@kernel
def _mark_reported(
    calls: np.ndarray, cytosines: np.ndarray, targets: np.ndarray, variants_only: bool, cpgs_only: bool
) -> None:
    for call in calls:
        position = call["position"]
        call["in_target"] = touches(targets, position, position)
        at = count_below(cytosines["position"], position)
        if at < len(cytosines) and cytosines[at]["position"] == position:
            wanted = call["in_target"] or not variants_only
        else:
            wanted = call["in_target"] and not cpgs_only
        call["reported"] = wanted and call["listed"] > 1
