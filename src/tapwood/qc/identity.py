"""Check that a sample is what it is said to be: one diploid person, of the stated sex."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tapwood.genome.reference import Reference, name_a_few
from tapwood.genotyping.ploidy import autosomes, sex_contigs
from tapwood.qc.controls import Rate
from tapwood.qc.fractions import count_imbalanced, estimate_contamination
from tapwood.qc.snv_counts import SNV_COUNTS
from tapwood.qc.tally import Tally, depth_histogram, total_of

_FEWEST_BASES = 200
"""The fewest covered CpG bases, on the autosomes and on X, from which the sex is inferred."""
LEAST_DEPTH_FOR_SEX = 4
"""The least depth of the autosomes, in fragments, at which the sex is inferred."""
_ONE_X = (0.35, 0.68)
"""The range of X's depth over the autosomes' that is taken for one copy."""
_TWO_X = (0.8, 1.25)
"""The range of X's depth over the autosomes' that is taken for two copies."""
_Y_DEPTH = 0.3
"""The share of the autosomes' depth that Y must exceed to count as present."""
_Y_BASES = 0.03
"""The CpG bases of Y that are so deep must also exceed this share of X's, since stray reads cover some of any woman's
Y.
"""
_IMBALANCED = 0.2
"""A sample is imbalanced if over this share of its heterozygous SNVs fail the test of allele balance."""
_USUALLY_IMBALANCED = 0.12
"""The lower bound of that share's 95% interval must also exceed this."""
_CLEAN = 0.03
"""The contamination under which an estimate would make a sample look clean."""
_MIXED = 0.1
"""An imbalanced sample's estimate under `_CLEAN` is withheld if its interval reaches above this."""
_CHROMOSOME_SHARE = 0.01
"""The least share of all tested sites that a contig needs for its allele balance to be judged alone."""
_CHROMOSOME_SITES = 100
"""The fewest tested sites that a contig needs for that."""
_FEWEST_HETEROZYGOTES = 20
"""Allele balance is judged on at least this many deep sites."""
_FEWEST_LOCI = 10
"""The fewest loci that are judged. Fewer could all come from a few paralogs that the reference lacks, whose alleles may
have any fraction.
"""
_MOST_BASES_A_LOCUS = 20_000
"""The most genotyped bases for each locus in a sample that is judged. A person has a heterozygous locus in about 2,000
bases. Where they are rarer than this, as in an inbred strain, many come from such paralogs.
"""

ContigTallies = Mapping[str, Mapping[str, int]]


def identity_figures(
    tallies: ContigTallies, snvs: Mapping[str, list[list[int]]], reference: Reference, controls: Collection[str]
) -> dict[str, Any]:
    """Return the QC JSON's keys for contamination, allele balance and sex, from each contig's tally and SNVs."""
    x, y = sex_contigs(reference)
    haploid = {contig for contig, tally in tallies.items() if tally.get("haploid_cytosines")}
    contigs = [contig for contig in autosomes(reference, controls, haploid) if contig in tallies]
    total = total_of(tallies, contigs)
    rows = [np.array(list(map(tuple, snvs[contig])), SNV_COUNTS) for contig in contigs if contig in snvs]
    found = estimate_contamination(rows) if _has_loci(total, "snv_loci") else None
    sites, far = count_imbalanced(total)
    is_judged = _can_judge_balance(total, sites)
    if found and is_judged and _is_imbalanced(sites, far) and found.share < _CLEAN < _MIXED < found.interval[1]:
        found = None  # in an even mixture, no site is left that looks like two copies of an ALT
    least = max(_CHROMOSOME_SHARE * sites, _CHROMOSOME_SITES)
    return {
        "contamination": found and found.share,
        "contamination_interval": found and found.interval,
        "allele_balance": {
            "sites": sites,
            "imbalanced": far,
            "contigs": [name for name in contigs if _is_imbalanced_alone(total_of(tallies, [name]), least)],
            "judged": is_judged,
        },
        **_sex_figures(total, total_of(tallies, x), total_of(tallies, y)),
    }


def identity_warnings(summary: Mapping[str, Any], stated_sex: str) -> Iterator[str]:
    """Yield a warning if allele balance is not that of a diploid, and one if the inferred sex is not the stated one."""
    balance, like = (
        summary["allele_balance"],
        "allele fractions that no diploid genome gives, as in a tumour or a mixture",
    )
    if balance["judged"] and _is_imbalanced(balance["sites"], balance["imbalanced"]):
        yield f"{balance['imbalanced'] / balance['sites']:.0%} of heterozygous SNVs have {like}"
    elif balance["contigs"]:
        yield f"many heterozygous SNVs on {name_a_few(balance['contigs'])} have {like}"
    if stated_sex != "unknown" and summary["inferred_sex"] not in (None, stated_sex):
        yield (
            f"the sheet gives the sex as {stated_sex}, but the reads look {summary['inferred_sex']} (X has "
            f"{summary['sex_depths']['X']:.2f} of the autosomes' depth); check for a swap, and the sheet"
        )


def _has_loci(tally: Tally, kind: str) -> bool:
    """Return whether the loci of a kind are too many, and too common, to be mostly artefacts."""
    return tally[kind] >= max(_FEWEST_LOCI, tally["genotyped_bases"] / _MOST_BASES_A_LOCUS)


def _can_judge_balance(tally: Tally, sites: int) -> bool:
    return sites >= _FEWEST_HETEROZYGOTES and _has_loci(tally, "heterozygous_loci")


def _is_imbalanced_alone(contig: Tally, fewest_sites: float) -> bool:
    sites, far = count_imbalanced(contig)
    return sites >= fewest_sites and _can_judge_balance(contig, sites) and _is_imbalanced(sites, far)


def _is_imbalanced(sites: int, far: int) -> bool:
    """Return whether `far` sites that fail the test of allele balance, out of `sites`, are too many for a diploid."""
    return far > _IMBALANCED * sites and Rate(sites - far, far).exceeds(_USUALLY_IMBALANCED)


def _sex_figures(autosomal: Tally, x: Tally, y: Tally) -> dict[str, Any]:
    """Infer the sex from the depths at CpGs. It is None if they are too few, or fit neither XX nor XY."""
    on_autosomes, on_x, on_y = map(depth_histogram, (autosomal, x, y))
    usual = _usual_depth(on_autosomes)
    if min(on_autosomes.sum(), on_x.sum()) < _FEWEST_BASES or usual < LEAST_DEPTH_FOR_SEX:
        return {"inferred_sex": None, "sex_depths": None}
    x_depth, y_depth = _usual_depth(on_x) / usual, _usual_depth(on_y) / usual
    has_y = y_depth > _Y_DEPTH and on_y[max(int(_Y_DEPTH * usual), 3) :].sum() > _Y_BASES * on_x.sum()
    return {"inferred_sex": sex_of(x_depth, has_y), "sex_depths": {"X": round(x_depth, 3), "Y": round(y_depth, 3)}}


def sex_of(x_depth: float, has_y: bool = False) -> str | None:
    """Return the sex that fits the depth of X over that of the autosomes, or None if neither does."""
    if _ONE_X[0] < x_depth < _ONE_X[1]:
        return "male"
    return "female" if _TWO_X[0] < x_depth < _TWO_X[1] and not has_y else None


def _usual_depth(histogram: np.ndarray) -> float:
    """Return the mean depth, without the bases of collapsed repeats, which lie at over about three times the median."""
    median = np.searchsorted(np.cumsum(histogram), histogram.sum() / 2)
    kept = histogram[: 3 * median + 3]
    return float(kept @ np.arange(len(kept)) / max(kept.sum(), 1))
