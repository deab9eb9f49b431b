"""The GPU aligns, marks and sorts as the CPU does."""

import shutil
from pathlib import Path

import pysam
import pytest
from builders import random_bases, write_fasta
from fastq_lanes import converted_fragments, ends_of, fastq, hard_fragments, hard_genome, paired, run, small_parts

from tapwood.align import stations
from tapwood.runtime.device import Compute

pytestmark = pytest.mark.slow


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), genome := hard_genome())
    small_parts(monkeypatch.setattr, 400)
    return paired(hard_fragments(genome, 1500))


def outcome(files, compute, umi=""):
    """The figures, the records, those that the BAM's index gives of a region, and the aligner's index."""
    shutil.rmtree("index", ignore_errors=True)
    _, figures = run(files, umi=umi, compute=compute)
    [index] = Path("index").glob("*.seeds")
    return figures, pysam.view("s.bam"), pysam.view("s.bam", "chr2:17000-35000"), index.read_bytes()


@pytest.mark.parametrize(("mates", "umi"), [(2, ""), (1, ""), (2, "3M+T 2M1S+T")])
def test_both_devices_give_the_same_index_records_and_figures(gpu, files, mates, umi, caplog):
    caplog.set_level("INFO")
    assert outcome(files[:mates], Compute("gpu", 3), umi) == outcome(files[:mates], Compute("cpu", 2), umi)
    assert "the CPU takes" not in caplog.text
    assert "aligning on the CPU" not in caplog.text


@pytest.mark.parametrize(
    ("converted", "copies_first", "mates"), [("C(?!G)", 1, 2), ("C(?!G)", 0.5, 2), ("C(?=G)", 0.5, 1)]
)
def test_both_devices_align_bisulfite_pbat_and_non_directional_lanes_alike(gpu, files, converted, copies_first, mates):
    files = paired(converted_fragments(hard_genome()["chr2"], 500, converted, copies_first))[:mates]
    assert outcome(files, Compute("gpu", 2)) == outcome(files, Compute("cpu", 2))


def test_both_devices_trim_rrbs_alike(gpu, files):
    inserts = [f"TGG{random_bases(40 + n % 8, n)}TTG" for n in range(100)]
    write_fasta(Path("ref.fa"), {"chr1": "GC".join(inserts)})
    files = [fastq("a.fq", [(f"r{n}", f"{insert}AGATCGGA"[:50]) for n, insert in enumerate(inserts * 2)])]
    on_gpu = outcome(files, Compute("gpu", 2))
    assert on_gpu == outcome(files, Compute("cpu", 2))
    assert on_gpu[0]["duplicates"] is None


@pytest.mark.parametrize("is_junk", [False, True])
def test_a_lane_that_is_one_pile_or_all_unmapped_loses_no_read(gpu, files, is_junk):
    molecule = random_bases(250, 777) if is_junk else hard_genome()["chr1"][1000:1250]
    found, figures = run(paired([ends_of(f"r{n}", molecule) for n in range(900)]), compute=Compute("gpu", 2))
    assert (len(found), figures["mapped"], figures["duplicates"]) == (900, 1 - is_junk, None if is_junk else 899 / 900)


def test_a_gpu_too_small_for_the_index_hands_over_and_says_so(gpu, files, caplog):
    assert outcome(files, Compute("gpu", 2, 1.0)) == outcome(files, Compute("cpu", 2))
    assert (
        "aligning on the CPU, since the GPU needs 1.8 GiB for this reference, and --gpu-memory allows 1" in caplog.text
    )


def test_a_batch_too_large_for_its_stream_goes_to_the_cpu(gpu, files, caplog, monkeypatch):
    if gpu == "exact":
        pytest.skip("only a real pool has a limit")
    caplog.set_level("INFO")
    monkeypatch.setattr(stations, "_STREAM_BYTES", 1 << 20)
    monkeypatch.setattr(stations, "_RESERVED", 0)
    small_parts(monkeypatch.setattr, 4000)
    assert outcome(files, Compute("gpu", 2, 2 / 1024)) == outcome(files, Compute("cpu", 2))
    assert "the CPU takes such batches" in caplog.text
