"""Reference confidence: how sure the fragments make it that a position has only the reference's base.

It is the likelihood of the reference alone over that of the best genotype with one copy of another base, from the
tables of `likelihoods`. A position with no candidate keeps no observations, only counts, so each of its bases is taken
to have one quality. The CpG BED's GQ, and the runs from which a gVCF's blocks are joined, both come from `_confidence`.
At a rejected SNV, both take its call's GQ instead, which is the same ratio with each base's own quality. A run also
vouches for having no indel, so it is no surer than `indel_confidence` allows. Confidence is worked out for both
ploidies, so that stored evidence outlasts a change of the sample's sex.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import ANY_CPG, NO_CONTEXT, side_of
from tapwood.chemistry.conversion import OB, OT, converted_base, unconverted_base
from tapwood.chemistry.emission import EITHER, TRUSTED
from tapwood.chemistry.table import BETAS, ChemistryTable, ContextRates
from tapwood.evidence.alleles import genotype_index
from tapwood.evidence.gate import context_by_counts
from tapwood.genome.bases import N, transition
from tapwood.genome.window import HALO, Window
from tapwood.genotyping.calls import MAX_QUALITY, as_quality
from tapwood.genotyping.indel_confidence import indel_model, limit_by_indels
from tapwood.genotyping.likelihoods import IMPOSSIBLE, likelihood_tables, log_add
from tapwood.reads.counts import Counts, depth_at
from tapwood.reads.pileup import Pileup
from tapwood.reads.restore import Ends
from tapwood.runtime.backend import Array, Backend, Share, step
from tapwood.runtime.jit import shared, unsigned, wide

RUN = np.dtype(
    [
        ("start", "i4"),
        ("end", "i4"),
        ("depths", "i8"),  # summed over its positions
        ("least_depth", "i4"),
        ("least_quality", "u1", (2,)),  # for a haploid, and for a diploid
        ("limit", "u1", (2,)),  # the same for indels alone, in a run of one position
        ("ref", "u1"),  # its first base
        ("ploidy", "u1"),  # known only once it is a block
    ],
    align=True,
)
"""Positions of one band of depth and quality. A gVCF's block is one or more such runs, joined."""

_COUNTED_QUALITY = 20
"""The quality of a base that is known only by its count. It is low, to allow for misplaced reads."""
_LONGEST = 256
"""The most positions in a run, since one GPU thread sums each. It must divide the grid on which windows end."""
_SHORTEST = 16
"""Neighbouring stretches of one band each share a run if they have fewer positions than this."""
_MEMO = (4, 32, 64, 64)
"""The shape of the memo of `_confidence`, for the counts that nine positions in ten have.

It is by the reference's base; by 0 outside CpGs, or else 1 plus the own strand's transitions; and by the reference's
fragments on OT and on OB. An entry is 0 until it is known, and then 1 plus both ploidies' confidence, a byte each.
"""
_QUALITY_BANDS = 3
"""How many bands of quality each band of depth has."""
_BANDS = 4 * _QUALITY_BANDS
"""How many values `band_of` has."""
_FAIR, _POOR = _BANDS * _BANDS, _BANDS * _BANDS + 1
"""These follow the pairs of both ploidies' bands, and stand for joined stretches with a GQ of 10 and without."""


class _Model(NamedTuple):
    """What reference confidence depends on besides the counts."""

    logs: np.ndarray
    """The logarithm of one fragment's chance, by its strand and base, by β, and by genotype."""
    priors: np.ndarray
    log_add: np.ndarray
    rates: ContextRates


class ConfidenceModel:
    """A library's model of reference confidence, at its chemistry's usual rates."""

    def __init__(self, chemistry: ChemistryTable) -> None:
        tables = likelihood_tables(chemistry.at_usual_rates())
        logs = np.ascontiguousarray(
            tables.base[EITHER if chemistry.guesses_strands else TRUSTED, :, :, _COUNTED_QUALITY]
        )
        self._model = _Model(logs, tables.priors, tables.log_add, chemistry.context_rates())
        self.indels = indel_model(chemistry)
        self._memo = np.zeros(_MEMO, np.uint16)

    def on(self, backend: Backend) -> tuple[_Model, Array]:
        """Return the tables and a memo on a back end. The CPU's windows are small, so they all share one memo."""
        return backend.upload(self._model), backend.zeros(_MEMO, np.uint16) if backend.is_gpu else self._memo


def cpg_confidence(backend: Backend, counts: Counts, cpgs: Array, model: ConfidenceModel) -> Array:
    """Return the confidence at each `CPG_COUNTS` row, by its C or G and by ploidy less one."""
    qualities = backend.empty((len(cpgs), 2, 2), np.uint8)
    backend.launch(_grade_cpgs, 2 * len(cpgs), counts, *model.on(backend), cpgs, qualities)
    return qualities


def reference_runs(
    backend: Backend,
    window: Window,
    counts: Counts,
    pileups: Iterable[Pileup],
    ends: Ends,
    alleles: Array,
    model: ConfidenceModel,
) -> Array:
    """Return `RUN` rows over the whole window. None crosses the edge of a target or of a candidate allele."""
    size, first = window.end - window.start, window.start - counts.reference.origin
    qualities, limits = backend.empty((size, 2), np.uint8), backend.zeros((len(counts.fragments), 2), np.uint8)
    limit_by_indels(backend, counts, pileups, ends, model.indels, limits)
    bands, cuts = backend.empty(size + 1, np.uint8), backend.empty(size + 1, np.bool_)
    backend.launch(_grade, size, counts, *model.on(backend), first, limits, qualities, bands)
    edges = backend.upload(np.append(np.clip(window.targets, window.start, window.end), window.end))
    backend.launch(_smooth_bands, size // _LONGEST + 2, window.start, bands[:size])
    backend.launch(_cut_at_bands, size + 1, window.start, bands, cuts)
    backend.launch(_cut_at_edges, len(edges) + len(alleles), window.start, edges, alleles, cuts)
    starts = backend.nonzero(cuts)
    runs = backend.zeros(len(starts) - 1, RUN)
    backend.launch(_sum_runs, len(runs), counts, first, limits, qualities, starts, runs)
    return runs


@shared
def band_of(depth: int, quality: int) -> int:
    """Return the band that positions must share to share a block. Finer bands would end a block at every few CpGs."""
    return _QUALITY_BANDS * (wide(depth >= 1) + (depth >= 100) + (depth >= 1000)) + (quality >= 10) + (quality >= 20)


@shared
def _depth(counts: Counts, at: int) -> int:
    return depth_at(counts, at) if counts.reference.bases[unsigned(at)] != N else 0


@shared
def _confidence_at(counts: Counts, model: _Model, memo: np.ndarray, at: int) -> tuple[int, int]:
    """Return the reference confidence at a position, in phreds, for a haploid and for a diploid.

    Two threads may write the same value to one entry of the `memo`.
    """
    seen, ref, depth = counts.fragments[unsigned(at)], wide(counts.reference.bases[unsigned(at)]), _depth(counts, at)
    if not depth:
        return wide(0), wide(0)
    own, top, bottom = side_of(ref), wide(seen[OT, unsigned(ref)]), wide(seen[OB, unsigned(ref)])
    context = context_by_counts(counts, model.rates, at, own)
    transitions = wide(seen[unsigned(own), unsigned(transition(ref))]) * (context == ANY_CPG)
    key = unsigned(ref), unsigned((context == ANY_CPG) + transitions), unsigned(top), unsigned(bottom)
    is_usual = top + bottom + transitions == depth and context in (ANY_CPG, NO_CONTEXT)
    is_usual = is_usual and transitions + 1 < _MEMO[1] and max(top, bottom) < _MEMO[2]
    if is_usual and memo[key]:
        return (wide(memo[key]) - 1) >> 8, (wide(memo[key]) - 1) & 255
    other = context_by_counts(counts, model.rates, at, 1 - own) if _is_shown(seen, 1 - own) else NO_CONTEXT
    haploid, diploid = _confidence(model, seen, ref, (context, other) if own == OT else (other, context))
    if is_usual:
        memo[key] = 1 + (haploid << 8 | diploid)
    return haploid, diploid


@shared
def _confidence(model: _Model, seen: np.ndarray, ref: int, contexts: tuple[int, int]) -> tuple[int, int]:
    """Return both ploidies' confidence, from the fragments by strand and base and the contexts of a C and a G there.

    Of the bases that no fragment shows, only the transition is tried, since conversion can hide no other.
    """
    as_haploid = as_diploid = IMPOSSIBLE
    for alt in range(4):
        if alt == transition(ref) or (alt != ref and seen[OT, alt] + seen[OB, alt] > 0):
            as_haploid = max(as_haploid, _likelihood(model, seen, contexts, alt, alt))
            as_diploid = max(as_diploid, _likelihood(model, seen, contexts, ref, alt))
    as_reference = _likelihood(model, seen, contexts, ref, ref)
    return as_quality(as_reference - as_haploid), as_quality(as_reference - as_diploid)


@shared
def _likelihood(model: _Model, seen: np.ndarray, contexts: tuple[int, int], one: int, other: int) -> int:
    """Return the logarithm for one genotype. The Cs and Ts have one unknown β, and the Gs and As another."""
    total, genotype = wide(0), genotype_index(one, other)
    for side in range(2):
        context = contexts[OT] if side == OT else contexts[OB]
        if context == NO_CONTEXT or unconverted_base(side) not in (one, other) or not _is_shown(seen, side):
            total += _at_beta(model, seen, side, wide(0), genotype)
            continue
        summed = IMPOSSIBLE
        for beta in range(len(BETAS)):
            term = model.priors[unsigned(context), unsigned(beta)] + _at_beta(model, seen, side, beta, genotype)
            summed = log_add(summed, term, model.log_add)
        total += summed
    return total


@shared
def _is_shown(seen: np.ndarray, side: int) -> bool:
    cytosine, thymine = unconverted_base(side), converted_base(side)
    return bool(seen[OT, cytosine] | seen[OB, cytosine] | seen[OT, thymine] | seen[OB, thymine])


@shared
def _at_beta(model: _Model, seen: np.ndarray, side: int, beta: int, genotype: int) -> int:
    """Return the logarithm for the fragments that show one strand's cytosine, or what conversion makes of it."""
    total = wide(0)
    for strand in (OT, OB):
        for base in (unsigned(unconverted_base(side)), unsigned(converted_base(side))):
            total += wide(seen[strand, base]) * model.logs[strand, base, unsigned(beta), unsigned(genotype)]
    return total


@step
def _grade_cpgs(
    share: Share, counts: Counts, model: _Model, memo: np.ndarray, cpgs: np.ndarray, qualities: np.ndarray
) -> None:
    for item in range(share.first, share.end):
        at = cpgs[item // 2]["position"] + item % 2 - counts.reference.origin
        qualities[item // 2, item % 2, 0], qualities[item // 2, item % 2, 1] = _confidence_at(counts, model, memo, at)


@shared
def _limit(limits: np.ndarray, at: int, column: int) -> int:
    return wide(limits[unsigned(at), column]) - 1 if limits[unsigned(at), column] else MAX_QUALITY


@step
def _grade(
    share: Share,
    counts: Counts,
    model: _Model,
    memo: np.ndarray,
    first: int,
    limits: np.ndarray,
    qualities: np.ndarray,
    bands: np.ndarray,
) -> None:
    for i in range(share.first, share.end):
        depth, (haploid, diploid) = _depth(counts, first + i), _confidence_at(counts, model, memo, first + i)
        haploid, diploid = min(haploid, _limit(limits, first + i, 0)), min(diploid, _limit(limits, first + i, 1))
        qualities[unsigned(i), 0], qualities[unsigned(i), 1] = haploid, diploid
        bands[unsigned(i)] = _BANDS * band_of(depth, haploid) + band_of(depth, diploid)


@step
def _smooth_bands(share: Share, start: int, bands: np.ndarray) -> None:
    """Give short stretches a common band, since at low depths each error would else end a block.

    Neighbouring ones then share a run, which has the lowest of their qualities. Those of a fair quality are joined
    first, so that fewer are still short enough to join a poor one. An item is a cell of the runs' grid.
    """
    for cell in range(share.first, share.end):
        edge = cell * _LONGEST - (start - HALO) % _LONGEST
        for common in (_FAIR, _POOR):
            first, end = max(edge, 0), min(edge + _LONGEST, len(bands))
            while first < end:
                band, last = wide(bands[unsigned(first)]), first + 1
                while last < end and bands[unsigned(last)] == band:
                    last += 1
                joins = band > 0 and last - first < _SHORTEST and (common == _POOR or band % _QUALITY_BANDS > 0)
                for i in range(first, last if joins else first):
                    bands[unsigned(i)] = common
                first = last


@step
def _cut_at_bands(share: Share, start: int, bands: np.ndarray, cuts: np.ndarray) -> None:
    """Cut where the band changes, and wherever a window may end, so that runs do not depend on the windows."""
    for i in range(share.first, share.end):
        is_inside = 0 < i < len(cuts) - 1 and (start + i - HALO) % _LONGEST != 0
        cuts[unsigned(i)] = not is_inside or bands[unsigned(i)] != bands[unsigned(i - 1)]


@step
def _cut_at_edges(share: Share, start: int, edges: np.ndarray, alleles: np.ndarray, cuts: np.ndarray) -> None:
    """Cut at the edges of targets and alleles. Two threads may set the same mark."""
    for index in range(share.first, share.end):
        if index < len(edges):
            cuts[edges[index] - start] = True
        else:
            allele = alleles[index - len(edges)]
            for side in range(2):
                cuts[min(max(allele["position"] + side * allele["span"] - start, 0), len(cuts) - 1)] = True


@step
def _sum_runs(
    share: Share,
    counts: Counts,
    first: int,
    limits: np.ndarray,
    qualities: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
) -> None:
    origin, bases = counts.reference
    for index in range(share.first, share.end):
        run, total, least_depth = runs[index], 0, 1 << 30
        haploid = diploid = MAX_QUALITY
        run["limit"][0] = run["limit"][1] = MAX_QUALITY
        for column in range(2 if starts[index + 1] == starts[index] + 1 else 0):
            run["limit"][column] = _limit(limits, first + starts[index], column)
        for i in range(starts[index], starts[index + 1]):
            depth = _depth(counts, first + i)
            total, least_depth = total + depth, min(least_depth, depth)
            haploid, diploid = min(haploid, qualities[unsigned(i), 0]), min(diploid, qualities[unsigned(i), 1])
        run["start"], run["end"] = origin + first + starts[index], origin + first + starts[index + 1]
        run["depths"], run["least_depth"] = total, least_depth
        run["least_quality"][0], run["least_quality"][1] = haploid, diploid
        run["ref"] = bases[first + starts[index]]
