"""Summaries of a sample's finished VCF and CpG BED."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tapwood.genome.bases import encode
from tapwood.output.bed_reader import cpg_starts, has_beta, merge_strands, read_cpg_bed
from tapwood.output.blocks import TextReader, by_contig, same_contig, split_line
from tapwood.output.text import SLASH, literal
from tapwood.runtime.arrays import chosen
from tapwood.runtime.jit import kernel, wide

BETA_BINS, BETA_DEPTH = 10, 5
"""The β distribution is of the CpGs that have this many fragments."""
_DEEPEST = 100_000

_VARIANT_COUNTS = ("transitions", "transversions", "heterozygous", "homozygous", "haploid")
_TRANSITIONS, _TRANSVERSIONS, _HETEROZYGOUS, _HOMOZYGOUS, _HAPLOID = range(len(_VARIANT_COUNTS))
_REF, _ALT, _SAMPLE, _VCF_COLUMNS = 3, 4, 9, 10
_BASES = encode(bytes(range(128)).decode() + "N" * 128)
_ZERO = literal("0")[0]


def summarise_cpgs(bed: Path, left_out: Collection[str]) -> dict[str, Any]:
    """The `depth`, `beta` and `cpgs` of the QC JSON."""
    depths, betas = np.zeros(_DEEPEST + 1, np.int64), np.zeros(BETA_BINS, np.int64)
    kinds = Counter(dict.fromkeys(("reference", "destroyed", "heterozygous", "de_novo"), 0))
    depth_sum, beta_sum, with_beta = 0, 0.0, 0
    for contig, rows in read_cpg_bed(bed):
        if contig in left_out:
            continue
        coverage = rows["coverage"][~rows["is_new"]]
        depths += np.bincount(np.minimum(coverage, _DEEPEST), minlength=len(depths))
        depth_sum += int(coverage.sum(dtype=np.int64))
        kinds.update(_kinds(rows))

        cpgs = merge_strands(rows)
        cpgs = chosen(cpgs, has_beta(cpgs))
        mod, depth = cpgs["mod"].astype(np.int64), cpgs["mod"] + cpgs["unmod"]
        beta_sum, with_beta = beta_sum + float((mod / depth).sum()), with_beta + len(cpgs)
        bins = np.minimum(BETA_BINS * mod // depth, BETA_BINS - 1)
        betas += np.bincount(bins[depth >= BETA_DEPTH], minlength=BETA_BINS)
    return {
        "depth": _depth_figures(depths, depth_sum),
        "beta": {"cpgs": with_beta, "mean": _ratio(beta_sum, with_beta), "histogram": betas.tolist()},
        "cpgs": dict(kinds),
    }


def summarise_variants(vcf: Path, left_out: Collection[str]) -> dict[str, Any]:
    """The `variants` of the QC JSON."""
    total = np.zeros(len(_VARIANT_COUNTS), np.int64)
    for text in TextReader(vcf):
        total += sum(counts for contig, counts in by_contig(vcf, text, _count) if contig not in left_out)
    counts = dict(zip(_VARIANT_COUNTS, total.tolist(), strict=True))
    return {
        "snvs": counts["heterozygous"] + counts["homozygous"] + counts["haploid"],
        **counts,
        "ti_tv": _ratio(counts["transitions"], counts["transversions"]),
        "het_hom": _ratio(counts["heterozygous"], counts["homozygous"]),
    }


def _ratio(above: float, below: int) -> float | None:
    return above / below if below else None


def _kinds(rows: np.ndarray) -> dict[str, int]:
    starts = cpg_starts(rows)
    is_new, destroyed = rows["is_new"][starts], np.logical_or.reduceat(rows["copies"] == 0, starts)
    changed = np.logical_or.reduceat(rows["copies"] < rows["ploidy"], starts)
    return {
        "reference": int((~is_new).sum()),
        "destroyed": int((~is_new & destroyed).sum()),
        "heterozygous": int((~is_new & changed & ~destroyed).sum()),
        "de_novo": int(is_new.sum()),
    }


def _depth_figures(depths: np.ndarray, depth_sum: int) -> dict[str, Any]:
    """The histogram ends at the 99.5th percentile, and its last bin holds all that is deeper."""
    reach = np.cumsum(depths)
    median, last = np.searchsorted(reach, reach[-1] * np.array([0.5, 0.995])).tolist()
    return {
        "mean": _ratio(depth_sum, int(reach[-1])),
        "median": median if reach[-1] else None,
        "histogram": [*depths[:last].tolist(), int(depths[last:].sum())],
    }


def _count(text: np.ndarray, contig: np.ndarray) -> tuple[np.ndarray, int]:
    counts = np.zeros(len(_VARIANT_COUNTS), np.int64)
    return counts, _count_variants(text, contig, np.zeros(_VCF_COLUMNS + 2, np.int64), counts)


@kernel
def _count_variants(text: np.ndarray, contig: np.ndarray, fields: np.ndarray, counts: np.ndarray) -> int:
    """Only passing alleles are in a genotype, and every allele is one base."""
    at = 0
    while at < len(text):
        columns, end = split_line(text, at, fields)
        if columns != _VCF_COLUMNS or end - fields[_SAMPLE] < 4 or not same_contig(text, fields, contig):
            break
        diploid = text[fields[_SAMPLE] + 1] == SLASH
        low, high = wide(text[fields[_SAMPLE]]) - _ZERO, wide(text[fields[_SAMPLE] + 2 * diploid]) - _ZERO
        if not 0 <= low <= high <= (fields[_ALT + 1] - fields[_ALT]) // 2:
            break
        if high:
            counts[_HAPLOID if not diploid else _HOMOZYGOUS if low == high else _HETEROZYGOUS] += 1
        for allele in range(max(low, 1), high + 1):
            if allele in (low, high):
                is_transition = _BASES[text[fields[_REF]]] ^ _BASES[text[fields[_ALT] + 2 * allele - 2]] == 2
                counts[_TRANSITIONS if is_transition else _TRANSVERSIONS] += 1
        at = end
    return at
