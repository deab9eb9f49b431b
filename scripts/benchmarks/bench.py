"""What the parts of the accuracy benchmark share: calling, scoring and printing."""

import argparse
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from read_sets import TRAINING_END, Datasets, pipe
from whole_sequence import MHC_ORIGIN

from tapwood.cli.main import tapwood
from tapwood.genome.regions import Regions
from tapwood.model.file import load_model
from tapwood.model.starter import STARTER_MODEL, starter_for
from tapwood.truth.evaluation import evaluate
from tapwood.truth.provenance import regions_on

HELD_OUT = f"chr20:{TRAINING_END + 1}-10000000"
REAL = {
    "hg002-31x": "20:10000001-10100000",
    "hg001-52x": "chr20:10000001-10100000",
    "hg001-chr22-33x": "chr22:16570001-16800000",
    "hg002-pcr-65x": "20:18700001-21000000",
    "hg001-7x": "20:10000001-10100000",
}
DRAWS = 5

Part = tuple[str, Sequence[str], Callable[[Datasets], Iterable[Sequence[object]]]]
"""A table's title, its header, and what gives its rows."""


@dataclasses.dataclass
class Bench:
    """Calls and scores reads. Only the reads and the peer's calls are kept between runs."""

    sets: Datasets
    model: Path
    _called: set[Path] = dataclasses.field(default_factory=set)
    _scores: dict[tuple[object, ...], dict[str, Any]] = dataclasses.field(default_factory=dict)

    def call(self, name: str, bam: Path, *more: str | Path) -> tuple[Path, Path]:
        reference = self.sets.reference(name)
        vcf, bed = (self.sets.work / f"{name}.{bam.stem}.{suffix}.gz" for suffix in ("vcf", "bed"))
        words = [
            bam,
            "-r",
            reference.path,
            "-o",
            vcf,
            "--bed",
            bed,
            "--model",
            self.model,
            "--sample-name",
            name,
            *more,
        ]
        if more or bam not in self._called:
            tapwood(["call", *map(str, words), "--variants-only", "--all"], standalone_mode=False)
            self._called.add(bam)
        return vcf, bed

    def peer(self, name: str, bam: Path, region: str) -> Path:
        vcf = self.sets.work / f"{name}.{bam.stem}.bcftools.vcf"
        if not vcf.exists():
            pipe(
                ["bcftools", "mpileup", "-Ou", "-f", self.sets.reference(name).path, "-r", region, bam],
                ["bcftools", "call", "-mv", "-Ou"],
                ["bcftools", "view", "-i", "QUAL>=20", "-o", vcf],
            )
        return vcf

    def score(
        self,
        name: str,
        vcf: Path,
        region: str,
        confident: Path | None = None,
        kind: str = "snv",
        truth: Path | None = None,
    ) -> dict[str, Any]:
        reference, (own_truth, bed) = self.sets.reference(name), self.sets.truth(name)
        key = vcf, vcf.stat().st_mtime_ns, region, confident, truth
        if key not in self._scores:
            regions, seen = self.sets.regions(name, region), self._trained_on
            seen = regions_on(reference, seen) | Regions({"mhc": seen["6"] - MHC_ORIGIN})
            if (seen & regions).bases:
                raise SystemExit(f"{self.model} was trained on part of {region}, so it cannot be scored there")
            self._scores[key] = evaluate(vcf, reference, truth or own_truth, confident or bed, regions=regions)
        return self._scores[key][kind]

    @functools.cached_property
    def _trained_on(self) -> Regions:
        return load_model(starter_for(self.sets.chemistry) if self.model == STARTER_MODEL else self.model).trained_on


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.4f}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)


def print_tables(about: str | None, parts: Mapping[str, Part]) -> None:
    """A benchmark's command, which prints the parts that it is asked for."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="the folder of real reads and truth sets")
    parser.add_argument("work", type=Path, help="a folder for the generated reads, about 2 GB")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    sets = Datasets(arguments.data.resolve(), arguments.work.resolve())
    for title, header, rows in map(parts.__getitem__, arguments.parts):
        table(title, header, rows(sets))


def counts(scores: dict[str, Any]) -> list[object]:
    genotype = scores["genotype"]
    return [genotype["f1"], f"{genotype['tp']} / {genotype['fp']} / {genotype['fn']}"]
