"""Tally a sample's calls window by window, and make the figures of its QC from the tallies."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tapwood.chemistry.conversion import OT
from tapwood.genotyping.calls import PASS, called_alleles
from tapwood.methylation.cpgs import Methylation, has_beta, merge_strands
from tapwood.methylation.reported import Records
from tapwood.phasing.phase_sets import LONGEST_ISLAND, Phases
from tapwood.qc.controls import Rate
from tapwood.qc.density import density_figures
from tapwood.runtime.arrays import chosen

BETA_BINS = 10
"""The number of equal intervals in the histogram of β."""
_MOST_CONTRADICTED = 0.05
"""The reads may contradict this share of a phased VCF's links. A statistical phaser gets one or two in 100 wrong."""
BETA_DEPTH = 5
"""The fewest fragments that a CpG needs to enter that histogram."""
_DEEPEST = 100_000
"""The last entry of the histogram of depths, in fragments. It also counts every deeper base."""
_BETA_UNIT = 1 << 40
"""Each β is multiplied by this and added as an integer, so that the sum does not depend on the windows."""

Tally = Counter[str]
"""Counts by name, which add up in any order. An entry of a histogram is named like `depth 31`."""


def tally_window(records: Records, methylation: Methylation) -> Tally:
    """Return the counts of one window's CpGs and variants."""
    return Counter(_tally_cpgs(methylation.pairs, records.cpgs) | _tally_variants(records))


def tally_phases(records: Records, phases: Phases) -> dict[str, int]:
    """Return the counts of one window's phasing. A phase set's length is counted where its first variant lies.

    The sample may lack a long set's first variant, so such a set has an entry of its own, which many windows give.
    """
    calls, rows = records.calls, phases.rows
    is_heterozygous = (
        (calls["filter"] == PASS) & calls["in_target"] & (calls["genotype"][:, 0] != calls["genotype"][:, 1])
    )
    linked = chosen(rows, (rows["phase_set"] > 0) & (rows["set_end"] > rows["phase_set"]))
    sets = linked.take(np.unique(linked["phase_set"], return_index=True)[1])
    spans, is_long = sets["set_end"] + 1 - sets["phase_set"], sets["in_long_set"]
    counts = {"to_phase": int(is_heterozygous.sum()), "linked": len(linked), "tagged": len(phases.tags)}
    counts |= {name: int(rows[name].sum()) for name in ("in_long_set", "is_checked", "is_contradicted")}
    counts |= {
        f"long_set {span} {name}": 1 for span, name in zip(spans[is_long], sets["phase_set"][is_long], strict=True)
    }
    return counts | _bins("span", spans[~is_long & (sets["position"] + 1 == sets["phase_set"])])


def contradiction_warnings(checked: int, contradicted: int) -> Iterator[str]:
    """Yield a warning if the reads contradict too many of the links of a phased VCF that they can check."""
    if (interval := Rate(checked - contradicted, contradicted).interval) and interval[0] > _MOST_CONTRADICTED:
        yield (
            f"the reads contradict {contradicted / checked:.0%} of the phased VCF's links, so its haplotypes are "
            "unsure; see PhaseConflict in the VCF"
        )


def total_of(tallies: Mapping[str, Mapping[str, int]], contigs: Collection[str]) -> Tally:
    """Return the sum of the named contigs' tallies."""
    total: Tally = Counter()
    for contig in contigs:
        total.update(tallies.get(contig, {}))
    return total


def depth_histogram(tally: Tally) -> np.ndarray:
    """Return the number of bases of covered reference CpGs at each depth, in fragments."""
    return _histogram(tally, "depth", _DEEPEST + 1)


def figures(tallies: Mapping[str, Mapping[str, int]], left_out: Collection[str]) -> dict[str, Any]:
    """Return the QC JSON's `depth`, `beta`, `cpg_density`, `cpgs`, `variants` and `phasing`.

    `tallies` has each contig's tally, and the contigs in `left_out` do not count.
    """
    total = total_of(tallies, tallies.keys() - left_out)
    variants = {name: total[name] for name in ("transitions", "transversions", "heterozygous", "homozygous", "haploid")}
    return {
        "depth": _depth_figures(depth_histogram(total), total["depth_sum"]),
        "beta": {
            "cpgs": total["with_beta"],
            "mean": _ratio(total["beta_sum"] / _BETA_UNIT, total["with_beta"]),
            "histogram": _histogram(total, "beta", BETA_BINS).tolist(),
        },
        "cpg_density": density_figures(total),
        "cpgs": {kind: total[f"{kind}_cpgs"] for kind in ("reference", "destroyed", "heterozygous", "de_novo")},
        "variants": {
            "snvs": variants["heterozygous"] + variants["homozygous"] + variants["haploid"],
            **variants,
            "ti_tv": _ratio(variants["transitions"], variants["transversions"]),
            "het_hom": _ratio(variants["heterozygous"], variants["homozygous"]),
            "indels": total["insertions"] + total["deletions"],
            "insertions": total["insertions"],
            "deletions": total["deletions"],
            "plain_rejected": total["plain_rejected"],
            "plain_guarded": total["plain_guarded"],
        },
        "phasing": _phasing_figures(total) if "linked" in total else None,
    }


def _phasing_figures(total: Tally) -> dict[str, int | None]:
    sets = _histogram(total, "span", LONGEST_ISLAND + 1)
    long_spans = [int(key.split()[1]) for key in total if key.startswith("long_set ")]
    spans = np.sort(np.append(np.repeat(np.arange(len(sets)), sets), np.array(long_spans, np.int64)))
    bases = np.cumsum(spans)
    return {
        "heterozygous": total["to_phase"],
        "linked": total["linked"],
        "sets": len(spans),
        "n50": int(spans[np.searchsorted(bases, bases[-1] / 2, "right")]) if len(spans) else None,
        "longest": int(spans[-1]) if len(spans) else None,
        "tagged_fragments": total["tagged"],
        "from_file": total["in_long_set"],
        "links_checked": total["is_checked"],
        "links_contradicted": total["is_contradicted"],
    }


def _tally_cpgs(rows: np.ndarray, cpgs: np.ndarray) -> dict[str, int]:
    is_c = rows["strand"] == OT
    is_reference, copies = is_c & ~rows["is_new"], rows["copies"]
    coverage = cpgs["coverage"][rows["cpg"][is_reference]].ravel()
    merged = merge_strands(rows)
    merged = chosen(merged, has_beta(merged))
    mod, depth = merged["mod"].astype(np.int64), merged["mod"] + merged["unmod"]
    return {
        "reference_cpgs": int(is_reference.sum()),
        "destroyed_cpgs": int((is_reference & (copies == 0)).sum()),
        "heterozygous_cpgs": int((is_reference & (copies == 1)).sum()),
        "de_novo_cpgs": int((is_c & rows["is_new"]).sum()),
        "depth_sum": int(coverage.sum(dtype=np.int64)),
        "with_beta": len(merged),
        "beta_sum": int(np.rint(mod / depth * _BETA_UNIT).astype(np.int64).sum()),
        **_bins("depth", np.minimum(coverage, _DEEPEST)),
        **_bins("beta", np.minimum(BETA_BINS * mod // depth, BETA_BINS - 1)[depth >= BETA_DEPTH]),
    }


def _tally_variants(records: Records) -> dict[str, int]:
    calls = chosen(records.calls, records.calls["reported"] & (records.calls["filter"] == PASS))
    indels = records.alleles.rows.take(called_alleles(chosen(calls, calls["is_indel"])))
    calls = chosen(calls, ~calls["is_indel"])
    diploid, alike = calls["ploidy"] == 2, calls["genotype"][:, 0] == calls["genotype"][:, 1]
    alleles, bases = records.alleles.rows.take(called_alleles(calls)), records.alleles.bases
    transitions = int((bases[alleles["ref"]] ^ bases[alleles["alt"]] == 2).sum())  # A and G, or C and T
    return {
        "transitions": transitions,
        "transversions": len(alleles) - transitions,
        "heterozygous": int((diploid & ~alike).sum()),
        "homozygous": int((diploid & alike).sum()),
        "haploid": int((~diploid).sum()),
        "insertions": int((indels["length"] > 1).sum()),
        "deletions": int((indels["span"] > 1).sum()),
    }


def _bins(name: str, values: np.ndarray) -> dict[str, int]:
    """Return the histogram of some whole numbers, as entries of a `Tally`."""
    counts = np.bincount(values)
    return {f"{name} {value}": int(counts[value]) for value in np.flatnonzero(counts)}


def _histogram(tally: Tally, name: str, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int64)
    for key, count in tally.items():
        if key.startswith(f"{name} "):
            counts[int(key.split()[1])] = count
    return counts


def _ratio(above: float, below: int) -> float | None:
    return above / below if below else None


def _depth_figures(depths: np.ndarray, depth_sum: int) -> dict[str, Any]:
    """Return the QC JSON's `depth`. Its histogram's last entry, at the 99.5th percentile, holds all that is deeper."""
    reach = np.cumsum(depths)
    median, last = np.searchsorted(reach, reach[-1] * np.array([0.5, 0.995])).tolist()
    return {
        "mean": _ratio(depth_sum, int(reach[-1])),
        "median": median if reach[-1] else None,
        "histogram": [*depths[:last].tolist(), int(depths[last:].sum())],
    }
