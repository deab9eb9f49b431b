"""Keep a forest from rejecting plain evidence for no reason that is in the data.

A forest knows only what its training held, and takes anything strange for an artefact. So fixed rules pick out the
alleles whose evidence is overwhelming, balanced and well mapped. A forest may reject such an allele only if it also has
one of the known signs of a paralog or an artefact.
"""

import numpy as np

from tapwood.features.columns import FEATURE_NAMES
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared

ORDINARY, SUSPECT, PLAIN = range(3)
"""An allele's evidence is ordinary, or it is plain but has such a sign, or it is plain and has none."""
GUARDED = 0.9
"""The probability of a `PLAIN` allele that its forest rejects."""

_LEAST_MARGIN = 100
"""Plain evidence has a likelihood ratio of this many phreds."""
_FEWEST_SOUND = 6
"""It has this many sound fragments of the allele."""
_LEAST_SHARE = 0.3
"""The allele has this share of the fragments that tell it from others."""
_LEAST_MAPQ = 35
"""Its reads have this mean MAPQ, each capped at 40."""
_SIGNS = {
    "third_haplotype_fraction": 0.12,
    "depth_excess": 6,
    "strand_bias": 10,
    "direction_bias": 10,
    "third_base_fraction": 0.2,
    "alt_reads_clipped_fraction": 0.4,
    "alt_reads_mean_strays": 3,
    "alt_reads_mean_wrong_strand": 0.5,
}
"""A feature is a sign from this value up."""
_MOST_IMBALANCE = -2.0
"""A `pooled_balance` below this is a sign too, if the allele has a linked marker."""

_SIGN_COLUMNS = np.array([FEATURE_NAMES.index(name) for name in _SIGNS])
_SIGN_LIMITS = np.array(list(_SIGNS.values()), np.float32)
_MARGIN, _ODDS, _SIZE, _SOUND, _SHARE, _INDEL_SHARE, _MAPQ, _LINKED, _BALANCE = map(
    FEATURE_NAMES.index,
    (
        *("margin", "indel_odds", "indel_size", "alt_reads_sound_fragments", "alt_fraction", "informative_fraction"),
        *("alt_reads_mean_mapq", "linked_markers", "pooled_balance"),
    ),
)


def grade_evidence(backend: Backend, table: Array) -> Array:
    """Return `ORDINARY`, `SUSPECT` or `PLAIN` for each row of a table of features."""
    grades = backend.empty(len(table), np.uint8)
    backend.launch(_grade, len(table), table, grades)
    return grades


def guard(probabilities: np.ndarray, grades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities after the guard, and the rejected alleles' grades, with `ORDINARY` for the rest."""
    disputes = grades * (probabilities < 0.5)
    return np.where(disputes == PLAIN, GUARDED, probabilities), disputes


@shared
def _is_plain(row: np.ndarray) -> bool:
    margin, share = (row[_ODDS], row[_INDEL_SHARE]) if row[_SIZE] else (row[_MARGIN], row[_SHARE])
    is_strong = margin >= _LEAST_MARGIN and row[_SOUND] >= _FEWEST_SOUND
    return bool(is_strong and share >= _LEAST_SHARE and row[_MAPQ] >= _LEAST_MAPQ)


@step
def _grade(share: Share, table: np.ndarray, grades: np.ndarray) -> None:
    for index in range(share.first, share.end):
        row, grades[index] = table[index], ORDINARY
        if _is_plain(row):
            has_sign = row[_LINKED] > 0 and row[_BALANCE] < _MOST_IMBALANCE
            for number in range(len(_SIGN_COLUMNS)):
                has_sign |= row[_SIGN_COLUMNS[number]] >= _SIGN_LIMITS[number]
            grades[index] = SUSPECT if has_sign else PLAIN
