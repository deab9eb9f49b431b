"""Write FASTQ files, and take them through the workflow's jobs to `s.bam`. The reference is in the present folder."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import random_bases
from libraries import mirror

from tapwood.align import duplicates, fastq_files, lanes, sorting
from tapwood.align.settings import MINIBWA, OWN, AlignSettings
from tapwood.pipeline.jobs import alignment
from tapwood.runtime.device import Compute

both_aligners = pytest.mark.parametrize("aligner", [OWN, MINIBWA])


def fastq(path, reads):
    text = "".join(f"@{title}\n{bases}\n+\n{'F' * len(bases)}\n" for title, bases in reads).encode()
    Path(path).write_bytes(gzip.compress(text) if path.endswith(".gz") else text)
    return Path(path)


def paired(fragments, lane="a", suffix=".fq.gz"):
    return [fastq(f"{lane}_{mate + 1}{suffix}", [reads[mate] for reads in fragments]) for mate in range(2)]


def mutated(bases, count, random):
    """The bases with `count` of them changed."""
    letters = list(bases)
    for at in random.choice(len(letters), count, replace=False):
        letters[at] = random.choice([base for base in "ACGT" if base != letters[at]])
    return "".join(letters)


def ends_of(name, molecule, length=100):
    """Both reads of a converted strand, as titles and bases."""
    return [(name, molecule[:length]), (name, mirror(molecule)[:length])]


def hard_genome():
    """Contigs with a family of repeats, a duplication, a tandem repeat and a run of N, and one too short for a read."""
    random, element, twice = np.random.default_rng(0), random_bases(300, 1), random_bases(1500, 2)
    family = "".join(mutated(element, 6, random) + random_bases(80, 10 + n) for n in range(120))
    first = random_bases(9000, 3) + twice + "CAG" * 40 + random_bases(9000, 4) + "N" * 300 + random_bases(700, 5)
    return {"chr1": first, "tiny": "ACGTACGTAC", "chr2": family + mutated(twice, 4, random) + random_bases(900, 6)}


def hard_fragments(genome, count, seed=0):
    """Pairs of either strand and direction: with errors, indels, chimeras, junk, adapters, and copies of each other."""
    random, fragments = np.random.default_rng(seed), []
    text = "".join(genome.values())
    for number in range(count):
        start, kind = random.integers(len(text) - 500), number % 12
        molecule = text[start : start + random.integers(60 if kind == 0 else 200, 420)]
        molecule = (mirror(molecule) if random.random() < 0.5 else molecule).replace("CG", "TG", random.integers(30))
        molecule = {
            1: molecule[:50] + molecule[50 + random.integers(1, 40) :],
            2: molecule[:70] + random_bases(random.integers(1, 20), number) + molecule[70:],
            3: text[2000 + number % 999 :][:45] + molecule,
            4: molecule[:100] + random_bases(100, number),
            5: random_bases(300, number),
        }.get(kind, molecule)
        reads = ends_of(f"r{number}", mutated(molecule, random.integers(5), random))
        reads = [(name, (bases + "AGATCGGAAGAGCACACGTCTGAACTCCAGTCA" + "G" * 100)[:100]) for name, bases in reads]
        fragments.append(reads[::-1] if kind == 6 else reads)
        if kind == 7:
            fragments.append([(f"copy{number}", bases) for _, bases in fragments[random.integers(len(fragments))]])
    return fragments


def converted_fragments(bases, count, converted, copies_first):
    """Pairs of 250-base molecules in which a pattern's Cs read as T, named by their strand (CT or GA) and start.

    In the share `copies_first`, read 1 is of the copied strand.
    """
    random, fragments = np.random.default_rng(1), []
    for number, start in enumerate(random.choice(len(bases) - 250, count, replace=False)):
        strand, insert = ("CT", "GA")[number % 2], bases[start : start + 250]
        reads = ends_of(f"{strand}_{start}_{number}", re.sub(converted, "T", mirror(insert) if number % 2 else insert))
        fragments.append(reads[::-1] if random.random() < copies_first else reads)
    return fragments


def small_parts(patch, reads=64):
    """Have even a small sample take many batches, runs and ranges. `patch` is like `setattr`."""
    patch(fastq_files, "FIRST_FRAGMENTS", 150)
    patch(lanes, "LARGEST_BATCH", fastq_files.BatchSize(300 * reads, reads))
    patch(sorting, "_BLOCK", 1024)
    patch(sorting, "_LEAST_BLOCKS", 4)
    patch(duplicates, "_LEAST_KEYS", 50)


def choose(aligner, fasta="ref.fa", compute=None):
    alignment.aligner_index(json.dumps(aligner), Path(fasta), Path(fasta), compute or Compute("cpu", 1), Path("index"))


def run(*rows, aligner=OWN, umi="", mark=True, fasta="ref.fa", compute=None, **more):
    """The primary records by name, read 1 first, and the figures."""
    choose(aligner, fasta, compute)
    files, kinds = [path for lane in rows for path in lane], [(len(lane), lane[0].suffix != ".bam") for lane in rows]
    places, settings = (Path(fasta), Path(fasta), Path("index")), AlignSettings(aligner, mark_duplicates=mark, **more)
    compute = compute or Compute("cpu", 2)
    alignment.align("s 1", files, kinds, umi, *places, settings, compute, Path("s.bam"), Path("s.json"))
    found = {}
    with pysam.AlignmentFile("s.bam") as file:
        for read in sorted(file.fetch(until_eof=True), key=lambda read: read.is_read2):
            if not read.is_supplementary:
                found.setdefault(read.query_name.partition(":")[0], []).append(read)
    assert not list(Path().glob(".*partial"))
    return found, json.loads(Path("s.json").read_text())
