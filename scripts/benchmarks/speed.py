"""Measure the speed and memory of whole runs, beside only reading and inflating their input, and beside peers.

Prints the table of docs/measurements.md. Rows that need a GPU, bcftools or freebayes are left out where there is none.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from read_sets import pipe
from speed_inputs import GENOME_GBASES, USUAL_LEVEL, Inputs, random_alleles
from speed_meters import (
    Usage,
    checksum,
    decoding_seconds,
    forget,
    gpu_inflating_seconds,
    gpu_memory,
    inflating_seconds,
    reading_seconds,
    run,
)

from tapwood.engine.store import write_given
from tapwood.genome.reference import Reference
from tapwood.model.starter import STARTER_MODEL
from tapwood.runtime.device import choose_device, describe_device
from tapwood.runtime.process import tune_process

FRAGMENT_OUTPUTS = {
    "--asm": "asm.bed.gz",
    "--haplotype-bed": "haplotypes.bed.gz",
    "--pat": "a.pat.gz",
    "--per-read": "reads.bed.gz",
    "--bam": "a.bam",
}
OUTPUTS = FRAGMENT_OUTPUTS | {"--gvcf": "a.g.vcf.gz"}
_COHORT_SPACING, _NEWCOMER_SPACING = 200, 60_000
"""The bases for each allele that 100 people have and one lacks, and for each that one more person adds."""
_REPEATS = 3
_FEW_READS, _PEER_GBASES = "chr1:100001-110000", 0.03


def row(title: str, seconds: float, bases: int = 0, peak_bytes: int = 0, note: str = "") -> None:
    size, speed = (f"{bases / 1e9:.3g}", f"{bases / 1e6 / seconds:.0f}") if bases else ("", "")
    memory = f"{peak_bytes / 1e9:.1f}" if peak_bytes else ""
    print(f"| {title} | {size} | {seconds:.1f} | {speed} | {memory} | {note} |", flush=True)


class Bench:
    """A method for each part. The small input is a tenth of the genome."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.device, self.threads = inputs, choose_device("auto"), inputs.threads
        self.large, self.small = inputs.copies, max(inputs.copies // 10, 1)
        self.vcf, self.bed = inputs.work / "calls.vcf.gz", inputs.work / "calls.bed.gz"
        self._checksums: dict[object, list[int]] = {}

    def call(self, reads: Path, *options: object, **environment: str) -> Usage:
        """On the best device and on every core, unless the options say otherwise."""
        files = [reads, "-r", self.inputs.fasta, "-o", self.vcf, "--bed", self.bed, "--variants-only"]
        for path in (self.vcf, self.bed):
            path.unlink(missing_ok=True)
        usage = run([sys.executable, "-m", "tapwood", "call", *files, *options], **environment)
        if re.search("parsing .*on the CPU", usage.messages):
            raise SystemExit(f"the GPU did not parse everything:\n{usage.messages}")
        return usage

    def timed(self, title: str, reads: Path, bases: int, *options: object, repeats: int = 1) -> float:
        """The median run's row. Runs on the same reads and regions must give the same records."""
        with gpu_memory(watch=self.device == "gpu" and "cpu" not in options) as peaks:
            runs = sorted(self.call(reads, *options) for _ in range(repeats))
        usage = runs[repeats // 2]
        notes = [f"{runs[0].seconds:.1f} to {runs[-1].seconds:.1f}"] * (repeats > 1)
        notes += [*(f"{peak / 1e9:.1f} GB on the GPU" for peak in peaks), *re.findall("threads: (.*)", usage.messages)]
        row(title, usage.seconds, bases, usage.peak_bytes, "; ".join(notes))
        self._check(reads, [option for option in options if str(option).startswith(("@", "chr"))], self.vcf, self.bed)
        return usage.seconds

    def tiled(self, title: str, copies: int, *options: object, repeats: int = 1) -> float:
        return self.timed(title, self.inputs.bam(copies), self._bases(copies), *options, repeats=repeats)

    def start(self) -> None:
        """On a few reads of the genome, whose index and profile must still be read."""
        bam = self.inputs.bam(self.large)
        with tempfile.TemporaryDirectory() as cache:
            usage = self.call(bam, "-l", _FEW_READS, TAPWOOD_CACHE=cache, CUPY_CACHE_DIR=cache)
        row("start-up, the first after installing", usage.seconds)
        self.timed("start-up", bam, 0, "-l", _FEW_READS, repeats=_REPEATS)

    def hard(self) -> None:
        """The bases are those of the plain genome, which has a tenth fewer."""
        self._on_both_devices("a genome with hard places", self.inputs.hard(self.large))

    def bisulfite(self) -> None:
        self._on_both_devices("a genome of EM-seq", self.inputs.bisulfite(self.large))

    def genome(self) -> None:
        bam, bases = self.inputs.bam(self.large), self._bases(self.large)
        self.tiled("a genome", self.large, repeats=_REPEATS)
        self.tiled("a tenth of it", self.small)
        row("only reading it, 4 threads", reading_seconds(bam, 4), bases)
        if self.device == "gpu":
            self.tiled("a genome, in 3 GiB of the GPU", self.large, "--gpu-memory", 3)
            row("only inflating it on the GPU", gpu_inflating_seconds(bam, self.inputs.fasta), bases)

    def cpu(self) -> None:
        seconds = inflating_seconds(self.inputs.bam(self.large), list(self.inputs.lengths.values()), self.threads)
        row("only inflating it on the CPU", seconds, self._bases(self.large))
        self.tiled("a genome, on the CPU", self.large, "--device", "cpu")

    def disk(self) -> None:
        bam = self.inputs.bam(self.large)
        forget(bam)
        row("only reading it from disk, 4 threads", reading_seconds(bam, 4), self._bases(self.large))
        forget(bam)
        self.tiled("a genome, from disk", self.large)

    def targets(self, device: str = "auto") -> None:
        bam, bed = self.inputs.bam(self.large), self.inputs.small_targets()
        self.timed(f"small targets in a genome, device {device}", bam, 0, "-l", f"@{bed}", "--device", device)

    def exome(self, device: str = "auto") -> None:
        bam, bed, bases = self.inputs.exome()
        self.timed(f"an exome, device {device}", bam, bases, "-l", f"@{bed}", "--device", device)

    def cpu_regions(self) -> None:
        self.exome("cpu")
        self.targets("cpu")

    def cram(self) -> None:
        cram, bases = self.inputs.cram(self.small), self._bases(self.small)
        row("only decoding a CRAM, with htslib", decoding_seconds(cram, self.inputs.fasta, self.threads), bases)
        self.timed("start-up on it", cram, 0, "-l", _FEW_READS)
        self.timed("that CRAM", cram, bases)

    def peers(self) -> None:
        bam, cores = self.inputs.bam(copies := self.inputs.copies_for(_PEER_GBASES)), os.sched_getaffinity(0)
        fasta, vcf = self.inputs.fasta, self.inputs.work / "peer.vcf"
        peers: dict[str, list[list[str | Path]]] = {
            "bcftools": [["bcftools", "mpileup", "-Ou", "-f", fasta, bam], ["bcftools", "call", "-mv", "-o", vcf]],
            "freebayes": [["freebayes", "-f", fasta, "-v", vcf, bam]],
        }
        os.sched_setaffinity(0, {min(cores)})
        try:
            self.tiled("one core", copies, "--device", "cpu")
            self.tiled("one core, thirty times the reads", min(30 * copies, self.large), "--device", "cpu")
            for name in filter(shutil.which, peers):
                began = time.perf_counter()
                pipe(*peers[name])
                row(f"{name}, one core", time.perf_counter() - began, self._bases(copies))
        finally:
            os.sched_setaffinity(0, cores)

    def outputs(self) -> None:
        """The runs take turns, and each row has its median."""
        choices = [(), ("--gvcf",), ("--asm", "--haplotype-bed"), ("--pat", "--per-read")]
        bam = self.inputs.bam(self.small)
        turns = [[self._call_with(bam, flags) for flags in choices] for _ in range(_REPEATS)]
        medians = [sorted(runs)[_REPEATS // 2] for runs in zip(*turns, strict=True)]
        for flags, usage in zip(choices, medians, strict=True):
            stages = "".join(re.findall("threads: (.*)", usage.messages))
            note = f"{usage.seconds / medians[0].seconds - 1:+.0%}; {stages}"
            row(" ".join(["a tenth", *flags]), usage.seconds, self._bases(self.small), usage.peak_bytes, note)

    def modbam(self) -> None:
        """Beside the samtools that pysam holds, which is built with zlib, and any that is on the PATH."""
        bam, bases = self.inputs.bam(copies := max(self.small // 5, 1)), self._bases(copies)
        ours, copy = self._call_with(bam, ["--bam"]), self.inputs.work / "copy.bam"
        size = (self.inputs.work / OUTPUTS["--bam"]).stat().st_size
        row("--bam", ours.seconds, bases, ours.peak_bytes, f"{size / 1e9:.2f} GB")
        in_pysam = [sys.executable, "-c", "import pysam, sys; pysam.view(*sys.argv[1:], catch_stdout=False)"]
        command = ["samtools", "view"] if shutil.which("samtools") else in_pysam
        seconds = run([*command, "-b", f"-@{self.threads}", "-o", copy, bam]).seconds
        row("samtools view -b", seconds, bases, note=f"{copy.stat().st_size / 1e9:.2f} GB")

    def workflow(self) -> None:
        """Whole runs, with their QC and report."""
        folder, bam = self.inputs.work / "workflow", self.inputs.bam(self.large)
        for title, more in (("default", {}), ("stages", {"keep_evidence": True, "shards": 1})):
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "config").mkdir(parents=True)
            (folder / "samples.tsv").write_text(f"sample\treads\na\t{bam}\n")
            config = {"samples": "samples.tsv", "reference": str(self.inputs.fasta), **more}
            (folder / "config/config.yaml").write_text(json.dumps(config))
            seconds = run([sys.executable, "-m", "tapwood", "run", "--directory", folder]).seconds
            self._check(
                bam, ["workflow"], folder / "results/calls/a.vcf.gz", folder / "results/methylation/a.cpg.bed.gz"
            )
            share = sum(path.stat().st_size for path in (folder / "results/work/a").iterdir()) / bam.stat().st_size
            jobs = re.findall(r"(\w+) took ([\d.]+)", "".join(log.read_text() for log in folder.glob("logs/*/*.log")))
            note = f"intermediates are {share:.1%} of the BAM; {', '.join(map(' '.join, jobs))}"
            row(f"tapwood run, {title}", seconds, self._bases(self.large), note=note)

    def cohort(self) -> None:
        """One sample's jobs for a cohort's VCF. The other samples' alleles are drawn at random."""
        bam, work, bases = self.inputs.bam(self.large), self.inputs.work, self._bases(self.large)
        own, union, profile = work / "own.alleles", work / "union.alleles", work / "profile.json"

        log = work / "job.log"

        def job(title: str, *words: object) -> None:
            launcher = Path(__file__).parents[1] / "run_job.py"
            usage = run([sys.executable, launcher, *words, f"--reference={self.inputs.fasta}", f"--log={log}"])
            row(
                title, usage.seconds, bases, usage.peak_bytes, "".join(re.findall(r"[\d,]+ .*alleles", log.read_text()))
            )

        self.tiled("calling it", self.large)
        job("reading its alleles", "called", f"--vcf={self.vcf}", "--calling={}", f"--output={own}")
        reads, lists = ("--reads", bam, "--parse={}", f"--threads={self.threads}"), [own]
        job("its profile", "profile", *reads, "--chemistry=auto", "--spike-ins={}", f"--output={profile}")
        settings = (
            "--regions=[]",
            "--chemistry={}",
            "--calling={}",
            f"--model={STARTER_MODEL}",
            f"--device={self.device}",
        )
        (observed := work / "own.observed").unlink(missing_ok=True)
        for title, spacing in ("100 people's alleles", _COHORT_SPACING), ("one more's", _NEWCOMER_SPACING):
            lists.append(work / f"{spacing}.alleles")
            write_given(lists[-1], random_alleles(Reference(self.inputs.fasta), spacing))
            job(f"the union with {title}", "union", "--called", *lists, f"--output={union}")
            files = f"--profile={profile}", f"--union={union}", f"--called={own}", f"--output={observed}"
            job(f"observing it at {title}", "observe", *reads, *settings, *files)
        print(", ".join(f"{path.name} has {path.stat().st_size / 1e6:.0f} MB" for path in (observed, union)))

    def pair(self) -> None:
        """A tumour of the genome's depth and as much again, against the genome. Both devices must agree on a tenth."""
        fasta, segments = self.inputs.fasta, self.inputs.work / "segments.bed.gz"
        for copies, devices in (self.large, [self.device]), (self.small, dict.fromkeys((self.device, "cpu"))):
            tumour, normal = self.inputs.tumour(copies), self.inputs.bam(copies)
            for device in devices:
                files = tumour, "--normal", normal, "-r", fasta, "-o", self.vcf, "--segments", segments
                more = ["--all"] * (copies == self.small)
                usage = run([sys.executable, "-m", "tapwood", "somatic", *files, "--device", device, *more])
                stages = "; ".join(re.findall("threads: (.*)", usage.messages))
                row(
                    f"a tumour and its normal, {device}",
                    usage.seconds,
                    3 * self._bases(copies),
                    usage.peak_bytes,
                    stages,
                )
                self._check(tumour, more, self.vcf, segments)

    def piles(self) -> None:
        for reads in (1_000_000, 10_000_000):
            usage = self.call(self.inputs.pile(reads), "--device", "cpu", "-@", 1)
            row(f"a pile of {reads:,} reads, one core", usage.seconds, peak_bytes=usage.peak_bytes)
        for bases in (500_000, 1_500_000):
            bam, fasta = self.inputs.deep(bases)
            usage = self._call_with(bam, FRAGMENT_OUTPUTS, "-r", fasta)
            row(f"2,000x over {bases:,} bases, every output of fragments", usage.seconds, peak_bytes=usage.peak_bytes)

    def _on_both_devices(self, title: str, bam: Path) -> None:
        if self.device == "gpu":
            self.timed(title, bam, self._bases(self.large), repeats=_REPEATS)
        self.timed(f"{title}, on the CPU", bam, self._bases(self.large), "--device", "cpu")

    def _bases(self, copies: int) -> int:
        return copies * self.inputs.bases_per_copy

    def _check(self, reads: Path, regions: Sequence[object], *outputs: Path) -> None:
        found = [checksum(path, self.threads) for path in outputs]
        if self._checksums.setdefault((reads, *regions), found) != found:
            raise SystemExit("this run's records differ from an earlier one's")

    def _call_with(self, reads: Path, flags: Iterable[str], *more: object) -> Usage:
        files = {flag: self.inputs.work / OUTPUTS[flag] for flag in flags}
        for path in files.values():
            path.unlink(missing_ok=True)
        return self.call(reads, *itertools.chain(*files.items()), *more)


PARTS = (
    "start",
    "genome",
    "hard",
    "bisulfite",
    "targets",
    "exome",
    "cram",
    "outputs",
    "modbam",
    "peers",
    "cpu",
    "cpu_regions",
    "disk",
    "workflow",
    "cohort",
    "pair",
    "piles",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads: 0.6 GB a Gbase")
    parser.add_argument("--gbases", type=float, default=GENOME_GBASES, help="of the genome")
    parser.add_argument(
        "--level", type=int, default=USUAL_LEVEL, help="of the BAMs' compression; 1 is quickest to make"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()

    tune_process()  # so that the floors have the allocator's settings that a run has
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    run([sys.executable, "-m", "tapwood", "doctor", "--compile"])
    bench = Bench(inputs := Inputs(arguments.data, arguments.work.resolve(), arguments.gbases, arguments.level))
    size = inputs.bam(inputs.copies).stat().st_size
    print(f"On {describe_device(bench.device)} and {inputs.threads} cores. The genome's BAM has {size / 1e9:.1f} GB.\n")
    print("| run | Gbases | seconds | Mbases/s | peak GB | |\n|---|---|---|---|---|---|")
    for part in arguments.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
