"""Keep the tumour's alleles that may be real, with what the tumour and its normal show of each."""

import itertools
from typing import NamedTuple

import numpy as np

from tapwood.evidence.alleles import PHRED, TANGLED, Alleles, genotype_index
from tapwood.evidence.classes import INDEL
from tapwood.evidence.given import GIVEN_ALLELE, GivenAlleles
from tapwood.evidence.keys import key_of_row
from tapwood.evidence.layout import ALT, FLANK, OTHER, REF, site_depth
from tapwood.evidence.linkage import clear_counts
from tapwood.genome.window import Window
from tapwood.genotyping.given import ANOTHER, GIVEN, REFERENCE
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, wide

CANDIDATE = np.dtype(
    [
        ("key", "i8"),
        ("probability", "f4"),  # its forest's, in a tumour with the `STANDARD_BURDEN`
        ("error", "f4"),  # the share of fragments that show it in a sample without it
        # The next three have an entry for the tumour, and one for the normal. A strand on which conversion may turn one
        # allele into the other counts only in `depths`.
        ("refs", "i4", (2,)),
        ("alts", "i4", (2,)),
        ("depths", "i4", (2,)),
        ("germline", "i2", (2,)),  # by how many phreds one and two copies fit the normal better than none
        ("flanks", "u1", (2,)),  # the reference's bases before and after it
        ("is_indel", "?"),
    ],
    align=True,
)
"""One of the tumour's alleles."""
TUMOUR, NORMAL = range(2)

LEAST_PROBABILITY = 0.01
"""An allele with a lower probability from its forest could not pass in any tumour."""
_GERMLINE_SHARE = 0.25
"""An SNV with this share of the fragments is kept all the same, since the germline's give the allele balance."""
_ERROR = 0.002
"""The share of fragments that show a given wrong allele, besides those that slipped."""
_MOST_ERROR = 0.25
"""The most that stutter is taken to raise that to."""
_MOST_PHREDS = 999
_GENOTYPES = list(itertools.combinations_with_replacement((REFERENCE, GIVEN, ANOTHER), 2))


class Candidates(NamedTuple):
    """One contig's alleles in the order of their keys, and a `CANDIDATE` row for each."""

    alleles: GivenAlleles
    rows: np.ndarray

    @classmethod
    def join(cls, parts: list["Candidates"]) -> "Candidates":
        return cls(GivenAlleles.join([part.alleles for part in parts]), joined([part.rows for part in parts]))


def list_candidates(window: Window, sites: np.ndarray, alleles: Alleles, probabilities: np.ndarray) -> Candidates:
    """Return those of a window's alleles that may be somatic or germline, with nothing yet from the normal."""
    rows, is_kept = np.zeros(len(alleles.rows), CANDIDATE), np.zeros(len(alleles.rows), np.bool_)
    _describe(sites, alleles, probabilities, rows, is_kept)
    kept = np.flatnonzero(is_kept)
    positions = alleles.rows["position"][kept]
    kept = kept[window.owns(positions) & window.reaches(positions)]
    kept = kept[np.unique(rows["key"][kept], return_index=True)[1]]
    own, given = alleles.rows.take(kept), np.zeros(len(kept), GIVEN_ALLELE)
    for name in ("position", "span", "length"):
        given[name] = own[name]
    starts, sizes = (
        np.column_stack([own[one], own[other]]).ravel() for one, other in (("ref", "alt"), ("span", "length"))
    )
    firsts = np.cumsum(sizes) - sizes
    given["first"] = firsts[::2]
    bases = alleles.bases[np.repeat(starts - firsts, sizes) + np.arange(sizes.sum())]
    return Candidates(GivenAlleles(given, bases), rows.take(kept))


def add_normal(rows: np.ndarray, calls: np.ndarray) -> None:
    """Fill some `CANDIDATE` rows from the normal's `GIVEN_CALL` at each."""
    rows["refs"][:, NORMAL], rows["alts"][:, NORMAL] = calls["clear"].sum(axis=1).T
    rows["depths"][:, NORMAL], costs = calls["depth"], calls["costs"]
    none, *some = (
        costs[:, [genotype_index(*pair) for pair in _GENOTYPES if pair.count(GIVEN) == copies]].min(axis=1)
        for copies in range(3)
    )
    rows["germline"] = np.clip((none - some).T // PHRED, -_MOST_PHREDS, _MOST_PHREDS)


def fractions_of(rows: np.ndarray) -> np.ndarray:
    """Return each allele's fraction in the tumour and in the normal, or 0 where no fragment tells."""
    return np.asarray(rows["alts"] / np.maximum(rows["refs"] + rows["alts"], 1))


@kernel
def _describe(
    sites: np.ndarray, alleles: Alleles, probabilities: np.ndarray, rows: np.ndarray, is_kept: np.ndarray
) -> None:
    for index in range(len(rows)):
        allele, row = alleles.rows[index], rows[index]
        site = sites[allele["site"]]
        refs, alts = _fragments(site, allele, alleles.bases)
        looks_germline = allele["kind"] != INDEL and alts > 2 and alts >= _GERMLINE_SHARE * (refs + alts)
        is_kept[index] = allele["state"] != TANGLED and (probabilities[index] >= LEAST_PROBABILITY or looks_germline)
        if is_kept[index]:
            row["key"], row["probability"] = key_of_row(alleles, index), probabilities[index]
            row["refs"][TUMOUR], row["alts"][TUMOUR], row["depths"][TUMOUR] = refs, alts, site_depth(site)
            row["flanks"][0], row["flanks"][1] = site["flank"][FLANK - 1], site["flank"][FLANK + 1]
            row["is_indel"] = allele["kind"] == INDEL
            row["error"] = min(_ERROR + row["is_indel"] * 10 ** (-wide(allele["slip"]) / 10) / 2, _MOST_ERROR)


@shared
def _fragments(site: np.void, allele: np.void, bases: np.ndarray) -> tuple[int, int]:
    """Return the fragments that are plainly without an allele, and those with it."""
    if allele["kind"] != INDEL:
        return clear_counts(site, wide(site["ref"]), wide(bases[allele["alt"]]))
    refs = alts = wide(0)
    for counts in site["counts"]:
        refs, alts = refs + counts[REF] + counts[OTHER], alts + counts[ALT]
    return refs, alts
