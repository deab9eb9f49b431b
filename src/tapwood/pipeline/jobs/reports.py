"""These jobs show all samples' QC."""

import itertools
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tapwood.chemistry.rates import TITLES
from tapwood.model.file import load_model, model_hash
from tapwood.model.starter import STARTER_MODEL, starter_for
from tapwood.pipeline.unfinished import write_status
from tapwood.qc.limits import with_warning
from tapwood.qc.table import mixed_warning
from tapwood.report.facts import RunFacts
from tapwood.report.multiqc import sections
from tapwood.report.page import ModelNote, render
from tapwood.runtime.files import write_text

log = logging.getLogger(__name__)

_DROPOUTS_NAMED = 20  # The report names this many of a sample's dropped targets, since an exome may have thousands.


def report(
    qc: list[Path],
    evaluations: dict[str, str],
    strongest: dict[str, str],
    model: Path,
    comparison: Path | None,
    run: dict[str, Any],
    output: Path,
    status: Path,
) -> None:
    """Write the HTML report to `output`, and each sample's status to `status`.

    `evaluations` and `strongest` map a sample's name to a JSON file, and `run` has the fields of `RunFacts`.
    """
    facts, compared = _facts(run), _read(comparison)
    summaries, is_starter = _summaries(qc, compared, facts), model_hash(model) == model_hash(STARTER_MODEL)
    # The importances stand beside the evaluations, so of the starter models they are those of an evaluated sample's.
    shown = next((summary for summary in summaries if summary["sample"] in evaluations), summaries[0])
    loaded = load_model(starter_for(shown["chemistry"]) if is_starter else model)
    importances = {
        name: dict(zip(entry.features, entry.forest.importances.tolist(), strict=True))
        for name, entry in loaded.forests.items()
    }
    others = {summary["chemistry"] for summary in summaries} - {loaded.chemistry}
    named = model.name + "".join(f", and for {TITLES[name]} with the starter model" for name in others)
    note = ModelNote("the starter model" if is_starter else named, loaded.provenance.get("warnings", ()))
    judged, regions = ({name: _read(Path(path)) for name, path in some.items()} for some in (evaluations, strongest))
    if mixed := mixed_warning(summaries):
        log.warning("%s", mixed)
    families, tumours = _read_all(facts.families), _read_all(facts.tumours)
    write_text(output, render(summaries, judged, importances, note, regions, compared, facts, families, tumours))

    rows = [(summary["sample"], summary["status"], " | ".join(summary["reasons"])) for summary in summaries]
    write_status(status, rows, facts.unfinished)


def multiqc(qc: list[Path], comparison: Path | None, run: dict[str, Any], outputs: list[Path]) -> None:
    """Write MultiQC's custom content as JSON, which is YAML too. Each output's name says which section it gets."""
    facts = _facts(run)
    content = sections(_summaries(qc, _read(comparison), facts), facts)
    for output in outputs:
        write_text(output, json.dumps(content[output.stem.removesuffix("_mqc")]))


def _facts(run: dict[str, Any]) -> RunFacts:
    """Return the run's facts. The reference's path is made absolute only here, so a copied folder reruns nothing."""
    facts = RunFacts(**run)
    return facts._replace(reference=facts.reference and os.path.abspath(facts.reference))  # noqa: PTH100


def _read_all(paths: Sequence[str]) -> list[dict[str, Any]]:
    return [_read(Path(path)) for path in paths]


def _summaries(qc: list[Path], compared: Any, facts: RunFacts) -> list[dict[str, Any]]:
    """Return each sample's QC JSON, with the warnings that only other samples can give.

    The table of all targets is replaced by the first few that dropped out.
    """
    summaries = {}
    for summary in map(_read, qc):
        if summary["targets"]:
            each = summary["targets"].pop("each")
            named = (f"{name} {region}".strip() for name, region in zip(each["name"], each["region"], strict=True))
            dropped = itertools.compress(zip(named, each["depth"], strict=True), each["dropped_out"])
            summary["targets"]["dropped"] = list(itertools.islice(dropped, _DROPOUTS_NAMED))
        summaries[summary["sample"]] = summary
    later = [(family["child"], warning) for family in _read_all(facts.families) for warning in family["warnings"]]
    later += [(tumour["sample"], warning) for tumour in _read_all(facts.tumours) for warning in tumour["warnings"]]
    for name, warning in (*(compared["warnings"] if compared else ()), *facts.pedigree_warnings, *later):
        if name in summaries:
            summaries[name] = with_warning(summaries[name], warning)
    return list(summaries.values())


def _read(path: Path | None) -> Any:
    return path and json.loads(path.read_text(encoding="utf-8"))
