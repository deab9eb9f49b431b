"""The accuracy benchmark's tables of the MHC, of crowded and diverged variants, and of paralogs."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import diverged_variants as diverged
import pandas as pd
from bench import HELD_OUT, Bench, counts, table
from peers import HEADER, KINDS, Fragments, beside_peers
from read_sets import BWA, SIMULATED
from whole_sequence import MHC_ORIGIN, MHC_TRAINING_END, WHOLE, on_mhc

from tapwood.align.settings import AUTO, aligner_meant
from tapwood.genome.regions import Regions, read_bed
from tapwood.simulate.sample import planted_paths
from tapwood.simulate.settings import METHYLOMES, SimulatedChemistry, SimulationSettings
from tapwood.truth.variants import read_variants

_MHC_END = 31_550_000
_HLA_GENES = [(31_236_526, 31_239_907), (31_321_649, 31_324_965)]
"""HLA-C and HLA-B on GRCh37's chromosome 6."""
_HUMAN = SimulationSettings(depth=30, slippage="pcr-free", paralog_share=0)
_PLANT = replace(_HUMAN, chemistry=SimulatedChemistry(outside_cpgs=METHYLOMES["plant"]))
_REGION = "20:60000001-60300000"
_DEFAULT_ALIGNER = aligner_meant(AUTO)
_DIVERGED = {
    **{f"{count} SNVs in 150 bases": (diverged.crowds(count), _HUMAN, BWA) for count in (4, 8, 12)},
    **{f"hybrid, {rate}%": (diverged.hybrid(rate / 100), _HUMAN, BWA) for rate in (1, 2, 3)},
    "plant hybrid, 3%": (diverged.hybrid(0.03), _PLANT, BWA),
    "plant hybrid, 3%, from FASTQ": (diverged.hybrid(0.03), _PLANT, _DEFAULT_ALIGNER),
    "stretches at up to 12%": (diverged.mosaic, _HUMAN, BWA),
    "replacements of up to 20 bases": (diverged.replacements, _HUMAN, BWA),
    "indels of 20 to 100 bases": (diverged.long_indels(20, 100), _HUMAN, BWA),
    "indels of 101 to 150 bases": (diverged.long_indels(101, 150), _HUMAN, BWA),
    "indels of 151 to 200 bases": (diverged.long_indels(151, 200), _HUMAN, BWA),
    "indels of 101 to 150 bases, with insertions copied from elsewhere": (
        diverged.long_indels(101, 150, True),
        _HUMAN,
        BWA,
    ),
}
_NEAR = 50
"""β is scored at the CpGs within this many bases of a variant."""


def _mhc_rows(bench: Bench) -> Iterable[list[object]]:
    sets, region = bench.sets, on_mhc(MHC_TRAINING_END, _MHC_END)
    settings, drawn = replace(_HUMAN, seed=401), (MHC_TRAINING_END - MHC_ORIGIN - 200_000, _MHC_END - MHC_ORIGIN)
    plain = sets.drawn_from_mhc("test-mhc-unconverted", *drawn, replace(settings, converted=False))
    confident = read_bed(sets.truth(WHOLE)[1], sets.reference(WHOLE))
    genes = Regions({"mhc": [(start - MHC_ORIGIN, end - MHC_ORIGIN) for start, end in _HLA_GENES]})
    parts = {"all": confident, "HLA-B and HLA-C": confident & genes, "the rest": confident - genes}
    for number, (part, regions) in enumerate(parts.items()):
        bed = sets.work / f"mhc-part{number}.bed"
        bed.write_text("".join(f"mhc\t{start}\t{end}\n" for start, end in regions["mhc"].tolist()))
        for way, aligner in ("bwa", BWA), ("FASTQ", _DEFAULT_ALIGNER):
            reads = Fragments(
                WHOLE, region, sets.drawn_from_mhc(f"test-mhc-{aligner}", *drawn, settings, aligner), plain
            )
            for kind, title in KINDS.items():
                yield [part, way, title, *beside_peers(bench, [reads], kind, bed)]


def _beta_error(bench: Bench, bed: Path, bam: Path, truth: Path) -> str:
    """The mean error against the planted β after incomplete conversion, near the variants."""
    rows = pd.read_csv(planted_paths(bam)[0], sep="\t", dtype={"#chr": str}).merge(
        pd.read_csv(bed, sep="\t", dtype={"#chr": str}).drop(columns="cpg"), on=["#chr", "start", "strand"]
    )
    places = read_variants(truth, bench.sets.reference(WHOLE)).alleles.position.to_numpy()
    rows = rows[Regions({"20": places[:, None] + [-_NEAR, _NEAR]}).contains("20", rows.start.to_numpy())]
    return f"{(rows.beta_est - rows.expected_beta).mean():+.4f}"


def diverged_rows(bench: Bench, region: str = _REGION, first_seed: int = 411) -> Iterable[list[object]]:
    for seed, (name, (divergence, settings, aligner)) in enumerate(_DIVERGED.items(), first_seed):
        truth = bench.sets.diverged(region, divergence, seed)
        stem = f"test-diverged{seed}" + f"-{aligner}" * (aligner != BWA)
        bam = bench.sets.aligned(stem, region, replace(settings, seed=seed), truth, aligner)
        vcf, bed = bench.call(WHOLE, bam)
        snvs, indels = (bench.score(WHOLE, vcf, region, kind=kind, truth=truth) for kind in KINDS)
        yield [name, snvs["genotype"]["recall"], *counts(snvs), *counts(indels), _beta_error(bench, bed, bam, truth)]


def paralog_rows(bench: Bench, name: str = SIMULATED, region: str = HELD_OUT) -> Iterable[list[object]]:
    for seed, (paralogs, share) in enumerate([("mild", 0.025), ("hard", 0.06)], 431):
        settings = replace(_HUMAN, seed=seed, paralogs=paralogs, paralog_share=share)
        vcf, _ = bench.call(name, bench.sets.aligned(f"test-{name}-{paralogs}", region, settings))
        yield [paralogs, *(cell for kind in KINDS for cell in counts(bench.score(name, vcf, region, kind=kind)))]


def _mhc(bench: Bench) -> None:
    table("Reads drawn from HG002's MHC", ["part", "from", "variants", *HEADER], _mhc_rows(bench))


def _diverged(bench: Bench) -> None:
    scores = [cell for title in KINDS.values() for cell in (f"F1 of {title}", "TP / FP / FN")]
    table("Crowded and diverged variants", ["planted", "SNV recall", *scores, "error in β"], diverged_rows(bench))
    table("Paralogs", ["copies", *scores], paralog_rows(bench))


PARTS = {"mhc": _mhc, "diverged": _diverged}
