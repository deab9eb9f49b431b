"""Measure phasing beside WhatsHap, and the search for allele-specific methylation on planted and on null genomes.

Prints the tables of docs/measurements.md. whatshap, bcftools, bwa and samtools must be on the PATH.
"""

import collections
import dataclasses
import gzip
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pysam
from bench import DRAWS, HELD_OUT, Part, print_tables
from read_sets import SIMULATED, Datasets, pipe

from tapwood.cli.main import tapwood
from tapwood.simulate.sample import planted_paths, simulate_sample
from tapwood.simulate.settings import Epialleles, SimulationSettings

PHASED = ("hg001-52x", "hg001-chr22-33x", "hg001-str-2x250")
PLANTED = Epialleles(cpg_spread=0, asm_share=0.2, asm_length=2000, asm_betas=(0.9, 0.1))
_INFORMATIVE, _NULL_RUNS = 8, 20

Allele = tuple[str, int, str, str]


def call(sets: Datasets, name: str, bam: Path, *more: str | Path) -> Path:
    vcf = sets.work / f"{bam.stem}.phased.vcf"
    words = [bam, "-r", sets.reference(name).path, "-o", vcf, "--variants-only", "--phase", *more]
    tapwood(["call", *map(str, words)], standalone_mode=False)
    return vcf


def whatshap(sets: Datasets, name: str, vcf: Path, bam: Path) -> Path:
    """It phases a VCF's passing genotypes afresh."""
    passing, unphased, phased = (sets.work / f"whatshap.{kind}.vcf" for kind in ("passing", "unphased", "phased"))
    fasta = sets.work / f"{name}.fa"
    if not fasta.exists():  # it is very slow on a compressed one
        fasta.write_bytes(gzip.decompress(sets.reference(name).path.read_bytes()))
        pysam.faidx(str(fasta))
    pipe(["bcftools", "view", "-f", "PASS,.", "-o", passing, vcf])
    pipe(["whatshap", "unphase", passing], ["bcftools", "view", "-o", unphased])
    pipe(["whatshap", "phase", "--ignore-read-groups", "-r", fasta, "-o", phased, unphased, bam])
    return phased


def phased_alleles(sets: Datasets, name: str, vcf: Path) -> dict[Allele, tuple[object, int]]:
    """The phase set and the haplotype of each phased heterozygote. One with two ALTs is known by the lower."""
    split, found = sets.work / "split.vcf", {}
    pipe(["bcftools", "norm", "-m-", "-c", "w", "-f", sets.reference(name).path, "-o", split, vcf])
    with pysam.VariantFile(str(split)) as file:
        for record in file:
            sample, alt = record.samples[0], (record.alts or "*")[0]
            if sample.phased and sorted(allele or 0 for allele in sample["GT"]) == [0, 1] and alt != "*":
                found[record.chrom, record.pos, str(record.ref), alt] = sample.get("PS"), sample["GT"].index(1)
    return dict(next(some) for _, some in itertools.groupby(sorted(found.items()), lambda item: item[0][:2]))


def count_links(found: dict[Allele, tuple[object, int]], truth: dict[Allele, tuple[object, int]]) -> np.ndarray:
    """The pairs of neighbours in a phase set that the truth phases too, and how many of them are switched."""
    agreements = collections.defaultdict(list)
    for allele in sorted(found.keys() & truth.keys()):
        agreements[allele[0], found[allele][0], truth[allele][0]].append(found[allele][1] == truth[allele][1])
    links = [one != other for some in agreements.values() for one, other in itertools.pairwise(some)]
    return np.array([len(links), sum(links)])


def phasing(sets: Datasets) -> Iterator[list[object]]:
    totals = np.zeros((5, 2), int)
    for name in PHASED:
        truth_vcf, plain = sets.truth(name)[0], sets.data / name / "reads.bam"
        truth = phased_alleles(sets, name, truth_vcf)
        counts = np.zeros_like(totals)
        counts[3] = DRAWS * count_links(phased_alleles(sets, name, whatshap(sets, name, truth_vcf, plain)), truth)
        for seed in range(1, DRAWS + 1):
            ours = call(sets, name, converted := sets.converted(name, seed))
            counts[0] += count_links(phased_alleles(sets, name, ours), truth)
            for row, bam in (1, plain), (2, converted):
                counts[row] += count_links(phased_alleles(sets, name, whatshap(sets, name, ours, bam)), truth)
            counts[4] += count_links(phased_alleles(sets, name, call(sets, name, sets.realigned(name, seed))), truth)
        totals += counts
        yield [name, *(f"{switches} / {links}" for links, switches in counts)]
    yield ["all", *(f"{switches} / {links}" for links, switches in totals)]


def simulated(sets: Datasets, name: str, settings: SimulationSettings, region: str = HELD_OUT) -> Path:
    bam = sets.work / f"{name}.bam"
    if not bam.exists():
        reference, regions = sets.reference(SIMULATED), sets.regions(SIMULATED, region)
        simulate_sample(reference, sets.truth(SIMULATED)[0], bam, regions=regions, settings=settings, threads=2)
    return bam


def tags(sets: Datasets) -> Iterator[list[object]]:
    """Each phase set is turned to agree with the truth, so one with a switch has many wrong fragments."""
    for depth in (10, 30):
        bam, tagged = simulated(sets, f"tags{depth}", SimulationSettings(depth=depth)), sets.work / "tagged.bam"
        call(sets, SIMULATED, bam, "--bam", tagged)
        with pysam.AlignmentFile(str(tagged)) as reads:
            rows = {
                read.query_name: (read.get_tag("PS"), read.get_tag("HP"), read.get_tag("th"))
                for read in reads
                if read.has_tag("HP")
            }
            fragments = reads.mapped // 2
        frame = pd.DataFrame(rows.values(), columns=["set", "tag", "true"])
        kinds = pd.crosstab(frame["set"], np.where(frame["true"] == 0, 2, frame["tag"] == frame["true"]))
        right, foreign = int(kinds[[0, 1]].max(axis=1).sum()), int((frame["true"] == 0).sum())
        yield [f"{depth}x", f"{len(frame):,}", len(frame) / fragments, right / len(frame), foreign / len(frame)]


def asm_regions(sets: Datasets, bam: Path) -> pd.DataFrame:
    call(sets, SIMULATED, bam, "--asm", path := sets.work / "asm.bed")
    return pd.read_csv(path, sep="\t")


def informative(sets: Datasets, bam: Path, contig: str, start: int, end: int) -> tuple[int, int]:
    """The fewest fragments on either true haplotype that read a CpG of a region and a heterozygous variant.

    First for the best group of variants that fragments link, then for all together. A strand on which conversion hides
    the variant does not count. Nothing here comes from Tapwood's calls.
    """
    bases = "".join("ACGTN"[base] for base in sets.reference(SIMULATED).fetch(contig, start - 1001, end + 1001))
    cpgs = {at for at in range(start, end) if bases[at - start + 1001 :].startswith("CG")}
    telling: tuple[set[int], set[int]] = set(), set()
    with pysam.VariantFile(str(sets.truth(SIMULATED)[0])) as truth:
        for record in truth.fetch(contig, start - 1000, end + 1000):
            alleles, at = set(record.samples[0].alleles or ()), record.start - start + 1001
            hidden = alleles == {"C", "T"} and bases[at + 1] == "G", alleles == {"G", "A"} and bases[at - 1] == "C"
            for strand in (0, 1):
                telling[strand].update([record.start] if len(alleles) == 2 and not hidden[strand] else [])
    shown: dict[tuple[str | None, int, int], set[int]] = collections.defaultdict(set)
    with pysam.AlignmentFile(str(bam)) as reads:
        for read in reads.fetch(contig, start - 1000, end + 1000):
            if not read.is_duplicate and read.mapping_quality:
                key = read.query_name, int(read.get_tag("th")), int(read.is_reverse != read.is_read2)
                shown[key].update(read.get_reference_positions())
    groups: list[set[int]] = []
    for key, seen in shown.items():
        if variants := seen & telling[key[2]]:
            linked = [group for group in groups if group & variants]
            groups = [variants.union(*linked), *(group for group in groups if group not in linked)]

    def fewest(group: set[int]) -> int:
        found = [key[1] for key, seen in shown.items() if seen & cpgs and seen & telling[key[2]] & group]
        return min(found.count(1), found.count(2))

    return max(map(fewest, groups), default=0), fewest(telling[0] | telling[1])


def overlapping(some: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    starts, ends = others["start"].to_numpy(), others["end"].to_numpy()
    return np.array([((starts < row.end) & (ends > row.start)).any() for row in some.itertuples()], bool)


def power(sets: Datasets) -> Iterator[list[object]]:
    for share, correlation in itertools.product((0.2, 0.02), (0, 1)):
        epialleles = dataclasses.replace(PLANTED, asm_share=share, correlation=correlation)
        bam = simulated(sets, f"planted{share}-{correlation}", SimulationSettings(epialleles=epialleles), "chr20")
        planted, found = pd.read_csv(planted_paths(bam)[1], sep="\t"), asm_regions(sets, bam)
        fewest = np.array([informative(sets, bam, *row) for row in planted.iloc[:, :3].itertuples(index=False)])
        hits = [overlapping(planted, found)[some >= _INFORMATIVE] for some in fewest.T]
        false = f"{np.count_nonzero(~overlapping(found, planted))} of {len(found)}"
        yield [
            f"{share:.0%}",
            correlation,
            len(planted),
            *(f"{some.mean():.1%} of {len(some)}" for some in hits),
            false,
        ]


def null(sets: Datasets) -> Iterator[list[object]]:
    epialleles = Epialleles(correlation=1, cpg_spread=0, asm_share=0)
    bams = (
        simulated(sets, f"null{seed}", SimulationSettings(seed=seed, epialleles=epialleles))
        for seed in range(1, _NULL_RUNS + 1)
    )
    yield [_NULL_RUNS, sum(len(asm_regions(sets, bam)) > 0 for bam in bams)]


def main() -> None:
    peers = "WhatsHap, unconverted", "WhatsHap, converted", "WhatsHap, unconverted, on the true variants"
    parts: dict[str, Part] = {
        "phasing": (
            "Switches / links in real reads, converted in silico",
            ["reads", "Tapwood", *peers, "Tapwood, realigned"],
            phasing,
        ),
        "tags": ("Simulated fragments with a haplotype", ["depth", "tagged", "share", "right", "from a paralog"], tags),
        "power": (
            "Planted regions",
            ["of the genome", "correlation", "planted", "found, linked", "found, any", "false"],
            power,
        ),
        "null": ("Nothing planted", ["runs", "that report a region"], null),
    }
    print_tables(__doc__, parts)


if __name__ == "__main__":
    main()
