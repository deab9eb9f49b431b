"""The jobs that show all samples' QC."""

import json
from pathlib import Path
from typing import Any

from tapwood.model.file import load_model, model_hash
from tapwood.model.starter import STARTER_MODEL
from tapwood.report.multiqc import sections
from tapwood.report.page import ModelNote, render
from tapwood.runtime.files import write_text


def report(qc: list[Path], evaluations: dict[str, str], strongest: dict[str, str], model: Path, output: Path) -> None:
    """`evaluations` and `strongest` are by the sample's name."""
    loaded = load_model(model)
    importances = {
        name: dict(zip(entry.features, entry.forest.importances.tolist(), strict=True))
        for name, entry in loaded.forests.items()
    }
    is_starter = model_hash(model) == model_hash(STARTER_MODEL)
    warnings = loaded.provenance.get("warnings", ())
    note = ModelNote("the starter model" if is_starter else model.name, warnings, loaded.borrowed)
    judged, regions = ({name: _read(Path(path)) for name, path in some.items()} for some in (evaluations, strongest))
    page = render(list(map(_read, qc)), judged, importances, note, regions)
    write_text(output, page)


def multiqc(qc: list[Path], outputs: list[Path]) -> None:
    """Each output is named for its section."""
    content = sections(list(map(_read, qc)))
    for output in outputs:
        write_text(output, json.dumps(content[output.name.removesuffix("_mqc.json")]))


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
