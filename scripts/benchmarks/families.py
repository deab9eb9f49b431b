"""Measure joint genotypes, de novo variants, phase and methylation by parent, and heteroplasmy.

Prints the tables of docs/measurements.md. Simulated reads go through Tapwood's aligner, on sequence that the starter
models were not trained on. samtools and bcftools must be on the PATH.
"""

import dataclasses
import itertools
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pysam
from bench import HELD_OUT, Part, print_tables
from cohort import workflow
from people import Person, Variant, apart, child_of, draw_people, draw_snvs, real_indels, trimmed, write_person
from read_sets import SIMULATED, Datasets, pipe

from tapwood.chemistry.rates import BISULFITE, CHEMISTRIES, TAPS
from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.threads import usable_cores
from tapwood.simulate.sample import simulate_sample
from tapwood.simulate.settings import Epialleles, SimulatedChemistry, SimulationSettings

_TRIO, _ABO = "trio-abo", "9:136130001-136151000"
_SMALL = "chr20:7500001-8500000"
_TRIOS = {TAPS: 4, BISULFITE: 1}
_DE_NOVO_SNVS, _DE_NOVO_INDELS = 5e-5, 25
"""A share of the bases, and a number a child. Both are thousands of times a human's, to have enough to count."""
_FEWEST_FRAGMENTS = 8
"""A planted region has informative fragments if each haplotype has this many."""
_HEADER = ["sample", "reads", "father", "mother"]


def sequenced(sets: Datasets, name: str, person: Person, region: str, settings: SimulationSettings) -> Path:
    bam, fastq, reference = sets.work / f"{name}.bam", sets.work / f"{name}.fq", sets.reference(SIMULATED)
    if not bam.exists():
        truth, regions = write_person(sets.work / f"{name}.vcf.gz", reference, person), sets.regions(SIMULATED, region)
        simulate_sample(reference, truth, fastq, regions=regions, settings=settings, threads=usable_cores())
        pipe([sys.executable, "-m", "tapwood", "align", fastq, "-r", reference.path, "--index", sets.work, "-o", bam])
        fastq.unlink()
    return bam


def copies_in(vcf: Path, sample: str | int) -> dict[Variant, int]:
    """The copies of each passing ALT that a sample has."""
    found = Counter[Variant]()
    with pysam.VariantFile(str(vcf)) as file:
        for record in file:
            for alt in record.samples[sample].alleles or () if "PASS" in record.filter else ():
                if alt not in (None, record.ref, "*"):
                    found[Variant(record.chrom, record.pos, *trimmed(str(record.ref), str(alt)))] += 1
    return found


def kind_of(sets: Datasets, variant: Variant) -> str:
    if len(variant.ref) != len(variant.alt):
        return "indels"
    around = decode(sets.reference(SIMULATED).fetch(variant.contig, variant.position - 2, variant.position + 1))
    in_cpg = (around[1:], variant.alt) == ("CG", "T") or (around[:2], variant.alt) == ("CG", "A")
    return "transitions in CpGs" if in_cpg else "other SNVs"


def de_novos(sets: Datasets, generator: np.random.Generator, taken: set[Variant]) -> list[Variant]:
    """SNVs, and indels of up to six bases at random places, none of them beside a parent's variant."""
    reference, regions = sets.reference(SIMULATED), sets.regions(SIMULATED, HELD_OUT)
    found = draw_snvs(generator, reference, regions, _DE_NOVO_SNVS)
    first, end = regions["chr20"][0]
    for start in generator.integers(first, end, _DE_NOVO_INDELS).tolist():
        size = int(generator.integers(1, 7))
        while len({*reference.fetch("chr20", start, start + size + 1)[::size]}) == 1:
            start -= 1  # This left-aligns it.
        bases = decode(reference.fetch("chr20", start, start + size + 1))
        found.append(Variant("chr20", start + 1, *(bases, bases[0])[:: generator.choice([1, -1])]))
    near = {variant.position + step for variant in taken for step in range(-10, len(variant.ref) + 10)}
    return apart(sorted(variant for variant in found if variant.position not in near))


def simulated_trios(sets: Datasets, chemistry: str) -> list[tuple[Path, str, Person, list[Variant]]]:
    """For each trio: the results' folder, the child's name, the child, and its de novo variants."""
    generator, reference = np.random.default_rng(len(chemistry)), sets.reference(SIMULATED)
    regions, indels = sets.regions(SIMULATED, HELD_OUT), real_indels(sets, HELD_OUT)
    people, usual = draw_people(2 * _TRIOS[chemistry], reference, regions, generator, indels), CHEMISTRIES[chemistry]
    rows, found = [_HEADER], []
    for trio, (father, mother) in enumerate(zip(people[::2], people[1::2], strict=True)):
        new, names = de_novos(sets, generator, {*father, *mother}), [f"{chemistry}-{role}{trio}" for role in "cfm"]
        child = child_of(father, mother, generator) | {each: ((0, 1), (1, 0))[generator.integers(2)] for each in new}
        for number, (name, person) in enumerate(zip(names, (child, father, mother), strict=True)):
            settings = SimulationSettings(
                seed=300 + 3 * trio + number,
                slippage="pcr-free",
                chemistry=SimulatedChemistry(*usual),
                epialleles=Epialleles(asm_length=(1_000, 3_000)[trio % 2]),
            )
            rows.append([name, str(sequenced(sets, name, person, HELD_OUT, settings)), *names[1:] * (number == 0)])
        found.append((sets.work / chemistry / "results", names[0], child, new))
    if not (sets.work / chemistry / "results/report.html").exists():
        workflow(
            sets.work / chemistry,
            rows,
            reference=reference.path,
            regions=HELD_OUT,
            outputs={"asm": True, "haplotype_bed": True},
        )
    return found


def de_novo(sets: Datasets) -> Iterator[list[object]]:
    for chemistry in _TRIOS:
        counts = Counter[tuple[str, str]]()
        for results, name, _, planted in simulated_trios(sets, chemistry):
            with pysam.VariantFile(str(results / f"families/de_novo/{name}.vcf.gz")) as file:
                listed = {Variant(r.chrom, r.pos, str(r.ref), (r.alts or "N")[0]): "PASS" in r.filter for r in file}
            for variant in {*planted, *listed}:
                truth = "" if variant in planted else "false "
                columns = ["planted"] * (not truth) + [f"{truth}listed"] * (variant in listed)
                columns += [f"{truth}passing"] * listed.get(variant, False)
                counts.update((kind, column) for kind in ("all", kind_of(sets, variant)) for column in columns)
        for kind in ("all", "transitions in CpGs", "other SNVs", "indels"):
            columns = ["planted", "listed", "passing", "false listed", "false passing"]
            yield [chemistry, 2.5 * _TRIOS[chemistry], kind, *(counts[kind, column] for column in columns)]


def informative_fragments(sets: Datasets, bam: Path, child: Person, start: int, end: int) -> list[int]:
    """How many fragments of each haplotype read a CpG of a region and a heterozygous SNV, by the truth alone.

    A transition counts only on the strand where conversion cannot mimic it, unless the reads are TAPS and it is outside
    CpGs.
    """
    origin = start - 1_001
    bases = decode(sets.reference(SIMULATED).fetch("chr20", origin, end + 1_001))
    cpgs = {at for at in range(start, end) if bases[at - origin :].startswith("CG")}
    snvs = {
        each.position - 1: (each.ref, each.alt)[:: 1 if other else -1]
        for each, (one, other) in child.items()
        if one != other and len(each.ref + each.alt) == 2 and start - 1_000 < each.position < end + 1_000
    }
    over, haplotypes = set(), {}
    with pysam.AlignmentFile(str(bam)) as reads:
        for read in reads.fetch("chr20", start - 1_000, end + 1_000):
            shown = {at: (read.query_sequence or "")[offset] for offset, at in read.get_aligned_pairs(True)}
            strand = int(read.is_reverse != read.is_read2)
            over.update([read.query_name] * bool(cpgs & shown.keys() and not read.is_duplicate))
            for at in snvs.keys() & shown.keys():
                may_convert = BISULFITE in bam.name or bases[at - origin + 1 - 2 * strand] == "GC"[strand]
                if shown[at] in snvs[at] and not (may_convert and {*snvs[at]} == {*("CT", "GA")[strand]}):
                    haplotypes[read.query_name] = snvs[at].index(shown[at])
    return [sum(haplotypes.get(name) == own for name in over) for own in range(2)]


def imprinting(sets: Datasets) -> Iterator[list[object]]:
    for chemistry in _TRIOS:
        counts = Counter[str]()
        for results, name, child, _ in simulated_trios(sets, chemistry):
            found = pd.read_csv(results / f"haplotypes/{name}.asm.bed.gz", sep="\t")
            for _, planted in pd.read_csv(sets.work / f"{name}.asm.bed.gz", sep="\t").iterrows():
                rows = found[(found.start < planted.end) & (found.end > planted.start)]
                right, wrong = ("father", "mother")[:: 1 if planted.beta_1 > planted.beta_2 else -1]
                fewest = min(informative_fragments(sets, sets.work / f"{name}.bam", child, planted.start, planted.end))
                counts.update(planted=1, named_at_all=int(right in set(rows.methylated_parent)))
                counts["wrong"] += wrong in set(rows.methylated_parent)
                if fewest >= _FEWEST_FRAGMENTS:
                    counts.update(regions=1, found=int(len(rows) > 0), split=int(len(rows) > 1))
                    counts["right"] += right in set(rows.methylated_parent)
            with pysam.VariantFile(str(results / f"calls/{name}.vcf.gz")) as file:
                calls = [
                    (r, r.samples[0]) for r in file if len(r.alleles or ()) == 2 and len({*r.samples[0]["GT"]}) == 2
                ]
            [(longest, _)] = Counter(own.get("PS") for _, own in calls if own.phased).most_common(1)
            for record, own in calls:
                truth = child.get(Variant(record.chrom, record.pos, *record.alleles or ()))
                if truth in ((0, 1), (1, 0)):
                    is_named = own.phased and own["PS"] == longest
                    counts.update(heterozygotes=1, named=int(is_named), misnamed=int(is_named and own["GT"] != truth))
        names = (
            "heterozygotes",
            "named",
            "misnamed",
            "planted",
            "named_at_all",
            "wrong",
            "regions",
            "found",
            "right",
            "split",
        )
        yield [chemistry, *(counts[each] for each in names)]


def together(sets: Datasets) -> Iterator[list[object]]:
    """A genotype is wrong if its copies of an ALT are not the truth's. A missing one counts as the reference."""
    generator, reference = np.random.default_rng(7), sets.reference(SIMULATED)
    people = draw_people(20, reference, sets.regions(SIMULATED, _SMALL), generator, real_indels(sets, _SMALL))
    people += [child_of(people[n // 3 * 2], people[n // 3 * 2 + 1], generator) for n in range(12)]
    settings = SimulationSettings(depth=10, slippage="pcr")
    bams = [
        sequenced(sets, f"shallow{n}", person, _SMALL, dataclasses.replace(settings, seed=400 + n))
        for n, person in enumerate(people)
    ]
    groups: dict[str, Sequence[int]] = {"unrelated": range(20), "families": [*range(8), *range(20, 32)]}
    for title, numbers in groups.items():
        rows: list[Sequence[object]] = [["sample", "reads"], *([n, bams[n]] for n in numbers)]
        config = {"reference": reference.path, "regions": _SMALL, "outputs": {"cohort_vcf": True}, "shards": 1}
        results, counts = workflow(sets.work / title, rows, **config), Counter[tuple[str, str]]()
        for n in numbers:
            alone, joint = (
                copies_in(results / f"calls/{n}.vcf.gz", 0),
                copies_in(results / "cohort/cohort.vcf.gz", str(n)),
            )
            for variant in {*people[n], *alone, *joint}:
                truth, kind = sum(people[n].get(variant, ())), kind_of(sets, variant)
                counts[kind, "true"] += truth > 0
                counts[kind, "alone"] += alone.get(variant, 0) != truth
                counts[kind, "joint"] += joint.get(variant, 0) != truth
        for kind in ("transitions in CpGs", "other SNVs", "indels"):
            yield [title, kind, *(counts[kind, column] for column in ("true", "alone", "joint"))]


def real_trio(sets: Datasets) -> Iterator[list[object]]:
    """Errors are counted here in the cohort's VCF, and by the family's job in its own."""
    for chemistry in _TRIOS:
        rows: list[Sequence[object]] = [[*_HEADER, "convert", "chemistry"]]
        for name, parents in {"HG002": ("HG003", "HG004"), "HG003": ("", ""), "HG004": ("", "")}.items():
            rows.append([name, sets.data / _TRIO / f"{name}.bam", *parents, "true", chemistry])
        config = {
            "reference": sets.reference(_TRIO).path,
            "regions": _ABO,
            "outputs": {"cohort_vcf": True},
            "shards": 1,
        }
        results, sure, errors = workflow(sets.work / f"abo-{chemistry}", rows, **config), 0, 0
        pipe(
            [
                "bcftools",
                "+trio-dnm2",
                "-p",
                "HG002,HG003,HG004",
                "-o",
                sets.work / "dnm.vcf",
                results / "cohort/cohort.vcf.gz",
            ]
        )
        with pysam.VariantFile(str(sets.work / "dnm.vcf")) as file:
            records = list(file)
        for record in records:
            if all(own["GQ"] >= 20 and None not in own["GT"] for own in record.samples.values()):
                child, father, mother = (own["GT"] for own in record.samples.values())
                sure += 1
                errors += not any(one in father and other in mother for one, other in (child, child[::-1]))
        own = json.loads((results / "families/HG002.json").read_text())
        scored = sum(record.samples[0].get("DNM") is not None for record in records)
        yield [chemistry, len(records), scored, sure, errors, own["mendelian"], own["de_novo"]["listed"]]


def heteroplasmy(sets: Datasets) -> Iterator[list[object]]:
    """Two genomes are mixed at 2,000x. They are real sequence of a mitochondrion's length, under its name."""
    start, fasta = 8_000_000, sets.work / "chrM.fa"
    fasta.write_text(f">chrM\n{decode(sets.reference(SIMULATED).fetch('chr20', start, start + 16_569))}\n")
    reference, generator = Reference(fasta), np.random.default_rng(3)
    inner, bases = Regions({"chrM": [(500, 16_000)]}), decode(reference.fetch("chrM", 0, 16_569))
    deletions = [
        Variant("chrM", at + 1, bases[at : at + 3], bases[at])
        for at in range(700, 16_000, 900)
        if bases[at] != bases[at + 2]
    ]
    planted = apart(sorted(draw_snvs(generator, reference, inner, 0.004) + deletions))
    for chemistry, share in itertools.product(_TRIOS, (0.02, 0.05, 0.3)):
        fastq, bam, vcf = (sets.work / f"chrM.{suffix}" for suffix in ("fq", "bam", "vcf"))
        texts, converts = [], SimulatedChemistry(*CHEMISTRIES[chemistry], methylation=0)
        for seed, (variants, part) in enumerate((([], 1 - share), (planted, share))):
            truth = write_person(sets.work / "chrM.truth.vcf.gz", reference, dict.fromkeys(variants, (1, 1)))
            settings = SimulationSettings(2_000 * part, seed, chemistry=converts, slippage="pcr", paralog_share=0)
            simulate_sample(reference, truth, fastq, settings=settings, threads=usable_cores())
            texts.append(re.sub(r"(?m)^@(?=.*\n[ACGTN]+\n\+)", f"@{seed}_", fastq.read_text()))
        fastq.write_text("".join(texts))
        pipe([sys.executable, "-m", "tapwood", "align", fastq, "-r", fasta, "--index", sets.work, "-o", bam])
        pipe([sys.executable, "-m", "tapwood", "call", bam, "-r", fasta, "--variants-only", "-o", vcf])
        with pysam.VariantFile(str(vcf)) as file:
            found = {
                Variant("chrM", record.pos, *trimmed(str(record.ref), alt)): fraction
                for record in file
                for alt, fraction in zip(record.alts or (), record.samples[0]["AF"], strict=True)
            }
        row: list[object] = [chemistry, f"{share:.0%}"]
        for some in ({*planted} - {*deletions}, {*planted} & {*deletions}):
            row.append(f"{len(some & found.keys())} of {len(some)}")
        yield [
            *row,
            len(found.keys() - {*planted}),
            float(np.mean([found[each] for each in found.keys() & {*planted}])),
        ]


def main() -> None:
    parts: dict[str, Part] = {
        "real": (
            "A real trio, converted in silico",
            ["chemistry", "records", "scored by trio-dnm2", "with GQ 20", "errors", "in the family's VCF", "de novo"],
            real_trio,
        ),
        "de_novo": (
            "De novo variants",
            ["chemistry", "Mb", "kind", "planted", "listed", "passing", "false, listed", "false, passing"],
            de_novo,
        ),
        "imprinting": (
            "Phase and methylation by parent",
            [
                "chemistry",
                "heterozygotes",
                "with a parent",
                "the wrong one",
                "regions",
                "right",
                "wrong",
                "informative",
                "found",
                "right",
                "in several rows",
            ],
            imprinting,
        ),
        "heteroplasmy": (
            "Heteroplasmy",
            ["chemistry", "fraction", "SNVs", "deletions", "false", "mean AF"],
            heteroplasmy,
        ),
        "together": ("Twenty samples at 10x", ["cohort", "kind", "true", "errors alone", "errors together"], together),
    }
    print_tables(__doc__, parts)


if __name__ == "__main__":
    main()
