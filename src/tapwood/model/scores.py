"""What the score stage hands on. It is apart from the scorer, so that a writer loads no forest code."""

from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    """The score stage's result for one window. `alleles` and `likelihoods` are as in `Features`."""

    alleles: np.ndarray
    probabilities: np.ndarray
    likelihoods: np.ndarray
