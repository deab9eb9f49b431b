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
"""The allele has this many sound fragments, and they are at least half of its fragments."""
_RARER_DIRECTION = 0.1
"""Reads of each direction give this share of its fragments."""
_LEAST_MAPQ = 35
_MOST_STRAND_BIAS = 12
"""Its chi-squared by strand is under this, unless conversion blurs one strand."""
_MOST_STRAYS = 2.2
"""Its reads have under this many more stray mismatches than REF's. A rare allele is itself one."""
_MOST_CLIPPED = 0.4
_EVEN = 0.001
"""At this fraction it is as likely real as not, in a tumour with the `STANDARD_BURDEN`."""
_STEPS = np.array([_EVEN * 10 ** (phreds / 30) for phreds in range(1, 41)], np.float32)
"""The fraction from which its odds are 1, 2 and more phreds. A table makes the devices agree."""

_DEPTH, _SHARE, _ALTS, _SOUND, _RARER, _MAPQ, _BIAS, _BLURRED, _STRAYS, _CLIPPED, _THIRD, _SIZE = map(
    FEATURE_NAMES.index,
    (
        *("depth", "clear_alt_fraction", "alt_reads_fragments", "alt_reads_sound_fragments"),
        *("alt_reads_rarer_direction_fragments", "alt_reads_mean_mapq", "strand_bias", "ambiguous_fraction"),
        *("stray_gap", "alt_reads_clipped_fraction", "third_base_fraction", "indel_size"),
    ),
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
    is_even = row[_RARER] >= _RARER_DIRECTION * row[_ALTS] and (row[_BIAS] < _MOST_STRAND_BIAS or row[_BLURRED] > 0)
    return bool(is_deep and is_sound and is_even and row[_STRAYS] < _MOST_STRAYS and row[_CLIPPED] < _MOST_CLIPPED)


@step
def _weigh(share: Share, table: np.ndarray, phreds: np.ndarray) -> None:
    for index in range(share.first, share.end):
        phreds[index] = 0
        for number in range(len(_STEPS) if _is_plain(table[index]) else 0):
            phreds[index] += table[index, _SHARE] >= _STEPS[number]
