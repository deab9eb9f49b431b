"""Measure somatic calls, tumour fractions and copy number, on virtual tumours and on real reads.

Prints the tables of docs/measurements.md. No sequence here trained a starter model, but for that of copy number, which
no model decides. samtools, bwa, freebayes and, for its row, cnvkit must be on the PATH.
"""

import dataclasses
import gzip
import itertools
import json
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pysam
from bench import HELD_OUT, REAL, Part, print_tables
from families import kind_of
from people import Person, Variant, draw_snvs, trimmed
from read_sets import SIMULATED, Datasets, pipe
from virtual_tumours import (
    PLANTED,
    RARE_CLONES,
    library,
    patient,
    planted_tumour,
    simulated_tumour,
    split,
    write_truth,
)

from tapwood.chemistry.rates import BISULFITE, TAPS
from tapwood.genome.regions import Regions, read_bed
from tapwood.model.somatic import Burden
from tapwood.simulate.settings import Epialleles, SimulatedChemistry, SimulationSettings

_TUMOUR = SimulationSettings(depth=60, seed=601, slippage="pcr-free")
_PLASMA = replace(_TUMOUR, slippage="pcr", binned_qualities=True, depth=6_000, seed=611).as_cfdna()
_PANEL, _WHOLE = "chr20:8000001-8100000", "chr20:100001-10000000"
_FRACTIONS = (0.1, 0.15, 0.25, 0.35, 0.51)
_PLANTINGS, _MONITORED, _PLASMAS = 3, 50, 10
_PURITY = 0.4
_CHANGES = {(1_200_000, 2_200_000): (1, 0), (3_400_000, 4_400_000): (2, 1), (5_600_000, 6_600_000): (2, 0)}
_CHANGES |= {(7_800_000, 8_800_000): (3, 1)}
"""Each changed stretch's copies of the two haplotypes, in the tumour cells."""


def somatic(sets: Datasets, name: str, tumour: Sequence[Path], normal: Sequence[Path], *more: object) -> dict[str, Any]:
    """Run the command, and return its JSON with each passing allele's fraction under `calls`."""
    vcf, figures = sets.work / "somatic.vcf", sets.work / "somatic.json"
    words = [*tumour, *(f"--normal={path}" for path in normal), "-r", sets.reference(name).path, "--sample-name=t"]
    pipe([sys.executable, "-m", "tapwood", "somatic", *map(str, (*words, "-o", vcf, "--json", figures, *more))])
    with pysam.VariantFile(str(vcf)) as file:
        calls = {Variant(r.chrom, r.pos, str(r.ref), (r.alts or "N")[0]): r.samples[0]["AF"][0] for r in file}
    return {**json.loads(figures.read_text()), "calls": calls}


def freebayes(sets: Datasets, name: str, tumour: Path, normal: Path, region: str) -> list[dict[Variant, float]]:
    """Its somatic calls at several thresholds. The options are those that bcbio runs it with for a pair."""
    fasta, raw, vcf = (sets.work / f"{tumour.stem}.{suffix}" for suffix in ("fa", "freebayes.vcf", "atoms.vcf"))
    if not vcf.exists():
        fasta.write_bytes(gzip.decompress(sets.reference(name).path.read_bytes()))
        bams = [sets.work / f"{role}.bam" for role in "tn"]
        for bam, source in zip(bams, (tumour, normal), strict=True):
            group = f"ID:{bam.stem}\tSM:{bam.stem}"
            pipe(["samtools", "addreplacerg", "-r", group, "--write-index", "-o", f"{bam}##idx##{bam}.bai", source])
        pooled = ["--pooled-discrete", "--pooled-continuous", "--allele-balance-priors-off", "-F", "0.05"]
        pipe(["freebayes", "-f", fasta, "-r", region, *pooled, "-v", raw, *bams])
        pipe(["bcftools", "norm", "-m-", raw], ["bcftools", "norm", "-f", fasta, "-a", "-o", vcf])
        fasta.unlink()
    rows = []
    with pysam.VariantFile(str(vcf)) as file:
        for record in file:
            own, theirs = ((record.samples[role]["AO"][0] or 0, record.samples[role]["DP"] or 1) for role in "tn")
            variant = Variant(record.chrom, record.pos, *trimmed(str(record.ref), (record.alts or "N")[0]))
            rows.append((variant, record.qual or 0, own[0], own[0] / own[1], theirs[0]))
    return [
        {
            variant: share
            for variant, qual, alts, share, theirs in rows
            if qual >= least and alts >= fewest and theirs <= most
        }
        for least, fewest, most in itertools.product((0, 1e-6, 0.01, 1, 10), (2, 3, 4, 5), (0, 1))
    ]


def tally(truth: Mapping[Variant, float], calls: Mapping[Variant, float], keep: Any) -> np.ndarray:
    """Right, false and missed, among the variants for whose fraction `keep` holds."""
    true, false = [each for each in truth if keep(each, truth[each])], calls.keys() - truth.keys()
    right = sum(each in calls for each in true)
    return np.array([right, sum(keep(each, calls[each] or 0) for each in false), len(true) - right])


def shown(counts: np.ndarray) -> str:
    return f"{f1(counts):.3f} ({' / '.join(map(str, counts))})"


def f1(counts: np.ndarray) -> float:
    return float(2 * counts[0] / max(counts[0] + counts.sum(), 1))


def by_kind(truth: Mapping[Variant, float], calls: Mapping[Variant, float]) -> np.ndarray:
    """The tallies of SNVs and of indels."""
    return np.array([tally(truth, calls, lambda each, _, kind=kind: is_indel(each) == kind) for kind in (False, True)])


def is_indel(variant: Variant) -> bool:
    return len(variant.ref) != len(variant.alt)


def normal_of(sets: Datasets, name: str, region: str, settings: SimulationSettings, aligned: bool = True) -> list[Path]:
    parts = [(patient(sets, region, settings.seed), sets.regions(SIMULATED, region), replace(settings, draw=99))]
    return library(sets, name, parts, aligned)


def pairs(sets: Datasets) -> Iterator[list[object]]:
    normal, plain = replace(_TUMOUR, depth=30), replace(_TUMOUR, converted=False)
    unconverted = normal_of(sets, "plain-normal", HELD_OUT, replace(plain, depth=30))
    for own in sets, Datasets(sets.data, sets.work, BISULFITE):
        made = simulated_tumour(own, "tumour", HELD_OUT, _TUMOUR, least=0.1)
        normals = {"its own chemistry": normal_of(own, "normal", HELD_OUT, normal), "unconverted": unconverted}
        for title, bams in (normals | {"none": list[Path]()}).items():
            calls = somatic(own, SIMULATED, made.bams, bams, "-l", HELD_OUT)["calls"]
            yield [own.chemistry, title, "all", *map(shown, by_kind(made.fractions, calls))]
            if bams is unconverted or not bams:
                continue
            at_cpgs = tally(made.fractions, calls, lambda each, _: "CpG" in kind_of(sets, each))
            yield ["", "", "C>T in CpGs", shown(at_cpgs), ""]
            for low, high in itertools.pairwise(_FRACTIONS):
                counts = [
                    tally(
                        made.fractions,
                        calls,
                        lambda v, f, k=k, at=(low, high): is_indel(v) == k and at[0] <= max(round(f, 4), 0.1) < at[1],
                    )
                    for k in (False, True)
                ]
                yield ["", "", f"{low:.0%} to {high - 0.01:.0%}", *map(shown, counts)]
    made = simulated_tumour(sets, "plain-tumour", HELD_OUT, plain, least=0.1)
    tried = [
        by_kind(made.fractions, each) for each in freebayes(sets, SIMULATED, made.bams[0], unconverted[0], HELD_OUT)
    ]
    yield [
        "freebayes, unconverted",
        "unconverted",
        "all",
        *(shown(max(some, key=f1)) for some in zip(*tried, strict=True)),
    ]


def planted(sets: Datasets) -> Iterator[list[object]]:
    """Two thirds of a set's fragments are the tumour, and the rest its normal."""
    for name, region in list(REAL.items())[:4]:
        regions = read_bed(sets.truth(name)[1], sets.reference(name)) & sets.regions(name, region)
        part, rest = split(sets, sets.data / name / "reads.bam", name, 2 / 3)
        ours, theirs = np.zeros((2, 3), int), []
        for seed in range(11, 11 + _PLANTINGS):
            made = planted_tumour(sets, name, part, regions, seed)

            def inside(calls: Mapping[Variant, float], regions: Regions = regions) -> dict[Variant, float]:
                return {
                    each: own
                    for each, own in calls.items()
                    if regions.contains(each.contig, np.array(each.position - 1))
                }

            bams = [[sets.realigned(name, seed, source)] for source in (made.bams[0], rest)]
            ours += by_kind(made.fractions, inside(somatic(sets, name, *bams, "-l", region)["calls"]))
            plain = [sets.realigned(name, None, source) for source in (made.bams[0], rest)]
            theirs.append(
                [by_kind(made.fractions, inside(each)) for each in freebayes(sets, name, plain[0], plain[1], region)]
            )
        best = [shown(max(some, key=f1)) for some in np.sum(theirs, axis=0).transpose(1, 0, 2)]
        yield [name, *map(shown, ours), *best]


def mixed(sets: Datasets) -> Iterator[list[object]]:
    """Half of one person's fragments with all of another's, against the other half.

    The truth is model-labelled: the alleles that `tapwood call` finds in the second, unconverted, and not in the first.
    """
    name, region = "hg001-chr22-33x", "chr22:16570001-16610000"
    people = [sets.data / name / "reads.bam", *sorted((sets.data / "others-chr22").glob("*.bam"))]
    alleles = {}
    for bam in people:
        words = [bam, "-r", sets.reference(name).path, "-l", region, "--variants-only", "-o", sets.work / "own.vcf"]
        pipe([sys.executable, "-m", "tapwood", "call", *map(str, words)])
        with pysam.VariantFile(str(sets.work / "own.vcf")) as file:
            alleles[bam] = {
                Variant(r.chrom, r.pos, *trimmed(str(r.ref), alt))
                for r in file
                if "PASS" in r.filter
                for alt in r.alts or ()
                if alt != "*"
            }
    totals = np.zeros((2, 3), int)
    for host, guest in itertools.permutations(people, 2):
        half, rest = (sets.converted(name, 21, each) for each in split(sets, host, f"host-{host.stem}", 0.5))
        calls = somatic(sets, name, [half, sets.converted(name, 22, guest)], [rest], "-l", region)["calls"]
        totals += by_kind(dict.fromkeys(alleles[guest] - alleles[host], 0.3), calls)
    yield [len(people) * (len(people) - 1), *map(shown, totals)]


def nothing(sets: Datasets) -> Iterator[list[object]]:
    """Pairs that differ in no base."""
    for own in sets, Datasets(sets.data, sets.work, BISULFITE):
        for name in [*REAL, "hg001-exome", "trio-abo"]:
            source = sets.data / name / ("HG002.bam" if name == "trio-abo" else "reads.bam")
            halves = [
                [own.converted(name, 31 + n, half)] for n, half in enumerate(split(sets, source, f"{name}-null", 0.5))
            ]
            found = [somatic(own, name, *order) for order in (halves, halves[::-1])]
            calls = [f"{each.contig}:{each.position}" for one in found for each in one["calls"]]
            yield [name, own.chemistry, sum(one["bases"] for one in found), len(calls), " ".join(calls)]
    bases, calls = 0, []
    for seed in range(621, 625):
        settings = replace(_TUMOUR, seed=seed, chemistry=SimulatedChemistry(methylation=(1, 0.4)[seed % 2]))
        other = replace(settings, depth=30, chemistry=SimulatedChemistry(methylation=(0, 0.9)[seed % 2]))
        tumour = normal_of(sets, f"null{seed}", HELD_OUT, settings)
        parts = [(patient(sets, HELD_OUT, seed), sets.regions(SIMULATED, HELD_OUT), other)]
        one = somatic(sets, SIMULATED, tumour, library(sets, f"null{seed}-normal", parts, True), "-l", HELD_OUT)
        bases, calls = bases + one["bases"], calls + [f"{each.contig}:{each.position}" for each in one["calls"]]
    yield ["simulated, with other methylation", TAPS, bases, len(calls), " ".join(calls)]


def plasma(sets: Datasets) -> Iterator[list[object]]:
    burden = Burden(*(4 * each for each in PLANTED))
    made = simulated_tumour(sets, "plasma", _PANEL, _PLASMA, False, RARE_CLONES, burden)
    normal = normal_of(sets, "plasma-normal", _PANEL, replace(_PLASMA, depth=1_000), aligned=False)
    calls = somatic(sets, SIMULATED, made.bams, normal, "-l", _PANEL)["calls"]
    for low, high in itertools.pairwise((0, 0.007, 0.012, 0.03, 1)):
        counts = [
            tally(made.fractions, calls, lambda v, f, k=k, at=(low, high): is_indel(v) == k and at[0] <= f < at[1])
            for k in (False, True)
        ]
        yield [f"{low:.1%} to {high:.1%}", *map(shown, counts)]


def monitoring(sets: Datasets) -> Iterator[list[object]]:
    """Each sample has about 3,000 molecules at each of its own 50 sites."""
    reference, start = sets.reference(SIMULATED), 8_200_000
    for share in (0, 0.001, 0.01):
        found = []
        for seed in range(_PLASMAS):
            generator, places = np.random.default_rng(seed), start + 60_000 * seed + 1_000 * np.arange(_MONITORED)
            sites = draw_snvs(generator, reference, Regions({"chr20": places[:, None] + [0, 1]}), 1)
            regions, settings = (
                Regions({"chr20": places[:, None] + [-70, 70]}),
                replace(_PLASMA, seed=seed, depth=5_400),
            )
            parts = [
                (person, regions, replace(settings, depth=part * settings.depth, draw=draw))
                for draw, (person, part) in enumerate((({}, 1 - share), (dict.fromkeys(sites, (0, 1)), share)))
                if part
            ]
            bams = library(sets, f"monitored{share}.{seed}", parts, False)
            known = write_truth(sets.work / "known.vcf", reference, dict.fromkeys(sites, 0.5))
            found.append(somatic(sets, SIMULATED, bams, [], "--mutations", known)["tumour_fraction"])
        table = pd.DataFrame(found)
        covered = sum(low <= share <= high for low, high in table.interval)
        molecules = round(table.molecules.sum() / table.sites.sum())
        yield [
            f"{share:.1%}",
            molecules,
            f"{table.is_detected.sum()} of {len(table)}",
            f"{table.estimate.mean():.3%}",
            covered,
        ]


def real_umis(sets: Datasets) -> Iterator[list[object]]:
    folder, bed = sets.data / "cfdna-umi-panel", sets.work / "molecules.bed"
    somatic(sets, folder.name, [folder / "reads.bam"], [], "--mutations", folder / "monitoring.vcf", "--molecules", bed)
    ours = pd.read_csv(bed, sep="\t").set_index("end")
    for row in pd.read_csv(folder / "expected-monitoring.tsv", sep="\t").itertuples():
        own = ours.loc[row.POS]
        yield [
            f"{row.CHROM}:{row.POS} {row.REF}>{row.ALT}",
            f"{own.ref_molecules}, {own.alt_molecules}",
            f"{row.REF_COUNT}, {row.ALT_COUNT}",
        ]


def changed_tumour(sets: Datasets, settings: SimulationSettings) -> list[Path]:
    """Each haplotype of each stretch is simulated apart, at its own depth."""
    person, whole = patient(sets, _WHOLE, settings.seed), sets.regions(SIMULATED, _WHOLE)
    parts: list[tuple[Person, Regions, SimulationSettings]] = [
        (person, whole - Regions({"chr20": list(_CHANGES)}), settings)
    ]
    for (span, copies), side in itertools.product(_CHANGES.items(), range(2)):
        alone = {variant: (1, 1) for variant, has in person.items() if has[side]}
        depth = settings.depth * (_PURITY * copies[side] + 1 - _PURITY) / 2
        parts.append((alone, Regions({"chr20": [span]}), dataclasses.replace(settings, depth=depth, draw=1 + side)))
    bam = sets.work / f"changed{settings.seed}.bam"
    if not bam.exists():
        files = library(sets, f"changed{settings.seed}", parts, False)
        pipe(["samtools", "merge", "-c", "-p", "-l1", "--write-index", "-o", f"{bam}##idx##{bam}.bai", *files])
        for file in files:
            file.unlink()
    return [bam]


def copy_number(sets: Datasets) -> Iterator[list[object]]:
    """A change is found if 90% of it has the right kind. The tumour has lost much of its normal's methylation."""
    settings = replace(_TUMOUR, seed=631, depth=30, epialleles=Epialleles(asm_share=0))
    tumour = changed_tumour(sets, replace(settings, chemistry=SimulatedChemistry(methylation=0.4)))
    normal, bed = normal_of(sets, "changed-normal", _WHOLE, settings, aligned=False), sets.work / "segments.bed"
    for title, bams in ("Tapwood", normal), ("Tapwood, without a normal", []):
        purity = somatic(sets, SIMULATED, tumour, bams, "-l", _WHOLE, "--segments", bed)["purity"]
        yield [title, *_judged(pd.read_csv(bed, sep="\t")), purity]
    if cnvkit := shutil.which("cnvkit") or shutil.which("cnvkit.py"):
        fasta, folder = sets.work / "cnvkit.fa", sets.work / "cnvkit"
        fasta.write_bytes(gzip.decompress(sets.reference(SIMULATED).path.read_bytes()))
        shutil.rmtree(folder, ignore_errors=True)
        pipe([cnvkit, "batch", *tumour, "-n", *normal, "-m", "wgs", "-f", fasta, "-d", folder, "-p", "2"])
        table = pd.read_csv(folder / f"{tumour[0].stem}.cns", sep="\t")
        copies = (2 + 2 * (2**table.log2 - 1) / _PURITY).round()
        yield [
            "CNVkit, given the purity",
            *_judged(table.assign(change=np.select([copies > 2, copies < 2], ["gain", "loss"], "neutral"))),
            "-",
        ]


def _judged(segments: pd.DataFrame) -> list[object]:
    """The share of each planted change that has the right kind, and the bases of false changes."""
    right, false = Counter[tuple[int, int]](), 0
    for start, end, change in segments[["start", "end", "change"]].to_numpy().tolist():
        false += (end - start) * (change != "neutral")
        for span, copies in _CHANGES.items():
            if change == ("loh" if sum(copies) == 2 else "gain" if sum(copies) > 2 else "loss"):
                overlap = max(min(end, span[1]) - max(start, span[0]), 0)
                right[span], false = right[span] + overlap, false - overlap
    return [*(f"{right[span] / (span[1] - span[0]):.0%}" for span in _CHANGES), false // 1_000]


def undeclared(sets: Datasets) -> Iterator[list[object]]:
    """The tumour of `copy_number` as any sample. Its cells and its normal's have different methylation."""
    settings = replace(_TUMOUR, seed=641, depth=40, epialleles=Epialleles(asm_share=0))
    region, reference = HELD_OUT, sets.reference(SIMULATED).path
    person, regions = patient(sets, region, settings.seed), sets.regions(SIMULATED, region)
    kept = {variant: (1, 1) for variant, has in person.items() if has[0]}
    for purity in (0, 0.4, 0.7, 0.9):
        parts = [(person, regions, replace(settings, depth=settings.depth * (1 - purity)))]
        own = replace(
            settings, depth=max(settings.depth * purity, 1), draw=1, chemistry=SimulatedChemistry(methylation=0.1)
        )
        bams = library(sets, f"lost{purity}", parts + [(kept, regions, own)] * bool(purity), False)
        common, qc, asm = [*bams, "-r", reference, "-l", region], sets.work / "qc.json", sets.work / "asm.bed"
        pipe([sys.executable, "-m", "tapwood", "qc", *map(str, common), "--json", qc])
        pipe([sys.executable, "-m", "tapwood", "call", *map(str, common), "--asm", asm])
        share = json.loads(qc.read_text())["contamination"]
        yield [f"{purity:.0%}", "-" if share is None else f"{share:.1%}", len(pd.read_csv(asm, sep="\t"))]


def main() -> None:
    kinds = ["SNVs", "indels"]
    parts: dict[str, Part] = {
        "pairs": ("Simulated pairs, 60x against 30x", ["tumour", "normal", "mutations", *kinds], pairs),
        "planted": ("Mutations in real reads", ["set", *kinds, *(f"freebayes, {each}" for each in kinds)], planted),
        "mixed": ("Real people, mixed", ["pairs", *kinds], mixed),
        "nothing": ("Pairs without mutations", ["reads", "chemistry", "bases", "calls", "at"], nothing),
        "plasma": ("Simulated plasma", ["fraction", *kinds], plasma),
        "monitoring": ("Known mutations", ["tumour", "molecules", "detected", "mean", "covered"], monitoring),
        "real_umis": ("Real plasma", ["site", "Tapwood", "the other pipeline"], real_umis),
        "copy_number": (
            "Copy number at 40% purity",
            ["caller", *(f"{one}+{other}" for one, other in _CHANGES.values()), "false kb", "purity"],
            copy_number,
        ),
        "undeclared": ("Lost heterozygosity", ["purity", "contamination", "allele-specific regions"], undeclared),
    }
    print_tables(__doc__, parts)


if __name__ == "__main__":
    main()
