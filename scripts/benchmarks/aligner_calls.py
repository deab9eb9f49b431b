"""The aligner's accuracy benchmark's tables of what is called from each aligner's BAM: genotypes, and β."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import island_accuracy
import numpy as np
from aligner_placement import HUMAN
from aligner_sets import EVERYTHING, AlignerSets
from bench import Bench, table
from peers import KINDS
from planted_variants import write_truth
from repeat_finder import repeats_of
from whole_sequence import MHC, MHC_ORIGIN, MHC_TRAINING_END, on_mhc

from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.model.starter import STARTER_MODEL
from tapwood.qc.density import DENSITY_NAMES, density_classes
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.sample import simulate_sample

_CONTIG, _HELD_OUT = "20", "20:60000001-61500000"
_MHC_END = 31_550_000
_MHC_DRIFT = 200_000
"""The assembled haplotypes are read from this many bases before the scored part, since their coordinates differ."""
_CLASS_NAMES = (*DENSITY_NAMES, "Alus", "duplications")
_ISLANDS_END, _FLANK = 10_000_000, 1_000
"""Islands are taken from this many first bases of the contig, each with a flank on both sides."""
_ALU_RICH = 32_000_000, 32_200_000
_DUPLICATIONS = 300
"""About this many of the contig's duplications are read, by their first `_FLANK` bases."""


def held_out_reads(sets: AlignerSets, draw: int) -> dict[str, Path]:
    """By the region that is scored, 2x150 reads at 30x, of sequence that the starter model did not train on."""
    plain, mhc = (sets.work / f"calls-{name}{f'-{draw}' * bool(draw)}.fq" for name in (_CONTIG, "mhc"))
    threads, seed = usable_cores(), 701 + 2 * draw
    if not plain.exists():
        regions, settings = sets.regions(EVERYTHING, _HELD_OUT), replace(HUMAN, seed=seed)
        truth = sets.truth(EVERYTHING)[0]
        simulate_sample(sets.reference(EVERYTHING), truth, plain, regions=regions, settings=settings, threads=threads)
    if not mhc.exists():
        haplotypes, no_variants = Reference(sets.data / MHC / "haplotypes.fa.gz"), sets.work / "calls-mhc.truth.vcf"
        start, settings = (
            MHC_TRAINING_END - MHC_ORIGIN - _MHC_DRIFT,
            replace(HUMAN, seed=seed + 1, depth=HUMAN.depth / 2),
        )
        regions = Regions({name: [(start, length)] for name, length in haplotypes.lengths.items()})
        write_truth(haplotypes, "hap1", [], no_variants)
        simulate_sample(haplotypes, no_variants, mhc, regions=regions, settings=settings, threads=threads)
    return {_HELD_OUT: plain, on_mhc(MHC_TRAINING_END, _MHC_END): mhc}


def _genotype_rows(
    bench: Bench, sets: AlignerSets, aligners: Sequence[str], draws: Sequence[int]
) -> Iterator[list[object]]:
    reads = [held_out_reads(sets, draw) for draw in draws]
    for region, aligner in itertools.product(reads[0], aligners):
        found = []
        for fastqs in reads:
            vcf, _ = bench.call(EVERYTHING, sets.bam([fastqs[region]], aligner), "--region", region)
            found.append([bench.score(EVERYTHING, vcf, region, kind=kind)["genotype"] for kind in KINDS])
        row: list[object] = [region, aligner]
        for scores in zip(*found, strict=True):
            tp, fp, fn = (sum(score[key] for score in scores) for key in ("tp", "fp", "fn"))
            row += [fp + fn, ", ".join(str(score["fp"] + score["fn"]) for score in scores), f"{tp} / {fp} / {fn}"]
        yield row


class IslandsAndRepeats(island_accuracy.Islands):
    """Real islands, Alus and duplications, in two haplotypes without variants. The first is the methylated one."""

    def __init__(self, sets: AlignerSets) -> None:
        self.sets, self.reference = sets, sets.reference(EVERYTHING)
        self.alus, self.duplications = repeats_of(self.reference)
        bases = self.reference.fetch(_CONTIG, 0, self.reference.lengths[_CONTIG])
        cpgs = np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
        first = cpgs[cpgs < _ISLANDS_END]
        dense = first[density_classes(self.reference, _CONTIG, first) >= DENSITY_NAMES.index("10 to 12")]
        copies = self.duplications[_CONTIG][:, 0]
        middles = np.concatenate([dense, copies[:: max(len(copies) // _DUPLICATIONS, 1)] + _FLANK // 2])
        self.stretches = Regions({_CONTIG: [_ALU_RICH, *(middles[:, None] + [-_FLANK, _FLANK])]})[_CONTIG]
        inner = Regions({_CONTIG: self.stretches + np.array([_FLANK // 2, -_FLANK // 2])})
        self.haplotypes, self.cpgs = np.stack([bases, bases]), cpgs[inner.contains(_CONTIG, cpgs)]

    def classes(self, positions: np.ndarray) -> np.ndarray:
        """Each CpG's index in `_CLASS_NAMES`. Only those outside repeats are classed by their density."""
        classes = density_classes(self.reference, _CONTIG, positions)
        classes[self.alus.contains(_CONTIG, positions)] = _CLASS_NAMES.index("Alus")
        classes[self.duplications.contains(_CONTIG, positions)] = _CLASS_NAMES.index("duplications")
        return classes

    def library(self, length: int) -> island_accuracy.Library:
        """Pairs of reads of some length, which are kept between runs."""
        fastq, betas = (self.sets.work / f"half-methylated{length}.{suffix}" for suffix in ("fq", "npy"))
        if not betas.exists():
            drawn = island_accuracy.draw_library(self, length)
            drawn.fastq.rename(fastq)
            np.save(betas, drawn.betas)
        return island_accuracy.Library(fastq, np.load(betas))


def _beta_rows(bench: Bench, sets: AlignerSets, aligners: Sequence[str]) -> Iterator[list[object]]:
    places = IslandsAndRepeats(sets)
    yield ["CpGs", "", *np.bincount(places.classes(places.cpgs))]
    for length in island_accuracy.READ_LENGTHS:
        library = places.library(length)
        for aligner in aligners:
            _, bed = bench.call(EVERYTHING, sets.bam([library.fastq], aligner), "--region", _CONTIG)
            yield [f"2x{length}", aligner, *island_accuracy.beta_errors(places, library, bed)]


def genotype_table(sets: AlignerSets, aligners: Sequence[str], draws: Sequence[int]) -> None:
    """One draw of reads has so few errors that chance decides which aligner has more, so several are summed."""
    header = ["region", "aligner", "SNV errors", "by draw", "TP / FP / FN", "indel errors", "by draw", "TP / FP / FN"]
    table("Calls at 30x", header, _genotype_rows(Bench(sets, STARTER_MODEL), sets, aligners, draws))


def beta_table(sets: AlignerSets, aligners: Sequence[str]) -> None:
    title = "Error in β where half of the molecules are methylated, by CpGs in 100 bases and in repeats"
    table(title, ["reads", "aligner", *_CLASS_NAMES], _beta_rows(Bench(sets, STARTER_MODEL), sets, aligners))
