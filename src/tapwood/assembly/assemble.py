"""Assemble the haplotypes of a window's troubled tiles."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.assembly.consensus import MOST_ASSEMBLED, grow_haplotypes
from tapwood.assembly.sequences import ASSEMBLED, ROOM
from tapwood.assembly.spelling import SCRATCH_TYPES, spell_haplotypes
from tapwood.assembly.tiles import TILE, find_tiles, sample_reads
from tapwood.reads.pileup import ReferenceSlice
from tapwood.reads.restore import usable_ends
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import Reads
from tapwood.runtime.backend import Backend

_MOST_GROWING = 1 << 14
"""The most tiles that grow at once on the GPU, each with its own scratch space."""
_MOST_SPELLING = 1 << 10
"""The most haplotypes that are aligned at once there. Each needs 75 kB."""


class Assemblies(NamedTuple):
    """`TILE` rows in order, and `MOST_ASSEMBLED` rows of `ASSEMBLED` haplotypes for each."""

    tiles: np.ndarray
    haplotypes: np.ndarray


def no_assemblies(backend: Backend) -> Assemblies:
    return Assemblies(backend.empty(0, TILE), backend.empty(0, ASSEMBLED))


def assemble(
    backend: Backend, batches: Iterable[Reads], reference: ReferenceSlice, start: int, end: int, settings: ParseSettings
) -> Assemblies:
    """Return the haplotypes of the tiles from `start` up to `end`. The reads must be restored, and can come twice."""
    ends = usable_ends(settings)
    tiles, troubles = find_tiles(backend, batches, start, end, ends)
    if not len(tiles):
        return no_assemblies(backend)
    samples = sample_reads(backend, batches, tiles, troubles, reference, ends, settings.converts_outside_cpgs)
    haplotypes = backend.empty(len(tiles) * MOST_ASSEMBLED, ASSEMBLED)
    teams = min(len(tiles), _MOST_GROWING if backend.is_gpu else 1)
    backend.launch(grow_haplotypes, teams, samples, backend.empty((teams, ROOM), np.uint32), haplotypes)
    teams = min(len(tiles), _MOST_SPELLING if backend.is_gpu else 1) | 1  # so that no team gets only first haplotypes
    scratch = (backend.empty(teams, dtype) for dtype in SCRATCH_TYPES)
    backend.launch(spell_haplotypes, teams, reference, *scratch, haplotypes)
    return Assemblies(tiles, haplotypes)
