"""How alike the genotypes of each two samples are, and whether that fits the sheet's subjects."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.genome.reference import name_a_few
from tapwood.qc.controls import Rate

_ONE_PERSON, _TWO_PEOPLE = 0.7, 0.75
"""The interval of a pair's concordance must lie above the first or below the second. Siblings have about 0.6."""
_CLOSER_THAN_KIN = 2**-1.5  # as a contaminated sample is to its own person
_SITES_AT_ONCE = 1 << 13


class Pair(NamedTuple):
    first: int
    second: int
    sites: int
    """The SNVs that either has, and that both are deep enough to show."""
    agreeing: int
    kinship: float | None
    """KING's estimate within a population: 0.5 for one person, 0.25 for parent and child, 0 for strangers."""

    @property
    def concordance(self) -> float | None:
        return self.agreeing / self.sites if self.sites else None

    @property
    def interval(self) -> list[float]:
        """Of the concordance."""
        return Rate(self.sites - self.agreeing, self.agreeing).interval or [0, 1]

    @property
    def is_one_person(self) -> bool | None:
        """None if the sites cannot tell."""
        low, high = self.interval
        are_two = high < _TWO_PEOPLE and (self.kinship or 0) < _CLOSER_THAN_KIN
        return None if (low > _ONE_PERSON) == are_two else not are_two


def relate(copies: np.ndarray) -> list[Pair]:
    """From a `Panel`'s, for each two samples in their order."""
    counts = np.zeros((3, 3, len(copies), len(copies)), np.int64)  # sites by the copies of each, and by the samples
    for first in range(0, copies.shape[1], _SITES_AT_ONCE):
        some = copies[:, first : first + _SITES_AT_ONCE]
        has = [(some == count).astype(np.float32) for count in range(3)]
        for one, other in itertools.combinations_with_replacement(range(3), 2):
            counts[one, other] += (has[one] @ has[other].T).astype(np.int64) if other else 0
    for one, other in itertools.combinations(range(3), 2):
        counts[other, one] = counts[one, other].T
    sites, agreeing = counts.sum(axis=(0, 1)), counts[1, 1] + counts[2, 2]
    shared, heterozygous = counts[1, 1] - 2 * (counts[0, 2] + counts[2, 0]), counts[1].sum(0) + counts[:, 1].sum(0)
    return [
        Pair(*at, int(sites[at]), int(agreeing[at]), float(shared[at] / heterozygous[at]) if heterozygous[at] else None)
        for at in itertools.combinations(range(len(copies)), 2)
    ]


def subject_warnings(
    pairs: Sequence[Pair], names: Sequence[str], subjects: Sequence[str | None]
) -> Iterator[tuple[str, str]]:
    """Samples, each with a warning. One without a subject gets none."""
    odd: dict[tuple[int, bool], list[str]] = {}
    for pair in pairs:
        one, other = subjects[pair.first], subjects[pair.second]
        if one and other and pair.is_one_person == (one != other):
            for own, their in itertools.permutations((pair.first, pair.second)):
                shown = f"{names[their]} (subject {subjects[their]}, concordance {pair.concordance:.2f})"
                odd.setdefault((own, one != other), []).append(shown)
    for (own, matches), others in sorted(odd.items()):
        finding = "the same person as" if matches else "another person than"
        advice = "check for a swap" + ", unless they are twins" * matches
        yield names[own], f"its subject is {subjects[own]}, but it is {finding} {name_a_few(others)}; {advice}"
