"""Cut a tumour's genome into segments of one copy number, and measure each one's depth and allele balance.

The depth ratios are segmented by PELT (Killick et al. 2012), as the library ruptures has it. A loss of heterozygosity
that leaves the depth alone gets its breakpoints from the SNVs' minor fractions.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.qc.imbalance import MINOR_GRID, minor_likelihoods
from tapwood.runtime.process import allow_scipy
from tapwood.tumour.bins import Bins, noise_of

_FEWEST_BINS = 5
"""The fewest bins in a segment."""
_MOST_POINTS = 4_000
"""A contig with more bins is segmented in runs of several, since PELT's time can grow with their square."""
_PENALTY = 5
"""A breakpoint must lower the sum of squared errors by this many variances, times the logarithm of the bins."""
_WAVE = 0.02
"""Depth ratios stray by this much over long stretches, whatever the number of bins."""
_SAME_PLACE = 15
"""A change in allele balance within this many bins of a change in depth is taken for the same breakpoint."""


class Balance(NamedTuple):
    """One contig's germline SNVs, as the tumour's `SNV_COUNTS` rows, and the minor fraction at each."""

    snvs: np.ndarray
    minors: np.ndarray


class Segment(NamedTuple):
    contig: str
    start: int
    end: int
    normal_copies: int
    log_ratios: np.ndarray
    """The natural logarithm of each of its bins' ratios."""
    snvs: int
    likelihoods: np.ndarray
    """The logarithm of its SNVs' likelihood at each minor fraction of `MINOR_GRID`."""

    @property
    def log_ratio(self) -> float:
        return float(np.median(self.log_ratios)) if len(self.log_ratios) < 20 else _trimmed_mean(self.log_ratios)

    @property
    def log2_ratio(self) -> float:
        return self.log_ratio / math.log(2)

    @property
    def minor_fraction(self) -> float | None:
        return float(MINOR_GRID[::-1][self.likelihoods[::-1].argmax()]) if self.snvs else None

    def error(self, noise: float) -> float:
        """Return the standard error of `log_ratio`, given that of one bin."""
        return math.hypot(1.2 * noise / math.sqrt(len(self.log_ratios)), _WAVE)

    def followed_by(self, other: "Segment") -> "Segment":
        return self._replace(
            end=other.end,
            log_ratios=np.append(self.log_ratios, other.log_ratios),
            snvs=self.snvs + other.snvs,
            likelihoods=self.likelihoods + other.likelihoods,
        )


def find_segments(bins: Mapping[str, Bins], balances: Mapping[str, Balance], are_heterozygous: bool) -> list[Segment]:
    """Return the segments in order. With `are_heterozygous`, a normal has said so of all the SNVs."""
    noise, segments = noise_of(bins), []
    for contig, own in bins.items():
        (snvs, minors), logs = balances[contig], np.log(own.ratios)
        cuts = _depth_cuts(logs, noise)
        for change in np.searchsorted(own.spans[:, 1], snvs["position"][1:][np.diff(minors) != 0]).tolist():
            if min(abs(change - cut) for cut in cuts) > _SAME_PLACE:
                cuts.append(change)
        for first, end in itertools.pairwise(sorted(cuts)):
            start, stop = int(own.spans[first, 0]), int(own.spans[end - 1, 1])
            inside = snvs[slice(*np.searchsorted(snvs["position"], [start, stop]))][
                : len(snvs) * (own.normal_copies == 2)
            ]
            likelihoods = minor_likelihoods(inside, are_heterozygous)
            segments.append(Segment(contig, start, stop, own.normal_copies, logs[first:end], len(inside), likelihoods))
    return segments


def _depth_cuts(logs: np.ndarray, noise: float) -> list[int]:
    """Return the bins at which a contig's segments start, and the number of its bins."""
    run = -(-len(logs) // _MOST_POINTS)
    # The median of three takes out a lone bin, which an inherited variant or a repeat can give any ratio.
    padded = np.pad(logs, 1, "reflect")
    near = np.median([padded[:-2], logs, padded[2:]], axis=0)
    points = np.clip(logs, near - 3 * noise, near + 3 * noise)[: len(logs) // run * run].reshape(-1, run).mean(axis=1)
    fewest = max(_FEWEST_BINS // run, 2)
    if len(points) < 2 * fewest:
        return [0, len(logs)]
    penalty = _PENALTY * (noise**2 / run + _WAVE**2) * math.log(len(points))
    allow_scipy()
    import ruptures

    ends = ruptures.KernelCPD("linear", min_size=fewest).fit(points).predict(pen=penalty)
    return [0, *(run * int(end) for end in ends[:-1]), len(logs)]


def _trimmed_mean(values: np.ndarray) -> float:
    return float(np.clip(values, *np.quantile(values, [0.1, 0.9])).mean())
