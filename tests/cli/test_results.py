"""What a call says of itself: its qualities, its header, and the reads that it dropped."""

import dataclasses
import math
import re
import shutil
import subprocess

import pytest
from libraries import Library, call, header_of, rows_of


@pytest.fixture(scope="module")
def called(tmp_path_factory):
    folder = tmp_path_factory.mktemp("called")
    assert call(folder, Library(length=16_000).write(folder)[0], "--all", "-q", 5, "--ml", 0.6) == 0
    return folder / "a.vcf"


def test_clean_variants_reach_the_qualities_that_common_filters_ask_for(called):
    rows = [row for row in rows_of(called) if row[4] != "." and row[6] == "PASS"]
    assert sum(float(row[5]) >= 50 for row in rows) >= 0.9 * len(rows) > 50
    assert max(float(row[5]) for row in rows) == max(int(row[9].split(":")[1]) for row in rows) == 99


def test_a_doubtful_variants_quality_is_its_probability(tmp_path):
    sample = Library()
    assert call(tmp_path, sample.write(tmp_path, sample.reads(4))[0], "--all") == 0
    rows = [
        (float(row[5]), float(row[9].split(":")[5].split(",")[0]))
        for row in rows_of(tmp_path / "a.vcf")
        if row[4] != "."
    ]
    doubtful = [(quality, ml) for quality, ml in rows if 0.1 < ml < 0.99]
    assert len(doubtful) > 5
    assert all(quality == pytest.approx(-10 * math.log10(1 - ml), abs=0.05) for quality, ml in doubtful)


def test_the_header_names_the_reference_and_the_filters(called):
    header = header_of(called)
    assert (header["fileformat"], header["reference"]) == ("VCFv4.2", called.with_name("ref.fa").as_uri())
    assert {"--min-mapq=5", "--min-baseq=10", "--ml=0.6", "--all"} <= set(header["tapwoodFilters"].split())


@pytest.mark.skipif(not shutil.which("vcftools"), reason="vcftools is not installed")
def test_vcftools_reads_every_record(called):
    command = ["vcftools", "--vcf", called, "--recode", "--stdout"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=called.parent)
    assert len(re.findall(r"^chr1\t", done.stdout, re.MULTILINE)) == len(rows_of(called))


@pytest.mark.parametrize(
    "change",
    [
        lambda read: {"flag": read.flag & ~2, "mate_start": 100_000},
        lambda read: {"flag": read.flag & ~2 | 8},
        lambda read: {"flag": read.flag | 1024},
        lambda read: {"flag": read.flag | 512},
        lambda read: {"flag": read.flag | 2048},
        lambda read: {"mapq": 0},
    ],
)
@pytest.mark.slow
def test_when_most_reads_are_dropped_the_warning_names_options_that_keep_them(tmp_path, capsys, change):
    sample = Library(length=2000)
    reads = [dataclasses.replace(read, **change(read)) if n % 10 > 1 else read for n, read in enumerate(sample.reads())]
    bam, _ = sample.write(tmp_path, reads)
    assert call(tmp_path, bam) == 0
    (advice,) = re.findall(r"warning: .*only 20% of reads were used.* with (--.*) \(", capsys.readouterr().err)
    assert call(tmp_path, bam, *advice.split()) == 0
    assert re.search(r"used (598|600) reads", capsys.readouterr().err)
