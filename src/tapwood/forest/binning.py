"""Turn each feature into a byte. A value's bin is the number of its feature's cuts that lie below it.

So `bin <= k` exactly when `value <= cuts[k]`, and a tree gives the same answer on bins as on values. NaN gets
the last bin.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapwood.forest.ensemble import ABOVE_ALL, MAX_CUTS
from tapwood.forest.tables import NotFiniteError, is_on_gpu, on_host, read_only
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import ordered_map

BINS = MAX_CUTS + 1
"""The most bins that a feature can have, so that a bin's number fits a byte."""
MISSING_BIN = BINS - 1
"""The bin of NaN. A feature that has missing values keeps its others out of it, by a last cut of `ABOVE_ALL`."""
SEARCH_STEPS = 8
"""The number of comparisons in a binary search among `BINS` bins."""
QUANTILE_ROWS = 1 << 18
"""The most rows that are sampled to choose the cuts."""

_ROWS_PER_JOB = 1 << 14
"""The number of rows that a thread bins at a time."""
_ROWS_PER_COPY = 1 << 11
"""The number of sampled rows of a host table that a thread transposes at a time."""
_ROWS_PER_SEARCH = 64
"""The number of rows that search one feature's cuts together."""
_SKETCH_VALUES = 16 * BINS
"""The most distinct values in a sketch of one feature."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""The golden ratio's fractional part. Its multiples, modulo 1, spread evenly and have no period."""


class Tally(NamedTuple):
    """A feature's distinct values, rising, and how often each was seen."""

    values: np.ndarray
    counts: np.ndarray


class Cuts(NamedTuple):
    """The cuts of all features, which are the edges between their bins."""

    counts: np.ndarray
    """The number of cuts of each feature, as int32."""
    values: np.ndarray
    """The float32 cuts of one feature after another, each feature's rising."""

    def search_trees(self) -> np.ndarray:
        """Return each feature's cuts as a complete binary search tree, in an array of shape (features, `BINS`).

        The root is column 1, and the children of k are 2k and 2k + 1 (the Eytzinger layout). Unused places hold
        infinity. A level's cuts lie side by side, so a warp's search touches few cache lines.
        """
        ordered = np.full((len(self.counts), BINS), np.inf, np.float32)
        ordered[np.arange(BINS) < self.counts[:, None]] = self.values
        levels = [ordered[:, (1 << height) - 1 :: 2 << height] for height in reversed(range(SEARCH_STEPS))]
        return np.hstack([ordered[:, -1:], *levels])


def find_cuts(table: Any, n_bins: int, binning: str, threads: int, has_missing: np.ndarray | None = None) -> Cuts:
    """Choose the cuts of a NumPy or CuPy table. They depend on nothing else, so all workers choose the same.

    Only the features that `has_missing` names may hold NaN.
    """
    gaps = np.zeros(table.shape[1], bool) if has_missing is None else has_missing

    def cut(column: np.ndarray, has_gaps: bool) -> np.ndarray:
        return choose_cuts(tally_column(column, has_gaps), n_bins, binning, has_gaps)

    columns = zip(sample_columns(table, binning, threads), gaps, strict=True)
    return join_cuts(ordered_map(lambda pair: cut(*pair), columns, threads))


def join_cuts(each: Iterable[np.ndarray]) -> Cuts:
    """Join one array of cuts for each feature into a `Cuts`."""
    columns = list(each)
    return Cuts(np.array([len(column) for column in columns], np.int32), np.concatenate(columns))


def sample_columns(table: Any, binning: str, threads: int) -> Iterator[np.ndarray]:
    """Return an iterator over the features, which gives each one's values in the rows that choose the cuts.

    For uniform binning, the whole column's least and greatest values are appended.
    """
    rows = _sample_rows(len(table)) if len(table) > QUANTILE_ROWS else np.arange(len(table))
    columns = np.empty((table.shape[1], len(rows)), np.float32)

    def copy(start: int) -> None:
        part = slice(start, start + step)
        columns[:, part] = on_host(table.take(rows[part], axis=0)).T

    step = QUANTILE_ROWS if is_on_gpu(table) else _ROWS_PER_COPY
    list(ordered_map(copy, range(0, len(rows), step), threads if step < len(rows) else 1))
    if binning != "uniform" or not len(table):
        return iter(columns)
    ends = [on_host(table.min(axis=0)), on_host(table.max(axis=0))]
    if (gappy := np.flatnonzero(np.isnan(ends[0]))).size:  # only NumPy can pass over NaN without a warning
        values = on_host(table.take(gappy, axis=1))
        ends[0][gappy], ends[1][gappy] = np.fmin.reduce(values), np.fmax.reduce(values)
    return map(np.append, columns, np.transpose(ends))


def tally_column(column: np.ndarray, has_missing: bool) -> Tally:
    """Count a column's distinct values. NaN is skipped if `has_missing`; otherwise it is refused, as infinity is.

    The column's memory is overwritten and reused: on many threads, faulting in new pages costs more than the sort.
    """
    column = column[~np.isnan(column)] if has_missing else column
    column.sort()
    if not np.isfinite([*column[:1], *column[-1:]]).all():
        raise NotFiniteError
    distinct = _count_runs(column, counts := np.empty(len(column), np.int64))
    return Tally(column[:distinct], counts[:distinct])


@kernel
def _count_runs(values: np.ndarray, counts: np.ndarray) -> int:
    """Move the distinct ones of sorted `values` to the front, and fill their `counts`. Return their number."""
    runs = 0
    for value in values:
        if runs == 0 or value != values[runs - 1]:
            values[runs], counts[runs], runs = value + np.float32(0), 0, runs + 1  # adding zero turns -0 into 0
        counts[runs - 1] += 1
    return runs


def sketch(tally: Tally, n_rows: int) -> Tally:
    """Reduce a sample's tally to at most `_SKETCH_VALUES` quantiles, including both ends.

    The counts are scaled to stand for the `n_rows` rows from which the sample was taken.
    """
    running = np.cumsum(tally.counts) * max(n_rows, QUANTILE_ROWS) // QUANTILE_ROWS
    kept = np.arange(len(running))
    if len(kept) > _SKETCH_VALUES:
        kept = np.unique(np.searchsorted(running, np.linspace(0, running[-1], _SKETCH_VALUES)))
    return Tally(tally.values[kept], np.diff(running[kept], prepend=0))


def merge_tallies(tallies: Iterable[Tally]) -> Tally:
    values, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    return Tally(distinct, np.bincount(places, counts).astype(np.int64))


def choose_cuts(tally: Tally, n_bins: int, binning: str, has_missing: bool) -> np.ndarray:
    """Return one feature's rising float32 cuts. With at most `n_bins` distinct values, each value gets its own bin."""
    values, n_bins = tally.values, min(n_bins, BINS - has_missing)
    choose = _uniform_cuts if binning == "uniform" else _quantile_cuts
    cuts = _midpoints(values[:-1], values[1:]) if len(values) <= n_bins else choose(*tally, n_bins)
    return np.append(cuts, ABOVE_ALL) if has_missing else cuts


def _sample_rows(n_rows: int) -> np.ndarray:
    """Pick one row from each of `QUANTILE_ROWS` equal stretches, at offsets that no period in the table can follow."""
    edges = np.arange(QUANTILE_ROWS + 1) * n_rows // QUANTILE_ROWS
    turns = np.arange(QUANTILE_ROWS) * _GOLDEN_RATIO
    offsets = (turns - np.floor(turns)) * np.diff(edges)
    return edges[:-1] + offsets.astype(np.int64)


def _midpoints(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Return the float32 midpoints of pairs of values, or the lower value where rounding would reach the upper."""
    middle = ((lower.astype(np.float64) + upper) / 2).astype(np.float32)
    return np.where(middle < upper, middle, lower)


def _quantile_cuts(values: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    # A very common value needs only one bin. Capping its count at a bin's worth leaves the rest to the other values.
    while counts.max() > (cap := -(-int(counts.sum()) // n_bins)):
        counts = np.minimum(counts, cap)
    _find_reached(counts, last := np.arange(1, n_bins) * counts.sum() // n_bins)
    last = np.unique(np.minimum(last, len(values) - 2))
    return _midpoints(values[last], values[last + 1])


@kernel
def _find_reached(counts: np.ndarray, totals: np.ndarray) -> None:
    """Replace each of some rising totals by the first index at which the running count reaches it."""
    index, running = 0, counts[0]
    for number in range(len(totals)):
        while running < totals[number]:
            index, running = index + 1, running + counts[index + 1]
        totals[number] = index


def _uniform_cuts(values: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    least, most = float(values[0]), float(values[-1])
    return np.unique((least + (most - least) * np.arange(1, n_bins) / n_bins).astype(np.float32))


def bin_table(table: np.ndarray, cuts: Cuts, threads: int, is_checked: bool = False) -> np.ndarray:
    """Return the uint8 bins of a C-contiguous float32 table, in the same shape.

    NaN or infinity raises `NotFiniteError`, unless `is_checked` says that the caller has already checked the values.
    """
    table, search_trees = read_only(table), cuts.search_trees()
    bins = np.empty(table.shape, np.uint8)

    def bin_job(start: int) -> bool:
        rows = slice(start, start + _ROWS_PER_JOB)
        return bin_rows(table[rows], search_trees, bins[rows])

    if not all(list(ordered_map(bin_job, range(0, len(table), _ROWS_PER_JOB), threads))) and not is_checked:
        raise NotFiniteError
    return bins


@kernel
def bin_rows(table: np.ndarray, search_trees: np.ndarray, bins: np.ndarray) -> bool:
    """Fill `bins`, and return whether every value was finite.

    A few rows search one feature's cuts together, so that their loads overlap and stay in cache. Each keeps its place
    in its own byte of `bins`, and the last step's overflow turns the place into the bin.
    """
    finite = True
    for start in range(0, len(table), _ROWS_PER_SEARCH):
        for feature in range(table.shape[1]):
            rows = slice(start, start + _ROWS_PER_SEARCH)
            values, places, cuts = table[rows, feature], bins[rows, feature], search_trees[feature]
            for row in range(len(values)):
                finite &= abs(values[row]) < np.inf
                places[row] = 1
            for _ in range(SEARCH_STEPS // 2):
                for row in range(len(values)):
                    value, place = values[row], np.uint64(places[row])
                    place += place + np.uint64(not value <= cuts[place])
                    places[row] = place + place + np.uint64(not value <= cuts[place])
    return finite
