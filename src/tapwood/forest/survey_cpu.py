"""Unpack a node's samples and total them, on the CPU. Twin: `survey.cu`. `growth.py` defines samples and channels."""

from typing import NamedTuple

import numpy as np

from tapwood.forest.binning import BINS
from tapwood.forest.growth import DRAWS_SHIFT, LABEL_MASK, ROW_SHIFT, Form, Plan, counts_apart
from tapwood.forest.impurity import Survey, channel_of, n_present
from tapwood.forest.targets import BUCKETS, CLASSES, MAX_DRAWS, MEANS, MEDIANS, Targets
from tapwood.runtime.jit import shared, unsigned, wide

SLOTS = 8
"""The most features that are counted in one pass over a node's samples. Each takes one slot of a `Scratch`."""


class Scratch(NamedTuple):
    """The arrays that one thread uses at each node."""

    features: np.ndarray
    """The feature in each slot."""
    ranges: np.ndarray
    """For each slot, its feature's least value in the node, and the number of bins to a unit of value."""
    histograms: np.ndarray
    """The sums by slot, bin and channel, flattened. They are all zero between uses."""
    filled: np.ndarray
    """The bins of one slot that may hold anything, rising."""
    sums: np.ndarray
    """Three rows of sums by channel: the node's, those of the bins scanned so far, and those plus the missing bin."""
    present: np.ndarray
    gaps: np.ndarray
    edges: np.ndarray
    """For `MEDIANS`, the index of each bucket's first sample, followed by the number of samples."""

    @classmethod
    def new(cls, form: Form) -> "Scratch":
        return cls(
            features=np.zeros(SLOTS, np.uint64),
            ranges=np.zeros((SLOTS, 2)),
            histograms=np.zeros(SLOTS * BINS * form.n_channels, form.cell),
            filled=np.zeros(BINS + 1, np.uint8),
            sums=np.zeros((3, form.n_channels), np.int64),
            present=np.zeros(form.n_sums, np.int32),
            gaps=np.zeros(BUCKETS),
            edges=np.zeros(BUCKETS + 1, np.int64),
        )


class Context(NamedTuple):
    """All that the functions at a node need besides its samples. `table` holds bins, or values if `form.per_node`."""

    table: np.ndarray
    targets: Targets
    form: Form
    plan: Plan
    scratch: Scratch


@shared
def row_of(sample: int) -> int:
    return unsigned(sample >> ROW_SHIFT)


@shared
def draws_of(sample: int) -> int:
    return wide(sample) >> DRAWS_SHIFT & MAX_DRAWS


@shared
def weight_of(sample: int, context: Context) -> int:
    return draws_of(sample) * (context.targets.weights[row_of(sample)] if context.form.is_weighted else 1)


@shared
def value_of(sample: int, context: Context) -> float:
    return context.targets.values[row_of(sample)]


@shared
def channel_for(samples: np.ndarray, index: int, before: int, context: Context) -> int:
    """Return the channel in which the weight of `samples[index]` is summed: its class, its bucket, or 0 for means.

    `before` is the result for the sample before it, or 0 for the first.
    """
    if context.form.kind == CLASSES:
        return wide(
            samples[index] & LABEL_MASK if context.form.n_sums == 2 else context.targets.labels[row_of(samples[index])]
        )
    while context.form.kind == MEDIANS and context.scratch.edges[before + 1] <= index:
        before += 1
    return before


@shared
def add_sample(cells: np.ndarray, first: int, sample: int, channel: int, context: Context) -> None:
    """Add a sample's weight, and any moment and size, to the channels that begin at `cells[first]`."""
    cells[unsigned(first + channel)] += weight_of(sample, context)
    if context.form.kind == MEANS:
        cells[unsigned(first + 1)] += draws_of(sample) * context.targets.moments[row_of(sample)]
    if counts_apart(context.form):
        cells[unsigned(first + context.form.n_sums)] += draws_of(sample) if context.form.kind == CLASSES else 1


@shared
def measure(cells: np.ndarray, first: int, node: Survey, form: Form) -> tuple[int, int]:
    """Return the weight and the size held by the channels that begin at `cells[first]`."""
    weight = 0
    for index in range(1 if form.kind == MEANS else n_present(node, form)):
        weight += cells[unsigned(first + channel_of(node, index, form))]
    return weight, wide(cells[unsigned(first + form.n_sums)]) if counts_apart(form) else weight


@shared
def survey(samples: np.ndarray, root_weight: int, context: Context) -> Survey:
    """Return the totals of a node's samples. For the root itself, `root_weight` is given as 0.

    The result's arrays are views of the thread's scratch, so they last only until the next call.
    """
    form, scratch, totals = context.form, context.scratch, context.scratch.sums[0]
    if form.kind == MEDIANS:
        for bucket in range(1, BUCKETS):
            scratch.edges[bucket] = _bucket_edge(samples, bucket, context)
        scratch.edges[BUCKETS] = len(samples)
    for channel in range(len(totals)):
        totals[channel] = 0
    channel = count = 0
    for index in range(len(samples)):
        channel = channel_for(samples, index, channel, context)
        add_sample(totals, 0, samples[index], channel, context)
    for channel in range(form.n_sums):
        scratch.present[count] = channel
        count += form.n_sums == 2 or totals[channel] > 0
    for index in range(count if form.kind == MEDIANS else 0):
        this, following = scratch.present[index], scratch.present[min(index + 1, count - 1)]
        scratch.gaps[index] = _bucket_value(samples, following, context) - _bucket_value(samples, this, context)
    node = Survey(totals, scratch.present[:count], scratch.gaps, 0, 0, 0)
    weight, size = measure(totals, 0, node, form)
    return Survey(totals, node.present, node.gaps, weight, size, root_weight or weight)


@shared
def _bucket_edge(samples: np.ndarray, bucket: int, context: Context) -> int:
    """Return the index of a bucket's first sample.

    Equal targets stay together: an edge moves to the nearer end of their run, if that is not the node's own end.
    """
    place = min(-(-bucket * len(samples) // BUCKETS), len(samples) - 1)
    value = value_of(samples[place], context)
    first, end = _count_below(samples, value, False, context), _count_below(samples, value, True, context)
    return end if end < len(samples) and (first == 0 or end - place < place - first) else first


@shared
def _count_below(samples: np.ndarray, value: float, or_equal: bool, context: Context) -> int:
    low, high = 0, len(samples)
    while low < high:
        middle = (low + high) // 2
        other = value_of(samples[middle], context)
        low, high = (middle + 1, high) if other < value or (or_equal and other == value) else (low, middle)
    return low


@shared
def _bucket_value(samples: np.ndarray, bucket: int, context: Context) -> float:
    """Return the target of a bucket's middle sample, which stands for the whole bucket."""
    return value_of(samples[(context.scratch.edges[bucket] + context.scratch.edges[bucket + 1] - 1) // 2], context)


@shared
def is_pure(samples: np.ndarray, node: Survey, context: Context) -> bool:
    """Return whether all of a node's samples have the same target."""
    if context.form.kind != MEANS:
        return len(node.present) == 1 or (context.form.n_sums == 2 and min(node.totals[0], node.totals[1]) == 0)
    index = 1
    while index < len(samples) and value_of(samples[index], context) == value_of(samples[0], context):
        index += 1
    return index == len(samples)
