"""The one model of a read: P(read base | allele, strand, context, β, base quality).

A molecule first has the allele's base. If that is a cytosine of the molecule's strand (C on OT, G on OB), conversion
turns it (to T or A) at the rate that its β gives. A few fragments are converted as if they came from the other strand.
Last, the sequencer reads the molecule's base, or with the chance that the quality gives, any of the other three.

Genotype likelihoods, realignment, phasing and the modBAM's probabilities all take their tables from `_emission`.
"""

import numpy as np

from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.table import BETAS, STRAY_RATE, ChemistryTable
from tapwood.genome.bases import C

BEST_QUALITY = 40
"""The highest base quality that is trusted, in phreds, since library preparation errs about as often as this."""
TRUSTED, SUSPECT, EITHER = range(3)
"""A fragment's strand is suspect if another of its CpGs looks converted on the wrong strand, which makes it far
likelier that this base is too. In a non-directional library, a fragment that shows no other conversion may be of
either."""

_WORST_QUALITY = 2
"""The lowest base quality, in phreds. A lower one would make the base that was read less likely than the others."""
_LEAST_WRONG_STRAND = 0.003
"""Realignment allows for this share of wrong-strand fragments in any library, since chimeras make some."""
_SOUND_BUT_SUSPECT = 0.03
"""The share of right-strand fragments that nonetheless have another CpG that looks converted on the wrong strand."""


def by_beta(chemistry: ChemistryTable) -> np.ndarray:
    """Return P(read base), in shape (trust, strand, read base, quality, β, allele), for genotype likelihoods.

    The qualities run from 0 to `BEST_QUALITY`, and β over `BETAS`. The trust in a fragment's strand is `TRUSTED`,
    `SUSPECT` or `EITHER`.
    """
    wrong, qualities = chemistry.wrong_strand, np.arange(BEST_QUALITY + 1)
    shares = wrong, wrong / (wrong + _SOUND_BUT_SUSPECT), 1 / 2
    return np.stack([_emission(chemistry.rate(BETAS), share, qualities) for share in shares])


def by_context(chemistry: ChemistryTable, qualities: np.ndarray, blind: bool = False) -> np.ndarray:
    """Return how well a read base fits, in shape (strand, read base, quality, context, allele), for realignment.

    Realignment does not know β, so each entry is P(read base) at whichever end of the context's range of β suits it
    better, divided by the chance of reading a base correctly. A match is then 1, and a CpG fits about as well converted
    as not. In a `blind` table a strand's cytosine and its converted base are alike, so that nothing depends on
    methylation.
    """
    lowest, highest = chemistry.rate_ranges()
    rates = np.stack([np.minimum(lowest, 1 - STRAY_RATE), np.maximum(highest, STRAY_RATE)])
    qualities = np.minimum(qualities, BEST_QUALITY)
    fits = _emission(rates, max(chemistry.wrong_strand, _LEAST_WRONG_STRAND), qualities).max(axis=3)
    for strand in (OT, OB) if blind else ():
        fits[strand, ..., unconverted_base(strand)] = fits[strand, ..., converted_base(strand)]
        fits[strand, unconverted_base(strand)] = fits[strand, converted_base(strand)]
    return fits / (1 - _error(qualities))[:, None, None]


def methylation_probability(chemistry: ChemistryTable, qualities: np.ndarray) -> np.ndarray:
    """Return the chance, from even prior odds, that one read's cytosine was methylated, in shape (2, quality).

    Row 0 is for a base that reads as unconverted, and row 1 for one that reads as converted.
    """
    chances = _emission(chemistry.rate(np.array([0.0, 1.0])), 0.0, qualities)[OT, [C, converted_base(OT)], :, :, C]
    return chances[..., 1] / chances.sum(axis=-1)


def stray_quality(chemistry: ChemistryTable) -> int:
    """Return, in phreds, how seldom a cytosine reads as converted where neither its context nor its strand allows."""
    return round(-10 * np.log10(max(chemistry.wrong_strand, STRAY_RATE)))


def _emission(rates: np.ndarray, wrong_strand: float, qualities: np.ndarray) -> np.ndarray:
    """Return P(read base), in shape (strand, read base, quality, *rates.shape, allele), at some rates of conversion."""
    molecule = np.zeros((2, 4, 1, rates.size, 4)) + np.eye(4)[:, None, None]
    for strand in (OT, OB):
        for side in (OT, OB):
            rate = rates.ravel() * (1 - wrong_strand if side == strand else wrong_strand)
            molecule[strand, unconverted_base(side), :, :, unconverted_base(side)] = 1 - rate
            molecule[strand, converted_base(side), :, :, unconverted_base(side)] = rate
    error = _error(qualities)[:, None, None]
    return (molecule * (1 - error) + (1 - molecule) * error / 3).reshape(2, 4, len(qualities), *rates.shape, 4)


def _error(qualities: np.ndarray) -> np.ndarray:
    """Return the chance that a base of each quality was misread."""
    return 10 ** (-np.maximum(qualities, _WORST_QUALITY) / 10)
