"""Weigh how many copies of each given allele a sample has, from its likelihoods and its own calls together.

This is what a cohort or a family takes from each sample. The likelihoods alone would take a paralog's reads for a
heterozygote's. The forests know better, but their probabilities include a prior against any variant, which does not
suit an allele that other samples have. So that prior, `OWN_PRIOR`, is taken out again here, and the cohort puts in its
own.
"""

import math

import numpy as np

from tapwood.evidence.alleles import MOST_ALLELES, PHRED, REALIGNED, Alleles, genotype_index
from tapwood.evidence.given import GivenAlleles
from tapwood.evidence.keys import key_of_row, keys_of
from tapwood.genotyping.calls import PASS, STAR, TOO_TANGLED, UNSPANNED, first_partner
from tapwood.genotyping.given import ANOTHER, GIVEN, REFERENCE
from tapwood.genotyping.haplotype_pairs import Genotypes
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

COPIES = np.dtype(
    [
        ("refs", "i4"),  # the fragments for the reference
        ("alts", "i4"),  # those for the allele
        ("depth", "i4"),
        ("phase_set", "i4"),  # the set in which the sample's own reads phase it, or 0; only a family needs it
        ("pl", "i2", (3,)),  # the likelihoods of 0, 1 and 2 copies, in phreds; a haploid's one copy counts as 2
        ("costs", "i2", (3,)),  # the same, as far as the forests trust them
        ("ml", "i2"),  # the forest's probability, in units of 1 / `WHOLE`, or -1 if it was no candidate
        ("fraction", "i2"),  # its fraction, in the same units, or -1 if the contig is not called by fraction
        ("ploidy", "u1"),
        ("haplotype", "u1"),  # its haplotype in that set, as 0 or 1
        ("deleted", "u1"),  # the chromosomes that have a called deletion over its position
        ("is_known", "?"),  # whether any fragment tells
    ]
)
"""What one sample's reads say of one allele."""
WHOLE = 10_000
"""The units of a probability or a fraction in a `COPIES` row."""
OWN_PRIOR = 20
"""The prior odds against an allele, in phreds, at which a sample's `costs` give its own call."""
WORST = 9_999
"""The highest cost, in phreds."""

_UNPROPOSED = OWN_PRIOR - 3
"""The most evidence, in phreds, for an allele that no forest has judged. Alone, that is too little for a call."""
_BY_LIKELIHOOD = 20
"""From this quality on, a call's QUAL may say more than its forest's probability."""
_LONGEST_DELETION = 1_000
"""Deletions over a position are sought up to this many bases before it."""


def unobserved_copies(ploidies: np.ndarray) -> np.ndarray:
    """Return a `COPIES` row with no evidence for each of some ploidies."""
    rows = np.zeros(len(ploidies), COPIES)
    rows["ploidy"], rows["ml"], rows["fraction"] = ploidies, -1, -1
    return rows


def weigh_copies(
    given: GivenAlleles, given_calls: np.ndarray, genotypes: Genotypes, ml: float, by_fraction: bool
) -> np.ndarray:
    """Return a `COPIES` row for each allele, from its `GIVEN_CALL` and the sample's genotypes, which pass at `ml`."""
    rows = unobserved_copies(given_calls["ploidy"])
    indels = genotypes.indels.take(np.argsort(genotypes.indels["position"], kind="stable"))
    _weigh(given, keys_of(given), given_calls, genotypes._replace(indels=indels), _log_odds(ml), rows)
    if by_fraction:
        shown = WHOLE * rows["alts"].astype(np.int64) // np.maximum(rows["refs"] + rows["alts"], 1)
        rows["fraction"] = np.where(rows["fraction"] < 0, shown, rows["fraction"])
    return rows


@shared
def _log_odds(probability: float) -> float:
    return 10 * math.log10(max(probability, 1e-10) / max(1 - probability, 1e-10))


@kernel
def _weigh(
    given: GivenAlleles,
    keys: np.ndarray,
    given_calls: np.ndarray,
    genotypes: Genotypes,
    threshold: float,
    rows: np.ndarray,
) -> None:
    alleles = genotypes.alleles
    for index in range(len(rows)):
        row, position = rows[index], wide(given.rows[index]["position"])
        _take_likelihoods(given_calls[index], row)
        calls = genotypes.snvs if given.rows[index]["span"] == given.rows[index]["length"] else genotypes.indels
        most, is_called, is_guessed = wide(_UNPROPOSED), False, False
        for call in calls[count_below(calls["position"], position) : count_below(calls["position"], position + 1)]:
            is_guessed |= call["filter"] == UNSPANNED or (call["filter"] == TOO_TANGLED and call["listed"] > 1)
            place = _place_of(call, alleles, keys[index])
            if place == 0 or call["filter"] == TOO_TANGLED:
                continue
            row["ml"], odds = round(WHOLE * call["ml"][place]), _log_odds(call["ml"][place])
            row["fraction"] = round(WHOLE * call["fractions"][place]) if call["by_fraction"] else -1
            is_called = call["filter"] == PASS and place < call["listed"] and _holds(call, place)
            if is_called:
                _take_call(call, place, odds, threshold, row)
            else:
                allele = alleles.rows[call["first_allele"] + call["alleles"][place] - 1]
                most = OWN_PRIOR + min(math.floor(odds - threshold), -1)
                most = min(most, wide(allele["margin"]) // PHRED) if allele["state"] == REALIGNED else most
        if not is_called:
            _limit_evidence(row, most)
        row["is_known"] = is_called or (row["is_known"] and not is_guessed)
        row["deleted"] = min(_deleted_copies(genotypes.indels, alleles, position), row["ploidy"] - is_called)


@shared
def _holds(call: np.void, place: int) -> bool:
    """Return whether a passing call has a listed ALT. One that is made by fraction may have more than its genotype."""
    if call["by_fraction"]:
        return bool(call["ml"][place] >= 0.5)
    return bool(call["genotype"][0] == place or call["genotype"][1] == place)


@shared
def _place_of(call: np.void, alleles: Alleles, key: int) -> int:
    """Return the place of the allele with a key among a call's candidates, listed or not, or 0 if it is none."""
    for place in range(1, MOST_ALLELES):
        if call["alleles"][place] > 0 and key_of_row(alleles, call["first_allele"] + call["alleles"][place] - 1) == key:
            return place
    return 0


@shared
def _take_likelihoods(call: np.void, row: np.void) -> None:
    """Fill a row from a `GIVEN_CALL`. The cost of so many copies is that of the best genotype which has them."""
    row["refs"], row["alts"], row["depth"] = call["support"][REFERENCE], call["support"][GIVEN], call["depth"]
    row["is_known"] = call["support"][REFERENCE] + call["support"][GIVEN] + call["support"][ANOTHER] > 0
    row["pl"][0] = row["pl"][1] = row["pl"][2] = WORST * row["is_known"]
    for high in range(ANOTHER + 1):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            cost, copies = call["costs"][genotype_index(low, high)], wide(low == GIVEN) + (high == GIVEN)
            row["pl"][copies] = min(row["pl"][copies], (cost + PHRED // 2) // PHRED)


@shared
def _take_call(call: np.void, place: int, odds: float, threshold: float, row: np.void) -> None:
    """Fill a row from the sample's own call of the allele, which knows more than the likelihoods of that one allele."""
    row["refs"], row["alts"], row["depth"] = call["support"][0], call["support"][place], call["depth"]
    pl, costs, genotype = row["pl"], row["costs"], 0
    pl[0] = pl[1] = pl[2] = WORST
    for high in range(wide(call["listed"])):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            copies = wide(low == place) + (high == place)
            pl[copies], genotype = min(pl[copies], call["pl"][genotype]), genotype + 1
    own = 2 if call["genotype"][0] == place and call["genotype"][1] == place else 1
    quality = call["quality"] if place == 1 else float(call["gq"])
    odds = max(odds, quality) if quality > _BY_LIKELIHOOD else odds
    costs[0], costs[own] = OWN_PRIOR + max(math.ceil(odds - threshold), 1), 0
    # A GQ under the allele's quality is the doubt about its zygosity.
    lead = wide(call["gq"]) if call["gq"] < int(quality) else max(wide(call["gq"]), wide(pl[3 - own]) - pl[own])
    costs[3 - own] = max(lead, 1) if call["ploidy"] == 2 else WORST


@shared
def _limit_evidence(row: np.void, most: int) -> None:
    """Set the costs to the likelihoods, but with at most `most` phreds for having the allele."""
    pl = row["pl"]
    excess = max(wide(pl[0]) - min(pl[1], pl[2]) - most, 0)
    least = min(wide(pl[0]), min(pl[1], pl[2]) + excess)
    for copies in range(3):
        row["costs"][copies] = min(pl[copies] + excess * (copies > 0) - least, WORST)


@shared
def _deleted_copies(indels: np.ndarray, alleles: Alleles, position: int) -> int:
    """Return how many chromosomes have a called deletion over a position. `indels` are calls, in order of position."""
    count, positions = 0, indels["position"]
    for call in indels[count_below(positions, position - _LONGEST_DELETION) : count_below(positions, position)]:
        for copy in range(wide(call["ploidy"]) if call["filter"] == PASS and not call["by_fraction"] else 0):
            number = call["alleles"][call["genotype"][copy]]
            if number != 0 and number != STAR:
                count += position < call["position"] + alleles.rows[call["first_allele"] + number - 1]["span"]
    return count
