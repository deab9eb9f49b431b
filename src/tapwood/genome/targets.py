"""Keep target intervals as the user listed them: in their order, with their names, and free to overlap."""

from collections.abc import Iterable, Sequence

import numpy as np

from tapwood.genome.bed import Interval
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, list_regions

_NO_EDGES = np.zeros(0, np.int64)


class Targets:
    """A list of target intervals. `spans` holds their starts and ends, as an array of shape (targets, 2)."""

    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self.intervals = list(intervals)
        self.spans = np.array([(each.start, each.end) for each in self.intervals], np.int64).reshape(-1, 2)
        self.rows: dict[str, list[int]] = {}
        """For each contig, the indexes of its targets in `intervals` and `spans`."""
        for row, interval in enumerate(self.intervals):
            self.rows.setdefault(interval.contig, []).append(row)
        self._edges = {contig: np.unique(self.spans[rows]) for contig, rows in self.rows.items()}

    def edges(self, contig: str) -> np.ndarray:
        """Return the distinct positions at which a contig's targets start or end, sorted."""
        return self._edges.get(contig, _NO_EDGES)


class TargetSums:
    """Sums of counts over each target.

    The sums are kept for the parts between the targets' edges, so that each count is added once even where targets
    overlap.
    """

    def __init__(self, targets: Targets, columns: int) -> None:
        self._targets, self._columns = targets, columns
        self._parts = {contig: np.zeros((len(targets.edges(contig)) + 1, columns), np.int64) for contig in targets.rows}

    def add(self, contig: str, positions: np.ndarray, counts: np.ndarray) -> None:
        """Add `counts`, of shape (positions, columns), at the sorted positions of a contig."""
        if contig in self._parts and len(positions):
            parts = np.searchsorted(self._targets.edges(contig), positions, "right")
            firsts = np.flatnonzero(np.diff(parts, prepend=-1))
            self._parts[contig][parts[firsts]] += np.add.reduceat(counts, firsts, dtype=np.int64)

    def totals(self) -> np.ndarray:
        """Return the int64 sums, of shape (targets, columns), in the targets' order."""
        targets = self._targets
        totals = np.zeros((len(targets.intervals), self._columns), np.int64)
        for contig, rows in targets.rows.items():
            before = np.cumsum(self._parts[contig], axis=0)[np.searchsorted(targets.edges(contig), targets.spans[rows])]
            totals[rows] = before[:, 1] - before[:, 0]
        return totals


def regions_and_targets(texts: Sequence[str], reference: Reference) -> tuple[Regions, Targets]:
    """Return the regions that `parse_regions` gives, and the targets among them.

    The targets are the listed ranges and BED lines, except those that are empty or cover a whole contig.
    """
    listed = list(list_regions(texts, reference))
    targets = Targets(each for each in listed if 0 < each.end - each.start < reference.lengths[each.contig])
    return Regions.of(listed) if texts else Regions.whole(reference.lengths), targets
