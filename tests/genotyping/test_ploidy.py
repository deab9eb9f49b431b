import pytest
from builders import edited, molecules, random_bases, write_bam, write_fasta
from input_files import called, write_sparse_fasta

from tapwood.genome.reference import Reference
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.genotyping.settings import CallSettings

# The lengths of X and Y, and what lies between X's pseudo-autosomal regions.
GRCH37 = 155_270_560, 59_373_566, [2_699_520, 154_931_043]
GRCH38 = 156_040_895, 57_227_415, [2_781_479, 155_701_382]
T2T = 154_259_566, 62_460_029, [2_394_410, 153_925_834]


def male(folder, lengths):
    return haploid_regions(Reference(write_sparse_fasta(folder / "a.fa", lengths, "ACGT")), CallSettings(sex="male"))


@pytest.mark.parametrize(
    ("x", "y", "build"),
    [
        ("NC_000023.10", "NC_000024.9", GRCH37),
        ("CM000685.1", "CM000686.1", GRCH37),
        ("gi|224589822|ref|NC_000023.10|", "gi|224589823|ref|NC_000024.9|", GRCH37),
        ("NC_000023.11", "NC_000024.10", GRCH38),
        ("CM000685.2", "CM000686.2", GRCH38),
        ("23", "24", GRCH38),
        ("NC_060947.1", "NC_060948.1", T2T),
        ("CP068255.2", "CP086569.2", T2T),
    ],
)
def test_a_human_x_and_y_are_haploid_under_any_name(tmp_path, caplog, x, y, build):
    x_length, y_length, between = build
    haploid = male(tmp_path, {"NC_000022.11": 1000, x: x_length, y: y_length})
    assert list(haploid) == [x, y]
    assert between in haploid[x].tolist()
    assert haploid[y].tolist() == [[0, y_length]]
    assert caplog.text == ""


def test_an_accession_gives_the_pseudo_autosomal_region_of_an_x_that_is_cut_short(tmp_path):
    assert male(tmp_path, {"NC_000023.11": 3_000_000})["NC_000023.11"].tolist() == [[0, 10_000], [2_781_479, 3_000_000]]


@pytest.mark.parametrize(("x", "y"), [("NC_000086.8", "NC_000087.8"), ("ChrX", "ChrY"), ("x", "y")])
def test_all_of_another_x_is_haploid_with_a_warning(tmp_path, caplog, x, y):
    haploid = male(tmp_path, {x: 100, y: 50, "chrX_random": 10})
    assert {contig: haploid[contig].tolist() for contig in haploid} == {x: [[0, 100]], y: [[0, 50]]}
    assert "no pseudo-autosomal regions are known" in caplog.text


@pytest.mark.parametrize(("contig", "genotype", "warnings"), [("NC_000023.11", "1", 0), ("scaffold_7", "1/1", 1)])
def test_a_male_is_called_haploid_or_else_warned_of(tmp_path, capfd, contig, genotype, warnings):
    contigs = {contig: edited(random_bases(200, without_cpg=True), 99, "ATA")}
    bam = write_bam(tmp_path / "a.bam", contigs, molecules(edited(contigs[contig], 100, "A"), 10, contig=contig))
    (record,), _ = called(tmp_path, [bam], write_fasta(tmp_path / "a.fa", contigs), "--sex", "male")
    assert record.split()[-1].split(":")[0] == genotype
    assert capfd.readouterr().err.count(f"no contig ({contig}) is known as X") == warnings
