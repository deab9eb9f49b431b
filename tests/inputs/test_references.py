"""References and regions, from reads to calls."""

import gzip
import shutil

import pysam
import pytest
from builders import Read, edited, molecules, random_bases, write_bam, write_fasta
from input_files import called, refusal, write_cram

from tapwood.hts.index import TILE

BASES = edited(random_bases(200, without_cpg=True), 99, "ACGA")


def reads_on(contigs):
    return [read for name in contigs for read in molecules(BASES, 2, methylated=0.5, contig=name)]


def contigs_of(sample):
    with pysam.FastaFile(str(sample.fasta)) as file:
        return {name: file.fetch(name) for name in file.references}


@pytest.mark.parametrize("cram", [False, True])
def test_a_bgzipped_reference_without_an_index_gives_the_same_calls_and_is_left_alone(sample, tmp_path, cram):
    reads, folder = sample.bam, tmp_path / "read only"
    if cram:
        reads = write_cram(shutil.copy(sample.bam, tmp_path / "a.bam"), sample.fasta)
    folder.mkdir()
    pysam.tabix_compress(str(sample.fasta), str(folder / "ref.fa.gz"))
    folder.chmod(0o555)
    assert called(tmp_path, [reads], folder / "ref.fa.gz") == sample.calls
    assert [path.name for path in folder.iterdir()] == ["ref.fa.gz"]


def test_an_iupac_code_is_called_as_an_n_is(sample, tmp_path):
    contigs, found = contigs_of(sample), []
    variant = next(int(line.split()[1]) - 1 for line in sample.calls[0] if line.split()[4] != ".")
    for code in "RN":
        fasta = write_fasta(tmp_path / f"{code}.fa", contigs | {"demo1": edited(contigs["demo1"], variant, code)})
        found.append(called(tmp_path, [sample.bam], fasta))
    assert found[0] == found[1]
    assert not any(line.startswith(f"demo1\t{variant + 1}\t") for line in found[0][0])


def test_contigs_in_another_order_are_matched_by_name_and_written_in_the_references(sample, tmp_path):
    fasta = write_fasta(tmp_path / "a.fa", dict(reversed(contigs_of(sample).items())))
    for found, expected in zip(called(tmp_path, [sample.bam], fasta), sample.calls, strict=True):
        assert found == sorted(expected, key=lambda line: line.split()[0], reverse=True)


def test_3366_contigs_with_stars_and_colons_are_called_and_indexed(tmp_path):
    contigs = {f"HLA-A*01:{number}" if number % 2 else f"c{number}:1-5": BASES for number in range(3366)}
    covered = list(contigs)[::153]
    bam, fasta = write_bam(tmp_path / "a.bam", contigs, reads_on(covered)), write_fasta(tmp_path / "a.fa", contigs)
    _, rows = called(tmp_path, [bam], fasta)
    assert [row.split()[:5] for row in rows[::2]] == [[name, "100", "101", ".", "0.5"] for name in covered]
    with pysam.VariantFile(tmp_path / "calls.vcf.gz") as file:
        assert [record.pos for record in file.fetch(covered[1])] == [101, 102]
    assert called(tmp_path, [bam], fasta, "-l", covered[0], "-l", f"{covered[1]}:90-110")[1] == rows[:4]


@pytest.mark.parametrize(("covered", "warnings"), [(["chr1"], 0), (["chr1", "x", "y"], 1)])
def test_contigs_that_the_reference_lacks_get_one_warning_if_they_hold_reads(tmp_path, capfd, covered, warnings):
    bam = write_bam(tmp_path / "a.bam", dict.fromkeys(["x", "chr1", "y"], BASES), reads_on(covered))
    _, rows = called(tmp_path, [bam], write_fasta(tmp_path / "a.fa", {"chr1": BASES}))
    assert [row.split()[0] for row in rows] == ["chr1", "chr1"]
    assert capfd.readouterr().err.count("skipping the reads") == warnings


@pytest.mark.parametrize(
    ("header", "covered", "shown"),
    [(["x", "chr1"], ["x"], "(x)"), (["1", "lambda"], ["1", "lambda"], "(1)")],
    ids=["all reads on unknown contigs", "another style beside a shared control"],
)
def test_reads_of_another_reference_are_refused_with_the_names_of_both(tmp_path, capfd, header, covered, shown):
    bam = write_bam(tmp_path / "a.bam", dict.fromkeys(header, BASES), reads_on(covered))
    line = refusal(tmp_path, [bam], write_fasta(tmp_path / "a.fa", {"chr1": BASES, "lambda": BASES}), capfd)
    assert shown in line
    assert "(chr1, lambda)" in line


def test_a_cpg_across_the_edge_of_two_windows_has_each_row_once(tmp_path):
    edge = 64 * TILE  # where a window ends, however little it holds
    bases = edited("A" * (edge + 200), edge - 1, "CG")
    starts = [*range(0, edge, TILE), edge - 50]
    reads = [Read(f"{flag} {start}", flag, start, bases[start : start + 100]) for start in starts for flag in (0, 16)]
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    vcf, bed = called(tmp_path, [bam], fasta)
    assert [int(line.split()[1]) for line in vcf] == [int(line.split()[2]) for line in bed] == [edge, edge + 1]


def test_an_untidy_gzipped_bed_gives_the_records_of_a_whole_run(sample, tmp_path):
    rows = ["track name=panel", "demo2\t0\t9000", "demo1\t16384\t30000", "demo1\t0\t16384", "demo1\t15000\t17000"]
    (tmp_path / "a.bed.gz").write_bytes(gzip.compress("\r\n".join(rows).encode()))
    assert called(tmp_path, [sample.bam], sample.fasta, "-l", f"@{tmp_path}/a.bed.gz") == sample.calls
