"""The profile stage: learn a library's strand convention from a sample of its reads, and refuse what cannot be called.

The sample is chosen by reference position from the whole file, so a region's calls do not depend on the region.
"""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from tapwood.errors import TapwoodError
from tapwood.evidence.count import Counts, add_counts
from tapwood.evidence.parse import Piler
from tapwood.genome.bases import OB, OT, A, C, G, N, T
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import first_reads, read_filter
from tapwood.reads.index import TILE
from tapwood.reads.records import DUPLICATE
from tapwood.reads.view import FATES
from tapwood.settings import ParseSettings
from tapwood.threads import ordered_map

log = logging.getLogger(__name__)

_PLACES = 24
_PLACE_VOLUME, _PLACE_REACH, _PLACE_BYTES = 128 << 10, 16, 2 << 20
_ENOUGH_SITES, _ENOUGH_READS = 50, 1000
_MOST_MISMATCHES = 0.15
_DEEPEST = 10_000


class Profile(NamedTuple):
    """What later stages need to know of a library."""

    strand_convention: str
    depth: int
    """The depth, in fragments, that the median sampled base lies at."""

    def settle(self, settings: ParseSettings) -> ParseSettings:
        """The settings, with what was learnt in place of each `auto`."""
        return dataclasses.replace(settings, strand_convention=self.strand_convention)


class _Rate(NamedTuple):
    """Of the fragments that show some kind of cytosine, the share that show it converted."""

    share: float
    sites: int


@dataclasses.dataclass
class _Tally:
    """Sums over the sampled places. Strands are as the standard convention reads the flags."""

    fates: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(FATES), np.int64))
    depths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_DEEPEST + 1, np.int64))
    cytosines: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, 2, 3), np.int64))
    """By context (CpG, CpC or CpT) and by strand (own, other): fragments kept, fragments turned, and sites."""
    on_reference: int = 0
    mismatches: int = 0

    def add(self, counts: Counts) -> None:
        depth = counts.fragments.sum(axis=(1, 2))
        self.depths += np.bincount(np.minimum(depth, _DEEPEST), minlength=_DEEPEST + 1)
        bases = counts.reference.bases
        at = 1 + np.flatnonzero((depth[1:-1] > 0) & (bases[1:-1] != N))
        for ref in (A, T):  # no chemistry changes these
            self.mismatches += int(np.delete(counts.fragments[at[bases[at] == ref]], ref, axis=2).sum())
            self.on_reference += int(depth[at[bases[at] == ref]].sum())
        for own, kept, turned, step, contexts in ((OT, C, T, 1, ([G], [C, T])), (OB, G, A, -1, ([C], [G, A]))):
            for context, neighbours in enumerate(contexts):
                seen = counts.fragments[at[(bases[at] == kept) & np.isin(bases[at + step], neighbours)]]
                for other in (0, 1):
                    shown = seen[:, own ^ other, [kept, turned]]
                    self.cytosines[context, other] += [*shown.sum(axis=0), shown.any(axis=1).sum()]

    def rates(self, context: int) -> list[_Rate]:
        return [_Rate(turned / max(kept + turned, 1), sites) for kept, turned, sites in self.cytosines[context]]


def profile_library(alignments: Alignments, settings: ParseSettings, threads: int = 1) -> Profile:
    """Check a library, warn of what looks odd, and settle an `auto` strand convention."""
    alignments.warn_of_skipped_contigs()
    tally = _sample(alignments, dataclasses.replace(settings, strand_convention="standard"), threads)
    _check_reference(alignments, tally)
    convention = _strand_convention(alignments.label, tally, settings.strand_convention)
    duplicates_count = settings.exclude_flags & DUPLICATE and tally.fates[FATES.index("used")] >= _ENOUGH_READS
    if duplicates_count and not tally.fates[FATES.index("duplicate")]:
        log.warning(
            "%s: no sampled read is marked as a duplicate; mark them, unless they are removed", alignments.label
        )
    bases = np.cumsum(tally.depths * np.arange(len(tally.depths)))
    return Profile(convention, int(np.searchsorted(bases, bases[-1] / 2)))


def _sample(alignments: Alignments, settings: ParseSettings, threads: int) -> _Tally:
    def count(place: tuple[str, int, int]) -> tuple[Counts | None, np.ndarray]:
        contig, start, end = place
        fates = np.zeros(len(FATES), np.int64)
        reads = first_reads(alignments, contig, read_filter(start, end, settings), _PLACE_BYTES, fates)
        if reads is None:
            return None, fates
        start, end = max(start, int(reads.rows["start"].min())), min(end, int(reads.rows["end"].max()))
        piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
        counts = piler.empty_counts()
        add_counts(piler.pile_up(reads), counts)
        return counts, fates

    tally = _Tally()
    for counts, fates in ordered_map(count, _places(alignments), threads):
        tally.fates += fates
        if counts is not None:
            tally.add(counts)
    return tally


def _places(alignments: Alignments) -> list[tuple[str, int, int]]:
    """Ranges at even steps through the file's volume. Where reads are sparse, a range is widened."""
    if not alignments.volumes:
        return []
    contigs = [contig for contig in alignments.reference.lengths if contig in alignments.volumes]
    firsts = np.cumsum([0] + [len(alignments.volumes[contig]) for contig in contigs])
    total = np.cumsum(np.concatenate([alignments.volumes[contig] for contig in contigs]))
    places: list[tuple[str, int, int]] = []
    for tile in np.unique(np.searchsorted(total, (np.arange(_PLACES) + 0.5) * total[-1] / _PLACES)).tolist():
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


def _check_reference(alignments: Alignments, tally: _Tally) -> None:
    wrong = f"{alignments.reference.path}: not the reference that {alignments.label} was aligned to"
    if tally.depths[1:].sum() >= 1000 and tally.on_reference == 0:
        raise TapwoodError(f"{wrong} (it has only N where the reads lie); give that one")
    if tally.depths[1:].sum() >= _ENOUGH_SITES and tally.mismatches > _MOST_MISMATCHES * tally.on_reference:
        raise TapwoodError(f"{wrong} ({tally.mismatches / tally.on_reference:.0%} of bases differ); give that one")


def _strand_convention(label: str, tally: _Tally, request: str) -> str:
    elsewhere = max(tally.rates(1))
    if elsewhere.sites >= _ENOUGH_SITES and elsewhere.share > 0.25:
        raise TapwoodError(
            f"{label}: {elsewhere.share:.0%} of cytosines outside CpGs read as T, as in a bisulfite or EM-seq library; "
            "Tapwood calls only TAPS and 5-Base reads, so use a caller made for that chemistry"
        )
    standard, swapped = tally.rates(0)
    low, high = sorted([standard.share, swapped.share])
    enough = min(standard.sites, swapped.sites) >= _ENOUGH_SITES
    if enough and low > max(0.1, high / 3):
        raise TapwoodError(
            f"{label}: CpGs are converted on both strands ({standard.share:.0%} and {swapped.share:.0%}), as in a "
            "non-directional or duplex-consensus library; Tapwood needs flags that tell the strand, so give the reads "
            "of a directional library, before any duplex consensus"
        )
    # Variants at CpGs make about 1% of both strands look converted.
    converted = high > 2 * low + 0.02
    if enough and not converted:
        log.warning("%s: no methylation was seen (%.1f%% of CpGs read as converted)", label, 100 * high)
    seen = "reversed" if converted and swapped.share == high and swapped.sites >= 10 else "standard"
    if request == "auto" and seen == "reversed":
        log.info("%s: a reversed library (read 2 is the original strand)", label)
    if request not in ("auto", seen) and enough and converted:
        log.warning("%s: called as a %s library, as asked, but it looks %s", label, request, seen)
    return seen if request == "auto" else request
