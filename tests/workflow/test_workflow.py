import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from builders import lines_of, tapwood

from tapwood.genome.reference import Reference
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
AWKWARD = "it's $(a) b.c"


def snakemake(folder, rows, *options, snakefile="Snakefile", **config):
    (folder / "samples.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    (folder / "run.yaml").write_text(yaml.safe_dump({"samples": "samples.tsv", **config}))
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / snakefile, "--configfile", "run.yaml", "--cores", "2"]
    return subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_workflow_gives_the_model_and_the_records_of_the_commands(demo, tmp_path, device):
    reference, truth, confident = demo / "reference.fa", demo / "control.truth.vcf.gz", demo / "control.confident.bed"
    for suffix in ("", ".bai"):
        shutil.copy(demo / f"patient.bam{suffix}", tmp_path / f"{AWKWARD}.bam{suffix}")
    rows = [
        ["sample", "reads", "truth", "confident"],
        ["control", demo / "control.bam", truth, confident],
        [AWKWARD, f"{AWKWARD}.bam"],
    ]
    config = {"reference": str(reference), "device": device, "shards": 2, "threads": 1, "reads": {"nOT": "0,0,4,0"}}
    config |= {"outputs": {"top_features": 2, "formats": ["cx"]}, "calling": {"sites": str(truth)}}
    done = snakemake(tmp_path, rows, **config, training={"trees": 12, "shards": 2})
    assert done.returncode == 0, done.stderr
    results, model = tmp_path / "results", tmp_path / "model"

    options = ["-r", reference, "--nOT", "0,0,4,0", "--device", "cpu"]
    assert (
        tapwood(
            "train",
            demo / "control.bam",
            *options,
            "--truth",
            truth,
            "--confident",
            confident,
            "--trees",
            12,
            "-o",
            model,
        )
        == 0
    )
    assert model.read_bytes() == (results / "model/model.tapwood").read_bytes()
    vcf, bed = tmp_path / "a.vcf", tmp_path / "a.bed"
    options += ["--model", model, "--variants-only", "--sites", truth, "--cx", cx := tmp_path / "a.cx"]
    assert tapwood("call", demo / "patient.bam", *options, "-o", vcf, "--bed", bed) == 0
    assert sum("RefCall" in line for line in lines_of(vcf)) > 100
    assert lines_of(results / f"formats/{AWKWARD}.CX_report.txt.gz") == lines_of(cx)
    assert len(lines_of(vcf)) > 500
    assert lines_of(results / f"calls/{AWKWARD}.vcf.gz") == lines_of(vcf)
    assert lines_of(results / f"methylation/{AWKWARD}.cpg.bed.gz") == lines_of(bed)
    alleles = sum(len(line.split("\t")[4].split(",")) for line in lines_of(vcf) if "PASS" in line)
    assert len(lines_of(results / f"calls/{AWKWARD}.features.tsv.gz")) == 2 * alleles

    assert [[log.stem for log in tmp_path.glob(f"logs/{rule}/*")] for rule in ("write", "call")] == [
        ["control"],
        [AWKWARD],
    ]
    assert [path.name for path in (results / "evaluation").iterdir()] == ["control.json"]
    evaluation = json.loads((results / "evaluation/control.json").read_text())
    assert evaluation["training_overlap"]["excluded"]
    assert 0 < evaluation["evaluated_bases"] < evaluation["training_overlap"]["bases"]
    assert evaluation["snv"]["genotype"]["f1"] > 0.95
    assert {path.suffix for path in (results / "work").rglob("*") if path.is_file()} == {".json", ".npz", ".alleles"}

    again = snakemake(tmp_path, rows, "--dry-run", **config, model="results/model/model.tapwood", training={"trees": 5})
    assert again.returncode == 0, again.stderr
    assert "Nothing to be done" in again.stdout


def test_ordinary_reads_are_converted_and_called_with_the_starter_model(demo, tmp_path):
    reference, truth = Reference(demo / "reference.fa"), demo / "control.truth.vcf.gz"
    simulate_sample(reference, truth, tmp_path / "wgs.bam", settings=SimulationSettings(converted=False))
    rows = [
        ["sample", "reads", "truth", "confident", "convert", "train"],
        ["a", "wgs.bam", truth, demo / "control.confident.bed", "yes", "no"],
    ]
    config = {"reference": str(reference.path), "device": "cpu", "shards": 2, "regions": "demo2:1-30000"}
    done = snakemake(
        tmp_path, rows, snakefile="workflow/Snakefile", threads=1, one_job=False, **config
    )  # one shard is empty
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "results/model").exists()
    # One seed is one methylome, so the conversion plants the β that the simulator wrote down.
    ours, planted = (
        pd.read_csv(tmp_path / name, sep="\t") for name in ("results/methylation/a.cpg.bed.gz", "wgs.beta.bed.gz")
    )
    both = ours.merge(planted, on=["#chr", "start", "strand"])
    assert both.beta_est.corr(both.beta) > 0.85
    assert json.loads((tmp_path / "results/evaluation/a.json").read_text())["snv"]["genotype"]["f1"] > 0.95


@pytest.mark.parametrize(
    ("reads", "config", "message"),
    [("missing.bam", {}, "line 2: missing.bam: no such file"), ("patient.bam", {"modle": "x"}, "did you mean model")],
)
def test_a_mistake_stops_the_run_before_any_job(demo, tmp_path, reads, config, message):
    done = snakemake(tmp_path, [["sample", "reads"], ["a", reads]], reference=str(demo / "reference.fa"), **config)
    assert done.returncode != 0
    assert message in done.stderr
    assert not (tmp_path / "logs").exists()
