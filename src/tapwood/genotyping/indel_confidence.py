"""How sure the fragments make it that a stretch of the reference has no indel.

Most positions need no such figure: a fragment that shows their base would show an indel too. A *doubt* is a stretch
where that fails. It is a tandem repeat, whose length only the fragments that cross it can tell, or a place where reads
have gaps or clips. Its confidence is the likelihood ratio of the reference over a genotype with some other length.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.assembly.sequences import usable_range
from tapwood.assembly.tiles import is_good_clip
from tapwood.chemistry.slippage import GAP, MOST_COPIES, MOST_PERIOD, slip_table
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import PHRED
from tapwood.genome.bases import N
from tapwood.genotyping.calls import as_quality
from tapwood.reads.cigar import first_operation, gap_size, next_operation, source_of
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import Pileup, spans_near
from tapwood.reads.restore import Ends
from tapwood.runtime.backend import Array, Backend, Share, add_to, step
from tapwood.runtime.jit import shared, unsigned, wide

_LEAST_REPEAT = 10
"""The fewest bases in a repeat that is a doubt. It also needs three copies."""
_STRIDE = 4
"""Repeats are looked for at every this many positions. Each has that many bases in a row that equal a later one."""
_LONGEST_UNIT = 150
"""Repeats of longer units than stutter has are found up to this period. They need two copies, which may differ."""
_SEED = 12
"""Such a repeat is found by this many bases in a row that equal those one period on."""
_SEED_STRIDE = 16
"""Seeds are tried at every this many positions."""
_LEAST_RUN = 24
"""At least this many bases of such a repeat must be like those one period on."""
_UNLIKE_COST = 6
"""What a base that is not takes from a score that counts one for each base."""
_RAREST = 12
"""Gaps or clips make a doubt if at least one fragment in this many has one at the same place."""
_NEAR_A_CLIP = 8
"""An indel may lie this many bases from where it made an aligner clip reads."""
_FEWEST_CLIPPED = 3
"""A chromosome may break off where this many reads are clipped, and twice the share that makes a doubt."""
_NEAR_A_JUNCTION = 24
"""The two junctions of an insertion lie within this many bases, which allows for a duplicated target site."""
_LONGEST_CLIP = 150
"""A doubt reaches at most this many bases past a break."""
_PAST = 4
"""A fragment crosses a doubt if it is aligned for this many bases on both sides."""
_LEAST_RATE = 0.01
"""At least this share of a reference's reads is taken to have a gap or a clip, as a misplaced read would."""
_CROSSING, _SHOWING = range(2)


class IndelModel(NamedTuple):
    """What a fragment says of a doubt's length, in one library."""

    slips: np.ndarray
    """The rate of stutter in phreds, by period and copies."""
    leads: np.ndarray
    """How much it favours the reference, by that rate, by ploidy less one, and by `_CROSSING` or `_SHOWING`."""


def indel_model(chemistry: ChemistryTable) -> IndelModel:
    """Return the tables. A chromosome of another length slips back to the reference's half as often as it slips."""
    rate = np.maximum(10 ** (-np.arange(1, GAP + 2) / 10), _LEAST_RATE)
    as_reference, as_other = np.stack([1 - rate, rate], axis=-1), np.stack([rate / 2, 1 - rate / 2], axis=-1)
    ratios = as_reference[:, None] / np.stack([as_other, (as_reference + as_other) / 2], axis=1)
    leads = np.rint(10 * PHRED * np.log10(ratios)).astype(np.int64)
    return IndelModel(slip_table(chemistry.slippage), np.concatenate([leads[:1], leads]))


def limit_by_indels(
    backend: Backend, counts: Counts, pileups: Iterable[Pileup], ends: Ends, model: IndelModel, limits: Array
) -> None:
    """Write each doubt's confidence over its positions in `limits`, which has a row for each position of the counts.

    A row has an entry for a haploid and one for a diploid, each 1 plus the confidence. It starts as zeros.
    """
    size, origin = len(counts.fragments), counts.reference.origin
    events, marks = backend.zeros((size, 3), np.int32), backend.zeros(size, np.bool_)
    backend.launch(_mark_repeats, size // _STRIDE, counts, marks)
    backend.launch(_mark_long_units, size // _SEED_STRIDE, counts, marks)
    for pileup in pileups:
        backend.launch(_count_events, len(pileup.reads.rows), pileup, ends, origin, events)
    for pileup in pileups:
        backend.launch(_mark_events, len(pileup.reads.rows), pileup, ends, counts, events, marks)
    edges = backend.empty(size + 1, np.bool_)
    backend.launch(_mark_edges, size + 1, marks, edges)
    bounds = backend.nonzero(edges)
    tallies = backend.zeros((len(bounds) // 2, 2), np.int64)
    for pileup in pileups:
        backend.launch(_tally, len(tallies), pileup, ends, origin, bounds, tallies)
    backend.launch(_limit, len(tallies), counts, backend.upload(model), bounds, tallies, limits)


@shared
def _repeat_at(bases: np.ndarray, at: int, period: int) -> tuple[int, int]:
    """Return the extent of the repeat with some period that is first seen at an index, or an empty one."""
    is_repeat = at + _STRIDE + period <= len(bases)
    for i in range(_STRIDE if is_repeat else 0):
        is_repeat &= bases[unsigned(at + i)] == bases[unsigned(at + i + period)]
    if not is_repeat or bases[at] == N:
        return at, at
    first, end = at, at + _STRIDE + period
    while first > max(at - _STRIDE, 0) and bases[first - 1] == bases[first - 1 + period]:
        first -= 1
    while first > at - _STRIDE and end < len(bases) and bases[end] == bases[end - period]:
        end += 1
    return (first, end) if first > at - _STRIDE and end - first >= max(_LEAST_REPEAT, 3 * period) else (at, at)


@step
def _mark_repeats(share: Share, counts: Counts, marks: np.ndarray) -> None:
    """Mark each repeat, and the base before it, which anchors its indels. Two threads may set the same mark."""
    for index in range(share.first, share.end):
        for period in range(1, MOST_PERIOD + 1):
            first, end = _repeat_at(counts.reference.bases, _STRIDE * index, period)
            for at in range(max(first - 1, 0), end if first < end else 0):
                marks[at] = True


@shared
def _run_from(bases: np.ndarray, at: int, period: int, direction: int) -> int:
    """Return how many bases from an index on, to the left (-1) or right (1), are mostly like those one period on."""
    score = best = length = 0
    for done in range(min(_LONGEST_UNIT, len(bases) - period - at if direction > 0 else at + 1)):
        here = at + direction * done
        score += 1 - _UNLIKE_COST * (
            bases[unsigned(here)] != bases[unsigned(here + period)] or bases[unsigned(here)] == N
        )
        if score > best:
            best, length = score, done + 1
        if score < best - 2 * _UNLIKE_COST:
            break
    return length


@step
def _mark_long_units(share: Share, counts: Counts, marks: np.ndarray) -> None:
    """Mark each minisatellite, and each short tandem repeat with flaws. Seeds lie on a grid along the contig."""
    bases = counts.reference.bases
    for index in range(share.first, share.end):
        at, seed, later = _SEED_STRIDE * index + -counts.reference.origin % _SEED_STRIDE, 0, 0
        for i in range(min(_SEED + _LONGEST_UNIT, len(bases) - at)):
            later, period = (later << 3 | wide(bases[unsigned(at + i)])) & (1 << 3 * _SEED) - 1, i + 1 - _SEED
            seed = later if period == 0 else seed
            if later == seed and period > MOST_PERIOD:
                first, end = at - _run_from(bases, at - 1, period, -1), at + _run_from(bases, at, period, 1)
                if end - first >= max(period, _LEAST_RUN):
                    for marked in range(max(first - 1, 0), end + period):
                        marks[marked] = True
                    break


@shared
def _event(pileup: Pileup, row: np.void, ends: Ends, number: int) -> tuple[int, int]:
    """Return the position and the size of a read's event, or a position of -1 if that is no gap and no good clip.

    Events 0 and 1 are its left and right clips, of size 0, and the others are its operations.
    """
    if number < 2:
        is_good = is_good_clip(pileup.reads.data, row, number == 1, usable_range(pileup.reads.rows, row, ends))
        return wide(row["end"] if number else row["start"]) if is_good else wide(-1), wide(0)
    here = first_operation(pileup.cigars[source_of(row)], row)
    for _ in range(number - 2):
        here = next_operation(pileup.cigars[source_of(row)], row, here)
    return here.position if gap_size(here) else wide(-1), gap_size(here)


@shared
def _event_count(row: np.void) -> int:
    """Return how many events a read may have. Only the first operations of a very long CIGAR are looked at."""
    return 2 + min(wide(row["operations"]), 64) * (row["indels"] > 0) if row["operations"] > 1 else wide(0)


@step
def _count_events(share: Share, pileup: Pileup, ends: Ends, origin: int, events: np.ndarray) -> None:
    """Count the reads with a left clip, a right clip and a gap at each position."""
    for index in range(share.first, share.end):
        for number in range(_event_count(pileup.reads.rows[index])):
            position, _ = _event(pileup, pileup.reads.rows[index], ends, number)
            if position >= 0 and 0 <= position - origin < len(events):
                add_to(events[position - origin], min(number, 2), 1)


@step
def _mark_events(
    share: Share, pileup: Pileup, ends: Ends, counts: Counts, events: np.ndarray, marks: np.ndarray
) -> None:
    """Mark the bases that a common gap's record would cover, and those around a common clip."""
    for index in range(share.first, share.end):
        row = pileup.reads.rows[index]
        for number in range(_event_count(row)):
            position, size = _event(pileup, row, ends, number)
            at = position - counts.reference.origin
            if position < 0 or not 0 < at < len(marks):
                continue
            shared_by, depth = events[at, 2] if size else events[at, 0] + events[at, 1], depth_at(counts, at - 1)
            if _RAREST * shared_by < depth:
                continue
            before, after = (0, max(-size, 0)) if size else (_NEAR_A_CLIP, _NEAR_A_CLIP)
            if not size and _breaks_off(events, at, number, depth):
                before = max(before, min(row["left_clip"], _LONGEST_CLIP) * (number == 0))
                after = max(after, min(row["right_clip"], _LONGEST_CLIP) * (number == 1))
            for marked in range(max(at - 1 - before, 0), min(at + after, len(marks))):
                marks[marked] = True


@shared
def _breaks_off(events: np.ndarray, at: int, side: int, depth: int) -> bool:
    """Return whether many reads are clipped on one side at an index, and few nearby on the other.

    Their chromosome then shows nothing of the reference under those clips. At an insertion, it goes on at once.
    """
    going_on = 0
    for near in range(max(at - _NEAR_A_JUNCTION, 0), min(at + _NEAR_A_JUNCTION, len(events))):
        going_on += events[near, 1 - side]
    return bool(events[at, side] >= _FEWEST_CLIPPED and _RAREST * events[at, side] >= 2 * depth and going_on < 2)


@step
def _mark_edges(share: Share, marks: np.ndarray, edges: np.ndarray) -> None:
    for at in range(share.first, share.end):
        edges[unsigned(at)] = (at > 0 and marks[unsigned(at - 1)]) != (at < len(marks) and marks[unsigned(at)])


@step
def _tally(share: Share, pileup: Pileup, ends: Ends, origin: int, bounds: np.ndarray, tallies: np.ndarray) -> None:
    """Count the fragments that cross each doubt with the reference's length, and those with a gap or a clip in it."""
    for index in range(share.first, share.end):
        start, end = origin + bounds[2 * index], origin + bounds[2 * index + 1]
        first, last = spans_near(pileup, start - 1, end)
        for span in pileup.spans[first:last]:
            crosses = shows = False
            for which in range(1 + (span["reads"][1] >= 0) if span["end"] >= start else 0):
                row = pileup.reads.rows[span["reads"][which]]
                crosses |= row["start"] <= start - _PAST and end + _PAST <= row["end"]
                for number in range(_event_count(row)):
                    position, size = _event(pileup, row, ends, number)
                    shows |= 0 <= position <= end and start < position + max(-size, 0)
            tallies[index, _SHOWING] += shows
            tallies[index, _CROSSING] += crosses and not shows


@step
def _limit(
    share: Share, counts: Counts, model: IndelModel, bounds: np.ndarray, tallies: np.ndarray, limits: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        start, end, slip = bounds[2 * index], bounds[2 * index + 1], wide(GAP)
        for at in range(start // _STRIDE * _STRIDE, end, _STRIDE):
            for period in range(1, MOST_PERIOD + 1):
                first, last = _repeat_at(counts.reference.bases, at, period)
                slip = min(slip, model.slips[period, min((last - first) // period, MOST_COPIES)])
        for column in range(2):
            leads = model.leads[slip, column]
            lead = leads[_CROSSING] * tallies[index, _CROSSING] + leads[_SHOWING] * tallies[index, _SHOWING]
            for at in range(start, end):
                limits[at, column] = 1 + as_quality(lead)
