"""The measurements of the accuracy benchmark that `tapwood evaluate` does not make."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pysam

from tapwood.chemistry.contexts import CONTEXTS, KINDS
from tapwood.evidence.classes import CPG
from tapwood.genome.bases import LETTERS, decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.reads.settings import ParseSettings
from tapwood.simulate.methylome import context_betas, expected_beta
from tapwood.simulate.settings import SimulatedChemistry
from tapwood.truth.variants import ALLELE_KEY, read_variants

_THRESHOLDS = range(24, 125, 4)
_BESIDE = 10
_LEVELS = {"below 0.25": (0, 0.25), "0.25 to 0.75": (0.25, 0.75), "above 0.75": (0.75, 1.01)}


def likelihood_calls(candidates: Path, output: Path) -> Iterator[int]:
    """For each threshold in turn, write the genotypes whose PL beats the reference's by that much, and yield it."""
    calls = []
    with pysam.VariantFile(str(candidates)) as file:
        for record in (record for record in file if "PL" in record.format):
            likelihoods = record.samples[0]["PL"]
            genotypes = [(low, high) for high in range(len(record.alleles or ())) for low in range(high + 1)]
            low, high = genotypes[int(np.argmin(likelihoods))]
            calls.append((likelihoods[0], "\t".join([*str(record).split("\t")[:5], f".\t.\t.\tGT\t{low}/{high}\n"])))
        header = str(file.header)
    for threshold in _THRESHOLDS:
        output.write_text(header + "".join(line for margin, line in calls if margin >= threshold))
        yield threshold


def pooled_calibration_error(groups: Sequence[dict[str, Any]]) -> float:
    """The expected calibration error of the alleles of several evaluations together."""
    bins = pd.DataFrame([row for group in groups for row in group["reliability"]])
    excess = (bins.mean_probability - bins.true_fraction) * bins.alleles
    return float(excess.groupby(bins.low).sum().abs().sum() / bins.alleles.sum())


def passing_calibration(groups: Iterable[dict[str, Any]]) -> tuple[int, float, float]:
    """The alleles that pass, their mean probability, and the share of them that are true."""
    bins = pd.DataFrame([row for group in groups for row in group["reliability"]]).query("low >= 0.5 and alleles > 0")
    stated, true = (
        float(np.average(bins[name], weights=bins.alleles)) for name in ("mean_probability", "true_fraction")
    )
    return int(bins.alleles.sum()), stated, true


def gate_losses(
    bam: Path, candidates: Path, reference: Reference, truth: Path, confident: Path, regions: Regions
) -> tuple[int, int, str]:
    """By a pysam pileup: the true SNVs that two fragments show clearly, and those that were no candidate."""
    true = read_variants(truth, reference, read_bed(confident, reference) & regions).snvs.query("copies > 0")
    gated = read_variants(candidates, reference, regions).snvs
    known = set(gated[ALLELE_KEY].itertuples(index=False, name=None))
    contigs, supported, lost = list(reference.lengths), 0, 0
    with pysam.AlignmentFile(str(bam)) as file:
        for key in true[ALLELE_KEY].itertuples(index=False, name=None):
            contig, position = contigs[key[0]], key[1]
            context = decode(reference.fetch(contig, position - 1, position + 2))
            if _clear_fragments(file, contig, position, context, LETTERS[key[2]]) >= 2:
                supported, lost = supported + 1, lost + (key not in known)
    return supported, lost, f"{1000 * len(gated) / regions.bases:.1f}"


def _clear_fragments(file: pysam.AlignmentFile, contig: str, position: int, context: str, alt: str) -> int:
    settings = ParseSettings()
    best: dict[str | None, tuple[int, str]] = {}
    for read in sorted(file.fetch(contig, position, position + 1), key=lambda read: read.is_read2):
        if read.flag & settings.exclude_flags or not read.is_proper_pair or read.mapping_quality < settings.min_mapq:
            continue
        on_top = read.is_reverse == read.is_read2
        explained = (context[1:], alt) == ("CG", "T") if on_top else (context[:2], alt) == ("CG", "A")
        for offset, at in read.get_aligned_pairs(matches_only=True):
            if at == position and not explained and read.query_qualities and read.query_sequence:
                seen = best.setdefault(read.query_name, (settings.min_baseq - 1, "N"))
                if read.query_qualities[offset] > seen[0]:
                    best[read.query_name] = read.query_qualities[offset], read.query_sequence[offset]
    return sum(base == alt for _, base in best.values())


def beta_errors(called: Path, planted: Path, reference: Reference, truth: Path) -> Iterator[list[object]]:
    """Errors against the planted β after incomplete conversion, by the truth's kind of CpG and by level."""
    rows = pd.read_csv(planted, sep="\t").merge(
        pd.read_csv(called, sep="\t").drop(columns="cpg"), on=["#chr", "start", "strand"]
    )
    rows = rows.dropna(subset="beta_est")
    snvs = read_variants(truth, reference).snvs
    blurred = rows.start.isin(snvs.position[(snvs.allele_class == CPG) & (snvs.copies == 1)])
    kinds = {
        "plain": (rows.cpg == "REF") & (rows.haplotypes == 2),
        "heterozygous C>T, that base": (rows.cpg == "REF") & blurred,
        "de novo": rows.cpg == "NEW",
    }
    # Error-free counts: every fragment of the cytosine's own strand, drawn at exactly the planted rate.
    depth = rows["mod"] + rows["unmod"]
    ideal = (np.random.default_rng(0).binomial(depth, rows.expected_beta) / depth - rows.expected_beta).abs()
    error = rows.beta_est - rows.expected_beta
    for kind, of_kind in kinds.items():
        for level, (low, high) in _LEVELS.items():
            chosen = of_kind & (low <= rows.expected_beta) & (rows.expected_beta < high)
            absolute = float(error[chosen].abs().mean())
            ratio = f"{absolute / ideal[chosen].mean():.2f}" if kind == "plain" else ""
            yield [kind, level, int(chosen.sum()), f"{error[chosen].mean():+.4f}", absolute, ratio]


def beta_errors_beside_indels(called: Path, planted: Path, truth: Path) -> Iterator[list[object]]:
    """The same within 10 bases of a true indel, by kind of CpG."""
    rows = pd.read_csv(planted, sep="\t").merge(
        pd.read_csv(called, sep="\t").drop(columns="cpg"), how="left", on=["#chr", "start", "strand"]
    )
    is_near = np.zeros(rows.start.max() + 1, bool)
    with pysam.VariantFile(str(truth)) as file:
        for record in file:
            if len({len(allele) for allele in record.alleles or ()}) > 1:
                is_near[max(record.start - _BESIDE, 0) : record.stop + _BESIDE] = True
    for kind, near in rows[is_near[rows.start]].groupby("cpg"):
        error = (near.beta_est - near.expected_beta).dropna()
        yield [kind, len(near), len(error), f"{error.mean():+.4f}", float(error.sem())]


def cx_errors(report: Path, planted: Path, chemistry: SimulatedChemistry) -> list[float]:
    """For each of `KINDS`, the report's pooled β less the planted one after incomplete conversion."""
    rows = pd.read_csv(report, sep="\t", names=["#chr", "end", "strand", "mod", "unmod", "kind", "context"])
    rows = rows.merge(pd.read_csv(planted, sep="\t"), how="left", on=["#chr", "end", "strand"])
    by_context = dict(zip(CONTEXTS, expected_beta(context_betas(chemistry), chemistry), strict=False))
    rows["expected"] = rows.expected_beta.where(rows.kind == "CG", rows.context.map(by_context))
    rows = rows.dropna(subset="expected").eval("depth = mod + unmod").eval("excess = mod - expected * depth")
    sums = rows.groupby("kind")[["excess", "depth"]].sum()
    return [float(sums.excess[kind] / sums.depth[kind]) for kind in KINDS]


def passing_calls(vcf: Path, reference: Reference, contig: str) -> tuple[int, int, int]:
    """A contig's passing SNVs that methylation could mimic, its other SNVs, and its indels."""
    called = read_variants(vcf, reference, Regions.whole({contig: reference.lengths[contig]}))
    snvs = called.snvs.query("copies > 0")
    at_cpgs = int((snvs.allele_class == CPG).sum())
    return at_cpgs, len(snvs) - at_cpgs, len(called.alleles.query("copies > 0 and length != 0"))
