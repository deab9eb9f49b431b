"""Draw paralogs: diverged copies that the reference lacks, so that their reads are aligned to the original.

A copy's divergence is the share of its bases that differ. Its yield is its number of fragments, where 1 is as many as
one haplotype gives.
"""

from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import N
from tapwood.simulate.draws import by_tile, exponential, root_key, uniform
from tapwood.simulate.haplotypes import Haplotype, PlantedEdits, apply_edits, ranges
from tapwood.simulate.settings import MAX_INSERT, SimulationSettings

_SUBSTITUTIONS = np.array([2, 2, 2, 2, 1, 3], np.uint8)
"""The equally likely changes of a base, as XOR masks of its code. A mask of 2 is a transition."""
_MILD_SIZE = 1_000
"""The bases in a mild copy."""
_MILD_DIVERGENCE = 0.01
"""The divergence of a mild copy, which has only SNVs."""
_MILD_MAX_YIELD = 0.15
"""The highest yield of a mild copy. Each draws its own evenly from 0 up to this."""

# Each hard copy draws its size, divergence and yield evenly on a log scale, from the next three ranges.
_SIZES = (400, 5_000)
"""The least and the most bases in a hard copy."""
_DIVERGENCES = (0.005, 0.06)
"""The lowest and the highest divergence of a hard copy."""
_YIELDS = (0.06, 2.0)
"""The lowest and the highest yield of a hard copy."""
_MEAN_SIZE = (_SIZES[1] - _SIZES[0]) / np.log(_SIZES[1] / _SIZES[0])
"""The mean bases in a hard copy."""
_TILE = _SIZES[1] + MAX_INSERT
"""The bases in a tile, which holds at most one hard copy, and the starts of all the fragments that reach it."""
_INDEL_SHARE = 0.12
"""The share of a hard copy's differences that are indels."""
_INDEL_SCALE = 2.0
"""The mean of the exponential draw that is added to 1, and rounded down, for an indel's bases."""
_MAX_INDEL = 12
"""The most bases in such an indel."""


class Paralogs(NamedTuple):
    """All the copies over a slice of the reference, as one sequence that runs along it."""

    sequence: Haplotype
    yields: np.ndarray
    """For each reference base, how many fragments start there, relative to a haplotype's mean."""


def draw_paralogs(bases: np.ndarray, contig: str, origin: int, settings: SimulationSettings) -> Paralogs | None:
    """Return the copies of the reference `bases` that start at `origin`, or None if there are none."""
    draw = _hard if settings.paralogs == "hard" else _mild
    return draw(bases, contig, origin + np.arange(len(bases)), settings.seed, settings.paralog_share)


def _mild(bases: np.ndarray, contig: str, positions: np.ndarray, seed: int, share: float) -> Paralogs | None:
    locus = by_tile(root_key(seed, contig, "paralog"), positions[0], positions[-1] + 1, _MILD_SIZE)
    if not (locus < share).any():
        return None
    copy = _substituted(bases, uniform(root_key(seed, contig, "divergence"), positions) / _MILD_DIVERGENCE)
    sequence = Haplotype(copy, np.arange(len(bases)), np.zeros(len(bases), np.int64))
    return Paralogs(sequence, _MILD_MAX_YIELD * np.maximum(1 - locus / share, 0))


def _hard(bases: np.ndarray, contig: str, positions: np.ndarray, seed: int, share: float) -> Paralogs | None:
    def key(purpose: str) -> np.uint64:
        return root_key(seed, contig, "hard paralog", purpose)

    def tiles(purpose: str) -> np.ndarray:
        return by_tile(key(purpose), positions[0], positions[-1] + 1, _TILE)

    def between(purpose: str, least: float, most: float) -> np.ndarray:
        return least * (most / least) ** tiles(purpose)

    present = tiles("present") < share * _TILE / _MEAN_SIZE
    if not present.any():
        return None
    size, divergence = between("size", *_SIZES), between("divergence", *_DIVERGENCES)
    along = positions % _TILE - MAX_INSERT - tiles("start") * (_SIZES[1] - size)
    inside = present & (along >= 0) & (along < size)

    copy = _substituted(bases, uniform(key("SNVs"), positions) / (divergence * (1 - _INDEL_SHARE)))
    # A copy lies elsewhere in the genome, so its flanks are unrelated: they give clipped reads and unmapped mates.
    flanks = ~inside & (bases != N)
    copy[flanks] = 4 * uniform(key("flanks"), positions[flanks])
    sites = np.flatnonzero(inside & (uniform(key("indels"), positions) < divergence * _INDEL_SHARE))
    sites = sites[(np.diff(sites, prepend=0) > _MAX_INDEL + 1) & (sites + _MAX_INDEL < len(bases))]
    sizes = np.minimum(1 + _INDEL_SCALE * exponential(key("indel sizes"), positions[sites]), _MAX_INDEL).astype(int)
    gained = sizes * (uniform(key("insertions"), positions[sites]) < 0.5)  # An insertion doubles the bases after it.
    indels = PlantedEdits(sites, sites + sizes - gained, np.cumsum([0, *gained]), copy[ranges(sites, gained)])

    reaches = present & (along >= -MAX_INSERT) & (along < size)
    return Paralogs(apply_edits(indels, copy, 0), between("yield", *_YIELDS) * reaches)


def _substituted(bases: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return a copy of `bases` with a substitution wherever the draw is under 1. An N stays as it is."""
    changed, copy = (draws < 1) & (bases != N), bases.copy()
    copy[changed] ^= _SUBSTITUTIONS[(draws[changed] * len(_SUBSTITUTIONS)).astype(int)]
    return copy
