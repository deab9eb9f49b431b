"""Measure the speed and memory of whole runs, beside only inflating the BAM and beside bcftools.

Prints the table of docs/speed.md. Parts that need a GPU or bcftools are left out where there is none.
"""

import argparse
import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from datasets import SIMULATED, pipe
from speed_inputs import Inputs

from tapwood import bgzf
from tapwood.device import choose_device, describe_device
from tapwood.reads.index import read_bam_index
from tapwood.threads import ordered_map

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("large", "variants", "workflow", "cold", "peer", "pile")
_INFLATE_TILES = 16

# A forked child inherits its parent's peak memory, so a small interpreter stands between this script and a run.
_MEASURE = "import os, sys; _, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0);" + (
    "print(usage.ru_maxrss); sys.exit(status != 0)"
)


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int
    messages: str


def run(command: list[object], **environment: str) -> Usage:
    began = time.perf_counter()
    measured = [sys.executable, "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(measured, env=os.environ | environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return Usage(time.perf_counter() - began, 1024 * int(done.stdout.split()[-1]), done.stderr)


def row(title: str, seconds: float, bases: int = 0, peak_bytes: int = 0, note: str = "") -> None:
    size, speed = (f"{bases / 1e9:.1f}", f"{bases / 1e6 / seconds:.0f}") if bases else ("", "")
    memory = f"{peak_bytes / 1e9:.2f}" if peak_bytes else ""
    print(f"| {title} | {size} | {seconds:.1f} | {speed} | {memory} | {note} |", flush=True)


@contextlib.contextmanager
def card_memory(title: str) -> Iterator[None]:
    """Print the most memory that the card had in use, sampled five times a second."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", "0", "-lms", "200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield
        finally:
            watcher.terminate()
        print(f"| {title} | | | | | {max(map(int, watcher.communicate()[0].split()), default=0)} MiB on the card |")


class Bench:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.device, self.threads = inputs, choose_device("auto"), inputs.threads
        self.large, self.small = len(inputs.contigs), max(len(inputs.contigs) // 10, 1)
        self.vcf, self.bed = inputs.work / "calls.vcf.gz", inputs.work / "calls.bed.gz"
        self._digests: set[str] = set()

    def call(self, reads: Path, *options: object, cpgs: bool = False, **environment: str) -> Usage:
        """Later options override the defaults: every core, and the GPU if there is one."""
        files = [reads, "-r", self.inputs.fasta, "-o", self.vcf, "--bed", self.bed]
        defaults = ["--device", self.device, "-@", self.threads, *([] if cpgs else ["--variants-only"])]
        return run([sys.executable, "-m", "tapwood", "call", *files, *defaults, *options], **environment)

    def timed_call(self, title: str, copies: int, *options: object, cpgs: bool = False, cram: bool = False) -> float:
        usage = self.call(self.inputs.cram(copies) if cram else self.inputs.bam(copies), *options, cpgs=cpgs)
        stages = re.findall(r"summed over threads: (.*)", usage.messages)[0]
        row(title, usage.seconds, copies * self.inputs.bases_per_copy, usage.peak_bytes, stages)
        self.check_records(self.vcf, self.bed, copies)
        return usage.seconds

    def check_records(self, vcf: Path, bed: Path, copies: int) -> None:
        """Every contig has the same reads, so the last one of every run must have the same variants and CpGs."""
        digest, contig = hashlib.sha256(), self.inputs.contigs[copies - 1]
        for path in (vcf, bed):
            with pysam.TabixFile(str(path)) as file:
                lines = (line[len(contig) :] for line in file.fetch(contig))
                digest.update("\n".join(line for line in lines if "GT:GQ:DP" not in line).encode())
        self._digests.add(digest.hexdigest())
        if len(self._digests) > 1:
            raise SystemExit("this run's records differ from an earlier one's")

    def inflate(self, copies: int, threads: int) -> float:
        """Read the BAM, inflate it and check its CRCs into a reused buffer, with no start-up and nothing else."""
        path = self.inputs.bam(copies)
        tiles = read_bam_index(Path(f"{path}.bai"), [self.inputs.length] * self.large).values()
        starts = [first >> bgzf.OFFSET_BITS for contig in tiles for first in contig.first[::_INFLATE_TILES].tolist()]
        edges = sorted({0, *starts, path.stat().st_size})
        room = max(np.diff(edges))
        buffers = [(np.empty(room, np.uint8), np.empty(12 * room, np.uint8)) for _ in range(threads)]

        def inflate(span: tuple[int, int]) -> None:
            raw, out = pair = buffers.pop()
            with path.open("rb", buffering=0) as file:
                file.seek(span[0])
                data = raw[: file.readinto(raw[: span[1] - span[0]].data)]
            bgzf.inflate(data, bgzf.find_blocks(data), out)
            buffers.append(pair)

        inflate((edges[0], edges[1]))
        began = time.perf_counter()
        list(ordered_map(inflate, itertools.pairwise(edges), threads))
        seconds = time.perf_counter() - began
        row(f"only inflating, {threads} threads", seconds, copies * self.inputs.bases_per_copy)
        return seconds

    def cold(self) -> None:
        with tempfile.TemporaryDirectory() as cache:
            for title in ("start-up with an empty compile cache", "start-up with a warm one"):
                usage = self.call(
                    self.inputs.bam(self.small), "-l", "copy1:1-200000", TAPWOOD_CACHE=cache, CUPY_CACHE_DIR=cache
                )
                row(title, usage.seconds, peak_bytes=usage.peak_bytes)

    def large_run(self) -> None:
        self.inputs.bam(self.large)
        inflating = self.inflate(self.large, self.threads)
        with card_memory("the same") if self.device == "gpu" else contextlib.nullcontext():
            seconds = self.timed_call(f"{self.device}, {self.threads} threads", self.large)
        print(f"| the same | | | | | {seconds / inflating:.2f} times only inflating |")
        if self.device == "gpu":
            self.timed_call(f"cpu, {self.threads} threads", self.large, "--device", "cpu")

    def variants(self) -> None:
        self.timed_call(f"{self.device}, {self.threads} threads", self.small)
        self.timed_call("the same with CpG rows in the VCF", self.small, cpgs=True)
        self.timed_call("the same from CRAM", self.small, cram=True)
        for threads, copies in ((4, self.small), (1, 1)):
            self.timed_call(f"{self.device}, {threads} threads", copies, "-@", threads)

    def workflow(self) -> None:
        """Start-up is the same jobs on a region with next to no reads."""
        folder, bam = self.inputs.work / "workflow", self.inputs.bam(self.large)
        seconds = []
        for regions in (["copy1:100001-100100"], []):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            (folder / "samples.tsv").write_text(f"sample\treads\na\t{bam}\n")
            config = {"samples": "samples.tsv", "reference": str(self.inputs.fasta), "device": self.device}
            (folder / "run.json").write_text(json.dumps(config | {"regions": regions, "shards": 4}))
            options = ["-d", folder, "--configfile", folder / "run.json", "--cores", self.threads, "--notemp"]
            seconds.append(run([sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", *options]).seconds)
        self.check_records(folder / "results/calls/a.vcf.gz", folder / "results/methylation/a.cpg.bed.gz", self.large)
        share = sum(path.stat().st_size for path in (folder / "results/work/a").iterdir()) / bam.stat().st_size
        note = f"{seconds[0]:.1f} s of it is start-up; all intermediates are {share:.1%} of the BAM"
        row("Snakemake, 4 shards", seconds[1], self.large * self.inputs.bases_per_copy, note=note)

    def peer(self) -> None:
        bam, cores = self.inputs.bam(1), os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            ours, began = self.timed_call("cpu, one core", 1, "--device", "cpu", "-@", 1), time.perf_counter()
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
            usage = self.call(self.inputs.pile(reads), "--device", "cpu", "-@", 1)
            row(f"a pile of {reads:,} reads, cpu, 1 thread", usage.seconds, peak_bytes=usage.peak_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads: 0.25 GB a copy")
    parser.add_argument("--copies", type=int, default=50, help="of the 10 Mb chromosome, 0.3 Gbases each")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()

    inputs = Inputs(arguments.data / SIMULATED, arguments.work.resolve(), arguments.copies)
    bench = Bench(inputs)
    bench.call(inputs.bam(1), "--all")  # which also warms the compile cache
    with pysam.VariantFile(str(bench.vcf)) as file:
        candidates = 1000 * sum(len(record.alts or ()) for record in file) / inputs.length
    bench.call(inputs.bam(1), "--device", "cpu", "-l", "copy1:1-200000")
    density = inputs.bam(1).stat().st_size / inputs.bases_per_copy
    print(f"On {describe_device(bench.device)}: {density:.2f} BAM bytes a base, {candidates:.1f} candidates a kb.\n")
    print("| run | Gbases | seconds | Mbases/s | peak GB | |\n|---|---|---|---|---|---|")
    steps = (bench.large_run, bench.variants, bench.workflow, bench.cold, bench.peer, bench.pile)
    for part, step in zip(PARTS, steps, strict=True):
        if part in arguments.parts and (part != "peer" or shutil.which("bcftools")):
            step()


if __name__ == "__main__":
    main()
