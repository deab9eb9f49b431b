"""A patient's tumour and normal, and a library of duplex molecules."""

import numpy as np
from builders import Read, pair, random_bases, write_bam, write_fasta
from epigenomes import Epigenomes

_COMPLEMENTS = str.maketrans("ACGT", "TGCA")


class Patient:
    """Half of the tumour's cells have the `somatic` SNVs on one haplotype. Every other one is a C>T in a CpG."""

    def __init__(self, length=30_000):
        self.germline = Epigenomes.at_random(length, spacing=400, seed=2)
        self.bases, self.somatic = self.germline.bases, {}
        for number, start in enumerate(range(1_050, length - 1_000, 2_000)):
            self.somatic[self.bases.index(("CG", "AT")[number % 2], start)] = "TC"[number % 2]
        self.cells = Epigenomes(
            self.bases, self.germline.snvs | {at: (alt, (1,)) for at, alt in self.somatic.items()}, 3
        )

    def write(self, folder):
        """Return the tumour, the normal and the reference."""
        contigs, own = {"chr1": self.bases}, self.cells.reads(depth=40)
        for read in own:
            read.name += "t"
        tumour = write_bam(folder / "tumour.bam", contigs, own + self.germline.reads(depth=40), "tumour")
        normal = write_bam(folder / "normal.bam", contigs, self.germline.reads(depth=40), "normal")
        return tumour, normal, write_fasta(folder / "ref.fa", contigs)


class Duplex:
    """Molecules with both strands, half of which have the ALTs. Each is methylated at all of its CpGs or at none."""

    def __init__(self, molecules=600, length=3_000):
        self.bases, rng = random_bases(length, 9), np.random.default_rng(9)
        self.alts = {
            self.bases.index("CG", 900): "T",
            self.bases.index("A", 1_000): "C",
            self.bases.index("A", 1_080): "G",
        }
        self.molecules = [
            (int(rng.integers(length - 190)), int(rng.integers(150, 190)), number % 2, rng.random() < 0.5)
            for number in range(molecules)
        ]

    def covering(self, at):
        """The numbers of molecules without and with the ALTs, over a position."""
        return [
            sum(start <= at < start + size and own == has for start, size, own, _ in self.molecules) for has in (0, 1)
        ]

    def reads(self, copies=1, misread=lambda molecule, strand, copy, bases: bases):
        """Aligned pairs, whose names end in their UMIs."""
        haplotypes, reads = [self.bases, "".join(self.alts.get(at, base) for at, base in enumerate(self.bases))], []
        for number, (start, size, own, is_methylated) in enumerate(self.molecules):
            umis = random_bases(6, 2 * number), random_bases(6, 2 * number + 1)
            for strand, copy in np.ndindex(2, copies):
                bases = haplotypes[own].replace("CG", ("TG", "CA")[strand]) if is_methylated else haplotypes[own]
                bases, name = misread(number, strand, copy, bases), f"{number}.{copy}:{umis[strand]}+{umis[1 - strand]}"
                places = zip(((99, 147), (163, 83))[strand], (start, start + size - 100), strict=True)
                reads += pair(*(Read(name, flag, at, bases[at : at + 100], quality=30) for flag, at in places))
        return reads

    def write_fastqs(self, folder, reads):
        files = folder / "1.fq", folder / "2.fq"
        for path, mate in zip(files, (64, 128), strict=True):
            own = [read for read in reads if read.flag & mate]
            texts = [read.bases[::-1].translate(_COMPLEMENTS) if read.flag & 16 else read.bases for read in own]
            path.write_text("".join(f"@{r.name}\n{text}\n+\n{'?' * 100}\n" for r, text in zip(own, texts, strict=True)))
        return *files, write_fasta(folder / "ref.fa", {"chr1": self.bases})
