"""Score any caller's SNVs and indels against a truth set. docs/reference/evaluation.md has the rules and the keys."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file, whole_file
from tapwood.truth.comparison import HETEROZYGOUS, HOMOZYGOUS, side_by_side
from tapwood.truth.metrics import accuracy, calibration, precision_recall
from tapwood.truth.places import inside, touching
from tapwood.truth.repeats import REPEAT_NAMES
from tapwood.truth.variants import INDEL_CLASSES, SNV_CLASSES, complex_regions, read_variants, surroundings

logger = logging.getLogger(__name__)

_ZYGOSITIES = {"heterozygous": HETEROZYGOUS, "homozygous": HOMOZYGOUS}
_LENGTHS = {"1": (1, 1), "2-5": (2, 5), "6-15": (6, 15), "16-50": (16, 50), "51+": (51, math.inf)}
"""The bins of indel length: each one's name, and its least and most bases."""


def evaluate(
    calls: Path,
    reference: Reference,
    truth: Path,
    confident: Path,
    *,
    regions: Regions | None = None,
    strata: Mapping[str, Regions] | None = None,
    trained_on: Regions | None = None,
    exclude_trained: bool = False,
) -> dict[str, Any]:
    """Compare `calls` with `truth` in the confident regions, cut to `regions`. The result is ready for JSON.

    Each of the named `strata` gets figures of its own. `trained_on` is where the calls' model was trained: its overlap
    with the evaluated regions is reported, and with `exclude_trained` left out.
    """
    require_file(calls)
    contigs = list(reference.lengths)
    scope = _scope(confident, reference, regions)
    expected = read_variants(truth, reference, surroundings(scope), is_truth=True)

    overlap = None
    if trained_on is not None:
        seen = scope & trained_on
        seen_snvs = int(((expected.snvs.copies > 0) & inside(expected.snvs, seen, contigs)).sum())
        overlap = {"bases": seen.bases, "truth_snvs": seen_snvs, "excluded": exclude_trained}
        if exclude_trained:
            scope -= seen
        elif seen:
            logger.warning(
                f"{calls}: the model was trained on {seen.bases:,} of the {scope.bases:,} bases evaluated, which hold "
                f"{seen_snvs:,} truth SNVs, so the figures may flatter it; exclude the training regions"
            )
        if not scope:
            raise TapwoodError(
                f"{confident}: the model was trained on all of the regions to evaluate, so nothing is left; "
                "evaluate other regions, or train on fewer"
            )

    observed = read_variants(calls, reference, surroundings(scope))
    alleles = side_by_side(expected, observed, reference)
    in_scope, is_indel = inside(alleles, scope, contigs), alleles.length > 0
    unknown = in_scope & inside(alleles, complex_regions(expected.unassessed, contigs), contigs) & ~alleles.is_true
    truth_unsplit, called_unsplit = (touching(file.unassessed, scope, contigs).sum() for file in (expected, observed))
    snvs, indels = (alleles[in_scope & ~unknown & wanted] for wanted in (~is_indel, is_indel))
    return {
        "evaluated_bases": scope.bases,
        "snv": _figures(snvs, SNV_CLASSES, strata or {}, scope, contigs),
        "indel": {
            **_figures(indels, INDEL_CLASSES, strata or {}, scope, contigs),
            "by_length": {name: accuracy(indels[indels.length.between(*span)]) for name, span in _LENGTHS.items()},
            "by_repeat": {name: accuracy(indels[indels["repeat"] == code]) for code, name in enumerate(REPEAT_NAMES)},
        },
        "not_assessed": {
            "truth_indels": int(truth_unsplit),
            "called_indels": int(called_unsplit + (alleles.called & unknown & is_indel).sum()),
            "called_snvs_in_complex_truth": int((alleles.called & unknown & ~is_indel).sum()),
        },
        "training_overlap": overlap,
    }


def write_json(result: Mapping[str, Any], path: Path) -> None:
    """Write an evaluation, which appears under `path` only when it is whole."""
    with whole_file(path) as partial:
        partial.write_text(json.dumps(result, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _scope(confident: Path, reference: Reference, regions: Regions | None) -> Regions:
    """Return the confident regions, cut to `regions`. Raise an error if nothing is left."""
    scope = read_bed(confident, reference)
    if not scope:
        raise TapwoodError(f"{confident}: holds no regions, so there is nothing to evaluate; check the file")
    if regions is not None and not (scope := scope & regions):
        raise TapwoodError(
            f"{confident}: none of its regions meets those asked for, so there is nothing to evaluate; "
            "choose other regions"
        )
    return scope


def _figures(
    alleles: pd.DataFrame, classes: Mapping[str, int], strata: Mapping[str, Regions], scope: Regions, contigs: list[str]
) -> dict[str, Any]:
    """Return the figures that SNVs and indels both get: overall, by class, zygosity and stratum, and by score."""
    truth_zygosity, call_zygosity = alleles.truth_zygosity.to_numpy(), alleles.call_zygosity.to_numpy()
    return {
        **accuracy(alleles),
        "by_class": {name: accuracy(alleles[alleles.allele_class == code]) for name, code in classes.items()},
        "by_zygosity": {
            name: accuracy(alleles, truth_zygosity == code, call_zygosity == code) for name, code in _ZYGOSITIES.items()
        },
        "by_stratum": {
            name: {"evaluated_bases": (scope & stratum).bases, **accuracy(alleles[inside(alleles, stratum, contigs)])}
            for name, stratum in strata.items()
        },
        "precision_recall": precision_recall(alleles),
        "calibration": calibration(alleles, classes),
    }
