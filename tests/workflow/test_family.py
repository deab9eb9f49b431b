"""A family through the workflow, which a sample of another run then joins."""

import html
import json
import subprocess
import sys

import pandas as pd
import pytest
from builders import tapwood
from panels import records_of

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow


def test_a_staged_trio_and_then_a_sample_that_was_called_elsewhere(trio, tmp_path):
    people, reads, fasta = trio
    sheet = (
        "sample,reads,father,mother,called_vcf\n"
        f"the kid,{reads}/child.bam,father,mother,\nfather,{reads}/father.bam,,gran,\nmother,{reads}/mother.bam,,,\n"
    )
    config = {"samples": "s.csv", "reference": str(fasta), "device": "cpu", "shards": 1, "one_job": False}
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(
        json.dumps(config | {"outputs": {"cohort_vcf": True, "asm": True, "qtl": True}})
    )
    results = tmp_path / "results"

    def run(text):
        (tmp_path / "s.csv").write_text(text)
        done = subprocess.run([sys.executable, "-m", "tapwood", "run", "-d", tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    run(sheet)
    assert records_of(results / "families/de_novo/the kid.vcf.gz").keys() == people.de_novo.keys()
    assert pd.read_csv(results / "haplotypes/the kid.asm.bed.gz", sep="\t").methylated_parent.tolist() == ["mother"]
    assert json.loads((results / "qc/the kid.json").read_text())["phasing"]["longest"] > 35_000
    assert list(pd.read_csv(results / "cohort/qtl/cpgs.tensorqtl.bed.gz", sep="\t"))[4:] == [
        "the kid",
        "father",
        "mother",
    ]
    page = html.unescape((results / "report.html").read_text())
    assert "Mendelian errors" in page
    assert "its mother gran is ignored" in page

    before, called = len(records_of(results / "cohort/cohort.vcf.gz")), (results / "calls/the kid.vcf.gz").stat()
    assert tapwood("call", reads / "stranger.bam", "-r", fasta, "-o", tmp_path / "other.bcf") == 0
    run(f"{sheet}stranger,{reads}/stranger.bam,,,other.bcf\n")
    records = records_of(results / "cohort/cohort.vcf.gz")
    assert all(
        sum(each.samples["stranger"]["GT"]) == sum(people.copies["stranger"].get(at, ()))
        for at, each in records.items()
    )
    assert f"observing {len(records) - before} new alleles" in (tmp_path / "logs/observe/cohort/mother.log").read_text()
    assert (results / "calls/the kid.vcf.gz").stat().st_mtime_ns == called.st_mtime_ns
    assert not (results / "calls/stranger.vcf.gz").exists()
