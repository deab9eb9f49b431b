"""The gVCF and the cohort's VCF, held to each sample's own VCF and to pysam's pileup."""

import collections
import subprocess

import numpy as np
import pysam
import pytest
from builders import lines_of, molecules, random_bases, tapwood, write_bam, write_fasta
from libraries import rows_of

from tapwood.cohort import joint_vcf
from tapwood.cohort.gvcf_lines import GvcfText
from tapwood.genome.reference import Reference
from tapwood.output.header import cohort_header
from tapwood.pipeline.jobs import cohort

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


def merge(gvcfs, fasta, folder, shards=1, unfinished=None):
    parts = [folder / f"{shard}.vcf.gz" for shard in range(shards)]
    for shard, part in enumerate(parts):
        cohort.cohort_shard(list(gvcfs.values()), list(gvcfs), unfinished or {}, fasta, shard, shards, part)
    cohort.cohort_vcf(parts, folder / "cohort.vcf.gz", folder / "cohort.vcf.gz.tbi")
    return folder / "cohort.vcf.gz"


def test_blocks_and_the_vcfs_variants_tile_the_regions(demo, gvcfs):
    gvcf = gvcfs["control"]
    variants = [row for row in rows_of(gvcf) if row[4] != "<*>"]
    assert variants == rows_of(gvcf.with_name("control.vcf"))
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


def trimmed(ref, alt):
    while len(ref) > 1 < len(alt) and ref[-1] == alt[-1]:
        ref, alt = ref[:-1], alt[:-1]
    return ref, alt


def carried(vcf, sample):
    """Each ALT of the sample's genotypes, with all that is said of it."""
    with pysam.VariantFile(vcf) as file:
        return collections.Counter(
            (
                record.chrom,
                record.pos,
                *trimmed(record.ref, allele),
                copy * own.phased,
                own["GQ"],
                own["DP"],
                own.get("PS"),
            )
            for record in file
            for own in [record.samples[sample]]
            for copy, allele in enumerate(own.alleles)
            if allele not in (None, record.ref, "*")
        )


@pytest.mark.slow
def test_each_sample_keeps_its_own_genotypes_and_is_reference_elsewhere(demo, gvcfs, tmp_path, monkeypatch):
    merged = merge(gvcfs, demo / "reference.fa", tmp_path)
    for name, gvcf in gvcfs.items():
        assert carried(merged, name) == carried(gvcf.with_name(f"{name}.vcf"), 0)
    with pysam.VariantFile(merged) as file:
        records = list(file)
    calls = [own for record in records for own in record.samples.values()]
    assert sum(own["GT"] == (0, 0) and own["DP"] > 0 for own in calls) > 0.45 * len(calls) > 300
    assert sum(None in own["GT"] for own in calls) < 0.01 * len(calls)
    assert all(sum(record.info["AC"]) > 0 and record.id is None for record in records)

    whole = lines_of(merged)
    monkeypatch.setattr(joint_vcf, "_SPAN", 7_001)
    monkeypatch.setattr(joint_vcf, "_FILES_AT_ONCE", 1)
    assert lines_of(merge(gvcfs, demo / "reference.fa", tmp_path, shards=5)) == whole


def test_a_worked_example(tmp_path):
    fasta, block = write_fasta(tmp_path / "r.fa", {"c": "AACGTTACGA"}), "<*> . . END={} GT:GQ:DP:MIN_DP {}".format
    variant = "50 PASS . GT:GQ:PL:DP {}:40:.:25".format
    lines = {
        "deleted": [
            f"1 A {block(1, '0/0:30:20:18')}",
            f"2 ACG A {variant('0/1')}",
            f"3 C T,* {variant('1/2')}",
            f"5 T {block(10, '0/0:31:21:11')}",
        ],
        "it's": [
            f"1 A {block(1, './.:0:0:0')}",
            f"2 A G {variant('1/1')}",
            f"3 C {block(3, '0/0:9:3:3')}",
            f"4 G C {variant('0|1')}",
            f"5 T {block(7, './.:0:0:0')}",
            f"8 C CTT {variant('1/1')}",
        ],
        "haploid": [f"1 A {block(5, '0:60:14:12')}", f"6 T A {variant('1')}", "7 ACGA A . Tangled . GT:DP ./.:20"],
    }
    gvcfs = {}
    for number, (name, own) in enumerate(lines.items()):
        rows = ["\t".join(["c", at, ".", *rest]) for at, *rest in map(str.split, own)]
        header = cohort_header(Reference(fasta), name, {})
        (tmp_path / f"{number}.g.vcf").write_text(header + "\n".join(rows) + "\n")
        gvcfs[name] = pysam.tabix_index(str(tmp_path / f"{number}.g.vcf"), preset="vcf")
    merged = merge(gvcfs, fasta, tmp_path, shards=2, unfinished={"x": "it\nbroke"})
    query = ["bcftools", "query", "-f", r"%POS %REF %ALT[ %GT:%GQ:%DP]\n", merged]
    assert sorted(subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()) == [
        "2 A G 0/0:40:25 1/1:40:25 0:60:14",
        "2 ACG A 0/1:40:25 0/0:40:25 0:60:14",
        "3 C T,* 1/2:40:25 0/0:9:3 0:60:14",
        "4 G C 0/.:40:25 0|1:40:25 0:60:14",
        "6 T A 0/0:31:21 ./.:0:0 1:40:25",
        "8 C CTT 0/0:31:21 1/1:40:25 ./.:0:0",
    ]
    with pysam.VariantFile(merged) as file:
        assert list(file.header.samples) == list(lines)
        assert "##tapwoodUnfinished=left out: x (it%0Abroke)\n" in str(file.header)


@pytest.mark.parametrize("end", ["", "\tGT:GQ:DP:MIN_DP", "\tGT\t0/0", "\tGT:GQ:DP:MIN_DP\t0/0:9:9:9\t0/0:9:9:9"])
def test_a_line_that_was_cut_or_added_to_is_refused(end):
    start = "chr1\t1\t.\tA\t<*>\t.\t.\tEND=9"
    whole = f"{start}\tGT:GQ:DP:MIN_DP\t0/0:9:9:9\n"
    assert not len(GvcfText("chr1", 0, whole.encode()).new_sites(np.zeros(0, int)).positions)
    with pytest.raises(ValueError, match="a line lacks"):
        GvcfText("chr1", 0, f"{whole}{start}{end}\n".encode())
