"""Measure the accuracy of a model, the starter by default, beside peers. Prints the tables of docs/measurements.md."""

import argparse
import dataclasses
import itertools
import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import accuracy_checks as checks
import hard_places
import indel_accuracy
import island_accuracy
import kinds_of_library
import real_bisulfite
from bench import DRAWS, HELD_OUT, REAL, Bench, counts, table
from peers import HEADER, KINDS, Fragments, beside_peers
from read_sets import SIMULATED, Datasets

from tapwood.chemistry.rates import CHEMISTRIES, TAPS
from tapwood.model.starter import STARTER_MODEL
from tapwood.simulate.sample import planted_paths
from tapwood.simulate.settings import METHYLOMES, SimulatedChemistry, SimulationSettings

POOLED = ("hg002-31x", "hg001-52x", "hg001-chr22-33x", "hg002-pcr-65x")
PANEL = "chr20:8000001-8100000"
LIBRARIES = 4
METHYLATIONS = {
    "plain": SimulatedChemistry(),
    "neuron": SimulatedChemistry(outside_cpgs=METHYLOMES["neuron"]),
    "neuron-spread": SimulatedChemistry(outside_cpgs=METHYLOMES["neuron"], site_spread=1),
    "plant": SimulatedChemistry(outside_cpgs=METHYLOMES["plant"]),
    "plant-spread": SimulatedChemistry(outside_cpgs=METHYLOMES["plant"], site_spread=1),
    "wrong-strand-5": SimulatedChemistry(wrong_strand=0.05),
    "wrong-strand-10": SimulatedChemistry(wrong_strand=0.1),
}


def real_reads(bench: Bench) -> Iterable[list[object]]:
    sets = bench.sets

    def thinned(name: str, divisor: int, seed: int) -> Fragments:
        reads = sets.thinned(name, divisor, seed) if divisor > 1 else sets.data / name / "reads.bam"
        return Fragments(name, REAL[name], sets.converted(name, seed, reads if divisor > 1 else None), reads)

    pools = {name: [thinned(name, 1, 1)] for name in REAL} | {"pooled": [thinned(name, 1, 1) for name in POOLED]}
    pools["pooled, aligned after conversion"] = [
        Fragments(name, REAL[name], sets.realigned(name, 1), sets.realigned(name, None)) for name in POOLED
    ]
    if sets.chemistry != TAPS:
        pools["pooled, aligned in Bismark's manner"] = [
            Fragments(name, REAL[name], sets.realigned(name, 2), sets.realigned(name, None)) for name in POOLED
        ]
    for divisor in 2, 3:
        draws = [thinned(name, divisor, seed) for name in POOLED for seed in range(1, DRAWS + 1)]
        pools[f"pooled, at 1/{divisor} of the depth, {DRAWS} draws"] = draws
    for (kind, title), (name, pool) in itertools.product(KINDS.items(), pools.items()):
        yield [title, name, *beside_peers(bench, pool, kind)]


def errors_by_depth(bench: Bench) -> Iterable[list[object]]:
    """Each thinning holds the fragments of the one before it."""
    for name in POOLED:
        bams = [
            *(bench.sets.converted(name, 1, bench.sets.thinned(name, n, 1)) for n in (3, 2)),
            bench.sets.converted(name, 1),
        ]
        found = [
            bench.score(name, bench.call(name, bam)[0], REAL[name], kind=k)["genotype"] for k in KINDS for bam in bams
        ]
        yield [name, *(each["fp"] + each["fn"] for each in found)]


def novaseq_recall(bench: Bench) -> Iterable[list[object]]:
    name, region = "hg001-novaseq", "chr22:16570001-16610000"
    window, reads = (bench.sets.data / name / file for file in ("window.bed", "reads.bam"))
    calls = bench.call(name, bench.sets.converted(name, 1))[0], bench.peer(name, reads, region)
    found = [bench.score(name, vcf, region, window)["genotype"] for vcf in calls]
    yield [name, *(f"{each['tp']} of {each['tp'] + each['fn']}" for each in found)]


def forest_row(bench: Bench, first: SimulationSettings) -> list[object]:
    """Libraries are pooled, since one has too few uncertain alleles for a calibration error to mean anything."""

    def errors(found: dict[str, Any]) -> int:
        return found["genotype"]["fp"] + found["genotype"]["fn"]

    scores, by_threshold, alone = [], Counter[int](), bench.sets.work / "likelihoods.vcf"
    for seed in range(first.seed, first.seed + 10 * LIBRARIES, 10):
        bam = bench.sets.aligned(f"test{seed}", HELD_OUT, dataclasses.replace(first, seed=seed))
        vcf, _ = bench.call(SIMULATED, bam)
        scores.append(bench.score(SIMULATED, vcf, HELD_OUT))
        for threshold in checks.likelihood_calls(vcf, alone):
            by_threshold[threshold] += errors(bench.score(SIMULATED, alone, HELD_OUT))
    ours, best = sum(map(errors, scores)), min(by_threshold, key=by_threshold.__getitem__)
    groups = [[*each["calibration"]["by_class"].values(), each["calibration"]["uncertain"]] for each in scores]
    return [
        *(f"{first.depth:g}x", ours, f"{by_threshold[best]}, at PL {best}", f"{1 - ours / by_threshold[best]:.0%}"),
        *(checks.pooled_calibration_error(group) for group in zip(*groups, strict=True)),
        sum(each["calibration"]["uncertain"]["alleles"] for each in scores),
    ]


def simulated_reads(bench: Bench) -> None:
    sets, reference = bench.sets, bench.sets.reference(SIMULATED)
    libraries = {
        "30x": (HELD_OUT, SimulationSettings(depth=30, seed=1)),
        "10x": (HELD_OUT, SimulationSettings(depth=10, seed=2)),
        "cfDNA, 30x in reads": (HELD_OUT, SimulationSettings(depth=30, seed=3).as_cfdna()),
        "cfDNA, 30x in fragments": (HELD_OUT, SimulationSettings(depth=60, seed=5).as_cfdna()),
        "2,000x panel": (PANEL, SimulationSettings(depth=2000, seed=4, insert_size=250, insert_sd=60)),
    }
    bams = {name: sets.aligned(f"test{s.seed}", region, s) for name, (region, s) in libraries.items()}
    calls = {name: bench.call(SIMULATED, bam) for name, bam in bams.items()}
    scores = {name: bench.score(SIMULATED, calls[name][0], libraries[name][0]) for name in libraries}
    depths = ("30x", "10x")

    def f1_row(name: str) -> list[object]:
        region, settings = libraries[name]
        row = [name, *counts(scores[name]), *(part["genotype"]["f1"] for part in scores[name]["by_class"].values())]
        if region == PANEL or name.endswith("fragments"):
            return [*row, "", ""]
        plain = sets.aligned(f"test{settings.seed}-unconverted", region, dataclasses.replace(settings, converted=False))
        return [*row, *counts(bench.score(SIMULATED, bench.peer(SIMULATED, plain, region), region))]

    def gate_row(name: str) -> list[object]:
        regions = sets.regions(SIMULATED, HELD_OUT)
        return [name, *checks.gate_losses(bams[name], calls[name][0], reference, *sets.truth(SIMULATED), regions)]

    header = ["library", "F1", "TP / FP / FN", "cpg", "denovo", "other", "bcftools F1", "TP / FP / FN"]
    table("Simulated reads", header, map(f1_row, libraries))
    header = ["depth", "errors", "likelihoods alone", "fewer", "ECE cpg", "denovo", "other", "0.1 < p < 0.9", "rows"]
    table(
        f"The forests, over {LIBRARIES} libraries", header, (forest_row(bench, libraries[name][1]) for name in depths)
    )
    table("The gate", ["depth", "supported true SNVs", "lost", "candidates a kb"], map(gate_row, depths))
    planted, truth = planted_paths(bams["30x"])[0], sets.truth(SIMULATED)[0]
    header = ["CpG", "planted β", "cytosines", "mean error", "mean absolute error", "times that of error-free counts"]
    table("Methylation at 30x", header, checks.beta_errors(calls["30x"][1], planted, reference, truth))


def other_methylomes(bench: Bench) -> Iterable[list[object]]:
    """Each library has the same fragments and errors."""
    for name, chemistry in METHYLATIONS.items():
        settings, report = SimulationSettings(seed=1, chemistry=chemistry), bench.sets.work / "cx.txt.gz"
        bam = bench.sets.aligned("test1" if name == "plain" else f"test1-{name}", HELD_OUT, settings)
        vcf, _ = bench.call(SIMULATED, bam, "--cx", report)
        errors = checks.cx_errors(report, planted_paths(bam)[0], bench.sets.converting(chemistry))
        yield [name, *counts(bench.score(SIMULATED, vcf, HELD_OUT)), *(f"{error:+.4f}" for error in errors)]


def shallow_reads(bench: Bench) -> Iterable[list[object]]:
    for depth in (1, 2, 4):
        bam = bench.sets.aligned(f"test-{depth}x", HELD_OUT, SimulationSettings(depth=depth, seed=200 + depth))
        calibration = bench.score(SIMULATED, bench.call(SIMULATED, bam)[0], HELD_OUT)["calibration"]
        yield [f"{depth}x", *checks.passing_calibration(calibration["by_class"].values())]


def real_taps(bench: Bench) -> Iterable[list[object]]:
    name = "taps-mouse-lambda"
    vcf, _ = bench.call(name, bench.sets.data / name / "reads.bam")
    for contig in ("bacteriophage_lambda_CpG", "2kb_3_Unmodified"):
        yield [contig, *checks.passing_calls(vcf, bench.sets.reference(name), contig)]


def real_tables(bench: Bench) -> None:
    table("Real reads, converted in silico", ["variants", "reads", *HEADER], real_reads(bench))
    header = ["reads", *(f"{kind} at {share}" for kind in KINDS.values() for share in ("1/3", "1/2", "full depth"))]
    table("Errors by depth", header, errors_by_depth(bench))
    table("Recall without confident regions", ["reads", "right genotypes", "bcftools"], novaseq_recall(bench))


def converted_tables(bench: Bench) -> None:
    table("Real TAPS reads", ["control", "passing C>T or G>A at CpGs", "other SNVs", "indels"], real_taps(bench))
    real_bisulfite.tumours(bench)


def simulated_tables(bench: Bench) -> None:
    indel_accuracy.simulated_reads(bench)
    indel_accuracy.methylation(bench)
    simulated_reads(bench)
    table("Low depths", ["depth", "passing alleles", "mean ML", "true"], shallow_reads(bench))
    header = ["library", "F1", "TP / FP / FN", "--cx error: CG", "CHG", "CHH"]
    table("Other methylomes at 30x", header, other_methylomes(bench))


PARTS = {
    "real": real_tables,
    "converted": converted_tables,
    "islands": island_accuracy.half_methylated_islands,
    "simulated": simulated_tables,
    "kinds": kinds_of_library.kinds,
    **hard_places.PARTS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads, about 1 GB")
    parser.add_argument("--model", type=Path, default=STARTER_MODEL)
    parser.add_argument("--chemistry", choices=CHEMISTRIES, default=TAPS)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)

    bench = Bench(Datasets(arguments.data, arguments.work, arguments.chemistry), arguments.model)
    for part in arguments.parts:
        PARTS[part](bench)


if __name__ == "__main__":
    main()
