"""The features stage on the GPU: a thread for each site, then a thread for each allele."""

import numpy as np

from tapwood.evidence.layout import Evidence
from tapwood.features.columns import FEATURE_ROW
from tapwood.features.fragments import GROUPS, SUMS
from tapwood.features.likelihood import BY_BETA, LIKELIHOODS, Tables
from tapwood.features.site import Scratch, Work, describe_allele, weigh_site
from tapwood.runtime.cuda import CardArray, Lane, card_kernel, cuda
from tapwood.runtime.threads import Shelf

_LANES = 4


@card_kernel
def weigh_sites(work: Work, scratch: Scratch, tables: Tables) -> None:
    for index in range(cuda.grid(1), len(work.sites), cuda.gridsize(1)):
        weigh_site(work, scratch, tables, index)


@card_kernel
def describe_alleles(work: Work, scratch: Scratch) -> None:
    for index in range(cuda.grid(1), len(work.alleles), cuda.gridsize(1)):
        describe_allele(work, scratch, index)


class GpuRunner:
    """Any number of threads may use it at once. Each method returns the alleles, the likelihoods and the rows."""

    def __init__(self, tables: Tables) -> None:
        self._lanes = Shelf(_LANES, Lane)
        with self._lanes.borrow() as lane, lane.working():
            self._tables = Tables(*map(lane.upload, tables))
            lane.wait()

    def run(self, evidence: Evidence, alleles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From the host to the host."""
        with self._lanes.borrow() as lane, lane.working():
            alleles, likelihoods, rows = self.run_on_card(lane, Evidence(*map(lane.upload, evidence)), alleles)
            return alleles, likelihoods, lane.download(rows)

    def run_on_card(
        self, lane: Lane, evidence: Evidence, alleles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, CardArray]:
        """The evidence lies on the card, and the rows stay there."""
        sites = len(evidence.sites)
        results = lane.zeros(sites, LIKELIHOODS), lane.zeros(len(alleles), FEATURE_ROW)
        work = Work(evidence.sites, evidence.starts, evidence.observations, lane.upload(alleles), *results)
        scratch = Scratch(lane.zeros(sites, BY_BETA), lane.zeros(GROUPS * len(alleles), SUMS))
        lane.launch(weigh_sites, sites, work, scratch, self._tables)
        lane.launch(describe_alleles, len(alleles), work, scratch)
        return lane.download(work.alleles), lane.download(work.likelihoods), work.rows
