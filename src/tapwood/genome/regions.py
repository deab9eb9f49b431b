"""Sets of genomic intervals, from BED files and from `chr:start-end` text."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from tapwood.genome.bed import Interval, read_intervals
from tapwood.genome.reference import Reference
from tapwood.runtime.errors import TapwoodError

_RANGE = re.compile(r"(.+):([\d,]+)(?:-([\d,]*))?")
"""Matches `chr:start`, `chr:start-` and `chr:start-end`, whose numbers may hold commas."""
_NO_INTERVALS = np.empty((0, 2), np.int64)


class Regions:
    """A set of genomic positions, which supports `|`, `&` and `-`.

    Indexing it by a contig gives sorted, disjoint, 0-based, half-open intervals, as an int64 array of shape (n, 2).
    """

    def __init__(self, intervals: Mapping[str, ArrayLike]) -> None:
        merged = {contig: _merge(_as_intervals(rows)) for contig, rows in intervals.items()}
        self._intervals = {contig: rows for contig, rows in merged.items() if len(rows)}

    @classmethod
    def whole(cls, lengths: Mapping[str, int]) -> "Regions":
        """Return the set that covers every contig from end to end."""
        return cls({contig: [(0, length)] for contig, length in lengths.items()})

    @classmethod
    def of(cls, intervals: Iterable[Interval]) -> "Regions":
        """Return the union of intervals, which may overlap and come in any order."""
        by_contig = defaultdict(list)
        for contig, start, end, _ in intervals:
            by_contig[contig].append((start, end))
        return cls(by_contig)

    def __getitem__(self, contig: str) -> np.ndarray:
        return self._intervals.get(contig, _NO_INTERVALS)

    def __iter__(self) -> Iterator[str]:
        return iter(self._intervals)

    def __len__(self) -> int:
        return len(self._intervals)

    def __or__(self, other: "Regions") -> "Regions":
        return Regions({contig: np.concatenate([self[contig], other[contig]]) for contig in [*self, *other]})

    def __and__(self, other: "Regions") -> "Regions":
        return self._keep(other, inside=True)

    def __sub__(self, other: "Regions") -> "Regions":
        return self._keep(other, inside=False)

    @property
    def bases(self) -> int:
        """The number of positions in the set."""
        return sum(int(np.diff(rows).sum()) for rows in self._intervals.values())

    def contains(self, contig: str, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the 0-based positions that lie in the set."""
        return within(self[contig], positions)

    def _keep(self, other: "Regions", inside: bool) -> "Regions":
        """Return the part of this set that lies inside `other`, or outside it if `inside` is False."""
        kept = {}
        for contig in self:
            edges = np.union1d(self[contig], other[contig])
            pieces = np.column_stack([edges[:-1], edges[1:]])
            kept[contig] = pieces[self.contains(contig, edges[:-1]) & (other.contains(contig, edges[:-1]) == inside)]
        return Regions(kept)


def within(intervals: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return a mask of the positions that lie in one of the sorted, disjoint intervals, of shape (n, 2)."""
    return np.searchsorted(intervals.ravel(), positions, side="right") % 2 == 1


def clipped(intervals: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the parts of the sorted, disjoint intervals that lie from `start` up to `end`."""
    first, last = bisect.bisect_right(intervals[:, 1], start), bisect.bisect_left(intervals[:, 0], end)
    return np.clip(intervals[first:last], start, end)


def parse_regions(texts: Iterable[str], reference: Reference) -> Regions:
    """Return the union of `chr`, 1-based inclusive `chr:start-end` and `@file.bed` texts.

    No text means the whole reference. `chr:100` is one base, and `chr:100-` runs to the contig's end. Spaces separate
    regions in one text.
    """
    texts = list(texts)
    if not texts:
        return Regions.whole(reference.lengths)
    return Regions.of(list_regions(texts, reference))


def list_regions(texts: Iterable[str], reference: Reference) -> Iterator[Interval]:
    """Yield the intervals in texts of the kinds that `parse_regions` takes, in their order and without merging any."""
    for text in texts:
        if not text.startswith("@"):
            yield from (_parse_region(word, reference) for word in text.split() or [text])
            continue
        listed = _list_bed(Path(text[1:]), reference)
        if not any(each.start < each.end for each in listed):
            raise TapwoodError(f"{text[1:]}: holds no regions; give a BED file with at least one")
        yield from listed


def read_bed(path: Path, reference: Reference) -> Regions:
    """Read a plain or gzipped BED. Contigs that the reference lacks are left out, unless they are all it has."""
    return Regions.of(_list_bed(path, reference))


def _list_bed(path: Path, reference: Reference) -> list[Interval]:
    intervals = read_intervals(path, reference)
    contigs = dict.fromkeys(each.contig for each in intervals)
    reference.check_names(path, contigs)
    reference.warn_of_unknown(path, "regions", contigs)
    return [each for each in intervals if each.contig in reference.lengths]


def _parse_region(text: str, reference: Reference) -> Interval:
    if text in reference.lengths:  # this is tried first, since a contig's name may hold a colon
        return Interval(text, 0, reference.lengths[text])
    match = _RANGE.fullmatch(text)
    contig = match[1] if match else text
    if not match and text.rpartition(":")[0] in reference.lengths:
        raise TapwoodError(f"region {text}: not understood; write chr, chr:start-end, chr:start- or @file.bed")
    if not match and text.lower().endswith((".bed", ".bed.gz")):
        raise TapwoodError(f"region {text}: not a contig; to read regions from a file, write @{text}")
    if not match or contig not in reference.lengths:
        raise reference.mismatch(f"region {text}", {contig: None})
    length = reference.lengths[contig]
    start = int(match[2].replace(",", "") or 0)
    end = start if match[3] is None else int(match[3].replace(",", "") or length)
    if not 1 <= start <= min(end, length):
        raise TapwoodError(f"region {text}: give a start from 1 to {length:,}, and an end that is not before it")
    return Interval(contig, start - 1, min(end, length))


def _as_intervals(rows: ArrayLike) -> np.ndarray:
    """Return rows as int64, of shape (n, 2). Raise `TypeError` for non-integers, which a damaged model may hold."""
    array = np.asarray(rows)
    return array.astype(np.int64, casting="same_kind", copy=False).reshape(-1, 2) if array.size else _NO_INTERVALS


def _merge(rows: np.ndarray) -> np.ndarray:
    """Sort intervals, drop the empty ones, and merge those that overlap or touch."""
    rows = rows[rows[:, 0] < rows[:, 1]]
    if not len(rows):
        return _NO_INTERVALS
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    reach = np.maximum.accumulate(rows[:, 1])
    gap = rows[1:, 0] > reach[:-1]
    return np.column_stack([rows[np.append(True, gap), 0], reach[np.append(gap, True)]])
