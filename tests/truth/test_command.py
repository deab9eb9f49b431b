import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tapwood.cli.evaluate import evaluate
from tapwood.genome.regions import read_bed
from tapwood.runtime.errors import TapwoodError
from tapwood.truth import provenance


@pytest.fixture
def run(write_vcf, write_bed, reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vcf("3 C T 0/1", "5 T A 0/1", "10 A G 1/1", "17 TT T 0/1", "28 G C 0/1")
    write_vcf("3 C T 0/1", "5 T A 1/1", "14 AT A 0/1", name="truth.vcf")
    write_bed((0, 40))
    write_bed((0, 4), name="start.bed")
    command = "calls.vcf -r ref.fa --truth truth.vcf --confident confident.bed"
    return lambda options: CliRunner().invoke(evaluate, f"{command} {options}", catch_exceptions=False).stdout


def test_the_table_and_the_json_give_the_same_figures(run, tmp_path):
    rows = [line.split() for line in run("-l chr1:1-6 -l chr1:7-20 --stratify a=start.bed --json out.json").split("\n")]
    assert ["all", "genotype", "1", "2", "1", "0.3333", "0.5000", "0.4000"] in rows
    assert ["denovo", "allele", "0", "1", "0", "0.0000", "-", "0.0000"] in rows
    assert ["a", "allele", "1", "0", "0", "1.0000", "1.0000", "1.0000"] in rows
    assert ["length", "1", "genotype", "1", "0", "0", "1.0000", "1.0000", "1.0000"] in rows
    result = json.loads((tmp_path / "out.json").read_text())
    assert (result["evaluated_bases"], result["snv"]["genotype"]["f1"], result["training_overlap"]) == (20, 0.4, None)


def test_the_regions_of_the_named_model_are_flagged_or_excluded(run, monkeypatch):
    monkeypatch.setattr(provenance, "training_regions", lambda calls, model, reference: read_bed(model, reference))
    assert "Seen in training, and NOT excluded: 4 bases with 1 truth SNVs" in run("--model start.bed")
    assert "Evaluated: 36 bases" in run("--model start.bed --exclude-training")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stratify start.bed", "write NAME=BED"),
        ("--stratify a=start.bed --stratify a=confident.bed", "used twice"),
        ("--stratify a=missing.bed", "no such file"),
        ("--exclude-training", "name the model with --model"),
        ("-l chr2", "nothing to evaluate"),
        ("--json truth.vcf", "is also an input"),
    ],
)
def test_a_failure_leaves_no_json(options, message, run, tmp_path):
    with pytest.raises(TapwoodError, match=message):
        run(f"--json out.json {options}")
    assert not list(tmp_path.glob("*out.json*"))


def test_help_needs_no_heavy_module():
    code = "import sys, tapwood.cli.evaluate; sys.exit(bool({'numpy', 'numba', 'pandas'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
