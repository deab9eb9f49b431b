"""The parse stage on the GPU.

It runs the CPU's functions of one read, span or site. But where the CPU adds each span to the sites under it, here a
thread takes each site and visits the spans over it, so no two threads write to one place.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from tapwood.evidence.gate import Gating, Places, describe_places, find_places, passing_alleles
from tapwood.evidence.gather import gather_cpg, gather_site
from tapwood.evidence.layout import CPG_COUNTS, SITE, Evidence
from tapwood.evidence.observations import Observations, observation_starts
from tapwood.evidence.parse import Piler
from tapwood.genome.window import HALO, Window
from tapwood.reads.alignments import Alignments
from tapwood.reads.bam import BamFile
from tapwood.reads.batches import read_filter
from tapwood.reads.cells import HAS_BASE, base_of
from tapwood.reads.count import Counts, is_deep, runs_of
from tapwood.reads.pileup import Stretch, cell_at
from tapwood.reads.pileup_gpu import SortedPileup, pile_up, spans_near
from tapwood.reads.records_gpu import Compressed, find_records, read_range
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import FATES
from tapwood.reads.view_gpu import view_reads
from tapwood.runtime.cuda import CardArray, Lane, card_kernel, cuda
from tapwood.runtime.jit import shared, wide

_CHUNK_POSITIONS = 256
_CHUNK = np.dtype([(name, "i4") for name in ("sites", "cpgs", "first_site", "first_cpg")])


class Parsed(NamedTuple):
    """A window's evidence on the card, the host's copy of all but the observations, and the records' `FATES`."""

    on_card: Evidence | None
    on_host: Evidence
    fates: np.ndarray


class Fetched(NamedTuple):
    """All that a window needs from its files. It has no `compressed` if the index shows no reads."""

    window: Window
    settings: ParseSettings
    compressed: Compressed | None
    piler: Piler


def fetch_window(
    alignments: Alignments, window: Window, settings: ParseSettings, room: Callable[[int], np.ndarray]
) -> Fetched:
    """The host's part of the work, for BAM files. `room` gives bytes to read them into."""
    start, end = window.start - HALO, window.end + HALO
    piler = Piler(alignments.reference, window.contig, start, end, settings)
    files = cast(list[tuple[BamFile, int]], alignments.files_of(window.contig))
    return Fetched(window, settings, read_range(files, start, end, room), piler)


def parse_window(lane: Lane, fetched: Fetched, free_room: Callable[[], None]) -> Parsed:
    """As the CPU's function of this name. Both steps raise `NotForCardError` for what only that one can take.

    It calls `free_room` once the card has the bytes that were fetched.
    """
    window, settings, compressed, piler = fetched
    if compressed is None:
        return Parsed(None, Evidence.empty(), np.zeros(len(FATES), np.int64))
    found = find_records(lane, compressed)
    free_room()
    reads, fates = view_reads(lane, found, read_filter(window.start, window.end, settings, HALO))
    del found
    if not len(reads.rows):
        return Parsed(None, Evidence.empty(), fates)

    piled = pile_up(lane, reads, piler.stretch_under, piler.rules)
    origin, bases = piler.counted
    counts = Counts(Stretch(origin, lane.upload(bases)), lane.zeros((len(bases), 2, 4), np.int32))
    lane.launch(_count, len(bases), piled, counts)
    deep = lane.empty(window.end - window.start if settings.callable_depth else 0, np.bool_)
    lane.launch(_mark_deep, len(deep), counts, window.start, settings.callable_depth, deep)
    sites, cpgs = _gate(lane, counts, window)

    starts = observation_starts(lane.download(sites), settings.max_coverage)
    words, fragments = lane.empty(starts[-1], np.int64), lane.empty(starts[-1], np.int64)
    kept = Observations(lane.upload(starts), words, fragments, lane.zeros(len(sites), np.int64))
    lane.launch(_gather_cpgs, len(cpgs), piled, cpgs)
    lane.launch(_gather_sites, len(sites), piled, sites, kept)
    runs = runs_of(lane.download(deep), window.start)
    on_host = Evidence(lane.download(sites), starts, np.empty(0, np.int64), lane.download(cpgs), runs)
    return Parsed(Evidence(sites, kept.starts, words, cpgs, runs), on_host, fates)


def _gate(lane: Lane, counts: Counts, window: Window) -> tuple[CardArray, CardArray]:
    gating = Gating.of(counts, lane.empty(len(counts.fragments), np.uint8), lane.upload(window.targets), window)
    lane.launch(_gate_positions, len(gating.alts), gating)
    places = Places(*(lane.empty(gating.end - gating.first, np.int32) for _ in Places._fields))
    on_card = lane.zeros(-(-len(places.sites) // _CHUNK_POSITIONS), _CHUNK)
    lane.launch(_find_places, len(on_card), gating, places, on_card)

    chunks = lane.download(on_card)
    for first, size in (("first_site", "sites"), ("first_cpg", "cpgs")):
        chunks[first] = np.cumsum(chunks[size]) - chunks[size]
    sites, cpgs = lane.zeros(chunks["sites"].sum(), SITE), lane.zeros(chunks["cpgs"].sum(), CPG_COUNTS)
    lane.launch(_describe_places, len(chunks), gating, places, lane.upload(chunks), sites, cpgs)
    return sites, cpgs


@card_kernel
def _count(piled: SortedPileup, counts: Counts) -> None:
    for at in range(cuda.grid(1), len(counts.fragments), cuda.gridsize(1)):
        position = counts.reference.origin + at
        first, end = spans_near(piled, position, position)
        for span in piled.pileup.spans[first:end]:
            cell = cell_at(piled.pileup, span, position)
            if cell & HAS_BASE:
                counts.fragments[at, span["strand"], base_of(cell)] += 1


@card_kernel
def _mark_deep(counts: Counts, start: int, depth: int, deep: np.ndarray) -> None:
    for i in range(cuda.grid(1), len(deep), cuda.gridsize(1)):
        deep[i] = is_deep(counts, start + i, depth)


@card_kernel
def _gate_positions(gating: Gating) -> None:
    for at in range(cuda.grid(1), len(gating.alts), cuda.gridsize(1)):
        gating.alts[at] = passing_alleles(gating.counts, at)


@shared
def _places_of(places: Places, chunk: int) -> Places:
    return Places(places.sites[_CHUNK_POSITIONS * chunk :], places.cpgs[_CHUNK_POSITIONS * chunk :])


@card_kernel
def _find_places(gating: Gating, places: Places, chunks: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(chunks), cuda.gridsize(1)):
        chunk, first = chunks[index], gating.first + _CHUNK_POSITIONS * index
        end = min(first + _CHUNK_POSITIONS, gating.end)
        chunk["sites"], chunk["cpgs"] = find_places(gating, first, end, _places_of(places, index))


@card_kernel
def _describe_places(gating: Gating, places: Places, chunks: np.ndarray, sites: np.ndarray, cpgs: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(chunks), cuda.gridsize(1)):
        chunk = chunks[index]
        own_sites = sites[chunk["first_site"] : chunk["first_site"] + chunk["sites"]]
        own_cpgs = cpgs[chunk["first_cpg"] : chunk["first_cpg"] + chunk["cpgs"]]
        describe_places(gating, _places_of(places, index), own_sites, own_cpgs)


@card_kernel
def _gather_cpgs(piled: SortedPileup, cpgs: np.ndarray) -> None:
    for index in range(cuda.grid(1), len(cpgs), cuda.gridsize(1)):
        position = wide(cpgs[index]["position"])
        first, end = spans_near(piled, position, position + 1)
        for span in piled.pileup.spans[first:end]:
            gather_cpg(piled.pileup, span, cpgs[index])


@card_kernel
def _gather_sites(piled: SortedPileup, sites: np.ndarray, kept: Observations) -> None:
    for index in range(cuda.grid(1), len(sites), cuda.gridsize(1)):
        position = wide(sites[index]["position"])
        first, end = spans_near(piled, position, position)
        for span in piled.pileup.spans[first:end]:
            gather_site(piled.pileup, span, sites, index, kept)
