"""Score any caller's SNVs against a truth set. docs/evaluate.md states the rules and the result's keys."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tapwood.chemistry.conversion import CLASS_NAMES
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import require_file, whole_file
from tapwood.truth.metrics import accuracy, calibration, precision_recall
from tapwood.truth.variants import ALLELE_KEY, complex_regions, inside, read_variants, restrict

logger = logging.getLogger(__name__)

_ABSENT, _HETEROZYGOUS, _HOMOZYGOUS = range(3)
_ZYGOSITIES = {"heterozygous": _HETEROZYGOUS, "homozygous": _HOMOZYGOUS}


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
    """Compare `calls` with `truth` in the confident regions, cut to `regions`. The result is ready for JSON."""
    require_file(calls)
    contigs = list(reference.lengths)
    scope = _scope(confident, reference, regions)
    expected = read_variants(truth, reference, scope, is_truth=True)

    overlap = None
    if trained_on is not None:
        seen = scope & trained_on
        seen_snvs = int(((expected.snvs.copies > 0) & inside(expected.snvs, seen, contigs)).sum())
        overlap = {"bases": seen.bases, "truth_snvs": seen_snvs, "excluded": exclude_trained}
        if exclude_trained:
            scope -= seen
            expected = restrict(expected, scope, contigs)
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

    observed = read_variants(calls, reference, scope)
    alleles = side_by_side(expected.snvs, observed.snvs)
    ambiguous = inside(alleles, complex_regions(expected.indels, contigs), contigs) & ~alleles.in_truth
    return {
        "evaluated_bases": scope.bases,
        "snv": _snv_figures(_with_genotype_agreement(alleles[~ambiguous]), strata or {}, scope, contigs),
        "not_assessed": {
            "truth_indels": len(expected.indels),
            "called_indels": len(observed.indels),
            "called_snvs_in_complex_truth": int((alleles.called & ambiguous).sum()),
        },
        "training_overlap": overlap,
    }


def write_json(result: Mapping[str, Any], path: Path) -> None:
    """Write an evaluation, which appears under `path` only when it is whole."""
    with whole_file(path) as partial:
        partial.write_text(json.dumps(result, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def side_by_side(truth: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """One row for each true allele and each allele in the calls, with each side's zygosity and the caller's scores."""
    key = [*ALLELE_KEY, "ref", "allele_class"]
    truth = truth[truth.copies > 0]
    alleles = pd.merge(
        truth[key].assign(truth_zygosity=_zygosity(truth)),
        calls[[*key, "quality", "probability"]].assign(call_zygosity=_zygosity(calls)),
        on=key,
        how="outer",
    ).fillna({"truth_zygosity": _ABSENT, "call_zygosity": _ABSENT})
    return alleles.assign(in_truth=alleles.truth_zygosity != _ABSENT, called=alleles.call_zygosity != _ABSENT)


def _scope(confident: Path, reference: Reference, regions: Regions | None) -> Regions:
    scope = read_bed(confident, reference)
    if not scope:
        raise TapwoodError(f"{confident}: holds no regions, so there is nothing to evaluate; check the file")
    if regions is not None and not (scope := scope & regions):
        raise TapwoodError(
            f"{confident}: none of its regions meets those asked for, so there is nothing to evaluate; "
            "choose other regions"
        )
    return scope


def _zygosity(snvs: pd.DataFrame) -> pd.Series:
    return (snvs.copies > 0) * _HETEROZYGOUS + (snvs.copies == snvs.ploidy) * (_HOMOZYGOUS - _HETEROZYGOUS)


def _with_genotype_agreement(alleles: pd.DataFrame) -> pd.DataFrame:
    same = alleles.truth_zygosity == alleles.call_zygosity
    return alleles.assign(genotype_agrees=same.groupby([alleles.contig, alleles.position]).transform("all"))


def _snv_figures(
    alleles: pd.DataFrame, strata: Mapping[str, Regions], scope: Regions, contigs: list[str]
) -> dict[str, Any]:
    truth_zygosity, call_zygosity = alleles.truth_zygosity.to_numpy(), alleles.call_zygosity.to_numpy()
    return {
        **accuracy(alleles),
        "by_class": {name: accuracy(alleles[alleles.allele_class == code]) for code, name in enumerate(CLASS_NAMES)},
        "by_zygosity": {
            name: accuracy(alleles, truth_zygosity == code, call_zygosity == code) for name, code in _ZYGOSITIES.items()
        },
        "by_stratum": {
            name: {"evaluated_bases": (scope & stratum).bases, **accuracy(alleles[inside(alleles, stratum, contigs)])}
            for name, stratum in strata.items()
        },
        "precision_recall": precision_recall(alleles),
        "calibration": calibration(alleles),
    }
