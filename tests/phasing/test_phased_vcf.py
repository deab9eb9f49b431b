"""Phase from a file: a phaser's, or that of two inbred strains."""

import subprocess
from types import SimpleNamespace

import pandas as pd
import pysam
import pytest
from builders import tapwood
from epigenomes import FILES, Epigenomes, call_all, contents
from panels import records_of

from tapwood.phasing.neighbours import TILE

FORMATS = (
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
    '##FORMAT=<ID=PS,Number=1,Type=Integer,Description="Phase set">\n'
)


def write_vcf(path, people, cells, samples="child", keys="GT", length=None):
    """`cells` has the samples' columns by position."""
    lines = [
        f"chr1\t{at + 1}\t.\t{people.bases[at]}\t{people.alts[at]}\t.\t.\t.\t{keys}\t{cells[at]}\n"
        for at in sorted(cells)
    ]
    path.write_text(
        f"##fileformat=VCFv4.2\n##contig=<ID=chr1,length={length or len(people.bases)}>\n{FORMATS}"
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{samples}\n{''.join(lines)}"
    )
    return path


def genotypes(people, name="child"):
    return {at: f"{one}|{other}" for at, (one, other) in people.copies[name].items()}


@pytest.fixture
def call(trio, tmp_path):
    def run(vcf, *more):
        files = "-o", tmp_path / "out.vcf", "--asm", tmp_path / "asm.bed", "--variants-only"
        if tapwood("call", trio[1] / "child.bam", "-r", trio[2], "--phased-vcf", vcf, *files, *more):
            assert not list(tmp_path.glob("*out.vcf*"))
            return None
        own = {at: record.samples[0] for at, record in records_of(tmp_path / "out.vcf").items()}
        return {at: (call["GT"], call["PS"]) for at, call in own.items() if call.phased}

    return run


def heterozygotes(people):
    return {at: has for at, has in sorted(people.copies["child"].items()) if sum(has) == 1}


def test_the_files_sets_reach_the_calls_and_the_reads_add_their_neighbours(trio, call, tmp_path):
    people, mixed = trio[0], heterozygotes(trio[0])
    given = [at for at in mixed if at - 40 not in mixed and at not in people.de_novo]
    cells = {at: f"{genotypes(people)[at]}:{7 if at < 20_000 else 9}" for at in given}
    found, names = call(write_vcf(tmp_path / "p.vcf", people, cells, keys="GT:PS")), {}
    for at in given:
        names.setdefault(at < 20_000, at + 1)
    assert len(given) + 10 < len(mixed)
    wanted = {at: (has, names[at < 20_000]) for at, has in mixed.items() if at not in people.de_novo}
    # One pair is a C/T and a G/A in CpGs, of which no fragment tells both.
    assert [at for at, _ in wanted.items() - found.items()] == [4_490]
    assert "methylated_parent" not in pd.read_csv(tmp_path / "asm.bed", sep="\t")


def test_a_switch_error_is_kept_and_reported(trio, call, tmp_path, capsys):
    people, mixed = trio[0], heterozygotes(trio[0])
    switch = next(at for at in mixed if at - 40 in mixed and at > 15_000)
    cells = {at: text[:: -1 if at >= switch else 1] for at, text in genotypes(people).items()}
    assert call(write_vcf(tmp_path / "p.vcf", people, cells))[switch][0] == mixed[switch][::-1]
    assert [at for at, record in records_of(tmp_path / "out.vcf").items() if "PhaseConflict" in record.info] == [switch]
    assert "the reads contradict 1 of" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", ["vcf", "vcf.gz", "bcf"])
def test_the_sample_is_found_among_others(trio, call, tmp_path, suffix):
    people = trio[0]
    cells = {at: f"0|1\t{text}\t1|1" for at, text in genotypes(people).items()}
    plain, packed = write_vcf(tmp_path / "plain.vcf", people, cells, "a\tchild\tb"), tmp_path / f"p.{suffix}"
    subprocess.run(["bcftools", "view", "-o", packed, plain], check=True)
    assert {at: has for at, (has, _) in call(packed).items()} == heterozygotes(people)


def test_two_inbred_strains_name_the_methylated_one(trio, call, tmp_path):
    cells = {at: f"{one}/{one}\t{other}/{other}" for at, (one, other) in trio[0].copies["child"].items()}
    found = call(write_vcf(tmp_path / "p.vcf", trio[0], cells, "B6\t=CAST"))
    assert {at: has for at, (has, _) in found.items()} == heterozygotes(trio[0])
    assert len({name for _, name in found.values()}) == 1
    assert pd.read_csv(tmp_path / "asm.bed", sep="\t").methylated_parent.tolist() == ["'=CAST"]


@pytest.mark.parametrize(
    ("whose", "changes", "cause"),
    [
        ("stranger", {}, "it is of another individual"),
        ("child", {"samples": "NA12878"}, "has the genotypes of NA12878, and not of child"),
        ("child", {"length": 50_000}, "build"),
        ("child", {"keys": "PS"}, "p.vcf: "),
    ],
)
def test_another_samples_or_builds_file_is_refused(trio, call, tmp_path, capsys, whose, changes, cause):
    assert call(write_vcf(tmp_path / "p.vcf", trio[0], genotypes(trio[0], whose), **changes)) is None
    assert cause in capsys.readouterr().err


def test_strains_that_were_merged_without_their_reference_genotypes_are_refused(trio, call, tmp_path, capsys):
    cells = {at: "\t".join(("./.", "1/1")[each] for each in has) for at, has in trio[0].copies["child"].items()}
    assert call(write_vcf(tmp_path / "p.vcf", trio[0], cells, "B6\tCAST")) is None
    assert "bcftools merge -0" in capsys.readouterr().err


def test_a_file_without_phase_is_refused(trio, call, tmp_path, capsys):
    cells = {at: text.replace("|", "/") for at, text in genotypes(trio[0]).items()}
    assert call(write_vcf(tmp_path / "p.vcf", trio[0], cells)) is None
    assert "has no phased heterozygote of child" in capsys.readouterr().err


def test_every_output_has_the_files_haplotypes_whatever_the_windows(tmp_path):
    sample, imprinted = Epigenomes.at_random(TILE + 20_000, spacing=400), range(TILE - 1_500, TILE + 1_500)
    reads = sample.reads(lambda haplotype, at: (0.9, 0.1)[haplotype - 1] if at in imprinted else 0.7, depth=20)
    bam, fasta = sample.write(tmp_path, reads)
    people = SimpleNamespace(bases=sample.bases, alts={at: alt for at, (alt, _) in sample.snvs.items()})
    cells = {at: f"{int(1 in own)}|{int(2 in own)}" for at, (_, own) in sample.snvs.items()}
    options = "--phased-vcf", write_vcf(tmp_path / "p.vcf", people, cells, "s")
    whole = call_all(tmp_path / "whole", [bam], fasta, *options)
    assert contents(whole) == contents(call_all(tmp_path / "cut", [bam], fasta, *options, window_bytes=1))
    [region] = contents(whole)[FILES["--asm"]]
    assert int(region[1]) < TILE - 1_000 < TILE + 1_000 < int(region[2])
    with pysam.AlignmentFile(whole / "a.bam") as reads:
        agree = [read.get_tag("HP") == int(read.query_name[0]) for read in reads if read.has_tag("HP")]
    assert sum(agree) > 0.995 * len(agree) > 1_000
