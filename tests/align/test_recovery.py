"""Fragments that an aligner left unplaced in a methylated island come back, once each, and nothing else does."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

import gpu_stand_in
import numpy as np
import pysam
import pytest
from builders import Read, edited, fragment, lines_of, random_bases, tapwood, write_fasta
from lost_islands import (
    ADAPTER,
    BASES,
    GENOME,
    ISLAND,
    island_bases,
    library,
    lost,
    unmapped,
    write_lossy_library,
    write_with_tail,
)

from tapwood.align.recovery import recover, screening
from tapwood.chemistry.rates import Chemistry
from tapwood.engine.recovery import Recovery
from tapwood.engine.sample_run import SampleRun
from tapwood.genome import dense
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genotyping.settings import CallSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.settings import OutputSettings
from tapwood.pipeline.jobs import samples as jobs
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.header import PREPARED
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute

KEPT, DENSE = library()
MAPPED = list(chain(*KEPT))
START = ISLAND[0] + 100


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    (folder := tmp_path / "cache").mkdir()
    monkeypatch.setattr(dense, "cache_root", lambda: folder)
    return folder


def recovery_of(bam, fasta, regions=None, **settings):
    alignments = Alignments([bam], Reference(fasta))
    regions = regions or Regions.whole(alignments.reference.lengths)
    return Recovery(alignments, 2).over(regions, ParseSettings(**settings)).recovered


def recovered(folder, tail, mapped=MAPPED[:2], programs=(), genome=GENOME, **settings):
    """The records that come back from a tail."""
    records = []
    for each in recovery_of(*write_with_tail(folder / "a.bam", mapped, tail, programs, genome=genome), **settings):
        (copy := folder / "recovered.bam").write_bytes(each.opened.file.path.read_bytes())
        with pysam.AlignmentFile(copy) as file:
            records += file
    return records


def names(records):
    return {record.query_name for record in records}


def called(folder, bams, fasta, *options):
    """The rows of the CpG BED."""
    assert tapwood("call", *bams, "-r", fasta, "--bed", folder / "a.bed", "--device", "cpu", *options) == 0
    return lines_of(folder / "a.bed")


def island_beta(folder):
    header, *rows = (line.split("\t") for line in (folder / "a.bed").read_text().splitlines())
    inner = [row for row in rows if ISLAND[0] + 250 <= int(row[1]) < ISLAND[1] - 250]
    mod, unmod = (sum(int(row[header.index(name)]) for row in inner) for name in ("mod", "unmod"))
    return mod / (mod + unmod)


def test_a_dense_island_gets_the_calls_that_a_perfect_aligner_would_give(tmp_path):
    without_tail, fasta = write_with_tail(tmp_path / "less.bam", MAPPED, [])
    called(tmp_path, [without_tail], fasta)
    assert island_beta(tmp_path) == 0
    whole, fasta = write_with_tail(tmp_path / "whole.bam", [*MAPPED, *chain(*DENSE)], [])
    truth = called(tmp_path, [whole], fasta)
    assert called(tmp_path, [write_lossy_library(tmp_path / "a.bam")[0]], fasta) == truth
    assert island_beta(tmp_path) == pytest.approx(0.5, abs=0.02)


def test_explain_shows_the_recovered_reads_and_the_log_counts_them(tmp_path, capsys):
    def explained(bam, fasta):
        site = f"chr1:{BASES.index('CG', START + 400) + 1}"
        assert tapwood("explain", bam, "-r", fasta, "-l", site, "--device", "cpu") == 0
        return capsys.readouterr()

    lossy = explained(*write_lossy_library(tmp_path / "a.bam"))
    assert lossy.out == explained(*write_with_tail(tmp_path / "a.bam", [*MAPPED, *chain(*DENSE)], [])).out
    assert lossy.out != explained(*write_with_tail(tmp_path / "a.bam", MAPPED, [])).out
    assert f"recovered {2 * len(DENSE)} of its {2 * len(DENSE)} unplaced reads" in lossy.err


def test_no_format_thread_count_buffer_device_or_region_changes_a_call(tmp_path, monkeypatch):
    bam, fasta = write_lossy_library(tmp_path / "a.bam")
    expected = called(tmp_path, [bam], fasta, "-@", 1)
    assert island_beta(tmp_path) > 0.4
    pysam.view("-C", "-T", str(fasta), "--write-index", "-o", str(tmp_path / "a.cram"), str(bam), catch_stdout=False)
    monkeypatch.setattr(recover, "_SLAB_BYTES", 700)  # A buffer of the CRAM then holds three reads.
    assert called(tmp_path, [tmp_path / "a.cram"], fasta, "-@", 3) == expected
    inside = [row for row in expected if START <= int(row.split("\t")[1]) < START + 300]
    assert called(tmp_path, [bam], fasta, "-l", f"chr1:{START + 1}-{START + 300}") == inside
    gpu_stand_in.stand_in(monkeypatch.setattr)
    assert called(tmp_path, [bam], fasta, "--device", "gpu") == expected


def test_the_workflows_one_job_and_its_shards_give_the_commands_calls(tmp_path, windows_of_a_tile):
    (bam, fasta), cpu, profile = write_lossy_library(tmp_path / "a.bam"), Compute("cpu", 1), tmp_path / "profile.json"
    expected = called(tmp_path, [bam], fasta)
    assert island_beta(tmp_path) > 0.4
    shared = None, [], ParseSettings(), Chemistry(), CallSettings()
    jobs.profile([bam], fasta, ParseSettings(), "auto", SpikeIns(), 1, profile)
    jobs.call(
        "s", [bam], fasta, profile, STARTER_MODEL, None, *shared, OutputSettings(), cpu, {"bed": tmp_path / "one.bed"}
    )
    evidence, features, scores = ([tmp_path / f"{kind}{shard}" for shard in range(2)] for kind in "efs")
    for shard, path in enumerate(evidence):
        jobs.parse([bam], fasta, profile, *shared, 0, [], [], shard, 2, cpu, path)
    jobs.features(evidence, profile, Chemistry(), cpu, features)
    jobs.score(features, profile, STARTER_MODEL, cpu, scores)
    jobs.write("s", evidence, scores, fasta, profile, STARTER_MODEL, None, *shared, 1, {"bed": tmp_path / "staged.bed"})
    assert lines_of(tmp_path / "one.bed") == lines_of(tmp_path / "staged.bed") == expected


def test_each_read_group_keeps_its_strand_convention(tmp_path):
    def in_groups(fragments):
        """Every third fragment is of a reversed group, in which the mates' numbers are swapped."""
        return [
            [replace(read, flag=read.flag ^ 0xC0 * (at % 3 == 0), tags=[("RG", "rss"[at % 3])]) for read in reads]
            for at, reads in enumerate(fragments)
        ]

    mapped, island = list(chain(*in_groups(KEPT))), in_groups(DENSE)
    whole, fasta = write_with_tail(tmp_path / "whole.bam", [*mapped, *chain(*island)], [], groups="rs")
    lossy, _ = write_with_tail(tmp_path / "a.bam", mapped, list(chain(*map(unmapped, island))), groups="rs")
    assert called(tmp_path, [whole], fasta) == called(tmp_path, [lossy], fasta)
    assert island_beta(tmp_path) == pytest.approx(0.5, abs=0.02)


def test_the_modbam_holds_each_read_once_and_the_qc_counts_those_that_came_back(tmp_path):
    junk = lost("junk", 0, bases=island_bases(300, 9))
    tails = [[*junk, *chain(*map(unmapped, DENSE[::2]))], list(chain(*map(unmapped, DENSE[1::2])))]
    bams = [write_with_tail(tmp_path / f"{at}.bam", list(chain(*KEPT[at::2])), tails[at])[0] for at in range(2)]
    called(tmp_path, bams, fasta := tmp_path / "ref.fa", "--bam", tmp_path / "mod.bam")
    with pysam.AlignmentFile(tmp_path / "mod.bam") as file:
        records = list(file.fetch(until_eof=True))
    expected = [(read.name, read.flag, read.start) for read in chain(MAPPED, *DENSE)]
    expected += [(read.name, read.flag, -1) for read in junk]
    assert sorted((record.query_name, record.flag, record.reference_start) for record in records) == sorted(expected)
    assert all(record.has_tag("MM") for record in records if record.query_name == DENSE[0][0].name)

    assert tapwood("qc", *bams, "-r", fasta, "--json", tmp_path / "qc.json", "--device", "cpu") == 0
    assert json.loads((tmp_path / "qc.json").read_text())["restored"]["unmapped"] == 2 * len(DENSE)


def test_the_qc_blames_the_aligner_only_for_what_stays_lost(tmp_path):
    kept, dense_ones = [], []
    for start, size in product(range(ISLAND[0] - 200, ISLAND[1] + 50), range(58, 62)):
        is_methylated = size % 2 == 1
        reads = fragment(f"f{start}.{size}", BASES, start, start + size, size < 60, is_methylated)
        (dense_ones if is_methylated and BASES[start : start + size].count("CG") > 11 else kept).append(reads)

    def is_blamed(tail):
        bam, fasta = write_with_tail(tmp_path / "a.bam", list(chain(*kept)), tail)
        return any(SampleRun(Compute("cpu", 1), fasta, [bam], thorough=True).profile.lossy_classes)

    assert is_blamed([])
    assert is_blamed(unmapped(dense_ones[0]))
    assert not is_blamed(list(chain(*map(unmapped, dense_ones))))


def test_junk_stays_out_although_it_looks_converted(tmp_path):
    microbe, (one, other) = island_bases(5000, 7), lost("x")
    paralog = "".join("ACGT"[("ACGT".index(base) + 1) % 4] if at % 100 > 90 else base for at, base in enumerate(BASES))
    tail = [
        *chain(*(lost(f"microbe{start}", start, bases=microbe) for start in range(0, 4000, 40))),
        *lost("paralog", bases=paralog),
        *lost("bisulfite", bases=BASES.replace("C", "T")),
        *(replace(read, name="chimera", bases=read.bases[:55] + random_bases(45)) for read in (one, other)),
        *(replace(read, name="half") for read in (one, lost("x", 0, bases=microbe)[1])),
        *(replace(read, name="outward") for read in (lost("x", START + 600)[0], other)),
        *(replace(read, name="dimer", bases=ADAPTER + "G" * 36) for read in (one, other)),
        *(replace(read, name="repeat", bases=unit * 50) for read, unit in ((one, "TG"), (other, "CA"))),
        *(replace(read, name="failed", flag=read.flag | 0x200) for read in (one, other)),
        replace(one, name="widow"),
        *lost("real"),
    ]
    assert names(recovered(tmp_path, tail)) == {"real"}


def test_a_pair_comes_back_with_its_place_its_mate_and_its_own_tags(tmp_path):
    tags = [("RG", "g"), ("XS", 0), ("BC", "ACGT")]
    one, other = recovered(tmp_path, lost("a", is_top=False, tags=tags))
    assert (one.flag, one.reference_name, one.reference_start, one.next_reference_start) == (
        163,
        "chr1",
        START,
        START + 150,
    )
    assert (other.flag, other.cigarstring, other.template_length, other.mapping_quality) == (83, "100M", -250, 60)
    assert one.get_reference_sequence().upper() == BASES[START : START + 100]
    assert (one.get_tag("RG"), one.get_tag("BC"), one.has_tag("XS")) == ("g", "ACGT", False)


def test_single_reads_variants_adapters_and_turned_records_come_back(tmp_path):
    single = unmapped([Read("single", 16, 0, BASES.replace("CG", "CA")[START : START + 100])])
    turned = [replace(read, flag=read.flag | 0xC) for read in fragment("turned", BASES, START, START + 250, True, True)]
    short = [replace(read, bases=read.bases + ADAPTER[:30]) for read in lost("short", size=70)]
    deleted = lost("deleted", bases=edited(BASES[: START + 50] + BASES[START + 53 :], START + 20, "A"))
    found = recovered(tmp_path, [*single, *turned, *short, *deleted])
    assert {record.query_name for record in found if record.reference_start == START} == names(found)
    assert (names(found), len(found)) == ({"single", "turned", "short", "deleted"}, 7)


def test_mates_that_lie_apart_are_paired_within_a_bound_on_memory(tmp_path, monkeypatch, caplog):
    tail = sorted(chain(*(lost(f"a{at}", START + at) for at in range(400))), key=lambda read: read.flag)
    assert len(recovered(tmp_path, tail)) == 800
    monkeypatch.setattr(recover, "_SLAB_BYTES", 1)
    monkeypatch.setattr(screening, "_MOST_STRAY_BYTES", 140_000)
    assert 0 < len(recovered(tmp_path, tail)) < 800
    assert caplog.text.count("too many unplaced reads lie apart") == 1


MARKED = {"mapped": [replace(read, flag=read.flag | 0x400) for read in MAPPED[:2]]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (MARKED, {"copy", "misread"}),
        (
            {"programs": [{"ID": "samtools.2", "PN": "samtools", "CL": "samtools markdup -r - a.bam"}]},
            {"copy", "misread"},
        ),
        ({}, set()),
        (MARKED | {"exclude_flags": 2828}, set()),
    ],
)
def test_duplicates_are_marked_only_if_the_files_own_are(tmp_path, options, expected):
    tail = [*lost("copy", quality=30), *lost("best"), *lost("bottom", is_top=False)]
    for name, umi, quality in ("first", "ACGTAC", 35), ("misread", "ACGTAA", 30), ("second", "TTGGCC", 35):
        tail += lost(name, START + 9, tags=[("RX", umi)], quality=quality)
    found = recovered(tmp_path, tail, **options)
    assert (len(found), names(record for record in found if record.is_duplicate)) == (12, expected)


def test_our_own_alignments_and_far_regions_are_left_alone(tmp_path):
    ours = {"ID": "tapwood", "PN": "tapwood", "DS": PREPARED}
    assert not recovered(tmp_path, lost("a"), programs=[ours])
    assert recovered(tmp_path, lost("a"), programs=[{"ID": "bwa", "PN": "bwa"}, ours])
    assert not recovery_of(tmp_path / "a.bam", tmp_path / "ref.fa", Regions({"chr0": [(0, 900)], "chr1": [(0, 9000)]}))


def test_a_file_without_unplaced_reads_imports_nothing_of_the_aligner(tmp_path):
    bam, fasta = write_with_tail(tmp_path / "a.bam", MAPPED, [])
    code = (
        "import sys; from pathlib import Path; from tapwood.engine.sample_run import SampleRun, Compute;"
        "SampleRun(Compute('cpu', 1), Path(sys.argv[2]), [Path(sys.argv[1])]).read();"
        "sys.exit('tapwood.align' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, bam, fasta], check=True)


def test_alt_contigs_and_contigs_without_placed_reads_get_none(tmp_path):
    extra = island_bases(1000, 11)
    genome = GENOME | {"chr1_KI1v1_alt": BASES[ISLAND[0] :], "extra": extra}
    found = recovered(tmp_path, [*lost("a"), *lost("b", 100, bases=extra)], genome=genome)
    assert [(record.query_name, record.reference_name, record.mapping_quality) for record in found] == [
        ("a", "chr1", 60)
    ] * 2


def test_the_cache_is_used_again_and_mended_if_it_is_damaged(tmp_path, cache):
    expected = list(map(str, recovered(tmp_path, lost("a"))))
    files = {path: path.stat().st_mtime_ns for path in (cache / "dense").glob("[!.]*")}
    assert list(map(str, recovered(tmp_path, lost("a")))) == expected
    assert (len(expected), len(files)) == (2, 3)
    assert files == {path: path.stat().st_mtime_ns for path in files}
    for path in files:
        os.truncate(path, path.stat().st_size - 9)
    assert list(map(str, recovered(tmp_path, lost("a")))) == expected


def test_the_recovered_reads_lie_in_no_named_file_and_go_with_their_run(tmp_path):
    [found] = recovery_of(*write_lossy_library(tmp_path / "a.bam"))
    path = Path(found.opened.file.path)
    assert path.stat().st_nlink == 0
    del found
    assert not path.exists()


def test_stretches_do_not_depend_on_how_the_reference_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "cache_root", lambda: None)
    reference = Reference(write_fasta(tmp_path / "ref.fa", GENOME))
    whole = dense.dense_stretches(reference, 1)
    assert (list(whole), whole["chr1"].shape) == (["chr1"], (1, 2))
    assert np.abs(whole["chr1"][0] - ISLAND - [-500, 500]).max() <= 100
    monkeypatch.setattr(dense, "_PART", 130)
    assert np.array_equal(dense.dense_stretches(reference, 2)["chr1"], whole["chr1"])
