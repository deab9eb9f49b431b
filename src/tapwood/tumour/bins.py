"""Turn the depths of a tumour and its normal into a ratio for each bin of the genome, free of the sequence's bias.

Depth follows a bin's GC content in any library. In a converted one it also follows its CpGs, since what they read as
decides how a molecule amplifies and aligns. Each library is corrected for both, by a polynomial that is fitted to the
differences between neighbouring bins, so that copy number plays no part in the fit.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import C, G, N
from tapwood.genome.bed import Interval
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import ordered_map

BIN = 10_000
"""The bases in a bin. Its depth is that of the regions within it."""
_FETCHED_BINS = 400
"""The reference is read for this many bins' parts at a time."""
_LEAST_DEPTH = 0.25
"""A bin is left out if the normal has under this share of its usual depth there."""
_LEAST_COVERED = 0.7
"""Without a normal, a bin is left out if its covered bases are under this share of the usual. A deletion of both copies
leaves the reads of normal cells, but a repeat that cannot be mapped leaves none."""
_FEWEST_TO_FIT = 30
"""Fewer bins than this are not corrected."""
_FARTHEST = 4
"""Differences beyond this many standard deviations are breakpoints, and play no part in the fit."""
MAD_TO_SD = 1.4826
"""The ratio of a normal distribution's standard deviation to its median absolute deviation."""


class Bins(NamedTuple):
    """One contig's usable bins."""

    spans: np.ndarray
    """The start and end of each one's regions, in shape (bins, 2)."""
    ratios: np.ndarray
    """The tumour's depth over what it would be with the normal's copies, so 1 in the median bin."""
    normal_copies: int


def tiles_of(regions: Regions) -> Targets:
    """Return the regions, cut at the edges of the bins."""
    return Targets(
        Interval(contig, max(start, at), min(end, at + BIN), "")
        for contig in regions
        for start, end in regions[contig].tolist()
        for at in range(start // BIN * BIN, end, BIN)
    )


def depth_ratios(
    reference: Reference,
    tiles: Targets,
    sums: Sequence[np.ndarray],
    autosomes: Sequence[str],
    others: Sequence[str],
    threads: int,
) -> dict[str, Bins]:
    """Return the bins of the `autosomes` and the `others`, by contig.

    `sums` has the `PART` sums of each tile for the tumour, and for the normal if there is one.
    """
    contigs = [contig for contig in reference.lengths if contig in tiles.rows and contig in (*autosomes, *others)]
    if not contigs:
        return {}
    rows = np.concatenate([tiles.rows[contig] for contig in contigs])
    numbers = np.repeat(np.arange(len(contigs)), [len(tiles.rows[contig]) for contig in contigs])
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1) | np.diff(tiles.spans[rows, 0] // BIN, prepend=-1))
    spans = np.column_stack([tiles.spans[rows[firsts], 0], np.maximum.reduceat(tiles.spans[rows, 1], firsts)])
    known, strong, cpgs = np.add.reduceat(_composition(reference, tiles, contigs, threads), firsts).T
    depths = np.array([np.add.reduceat(each[rows, 0], firsts) / np.maximum(known, 1) for each in sums])
    covered = np.add.reduceat(sums[-1][rows, 1], firsts)
    numbers, is_used = numbers[firsts], (depths > 0).all(axis=0)
    is_autosome = np.isin(numbers, [contigs.index(contig) for contig in autosomes if contig in contigs])
    if not (usual := is_used & is_autosome).any():
        return {}
    if len(sums) > 1:
        is_used &= depths[-1] >= _LEAST_DEPTH * np.median(depths[-1, usual])
    share = covered / np.maximum(known, 1)
    is_used &= (share >= _LEAST_COVERED * np.median(share[usual])) & (
        covered >= _LEAST_DEPTH * np.median(covered[usual])
    )
    numbers, spans, is_autosome = numbers[is_used], spans[is_used], is_autosome[is_used]
    contents = np.column_stack([strong, cpgs])[is_used] / known[is_used, None]
    logs = np.array([_corrected(np.log(own[is_used]), contents) for own in depths])
    levels = np.exp(logs - np.median(logs[:, is_autosome], axis=1, keepdims=True))
    found = {}
    for number in np.unique(numbers).tolist():
        own = levels[:, numbers == number]
        copies = 2 if contigs[number] in autosomes or np.median(own[-1]) > 0.75 else 1
        found[contigs[number]] = Bins(
            spans[numbers == number], own[0] / (own[1] if len(own) > 1 else copies / 2), copies
        )
    return found


def noise_of(bins: Mapping[str, Bins]) -> float:
    """Return the standard deviation of a bin's log ratio, from the differences between neighbours."""
    steps = np.concatenate([np.diff(np.log(own.ratios)) for own in bins.values()])
    return max(MAD_TO_SD * float(np.median(np.abs(steps))) / 2**0.5, 1e-3) if len(steps) else 1.0


def _corrected(logs: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """Return the bins' logarithms of depth, less what their GC and CpG `contents` explain."""
    if len(logs) < _FEWEST_TO_FIT:
        return logs
    gc, cpg = (np.clip(contents, *np.quantile(contents, [0.002, 0.998], axis=0)) - contents.mean(axis=0)).T
    terms = np.column_stack([gc, gc**2, gc**3, cpg, cpg**2])
    steps, changes, is_kept = np.diff(logs), np.diff(terms, axis=0), np.ones(len(logs) - 1, np.bool_)
    for _ in range(2):
        weights = np.linalg.lstsq(changes[is_kept], steps[is_kept])[0]
        misfits = np.abs(steps - changes @ weights)
        is_kept = misfits <= _FARTHEST * MAD_TO_SD * np.median(misfits)
    return np.asarray(logs - terms @ weights)


def _composition(reference: Reference, tiles: Targets, contigs: list[str], threads: int) -> np.ndarray:
    """Return for each tile of the contigs its bases that are not N, those that are C or G, and its CpGs."""

    def count(task: tuple[str, np.ndarray]) -> np.ndarray:
        contig, spans = task
        counts = np.zeros((len(spans), 3), np.int64)
        _count_bases(reference.fetch(contig, int(spans[0, 0]), int(spans[-1, 1]) + 1), spans - spans[0, 0], counts)
        return counts

    tasks = []
    for contig in contigs:
        spans = tiles.spans[tiles.rows[contig]]
        cuts = np.flatnonzero(np.diff(spans[:, 0] // (BIN * _FETCHED_BINS))) + 1
        tasks += [(contig, some) for some in np.split(spans, cuts)]
    return np.concatenate(list(ordered_map(count, tasks, threads)))


@kernel
def _count_bases(bases: np.ndarray, spans: np.ndarray, counts: np.ndarray) -> None:
    for index in range(len(spans)):
        own, known, strong, cpgs = bases[spans[index, 0] : spans[index, 1] + 1], 0, 0, 0
        for at in range(len(own) - 1):
            known += own[at] != N
            strong += (own[at] == C) | (own[at] == G)
            cpgs += (own[at] == C) & (own[at + 1] == G)
        counts[index, 0], counts[index, 1], counts[index, 2] = known, strong, cpgs
