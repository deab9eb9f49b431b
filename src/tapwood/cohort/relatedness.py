"""Compare the genotypes of each pair of samples, and check the result against the sample sheet's subjects.

A pair's concordance is the share of its sites at which the genotypes agree. Its kinship is the KING-robust estimate of
Manichaikul et al. (2010).
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.genome.reference import name_a_few
from tapwood.qc.controls import Rate

_ONE_PERSON = 0.7
"""Two samples are of one person only if the confidence interval of their concordance lies above this."""
_TWO_PEOPLE = 0.75
"""They are of two people only if the interval lies below this. Siblings have about 0.6."""
_ONE_TUMOUR = 0.8
"""A tumour is of a person if that interval lies above this, without the sites that it may have lost. Siblings then have
about 0.73, and a parent and a child 0.62."""
_CLOSER_THAN_KIN = 2**-1.5
"""The kinship from which a pair is never said to be two people: KING's bound between twins and first-degree kin.

A contaminated sample is that close to its own person, although its concordance is low.
"""
_SITES_AT_ONCE = 1 << 13
"""The SNVs that go into one matrix product."""


class Pair(NamedTuple):
    """The comparison of two samples, whose indexes are `first` and `second`."""

    first: int
    second: int
    sites: int
    """The number of SNVs that either sample has, and that both are deep enough to show."""
    agreeing: int
    """The number of those at which the two have the same genotype."""
    kinship: float | None
    """KING's estimate within a population: 0.5 for one person, 0.25 for parent and child, 0 for strangers.

    It is None if neither sample has a heterozygous site.
    """
    lost: int
    """The number of sites at which one sample is heterozygous and the other is not, for the sample that has more."""

    @property
    def concordance(self) -> float | None:
        return self.agreeing / self.sites if self.sites else None

    @property
    def interval(self) -> list[float]:
        """Return Wilson's confidence interval of the concordance, or [0, 1] if there are no sites."""
        return Rate(self.sites - self.agreeing, self.agreeing).interval or [0, 1]

    def is_one_person(self, may_lose: bool) -> bool | None:
        """Tell whether the two samples are of one person. Return None if the sites cannot tell.

        With `may_lose`, one may be a tumour that has lost heterozygosity. It is no default, since an F2 differs from
        its F1 in just that way.
        """
        rest = Rate(self.sites - self.lost - self.agreeing, self.agreeing).interval
        if may_lose and rest and rest[1] > _ONE_TUMOUR and (rest[0] > _ONE_TUMOUR or self.interval[1] < _TWO_PEOPLE):
            return rest[0] > _ONE_TUMOUR or None
        low, high = self.interval
        are_two = high < _TWO_PEOPLE and (self.kinship or 0) < _CLOSER_THAN_KIN
        return None if (low > _ONE_PERSON) == are_two else not are_two


def relate(copies: np.ndarray) -> list[Pair]:
    """Compare each pair of samples by a `Panel`'s `copies`. The pairs come in the order (0, 1), (0, 2) and so on."""
    # counts[a, b, i, j] is the number of sites at which sample i has a copies and sample j has b, unless both have 0.
    counts = np.zeros((3, 3, len(copies), len(copies)), np.int64)
    for first in range(0, copies.shape[1], _SITES_AT_ONCE):
        some = copies[:, first : first + _SITES_AT_ONCE]
        has = [(some == count).astype(np.float32) for count in range(3)]
        for one, other in itertools.combinations_with_replacement(range(3), 2):
            counts[one, other] += (has[one] @ has[other].T).astype(np.int64) if other else 0
    for one, other in itertools.combinations(range(3), 2):
        counts[other, one] = counts[one, other].T
    sites, agreeing = counts.sum(axis=(0, 1)), counts[1, 1] + counts[2, 2]
    shared, heterozygous = counts[1, 1] - 2 * (counts[0, 2] + counts[2, 0]), counts[1].sum(0) + counts[:, 1].sum(0)
    lost = np.maximum(counts[1, 0] + counts[1, 2], counts[0, 1] + counts[2, 1])
    return [
        Pair(
            *at,
            int(sites[at]),
            int(agreeing[at]),
            float(shared[at] / heterozygous[at]) if heterozygous[at] else None,
            int(lost[at]),
        )
        for at in itertools.combinations(range(len(copies)), 2)
    ]


def verdict(pair: Pair, subjects: Sequence[str | None], tumours: Collection[int]) -> bool | None:
    """Return `Pair.is_one_person`, allowing for lost heterozygosity within a subject, and in the listed samples."""
    is_one_subject = bool(subjects[pair.first]) and subjects[pair.first] == subjects[pair.second]
    return pair.is_one_person(is_one_subject or pair.first in tumours or pair.second in tumours)


def subject_warnings(
    pairs: Sequence[Pair], names: Sequence[str], subjects: Sequence[str | None], tumours: Collection[int] = ()
) -> Iterator[tuple[str, str]]:
    """Yield a name and a warning for each sample whose genotypes contradict the sheet's subjects.

    That is so if it matches a sample of another subject, or differs from one of its own. A sample without a subject
    gets no warning.
    """
    odd: dict[tuple[int, bool], list[str]] = {}
    for pair in pairs:
        one, other = subjects[pair.first], subjects[pair.second]
        if one and other and verdict(pair, subjects, tumours) == (one != other):
            for own, their in itertools.permutations((pair.first, pair.second)):
                shown = f"{names[their]} (subject {subjects[their]}, concordance {pair.concordance:.2f})"
                odd.setdefault((own, one != other), []).append(shown)
    for (own, matches), others in sorted(odd.items()):
        finding = "the same person as" if matches else "another person than"
        advice = "check for a swap" + ", unless they are twins" * matches
        yield names[own], f"its subject is {subjects[own]}, but it is {finding} {name_a_few(others)}; {advice}"
