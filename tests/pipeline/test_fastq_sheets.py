"""Sheets that name FASTQ files, and sheets of BAMs whose own columns have the same names."""

import gzip
from pathlib import Path

import pytest

from tapwood.align.settings import read_umi
from tapwood.pipeline import inputs
from tapwood.pipeline.config import read_config
from tapwood.runtime.errors import TapwoodError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("r.fa").touch()

    def run(*lines, encoding="utf-8", **config):
        Path("s.csv").write_text("\n".join(lines), encoding)
        return read_config({"samples": "s.csv", "reference": "r.fa", **config})

    return run


def test_a_sheet_of_methylseqs_is_read_as_it_stands(read, caplog):
    samples = read("sample,fastq_1,fastq_2,genome", "a,1.fq.gz,2.fq.gz,", "a,3.fq.gz,4.fq.gz,", "b,5.fq,,").samples
    assert [[row.files for row in sample.lanes] for sample in samples.values()] == [
        [("1.fq.gz", "2.fq.gz"), ("3.fq.gz", "4.fq.gz")],
        [("5.fq",)],
    ]
    assert caplog.messages == []


def test_fastq_files_stand_beside_bams(read):
    samples = read("Sample;Reads;FASTQ 1;fastq2;UMI", "a;NA;1.fq;2.fq;8M+T", "b;b.bam;NA;-;", "c;c.bam;;;rx").samples
    assert [(sample.reads, len(sample.lanes)) for sample in samples.values()] == [((), 1), (("b.bam",), 0), ((), 1)]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["sample,fastq_1,fastq_2", "a,,2.fq"], "line 2: fastq_1 is missing"),
        (["sample,fastq_1,fastq_2", "a,1.fq,./1.fq"], "line 2: 1.fq is both"),
        (["sample,fastq_1,fastq_2", "a,1.fq,2.fq", "a,3.fq,2.fq"], "line 3: repeats line 2"),
        (["sample,fastq_1,fastq_r2", "a,1.fq,2.fq"], "did you mean fastq_2"),
        (["sample,fastq_1,fastq_1", "a,1.fq,2.fq"], "fastq_1 is there twice"),
        (["sample,fastq_1,umi", "a,1.fq,yes"], "sample a: umi: 'yes' should be name, RX, or a read structure"),
        (["sample,fastq_1,subject", "a,1.fq,x", "a,2.fq,y"], "line 3: its subject is not that of line 2"),
    ],
)
def test_a_faulty_row_is_named(read, lines, words):
    with pytest.raises(TapwoodError, match=words):
        read(*lines)


def test_a_sheet_of_bams_opens_whatever_its_own_columns_hold(read):
    lines = (
        "sample,reads,fastq_1,umi,group,group,subject",
        "a,1.bam,gone.fq,yes,x,y,Jörg",
        "a,2.bam,gone.fq,no idea,,z,P2",
    )
    [sample] = read(*lines, encoding="cp1252").samples.values()
    assert (sample.reads, sample.lanes, sample.umi) == (("1.bam", "2.bam"), (), "")
    assert (sample.subject, sample.group) == ("P2", "z")


@pytest.mark.parametrize(
    ("old", "clean", "words"),
    [
        ("sample,reads,fastq_2 a,1.bam,2.fq", "sample,reads a,1.bam", "line 2: has reads, so its FASTQ files are not"),
        ("sample,reads,group,group a,1.bam,x,y", "sample,reads,group a,1.bam,y", "the column group is there twice"),
        ("sample,reads,umi a,1.bam,8M+T a,2.bam,8M+T", "sample,reads a,1.bam a,2.bam", "its umi '8M+T' is ignored"),
        ("sample,reads,umi a,1.bam,yes a,2.bam,RX", "sample,reads,umi a,1.bam, a,2.bam,RX", "the later one counts"),
    ],
)
def test_a_sheet_of_the_first_release_gives_the_samples_of_a_clean_one_and_a_warning(read, caplog, old, clean, words):
    assert read(*old.split()).samples == read(*clean.split()).samples
    (warning,) = caplog.messages
    assert words in warning


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"x.fq": "@r 2:N:0:AC", "y.fq": "@r 1:N:0:AC"}, "x.fq holds read 2, and y.fq read 1; swap"),
        ({"x.fq.gz": "@r/2", "y.fq.gz": "@r/1"}, "x.fq.gz holds read 2"),
        ({"s_L001_R2_001.fastq.gz": "@r", "s_L001_R1_001.fastq.gz": "@r"}, "R2_001.fastq.gz holds read 2"),
        ({"s_1_2.fq": "@r", "s_1_1.fq": "@r"}, "s_1_2.fq holds read 2"),
        ({"x.fq": "@r/2"}, "x.fq: holds read 2; name it as fastq_2"),
        ({"x.fq": "@r", "y.bam.gz": "BAM\1"}, "y.bam.gz: holds aligned reads"),
        ({"x.fa": ">r"}, "x.fa: is a FASTA"),
    ],
    ids=range(7),
)
def test_swapped_columns_and_other_kinds_are_refused_before_any_job(read, files, words):
    for name, title in files.items():
        text = f"{title}\nACGT\n+\nFFFF\n".encode()
        Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    with pytest.raises(TapwoodError, match=f"s.csv, line 2: .*{words}"):
        read("sample,fastq_1,fastq_2", f"a,{','.join(files)}").require_files()


@pytest.mark.parametrize(
    ("text", "prefixes"),
    [("8M+T", ("M" * 8, "")), ("+T 2m1s+t", ("", "MMS")), ("3M2S145T,1S2M147T", ("MMMSS", "SMM")), ("none", ("", ""))],
)
def test_read_structures(text, prefixes):
    assert read_umi(text).prefixes == prefixes


@pytest.mark.parametrize(("given", "taken"), [("Mini-BWA", "minibwa"), ("bwa mem -p {reference} -",) * 2])
def test_the_aligner_is_a_name_or_a_command(read, given, taken):
    assert read("sample,fastq_1", "a,1.fq", alignment={"aligner": given}).alignment.aligner == taken
    with pytest.raises(TapwoodError, match="aligner: 'bowtie2' should be"):
        read("sample,fastq_1", "a,1.fq", alignment={"aligner": "bowtie2"})


@pytest.mark.parametrize("given", ["bwa", "BWA mem", "bwa_mem2", "bwa-mem2", "minimap2", "mappy"])
def test_an_aligner_that_knows_no_conversion_is_read_as_auto_with_one_line(read, caplog, given):
    assert read("sample,fastq_1", "a,1.fq", alignment={"aligner": given}).alignment.aligner == "auto"
    [line] = caplog.messages
    assert f"{given} takes conversion for error" in line


def test_a_stored_config_gets_all_of_nexteras_adapter(read):
    stored = read("sample,fastq_1", "a,1.fq", alignment={"adapters": ["AGATCGGAAGAGC", "CTGTCTCTTATA"]})
    assert stored.alignment.adapters == ("AGATCGGAAGAGC", "CTGTCTCTTATACACATCT")


@pytest.mark.parametrize(("limit", "suffix"), [(8, ".csi"), (9, ".tbi")])
def test_without_reads_or_an_index_the_references_text_tells_the_kind_of_index(tmp_path, monkeypatch, limit, suffix):
    monkeypatch.setattr(inputs, "LINEAR_INDEX_LIMIT", limit)
    (tmp_path / "r.fa").write_bytes(b">a long title\r\nACG\r\n>b\r\nACGT\r\nACGT\r\nA\r\n>c\r\nACGT\r\n")
    assert inputs.index_suffix(tmp_path / "r.fa", None) == suffix


def test_a_copied_lane_gets_a_warning(read, caplog):
    for name, title in {"a.fq": "r", "b.fq": "q", "c.fq": "r"}.items():
        Path(name).write_text(f"@{title}\nACGT\n+\nFFFF\n")
    read("sample,fastq_1", "a,a.fq", "a,b.fq", "a,c.fq").require_files()
    assert [message.partition(";")[0] for message in caplog.messages] == ["s.csv: c.fq looks like a copy of a.fq"]
