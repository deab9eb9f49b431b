"""Find which allele each fragment supports at each heterozygous call, by evidence that methylation cannot affect.

A fragment's evidence for one allele of a heterozygote is its *support*.
"""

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
from tapwood.evidence.haplotypes import HAPLOTYPE_BASE, Scoring, align, scoring_for, spell
from tapwood.evidence.layout import Observations, neighbour_of, unpack
from tapwood.genome.bases import N
from tapwood.genotyping.calls import PASS, listed_base
from tapwood.genotyping.likelihoods import trusted_quality
from tapwood.methylation.realigned_cpgs import LONGEST_HAPLOTYPE
from tapwood.methylation.reported import Records
from tapwood.phasing.known_phase import ANCHOR, NO_PHASE, KnownPhase, find_anchors
from tapwood.reads.molecules import molecule_key
from tapwood.runtime.jit import kernel, shared, wide

HETEROZYGOTE = np.dtype(
    [
        ("position", "i4"),
        ("call", "i4"),  # This is its row among the calls of the window's records.
        ("supports", "i4"),  # It has this many `SUPPORT` rows.
        ("bases", "u1", (2,)),  # These are an SNV's alleles in the genotype's order (a base or `DELETED`), or N.
        ("anchor", ANCHOR),  # This is what a phased VCF says of it.
        # The rest come from phasing.
        ("is_flipped", "?"),  # Haplotype 1 has the genotype's second allele.
        ("phase_set", "i4"),  # This is the 1-based position of its set's first variant, or 0 if it is unphased.
        ("set_end", "i4"),  # This is the 1-based position of its set's last variant.
        ("in_long_set", "?"),  # Its set is a phased VCF's.
        ("is_checked", "?"),  # The reads link it to the anchor before it.
        ("is_contradicted", "?"),  # They link it otherwise than the phased VCF does.
    ],
    align=True,
)
SUPPORT = np.dtype([("key", "i8"), ("weight", "i8")])
"""A row holds a fragment's `molecule_key` and its evidence in phreds, which is positive for the first allele."""

_LEAST_GQ = 10
"""A call is phased only if its genotype quality is at least this, or if a phased VCF has it too."""
_LEAST_WEIGHT = 10
"""A support of fewer phreds than this is dropped."""
_MOST_WEIGHT = 30
"""A support is capped at this many phreds."""


class Heterozygotes(NamedTuple):
    """This holds `HETEROZYGOTE` rows in order of position, and their `SUPPORT` rows.

    The supports of each heterozygote follow those of the one before it, and are in no particular order among
    themselves.
    """

    rows: np.ndarray
    supports: np.ndarray


class Shown(NamedTuple):
    """This holds a window's evidence with the id of the fragment behind each observation and each segment."""

    sites: np.ndarray
    observations: Observations
    fragment_ids: np.ndarray
    clusters: Clusters


class SupportFinder:
    """A finder holds what one library's chemistry implies for supports, and finds those of any window."""

    def __init__(self, chemistry: ChemistryTable) -> None:
        self._scoring = scoring_for(chemistry, blind=True)
        self._stray_weight = stray_quality(chemistry)

    def find(self, records: Records, shown: Shown, known: KnownPhase = NO_PHASE) -> Heterozygotes:
        """Return a window's confident heterozygous calls within the targets, with their supports."""
        rows, anchors = np.zeros(len(records.calls), HETEROZYGOTE), find_anchors(records.calls, records.alleles, known)
        rows = rows[: _list(records, shown, anchors, rows)]
        rows["anchor"] = anchors[rows["call"]]
        supports, haplotypes = (
            np.empty(rows["supports"].sum(), SUPPORT),
            np.empty((2, LONGEST_HAPLOTYPE), HAPLOTYPE_BASE),
        )
        count = _list_supports(
            records, shown, self._scoring, self._stray_weight, haplotypes, Heterozygotes(rows, supports)
        )
        return Heterozygotes(rows, supports[:count])


@kernel
def _list(records: Records, shown: Shown, anchors: np.ndarray, rows: np.ndarray) -> int:
    """Fill `rows` with the calls to phase, and return their number.

    Each row's `supports` is the most that it can get.
    """
    count = 0
    for index in range(len(records.calls)):
        call = records.calls[index]
        is_sure = call["filter"] == PASS and (call["gq"] >= _LEAST_GQ or anchors[index]["phase_set"] > 0)
        is_sure = is_sure and not call["by_fraction"] and not anchors[index]["is_barred"]
        if not (is_sure and call["in_target"] and call["genotype"][0] != call["genotype"][1]):
            continue
        row, count = rows[count], count + 1
        row["position"], row["call"] = call["position"], index
        for copy in range(2):
            row["bases"][copy] = N if call["is_indel"] else listed_base(records.alleles, call, call["genotype"][copy])
        cluster, site = _cluster_with_indel(records, shown.clusters, call), _site_of(records.alleles, call)
        starts, at = (shown.clusters.starts, cluster) if cluster >= 0 else (shown.observations.starts, site)
        row["supports"] = starts[at + 1] - starts[at]
    return count


@shared
def _site_of(alleles: Alleles, call: np.void) -> int:
    return wide(alleles.rows[call["first_allele"]]["site"])


@shared
def _cluster_with_indel(records: Records, clusters: Clusters, call: np.void) -> int:
    """Return the index of the call's cluster if the sample has an indel in it, or else -1.

    Beside such an indel no column of the pileup can be trusted, so supports come from realignment.
    """
    index = wide(call["cluster"]) - 1
    for member in range(clusters.rows[index]["members"] if index >= 0 else 0):
        is_called = (records.pairs[index, 0] | records.pairs[index, 1]) >> member & 1
        if is_called and records.alleles.rows[clusters.rows[index]["rows"][member]]["kind"] == INDEL:
            return index
    return -1


@kernel
def _list_supports(
    records: Records, shown: Shown, scoring: Scoring, stray_weight: int, haplotypes: np.ndarray, out: Heterozygotes
) -> int:
    """Fill in the supports of all the heterozygotes and each one's count of them, and return the total."""
    count = 0
    for row in out.rows:
        call, supports = records.calls[row["call"]], out.supports[count:]
        if _cluster_with_indel(records, shown.clusters, call) >= 0:
            row["supports"] = _supports_by_segments(records, shown.clusters, call, scoring, haplotypes, supports)
        else:
            row["supports"] = _supports_by_bases(
                shown, _site_of(records.alleles, call), row["bases"], stray_weight, supports
            )
        count += row["supports"]
    return count


@shared
def _add_support(supports: np.ndarray, count: int, key: int, weight: int) -> int:
    """Write a support at index `count`, and return the new count, which grows only if the support is strong enough."""
    supports[count]["key"], supports[count]["weight"] = key, max(min(weight, _MOST_WEIGHT), -_MOST_WEIGHT)
    return count + (abs(weight) >= _LEAST_WEIGHT)


@shared
def _supports_by_segments(
    records: Records, clusters: Clusters, call: np.void, scoring: Scoring, haplotypes: np.ndarray, supports: np.ndarray
) -> int:
    """Write a call's supports by aligning each segment to both called haplotypes, and return their number.

    A support is the difference between the two alignments' costs in phreds, capped at the mapping quality.
    """
    index, swap, count = call["cluster"] - 1, wide(call["is_swapped"]), 0
    cluster, pair = clusters.rows[index], records.pairs[index]
    one = haplotypes[0][: spell(cluster, records.alleles, pair[swap], scoring, haplotypes[0])]
    other = haplotypes[1][: spell(cluster, records.alleles, pair[1 - swap], scoring, haplotypes[1])]
    for segment in clusters.segments[clusters.starts[index] : clusters.starts[index + 1]]:
        lead = align(segment, clusters.bases, other, wide(cluster["pad"]), scoring).cost
        lead -= align(segment, clusters.bases, one, wide(cluster["pad"]), scoring).cost
        weight = min(abs(lead) // PHRED, unpack(segment["word"], layout.MAPQ))
        count = _add_support(supports, count, molecule_key(segment["fragment"]), weight if lead > 0 else -weight)
    return count


@shared
def _supports_by_bases(shown: Shown, index: int, bases: np.ndarray, stray_weight: int, supports: np.ndarray) -> int:
    """Write an SNV's supports from the observations at its site, and return their number."""
    count, starts = 0, shown.observations.starts
    for at in range(starts[index], starts[index + 1]):
        word = shown.observations.words[at]
        key = molecule_key(shown.fragment_ids[at])
        count = _add_support(supports, count, key, _weigh(shown.sites[index], word, bases, stray_weight))
    return count


@shared
def _weigh(site: np.void, word: int, bases: np.ndarray, stray_weight: int) -> int:
    """Return one observation's support in phreds: positive for `bases[0]`, negative for `bases[1]`, or 0 for neither.

    Where the alleles are a T and a C that may convert, OT fragments give no support, not even those that show the C.
    Those are the unconverted ones, so methylation would choose which fragments get a haplotype. The same holds for A, G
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
