"""Converted reads of a small diploid sample, made without the simulator so that they can check what it trained."""

import re

import numpy as np
from builders import Read, lines_of, pair, random_bases, tapwood, write_bam, write_fasta

CPG = {"CG.": 0.85}
NEURON = {**CPG, "CAC": 0.3, "CA.": 0.08}
PLANT = {**CPG, "C.G": 0.5, "C..": 0.1}
CONVERSION, BACKGROUND = TAPS = 0.98, 0.003
BISULFITE = 0.03, 0.995


def mirror(text):
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


def rate_of(betas, context, chemistry=TAPS):
    """The chance that the cytosine of a trinucleotide reads as T. The first pattern that fits gives its β."""
    beta = next((beta for pattern, beta in betas.items() if re.fullmatch(pattern, context)), 0)
    return beta * chemistry[0] + (1 - beta) * chemistry[1]


class Library:
    """`snvs` has each variant's ALT and copies, by position. `high_share` of the cytosines have β 0.8."""

    def __init__(self, betas=CPG, wrong_strand=0.0, high_share=0.0, length=12_000, spacing=250, seed=0, chemistry=TAPS):
        self.rng, self.wrong_strand, self.bases = np.random.default_rng(seed), wrong_strand, random_bases(length, seed)
        self.snvs, haplotypes = {}, [list(self.bases), list(self.bases)]
        for at in range(500, length - 500, spacing):
            ref = "ACGT".index(self.bases[at])
            alt, copies = "ACGT"[ref ^ self.rng.choice([2, 2, 2, 2, 1, 3])], self.rng.choice([1, 1, 2])
            self.snvs[at] = alt, copies
            for haplotype in self.rng.permutation(2)[:copies]:
                haplotypes[haplotype][at] = alt
        self.haplotypes = ["".join(bases) for bases in haplotypes]
        is_high = self.rng.random(length) < high_share

        def rates(bases):
            contexts = (bases[at : at + 3] for at in range(length))
            return np.array([rate_of(betas, context, chemistry) * (context[0] == "C") for context in contexts])

        self._rates = [[rates(bases), rates(mirror(bases))[::-1]] for bases in self.haplotypes]
        for by_strand in self._rates:
            for some in by_strand:
                some[is_high & (some > 0)] = 0.8

    def reads(
        self,
        depth=30,
        group="g",
        reverse=False,
        directional=True,
        tag=None,
        suffixes=False,
        insert=260,
        starts=None,
        escaped=0,
    ):
        """Pairs of 100 bases. `tag` is `XG`, `XR`, `YD` or `lying`, which is an `XG` drawn at random.

        The first of every `escaped` molecules is not converted at all.
        """
        rng, reads = self.rng, []
        if starts is None:
            starts = rng.integers(0, len(self.bases) - insert, depth * len(self.bases) // 200).tolist()
        for number, start in enumerate(starts):
            haplotype, strand = rng.integers(2, size=2).tolist()
            converted = strand ^ (rng.random() < self.wrong_strand)
            bases = np.array(list(self.haplotypes[haplotype][start : start + insert]))
            rates = self._rates[haplotype][converted][start : start + insert] * (not escaped or number % escaped > 0)
            bases[rng.random(insert) < rates] = "TA"[converted]
            errors = np.flatnonzero(rng.random(insert) < 0.001)
            bases[errors] = rng.choice(list("ACGT"), len(errors))
            flagged = strand ^ reverse if directional else int(rng.integers(2))
            mates = []
            for flag, offset in zip(((99, 147), (163, 83))[flagged], (0, insert - 100), strict=True):
                tags = {
                    "XG": [("XG", ("CT", "GA")[strand])],
                    "XR": [("XR", ("CT", "GA")[strand ^ bool(flag & 16)])],
                    "YD": [("YD", "fr"[strand])],
                    "lying": [("XG", ("CT", "GA")[number % 2])],
                }.get(tag, [])
                name = f"{group}{number}" + f"/{1 if flag & 64 else 2}" * suffixes
                text, marked = "".join(bases[offset : offset + 100]), 1024 * (number == 0)
                mates.append(Read(name, flag | marked, start + offset, text, tags=[("RG", group), *tags]))
            reads += pair(*mates)
        return reads

    def write(self, folder, reads=None, name="reads", groups="g"):
        contigs = {"chr1": self.bases}
        bam = write_bam(folder / f"{name}.bam", contigs, self.reads() if reads is None else reads, groups=groups)
        return bam, write_fasta(folder / "ref.fa", contigs)

    def errors(self, vcf):
        """How many calls are false, and how many variants are missed."""
        called = {(int(row[1]) - 1, row[4]) for row in rows_of(vcf) if row[4] != "." and row[6] == "PASS"}
        true = {(at, alt) for at, (alt, _) in self.snvs.items()}
        return len(called - true), len(true - called)


def rows_of(path):
    return [line.split("\t") for line in lines_of(path)]


def call(folder, *arguments):
    """Write `a.vcf`, `a.bed` and `a.cx`, and return the exit status."""
    outputs = "-o", folder / "a.vcf", "--bed", folder / "a.bed", "--cx", folder / "a.cx"
    return tapwood("call", *arguments, "-r", folder / "ref.fa", *outputs, "--device", "cpu")


def header_of(vcf):
    return dict(re.findall(r"^##(\w+)=(.*)", vcf.read_text(), re.MULTILINE))


def pooled_beta(bed):
    mod, unmod = np.array([row[15:17] for row in rows_of(bed)], int).sum(axis=0)
    return mod / (mod + unmod)
