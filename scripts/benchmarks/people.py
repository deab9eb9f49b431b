"""Truth sets of people who share their variants as a population does, or not at all, and of their children."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from read_sets import SIMULATED, Datasets

from tapwood.genome.bases import LETTERS, C, G, N
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions

_CHROMOSOMES = 200  # in the population
_DIVERSITY, _TRANSITIONS, _CPG_TRANSITIONS, _CPG_WEIGHT, _APART = 0.0009, 0.6, 0.9, 9, 3


class Variant(NamedTuple):
    contig: str
    position: int
    """Counted from 1."""
    ref: str
    alt: str


Person = dict[Variant, tuple[int, int]]
"""Whether each of the two haplotypes has a variant. A child's first is its father's."""


def trimmed(ref: str, alt: str) -> tuple[str, str]:
    while len(ref) > 1 < len(alt) and ref[-1] == alt[-1]:
        ref, alt = ref[:-1], alt[:-1]
    return ref, alt


def real_indels(sets: Datasets, region: str) -> list[Variant]:
    """HG002's indels, which lie where real ones do: mostly in repeats."""
    inside = sets.regions(SIMULATED, region)
    with pysam.VariantFile(str(sets.truth(SIMULATED)[0])) as file:
        found = [Variant(each.chrom, each.pos, *trimmed(str(each.ref), (each.alts or "N")[0])) for each in file]
    found = [each for each in found if len(each.ref) != len(each.alt) and min(len(each.ref), len(each.alt)) == 1]
    return [each for each in found if inside.contains(each.contig, np.array(each.position))]


def draw_people(
    count: int, reference: Reference, regions: Regions, generator: np.random.Generator, indels: Sequence[Variant] = ()
) -> list[Person]:
    """Return unrelated people, each heterozygous for an SNV at a share `_DIVERSITY` of the bases.

    Allele frequencies are those of a population without selection, to which the reference belongs too. The `indels`
    are those of a real person, so each is common. There is no linkage disequilibrium.
    """
    spectrum = 1 / np.arange(1, _CHROMOSOMES)
    snvs = draw_snvs(generator, reference, regions, _DIVERSITY * spectrum.sum())
    derived = (1 + generator.choice(len(spectrum), len(snvs), p=spectrum / spectrum.sum())) / _CHROMOSOMES
    frequencies = dict(zip(snvs, np.where(generator.random(len(snvs)) < derived, 1 - derived, derived), strict=True))
    frequencies |= zip(indels, generator.random(len(indels)) ** 2, strict=True)
    variants = apart(sorted(frequencies))
    chances = np.array([frequencies[variant] for variant in variants])[:, None]
    drawn = ((generator.random((len(variants), 2)) < chances).astype(int).tolist() for _ in range(count))
    return [{variant: (a, b) for variant, (a, b) in zip(variants, copies, strict=True) if a or b} for copies in drawn]


def child_of(father: Person, mother: Person, generator: np.random.Generator) -> Person:
    """Return a child, to whom each parent gives a chromosome with one crossover."""
    variants = sorted({*father, *mother})
    given = []
    for parent in (father, mother):
        first, crossover = generator.integers(2), generator.integers(len(variants))
        given.append([parent.get(each, (0, 0))[first ^ (n > crossover)] for n, each in enumerate(variants)])
    return {variant: (a, b) for variant, a, b in zip(variants, *given, strict=True) if a or b}


def apart(variants: Sequence[Variant]) -> list[Variant]:
    """Return the sorted variants, without each that starts within `_APART` bases of an earlier one."""
    kept: list[Variant] = []
    for each in variants:
        if (
            not kept
            or each.contig != kept[-1].contig
            or each.position >= kept[-1].position + len(kept[-1].ref) + _APART
        ):
            kept.append(each)
    return kept


def draw_snvs(generator: np.random.Generator, reference: Reference, regions: Regions, share: float) -> list[Variant]:
    """Return SNVs at a share of the bases, with a human's excess of transitions, above all in CpGs."""
    found = []
    for contig in regions:
        for start, end in regions[contig].tolist():
            bases = reference.fetch(contig, start, end)
            in_cpg = np.append((bases[:-1] == C) & (bases[1:] == G), False)
            in_cpg |= np.roll(in_cpg, 1)
            weights = (bases != N) * np.where(in_cpg, _CPG_WEIGHT, 1)
            if not weights.any():
                continue
            places = np.flatnonzero(generator.random(len(bases)) < share * weights / weights[bases != N].mean())
            is_transition = generator.random(len(places)) < np.where(in_cpg[places], _CPG_TRANSITIONS, _TRANSITIONS)
            changes = np.where(is_transition, 2, generator.choice([1, 3], len(places)))
            found += [
                Variant(contig, start + at + 1, LETTERS[bases[at]], LETTERS[bases[at] ^ change])
                for at, change in zip(places.tolist(), changes.tolist(), strict=True)
            ]
    return found


def write_person(path: Path, reference: Reference, person: Person) -> Path:
    """Write a phased, indexed `.vcf.gz`, whose sample is named for the file."""
    contigs = "".join(f"##contig=<ID={name},length={length}>\n" for name, length in reference.lengths.items())
    lines = [
        f"{contig}\t{position}\t.\t{ref}\t{alt}\t.\tPASS\t.\tGT\t{one}|{other}\n"
        for (contig, position, ref, alt), (one, other) in sorted(person.items())
    ]
    path.with_suffix("").write_text(
        f'##fileformat=VCFv4.2\n{contigs}##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t{path.name.partition('.')[0]}\n{''.join(lines)}"
    )
    pysam.tabix_index(str(path.with_suffix("")), preset="vcf", force=True)
    return path


def write_people(paths: Sequence[Path], reference: Reference, regions: Regions, *, shared: bool) -> None:
    """Write the truth set of each of some people, who are of one population if `shared`, or else each of their own."""
    generator = np.random.default_rng(1)
    for group in [paths] if shared else [[path] for path in paths]:
        for path, person in zip(group, draw_people(len(group), reference, regions, generator), strict=True):
            write_person(path, reference, person)
