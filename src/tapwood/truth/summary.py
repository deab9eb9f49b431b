"""Format an evaluation as a short table for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from tapwood.truth.metrics import UNCERTAIN

_TITLES = {"snv": "SNVs", "indel": "indels"}
_SPLITS = {"by_class": "", "by_zygosity": "", "by_length": "length ", "by_repeat": "repeat ", "by_stratum": ""}
"""The keys of the result's breakdowns, each with the prefix of its rows' names."""


def summarise(result: Mapping[str, Any]) -> str:
    """Return the main figures of `evaluate`'s result, in plain text."""
    tables = {title: _groups(result[key]) for key, title in _TITLES.items()}
    width = max(len(name) for groups in tables.values() for name, _ in groups)
    lines = [line for title, groups in tables.items() for line in (*_table(title, groups, width), "")]
    return "\n".join([*lines, *_notes(result)])


def _groups(figures: Mapping[str, Any]) -> list[tuple[str, Any]]:
    splits = ((prefix, figures.get(key, {})) for key, prefix in _SPLITS.items())
    return [("all", figures), *((prefix + name, group) for prefix, split in splits for name, group in split.items())]


def _table(title: str, groups: list[tuple[str, Any]], width: int) -> Iterator[str]:
    row = "{:<{width}}  {:<8} {:>9} {:>9} {:>9} {:>10} {:>7} {:>7}"
    yield row.format(title, "match", "TP", "FP", "FN", "precision", "recall", "F1", width=width)
    for match in ("genotype", "allele"):
        for name, group in groups:
            counts = group[match]
            tp, fp, fn = counts["tp"], counts["fp"], counts["fn"]
            sizes = {"precision": tp + fp, "recall": tp + fn, "f1": tp + fp + fn}
            rates = [f"{counts[key]:.4f}" if size else "-" for key, size in sizes.items()]
            yield row.format(name, match, f"{tp:,}", f"{fp:,}", f"{fn:,}", *rates, width=width)


def _notes(result: Mapping[str, Any]) -> Iterator[str]:
    yield f"Evaluated: {result['evaluated_bases']:,} bases."
    if any(result["not_assessed"].values()):
        yield (
            "Not assessed: {truth_indels:,} true and {called_indels:,} called structural or long complex alleles, "
            "and {called_snvs_in_complex_truth:,} called SNVs inside the true ones."
        ).format(**result["not_assessed"])
    for key, title in _TITLES.items():
        if calibration := result[key]["calibration"]:
            line = f"Expected calibration error of {title}: {_calibration_error(calibration['overall'])}"
            if calibration["uncertain"]["alleles"]:
                line += f"; {_calibration_error(calibration['uncertain'])} with {UNCERTAIN[0]} < p < {UNCERTAIN[1]}"
            yield line + (
                "." if calibration["rejected_alleles"] else " (passing calls only; call with --all for the rest)."
            )
    overlap = result["training_overlap"]
    if overlap and overlap["bases"]:
        outcome = "excluded" if overlap["excluded"] else "NOT excluded"
        yield f"Seen in training, and {outcome}: {overlap['bases']:,} bases with {overlap['truth_snvs']:,} truth SNVs."


def _calibration_error(group: Mapping[str, Any]) -> str:
    return f"{group['expected_calibration_error']:.4f} over {group['alleles']:,} alleles"
