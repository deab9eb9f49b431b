"""The commands and jobs with `--device gpu`, which parses too."""

import gzip
import shutil
import struct
import subprocess
import sys

import mitochondria
import numpy as np
import pysam
import pytest
from builders import Read, lines_of, random_bases, tapwood, write_bam, write_fasta
from digests import digested
from epigenomes import call_all, contents
from libraries import BISULFITE, NEURON, PLANT, TAPS, Library
from panels import Panel
from patients import Duplex, Patient

from tapwood.chemistry.rates import Chemistry
from tapwood.engine import gpu_reads, sample_run
from tapwood.genome.reference import Reference
from tapwood.genotyping.settings import CallSettings
from tapwood.hts import bgzf, bgzf_device, nvcomp
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.jobs import samples as jobs
from tapwood.profile import library
from tapwood.qc.settings import SpikeIns
from tapwood.reads import slabs_gpu
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.cuda_backend import CudaBackend
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError

pytestmark = pytest.mark.usefixtures("gpu")


def call(folder, reads, fasta, device, *options):
    folder.mkdir(exist_ok=True)
    outputs = "-o", folder / "a.vcf.gz", "--bed", folder / "a.bed.gz"
    return tapwood("call", reads, "-r", fasta, *outputs, "--all", "--device", device, "-@", 3, *options)


@pytest.fixture
def same_records(tmp_path, capsys):
    """Check that both devices write the same records and use the same reads, and return the GPU's log."""

    def check(reads, fasta, *options):
        found = []
        for device in ("cpu", "gpu"):
            assert call(tmp_path / device, reads, fasta, device, *options) == 0
            log = capsys.readouterr().err
            records = [lines_of(tmp_path / device / name) for name in ("a.vcf.gz", "a.bed.gz")]
            found.append((records, [line for line in log.splitlines() if ": used " in line]))
        assert found[0] == found[1]
        assert all(records)
        return log

    return check


def only_on_gpu(log):
    return "parsing on the GPU" in log and "on the CPU" not in log


def test_the_demos_bisulfite_sample(demo, same_records):
    assert only_on_gpu(same_records(demo / "bisulfite.bam", demo / "reference.fa"))


@pytest.mark.parametrize("chemistry", [TAPS, BISULFITE])
def test_libraries_whose_reads_tell_their_own_strands_and_escapes(tmp_path, same_records, chemistry):
    sample = Library(PLANT, chemistry=chemistry)
    assert only_on_gpu(same_records(*sample.write(tmp_path, sample.reads(directional=False, escaped=20))))
    bam, _ = digested(tmp_path, chemistry, "non-directional", copies=10, unmarked=1, diversity=2)
    log = same_records(bam, tmp_path / "ref.fa")
    assert only_on_gpu(log)
    assert "as in RRBS" in log


def test_a_simulated_sample(demo, same_records):
    assert only_on_gpu(same_records(demo / "patient.bam", demo / "reference.fa", "--nOT", "2,0,5,1"))


@pytest.mark.parametrize(
    "name", ["hg001-52x", "hg001-7x", "hg001-novaseq", "hg002-31x", "taps-lambda-reversed", "taps-mouse-lambda"]
)
@pytest.mark.slow
def test_real_reads(real_data, same_records, name):
    assert only_on_gpu(same_records(real_data / name / "reads.bam", real_data / name / "ref.fa.gz"))


def test_given_alleles(demo, tmp_path, same_records):
    reads, fasta, bases = demo / "patient.bam", demo / "reference.fa", pysam.FastaFile(demo / "reference.fa")["demo1"]
    alleles = [(at, bases[at : at + 1 + at % 3], bases[at] + "CG" * (at % 3 == 0)) for at in range(9, 60_000, 50)]
    lines = [f"demo1\t{at + 1}\t.\t{ref}\t{alt}\t.\t.\t.\n" for at, ref, alt in alleles]
    lines += ["\t".join([*line.split("\t")[:5], ".", ".", ".\n"]) for line in lines_of(demo / "control.truth.vcf.gz")]
    (tmp_path / "sites.vcf").write_text(
        "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines)
    )
    assert only_on_gpu(same_records(reads, fasta, "--sites", tmp_path / "sites.vcf", "--haploid", "demo2"))
    assert sum("RefCall" in line for line in lines_of(tmp_path / "gpu/a.vcf.gz")) > len(alleles)


def test_heteroplasmy(tmp_path, same_records):
    contigs, reads = (
        {"chrM": mitochondria.BASES},
        mitochondria.reads_of(mitochondria.TRANSVERSIONS | mitochondria.IN_CPGS),
    )
    assert only_on_gpu(
        same_records(write_bam(tmp_path / "m.bam", contigs, reads), write_fasta(tmp_path / "m.fa", contigs))
    )
    assert sum(":AF" in line and "PASS" in line for line in lines_of(tmp_path / "gpu/a.vcf.gz")) == 11


def test_a_tumour_and_its_normal(tmp_path):
    (tumour, normal, fasta), found = Patient().write(tmp_path), {}
    for device in ("cpu", "gpu"):
        vcf, segments, molecules = (tmp_path / f"{device}.{name}" for name in ("vcf", "segments.bed", "bed"))
        words = "somatic", tumour, "--normal", normal, "-r", fasta, "--device", device
        assert tapwood(*words, "-o", vcf, "--all", "--segments", segments) == 0
        assert tapwood(*words, "--mutations", vcf, "--molecules", molecules) == 0
        found[device] = list(map(lines_of, (vcf, segments, molecules)))
    assert found["cpu"] == found["gpu"]
    assert all(found["cpu"])


def test_duplex_molecules_from_fastq(tmp_path):
    sample, found = Duplex(), {}
    sample.alts[sample.bases.index("T", 2_000)] = "TGGA"
    *fastqs, fasta = sample.write_fastqs(tmp_path, sample.reads(copies=2))
    for device in ("cpu", "gpu"):
        words, bam = ("-r", fasta, "--device", device), tmp_path / f"{device}.bam"
        assert tapwood("align", *fastqs, *words, "--index", tmp_path, "--umi", "name", "-o", bam) == 0
        assert tapwood("call", bam, *words, "--all", "--phase", "-o", tmp_path / f"{device}.vcf") == 0
        found[device] = pysam.view(str(bam)), lines_of(tmp_path / f"{device}.vcf")
    assert found["cpu"] == found["gpu"]
    assert "\tYU:Z:" in found["cpu"][0]


@pytest.mark.slow
def test_a_cohorts_vcf(demo, tmp_path):
    found = {}
    for device in ("cpu", "gpu"):
        (tmp_path / device).mkdir()
        panel = Panel(tmp_path / device, demo / "reference.fa", device)
        for name in ("patient", "bisulfite", "control"):
            panel.add(name, demo / f"{name}.bam", ["demo1"], phase=name == "patient")
        found[device] = lines_of(panel.cohort_vcf(["patient", "bisulfite", "control"]))
    assert found["cpu"] == found["gpu"] != []


def test_a_library_with_every_departure_from_the_plain_chemistry(tmp_path, same_records):
    sample = Library(NEURON, wrong_strand=0.05)
    reads = sample.reads(20, group="a") + sample.reads(8, group="b", reverse=True, suffixes=True)
    reads += sample.reads(8, group="c", directional=False, tag="XG")
    bam, fasta = sample.write(tmp_path, reads, groups="abc")
    log = same_records(bam, fasta)
    assert only_on_gpu(log)
    assert all(said in log for said in ("conventions differ", "on the wrong strand", "outside CpGs"))
    for device in ("cpu", "gpu"):
        assert call(tmp_path / device, bam, fasta, device, "--cx", tmp_path / f"{device}.txt", "--nOB", "3,0,9,0") == 0
    assert lines_of(tmp_path / "cpu.txt") == lines_of(tmp_path / "gpu.txt") != []


@pytest.mark.parametrize(("stream_mib", "fits"), [(18, True), (1, False)])
@pytest.mark.slow
def test_a_window_that_does_not_fit_is_cut_and_at_last_left_to_the_cpu(
    gpu, demo, same_records, monkeypatch, stream_mib, fits
):
    if gpu == "exact":
        pytest.skip("this allocator has no limit")
    memory = gpu_reads.STREAMS * stream_mib << 20
    monkeypatch.setattr(gpu_reads, "open_gpu_reader", lambda reads, _: gpu_reads.GpuReader(reads, memory))
    monkeypatch.setattr(gpu_reads, "_PER_BYTE", 0.1)
    monkeypatch.setattr(gpu_reads, "_PER_POSITION", 1)
    cut, smaller = [], gpu_reads.GpuReader._smaller
    monkeypatch.setattr(
        gpu_reads.GpuReader, "_smaller", lambda *arguments: cut.append(arguments) or smaller(*arguments)
    )
    log = same_records(demo / "patient.bam", demo / "reference.fa")
    assert cut
    assert ("too deep for the GPU memory" in log) != fits


@pytest.mark.slow
def test_qc_and_every_format_are_the_same_on_both_devices(demo, tmp_path, capsys):
    given = [demo / "patient.bam", "-r", demo / "reference.fa", "-l", "demo1 demo2:1000-5000 demo2:5100-9000"]
    for device in ("cpu", "gpu"):
        formats = [f"--format={name}={tmp_path / device / name}" for name in ("callable", "merged", "bedmethyl", "cx")]
        assert tapwood("call", *given, "--device", device, *formats) == 0
        qc = ["--methylated-control", "demo3", "--json", tmp_path / device / "qc"]
        assert tapwood("qc", *given, "--device", device, *qc) == 0
        log = capsys.readouterr().err
    assert only_on_gpu(log)
    for path in (tmp_path / "cpu").iterdir():
        assert path.read_text() == (tmp_path / "gpu" / path.name).read_text() != ""


@pytest.mark.parametrize("name", ["demo", "hg001-52x", "taps-lambda-reversed"])
@pytest.mark.slow
def test_haplotypes_and_fragments_are_the_same_on_both_devices(request, tmp_path, capsys, name):
    if name == "demo":
        reads, fasta = (request.getfixturevalue("demo") / file for file in ("patient.bam", "reference.fa"))
    else:
        reads, fasta = (request.getfixturevalue("real_data") / name / file for file in ("reads.bam", "ref.fa.gz"))
    on_cpu = contents(call_all(tmp_path / "cpu", [reads], fasta))
    capsys.readouterr()
    assert contents(call_all(tmp_path / "gpu", [reads], fasta, "--device", "gpu")) == on_cpu
    assert only_on_gpu(capsys.readouterr().err)
    assert on_cpu["a.pat.gz"]


def test_training_parses_on_the_gpu_and_gives_the_model_of_the_cpu(gpu, demo, tmp_path, capsys):
    if gpu != "pooled":
        pytest.skip("the forests have no stand-in")
    truth = ["--truth", demo / "control.truth.vcf.gz", "--confident", demo / "control.confident.bed", "--trees", 8]
    for device in ("cpu", "gpu"):
        given = [demo / "control.bam", "-r", demo / "reference.fa", "--device", device, "-o", tmp_path / device]
        assert tapwood("train", *given, *truth) == 0
        log = capsys.readouterr().err
    assert only_on_gpu(log)
    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "gpu").read_bytes()


@pytest.mark.slow
def test_the_shards_of_one_sample_may_be_parsed_on_different_devices(demo, tmp_path, windows_of_a_tile):
    reads, fasta, profile, parse = [demo / "patient.bam"], demo / "reference.fa", tmp_path / "profile", ParseSettings()
    evidence, features, scores = ([tmp_path / f"{n}.{kind}" for n in range(3)] for kind in "efs")
    jobs.profile(reads, fasta, parse, "auto", SpikeIns(), 2, profile)
    choices = [], parse, Chemistry(), CallSettings(all_candidates=True, phase=True)
    optional = ["fragment_ids", "reference_runs", "cytosine_counts"]
    for shard, device in enumerate(["gpu", "cpu", "gpu"]):
        jobs.parse(
            reads, fasta, profile, None, *choices, 0, optional, [], shard, 3, Compute(device, 2), evidence[shard]
        )
    jobs.features(evidence, profile, Chemistry(), Compute("gpu", 2), features)
    jobs.score(features, profile, STARTER_MODEL, Compute("gpu", 2), scores)
    names = {"vcf": "a.vcf.gz", "bed": "a.bed.gz", "gvcf": "a.g.vcf.gz", "cx": "a.cx"}
    files = {kind: tmp_path / name for kind, name in names.items()}
    jobs.write("a", evidence, scores, fasta, profile, STARTER_MODEL, None, None, *choices, 2, files)
    more = "--phase", "--gvcf", tmp_path / "cpu/a.g.vcf.gz", "--cx", tmp_path / "cpu/a.cx"
    assert call(tmp_path / "cpu", *reads, fasta, "cpu", *more) == 0
    for path in files.values():
        assert lines_of(path) == lines_of(tmp_path / "cpu" / path.name) != []


def test_many_threads_may_be_the_first_to_launch_a_kernel(gpu, demo, tmp_path):
    if gpu != "pooled":
        pytest.skip("it needs a GPU, and a process of its own")
    command = ["call", demo / "patient.bam", "-r", demo / "reference.fa", "-o", tmp_path / "a.vcf", "--all", "-@", "16"]
    subprocess.run([sys.executable, "-m", "tapwood", *command, "--gpu"], check=True)
    assert call(tmp_path, demo / "patient.bam", demo / "reference.fa", "cpu") == 0
    assert lines_of(tmp_path / "a.vcf") == lines_of(tmp_path / "a.vcf.gz")


def test_a_small_run_takes_little_memory_and_gives_it_back(gpu, demo, tmp_path, monkeypatch):
    if gpu != "pooled":
        pytest.skip("only a real pool holds memory")
    held, close = [], gpu_reads.GpuReader.close

    def watched(reader):
        pools = [stream._pool for stream in reader._streams.made()]
        held.append(sum(pool.total_bytes() for pool in pools))
        close(reader)
        held.append(sum(pool.total_bytes() for pool in pools))

    monkeypatch.setattr(gpu_reads.GpuReader, "close", watched)
    assert call(tmp_path, demo / "patient.bam", demo / "reference.fa", "gpu") == 0
    before, after = held
    assert after == 0 < before < 1 << 30


def scattered_targets(folder):
    """Some share a tile or a read, some abut or cross a tile's edge, and most tiles have none."""
    starts = [1000, 1150, 1500, 16_380, 17_000, 49_151, 50_000, 82_000, 99_000]
    rows = [f"demo{contig}\t{start}\t{start + 150}\n" for contig in (1, 2) for start in starts[: 11 - 2 * contig]]
    (folder / "targets.bed").write_text("".join(rows))
    return f"@{folder / 'targets.bed'}"


def as_cram(demo, folder, *options):
    cram = folder / "a.cram"
    given = "-C", "--write-index", "-T", demo / "reference.fa", *options, "-o", cram, demo / "patient.bam"
    pysam.view(*map(str, given), catch_stdout=False)
    return cram


@pytest.mark.parametrize("kind", ["bam", "cram"])
@pytest.mark.slow
def test_scattered_targets_share_a_trip_and_give_every_output_of_the_cpu(demo, tmp_path, capsys, monkeypatch, kind):
    monkeypatch.setattr(slabs_gpu, "_CONTAINER_REACH", 100)
    trips, parse = [], gpu_reads.GpuReader._parse
    monkeypatch.setattr(gpu_reads.GpuReader, "_parse", lambda *given: trips.append(given[1]) or parse(*given))
    reads, found = demo / "patient.bam" if kind == "bam" else as_cram(demo, tmp_path), []
    for device in ("cpu", "gpu"):
        more = [f"--format={name}={tmp_path / device / name}" for name in ("callable", "cx")]
        more += ["--gvcf", tmp_path / device / "g.vcf", "-l", scattered_targets(tmp_path), "--device", device]
        outputs = contents(call_all(tmp_path / device, [reads], demo / "reference.fa", *more))
        used = [line for line in capsys.readouterr().err.splitlines() if ": used " in line]
        found.append((outputs, used, [lines_of(tmp_path / device / name) for name in ("callable", "cx", "g.vcf")]))
    assert found[0] == found[1]
    assert all(found[0][2])
    assert [len(group) for group in trips] == [2, 1]


def test_only_the_blocks_near_scattered_targets_are_read(demo, same_records, monkeypatch):
    sizes, inflate = [], bgzf_device.inflate
    monkeypatch.setattr(bgzf_device, "inflate", lambda *given: sizes.append(len(given[1])) or inflate(*given))
    assert only_on_gpu(
        same_records(demo / "patient.bam", demo / "reference.fa", "-l", "demo1:1000-1900 demo1:98800-99700")
    )
    volumes = Alignments([demo / "patient.bam"], Reference(demo / "reference.fa")).volumes["demo1"]
    assert len(sizes) == 1
    assert sizes[0] < volumes[:7].sum() / 2


@pytest.mark.slow
def test_a_cram_is_decoded_on_the_host_and_parsed_on_the_gpu(demo, tmp_path, same_records, monkeypatch):
    monkeypatch.setattr(slabs_gpu, "_SLAB_BYTES", 100_000)
    cram = as_cram(demo, tmp_path, "--output-fmt-option", "seqs_per_slice=500")
    assert only_on_gpu(same_records(cram, demo / "reference.fa"))


def test_many_small_windows_that_lie_far_apart_go_to_the_cpu(demo, same_records, monkeypatch):
    monkeypatch.setattr(gpu_reads, "_FEW", 1)
    regions = [word for contig in (1, 2, 3) for word in ("-l", f"demo{contig}:1000-1900")]
    assert "parsing 3 of 3 windows on the CPU" in same_records(demo / "patient.bam", demo / "reference.fa", *regions)


def test_a_very_long_gap_goes_to_the_cpu(tmp_path, same_records):
    contigs = {"chr1": (bases := random_bases(70_200))}
    bam = write_bam(tmp_path / "a.bam", contigs, [Read("r", 0, 0, bases[:50] + bases[70_050:70_100], "50M70000N50M")])
    assert "spans more than 65,536 bases" in same_records(bam, write_fasta(tmp_path / "ref.fa", contigs))


def test_the_log_says_why_the_cpu_parses(demo, same_records, monkeypatch):
    bam, fasta, region = demo / "patient.bam", demo / "reference.fa", "demo1:1-20000"
    assert "parsing on the CPU: the GPU needs 2 GiB" in same_records(bam, fasta, "-l", region, "--gpu-memory", 0)
    monkeypatch.setattr(gpu_reads, "nvcomp_problem", nvcomp.nvcomp_problem)
    monkeypatch.setattr(nvcomp, "_library", lambda: __import__("no_such_library"))
    assert "parsing on the CPU: nvCOMP 6 is not installed" in same_records(bam, fasta, "-l", region)


@pytest.fixture
def refusal(demo, tmp_path, capsys, monkeypatch):
    """The one error line of a call that must fail and leave nothing. Only the parser reads the file."""
    profile = library.profile_library(
        Alignments([demo / "patient.bam"], Reference(demo / "reference.fa")), ParseSettings()
    )
    monkeypatch.setattr(sample_run, "profile_library", lambda *_: profile)

    def refuse(bam):
        assert call(tmp_path / "out", bam, demo / "reference.fa", "gpu") == 1
        assert not list((tmp_path / "out").iterdir())
        (error,) = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
        return error

    return refuse


def edited_copy(demo, folder, edit):
    """`edit` changes the bytes of the ninth block. Returns the file, and where that block starts."""
    data = bytearray((demo / "patient.bam").read_bytes())
    start, end = bgzf.find_blocks(np.frombuffer(data, np.uint8)).compressed[8:10].tolist()
    data = data[:start] + edit(data[start:end]) + data[end:]
    (folder / "a.bam").write_bytes(data)
    shutil.copy(demo / "patient.bam.bai", folder / "a.bam.bai")
    return folder / "a.bam", start


# Only what is stored beside a deflate stream is damaged, since nvCOMP promises nothing for a corrupt stream.
@pytest.mark.parametrize(
    "trailer",
    [lambda crc, size: (crc ^ 1, size), lambda crc, size: (crc, size + 1), lambda crc, size: (0, 0)],
    ids=["crc", "length", "empty"],
)
@pytest.mark.slow
def test_a_wrong_stored_crc_or_length_is_an_error(demo, tmp_path, refusal, trailer):
    def edit(block):
        return block[:-8] + struct.pack("<II", *trailer(*struct.unpack("<II", block[-8:])))

    bam, start = edited_copy(demo, tmp_path, edit)
    assert f"a.bam: the block at byte {start:,} is corrupt" in refusal(bam)


def test_a_failed_status_is_an_error(demo, refusal, monkeypatch):
    def failing(*arguments, inflate=nvcomp.inflate):
        found = inflate(*arguments)
        found.statuses[-1] = 12
        return found

    monkeypatch.setattr(nvcomp, "inflate", failing)
    assert "is corrupt" in refusal(demo / "patient.bam")


def test_a_record_with_an_impossible_length_gets_the_error_of_the_cpu(demo, tmp_path, refusal):
    with pysam.AlignmentFile(demo / "patient.bam") as file:
        header, reads = file.header, list(file.fetch("demo1", 0, 2000))
    with pysam.AlignmentFile(tmp_path / "a.bam", "wb0", header=header) as out:
        for read in reads:
            out.write(read)
    data = bytearray(gzip.decompress((tmp_path / "a.bam").read_bytes()))
    (tmp_path / "a.bam").write_bytes(stored(data))
    pysam.index(str(tmp_path / "a.bam"))
    index = (tmp_path / "a.bam.bai").read_bytes()
    data[data.index(reads[200].query_name.encode() + b"\0") - 13] = 0x7F  # the top byte of its number of bases
    (tmp_path / "a.bam").write_bytes(stored(data))
    (tmp_path / "a.bam.bai").write_bytes(index)
    assert "a record has an impossible length" in refusal(tmp_path / "a.bam")


def stored(data):
    """Blocks that are not compressed, so that an edit moves none."""
    return bgzf.compress(np.frombuffer(data, np.uint8), 0)[0].tobytes() + bgzf.EOF_BLOCK


def test_a_device_fault_is_an_error(gpu, demo, refusal, monkeypatch):
    if gpu == "host":
        pytest.skip("the stand-in has no faults")
    import cupy

    def fault(*_):
        raise cupy.cuda.runtime.CUDARuntimeError(700)  # an illegal address

    with monkeypatch.context() as patch:
        patch.setattr(CudaBackend, "launch", fault)
        assert "the GPU failed (cudaErrorIllegalAddress" in refusal(demo / "patient.bam")
    with pytest.raises(TapwoodError, match=r"the GPU failed .* gave status"):
        nvcomp._call("nvcompBatchedDeflateDecompressGetRequiredAlignments", nvcomp._InflateOptions(), None)


def test_inflating_that_does_not_end_is_an_error(gpu, demo, tmp_path):
    if gpu != "pooled":
        pytest.skip("it needs a GPU, and a process of its own")
    script = (
        "import types; from tapwood.hts import nvcomp; from tapwood.runtime import gpu; nvcomp._PATIENCE = 0.1;"
        "never = types.SimpleNamespace(record=id, done=False, synchronize=int);"
        "gpu.Stream._done = property(lambda _: never, lambda *_: None); from tapwood.cli.main import main; main()"
    )
    command = ["call", demo / "patient.bam", "-r", demo / "reference.fa", "-o", tmp_path / "a.vcf.gz", "--gpu"]
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "error: the GPU failed (a step did not end within 0.1 s)" in done.stderr.splitlines()[-1]
    assert not list(tmp_path.iterdir())
