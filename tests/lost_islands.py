"""A genome with one dense CpG island, and files in which the island's methylated fragments were left unplaced."""

from dataclasses import replace

import numpy as np
import pysam
from builders import fragment, random_bases, write_bam, write_fasta

ISLAND = 20_000, 21_200
ADAPTER = "AGATCGGAAGAGCACACGTCTGAACTCCAGTCACATCACGATCTCGTATGCCGTCTTCTGCTTG"
_MATE_BITS = 0x1 | 0x40 | 0x80


def island_bases(length, seed):
    """Sequence with about 18 CpGs in 100 bases."""
    return "".join(np.random.default_rng(seed).choice([*"ACGT", "CG"], length, p=[0.17, 0.24, 0.24, 0.17, 0.18]))[
        :length
    ]


def _sparse_bases(length, seed):
    bases = random_bases(length, seed, without_cpg=True)
    return "".join(bases[at : at + 98] + "CG" for at in range(0, length, 100))


BASES = _sparse_bases(ISLAND[0], 1) + island_bases(ISLAND[1] - ISLAND[0], 2) + _sparse_bases(2000, 3)
GENOME = {"chr0": _sparse_bases(1000, 4), "chr1": BASES}


def reverse_complement(bases):
    return bases.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def unmapped(reads):
    """A fragment's reads as an aligner writes them when it places neither: as sequenced, with read 1 first."""
    return [
        replace(
            read,
            flag=read.flag & _MATE_BITS | 0x4 | 0x8 * (read.flag & 1),
            bases=reverse_complement(read.bases) if read.flag & 0x10 else read.bases,
        )
        for read in sorted(reads, key=lambda read: read.flag & 0x80)
    ]


def lost(name, start=ISLAND[0] + 100, size=250, is_top=True, bases=BASES, **fields):
    """The unmapped reads of one methylated fragment."""
    return unmapped([replace(read, **fields) for read in fragment(name, bases, start, start + size, is_top, True)])


def library():
    """Half-methylated fragments: those that stay mapped, and the methylated ones that lie whole in the island."""
    kept, dense = [], []
    for number, start in enumerate(range(ISLAND[0] - 4000, len(BASES) - 250, 7)):
        is_methylated = number % 2 == 1
        reads = fragment(f"f{number}", BASES, start, start + 250, number % 4 < 2, is_methylated)
        (dense if is_methylated and ISLAND[0] <= start <= ISLAND[1] - 250 else kept).append(reads)
    return kept, dense


def write_with_tail(path, mapped, tail, programs=(), groups=("g",), genome=GENOME):
    """Write a BAM that ends in unplaced reads, and the reference beside it. Return both paths."""
    placed = write_bam(path.with_suffix(".placed"), genome, mapped, index=False, groups=groups)
    with (
        pysam.AlignmentFile(placed) as source,
        pysam.AlignmentFile(path, "wb", header=source.header.to_dict() | {"PG": list(programs)}) as out,
    ):
        for record in source:
            out.write(record)
        for read in tail:
            record = pysam.AlignedSegment(out.header)
            record.query_name, record.flag, record.query_sequence = read.name, read.flag, read.bases
            record.query_qualities = [read.quality] * len(read.bases)
            record.set_tags(read.tags)
            out.write(record)
    placed.unlink()
    pysam.index(str(path))
    fasta = path.with_name("ref.fa")
    return path, fasta if fasta.exists() else write_fasta(fasta, genome)


def write_lossy_library(path):
    kept, dense = library()
    tail = [read for reads in dense for read in unmapped(reads)]
    return write_with_tail(path, [read for reads in kept for read in reads], tail)
