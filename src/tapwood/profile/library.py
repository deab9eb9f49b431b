"""The profile stage: learn a library's strand convention and M-bias from some reads, and refuse what cannot be called.

The sample is chosen by reference position from the whole file, so a region's calls do not depend on the region.
"""

import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, N, T
from tapwood.hts.index import TILE
from tapwood.profile import mbias
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import first_reads, read_filter
from tapwood.reads.counts import Counts, count_fragments
from tapwood.reads.piler import Piler
from tapwood.reads.records import DUPLICATE
from tapwood.reads.settings import AUTO, NO_MASK, EndMask, ParseSettings
from tapwood.reads.view import OUTCOMES
from tapwood.runtime.backend import CPU
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.threads import ordered_map

log = logging.getLogger(__name__)

_PLACES, _THOROUGH_PLACES = 24, 512
_PLACE_VOLUME, _PLACE_REACH, _PLACE_BYTES = 128 << 10, 16, 2 << 20
_MOST_PLACE_BYTES = 32 << 20
_ENOUGH_SITES, _ENOUGH_READS = 50, 1000
_MOST_MISMATCHES = 0.15
_DEEPEST = 10_000
_WELL_BELOW = 0.8


class Profile(NamedTuple):
    """What later stages need to know of a library, in values that JSON can hold."""

    strand_convention: str
    depth: int
    """The depth, in fragments, that the median sampled base lies at."""
    masks: dict[str, list[int]]
    """By the strand's name, the end masks that the M-bias calls for."""
    m_bias: mbias.Curves
    cpc: list[int]
    """The fragments that show a CpC's first cytosine unconverted, and converted. Only the larger sample counts them."""
    warnings: list[str]
    cohort_masks: dict[str, list[int]] | None = None
    """The workflow fills these in for the strands that ask for them."""

    def settle(self, settings: ParseSettings) -> ParseSettings:
        """The settings, with what was learnt in place of each `auto`."""
        derived = self.masks | (self.cohort_masks or {})
        mask_ot, mask_ob = (
            cast(EndMask, tuple(derived[strand])) if isinstance(asked, str) else asked
            for strand, asked in zip(mbias.STRANDS, (settings.mask_ot, settings.mask_ob), strict=True)
        )
        return dataclasses.replace(settings, strand_convention=self.strand_convention, mask_ot=mask_ot, mask_ob=mask_ob)

    def thinned(self, settings: ParseSettings, depths: Iterable[int]) -> list[ParseSettings]:
        """Settled settings that thin the library to each of the `depths` that is well below its own."""
        lower = [depth for depth in depths if depth < _WELL_BELOW * self.depth]
        return [dataclasses.replace(self.settle(settings), keep_fraction=depth / self.depth) for depth in lower]


class _Conversion(NamedTuple):
    """Of the fragments that show some kind of cytosine, the share that show it converted."""

    share: float
    sites: int


@dataclasses.dataclass
class _Tally:
    """Sums over the sampled places. Strands are as the standard convention reads the flags."""

    read_counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(len(OUTCOMES), np.int64))
    depths: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(_DEEPEST + 1, np.int64))
    cytosines: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, 2, 3), np.int64))
    """By context (CpG, CpC or CpT) and by strand (own, other): unconverted fragments, converted ones, and sites."""
    background: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((2, 2), np.int64))
    """The first two of those at CpCs, without the sites where the opposite strand shows a variant."""
    ends: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(mbias.SHAPE, mbias.SUMS))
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
        for own, unconverted, converted, step, contexts in (
            (OT, C, T, 1, ([G], [C, T])),
            (OB, G, A, -1, ([C], [G, A])),
        ):
            for context, neighbours in enumerate(contexts):
                seen = counts.fragments[at[(bases[at] == unconverted) & np.isin(bases[at + step], neighbours)]]
                for other in (0, 1):
                    shown = seen[:, own ^ other, [unconverted, converted]]
                    self.cytosines[context, other] += [*shown.sum(axis=0), shown.any(axis=1).sum()]

    def add_background(self, counts: Counts) -> None:
        bases = counts.reference.bases
        for own, unconverted, converted in ((OT, C, T), (OB, G, A)):
            seen = counts.fragments[own + np.flatnonzero((bases[:-1] == unconverted) & (bases[1:] == unconverted))]
            shown = seen[:, :, [unconverted, converted]]
            for other in (0, 1):
                plain = ~is_variant(*shown[:, own ^ other ^ 1].T)
                self.background[other] += shown[plain, own ^ other].sum(axis=0)

    def rates(self, context: int) -> list[_Conversion]:
        return [
            _Conversion(converted / max(unconverted + converted, 1), sites)
            for unconverted, converted, sites in self.cytosines[context]
        ]


def profile_library(
    alignments: Alignments, settings: ParseSettings, threads: int = 1, thorough: bool = False
) -> Profile:
    """Check a library, warn of what looks odd, and learn what `Profile.settle` needs.

    If `thorough`, or if a mask is to be derived, M-bias and background come from a second, larger sample. A
    thorough profile is for the QC, which is left to warn of M-bias.
    """
    alignments.warn_of_skipped_contigs()
    masks = settings.mask_ot, settings.mask_ob
    plain = dataclasses.replace(settings, strand_convention="standard", mask_ot=NO_MASK, mask_ob=NO_MASK)
    tally = _sample(alignments, plain, threads)
    _check_reference(alignments, tally)
    warnings: list[str] = []
    convention = _strand_convention(alignments.label, tally, settings.strand_convention, warnings)
    duplicates_count = settings.exclude_flags & DUPLICATE and tally.read_counts[OUTCOMES.index("used")] >= _ENOUGH_READS
    if duplicates_count and not tally.read_counts[OUTCOMES.index("duplicate")]:
        warnings.append("no sampled read is marked as a duplicate; mark them, unless they are removed")
    bases = np.cumsum(tally.depths * np.arange(len(tally.depths)))

    if thorough or any(isinstance(mask, str) for mask in masks):
        tally = _sample(alignments, plain, threads, thorough=True)
    ends = mbias.own_strands(tally.ends, convention)
    found = Profile(
        strand_convention=convention,
        depth=int(np.searchsorted(bases, bases[-1] / 2)),
        masks=mbias.needed_masks(ends),
        m_bias=mbias.curves(ends),
        cpc=tally.background[int(convention == "reversed")].tolist(),
        warnings=warnings,
    )
    for warning in warnings:
        log.warning("%s: %s", alignments.label, warning)
    if masks == (NO_MASK, NO_MASK) and any(map(any, found.masks.values())) and not thorough:
        advice = bias_warning(found.masks, prefix="--")
        log.warning("%s: %s, which takes a larger sample and may find more", alignments.label, advice)
    elif AUTO in masks:
        log.info("%s: the M-bias calls for the masks %s", alignments.label, mask_text(found.masks, prefix="--"))
    return found


def shows_conversion(alignments: Alignments, threads: int = 1) -> bool:
    """Whether the CpGs of one strand are plainly converted."""
    tally = _sample(alignments, ParseSettings(strand_convention="standard"), threads)
    low, high = sorted(tally.rates(0))
    return high.sites >= _ENOUGH_SITES and _is_converted(low.share, high.share)


def read_profile(path: Path) -> Profile:
    """From the JSON in which the workflow keeps it."""
    try:
        return Profile(**json.loads(path.read_text()))
    except (TypeError, ValueError) as error:
        raise TapwoodError(f"{path}: damaged, or left by another release; delete it and run again") from error


def mask_text(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    """Both strands' masks, as a user would set them."""
    return " ".join(f"{prefix}n{strand} {','.join(map(str, mask))}" for strand, mask in masks.items())


def bias_warning(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    return f"methylation is biased at the ends of reads; set {mask_text(masks, prefix)}, or set both to auto"


def is_variant(unconverted: np.ndarray, converted: np.ndarray) -> np.ndarray:
    """Which cytosines are no guide to the chemistry, by their counts on the strand that conversion leaves alone."""
    return (converted > 0) & (10 * converted >= unconverted + converted)


def _sample(alignments: Alignments, settings: ParseSettings, threads: int, thorough: bool = False) -> _Tally:
    places = _places(alignments, _THOROUGH_PLACES if thorough else _PLACES)
    # A panel has few places, so each must give more.
    share = _THOROUGH_PLACES * _PLACE_BYTES // max(len(places), 1)
    most = min(share, _MOST_PLACE_BYTES) if thorough else _PLACE_BYTES

    def count(place: tuple[str, int, int]) -> tuple[np.ndarray, tuple[Counts, np.ndarray] | None]:
        contig, start, end = place
        reads, read_counts = first_reads(alignments, contig, read_filter(start, end, settings), most)
        if reads is None:
            return read_counts, None
        start, end = max(start, int(reads.rows["start"].min())), min(end, int(reads.rows["end"].max()))
        piler = Piler(alignments.reference, contig, start - 1, end + 1, settings)
        pileup = piler.pile_up(CPU, reads)
        return read_counts, (count_fragments(CPU, piler.stretch, [pileup]), mbias.tally_ends(pileup))

    tally = _Tally()
    for read_counts, found in ordered_map(count, places, threads):
        tally.read_counts += read_counts
        if found is not None:
            (tally.add_background if thorough else tally.add)(found[0])
            mbias.add_sums(tally.ends, found[1])
    return tally


def _places(alignments: Alignments, count: int) -> list[tuple[str, int, int]]:
    """Ranges at even steps through the file's volume. Where reads are sparse, a range is widened."""
    if not alignments.volumes:
        return []
    contigs = [contig for contig in alignments.reference.lengths if contig in alignments.volumes]
    firsts = np.cumsum([0] + [len(alignments.volumes[contig]) for contig in contigs])
    total = np.cumsum(np.concatenate([alignments.volumes[contig] for contig in contigs]))
    places: list[tuple[str, int, int]] = []
    for tile in np.unique(np.searchsorted(total, (np.arange(count) + 0.5) * total[-1] / count)).tolist():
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


def _is_converted(low: float, high: float) -> bool:
    """From the two strands' rates. Variants at CpGs make about 1% of both look converted."""
    return bool(high > 2 * low + 0.02)


def _strand_convention(label: str, tally: _Tally, request: str, warnings: list[str]) -> str:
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
    converted = _is_converted(low, high)
    if enough and not converted:
        warnings.append(f"no methylation was seen ({high:.1%} of CpGs read as converted)")
    seen = "reversed" if converted and swapped.share == high and swapped.sites >= 10 else "standard"
    if request == "auto" and seen == "reversed":
        log.info("%s: a reversed library (read 2 is the original strand)", label)
    if request not in ("auto", seen) and enough and converted:
        warnings.append(f"called as a {request} library, as asked, but it looks {seen}")
    return seen if request == "auto" else request
