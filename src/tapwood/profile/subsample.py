"""Read a sample of a library, and tally what the profile needs of it.

The sample is chosen by reference position from the whole file, so a region's calls do not depend on the region.
"""

import dataclasses
import enum
from collections.abc import Collection, Iterable
from functools import partial

import numpy as np

from tapwood.genome.bases import A, T
from tapwood.hts.bgzf import read_i32
from tapwood.hts.index import TILE
from tapwood.profile import mbias
from tapwood.profile.clipping import NEEDLESS_SHAPE, count_needless_clips
from tapwood.profile.context_rates import SAMPLED_CYTOSINE, context_sums, list_cytosines
from tapwood.profile.cpg_bases import list_cpg_bases
from tapwood.profile.losses import LOSS_SHAPE, tally_losses
from tapwood.profile.slippage import SLIPS_SHAPE, count_slips
from tapwood.profile.strands import CPG_STATES, cpg_states
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import Batches, first_reads
from tapwood.reads.counts import Counts, count_fragments, depth_at
from tapwood.reads.filter import READ_COUNTS, read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup
from tapwood.reads.records import INSERT, PAIRED, READ2, SECONDARY, SUPPLEMENTARY
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import Reads
from tapwood.runtime.arrays import joined
from tapwood.runtime.backend import CPU
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import ordered_map

_PLACES, _MANY_PLACES = 24, 512
_PLACE_VOLUME, _PLACE_REACH, _PLACE_BYTES = 128 << 10, 16, 2 << 20
_MOST_QUICK_BYTES, _MOST_PLACE_BYTES = 8 << 20, 32 << 20
_DEEPEST, _LONGEST = 10_000, 2000


class Effort(enum.Enum):
    QUICK = enum.auto()
    """The first reads of a few places."""
    THOROUGH = enum.auto()
    """Those of many places, for the QC alone."""
    WHOLE = enum.auto()
    """All reads of many places, which in a small panel are all that it has."""


@dataclasses.dataclass
class Subsample:
    """Sums and rows from one place, or from all."""

    read_counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(READ_COUNTS), np.int64))
    depths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_DEEPEST + 1, np.int64))
    """Positions, by their depth."""
    fidelity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2, np.int64))
    """The bases over the reference's As and Ts, which no chemistry changes, and how many of them differ."""
    ends: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(mbias.SHAPE, mbias.END_SUMS))
    losses: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(LOSS_SHAPE))
    by_context: np.ndarray = dataclasses.field(default_factory=lambda: context_sums(np.empty(0, SAMPLED_CYTOSINE)))
    slips: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(SLIPS_SHAPE, np.int64))
    lengths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, _LONGEST + 1), np.int64))
    """Single reads by their aligned lengths, and pairs by their fragments'."""
    namesakes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.int64))
    """Reads that seem to be the same read of the same fragment as one that lies elsewhere."""
    needless_clips: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(NEEDLESS_SHAPE, np.int64))
    cytosines: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, SAMPLED_CYTOSINE))
    cpgs: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, CPG_STATES))

    @property
    def depth(self) -> int:
        """The depth, in fragments, that the median sampled base lies at."""
        bases = np.cumsum(self.depths * np.arange(len(self.depths)))
        return int(np.searchsorted(bases, bases[-1] / 2))


def take_subsample(
    alignments: Alignments, settings: ParseSettings, extent: Effort, threads: int, controls: Collection[str] = ()
) -> Subsample:
    """The `controls` are prepared apart, so the ends, losses and lengths leave them out, unless nothing else is."""
    count, most = (_PLACES, _MOST_QUICK_BYTES) if extent is Effort.QUICK else (_MANY_PLACES, _MOST_PLACE_BYTES)
    places = _places(alignments, count)
    # A panel has few places, so each must give more.
    most = min(count * _PLACE_BYTES // max(len(places), 1), most)

    def tally(numbered: tuple[int, tuple[str, int, int]]) -> Subsample:
        number, (contig, start, end) = numbered
        keep, sample = read_filter((start, end), settings), Subsample()

        def restore(reads: Reads) -> tuple[Reads, np.ndarray]:
            count_needless_clips(reads, piler.around, sample.needless_clips)
            return piler.restore(CPU, reads, keep)

        if extent is Effort.WHOLE:
            batches = Batches(alignments, contig, keep, settings)
            piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
            sample.read_counts = batches.read_counts
            return _tally(sample, piler, batches.map(restore, partial(piler.pile_up, CPU)), number, extent)
        reads, sample.read_counts, end = first_reads(alignments, contig, keep, settings, most)
        if reads is None:
            return sample
        start, end = max(start, int(reads.rows["start"].min())), min(end, int(reads.rows["end"].max()))
        piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
        reads, changes = restore(reads)
        sample.read_counts += changes
        return _tally(sample, piler, [piler.pile_up(CPU, reads)] if len(reads.rows) else [], number, extent)

    total = Subsample()
    cytosines, cpgs = [total.cytosines], [total.cpgs]
    left_out = controls if any(contig not in controls for contig, _, _ in places) else ()
    for (contig, _, _), part in zip(places, ordered_map(tally, enumerate(places), threads), strict=True):
        for name in ("read_counts", "depths", "fidelity", "by_context", "slips", "namesakes", "needless_clips"):
            getattr(total, name)[...] += getattr(part, name)
        if contig not in left_out:
            mbias.add_sums(total.ends, part.ends)
            total.losses += part.losses
            total.lengths += part.lengths
        cytosines.append(part.cytosines)
        cpgs.append(part.cpgs)
    return dataclasses.replace(total, cytosines=joined(cytosines), cpgs=joined(cpgs))


def _tally(sample: Subsample, piler: Piler, pileups: Iterable[Pileup], place: int, extent: Effort) -> Subsample:
    cpgs = [sample.cpgs]

    def noted(pileup: Pileup) -> Pileup:
        seen = list_cpg_bases(pileup)
        mbias.add_sums(sample.ends, mbias.tally_ends(seen))
        sample.losses += tally_losses(seen)
        _tally_lengths(pileup.reads, sample.lengths)
        if extent is not Effort.THOROUGH:
            cpgs.append(cpg_states(pileup, piler.stretch, place))
            sample.slips += count_slips(pileup, piler.stretch)
            sample.namesakes += _count_namesakes(pileup.reads.rows)
        return pileup

    counts = count_fragments(CPU, piler.stretch, map(noted, pileups))
    _tally_depths(counts, sample.depths, sample.fidelity)
    cytosines = list_cytosines(counts)
    sample.by_context, sample.cpgs = context_sums(cytosines), joined(cpgs)
    return sample if extent is Effort.THOROUGH else dataclasses.replace(sample, cytosines=cytosines)


def _count_namesakes(rows: np.ndarray) -> int:
    keys = rows["fragment"] ^ rows["group"].astype(np.int64) << 1 ^ (rows["flag"] & READ2 != 0)
    primary = np.flatnonzero(rows["flag"] & (SECONDARY | SUPPLEMENTARY) == 0)
    order = primary[np.argsort(keys[primary])]
    return int(np.count_nonzero((np.diff(keys[order]) == 0) & (np.diff(rows["start"][order]) != 0)))


@kernel
def _tally_lengths(reads: Reads, lengths: np.ndarray) -> None:
    for row in reads.rows:
        insert = abs(read_i32(reads.data, row["record"] + INSERT))
        if not row["flag"] & PAIRED:
            lengths[0, min(row["end"] - row["start"], _LONGEST)] += 1
        elif insert and not row["flag"] & READ2:
            lengths[1, min(insert, _LONGEST)] += 1


@kernel
def _tally_depths(counts: Counts, depths: np.ndarray, fidelity: np.ndarray) -> None:
    for at in range(len(counts.fragments)):
        depth, ref = depth_at(counts, at), counts.reference.bases[at]
        depths[min(depth, _DEEPEST)] += 1
        if ref in (A, T):
            fidelity[0] += depth
            fidelity[1] += depth - counts.fragments[at, 0, ref] - counts.fragments[at, 1, ref]


def _places(alignments: Alignments, count: int) -> list[tuple[str, int, int]]:
    """Ranges at even steps through the file's volume. Where reads are sparse, a range is widened.

    A file of few tiles gives them all, so its sample is the same as a BAM, as a CRAM, or split into several files.
    """
    if not alignments.volumes:
        return []
    contigs = [contig for contig in alignments.reference.lengths if contig in alignments.volumes]
    firsts = np.cumsum([0] + [len(alignments.volumes[contig]) for contig in contigs])
    total = np.cumsum(np.concatenate([alignments.volumes[contig] for contig in contigs]))
    places: list[tuple[str, int, int]] = []
    tiles = np.flatnonzero(np.diff(total, prepend=0))
    if len(tiles) > count:
        tiles = np.unique(np.searchsorted(total, (np.arange(count) + 0.5) * total[-1] / count))
    for tile in tiles.tolist():
        number = int(np.searchsorted(firsts, tile, side="right")) - 1
        volumes, tile, reach = alignments.volumes[contigs[number]], tile - int(firsts[number]), 0
        while reach < _PLACE_REACH and volumes[max(tile - reach, 0) : tile + reach + 1].sum() < _PLACE_VOLUME:
            reach += 1
        start = max(tile - reach, 0) * TILE
        if places and places[-1][0] == contigs[number]:
            start = max(start, places[-1][2])
        if start < (end := min(tile + reach + 1, len(volumes)) * TILE):
            places.append((contigs[number], start, end))
    return places
