"""Grow a random forest (Breiman 2001) for each class of allele, and calibrate it on held-out rows (Platt 1999)."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tapwood import __version__
from tapwood.evidence.classes import CLASS_NAMES, INDEL
from tapwood.features.columns import FEATURE_NAMES, INDEL_FEATURES, SNV_FEATURES
from tapwood.forest.calibration import Platt
from tapwood.forest.ensemble import Forest
from tapwood.forest.fitting import TrainingSettings, train_forest
from tapwood.forest.voting import Voter
from tapwood.genome.reference import Reference
from tapwood.model.examples import CALIBRATE, FOREST_NAMES, TEST, TRAIN, Examples
from tapwood.model.file import CalibratedForest, Model, load_model, vote_log_odds
from tapwood.model.settings import ModelSettings
from tapwood.model.somatic import GERMLINE, SOMATIC, STANDARD_BURDEN, Burden
from tapwood.model.starter import starter_for
from tapwood.runtime.device import Device
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_FEWEST = {TRAIN: 30, CALIBRATE: 8}
"""A class needs this many distinct true alleles, and as many false ones, in each of these splits."""
_PURPOSES = {TRAIN: "training", CALIBRATE: "calibration", TEST: "test"}
_SUMMARY = (
    "{name} forest: trained on {training[true]:,} true and {training[false]:,} false rows; in the test blocks it "
    "missed {test[missed]:,} of {test[true]:,} true rows, and passed {test[wrongly_passed]:,} of {test[false]:,} false"
)
_FEATURES_PER_SPLIT = 0.25  # Each split of a tree chooses among this share of the features (Breiman 2001).
_BAND_EDGES = (16, 8, 5, 3, 2)  # A new calibration curve may start at each of these depths, in fragments.
_FEWEST_IN_BAND = 50  # It does so only if both sides have this many distinct true alleles, and as many false ones.
_SURE_MARGIN = 100  # With a likelihood ratio of this many phreds, the reads leave no doubt of an allele.
_MOST_SURE_BUT_FALSE = 0.2  # A truth set that lacks a greater share of those alleles may be another sample's.
_FEWEST_SURE = 20  # It must also lack at least this many of them, so that chance raises no warning.
_BASELINES_OF_EACH = 16  # A forest keeps this many true rows, and as many false ones. Each adds time to explanations.
_DEPTH = FEATURE_NAMES.index("depth")
_MARGIN = FEATURE_NAMES.index("margin")
_INDEL_MARGIN = FEATURE_NAMES.index("haplotype_margin")
_FEATURES = [*(SNV_FEATURES for _ in CLASS_NAMES), INDEL_FEATURES]
_COLUMNS = [[FEATURE_NAMES.index(name) for name in names] for names in _FEATURES]


def grow_forests(
    examples: Examples, settings: ModelSettings, device: Device, threads: int, trees: range | None = None
) -> dict[str, Forest]:
    """Return a forest, by name, for each class that has enough examples. With `trees`, only those trees are grown."""
    shortages = {name: _shortage(examples, kind) for kind, name in enumerate(FOREST_NAMES)}
    if all(shortages.values()):
        raise TapwoodError(
            f"too few labelled alleles to train any forest (the other class has {shortages['other']}); give more "
            "reads within the truth set's confident regions, or call with the starter model"
        )
    forest_settings = TrainingSettings(
        n_estimators=settings.trees,
        max_depth=settings.max_depth,
        min_samples_leaf=settings.min_leaf,
        max_features=_FEATURES_PER_SPLIT,
        criterion="entropy",
        seed=settings.seed,
    )
    return {
        name: train_forest(*_rows(examples, kind, TRAIN), forest_settings, device, threads, trees)
        for kind, name in enumerate(FOREST_NAMES)
        if not shortages[name]
    }


def calibrate_model(
    examples: Examples,
    parts: Sequence[Mapping[str, Forest]],
    reference: Reference,
    settings: ModelSettings,
    device: Device,
    samples: Sequence[str],
    chemistry: str,
    burden: Burden | None = None,
) -> Model:
    """Return the model that comes of joining the `parts` of each forest and fitting its Platt curves.

    A class without a forest takes that of the chemistry's starter model, and the model then counts as trained on the
    starter's regions too. A somatic model is made by giving the `burden` of the tumours that it learns from.
    """
    forests, reports, trained_on = {}, {}, examples.regions(reference)
    warnings, purpose = list(_doubts_of_the_truth(examples)), SOMATIC if burden else GERMLINE
    for kind, name in enumerate(FOREST_NAMES):
        if name in parts[0]:
            forests[name], reports[name] = _calibrate(examples, kind, Forest.merge([p[name] for p in parts]), device)
            if burden:
                forests[name] = _at_odds(forests[name], STANDARD_BURDEN[kind == INDEL] / burden[kind == INDEL])
            log.info(_SUMMARY.format(name=name, **reports[name]))
        else:
            shortage = _shortage(examples, kind)
            warnings.append(
                f"too few {name} alleles to train on ({shortage}); using the starter model's forest for them"
            )
            starter = load_model(starter_for(chemistry, purpose))
            forests[name], reports[name] = starter.forests[name], {"from": "the starter model", "reason": shortage}
            trained_on |= starter.trained_on
    provenance = {
        "tapwood_version": __version__,
        "samples": list(samples),
        "reference": reference.path.name,
        "settings": dataclasses.asdict(settings),
        "forests": reports,
    }
    for warning in warnings:
        log.warning("%s", warning)
    return Model(forests, trained_on, provenance | ({"warnings": warnings} if warnings else {}), chemistry, purpose)


def _at_odds(entry: CalibratedForest, ratio: float) -> CalibratedForest:
    """Return a forest whose odds are those where true alleles are a `ratio` times as common."""
    curves = {depth: Platt(curve.slope, curve.intercept + math.log(ratio)) for depth, curve in entry.curves.items()}
    return entry._replace(curves=curves)


def _doubts_of_the_truth(examples: Examples) -> Iterator[str]:
    """Yield a warning if the truth set lacks over 20% of the alleles with a likelihood ratio of 100 phreds or more."""
    true, false = _distinct(examples.marks[examples.table[:, _MARGIN] >= _SURE_MARGIN])
    if false >= _FEWEST_SURE and false > _MOST_SURE_BUT_FALSE * (true + false):
        yield (
            f"the truth set lacks {false / (true + false):.0%} of the alleles that the reads show plainly, so the "
            "model may have learnt to reject true variants; check that each truth set is its own sample's"
        )


def draw_baselines(examples: Examples, kind: int) -> np.ndarray:
    """Return typical rows of a class: false ones, then as many true ones, at even quantiles of likelihood ratio.

    With equal numbers an explanation starts near even odds, whatever the ratio of true to false in the samples.
    """
    drawn = []
    for truth in (False, True):
        rows = np.flatnonzero((examples.marks["kind"] == kind) & (examples.marks["is_true"] == truth))
        ranked = rows[np.argsort(examples.table[rows, _INDEL_MARGIN if kind == INDEL else _MARGIN], kind="stable")]
        drawn.append(ranked[np.arange(1, 2 * _BASELINES_OF_EACH, 2) * len(rows) // (2 * _BASELINES_OF_EACH)])
    return examples.table[np.ix_(np.concatenate(drawn), np.array(_COLUMNS[kind]))]


def _chosen(examples: Examples, kind: int, split: int) -> np.ndarray:
    return (examples.marks["kind"] == kind) & (examples.marks["split"] == split)


def _rows(examples: Examples, kind: int, split: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature table and the labels of one class in one split, with only that class's columns."""
    chosen = _chosen(examples, kind, split)
    return examples.table[np.ix_(chosen, np.array(_COLUMNS[kind]))], examples.marks["is_true"][chosen]


def _shortage(examples: Examples, kind: int) -> str | None:
    """Return in words what a class lacks for training or calibration, or None if it has enough alleles."""
    for split, fewest in _FEWEST.items():
        true, false = _distinct(examples.marks[_chosen(examples, kind, split)])
        if min(true, false) < fewest:
            return f"{true} true and {false} false for {_PURPOSES[split]}, and needs {fewest} of each"
    return None


def _calibrate(
    examples: Examples, kind: int, forest: Forest, device: Device
) -> tuple[CalibratedForest, dict[str, Any]]:
    """Return the calibrated forest, and a report of its rows in each split and its errors in the test blocks."""
    voter = Voter([forest], device)
    report: dict[str, Any] = {}
    for split, purpose in _PURPOSES.items():
        labels = examples.marks["is_true"][_chosen(examples, kind, split)]
        report[purpose] = {"true": int(labels.sum()), "false": int((~labels).sum())}

    curves = _fit_curves(examples, kind, forest, voter)
    calibrated = CalibratedForest(forest, _FEATURES[kind], curves, draw_baselines(examples, kind))
    table, labels = _rows(examples, kind, TEST)
    passed = calibrated.probability(voter.votes([table])[0], table[:, _FEATURES[kind].index("depth")]) >= 0.5
    report["test"] |= {"missed": int((labels & ~passed).sum()), "wrongly_passed": int((passed & ~labels).sum())}
    return calibrated, report


def _fit_curves(examples: Examples, kind: int, forest: Forest, voter: Voter) -> dict[int, Platt]:
    """Return a Platt curve for each band of depth, keyed by the band's least depth.

    Shallow sites give most of the doubtful rows, so one curve for all depths would be underconfident at deep ones.
    """
    chosen = _chosen(examples, kind, CALIBRATE)
    (table, _), marks = _rows(examples, kind, CALIBRATE), examples.marks[chosen]
    scores, depths = vote_log_odds(voter.votes([table])[0], forest), examples.table[chosen, _DEPTH]
    edges = [np.inf]
    for edge in _BAND_EDGES:
        sides = depths < edge, (edge <= depths) & (depths < edges[0])
        if min(min(_distinct(marks[side])) for side in sides) >= _FEWEST_IN_BAND:
            edges.insert(0, edge)
    bands = {int(low): (low <= depths) & (depths < high) for low, high in itertools.pairwise([0, *edges])}
    return {depth: Platt.fit(scores[band], marks["is_true"][band]) for depth, band in bands.items()}


def _distinct(marks: np.ndarray) -> list[int]:
    """Return the numbers of true and of false alleles. An allele that was seen at several depths counts once."""
    return [len(np.unique(marks["allele"][marks["is_true"] == truth])) for truth in (True, False)]
