"""The CPU twin of the features stage."""

import numpy as np

from tapwood.evidence.layout import Evidence
from tapwood.features.columns import FEATURE_ROW
from tapwood.features.fragments import GROUPS, SUMS
from tapwood.features.likelihood import BY_BETA, LIKELIHOODS, Tables
from tapwood.features.site import Scratch, Work, describe_allele, weigh_site
from tapwood.runtime.jit import kernel


class CpuRunner:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def run(self, evidence: Evidence, alleles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The alleles, the likelihoods and the rows, as in `Work`."""
        sites = len(evidence.sites)
        results = np.zeros(sites, LIKELIHOODS), np.zeros(len(alleles), FEATURE_ROW)
        work = Work(evidence.sites, evidence.starts, evidence.observations, alleles, *results)
        _run(work, Scratch(np.zeros(sites, BY_BETA), np.zeros(GROUPS * len(alleles), SUMS)), self._tables)
        return alleles, *results


@kernel
def _run(work: Work, scratch: Scratch, tables: Tables) -> None:
    for index in range(len(work.sites)):
        weigh_site(work, scratch, tables, index)
    for index in range(len(work.alleles)):
        describe_allele(work, scratch, index)
