import array
import dataclasses
import gzip

import pysam
import pytest
from builders import (
    Read,
    clipped_at_a_change,
    mistreated_reads,
    pair,
    random_bases,
    random_reads,
    write_bam,
    write_fasta,
)
from gpu_checks import assert_parsed_alike, cut_into_blocks, small_sample

from tapwood.reads import mates_gpu
from tapwood.runtime.errors import NotForGpuError

pytestmark = pytest.mark.usefixtures("gpu")

BASES = "CG" + random_bases(40_000, 3) + "CG"


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "ref.fa", {"chr1": BASES})


def bam_of(tmp_path, reads, name="reads"):
    return write_bam(tmp_path / f"{name}.bam", {"chr1": BASES}, reads)


@pytest.fixture(scope="module")
def reads():
    changes = [(at, at % 7 * 25, random_bases(at % 11 * 9, at)) for at in range(1000, 39_000, 997)]
    assembled = [read for change in changes for read in clipped_at_a_change(BASES, *change, methylated=True)]
    return random_reads(BASES, 2500, 1) + mistreated_reads(BASES, 500, 1)[1] + assembled


def test_a_small_sample(tmp_path):
    assert small_sample(tmp_path) > 10


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mask_ot": (3, 0, 8, 5), "mask_ob": (0, 6, 14, 200), "min_baseq": 0, "strand_convention": "reversed"},
        {"max_coverage": 3, "callable_depth": 4, "exclude_flags": 0, "include_flags": 0, "min_mapq": 0},
        {"keep_fraction": 0.5, "window_bytes": 1},
        {"regions": ["chr1:1-1", "chr1:900-1200", "chr1:16380-16390", "chr1:39000-40004"]},
    ],
)
@pytest.mark.slow
def test_random_reads(tmp_path, fasta, reads, options):
    assert assert_parsed_alike([bam_of(tmp_path, reads)], fasta, **options) > 10


@pytest.mark.parametrize("blocks", [3, 5000])
def test_records_that_span_blocks(tmp_path, fasta, reads, blocks):
    assert assert_parsed_alike([cut_into_blocks(bam_of(tmp_path, reads), blocks)], fasta, window_bytes=1) > 100


def test_mates_in_different_files_and_a_file_with_no_usable_read(tmp_path, fasta, reads):
    unusable = [dataclasses.replace(read, mapq=0) for read in reads[:50]]
    parts = [reads[0::3], unusable, reads[1::3], reads[2::3], unusable]
    assert assert_parsed_alike([bam_of(tmp_path, part, n) for n, part in enumerate(parts)], fasta) > 100


def test_every_read_filtered_out(tmp_path, fasta, reads):
    assert assert_parsed_alike([bam_of(tmp_path, reads)], fasta, min_mapq=200) == 0


def test_long_reads_and_long_gaps(tmp_path, fasta, reads):
    noisy = BASES[100:39_100].replace("AAT", "AGT")
    long = [Read(f"long{n}", 16 * (n % 2), 100, noisy) for n in range(4)]
    gapped = Read("gapped", 0, 50, BASES[50:100] + BASES[30_100:30_150], "50M30000N50M")
    assert assert_parsed_alike([cut_into_blocks(bam_of(tmp_path, [*reads[:99], *long, gapped]), 20)], fasta) > 100


def test_fragments_that_repeat_a_name_and_both_positions(tmp_path, fasta):
    def mate(flag, start, number):
        return Read("*", flag, start, BASES[start : start + 30] + random_bases(30, number), quality=20 + number)

    reads = [read for n in range(6) for read in pair(mate(99, 100, n), mate(147, 100 + 10 * (n % 2), n + 9))]
    assert assert_parsed_alike([bam_of(tmp_path, [*reads, *reads[:1], *reads[3:4]])], fasta) > 10


def test_too_many_reads_at_one_position_are_left_to_the_cpu(tmp_path, fasta, monkeypatch):
    monkeypatch.setattr(mates_gpu, "MOST_AT_ONE_START", 5)
    reads = [Read(f"r{n}", 0, 100, BASES[100:130] + "A" * 30) for n in range(6)]
    assert assert_parsed_alike([bam_of(tmp_path, reads[:5])], fasta) > 10
    with pytest.raises(NotForGpuError, match="more than 5 reads start at one position"):
        assert_parsed_alike([bam_of(tmp_path, reads)], fasta)


def test_a_tag_that_looks_like_records_misleads_no_walk(tmp_path, fasta):
    decoys = bam_of(tmp_path, [Read(f"d{n}", 0, 100, "A" * 50) for n in range(20)], "decoys")
    with pysam.AlignmentFile(decoys) as file:
        tag = array.array("B", gzip.decompress(decoys.read_bytes())[-2000:])
        assert file.count() == 20
    reads = [Read(f"r{n}", 0, 100 + n, BASES[100 + n : 150 + n], tags=[("XB", tag)]) for n in range(9)]
    with pytest.raises(NotForGpuError, match="do not follow one another"):
        assert_parsed_alike([cut_into_blocks(bam_of(tmp_path, reads), 10)], fasta)
