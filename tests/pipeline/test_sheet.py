"""Sheets that would lose a sample, mix two up, or fail only once the jobs had started."""

import bz2
import gzip
import shutil
from pathlib import Path

import pytest

from tapwood.pipeline.config import read_config
from tapwood.runtime.errors import TapwoodError

FASTQ = b"@read1\nACGT\n+\nIIII\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.fa").touch()

    def run(*lines, encoding="utf-8"):
        Path("s.csv").write_text("\n".join(lines), encoding)
        return read_config({"samples": "s.csv", "reference": "r.fa"})

    return run


@pytest.mark.parametrize(
    ("lines", "cell"),
    [
        (["sample,reads", "a,a.bam", "#7,b.bam"], "#7"),
        (["sample,reads", "a,a.bam", "  #N/A , b.CRAM"], "#N/A"),
        (["sample,reads", "a,a.bam", "#7,r.fa"], "#7"),
        (["tube;sample;reads", "1;a;a.bam", "#2;b;b.bam"], "#2"),
        (["reads,sample", "a.bam,a", "#b.bam,b"], "#b.bam"),
    ],
)
def test_a_comment_that_could_be_a_row_is_skipped_with_a_warning(read, caplog, lines, cell):
    assert list(read(*lines).samples) == ["a"]
    (warning,) = caplog.messages
    assert warning.startswith(f's.csv, line 3: is skipped as a comment; to run it write "{cell}" in quotes')


@pytest.mark.parametrize("comment", ["# 7,b.bam", "#failed, to be redone", "#", '#a,"b', f"#a,{'b' * 300}", "#a,\0"])
def test_a_plain_comment_is_skipped_in_silence_and_a_quoted_name_is_a_sample(read, caplog, comment):
    assert list(read("sample,reads", comment, '"#7",a.bam', 'b#,b".bam').samples) == ["#7", "b#"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("one", "other"),
    [("Liver", "liver"), ("Zo\u00eb", "Zoe\u0308"), ("ZO\u00cb", "zoe\u0308"), ("\u00b51", "\u03bc1")],
)
def test_names_that_a_disk_may_take_for_one_get_a_warning(read, caplog, one, other):
    run = read("sample,reads", f"{one},a.bam", "Zoe,b.bam", f"{other},c.bam", f"{other},d.bam")
    assert list(run.samples) == [one, "Zoe", other]
    (warning,) = caplog.messages
    assert warning.startswith(f"s.csv, lines 2 and 4: {one} and {other} differ only in letter case or Unicode form")


@pytest.mark.parametrize("again", ["a.bam", "./a.bam", "~/a.bam", "soft.bam", "hard.bam"])
def test_one_file_gets_a_warning_in_two_samples_and_is_refused_twice_in_one(read, caplog, monkeypatch, again):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("a.bam").touch(), Path("b.bam").touch()
    Path("soft.bam").symlink_to("a.bam"), Path("hard.bam").hardlink_to("a.bam")
    assert list(read("sample,reads", "a,a.bam", "b,b.bam", f"b,{again}").samples) == ["a", "b"]
    (warning,) = caplog.messages
    assert warning.startswith("s.csv, lines 2 and 4: a and b have the same reads")
    with pytest.raises(TapwoodError, match="line 3: repeats line 2"):
        read("sample,reads", "a,a.bam", f"a,{again}")


def sexes(run):
    return [sample.sex for sample in run.samples.values()]


def test_gender_is_taken_for_sex(read, caplog):
    rows = ["a,1.bam,M", "a,2.bam,male", "a,3.bam,", "b,4.bam,Female", "c,5.bam,NA", "d,6.bam,unknown"]
    assert sexes(read("sample,reads,Gender", *rows)) == ["male", "female", "unknown", "unknown"]
    (warning,) = caplog.messages
    assert "the column gender is taken for sex" in warning


@pytest.mark.parametrize("cells", [["1"], ["non-binary"], ["männlich"], ["m", "f"]])
def test_a_gender_that_tells_no_sex_still_runs(read, caplog, cells):
    rows = [f"a,{number}.bam,{cell}" for number, cell in enumerate(cells)]
    assert sexes(read("sample,reads,gender", *rows, encoding="cp1252")) == ["unknown"]
    assert caplog.messages[-1].startswith("s.csv, sample a: its gender is ")


def test_beside_a_column_sex_gender_is_the_users_own(read, caplog):
    assert sexes(read("sample,reads,gender,sex", "a,a.bam,male,female", "b,b.bam,male,")) == ["female", "unknown"]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.fastq", FASTQ, "a FASTQ file; name it in a column fastq_1"),
        ("a.bam", gzip.compress(FASTQ), "a FASTQ file"),
        ("a.FQ.bz2", bz2.compress(FASTQ), "a FASTQ file"),
        ("a.sam", b"@HD\tVN:1.6\n", "a SAM file"),
        ("a.fa", b">chr1\nACGT\n", "a FASTA file"),
        ("a.vcf.gz", gzip.compress(b"##fileformat=VCFv4.2\n"), "a file of variants"),
        ("a.bam.bai", b"BAI\1\0\0\0\0", "an index"),
    ],
    ids=range(7),
)
def test_a_file_of_another_kind_is_refused_as_reads(read, name, content, kind):
    Path(name).write_bytes(content)
    with pytest.raises(TapwoodError, match=f"s.csv, line 2: {name}: is {kind}"):
        read("sample,reads", f"a,{name}").require_files()


def test_a_bam_of_any_name_passes_and_a_damaged_one_is_left_to_its_job(read, demo):
    shutil.copy(demo / "patient.bam", "a.fastq")
    Path("b.bam").write_bytes(Path("a.fastq").read_bytes()[:20])
    with pytest.raises(TapwoodError, match=f"line 4: c.bam: no such file; .* which starts from {Path.cwd()}$"):
        read("sample,reads", "a,a.fastq", "b,b.bam", "c,c.bam").require_files()
