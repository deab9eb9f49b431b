"""Turn each feature into a byte. A value's bin is the number of its feature's cuts that lie below it.

So `bin <= k` exactly when `value <= cuts[k]`, and a tree gives the same answer on bins as on values.
"""

from typing import Any, NamedTuple

import numpy as np

from tapwood.forest.ensemble import MAX_CUTS
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import ordered_map

BINS = MAX_CUTS + 1
SEARCH_STEPS = 8
QUANTILE_ROWS = 1 << 18
NOT_FINITE = "the table holds NaN or infinity, or a value too large for float32; fill or drop those rows"

_ROWS_PER_JOB = 1 << 14
_ROWS_PER_SEARCH = 64
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Cuts(NamedTuple):
    counts: np.ndarray
    values: np.ndarray

    def search_trees(self) -> np.ndarray:
        """Each feature's cuts as a complete binary search tree: the root is column 1, k's children are 2k and 2k + 1.

        A level's cuts lie side by side, so a warp's search touches few cache lines.
        """
        ordered = np.full((len(self.counts), BINS), np.inf, np.float32)
        ordered[np.arange(BINS) < self.counts[:, None]] = self.values
        levels = [ordered[:, (1 << height) - 1 :: 2 << height] for height in reversed(range(SEARCH_STEPS))]
        return np.hstack([ordered[:, -1:], *levels])


def find_cuts(table: Any, n_bins: int, binning: str, threads: int) -> Cuts:
    """Choose the cuts of a NumPy or CuPy table. They depend on nothing else, so all workers choose the same."""
    sample = on_host(table.take(_sample_rows(len(table)), axis=0) if len(table) > QUANTILE_ROWS else table)
    if binning == "uniform":
        sample = np.vstack([sample, on_host(table.min(axis=0)), on_host(table.max(axis=0))])
    choose = _uniform_cuts if binning == "uniform" else _quantile_cuts

    def cut_column(column: np.ndarray) -> np.ndarray:
        values, counts = np.unique(column + np.float32(0), return_counts=True)  # adding zero turns -0 into 0
        if not np.isfinite(values[[0, -1]]).all():
            raise ValueError(NOT_FINITE)
        return _midpoints(values[:-1], values[1:]) if len(values) <= n_bins else choose(values, counts, n_bins)

    columns = list(ordered_map(cut_column, sample.T, threads))
    return Cuts(np.array([len(column) for column in columns], np.int32), np.concatenate(columns))


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Numba would otherwise compile a kernel once for each kind of table."""
    view = array.view()
    view.setflags(write=False)
    return view


def _sample_rows(n_rows: int) -> np.ndarray:
    """One row from each of `QUANTILE_ROWS` equal stretches, at an offset that no period in the table can follow."""
    edges = np.arange(QUANTILE_ROWS + 1) * n_rows // QUANTILE_ROWS
    offsets = np.arange(QUANTILE_ROWS) * _GOLDEN_RATIO % 1 * np.diff(edges)
    return edges[:-1] + offsets.astype(np.int64)


def _midpoints(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    middle = ((lower.astype(np.float64) + upper) / 2).astype(np.float32)
    return np.where(middle < upper, middle, lower)


def _quantile_cuts(values: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    # A very common value needs only one bin. Capping its count at a bin's worth leaves the rest to the other values.
    while counts.max() > (cap := -(-int(counts.sum()) // n_bins)):
        counts = np.minimum(counts, cap)
    running = np.cumsum(counts)
    last = np.searchsorted(running, np.arange(1, n_bins) * running[-1] // n_bins)
    last = np.unique(np.minimum(last, len(values) - 2))
    return _midpoints(values[last], values[last + 1])


def _uniform_cuts(values: np.ndarray, counts: np.ndarray, n_bins: int) -> np.ndarray:
    least, most = float(values[0]), float(values[-1])
    return np.unique((least + (most - least) * np.arange(1, n_bins) / n_bins).astype(np.float32))


def bin_table(table: np.ndarray, cuts: Cuts, threads: int) -> np.ndarray:
    """The bins of a C-contiguous float32 table, in the same shape."""
    table, search_trees = read_only(table), cuts.search_trees()
    bins = np.empty(table.shape, np.uint8)

    def bin_job(start: int) -> bool:
        rows = slice(start, start + _ROWS_PER_JOB)
        return bin_rows(table[rows], search_trees, bins[rows])

    if not all(list(ordered_map(bin_job, range(0, len(table), _ROWS_PER_JOB), threads))):
        raise ValueError(NOT_FINITE)
    return bins


@kernel
def bin_rows(table: np.ndarray, search_trees: np.ndarray, bins: np.ndarray) -> bool:
    """Fill `bins`, and tell whether every value was finite.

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
                    place += place + np.uint64(cuts[place] < value)
                    places[row] = place + place + np.uint64(cuts[place] < value)
    return finite
