"""The features stage: evidence becomes genotype likelihoods and feature rows, on either device."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from tapwood.chemistry.rates import Chemistry
from tapwood.evidence.layout import Evidence
from tapwood.features.columns import ALLELE, FEATURE_NAMES
from tapwood.features.cpu import CpuRunner
from tapwood.features.likelihood import likelihood_tables
from tapwood.runtime.arrays import joined
from tapwood.runtime.device import Device
from tapwood.runtime.jit import kernel

if TYPE_CHECKING:
    from tapwood.features.gpu import GpuRunner
    from tapwood.runtime.cuda import Lane


class Features(NamedTuple):
    """What the forests and the genotyper need of one window."""

    alleles: np.ndarray
    """`ALLELE` rows, by site and then by base."""
    table: np.ndarray
    """float32, of shape (alleles, `FEATURE_NAMES`)."""
    likelihoods: np.ndarray
    """Of shape (sites, genotypes), in hundredths of a phred below the site's best."""


class FeatureExtractor:
    """Holds the likelihood tables on a device. Any number of threads may use it at once."""

    def __init__(self, chemistry: Chemistry, device: Device) -> None:
        self._runner: CpuRunner | GpuRunner
        if device == "gpu":
            from tapwood.features import gpu

            self._runner = gpu.GpuRunner(likelihood_tables(chemistry))
        else:
            self._runner = CpuRunner(likelihood_tables(chemistry))

    def extract(self, evidence: Evidence) -> Features:
        alleles, likelihoods, rows = self._runner.run(evidence, _alleles(evidence.sites))
        return Features(alleles, rows.view(np.float32).reshape(-1, len(FEATURE_NAMES)), _below_best(likelihoods))

    def extract_on_card(
        self, lane: "Lane", evidence: Evidence, sites: np.ndarray
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        """As `Features`, but the evidence lies on the GPU, and the table stays there. `sites` is the host's copy."""
        alleles, likelihoods, rows = cast("GpuRunner", self._runner).run_on_card(lane, evidence, _alleles(sites))
        return alleles, lane.as_table(rows, np.float32), _below_best(likelihoods)

    def extract_batch(self, parts: Sequence[Evidence]) -> list[Features]:
        """Several windows in one trip to the device."""
        starts = np.append(0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum())
        sites, words = joined([part.sites for part in parts]), joined([part.observations for part in parts])
        whole = self.extract(Evidence.empty()._replace(sites=sites, starts=starts, observations=words))
        site_edges = np.cumsum([0] + [len(part.sites) for part in parts])
        allele_edges = np.searchsorted(whole.alleles["site"], site_edges)
        whole.alleles["site"] -= np.repeat(site_edges[:-1], np.diff(allele_edges))
        return [
            Features(whole.alleles[slice(*alleles)], whole.table[slice(*alleles)], whole.likelihoods[slice(*own_sites)])
            for alleles, own_sites in zip(pairwise(allele_edges), pairwise(site_edges), strict=True)
        ]


def _alleles(sites: np.ndarray) -> np.ndarray:
    alleles = np.zeros(3 * len(sites), ALLELE)
    return alleles[: _list_alleles(sites, alleles)]


@kernel
def _list_alleles(sites: np.ndarray, alleles: np.ndarray) -> int:
    count = 0
    for index in range(len(sites)):
        for alt in range(4):
            if sites[index]["alts"] >> alt & 1:
                allele = alleles[count]
                allele["site"], allele["position"], allele["alt"] = index, sites[index]["position"], alt
                count += 1
    return count


def _below_best(likelihoods: np.ndarray) -> np.ndarray:
    alone = likelihoods["alone"]
    return np.minimum(alone.max(axis=1, keepdims=True) - alone, np.iinfo(np.int32).max).astype(np.int32)
