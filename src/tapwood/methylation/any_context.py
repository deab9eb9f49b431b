"""Methylation in any context, on the chromosomes that by the called genotypes have the cytosine."""

import math
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import CONTEXTS, context_of, is_cpg, onward
from tapwood.chemistry.conversion import OT, converted_base, unconverted_base
from tapwood.chemistry.table import BETAS, ChemistryTable
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import MOST_MEMBERS
from tapwood.genome.bases import DELETED, C, G, N
from tapwood.genome.regions import Regions, within
from tapwood.genome.window import Window
from tapwood.genotyping.calls import listed_base
from tapwood.methylation.cpgs import has_beta, rounded
from tapwood.methylation.reported import Records
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

_Pair = tuple[int, int]


class _Chemistry(NamedTuple):
    rates: np.ndarray
    """At each of `BETAS`."""
    priors: np.ndarray
    """By context, and zeros where it is not methylated."""
    wrong_strand: float


def call_any_context(counts: np.ndarray, calls: np.ndarray, records: Records, chemistry: ChemistryTable) -> np.ndarray:
    """The `CYTOSINE_COUNTS` rows that the sample has, with its own bases, and corrected where a variant blurs them."""
    priors = np.array([chemistry.priors.get(name, np.zeros(len(BETAS))) for name in CONTEXTS])
    rates = _Chemistry(np.clip(chemistry.rate(BETAS), 0, 1 - 1e-6), priors, float(chemistry.wrong_strand))
    rows, variants = np.empty_like(counts), calls[calls["genotype"][:, 1] > 0]
    return rows[: _call(counts, variants, records, rates, rows)]


def mend_beside_indels(rows: np.ndarray, window: Window, records: Records, clusters: np.ndarray) -> np.ndarray:
    """Reads may have an indel anywhere along its repeat, so there a column of the pileup is not one cytosine.

    Only the CpGs that were counted on haplotypes are kept there, with those whose own column is empty.
    """
    cluster, member = np.nonzero((records.pairs[:, :1] | records.pairs[:, 1:]) >> np.arange(MOST_MEMBERS) & 1)
    called = records.alleles.rows[clusters["rows"][cluster, member]]
    if not len(indels := called[called["kind"] == INDEL]):
        return rows
    starts = indels["position"] + 1
    reach = Regions({window.contig: np.stack([starts - 2, starts + indels["repeat"] + 2], axis=1)})
    is_in_cpg = rows["bases"][:, 1] == np.where(rows["strand"] == OT, G, C)
    rows = rows[is_in_cpg | ~reach.contains(window.contig, rows["position"])]

    cpgs = records.cytosines[records.cytosines["is_placed"]]
    cpgs = cpgs[has_beta(cpgs) & (cpgs["ref"] == np.where(cpgs["strand"] == OT, C, G))]
    cpgs = cpgs[within(window.targets, cpgs["position"])]
    more = np.zeros(len(cpgs), rows.dtype)
    for name in ("position", "strand", "mod", "unmod"):
        more[name] = cpgs[name]
    more["bases"] = np.array([[C, G, N], [G, C, N]])[cpgs["strand"]]
    rows = joined([rows, more])
    return rows.take(np.unique(2 * rows["position"].astype(np.int64) + rows["strand"], return_index=True)[1])


@kernel
def _call(counts: np.ndarray, variants: np.ndarray, records: Records, chemistry: _Chemistry, rows: np.ndarray) -> int:
    count = near = placed = 0
    for index in range(len(counts)):
        rows[count] = counts[index]
        row = rows[count]
        position, strand, bases = wide(row["position"]), wide(row["strand"]), row["bases"]
        while near < len(variants) and variants[near]["position"] < position - 2:
            near += 1
        while placed < len(records.cytosines) and records.cytosines[placed]["position"] < position:
            placed += 1
        own = _genotype(variants, near, records.alleles, position, wide(bases[0]))
        if unconverted_base(strand) not in own:
            continue
        first = _genotype(variants, near, records.alleles, position + onward(strand), wide(bases[1]))
        second = _genotype(variants, near, records.alleles, position + 2 * onward(strand), wide(bases[2]))
        is_plain = own == (bases[0], bases[0]) and first == (bases[1], bases[1]) and not chemistry.wrong_strand
        bases[0], bases[1], bases[2] = unconverted_base(strand), first[int(is_cpg(strand, first[1]))], second[0]
        if _is_placed(records.cytosines, placed, row):
            bases[1] = unconverted_base(1 - strand)  # an indel may have brought it here
            count += _take_cpg_counts(records.cytosines, row)
        elif is_cpg(strand, wide(bases[1])):
            count += is_plain or _take_cpg_counts(records.cytosines, row)
        elif bases[1] != N and bases[2] != N:
            count += is_plain or _correct(row, converted_base(strand) in own, chemistry)
    return count


@shared
def _is_placed(cpgs: np.ndarray, first: int, row: np.void) -> bool:
    """Whether the CpG BED counts a cytosine on the haplotypes of a cluster. Its position's rows start at `first`."""
    for cpg in cpgs[first : first + 2]:
        if cpg["is_placed"] and cpg["position"] == row["position"] and cpg["strand"] == row["strand"]:
            return True
    return False


@shared
def _genotype(variants: np.ndarray, near: int, alleles: Alleles, position: int, ref: int) -> _Pair:
    """The two bases at a position, with the reference's first if it is one. The search starts at `near`."""
    while near < len(variants) and variants[near]["position"] < position:
        near += 1
    if near == len(variants) or variants[near]["position"] != position:
        return ref, ref
    call = variants[near]
    one, other = listed_base(alleles, call, call["genotype"][0]), listed_base(alleles, call, call["genotype"][1])
    return one, one if other == DELETED else other


@shared
def _take_cpg_counts(cpgs: np.ndarray, row: np.void) -> bool:
    """Take the counts of the CpG BED. Returns whether it has any."""
    at = count_below(cpgs["position"], row["position"])
    while at < len(cpgs) and cpgs[at]["position"] == row["position"]:
        if cpgs[at]["strand"] == row["strand"]:
            row["mod"], row["unmod"] = cpgs[at]["mod"], cpgs[at]["unmod"]
            return bool(row["mod"] + row["unmod"] > 0)
        at += 1
    return False


@shared
def _correct(row: np.void, has_thymine: bool, chemistry: _Chemistry) -> bool:
    """Leave out the other chromosome's Ts, and the fragments of the wrong strand. Returns whether any count is left."""
    position, mod, unmod = wide(row["position"]), wide(row["mod"]), wide(row["unmod"])
    if has_thymine:
        prior = chemistry.priors[context_of(row["strand"], wide(row["bases"][1]), wide(row["bases"][2]))]
        mod = rounded(mod * _methylated_share(mod, unmod, prior, chemistry.rates), position)
    unmod = max(unmod - rounded((mod + unmod) * chemistry.wrong_strand, ~position), 0)
    row["mod"], row["unmod"] = mod, unmod
    return mod + unmod > 0


@shared
def _methylated_share(converted: int, unconverted: int, prior: np.ndarray, rates: np.ndarray) -> float:
    """Of the Ts at a C/T heterozygote. They say so little of β that its likeliest value is often far too high."""
    best = -math.inf
    for rate in rates:
        best = max(best, converted * math.log1p(rate) + unconverted * math.log1p(-rate))
    weights = shares = 0.0
    for i in range(len(rates)):
        weight = prior[i] * math.exp(converted * math.log1p(rates[i]) + unconverted * math.log1p(-rates[i]) - best)
        weights, shares = weights + weight, shares + weight * rates[i] / (1 + rates[i])
    return shares / weights if weights else 0.0
