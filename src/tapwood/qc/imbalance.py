"""Find allelic imbalance: the stretches in which one haplotype has more copies than the other, as in a tumour.

A stretch's *minor fraction* is the share of its fragments that come from the rarer haplotype, so ½ in a normal genome.
A hidden Markov model finds it along the SNVs. Which SNVs with little ALT get called depends on the caller, so only
those at which ALT has at least half of the fragments are used, and every likelihood is conditioned on that.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from tapwood.runtime.jit import kernel

DEEPEST = 100
"""A deeper site is scaled down to this many fragments."""
BALANCED = 0.5
_MINORS = np.array([BALANCED, 0.42, 0.36, 0.3, 0.25, 0.21, 0.175, 0.145, 0.115, 0.09, 0.065, 0.045, 0.025])
"""The minor fractions that the model tells apart. One more state is a run of homozygosity, which counts as balanced."""
MINOR_GRID = np.arange(1, 51) / 100
"""The finer grid on which a segment's minor fraction is measured."""
HETEROZYGOTES = 1.5
"""The usual ratio of heterozygous SNVs to homozygous ones."""
_STRAY_HETEROZYGOTES = 0.02
"""The same in a run of homozygosity."""
_KNOWN_HETEROZYGOTES = 500
"""The same among SNVs at which a normal is heterozygous."""
_SWITCH = math.log(1e-5)
"""The logarithm of the chance that the state changes to a given other one between two SNVs."""
_START = math.log(1e-3)
"""The same for a contig's starting in a given state that is not the balanced one."""
_SHALLOWEST = 3
"""The least depth, in fragments, of a site that is used."""
_SPACING = 256
"""Of the SNVs in a block of this many bases only the first is used, since they share their fragments."""
_ODD = 0.003
"""The weight of sites that may have any allele fraction, as where the reads of paralogs pile up."""


class Cells(NamedTuple):
    """Some sites' depths and their fragments with REF, scaled down to `DEEPEST`."""

    depths: np.ndarray
    refs: np.ndarray

    @classmethod
    def of(cls, refs: np.ndarray, alts: np.ndarray) -> "Cells":
        depths = refs.astype(np.int64) + alts
        scaled = (refs.astype(np.int64) * DEEPEST + depths // 2) // np.maximum(depths, 1)
        return cls(np.minimum(depths, DEEPEST), np.where(depths > DEEPEST, scaled, refs))

    @classmethod
    def from_codes(cls, codes: np.ndarray) -> "Cells":
        return cls(*np.divmod(codes, DEEPEST + 1))

    @property
    def codes(self) -> np.ndarray:
        """One number for each site's cell."""
        return self.depths * (DEEPEST + 1) + self.refs

    @property
    def are_used(self) -> np.ndarray:
        return (self.depths >= _SHALLOWEST) & (2 * self.refs <= self.depths)

    def take(self, which: np.ndarray) -> "Cells":
        return Cells(self.depths[which], self.refs[which])


class Mixture(NamedTuple):
    """What besides a sample's own genotypes gives its fragments REF."""

    error: float = 1e-3
    """The rate at which an error turns a base into one given other base."""
    shares: np.ndarray = np.zeros(1)
    """The shares of fragments that may come from another person."""
    sharing: tuple[float, float] = (0.3, 3)
    """The beta distribution of REF's frequency where the sample is homozygous for an ALT: its mean, and the sum of its
    two shape parameters."""
    are_heterozygous: bool = False
    """Whether the sites are known to be heterozygous in the germline."""


def genotype_chances(cells: Cells, minors: np.ndarray, mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Return the used cells' chances at a homozygous ALT, and at a heterozygote with each cell's minor fraction.

    Each has the shape (2, shares, cells). Its first half has the chance of the cell, and its second that of any used
    cell of the same depth.
    """
    (mean, firmness), own = mixture.sharing, 1 - mixture.shares[:, None]
    theirs = mixture.shares[:, None] * [0, 0.5, 1]
    homozygous = _mixed(_binomial(mixture.error + theirs, cells), mean, firmness)
    heterozygous = np.empty_like(homozygous)
    for minor in np.unique(minors).tolist():
        sides = [_binomial(own * side + theirs, cells.take(minors == minor)) for side in {minor, 1 - minor}]
        heterozygous[..., minors == minor] = _mixed(np.mean(sides, axis=0), (1 + mean) / 2, firmness)
    odd = _ODD * np.stack([1 / (cells.depths + 1), (cells.depths // 2 + 1) / (cells.depths + 1)])[:, None]
    return homozygous + odd, heterozygous + odd


def minor_fractions(contigs: list[np.ndarray], *mixtures: Mixture) -> list[np.ndarray]:
    """Return the minor fraction at each of each contig's `SNV_COUNTS` rows, under the mixture that fits them best."""
    cells = [Cells.of(rows["refs"], rows["alts"]) for rows in contigs]
    used = [_spaced(rows["position"], own.are_used) for rows, own in zip(contigs, cells, strict=True)]
    codes = [own.codes[some] for own, some in zip(cells, used, strict=True)]
    distinct = np.flatnonzero(np.bincount(np.concatenate([[_SHALLOWEST * (DEEPEST + 1)], *codes])))
    columns = [np.searchsorted(distinct, some) for some in codes]
    best, paths = -math.inf, list[np.ndarray]()
    for mixture in mixtures or [Mixture()]:
        for logs in _emissions(Cells.from_codes(distinct), mixture):
            tried = [np.empty(len(some), np.uint8) for some in columns]
            room = np.empty((max(map(len, columns), default=0), logs.shape[1]), np.uint8), np.empty(logs.shape[1])
            score = sum(_viterbi(logs, some, *room, path) for some, path in zip(columns, tried, strict=True))
            if score > best:
                best, paths = score, tried
    return [
        at_positions(rows["position"][some], np.append(_MINORS, BALANCED)[path], rows["position"])
        for rows, some, path in zip(contigs, used, paths, strict=True)
    ]


def minor_likelihoods(snvs: np.ndarray, are_heterozygous: bool) -> np.ndarray:
    """Return the logarithm of some `SNV_COUNTS` rows' likelihood at each minor fraction of `MINOR_GRID`."""
    cells = Cells.of(snvs["refs"], snvs["alts"])
    codes, sites = np.unique(cells.codes[_spaced(snvs["position"], cells.are_used)], return_counts=True)
    by_state = sites @ _grid_emissions(are_heterozygous)[codes]
    # A run of homozygosity, which is the last state, counts as balanced.
    return np.append(by_state[:-2], by_state[-2:].max())


@functools.cache
def _grid_emissions(are_heterozygous: bool) -> np.ndarray:
    """Return `_emissions` on `MINOR_GRID`, with a row for every cell's code."""
    cells = Cells.from_codes(np.arange((DEEPEST + 1) ** 2))
    table, mixture = np.zeros((len(cells.depths), len(MINOR_GRID) + 1)), Mixture(are_heterozygous=are_heterozygous)
    table[cells.are_used] = _emissions(cells.take(cells.are_used), mixture, MINOR_GRID)[0]
    return table


def at_positions(known: np.ndarray, minors: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return for each wanted position the lower of the minor fractions at the known positions on its two sides."""
    after, padded = np.searchsorted(known, wanted), np.concatenate([[BALANCED], minors, [BALANCED]])
    return np.minimum(padded[np.searchsorted(known, wanted, "right")], padded[after + 1])


def _spaced(positions: np.ndarray, are_used: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(are_used)
    return used[np.diff(positions[used] // _SPACING, prepend=-1) > 0]


def _emissions(cells: Cells, mixture: Mixture, minors: np.ndarray = _MINORS) -> np.ndarray:
    """Return the logarithm of each cell's chance in each state, in shape (shares, cells, states)."""
    logs = []
    usual, stray = (_KNOWN_HETEROZYGOTES,) * 2 if mixture.are_heterozygous else (HETEROZYGOTES, _STRAY_HETEROZYGOTES)
    for minor, ratio in [*((minor, usual) for minor in minors), (BALANCED, stray)]:
        homozygous, heterozygous = genotype_chances(cells, np.full(len(cells.depths), minor), mixture)
        cell, used = homozygous + ratio * heterozygous
        logs.append(np.log(cell / used))
    return np.stack(logs, axis=-1)


@functools.cache
def _ways() -> np.ndarray:
    """Return the binomial coefficients of the used cells, by depth and REF fragments. Others are 0."""
    counts = range(DEEPEST + 1)
    return np.array([[math.comb(depth, refs) * (2 * refs <= depth) for refs in counts] for depth in counts], float)


def _binomial(rates: np.ndarray, cells: Cells) -> np.ndarray:
    """Return `genotype_chances`' two halves in shape (2, *rates.shape, cells), at some chances of a fragment's REF."""
    distinct, rows = np.unique(cells.depths, return_inverse=True)
    counts, rates = np.arange(distinct[-1] // 2 + 1), rates[..., None, None]
    table = _ways()[np.ix_(distinct, counts)] * (rates / (1 - rates)) ** counts * (1 - rates) ** distinct[:, None]
    return np.stack([table[..., rows, cells.refs], table.sum(axis=-1)[..., rows]])


def _mixed(chances: np.ndarray, mean: float, firmness: float) -> np.ndarray:
    """Average the result of `_binomial` over the other person's 0, 1 or 2 copies of REF.

    The copies are beta-binomial. `mean` is the beta distribution's mean, and `firmness` the sum of its shapes.
    """
    one = 2 * mean * (1 - mean) * firmness / (firmness + 1)
    return np.einsum("c,kmcs->kms", [1 - mean - one / 2, one, mean - one / 2], chances)


@kernel
def _viterbi(logs: np.ndarray, cells: np.ndarray, before: np.ndarray, scores: np.ndarray, path: np.ndarray) -> float:
    """Fill `path` with the likeliest states of the sites, whose rows of `logs` are `cells`. Return its logarithm."""
    best = 0
    for state in range(len(scores)):
        scores[state] = _START * (state > 0)
    for site in range(len(cells)):
        leader, switched = best, scores[best] + _SWITCH
        for state in range(len(scores)):
            before[site, state] = state if scores[state] >= switched else leader
            scores[state] = max(scores[state], switched) + logs[cells[site], state]
            best = state if state == 0 or scores[state] > scores[best] else best
    score = scores[best]
    for site in range(len(cells) - 1, -1, -1):
        path[site], best = best, int(before[site, best])
    return float(score)
