"""A facility's run: FASTQ files beside BAMs, a swap, a sample that cannot finish, and then its repair."""

import gzip
import html
import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pysam
import pytest

from tapwood.align.settings import AUTO, aligner_meant

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow


def run(folder, *options):
    command = [sys.executable, "-m", "tapwood", "run", "-d", folder, *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def test_the_samples_that_finish_get_their_report_and_a_repaired_one_joins_them(demo, tmp_path):
    fastqs = [demo / f"repeat_R{mate}.fastq.gz" for mate in (1, 2)]
    (tmp_path / "late.fq.gz").write_bytes(fastqs[1].read_bytes()[:100_000])
    (tmp_path / "s.csv").write_text(
        "sample,reads,fastq_1,fastq_2,subject,group\n"
        f"late,,{fastqs[0]},late.fq.gz,B,case\n"
        f"control,{demo / 'control.bam'},,,B,<b>\n"
        f"patient,{demo / 'patient.bam'},,,B,case\n"
    )
    (tmp_path / "t.bed").write_text("demo1\t1000\t40000\tone\ndemo2\t1000\t9000\ttwo\n")
    config = {"samples": "s.csv", "reference": str(demo / "reference.fa"), "regions": "t.bed", "device": "cpu"}
    config |= {"shards": 1, "alignment": {"aligner": "minimap2"}, "outputs": {"cohort_vcf": True, "regions": "t.bed"}}
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(json.dumps(config))
    results = tmp_path / "results"

    def table(name):
        return pd.read_csv(results / name, sep="\t", index_col=0, keep_default_na=False)

    def columns():
        with pysam.VariantFile(results / "cohort/cohort.vcf.gz") as file:
            assert list(file.header.samples) == list(table("cohort/regions/t.coverage.tsv.gz").columns[3:])
            return list(file.header.samples)

    status, said = run(tmp_path, "-kF")
    assert status == 1, said
    assert "".join(log.read_text() for log in tmp_path.glob(".snakemake/log/*")).count("localrule call:") == 2
    assert columns() == ["control", "patient"]
    assert table("status.tsv").status.to_dict() == {"control": "warn", "patient": "warn", "late": "fail"}
    page = html.unescape((results / "report.html").read_text())
    for text in (
        said,
        page,
        *((results / name).read_text() for name in ("status.tsv", "multiqc/tapwood_status_mqc.json")),
    ):
        assert "late.fq.gz: truncated" in text
        assert "another person than patient" in text
    assert b"left out: late (align failed: late.fq.gz" in gzip.decompress(
        (results / "cohort/cohort.vcf.gz").read_bytes()
    )
    assert str(demo / "reference.fa") in page

    called = (results / "calls/patient.g.vcf.gz").stat().st_mtime_ns
    shutil.copy(fastqs[1], tmp_path / "late.fq.gz")
    status, said = run(tmp_path, "--keep-going")
    assert status == 0, said
    assert columns() == ["late", "control", "patient"]
    assert (results / "calls/patient.g.vcf.gz").stat().st_mtime_ns == called
    pairs = table("cohort/relatedness.tsv")
    assert pairs.sample_b.tolist() == ["control", "patient", "patient"]
    assert [share > 0.9 for share in pairs.concordance] == [False, True, False]
    page = (results / "report.html").read_text()
    assert [f"{aligner_meant(AUTO)} 0." in page, "Did not finish" in page, "<bdi>&lt;b&gt;</bdi>" in page] == [
        True,
        False,
        True,
    ]
    figures = json.loads((results / "multiqc/tapwood_stats_mqc.json").read_text())["data"]["late"]
    assert figures["mapped"] > 95 > figures["with_adapter"] > figures["duplicates"] > 0
    assert figures["on_target"] == pytest.approx(100 * 47 / 300, rel=0.1)

    (tmp_path / "late.fq.gz").write_bytes(fastqs[1].read_bytes()[:100_000])
    os.utime(tmp_path / "late.fq.gz", (0, 0))
    assert run(tmp_path)[0] == 1
    assert (table("status.tsv").status.to_dict(), (results / "report.html").exists()) == ({"late": "fail"}, False)
    assert "rule align:" in run(tmp_path, "--dry-run", "results/calls/late.vcf.gz")[1]
