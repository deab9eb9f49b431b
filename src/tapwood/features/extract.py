"""The features stage: evidence becomes genotype likelihoods and feature rows, on either device."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapwood.arrays import joined
from tapwood.device import Device
from tapwood.evidence.layout import Evidence
from tapwood.features.columns import ALLELE, FEATURE_NAMES, FEATURE_ROW
from tapwood.features.cpu import CpuRunner
from tapwood.features.likelihood import LIKELIHOODS, likelihood_tables
from tapwood.features.site import Work
from tapwood.settings import Chemistry

if TYPE_CHECKING:
    from tapwood.features.gpu import GpuRunner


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
        sites = evidence.sites
        site, alt = np.nonzero(sites["alts"][:, None] >> np.arange(4) & 1)
        alleles = np.zeros(len(site), ALLELE)
        alleles["site"], alleles["position"], alleles["alt"] = site, sites["position"][site], alt
        work = Work(
            sites,
            evidence.starts,
            evidence.observations,
            alleles,
            likelihoods=np.zeros(len(sites), LIKELIHOODS),
            rows=np.zeros(len(alleles), FEATURE_ROW),
        )
        if len(sites):
            self._runner.run(work)
        alone = work.likelihoods["alone"]
        below_best = np.minimum(alone.max(axis=1, keepdims=True) - alone, np.iinfo(np.int32).max).astype(np.int32)
        return Features(alleles, work.rows.view(np.float32).reshape(-1, len(FEATURE_NAMES)), below_best)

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
