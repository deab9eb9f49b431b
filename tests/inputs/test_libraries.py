"""Kinds of library, from simulated reads to calls."""

import json
import random
import zlib

import pandas as pd
import pysam
import pytest
from builders import tapwood
from input_files import called

READ1, READ2 = 64, 128


def f1(sample, folder):
    """Of the calls in a folder, with genotypes."""
    confident = sample.fasta.with_name("control.confident.bed")
    truth = ["--truth", sample.truth, "--confident", confident, "-l", sample.region, "--json", folder / "f1.json"]
    assert tapwood("evaluate", folder / "calls.vcf.gz", "-r", sample.fasta, *truth) == 0
    counts = json.loads((folder / "f1.json").read_text())["snv"]["genotype"]
    assert counts["tp"] >= 8
    return counts["f1"]


def cpgs(folder):
    return pd.read_csv(folder / "cpg.bed.gz", sep="\t")


def beta_error(sample, folder):
    planted = pd.read_csv(sample.bam.with_suffix(".beta.bed.gz"), sep="\t")
    both = cpgs(folder).merge(planted, on=["#chr", "start", "strand"]).dropna()
    assert len(both) > 0.95 * len(planted)
    return both.beta_est - both.expected_beta


def coin(read):
    """The same for both mates."""
    return zlib.crc32(read.query_name.encode()) % 2


def swap_mates(read):
    read.flag ^= READ1 | READ2
    return read


@pytest.mark.parametrize("option", ["--cfdna", "--binned-qualities"])
def test_cfdna_and_binned_qualities_give_the_planted_variants_and_methylation(simulated, option):
    sample = simulated("demo1:10001-70000", option)
    assert sample.calls
    assert f1(sample, sample.folder) > 0.97
    assert abs(beta_error(sample, sample.folder).mean()) < 0.03


@pytest.mark.slow
def test_a_panel_at_2000x_gives_the_planted_variants_and_methylation_from_every_fragment(simulated, tmp_path):
    sample = simulated("demo1:10001-18000", "--depth", 2000)
    assert sample.calls
    assert f1(sample, sample.folder) == 1
    assert beta_error(sample, sample.folder).abs().median() < 0.02
    rows = cpgs(sample.folder).query("genotype in ('C/C', 'G/G')")
    assert rows.coverage.median() > 1500
    assert (rows.mod_corrected + rows.unmod_corrected).median() > 700
    called(tmp_path, [sample.bam], sample.fasta, "--max-coverage", 100)
    assert cpgs(tmp_path)[["mod", "unmod", "coverage"]].equals(cpgs(sample.folder)[["mod", "unmod", "coverage"]])


def test_a_library_with_no_conversion_gives_variants_and_a_warning(simulated, capfd):
    sample = simulated("demo1:10001-40000", "--unconverted")
    assert sample.calls
    assert "no methylation was seen" in capfd.readouterr().err
    assert f1(sample, sample.folder) > 0.97
    assert cpgs(sample.folder).beta_est.mean() < 0.01


@pytest.mark.parametrize("is_single", [lambda _: True, coin], ids=["alone", "mixed with pairs"])
def test_single_end_reads_need_no_flag(sample, tmp_path, is_single):
    def unpair(read):
        if not is_single(read):
            return read
        if read.is_read1:
            read.flag, read.next_reference_id, read.next_reference_start = read.flag & (4 | 16 | 1024), -1, -1
            return read

    called(tmp_path, [sample.rewritten(tmp_path / "a.bam", unpair)], sample.fasta)
    assert f1(sample, tmp_path) > 0.9
    assert abs(beta_error(sample, tmp_path).mean()) < 0.03


def test_a_reversed_library_is_reported_and_called_correctly_and_a_flag_overrides(sample, tmp_path, capfd):
    bam = sample.rewritten(tmp_path / "a.bam", swap_mates)
    found = called(tmp_path, [bam], sample.fasta)
    assert "a reversed library" in capfd.readouterr().err
    assert f1(sample, tmp_path) == 1
    assert abs(beta_error(sample, tmp_path).mean()) < 0.03
    assert called(tmp_path, [bam], sample.fasta, "--strand-convention", "standard") != found


def test_a_non_directional_library_is_called(sample, tmp_path):
    bam = sample.rewritten(tmp_path / "a.bam", lambda read: swap_mates(read) if coin(read) else read)
    called(tmp_path, [bam], sample.fasta)
    assert f1(sample, tmp_path) > 0.9


def test_reads_whose_mapq_is_unknown_are_called_but_fail_a_high_threshold(sample, tmp_path):
    def forget(read):
        read.mapping_quality = 255
        return read

    bam = sample.rewritten(tmp_path / "a.bam", forget)
    called(tmp_path, [bam], sample.fasta)
    assert f1(sample, tmp_path) > 0.9
    assert called(tmp_path, [bam], sample.fasta, "-q", 50) == ([], [])


def test_each_filter_reports_what_it_dropped(sample, tmp_path, capfd):
    rng, dropped = (
        random.Random(1),
        dict.fromkeys(["duplicate", "secondary", "failed QC", "other flags", "low MAPQ"], 0),
    )

    def spoil(read):
        outcome = rng.choice(list(dropped))
        dropped[outcome] += 1
        read.flag = {"duplicate": 1024, "secondary": 256, "failed QC": 512, "other flags": 1, "low MAPQ": 0}[outcome]
        read.mapping_quality, read.cigarstring = 0, f"{read.query_length}M"
        return read

    assert called(tmp_path, [sample.rewritten(tmp_path / "a.bam", spoil)], sample.fasta) == ([], [])
    messages = capfd.readouterr().err
    assert "used 0 reads" in messages
    assert all(f"{count:,} {outcome}" in messages for outcome, count in dropped.items())
    with pysam.TabixFile(str(tmp_path / "cpg.bed.gz")) as bed:
        assert bed.contigs == []
