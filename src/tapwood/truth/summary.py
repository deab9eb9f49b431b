"""An evaluation as a short table for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from tapwood.truth.metrics import UNCERTAIN


def summarise(result: Mapping[str, Any]) -> str:
    """The main figures of `evaluate`'s result, in plain text."""
    return "\n".join([*_table(result["snv"]), "", *_notes(result)])


def _table(snv: Mapping[str, Any]) -> Iterator[str]:
    groups = [("all", snv), *(item for key in ("by_class", "by_zygosity", "by_stratum") for item in snv[key].items())]
    width = max(len(name) for name, _ in groups)
    row = "{:<{width}}  {:<8} {:>9} {:>9} {:>9} {:>10} {:>7} {:>7}"
    yield row.format("SNVs", "match", "TP", "FP", "FN", "precision", "recall", "F1", width=width)
    for match in ("genotype", "allele"):
        for name, group in groups:
            counts = group[match]
            tp, fp, fn = counts["tp"], counts["fp"], counts["fn"]
            sizes = {"precision": tp + fp, "recall": tp + fn, "f1": tp + fp + fn}
            rates = [f"{counts[key]:.4f}" if size else "-" for key, size in sizes.items()]
            yield row.format(name, match, f"{tp:,}", f"{fp:,}", f"{fn:,}", *rates, width=width)


def _notes(result: Mapping[str, Any]) -> Iterator[str]:
    yield f"Evaluated: {result['evaluated_bases']:,} bases."
    yield (
        "Not assessed: {truth_indels:,} truth indels, {called_indels:,} called indels, "
        "{called_snvs_in_complex_truth:,} called SNVs inside complex truth alleles."
    ).format(**result["not_assessed"])
    if calibration := result["snv"]["calibration"]:
        line = f"Expected calibration error: {_calibration_error(calibration['overall'])}"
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
