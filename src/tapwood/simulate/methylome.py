"""Draw a seeded methylome, which has a β for a cytosine at any position, even where the reference has none."""

import re

import numpy as np

from tapwood.chemistry.contexts import CONTEXTS
from tapwood.chemistry.readout import methylated_share
from tapwood.chemistry.table import ChemistryTable
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.runtime.jit import shared
from tapwood.simulate.draws import by_tile, logistic, root_key, uniform
from tapwood.simulate.settings import DEFAULT_CHEMISTRY, DEFAULT_EPIALLELES, Epialleles, SimulatedChemistry

_DOMAIN_SIZE = 20_000
"""The bases in a domain, which is partially methylated or not as a whole."""
_PARTIAL_SHARE = 0.2
"""The share of domains that are partially methylated."""
_PARTIAL_BETA = 0.5
"""The β of such a domain."""
_ELEMENT_SIZE = 1_000
"""The bases in an element, which has low methylation or not as a whole."""
_LOW_SHARE = 0.05
"""The share of elements with low methylation."""
_LOW_BETA = 0.15
"""The β of such an element."""
_ISLAND_REACH = 200
"""The bases on each side of a position over which the density of CpGs is measured."""
_BARE_ISLAND_SHARE = 0.8
"""The share of domains whose CpG islands are unmethylated."""
_ISLAND_BETA = 0.02
"""The β of an unmethylated island."""
_SHORE_DENSITY = 0.03
"""The CpGs a base at which an island's shore begins."""
_ISLAND_DENSITY = 0.055
"""The CpGs a base from which a position is wholly in an island."""


def planted_beta(
    reference: Reference,
    contig: str,
    start: int,
    end: int,
    seed: int,
    level: float,
    epialleles: Epialleles = DEFAULT_EPIALLELES,
) -> np.ndarray:
    """Return the β of a CpG whose C is at each position, with the shape (2 haplotypes, end - start).

    Both strands of a CpG share it. `level` is the median β of the methylated bulk, and shifts the odds of every site
    alike.
    """

    def tiles(purpose: str, size: int) -> np.ndarray:
        return by_tile(root_key(seed, contig, purpose), start, end, size)

    bulk = DEFAULT_CHEMISTRY.methylation
    beta = np.where(tiles("domain", _DOMAIN_SIZE) < _PARTIAL_SHARE, _PARTIAL_BETA, bulk)
    beta[tiles("element", _ELEMENT_SIZE) < _LOW_SHARE] = _LOW_BETA
    bare = _islandness(reference, contig, start, end) * (tiles("island", _DOMAIN_SIZE) < _BARE_ISLAND_SHARE)
    beta = np.tile(beta + (_ISLAND_BETA - beta) * bare, (2, 1))
    allelic, betas = _allelic(tiles("element", epialleles.asm_length), epialleles)
    beta[:, allelic] = betas

    site = np.exp(epialleles.cpg_spread * logistic(root_key(seed, contig, "site"), np.arange(start, end)))
    methylated = beta * (site * (level / bulk))
    return (methylated / (methylated + (1 - beta) * ((1 - level) / (1 - bulk)))).astype(np.float32)


def allelic_stretches(contig: str, length: int, seed: int, epialleles: Epialleles) -> tuple[np.ndarray, np.ndarray]:
    """Return where a contig's allele-specific regions start, and their β, of shape (2 haplotypes, regions)."""
    size = epialleles.asm_length
    draws = uniform(root_key(seed, contig, "element"), np.arange(-(-length // size))).astype(np.float32)
    allelic, betas = _allelic(draws, epialleles)
    return np.flatnonzero(allelic) * size, betas


def _allelic(draws: np.ndarray, epialleles: Epialleles) -> tuple[np.ndarray, np.ndarray]:
    """Return which uniform draws make their region allele-specific, and for those each haplotype's β."""
    allelic = draws > 1 - epialleles.asm_share
    first_is_first = draws[allelic] > 1 - epialleles.asm_share / 2
    return allelic, np.where([first_is_first, ~first_is_first], *epialleles.asm_betas)


def conversion_at(beta: np.ndarray, chemistry: SimulatedChemistry) -> np.ndarray:
    """Return the share of molecules that read as T, given incomplete conversion and the background rate."""
    return ChemistryTable(chemistry.conversion_rate, chemistry.background_rate).rate(beta)


def expected_beta(beta: np.ndarray, chemistry: SimulatedChemistry) -> np.ndarray:
    """Return the share of molecules that look methylated, which is the β that a caller should find."""
    polarity = ChemistryTable(chemistry.conversion_rate, chemistry.background_rate).polarity
    return methylated_share(polarity, conversion_at(beta, chemistry))


def context_betas(chemistry: SimulatedChemistry) -> np.ndarray:
    """Return the mean β of each context outside CpGs, with a last entry of 0 for `NO_CONTEXT`."""
    patterns = chemistry.outside_cpgs
    betas = [next((beta for pattern, beta in patterns if re.fullmatch(pattern, name)), 0) for name in CONTEXTS]
    return np.array([*betas, 0], np.float32)


@shared
def site_beta(mean: float, spread: float, draw: float) -> float:
    """Return the β of one site outside CpGs, from a uniform draw. Over many sites it averages `mean` at any spread."""
    return float(mean + spread * (draw ** (1 / mean - 1) - mean)) if spread and mean else mean


def _islandness(reference: Reference, contig: str, start: int, end: int) -> np.ndarray:
    """Return a weight for each position: 0 in CpG-poor sequence, rising over the shores to 1 in islands."""
    if contig not in reference.lengths:
        return np.zeros(end - start)
    bases = reference.fetch(contig, start - _ISLAND_REACH, end + _ISLAND_REACH + 1)
    count = np.cumsum((bases[:-1] == C) & (bases[1:] == G))
    density = (count[2 * _ISLAND_REACH :] - count[: -2 * _ISLAND_REACH]) / (2 * _ISLAND_REACH)
    return np.clip((density - _SHORE_DENSITY) / (_ISLAND_DENSITY - _SHORE_DENSITY), 0, 1)
