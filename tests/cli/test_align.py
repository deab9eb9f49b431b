"""`tapwood align` takes FASTQ as users have it, writes a valid BAM, and leaves nothing when it fails."""

import bz2
import gzip
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pysam
import pytest
from builders import edited, random_bases, tapwood, write_fasta
from fastq_lanes import both_aligners, choose, fastq, paired
from libraries import mirror

from tapwood.align.settings import MINIBWA, OWN
from tapwood.runtime.errors import TapwoodError

GENOME = {"chr1": random_bases(6000, 3), "chr2": random_bases(3000, 4)}
CHR1, CHR2 = GENOME.values()
TRUSEQ = "AGATCGGAAGAGCACACGTCTGAACTCCAGTCA"
OPTIONS = ["-r", "ref.fa", "-o", "out/a.bam", "--index", "index", "--device", "cpu", "-@", "2"]


@pytest.fixture(autouse=True)
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_fasta(Path("ref.fa"), GENOME)


def pair(name, start, size=250):
    insert = CHR1[start : start + size]
    return [(name, insert[:100]), (name, mirror(insert)[:100])]


def pairs(count=60, prefix="r"):
    """Pairs at distinct places."""
    return [pair(f"{prefix}{n}", 100 + n % 5000, 200 + (n + n // 5000) % 100) for n in range(count)]


def align(*words, aligner=OWN):
    """Run the command, and return its exit status. Of two values for an option, the later holds."""
    return tapwood("align", *OPTIONS, "--aligner", aligner, *words)


def aligned(*words, aligner=OWN):
    assert align(*words, aligner=aligner) == 0
    with pysam.AlignmentFile("out/a.bam") as file:
        assert file.has_index()
        return list(file.fetch(until_eof=True))


def read_groups():
    with pysam.AlignmentFile("out/a.bam") as file:
        return [(group["ID"], group["SM"]) for group in file.header["RG"]]


def written():
    return sorted(path.name for path in Path("out").glob("*"))


def in_a_process(*words, before="", **options):
    script = f"{before}\nfrom tapwood.__main__ import start\nstart()"
    command = [sys.executable, "-c", script, "align", *OPTIONS, *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


@both_aligners
def test_each_lane_is_a_read_group_of_the_sample_that_the_first_file_names(aligner):
    first = [fastq(f"blood_S1_L001_R{mate + 1}_001.fastq.gz", [reads[mate] for reads in pairs()]) for mate in (0, 1)]
    second, third = paired(pairs(10, "copy"), "b"), fastq("single.fq", [("single", CHR2[:100])])
    reads = aligned(*first, "--lane", "{},{}".format(*second), "--lane", third, "--json", "a.json", aligner=aligner)
    assert read_groups() == [(f"blood.{number}", "blood") for number in (1, 2, 3)]
    assert {(read.query_name[0], read.get_tag("RG")) for read in reads} == {
        ("r", "blood.1"),
        ("c", "blood.2"),
        ("s", "blood.3"),
    }
    figures = json.loads(Path("a.json").read_text())
    assert [figures[key] for key in ("lanes", "reads", "mapped", "duplicates")] == [3, 141, 1, 20 / 141]
    assert (figures["aligner"].split()[0], written()) == (aligner, ["a.bam", "a.bam.bai"])


@pytest.mark.parametrize(
    ("options", "lengths"),
    [
        ([], {"truseq": 60, "custom": 80, "short": 25}),
        (["--adapters", ""], {"truseq": 93, "custom": 80, "short": 58}),
        (["--adapters", "ttggccaattggccaattgg,CCCCCAAAAA"], {"truseq": 93, "custom": 60, "short": 58}),
        (["--min-length", "26"], {"truseq": 60, "custom": 80}),
    ],
)
def test_the_adapters_and_the_least_length_are_those_given(options, lengths):
    reads = {"truseq": CHR1[:60] + TRUSEQ, "custom": CHR1[:60] + "TTGGCCAA" * 2 + "TTGG", "short": CHR1[:25] + TRUSEQ}
    assert {read.query_name: read.query_length for read in aligned(fastq("a.fq", reads.items()), *options)} == lengths


@pytest.mark.parametrize(("options", "marked"), [([], 4), (["--umi", "name"], 2), (["--keep-duplicates"], 0)])
def test_duplicates_go_by_place_or_by_umi_or_are_kept(options, marked):
    files = paired([pair(name, 500) for name in ("x:ACGTAC", "y:ACGTAC", "z:TTCAGG")])
    assert sum(read.is_duplicate for read in aligned(*files, "--sample", "my sample", *options)) == marked
    assert read_groups() == [("my sample.1", "my sample")]


@both_aligners
@pytest.mark.parametrize("reads", [[], [("junk", random_bases(100, 9))]], ids=["none", "unmapped"])
def test_a_sample_without_a_mapped_read_gets_its_bam(reads, aligner):
    assert [read.flag for read in aligned(fastq("a.fq.gz", reads), aligner=aligner)] == [4] * len(reads)


def test_plain_gzip_bgzf_and_bzip2_files_give_the_same_records():
    files = paired(pairs(400), suffix=".fq")
    for file in files:
        text = file.read_bytes()
        Path(f"{file}.gz").write_bytes(gzip.compress(text))
        Path(f"{file}.members.gz").write_bytes(gzip.compress(text[:1001]) + gzip.compress(text[1001:]))
        Path(f"{file}.bz2").write_bytes(bz2.compress(text))
        pysam.tabix_compress(str(file), f"{file}.bgz")
    plain = aligned(*files, "--sample", "s")
    assert [read.is_proper_pair for read in plain] == [True] * 800
    for suffix in (".gz", ".members.gz", ".bgz", ".bz2"):
        assert aligned(*(f"{file}{suffix}" for file in files), "--sample", "s") == plain, suffix


@both_aligners
@pytest.mark.parametrize("end", [5, 25, 200, -8, -1], ids=["header", "codes", "first block", "no CRC", "no size"])
def test_a_gzip_file_is_refused_wherever_it_is_cut(end, aligner, capsys):
    file = fastq("a.fq.gz", [reads[0] for reads in pairs()])
    file.write_bytes(file.read_bytes()[:end])
    assert align(file, aligner=aligner) == 1
    assert "a.fq.gz: truncated" in capsys.readouterr().err
    assert written() == []


def test_a_gzip_file_with_a_wrong_checksum_is_refused(capsys):
    file = fastq("a.fq", [reads[0] for reads in pairs()])
    Path("a.fq.gz").write_bytes(gzip.compress(file.read_bytes(), 0).replace(b"FFFF", b"FFEF", 1))
    assert align("a.fq.gz") == 1
    assert "a.fq.gz: truncated, damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("a_1.fq a_2.fq -o a_2.fq", "a_2.fq: "),
        ("a_1.fq a_2.fq -o link.fq", "link.fq: "),
        ("a_1.fq a_2.fq -o ref.fa", "ref.fa: "),
        ("a_1.fq --lane b.fq --json b.fq", "b.fq: "),
        ("a_1.fq a_2.fq --json out/a.bam", "a.bam: "),
        ("a_1.fq a_2.fq -o out/a.cram", "only BAM is written"),
        ("a_1.fq a_1.fq", "a_1.fq: is given twice"),
        ("a_1.fq a_2.fq --lane link.fq", "link.fq: is given twice"),
        ("a_2.fq a_1.fq", "a_2.fq holds read 2, and a_1.fq read 1; swap the first file and the second file"),
        ("b.fq --lane a_2.fq,a_1.fq", "a_2.fq holds read 2"),
        ("a_1.fq a_2.fq b.fq", "3 files are given as one lane"),
        ("a_1.fq missing.fq", "missing.fq: no such file"),
        ("ref.fa", "ref.fa: is a FASTA file, without qualities; give FASTQ files"),
        ("b.fq --umi 8M+T,8M+T", "single reads, but the umi has two read structures"),
        ("b.fq --umi somewhere", "--umi: 'somewhere' should be"),
        ("b.fq --adapters AC", "--adapters: 'AC' should be five or more bases"),
        ("b.fq --aligner bowtie2", "'bowtie2' should be"),
    ],
)
def test_a_mistake_is_refused_and_changes_no_file(words, said, capsys):
    files = [*paired(pairs(), suffix=".fq"), fastq("b.fq", [("x", CHR2[:100])]), Path("ref.fa")]
    Path("link.fq").symlink_to("a_1.fq")
    before = [file.read_bytes() for file in files]
    assert align(*words.split()) != 0
    assert said in capsys.readouterr().err
    assert ([file.read_bytes() for file in files], written()) == (before, [])


@pytest.mark.parametrize(("name", "said"), [("chr1", "have one name (chr1)"), ("pUC19(+)", "names (pUC19(+))")])
def test_a_contig_name_that_no_bam_can_have_is_refused_by_the_command_and_the_workflow(name, said, capsys):
    Path("bad.fa").write_text(f">chr1\n{CHR1}\n>{name}\n{CHR2}\n")
    assert (align(*paired(pairs()), "-r", "bad.fa"), written()) == (1, [])
    assert re.search(f"error: bad.fa: .*{re.escape(said)}; rename", capsys.readouterr().err)
    with pytest.raises(TapwoodError, match=re.escape(said)):
        choose(OWN, "bad.fa")


@both_aligners
@pytest.mark.slow
def test_a_full_disk_is_named_in_one_line_and_leaves_nothing(aligner):
    files = paired(pairs(2000))
    aligned(*files, aligner=aligner)  # This builds the index, and compiles what the other process runs.
    most = Path("out/a.bam").stat().st_size // 2
    shutil.rmtree("out")
    done = in_a_process(
        *files, "--aligner", aligner, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    )
    assert (done.returncode, "Traceback" in done.stderr, written()) == (1, False, [])
    assert "File too large" in done.stderr.splitlines()[-1]


def test_a_disk_that_fills_with_the_index_leaves_no_part_of_it(monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "pwrite", full)
    assert align(*paired(pairs())) == 1
    assert ".seeds: cannot be written (No space left on device)" in capsys.readouterr().err
    assert (list(Path("index").glob("*.seeds")), list(Path("index").glob("*.partial")), written()) == ([], [], [])


def fill_disk_at(name, monkeypatch):
    """Have writes to any file of this name fail for lack of room."""

    def open_full(path, *more, real=Path.open, **options):
        return real(Path("/dev/full") if path.name == name else path, *more, **options)

    monkeypatch.setattr(Path, "open", open_full)


@pytest.mark.parametrize("name", ["a.bam", "a.bam.bai", "a.json"])
def test_a_disk_that_fills_with_any_output_names_it_and_leaves_no_part_of_it(name, monkeypatch, capsys):
    fill_disk_at(f".{name}.{os.getpid()}.partial", monkeypatch)
    assert align(*paired(pairs()), "--json", "out/a.json") == 1
    assert f"out/{name}: cannot be written (No space left on device)" in capsys.readouterr().err.splitlines()[-1]
    assert written() == (["a.bam", "a.bam.bai"] if name == "a.json" else [])


def test_a_disk_that_fills_before_minibwas_index_is_built_is_named(monkeypatch, capsys):
    fill_disk_at("primary.fa", monkeypatch)
    assert align(*paired(pairs()), aligner=MINIBWA) == 1
    assert "error: index: cannot be written (No space left on device)" in capsys.readouterr().err
    assert list(Path("index").glob("*.partial")) == []


KILLED_WHILE_WRITING = """
import signal
from tapwood.align import bam_writer
bam_writer.find_chunks = lambda *_: signal.raise_signal(signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_kill_leaves_no_bam_and_the_next_run_clears_up_after_it():
    words = [*paired(pairs()), "--json", "out/a.json"]
    assert in_a_process(*words, "--aligner", OWN, before=KILLED_WHILE_WRITING).returncode == -signal.SIGKILL
    assert {Path(name).suffix for name in written()} == {".partial"}
    assert len(aligned(*words)) == 120
    assert written() == ["a.bam", "a.bam.bai", "a.json"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-8], lambda data: data[:-1] + bytes([data[-1] ^ 1])], ids=range(3)
)
def test_the_index_is_kept_and_a_damaged_one_is_built_again(damage, capsys):
    reads = aligned(*(files := paired(pairs())))
    [index] = Path("index").glob("*.seeds")
    whole, built = index.read_bytes(), index.stat().st_mtime_ns
    assert (aligned(*files), index.stat().st_mtime_ns) == (reads, built)
    index.write_bytes(damage(whole))
    assert (aligned(*files), index.read_bytes()) == (reads, whole)
    assert capsys.readouterr().err.count("this index is truncated or damaged") == 1


@both_aligners
def test_the_cache_keeps_an_index_for_each_reference(aligner, monkeypatch, capsys):
    monkeypatch.setattr("tapwood.cli.align.cache_root", lambda: Path("cache"))
    write_fasta(Path("other.fa"), {"chr1": CHR2})
    file = fastq("a.fq", [("x", CHR2[:100])])
    for fasta in ("ref.fa", "other.fa") * 2:
        assert tapwood("align", file, "-r", fasta, "-o", "a.bam", "--aligner", aligner, "--device", "cpu") == 0
    assert capsys.readouterr().err.count("building the index") == 2


def over_ambiguous_bases():
    """Write a reference with IUPAC codes and an N. Return reads over those, and each one's `NM` and `MD`."""
    second = edited(edited(edited(edited(CHR2, 550, "R"), 1050, "N"), 1550, "y"), 2050, "KN")
    write_fasta(Path("ref.fa"), {"chr1": CHR1, "chr2": second})
    cases = {
        "A_on_R": (edited(CHR2[500:600], 50, "A"), 1, "50R49"),
        "N_on_R": (edited(CHR2[500:600], 50, "N"), 1, "50R49"),
        "Y_on_R": (edited(CHR2[500:600], 50, "Y"), 1, "50R49"),
        "R_on_R": (edited(CHR2[500:600], 50, "R"), 0, "100"),
        "A_on_N": (edited(CHR2[1000:1100], 50, "A"), 1, "50N49"),
        "N_on_N": (edited(CHR2[1000:1100], 50, "N"), 0, "100"),
        "reversed": (mirror(CHR2[1500:1600]), 1, "50Y49"),
        "deleted": (CHR2[2000:2050] + CHR2[2052:2102], 2, "50^KN50"),
    }
    file = fastq("ambiguous.fq", [(name, case[0]) for name, case in cases.items()])
    return file, {name: case[1:] for name, case in cases.items()}


def test_md_has_the_references_iupac_codes_and_only_the_same_letter_matches_one():
    file, expected = over_ambiguous_bases()
    assert {read.query_name: (read.get_tag("NM"), read.get_tag("MD")) for read in aligned(file)} == expected


@pytest.mark.skipif(not shutil.which("PicardCommandLine"), reason="Picard is not installed")
@both_aligners
@pytest.mark.slow
def test_picard_finds_no_fault_in_unmapped_mates_split_reads_and_ambiguous_bases(aligner):
    """Of a split read, minibwa gives only the primary record."""
    junk, split = random_bases(100, 9), CHR1[4000:4080] + mirror(CHR2[1000:1070])
    odd = {
        "first_lost": (junk, mirror(CHR1[3000:3100])),
        "second_lost": (CHR1[3200:3300], junk),
        "both_lost": (junk, "N" * 100),
        "split": (split, mirror(CHR1[4200:4300])),
        "split_copy": (split, mirror(CHR1[4200:4300])),
        "split_alone": (junk, split),
        "both_split": (split, CHR2[2000:2075] + CHR1[5000:5075]),
        "apart": (CHR1[3500:3600], CHR2[200:300]),
        "gaps": (CHR1[2000:2050] + CHR1[2054:2104], mirror(CHR1[2200:2250] + "TTA" + CHR1[2250:2297])),
        "overhanging": (junk[:20] + CHR2[:80], mirror(CHR2[-80:] + junk[:20])),
    }
    files = paired([*pairs(), *([(name, bases) for bases in reads] for name, reads in odd.items())])
    singles = fastq("single.fq", [("one", split), ("other", junk)])
    reads = aligned(*files, "--lane", singles, "--lane", over_ambiguous_bases()[0], aligner=aligner)
    splits = {read.query_name for read in reads if read.is_supplementary}
    assert splits == ({"one", *(name for name in odd if "split" in name)} if aligner == OWN else set())
    assert {read.query_name for read in reads if read.is_mapped and read.mate_is_unmapped} == {
        "first_lost",
        "second_lost",
        "split_alone",
    }
    pysam.dict("ref.fa", "-o", "ref.dict")
    command = ["PicardCommandLine", "ValidateSamFile", "-I", "out/a.bam", "-R", "ref.fa"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "No errors found" in done.stdout) == (0, True), done.stdout + done.stderr
