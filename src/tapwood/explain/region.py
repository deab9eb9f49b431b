"""Take a region through the stages of a call, and lay its fragments out by haplotype."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tapwood.engine.loop import Collector, Engine
from tapwood.engine.sources import ReadsSource
from tapwood.evidence.epireads import REACH
from tapwood.explain.picture import Fragment, Group, Picture
from tapwood.genome.bases import LETTERS, N
from tapwood.genome.regions import Regions
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of
from tapwood.phasing.phase_sets import LONGEST_ISLAND
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.arrays import joined

LONGEST_REGION = 10_000
_FIRST_FLANK, _MOST_LANES, _MOST_UNTAGGED_LANES, _GAP = 4 * REACH, 30, 15, 20


def picture_of(
    engine: Engine,
    alignments: Alignments,
    settled: ParseSettings,
    place: tuple[str, int, int],
    called: Regions | None = None,
) -> Picture:
    """Variants are phased as far around the place as its sets reach, but only within the `called` regions."""
    contig, start, end = place
    flank, length = _FIRST_FLANK, alignments.reference.lengths[contig]
    while True:
        low, high = max(start - flank, 0), min(end + flank, length)
        around, sink = Regions({contig: [(low, high)]}), _collector(start, end)
        source = ReadsSource(alignments, around if called is None else around & called, engine.compute, settled)
        engine.run(source, [sink])
        fragments = [each for found, _ in sink.found for each in found]
        if not fragments:
            return Picture(contig, start, end, [])
        sites = joined([rows for _, rows in sink.found])
        sets = sites[np.isin(sites["phase_set"], [phase_set for phase_set, _, _ in fragments if phase_set])]
        reaches_edge = (low > 0) & (sets["phase_set"] < low + REACH) | (high < length) & (
            sets["set_end"] > high - REACH
        )
        if not reaches_edge.any() or flank > LONGEST_ISLAND:
            return Picture(contig, start, end, _groups(fragments, sites, start, end))
        flank *= 4


def _collector(start: int, end: int) -> Collector:
    def keep(result: Any) -> tuple[list[tuple[int, int, Fragment]], np.ndarray]:
        return _fragments_in(result.fragments, start, end), result.phases.rows

    return Collector(keep, "fragments", "phases")


def _fragments_in(fragments: Fragments, start: int, end: int) -> list[tuple[int, int, Fragment]]:
    """The window's own that show a CpG of the region, each after its phase set and haplotype."""
    rows, found = fragments.rows, []
    is_own = (fragments.start <= rows["start"]) & (rows["start"] < fragments.end)
    for row in rows[is_own & (rows["start"] < end) & (rows["end"] > start) & (rows["count"] > 0)]:
        marks = fragments.marks[marks_of(row)]
        positions = fragments.cpgs["position"][marks >> CPG_ROW.shift]
        inside = (start - 1 <= positions) & (positions < end)
        if inside.any():
            states = (marks[inside] >> IS_METHYLATED.shift & IS_METHYLATED.most).tolist()
            drawn = Fragment(int(row["start"]), int(row["end"]), positions[inside].tolist(), states)
            found.append((int(row["phase_set"]), int(row["haplotype"]), drawn))
    return found


def _groups(fragments: list[tuple[int, int, Fragment]], sites: np.ndarray, start: int, end: int) -> list[Group]:
    members: dict[tuple[int, int], list[Fragment]] = {}
    for phase_set, haplotype, fragment in sorted(fragments, key=lambda each: (each[0] == 0, each)):
        members.setdefault((phase_set, haplotype), []).append(fragment)
    sites = sites[(start <= sites["position"]) & (sites["position"] < end)]
    return [
        Group(
            phase_set,
            haplotype,
            fragments=len(some),
            beta=sum(sum(each.states) for each in some) / sum(len(each.states) for each in some),
            alleles=_alleles(sites[sites["phase_set"] == phase_set], haplotype) if haplotype else [],
            lanes=_lanes(some, _MOST_LANES if haplotype else _MOST_UNTAGGED_LANES),
        )
        for (phase_set, haplotype), some in members.items()
    ]


def _alleles(sites: np.ndarray, haplotype: int) -> list[tuple[int, str]]:
    bases = [site["bases"][haplotype - 1 ^ int(site["is_flipped"])] for site in sites]
    names = ["indel" if base == N else LETTERS[base] for base in bases]
    return list(zip(sites["position"].tolist(), names, strict=True))


def _lanes(fragments: Iterable[Fragment], most: int) -> list[list[Fragment]]:
    """Each goes into the first lane that has room. Of those that start together, the states do not choose."""
    lanes: list[list[Fragment]] = []
    for fragment in sorted(fragments, key=lambda each: (each.start, hash((*each.cpgs, *each.states, each.end)))):
        if lane := next((lane for lane in lanes if lane[-1].end + _GAP < fragment.start), None):
            lane.append(fragment)
        elif len(lanes) < most:
            lanes.append([fragment])
    return lanes
