"""Duplex molecules: one vote on an allele, both strands' methylation, and a consensus of copies."""

import dataclasses

import pandas as pd
import pysam
import pytest
from builders import edited, tapwood, write_bam, write_fasta
from panels import records_of
from patients import Duplex

SAMPLE = Duplex()


def aligned(folder, reads, *more):
    *fastqs, fasta = SAMPLE.write_fastqs(folder, reads)
    assert tapwood("align", *fastqs, "-r", fasta, "--index", folder, "-o", folder / "a.bam", *more) == 0
    return folder / "a.bam", fasta


def called(folder, reads, *more):
    folder.mkdir()
    bam, fasta = aligned(folder, reads, *more)
    files = "-o", folder / "a.vcf", "--bed", folder / "a.bed", "--per-read", folder / "reads.bed"
    assert tapwood("call", bam, "-r", fasta, "--variants-only", *files) == 0
    calls = {at: record.samples[0] for at, record in records_of(folder / "a.vcf").items()}
    return calls, pd.read_csv(folder / "a.bed", sep="\t"), pd.read_csv(folder / "reads.bed", sep="\t")


def test_a_molecule_has_one_vote_and_both_strands_keep_their_methylation_and_haplotype(tmp_path, capsys):
    calls, cpgs, fragments = called(tmp_path / "duplex", SAMPLE.reads(), "--umi", "name")
    assert f"{len(SAMPLE.molecules)} molecules were read on both strands" in capsys.readouterr().err
    assert {at: list(own["AD"]) for at, own in calls.items()} == {at: SAMPLE.covering(at) for at in SAMPLE.alts}
    assert len({(own["PS"], own["GT"]) for own in calls.values()}) == 1
    plain_calls, plain_cpgs, plain_fragments = called(tmp_path / "plain", SAMPLE.reads(), "--keep-duplicates")
    assert plain_calls[max(SAMPLE.alts)]["DP"] == 2 * calls[max(SAMPLE.alts)]["DP"]
    assert cpgs[["start", "mod", "unmod"]].equals(plain_cpgs[["start", "mod", "unmod"]])
    haplotypes = fragments.groupby(fragments.name.str.split(".").str[0]).haplotype
    assert set(haplotypes.nunique()) == {1}
    assert (fragments.haplotype.astype(str) == "1").sum() >= (plain_fragments.haplotype.astype(str) == "1").sum() > 20


def test_damage_to_one_strand_is_no_allele(tmp_path):
    at = SAMPLE.bases.index("G", 2_000)
    reads = SAMPLE.reads(
        misread=lambda molecule, strand, _, bases: edited(bases, at, "T") if molecule % 4 == strand else bases
    )
    shown = []
    for name, more in ("plain", ()), ("duplex", ("--umi", "name")):
        (folder := tmp_path / name).mkdir()
        bam, fasta = aligned(folder, reads, *more)
        assert tapwood("call", bam, "-r", fasta, "--all", "--variants-only", "-o", folder / "a.vcf") == 0
        record = records_of(folder / "a.vcf").get(at)
        shown.append(record.samples[0]["AD"][1] if record else 0)
    assert shown[0] > 10
    assert shown[1] == 0


def test_the_strands_count_once_in_a_test_of_allele_specific_methylation(tmp_path):
    sample = Duplex()
    sample.molecules = [(start, size, own, bool(own)) for start, size, own, _ in sample.molecules]
    counts = []
    for more in (), ("--umi", "name"):
        bam, fasta = aligned(tmp_path, sample.reads(), *more)
        assert tapwood("call", bam, "-r", fasta, "--asm", tmp_path / "asm.bed") == 0
        counts.append(pd.read_csv(tmp_path / "asm.bed", sep="\t").filter(like="fragments").to_numpy().sum())
    assert counts[1] == pytest.approx(counts[0] / 2, rel=0.15)


def test_copies_confirm_or_outvote_the_bases_of_the_read_that_is_kept(tmp_path):
    at = SAMPLE.bases.index("A", 2_000)
    reads = SAMPLE.reads(3, lambda _, __, copy, bases: bases if copy else edited(bases, at, "C"))
    with pysam.AlignmentFile(aligned(tmp_path, reads, "--umi", "name")[0]) as file:
        over = [read for read in file.fetch("chr1", at, at + 1) if read.cigarstring == "100M"]
    kept = [read for read in over if not read.is_duplicate]
    assert len(over) >= 2.5 * len(kept) > 100
    assert {
        (read.query_sequence[at - read.reference_start], read.query_qualities[at - read.reference_start])
        for read in kept
    } <= {("C", 2), ("A", 30)}
    assert {read.query_qualities[(at + 50 - read.reference_start) % 100] for read in kept} == {45}
    assert {quality for read in over if read.is_duplicate for quality in read.query_qualities} == {30}


@pytest.mark.parametrize("changed", ["CG", "C"])
def test_a_consensus_of_both_strands_from_elsewhere_is_refused(tmp_path, capsys, changed):
    blanks = {"CG": SAMPLE.bases.replace("CG", "NN"), "C": SAMPLE.bases.translate(str.maketrans("CG", "NN"))}[changed]
    reads = [
        dataclasses.replace(
            read, bases=(blanks if int(read.name.split(".")[0]) % 4 else SAMPLE.bases)[read.start :][:100]
        )
        for read in SAMPLE.reads()
        if read.flag in (99, 147)
    ]
    contigs = {"chr1": SAMPLE.bases}
    bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    assert tapwood("call", bam, "-r", fasta, "-o", tmp_path / "a.vcf") == 1
    assert "as in a duplex consensus, which has lost its methylation" in capsys.readouterr().err


def test_real_duplex_reads_give_their_two_stranded_molecules(real_data, tmp_path, capsys):
    folder = real_data / "duplex-tp53"
    words = "-r", folder / "ref.fa.gz", "--index", tmp_path, "--umi", "10M1S+T 10M1S+T", "-o", tmp_path / "a.bam"
    assert tapwood("align", *sorted(folder.glob("*.fastq.gz")), *words) == 0
    sides = {}
    with pysam.AlignmentFile(tmp_path / "a.bam") as file:
        for read in file:
            if read.is_read1 and read.is_proper_pair:
                sides.setdefault(tuple(sorted(read.get_tag("RX").split("-"))), set()).add(read.is_reverse)
    found = int(capsys.readouterr().err.partition(" molecules were read on both")[0].split()[-1])
    assert found == pytest.approx(sum(len(each) == 2 for each in sides.values()), rel=0.05)
    assert found > 350
