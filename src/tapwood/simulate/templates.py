"""The chromosomes that a window's fragments are cut from, and what can go wrong at each of their bases."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import context_of, is_cpg, onward
from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import kernel, wide
from tapwood.simulate.draws import exponential, root_key, uniform
from tapwood.simulate.haplotypes import Haplotype
from tapwood.simulate.methylome import context_betas, expected_beta, site_beta
from tapwood.simulate.paralogs import draw_paralogs
from tapwood.simulate.settings import SimulationSettings
from tapwood.simulate.slippage import Slips, find_slips, tandem_repeats

PARALOG = 2
"""The number of the template after the two haplotypes: a diverged copy that the reference lacks."""
FORWARD, REVERSE = range(2)

_COVERAGE_KNOT, _COVERAGE_SWING = 700, 0.25
_TRAP_RUN, _TRAP_SHARE, _TRAP_MEAN_RATE, _MAX_TRAP_RATE = 5, 0.09, 0.08, 0.35
_DERAIL_RUN, _DERAIL_RATE, _MAX_DERAIL_RATE = 10, 0.025, 0.6


class Segment(NamedTuple):
    """A stretch of the reference, and the sample over it."""

    contig: str
    origin: int
    bases: np.ndarray
    haplotypes: list[Haplotype]
    beta: np.ndarray


class Templates(NamedTuple):
    """The two haplotypes and any paralog, end to end. The last axis of every array is their bases."""

    bases: np.ndarray
    places: np.ndarray
    ranks: np.ndarray
    source: np.ndarray
    """0, 1 or `PARALOG`."""
    abundance: np.ndarray
    """How many fragments start here, relative to a haplotype's mean."""
    conversion: np.ndarray
    """For OT and OB, the chance that the base is converted."""
    cpg_beta: np.ndarray
    """For OT and OB, the β of a CpG's cytosine, and else -1."""
    slips: Slips
    trap_rate: np.ndarray
    """For forward and reverse reads, the chance that the base before is read again in place of this one."""
    derail_rate: np.ndarray
    """For forward and reverse reads, the chance that the read is poor from here on."""


def build_templates(window: Segment, settings: SimulationSettings) -> Templates:
    """Lay out the window's templates."""
    positions = window.origin + np.arange(len(window.bases))
    knots = np.arange(positions[0] // _COVERAGE_KNOT, positions[-1] // _COVERAGE_KNOT + 2)
    swing = 2 * uniform(root_key(settings.seed, window.contig, "coverage"), knots) - 1
    coverage = 1 + _COVERAGE_SWING * np.interp(positions, knots * _COVERAGE_KNOT, swing)

    copies, yields = list(window.haplotypes), [coverage, coverage]
    if paralogs := draw_paralogs(window.bases, window.contig, window.origin, settings):
        copies.append(paralogs.sequence)
        yields.append(paralogs.yields)

    bases, places, ranks = (np.concatenate(arrays) for arrays in zip(*copies, strict=True))
    source = np.repeat(np.arange(len(copies), dtype=np.uint8), [len(copy.bases) for copy in copies])
    abundance = np.concatenate([each[copy.places] for each, copy in zip(yields, copies, strict=True)])
    draws = uniform(root_key(settings.seed, window.contig, "outside CpGs"), positions[places])
    conversion, cpg_beta = _conversion(bases, window.beta[source % 2, places], draws, settings)
    hazards = _context_hazards(bases, positions[places], window.contig, settings.seed)
    slips = find_slips(bases, positions[places], root_key(settings.seed, window.contig, "slippage"), settings.slippage)
    return Templates(bases, places, ranks, source, abundance, conversion, cpg_beta, slips, *hazards)


def _conversion(
    bases: np.ndarray, beta: np.ndarray, draws: np.ndarray, settings: SimulationSettings
) -> tuple[np.ndarray, np.ndarray]:
    methylation, chemistry = np.zeros((2, len(bases)), np.float32), settings.chemistry
    cpg_beta = methylation - 1
    if not settings.converted:
        return methylation, cpg_beta
    _methylate(bases, beta, context_betas(chemistry), float(chemistry.site_spread), draws, methylation, cpg_beta)
    return expected_beta(methylation, chemistry) * np.stack([bases == C, bases == G]), cpg_beta


@kernel
def _methylate(
    bases: np.ndarray,
    beta: np.ndarray,
    means: np.ndarray,
    spread: float,
    draws: np.ndarray,
    methylation: np.ndarray,
    cpg_beta: np.ndarray,
) -> None:
    for at in range(2, len(bases) - 2):
        for strand in (OT, OB):
            step = onward(strand)
            first, second = wide(bases[at + step]), wide(bases[at + 2 * step])
            if bases[at] == unconverted_base(strand) and is_cpg(strand, first):
                methylation[strand, at] = cpg_beta[strand, at] = beta[min(at, at + step)]
            elif bases[at] == unconverted_base(strand):
                methylation[strand, at] = site_beta(means[context_of(strand, first, second)], spread, draws[at])


def _context_hazards(bases: np.ndarray, positions: np.ndarray, contig: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Errors that follow GGC, GGT and homopolymers in the order of reading, and so fall on one direction only."""
    traps, derails = np.zeros((2, 2, len(bases)), np.float32)
    for direction, step, (g, c, t) in ((FORWARD, 1, (G, C, T)), (REVERSE, -1, (C, G, A))):
        read = bases[::step]
        starts, lengths = tandem_repeats(read[:-1], 1, _TRAP_RUN)
        after_gg = 2 + np.flatnonzero((read[:-2] == g) & (read[1:-1] == g) & ((read[2:] == c) | (read[2:] == t)))
        sites = np.concatenate([after_gg, starts + lengths])
        share = _TRAP_SHARE * np.concatenate([np.ones(len(after_gg)), (lengths - _TRAP_RUN + 1.0) ** 1.5])
        at = positions[::step][sites]
        chosen = uniform(root_key(seed, contig, f"trap {direction}"), at) < share
        rates = _TRAP_MEAN_RATE * exponential(root_key(seed, contig, f"trap rate {direction}"), at[chosen])
        traps[direction, ::step][sites[chosen]] = np.minimum(rates, _MAX_TRAP_RATE)
        derails[direction, ::step][starts + lengths] = np.clip(
            _DERAIL_RATE * (lengths - _DERAIL_RUN + 1), 0, _MAX_DERAIL_RATE
        )
    return traps, derails
