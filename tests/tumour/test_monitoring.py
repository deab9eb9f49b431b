"""The tumour fraction at known mutations, from counts that are drawn with a known truth."""

import numpy as np
import pytest

from tapwood.evidence.given import NO_ALLELES
from tapwood.tumour.monitoring import Listed, estimate_fraction

IS_KNOWN = np.arange(50 * 13) % 13 == 0


def estimate(fraction, seed, noisy=0):
    rates = 1e-4 + IS_KNOWN * fraction / 2
    rates[0] += noisy
    alts = np.random.default_rng(seed).binomial(3_000, rates)
    listed = Listed(NO_ALLELES, IS_KNOWN, np.ones(len(IS_KNOWN), int))
    return estimate_fraction({"chr1": listed}, {"chr1": np.column_stack([3_000 - alts, alts])})


@pytest.mark.parametrize("seed", range(3))
def test_one_molecule_in_a_thousand_is_told_from_none(seed):
    none, some = estimate(0, seed), estimate(0.001, seed)
    assert (none.is_detected, some.is_detected) == (False, True)
    assert none.interval[1] < some.interval[0] < 0.001 < some.interval[1] < 0.002


def test_one_noisy_site_is_no_tumour():
    assert not estimate(0, 0, noisy=0.02).is_detected
