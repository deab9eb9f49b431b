"""Intervals as the user listed them: in their order, with their names, and free to overlap."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tapwood.genome.bed import Interval
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, list_regions

_NO_EDGES = np.zeros(0, np.int64)


class Targets:
    """What is counted over them is counted once, in the parts between their edges, and then summed for each."""

    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self.intervals = list(intervals)
        self._spans = np.array([(each.start, each.end) for each in self.intervals], np.int64).reshape(-1, 2)
        self._rows: dict[str, list[int]] = {}
        for row, interval in enumerate(self.intervals):
            self._rows.setdefault(interval.contig, []).append(row)
        self._edges = {contig: np.unique(self._spans[rows]) for contig, rows in self._rows.items()}

    def edges(self, contig: str) -> np.ndarray:
        """Sorted, and each once."""
        return self._edges.get(contig, _NO_EDGES)

    def no_counts(self, columns: int) -> dict[str, np.ndarray]:
        """By contig, a row for what lies before the first edge, and one for what follows each."""
        return {contig: np.zeros((len(edges) + 1, columns), np.int64) for contig, edges in self._edges.items()}

    def add(self, parts: Mapping[str, np.ndarray], contig: str, positions: np.ndarray, counts: np.ndarray) -> None:
        """Add a row of counts at each position to what `no_counts` gave."""
        if contig in parts:
            np.add.at(parts[contig], np.searchsorted(self._edges[contig], positions, "right"), counts)

    def totals(self, parts: Mapping[str, np.ndarray], columns: int) -> np.ndarray:
        """A row for each interval."""
        totals = np.zeros((len(self.intervals), columns), np.int64)
        for contig, rows in self._rows.items():
            before = np.cumsum(parts[contig], axis=0)[np.searchsorted(self._edges[contig], self._spans[rows])]
            totals[rows] = before[:, 1] - before[:, 0]
        return totals


def regions_and_targets(texts: Sequence[str], reference: Reference) -> tuple[Regions, Targets]:
    """What `parse_regions` gives, and the targets among them: the ranges and the BED lines, but no whole contig."""
    listed = list(list_regions(texts, reference))
    targets = Targets(each for each in listed if 0 < each.end - each.start < reference.lengths[each.contig])
    return Regions.of(listed) if texts else Regions.whole(reference.lengths), targets
