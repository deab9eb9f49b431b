"""A small sample with any variants, read after conversion and aligned by bwa, which knows nothing of conversion."""

import shutil
import subprocess

import numpy as np
import pysam
import pytest
from builders import random_bases, write_fasta
from libraries import mirror, rows_of

BETA = 0.85
HET, OTHER_HET, HOM = (1, 0), (0, 1), (1, 1)

needs_bwa = pytest.mark.skipif(not shutil.which("bwa"), reason="needs bwa")


class Diploid:
    """`variants` are (0-based position, REF, ALT, which chromosomes have it). Every CpG is read as T at `BETA`."""

    def __init__(self, bases, variants, seed=0):
        self.bases, self.variants, self.rng = bases, sorted(variants), np.random.default_rng(seed)
        self.haplotypes = [bases, bases]
        for at, ref, alt, copies in reversed(self.variants):
            assert bases[at : at + len(ref)] == ref
            self.haplotypes = [
                text[:at] + alt + text[at + len(ref) :] if has else text
                for text, has in zip(self.haplotypes, copies, strict=True)
            ]

    def write(self, folder, depth=40, length=150, slip=lambda molecule: molecule):
        """`ref.fa`, `truth.vcf`, `confident.bed`, and `reads.bam`, which is returned. `slip` may change a molecule."""
        fasta, fastq, rng = write_fasta(folder / "ref.fa", {"chr1": self.bases}), folder / "reads.fq", self.rng
        with fastq.open("w") as out:
            for number in range(depth * len(self.bases) // (2 * length)):
                haplotype, size = self.haplotypes[rng.integers(2)], int(rng.integers(2 * length, 3 * length))
                start = rng.integers(len(haplotype) - size)
                strand = slip(haplotype[start : start + size])
                first, *rest = (strand if rng.integers(2) else mirror(strand)).split("CG")
                strand = first + "".join(("TG" if rng.random() < BETA else "CG") + part for part in rest)
                for read in strand[:length], mirror(strand)[:length]:
                    seen = np.where(rng.random(length) < 0.001, rng.choice(list("ACGT"), length), list(read))
                    out.write(f"@{number}\n{''.join(seen)}\n+\n{'F' * length}\n")
        subprocess.run(["bwa", "index", fasta], check=True, capture_output=True)
        subprocess.run(["bwa", "mem", "-p", "-o", folder / "reads.sam", fasta, fastq], check=True, capture_output=True)
        pysam.sort("-o", str(folder / "reads.bam"), str(folder / "reads.sam"))
        pysam.index(str(folder / "reads.bam"))
        self._write_truth(folder)
        return folder / "reads.bam"

    def _write_truth(self, folder):
        (folder / "confident.bed").write_text(f"chr1\t300\t{len(self.bases) - 300}\n")
        (folder / "truth.vcf").write_text(
            f"##fileformat=VCFv4.2\n##contig=<ID=chr1,length={len(self.bases)}>\n"
            '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
            "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ts\n"
            + "".join(
                f"chr1\t{at + 1}\t.\t{ref}\t{alt}\t.\tPASS\t.\tGT\t{one}|{other}\n"
                for at, ref, alt, (one, other) in self.variants
            )
        )


def with_motifs(motifs, seed=0, spacing=300):
    """Random bases with each motif in turn, and the motifs' positions."""
    places = [600 + spacing * number for number in range(len(motifs))]
    bases = random_bases(places[-1] + 700, seed)
    for at, motif in zip(places, motifs, strict=True):
        bases = bases[:at] + motif + bases[at + len(motif) :]
    return bases, places


def passing(vcf):
    """(0-based position, REF, ALT, GT) of each variant, but for the reference's ends, where few reads lie."""
    rows = [row for row in rows_of(vcf) if row[4] != "." and row[6] == "PASS"]
    with pysam.VariantFile(vcf) as file:
        end = file.header.contigs[0].length - 300
    return [(int(row[1]) - 1, row[3], row[4], row[9].split(":")[0]) for row in rows if 300 < int(row[1]) < end]


def normalised(vcf, fasta):
    """Each ALT that a genotype holds, as bcftools spells it, with its copies."""
    command = ["bcftools", "norm", "-f", fasta, "-m-", "-o", split := vcf.with_suffix(".norm.vcf"), vcf]
    subprocess.run(command, check=True, capture_output=True)
    return sorted((at, ref, alt, gt.count("1")) for at, ref, alt, gt in passing(split) if alt != "*")
