"""Build the chromosomes that a window's fragments are cut from, and the chances of what can go wrong at each base."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import context_of, is_cpg, onward
from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.genome.bases import A, C, G, T
from tapwood.runtime.jit import kernel, wide
from tapwood.simulate.draws import exponential, root_key, uniform
from tapwood.simulate.haplotypes import Haplotype
from tapwood.simulate.methylome import context_betas, conversion_at, site_beta
from tapwood.simulate.paralogs import draw_paralogs
from tapwood.simulate.settings import SimulationSettings
from tapwood.simulate.slippage import Slips, find_slips, tandem_repeats

PARALOG = 2
"""The number of the template after the two haplotypes: a diverged copy that the reference lacks."""
FORWARD, REVERSE = range(2)
"""The directions in which a read can run along the reference."""

_COVERAGE_KNOT = 700
"""The bases between two random values of coverage, which is interpolated between them."""
_COVERAGE_SWING = 0.25
"""The most by which coverage departs from its mean, as a share of it."""
_TRAP_RUN = 5
"""The fewest bases in a homopolymer after which a context error can occur."""
_TRAP_SHARE = 0.09
"""The share of sites with such a context that have errors. It is higher after longer homopolymers."""
_TRAP_MEAN_RATE = 0.08
"""The mean share of one direction's reads that err at such a site."""
_MAX_TRAP_RATE = 0.35
"""The highest share that err at any one site."""
_DERAIL_RUN = 10
"""The fewest bases in a homopolymer after which a read can turn poor."""
_DERAIL_RATE = 0.025
"""The chance of that after the shortest such homopolymer, and what each further base adds to it."""
_MAX_DERAIL_RATE = 0.6
"""The highest chance that a read turns poor after one homopolymer."""


class Segment(NamedTuple):
    """A slice of the reference from position `origin` on, with the sample's two haplotypes over it."""

    contig: str
    origin: int
    bases: np.ndarray
    haplotypes: list[Haplotype]
    beta: np.ndarray
    """The planted β of a CpG at each reference position, with the shape (2 haplotypes, bases)."""


class Templates(NamedTuple):
    """The two haplotypes and any paralog, end to end.

    The last axis of every array is their bases. `bases`, `places` and `ranks` are as in a `Haplotype`.
    """

    bases: np.ndarray
    places: np.ndarray
    ranks: np.ndarray
    source: np.ndarray
    """The template that the base belongs to: 0 or 1 for a haplotype, or `PARALOG`."""
    abundance: np.ndarray
    """How many fragments start here, relative to a haplotype's mean."""
    conversion: np.ndarray
    """For OT and OB, the chance that the base is converted."""
    cpg_beta: np.ndarray
    """For OT and OB, the base's β if it is a CpG's cytosine, and otherwise -1."""
    slips: Slips
    trap_rate: np.ndarray
    """For forward and reverse reads, the chance of a context error: the base before is read again in its place."""
    derail_rate: np.ndarray
    """For forward and reverse reads, the chance that the read is poor from here on."""


def build_templates(window: Segment, settings: SimulationSettings) -> Templates:
    """Lay out the window's haplotypes and any paralog, with their coverage, methylation and chances of error."""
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
    """Return `Templates.conversion` and `Templates.cpg_beta`, each of shape (2 strands, bases)."""
    methylation, chemistry = np.zeros((2, len(bases)), np.float32), settings.chemistry
    cpg_beta = methylation - 1
    _methylate(bases, beta, context_betas(chemistry), float(chemistry.site_spread), draws, methylation, cpg_beta)
    return conversion_at(methylation, chemistry) * np.stack([bases == C, bases == G]), cpg_beta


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
    """Write each cytosine's β to `methylation`, on its own strand, and for one in a CpG to `cpg_beta` too."""
    for at in range(2, len(bases) - 2):
        for strand in (OT, OB):
            step = onward(strand)
            first, second = wide(bases[at + step]), wide(bases[at + 2 * step])
            if bases[at] == unconverted_base(strand) and is_cpg(strand, first):
                methylation[strand, at] = cpg_beta[strand, at] = beta[min(at, at + step)]
            elif bases[at] == unconverted_base(strand):
                methylation[strand, at] = site_beta(means[context_of(strand, first, second)], spread, draws[at])


def _context_hazards(bases: np.ndarray, positions: np.ndarray, contig: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `Templates.trap_rate` and `Templates.derail_rate`, each of shape (2 directions, bases).

    Errors fall on the last base of GGC and GGT, and on the base after a homopolymer. These are found in the order of
    reading, so a site's errors fall on reads of one direction only.
    """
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
