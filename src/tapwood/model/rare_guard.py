"""Keep a somatic forest from rejecting a rare SNV that very deep reads leave no doubt of.

A forest learns mostly from genomes, in which an allele of 1% is noise. Among thousands of molecules it is not, if many
good fragments of both strands and both directions show it. What doubt remains is of a position that invites errors.
Those grow rare as the cube of their rate, so the odds of such an allele grow as the cube of its fraction.
"""

import math

import numpy as np

from tapwood.features.columns import FEATURE_NAMES
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared

_LEAST_DEPTH = 200
_FEWEST_SOUND = 8
"""The allele has this many sound fragments, and they are at least half of its fragments. A transition has as many
fragments on the strand that conversion leaves alone."""
_RARER_DIRECTION = 0.1
"""Reads of each direction give this share of its fragments."""
_RARER_STRAND = 0.2
"""Each strand gives this share, unless conversion blurs one. Conversion's background and damage lie on one strand."""
_BLURRED = 3
"""Where conversion blurs one strand, the fraction must be this many times as high, since chimeras mimic the allele."""
_STRAY_AMBIGUOUS = 0.005
"""A strand is blurred if over this share of the fragments are ambiguous, and over half of the allele's own share."""
_LEAST_MAPQ = 35
_MOST_STRAYS = 2.2
"""Its reads have under this many more stray mismatches than REF's. A rare allele is itself one."""
_MOST_CLIPPED = 0.3
"""The share of its reads that are clipped exceeds that of REF by under this. Adapters may clip half of both."""
_LEAST_QUALITY = -6
"""Its mean base quality, less that of REF, is over this."""
_EVEN = 0.001
"""At this fraction it is as likely real as not, in a tumour with the `STANDARD_BURDEN`."""
_LEAST_ODDS = 14
"""Lower odds than this, in phreds, are left to the forest. They are those of a fraction of 0.3%."""
_STEPS = np.array([_EVEN * 10 ** (max(phreds, _LEAST_ODDS) / 30) for phreds in range(1, 41)], np.float32)
"""The fraction from which its odds are 1, 2 and more phreds. A table makes the devices agree."""

_DEPTH, _SHARE, _THIRD, _SIZE, _AMBIGUOUS, _STRAYS, _QUALITY, _IS_TRANSITION, _REF_CLIPPED = map(
    FEATURE_NAMES.index,
    (
        *("depth", "clear_alt_fraction", "third_base_fraction", "indel_size", "ambiguous_fraction", "stray_gap"),
        *("quality_gap", "is_transition", "ref_reads_clipped_fraction"),
    ),
)
_ALTS, _SOUND, _RARER, _OWN, _OTHER, _MAPQ, _CLIPPED = (
    FEATURE_NAMES.index(f"alt_reads_{name}")
    for name in (
        *("fragments", "sound_fragments", "rarer_direction_fragments", "own_strand_fragments"),
        *("other_strand_fragments", "mean_mapq", "clipped_fraction"),
    )
)


def least_odds(backend: Backend, table: Array) -> Array:
    """Return for each row of a table of features the least odds that it deserves, in phreds, or 0 for none."""
    phreds = backend.empty(len(table), np.uint8)
    backend.launch(_weigh, len(table), table, phreds)
    return phreds


def guard_rare(probabilities: np.ndarray, phreds: np.ndarray) -> np.ndarray:
    """Return the probabilities, each raised to its `least_odds`."""
    return np.maximum(probabilities, (phreds > 0) / (1 + np.exp(-math.log(10) / 10 * phreds.astype(float))))


@shared
def _is_plain(row: np.ndarray) -> bool:
    is_deep = row[_SIZE] == 0 and row[_DEPTH] >= _LEAST_DEPTH and row[_MAPQ] >= _LEAST_MAPQ
    is_sound = row[_SOUND] >= _FEWEST_SOUND and 2 * row[_SOUND] >= row[_ALTS] and row[_THIRD] < row[_SHARE]
    has_strands = _is_blurred(row) or min(row[_OWN], row[_OTHER]) >= _RARER_STRAND * row[_ALTS]
    has_strands &= row[_IS_TRANSITION] == 0 or row[_OTHER] >= _FEWEST_SOUND
    is_even = has_strands and row[_RARER] >= _RARER_DIRECTION * row[_ALTS]
    is_clean = row[_STRAYS] < _MOST_STRAYS and row[_QUALITY] > _LEAST_QUALITY
    is_clean &= row[_CLIPPED] - row[_REF_CLIPPED] < _MOST_CLIPPED
    return bool(is_deep and is_sound and is_even and is_clean)


@shared
def _is_blurred(row: np.ndarray) -> bool:
    return bool(row[_AMBIGUOUS] > _STRAY_AMBIGUOUS and 2 * row[_AMBIGUOUS] > row[_SHARE])


@step
def _weigh(share: Share, table: np.ndarray, phreds: np.ndarray) -> None:
    for index in range(share.first, share.end):
        phreds[index] = 0
        for number in range(len(_STEPS) if _is_plain(table[index]) else 0):
            phreds[index] += table[index, _SHARE] >= _STEPS[number] * (_BLURRED if _is_blurred(table[index]) else 1)
