"""Generate the speed benchmark's inputs: one simulated 30x chromosome, repeated over many contigs, and deep piles."""

import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pysam

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.hts import bgzf
from tapwood.reads.alignments import Alignments
from tapwood.reads.records import CONTIG, MATE_POSITION, NAME, SEQ_LENGTH, Slab, record_end
from tapwood.runtime.threads import ordered_map, usable_cores
from tapwood.simulate.bam import write_bam
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import SimulationSettings

_LEVEL = 5  # what Picard and most sequencing centres write
_DEEP_START = 4_000_000
_MATE_CONTIG = MATE_POSITION - 4
_PILE_TEMPLATES, _PILE_STEP, _NAME_DIGITS = 200, 50_000, 4


class Inputs:
    """Files in a work folder, made when they are first asked for."""

    def __init__(self, source: Path, work: Path, copies: int) -> None:
        self.source, self.work, self.threads = source, work, usable_cores()
        work.mkdir(parents=True, exist_ok=True)
        reference, simulated = Reference(source / "ref.fa.gz"), work / "simulated.bam"
        ((contig, self.length),) = reference.lengths.items()
        self.contigs = [f"copy{number}" for number in range(1, copies + 1)]
        if not simulated.exists():
            truth, settings = source / "truth.vcf.gz", SimulationSettings(depth=30)
            simulate_sample(reference, truth, simulated, settings=settings, threads=self.threads)
        self._slabs = list(Alignments([simulated], reference).slabs(contig, 0, self.length, 8 << 20))
        self.bases_per_copy = sum(int(_field(slab, SEQ_LENGTH).sum()) for slab in self._slabs)

        self.fasta = work / f"reference{copies}.fa"
        if not self.fasta.exists():
            bases = decode(reference.fetch(contig, 0, self.length))
            lines = "\n".join(bases[at : at + 60] for at in range(0, len(bases), 60))
            self.fasta.write_text("".join(f">{name}\n{lines}\n" for name in self.contigs))
            pysam.faidx(str(self.fasta))

    def bam(self, copies: int) -> Path:
        """The reads, on each of the first `copies` contigs."""

        def on_contig(task: tuple[int, Slab]) -> np.ndarray:
            number, slab = task
            data = slab.data.copy()
            for field in (CONTIG, _MATE_CONTIG):
                data[slab.records[:, None] + field + np.arange(4)] = list(struct.pack("<i", number))
            return bgzf.compress(data[slab.records[0] : record_end(data, int(slab.records[-1]))], _LEVEL)[0]

        tasks = ((number, slab) for number in range(copies) for slab in self._slabs if len(slab.records))
        return self._write(f"reads{copies}.bam", ordered_map(on_contig, tasks, self.threads))

    def cram(self, copies: int) -> Path:
        path, threads = self.work / f"reads{copies}.cram", f"-@{self.threads}"
        if not path.exists():
            pysam.view("-C", threads, "-T", str(self.fasta), "-o", str(path), str(self.bam(copies)), catch_stdout=False)
            pysam.index(str(path))
        return path

    def pile(self, reads: int) -> Path:
        """A few hundred neighbouring reads, each repeated under many names."""
        slab = self._slabs[len(self._slabs) // 2]

        def repeats() -> Iterator[np.ndarray]:
            for record in slab.records[:_PILE_TEMPLATES].tolist():
                template = slab.data[record : record_end(slab.data, record)]
                for first in range(0, reads // _PILE_TEMPLATES, _PILE_STEP):
                    numbers = np.arange(first, min(first + _PILE_STEP, reads // _PILE_TEMPLATES))
                    records = np.tile(template, (len(numbers), 1))
                    records[:, NAME : NAME + _NAME_DIGITS] = ord("A") + numbers[:, None] // 26 ** np.arange(4) % 26
                    yield records.ravel()

        blocks = ordered_map(lambda data: bgzf.compress(data, 1)[0], repeats(), self.threads)
        return self._write(f"pile{reads}.bam", blocks)

    def deep(self, bases: int) -> Path:
        """A stretch at 2,000x, on the source's own reference."""
        path, reference = self.work / f"deep{bases}.bam", Reference(self.source / "ref.fa.gz")
        if not path.exists():
            regions = Regions({contig: [(_DEEP_START, _DEEP_START + bases)] for contig in reference.lengths})
            truth, settings = self.source / "truth.vcf.gz", SimulationSettings(depth=2000)
            simulate_sample(reference, truth, path, regions=regions, settings=settings, threads=self.threads)
        return path

    def _write(self, name: str, blocks: Iterable[np.ndarray]) -> Path:
        path = self.work / name
        if not path.exists():
            with write_bam(path, "", dict.fromkeys(self.contigs, self.length), self.threads) as file:
                file.writelines(block.data for block in blocks)
            os.sync()  # or the writing would go on beside the runs that are timed
        return path


def _field(slab: Slab, offset: int) -> np.ndarray:
    return slab.data[slab.records[:, None] + offset + np.arange(4)].view("<i4")
