"""Measure how often cytosines are converted in each context, and find the methylated contexts outside CpGs."""

import numpy as np

from tapwood.chemistry.contexts import CG, CHG, CHH, CONTEXTS, KIND_OF_CONTEXT, NO_CONTEXT, context_at, onward
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.readout import by_methylation, methylated_share
from tapwood.chemistry.table import BETAS, ChemistryTable
from tapwood.reads.counts import Counts, depth_at
from tapwood.runtime.jit import kernel, shared

SAMPLED_CYTOSINE = np.dtype([("context", "i4"), ("fragments", "i4", (2, 2))])
"""A covered cytosine of the reference. `context` is its index in `CONTEXTS`. `fragments` holds its counts, by strand
(`OWN_STRAND` or `OTHER_STRAND`) and then by whether the base is converted.
"""
OWN_STRAND, OTHER_STRAND = range(2)
"""The indexes of a cytosine's own strand, on which it can convert, and of the other strand."""

_MOST_WEIGHT = 50
"""The most fragments that one strand of a site counts as, so that no deep site speaks for the library."""
_SIGMAS = 4
"""The standard errors by which the own strand's mean rate must exceed the other strand's."""
_LEAST_RATE = 0.021
"""The mean conversion rate from which a context counts as methylated. The forests have learnt to allow for less."""
_HIGH_RATE = 0.3
"""The least conversion rate, on its own strand, of a site that counts as highly methylated."""
_HIGH_FRAGMENTS = 3
"""The fewest converted fragments that such a site has on its own strand."""
_CLEAN_FRAGMENTS = 4
"""The fewest fragments that such a site has on its other strand, where they must show no variant."""
_LEAST_HIGH_SHARE = 0.001
"""Pooled contexts count as methylated if this share of their sites is highly methylated. One alone needs twice it."""
_SPARED_SITES = 2
"""The number of most converted sites that a mean leaves out. They may be variants that the other strand does
not cover.
"""
_FEW_SITES = 30
"""A context with fewer sites than this is judged by all the sites of its kind, such as CHH."""
_ROUNDS = 60
"""The number of rounds of expectation-maximisation."""
_ANY_BETA = 0.005
"""The share of a prior that is spread evenly over all β, however little the subsample showed of such sites."""


def list_cytosines(counts: Counts) -> np.ndarray:
    """Return a `SAMPLED_CYTOSINE` row for each covered cytosine of the reference, on either strand."""
    rows = np.empty(len(counts.fragments), SAMPLED_CYTOSINE)
    return rows[: _list(counts, rows)].copy()


def context_sums(cytosines: np.ndarray) -> np.ndarray:
    """Sum the cytosines' fragments, in shape (contexts, own or other strand, unconverted or converted).

    A strand's fragments are left out at a site where the opposite strand shows a variant.
    """
    sums = np.zeros((len(CONTEXTS), 2, 2), np.int64)
    _add_up(cytosines, sums)
    return sums


@shared
def is_variant(unconverted: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """Return whether each cytosine looks like a variant, and so is no guide to the chemistry.

    The counts are those of the strand that conversion leaves alone. A variant has at least 10% of them converted.
    """
    return (converted > 0) & (10 * converted >= unconverted + converted)


def converted_share(cytosines: np.ndarray, contexts: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the converted share on the own strand and on the other, and the number of sites, in some contexts.

    `contexts` is a mask over `CONTEXTS`. Variants are included.
    """
    fragments = _weighed(cytosines["fragments"][contexts[cytosines["context"]]])
    sums = fragments.sum(axis=0)
    return sums[:, 1] / np.maximum(sums.sum(axis=1), 1), len(fragments)


def fit_priors(cytosines: np.ndarray, chemistry: ChemistryTable) -> dict[str, list[float]]:
    """Return `ChemistryTable.priors`: for each methylated context outside CpGs, the share of its sites at each β.

    `chemistry` has the library's usual rates and its wrong-strand share.
    """
    # From here on, the own strand's counts are of unmethylated and methylated fragments. The other strand shows
    # variants.
    fragments, order = cytosines["fragments"].copy(), list(by_methylation(chemistry.polarity, 0, 1))
    fragments[:, OWN_STRAND] = fragments[:, OWN_STRAND, order]
    by_context = [fragments[cytosines["context"] == context] for context in range(len(CONTEXTS))]
    rates = methylated_share(chemistry.polarity, chemistry.rate(BETAS) * (1 - chemistry.wrong_strand))

    def pool(contexts: np.ndarray) -> np.ndarray:
        return np.concatenate([by_context[context] for context in np.flatnonzero(contexts)])

    fitted = {}
    for context, sites in enumerate(by_context):
        kind = KIND_OF_CONTEXT[context]
        sites = sites if len(sites) >= _FEW_SITES or kind == CG else pool(kind == KIND_OF_CONTEXT)
        if kind != CG and (_has_high_mean(sites) or _has_high_sites(sites, 2 * _LEAST_HIGH_SHARE)):
            fitted[context] = sites
    # Highly methylated sites that are too few to show in any one context may show when the contexts are pooled.
    rest = np.isin(KIND_OF_CONTEXT, (CHG, CHH)) & ~np.isin(np.arange(len(CONTEXTS)), list(fitted))
    if rest.any() and _has_high_sites(pool(rest), _LEAST_HIGH_SHARE):
        fitted |= dict.fromkeys(np.flatnonzero(rest).tolist(), pool(rest))
    return {CONTEXTS[context]: _fit_prior(fitted[context], rates) for context in sorted(fitted)}


def _weighed(fragments: np.ndarray) -> np.ndarray:
    """Scale down the counts of each site's strand that has more than `_MOST_WEIGHT` fragments."""
    return fragments * np.minimum(_MOST_WEIGHT / np.maximum(fragments.sum(axis=2, keepdims=True), 1), 1)


def _has_high_mean(fragments: np.ndarray) -> bool:
    """Return whether the sites' mean rate shows methylation.

    Variants and errors show on both strands alike, so the other strand's rate is subtracted.
    """
    weighed = _weighed(fragments)
    weighed = weighed[np.argsort(weighed[:, OWN_STRAND, 1], kind="stable")[:-_SPARED_SITES]]
    (own, other), depths = weighed[..., 1].sum(axis=0), np.maximum(weighed.sum(axis=(0, 2)), 1)
    excess, noise = (
        own / depths[OWN_STRAND] - other / depths[OTHER_STRAND],
        np.sqrt((np.array([own, other]) / depths**2).sum()),
    )
    return bool(excess >= _LEAST_RATE and excess > _SIGMAS * noise)


def _has_high_sites(fragments: np.ndarray, least_share: float) -> bool:
    """Return whether at least `least_share` of the sites are highly methylated, beyond chance.

    Whatever is not methylation makes as many such sites with the strands exchanged, so that number is subtracted.
    """
    converted, depths = fragments[..., 1], fragments.sum(axis=2)
    is_high = (converted >= _HIGH_FRAGMENTS) & (converted >= _HIGH_RATE * depths)
    is_clean = (depths >= _CLEAN_FRAGMENTS) & ~is_variant(fragments[..., 0], converted)
    own, other = (is_high & is_clean[:, ::-1]).sum(axis=0)
    return bool(own - other >= max(least_share * len(fragments), 2 * np.sqrt(own + other), 1))


def _fit_prior(fragments: np.ndarray, rates: np.ndarray) -> list[float]:
    """Return the share of sites at each of `BETAS` that best explains the sites' counts.

    `rates` are the shares of fragments that look methylated at each. The counts are taken as a mixture of binomials,
    whose weights are fitted by expectation-maximisation (Dempster et al. 1977).
    """
    own = fragments[~is_variant(*fragments[:, OTHER_STRAND].T), OWN_STRAND].astype(np.int64)
    packed, sites = np.unique(own[:, 0] << 32 | own[:, 1], return_counts=True)
    logs = np.outer(packed >> 32, np.log1p(-rates)) + np.outer(packed & 0xFFFF_FFFF, np.log(rates))
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    flat = prior = np.full(len(BETAS), 1 / len(BETAS))
    for _ in range(_ROUNDS):
        prior = (flat + prior * ((sites / (likelihoods @ prior)) @ likelihoods)) / (sites.sum() + 1)
    return ((1 - _ANY_BETA) * prior + _ANY_BETA * flat).round(5).tolist()


@kernel
def _list(counts: Counts, rows: np.ndarray) -> int:
    """Fill `rows` with the covered cytosines, and return their number."""
    count, seen = 0, counts.fragments
    for at in range(len(seen)):
        for strand in range(2):
            context = context_at(counts.reference.bases, at, strand)
            if context == NO_CONTEXT or depth_at(counts, at) == 0:
                continue
            # Skip a cytosine that a variant at the next base may have turned into a CpG.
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
