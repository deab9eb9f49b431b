"""Take a region through the stages of a call, and lay its fragments out by haplotype."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tapwood.engine.loop import Collector
from tapwood.engine.sample_run import SampleRun
from tapwood.evidence.epireads import REACH
from tapwood.explain.picture import Fragment, Group, Picture
from tapwood.genome.bases import DELETED, LETTERS, N
from tapwood.genome.regions import Regions
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of
from tapwood.phasing.phase_sets import LONGEST_ISLAND
from tapwood.runtime.arrays import joined

LONGEST_REGION = 10_000
"""The longest region that `tapwood explain` draws, in bases."""
_MOST_DRAWN = 3
"""The most allele-specific regions that the report draws."""
_DRAWN_FLANK = 200
"""The number of bases that the report draws on each side of such a region."""
_FIRST_FLANK = 4 * REACH
"""The bases on each side of a region that are phased at first. More are taken if a phase set may go further."""
_MOST_LANES = 30
"""The most lanes, or lines of fragments, that are drawn for one haplotype."""
_MOST_UNTAGGED_LANES = 15
"""The most lanes that are drawn for the fragments that have no haplotype."""
_GAP = 20
"""Two fragments share a lane only if more than this many bases lie between them."""


def strongest_regions(run: SampleRun, passed: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    """Count the allele-specific regions that a run's `AsmSink` passed, and draw the few with the lowest p."""
    found = [
        (float(region["p"]), float(q), contig, int(region["start"]), int(region["end"]))
        for contig, (regions, values) in passed.items()
        for region, q in zip(regions, values, strict=True)
    ]
    drawn = []
    for _, q, contig, start, end in sorted(found)[:_MOST_DRAWN]:
        around = contig, max(start - _DRAWN_FLANK, 0), min(end + _DRAWN_FLANK, run.reference.lengths[contig])
        drawn.append({"region": f"{contig}:{start + 1}-{end}", "q": q, "picture": picture_of(run, around)})
    return {"regions": len(found), "strongest": drawn}


def picture_of(run: SampleRun, place: tuple[str, int, int]) -> Picture:
    """Return the picture of the fragments over a place, which is a contig with a 0-based start and end.

    The flanks are widened until they hold the fragments' whole phase sets, as far as the run's regions allow.
    """
    contig, start, end = place
    flank, length = _FIRST_FLANK, run.reference.lengths[contig]
    while True:
        low, high = max(start - flank, 0), min(end + flank, length)
        around, sink = Regions({contig: [(low, high)]}), _collector(start, end)
        run.feed([sink], run.read(around & run.regions))
        fragments = [each for found, _ in sink.found for each in found]
        if not fragments:
            return Picture(contig, start, end, [])
        sites = joined([rows for _, rows in sink.found])
        sets = sites[np.isin(sites["phase_set"], [phase_set for phase_set, _, _ in fragments if phase_set])]
        sets = sets[~sets["in_long_set"]]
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
    """Return the window's own fragments that show a CpG of the region, each after its phase set and haplotype."""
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
    """Group the fragments by phase set and haplotype. Those that have none come last."""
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
    names = ["indel" if base in (N, DELETED) else LETTERS[base] for base in bases]
    return list(zip(sites["position"].tolist(), names, strict=True))


def _lanes(fragments: Iterable[Fragment], most: int) -> list[list[Fragment]]:
    """Pack fragments into at most `most` lanes, each into the first that has room. The rest are left out.

    Fragments that start together are ordered by a hash, so that neither methylated nor unmethylated ones are favoured.
    """
    lanes: list[list[Fragment]] = []
    for fragment in sorted(fragments, key=lambda each: (each.start, hash((*each.cpgs, *each.states, each.end)))):
        if lane := next((lane for lane in lanes if lane[-1].end + _GAP < fragment.start), None):
            lane.append(fragment)
        elif len(lanes) < most:
            lanes.append([fragment])
    return lanes
