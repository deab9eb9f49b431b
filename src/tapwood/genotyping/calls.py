"""Genotype each site of SNVs: the forests choose the alleles, and the likelihoods choose the genotype that holds them.

An allele has two indexes here. Its number is 0 for the reference, and counts its site's rows in the table of alleles
from 1. Its place is its index in the VCF record, where the called alleles come first.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence.alleles import MOST_ALLELES, PHRED, SNV_PRIOR, Alleles, genotype_index, snv_base
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import site_depth
from tapwood.evidence.linkage import clear_counts
from tapwood.genome.bases import DELETED
from tapwood.genotyping.likelihoods import GENOTYPES
from tapwood.genotyping.zygosity import homozygous_lead
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import touches

MAX_QUALITY = 99
"""The highest QUAL or GQ, in phreds."""
HALVED = 3
"""A fragment costs this many phreds more if only one of the two chromosomes can have given it."""
_TRUSTED = 25
"""Up to this many phreds, an allele's quality is the forest's probability alone."""
_HEADROOM = 8
"""That limit is lowered, if need be, to lie this many phreds below the highest quality that the forest can give."""
_RAMP = 1
"""Over this many phreds past the limit, the likelihoods take over from the forest."""
FILTERS = ("PASS", "LowML", "NotHaploid", "NoHaplotype", "Tangled", "Unspanned")
PASS, LOW_ML, NOT_HAPLOID, NO_HAPLOTYPE, TOO_TANGLED, UNSPANNED = range(len(FILTERS))
STAR = -1
"""This takes the place of an allele's number if the chromosome has a deletion over the site. It is VCF's `*` allele."""

CALL = np.dtype(
    [
        ("position", "i4"),
        ("first_allele", "i4"),  # the site's first row in the table of alleles
        ("depth", "i4"),
        ("quality", "f8"),  # QUAL, in phreds
        # The site's allele numbers in the VCF's order: the reference, the called alleles, STAR, then the rest.
        # The indels of one anchor count as one site here.
        ("alleles", "i2", (MOST_ALLELES,)),
        ("listed", "u1"),  # how many of those the VCF lists
        ("ml", "f8", (MOST_ALLELES,)),  # each allele's probability from its forest, by place
        ("support", "i4", (MOST_ALLELES,)),  # each allele's number of fragments, by place
        ("pl", "i4", (GENOTYPES,)),  # each genotype's cost, until `finish_likelihoods` turns those into PL
        ("fractions", "f4", (MOST_ALLELES,)),  # each allele's fraction, by place, if it is called `by_fraction`
        ("genotype", "u1", (2,)),  # the places of its two alleles; a haploid call has one place twice
        ("ploidy", "u1"),
        ("gq", "u1"),
        ("filter", "u1"),  # an index into FILTERS
        ("is_indel", "?"),
        ("by_fraction", "?"),  # whether `heteroplasmy` made it
        ("in_target", "?"),  # whether it lies in a target itself, and is not only the other base of a CpG
        ("reported", "?"),  # whether the VCF has a record for it, with an ALT
        ("is_swapped", "?"),  # whether the first of its cluster's haplotypes has the genotype's second allele
        ("is_flipped", "?"),  # whether haplotype 1 of its phase set has the genotype's second allele
        ("is_contradicted", "?"),  # whether its phase is a file's, and the reads contradict that
        ("cluster", "i4"),  # the cluster that gave its genotype, counted from 1, or 0 if none did
        ("phase_set", "i4"),  # 0 if it is not phased
    ],
    align=True,
)


class Scored(NamedTuple):
    """A window's candidate sites with their genotype costs, and their alleles with their probabilities."""

    sites: np.ndarray
    costs: np.ndarray
    alleles: Alleles
    probabilities: np.ndarray


class Rules(NamedTuple):
    """What decides a call besides the evidence."""

    ceilings: np.ndarray
    """The highest probability that each class's forest can give."""
    haploid: np.ndarray
    """The contig's haploid intervals, in shape (intervals, 2)."""
    ml: float
    """Alleles pass at this probability or more."""
    list_rejected: bool
    """Whether a call also lists the candidates that did not pass."""


def call_snvs(scored: Scored, rules: Rules) -> np.ndarray:
    """Return a `CALL` row for each site of SNVs, from its own column of the pileup."""
    calls = np.zeros(len(scored.sites) - np.count_nonzero(scored.alleles.rows["kind"] == INDEL), CALL)
    _call_sites(scored, rules, calls)
    return calls


def called_alleles(calls: np.ndarray) -> np.ndarray:
    """Return the row, in the table of alleles, of each ALT that the calls' genotypes hold, in the VCF's order."""
    # The called alleles come first, so a genotype's highest place is how many it holds.
    call, place = np.nonzero((np.arange(1, 3) <= calls["genotype"][:, 1:]) & (calls["alleles"][:, 1:3] != STAR))
    return calls["first_allele"][call] + calls["alleles"][call, place + 1] - 1


@shared
def listed_base(alleles: Alleles, call: np.void, place: int) -> int:
    """Return the base of the allele at a place in an SNV's call, or `DELETED` for `STAR`."""
    number = wide(call["alleles"][place])
    return DELETED if number == STAR else snv_base(alleles, call["first_allele"], number)


@shared
def longest_ref(call: np.void, alleles: Alleles) -> int:
    """Return the row of the listed ALT that replaces most reference bases, which are the record's REF.

    The result is -1 if no ALT can be written: the call lists none, or it is a tangled indel that is not left-aligned.
    """
    longest = -1
    if call["filter"] == TOO_TANGLED and alleles.rows[call["first_allele"]]["is_adrift"]:
        return longest
    for number in call["alleles"][1 : call["listed"]]:
        row = wide(call["first_allele"]) + number - 1
        if number != STAR and (longest < 0 or alleles.rows[row]["span"] > alleles.rows[longest]["span"]):
            longest = row
    return longest


@shared
def ploidy_at(haploid: np.ndarray, position: int) -> int:
    """Return 1 if a position lies in one of the `haploid` intervals, or else 2."""
    return 1 if touches(haploid, position, position) else 2


@shared
def as_quality(lead: int) -> int:
    """Return a genotype's quality in whole phreds, from how much less it costs than the next best."""
    return min(max(lead + PHRED // 2, 0) // PHRED, MAX_QUALITY)


@shared
def first_partner(allele: int, ploidy: int) -> int:
    """Return the lowest allele that can share a genotype with `allele`. A haploid's genotypes have one allele twice."""
    return 0 if ploidy == 2 else allele


@shared
def _phred(probability: float) -> float:
    return min(-10 * math.log10(max(probability, 1e-10)), MAX_QUALITY)


@kernel
def _call_sites(scored: Scored, rules: Rules, calls: np.ndarray) -> None:
    for index in range(len(calls)):
        call, site, costs = calls[index], scored.sites[index], scored.costs[index]
        call["position"], call["ploidy"] = site["position"], ploidy_at(rules.haploid, site["position"])
        call["first_allele"], call["depth"] = site["first_allele"], site_depth(site)
        passing = 0
        for number in range(1, site["alleles"] + 1):
            probability = scored.probabilities[site["first_allele"] + number - 1]
            passing += probability >= rules.ml
            rank(call, number, number, probability)
        for high in range(site["alleles"] + 1):
            for low in range(high + 1):
                numbers = wide(call["alleles"][low]), wide(call["alleles"][high])
                call["pl"][genotype_index(low, high)] = costs[genotype_index(*numbers)]
        passing = min(passing, wide(call["ploidy"]))
        call["quality"] = _quality(scored, rules, index, call, 1)
        quality = _quality(scored, rules, index, call, max(passing, 1))
        passing = _genotype(call, wide(site["alleles"]), passing, quality, _homozygous_lead(scored, site, call))
        call["listed"] = 1 + (site["alleles"] if rules.list_rejected else passing)
        finish_likelihoods(call)
        fill_support(call, site, scored.alleles)


@shared
def _quality(scored: Scored, rules: Rules, site: int, call: np.void, place: int) -> float:
    """Return the quality, in phreds, of the allele at a place in an SNV's call."""
    with_it = without = 1 << 62
    for high in range(scored.sites[site]["alleles"] + 1):
        for low in range(high + 1):
            if place in (low, high):
                with_it = min(with_it, _cost(call, low, high))
            else:
                without = min(without, _cost(call, low, high))
    ceiling = rules.ceilings[scored.alleles.rows[call["first_allele"] + call["alleles"][place] - 1]["kind"]]
    return sureness(without - with_it, SNV_PRIOR, call["ml"][place], ceiling)


@shared
def sureness(margin: int, prior: int, probability: float, ceiling: float) -> float:
    """Return, in phreds, how sure it is that an allele is real.

    This is the forest's `probability` as a phred. But a forest cannot be surer than its calibration had rows to show,
    which is its `ceiling`. Where it is nearly that sure, the result rises to the likelihood `margin` less the `prior`,
    if that is higher. Those two are in hundredths of a phred.
    """
    by_likelihood, by_forest = min((margin - prior) / PHRED, MAX_QUALITY), _phred(1 - probability)
    share = min(max((by_forest - min(_TRUSTED, _phred(1 - ceiling) - _HEADROOM)) / _RAMP, 0), 1)
    return float(by_forest + share * max(by_likelihood - by_forest, 0))


@shared
def rank(call: np.void, place: int, number: int, score: float) -> None:
    """Insert allele `number` among a call's ALTs, which are kept in descending order of their scores in `ml`.

    `place` is the first free place. If the call is full, the allele that scores least is dropped.
    """
    while place > 1 and (place > MOST_ALLELES or call["ml"][place - 1] < score):
        if place < MOST_ALLELES:
            call["alleles"][place], call["ml"][place] = call["alleles"][place - 1], call["ml"][place - 1]
        place -= 1
    if place < MOST_ALLELES:
        call["alleles"][place], call["ml"][place] = number, score


@shared
def _cost(call: np.void, one: int, other: int) -> int:
    return wide(call["pl"][genotype_index(one, other)])


@shared
def _homozygous_lead(scored: Scored, site: np.void, call: np.void) -> int:
    """Return how much likelier two copies of an SNV call's first ALT are than one."""
    allele = scored.alleles.rows[call["first_allele"] + call["alleles"][1] - 1]
    ref, alt = wide(site["ref"]), wide(scored.alleles.bases[allele["alt"]])
    refs, alts = clear_counts(site, ref, alt)
    return homozygous_lead(allele, _cost(call, 0, 1) - _cost(call, 1, 1), refs, alts)


@shared
def _genotype(call: np.void, alts: int, passing: int, quality: float, lead: int) -> int:
    """Set the genotype, its quality and the filter, and return how many alternative alleles the genotype holds.

    The site has `alts` candidates, of which the first `passing` pass. `quality` is that of the last that passes, in
    phreds. `lead` is how much likelier two copies of the first are than one.
    """
    if passing == 0:
        call["filter"], call["gq"] = LOW_ML, _reference_confidence(call, alts)
        return 0
    if passing == 2:
        call["genotype"][0], call["genotype"][1] = 1, 2
        lead = MAX_QUALITY * PHRED
    elif call["ploidy"] == 2:
        call["genotype"][0], call["genotype"][1] = lead > 0, 1
    else:
        lead = _cost(call, 0, 0) - _cost(call, 1, 1)
        if lead <= 0:  # The forests know only diploids, and took a minority of the reads for a heterozygote.
            call["filter"], call["gq"] = NOT_HAPLOID, _reference_confidence(call, alts)
            return 0
        call["genotype"][0] = call["genotype"][1] = 1
    call["filter"], call["gq"] = PASS, int(min(abs(lead) / PHRED, quality))
    return passing


@shared
def _reference_confidence(call: np.void, alts: int) -> int:
    """Return how many phreds likelier the reference alone is than any other genotype, whatever the forests said."""
    least = 1 << 62
    for high in range(1, alts + 1):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            least = min(least, _cost(call, low, high))
    return as_quality(least - _cost(call, 0, 0))


@shared
def finish_likelihoods(call: np.void) -> None:
    """Turn the costs of diploid genotypes in `pl` into the PL of the listed alleles, in place.

    PL is in whole phreds, with 0 for the best genotype. A haploid call keeps one value for each allele.
    """
    count, best = 0, 1 << 62
    for high in range(wide(call["listed"])):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            call["pl"][count] = _cost(call, low, high)
            best = min(best, call["pl"][count])
            count += 1
    for index in range(count):
        call["pl"][index] = (call["pl"][index] - best + PHRED // 2) // PHRED


@shared
def fill_support(call: np.void, site: np.void, alleles: Alleles) -> None:
    """Count the fragments for each listed allele of a site of SNVs."""
    listed = 0
    for allele in range(call["listed"]):
        listed |= 1 << listed_base(alleles, call, allele)
    for allele in range(call["listed"]):
        base = listed_base(alleles, call, allele)
        call["support"][allele] = site["deleted"] if base == DELETED else snv_support(site, base, listed)


@shared
def snv_support(site: np.void, base: int, listed: int) -> int:
    """Return how many fragments show the allele `base`. `listed` has a bit for each listed allele's base.

    A converted base counts for the allele that it came from, and for neither where two listed alleles could give it.
    """
    support = wide(0)
    for strand in range(2):
        support += site["counts"][strand, base]
        if base == unconverted_base(strand) and not listed >> converted_base(strand) & 1:
            support += site["converted"][strand]
        if base == converted_base(strand) and listed >> unconverted_base(strand) & 1:
            support -= site["converted"][strand]
    return support
