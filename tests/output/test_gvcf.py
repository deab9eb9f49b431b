"""The gVCF, held to the sample's VCF and to the reads' depths."""

import subprocess

import numpy as np
import pysam
import pytest
from builders import lines_of, molecules, random_bases, tapwood, write_bam, write_fasta
from libraries import BISULFITE, TAPS, Library, rows_of

from tapwood.genome.reference import Reference

REGIONS = {"demo1": [(0, 9000), (20_000, 20_001), (30_000, 70_000)], "demo3": [(500, 60_000)]}


def call(demo, name, folder, *options):
    regions = " ".join(f"{contig}:{start + 1}-{end}" for contig, spans in REGIONS.items() for start, end in spans)
    outputs = "-o", folder / f"{name}.vcf", "--gvcf", folder / f"{name}.g.vcf.gz", "--variants-only"
    assert tapwood("call", demo / f"{name}.bam", "-r", demo / "reference.fa", "-l", regions, *outputs, *options) == 0
    return folder / f"{name}.g.vcf.gz"


@pytest.fixture(scope="module")
def gvcfs(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gvcfs")
    return {"control": call(demo, "control", folder, "--phase"), "patient": call(demo, "patient", folder)}


def test_blocks_and_the_vcfs_variants_tile_the_regions(demo, gvcfs):
    gvcf = gvcfs["control"]
    trimming = [
        "bcftools",
        "view",
        "--trim-alt-alleles",
        "--no-update",
        "-e",
        "ALT[0]='<*>'",
        "-o",
        gvcf.with_name("trimmed.vcf"),
        gvcf,
    ]
    subprocess.run(trimming, check=True)
    subprocess.run(["bcftools", "view", "-o", gvcf.with_name("plain.vcf"), gvcf.with_name("control.vcf")], check=True)
    passing = [
        [row for row in rows_of(gvcf.with_name(name)) if row[6] == "PASS"] for name in ("trimmed.vcf", "plain.vcf")
    ]
    assert passing[0] == passing[1]
    lengths = Reference(demo / "reference.fa").lengths
    blocks, spanned, wanted = ({name: np.zeros(size, int) for name, size in lengths.items()} for _ in range(3))
    with pysam.VariantFile(gvcf) as file, pysam.FastaFile(demo / "reference.fa") as fasta:
        for record in file:
            (blocks if record.alts == ("<*>",) else spanned)[record.chrom][record.start : record.stop] += 1
            assert fasta.fetch(record.chrom, record.start, record.start + len(record.ref)) == record.ref
    for contig in lengths:
        for start, end in REGIONS.get(contig, []):
            wanted[contig][start:end] = 1
        assert np.array_equal(blocks[contig], wanted[contig] * (spanned[contig] == 0))


def test_the_gvcf_does_not_depend_on_windows_or_threads(demo, gvcfs, tmp_path, windows_of_a_tile):
    assert lines_of(call(demo, "patient", tmp_path, "-@", 1)) == lines_of(gvcfs["patient"])


def test_blocks_have_the_depth_of_the_reads_and_bcftools_expands_them(tmp_path):
    bases = random_bases(600, 2)
    contigs = {"empty": bases, "chr1": bases, "chrM": bases}
    reads = molecules(bases, 12, 0.7, centre=200) + molecules(bases, 3, centre=400, contig="chrM")
    bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads), write_fasta(tmp_path / "a.fa", contigs)
    assert tapwood("call", bam, "-r", fasta, "--gvcf", tmp_path / "a.g.vcf.gz", "--haploid", "chrM") == 0
    depths = {name: np.zeros(600, int) for name in contigs}
    for read in reads:
        depths[read.contig][read.start : read.start + 100] += 1
    with pysam.VariantFile(tmp_path / "a.g.vcf.gz") as file:
        for record in file:
            own, block = depths[record.chrom][record.start : record.stop], record.samples[0]
            assert (block["MIN_DP"], block["DP"]) == (own.min(), int(own.mean() + 0.5))
            assert block["GT"] == (0 if own.any() else None,) * (1 if record.chrom == "chrM" else 2)
            assert own.all() or not own.any()
    command = ["bcftools", "convert", "--gvcf2vcf", "-f", fasta, "-o", tmp_path / "all.vcf", tmp_path / "a.g.vcf.gz"]
    subprocess.run(command, check=True)
    expected = [[name, str(at + 1), ".", base] for name in contigs for at, base in enumerate(bases)]
    assert [row[:4] for row in rows_of(tmp_path / "all.vcf")] == expected


def test_every_record_has_another_allele_and_likelihoods_that_agree_with_its_genotype(gvcfs):
    with pysam.VariantFile(gvcfs["patient"]) as file:
        records = [(record, record.samples[0]) for record in file]
    assert all(record.alts[-1] == "<*>" for record, _ in records)
    blocks = [own["PL"] == (0, own["GQ"], max(own["PL"])) for record, own in records if len(record.alts) == 1]
    assert all(blocks)
    variants = [(len(record.alleles), own) for record, own in records if list(record.filter) == ["PASS"]]
    assert min(len(blocks), len(variants)) > 100
    for alleles, own in variants:
        assert (len(own["AD"]), own["AD"][-1], len(own["ML"])) == (alleles, 0, alleles - 1)
        assert len(own["PL"]) == alleles * (alleles + 1) // 2
        assert min(own["PL"][-alleles:]) > min(own["PL"][:-alleles]) == 0


@pytest.mark.parametrize("chemistry", [TAPS, BISULFITE])
def test_shallow_reads_give_few_blocks(tmp_path, chemistry):
    library = Library(spacing=1_000, chemistry=chemistry)
    bam, fasta = library.write(tmp_path, library.reads(depth=10))
    assert tapwood("call", bam, "-r", fasta, "--gvcf", tmp_path / "a.g.vcf") == 0
    assert len(rows_of(tmp_path / "a.g.vcf")) < 0.059 * len(library.bases)
