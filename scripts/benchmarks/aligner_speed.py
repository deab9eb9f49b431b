"""Time the way from gzipped FASTQ to calls, against a made reference that is as repetitive as a human's.

Each part can be run alone. It makes the files that it needs, if the work folder does not have them yet. The real
sequence is packed into the file `--source` by the first part that needs it. That file has 15 MB, and with it no part
needs any other data.
"""

import argparse
import contextlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pysam
from aligner_command import ALIGNERS, OURS, align_command
from made_genome import Source, load_source, make_genome, pack_source, write_fasta
from made_reads import LONGEST_INSERT, READ_LENGTH, true_start, write_reads
from made_tail import write_tail
from speed_meters import gpu_memory, run

from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.genome.bases import encode
from tapwood.genome.reference import Reference
from tapwood.runtime.threads import usable_cores

_CHROMOSOME_20 = Path("/usr/share/doc/vt/examples/ref/20.fa.gz")  # from Debian's vt-examples
_FEW_GBASES = 0.0003
"""So few reads that a run's time is that of its start."""
_WARMING_MEGABASES, _WARMING_GBASES = 2, 0.01
_DRIFT = 100
"""The most bases by which indels are taken to move a read from the place in its name."""
_SAMPLED_PLACES, _READS_A_PLACE = 1_000, 200
_LIKENESS_PAIRS = 20_000
_MAPQ_EDGES = (0, 4, 20, 40, 60, 256)


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _heading(title: str, header: Sequence[str]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")


@contextlib.contextmanager
def _on_cores(count: int) -> Iterator[None]:
    """Hold this process and its children to some cores, so that no helping thread or program runs on another."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


class Speed:
    """Each public method without arguments is a part of the benchmark."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.threads, self.device = options, options.threads, options.device
        self.work: Path = options.work
        self.bam = self.work / "genome.bam"
        self.work.mkdir(parents=True, exist_ok=True)

    def source(self) -> Source:
        path = self.options.source or self.work / "source.npz"
        if not path.exists():
            with pysam.FastxFile(str(_CHROMOSOME_20)) as entries:
                pack_source(encode("".join(str(entry.sequence) for entry in entries)), path)
        return load_source(path)

    def reference(self) -> Path:
        return self._fasta(self.options.megabases)

    def reads(self) -> list[Path]:
        return self._fastqs(self.reference(), self.options.gbases, self.options.depth)

    def warm(self) -> None:
        """Run both commands on a tiny input, so that no later time includes compiling."""
        fasta, bam = self._fasta(_WARMING_MEGABASES), self.work / "warm.bam"
        fastqs = self._fastqs(fasta, _WARMING_GBASES, 30)
        for device in {self.device, "cpu"} if "cpu" in self.options.parts else {self.device}:
            self._time("warming: align", self._align(fastqs, fasta, bam, device=device), device)
        self._time("warming: call", self._call(bam, fasta), self.device)

    def index(self) -> None:
        """The index's time is the difference between two runs on a few reads."""
        fasta = self.reference()
        command = self._align(self._fastqs(fasta, _FEW_GBASES, 1), fasta, self.work / "few.bam", device=self.device)
        shutil.rmtree(self._index(fasta, OURS), ignore_errors=True)
        self._time("a few reads, building the index", command, self.device)
        self._time("a few reads, with the index", command, self.device)

    def align(self) -> None:
        command = self._align(self.reads(), self.reference(), self.bam, device=self.device)
        self.bam.unlink(missing_ok=True)  # The disk may not hold two.
        self._time("align", command, self.device, self.options.gbases)

    def call(self) -> None:
        self._time("call", self._call(self.bam, self.reference()), self.device, self.options.gbases)

    def recovery(self) -> None:
        """Call the timed BAM together with a whole genome's unplaced reads. The first run indexes the islands."""
        fasta, tail = self.reference(), self.work / "tail.bam"
        write_tail(self.bam, Reference(fasta), self.options.unplaced, tail, self.threads)
        for title in "the first with them", "again":
            self._time(
                f"call with {self.options.unplaced:,} unplaced reads, {title}",
                [*self._call(self.bam, fasta), tail],
                self.device,
            )

    def cpu(self) -> None:
        """Both aligners on the CPU, with a smaller reference and the same number of reads for each core."""
        fasta, bam = self._fasta(self.options.cpu_megabases), self.work / "cpu.bam"
        for aligner in self.options.aligners:
            few = self._align(self._fastqs(fasta, _FEW_GBASES, 0), fasta, bam, aligner)
            self._time(f"{aligner}, a few reads, building the index if it is missing", few, "cpu")
        for cores, aligner in itertools.product(sorted({1, self.threads}), self.options.aligners):
            gbases = cores * self.options.cpu_gbases
            command = self._align(self._fastqs(fasta, gbases, 0), fasta, bam, aligner, threads=cores)
            with _on_cores(cores):
                self._time(f"{aligner}, {fasta.stem}, -@ {cores}", command, "cpu", gbases)

    def check(self) -> None:
        """Compare the places of a sample of the timed BAM's reads with those in their names."""
        with pysam.AlignmentFile(str(self.bam)) as bam:
            offsets, unmapped = np.cumsum([0, *bam.lengths]), bam.unmapped / (bam.mapped + bam.unmapped)
            span = self._span(self.reference(), self.options.gbases, self.options.depth)
            rows = []
            for place in np.random.default_rng(1).integers(0, span, _SAMPLED_PLACES).tolist():
                contig = int(np.searchsorted(offsets, place, "right")) - 1
                for read in itertools.islice(bam.fetch(tid=contig, start=place - offsets[contig]), _READS_A_PLACE):
                    if not (read.is_unmapped or read.is_supplementary):
                        shift = offsets[contig] + read.reference_start - true_start(str(read.query_name))
                        rows.append((read.mapping_quality, -_DRIFT <= shift <= LONGEST_INSERT, read.is_duplicate))
        mapq, is_right, is_duplicate = np.array(rows).T
        header = ["reads", "right at MAPQ 20+", "wrong at MAPQ 20+", "under MAPQ 4", "duplicates", "unmapped, of all"]
        _heading("A sample of the BAM", header)
        shares = (mapq >= 20) & (is_right == 1), (mapq >= 20) & (is_right == 0), mapq < 4, is_duplicate, unmapped
        _row(len(mapq), *(f"{np.mean(share):.3%}" for share in shares))

    def likeness(self) -> None:
        """Time minibwa's library alone, on one thread, against references of the real sequence's size.

        One made reference is a single copy of all the real sequence. The other is 52 copies of a part, as a made
        genome is of the whole, so each of its repeats has as many siblings as there.
        """
        source, bins = self.source(), [f"{a} to {b - 1}" for a, b in itertools.pairwise(_MAPQ_EDGES[:-1])] + ["60"]
        size, threads = len(source.bases), self.threads
        references = {
            "random": lambda: {"random": np.random.default_rng(1).integers(0, 4, size, np.uint8)},
            "real": lambda: {"real": source.bases},
            "made": lambda: make_genome(source, size, threads),
            "made-in-52-copies": lambda: make_genome(source.first(size // 52), size, threads),
        }
        fastas = {name: self.work / f"likeness-{name}.fa" for name in references}
        for name, fasta in fastas.items():
            if not fasta.exists():
                write_fasta(references[name](), fasta, threads)
        reads = {
            name: self._fastqs(fasta, _LIKENESS_PAIRS * 2 * READ_LENGTH / 1e9, 0) for name, fasta in fastas.items()
        }
        _heading(f"minibwa against {size / 1e6:.0f} Mb", ["reference", "µs a pair", *(f"MAPQ {each}" for each in bins)])
        for name, fasta in fastas.items():
            seconds, mapqs = _minibwa_mapqs(fasta, reads[name], threads)
            shares = np.histogram(mapqs, _MAPQ_EDGES)[0] / len(mapqs)
            _row(name, f"{2e6 * seconds / len(mapqs):.0f}", *(f"{share:.2%}" for share in shares))

    def _fasta(self, megabases: int) -> Path:
        fasta = self.work / f"made{megabases}.fa"
        if not fasta.exists():
            source, began = self.source(), time.perf_counter()
            write_fasta(make_genome(source, megabases * 10**6, self.threads), fasta, self.threads)
            print(f"made {fasta.name} in {time.perf_counter() - began:.1f} s", file=sys.stderr)
        return fasta

    def _span(self, fasta: Path, gbases: float, depth: float) -> int:
        """How many first bases of the reference the reads come from."""
        size = sum(Reference(fasta).lengths.values())
        return min(round(gbases * 1e9 / depth), size) if depth else size

    def _fastqs(self, fasta: Path, gbases: float, depth: float) -> list[Path]:
        chemistry = self.options.chemistry
        fastqs = [self.work / f"{fasta.stem}-{chemistry}-{gbases:g}G-{depth:g}x_{mate}.fastq.gz" for mate in (1, 2)]
        if not all(fastq.exists() for fastq in fastqs):
            began, pairs = time.perf_counter(), round(gbases * 1e9 / (2 * READ_LENGTH))
            span = self._span(fasta, gbases, depth)
            ratio = write_reads(Reference(fasta), span, pairs, CHEMISTRIES[chemistry], fastqs, self.threads)
            seconds = time.perf_counter() - began
            print(
                f"made {fastqs[0].name} and its mate in {seconds:.1f} s, compressed {ratio:.2f} to 1", file=sys.stderr
            )
        return fastqs

    def _index(self, fasta: Path, aligner: str) -> Path:
        return self.work / f"{fasta.stem}.{aligner}.index"

    def _align(
        self, fastqs: list[Path], fasta: Path, bam: Path, aligner: str = OURS, device: str = "cpu", threads: int = 0
    ) -> list[object]:
        return align_command(fastqs, fasta, bam, aligner, self._index(fasta, aligner), threads or self.threads, device)

    def _call(self, bam: Path, fasta: Path) -> list[object]:
        outputs = ["-o", bam.with_suffix(".vcf.gz"), "--bed", bam.with_suffix(".bed.gz"), "--variants-only"]
        options = ["--device", self.device, "-@", self.threads]
        return [sys.executable, "-m", "tapwood", "call", bam, "-r", fasta, *outputs, *options]

    def _time(self, title: str, command: list[object], device: str, gbases: float = 0) -> None:
        """Print a run's row, and add its messages to `messages.txt`. Host memory is that of its largest process."""
        with gpu_memory(device == "gpu") as on_gpu:
            usage = run(command)
        with (self.work / "messages.txt").open("a") as messages:
            messages.write(f"## {title}\n{usage.messages}\n")
        amounts = (f"{gbases:g}", f"{gbases / usage.seconds:.4f}") if gbases else ("", "")
        peaks = f"{usage.peak_bytes / 1e9:.1f}", f"{on_gpu[0] / 1e9:.1f}" if on_gpu else ""
        _row(title, device, f"{usage.seconds:.1f}", *amounts, *peaks)


def _minibwa_mapqs(fasta: Path, fastqs: list[Path], threads: int) -> tuple[float, list[int]]:
    """The CPU seconds that minibwa takes to map some pairs, and each read's MAPQ, which is 0 if it is unmapped."""
    import minibwa

    prefix = fasta.with_suffix("")
    if not Path(f"{prefix}.meth.mbw").exists():
        minibwa.Index.build(str(fasta), str(prefix), meth=True, threads=threads)
    index, options = minibwa.Index.load(str(prefix), meth=True), minibwa.Opts()
    options.set_methylation(True)
    options.set_paired(True)
    options.set_pe_insert_size(350, 80, 1, LONGEST_INSERT)
    with pysam.FastxFile(str(fastqs[0])) as firsts, pysam.FastxFile(str(fastqs[1])) as seconds:
        pairs = [(str(a.name), str(a.sequence), str(b.sequence)) for a, b in zip(firsts, seconds, strict=True)]
    began = time.process_time()
    found = [hits for name, a, b in pairs for hits in minibwa.map_pair(index, options, name, a, name, b)]
    return time.process_time() - began, [next((hit.mapq for hit in hits if hit.is_primary), 0) for hits in found]


_TIMED = "warm", "index", "align", "call", "recovery", "cpu"
_PARTS = "source", "reference", "reads", *_TIMED, "check", "likeness"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the generated files, with 50 GB free for the defaults")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=[*_TIMED, "check"], help="what to run")
    parser.add_argument("--source", type=Path, help="the packed real sequence, if it is not in the work folder")
    parser.add_argument("--megabases", type=int, default=3_100, help="the reference's size")
    parser.add_argument("--gbases", type=float, default=23.25, help="the bases in all the reads")
    parser.add_argument("--depth", type=float, default=30, help="reads cover the first bases this deeply; 0 takes all")
    parser.add_argument("--chemistry", choices=list(CHEMISTRIES), default=TAPS, help="by which the reads are converted")
    parser.add_argument("--unplaced", type=int, default=3_100_000, help="the reads for the part recovery")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="gpu", help="for all parts but cpu")
    parser.add_argument("--threads", type=int, default=usable_cores(), help="for generating and for the runs")
    parser.add_argument("--cpu-megabases", type=int, default=60, help="the reference's size in the part cpu")
    parser.add_argument("--cpu-gbases", type=float, default=0.03, help="the reads' bases for each core in that part")
    parser.add_argument("--aligners", nargs="+", choices=ALIGNERS, default=ALIGNERS, help="for that part")
    options = parser.parse_args()

    speed = Speed(options)
    if set(options.parts) & set(_TIMED):
        _heading("Speed", ["run", "device", "seconds", "Gbases", "Gbases/s", "host GB", "GPU GB"])
    for part in _PARTS:
        if part in options.parts:
            getattr(speed, part)()


if __name__ == "__main__":
    main()
