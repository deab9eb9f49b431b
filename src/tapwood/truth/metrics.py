"""Compute counts, precision-recall tables and calibration, from a table that sets truth and calls side by side.

The table has a row for each allele that either side lists, with these columns:

- `in_truth`, `called`: which side carries the allele. A true one called in another representation has both.
- `stands_in`: whether it is part of such another representation. It is not counted, since the true allele is.
- `genotype_agrees`: whether the two sides have the same genotype at the allele's site.
- `quality`, `score`: the QUAL and `ML` that rank it, or NaN. One that is called in another representation has the
  lowest among the calls that represent it.
- `probability`, `rejected`, `is_true`: for calibration, its own `ML`, whether the calls lack it in this very form,
  and whether it is in the truth or stands in.
- `allele_class`: a value of `SNV_CLASSES` or `INDEL_CLASSES` in `variants.py`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_ML_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)
_QUAL_THRESHOLDS = (0, 3, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 150, 200, 500, 1000)
_BIN_EDGES = np.arange(11) / 10
"""The edges of the ten bins of probability in a reliability table."""
UNCERTAIN = (0.1, 0.9)
"""The probabilities strictly between these two also get calibration figures of their own."""


def accuracy(
    alleles: pd.DataFrame, truths: np.ndarray | bool = True, calls: np.ndarray | bool = True
) -> dict[str, dict[str, float]]:
    """Return counts, precision, recall and F1, both for matching alleles and for matching genotypes.

    `truths` and `calls` are masks of rows. True positives and false negatives are counted among the first, and false
    positives among the second.
    """
    in_truth, called = alleles.in_truth.to_numpy(), alleles.called.to_numpy()
    found = in_truth & called
    return {
        "allele": _counts(found, in_truth & truths, called & calls),
        "genotype": _counts(found & alleles.genotype_agrees.to_numpy(), in_truth & truths, called & calls),
    }


def precision_recall(alleles: pd.DataFrame) -> dict[str, Any]:
    """Return the counts at each threshold of `ML`, or of QUAL if no allele has `ML`.

    A call without a score is kept at every threshold.
    """
    alleles = alleles.loc[~alleles.stands_in, ["in_truth", "called", "genotype_agrees", "quality", "score"]]
    in_truth, called, agrees = (alleles[column].to_numpy() for column in ("in_truth", "called", "genotype_agrees"))
    by_probability = alleles.score.notna().any()
    scores = (alleles.score if by_probability else alleles.quality.where(called)).to_numpy()
    if np.isnan(scores).all():
        return {"ranked_by": None, "table": []}
    table = []
    for threshold in _ML_THRESHOLDS if by_probability else _QUAL_THRESHOLDS:
        kept = (scores >= threshold) | (called & np.isnan(scores))
        genotyped = kept & called  # A rejected candidate has no genotype to judge.
        table.append(
            {
                "threshold": threshold,
                "allele": _counts(in_truth & kept, in_truth, kept),
                "genotype": _counts(in_truth & genotyped & agrees, in_truth, genotyped),
            }
        )
    return {"ranked_by": "ML" if by_probability else "QUAL", "table": table}


def calibration(alleles: pd.DataFrame, classes: Mapping[str, int]) -> dict[str, Any] | None:
    """Measure how well `ML` matches the share of true alleles, called or rejected. Return None if none has `ML`."""
    scored = alleles[alleles.probability.notna()]
    if scored.empty:
        return None
    return {
        "rejected_alleles": int(scored.rejected.sum()),
        "overall": _reliability(scored),
        "uncertain": _reliability(scored[scored.probability.between(*UNCERTAIN, inclusive="neither")]),
        "by_class": {name: _reliability(scored[scored.allele_class == code]) for name, code in classes.items()},
    }


def _counts(right: np.ndarray, truths: np.ndarray, calls: np.ndarray) -> dict[str, float]:
    tp, fp, fn = (int(np.count_nonzero(rows)) for rows in (truths & right, calls & ~right, truths & ~right))
    return {
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "precision": tp / max(tp + fp, 1),
        "recall": tp / max(tp + fn, 1),
        "f1": 2 * tp / max(2 * tp + fp + fn, 1),
    }


def _reliability(scored: pd.DataFrame) -> dict[str, Any]:
    """Return a reliability table of the bins that have alleles, and the expected calibration error.

    That is the gap between a bin's mean probability and its share of true alleles, averaged over all alleles.
    """
    probabilities = scored.probability.to_numpy()
    bins = np.searchsorted(_BIN_EDGES[1:-1], probabilities, side="right")
    sizes, expected, observed = (
        np.bincount(bins, weights, len(_BIN_EDGES) - 1) for weights in (None, probabilities, scored.is_true.to_numpy())
    )
    return {
        "alleles": len(scored),
        "expected_calibration_error": float(np.abs(expected - observed).sum() / len(scored)) if len(scored) else None,
        "reliability": [
            {
                "low": float(_BIN_EDGES[i]),
                "high": float(_BIN_EDGES[i + 1]),
                "alleles": int(sizes[i]),
                "mean_probability": float(expected[i] / sizes[i]),
                "true_fraction": float(observed[i] / sizes[i]),
            }
            for i in np.flatnonzero(sizes)
        ],
    }
