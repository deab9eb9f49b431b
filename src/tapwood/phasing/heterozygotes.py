"""Which allele each fragment shows at each heterozygous call, by evidence that methylation cannot touch."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import is_cpg
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.emission import stray_quality
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence import layout
from tapwood.evidence.alleles import PHRED, Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.epireads import fragment_key
from tapwood.evidence.haplotypes import HAPLOTYPE_BASE, Scoring, align, scoring_for, spell
from tapwood.evidence.layout import Observations, unpack
from tapwood.genome.bases import N
from tapwood.genotyping.calls import PASS, listed_base
from tapwood.genotyping.likelihoods import neighbour_of, trusted_quality
from tapwood.methylation.realigned_cpgs import LONGEST_HAPLOTYPE
from tapwood.methylation.reported import Records
from tapwood.runtime.jit import kernel, shared, wide

HETEROZYGOTE = np.dtype(
    [
        ("position", "i4"),
        ("call", "i4"),  # its row in the window's records
        ("votes", "i4"),  # how many it has
        ("bases", "u1", (2,)),  # an SNV's, in the genotype's order; N for an indel
        # The rest come from phasing.
        ("is_flipped", "?"),  # whether haplotype 1 has the genotype's second allele
        ("phase_set", "i4"),  # the 1-based position of its set's first variant, or 0
        ("set_end", "i4"),  # and that of the last
    ],
    align=True,
)
SUPPORT = np.dtype([("key", "i8"), ("weight", "i8")])
"""A fragment's evidence in phreds for a genotype's first allele, or if it is negative for the second."""

_LEAST_GQ, _LEAST_WEIGHT, _MOST_WEIGHT = 10, 10, 30


class Heterozygotes(NamedTuple):
    """`HETEROZYGOTE` rows in order, and the `SUPPORT`s of one after another, each one's in no particular order."""

    rows: np.ndarray
    votes: np.ndarray


class Shown(NamedTuple):
    """The evidence that names its fragments."""

    sites: np.ndarray
    observations: Observations
    fragment_ids: np.ndarray
    clusters: Clusters


class SupportFinder:
    """For the windows of one library."""

    def __init__(self, chemistry: ChemistryTable) -> None:
        self._scoring = scoring_for(chemistry, blind=True)
        self._stray_weight = stray_quality(chemistry)

    def find(self, records: Records, shown: Shown) -> Heterozygotes:
        rows = np.zeros(len(records.calls), HETEROZYGOTE)
        rows = rows[: _list(records, shown, rows)]
        votes, haplotypes = np.empty(rows["votes"].sum(), SUPPORT), np.empty((2, LONGEST_HAPLOTYPE), HAPLOTYPE_BASE)
        count = _vote(records, shown, self._scoring, self._stray_weight, haplotypes, Heterozygotes(rows, votes))
        return Heterozygotes(rows, votes[:count])


@kernel
def _list(records: Records, shown: Shown, rows: np.ndarray) -> int:
    """Each row's `votes` is the most that it can get."""
    count = 0
    for index in range(len(records.calls)):
        call = records.calls[index]
        is_sure = call["filter"] == PASS and call["gq"] >= _LEAST_GQ
        if not (is_sure and call["in_target"] and call["genotype"][0] != call["genotype"][1]):
            continue
        row, count = rows[count], count + 1
        row["position"], row["call"] = call["position"], index
        for copy in range(2):
            row["bases"][copy] = N if call["is_indel"] else listed_base(records.alleles, call, call["genotype"][copy])
        cluster, site = _cluster_with_indel(records, shown.clusters, call), _site_of(records.alleles, call)
        starts, at = (shown.clusters.starts, cluster) if cluster >= 0 else (shown.observations.starts, site)
        row["votes"] = starts[at + 1] - starts[at]
    return count


@shared
def _site_of(alleles: Alleles, call: np.void) -> int:
    return wide(alleles.rows[call["first_allele"]]["site"])


@shared
def _cluster_with_indel(records: Records, clusters: Clusters, call: np.void) -> int:
    """The call's cluster if the sample has an indel in it, since then no column of the pileup is sure; or else -1."""
    index = wide(call["cluster"]) - 1
    for member in range(clusters.rows[index]["members"] if index >= 0 else 0):
        is_called = (records.pairs[index, 0] | records.pairs[index, 1]) >> member & 1
        if is_called and records.alleles.rows[clusters.rows[index]["rows"][member]]["kind"] == INDEL:
            return index
    return -1


@kernel
def _vote(
    records: Records, shown: Shown, scoring: Scoring, stray_weight: int, haplotypes: np.ndarray, out: Heterozygotes
) -> int:
    count = 0
    for row in out.rows:
        call, votes = records.calls[row["call"]], out.votes[count:]
        if _cluster_with_indel(records, shown.clusters, call) >= 0:
            row["votes"] = _vote_by_segments(records, shown.clusters, call, scoring, haplotypes, votes)
        else:
            row["votes"] = _vote_by_bases(shown, _site_of(records.alleles, call), row["bases"], stray_weight, votes)
        count += row["votes"]
    return count


@shared
def _cast(votes: np.ndarray, count: int, key: int, weight: int) -> int:
    votes[count]["key"], votes[count]["weight"] = key, max(min(weight, _MOST_WEIGHT), -_MOST_WEIGHT)
    return count + (abs(weight) >= _LEAST_WEIGHT)


@shared
def _vote_by_segments(
    records: Records, clusters: Clusters, call: np.void, scoring: Scoring, haplotypes: np.ndarray, votes: np.ndarray
) -> int:
    index, swap, count = call["cluster"] - 1, wide(call["is_swapped"]), 0
    cluster, pair = clusters.rows[index], records.pairs[index]
    one = haplotypes[0][: spell(cluster, records.alleles, pair[swap], scoring, haplotypes[0])]
    other = haplotypes[1][: spell(cluster, records.alleles, pair[1 - swap], scoring, haplotypes[1])]
    for segment in clusters.segments[clusters.starts[index] : clusters.starts[index + 1]]:
        lead = align(segment, clusters.bases, other, wide(cluster["pad"]), scoring).cost
        lead -= align(segment, clusters.bases, one, wide(cluster["pad"]), scoring).cost
        weight = min(abs(lead) // PHRED, unpack(segment["word"], layout.MAPQ))
        count = _cast(
            votes, count, fragment_key(segment["fragment"], segment["strand"]), weight if lead > 0 else -weight
        )
    return count


@shared
def _vote_by_bases(shown: Shown, index: int, bases: np.ndarray, stray_weight: int, votes: np.ndarray) -> int:
    count, starts = 0, shown.observations.starts
    for at in range(starts[index], starts[index + 1]):
        word = shown.observations.words[at]
        key = fragment_key(shown.fragment_ids[at], unpack(word, layout.STRAND))
        count = _cast(votes, count, key, _weigh(shown.sites[index], word, bases, stray_weight))
    return count


@shared
def _weigh(site: np.void, word: int, bases: np.ndarray, stray_weight: int) -> int:
    """Where a C that may convert and a T are the alleles, OT fragments have no vote, not even those that show the C.

    Those are the unconverted ones, so methylation would choose which fragments get a haplotype. Likewise for G, A
    and OB.
    """
    strand, base, weight = unpack(word, layout.STRAND), unpack(word, layout.BASE), trusted_quality(word)
    for side in range(2):
        cytosine, thymine = unconverted_base(side), converted_base(side)
        if cytosine not in (bases[0], bases[1]):
            continue
        may_convert = site["in_cpg"][side] or site["converts"][side] or is_cpg(side, neighbour_of(word, side))
        if thymine not in (bases[0], bases[1]):
            base = cytosine if base == thymine and side == strand and may_convert else base
        elif side == strand and may_convert:
            return 0
        elif base == thymine and (side == strand or may_convert):
            weight = min(weight, stray_weight)
    return weight if base == bases[0] else -weight if base == bases[1] else 0
