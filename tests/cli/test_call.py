import gzip
import json
import shutil
import subprocess
import sys

import pandas as pd
import pysam
import pytest
from builders import lines_of, random_bases, tapwood, write_fasta

from tapwood.model.file import model_hash
from tapwood.model.starter import STARTER_MODEL
from tapwood.runtime.device import gpu_problem
from tapwood.sinks import files as sinks

needs_bcftools = pytest.mark.skipif(not shutil.which("bcftools"), reason="bcftools is not installed")


def call(folder, reads, reference, *options):
    """The VCF's and the BED's records."""
    vcf, bed = folder / "calls.vcf.gz", folder / "cpg.bed.gz"
    assert tapwood("call", *reads, "-r", reference, "-o", vcf, "--bed", bed, "--all", "--device", "cpu", *options) == 0
    return lines_of(vcf), lines_of(bed)


@pytest.fixture(scope="module")
def called(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("called")
    return folder, call(folder, [demo / "patient.bam"], demo / "reference.fa", "-@", 1)


@pytest.mark.slow
def test_the_starter_model_calls_a_genome_that_it_never_saw(demo, called, tmp_path):
    truth = ["--truth", demo / "patient.truth.vcf.gz", "--confident", demo / "control.confident.bed"]
    assert (
        tapwood("evaluate", called[0] / "calls.vcf.gz", "-r", demo / "reference.fa", *truth, "--json", tmp_path / "a")
        == 0
    )
    assert json.loads((tmp_path / "a").read_text())["snv"]["genotype"]["f1"] > 0.98


def test_reads_without_qualities_are_called_nearly_as_well(demo, tmp_path):
    with (
        pysam.AlignmentFile(demo / "patient.bam") as source,
        pysam.AlignmentFile(tmp_path / "a.bam", "wb", template=source) as target,
    ):
        for read in source.fetch("demo2"):
            read.query_qualities = None
            target.write(read)
    pysam.index(str(tmp_path / "a.bam"))
    call(tmp_path, [tmp_path / "a.bam"], demo / "reference.fa")
    truth = ["--truth", demo / "patient.truth.vcf.gz", "--confident", demo / "control.confident.bed", "-l", "demo2"]
    assert (
        tapwood("evaluate", tmp_path / "calls.vcf.gz", "-r", demo / "reference.fa", *truth, "--json", tmp_path / "a")
        == 0
    )
    assert json.loads((tmp_path / "a").read_text())["snv"]["genotype"]["f1"] > 0.97


def test_beta_follows_the_planted_methylation(demo, called):
    ours, planted = (pd.read_csv(path, sep="\t") for path in (called[0] / "cpg.bed.gz", demo / "patient.beta.bed.gz"))
    both = ours.merge(planted, on=["#chr", "start", "strand"]).dropna()
    assert len(both) > 0.97 * len(planted)
    assert abs((both.beta_est - both.expected_beta).mean()) < 0.02
    assert both.beta_est.corr(both.expected_beta) > 0.9


def test_threads_and_window_size_do_not_change_the_records(demo, called, tmp_path, windows_of_a_tile):
    assert call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "-@", 3) == called[1]


def test_regions_cut_through_every_cpg_give_each_row_once(demo, called, tmp_path):
    vcf, bed = called[1]
    cuts = [int(line.split()[2]) for line in bed if line.startswith("demo2") and "\t+\t" in line][:200]
    regions = [f"demo2:{start + 1:,}-{end}" for start, end in zip([0, *cuts], cuts, strict=False)]
    options = [word for region in [*reversed(regions), "demo2:5-900"] for word in ("-l", region)]
    some_vcf, some_bed = call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", *options)
    assert some_bed == [line for line in bed if line.startswith("demo2") and int(line.split()[1]) <= cuts[-1]]
    assert some_vcf[:-1] == [line for line in vcf if line.startswith("demo2") and int(line.split()[1]) <= cuts[-1]]


@pytest.mark.parametrize("side", [0, 1])
def test_a_region_of_one_base_of_a_cpg_gives_both_rows(demo, called, tmp_path, side):
    rows = called[1][1][100:102]
    contig, _, position = rows[side].split()[:3]
    assert call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "-l", f"{contig}:{position}")[1] == rows


@pytest.mark.slow
def test_a_cram_and_a_bam_with_other_reads_give_the_calls_of_one_file(demo, called, tmp_path):
    cram, bam, reference = tmp_path / "a.cram", tmp_path / "b.bam", demo / "reference.fa"
    pysam.view(
        "-b", "-s", "1.5", "-o", str(tmp_path / "a.bam"), "-U", str(bam), str(demo / "patient.bam"), catch_stdout=False
    )
    pysam.view("-C", "-T", str(reference), "-o", str(cram), str(tmp_path / "a.bam"), catch_stdout=False)
    pysam.index(str(cram))
    pysam.index("-c", str(bam))
    assert call(tmp_path, [cram, bam], reference, "-@", 2) == called[1]


def test_a_soft_masked_crlf_reference_without_an_index_gives_the_same_calls(demo, called, tmp_path):
    (tmp_path / "ref.fa").write_bytes((demo / "reference.fa").read_bytes().lower().replace(b"\n", b"\r\n"))
    assert call(tmp_path, [demo / "patient.bam"], tmp_path / "ref.fa") == called[1]
    assert not (tmp_path / "ref.fa.fai").exists()


@needs_bcftools
@pytest.mark.parametrize("name", ["a.vcf", "a.vcf.gz", "a.bcf"])
def test_bcftools_reads_each_format_without_a_warning(demo, called, tmp_path, name):
    options = ["--all", "--sample-name", "a b;$(x)", "--nOT", " Auto", "-o", tmp_path / name]
    assert tapwood("call", demo / "patient.bam", "-r", demo / "reference.fa", *options) == 0
    check = ["bcftools", "norm", "--check-ref", "e", "-f", demo / "reference.fa", "-Ou", "-o", "/dev/null"]
    subprocess.run([*check, tmp_path / name], check=True, capture_output=True)
    done = subprocess.run(["bcftools", "view", tmp_path / name], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert [line for line in done.stdout.splitlines() if line[0] != "#"] == called[1][0]
    assert f"##tapwoodModel=sha256:{model_hash(STARTER_MODEL)}\n" in done.stdout
    assert "\tFORMAT\ta b;$(x)\n" in done.stdout


def test_with_no_output_named_the_vcf_goes_to_standard_output(demo, called, capfd):
    assert tapwood("call", demo / "patient.bam", "-r", demo / "reference.fa", "--all", "--unpaired") == 0
    out, messages = capfd.readouterr()
    assert [line for line in out.splitlines() if line[0] != "#"] == called[1][0]
    assert "running on the" in messages


def test_with_every_read_filtered_out_the_outputs_are_valid_and_empty(demo, tmp_path, capfd):
    assert call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "-q", 200) == ([], [])
    assert "low MAPQ" in capfd.readouterr().err
    with pysam.VariantFile(tmp_path / "calls.vcf.gz") as file:
        assert list(file.fetch("demo1")) == []


@pytest.mark.parametrize(("device", "says_why"), [("auto", True), ("cpu", False)])
def test_falling_back_to_the_cpu_says_why(demo, tmp_path, device, says_why, capfd, monkeypatch):
    monkeypatch.setattr("tapwood.runtime.device.gpu_problem", lambda: "the driver is old")
    call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "-l", "demo3", "--device", device)
    assert ("running on the CPU, since the driver is old" in capfd.readouterr().err) == says_why


@pytest.mark.parametrize("option", ["--ml", "--gpu-memory"])
def test_nan_is_refused(demo, option, capfd):
    assert tapwood("call", demo / "patient.bam", "-r", demo / "reference.fa", option, "nan") == 2
    assert "nan is not a number" in capfd.readouterr().err


def no_index(folder):
    (folder / "patient.bam.bai").unlink()


def truncated(folder):
    data = (folder / "patient.bam").read_bytes()
    (folder / "patient.bam").write_bytes(data[: len(data) // 2])


def corrupt_near_the_end(folder):
    data = bytearray((folder / "patient.bam").read_bytes())
    data[-100_000] ^= 1
    (folder / "patient.bam").write_bytes(data)


def wrong_reference(folder):
    with pysam.FastaFile(str(folder / "reference.fa")) as file:
        contigs = {name: random_bases(length) for name, length in zip(file.references, file.lengths, strict=True)}
    write_fasta(folder / "reference.fa", contigs)


def damaged_model(folder):
    data = bytearray(STARTER_MODEL.read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "my.model").write_bytes(data)
    return ["--model", "my.model"]


def no_gpu(_):
    if not gpu_problem():
        pytest.skip("this machine has a GPU")
    return ["--device", "gpu"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (no_index, "patient.bam: has no index"),
        (truncated, "patient.bam: truncated"),
        (corrupt_near_the_end, "is corrupt"),
        (wrong_reference, "reference.fa: not the reference"),
        (damaged_model, "my.model: damaged"),
        (no_gpu, "the GPU was asked for"),
        (lambda _: ["--bed", "patient.bam"], "is also an input"),
        (lambda _: ["--nOB", "1,2"], "four whole numbers"),
        (lambda _: ["-l", "chr1"], "demo1"),
        (lambda _: ["-l", "control.confident.bed"], "write @control.confident.bed"),
        (lambda folder: (folder / "none.bed").touch() or ["-l", "@none.bed"], "holds no regions"),
        (lambda _: ["-o", "out/b.bed.gz"], "use --bed"),
    ],
)
@pytest.mark.slow
def test_a_fault_gives_one_line_and_leaves_no_output(demo, tmp_path, fault, words):
    folder = shutil.copytree(demo, tmp_path / "in")
    command = [sys.executable, "-m", "tapwood", "call", "patient.bam", "-r", "reference.fa"]
    outputs = ["-o", "out/a.vcf.gz", "--bed", "out/a.bed.gz"]
    done = subprocess.run([*command, *outputs, *(fault(folder) or [])], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith("tapwood: error: ")
    assert words in line
    assert list(folder.glob("out/*")) == []


def test_a_late_failure_leaves_earlier_results_as_they_were(demo, called, tmp_path, monkeypatch):
    call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "-l", "demo3")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def full_disk(contig, records):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sinks, "format_bed", full_disk)
    outputs = ["-o", tmp_path / "calls.vcf.gz", "--bed", tmp_path / "cpg.bed.gz"]
    assert tapwood("call", demo / "patient.bam", "-r", demo / "reference.fa", *outputs) == 1
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_loads_no_compiler():
    script = "import sys, tapwood.cli.main; assert not {'numba', 'numpy', 'pysam', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_the_gpu_writes_the_records_of_the_cpu(demo, called, tmp_path):
    assert call(tmp_path, [demo / "patient.bam"], demo / "reference.fa", "--device", "gpu", "-@", 4) == called[1]


@needs_bcftools
def test_real_taps_counts_equal_those_of_another_caller(real_data, tmp_path):
    folder = real_data / "taps-mouse-lambda"
    with (
        pysam.AlignmentFile(folder / "reads.bam") as source,
        pysam.AlignmentFile(bam := tmp_path / "a.bam", "wb", template=source) as target,
    ):
        for read in source:  # that caller restores no clips, so they are cut off
            bases, qualities = read.query_alignment_sequence, read.query_alignment_qualities
            read.cigartuples = [each for each in read.cigartuples or () if each[0] != pysam.CSOFT_CLIP]
            read.query_sequence, read.query_qualities = bases, qualities
            target.write(read)
    pysam.index(str(bam))
    call(tmp_path, [bam], folder / "ref.fa.gz", "-f", 3, "--nOT", "0, 0,0,0", "--nOB", "0,0,0,0")
    expected, ours = (pd.read_csv(path, sep="\t") for path in (folder / "expected-counts.bed", tmp_path / "cpg.bed.gz"))
    assert len(expected.merge(ours, on=["#chr", "start", "strand", "mod", "unmod"])) >= 0.995 * len(expected)
    done = subprocess.run(["bcftools", "view", tmp_path / "calls.vcf.gz"], capture_output=True, check=True)
    assert done.stderr == b""


def test_a_real_reversed_library_is_detected(real_data, tmp_path):
    folder = real_data / "taps-lambda-reversed"
    call(tmp_path, [folder / "reads.bam"], folder / "ref.fa.gz")
    assert b"StrandConvention=reversed" in gzip.decompress((tmp_path / "calls.vcf.gz").read_bytes())
    assert pd.read_csv(tmp_path / "cpg.bed.gz", sep="\t").beta_est.mean() > 0.8


@pytest.mark.slow
def test_real_giab_reads_converted_in_silico_are_called_by_a_model_that_never_saw_them(real_data, tmp_path):
    folder, bam, result = real_data / "hg002-31x", tmp_path / "converted.bam", tmp_path / "result.json"
    assert tapwood("simulate", "-r", folder / "ref.fa.gz", "--from-bam", folder / "reads.bam", "-o", bam) == 0
    call(tmp_path, [bam], folder / "ref.fa.gz")
    truth = ["--truth", folder / "truth.vcf.gz", "--confident", folder / "confident.bed"]
    assert tapwood("evaluate", tmp_path / "calls.vcf.gz", "-r", folder / "ref.fa.gz", *truth, "--json", result) == 0
    scores = json.loads(result.read_text())
    assert scores["training_overlap"]["bases"] == 0
    assert scores["snv"]["genotype"]["f1"] >= 0.99
