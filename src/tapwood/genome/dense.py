"""Find a reference's CpG-dense stretches, and keep them in the cache folder, since that takes a pass over it."""

import contextlib
import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tapwood.genome.alternates import alternate_contigs
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.runtime.array_files import ArrayFile
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import cache_root, turn_to_make
from tapwood.runtime.threads import in_batches, ordered_map

log = logging.getLogger(__name__)

_SPAN = 200
_LEAST_CPGS = 14
"""Sequence is dense where `_SPAN` bases hold this many CpGs, as in the QC's least dense class of islands."""
_FLANK = 400
"""A stretch takes in this many bases on each side of its dense part, so that it holds both reads of a fragment."""
_PART = 1 << 22
"""A thread searches this many bases at a time."""
_ROW = np.dtype(("i8", 3))
"""A stretch is stored as its contig's number, its start and its end."""


def dense_stretches(reference: Reference, threads: int) -> Regions:
    """Return the dense stretches with their flanks, in the reference's order. ALT contigs have none."""
    names, alternates = list(reference.lengths), alternate_contigs(reference)

    def search() -> np.ndarray:
        log.info("finding the CpG-dense stretches of %s, which only a first run does", reference.path)
        parts = (
            (number, name, start)
            for number, (name, length) in enumerate(reference.lengths.items())
            for start in range(0, 0 if name in alternates else length, _PART)
        )
        batches = in_batches(parts, lambda part: reference.lengths[part[1]] - part[2], _PART)
        found = ordered_map(lambda batch: [_search(reference, *part) for part in batch], batches, threads)
        return np.concatenate([np.zeros(0, _ROW), *(rows for batch in found for rows in batch)])

    path = cache_path(reference, ".stretches", (_SPAN, _LEAST_CPGS, _FLANK, sorted(alternates)))
    rows = cached_array(path, _ROW, search)
    by_contig = np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1) if len(rows) else []
    return Regions({names[own[0, 0]]: own[:, 1:] for own in by_contig})


def cache_path(reference: Reference, suffix: str, recipe: object) -> Path | None:
    """Return the file for something that is made from a reference by a `recipe`, or None if there is no cache."""
    status, root = reference.path.stat(), cache_root()
    described = repr((reference.path.resolve(), status.st_size, status.st_mtime_ns, recipe))
    if root:
        with contextlib.suppress(OSError):
            (root / "dense").mkdir(exist_ok=True)
            return root / "dense" / f"{hashlib.sha256(described.encode()).hexdigest()[:16]}{suffix}"
    return None


def cached_array(path: Path | None, dtype: np.dtype, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array in a cached file. If that is missing or damaged, make the array and try to keep it."""
    if path is None:
        return make()
    kind = ArrayFile([dtype])
    with turn_to_make(path):
        with contextlib.suppress(TapwoodError, OSError, ValueError):
            [[array]] = kind.read(path)
            return array
        array = make()
        with contextlib.suppress(TapwoodError, OSError), kind.writer(path) as file:
            file.write(kind.encode([array]))
        return array


def _search(reference: Reference, number: int, contig: str, start: int) -> np.ndarray:
    """Return a `_ROW` for each stretch whose dense part begins in one part of a contig."""
    length = reference.lengths[contig]
    bases = reference.fetch(contig, start, min(start + _PART + _SPAN, length))
    cpgs = start + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    firsts, ends = cpgs[: 1 - _LEAST_CPGS], cpgs[_LEAST_CPGS - 1 :] + 2
    dense = np.column_stack([firsts - _FLANK, ends + _FLANK])[ends - firsts <= _SPAN]
    merged = Regions({contig: dense.clip(0, length)})[contig]
    return np.column_stack([np.full(len(merged), number), merged])
