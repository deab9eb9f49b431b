"""What a core facility does to the workflow: install it elsewhere, queue it, kill it, and change it afterwards."""

import gzip
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import minibwa
import pysam
import pytest
import yaml
from builders import lines_of, tapwood, write_fasta

pytest.importorskip("snakemake")
pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RESULTS = ["results/calls/a.vcf.gz", "results/methylation/a.cpg.bed.gz"]
SHEET = 'sample,reads,regions,nOT,sex\na,theirs/patient.bam,theirs/my targets.bed,"0,0,6,0",male\n'
CONFIG = {"samples": "sheet.csv", "reference": "theirs/reference.fa", "shards": 1, "threads": 2, "keep_evidence": True}


def configure(folder, sheet=SHEET, **changes):
    (folder / "config").mkdir(exist_ok=True)
    (folder / "config/config.yaml").write_text(yaml.safe_dump(CONFIG | {"device": "cpu"} | changes))
    (folder / "sheet.csv").write_text(sheet)


def command(folder, *options):
    return [sys.executable, "-m", "tapwood", "run", "--directory", str(folder), "--cores", "2", *options]


def run(*words, **options):
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def planned(text):
    """Each job of a dry run, by rule and sample."""
    return set(re.findall(r"rule (\w+):\n(?: {4,}\w.*\n)*? +wildcards: sample=(\w+)", text))


def threads_of(text):
    return {rule: int(n) for rule, n in re.findall(r"rule (\w+):\n(?: {4,}\w.*\n)*? +threads: (\d+)", text)}


@pytest.fixture(scope="module")
def finished(demo, tmp_path_factory):
    """A run on files without indexes, which was killed while it parsed and then started again."""
    folder = tmp_path_factory.mktemp("facility")
    (folder / "theirs").mkdir()
    for name in ("reference.fa", "patient.bam"):
        shutil.copy(demo / name, folder / "theirs")
    (folder / "theirs/my targets.bed").write_text("demo2\t1000\t40000\n")
    configure(folder)
    with subprocess.Popen(command(folder, *RESULTS), start_new_session=True, stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not list(folder.glob("logs/parse/*")):
            time.sleep(0.01)
        os.killpg(first.pid, signal.SIGKILL)
    assert not (folder / RESULTS[0]).exists()
    assert "was killed" in run(*command(folder, *RESULTS))
    return folder


def test_a_killed_run_ends_with_the_records_of_the_command(demo, finished, tmp_path):
    options = ["-r", demo / "reference.fa", "-l", "demo2:1001-40000", "--nOT", "0,0,6,0", "--variants-only"]
    assert tapwood("call", demo / "patient.bam", *options, "-o", tmp_path / "a.vcf", "--bed", tmp_path / "a.bed") == 0
    assert len(lines_of(tmp_path / "a.vcf")) > 100
    assert [lines_of(finished / name) for name in RESULTS] == [lines_of(tmp_path / name) for name in ("a.vcf", "a.bed")]


def test_the_command_in_the_header_gives_the_same_records_without_the_config(finished, tmp_path):
    (command,) = re.findall("##tapwoodCommand=(.*)", gzip.decompress((finished / RESULTS[0]).read_bytes()).decode())
    folder = shutil.copytree(
        finished, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("config", "*.gz")
    )
    run(sys.executable, "-m", *shlex.split(command), cwd=folder)
    assert [lines_of(folder / name) for name in RESULTS] == [lines_of(finished / name) for name in RESULTS]


def test_nothing_is_written_beside_the_users_files(finished):
    assert sorted(os.listdir(finished / "theirs")) == ["my targets.bed", "patient.bam", "reference.fa"]  # noqa: PTH208


def test_a_full_disk_leaves_no_result(finished, tmp_path):
    work, most = finished / "results/work/a", (finished / RESULTS[1]).stat().st_size - 1  # the VCF would fit
    options = {
        **{"evidence": work / "0.full.evidence", "scores": work / "0.scores", "profile": work / "profile.json"},
        **{"reference": finished / "results/indexes/reference.fa", "model": ROOT / "src/tapwood/model/starter.tapwood"},
        **{"sample": "a", "regions": "[]", "parse": "{}", "chemistry": "{}", "calling": '{"variants_only": true}'},
        **{"threads": 1, "log": tmp_path / "log"},
    }
    files = {
        "vcf": "a.vcf.gz",
        "bed": "a.bed.gz",
        "tallies": "a.json",
        "callable": "deep.bed.gz",
        "fingerprint": "a.npz",
    }
    done = subprocess.run(
        [
            sys.executable,
            ROOT / "scripts/run_job.py",
            "write",
            "--given",
            "--phase",
            *(word for name, file in files.items() for word in ("--files", name, tmp_path / file)),
            *(f"--{key}={value}" for key, value in options.items()),
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n"), "File too large" in done.stderr) == (1, 1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_a_new_sample_and_threshold_rerun_only_the_writing_of_the_others(finished):
    configure(finished, SHEET + "b,theirs/patient.bam\n", calling={"ml": 0.9})
    jobs = planned(run(*command(finished, "--dry-run")))
    assert {rule for rule, sample in jobs if sample == "a"} - {"qc"} == {"write"}
    assert {("index_bam", "b"), ("parse", "b"), ("write", "b")} < jobs


def test_a_new_model_reruns_nothing_before_the_scores(finished):
    shutil.copy(ROOT / "src/tapwood/model/starter.tapwood", finished / "mine.tapwood")
    configure(finished, model="mine.tapwood")
    assert planned(run(*command(finished, "--dry-run", *RESULTS))) == {("score", "a"), ("write", "a")}


def test_a_wrong_contig_stops_the_run_before_any_job(finished):
    configure(finished, calling={"haploid": ["MT"]})
    done = subprocess.run(command(finished), capture_output=True, text=True)
    assert done.returncode == 1
    assert "config key calling.haploid: MT is not in the reference" in done.stderr
    assert "localrule" not in done.stderr


def test_one_job_in_a_module_gives_the_records_of_the_stages(demo, finished, tmp_path):
    (tmp_path / "theirs").symlink_to(finished / "theirs")
    for name in ("patient.bam", "patient.bam.bai"):
        (tmp_path / name).symlink_to(demo / name)
    (tmp_path / "sheet.csv").write_text(SHEET.replace("theirs/patient", "patient"))
    config = {"samples": "sheet.csv", "reference": str(demo / "reference.fa"), "device": "cpu", "one_job": True}
    (tmp_path / "Snakefile").write_text(
        f'module taps:\n    snakefile: "{ROOT}/workflow/Snakefile"\n    config: {config}\n    prefix: "taps"\n'
        "use rule * from taps as taps_*\n"
    )
    output = run(sys.executable, "-m", "snakemake", "--cores", "2", f"taps/{RESULTS[0]}", cwd=tmp_path)
    assert planned(output) == {("taps_profile", "a"), ("taps_call", "a")}
    assert [lines_of(tmp_path / "taps" / name) for name in RESULTS] == [lines_of(finished / name) for name in RESULTS]


@pytest.mark.parametrize(
    ("device", "staged", "on_gpu"),
    [
        ("auto", False, ["call"]),
        ("auto", True, ["features", "score"]),
        ("gpu", True, ["features", "score", "parse", "parse", "parse"]),
        ("cpu", True, []),
    ],
)
def test_on_slurm_a_sample_queues_for_one_gpu_once_unless_the_config_insists(
    finished, tmp_path, device, staged, on_gpu
):
    (tmp_path / "theirs").symlink_to(finished / "theirs")
    configure(tmp_path, device=device, shards=3, keep_evidence=staged, threads=None)
    snakefile, profile = ROOT / "workflow/Snakefile", ROOT / "workflow/profiles/slurm"
    options = ["--profile", profile, "--dry-run"]
    output = run(sys.executable, "-m", "snakemake", "-s", snakefile, *options, cwd=tmp_path)
    asking = re.findall(r"rule (\w+):\n(?: {4,}\w.*\n)*? +resources: .*\bgpu=1", output)
    assert sorted(asking) == sorted(on_gpu)
    assert output.count("Group job device") == staged


@pytest.mark.parametrize(("samples", "threads", "expected"), [(1, None, 16), (2, None, 8), (40, None, 8), (1, 3, 3)])
def test_the_samples_share_the_machines_cores(demo, tmp_path, samples, threads, expected):
    sheet = "sample,reads\n" + "".join(f"s{number},{demo}/patient.bam\n" for number in range(samples))
    configure(tmp_path, sheet, reference=str(demo / "reference.fa"), threads=threads, keep_evidence=False)
    assert threads_of(run(*command(tmp_path, "--dry-run", "--cores", "16")))["call"] == expected


def asked_for_aligning(folder, aligner, device="cpu"):
    """A dry run's output, and the memory in MB that each job asks Slurm for."""
    (folder / "a.fq").write_text("@r\nACGT\n+\nFFFF\n")
    settings = {"reference": "ref.fa.gz", "threads": 1, "device": device, "alignment": {"aligner": aligner}}
    configure(folder, "sample,fastq_1\na,a.fq\na,b.fq\nb,a.fq\n", **settings)
    (folder / "b.fq").write_text("@s\nACGT\n+\nFFFF\n")
    options = ["--profile", ROOT / "workflow/profiles/slurm", "--dry-run"]
    output = run(sys.executable, "-m", "snakemake", "-s", ROOT / "workflow/Snakefile", *options, cwd=folder)
    asked = re.findall(r"rule (\w+):\n(?: {4,}\w.*\n)*? +resources: .*\bmem_mb=(\d+)", output)
    return output, {rule: int(megabytes) for rule, megabytes in asked}


@pytest.fixture
def two_megabases(tmp_path):
    """A reference whose file has far fewer bytes than bases."""
    fasta = tmp_path / "ref.fa.gz"
    pysam.tabix_compress(str(write_fasta(tmp_path / "plain.fa", {"chr1": "ACGTTGCA" * 250_000})), str(fasta))
    pysam.faidx(str(fasta))
    return fasta


def test_memory_follows_the_bases_and_none_is_asked_to_build_an_index_that_is_there(tmp_path, two_megabases):
    """Building minibwa's index takes 22 bytes a base. Holding it takes 4.25, beside the packed reference."""
    _, without = asked_for_aligning(tmp_path, "minibwa")
    minibwa.Index.build(two_megabases, two_megabases, meth=True)
    _, beside = asked_for_aligning(tmp_path, "minibwa")
    assert beside["aligner_index"] == 1500
    assert 2 * 22 <= without["aligner_index"] - 1500 <= 2 * 28
    assert 2 * 4.25 < beside["align"] - 4700 <= 2 * 6


@pytest.mark.parametrize(("aligner", "on_gpu"), [("tapwood", ["align", "align", "aligner_index"]), ("minibwa", [])])
@pytest.mark.usefixtures("two_megabases")
def test_a_sample_is_aligned_in_one_job_and_only_our_aligner_queues_for_a_gpu(tmp_path, aligner, on_gpu):
    output, _ = asked_for_aligning(tmp_path, aligner, "auto")
    assert output.count("rule align:") == 2
    assert sorted(re.findall(r"rule (align\w*):\n(?: {4,}\w.*\n)*? +resources: .*\bgpu=1", output)) == on_gpu


@pytest.mark.usefixtures("two_megabases")
def test_an_aligner_that_knows_no_conversion_is_warned_of_once(tmp_path):
    assert asked_for_aligning(tmp_path, "bwa-mem2")[0].count("bwa-mem2 takes conversion for error") == 1


def test_planning_needs_only_snakemake(demo, tmp_path):
    """Under conda, only the jobs have the rest. Here the names would be checked, and the demo's header read."""
    configure(tmp_path, f"sample,reads,regions\na,{demo}/patient.bam,demo1\n", reference=str(demo / "reference.fa"))
    assert tapwood("init", tmp_path / "new") == 0
    bare = (
        "import runpy, sys; sys.modules.update(pysam=None, numba=None, deflate=None, cyvcf2=None);"
        "runpy.run_module('snakemake', run_name='__main__')"
    )
    for folder, sample in ((tmp_path, "a"), (tmp_path / "new", "control")):
        plan = run(sys.executable, "-c", bare, "-s", ROOT / "workflow/Snakefile", "--dry-run", cwd=folder)
        assert ("write", sample) in planned(plan)


def test_the_wheel_runs_its_own_workflow_and_package(tmp_path):
    pytest.importorskip("hatchling")
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    installed = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    run(sys.executable, "-m", "tapwood", "init", "new", **installed)
    plan = run(*command("new", "--dry-run", "--printshellcmds"), **installed)
    launcher = tmp_path / "site/tapwood/shipped/scripts/run_job.py"
    assert f"{launcher} demo " in plan
    assert {("evaluate", "control"), ("write", "control"), ("call", "patient")} < planned(plan)
    assert not {("call", "control"), ("parse", "patient")} & planned(plan)
    needs = next((tmp_path / "site").glob("*.dist-info/METADATA")).read_text()
    assert re.search(r"^Requires-Dist: snakemake<[\d.]+,>=[\d.]+$", needs, re.MULTILINE)

    (tmp_path / "site/numpy.py").write_text("raise SystemExit('a conda job took a package from beside the wheel')")
    probe = f"import runpy; runpy.run_path('{launcher}')['load_package'](); import numpy, tapwood; print(tapwood)"
    assert str(tmp_path / "site/tapwood") in run(sys.executable, "-I", "-c", probe)


def test_init_keeps_what_is_there(tmp_path, capsys):
    assert tapwood("init", tmp_path) == 0
    (tmp_path / "config/samples.tsv").write_text("mine")
    (tmp_path / "config/config.yaml").unlink()
    assert tapwood("init", tmp_path) == 1
    assert "samples.tsv: is already there" in capsys.readouterr().err
    assert (tmp_path / "config/samples.tsv").read_text() == "mine"
    assert not (tmp_path / "config/config.yaml").exists()


def test_the_cytosine_report_is_that_of_the_command_and_the_reads_are_read_once(demo, finished, tmp_path):
    """This changes the stored evidence, so it comes after the other tests of the finished run."""
    configure(finished, outputs={"formats": ["cx"]})
    assert {rule for rule, _ in planned(run(*command(finished, "--dry-run")))} - {"qc"} == {
        "parse",
        "features",
        "score",
        "write",
    }
    run(*command(finished, report := "results/formats/a.CX_report.txt.gz"))
    options = ["-r", demo / "reference.fa", "-l", "demo2:1001-40000", "--nOT", "0,0,6,0"]
    assert tapwood("call", demo / "patient.bam", *options, "--cx", tmp_path / "a.txt") == 0
    assert lines_of(finished / report) == lines_of(tmp_path / "a.txt") != []
