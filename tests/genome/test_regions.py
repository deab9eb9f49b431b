import gzip
import operator
import random

import numpy as np
import pysam
import pytest

from tapwood.genome.bed import read_intervals
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions, read_bed
from tapwood.runtime.errors import TapwoodError

LENGTHS = {"chr1": 3000, "chr2": 100, "HLA-A*01:01": 50}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("genome") / "ref.fa"
    path.write_text("".join(f">{name}\n{'A' * length}\n" for name, length in LENGTHS.items()))
    pysam.faidx(str(path))
    return Reference(path)


def listed(regions):
    return [(contig, *interval) for contig in regions for interval in regions[contig].tolist()]


def places(intervals):
    return {(contig, position) for contig, start, end in intervals for position in range(start, end)}


def random_regions(rng):
    """The same random set twice: as Regions, and as a Python set."""
    rows = [(rng.choice("ab"), start, start + rng.randrange(8)) for start in rng.choices(range(30), k=rng.randrange(9))]
    return Regions({name: [row[1:] for row in rows if row[0] == name] for name in "ab"}), places(rows)


@pytest.mark.parametrize("operation", [operator.or_, operator.and_, operator.sub])
def test_set_operations_agree_with_pythons(operation):
    rng = random.Random(1)
    for _ in range(200):
        (one, one_set), (other, other_set) = random_regions(rng), random_regions(rng)
        result, expected = operation(one, other), operation(one_set, other_set)
        assert places(listed(result)) == expected
        assert (result.bases, bool(result)) == (len(expected), bool(expected))
        for contig in "abc":
            assert (np.diff(result[contig].ravel()) > 0).all()  # sorted, and neither empty nor touching
            assert result.contains(contig, np.arange(-1, 40)).tolist() == [
                (contig, position) in expected for position in range(-1, 40)
            ]


def test_positions_must_be_integers():
    with pytest.raises(TypeError):
        Regions({"a": [(0.5, 2)]})


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([], [(name, 0, length) for name, length in LENGTHS.items()]),
        (["chr2"], [("chr2", 0, 100)]),
        (["chr1:1,000-2,000"], [("chr1", 999, 2000)]),
        (["chr1:7", "chr2:91-"], [("chr1", 6, 7), ("chr2", 90, 100)]),
        (["chr2:91-500"], [("chr2", 90, 100)]),
        (["chr1:21-30 chr1:1-10", "chr1:5-20", "chr1:32-40"], [("chr1", 0, 30), ("chr1", 31, 40)]),
        (["HLA-A*01:01"], [("HLA-A*01:01", 0, 50)]),
        (["HLA-A*01:01:2-3"], [("HLA-A*01:01", 1, 3)]),
    ],
)
def test_region_texts_give_each_site_once(texts, expected, reference):
    assert listed(parse_regions(texts, reference)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1:1-10", r"\(1\) are not in the reference .* \(chr1, chr2"),
        ("chr1:a-b", "not understood"),
        ("chr1:0-10", "start from 1"),
        ("chr1:20-10", "not before it"),
        ("chr2:101-200", "start from 1 to 100"),
        ("", "not in the reference"),
        ("@missing.bed", "no such file"),
    ],
)
def test_a_bad_region_is_refused(text, message, reference):
    with pytest.raises(TapwoodError, match=message):
        parse_regions([text], reference)


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "text",
    [
        "chr1\t0\t20\nchr2\t5\t6",
        "chr1\t10\t20\tname\nchr2\t5\t6\nchr1\t0\t10\nchr1\t5\t15\nchr2\t9\t9\nchrUn\t0\t9\n",
        '\ufefftrack name="a b"\r\nbrowser position chr1\r\n# note\r\n\r\nchr1 0 20\r\nchr2 5 6\r\n',
        "chrom\tchromStart\tchromEnd\nchr1\t0\t20\nchr2\t5\t6\n",
        "My panel, version 2\n\nChr\tStart\tEnd\n\tbp\tbp\nchr1\t0\t20\nchr2\t5\t6\n\t\t\n",
        '"chr","start","end"\r"chr1","0","20","a,b"\r"chr2",5,6\r,,\r',
        "chr1;0;20;a b\tc\nchr2; 5; 6\n",
        "chr1\t0.0\t2e+01\ta\u2028b\nchr2 5 6 a,b,c\n",
        "chr1\t0\t20 name\nchr2\t\t5\t\t6 7\n",
    ],
    ids=[
        "clean",
        "unsorted and overlapping",
        "track lines, BOM and CRLF",
        "column titles",
        "title rows",
        "commas, quotes and CR",
        "semicolons",
        "R and pandas",
        "tabs and spaces mixed",
    ],
)
def test_every_form_of_bed_reads_as_the_clean_one(text, encode, reference, tmp_path):
    path = tmp_path / "my regions.bed"
    path.write_bytes(encode(text.encode()))
    assert listed(parse_regions([f"@{path}", "chr2:7-8"], reference)) == [("chr1", 0, 20), ("chr2", 5, 8)]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_bed_from_a_spreadsheet_is_read_in_its_encoding(encoding, reference, tmp_path):
    (tmp_path / "a.bed").write_text("chr1\t1,000\t2,500\tgène\n", encoding)
    assert listed(read_bed(tmp_path / "a.bed", reference)) == [("chr1", 1000, 2500)]


def test_regions_on_unknown_contigs_are_left_out_with_one_warning(reference, tmp_path, caplog):
    (tmp_path / "a.bed").write_text("chr1\t0\t5\nChr2\t0\t5\nChr2\t7\t9\n")
    assert listed(read_bed(tmp_path / "a.bed", reference)) == [("chr1", 0, 5)]
    (warning,) = caplog.messages
    assert "1 contig(s)" in warning
    assert "(Chr2)" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1\t0\t10\n", r"\(1\) are not in the reference .* \(chr1, chr2"),
        (b"chr2\t0\t101\n", "line 1 ends at 101, but chr2 has 100 bases"),
        (b"chr1\t0\t10\nchr1\t10\n", "line 2 is not a BED line"),
        (b"chr1\t-1\t10\n", "line 1 is not a BED line"),
        (b"chr1\t10\t5\n", "ends before it starts"),
        (gzip.compress(b"chr1\t0\t10\n")[:-5], "damaged"),
        (b"chr1\t0\t10\n2\t0\t10\n", r"\(2\) are not in the reference"),
        ("chr1\t0\t1\xa0500\n".encode(), "line 1 is not a BED line"),
        (b"chr1\t0\t1 500\n", "line 1 is not a BED line"),
        (b"chr1\t0\t2.000\n", "line 1 is not a BED line"),
        (b"chr1\t0\t1.55e+01\n", "line 1 is not a BED line"),
        (b"chr\tid\tstart\tend\nchr1\t1\t5\t9\n", "line 1 is not a BED line"),
        (b"@HD\tVN:1.6\nchr1\t1\t10\t+\ta\n", "line 1 is not a BED line"),
        (b"chr1:1-10\nchr1\t0\t10\n", "line 1 is not a BED line"),
        (b">a\nACGT\n", "line 1 is not a BED line"),
    ],
    ids=[
        "other style",
        "other length",
        "short line",
        "negative",
        "backwards",
        "cut gzip",
        "two styles",
        "no-break space in a number",
        "space in a number",
        "point in a number",
        "fraction",
        "other column order",
        "interval list",
        "region text",
        "FASTA",
    ],
)
def test_a_bad_bed_is_refused(content, message, reference, tmp_path):
    (tmp_path / "bad.bed").write_bytes(content)
    with pytest.raises(TapwoodError, match=f"bad.bed: .*{message}"):
        read_bed(tmp_path / "bad.bed", reference)


def test_a_plain_line_is_read_as_it_is_when_indented(reference, tmp_path):
    """Only the former is taken in one match."""
    draw = random.Random(1)
    pieces = ["\t", "\t", "\t", " ", '"', ",", "x", "12", "\xa0"]
    lines = [f"chr1\t007\t20\t{''.join(draw.choices(pieces, k=draw.randint(0, 5)))}" for _ in range(2000)]
    for name, indent in (("plain", ""), ("indented", " ")):
        (tmp_path / name).write_text("".join(f"{indent}{line}\n" for line in ["chr1\t7\t20", *lines]), encoding="utf-8")
    found = read_intervals(tmp_path / "plain", reference)
    assert found == read_intervals(tmp_path / "indented", reference)
    assert [interval[:3] for interval in found] == [("chr1", 7, 20)] * 2001
