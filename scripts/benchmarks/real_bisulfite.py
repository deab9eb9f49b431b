"""The accuracy benchmark's tables of real bisulfite reads, which have no truth but have other tools' results."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pysam
from bench import Bench, table

_SET, _SAMPLES = "bisulfite-tumours", ("NORM1", "NORM2", "CRC1", "CRC2")
_DEEP = 10
"""A site with this many fragments is deep. Most sites lie off the capture's targets, and have only a few."""


def _bismark_counts(bam: Path) -> pd.DataFrame:
    """Count the `XM` tags' calls at each CpG. Where mates overlap, read 1 counts, as in Bismark's extractor."""
    calls: dict[tuple[str | None, int], str] = {}
    with pysam.AlignmentFile(str(bam)) as reads:
        for read in sorted(reads, key=lambda read: read.is_read1):
            states = str(read.get_tag("XM"))
            for offset, position in read.get_aligned_pairs(matches_only=True):
                if states[offset] in "Zz":
                    calls[read.query_name, position] = states[offset]
    counts = Counter((position, state) for (_, position), state in calls.items())
    return pd.Series(counts).unstack(fill_value=0).rename_axis("start").reset_index()


def _heterozygotes(vcf: Path, least_depth: int = 0) -> set[tuple[int, str]]:
    """The position and the ALT of each passing heterozygous SNV that has the reference's allele too."""
    with pysam.VariantFile(str(vcf)) as calls:
        return {
            (call.pos, str(alt))
            for call in calls
            if "PASS" in call.filter and len(alleles := set(call.samples[0].alleles or ())) == 2 and call.ref in alleles
            for alt in alleles - {call.ref}
            if len(f"{call.ref}{alt}") == 2 and (not least_depth or call.samples[0]["DP"] >= least_depth)
        }


def _rows(bench: Bench) -> Iterable[list[object]]:
    folder = bench.sets.data / _SET
    for name in _SAMPLES:
        vcf, bed = bench.call(_SET, folder / f"{name}.bam")
        rows = pd.read_csv(bed, sep="\t").merge(_bismark_counts(folder / f"{name}.bam"), on="start")
        rows = rows[(rows.cpg == "REF") & rows.genotype.isin(["C/C", "G/G"])].dropna(subset="beta_est")
        errors = rows.beta_est - rows.Z / (rows.Z + rows.z)
        ours, bissnp, biscuit = (
            _heterozygotes(path) for path in (vcf, folder / f"{name}.bissnp.vcf", folder / f"{name}.biscuit.vcf.gz")
        )
        yield [
            *(name, len(rows), errors.mean(), errors.abs().mean(), errors[rows.Z + rows.z >= _DEEP].abs().mean()),
            f"{len(ours & bissnp & biscuit)} of {len(bissnp & biscuit)}",
            " ".join(str(position) for position, _ in sorted((bissnp & biscuit) - ours)),
            len(alone := ours - bissnp - biscuit),
            " ".join(str(position) for position, _ in sorted(alone & _heterozygotes(vcf, _DEEP))),
        ]


def tumours(bench: Bench) -> None:
    beta = ["cytosines", "mean difference of β", "mean absolute", f"the same from {_DEEP} fragments"]
    header = [
        "sample",
        *beta,
        "heterozygotes of both peers that we find",
        "those missed",
        "ours alone",
        "those that are deep",
    ]
    table("Real bisulfite reads, beside Bismark, Bis-SNP and BISCUIT", header, _rows(bench))
