"""The accuracy benchmark's tables of indels, beside bcftools and freebayes on the same fragments unconverted."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import accuracy_checks as checks
import pysam.bcftools
from bench import DRAWS, HELD_OUT, REAL, Bench, table
from planted_variants import RARE
from read_sets import SIMULATED, pipe

from tapwood.simulate.sample import planted_paths
from tapwood.simulate.settings import SimulationSettings

POOLED = ("hg002-31x", "hg001-52x", "hg001-chr22-33x")
LIBRARIES = {
    "pcr-free": SimulationSettings(depth=30, seed=301, slippage="pcr-free"),
    "pcr": SimulationSettings(depth=30, seed=302, slippage="pcr"),
}
_QUALS = (1, 10, 20, 30, 50)
"""In each row, a peer gets the one of these least QUALs that suits it best."""
_HEADER = ["reads", *(cell for name in ("Tapwood", "bcftools", "freebayes") for cell in (name, "TP / FP / FN"))]


class Fragments(NamedTuple):
    """The same ones, converted and not."""

    name: str
    region: str
    converted: Path
    unconverted: Path


def _bcftools(fasta: Path, reads: Fragments, vcf: Path) -> None:
    """That inside pysam, which is newer than most systems'."""
    bcf = vcf.with_suffix(".bcf")
    words = ["--indels-cns", "-f", fasta, "-r", reads.region, "-Ob0", "-o", bcf, reads.unconverted]
    pysam.bcftools.mpileup(*map(str, words), catch_stdout=False)
    pysam.bcftools.call("-mv", "-o", str(vcf), str(bcf), catch_stdout=False)
    bcf.unlink()


def _freebayes(fasta: Path, reads: Fragments, vcf: Path) -> None:
    plain = vcf.with_suffix(".fa")  # it cannot read a compressed reference
    pipe(["samtools", "faidx", "-o", plain, fasta, reads.region.partition(":")[0]])
    pipe(["freebayes", "-f", plain, "-r", reads.region, "-v", vcf, reads.unconverted])
    plain.unlink()


def _peer_scores(bench: Bench, run: Callable[[Path, Fragments, Path], None], reads: Fragments) -> list[dict[str, Any]]:
    """One for each of `_QUALS`."""
    vcf, kept = (
        bench.sets.work / f"{reads.name}.{reads.unconverted.stem}.{run.__name__}.vcf",
        bench.sets.work / "kept.vcf",
    )
    if not vcf.exists():
        run(bench.sets.reference(reads.name).path, reads, vcf)
    scores = []
    for least in _QUALS:
        pipe(["bcftools", "view", "-i", f"QUAL>={least}", "-o", kept, vcf])
        scores.append(bench.score(reads.name, kept, reads.region, kind="indel"))
    return scores


def _own_scores(bench: Bench, reads: Fragments) -> dict[str, Any]:
    return bench.score(reads.name, bench.call(reads.name, reads.converted)[0], reads.region, kind="indel")


def _pooled(scores: Iterable[dict[str, Any]]) -> tuple[float, str]:
    tp, fp, fn = map(sum, zip(*([each["genotype"][key] for key in ("tp", "fp", "fn")] for each in scores), strict=True))
    return 2 * tp / (2 * tp + fp + fn), f"{tp} / {fp} / {fn}"


def _row(bench: Bench, title: str, pool: Sequence[Fragments]) -> list[object]:
    row: list[object] = [title, *_pooled(_own_scores(bench, reads) for reads in pool)]
    for run in _bcftools, _freebayes:
        row += max(map(_pooled, zip(*(_peer_scores(bench, run, reads) for reads in pool), strict=True)))
    return row


def real_reads(bench: Bench) -> None:
    sets = bench.sets

    def thinned(name: str, divisor: int, seed: int) -> Fragments:
        reads = sets.thinned(name, divisor, seed)
        return Fragments(name, REAL[name], sets.converted(name, seed, reads), reads)

    whole = [Fragments(name, REAL[name], sets.converted(name, 1), sets.data / name / "reads.bam") for name in POOLED]
    again = [Fragments(name, REAL[name], sets.realigned(name, 1), sets.realigned(name, None)) for name in POOLED]
    pools = {reads.name: [reads] for reads in whole} | {"pooled": whole, "pooled, aligned after conversion": again}
    for divisor in 2, 3:
        draws = [thinned(name, divisor, seed) for name in POOLED for seed in range(1, DRAWS + 1)]
        pools[f"pooled, at 1/{divisor} of the depth, {DRAWS} draws"] = draws
    table("Indels in real reads, converted in silico", _HEADER, (_row(bench, *pool) for pool in pools.items()))


def simulated_reads(bench: Bench) -> None:
    sets, pools = bench.sets, {}
    for name, settings in LIBRARIES.items():
        plain = sets.aligned(f"test-{name}-unconverted", HELD_OUT, dataclasses.replace(settings, converted=False))
        pools[name] = Fragments(SIMULATED, HELD_OUT, sets.aligned(f"test-{name}", HELD_OUT, settings), plain)
    table("Indels in simulated reads at 30x", _HEADER, (_row(bench, name, [reads]) for name, reads in pools.items()))

    calls = {name: bench.call(SIMULATED, reads.converted) for name, reads in pools.items()}
    scores = {name: bench.score(SIMULATED, vcf, HELD_OUT, kind="indel") for name, (vcf, _) in calls.items()}
    header = ["library", "candidates", "calibration error"]
    overall = {name: each["calibration"]["overall"] for name, each in scores.items()}
    table(
        "The indel forest",
        header,
        ([name, each["alleles"], each["expected_calibration_error"]] for name, each in overall.items()),
    )


def methylation(bench: Bench) -> None:
    """One person has too few CpGs beside indels to show a bias of 0.02, so more indels are planted."""
    settings = SimulationSettings(depth=30, seed=303, slippage="pcr-free")
    truth = bench.sets.planted(HELD_OUT, RARE._replace(step=500), settings.seed)
    bam = bench.sets.aligned("test-planted", HELD_OUT, settings, truth)
    rows = checks.beta_errors_beside_indels(bench.call(SIMULATED, bam)[1], planted_paths(bam)[0], truth)
    table("Methylation beside indels", ["CpG", "cytosines", "with a β", "mean error", "its standard error"], rows)
