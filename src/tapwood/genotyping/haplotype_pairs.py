"""Genotype the alleles of each cluster together: the forests choose the alleles, and the fragments two haplotypes.

As in Dindel (Albers et al. 2011), genotypes come from the likelihoods of pairs of candidate haplotypes. Every record of
a cluster takes its genotype from the same pair, so the records agree with each other. A haplotype, and any other set of
a cluster's members, is a bit mask.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.evidence.alleles import MOST_ALLELES, PHRED, TANGLED, Alleles, genotype_index
from tapwood.evidence.classes import INDEL
from tapwood.evidence.clusters import indels_of
from tapwood.evidence.layout import ALT, OTHER, REF, site_depth
from tapwood.evidence.realign import NEVER, pair_cost, slot_count
from tapwood.genotyping.calls import (
    CALL,
    LOW_ML,
    NO_HAPLOTYPE,
    NOT_HAPLOID,
    PASS,
    STAR,
    TOO_TANGLED,
    UNSPANNED,
    Rules,
    Scored,
    as_quality,
    fill_support,
    finish_likelihoods,
    first_partner,
    ploidy_at,
    rank,
    sureness,
)
from tapwood.genotyping.unspanned import Guesses, guesses_of
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

_IMPOSSIBLE = 999 * PHRED
"""A genotype that no pair of haplotypes has costs this much more than the worst genotype that some pair has."""
_UNEVEN = 13 * PHRED
"""Adjacent SNVs mostly arose as one mutation, so it costs this much to give them different numbers of copies."""
_CALLED = 4
"""This is added to a called allele's probability, to rank it before `*` and the alleles that are not called."""
_SPANNING = 2
"""This is the score that ranks `*` after the called alleles, and before the rest."""
_PLAIN_PROPOSALS = 3
"""An indel left out of its cluster is written without `--all` if at least this many fragments propose it."""
_PLAIN_SHARE = 0.2
"""The fragments that propose such an indel must also be at least this share of the depth."""
_STRETCH = 50
"""A tangled cluster gets a record in each stretch of this many bases that has one of its indels, since a window may not
see all of the cluster."""


class Genotypes(NamedTuple):
    """The calls at all of a window's sites, and the alleles that they refer to."""

    snvs: np.ndarray
    """A `CALL` for each site of SNVs, in order."""
    indels: np.ndarray
    """A `CALL` for each anchor of indels, in no order."""
    pairs: np.ndarray
    """For each cluster, the two haplotypes that it is called with, as bits for their members."""
    alleles: Alleles


def call_clusters(scored: Scored, clusters: np.ndarray, rules: Rules, snv_calls: np.ndarray) -> Genotypes:
    """Call the clusters' indels, and call their SNVs again, overwriting the pileup's rows in `snv_calls`."""
    calls, pairs = np.zeros(len(scored.sites) - len(snv_calls), CALL), np.zeros((len(clusters), 2), np.int64)
    count = _call_clusters(scored, clusters, rules, snv_calls, calls, pairs)
    return Genotypes(snv_calls, calls[:count], pairs, scored.alleles)


@kernel
def _call_clusters(
    scored: Scored, clusters: np.ndarray, rules: Rules, snv_calls: np.ndarray, calls: np.ndarray, pairs: np.ndarray
) -> int:
    """Fill `pairs`, and `calls` from the front with the calls of indels. Returns how many of those there are."""
    rows, count = scored.alleles.rows, 0
    for index in range(len(clusters)):
        cluster, pair, done = clusters[index], pairs[index], 0
        pair[0], pair[1] = _choose_pair(scored, cluster, rules)
        guesses = guesses_of(scored, cluster, pair)
        for member in range(cluster["members"]):
            if not done >> member & 1:
                allele, here = rows[cluster["rows"][member]], _members_at(scored, cluster, member)
                call = calls[count] if allele["kind"] == INDEL else snv_calls[allele["site"]]
                _call_site(scored, cluster, here, pair, guesses, rules, call)
                call["cluster"], done, count = index + 1, done | here, count + (allele["kind"] == INDEL)
        indels = rows[indels_of(cluster)]
        for number in range(len(indels)):
            if indels[number]["state"] == TANGLED:
                is_named = cluster["is_tangled"] and _leads_its_neighbours(indels, number)
                _call_tangled(indels[number], cluster["first_indel"] + number, is_named, rules, calls[count])
                count += 1
    return count


@shared
def _judged_cost(scored: Scored, cluster: np.void, rules: Rules, low: int, high: int, free: int) -> int:
    """Return the cost of a pair of slots, with its members' priors adjusted to agree with the forests.

    A passing allele's prior is lowered until the fragments' evidence, however slight, outweighs it. A rejected allele's
    is raised until the evidence does not, or an artefact could take one of the two chromosomes. The members in `free`
    pay no prior. The cost is `NEVER` if either slot is empty.
    """
    cost = pair_cost(cluster, scored.alleles, low, high, wide(-1))
    if cost == NEVER:
        return cost
    passing = _passing(scored, cluster, rules)
    members = (_charged(cluster, low, high, passing) | _charged(cluster, high, low, passing)) & ~free
    for member in range(cluster["members"]):
        row = cluster["rows"][member]
        margin, prior = wide(scored.alleles.rows[row]["margin"]), wide(scored.alleles.rows[row]["prior"])
        bent = max(min(prior, margin - 1), 0) if scored.probabilities[row] >= rules.ml else max(margin, 0) + prior
        cost += bent * (members >> member & 1)
    return cost + _UNEVEN * _has_uneven_neighbours(scored, cluster, low, high)


@shared
def _passing(scored: Scored, cluster: np.void, rules: Rules) -> int:
    passing = wide(0)
    for member in range(cluster["members"]):
        passing |= wide(scored.probabilities[cluster["rows"][member]] >= rules.ml) << member
    return passing


@shared
def _charged(cluster: np.void, slot: int, partner: int, passing: int) -> int:
    """Return the members of a haplotype that pay their priors.

    The rejected ones pay only if nothing else tells it from the reference or from its partner. Otherwise it stands for
    its passing members, and one rejected allele does not take a whole replacement with it.
    """
    members, others = wide(cluster["haplotypes"][slot]), wide(cluster["haplotypes"][partner])
    is_distinct = members & passing != 0 and (slot == partner or (members ^ others) & passing != 0)
    return members & passing if is_distinct else members


@shared
def _has_uneven_neighbours(scored: Scored, cluster: np.void, low: int, high: int) -> bool:
    """Return whether both haplotypes have an SNV, and just one of them has an SNV at an adjacent base."""
    one, other, found = cluster["haplotypes"][low], cluster["haplotypes"][high], False
    for twice in range(cluster["members"] if one & other and one ^ other else 0):
        for once in range(cluster["members"] if (one & other) >> twice & 1 else 0):
            first, second = scored.alleles.rows[cluster["rows"][twice]], scored.alleles.rows[cluster["rows"][once]]
            are_snvs = first["kind"] != INDEL and second["kind"] != INDEL
            found |= are_snvs and (one ^ other) >> once & 1 == 1 and abs(first["position"] - second["position"]) == 1
    return found


@shared
def _choose_pair(scored: Scored, cluster: np.void, rules: Rules) -> tuple[int, int]:
    """Return the two haplotypes of a cluster's best pair, without any members that the forests rejected."""
    ploidy = ploidy_at(rules.haploid, (cluster["start"] + cluster["end"]) // 2)
    passing = _passing(scored, cluster, rules)
    best, least = (wide(0), wide(0)), NEVER
    for high in range(slot_count(cluster)):
        for low in range(first_partner(high, ploidy), high + 1):
            cost = _judged_cost(scored, cluster, rules, low, high, wide(0))
            if cost < least:
                best, least = (cluster["haplotypes"][low] & passing, cluster["haplotypes"][high] & passing), cost
    return best


@shared
def _members_at(scored: Scored, cluster: np.void, member: int) -> int:
    """Return the members that share a record with one: the SNVs at its position, or the indels with its anchor."""
    allele, members = scored.alleles.rows[cluster["rows"][member]], 0
    for number in range(cluster["members"]):
        other = scored.alleles.rows[cluster["rows"][number]]
        is_alike = (other["kind"] == INDEL) == (allele["kind"] == INDEL)
        members |= wide(is_alike and other["position"] == allele["position"]) << number
    return members


@shared
def _call_site(
    scored: Scored, cluster: np.void, here: int, pair: np.ndarray, guesses: Guesses, rules: Rules, call: np.void
) -> None:
    """Fill the `CALL` of the members in `here`, which share a record, from the cluster's chosen pair of haplotypes."""
    rows, first_row = scored.alleles.rows, 1 << 30
    for member in range(cluster["members"]):
        if here >> member & 1:
            first_row = min(first_row, scored.sites[rows[cluster["rows"][member]]["site"]]["first_allele"])
    site = scored.sites[rows[first_row]["site"]]
    call["position"], call["first_allele"], call["depth"] = site["position"], first_row, site_depth(site)
    call["is_indel"], call["ploidy"] = rows[first_row]["kind"] == INDEL, ploidy_at(rules.haploid, site["position"])

    called, count, held = (pair[0] | pair[1]) & here, 0, 0
    deletions = _deletions_over(scored, cluster, wide(site["position"])) & (pair[0] | pair[1]) if called else 0
    for member in range(cluster["members"]):
        if here >> member & 1:
            row, is_called = cluster["rows"][member], called >> member & 1
            count, held = count + 1, held + is_called
            rank(call, count, row - first_row + 1, scored.probabilities[row] + _CALLED * is_called)
    if deletions:
        count += 1
        rank(call, count, STAR, _SPANNING)
    for place in range(1, min(count + 1, MOST_ALLELES)):
        call["ml"][place] = 0 if call["alleles"][place] == STAR else scored.probabilities[_row(call, place)]

    call["quality"] = _sureness(scored, rules, call, 1)
    call["listed"] = 1 + held + (deletions != 0)
    places = _place(cluster, call, pair[0], deletions), _place(cluster, call, pair[1], deletions)
    call["genotype"][0], call["genotype"][1] = min(places) if call["ploidy"] == 2 else max(places), max(places)
    call["is_swapped"] = places[0] > places[1]
    is_outrun = here & guesses.outrun != 0
    if is_outrun and not held:  # The likeliest candidate stands for the allele of unknown length.
        call["listed"], call["genotype"][0], call["genotype"][1] = 2, call["ploidy"] == 1, 1
    if held or is_outrun:  # Otherwise the reference alone is listed, and its PL is 0.
        _fill_costs(scored, cluster, rules, here, deletions, call)
    _judge(scored, rules, held, call)
    if is_outrun or called & guesses.members:
        call["filter"], call["gq"] = UNSPANNED, 0
    if rules.list_rejected:
        call["listed"] = min(1 + count, MOST_ALLELES)
        _fill_costs(scored, cluster, rules, here, deletions, call)
    finish_likelihoods(call)
    if call["is_indel"]:
        _fill_indel_support(scored, call)
    else:
        fill_support(call, site, scored.alleles)


@shared
def _row(call: np.void, place: int) -> int:
    """Return the row, in the table of alleles, of the ALT at a place in a call."""
    return wide(call["first_allele"]) + call["alleles"][place] - 1


@shared
def _sureness(scored: Scored, rules: Rules, call: np.void, place: int) -> float:
    allele = scored.alleles.rows[_row(call, place)]
    return sureness(allele["margin"], allele["prior"], call["ml"][place], rules.ceilings[allele["kind"]])


@shared
def _deletions_over(scored: Scored, cluster: np.void, position: int) -> int:
    """Return the members that delete the base at a position."""
    members = 0
    for member in range(cluster["members"]):
        allele = scored.alleles.rows[cluster["rows"][member]]
        members |= wide(allele["position"] < position < allele["position"] + allele["span"]) << member
    return members


@shared
def _place(cluster: np.void, call: np.void, haplotype: int, deletions: int) -> int:
    """Return the place of the listed ALT that a haplotype has, or 0 if it has none of them."""
    for place in range(1, call["listed"]):
        if call["alleles"][place] == STAR and haplotype & deletions:
            return place
        for member in range(cluster["members"]):
            if (
                haplotype >> member & 1
                and call["alleles"][place] != STAR
                and cluster["rows"][member] == _row(call, place)
            ):
                return place
    return 0


@shared
def _fill_costs(scored: Scored, cluster: np.void, rules: Rules, here: int, deletions: int, call: np.void) -> None:
    """Set each genotype's entry in `pl` to the cost of the best pair of haplotypes that has that genotype."""
    costs = call["pl"]
    for genotype in range(len(costs)):
        costs[genotype] = (1 << 31) - 1
    for high in range(slot_count(cluster)):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            one, other = wide(cluster["haplotypes"][low]), wide(cluster["haplotypes"][high])
            genotype = genotype_index(_place(cluster, call, one, deletions), _place(cluster, call, other, deletions))
            costs[genotype] = min(costs[genotype], _judged_cost(scored, cluster, rules, low, high, here))
    worst = 0
    for genotype in range(len(costs)):
        worst = max(worst, costs[genotype] if costs[genotype] < (1 << 31) - 1 else 0)
    for genotype in range(len(costs)):
        costs[genotype] = min(costs[genotype], worst + _IMPOSSIBLE)


@shared
def _judge(scored: Scored, rules: Rules, held: int, call: np.void) -> None:
    """Set the filter and the genotype's quality. `held` is how many ALTs the genotype holds, not counting `*`."""
    if held == 0:
        is_rejected = call["ml"][1] < rules.ml
        call["filter"] = LOW_ML if is_rejected else NOT_HAPLOID if call["ploidy"] == 1 else NO_HAPLOTYPE
        call["gq"] = as_quality(-scored.alleles.rows[_row(call, 1)]["margin"])
        return
    quality = _sureness(scored, rules, call, held)
    called = genotype_index(wide(call["genotype"][0]), wide(call["genotype"][1]))
    for high in range(1 if call["ploidy"] == 2 else 0, call["listed"]):
        for low in range(first_partner(high, call["ploidy"]), high + 1):
            if genotype_index(low, high) != called:
                quality = min(quality, max(call["pl"][genotype_index(low, high)] - call["pl"][called], 0) / PHRED)
    call["filter"], call["gq"] = PASS, int(quality)


@shared
def _fill_indel_support(scored: Scored, call: np.void) -> None:
    """Count the fragments for each listed allele of an indel's call.

    The reference and `*` take the REF and the OTHER fragments of the first ALT's site.
    """
    for place in range(call["listed"] if call["listed"] > 1 else 0):
        is_alt = place > 0 and call["alleles"][place] != STAR
        counts = scored.sites[scored.alleles.rows[_row(call, place if is_alt else 1)]["site"]]["counts"]
        group = ALT if is_alt else OTHER if place else REF
        call["support"][place] = counts[OT, group] + counts[OB, group]


@shared
def _leads_its_neighbours(indels: np.ndarray, number: int) -> bool:
    """Return whether an indel has the most proposals in its `_STRETCH`. The earliest wins a tie."""
    positions, proposals = indels["position"], indels["proposals"]
    start = positions[number] // _STRETCH * _STRETCH
    for other in range(count_below(positions, start), count_below(positions, start + _STRETCH)):
        if (proposals[other], number) > (proposals[number], other):
            return False
    return True


@shared
def _call_tangled(allele: np.void, row: int, is_named: bool, rules: Rules, call: np.void) -> None:
    """Fill the `CALL` of an indel that was not realigned, and so has no genotype.

    Its ALT is listed if `is_named`, which means that it stands for its tangled cluster, if many fragments propose it,
    or if rejected candidates are wanted.
    """
    call["position"], call["first_allele"], call["alleles"][1] = allele["position"], row, 1
    call["is_indel"], call["filter"], call["ploidy"] = True, TOO_TANGLED, ploidy_at(rules.haploid, allele["position"])
    call["depth"] = allele["depth"]
    is_plain = allele["proposals"] >= max(_PLAIN_PROPOSALS, _PLAIN_SHARE * allele["depth"])
    call["listed"] = 1 + (is_named or is_plain or rules.list_rejected)
