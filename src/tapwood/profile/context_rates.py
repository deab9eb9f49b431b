"""How often the sampled cytosines are converted in each context, and which contexts outside CpGs are methylated."""

import numpy as np

from tapwood.chemistry.contexts import CG, CHG, CHH, CONTEXTS, KIND_OF_CONTEXT, NO_CONTEXT, context_at, onward
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.table import BETAS, ChemistryTable
from tapwood.reads.counts import Counts, depth_at
from tapwood.runtime.jit import kernel, shared

SAMPLED_CYTOSINE = np.dtype([("context", "i4"), ("fragments", "i4", (2, 2))])
"""A covered cytosine of the reference: the fragments of its own strand and of the other, unconverted and converted."""
OWN, OTHER = range(2)

_MOST_WEIGHT = 50
"""The most fragments that one site stands for, so that no deep site speaks for the library."""
_SIGMAS = 4
_LEAST_RATE = 0.021
"""The mean rate from which a context counts as methylated. The forests have learnt to allow for less."""
_HIGH_RATE, _HIGH_FRAGMENTS, _CLEAN_FRAGMENTS, _LEAST_HIGH_SHARE = 0.3, 3, 4, 0.001
"""A context also counts if this share of its sites has a high rate on its own strand, and a clean other strand."""
_SPARED_SITES = 2  # the most converted ones, which may be variants that the other strand does not cover
_FEW_SITES = 30
_ROUNDS, _ANY_BETA = 60, 0.005
"""The latter share of sites may have any β at all, however little the sample showed of such sites."""


def list_cytosines(counts: Counts) -> np.ndarray:
    rows = np.empty(len(counts.fragments), SAMPLED_CYTOSINE)
    return rows[: _list(counts, rows)].copy()


def context_sums(cytosines: np.ndarray) -> np.ndarray:
    """Sum the fragments by context. A strand's are left out where the opposite one shows a variant."""
    sums = np.zeros((len(CONTEXTS), 2, 2), np.int64)
    _add_up(cytosines, sums)
    return sums


@shared
def is_variant(unconverted: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """Which cytosines are no guide to the chemistry, by their counts on the strand that conversion leaves alone."""
    return (converted > 0) & (10 * converted >= unconverted + converted)


def converted_share(cytosines: np.ndarray, kind: int) -> tuple[np.ndarray, int]:
    """On the own strand and on the other, variants included, for one of `KINDS`; and the number of its sites."""
    fragments = _weighed(cytosines["fragments"][KIND_OF_CONTEXT[cytosines["context"]] == kind])
    sums = fragments.sum(axis=0)
    return sums[:, 1] / np.maximum(sums.sum(axis=1), 1), len(fragments)


def fit_priors(cytosines: np.ndarray, wrong_strand: float) -> dict[str, list[float]]:
    """`ChemistryTable.priors`."""
    by_context = [cytosines["fragments"][cytosines["context"] == context] for context in range(len(CONTEXTS))]

    def pool(contexts: np.ndarray) -> np.ndarray:
        return np.concatenate([by_context[context] for context in np.flatnonzero(contexts)])

    fitted = {}
    for context, sites in enumerate(by_context):
        kind = KIND_OF_CONTEXT[context]
        sites = sites if len(sites) >= _FEW_SITES or kind == CG else pool(kind == KIND_OF_CONTEXT)
        if kind != CG and (_has_high_mean(sites) or _has_high_sites(sites, 2 * _LEAST_HIGH_SHARE)):
            fitted[context] = sites
    # High sites that are too few to show in any one context may show in all together.
    rest = np.isin(KIND_OF_CONTEXT, (CHG, CHH)) & ~np.isin(np.arange(len(CONTEXTS)), list(fitted))
    if rest.any() and _has_high_sites(pool(rest), _LEAST_HIGH_SHARE):
        fitted |= dict.fromkeys(np.flatnonzero(rest).tolist(), pool(rest))
    return {CONTEXTS[context]: _fit_prior(fitted[context], wrong_strand) for context in sorted(fitted)}


def _weighed(fragments: np.ndarray) -> np.ndarray:
    return fragments * np.minimum(_MOST_WEIGHT / np.maximum(fragments.sum(axis=2, keepdims=True), 1), 1)


def _has_high_mean(fragments: np.ndarray) -> bool:
    """Variants and errors show on both strands alike, so the other strand's rate is taken off."""
    weighed = _weighed(fragments)
    weighed = weighed[np.argsort(weighed[:, OWN, 1], kind="stable")[:-_SPARED_SITES]]
    (own, other), depths = weighed[..., 1].sum(axis=0), np.maximum(weighed.sum(axis=(0, 2)), 1)
    excess, noise = own / depths[OWN] - other / depths[OTHER], np.sqrt((np.array([own, other]) / depths**2).sum())
    return bool(excess >= _LEAST_RATE and excess > _SIGMAS * noise)


def _has_high_sites(fragments: np.ndarray, least_share: float) -> bool:
    """Whatever is not methylation makes as many such sites with the strands exchanged."""
    converted, depths = fragments[..., 1], fragments.sum(axis=2)
    is_high = (converted >= _HIGH_FRAGMENTS) & (converted >= _HIGH_RATE * depths)
    is_clean = (depths >= _CLEAN_FRAGMENTS) & ~is_variant(fragments[..., 0], converted)
    own, other = (is_high & is_clean[:, ::-1]).sum(axis=0)
    return bool(own - other >= max(least_share * len(fragments), 2 * np.sqrt(own + other), 1))


def _fit_prior(fragments: np.ndarray, wrong_strand: float) -> list[float]:
    """The shares of sites at each β that best explain their counts, by expectation-maximisation."""
    own = fragments[~is_variant(*fragments[:, OTHER].T), OWN].astype(np.int64)
    packed, sites = np.unique(own[:, 0] << 32 | own[:, 1], return_counts=True)
    rates = ChemistryTable().rate(BETAS) * (1 - wrong_strand)
    logs = np.outer(packed >> 32, np.log1p(-rates)) + np.outer(packed & 0xFFFF_FFFF, np.log(rates))
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    flat = prior = np.full(len(BETAS), 1 / len(BETAS))
    for _ in range(_ROUNDS):
        prior = (flat + prior * ((sites / (likelihoods @ prior)) @ likelihoods)) / (sites.sum() + 1)
    return ((1 - _ANY_BETA) * prior + _ANY_BETA * flat).round(5).tolist()


@kernel
def _list(counts: Counts, rows: np.ndarray) -> int:
    count, seen = 0, counts.fragments
    for at in range(len(seen)):
        for strand in range(2):
            context = context_at(counts.reference.bases, at, strand)
            if context == NO_CONTEXT or depth_at(counts, at) == 0:
                continue
            # A variant may have made a CpG of it.
            after, guanine = at + onward(strand), unconverted_base(1 - strand)
            guanines = seen[after, strand, guanine]
            if KIND_OF_CONTEXT[context] != CG and is_variant(depth_at(counts, after) // 2 - guanines, guanines):
                continue
            rows[count]["context"] = context
            for which in range(2):
                rows[count]["fragments"][which, 0] = seen[at, strand ^ which, unconverted_base(strand)]
                rows[count]["fragments"][which, 1] = seen[at, strand ^ which, converted_base(strand)]
            count += 1
    return count


@kernel
def _add_up(cytosines: np.ndarray, sums: np.ndarray) -> None:
    for row in cytosines:
        fragments = row["fragments"]
        for which in range(2):
            if not is_variant(fragments[1 - which, 0], fragments[1 - which, 1]):
                sums[row["context"], which, 0] += fragments[which, 0]
                sums[row["context"], which, 1] += fragments[which, 1]
