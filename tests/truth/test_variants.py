import gzip
import os
import random
import re
import tarfile

import pandas as pd
import pysam
import pytest
from input_files import write_sparse_fasta

from tapwood.evidence.classes import CLASS_NAMES
from tapwood.genome.bases import LETTERS
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth import variant_lines
from tapwood.truth.variants import read_variants

LENGTH = 400_000


def called(path, reference, regions=None):
    def ref(row):
        return LETTERS[reference.fetch(list(reference.lengths)[row.contig], row.position, row.position + 1)[0]]

    snvs = read_variants(path, reference, regions).snvs
    return [
        f"{row.position + 1} {ref(row)}>{LETTERS[row.alt]} {row.copies}/{row.ploidy}"
        for row in snvs[snvs.copies > 0].itertuples()
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(["3 C T 0/1", "5 T A 1|1"], ["3 C>T 1/2", "5 T>A 2/2"], id="plain"),
        pytest.param(["5 T A 1|0", "3 c t 0/1 ."], ["3 C>T 1/2", "5 T>A 1/2"], id="unsorted, lower case, no filter"),
        pytest.param(["3 C T,A 1/2"], ["3 C>A 1/2", "3 C>T 1/2"], id="multi-allelic"),
        pytest.param(["3 C T,A 0/2"], ["3 C>A 1/2"], id="an ALT outside the genotype"),
        pytest.param(["3 CGT TGA 1/1"], ["3 C>T 2/2", "5 T>A 2/2"], id="MNP"),
        pytest.param(["3 CG TG,TA 1/2"], ["3 C>T 2/2", "4 G>A 1/2"], id="two ALTs that share a base"),
        pytest.param(["14 ATT A,GTT 1/2"], ["14 A>G 1/2"], id="padded SNV in an indel record"),
        pytest.param(["15 T *,C 1/2"], ["15 T>C 1/2"], id="star"),
        pytest.param(["3 C T,<NON_REF> 0/1", "5 T <DEL> 0/1", "7 A A]chr2:5] 0/1"], ["3 C>T 1/2"], id="symbolic"),
        pytest.param(["3 CGTTA <DEL> 0/1"], [], id="symbolic, as long as REF"),
        pytest.param(["3 C T 1|0", "3 C T 0|1"], ["3 C>T 2/2"], id="one homozygote in two records"),
        pytest.param(["3 C T 1/.", "3 C A ./1"], ["3 C>A 1/2", "3 C>T 1/2"], id="half-missing"),
        pytest.param(["3 C T 0/1", "3 C T 0/1"], ["3 C>T 1/2"], id="a repeated record"),
        pytest.param(["3 C T 1", "5 T A 0"], ["3 C>T 1/1"], id="haploid"),
        pytest.param(["3 C T 0/1 low", "4 G A 0/0", "5 T A ./.", "6 T . 0/0", "7 A N 1/1"], [], id="not calls"),
        pytest.param(["chrUn:3 G T 0/1", "3 C T 0/1"], ["3 C>T 1/2"], id="a contig that the reference lacks"),
        pytest.param([], [], id="empty"),
    ],
)
def test_records_become_snv_alleles(rows, expected, write_vcf, reference):
    assert called(write_vcf(*rows), reference) == expected


@pytest.mark.parametrize("chunk", [1, 50, 10_000])
def test_rows_without_an_alt_are_dropped_before_parsing_wherever_a_chunk_ends(chunk, write_vcf, reference, monkeypatch):
    monkeypatch.setattr(variant_lines, "CHUNK_BYTES", chunk)
    path = write_vcf("3 C . 0/0", "4 G A 0/1", "5 T .T 0/1", "20 C . 0/0", "21 G . 0/0", "22 G C 1/1", "40 G . 0/0")
    lines = b"".join(variant_lines.variant_lines(path)).splitlines()
    assert [int(line.split()[1]) for line in lines] == [4, 5, 22]
    assert called(path, reference) == ["4 G>A 1/2", "22 G>C 2/2"]


def test_alleles_get_the_class_of_their_forest(write_vcf, reference):
    path = write_vcf("1 A G 0/1", "3 C T,A 1/2", "4 G A 0/1", "7 A C 0/1", "10 A G 0/1", "40 G A 0/1")
    classes = [CLASS_NAMES[code] for code in read_variants(path, reference).snvs.allele_class]
    assert classes == ["other", "other", "cpg", "cpg", "denovo", "denovo", "other"]


def test_each_alt_keeps_its_own_probability(write_vcf, reference):
    path = write_vcf("3 C T,A 0/1:0.9,0.2", "4 G A 0/0:0.1 low", "5 T A,C 0/2:.,0.7", "6 T A 0/1")
    snvs = read_variants(path, reference).snvs
    assert snvs.probability.fillna(-1).tolist() == [0.2, 0.9, 0.1, -1, 0.7, -1]
    assert snvs.copies.tolist() == [0, 1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(["14 AT A 0/1"], [(14, -1, 1)], id="normal"),
        pytest.param(["17 TTAC TAC 1/1"], [(14, -1, 2)], id="shifted and padded"),
        pytest.param(["14 ATT A,ATTT,* 1/2"], [(14, -2, 1), (14, 1, 1)], id="two at a site"),
        pytest.param(["14 AT A 1|0", "17 TT T 0|1"], [(14, -1, 2)], id="one homozygote in two places"),
        pytest.param(["14 A ATGCA 0/1"], [(7, 4, 1)], id="a turned unit"),
        pytest.param(["2 AC C 0/1"], [(0, -1, 1)], id="at the contig's start"),
        pytest.param(["19 ACGGATC AGGGTC 0/1"], [(19, -1, 1), (23, 0, 1)], id="complex"),
        pytest.param(["26 CAGTCAGGC CGTCAGGAC 0/1"], [(26, -1, 1), (33, 1, 1)], id="as long as REF, but no MNP"),
    ],
)
def test_indels_are_split_out_and_left_aligned(rows, expected, write_vcf, reference):
    """Each expected allele is its POS, the bases that it adds, and its copies."""
    alleles = read_variants(write_vcf(*rows), reference).alleles
    change = alleles.length.where(alleles.alt >= 0, -alleles.length)
    assert list(zip(alleles.position + 1, change, alleles.copies, strict=True)) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [("1/1\n", "1/1\n\n  \n\t\t\n"), ("0/1\n", "0/1\n\n "), ("\n", " \n"), ("\n", " \r\n"), ("PASS", "pass")],
)
def test_what_an_editor_leaves_changes_nothing(old, new, write_vcf, reference):
    path = write_vcf("1 A T 1/1", "3 C T 0/1")
    path.write_bytes(path.read_text().replace(old, new).encode())
    assert read_variants(path, reference).snvs.copies.tolist() == [2, 1]


def test_a_header_in_another_encoding_is_refused(write_vcf, reference):
    path = write_vcf("1 A T 1/1")
    path.write_text(path.read_text().replace("Genotype", "Génotype").replace("sample", "Zoë"), "cp1252")
    with pytest.raises(TapwoodError, match="not UTF-8"):
        read_variants(path, reference)


def test_records_on_unknown_contigs_are_left_out_with_a_warning(write_vcf, reference, caplog):
    assert len(read_variants(write_vcf("1 A T 1/1", "Chr2:3 C T 0/1"), reference).snvs) == 1
    assert "skipping the records on 1 contig(s)" in caplog.text


def test_crlf_line_ends_change_nothing(write_vcf, reference):
    path = write_vcf("3 C . 0/0", "4 G A 0/1")
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert called(path, reference) == ["4 G>A 1/2"]


@pytest.mark.parametrize("line", ["chr1", "chr1\t9\t.\tC", "chr1 9 . C T . . . GT 0/1"])
def test_a_line_with_too_few_columns_is_refused(line, write_vcf, reference):
    path = write_vcf("4 G A 0/1")
    path.write_text(f"{path.read_text()}{line}\nchr1\t20\t.\tC\t.\t.\t.\t.\tGT\t0/0\n")
    with pytest.raises(TapwoodError, match="damaged after chr1:4"):
        read_variants(path, reference)


def test_a_file_without_samples_gives_heterozygous_calls_and_a_warning(tmp_path, reference, caplog):
    path = tmp_path / "sites.vcf"
    path.write_text("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\nchr1\t3\t.\tC\tT\t.\t.\t.")
    assert called(path, reference) == ["3 C>T 1/2"]
    assert "without GT" in caplog.text


@pytest.mark.parametrize(
    ("row", "contigs", "message"),
    [
        ("1:3 C T 0/1", None, r"\(1\) are not in the reference .* \(chr1, chr2\)"),
        ("1:3 C T 0/1", {"1": 40, "chr2": 40}, r"\(1\) are not in the reference .* \(chr1, chr2\)"),
        ("3 C T 0/1", {"chr1": 41}, "chr1 has 41 bases, but 40"),
        ("3 G T 0/1", None, "REF is G at chr1:3, but .* has C"),
        ("14 ATG A 0/1", None, "REF is G at chr1:16, but .* has T"),
        ("14 C CT 0/1", None, "REF is C at chr1:14, but .* has A"),
        ("40 GA G 0/1", None, "variant at chr1:41, but chr1 has 40 bases"),
        ("41 G T 0/1", None, "variant at chr1:41, but chr1 has 40 bases"),
        ("3 C T 0/2", None, "GT at chr1:3 names an allele"),
        ("x C T 0/1", None, "damaged"),
        ("chrUn:x C T 0/1", None, "damaged"),
        ("3 C T x", None, "damaged"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(row, contigs, message, write_vcf, reference, capfd):
    with pytest.raises(TapwoodError, match=f"calls.vcf: .*{message}"):
        read_variants(write_vcf(row, contigs=contigs), reference)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("content", [b"", b"chr1\t0\t10\n", b">chr1\nACGT\n", bytes(range(256))])
def test_other_formats_are_refused(content, tmp_path, reference, capfd):
    (tmp_path / "calls.vcf").write_bytes(content)
    with pytest.raises(TapwoodError, match="not a VCF or BCF"):
        read_variants(tmp_path / "calls.vcf", reference)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("cut", [len(":0.5\n"), len("\tGT:ML\t0/1:0.5\n")])
def test_a_cut_last_line_is_refused(cut, write_vcf, reference):
    path = write_vcf("3 C T 0/1:0.5")
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(TapwoodError, match="truncated"):
        read_variants(path, reference)


@pytest.fixture
def long_reference(make_reference):
    return make_reference(**{"HLA-A*01:01": "A" * LENGTH, "chr1": "A" * LENGTH, "empty": "A" * 10})


@pytest.fixture
def long_vcf(write_vcf, long_reference):
    """Several BGZF blocks a contig. One record reaches from one far query into the next."""
    rng = random.Random(1)
    rows = [f"HLA-A*01:01:1 {'A' * 100_000} A 0/1"] + [
        f"{contig}:{position} AA {rng.choice(['CA', 'GT', 'A'])} 0/1"
        for contig in ("HLA-A*01:01", "chr1")
        for position in range(1, LENGTH, 100)
    ]
    return write_vcf(*rows, contigs=long_reference.lengths)


@pytest.fixture(params=["tbi", "csi", "bcf"])
def indexed(request, long_vcf, bcftools):
    path = long_vcf.with_suffix(".bcf" if request.param == "bcf" else ".vcf.gz")
    bcftools("view", "-Ob" if request.param == "bcf" else "-Oz", "-o", path, long_vcf)
    bcftools("index", "--tbi" if request.param == "tbi" else "--csi", path)
    return path


def test_an_index_changes_nothing_in_the_result(indexed, long_vcf, long_reference):
    regions = Regions({"HLA-A*01:01": [(101, 901), (90_000, 91_001)], "chr1": [(7, 5000)], "empty": [(0, 9)]})
    zipped = long_vcf.with_name("plain.vcf.gz")
    zipped.write_bytes(gzip.compress(long_vcf.read_bytes(), 1))
    expected = read_variants(long_vcf, long_reference, regions)
    assert len(expected.snvs) > 50
    for path in (indexed, zipped):
        for table, other in zip(read_variants(path, long_reference, regions), expected, strict=True):
            # Records are numbered as they are read, and the index skips some.
            pd.testing.assert_frame_equal(*(one.drop(columns="record", errors="ignore") for one in (table, other)))


def test_a_corrupt_block_is_an_error_wherever_it_is_read(indexed, long_reference, capfd):
    data, status = bytearray(indexed.read_bytes()), indexed.stat()
    data[-100] ^= 0xFF
    indexed.write_bytes(data)
    os.utime(indexed, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert called(indexed, long_reference, Regions({"HLA-A*01:01": [(0, 1000)]}))  # the index keeps us away from it
    for regions in (None, Regions({"chr1": [(0, LENGTH)]}), Regions({"chr1": [(LENGTH - 200, LENGTH)]})):
        with pytest.raises(TapwoodError, match="truncated or damaged"):
            read_variants(indexed, long_reference, regions)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("cut", [28, 500])
def test_a_cut_compressed_file_is_refused(cut, long_vcf, long_reference):
    bgzipped, zipped = long_vcf.with_name("b.vcf.gz"), long_vcf.with_name("g.vcf.gz")
    pysam.tabix_compress(str(long_vcf), str(bgzipped))
    zipped.write_bytes(gzip.compress(long_vcf.read_bytes(), 1))
    for path in (bgzipped, zipped):
        path.write_bytes(path.read_bytes()[:-cut])
        with pytest.raises(TapwoodError, match="truncated"):
            read_variants(path, long_reference)


def test_a_stale_index_is_not_trusted(write_vcf, reference):
    path = write_vcf("chr2:3 C T 0/1").with_suffix(".vcf.gz")
    pysam.tabix_index(str(path.with_suffix("")), preset="vcf")
    pysam.tabix_compress(str(write_vcf("5 T A 0/1")), str(path), force=True)
    os.utime(f"{path}.tbi", (0, 0))
    assert called(path, reference, Regions({"chr1": [(0, 10)]})) == ["5 T>A 1/2"]


@pytest.mark.slow
def test_the_valid_files_of_the_specification_are_read(real_data, tmp_path):
    with tarfile.open(real_data / "hts-specs-passed.tar.gz") as archive:
        texts = [archive.extractfile(member).read() for member in archive if member.name.endswith(".vcf")]
    assert len(texts) > 70
    for text in texts:
        (tmp_path / "valid.vcf").write_bytes(text)
        rows = [line.split("\t") for line in text.decode().splitlines() if line and not line.startswith("#")]
        lengths = {row[0]: 2_000_000 for row in rows} or {"1": 1}
        lengths |= {name: int(size) for name, size in re.findall(r"contig=<ID=([^,>]+),.*?length=(\d+)", text.decode())}
        masked = write_sparse_fasta(tmp_path / "ref.fa", lengths, "N" * 2_000_000)
        snvs = read_variants(tmp_path / "valid.vcf", Reference(masked)).snvs
        simple = {int(row[1]) - 1 for row in rows if row[3] != row[4] and {row[3], row[4]} <= set("ACGT")}
        assert simple <= set(snvs.position)
