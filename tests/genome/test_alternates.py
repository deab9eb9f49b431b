"""Which contigs repeat the primary assembly, in the references that people download."""

from pathlib import Path

import pysam
import pytest
from builders import random_bases

from tapwood.genome.alternates import alternate_contigs
from tapwood.genome.reference import Reference


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fasta(*titles, length=20):
    Path("ref.fa").write_text("".join(f">{title}\n{random_bases(length)}\n" for title in titles))
    return Path("ref.fa")


def test_the_usual_names_tell_alternates_from_decoys_scaffolds_and_chromosomes():
    alternates = {
        *("chr6_GL000250v2_alt", "chr1_KN196472v1_fix", "chr6_cox_hap2", "HLA-A*01:01:01:01", "HSCHR6_MHC_COX"),
        *("CHR_HSCHR1_1_CTG3", "HG1287_PATCH", "CHR_MG132_PATCH", "HG151_NOVEL_TEST", "CHR_ALT_CTG1_1_1"),
    }
    others = [
        *("chr1", "chrM", "chrEBV", "hs37d5", "chrUn_KN707606v1_decoy", "chr1_KI270706v1_random", "chrUn_KI270302v1"),
        *("GL000192.1", "HSCHR1_RANDOM_CTG5", "HSCHR1_CTG1_UNLOCALIZED", "CHR_1", "CHR_XII", "chr1_hap1", "pUC19"),
    ]
    assert alternate_contigs(Reference(fasta(*others, *alternates))) == alternates


@pytest.mark.parametrize("name", ["ref.fa.alt", "ref.fa.64.alt", "ref.alt"])
def test_an_alt_file_adds_its_placed_contigs_even_through_a_link(name):
    Path("indexes").mkdir()
    Path("indexes/linked.fa").symlink_to(fasta("chr1", "other", "bare", "sink", "chr1_KN196472v1_fix").absolute())
    Path(name).write_text("@SQ\tSN:chr1\tLN:20\nother\t16\tchr1\t1\t60\t20M\nsink\t4\t*\t0\n\nbare\nabsent\t0\tchr1\n")
    assert alternate_contigs(Reference(Path("indexes/linked.fa"))) == {"other", "bare", "chr1_KN196472v1_fix"}


@pytest.mark.parametrize("bgzipped", [False, True])
def test_the_titles_tell_what_accessions_are(bgzipped):
    path = fasta(
        "KI270762.1 HSCHR1_1_CTG3",
        "NC_000001.11 Homo sapiens chromosome 1, GRCh38.p14 Primary Assembly",
        "NT_187515.1 Homo sapiens chromosome 1 genomic scaffold, GRCh38.p14 alternate locus group ALT_REF_LOCI_1",
        "KI270706.1 HSCHR1_CTG1_UNLOCALIZED",
        "NW_009646194.1 Homo sapiens chromosome 1 genomic patch of type FIX, GRCh38.p14 PATCHES HG986_PATCH",
        length=50_000,
    )
    if bgzipped:
        pysam.tabix_compress(str(path), str(path := Path("ref.fa.gz")))
    assert alternate_contigs(Reference(path)) == {"KI270762.1", "NT_187515.1", "NW_009646194.1"}


def test_a_panel_of_hla_alleles_alone_has_no_alternates():
    assert alternate_contigs(Reference(fasta("HLA-A*01:01", "HLA-A*02:01"))) == set()
