import gzip
import random
import re
from pathlib import Path

import pysam
import pytest

from tapwood.genome import reference as reference_module
from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.threads import ordered_map

CLEAN = ">chr2\nACGTN\nNCG\n>HLA-A*01:01 a description\nGGCC\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(reference_module, "cache_root", lambda: folder)


def write(folder, text, *, bgzip=False, index=False):
    path = folder / "ref.fa"
    path.write_bytes(text.encode())
    if bgzip:
        pysam.tabix_compress(str(path), f"{path}.gz")
        path = folder / "ref.fa.gz"
    if index:
        pysam.faidx(str(path))
    return path


def contents(reference):
    return [(name, decode(reference.fetch(name, 0, length))) for name, length in reference.lengths.items()]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("bgzip", [False, True])
@pytest.mark.parametrize(
    "text",
    [CLEAN, CLEAN.replace("ACGT", "acgt"), CLEAN.replace("\n", "\r\n"), CLEAN.replace("N\nN", "R\ny"), CLEAN.strip()],
    ids=["clean", "soft-masked", "CRLF", "IUPAC", "no last newline"],
)
def test_every_form_reads_as_the_clean_file_and_its_folder_is_left_alone(text, bgzip, index, tmp_path):
    path = write(tmp_path, text, bgzip=bgzip, index=index)
    before = set(tmp_path.iterdir())
    assert contents(Reference(path)) == [("chr2", "ACGTNNCG"), ("HLA-A*01:01", "GGCC")]
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("bgzip", [False, True])
@pytest.mark.parametrize("text", [">a\nAC\n>a x\nGGG\n>b\nT\n", ">a\nAC\n>b\nT\n>a\nAC\n"], ids=["within", "last"])
def test_a_repeated_name_is_refused_for_aligning_and_otherwise_warned_of(text, bgzip, index, tmp_path, caplog):
    path = write(tmp_path, text, bgzip=bgzip, index=index)
    assert contents(Reference(path)) == [("a", "AC"), ("b", "T")]
    [warning] = caplog.messages
    assert warning.startswith(f"{path}: several contigs have one name (a), and only the first is used")
    with pytest.raises(TapwoodError, match=r"^given.fa: several contigs have one name \(a\); rename"):
        Reference(path, to_align=Path("given.fa"))


@pytest.mark.parametrize("name", [*(f"a{mark}b" for mark in "\\,\"'`()[]{}<>\u03bb"), "*", "*a", "=a", ""])
def test_a_name_that_sam_forbids_is_refused_only_for_aligning(name, tmp_path):
    path = write(tmp_path, f">chr1\nAC\n>{name}\nGG\n")
    assert contents(Reference(path)) == [("chr1", "AC"), (name, "GG")]
    with pytest.raises(
        TapwoodError, match=re.escape(f"SAM forbids some of its contig names ({name or 'one is empty'})")
    ):
        Reference(path, to_align=path)


def test_every_name_that_sam_allows_can_be_aligned_to(tmp_path):
    names = ["HLA-A*01:01", "gi|9626243|ref|NC_001416.1|", "a=b", "!#$%&+./:;?@^_|~-"]
    path = write(tmp_path, "".join(f">{name} (a, b)\nAC\n" for name in names))
    assert list(Reference(path, to_align=path).lengths) == names


def test_beyond_a_contigs_ends_lies_n(tmp_path):
    reference = Reference(write(tmp_path, ">a\nCGCG\n>b\nTT\n"))
    expected = {(-2, 6): "NNCGCGNN", (4, 6): "NN", (5, 8): "NNN", (-4, -1): "NNN", (2, 2): ""}
    assert {span: decode(reference.fetch("a", *span)) for span in expected} == expected


def test_thousands_of_contigs_are_read_from_many_threads(tmp_path):
    rng = random.Random(1)
    contigs = {f"c{number}": "".join(rng.choices("ACGT", k=20)) for number in range(3366)}
    reference = Reference(write(tmp_path, "".join(f">{name}\n{bases}\n" for name, bases in contigs.items())))
    assert list(ordered_map(lambda name: decode(reference.fetch(name, 0, 20)), contigs, 4)) == list(contigs.values())


def test_a_rewritten_file_gets_a_new_index(tmp_path):
    Reference(write(tmp_path, CLEAN))
    assert contents(Reference(write(tmp_path, ">new\nTT\n"))) == [("new", "TT")]


def test_another_length_is_an_error_that_shows_both(tmp_path):
    reference = Reference(write(tmp_path, CLEAN))
    reference.check_lengths("reads.bam", {"unknown": 5, "HLA-A*01:01": 4, "chr2": 8})
    with pytest.raises(TapwoodError, match=r"reads.bam: contig chr2 has 9 bases, but 8 in the reference .*ref.fa"):
        reference.check_lengths("reads.bam", {"chr2": 9})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CLEAN.encode()), "recompress it with bgzip"),
        (b">a\nAC\nACGT\nAC\n", "not a FASTA"),
        (b"chr1\t0\t10\n", "not a FASTA"),
        (b"", "not a FASTA"),
        (CLEAN.encode("utf-8-sig"), "begins with a byte order mark"),
        (CLEAN.encode("utf-16"), "begins with a byte order mark"),
        (">phage_\u00e9\nAC\n".encode("cp1252"), "the contig name 'phage_.' is not ASCII"),
        (None, "no such file"),
    ],
    ids=["gzip", "ragged", "BED", "empty", "BOM", "UTF-16", "code page", "missing"],
)
def test_an_unusable_file_is_refused_in_one_line(content, message, tmp_path, capfd):
    if content is not None:
        (tmp_path / "ref.fa").write_bytes(content)
    with pytest.raises(TapwoodError, match=message):
        Reference(tmp_path / "ref.fa")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("bgzip", [False, True])
def test_a_file_cut_after_indexing_is_refused_in_one_line(bgzip, tmp_path, capfd):
    path = write(tmp_path, f">a\n{''.join(random.Random(1).choices('ACGT', k=1000))}\n", bgzip=bgzip, index=True)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(TapwoodError, match="truncated"):
        Reference(path).fetch("a", 0, 1000)
    assert capfd.readouterr().err == ""
