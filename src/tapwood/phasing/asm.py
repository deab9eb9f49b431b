"""Find allele-specific methylation (ASM): the regions in which a phase set's haplotypes differ in methylation.

Each phase set is scanned with overlapping stretches of a few lengths. Within a stretch each fragment gets a single
score, so the test stays valid however strongly a fragment's CpGs are correlated. If the haplotypes do not differ, every
way to share the scores between them is equally likely, which gives a permutation test.

That test finds any difference, however slight, and also one at a few CpGs that are far outnumbered by the stretch's
others. So a stretch can become a region only if the two βs that would be reported lie apart, in the same direction as
the scores.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.evidence.epireads import REACH
from tapwood.evidence.layout import unpack
from tapwood.genome.window import Window
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of
from tapwood.phasing.haplotype_counts import Sets
from tapwood.phasing.neighbours import TILE
from tapwood.phasing.permutation import MOST_SCORES, TOP_SCORE, new_table, permutation_p
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

REGION = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("phase_set", "i4"),
        ("cpgs", "i4"),
        ("fragments", "i4", (2,)),
        ("counts", "i4", (2, 2)),  # CpG calls, by haplotype and then unmethylated and methylated
        ("p", "f8"),
        ("weight", "i8"),
    ]
)
"""A candidate region, from the C of its first CpG to just past the G of its last.

`cpgs` counts the CpGs that were compared, and `fragments` each haplotype's fragments. `p` is the permutation test's
p-value, and `weight` is that test's weight in `q_values`.
"""
_STRETCH = np.dtype([("first", "i4"), ("end", "i4"), ("z", "f8"), ("weight", "i8")])
"""One test: the range of the set's compared CpGs that it covers, their `_separation`, and the test's weight."""
_SCORED = np.dtype([("key", "i8"), ("score", "f8"), ("haplotype", "i8")])
"""One fragment's score in a stretch, with the fragment's key and its haplotype as 0 or 1."""

LENGTHS = (2000, 1000, 500)
"""The lengths of the stretches, in bases. Those of each length start at every multiple of half of it."""
FEWEST_CPGS = 2
"""A stretch is tested only if it has at least this many CpGs to compare."""
FEWEST_FRAGMENTS = 4
"""A stretch is tested only if each haplotype has at least this many fragments in it."""
_LEAST_MINORITY = 0.1
"""The rarer state, methylated or unmethylated, must have this share of a stretch's CpG calls.

With less, the haplotypes cannot differ much, and a test would only cost power.
"""
LEAST_DIFFERENCE = 0.2
"""A region's two βs must differ by more than this.

A stretch whose βs do not still counts as a test with a p of 1, so the q of others stays valid.
"""
_LEAST_Z = 1.8
"""A stretch with a z-score under this has a p near 0.05 or over it, and counts as a test with a p of 1."""
_WIDEST_GAP = 1_000
"""Two regions of a long set, with the same haplotype the more methylated, are joined across this many bases."""
_UNIT = 1 << 12
"""Scores and weights are scaled by this and rounded, so that their sums do not depend on the fragments' order."""
_LIKENESS = 0.5
"""The correlation that is assumed between one fragment's CpGs. It sets the test's power, not its validity."""


class Scan(NamedTuple):
    """A scan holds the `REGION`s of the phase sets that start in a window, and its tests' number and summed weight."""

    regions: np.ndarray
    tests: int
    weight: int


class _Scratch(NamedTuple):
    """These arrays are the working space of the scan. Each phase set reuses them."""

    counts: np.ndarray
    """The set's CpG calls are counted here, in shape (row of `Fragments.cpgs`, haplotype, state)."""
    cpgs: np.ndarray
    """This lists the rows of the CpGs at which the set's haplotypes are compared."""
    levels: np.ndarray
    """For each CpG's row, this holds the β of both haplotypes together, or -1 if the CpG is not compared."""
    stretches: np.ndarray
    scored: np.ndarray
    reaches: np.ndarray
    """For each of the set's fragments, this holds the farthest end among it and those before it."""
    scores: np.ndarray
    table: np.ndarray


def scan_sets(window: Window, fragments: Fragments, sets: Sets, long_sets: np.ndarray) -> Scan:
    """Scan the phase sets that start in a window, and return their candidate regions, each with its p-value.

    Of the sets that are named in `long_sets`, the tiles that the window owns are scanned.
    """
    cpgs, most = len(fragments.cpgs), int(np.diff(sets.starts).max(initial=0))
    scratch = _Scratch(
        np.zeros((cpgs, 2, 2), np.int32),
        np.empty(cpgs, np.int64),
        np.full(cpgs, -1.0),
        np.empty(2 * len(LENGTHS) * cpgs, _STRETCH),
        np.empty(most, _SCORED),
        np.empty(most, np.int64),
        np.empty(MOST_SCORES, np.int64),
        new_table(),
    )
    regions = np.empty(len(sets.members), REGION)
    count, tests, weight = _scan(fragments, sets, window.start, window.end, long_sets, scratch, regions)
    return Scan(regions[:count].copy(), tests, weight)


def q_values(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return each region's q-value by weighted Benjamini-Hochberg (Genovese et al. 2006). No q is under its p.

    `shares` gives each region's share of the summed weight of all tests, so chance is expected to give at most x
    regions whose p / share is x or less. Unlike in that method, regions are ranked, and not tests: one true region
    passes many overlapping tests, and ranking those would let false regions through.
    """
    by_chance = p / shares
    order, q = np.argsort(by_chance, kind="stable"), np.empty(len(p))
    q[order] = np.minimum.accumulate((by_chance[order] / np.arange(1, len(p) + 1))[::-1])[::-1]
    return np.clip(q, p, 1)


def region_betas(regions: np.ndarray) -> np.ndarray:
    """Return the β of each haplotype in each `REGION`, with the two haplotypes in the last axis."""
    return regions["counts"][..., 1] / regions["counts"].sum(axis=-1)


def join_regions(regions: np.ndarray, q: np.ndarray, long_sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join neighbouring regions of a long set, so that one imprinted region is one row whatever its length.

    The regions must be in order. A joined region has the sums of its parts' counts, and the lowest p and q of any.
    """
    regions, q, is_kept = regions.copy(), q.copy(), np.ones(len(regions), np.bool_)
    higher, last = region_betas(regions).argmax(axis=-1), dict[int, int]()
    for index in np.flatnonzero(np.isin(regions["phase_set"], long_sets)).tolist():
        part = regions[index]
        first = last.setdefault(int(part["phase_set"]), index)
        whole = regions[first]
        if first == index or higher[first] != higher[index] or part["start"] - whole["end"] > _WIDEST_GAP:
            last[int(part["phase_set"])] = index
            continue
        for name in ("cpgs", "fragments", "counts"):
            whole[name] += part[name]
        whole["end"], whole["p"], q[first] = part["end"], min(whole["p"], part["p"]), min(q[first], q[index])
        is_kept[index] = False
    return regions[is_kept], q[is_kept]


@kernel
def _scan(
    fragments: Fragments,
    sets: Sets,
    start: int,
    end: int,
    long_sets: np.ndarray,
    scratch: _Scratch,
    regions: np.ndarray,
) -> tuple[int, int, int]:
    """Fill `regions` from the sets that start in a range, and from the window's tiles of long sets.

    Return the counts of regions and tests, and the tests' weight.
    """
    count = tests = weight = 0
    first_tile = max(start // TILE, -(-fragments.start // TILE))
    for number in range(len(sets.starts) - 1):
        members, first = sets.members[sets.starts[number] : sets.starts[number + 1]], 0
        phase_set = wide(fragments.rows[members[0]]["phase_set"])
        is_long = count_below(long_sets, phase_set) < count_below(long_sets, phase_set + 1)
        for part in range((end - 1) // TILE + 1 - first_tile if is_long else wide(start < phase_set <= end)):
            low = (first_tile + part) * TILE if is_long else phase_set - REACH
            high = low + TILE if is_long else _set_end(fragments.heterozygotes, phase_set) + REACH
            first, last = _members_between(fragments, members, first, low, high) if is_long else (0, len(members))
            some = members[first:last]
            cpgs = scratch.cpgs[: _compare_cpgs(fragments, some, low, high, scratch)]
            stretches = scratch.stretches[: _test_stretches(fragments, some, cpgs, scratch)]
            for stretch in stretches:
                tests, weight = tests + 1, weight + stretch["weight"]
            while count < len(regions):
                best = _take_best(stretches)
                if best < 0:
                    break
                within = cpgs[stretches[best]["first"] : stretches[best]["end"]]
                regions[count]["phase_set"], regions[count]["weight"] = phase_set, stretches[best]["weight"]
                _describe(fragments, some, within, scratch, regions[count])
                count += 1
            for cpg in cpgs:
                _forget(scratch, cpg)
    return count, tests, weight


@shared
def _set_end(sites: np.ndarray, phase_set: int) -> int:
    site = count_below(sites["position"], phase_set - 1)
    while sites[site]["phase_set"] != phase_set:
        site += 1
    return wide(sites[site]["set_end"])


@shared
def _members_between(fragments: Fragments, members: np.ndarray, first: int, start: int, end: int) -> tuple[int, int]:
    """Return the range of a set's members that holds all which overlap some positions. None before `first` does."""
    while first < len(members) and fragments.rows[members[first]]["end"] <= start:
        first += 1
    last = first
    while last < len(members) and fragments.rows[members[last]]["start"] < end:
        last += 1
    return first, last


@shared
def _forget(scratch: _Scratch, cpg: int) -> None:
    """Clear a CpG's counts, and note that it is not compared."""
    counts, scratch.levels[cpg] = scratch.counts[cpg], -1
    counts[0, 0] = counts[0, 1] = counts[1, 0] = counts[1, 1] = 0


@shared
def _compare_cpgs(fragments: Fragments, members: np.ndarray, start: int, end: int, scratch: _Scratch) -> int:
    """Count a set's CpG calls, list the CpGs to compare in `scratch.cpgs`, and return how many those are.

    A CpG is compared if it `is_comparable`, has two or more calls, and lies from `start` up to `end`.
    """
    low, high, count = len(fragments.cpgs), 0, 0
    for place in range(len(members)):
        member = members[place]
        scratch.reaches[place] = max(fragments.rows[member]["end"], scratch.reaches[place - 1] if place else 0)
        for mark in fragments.marks[marks_of(fragments.rows[member])]:
            cpg = unpack(mark, CPG_ROW)
            scratch.counts[cpg, fragments.rows[member]["haplotype"] - 1, unpack(mark, IS_METHYLATED)] += 1
            low, high = min(low, cpg), max(high, cpg + 1)
    for cpg in range(low, high):
        counts, row = scratch.counts[cpg], fragments.cpgs[cpg]
        methylated = counts[0, 1] + counts[1, 1]
        total = methylated + counts[0, 0] + counts[1, 0]
        if row["is_comparable"] and total > 1 and start <= row["position"] < end:
            scratch.cpgs[count], scratch.levels[cpg], count = cpg, methylated / total, count + 1
        else:
            _forget(scratch, cpg)
    return count


@shared
def _test_stretches(fragments: Fragments, members: np.ndarray, cpgs: np.ndarray, scratch: _Scratch) -> int:
    """Fill `scratch.stretches` with a set's stretches that can be tested, and return how many there are.

    Stretches that hold the same CpGs are one test. Longer stretches are fewer, so a test's weight grows in proportion
    to its length.
    """
    count = 0
    for length in LENGTHS:
        first = end = 0
        start = (fragments.cpgs[cpgs[0]]["position"] // (length // 2) - 1) * (length // 2) if len(cpgs) else 0
        while first < len(cpgs):
            while end < len(cpgs) and fragments.cpgs[cpgs[end]]["position"] < start + length:
                end += 1
            is_new = end - first >= FEWEST_CPGS
            for other in scratch.stretches[: count if is_new else 0]:
                is_new &= other["first"] != first or other["end"] != end
            weight = length * _mixture(cpgs[first:end], scratch.counts) if is_new else 0
            if weight:
                stretch = scratch.stretches[count]
                stretch["first"], stretch["end"], stretch["weight"] = first, end, weight
                scored = scratch.scored[: _score(fragments, members, cpgs[first:end], scratch)]
                stretch["z"] = _separation(scored, _difference(cpgs[first:end], scratch.counts))
                count += stretch["z"] >= 0
            start += length // 2
            while first < len(cpgs) and fragments.cpgs[cpgs[first]]["position"] < start:
                first += 1
    return count


@shared
def _mixture(cpgs: np.ndarray, counts: np.ndarray) -> int:
    """Return a weight from 0 to `_UNIT`, which is highest where half of the CpGs' calls are methylated.

    It is valid as a test's weight, since it does not depend on which haplotype each call belongs to.
    """
    unmethylated = methylated = 0
    for cpg in cpgs:
        unmethylated += counts[cpg, 0, 0] + counts[cpg, 1, 0]
        methylated += counts[cpg, 0, 1] + counts[cpg, 1, 1]
    minority = min(unmethylated, methylated) / (unmethylated + methylated)
    return round(_UNIT * (4 * minority * (1 - minority)) ** 4) if minority >= _LEAST_MINORITY else 0


@shared
def _difference(cpgs: np.ndarray, counts: np.ndarray) -> float:
    """Return the second haplotype's β less the first's, each pooled over the CpGs, or 0 if either has no call there."""
    methylated_1 = methylated_2 = marks_1 = marks_2 = 0
    for cpg in cpgs:
        methylated_1, marks_1 = methylated_1 + counts[cpg, 0, 1], marks_1 + counts[cpg, 0, 0] + counts[cpg, 0, 1]
        methylated_2, marks_2 = methylated_2 + counts[cpg, 1, 1], marks_2 + counts[cpg, 1, 0] + counts[cpg, 1, 1]
    return (methylated_2 * marks_1 - methylated_1 * marks_2) / max(marks_1 * marks_2, 1)


@shared
def _score(fragments: Fragments, members: np.ndarray, cpgs: np.ndarray, scratch: _Scratch) -> int:
    """Fill `scratch.scored` with a score for each fragment that has a call at any of the CpGs, and return their number.

    A score is the sum of the fragment's states (1 if methylated) less those CpGs' pooled βs. It is divided by the
    design effect, 1 + `_LIKENESS` * (calls - 1), since the calls of one fragment are correlated. The two strands of
    a duplex molecule have one score.
    """
    count, first, last = 0, cpgs[0], cpgs[len(cpgs) - 1]
    start, end = fragments.cpgs[first]["position"], fragments.cpgs[last]["position"]
    for member in members[count_below(scratch.reaches[: len(members)], start + 1) :]:
        row, excess, seen = fragments.rows[member], 0.0, 0
        if row["start"] > end:
            break
        if row["twin"] >= 0 and row["key"] > fragments.rows[row["twin"]]["key"]:
            continue
        for strand in range(2 if row["twin"] >= 0 else 1):
            for mark in fragments.marks[marks_of(fragments.rows[row["twin"] if strand else member])]:
                cpg = unpack(mark, CPG_ROW)
                if first <= cpg <= last and scratch.levels[cpg] >= 0:
                    excess, seen = excess + unpack(mark, IS_METHYLATED) - scratch.levels[cpg], seen + 1
        if seen:
            entry, count = scratch.scored[count], count + 1
            entry["key"], entry["haplotype"] = row["key"], row["haplotype"] - 1
            entry["score"] = round(_UNIT * excess / (1 + _LIKENESS * (seen - 1)))
    return count


@shared
def _separation(scored: np.ndarray, difference: float) -> float:
    """Return the z-score of the difference between the haplotypes' scores, without its sign.

    `difference` is the `_difference` of their βs. The result is 0 if the βs are too close or differ the other way, and
    -1 if a haplotype has too few fragments for a test.
    """
    size = total = own = squares = 0.0
    for entry in scored:
        size, own = size + entry["haplotype"], own + entry["haplotype"] * entry["score"]
        total, squares = total + entry["score"], squares + entry["score"] * entry["score"]
    count = len(scored)
    if min(size, count - size) < FEWEST_FRAGMENTS:
        return -1.0
    variance = size * (count - size) / (count * (count - 1)) * (squares - total * total / count)
    excess = own - size * total / count
    is_shown = abs(difference) > LEAST_DIFFERENCE and excess * difference > 0
    return abs(excess) / math.sqrt(variance) if is_shown and variance > 0 else 0.0


@shared
def _take_best(stretches: np.ndarray) -> int:
    """Return the index of the stretch with the highest z-score, or -1 if none reaches `_LEAST_Z`.

    Stretches that overlap it have their z-scores set to 0, so that later calls pass them over.
    """
    best = -1
    for index in range(len(stretches)):
        if stretches[index]["z"] >= _LEAST_Z and (best < 0 or stretches[index]["z"] > stretches[best]["z"]):
            best = index
    for stretch in stretches[: len(stretches) if best >= 0 else 0]:
        if stretch["first"] < stretches[best]["end"] and stretches[best]["first"] < stretch["end"]:
            stretch["z"] = 0
    return best


@shared
def _describe(fragments: Fragments, members: np.ndarray, cpgs: np.ndarray, scratch: _Scratch, region: np.void) -> None:
    """Fill in a `REGION`'s place, counts and p-value from its CpGs."""
    region["start"], region["cpgs"] = fragments.cpgs[cpgs[0]]["position"], len(cpgs)
    region["end"] = fragments.cpgs[cpgs[len(cpgs) - 1]]["position"] + 2
    scored = scratch.scored[: _score(fragments, members, cpgs, scratch)]
    for haplotype in range(2):
        region["fragments"][haplotype] = region["counts"][haplotype, 0] = region["counts"][haplotype, 1] = 0
        for cpg in cpgs:
            region["counts"][haplotype, 0] += scratch.counts[cpg, haplotype, 0]
            region["counts"][haplotype, 1] += scratch.counts[cpg, haplotype, 1]
    for entry in scored:
        region["fragments"][entry["haplotype"]] += 1
    region["p"] = _exact_p(scored[: _thin(scored)], scratch)


@shared
def _thin(scored: np.ndarray) -> int:
    """Move up to `MOST_SCORES` fragments to the front, and return how many.

    They are those with the lowest keys, which are as good as a random sample.
    """
    for place in range(MOST_SCORES if len(scored) > MOST_SCORES else 0):
        lowest = place
        for index in range(place + 1, len(scored)):
            lowest = index if scored[index]["key"] < scored[lowest]["key"] else lowest
        one, other = scored[place], scored[lowest]
        one["key"], other["key"] = other["key"], one["key"]
        one["score"], other["score"] = other["score"], one["score"]
        one["haplotype"], other["haplotype"] = other["haplotype"], one["haplotype"]
    return min(len(scored), MOST_SCORES)


@shared
def _exact_p(scored: np.ndarray, scratch: _Scratch) -> float:
    """Return the p-value of the permutation test on the fragments' scores.

    The scores are first rounded to whole numbers from 0 to `TOP_SCORE`, without regard to their haplotypes.
    """
    low = high = scored[0]["score"]
    second = 0
    for entry in scored:
        low, high, second = min(low, entry["score"]), max(high, entry["score"]), second + entry["haplotype"]
    smaller, scores, total = wide(2 * second <= len(scored)), scratch.scores[: len(scored)], 0
    for index in range(len(scored)):
        score, at = int((scored[index]["score"] - low) / max(high - low, 1) * TOP_SCORE + 0.5), index
        total += score * (scored[index]["haplotype"] == smaller)
        while at and scores[at - 1] > score:
            scores[at], at = scores[at - 1], at - 1
        scores[at] = score
    return permutation_p(scores, min(second, len(scored) - second), total, scratch.table)
