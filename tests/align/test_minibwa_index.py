"""An index beside the reference is used only if it is the primary assembly's, and made for methylation."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import minibwa
import pysam
import pytest
from builders import edited, random_bases, write_fasta
from fastq_lanes import choose, fastq, run

from tapwood.align.aligners import prepare_other
from tapwood.align.settings import MINIBWA, OWN
from tapwood.genome.reference import Reference

CHR1 = random_bases(3001, 1)
CONTIGS = {"chr1": CHR1, "chrM": "NNNNRY" + random_bases(500, 2).lower() + "N" * 50}
BUILT = "index/genome"


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), CONTIGS)


def index_taken(fasta="ref.fa"):
    return prepare_other(MINIBWA, Reference(Path(fasta)), Path(fasta), Path("index"), 1).index_path


@pytest.mark.parametrize(("fasta", "prefix"), [("ref.fa", "ref.fa"), ("ref.fa", "ref"), ("ref.fa.gz", "ref.fa")])
@pytest.mark.slow
def test_an_index_beside_the_reference_is_used_and_nothing_is_built(fasta, prefix):
    pysam.tabix_compress("ref.fa", "ref.fa.gz")
    minibwa.Index.build("ref.fa", prefix, meth=True)
    assert index_taken(fasta) == prefix
    found, _ = run([fastq("a.fq", [("x", CONTIGS["chrM"][100:200].upper())])], aligner=MINIBWA, fasta=fasta)
    assert not list(Path("index").iterdir())
    assert (found["x"][0].reference_name, found["x"][0].reference_start, found["x"][0].get_tag("NM")) == (
        "chrM",
        100,
        0,
    )


def test_two_runs_at_once_build_one_index_and_clear_what_a_killed_one_left(caplog):
    Path("index/.genome.abcdefgh.partial").mkdir(parents=True)
    with caplog.at_level(logging.INFO, "tapwood"), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(index_taken, [str(Reference(Path("ref.fa")).path)] * 2)) == [BUILT] * 2
    assert (caplog.text.count("building the index"), list(Path("index").glob("*.partial"))) == (1, [])


def test_a_built_index_can_be_moved_beside_a_reference_that_is_named_by_a_link():
    write_fasta(Path("ref.fa"), CONTIGS | {"chr1_KI1v1_alt": CHR1[:500]})
    choose(MINIBWA)
    for suffix in (".l2b", ".meth.mbw"):
        shutil.move(BUILT + suffix, "ref.fa" + suffix)
    Path("link.fa").symlink_to("ref.fa")
    assert index_taken("link.fa") == str(Path("ref.fa").resolve())


@pytest.mark.parametrize(
    "contigs",
    [
        CONTIGS | {"chr1": edited(CHR1, 1234, "A" if CHR1[1234] == "T" else "T")},
        CONTIGS | {"chr1": edited(CHR1, 1234, "N" * 100)},
        CONTIGS | {"lambda": random_bases(300, 3)},
    ],
    ids=["one base", "masked", "spike-in"],
)
def test_an_index_of_another_reference_is_passed_over(contigs, caplog):
    minibwa.Index.build("ref.fa", "ref.fa", meth=True)
    write_fasta(Path("ref.fa"), contigs)
    assert index_taken() == BUILT
    assert "ref.fa.meth.mbw: this index was made of another reference" in caplog.text


def test_an_ordinary_index_is_not_used_nor_a_stale_methylation_index_beside_it():
    minibwa.Index.build("ref.fa", "ref.fa")
    assert index_taken() == BUILT
    minibwa.Index.build("ref.fa", "ref.fa", meth=True)
    write_fasta(Path("ref.fa"), CONTIGS | {"chr1": edited(CHR1, 1000, "A" * 50)})
    minibwa.Index.build("ref.fa", "ref.fa")
    assert index_taken() == BUILT


@pytest.mark.parametrize("suffix", [".l2b", ".meth.mbw"])
@pytest.mark.parametrize("end", [0, 70, -200])
def test_a_truncated_index_is_passed_over(suffix, end, caplog):
    minibwa.Index.build("ref.fa", "ref", meth=True)
    Path(f"ref{suffix}").write_bytes(Path(f"ref{suffix}").read_bytes()[:end])
    assert index_taken() == BUILT
    assert "this index is truncated" in caplog.text


@pytest.mark.parametrize(("aligner", "is_indexed"), [(OWN, False), (MINIBWA, False), (MINIBWA, True)])
def test_alternates_take_no_reads_from_their_chromosome_and_a_decoy_keeps_its_own(aligner, is_indexed):
    decoy = edited(CHR1[2000:2300], 50, "TTTTTTTT")
    others = {"listed": CHR1[:600], "HLA-A*01:01": CHR1[1000:1600], "chrUn_1_decoy": decoy}
    write_fasta(Path("ref.fa"), CONTIGS | others)
    Path("ref.fa.alt").write_text("listed\t0\tchr1\t1\t60\t600M\nchrUn_1_decoy\t4\t*\t0\t0\t*\n")
    if is_indexed:
        minibwa.Index.build("ref.fa", "ref.fa", meth=True)
    found, _ = run([fastq("a.fq", [("a", CHR1[100:200]), ("b", CHR1[1100:1200]), ("c", decoy[:100])])], aligner=aligner)
    assert [(read.reference_name, read.reference_start, read.mapping_quality > 20) for [read] in found.values()] == [
        ("chr1", 100, True),
        ("chr1", 1100, True),
        ("chrUn_1_decoy", 0, True),
    ]
    with pysam.AlignmentFile("s.bam") as file:
        assert file.references == (*CONTIGS, *others)
