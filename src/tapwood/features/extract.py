"""The features stage: evidence becomes genotype likelihoods and feature rows, on either device."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapwood.device import Device
from tapwood.evidence.layout import Evidence
from tapwood.features.columns import ALLELE, FEATURE_NAMES, FEATURE_ROW
from tapwood.features.cpu import CpuRunner
from tapwood.features.fragments import GROUPS, SUMS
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
            sums=np.zeros(GROUPS * len(alleles), SUMS),
            rows=np.zeros(len(alleles), FEATURE_ROW),
        )
        if len(sites):
            self._runner.run(work)
        alone = work.likelihoods["alone"]
        below_best = np.minimum(alone.max(axis=1, keepdims=True) - alone, np.iinfo(np.int32).max).astype(np.int32)
        return Features(alleles, work.rows.view(np.float32).reshape(-1, len(FEATURE_NAMES)), below_best)
