"""Build the sequence of a cluster's haplotype, and align a segment to it with costs that allow for conversion.

A haplotype already has the sample's own indels, so a read of it needs at most one gap, for stutter. A segment is
anchored at the cluster's ends, which tells that gap's size. An alignment is therefore two gapless runs and a place to
change from one to the other, and needs no dynamic-programming matrix.

Costs are in hundredths of a phred, and lower is better.
"""

from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry import emission
from tapwood.chemistry.contexts import context_at, side_of
from tapwood.chemistry.slippage import GAP, MOST_COPIES, MOST_PERIOD, slip_table, variant_table
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import PHRED, Alleles
from tapwood.evidence.classes import INDEL
from tapwood.evidence.layout import unpack
from tapwood.evidence.segments import BOTH, HALF_QUALITY, LEFT, SEGMENT_BASE
from tapwood.genome.bases import C, G, N
from tapwood.runtime.bits import lowest_one
from tapwood.runtime.jit import shared, unsigned, wide

HAPLOTYPE_BASE = np.dtype(
    [
        ("base", "u1"),
        ("kind", "u1"),  # its row among the emissions: the base, plus `_BASES` times a cytosine's context
        ("period", "u1"),  # the period of the most slippery repeat that holds it
        ("slip", "u1"),  # that repeat's rate of stutter, in phreds
        ("place", "i2"),  # its index in the cluster's `reference`; an inserted base has its anchor's
        ("is_inserted", "?"),
    ],
    align=True,
)

MIXTURE_STEP = PHRED // 10
"""The difference in cost between neighbouring entries of `Scoring.mixture`."""
MOST_EVIDENCE = GAP * PHRED
"""The most cost by which one fragment can favour one haplotype over another."""

_BASES = N + 1
"""The number of base codes, counting N."""
_CONTRACTION = 2 * PHRED
"""The cost, beyond the repeat's rate of stutter, of a slip that loses units."""
_EXPANSION = 4 * PHRED
"""The cost, beyond the repeat's rate of stutter, of a slip that gains units."""
_FURTHER_UNIT = 7 * PHRED
"""The cost of each unit of a slip after its first."""
_FURTHER_BASE = PHRED
"""The cost of each base after the first in a gap that is not a slip."""
_WRONG_ANCHOR = 10 * PHRED
"""The cost of ignoring one of a segment's two anchors, and aligning all of it from the other without a gap."""
_PAST_THE_END = 6 * PHRED
"""The cost of a read's base that lies beyond either end of the haplotype."""


class Scoring(NamedTuple):
    """The tables of costs with which one library's segments are aligned."""

    emissions: np.ndarray
    """The cost of a read's base, indexed by its strand, the haplotype base's `kind`, and the segment's byte."""
    slips: np.ndarray
    """The rate of stutter in phreds, by period and copies."""
    variants: np.ndarray
    """The rate of true indels in phreds, by period and copies."""
    mixture: np.ndarray
    """What a fragment that may come from either of two haplotypes costs beyond its cost on the better one. It is
    indexed by the difference between its two costs, in `MIXTURE_STEP`s."""


class Alignment(NamedTuple):
    """The cost of a segment on a haplotype, and where its gap lies.

    The segment's bases before `left_end` are placed by its left anchor, and those from `right_start` on by its right
    anchor. Any bases between the two are not aligned.
    """

    cost: int
    left_end: int
    right_start: int


class Replacement(NamedTuple):
    """An allele without its anchor base.

    The `length` bases from `first` in the table of alleles replace the reference from `start` up to `end`.
    """

    start: int
    end: int
    first: int
    length: int


def scoring_for(chemistry: ChemistryTable, blind: bool = False) -> Scoring:
    """Return a library's costs. If they are `blind`, none depends on whether a cytosine was converted."""
    codes: Any = np.arange(256)
    qualities: Any = 2 * unpack(codes, HALF_QUALITY)
    fits = emission.by_context(chemistry, qualities, blind)[:, unpack(codes, SEGMENT_BASE), codes]
    fits = np.insert(fits, N, 1 / 4, axis=-1).reshape(2, len(codes), -1)  # An N in a haplotype may be any base.
    emissions = _cost(fits.transpose(0, 2, 1)) * (qualities > 0)
    gaps = np.arange(0, MOST_EVIDENCE + 1, MIXTURE_STEP)
    mixture = _cost((1 + 10 ** (-gaps / (10 * PHRED))) / 2)
    return Scoring(emissions, slip_table(chemistry.slippage), variant_table(), mixture)


def _cost(probability: np.ndarray) -> np.ndarray:
    return np.rint(-10 * PHRED * np.log10(probability)).astype(np.int16, order="C")


@shared
def replacement_of(allele: np.void) -> Replacement:
    """Return an `ALLELE` row as a `Replacement`, dropping an indel's anchor base."""
    anchor, position = wide(allele["kind"] == INDEL), wide(allele["position"])
    return Replacement(position + anchor, position + allele["span"], allele["alt"] + anchor, allele["length"] - anchor)


@shared
def growth(cluster: np.void, alleles: Alleles, members: int) -> int:
    """Return how many bases longer than the reference the haplotype with the bit mask `members` is."""
    total = 0
    while members:
        allele, members = alleles.rows[cluster["rows"][lowest_one(members)]], members & members - 1
        total += allele["length"] - allele["span"]
    return total


@shared
def spell(cluster: np.void, alleles: Alleles, members: int, scoring: Scoring, out: np.ndarray) -> int:
    """Write the haplotype with the bit mask `members` to `out`, and return its length.

    `out` takes `HAPLOTYPE_BASE` rows. The haplotype includes the cluster's pad of reference bases on each side.
    """
    origin, length, place = cluster["start"] - cluster["pad"], 0, 0
    while True:
        member = _first_member(cluster, alleles, members)
        edit = replacement_of(alleles.rows[cluster["rows"][max(member, 0)]])
        while place < (edit.start if member >= 0 else cluster["end"] + cluster["pad"]) - origin:
            _put(out[length], wide(cluster["reference"][place]), place, False)
            length, place = length + 1, place + 1
        if member < 0:
            break
        is_inserted = edit.start == edit.end
        for i in range(edit.length):
            _put(out[length + i], wide(alleles.bases[edit.first + i]), place - is_inserted, is_inserted)
        length, place, members = length + edit.length, edit.end - origin, members ^ 1 << member
    _mark_cytosines(out[:length])
    _mark_repeats(out[:length], scoring.slips)
    return length


@shared
def _first_member(cluster: np.void, alleles: Alleles, members: int) -> int:
    """Return the leftmost of `members`, or -1 if there is none. An insertion precedes a change of the next base."""
    first, least = -1, 1 << 62
    while members:
        member, members = lowest_one(members), members & members - 1
        edit = replacement_of(alleles.rows[cluster["rows"][member]])
        if edit.start + edit.end < least:
            first, least = member, edit.start + edit.end
    return first


@shared
def _put(out: np.void, base: int, place: int, is_inserted: bool) -> None:
    out["base"], out["kind"], out["period"], out["slip"] = base, base, 1, GAP
    out["place"], out["is_inserted"] = place, is_inserted


@shared
def _mark_cytosines(haplotype: np.ndarray) -> None:
    """Add its context to the `kind` of each C and G of a haplotype."""
    bases = haplotype["base"]
    for at in range(len(bases)):
        if bases[at] == C or bases[at] == G:
            haplotype[at]["kind"] += _BASES * context_at(bases, at, side_of(wide(bases[at])))


@shared
def _mark_repeats(haplotype: np.ndarray, slips: np.ndarray) -> None:
    """Give each base of a haplotype the period and the stutter rate of the most slippery repeat that holds it."""
    bases = haplotype["base"]
    for period in range(1, MOST_PERIOD + 1):
        length = period  # the length of the repeat that ends before `at`
        for at in range(period, len(bases) + 1):
            goes_on = at < len(bases) and bases[unsigned(at)] == bases[unsigned(at - period)]
            if length * (not goes_on) >= 2 * period:
                slip = slips[period, min(length // period, MOST_COPIES)]
                for inside in haplotype[at - length : at]:
                    if slip < inside["slip"]:
                        inside["period"], inside["slip"] = period, slip
            length = length + 1 if goes_on else period


@shared
def _emission(haplotype: np.ndarray, at: int, code: int, emissions: np.ndarray) -> int:
    if not 0 <= at < len(haplotype):
        return _PAST_THE_END
    return wide(emissions[haplotype[unsigned(at)]["kind"], code])


@shared
def diagonals(segment: np.void, haplotype: np.ndarray, pad: int) -> tuple[int, int]:
    """Return where the segment's first base lies on the haplotype, by its left anchor and by its right anchor."""
    return pad, len(haplotype) - pad - wide(segment["length"])


@shared
def align(segment: np.void, bases: np.ndarray, haplotype: np.ndarray, pad: int, scoring: Scoring) -> Alignment:
    """Return the best alignment of a segment to a haplotype, with at most one gap.

    `bases` holds the bytes of all segments, and `pad` is the number of the haplotype's bases on each side of the
    cluster.
    """
    read, emissions = (
        bases[segment["first"] : segment["first"] + segment["length"]],
        scoring.emissions[segment["strand"]],
    )
    left, right = diagonals(segment, haplotype, pad)
    if segment["anchors"] == BOTH and left != right:
        return _align_with_gap(read, haplotype, left, right, emissions)
    if segment["anchors"] == BOTH:
        return Alignment(_cost_along(read, haplotype, left, emissions), len(read), len(read))
    if segment["anchors"] == LEFT:
        cost, aligned = _align_from_end(read, haplotype, left, 1, emissions)
        return Alignment(cost, aligned, len(read))
    cost, aligned = _align_from_end(read, haplotype, right, -1, emissions)
    return Alignment(cost, wide(0), len(read) - aligned)


@shared
def _cost_along(read: np.ndarray, haplotype: np.ndarray, diagonal: int, emissions: np.ndarray) -> int:
    """Return the cost of some bases without a gap, the first of which lies at `diagonal` on the haplotype."""
    first = min(max(-diagonal, 0), len(read))
    count = max(min(len(haplotype) - diagonal, len(read)) - first, 0)
    cost = _PAST_THE_END * (len(read) - count)
    for i in range(count):
        cost += emissions[haplotype[unsigned(diagonal + first + i)]["kind"], read[unsigned(first + i)]]
    return cost


@shared
def _align_from_end(
    read: np.ndarray, haplotype: np.ndarray, diagonal: int, onward: int, emissions: np.ndarray
) -> tuple[int, int]:
    """Align a segment from its first base (`onward` is 1) or its last (-1). Return the cost and the aligned bases.

    With one anchor the size of a gap is unknown, so whatever follows a gap is taken to fit.
    """
    start = 0 if onward > 0 else len(read) - 1
    inside = min(len(haplotype) - diagonal if onward > 0 else diagonal + len(read), len(read))
    cost, best, aligned = wide(0), wide(1 << 62), len(read)
    for done in range(inside):
        i = start + onward * done
        base = haplotype[unsigned(diagonal + i)]
        if cost + PHRED * base["slip"] + _EXPANSION < best:
            best, aligned = cost + PHRED * base["slip"] + _EXPANSION, done
        cost += emissions[base["kind"], read[unsigned(i)]]
        if cost > best:
            break
    cost += _PAST_THE_END * (len(read) - inside)
    return (cost, len(read)) if cost <= best else (best, aligned)


@shared
def is_gapless(found: Alignment, segment: np.void, haplotype: np.ndarray, pad: int) -> bool:
    """Return whether an alignment holds all of a segment's bases, on one diagonal."""
    if segment["anchors"] == BOTH:
        return bool(segment["length"] == len(haplotype) - 2 * pad)
    return bool(found.left_end == found.right_start)


@shared
def _align_with_gap(read: np.ndarray, haplotype: np.ndarray, left: int, right: int, emissions: np.ndarray) -> Alignment:
    """Return the best alignment of a segment whose two anchors put it on different diagonals, `left` and `right`.

    The gap is tried before each base, both as a slip and as an ordinary gap. A slip repeats or skips whole units of a
    repeat, so all of the read's bases are scored. Any other insertion has bases that are not scored. The segment may
    also do without a gap, at the cost of ignoring one anchor.
    """
    size, length = left - right, len(read)
    skipped = min(max(size, 0), length)
    # These are the costs of the bases before i on the left diagonal, and of the bases from i on, and from i + skipped
    # on, on the right diagonal.
    before, after_skipped = wide(0), _cost_along(read[skipped:], haplotype, right + skipped, emissions)
    after = after_skipped + _cost_along(read[:skipped], haplotype, right, emissions)
    best = Alignment(after + _WRONG_ANCHOR, wide(0), wide(0))
    for i in range(length):
        if i + skipped <= length:
            cost = before + GAP * PHRED + _FURTHER_BASE * (abs(size) - 1) + after_skipped
            best = Alignment(cost, i, i + skipped) if cost < best.cost else best
        low, high = min(left, right) + i, max(left, right) + i - 1
        if low >= 0 and high < len(haplotype) and before + after < best.cost:
            period = wide(haplotype[unsigned(low)]["period"])
            if period == haplotype[unsigned(high)]["period"] and size % period == 0:
                slip = PHRED * max(haplotype[unsigned(low)]["slip"], haplotype[unsigned(high)]["slip"])
                slip += (_EXPANSION if size > 0 else _CONTRACTION) + _FURTHER_UNIT * (abs(size) // period - 1)
                best = Alignment(before + slip + after, i, i) if before + slip + after < best.cost else best
        before += _emission(haplotype, left + i, read[unsigned(i)], emissions)
        if before + _CONTRACTION >= best.cost:  # Every later alignment pays for these bases, and for a gap.
            break
        after -= _emission(haplotype, right + i, read[unsigned(i)], emissions)
        if i + skipped < length:
            after_skipped -= _emission(haplotype, right + i + skipped, read[unsigned(i + skipped)], emissions)
    return Alignment(before + _WRONG_ANCHOR, length, length) if before + _WRONG_ANCHOR < best.cost else best
