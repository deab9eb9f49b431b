"""List what this version offers its users. Run as a script, it also pins that in tests/release/VERSION.

Pin each release once, from its own code, and never edit the folder afterwards.
"""

import gzip
import json
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml

import tapwood
import tapwood.forest
import tapwood.forest.dask
from tapwood.cli.main import tapwood as commands
from tapwood.model.file import load_model
from tapwood.model.scoring import Scorer
from tapwood.simulate.demo import write_demo

ROOT = Path(__file__).parents[1]
EVERY_OUTPUT = {
    "device": "cpu",
    "shards": 1,
    "training": {"trees": 6, "depths": [12]},
    "qc": {"methylated_control": "demo3"},
    "outputs": {
        "formats": ["merged", "methylkit", "bismark", "bedgraph", "bedmethyl", "modkit", "bigwig", "cx"],
        "callable_depth": 10,
        "top_features": 1,
        "regions": {"promoters": "promoters.bed"},
        **dict.fromkeys(["matrices", "cohort_vcf", "haplotype_bed", "asm", "bam", "pat", "per_read"], True),
    },
}
FOREST_TABLE = np.random.default_rng(0).normal(size=(200, 5))


def run_workflow(folder, demo):
    """Run a folder that `tapwood init` made on a small demo's data, with every output on."""
    shutil.copytree(demo, folder / "demo/data")
    (folder / "more.yaml").write_text(yaml.safe_dump(EVERY_OUTPUT))
    (folder / "promoters.bed").write_text("demo1\t1000\t9000\tfirst\n")
    command = [sys.executable, "-m", "tapwood", "run", "--cores", "2", "--configfile", "more.yaml"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "results"


def survey(results):
    """Lists of names by their kind. Those whose kind ends in `columns` are in order."""
    internal = {"work", "indexes", "aligner"}
    public = [
        path for path in results.rglob("*") if path.is_file() and internal.isdisjoint(path.relative_to(results).parts)
    ]
    header, forests = _text(results / "calls/patient.vcf.gz"), fitted_forests()
    found = {
        "python": [
            *tapwood.__all__,
            *(f"forest.{name}" for name in tapwood.forest.__all__),
            *(f"forest.dask.{name}" for name in tapwood.forest.dask.__all__),
        ],
        **{
            kind: [name for name in dir(forest) if not name.startswith("_")] + list(forest.get_params())
            for kind, forest in forests.items()
        },
        "commands": sorted(_options(commands, "tapwood")),
        "config keys": sorted(_schema_keys(_schema("config"))),
        "sheet": sorted(_schema_keys(_schema("samples"))),
        "results": sorted(str(path.relative_to(results)) for path in public),
        "VCF fields": _vcf_fields(header),
        "gVCF fields": _vcf_fields(_text(results / "calls/patient.g.vcf.gz")),
        "cohort VCF fields": _vcf_fields(_text(results / "cohort/cohort.vcf.gz")),
        "VCF header": re.findall(r"^##(tapwood\w+)=", header, re.MULTILINE),
    }
    of_fastq = ["qc/repeat.json"] * (results / "alignments").exists()  # the first release's demo has no FASTQ files
    for name in ("qc/patient.json", *of_fastq, "evaluation/control.json"):
        found[f"{name} keys"] = sorted(set(_json_keys(json.loads((results / name).read_text()))))
    titled = ["methylation/patient.cpg.bed", "calls/patient.features.tsv", "cohort/coverage.tsv"]
    titled += ["formats/patient.merged.bed", "formats/patient.methylkit.txt", "cohort/regions/promoters.coverage.tsv"]
    titled += ["haplotypes/patient.cpg.bed", "haplotypes/patient.asm.bed", "fragments/patient.bed"]
    for name in titled:
        found[f"{name} columns"] = _text(results / f"{name}.gz").partition("\n")[0].split()
    for name in ("status.tsv", "cohort/relatedness.tsv"):
        found[f"{name} columns"] = (results / name).read_text().partition("\n")[0].split()
    return found


def baseline_probabilities(model_file):
    """What each forest of a model makes of the typical rows that the file holds."""
    from tapwood.features.columns import FEATURE_NAMES

    model, found = load_model(model_file), {}
    for kind, name in enumerate(("cpg", "denovo", "other", "indel")):
        entry = model.forests[name]
        table = np.zeros((len(entry.baselines), len(FEATURE_NAMES)), np.float32)
        table[:, [FEATURE_NAMES.index(feature) for feature in entry.features]] = entry.baselines
        found[name] = Scorer(model, "cpu").score(np.full(len(table), kind), table).tolist()
    return found


def fitted_forests():
    """One of each kind that a user may have pickled."""
    table, options = FOREST_TABLE, {"n_estimators": 5, "random_state": 0, "device": "cpu"}
    values, with_gaps = table[:, 0] + table[:, 1] ** 2, np.where(table < -1.5, np.nan, table)
    return {
        "forest": tapwood.forest.ForestClassifier(**options).fit(table, np.where(values > 1, "yes", "no")),
        "classes": tapwood.forest.ForestClassifier(**options).fit(with_gaps, values.round().clip(0, 3)),
        "regressor": tapwood.forest.ForestRegressor(**options).fit(with_gaps, values),
    }


def predictions(kind, forest):
    if kind == "regressor":
        return forest.predict(FOREST_TABLE).tolist()
    return forest.predict_proba(FOREST_TABLE)[:, 1 if kind == "forest" else slice(None)].tolist()


def _text(path):
    return gzip.decompress(path.read_bytes()).decode()


def _vcf_fields(header):
    return re.findall(r"^##((?:FILTER|INFO|FORMAT)=<ID=.*?),Description", header, re.MULTILINE)


def _options(command, name):
    yield name
    for parameter in command.params:
        flags = parameter.opts if parameter.param_type_name == "option" else []
        yield from (f"{name} {flag}" for flag in flags)
        yield from (f"{name} {flags[-1]} {choice}" for choice in getattr(parameter.type, "choices", ()))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _options(inner, f"{name} {word}")


def _schema(name):
    return yaml.safe_load((ROOT / f"workflow/schemas/{name}.schema.yaml").read_text())


def _schema_keys(rule, path=""):
    yield from (f"{path}={word}" for word in rule.get("enum", ()))
    for inner in (*rule.get("anyOf", ()), *([rule["items"]] if "items" in rule else ())):
        yield from _schema_keys(inner, path)
    for key, inner in rule.get("properties", {}).items():
        yield (name := f"{path}.{key}".lstrip("."))
        yield from _schema_keys(inner, name)


def _json_keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _json_keys(item, path)
    if isinstance(value, dict) and path != "alignment.versions":  # whose keys are the programs that happened to run
        for key, inner in value.items():
            yield (name := f"{path}.{key}".lstrip("."))
            yield from _json_keys(inner, name)


def pin(target):
    subprocess.run([sys.executable, "-m", "tapwood", "init", target / "init"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_demo(demo := Path(scratch, "data"), bases=300_000)
        results = run_workflow(shutil.copytree(target / "init", Path(scratch, "run")), demo)
        (target / "offered.json").write_text(json.dumps(survey(results), indent=1) + "\n")
        shutil.copy(results / "model/model.tapwood", target)
    expected = {"model": baseline_probabilities(target / "model.tapwood")}
    for kind, forest in fitted_forests().items():
        (target / f"{kind}.pickle").write_bytes(pickle.dumps(forest))
        expected[kind] = predictions(kind, forest)
    (target / "probabilities.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    pin(ROOT / "tests/release" / tapwood.__version__)
