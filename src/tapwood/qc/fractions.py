"""Estimate contamination by a second person, and test allele balance, from the allele fractions at a sample's SNVs.

Where a sample is homozygous for an ALT, fragments with REF are errors or another person's. The model is a mixture of
two genotypes, as in VerifyBamID (Jun et al. 2012), but it uses no population's allele frequencies. How many such sites
the other person shares is therefore fitted too: REF at a few sites means more contamination than the same REF spread
over all. A tumour's heterozygotes can have as little REF, but then all of their neighbours do, so each stretch's
allelic imbalance is found first.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.genome.window import HALO, Window
from tapwood.genotyping.calls import PASS
from tapwood.methylation.reported import Records
from tapwood.qc.imbalance import BALANCED, HETEROZYGOTES, Cells, Mixture, genotype_chances, minor_fractions
from tapwood.reads.depths import BIN

MOST_SNVS = 60_000
"""Contamination is estimated from about this many SNVs at most, spread evenly along the genome."""
_LOCUS = 1024
"""The SNVs in a block of this many bases count as one locus, since one unplaced paralog can give dozens."""
_FEWEST_SITES = 15
"""The fewest sites from which contamination is estimated."""
_SHALLOWEST_BALANCED = 12
"""The least depth, in fragments, of a site whose allele balance is tested."""
_MIXTURES = np.append(0, np.geomspace(0.001, 0.45, 90))
"""The grid of contaminating shares over which the posterior is computed."""
_ROUNDS = 12
"""The number of rounds in which the ratio of heterozygous to homozygous sites is fitted."""
_LEAST_ERROR = 1e-4
"""The floor on the rate at which an error turns a base into one given other base."""
_TRUSTED_SITES = 8000
"""The most sites that the likelihood counts as. Some entries of `_SHARING` fit almost alike, and a whole genome's sites
would let any slight misfit of the model choose among them.
"""
_SHARING: dict[tuple[float, float], float] = {
    (0.3, 3): 0.6,
    (1.0, 0): 0.1,
    **dict.fromkeys(
        [*itertools.product((0.2, 0.25, 0.35, 0.5), [3]), *itertools.product((0.33, 0.5, 0.75), (0, 1))], 0.01
    ),
}
"""Prior weights for `Mixture.sharing`. The first is like people of one population, and the second is a genome that
shares no variant.
"""
_LEAST_MINOR = 0.3
"""Stretches with a lower minor fraction are left out, since there a heterozygote looks like a contaminated site."""
_TRIED_SHARES = np.array([0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
"""The contaminating shares under which allelic imbalance is sought."""


class Contamination(NamedTuple):
    """An estimate of the share of fragments that come from another person."""

    share: float
    """The posterior's median."""
    interval: list[float]
    """The bounds of the 95% credible interval."""


def tally_fractions(snvs: np.ndarray) -> dict[str, int]:
    """Tally `SNV_COUNTS` rows by their depth and their REF fragments, under keys like `fraction 30 14`."""
    cells = Counter(zip(*(each.tolist() for each in Cells.of(snvs["refs"], snvs["alts"])), strict=True))
    return {f"fraction {depth} {ref}": count for (depth, ref), count in sorted(cells.items())}


def tally_loci(window: Window, records: Records, genotyped_bins: np.ndarray) -> dict[str, int]:
    """Tally the target bases that are deep enough for a genotype, and the loci there with any or a heterozygous SNV.

    `haploid_cytosines` tells the QC which contigs were called as haploid.
    """
    calls, first = records.calls, window.start // BIN
    is_genotyped = genotyped_bins & window.reaches(BIN * (first + np.arange(len(genotyped_bins))))
    is_snv = (calls["filter"] == PASS) & calls["in_target"] & ~calls["is_indel"] & (calls["genotype"][:, 1] > 0)
    positions, (low, high) = calls["position"][is_snv], calls["genotype"][is_snv].T
    is_deep = genotyped_bins[positions // BIN - first]
    loci = (positions - HALO) // _LOCUS  # windows are cut at the edges of these, so no locus is in two
    return {
        "genotyped_bases": BIN * int(is_genotyped.sum()),
        "snv_loci": len(np.unique(loci[is_deep])),
        "heterozygous_loci": len(np.unique(loci[is_deep & (low != high)])),
        "haploid_cytosines": int((records.cytosines["ploidy"] == 1).sum()),
    }


def estimate_contamination(contigs: list[np.ndarray]) -> Contamination | None:
    """Estimate contamination from each contig's `SNV_COUNTS` rows, or return None if they are too few."""
    snvs = np.concatenate(contigs) if contigs else None
    if snvs is None or (every := Cells.of(snvs["refs"], snvs["alts"])).are_used.sum() < _FEWEST_SITES:
        return None
    error = max(snvs["third_bases"].sum() / max(snvs["third_chances"].sum(), 1), _LEAST_ERROR)
    tried = (Mixture(error, _TRIED_SHARES, sharing) for sharing in itertools.islice(_SHARING, 2))
    table = np.column_stack([*every, np.concatenate(minor_fractions(contigs, *tried))])[every.are_used]
    if len(table := table[table[:, 2] >= _LEAST_MINOR]) < _FEWEST_SITES:
        return None
    distinct, sites = np.unique(table, axis=0, return_counts=True)
    cells, weight = Cells(*distinct.T[:2].astype(np.int64)), min(_TRUSTED_SITES / sites.sum(), 1)
    logs = [
        math.log(prior) + weight * _fit(cells, distinct[:, 2], sites, Mixture(error, _MIXTURES, sharing))
        for sharing, prior in _SHARING.items()
    ]
    posterior = np.cumsum(np.exp(logs - np.max(logs)).sum(axis=0))
    low, middle, high = _MIXTURES[np.searchsorted(posterior, posterior[-1] * np.array([0.025, 0.5, 0.975]))].round(4)
    return Contamination(float(middle), [float(low), float(high)])


def count_imbalanced(tally: Mapping[str, int]) -> tuple[int, int]:
    """Return the number of deep sites that show both alleles, and how many of them fail a test of allele balance.

    The test is binomial, in its normal approximation: REF's count lies over two standard deviations from half of the
    depth, which a diploid site does about once in 20.
    """
    depths, refs, sites = _cells(tally)
    used = (depths >= _SHALLOWEST_BALANCED) & (refs >= np.maximum(2, depths / 10))
    # Very deep sites show the aligner's slight reference bias, so REF's fraction must also lie 0.12 from a half.
    is_far = np.abs(refs - depths / 2) > np.maximum(np.sqrt(depths), 0.12 * depths)
    return int(sites[used].sum()), int(sites[used & is_far].sum())


def _cells(tally: Mapping[str, int]) -> np.ndarray:
    """Return the tally's cells in shape (3, cells): each one's depth, its REF fragments, and its number of sites."""
    rows = [(*map(int, key.split()[1:]), count) for key, count in tally.items() if key.startswith("fraction ")]
    return np.array(sorted(rows), np.int64).reshape(-1, 3).T


def _fit(cells: Cells, minors: np.ndarray, sites: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Return the log-likelihood of each of `_MIXTURES`.

    An imbalanced stretch was found by its heterozygotes, so it keeps their usual share. With none, they would pass for
    contaminated homozygotes.
    """
    (homozygous, heterozygous), is_even = genotype_chances(cells, minors, mixture), minors == BALANCED
    cell, used = (homozygous + HETEROZYGOTES * heterozygous)[..., ~is_even]
    even = _best_fit(homozygous[..., is_even], heterozygous[..., is_even], sites[is_even])
    return np.asarray(even + np.log(cell / used) @ sites[~is_even])


def _best_fit(homozygous: np.ndarray, heterozygous: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of each of `_MIXTURES`, at its best ratio of heterozygous to homozygous sites."""
    ratio = np.ones((len(_MIXTURES), 1))
    for _ in range(_ROUNDS):
        seen, expected = ratio * heterozygous / (homozygous + ratio * heterozygous) @ sites + 0.5
        ratio *= (seen / expected * (sites.sum() + 1 - expected) / (sites.sum() + 1 - seen))[:, None]
    cell, used = homozygous + ratio * heterozygous
    return np.log(cell / used) @ sites
