"""Measure the speed and memory of whole runs, beside only inflating the BAM and beside bcftools.

Prints the table of docs/speed.md. Parts that need a GPU or bcftools are left out where there is none.
"""

import argparse
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pysam
from datasets import SIMULATED, pipe
from speed_inputs import Inputs
from speed_meters import Usage, forget, gpu_memory, inflating_seconds, reading_seconds, run

from tapwood.runtime.device import choose_device, describe_device

PARTS = ("large", "disk", "variants", "workflow", "cold", "peer", "pile", "fragments", "gvcf", "modbam", "deep")
PATHS = {
    "all on the GPU": ("--device", "gpu"),
    "parsing on the CPU": ("--device", "gpu", "--gpu-memory", 0),
    "all on the CPU": ("--device", "cpu"),
}
FRAGMENT_OUTPUTS = {
    "--asm": "asm.bed.gz",
    "--haplotype-bed": "haplotypes.bed.gz",
    "--pat": "a.pat.gz",
    "--per-read": "reads.bed.gz",
    "--bam": "a.bam",
}
OUTPUTS = FRAGMENT_OUTPUTS | {"--gvcf": "a.g.vcf.gz"}
_REPEATS = 3
_FEW_READS = "copy1:100001-110000"


def row(title: str, seconds: float, bases: int = 0, start_up: float = 0, peak_bytes: int = 0, note: str = "") -> None:
    size, speed = (f"{bases / 1e9:.1f}", f"{bases / 1e6 / seconds:.0f}") if bases else ("", "")
    steady = f"{bases / 1e6 / (seconds - start_up):.0f}" if start_up else ""
    memory = f"{peak_bytes / 1e9:.2f}" if peak_bytes else ""
    print(f"| {title} | {size} | {seconds:.1f} | {speed} | {steady} | {memory} | {note} |", flush=True)


def digest(paths: tuple[Path, Path], contig: str) -> str:
    """Of a contig's records, but for its name and the VCF's rows without a variant."""
    found = hashlib.sha256()
    for path in paths:
        with pysam.TabixFile(str(path)) as file:
            found.update(
                "\n".join(line[len(contig) :] for line in file.fetch(contig) if "GT:GQ:DP" not in line).encode()
            )
    return found.hexdigest()


class Bench:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.device, self.threads = inputs, choose_device("auto"), inputs.threads
        self.large, self.small = len(inputs.contigs), max(len(inputs.contigs) // 10, 1)
        self.vcf, self.bed = inputs.work / "calls.vcf.gz", inputs.work / "calls.bed.gz"
        self.paths = [name for name, options in PATHS.items() if self.device == "gpu" or "gpu" not in options]
        self.start_up: dict[str, float] = {}
        """For each path, the time of a run on next to no reads."""
        self._digests: set[str] = set()

    def call(self, reads: Path, path: str, *options: object, cpgs: bool = False, **environment: str) -> Usage:
        """On every core, unless the options say otherwise."""
        files = [reads, "-r", self.inputs.fasta, "-o", self.vcf, "--bed", self.bed]
        defaults = [*PATHS[path], "-@", self.threads, *([] if cpgs else ["--variants-only"])]
        usage = run([sys.executable, "-m", "tapwood", "call", *files, *defaults, *options], **environment)
        if path == "all on the GPU" and "on the CPU" in usage.messages:
            raise SystemExit(f"the GPU did not parse everything:\n{usage.messages}")
        return usage

    def warm_up(self) -> None:
        self._call_with(self.inputs.bam(1), OUTPUTS, "-l", _FEW_READS)
        for path in self.paths:
            self.call(self.inputs.bam(1), path, "-l", _FEW_READS)
            self.start_up[path] = self.call(self.inputs.bam(1), path, "-l", _FEW_READS).seconds

    def timed_call(
        self,
        path: str,
        copies: int,
        *options: object,
        threads: int = 0,
        title: str = "",
        cpgs: bool = False,
        cram: bool = False,
    ) -> float:
        reads, threads = self.inputs.cram(copies) if cram else self.inputs.bam(copies), threads or self.threads
        with gpu_memory(watch="gpu" in PATHS[path]) as peaks:
            usage = self.call(reads, path, "-@", threads, *options, cpgs=cpgs)
        notes = [*(f"{peak / 1e9:.1f} GB on the GPU" for peak in peaks), *re.findall("threads: (.*)", usage.messages)]
        bases, title = copies * self.inputs.bases_per_copy, f"{path}, -@ {threads}{title and ', ' + title}"
        row(title, usage.seconds, bases, self.start_up[path], usage.peak_bytes, "; ".join(notes))
        self.check_records(self.vcf, self.bed, copies)
        return usage.seconds

    def check_records(self, vcf: Path, bed: Path, copies: int) -> None:
        """Every contig has the same reads, so in every run each must have the same variants and CpG rows."""
        contigs = self.inputs.contigs[:copies]
        with ProcessPoolExecutor(self.threads) as pool:
            self._digests.update(pool.map(functools.partial(digest, (vcf, bed)), contigs))
        if len(self._digests) > 1:
            raise SystemExit("this run's records differ from an earlier one's")

    def large_run(self) -> None:
        seconds = inflating_seconds(self.inputs.bam(self.large), [self.inputs.length] * self.large, self.threads)
        row(f"only inflating, {self.threads} threads", seconds, self.large * self.inputs.bases_per_copy)
        for path in self.paths:
            self.timed_call(path, self.large)
        if self.device == "gpu":
            self.timed_call(self.paths[0], self.large, threads=4)
            self.timed_call(self.paths[0], self.large, "--gpu-memory", 14, title="14 GiB of the GPU")

    def disk(self) -> None:
        bam, bases = self.inputs.bam(self.large), self.large * self.inputs.bases_per_copy
        row("only reading, from the page cache, 4 threads", reading_seconds(bam, 4), bases)
        forget(bam)
        row("only reading, from disk, 4 threads", reading_seconds(bam, 4), bases)
        forget(bam)
        self.timed_call(self.paths[0], self.large, title="from disk")

    def variants(self) -> None:
        for path in self.paths[:2]:
            self.timed_call(path, self.small)
            self.timed_call(path, self.small, title="CpG rows in the VCF", cpgs=True)
        path = self.paths[:2][-1]
        self.timed_call(path, self.small, title="from CRAM", cram=True)
        self.timed_call(path, self.small, threads=4)
        self.timed_call(path, 1, threads=1)

    def workflow(self) -> None:
        """Whole runs, with their QC and report. Start-up is the same jobs on a region with next to no reads."""
        folder, bam = self.inputs.work / "workflow", self.inputs.bam(self.large)
        for title, more in (("default", {}), ("stages", {"keep_evidence": True, "shards": 1})):
            config, seconds = {"samples": "samples.tsv", "reference": str(self.inputs.fasta), **more}, []
            for regions in ([_FEW_READS], []):
                shutil.rmtree(folder, ignore_errors=True)
                (folder / "config").mkdir(parents=True)
                (folder / "samples.tsv").write_text(f"sample\treads\na\t{bam}\n")
                (folder / "config/config.yaml").write_text(json.dumps(config | {"regions": regions}))
                seconds.append(run([sys.executable, "-m", "tapwood", "run", "--directory", folder]).seconds)
            results = folder / "results/calls/a.vcf.gz", folder / "results/methylation/a.cpg.bed.gz"
            self.check_records(*results, self.large)
            share = sum(path.stat().st_size for path in (folder / "results/work/a").iterdir()) / bam.stat().st_size
            jobs = re.findall(r"(\w+) took ([\d.]+)", "".join(log.read_text() for log in folder.glob("logs/*/*.log")))
            note = f"intermediates are {share:.1%} of the BAM; {', '.join(map(' '.join, jobs))}"
            row(f"tapwood run, {title}", seconds[1], self.large * self.inputs.bases_per_copy, seconds[0], note=note)

    def cold(self) -> None:
        with tempfile.TemporaryDirectory() as cache:
            usage = self.call(
                self.inputs.bam(1), self.paths[0], "-l", _FEW_READS, TAPWOOD_CACHE=cache, CUPY_CACHE_DIR=cache
            )
        row(f"start-up with an empty compile cache, {self.paths[0]}", usage.seconds, peak_bytes=usage.peak_bytes)

    def peer(self) -> None:
        bam, cores = self.inputs.bam(1), os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            ours, began = self.timed_call("all on the CPU", 1, threads=1, title="one core"), time.perf_counter()
            pipe(
                ["bcftools", "mpileup", "-Ou", "-f", self.inputs.fasta, bam],
                ["bcftools", "call", "-mv", "-Oz", "-o", self.inputs.work / "bcftools.vcf.gz"],
            )
            theirs = time.perf_counter() - began
        finally:
            os.sched_setaffinity(0, cores)
        row("bcftools, one core", theirs, self.inputs.bases_per_copy, note=f"{theirs / ours:.1f} times as long")

    def pile(self) -> None:
        for reads in (1_000_000, 10_000_000):
            usage = self.call(self.inputs.pile(reads), "all on the CPU", "-@", 1)
            row(f"a pile of {reads:,} reads, all on the CPU, 1 thread", usage.seconds, peak_bytes=usage.peak_bytes)

    def fragments(self) -> None:
        self._added([(), ("--asm", "--haplotype-bed"), ("--pat", "--per-read")], self.large, self.small)

    def gvcf(self) -> None:
        self._added([(), ("--gvcf",)], self.large)

    def _added(self, choices: list[tuple[str, ...]], *sizes: int) -> None:
        """The runs take turns, and each row has its median."""
        for copies in sizes:
            bam = self.inputs.bam(copies)
            turns = [[self._call_with(bam, flags) for flags in choices] for _ in range(_REPEATS)]
            medians = [sorted(runs)[_REPEATS // 2] for runs in zip(*turns, strict=True)]
            for flags, usage in zip(choices, medians, strict=True):
                stages = "".join(re.findall("threads: (.*)", usage.messages))
                note = f"{usage.seconds / medians[0].seconds - 1:+.0%}; {stages}"
                title = " ".join([self.paths[0], *flags])
                row(title, usage.seconds, copies * self.inputs.bases_per_copy, 0, usage.peak_bytes, note)

    def modbam(self) -> None:
        """Beside the samtools that pysam holds, which is built with zlib, and any that is on the PATH."""
        bam, bases = self.inputs.bam(self.small), self.small * self.inputs.bases_per_copy
        ours, copy = self._call_with(bam, ["--bam"]), self.inputs.work / "copy.bam"
        size = (self.inputs.work / FRAGMENT_OUTPUTS["--bam"]).stat().st_size
        row(f"{self.paths[0]} --bam", ours.seconds, bases, 0, ours.peak_bytes, f"{size / 1e9:.2f} GB")
        in_pysam = [sys.executable, "-c", "import pysam, sys; pysam.view(*sys.argv[1:], catch_stdout=False)"]
        peers = {"pysam's samtools": in_pysam} | (
            {"samtools": ["samtools", "view"]} if shutil.which("samtools") else {}
        )
        for name, command in peers.items():
            seconds = run([*command, "-b", f"-@{self.threads}", "-o", copy, bam]).seconds
            note = f"{copy.stat().st_size / 1e9:.2f} GB; --bam takes {ours.seconds / seconds:.2f} times as long"
            row(f"{name} view -b, {self.threads} threads", seconds, bases, note=note)

    def deep(self) -> None:
        for bases in (500_000, 1_500_000):
            usage = self._call_with(self.inputs.deep(bases), FRAGMENT_OUTPUTS, "-r", self.inputs.source / "ref.fa.gz")
            row(f"2,000x over {bases:,} bases, every output of fragments", usage.seconds, peak_bytes=usage.peak_bytes)

    def _call_with(self, reads: Path, flags: Iterable[str], *more: object) -> Usage:
        files = {flag: self.inputs.work / OUTPUTS[flag] for flag in flags}
        for path in files.values():
            path.unlink(missing_ok=True)
        return self.call(reads, self.paths[0], *itertools.chain(*files.items()), *more)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads: 0.25 GB a copy")
    parser.add_argument("--copies", type=int, default=68, help="of the 10 Mb chromosome, 0.3 Gbases each")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()

    inputs = Inputs(arguments.data / SIMULATED, arguments.work.resolve(), arguments.copies)
    bench = Bench(inputs)
    bench.call(inputs.bam(1), bench.paths[0], "--all")
    with pysam.VariantFile(str(bench.vcf)) as file:
        candidates = 1000 * sum(len(record.alts or ()) for record in file) / inputs.length
    density = inputs.bam(1).stat().st_size / inputs.bases_per_copy
    print(f"On {describe_device(bench.device)}: {density:.2f} BAM bytes a base, {candidates:.1f} candidates a kb.\n")
    print("| run | Gbases | seconds | Mbases/s | past start-up | peak GB | |\n|---|---|---|---|---|---|---|")
    bench.warm_up()
    for path, seconds in bench.start_up.items():
        row(f"start-up, {path}", seconds)
    steps = (bench.large_run, bench.disk, bench.variants, bench.workflow, bench.cold, bench.peer, bench.pile)
    for part, step in zip(PARTS, (*steps, bench.fragments, bench.gvcf, bench.modbam, bench.deep), strict=True):
        if part in arguments.parts and (part != "peer" or shutil.which("bcftools")):
            step()


if __name__ == "__main__":
    main()
