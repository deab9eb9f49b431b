"""Score Tapwood beside bcftools and freebayes, which get the same fragments unconverted."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pysam.bcftools
from bench import Bench
from read_sets import pipe

KINDS = {"snv": "SNVs", "indel": "indels"}
_QUALS = (1, 10, 20, 30, 50)
"""In each row, a peer gets the one of these least QUALs that suits it best."""
HEADER = [*(cell for name in ("Tapwood", "bcftools", "freebayes") for cell in (name, "TP / FP / FN"))]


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


def _called(bench: Bench, run: Callable[[Path, Fragments, Path], None], reads: Fragments, least: int) -> Path:
    """A peer's calls with at least some QUAL."""
    stem = f"{reads.name}.{reads.unconverted.stem}.{run.__name__}"
    vcf, kept = bench.sets.work / f"{stem}.vcf", bench.sets.work / f"{stem}.{least}.vcf"
    if not vcf.exists():
        run(bench.sets.reference(reads.name).path, reads, vcf)
    if not kept.exists():
        pipe(["bcftools", "view", "-i", f"QUAL>={least}", "-o", kept, vcf])
    return kept


def pooled(scores: Iterable[dict[str, Any]]) -> tuple[float, str]:
    """The genotype F1 and the counts of several evaluations together."""
    tp, fp, fn = map(sum, zip(*([each["genotype"][key] for key in ("tp", "fp", "fn")] for each in scores), strict=True))
    return 2 * tp / max(2 * tp + fp + fn, 1), f"{tp} / {fp} / {fn}"


def beside_peers(bench: Bench, pool: Sequence[Fragments], kind: str, part: Path | None = None) -> list[object]:
    """The cells under `HEADER`. `part` takes the place of the confident regions."""

    def scored(call: Callable[[Fragments], Path]) -> tuple[float, str]:
        return pooled(bench.score(reads.name, call(reads), reads.region, part, kind) for reads in pool)

    row: list[object] = [*scored(lambda reads: bench.call(reads.name, reads.converted)[0])]
    for run in _bcftools, _freebayes:
        row += max(scored(functools.partial(_called, bench, run, least=least)) for least in _QUALS)
    return row
