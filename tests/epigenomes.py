"""Converted pairs of two haplotypes that each have their own methylation, and plain readers of what Tapwood makes."""

import collections
import contextlib
import re
from typing import NamedTuple

import numpy as np
import pysam
from builders import Read, pair, random_bases, tapwood, windows_of, write_bam, write_fasta
from libraries import rows_of

FILES = {
    "-o": "a.vcf.gz",
    "--bed": "a.bed.gz",
    "--haplotype-bed": "haplotypes.bed.gz",
    "--asm": "asm.bed.gz",
    "--bam": "a.bam",
    "--pat": "a.pat.gz",
    "--per-read": "reads.bed.gz",
}
READ, PLANTED = 120, range(8_000, 10_000)


def planted_beta(haplotype, at):
    return (0.9, 0.1)[haplotype - 1] if at in PLANTED else 0.7


class Epigenomes:
    """`snvs` has each SNV's ALT and the haplotypes that have it. A fragment's name starts with its haplotype."""

    def __init__(self, bases, snvs, seed=0):
        self.bases, self.snvs, self.rng = bases, snvs, np.random.default_rng(seed)
        self.haplotypes = [
            "".join(snvs[at][0] if at in snvs and own in snvs[at][1] else base for at, base in enumerate(bases))
            for own in (1, 2)
        ]

    @classmethod
    def at_random(cls, length=20_000, spacing=130, seed=0):
        """Most SNVs are transitions. One in five is homozygous."""
        bases, rng = random_bases(length, seed), np.random.default_rng(seed)
        snvs = {
            at: ("ACGT"["ACGT".index(bases[at]) ^ rng.choice([2, 2, 1, 3])], [(1,), (2,), (1, 2)][rng.integers(5) // 2])
            for at in range(500, length - 500, spacing)
        }
        return cls(bases, snvs, seed)

    def reads(self, beta=lambda haplotype, at: 0.7, depth=30, whole=False, contig="chr1"):
        """With `whole`, one draw decides all of a molecule's CpGs."""
        rng, reads = self.rng, []
        for number in range(depth * len(self.bases) // (2 * READ)):
            haplotype, strand, size = int(rng.integers(1, 3)), int(rng.integers(2)), int(rng.integers(150, 450))
            start, draw, own = int(rng.integers(len(self.bases) - size)), rng.random(), self.haplotypes[haplotype - 1]
            bases = list(own[start : start + size])
            for at in (start + found.start() for found in re.finditer("CG", own[start : start + size])):
                if (draw if whole else rng.random()) < beta(haplotype, at):
                    bases[at - start + strand] = "TA"[strand]
            mates = []
            for flag, offset in zip(((99, 147), (163, 83))[strand], (0, size - READ), strict=True):
                seen = np.where(rng.random(READ) < 0.001, rng.choice(list("ACGT"), READ), bases[offset : offset + READ])
                name = f"{haplotype}.{contig}.{number}"
                mates.append(Read(name, flag, start + offset, "".join(seen), contig=contig, tags=[("RG", "g")]))
            reads += pair(*mates)
        return reads

    def write(self, folder, reads):
        contigs = {"chr1": self.bases}
        return write_bam(folder / "reads.bam", contigs, reads), write_fasta(folder / "ref.fa", contigs)


def call_all(folder, bams, fasta, *more, window_bytes=None, files=FILES):
    """Write every output into a folder, which is returned."""
    folder.mkdir(exist_ok=True)
    outputs = [word for flag in files for word in (flag, folder / FILES[flag])]
    with windows_of(window_bytes) if window_bytes else contextlib.nullcontext():
        assert tapwood("call", *bams, "-r", fasta, *outputs, "--device", "cpu", *more) == 0
    return folder


def contents(folder):
    """Every output, less its header."""
    with pysam.AlignmentFile(folder / "a.bam") as reads:
        records = [read.to_string() for read in reads]
    return {name: records if name == "a.bam" else rows_of(folder / name) for name in FILES.values()}


class Phased(NamedTuple):
    phase_set: int
    alt_on: int


def phased_of(folder):
    """By 0-based position, each phased heterozygote's set and the haplotype of its first ALT."""
    with pysam.VariantFile(folder / "a.vcf.gz") as file:
        calls = [(record.start, record.samples[0]) for record in file if record.alts]
        return {at: Phased(call["PS"], call["GT"].index(1) + 1) for at, call in calls if call.get("PS")}


# Each of these counts fragments by contig, the CpG's C, strand and state.


def bed_counts(folder, kinds=("REF", "NEW")):
    """A deletion may lie between a new CpG's C and its G."""
    counts, new_c = collections.Counter(), None
    for row in sorted(rows_of(folder / "a.bed.gz"), key=lambda row: (row[0], int(row[1]), row[5] == "+")):
        new_c = int(row[1]) if (row[5], row[14]) == ("+", "NEW") else new_c
        at = new_c if row[14] == "NEW" else int(row[1]) - (row[5] == "-")
        for state, count in zip("MU", row[15:17], strict=True):
            counts[row[0], at, row[5], state] += int(count) * (row[14] in kinds)
    return +counts


def per_read_counts(folder):
    return collections.Counter(
        (row[0], int(row[1]) + int(offset), row[5], state)
        for row in rows_of(folder / "reads.bed.gz")
        if row[9] != "."
        for offset, state in zip(row[9].split(","), row[10], strict=True)
    )


def modbam_counts(folder):
    """A fragment counts once where both its reads have a call."""
    seen = set()
    with pysam.AlignmentFile(folder / "a.bam") as reads:
        for read in reads:
            places = read.get_reference_positions(full_length=True)
            for calls in read.modified_bases.values():
                for offset, likelihood in calls:
                    is_bottom = read.query_sequence[offset] == "G"
                    at = None if places[offset] is None else places[offset] - is_bottom
                    seen.add((read.query_name, read.reference_name, at, "+-"[is_bottom], "UM"[likelihood >= 128]))
    return collections.Counter(each[1:] for each in seen)


def pat_counts(folder, fasta, order=None):
    """It has no strands. `order` is that of the contigs in its index."""
    with pysam.FastaFile(str(fasta)) as reference:
        cpgs = [
            (contig, found.start())
            for contig in order or reference.references
            for found in re.finditer("CG", reference.fetch(contig).upper())
        ]
    counts = collections.Counter()
    for contig, first, pattern, count in rows_of(folder / "a.pat.gz"):
        for number, symbol in enumerate(pattern, int(first) - 1):
            assert cpgs[number][0] == contig
            counts[*cpgs[number], "M" if symbol == "C" else "U"] += int(count) * (symbol != ".")
    return +counts


def without_strands(counts):
    merged = collections.Counter()
    for (contig, at, _, state), count in counts.items():
        merged[contig, at, state] += count
    return merged
