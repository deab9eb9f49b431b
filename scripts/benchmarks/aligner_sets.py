"""Join the reference of the aligner's accuracy benchmark, and align reads to it.

The reference is `whole_sequence`'s set, with the same coordinates and truth, then 70 Mb of GRCh37's X, and then the
sequences from which the real TAPS and bisulfite reads come.
"""

import shutil
import tempfile
from pathlib import Path

import pysam
from aligner_command import align_command
from read_sets import Datasets
from speed_meters import run
from whole_sequence import WHOLE

from tapwood.align.settings import MINIBWA
from tapwood.genome.bases import N, decode
from tapwood.genome.reference import Reference
from tapwood.runtime.threads import usable_cores

EVERYTHING = "all-sequence"
_CHROMOSOME_X = Path("/usr/share/doc/smalt/test/data/hs37chrXtrunc.fa.gz")  # from Debian's smalt-examples
_NOT_HUMAN = "taps-mouse-lambda", "bisulfite-fastq"
"""The sets whose references are added, without their padding. The first also has the lambda of taps-lambda-reversed."""


class AlignerSets(Datasets):
    """The data sets, with `EVERYTHING` among them."""

    def __init__(self, data: Path, work: Path, device: str = "cpu") -> None:
        super().__init__(data, work)
        self.device, self._remade = device, set[Path]()

    def bam(self, fastqs: list[Path], aligner: str) -> Path:
        """Reads aligned to `EVERYTHING`. minibwa's BAM is kept between runs, and ours is made again once in each."""
        name = fastqs[0].stem if fastqs[0].parent == self.work else fastqs[0].parent.name
        bam = self.work / f"{name}.{aligner}.bam"
        if not (bam.exists() if aligner == MINIBWA else bam in self._remade):
            self._align(fastqs, bam, aligner)
            self._remade.add(bam)
        return bam

    def _align(self, fastqs: list[Path], bam: Path, aligner: str) -> None:
        fasta, index = self.reference(EVERYTHING).path, self.work / f"{EVERYTHING}.{aligner}.index"
        run(align_command(fastqs, fasta, bam, aligner, index, usable_cores(), self.device))

    def _folder(self, name: str) -> Path:
        if name != EVERYTHING:
            return super()._folder(name)
        if not (self.work / name).exists():
            partial = Path(tempfile.mkdtemp(dir=self.work))
            self._write_everything(partial)
            partial.rename(self.work / name)
        return self.work / name

    def _write_everything(self, folder: Path) -> None:
        whole, fasta = self._folder(WHOLE), folder / "ref.fa"
        shutil.copy(whole / "ref.fa", fasta)
        with fasta.open("a") as out, pysam.FastxFile(str(_CHROMOSOME_X)) as entries:
            out.writelines(f">{entry.name}\n{entry.sequence}\n" for entry in entries)
            for other in (Reference(self.data / name / "ref.fa.gz") for name in _NOT_HUMAN):
                for contig, length in other.lengths.items():
                    bases = other.fetch(contig, 0, length)
                    out.write(f">{contig}\n{decode(bases[bases != N])}\n")
        pysam.tabix_compress(str(fasta), str(folder / "ref.fa.gz"))
        pysam.faidx(str(folder / "ref.fa.gz"))
        fasta.unlink()
        for file in "truth.vcf.gz", "truth.vcf.gz.tbi", "confident.bed":
            shutil.copy(whole / file, folder)
