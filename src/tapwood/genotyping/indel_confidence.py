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
_RAREST = 12
"""Gaps or clips make a doubt if at least one fragment in this many has one at the same place."""
_NEAR_A_CLIP = 8
"""An indel may lie this many bases from where it made an aligner clip reads."""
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
    events, marks = backend.zeros((size, 2), np.int32), backend.zeros(size, np.bool_)
    backend.launch(_mark_repeats, size // _STRIDE, counts, marks)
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
    """Count the reads with a clip, and those with a gap, at each position."""
    for index in range(share.first, share.end):
        for number in range(_event_count(pileup.reads.rows[index])):
            position, size = _event(pileup, pileup.reads.rows[index], ends, number)
            if position >= 0 and 0 <= position - origin < len(events):
                add_to(events[position - origin], wide(size != 0), 1)


@step
def _mark_events(
    share: Share, pileup: Pileup, ends: Ends, counts: Counts, events: np.ndarray, marks: np.ndarray
) -> None:
    """Mark the bases that a common gap's record would cover, and those around a common clip."""
    for index in range(share.first, share.end):
        for number in range(_event_count(pileup.reads.rows[index])):
            position, size = _event(pileup, pileup.reads.rows[index], ends, number)
            at, reach = position - counts.reference.origin, 0 if size else _NEAR_A_CLIP
            if (
                position >= 0
                and 0 < at < len(marks)
                and _RAREST * events[at, wide(size != 0)] >= depth_at(counts, at - 1)
            ):
                for marked in range(max(at - 1 - reach, 0), min(at + max(-size, reach), len(marks))):
                    marks[marked] = True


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
