"""The job that compares all samples with each other."""

import json
import logging
from pathlib import Path

from tapwood.cohort.likeness import compare_methylation
from tapwood.cohort.panel import read_panel
from tapwood.cohort.relatedness import relate, subject_warnings, verdict
from tapwood.output.spreadsheet import as_text, table_text
from tapwood.runtime.files import write_text

log = logging.getLogger(__name__)

_MOST_SHOWN = 200
"""The most pairs of samples that the report shows."""


def compare(
    fingerprints: list[Path], subjects: dict[str, str | None], tumours: list[str], relatedness: Path, comparison: Path
) -> None:
    """Compare the samples' fingerprints, for relatedness and for likeness of methylation.

    `subjects` gives each sample's person, or None, by the sample's name, and `tumours` are those that may have lost
    heterozygosity. `relatedness` gets a table of all pairs, and `comparison` gets the JSON that the report shows.
    """
    names, people, panel = list(subjects), list(subjects.values()), read_panel(fingerprints)
    pairs, likeness = relate(panel.copies), compare_methylation(panel.betas)
    rows = [
        [as_text(names[pair.first]), as_text(names[pair.second]), pair.sites]
        + ["NA" if value is None else f"{value:.4f}" for value in (pair.concordance, pair.kinship)]
        for pair in pairs
    ]
    write_text(relatedness, table_text([["sample_a", "sample_b", "sites", "concordance", "kinship"], *rows]))

    losing = {names.index(name) for name in tumours}
    warnings = list(subject_warnings(pairs, names, people, losing))
    for name, warning in warnings:
        log.warning("%s: %s", name, warning)
    pairs.sort(key=lambda pair: -pair.interval[0])
    pairs.sort(key=lambda pair: not people[pair.first] or people[pair.first] != people[pair.second])
    shown = [
        pair._asdict() | {"concordance": pair.concordance, "is_one_person": verdict(pair, people, losing)}
        for pair in pairs[:_MOST_SHOWN]
    ]
    found = {"warnings": warnings, "pairs": shown, "all_pairs": len(pairs), "likeness": likeness and likeness._asdict()}
    write_text(comparison, json.dumps(found))
