"""Find a tumour's purity, and each segment's copies of its two haplotypes.

With a share p of tumour cells, a segment with a major and b minor copies has a depth in proportion to
p (a + b) + 2 (1 - p), of which p b + 1 - p is the minor haplotype's, as in ASCAT (Van Loo et al. 2010). Half the purity
with twice the changes fits just as well, so the fewest changes are preferred.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.qc.imbalance import MINOR_GRID
from tapwood.tumour.segments import Segment

_PURITIES = np.arange(10, 101) / 100
_SCALES = np.arange(-0.9, 0.7, 0.01)
"""The grid of the log ratio at which a segment has two copies."""
_MOST_COPIES = 8
_STATES = np.array([(total - minor, minor) for total in range(_MOST_COPIES + 1) for minor in range(total // 2 + 1)])
"""Each state's major and minor copies."""
_CHANGE = 1.5
"""A state's prior falls by a factor of e to this power for each copy that was gained or lost."""
_BOTH_LOST = 3
"""That of no copy at all falls by this much more, since few cells survive it over any length."""
_SUBCLONAL = 9
"""A segment that fits no state, as when only some tumour cells have changed, costs this much beside its best fit."""
_TRUSTED_SNVS = 300
"""A segment's SNVs count as this many at most, since more would only show the model's slight faults."""
_FULL_WEIGHT = 0.02
"""A segment with under this share of the bins counts in proportion, so that many small ones cannot decide."""
_LEAST_EVIDENCE = 5
"""The purity is known only if it fits better than an unchanged genome by a factor of e to this power."""
_MOST_FITTED = 300
"""The purity is fitted to at most this many of the longest segments."""


class Fit(NamedTuple):
    purity: float
    scale: float
    """The log ratio at which a segment has two copies."""


class Call(NamedTuple):
    """A segment's copies in the tumour cells, which are None where the purity is unknown."""

    segment: Segment
    copies: int | None
    minor_copies: int | None
    """This is None too where the segment has no heterozygous SNV."""
    change: str
    """One of `neutral`, `gain`, `loss` and `loh`, which is a loss of heterozygosity that leaves two copies."""


def fit_purity(segments: list[Segment], noise: float) -> Fit | None:
    """Return the purity and scale that best explain the diploid segments, or None if they show no change."""
    some = sorted((each for each in segments if each.normal_copies == 2), key=lambda each: -len(each.log_ratios))
    if not (some := some[:_MOST_FITTED]):
        return None
    sizes = np.array([len(each.log_ratios) for each in some])
    weights = np.minimum(sizes / sizes.sum() / _FULL_WEIGHT, 1)
    ratios, errors = np.array([(each.log_ratio, each.error(noise)) for each in some]).T[:, :, None, None]

    def score(purity: float) -> np.ndarray:
        by_balance = np.array([_balance_and_prior(each, purity) for each in some])[:, None]
        misfits = (ratios - _SCALES[:, None] - _expected_ratios(purity, 2)) / errors
        return np.asarray(weights @ np.maximum((by_balance - misfits**2 / 2).max(axis=2), -_SUBCLONAL))

    scores = np.array(list(map(score, _PURITIES)))
    purity, scale = np.unravel_index(scores.argmax(), scores.shape)
    if scores.max() < score(0.0).max() + _LEAST_EVIDENCE or purity == 0:
        return None
    return Fit(float(_PURITIES[purity]), float(_SCALES[scale]))


def call_segments(segments: list[Segment], fit: Fit | None, noise: float) -> list[Call]:
    """Return the segments' calls, with neighbours of one state joined."""
    calls: list[Call] = []
    for segment in segments:
        call = _call(segment, fit, noise)
        if calls and calls[-1].segment.contig == segment.contig and _agree(calls[-1], call):
            call = _call(calls.pop().segment.followed_by(segment), fit, noise)
        calls.append(call)
    return calls


def ploidy_of(calls: list[Call]) -> float | None:
    """Return the tumour cells' mean copies over the diploid segments, or None if the purity is unknown."""
    some = [call for call in calls if call.copies is not None and call.segment.normal_copies == 2]
    sizes = [len(call.segment.log_ratios) for call in some]
    return round(float(np.average([call.copies or 0 for call in some], weights=sizes)), 2) if some else None


def _agree(one: Call, other: Call) -> bool:
    minors = {one.minor_copies, other.minor_copies} - {None}
    return one.copies == other.copies and one.change == other.change and len(minors) < 2


def _call(segment: Segment, fit: Fit | None, noise: float) -> Call:
    usual, error = segment.normal_copies, segment.error(noise)
    if fit is None:
        is_changed = segment.log_ratio**2 / 2 > _SUBCLONAL * error**2
        return Call(segment, None, None, ("gain" if segment.log_ratio > 0 else "loss") if is_changed else "neutral")
    misfits = (segment.log_ratio - fit.scale - _expected_ratios(fit.purity, usual)) / error
    major, minor = _STATES[(_balance_and_prior(segment, fit.purity) - misfits**2 / 2).argmax()].tolist()
    by_depth = round(usual * (math.exp(segment.log_ratio - fit.scale) - 1 + fit.purity) / fit.purity)
    copies = by_depth if by_depth > _MOST_COPIES else major + minor
    is_lost = bool(segment.snvs) and usual == 2 and minor == 0
    change = "gain" if copies > usual else "loss" if copies < usual else "loh" if is_lost else "neutral"
    return Call(segment, copies, minor if segment.snvs else None, change)


def _expected_ratios(purity: float, normal_copies: int) -> np.ndarray:
    """Return each state's log ratio, less the scale. Stray reads keep that of no copies finite."""
    return np.asarray(np.log(np.maximum(purity * _STATES.sum(axis=1) / normal_copies + 1 - purity, 0.02)))


def _balance_and_prior(segment: Segment, purity: float) -> np.ndarray:
    """Return the logarithm of each state's prior, times the likelihood of the segment's SNVs beside their best."""
    copies, usual = _STATES.sum(axis=1), [1, segment.normal_copies - 1]
    minors = (purity * _STATES[:, 1] + 1 - purity + 1e-9) / (purity * copies + 2 * (1 - purity) + 2e-9)
    likelihoods = (segment.likelihoods - segment.likelihoods.max()) * min(_TRUSTED_SNVS / max(segment.snvs, 1), 1)
    prior = -_CHANGE * np.abs(_STATES - usual).sum(axis=1) - _BOTH_LOST * (copies == 0)
    return np.asarray(np.interp(minors, MINOR_GRID, likelihoods) + prior)
