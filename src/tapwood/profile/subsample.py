"""Read a subsample of a library's reads, and tally what the profile needs of it.

The subsample is taken from places, which are ranges of the reference. They are chosen from the whole file, so a
region's calls do not depend on which region was asked for.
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
from tapwood.profile.consensus import BLANKS_SHAPE, count_blanks
from tapwood.profile.context_rates import SAMPLED_CYTOSINE, context_sums, list_cytosines
from tapwood.profile.cpg_bases import list_cpg_bases
from tapwood.profile.digestion import CUT_COUNTS, count_cuts
from tapwood.profile.end_motifs import MOTIFS, count_motifs
from tapwood.profile.losses import LOSS_SHAPE, tally_losses
from tapwood.profile.priming import CYCLES_SHAPE, count_cycles
from tapwood.profile.slippage import SLIPS_SHAPE, count_slips
from tapwood.profile.strands import CPG_STATES, cpg_states
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import Batches, first_reads, map_batches
from tapwood.reads.cells import MASKED
from tapwood.reads.counts import Counts, count_fragments, depth_at
from tapwood.reads.filter import READ_COUNTS, read_filter
from tapwood.reads.piler import Piler
from tapwood.reads.pileup import Pileup
from tapwood.reads.records import INSERT, PAIRED, READ2, SECONDARY, SUPPLEMENTARY
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import ALL_HIDDEN, Reads
from tapwood.runtime.arrays import joined
from tapwood.runtime.backend import CPU
from tapwood.runtime.jit import kernel
from tapwood.runtime.threads import ordered_map

_PLACES = 24
"""The most places in a quick subsample."""
_MANY_PLACES = 512
"""The most places in any other subsample."""
_PLACE_VOLUME = 128 << 10
"""A place is widened until its tiles of the index hold this many compressed bytes."""
_PLACE_REACH = 16
"""The most tiles by which a place is widened on each side."""
_PLACE_BYTES = 2 << 20
"""The most bytes of reads that each place gives, if the library has the full number of places."""
_MOST_QUICK_BYTES = 8 << 20
"""The most bytes of reads that one place of a quick subsample gives, if the library has fewer places."""
_MOST_PLACE_BYTES = 32 << 20
"""The most bytes of reads that one place of a thorough subsample gives."""
_DEEPEST = 10_000
"""The last entry of the histogram of depths, in fragments. It also counts every deeper position."""
_EVEN_CHANCE = 2.6
"""The standard deviations between the first and the last decile of a normal distribution."""
_EVEN_SHARE = 0.4
"""In an even library, those deciles of depth lie further apart than chance puts them by under this share of it."""
_LONGEST = 2000
"""The last entry of the histograms of lengths, in bases. It also counts everything longer."""
_SUMMED = (
    "read_counts",
    "depths",
    "fidelity",
    "by_context",
    "slips",
    "namesakes",
    "needless_clips",
    "blanks",
    "cuts",
    "cycles",
)
"""The fields of a `Subsample` that are summed over all places, the controls' too."""


class Effort(enum.Enum):
    """How much of a library a subsample reads."""

    QUICK = enum.auto()
    """Read the first reads of a few places."""
    THOROUGH = enum.auto()
    """Read the first reads of many places. Only the QC needs this."""
    WHOLE = enum.auto()
    """Read all the reads of many places, which in a small panel are all that it has."""


@dataclasses.dataclass
class Subsample:
    """The sums and rows that are gathered from one place, or from all places together."""

    read_counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(READ_COUNTS), np.int64))
    depths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_DEEPEST + 1, np.int64))
    """The number of positions at each depth."""
    fidelity: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2, np.int64))
    """The number of bases over the reference's As and Ts, which no chemistry changes, and how many of them differ."""
    ends: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(mbias.SHAPE, mbias.END_SUMS))
    """The sums for M-bias."""
    losses: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(LOSS_SHAPE))
    """The sums for the test of lost reads."""
    by_context: np.ndarray = dataclasses.field(default_factory=lambda: context_sums(np.empty(0, SAMPLED_CYTOSINE)))
    """The fragments at cytosines, as `context_sums` gives them."""
    slips: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(SLIPS_SHAPE, np.int64))
    lengths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, _LONGEST + 1), np.int64))
    """Two histograms in bases: of the aligned lengths of single reads, and of the fragment lengths of pairs."""
    motifs: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(MOTIFS), np.int64))
    namesakes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((), np.int64))
    """The number of reads that have the name, read group and mate number of a read that starts elsewhere."""
    needless_clips: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(NEEDLESS_SHAPE, np.int64))
    blanks: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(BLANKS_SHAPE, np.int64))
    cuts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(CUT_COUNTS), np.int64))
    cycles: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(CYCLES_SHAPE, np.int64))
    """The mismatches in the reads' first cycles."""
    escapes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2, np.int64))
    """The number of reads of molecules that were converted, and of those that escaped conversion."""
    cytosines: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, SAMPLED_CYTOSINE))
    cpgs: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, CPG_STATES))

    @property
    def depth(self) -> int:
        """The depth, in fragments, at which the subsample's median base lies."""
        return self._depth_at(0.5)

    @property
    def escaped_share(self) -> float:
        return float(self.escapes[1] / max(self.escapes.sum(), 1))

    @property
    def is_even(self) -> bool:
        """Whether depth varies little more than by chance, as in a whole genome, so that an excess means something."""
        return self._depth_at(0.9) - self._depth_at(0.1) <= _EVEN_SHARE * self.depth + _EVEN_CHANCE * self.depth**0.5

    def _depth_at(self, quantile: float) -> int:
        bases = np.cumsum(self.depths * np.arange(len(self.depths)))
        return int(np.searchsorted(bases, bases[-1] * quantile))


def take_subsample(
    alignments: Alignments, settings: ParseSettings, effort: Effort, threads: int, controls: Collection[str] = ()
) -> Subsample:
    """Read a subsample of the library, and return its tallies.

    The `controls` are contigs of spike-ins, which are prepared apart from the library. So `ends`, `losses`,
    `lengths`, `motifs` and `escapes` leave them out, unless every place lies on one.
    """
    count, most = (_PLACES, _MOST_QUICK_BYTES) if effort is Effort.QUICK else (_MANY_PLACES, _MOST_PLACE_BYTES)
    places = _places(alignments, count)
    # A panel has few places, so each must give more.
    most = min(count * _PLACE_BYTES // max(len(places), 1), most)

    def tally(numbered: tuple[int, tuple[str, int, int]]) -> Subsample:
        number, (contig, start, end) = numbered
        keep, subsample = read_filter((start, end), settings), Subsample()

        if effort is Effort.WHOLE:
            batches = Batches(alignments, contig, keep, settings)
            piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
            subsample.read_counts = batches.read_counts
            for batch in batches.paired():
                count_needless_clips(batch, piler.around, settings.converts_nearly_all, subsample.needless_clips)
            pileups = map_batches(partial(piler.pile_up, CPU), batches.restored(partial(piler.restore, CPU, keep=keep)))
            return _tally(subsample, piler, pileups, number, effort)
        reads, subsample.read_counts, end = first_reads(alignments, contig, keep, settings, most)
        if reads is None:
            return subsample
        start, end = max(start, int(reads.rows["start"].min())), min(end, int(reads.rows["end"].max()))
        piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
        count_needless_clips(reads, piler.around, settings.converts_nearly_all, subsample.needless_clips)
        reads, changes = piler.restore(CPU, reads, keep)
        subsample.read_counts += changes
        return _tally(subsample, piler, [piler.pile_up(CPU, reads)] if len(reads.rows) else [], number, effort)

    total = Subsample()
    cytosines, cpgs = [total.cytosines], [total.cpgs]
    left_out = controls if any(contig not in controls for contig, _, _ in places) else ()
    for (contig, _, _), part in zip(places, ordered_map(tally, enumerate(places), threads), strict=True):
        for name in _SUMMED:
            getattr(total, name)[...] += getattr(part, name)
        if contig not in left_out:
            mbias.add_sums(total.ends, part.ends)
            total.losses += part.losses
            total.lengths += part.lengths
            total.motifs += part.motifs
            total.escapes += part.escapes
        cytosines.append(part.cytosines)
        cpgs.append(part.cpgs)
    return dataclasses.replace(total, cytosines=joined(cytosines), cpgs=joined(cpgs))


def _tally(subsample: Subsample, piler: Piler, pileups: Iterable[Pileup], place: int, effort: Effort) -> Subsample:
    """Add one place's pileups to a subsample, and return it. A thorough one skips what the QC does not need."""
    cpgs = [subsample.cpgs]

    def noted(pileup: Pileup) -> Pileup:
        seen = list_cpg_bases(pileup)
        mbias.add_sums(subsample.ends, mbias.tally_ends(seen))
        subsample.losses += tally_losses(seen)
        _tally_lengths(pileup.reads, subsample.lengths)
        count_motifs(pileup, subsample.motifs)
        subsample.escapes += np.bincount(pileup.reads.rows["hidden"] == ALL_HIDDEN, minlength=2)
        if effort is not Effort.THOROUGH:
            cpgs.append(cpg_states(pileup, piler.stretch, place, piler.settings.converts_nearly_all))
            count_cycles(pileup.reads, piler.around, subsample.cycles)
            count_blanks(pileup, subsample.blanks)
            subsample.cuts += count_cuts(pileup.reads, piler.around)
            subsample.slips += count_slips(pileup, piler.stretch)
            subsample.namesakes += _count_namesakes(pileup.reads.rows)
        return pileup

    counts = count_fragments(CPU, piler.stretch, map(noted, pileups), skip=MASKED)
    _tally_depths(counts, subsample.depths, subsample.fidelity)
    cytosines = list_cytosines(counts)
    subsample.by_context, subsample.cpgs = context_sums(cytosines), joined(cpgs)
    return subsample if effort is Effort.THOROUGH else dataclasses.replace(subsample, cytosines=cytosines)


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
    """Return up to `count` places as (contig, start, end), at even steps through the files' volume of reads.

    Where reads are sparse, a place is widened. A file whose reads lie in few tiles of the index gives all those tiles,
    so its subsample is the same whether it is a BAM, a CRAM, or split into several files.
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
