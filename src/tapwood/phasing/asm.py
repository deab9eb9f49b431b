"""Find the regions in which a phase set's haplotypes differ in methylation.

Each set is scanned with stretches of a few lengths. In one of them each fragment gets a single score, so its CpGs may
be as alike as they please. If the haplotypes do not differ, any way to share the scores between them is as likely.

That test finds any difference, however slight, and also one at a few CpGs that are far outnumbered by the stretch's
others. So a stretch can be a region only if the two βs that would be reported lie apart, as the scores do.
"""

import math
from typing import NamedTuple

import numpy as np

from tapwood.evidence.epireads import REACH
from tapwood.evidence.layout import unpack
from tapwood.genome.window import Window
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of
from tapwood.phasing.haplotype_counts import Sets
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
        ("counts", "i4", (2, 2)),  # of their marks: by haplotype, then unmethylated and methylated
        ("p", "f8"),
        ("weight", "i8"),
    ]
)
_STRETCH = np.dtype([("first", "i4"), ("end", "i4"), ("z", "f8"), ("weight", "i8")])
"""Some of a set's CpGs, their `_separation`, and their test's weight."""
_SCORED = np.dtype([("key", "i8"), ("score", "f8"), ("haplotype", "i8")])

LENGTHS = (2000, 1000, 500)
"""Stretches of each length start at every multiple of half of it."""
FEWEST_CPGS, FEWEST_FRAGMENTS = 2, 4
"""The latter on each haplotype."""
_LEAST_MINORITY = 0.1
"""Of the marks, for either state. With less, the haplotypes cannot differ much, and a test would only cost power."""
_LEAST_DIFFERENCE = 0.2
"""Between a region's βs. A stretch with no more counts as a test with a p of 1, so the q of others stays valid."""
_LEAST_Z = 1.8  # a stretch under this has a p near 0.05 or over it, and counts as a test with a p of 1
_UNIT = 1 << 12  # scores are whole numbers, so that their sums do not depend on the fragments' order
_LIKENESS = 0.5  # how far a fragment's CpGs are taken to repeat each other; it sets the power, not the validity


class Scan(NamedTuple):
    """The `REGION`s of the phase sets that start in a window, with how many tests it took, and their summed weight."""

    regions: np.ndarray
    tests: int
    weight: int


class _Scratch(NamedTuple):
    counts: np.ndarray
    """Of one set's marks: by CpG, haplotype and state."""
    cpgs: np.ndarray
    """The rows of those that it compares."""
    levels: np.ndarray
    """By row, the β of both haplotypes together, or -1 for one that is not compared."""
    stretches: np.ndarray
    scored: np.ndarray
    reaches: np.ndarray
    """For each of its members, the farthest end among it and those before it."""
    scores: np.ndarray
    table: np.ndarray


def scan_sets(window: Window, fragments: Fragments, sets: Sets) -> Scan:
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
    count, tests, weight = _scan(fragments, sets, window.start, window.end, scratch, regions)
    return Scan(regions[:count].copy(), tests, weight)


def q_values(p: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As Benjamini and Hochberg's with weights, but regions are ranked, not tests. None is under its p.

    `shares` are the regions' own of all tests' weight, so chance gives at most x regions whose p / share is x or less.
    One true region passes many overlapping tests, and ranking those would let false regions through.
    """
    by_chance = p / shares
    order, q = np.argsort(by_chance, kind="stable"), np.empty(len(p))
    q[order] = np.minimum.accumulate((by_chance[order] / np.arange(1, len(p) + 1))[::-1])[::-1]
    return np.clip(q, p, 1)


@kernel
def _scan(
    fragments: Fragments, sets: Sets, start: int, end: int, scratch: _Scratch, regions: np.ndarray
) -> tuple[int, int, int]:
    count = tests = weight = 0
    for number in range(len(sets.starts) - 1):
        members = sets.members[sets.starts[number] : sets.starts[number + 1]]
        phase_set = wide(fragments.rows[members[0]]["phase_set"])
        if not start < phase_set <= end:
            continue
        cpgs = scratch.cpgs[: _compare_cpgs(fragments, members, phase_set, scratch)]
        stretches = scratch.stretches[: _test_stretches(fragments, members, cpgs, scratch)]
        for stretch in stretches:
            tests, weight = tests + 1, weight + stretch["weight"]
        while count < len(regions):
            best = _take_best(stretches)
            if best < 0:
                break
            within = cpgs[stretches[best]["first"] : stretches[best]["end"]]
            regions[count]["phase_set"], regions[count]["weight"] = phase_set, stretches[best]["weight"]
            _describe(fragments, members, within, scratch, regions[count])
            count += 1
        for cpg in cpgs:
            _forget(scratch, cpg)
    return count, tests, weight


@shared
def _forget(scratch: _Scratch, cpg: int) -> None:
    counts, scratch.levels[cpg] = scratch.counts[cpg], -1
    counts[0, 0] = counts[0, 1] = counts[1, 0] = counts[1, 1] = 0


@shared
def _compare_cpgs(fragments: Fragments, members: np.ndarray, phase_set: int, scratch: _Scratch) -> int:
    """List the CpGs that both haplotypes have, and that two of the set's fragments show within its reach."""
    sites = fragments.heterozygotes
    site = count_below(sites["position"], phase_set - 1)
    while sites[site]["phase_set"] != phase_set:
        site += 1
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
        if row["is_comparable"] and total > 1 and phase_set - REACH <= row["position"] < sites[site]["set_end"] + REACH:
            scratch.cpgs[count], scratch.levels[cpg], count = cpg, methylated / total, count + 1
        else:
            _forget(scratch, cpg)
    return count


@shared
def _test_stretches(fragments: Fragments, members: np.ndarray, cpgs: np.ndarray, scratch: _Scratch) -> int:
    """Stretches that hold the same CpGs are one test. Longer ones are fewer, and weigh that much more."""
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
    """Highest where half of the marks are methylated. It may weigh a test, since it is blind to their haplotypes."""
    unmethylated = methylated = 0
    for cpg in cpgs:
        unmethylated += counts[cpg, 0, 0] + counts[cpg, 1, 0]
        methylated += counts[cpg, 0, 1] + counts[cpg, 1, 1]
    minority = min(unmethylated, methylated) / (unmethylated + methylated)
    return round(_UNIT * (4 * minority * (1 - minority)) ** 4) if minority >= _LEAST_MINORITY else 0


@shared
def _difference(cpgs: np.ndarray, counts: np.ndarray) -> float:
    """The second haplotype's β less the first's, each pooled over the CpGs. It is 0 if either has no mark there."""
    methylated_1 = methylated_2 = marks_1 = marks_2 = 0
    for cpg in cpgs:
        methylated_1, marks_1 = methylated_1 + counts[cpg, 0, 1], marks_1 + counts[cpg, 0, 0] + counts[cpg, 0, 1]
        methylated_2, marks_2 = methylated_2 + counts[cpg, 1, 1], marks_2 + counts[cpg, 1, 0] + counts[cpg, 1, 1]
    return (methylated_2 * marks_1 - methylated_1 * marks_2) / max(marks_1 * marks_2, 1)


@shared
def _score(fragments: Fragments, members: np.ndarray, cpgs: np.ndarray, scratch: _Scratch) -> int:
    """Say of each fragment that shows any of the CpGs how far it lies above their levels. Returns how many do."""
    count, first, last = 0, cpgs[0], cpgs[len(cpgs) - 1]
    start, end = fragments.cpgs[first]["position"], fragments.cpgs[last]["position"]
    for member in members[count_below(scratch.reaches[: len(members)], start + 1) :]:
        row, excess, seen = fragments.rows[member], 0.0, 0
        if row["start"] > end:
            break
        for mark in fragments.marks[marks_of(row)]:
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
    """How many standard deviations lie between the haplotypes' scores, given the `_difference` of their βs.

    It is 0 if the βs are too close or differ the other way, and -1 if a haplotype has too few fragments for a test.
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
    is_shown = abs(difference) > _LEAST_DIFFERENCE and excess * difference > 0
    return abs(excess) / math.sqrt(variance) if is_shown and variance > 0 else 0.0


@shared
def _take_best(stretches: np.ndarray) -> int:
    """The stretch that separates the haplotypes most, if any is worth a test. All that overlap it are struck out."""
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
    """Move up to `MOST_SCORES` to the front: those with the lowest keys, which are as good as random."""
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
    """The scores are rounded to a few levels, without regard to their haplotypes."""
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
