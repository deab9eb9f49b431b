"""Make virtual tumours: simulated mixtures of clones, and real reads with mutations planted in them."""

import dataclasses
import hashlib
import itertools
import shutil
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pysam
from people import Person, Variant, apart, draw_people, draw_snvs, real_indels, write_person
from read_sets import SIMULATED, Datasets, pipe

from tapwood.genome.bases import N, decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.model.somatic import Burden
from tapwood.simulate.settings import SimulationSettings
from tapwood.simulate.slippage import tandem_repeats

PLANTED = Burden(4e-4, 1.5e-4)
"""The mutations that are planted in a base. That is a hypermutated tumour's burden, to have enough to count."""
CLONES = (0.1, 0.2, 0.3, 0.4)
"""The shares of a simulated tumour's clones. A mutation is in any set of them, so at a fraction of 5% to 50%."""
RARE_CLONES = (0.008, 0.012, 0.03, 0.1, 0.85)
"""The same for plasma, where the last is the normal's share and has no mutation."""
_IN_REPEATS, _WITH_NEIGHBOUR, _ON_BOTH = 0.4, 0.1, 0.05
"""The shares of indels that slip in a repeat, of SNVs that have another within 100 bases, and of homozygous ones."""


class Tumour(NamedTuple):
    bams: list[Path]
    fractions: dict[Variant, float]
    truth: Path
    germline: Path


def draw_mutations(
    generator: np.random.Generator, reference: Reference, regions: Regions, burden: Burden, germline: Sequence[Variant]
) -> list[Variant]:
    """Left-aligned mutations, none of them within five bases of a germline variant."""
    found = draw_snvs(generator, reference, regions, burden.snvs * (1 - _WITH_NEIGHBOUR))
    for first in [each for each in found if generator.random() < _WITH_NEIGHBOUR]:
        near = first.position + int(generator.integers(3, 100))
        found += draw_snvs(generator, reference, regions & Regions({first.contig: [(near, near + 1)]}), 1)
    for contig in regions:
        for start, end in regions[contig].tolist():
            found += _draw_indels(generator, contig, start, reference.fetch(contig, start, end), burden.indels)
    taken = {(each.contig, each.position + step) for each in germline for step in range(-5, len(each.ref) + 5)}
    return apart(
        sorted(
            each for each in found if not any((each.contig, each.position + at) in taken for at in range(len(each.ref)))
        )
    )


def _draw_indels(
    generator: np.random.Generator, contig: str, start: int, bases: np.ndarray, share: float
) -> list[Variant]:
    text, found = decode(bases), []
    repeats = [
        (at, unit)
        for unit, fewest in ((1, 4), (2, 6), (3, 9))
        for at in tandem_repeats(bases, unit, fewest)[0].tolist()
    ]
    for _ in range(generator.poisson(share * np.count_nonzero(bases != N))):
        if repeats and generator.random() < _IN_REPEATS:
            at, size = repeats[generator.integers(len(repeats))]
        else:
            at, size = int(generator.integers(len(bases))), min(int(generator.zipf(1.7)), 40)
        is_insertion, changed = generator.random() < 0.4, text[at : at + size]
        if is_insertion and generator.random() < 0.3:
            changed = "".join(generator.choice(list("ACGT"), size))
        while at > 0 and text[at - 1] == changed[-1]:
            at, changed = at - 1, text[at - 1] + changed[:-1]
        if at > 0 and at + size < len(text) and "N" not in text[at - 1 : at + size]:
            found.append(
                Variant(contig, start + at, *(text[at - 1] + changed, text[at - 1])[:: -1 if is_insertion else 1])
            )
    return found


def write_truth(path: Path, reference: Reference, fractions: Mapping[Variant, float]) -> Path:
    """Write mutations as a VCF without genotypes, with each one's fraction as `AF`."""
    contigs = "".join(f"##contig=<ID={name},length={length}>\n" for name, length in reference.lengths.items())
    lines = [
        f"{c}\t{at}\t.\t{ref}\t{alt}\t.\tPASS\tAF={own:.4g}\n" for (c, at, ref, alt), own in sorted(fractions.items())
    ]
    path.write_text(
        f'##fileformat=VCFv4.2\n{contigs}##INFO=<ID=AF,Number=A,Type=Float,Description="Allele fraction">\n'
        f"#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n{''.join(lines)}"
    )
    return path


def patient(sets: Datasets, region: str, seed: int) -> Person:
    reference, regions = sets.reference(SIMULATED), sets.regions(SIMULATED, region)
    return draw_people(1, reference, regions, np.random.default_rng(seed), real_indels(sets, region))[0]


def library(
    sets: Datasets, name: str, parts: Sequence[tuple[Person, Regions, SimulationSettings]], is_aligned: bool
) -> list[Path]:
    """The BAMs of a mixture: one from Tapwood's aligner, or else the simulator's own of each part."""
    reference, suffix = sets.reference(SIMULATED), "fq" if is_aligned else "bam"
    files, bam = [sets.work / f"{name}.{number}.{suffix}" for number in range(len(parts))], sets.work / f"{name}.bam"
    if not (bam if is_aligned else files[-1]).exists():
        for file, (person, regions, settings) in zip(files, parts, strict=True):
            truth = write_person(sets.work / f"{name}.part.vcf.gz", reference, person)
            sets.simulate(reference, truth, file, regions, dataclasses.replace(settings, sample_name=name))
        if is_aligned:
            with files[0].open("ab") as whole:
                for file in files[1:]:
                    with file.open("rb") as part:
                        shutil.copyfileobj(part, whole)
            sets.through_workflow(SIMULATED, files[:1], bam)
            for file in files:
                file.unlink()
    return [bam] if is_aligned else files


def simulated_tumour(
    sets: Datasets,
    name: str,
    region: str,
    settings: SimulationSettings,
    is_aligned: bool = True,
    clones: Sequence[float] = CLONES,
    burden: Burden = PLANTED,
    least: float = 0,
) -> Tumour:
    """A tumour of the `patient` whom the settings' seed gives, with no mutation at a fraction under `least`."""
    reference, regions = sets.reference(SIMULATED), sets.regions(SIMULATED, region)
    generator, person = np.random.default_rng([settings.seed, 1]), patient(sets, region, settings.seed)
    sets_of_clones = itertools.product((0, 1), repeat=len(clones))
    choices = [each for each in sets_of_clones if any(each) and np.dot(each, clones) / 2 >= least - 1e-9]
    choices = [each for each in choices if not each[-1] or clones != RARE_CLONES]
    people, fractions = [dict(person) for _ in clones], {}
    for mutation in draw_mutations(generator, reference, regions, burden, list(person)):
        has = choices[generator.integers(len(choices))]
        copies = (1, 1) if generator.random() < _ON_BOTH * (not least) else ((0, 1), (1, 0))[generator.integers(2)]
        fractions[mutation] = float(np.dot(has, clones)) * sum(copies) / 2
        for own in itertools.compress(people, has):
            own[mutation] = copies
    parts = [
        (own, regions, dataclasses.replace(settings, depth=share * settings.depth, draw=draw))
        for draw, (own, share) in enumerate(zip(people, clones, strict=True), 1)
    ]
    germline = write_person(sets.work / f"{name}.germline.vcf.gz", reference, person)
    truth = write_truth(sets.work / f"{name}.somatic.vcf", reference, fractions)
    return Tumour(library(sets, name, parts, is_aligned), fractions, truth, germline)


def split(sets: Datasets, source: Path, name: str, share: float) -> tuple[Path, Path]:
    """A share of some real fragments, and the rest."""
    parts = sets.work / f"{name}.part.bam", sets.work / f"{name}.rest.bam"
    if not parts[1].exists():
        # A set that was itself subsampled with samtools' usual seed would not be split by it.
        pipe(
            [
                "samtools",
                "view",
                f"--subsample={share}",
                "--subsample-seed=8191",
                "-b",
                "-o",
                parts[0],
                "-U",
                parts[1],
                source,
            ]
        )
        pipe(["samtools", "index", "-M", *parts])
    return parts


def planted_tumour(
    sets: Datasets, name: str, source: Path, regions: Regions, seed: int, fractions: tuple[float, float] = (0.1, 0.5)
) -> Tumour:
    """Real, unconverted reads of a set with mutations in them. Each is in fragments of both haplotypes, at random."""
    reference, germline, generator = sets.reference(name), sets.truth(name)[0], np.random.default_rng(seed)
    with pysam.VariantFile(str(germline)) as file:
        known = [Variant(record.chrom, record.pos, str(record.ref), "") for record in file]
    planted = {
        each: generator.uniform(*fractions) for each in draw_mutations(generator, reference, regions, PLANTED, known)
    }
    bam, ordered = sets.work / f"{source.stem}-{name}-planted{seed}.bam", sorted(planted)
    if not bam.exists():
        positions = np.array([each.position for each in ordered])
        with pysam.AlignmentFile(str(source)) as reads, pysam.AlignmentFile(f"{bam}.raw", "wbu", template=reads) as out:
            for read in reads:
                ends = np.searchsorted(positions, [read.reference_start - 40, (read.reference_end or -99) + 1])
                for mutation in ordered[slice(*ends)]:
                    if _draw(read, mutation) < planted[mutation]:
                        _mutate(read, mutation)
                out.write(read)
        pipe(["samtools", "sort", "--write-index", "-o", bam, f"{bam}.raw"])
    return Tumour([bam], planted, write_truth(bam.with_suffix(".vcf"), reference, planted), germline)


def _draw(read: pysam.AlignedSegment, mutation: Variant) -> float:
    return int.from_bytes(hashlib.blake2b(f"{read.query_name} {mutation}".encode(), digest_size=4).digest()) / 2**32


def _mutate(read: pysam.AlignedSegment, mutation: Variant) -> None:
    """Give a read a mutation. Its bases are listed as [CIGAR operation, reference position, base, quality]."""
    bases, qualities, at = read.query_sequence or "", list(read.query_qualities or ()), mutation.position - 1
    operations = [code for code, length in read.cigartuples or () if code != pysam.CHARD_CLIP for _ in range(length)]
    columns: list[tuple[int, int | None, str, int]] = []
    for code, (offset, place) in zip(operations, read.get_aligned_pairs(), strict=True):
        base, quality = ("", 0) if offset is None else (bases[offset], qualities[offset])
        if place is not None and at < place < at + len(mutation.ref):
            code, base = pysam.CDEL, ""
        columns.append((code, place, mutation.alt[0] if base and place == at else base, quality))
        columns += [(pysam.CINS, None, each, quality) for each in mutation.alt[1:] if base and place == at]
    if len(matched := [number for number, column in enumerate(columns) if column[0] == pysam.CMATCH]) < 20:
        return
    columns = [
        column if matched[0] <= number <= matched[-1] else (pysam.CSOFT_CLIP, *column[1:])
        for number, column in enumerate(columns)
        if column[2] or matched[0] < number < matched[-1]
    ]
    read.reference_start = next(place or 0 for code, place, _, _ in columns if code == pysam.CMATCH)
    read.query_sequence = "".join(column[2] for column in columns)
    read.query_qualities = array("B", [column[3] for column in columns if column[2]])
    read.cigartuples = [(code, len(list(run))) for code, run in itertools.groupby(column[0] for column in columns)]
    read.set_tag("MD", None)
