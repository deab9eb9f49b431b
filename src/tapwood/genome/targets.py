"""Intervals as the user listed them: in their order, with their names, and free to overlap."""

from collections.abc import Iterable, Sequence

import numpy as np

from tapwood.genome.bed import Interval
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, list_regions

_NO_EDGES = np.zeros(0, np.int64)


class Targets:
    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self.intervals = list(intervals)
        self.spans = np.array([(each.start, each.end) for each in self.intervals], np.int64).reshape(-1, 2)
        self.rows: dict[str, list[int]] = {}
        """Each contig's, among the intervals."""
        for row, interval in enumerate(self.intervals):
            self.rows.setdefault(interval.contig, []).append(row)
        self._edges = {contig: np.unique(self.spans[rows]) for contig, rows in self.rows.items()}

    def edges(self, contig: str) -> np.ndarray:
        """Sorted, and each once."""
        return self._edges.get(contig, _NO_EDGES)


class TargetSums:
    """Sums of counts over each target. They are kept for the parts between edges, so that each count is added once."""

    def __init__(self, targets: Targets, columns: int) -> None:
        self._targets, self._columns = targets, columns
        self._parts = {contig: np.zeros((len(targets.edges(contig)) + 1, columns), np.int64) for contig in targets.rows}

    def add(self, contig: str, positions: np.ndarray, counts: np.ndarray) -> None:
        """A row of counts for each of the sorted positions."""
        if contig in self._parts and len(positions):
            parts = np.searchsorted(self._targets.edges(contig), positions, "right")
            firsts = np.flatnonzero(np.diff(parts, prepend=-1))
            self._parts[contig][parts[firsts]] += np.add.reduceat(counts, firsts, dtype=np.int64)

    def totals(self) -> np.ndarray:
        """A row for each target."""
        targets = self._targets
        totals = np.zeros((len(targets.intervals), self._columns), np.int64)
        for contig, rows in targets.rows.items():
            before = np.cumsum(self._parts[contig], axis=0)[np.searchsorted(targets.edges(contig), targets.spans[rows])]
            totals[rows] = before[:, 1] - before[:, 0]
        return totals


def regions_and_targets(texts: Sequence[str], reference: Reference) -> tuple[Regions, Targets]:
    """What `parse_regions` gives, and the targets among them: the ranges and the BED lines, but no whole contig."""
    listed = list(list_regions(texts, reference))
    targets = Targets(each for each in listed if 0 < each.end - each.start < reference.lengths[each.contig])
    return Regions.of(listed) if texts else Regions.whole(reference.lengths), targets
