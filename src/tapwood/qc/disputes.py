"""Count the alleles with plain evidence that a forest rejected, and warn if they are many."""

from collections.abc import Iterator, Mapping

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.genome.window import Window
from tapwood.model.guard import PLAIN, SUSPECT

_GRADES = {"plain_rejected": SUSPECT, "plain_guarded": PLAIN}
_FEWEST = 20
"""Fewer such alleles than this raise no warning."""
_MOST_SHARE = 0.05
"""Nor do fewer than this share of the passing variants."""


def tally_disputes(window: Window, alleles: Alleles, disputes: np.ndarray) -> dict[str, int]:
    """Return how many of a window's own such alleles stayed rejected, and how many the guard let pass."""
    rows = np.flatnonzero(disputes)
    positions = alleles.rows["position"][rows]
    grades = disputes[rows[window.owns(positions) & window.reaches(positions)]]
    return {name: int((grades == grade).sum()) for name, grade in _GRADES.items()}


def dispute_warnings(variants: Mapping[str, int]) -> Iterator[str]:
    """Yield a warning if there are many, given the QC JSON's `variants`."""
    rejected, guarded = (variants[name] for name in _GRADES)
    if rejected + guarded >= max(_FEWEST, _MOST_SHARE * (variants["snvs"] + variants["indels"])):
        yield (
            f"the model rejected {rejected + guarded:,} alleles with strong, balanced evidence, of which {rejected:,} "
            f"have signs of a paralog or an artefact and {guarded:,} were called anyway; the sample may have copies "
            "that the reference lacks, or be unlike what the model learnt from, so look at some with tapwood explain"
        )
