"""Call the mitochondrial genome by allele fraction.

A cell has hundreds of copies of it, so an allele may have any fraction. The forests know only diploids and play no
part. Each candidate instead gets a *curve*: its cost at each of `FRACTIONS`, from the likelihoods of `likelihoods` for
an SNV, and from the realigned fragments for an indel. A mitochondrial genome has few candidates, so this is Python.
"""

import itertools
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.evidence import layout
from tapwood.evidence.alleles import MOST_ALLELES, PHRED, REALIGNED, SNV_PRIOR, genotype_index, snv_base
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import ALT, AMBIGUOUS, REF, Observations, site_depth, unpack
from tapwood.genome.bases import transition
from tapwood.genotyping.calls import CALL, LOW_ML, MAX_QUALITY, PASS, TOO_TANGLED, Rules, Scored, fill_support
from tapwood.genotyping.haplotype_pairs import Genotypes
from tapwood.genotyping.likelihoods import Tables, mixture_index, weigh_sites
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.backend import CPU

_NOISE = 0.002
"""Errors that base qualities do not foresee may give an absent allele up to this fraction."""
_LEAST_FRACTION = 0.015
"""The lowest estimate that is called. It lies under 2%, so that chance seldom hides an allele of that fraction."""
_LOWER_HALF = np.array([0, _NOISE, 0.005, 0.01, _LEAST_FRACTION, *np.arange(2, 50) / 100])
FRACTIONS = np.concatenate([_LOWER_HALF, [0.5], 1 - _LOWER_HALF[::-1]])
"""The grid of allele fractions."""
RAREST = 80
"""A candidate needs one in this many of the fragments that could show it."""
_STUTTER_SPREAD = 3
"""One repeat may slip this many times as often as the library's repeats of its kind."""
_FEWEST_EXPECTED = 5
"""An SNV's read directions are judged if this many of its fragments are expected in each."""
_ONE_SIDED = 4
"""It is taken for an error of the sequencer if one direction has this many times fewer than expected."""
_NEEDS_BOTH = 0.1
"""Under this fraction, reads of both directions must show an SNV, however few are expected."""
_SURELY_REAL = 0.25
"""From this fraction on, its directions are not judged."""

_BESIDE_INDEL = 10
"""Reads that end within this many bases of an indel's repeat may be aligned without its gap, and show false SNVs."""
_MISALIGNED = 0.25
"""Up to this share of an indel's fragments may be such reads."""


class _Fit(NamedTuple):
    """What one allele's curve says. Costs are in the units of `PHRED`."""

    fraction: float
    margin: int
    """How much likelier it is to be present than absent, after its prior."""
    rest_margin: int
    """The same for there being any other allele."""
    costs: tuple[int, int, int]
    """The costs of its being absent, heteroplasmic and homoplasmic."""


def call_by_fraction(
    scored: Scored, observations: Observations, tables: Tables, rules: Rules, diploid: Genotypes
) -> Genotypes:
    """Return the `diploid` genotypes with each call made again by fraction. `tables` must be for `FRACTIONS`."""
    rows = scored.alleles.rows
    realigned = np.flatnonzero((rows["kind"] == INDEL) & (rows["state"] == REALIGNED)).tolist()
    anchors = [list(some) for _, some in itertools.groupby(realigned, lambda row: rows["position"][row])]
    indels = np.zeros(len(anchors), CALL)
    for call, some in zip(indels, anchors, strict=True):
        _call_indels(call, scored, some, rules)
    snvs = np.zeros(len(diploid.snvs), CALL)
    for index, call in enumerate(snvs):
        site, words = scored.sites[index], observations.words[slice(*observations.starts[index : index + 2])]
        fits = _fit_snvs(scored, index, words, tables, _misaligned_share(indels, rows, int(site["position"])))
        _fill(call, site, int(site["first_allele"]), fits, rules)
        fill_support(call, site, scored.alleles)
    tangled = chosen(diploid.indels, diploid.indels["filter"] == TOO_TANGLED)
    return diploid._replace(snvs=snvs, indels=joined([indels, tangled]))


def _fit(curve: np.ndarray, prior: int) -> _Fit:
    def margin(costs: np.ndarray) -> int:
        if FRACTIONS[costs.argmin()] < _LEAST_FRACTION:
            return int(costs.min() - costs[FRACTIONS >= _LEAST_FRACTION].min()) - prior
        return int(costs[FRACTIONS <= _NOISE].min() - costs.min()) - prior

    is_absent = FRACTIONS <= _NOISE
    is_mixed = (FRACTIONS >= _LEAST_FRACTION) & (FRACTIONS[::-1] >= _LEAST_FRACTION)
    absent, mixed, alone = (int(curve[some].min()) for some in (is_absent, is_mixed, FRACTIONS[::-1] < _LEAST_FRACTION))
    return _Fit(float(FRACTIONS[curve.argmin()]), margin(curve), margin(curve[::-1]), (absent, mixed, alone))


def _misaligned_share(indels: np.ndarray, rows: np.ndarray, position: int) -> float:
    """Return the fraction up to which a called indel may give a false SNV at a position."""
    ends = indels["position"] + rows["repeat"][indels["first_allele"] + indels["alleles"][:, 1] - 1]
    is_near = (indels["position"] - _BESIDE_INDEL <= position) & (position <= ends + _BESIDE_INDEL)
    return _MISALIGNED * float(indels["fractions"][is_near & (indels["filter"] == PASS), 1].max(initial=0))


def _fit_snvs(scored: Scored, index: int, words: np.ndarray, tables: Tables, misaligned: float) -> dict[int, _Fit]:
    """Return the fit of each of a site's ALTs, by its number. Each is weighed against the commonest other allele.

    A mixture has only two alleles. So where a C and a T are both minor, either would take the other's OT fragments for
    its own, and they are weighed on OB alone. The same holds for G, A and OB.
    """
    site, last = scored.sites[index], len(FRACTIONS) - 1
    bases = [snv_base(scored.alleles, int(site["first_allele"]), number) for number in range(int(site["alleles"]) + 1)]

    def weigh(some: np.ndarray) -> np.ndarray:
        own = Observations(np.array([0, len(some)]), some)
        return weigh_sites(CPU, tables, scored.sites[index : index + 1], scored.alleles, own)[1][0].astype(np.int64)

    def fit_against(partner: int, number: int) -> _Fit:
        places = [mixture_index(partner, number, place, last) for place in range(last + 1)]
        return _fit(by_base.get(bases[number], costs)[places], SNV_PRIOR)

    costs, by_base = weigh(words), dict[int, np.ndarray]()
    major = min(range(len(bases)), key=lambda number: costs[mixture_index(number, number, 0, last)])
    for strand in (OT, OB):
        if (pair := {unconverted_base(strand), converted_base(strand)}) <= {*bases} - {bases[major]}:
            by_base |= dict.fromkeys(pair, weigh(words[unpack(words, layout.STRAND) != strand]))  # type: ignore[arg-type]
    fits = {number: fit_against(major, number) for number in range(len(bases)) if number != major}
    # Each minor allele's fraction is of itself and the major one. These ratios give its share of all.
    ratios = {number: fit.fraction / max(1 - fit.fraction, _NOISE) for number, fit in fits.items()}
    fits[major] = fit_against(max(ratios, key=ratios.__getitem__), major)
    total, found = 1 + sum(ratios.values()), {}
    for number in range(1, len(bases)):
        fit = fits[number]._replace(fraction=ratios.get(number, 1) / total)
        is_one_sided = fit.fraction < _SURELY_REAL and _is_one_sided(words, bases[0], bases[number])
        is_doubted = is_one_sided or fit.fraction < misaligned
        found[number] = fit._replace(margin=min(fit.margin, -PHRED)) if is_doubted else fit
    return found


def _is_one_sided(words: np.ndarray, ref: int, alt: int) -> bool:
    """Return whether reads of one direction lack an ALT, among the fragments in which conversion cannot mimic it."""
    if alt == transition(ref):
        words = words[unpack(words, layout.STRAND) != side_of(alt)]  # type: ignore[arg-type]
    directions = unpack(words, layout.IS_REVERSE)  # type: ignore[arg-type]
    shown = np.bincount(directions, unpack(words, layout.BASE) == alt, 2)  # type: ignore[arg-type]
    expected = shown.sum() * np.bincount(directions, minlength=2) / max(len(words), 1)
    if shown.sum() < _NEEDS_BOTH * len(words) and not shown.all():
        return True
    return bool(((expected >= _FEWEST_EXPECTED) & (_ONE_SIDED * shown < expected)).any())


def _call_indels(call: np.void, scored: Scored, rows: list[int], rules: Rules) -> None:
    """Fill the call of the indels in some rows of the table of alleles, which share an anchor."""
    alleles, fits, groups = scored.alleles.rows, {}, {}
    for row in rows:
        number = row - rows[0] + 1
        counts = groups[number] = scored.sites[alleles[row]["site"]]["counts"].sum(axis=0)
        alts, others = counts[ALT], counts.sum() - counts[AMBIGUOUS] - counts[ALT]
        stutter = min(_STUTTER_SPREAD * 10 ** (-int(alleles[row]["slip"]) / 10) + _NOISE, 0.25)
        chances = np.clip(FRACTIONS, stutter, 1 - stutter)
        curve = np.rint(-10 * PHRED * (alts * np.log10(chances) + others * np.log10(1 - chances))).astype(np.int64)
        fit = _fit(curve, max(int(alleles[row]["prior"]), SNV_PRIOR))
        fits[number] = fit._replace(fraction=alts / max(alts + others, 1))
    call["is_indel"] = True
    _fill(call, scored.sites[alleles[rows[0]]["site"]], rows[0], fits, rules)
    call["support"][0] = groups[call["alleles"][1]][REF]
    call["support"][1 : call["listed"]] = [groups[number][ALT] for number in call["alleles"][1 : call["listed"]]]


def _fill(call: np.void, site: np.void, first_allele: int, fits: dict[int, _Fit], rules: Rules) -> None:
    """Fill a call, but for its support, from the fits of its ALTs by their numbers.

    The genotype holds the two commonest alleles that are present, or the only one twice.
    """

    def probability(number: int) -> float:
        return float(1 / (1 + 10 ** np.clip(-fits[number].margin / PHRED / 10, -30, 30)))

    ranked = sorted(fits, key=lambda number: (probability(number) < rules.ml, -fits[number].fraction))
    ranked = ranked[: MOST_ALLELES - 1]
    passing, places = [fits[number] for number in ranked if probability(number) >= rules.ml], slice(1, len(ranked) + 1)
    call["position"], call["first_allele"], call["depth"] = site["position"], first_allele, site_depth(site)
    call["ploidy"], call["by_fraction"], call["filter"] = 2, True, PASS if passing else LOW_ML
    call["alleles"][places], call["ml"][places] = ranked, list(map(probability, ranked))
    call["fractions"][places] = [fits[number].fraction for number in ranked]
    call["fractions"][0] = max(1 - call["fractions"].sum(), 0)
    call["listed"] = 1 + len(ranked if rules.list_rejected else passing)
    best = fits[ranked[0]]
    call["quality"] = np.clip(best.margin / PHRED, 0, MAX_QUALITY)
    if len(passing) > 1 and passing[1].fraction > call["fractions"][0]:
        call["genotype"], lead = (1, 2), passing[1].margin
    elif passing:
        call["genotype"], lead = (best.rest_margin <= 0, 1), min(best.margin, abs(best.rest_margin))
    else:
        lead = -max(fit.margin for fit in fits.values())
    call["gq"] = np.clip(lead // PHRED, 0, MAX_QUALITY)
    listed = [fits[number] for number in ranked[: call["listed"] - 1]]
    for low, high in itertools.combinations_with_replacement(range(call["listed"]), 2):
        each = [fit.costs[(low, high).count(place)] - min(fit.costs) for place, fit in enumerate(listed, 1)]
        call["pl"][genotype_index(low, high)] = (max(each, default=0) + PHRED // 2) // PHRED
    used = call["pl"][: genotype_index(len(listed), len(listed)) + 1]
    used -= used.min()
