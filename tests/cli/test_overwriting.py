"""No command destroys an input or a file of another kind, and each replaces its own earlier output."""

import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pysam
import pytest
from builders import lines_of, tapwood
from input_files import write_cram

from tapwood.cli.overwriting import Kind, refuse_overwriting
from tapwood.model.file import load_model, save_model
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.settings import CALLABLE, FORMATS
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file, write_text

CALL = "call reads.bam -r ref.fa -l @targets.bed --device cpu"
TRUTH = "-r ref.fa -l @targets.bed --truth truth.vcf"
WRITERS = {
    "vcf": (CALL + " -o {}", "out.vcf.gz"),
    "bcf": (CALL + " -o {}", "out.bcf"),
    "bed": (CALL + " --bed {}", "out.bed"),
    "format": (CALL + " --format bismark={}", "out.txt"),
    "qc": ("qc reads.bam -r ref.fa -l @targets.bed --device cpu --json {}", "out.json"),
    "evaluate": (f"evaluate truth.vcf {TRUTH} --confident confident.bed --json {{}}", "out.json"),
    "explain": ("explain reads.bam -r ref.fa -l chr1:98 --device cpu --plot {}", "out.svg"),
    "simulate": (f"simulate {TRUTH} -o {{}}", "out.bam"),
    "fastq": (f"simulate {TRUTH} -o {{}}", "out.fq.gz"),
    "convert": ("simulate -r ref.fa --from-bam reads.bam -o {}", "out.bam"),
    "train": (f"train reads.bam {TRUTH} --confident confident.bed -o {{}}", "out.model"),
}


@pytest.fixture
def refusal(here, capfd):
    def run(command):
        before = {path: path.read_bytes() for path in here.iterdir()}
        capfd.readouterr()
        assert tapwood(*command.split()) == 1
        assert {path: path.read_bytes() for path in here.iterdir()} == before
        (line,) = capfd.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("writer", WRITERS)
def test_an_input_or_its_index_is_refused_under_any_name(here, refusal, writer, link):
    command, name = WRITERS[writer]
    given = [path for path in sorted(here.iterdir()) if path.name.removesuffix(".bai").removesuffix(".fai") in command]
    assert len(given) >= 4
    for path in given:
        getattr(here / name, link)(path)
        assert f"{name}: is also " in refusal(command.format(name))
        (here / name).unlink()


@pytest.mark.parametrize("name", ["reads.bam.bai", "reads.bai", "reads.bam.csi", "ref.fa.fai", "../here/ref.fa.gzi"])
def test_the_name_of_an_inputs_index_is_refused_whether_or_not_it_exists(refusal, name):
    assert "is also the index of the input" in refusal(f"{CALL} -o {name}")


@pytest.mark.parametrize(
    ("command", "beside"),
    [
        (f"{CALL} -o out.vcf.gz", "out.vcf.gz.tbi"),
        (f"{CALL} --bed out.bed.gz", "out.bed.gz.csi"),
        (f"simulate {TRUTH} -o out.bam", "out.bam.bai"),
        (f"simulate {TRUTH} -o out.bam", "out.beta.bed.gz"),
    ],
)
def test_what_is_written_beside_an_output_is_checked_too(here, refusal, command, beside):
    (here / beside).symlink_to("targets.bed")
    assert f"{beside}: is also an input (targets.bed)" in refusal(command)
    (here / beside).unlink()
    shutil.copy(here / "ref.fa", here / beside)
    assert f"{beside}: is a FASTA" in refusal(command)


@pytest.mark.parametrize("outputs", ["-o a --bed ./a", "-o a.vcf.gz --bed a.vcf.gz.tbi", "-o a.gz.tbi --bed a.gz"])
def test_two_outputs_cannot_share_a_name(refusal, outputs):
    assert "is also another output" in refusal(f"{CALL} {outputs}")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_of_another_kind_is_refused_under_any_name(here, refusal, writer):
    command, name = WRITERS[writer]
    cram = write_cram(shutil.copy(here / "reads.bam", here / "other.bam"), here / "ref.fa")
    others = {Kind.CRAM: cram, Kind.FASTA: "ref.fa", Kind.INDEX: "reads.bam.bai", Kind.REGIONS: "targets.bed"}
    others |= {Kind.BAM: "reads.bam"} if not name.endswith(".bam") else {}
    others |= {Kind.VCF: "truth.vcf"} if writer not in ("vcf", "bcf") else {}
    others |= {Kind.MODEL: STARTER_MODEL} if writer != "train" else {}
    for kind, other in others.items():
        shutil.copy(other, name)
        assert f"{name}: is {kind.words}, and not" in refusal(command.format(name))


def test_a_file_that_is_not_recognised_is_replaced_only_if_it_is_empty_or_named_as_the_output(here, refusal):
    for name, text in {"notes.txt": "sample\treads\n", "failed.vcf": "command not found\n", "empty": ""}.items():
        (here / name).write_text(text)
    assert "notes.txt: exists, and is not a VCF" in refusal(f"{CALL} -o notes.txt")
    assert tapwood(*CALL.split(), "-o", "failed.vcf", "--bed", "empty") == 0
    assert [len(lines_of(here / name)) for name in ("failed.vcf", "empty")] == [3, 2]


@pytest.mark.parametrize("writer", [writer for writer in WRITERS if writer != "train"])
@pytest.mark.slow
def test_a_link_stays_and_its_target_is_written_again_and_again(here, writer):
    command, name = WRITERS[writer]
    (here / name).symlink_to("store/blob")
    for _ in range(2):
        assert tapwood(*command.format(name).split()) == 0
        assert (here / name).is_symlink()
        assert (here / "store/blob").stat().st_size > 0


@pytest.mark.parametrize("region", ["chr1", "chr1:300-"], ids=["with rows", "without"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_every_output_of_call_is_known_again_by_what_it_holds(here, region, suffix):
    outputs = [f"--format={name}={name}{suffix * (name != 'bigwig')}" for name in (*FORMATS, CALLABLE)]
    command = ["call", "reads.bam", "-r", "ref.fa", "-l", region, "-o", f"a{suffix}", "--bed", f"b{suffix}", *outputs]
    assert [tapwood(*command), tapwood(*command)] == [0, 0]


def test_a_model_is_known_again_by_what_it_holds(here):
    assert refuse_overwriting([], [(shutil.copy(STARTER_MODEL, here / "mine"), Kind.MODEL)]) is None


@pytest.mark.parametrize("index_is_linked", [False, True])
def test_a_links_target_keeps_an_index_that_fits(here, index_is_linked):
    assert tapwood(*CALL.split(), "--variants-only", "-o", "store/a.vcf.gz") == 0
    for suffix in ["", ".tbi"] if index_is_linked else [""]:
        (here / f"link.vcf.gz{suffix}").symlink_to(f"store/a.vcf.gz{suffix}")
    assert tapwood(*CALL.split(), "-o", "link.vcf.gz") == 0
    assert (here / "link.vcf.gz.tbi").is_symlink() == index_is_linked
    for name in ("link.vcf.gz", "store/a.vcf.gz"):
        with pysam.VariantFile(name) as file:
            assert [record.pos for record in file.fetch("chr1")] == [98, 101, 102]


@pytest.mark.parametrize("target", ["pipe", "/dev/null", "/dev/stdout"])
@pytest.mark.parametrize(
    ("command", "name"),
    [WRITERS["bcf"], WRITERS["simulate"], WRITERS["convert"], (CALL + " --format=bigwig={}", "a.bw")],
)
def test_a_stream_is_refused_for_a_format_that_cannot_be_streamed(here, capsys, command, name, target):
    os.mkfifo("pipe")
    (here / name).symlink_to(target)
    assert tapwood(*command.format(name).split()) == 1
    assert f"{name}: is a pipe" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "/proc/thread-self/fd/{}", "link", "folder/{}"])
@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_descriptor_is_written_at_its_own_offset_under_any_name(here, name, mode):
    with (here / "log").open(mode, buffering=0) as file:
        (here / "folder").symlink_to("/dev/fd")
        (here / "link").symlink_to(f"folder/{file.fileno()}")
        file.write(b"before\n")
        write_text(Path(name.format(file.fileno())), "ours\n" * 100_000)
        file.write(b"after\n")
    assert (here / "log").read_text() == "before\n" + "ours\n" * 100_000 + "after\n"


def test_a_descriptor_of_another_process_is_added_to(here):
    (here / "log").write_text("before\n")
    with (here / "log").open("ab") as file, subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file) as other:
        write_text(Path(f"/proc/{other.pid}/fd/1"), "ours\n")
    assert (here / "log").read_text() == "before\nours\n"


def test_a_descriptor_may_be_a_socket():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        write_text(Path(f"/dev/fd/{ours.fileno()}"), "ours")
        assert theirs.recv(10) == b"ours"


@pytest.mark.parametrize("size", [1, 1_000_000])
@pytest.mark.parametrize(("path", "mode", "cause"), [("/dev/full", "wb", "No space"), ("truth.vcf", "rb", "Bad file")])
def test_a_descriptor_that_cannot_be_written_is_named_with_the_cause(here, path, mode, cause, size):
    with Path(path).open(mode) as file, pytest.raises(TapwoodError, match=rf"/dev/fd/\d+: cannot be written \({cause}"):
        write_text(Path(f"/dev/fd/{file.fileno()}"), "x" * size)
    assert (here / "truth.vcf").read_text().startswith("##fileformat")


def test_a_descriptor_that_is_closed_or_leads_to_an_input_is_refused(here, refusal):
    assert "/dev/fd/987: no such descriptor is open" in refusal(f"{CALL} -o /dev/fd/987")
    assert "is also another output" in refusal(f"{CALL} -o - --bed /dev/stdout")
    with (here / "targets.bed").open("ab") as file:
        assert "is also an input (targets.bed)" in refusal(f"{CALL} --bed /dev/fd/{file.fileno()}")


@pytest.mark.parametrize(
    ("command", "name", "start"),
    [
        (*WRITERS["vcf"], b"##fileformat"),
        (*WRITERS["bed"], b"#chr"),
        (CALL + " --bam {}", "out.bam", b"BAM"),
        (*WRITERS["qc"], b"{"),
        (*WRITERS["evaluate"], b"{"),
        (*WRITERS["fastq"], b"@"),
        *((WRITERS["explain"][0], f"out.{kind}", start) for kind, start in (("png", b"\x89PNG"), ("pdf", b"%PDF"))),
    ],
)
@pytest.mark.slow
def test_each_command_adds_to_the_file_behind_a_descriptor_and_writes_no_index(here, command, name, start):
    (here / "log").write_bytes(b"before")
    with (here / "log").open("ab") as file:
        (here / name).symlink_to(f"/dev/fd/{file.fileno()}")
        assert tapwood(*command.format(name).split()) == 0
    kept, added = (held := (here / "log").read_bytes())[:6], held[6:]
    assert kept == b"before"
    assert (gzip.decompress(added) if name.endswith((".gz", ".bam")) else added).startswith(start)
    assert not [*here.glob(f"{name}.*"), *here.glob("log.*")]


def test_a_model_can_be_streamed(here):
    model = load_model(STARTER_MODEL)
    with (here / "mine").open("wb") as file, whole_file(Path(f"/dev/fd/{file.fileno()}")) as partial:
        save_model(model, partial)
    assert load_model(here / "mine").forests.keys() == model.forests.keys()


def test_no_index_is_written_beside_a_pipe(here):
    os.mkfifo("a.vcf.gz")
    with subprocess.Popen(["cat", "a.vcf.gz"], stdout=subprocess.PIPE) as reader:
        assert tapwood(*CALL.split(), "-o", "a.vcf.gz") == 0
        assert b"chr1\t98\t" in gzip.decompress(reader.stdout.read())
    assert not list(here.glob("a.vcf.gz.*"))


@pytest.mark.parametrize("name", ["/dev/stdout", "-"])
@pytest.mark.parametrize(("writer", "heading"), [("qc", "Status"), ("evaluate", "F1")])
def test_json_on_standard_output_is_alone_there(here, capfd, writer, heading, name):
    assert tapwood(*WRITERS[writer][0].format(name).split()) == 0
    printed = capfd.readouterr()
    assert json.loads(printed.out)
    assert heading in printed.err


@pytest.mark.slow
def test_standard_output_by_any_name_adds_to_a_file_that_the_shell_appends_to(here):
    for name in ("/dev/stdout", "/dev/fd/1"):
        with (here / "both.bed").open("ab") as file:
            subprocess.run([sys.executable, "-m", "tapwood", *CALL.split(), "--bed", name], stdout=file, check=True)
    assert [line.split()[1] for line in lines_of(here / "both.bed")] == ["100", "101"] * 2
