"""Estimate contamination by a second person, and test allele balance, from the allele fractions at a sample's SNVs.

Where a sample is homozygous for an ALT, fragments with REF are errors or another person's. The model is a mixture of
two genotypes, as in VerifyBamID (Jun et al. 2012), but it uses no population's allele frequencies. How many such sites
the other person shares is therefore fitted too: REF at a few sites means more contamination than the same REF spread
over all.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.evidence.alleles import snv_base
from tapwood.evidence.layout import may_convert
from tapwood.genome.bases import N
from tapwood.genome.window import HALO, Window
from tapwood.genotyping.calls import PASS
from tapwood.methylation.reported import Records
from tapwood.reads.depths import BIN
from tapwood.runtime.jit import kernel, wide

DEEPEST = 100
"""A deeper site is scaled down to this many fragments."""
_LOCUS = 1024
"""The SNVs in a block of this many bases count as one locus, since one unplaced paralog can give dozens."""
_FEWEST_SITES = 15
"""The fewest sites from which contamination is estimated."""
_SHALLOWEST = 3
"""The least depth, in fragments, of a site that is used for contamination."""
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
_ODD = 0.003
"""The weight of sites that may have any allele fraction, as where the reads of paralogs pile up."""
_SHARING = {
    (0.3, 3): 0.6,
    (1.0, 0): 0.1,
    **dict.fromkeys(
        [*itertools.product((0.2, 0.25, 0.35, 0.5), [3]), *itertools.product((0.33, 0.5, 0.75), (0, 1))], 0.01
    ),
}
"""Prior weights for the beta distribution of REF's frequency at the sample's homozygous ALT sites. A key holds the
distribution's mean and the sum of its two shape parameters. The first is like people of one population, and the second
is a genome that shares no variant.
"""


class Contamination(NamedTuple):
    """An estimate of the share of fragments that come from another person."""

    share: float
    """The posterior's median."""
    interval: list[float]
    """The bounds of the 95% credible interval."""


def tally_fractions(records: Records, sites: np.ndarray) -> dict[str, int]:
    """Tally the passing diploid SNVs that have one ALT and lie in no cluster, by their depth and their REF fragments.

    The keys are like `fraction 30 14`. `third_bases` over `third_chances` is those sites' error rate for one base.
    """
    counts, errors = np.zeros((DEEPEST + 1, DEEPEST + 1), np.int64), np.zeros(2, np.int64)
    _count_sites(records, sites, counts, errors)
    cells = {f"fraction {depth} {ref}": int(counts[depth, ref]) for depth, ref in np.argwhere(counts).tolist()}
    return cells | {"third_bases": int(errors[0]), "third_chances": int(errors[1])}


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


def estimate_contamination(tally: Mapping[str, int]) -> Contamination | None:
    """Estimate contamination from the counts of `tally_fractions`, or return None if they have too few sites.

    Only sites where ALT has at least half of the fragments are used, and the likelihood is conditioned on that.
    """
    depths, refs, sites = _cells(tally)
    used = (depths >= _SHALLOWEST) & (2 * refs <= depths)
    depths, refs, sites = depths[used], refs[used], sites[used]
    if sites.sum() < _FEWEST_SITES:
        return None
    error = max(tally["third_bases"] / max(tally["third_chances"], 1), _LEAST_ERROR)
    theirs = _MIXTURES[:, None] * [0, 0.5, 1]
    homozygous = _binomial(error + theirs, depths, refs)
    heterozygous = _binomial((1 - _MIXTURES[:, None]) / 2 + theirs, depths, refs)
    odd = _ODD * np.stack([1 / (depths + 1), (depths // 2 + 1) / (depths + 1)])[:, None]
    weight = min(_TRUSTED_SITES / sites.sum(), 1)
    logs = [
        math.log(prior)
        + weight
        * _best_fit(
            _mixed(homozygous, mean, firmness) + odd, _mixed(heterozygous, (1 + mean) / 2, firmness) + odd, sites
        )
        for (mean, firmness), prior in _SHARING.items()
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


def _binomial(rates: np.ndarray, depths: np.ndarray, refs: np.ndarray) -> np.ndarray:
    """Return binomial probabilities in shape (2, *rates.shape, cells), where a rate is a fragment's chance of REF.

    The first half has the probability of each cell. The second has that of any used cell of the same depth, which is
    one where REF has at most half of the fragments.
    """
    distinct, rows = np.unique(depths, return_inverse=True)
    counts = np.arange(depths.max() // 2 + 1)
    ways = np.array(
        [[math.comb(depth, count) * (2 * count <= depth) for count in counts.tolist()] for depth in distinct.tolist()],
        float,
    )
    rates = rates[..., None, None]
    table = ways * rates**counts * (1 - rates) ** (distinct[:, None] - counts)
    return np.stack([table[..., rows, refs], table.sum(axis=-1)[..., rows]])


def _mixed(chances: np.ndarray, mean: float, firmness: float) -> np.ndarray:
    """Average the result of `_binomial` over the other person's 0, 1 or 2 copies of REF.

    The copies are beta-binomial. `mean` is the beta distribution's mean, and `firmness` the sum of its shapes.
    """
    one = 2 * mean * (1 - mean) * firmness / (firmness + 1)
    return np.einsum("c,kmcs->kms", [1 - mean - one / 2, one, mean - one / 2], chances)


def _best_fit(homozygous: np.ndarray, heterozygous: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of each of `_MIXTURES`, at its best ratio of heterozygous to homozygous sites."""
    ratio = np.ones((len(_MIXTURES), 1))
    for _ in range(_ROUNDS):
        seen, expected = ratio * heterozygous / (homozygous + ratio * heterozygous) @ sites + 0.5
        ratio *= (seen / expected * (sites.sum() + 1 - expected) / (sites.sum() + 1 - seen))[:, None]
    cell, used = homozygous + ratio * heterozygous
    return np.log(cell / used) @ sites


@kernel
def _count_sites(records: Records, sites: np.ndarray, counts: np.ndarray, errors: np.ndarray) -> None:
    """Add each suitable SNV to `counts`, by its depth and REF fragments, and its third bases to `errors`.

    At a transition, a strand on which conversion could turn one allele into the other is left out. At a transversion, a
    converted base counts for the allele that it came from.
    """
    for call in records.calls:
        is_lone = call["genotype"][1] == 1 and not (call["is_indel"] or call["cluster"])
        if not (is_lone and call["filter"] == PASS and call["in_target"] and call["ploidy"] == 2):
            continue
        site = sites[records.alleles.rows[call["first_allele"]]["site"]]
        ref, alt = wide(site["ref"]), snv_base(records.alleles, call["first_allele"], call["alleles"][1])
        is_transition, is_convertible = ref ^ alt == 2, may_convert(site, side_of(alt), N)
        if is_transition and is_convertible and alt == unconverted_base(side_of(alt)):
            continue  # a chimera's converted ALT would pass for REF on either strand
        refs = alts = 0
        for strand in (OT, OB):
            seen, unconverted, converted = site["counts"][strand], unconverted_base(strand), converted_base(strand)
            if is_transition and strand == side_of(alt) and (is_convertible or alt == unconverted):
                continue
            is_read_back = not is_transition and (ref == unconverted or alt == unconverted)
            refs += seen[ref] + seen[converted] * (is_read_back and ref == unconverted)
            alts += seen[alt] + seen[converted] * (is_read_back and alt == unconverted)
            for base in range(4):
                if base != ref and base != alt and not (is_read_back and base == converted):
                    errors[0], errors[1] = errors[0] + seen[base], errors[1] + seen[ref] + seen[alt]
        depth = refs + alts
        counts[min(depth, DEEPEST), refs if depth <= DEEPEST else (refs * DEEPEST + depth // 2) // depth] += 1
