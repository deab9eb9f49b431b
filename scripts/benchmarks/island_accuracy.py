"""The accuracy benchmark's part on CpG islands in which half of the molecules are methylated.

The reads are drawn here and not by `tapwood simulate`, so that every molecule's methylation is known. They come from
the real islands of the simulated set, with heterozygous SNVs planted throughout. One haplotype is methylated at every
CpG and the other at none, as at an imprinted locus, so a lost molecule spoils both β and the genotypes.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pysam
from bench import Bench, table
from read_sets import SIMULATED, Datasets

from tapwood.chemistry.rates import USUAL_BACKGROUND, USUAL_CONVERSION
from tapwood.genome.bases import LETTERS, A, C, G, N, T, decode
from tapwood.genome.regions import Regions
from tapwood.qc.density import DENSITY_NAMES, density_classes

READ_LENGTHS = (150, 100, 50)
_CONTIG, _ISLAND_CLASS, _FLANK = "chr20", DENSITY_NAMES.index("7 to 9"), 1000
_DEPTH, _INSERT, _INSERT_SD, _ERROR_RATE = 40, 350, 80, 0.003
_SNV_STEP = 120  # bases, on average
_GOOD, _POOR = "F", "-"  # the qualities of right bases, and of half of the wrong ones


class Islands:
    """The islands with their flanks, and two haplotypes of them. The first is the methylated one."""

    def __init__(self, sets: Datasets) -> None:
        self.sets, self.reference = sets, sets.reference(SIMULATED)
        bases, random = self.reference.fetch(_CONTIG, 0, self.reference.lengths[_CONTIG]), np.random.default_rng(1)
        cpgs = np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
        dense = cpgs[self.classes(cpgs) >= _ISLAND_CLASS]
        self.stretches = Regions({_CONTIG: np.column_stack([dense - _FLANK, dense + _FLANK]).tolist()})[_CONTIG]
        # The outer half of each flank is only there to give the inner half its full depth.
        scored = np.concatenate([np.arange(start + _FLANK // 2, end - _FLANK // 2) for start, end in self.stretches])
        self.scored = scored[bases[scored] != N]
        self.snvs = self.scored[:-_SNV_STEP:_SNV_STEP]
        self.snvs = np.intersect1d(self.snvs + random.integers(0, _SNV_STEP * 3 // 4, len(self.snvs)), self.scored)
        self.alts = bases[self.snvs] ^ random.choice([1, 2, 2, 2, 2, 3], len(self.snvs)).astype(np.uint8)  # Ti/Tv 2
        self.haplotypes = np.stack([bases, bases])
        self.haplotypes[random.integers(0, 2, len(self.snvs)), self.snvs] = self.alts
        self.cpgs = np.setdiff1d(np.intersect1d(cpgs, self.scored), [self.snvs, self.snvs - 1])

    def classes(self, positions: np.ndarray) -> np.ndarray:
        return density_classes(self.reference, _CONTIG, positions)


class Library(NamedTuple):
    fastq: Path
    """With the mates in turn."""
    betas: np.ndarray
    """By the class of density, the share converted among the molecules that were read."""


def draw_library(islands: Islands, length: int) -> Library:
    fastq, random = islands.sets.work / f"islands{length}.fq", np.random.default_rng(length)
    shown = np.zeros((2, islands.haplotypes.shape[1]), np.int32)  # unconverted and converted, at each CpG's C
    with fastq.open("w") as out:
        for start, end in islands.stretches.tolist():
            for number in range(_DEPTH * (end - start) // (2 * length)):
                size = max(round(random.normal(_INSERT, _INSERT_SD)), length)
                first, haplotype, is_bottom = random.integers([start, 0, 0], [end - size, 2, 2]).tolist()
                molecule = islands.haplotypes[haplotype, first - 1 : first + size + 1]
                is_cpg = (molecule[:-1] == C) & (molecule[1:] == G)
                molecule, is_cpg = molecule[1:-1].copy(), is_cpg[:-1] if is_bottom else is_cpg[1:]
                rates = np.where(is_cpg & (haplotype == 0), USUAL_CONVERSION, USUAL_BACKGROUND)
                is_converted = (molecule == (G if is_bottom else C)) & (random.random(size) < rates)
                molecule[is_converted] = A if is_bottom else T
                read = np.flatnonzero(is_cpg & (np.minimum(np.arange(size), np.arange(size)[::-1]) < length))
                shown[is_converted[read].astype(int), first + read - is_bottom] += 1
                ends = molecule[:length], np.where(molecule == N, N, T - molecule)[::-1][:length]
                for bases in ends[:: -1 if is_bottom else 1]:
                    out.write(f"@{start}.{number}\n{_sequenced(bases, random)}\n")
    unconverted, converted = (np.bincount(islands.classes(islands.cpgs), row[islands.cpgs]) for row in shown)
    return Library(fastq, converted / (unconverted + converted))


def _sequenced(bases: np.ndarray, random: np.random.Generator) -> str:
    draws = random.random(len(bases))
    read = np.where((draws < _ERROR_RATE) & (bases != N), bases ^ random.integers(1, 4, len(bases)), bases)
    return f"{decode(read)}\n+\n{''.join(np.where(draws < _ERROR_RATE / 2, _POOR, _GOOD))}"


def beta_errors(islands: Islands, library: Library, bed: Path) -> list[str]:
    """Pooled β less the library's own, by the class of density."""
    rows = pd.read_csv(bed, sep="\t")
    rows = rows.groupby(rows["start"] - (rows["strand"] == "-"))[["mod", "unmod"]].sum()
    mod, unmod = (
        np.bincount(islands.classes(islands.cpgs), rows[name].reindex(islands.cpgs, fill_value=0))
        for name in ("mod", "unmod")
    )
    return [f"{error:+.3f}" for error in mod / (mod + unmod) - library.betas]


def genotypes(islands: Islands, vcf: Path) -> list[object]:
    """By the class of density, the planted SNVs that pass as heterozygotes; and the false calls."""
    with pysam.VariantFile(str(vcf)) as calls:
        alleles = [(call, set(call.samples[0].alleles or ())) for call in calls if "PASS" in call.filter and call.alts]
    passing = {(call.start, frozenset(own - {call.ref}), len(own)) for call, own in alleles}
    planted = [(at, frozenset(LETTERS[alt]), 2) for at, alt in zip(islands.snvs.tolist(), islands.alts, strict=True)]
    classes = islands.classes(islands.snvs)
    found = np.bincount(classes, [snv in passing for snv in planted]).astype(int)
    false = np.isin([at for at, _, _ in passing], np.setdiff1d(islands.scored, islands.snvs)).sum()
    return [*(f"{right} of {count}" for right, count in zip(found, np.bincount(classes), strict=True)), false]


def _run_workflow(islands: Islands, libraries: dict[int, Library], model: Path) -> Path:
    """With a config that names only the sheet, the reference and the model. Returns the folder of results."""
    folder = (islands.sets.work / "islands").resolve()
    (folder / "config").mkdir(parents=True, exist_ok=True)
    rows = [f"2x{length}\t{library.fastq.resolve()}\n" for length, library in libraries.items()]
    (folder / "samples.tsv").write_text("".join(["sample\tfastq_1\n", *rows]))
    config = {"samples": "samples.tsv", "reference": islands.reference.path.resolve(), "model": model.resolve()}
    (folder / "config/config.yaml").write_text(json.dumps(config, default=str))
    subprocess.run([sys.executable, "-m", "tapwood", "run", "--directory", folder], check=True, capture_output=True)
    return folder / "results"


def _calls(bench: Bench, islands: Islands, libraries: dict[int, Library]) -> Iterator[tuple[str, int, Path, Path]]:
    results = _run_workflow(islands, libraries, bench.model)
    for length in libraries:
        name = f"2x{length}"
        yield "FASTQ", length, results / f"calls/{name}.vcf.gz", results / f"methylation/{name}.cpg.bed.gz"
    for length, library in libraries.items():
        yield "bwa's BAM", length, *bench.call(SIMULATED, bench.sets.align(library.fastq))


def half_methylated_islands(bench: Bench) -> None:
    islands = Islands(bench.sets)
    libraries = {length: draw_library(islands, length) for length in READ_LENGTHS}
    runs = [
        (f"{source}, 2x{length}", libraries[length], vcf, bed)
        for source, length, vcf, bed in _calls(bench, islands, libraries)
    ]
    counts = ["CpGs", *np.bincount(islands.classes(islands.cpgs))]
    errors = [[name, *beta_errors(islands, library, bed)] for name, library, _, bed in runs]
    table("Error in β, in half-methylated islands", ["CpGs in 100 bases", *DENSITY_NAMES], [counts, *errors])
    found = [[name, *genotypes(islands, vcf)] for name, _, vcf, _ in runs]
    table("Heterozygotes there", ["CpGs in 100 bases", *DENSITY_NAMES, "false calls"], found)
