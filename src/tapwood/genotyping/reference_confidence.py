"""How sure the counts make it that a position has only the reference's base, in runs from which a gVCF is joined."""

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.chemistry.table import ContextRates
from tapwood.evidence.gate import converted_reach
from tapwood.genome.bases import N
from tapwood.genome.window import HALO, Window
from tapwood.reads.counts import Counts, depth_at
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

RUN = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("depths", "i8"),  # summed over its positions
        ("least_depth", "i4"),
        ("least_quality", "u1"),
        ("ref", "u1"),  # its first base
        ("ploidy", "u1"),  # known only once it is a block
    ],
    align=True,
)

_FOR, _AGAINST, _SUREST = 3, 22, 99
"""In phreds. A heterozygote shows the reference's base half as often as a homozygote does, and the other base about
160 times as often as errors do."""
_LONGEST = 256  # a GPU thread sums each run


def reference_runs(backend: Backend, window: Window, counts: Counts, alleles: Array, rates: ContextRates) -> Array:
    """`RUN` rows over the whole window, each in one band. None crosses the edge of a target or of a candidate allele.

    `rates` are on the host.
    """
    size, first = window.end - window.start, window.start - counts.reference.origin
    qualities, bands, cuts = (backend.empty(size + 1, kind) for kind in (np.uint8, np.uint8, np.bool_))
    backend.launch(_grade, size, counts, backend.upload(rates), first, qualities, bands)
    edges = backend.upload(np.append(np.clip(window.targets, window.start, window.end), window.end))
    backend.launch(_cut_at_bands, size + 1, window.start, bands, cuts)
    backend.launch(_cut_at_edges, len(edges) + len(alleles), window.start, edges, alleles, cuts)
    starts = backend.nonzero(cuts)
    runs = backend.zeros(len(starts) - 1, RUN)
    backend.launch(_sum_runs, len(runs), counts, first, qualities, starts, runs)
    return runs


@shared
def band_of(depth: int, quality: int) -> int:
    """Positions share a block only if they share this. Finer bands would end a block at every few CpGs."""
    return 3 * (wide(depth >= 1) + (depth >= 10) + (depth >= 100) + (depth >= 1000)) + (quality >= 10) + (quality >= 20)


@shared
def _depth(counts: Counts, at: int) -> int:
    return depth_at(counts, at) if counts.reference.bases[unsigned(at)] != N else 0


@shared
def _quality(counts: Counts, rates: ContextRates, at: int) -> int:
    """The likelihood of two reference alleles over that of the best heterozygote, at a known base."""
    seen, ref = counts.fragments[unsigned(at)], wide(counts.reference.bases[unsigned(at)])
    own, partner = side_of(ref), ref ^ 2
    for_ref, for_partner = wide(seen[OT, ref]) + seen[OB, ref], wide(seen[OT, partner]) + seen[OB, partner]
    for_others = depth_at(counts, at) - for_ref - for_partner
    against_partner = for_ref
    if converted_reach(counts, rates, at, own):
        against_partner = wide(seen[1 - own, ref])
        if ref == unconverted_base(own):  # on its own strand, a heterozygote would have as many Ts as Cs, or more
            against_partner += max(wide(seen[own, ref]) - seen[own, partner], 0)
            for_ref, for_partner = for_ref + seen[own, partner], wide(seen[1 - own, partner])
    least = min(_FOR * against_partner - _AGAINST * for_partner, _FOR * for_ref - _AGAINST * for_others)
    return min(max(least, 0), _SUREST)


@step
def _grade(
    share: Share, counts: Counts, rates: ContextRates, first: int, qualities: np.ndarray, bands: np.ndarray
) -> None:
    for i in range(share.first, share.end):
        depth = _depth(counts, first + i)
        quality = _quality(counts, rates, first + i) if depth else 0
        qualities[unsigned(i)], bands[unsigned(i)] = quality, band_of(depth, quality)


@step
def _cut_at_bands(share: Share, start: int, bands: np.ndarray, cuts: np.ndarray) -> None:
    """The regular cuts fall where windows may end, so runs are the same whatever the windows."""
    for i in range(share.first, share.end):
        is_inside = 0 < i < len(cuts) - 1 and (start + i - HALO) % _LONGEST != 0
        cuts[unsigned(i)] = not is_inside or bands[unsigned(i)] != bands[unsigned(i - 1)]


@step
def _cut_at_edges(share: Share, start: int, edges: np.ndarray, alleles: np.ndarray, cuts: np.ndarray) -> None:
    """Two threads may set the same mark."""
    for index in range(share.first, share.end):
        if index < len(edges):
            cuts[edges[index] - start] = True
        else:
            allele = alleles[index - len(edges)]
            for side in range(2):
                cuts[min(max(allele["position"] + side * allele["span"] - start, 0), len(cuts) - 1)] = True


@step
def _sum_runs(
    share: Share, counts: Counts, first: int, qualities: np.ndarray, starts: np.ndarray, runs: np.ndarray
) -> None:
    origin, bases = counts.reference
    for index in range(share.first, share.end):
        run, total, least_depth, least_quality = runs[index], 0, 1 << 30, _SUREST
        for i in range(starts[index], starts[index + 1]):
            depth = _depth(counts, first + i)
            total, least_depth = total + depth, min(least_depth, depth)
            least_quality = min(least_quality, wide(qualities[unsigned(i)]))
        run["start"], run["end"] = origin + first + starts[index], origin + first + starts[index + 1]
        run["depths"], run["least_depth"], run["least_quality"] = total, least_depth, least_quality
        run["ref"] = bases[first + starts[index]]
