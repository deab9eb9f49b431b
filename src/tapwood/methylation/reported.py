"""Choose the calls and the CpGs that a window reports."""

import bisect
from typing import NamedTuple

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.genome.window import Window
from tapwood.genotyping.haplotype_pairs import Genotypes
from tapwood.genotyping.settings import CallSettings
from tapwood.methylation.cpgs import Methylation
from tapwood.runtime.arrays import inserted
from tapwood.runtime.jit import kernel
from tapwood.runtime.search import touches


class Records(NamedTuple):
    """Rows at a window's own positions, in order, and the tables that they refer to."""

    calls: np.ndarray
    """The `CALL` rows, an SNV's before an indel's. One that lists no ALT is written only as part of a CpG."""
    alleles: Alleles
    cytosines: np.ndarray
    """The `CYTOSINE` rows of the CpGs."""
    cpgs: np.ndarray
    """The `CPG_COUNTS` rows that hold the raw counts behind `cytosines`."""
    pairs: np.ndarray
    """For each cluster, the two haplotypes that it is called with, as bits for their members."""


def choose_reported(
    window: Window, genotypes: Genotypes, rows: np.ndarray, cpgs: np.ndarray, settings: CallSettings
) -> tuple[Records, Methylation]:
    """Cut a window's calls and its `CYTOSINE` rows to its own positions, and mark the calls that the VCF shows."""
    snvs, indels, pairs, alleles = genotypes
    calls = snvs if settings.no_indels or not len(indels) else _with_indels(snvs, indels)
    calls, cytosines = calls[_owned(window, calls["position"])], rows[_owned(window, rows["position"])]
    _mark_reported(calls, cytosines, window.targets, settings.variants_only, settings.cpgs_only)
    both_rows = rows[_owned(window, rows["position"] - rows["strand"])]
    return Records(calls, alleles, cytosines, cpgs, pairs), Methylation(cytosines, both_rows)


def _with_indels(snvs: np.ndarray, indels: np.ndarray) -> np.ndarray:
    """Return the calls of SNVs and of indels merged in order of position, with an SNV before an indel."""
    indels = indels.take(np.argsort(indels["position"], kind="stable"))
    return inserted(snvs, np.searchsorted(snvs["position"], indels["position"], side="right"), indels)


def _owned(window: Window, positions: np.ndarray) -> slice:
    return slice(bisect.bisect_left(positions, window.start), bisect.bisect_left(positions, window.end))


@kernel
def _mark_reported(
    calls: np.ndarray, cytosines: np.ndarray, targets: np.ndarray, variants_only: bool, cpgs_only: bool
) -> None:
    """Set each call's `in_target` and `reported`.

    An SNV in a reported CpG may be written though outside the targets.
    """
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
