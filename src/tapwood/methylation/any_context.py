"""Methylation in every context, for the cytosine report.

Each cytosine is counted in its column of the pileup, on the chromosomes that by the called genotypes have it, and takes
its context from those genotypes. The sample's CpGs are those of the CpG BED, and wherever a CpG's column would mislead,
as at a variant or beside an indel, it keeps the BED's corrected counts.
"""

import numpy as np

from tapwood.chemistry.contexts import context_of, is_cpg, onward
from tapwood.chemistry.conversion import OT, converted_base, unconverted_base
from tapwood.chemistry.readout import Readout, by_methylation, converted_from_cytosine, dithered, true_thymines
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import MOST_MEMBERS
from tapwood.genome.bases import DELETED, C, G, N
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.genotyping.calls import listed_base
from tapwood.methylation.cpgs import has_beta
from tapwood.methylation.reported import Records
from tapwood.runtime.arrays import chosen, inserted
from tapwood.runtime.jit import kernel, shared, wide

CYTOSINE_CALL = np.dtype(
    [
        ("position", "i4"),
        ("mod", "i4"),
        ("unmod", "i4"),
        ("strand", "u1"),
        ("bases", "u1", (3,)),  # the sample's cytosine and the next two along its strand, as the top strand has them
    ],
    align=True,
)

_CONTEXT_REACH = 2
"""How many bases after a cytosine make its context."""


def call_any_context(
    window: Window,
    counts: np.ndarray,
    sites: np.ndarray,
    calls: np.ndarray,
    records: Records,
    clusters: np.ndarray,
    readout: Readout,
) -> np.ndarray:
    """Return `CYTOSINE_CALL` rows in order, from a window's `CYTOSINE_COUNTS`, `SITE`s and `CALL`s of SNVs."""
    known = records.cytosines
    cpgs, others = np.empty(len(known), CYTOSINE_CALL), np.empty(len(counts), CYTOSINE_CALL)
    for name in ("position", "mod", "unmod", "strand"):
        cpgs[name] = known[name]
    cpgs["bases"] = np.array([[C, G, N], [G, C, N]], np.uint8)[known["strand"]]
    variants, unsure = chosen(calls, calls["genotype"][:, 1] > 0), _beside_indels(window, records, clusters)
    others = others[: _call(counts, sites[: len(calls)], variants, records, unsure, readout, cpgs, others)]

    # An inserted cytosine has no position of its own, so it is left out.
    cytosine = np.where(known["strand"] == OT, C, G)
    is_at_its_base = (known["ref"] == cytosine) | (known["genotype"] == cytosine[:, None]).any(axis=1)
    cpgs = chosen(cpgs, has_beta(cpgs) & is_at_its_base & window.reaches(known["position"]))
    return inserted(others, np.searchsorted(others["position"], cpgs["position"]), cpgs)


def _beside_indels(window: Window, records: Records, clusters: np.ndarray) -> np.ndarray:
    """Return the intervals in which a column of the pileup is not one cytosine.

    Reads may have a called indel anywhere along its repeat, so only realigned CpGs can be counted there.
    """
    cluster, member = np.nonzero((records.pairs[:, :1] | records.pairs[:, 1:]) >> np.arange(MOST_MEMBERS) & 1)
    called = records.alleles.rows[clusters["rows"][cluster, member]]
    indels = called[called["kind"] == INDEL]
    starts, ends = indels["position"] + 1 - _CONTEXT_REACH, indels["position"] + 1 + indels["repeat"] + _CONTEXT_REACH
    return Regions({window.contig: np.stack([starts, ends], axis=1)})[window.contig]


@kernel
def _call(
    counts: np.ndarray,
    sites: np.ndarray,
    variants: np.ndarray,
    records: Records,
    unsure: np.ndarray,
    readout: Readout,
    cpgs: np.ndarray,
    others: np.ndarray,
) -> int:
    """Fill `others` from the front, and return how many rows those are.

    `cpgs` get the last base of their contexts, and where nothing needs correcting, the counts of their whole columns.
    """
    count = near = site = first_cpg = interval = 0
    for counted in counts:
        position, strand, bases = wide(counted["position"]), wide(counted["strand"]), counted["bases"]
        while near < len(variants) and variants[near]["position"] < position - _CONTEXT_REACH:
            near += 1
        while first_cpg < len(cpgs) and cpgs[first_cpg]["position"] < position:
            first_cpg += 1
        while interval < len(unsure) and unsure[interval, 1] <= position:
            interval += 1
        while site < len(sites) and sites[site]["position"] < position:
            site += 1
        own, thymines = _genotype(variants, near, records.alleles, position, wide(bases[0])), 0.0
        if site < len(sites) and sites[site]["position"] == position:
            seen = sites[site]["counts"][1 - strand]
            other = wide(seen[unconverted_base(strand)]), wide(seen[converted_base(strand)])
            thymines = true_thymines(readout, other, converted_base(strand) in own)
        first = _genotype(variants, near, records.alleles, position + onward(strand), wide(bases[1]))
        second = _genotype(variants, near, records.alleles, position + 2 * onward(strand), wide(bases[2]))[0]
        is_in_cpg = is_cpg(strand, first[0]) or is_cpg(strand, first[1])
        is_plain = own == (bases[0], bases[0]) and first == (bases[1], bases[1]) and not readout.wrong_strand
        is_plain &= thymines == 0
        for at in range(first_cpg, min(first_cpg + 2, len(cpgs))):
            if cpgs[at]["position"] == position and cpgs[at]["strand"] == strand:
                is_realigned = records.cytosines[at]["is_placed"]
                if is_plain and is_in_cpg and not is_realigned:
                    _set_counts(counted, 0.0, readout, cpgs[at])
                cpgs[at]["bases"][2], is_in_cpg = second, is_in_cpg or is_realigned
        is_unsure = interval < len(unsure) and unsure[interval, 0] <= position
        if is_in_cpg or is_unsure or unconverted_base(strand) not in own or N in (first[0], second):
            continue
        row = others[count]
        row["position"], row["strand"] = position, strand
        row["bases"][0], row["bases"][1], row["bases"][2] = unconverted_base(strand), first[0], second
        _set_counts(counted, thymines, readout, row)
        count += row["mod"] + row["unmod"] > 0
    return count


@shared
def _genotype(variants: np.ndarray, near: int, alleles: Alleles, position: int, ref: int) -> tuple[int, int]:
    """Return the two called bases at a position, with the reference's first if it is one of them.

    The search in `variants` starts at index `near`. If one chromosome has a deletion there, the other's base is given
    twice.
    """
    while near < len(variants) and variants[near]["position"] < position:
        near += 1
    if near == len(variants) or variants[near]["position"] != position:
        return ref, ref
    call = variants[near]
    one, other = listed_base(alleles, call, call["genotype"][0]), listed_base(alleles, call, call["genotype"][1])
    return one, one if other == DELETED else other


@shared
def _set_counts(counted: np.void, thymines: float, readout: Readout, row: np.void) -> None:
    """Fill a row's counts, less the fragments of the wrong strand, and the fraction `thymines` that has a true T."""
    position, unconverted, converted = wide(row["position"]), wide(counted["unconverted"]), wide(counted["converted"])
    if thymines > 0:
        context = context_of(row["strand"], wide(row["bases"][1]), wide(row["bases"][2]))
        expected = converted_from_cytosine(readout, context, (unconverted, converted), (wide(0), wide(0)), thymines)
        converted = dithered(expected, position)
    if readout.wrong_strand:
        unconverted = max(unconverted - dithered((converted + unconverted) * readout.wrong_strand, ~position), 0)
    row["unmod"], row["mod"] = by_methylation(readout.polarity, unconverted, converted)
