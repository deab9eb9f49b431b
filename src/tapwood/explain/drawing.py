"""Lay out a cluster's fragments under the haplotypes that it is called with, as rows of equal length."""

import enum
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import onward
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.table import ChemistryTable
from tapwood.evidence.alleles import Alleles
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.haplotypes import HAPLOTYPE_BASE, Scoring, align, diagonals, scoring_for, spell
from tapwood.evidence.indel_sites import CLEAR
from tapwood.evidence.layout import unpack
from tapwood.evidence.segments import BOTH, HALF_QUALITY, LEFT, SEGMENT_BASE
from tapwood.explain.spelling import ref_and_alt
from tapwood.genome.bases import LETTERS
from tapwood.runtime.jit import kernel, wide

MOST_ROWS = 12
"""The most rows of fragments that are drawn under one haplotype."""

_FIT = np.dtype([(name, "i8") for name in ("cost", "left_end", "right_start", "left", "right")])
"""A segment's `Alignment` to a haplotype, and its `diagonals`."""


class Mark(enum.Enum):
    """How a haplotype's base compares with the reference, or a fragment's with its haplotype."""

    NOTHING = enum.auto()
    MATCH = enum.auto()
    CONVERTED = enum.auto()
    MISMATCH = enum.auto()
    GAP = enum.auto()
    """The base is missing, or is an extra one."""
    POOR = enum.auto()
    """The base's quality is too low to use."""


class Cell(NamedTuple):
    """One character of a drawing, and how it is marked."""

    letter: str
    mark: Mark


Cells = tuple[Cell, ...]
_BLANK = Cell(" ", Mark.NOTHING)
"""The cell where a fragment shows nothing."""
_SPACER = Cell("-", Mark.NOTHING)
"""The cell that pads the reference or a haplotype where another row has an insertion."""
_MISSING = Cell("-", Mark.GAP)
"""The cell of a deleted base."""

_Placed = tuple[tuple[int, Cell], ...]
"""Cells in order, each after its place, which is its index in the cluster's reference. An inserted base has the place
of the base before it.
"""


class DrawnRow(NamedTuple):
    """One row of a drawing. It stands for a number of fragments of one strand that look the same."""

    strand: int
    fragments: int
    cells: Cells


class Stack(NamedTuple):
    """A haplotype as it is drawn, over the fragments that fit it best."""

    name: str
    about: str
    """The haplotype's alleles, in words."""
    cells: Cells
    rows: list[DrawnRow]
    fragments: int
    """The number of its fragments, including those that the rows leave out."""
    with_gap: int
    """The number of those that have a gap against the haplotype."""


class Drawing(NamedTuple):
    """A cluster's reference from `start` up to `end`, over its haplotypes. `site_column` is the explained site's."""

    start: int
    end: int
    site_column: int
    reference: Cells
    stacks: list[Stack]


def draw_cluster(
    clusters: Clusters, index: int, pair: np.ndarray, alleles: Alleles, chemistry: ChemistryTable, position: int
) -> Drawing:
    """Draw the fragments of cluster number `index`, each under the called haplotype that it fits best.

    `pair` has the two called haplotypes, each with a bit for each of its members. `position` is the site that is being
    explained. Fragments that fit both about as well get a stack of their own.
    """
    cluster, called = clusters.rows[index], np.unique(pair)
    segments = clusters.segments[clusters.starts[index] : clusters.starts[index + 1]]
    room, lengths = np.empty((len(called), cluster["room"]), HAPLOTYPE_BASE), np.empty(len(called), np.int64)
    fits = np.empty((len(segments), len(called)), _FIT)
    _fit(clusters, index, called, alleles, scoring_for(chemistry), room, lengths, fits)
    haplotypes = [bases[:length] for bases, length in zip(room, lengths, strict=True)]

    names = ["haplotype"] if len(called) == 1 else ["haplotype 1", "haplotype 2"]
    abouts = [_changes(cluster, alleles, int(members)) for members in called]
    homes = fits["cost"].argmin(axis=1)
    if len(called) == 2 and (is_unclear := np.ptp(fits["cost"], axis=1) < CLEAR).any():
        names, abouts, homes[is_unclear] = [*names, "either"], [*abouts, "drawn on haplotype 1"], 2

    origin, pad = int(cluster["start"] - cluster["pad"]), int(cluster["pad"])
    places, site = range(pad, int(cluster["end"]) - origin), position - origin
    found: list[Counter[tuple[int, _Placed]]] = [Counter() for _ in names]
    for segment, by_haplotype, home in zip(segments, fits, homes, strict=True):
        codes = clusters.bases[segment["first"] :][: segment["length"]]
        placed = _place_segment(segment, codes.tolist(), haplotypes[home % 2], by_haplotype[home % 2], chemistry)
        found[home][int(segment["strand"]), tuple(entry for entry in placed if entry[0] in places)] += 1

    shown = [_choose(counts, site) for counts in found]
    tops = [_place_haplotype(haplotypes[home % 2], cluster["reference"], places) for home in range(len(names))]
    widths = dict.fromkeys(places, 1)
    for placed in [*tops, *(placed for keys in shown for _, placed in keys)]:
        widths |= {place: max(widths[place], count) for place, count in Counter(place for place, _ in placed).items()}
    stacks = [
        Stack(
            name=name,
            about=about,
            cells=_spread(top, widths, _SPACER),
            rows=[DrawnRow(strand, counts[strand, placed], _spread(placed, widths, _BLANK)) for strand, placed in keys],
            fragments=counts.total(),
            with_gap=sum(count for (_, placed), count in counts.items() if _has_gap(placed)),
        )
        for name, about, top, counts, keys in zip(names, abouts, tops, found, shown, strict=True)
    ]
    reference = tuple((place, Cell(LETTERS[cluster["reference"][place]], Mark.MATCH)) for place in places)
    site_column = sum(width for place, width in widths.items() if place < site)
    return Drawing(int(cluster["start"]), int(cluster["end"]), site_column, _spread(reference, widths, _SPACER), stacks)


@kernel
def _fit(
    clusters: Clusters,
    index: int,
    called: np.ndarray,
    alleles: Alleles,
    scoring: Scoring,
    room: np.ndarray,
    lengths: np.ndarray,
    fits: np.ndarray,
) -> None:
    """Spell the called haplotypes into `room` and `lengths`, and align each of the cluster's segments to each."""
    cluster, pad = clusters.rows[index], wide(clusters.rows[index]["pad"])
    for copy in range(len(called)):
        lengths[copy] = spell(cluster, alleles, called[copy], scoring, room[copy])
        haplotype = room[copy][: lengths[copy]]
        for number in range(len(fits)):
            segment, fit = clusters.segments[clusters.starts[index] + number], fits[number, copy]
            fit["cost"], fit["left_end"], fit["right_start"] = align(segment, clusters.bases, haplotype, pad, scoring)
            fit["left"], fit["right"] = diagonals(segment, haplotype, pad)


def _changes(cluster: np.void, alleles: Alleles, members: int) -> str:
    """Return in words the alleles of the haplotype whose bits are `members`."""
    rows = [row for member, row in enumerate(cluster["rows"]) if members >> member & 1]
    changes = sorted((int(alleles.rows[row]["position"]) + 1, *ref_and_alt(alleles, row)) for row in rows)
    return ", ".join(f"{position} {ref}>{alt}" for position, ref, alt in changes) or "as the reference"


def _place_haplotype(haplotype: np.ndarray, reference: np.ndarray, places: range) -> _Placed:
    placed = [(place, _MISSING) for place in np.setdiff1d(places, haplotype["place"]).tolist()]
    for base, place, is_inserted in haplotype[["base", "place", "is_inserted"]].tolist():
        mark = Mark.GAP if is_inserted else Mark.MATCH if base == reference[place] else Mark.MISMATCH
        placed += [(place, Cell(LETTERS[base], mark))] * (place in places)
    return tuple(placed)


def _place_segment(
    segment: np.void, codes: list[int], haplotype: np.ndarray, fit: np.void, chemistry: ChemistryTable
) -> _Placed:
    """Return the cells of a segment, as it aligns to a haplotype.

    If the segment is anchored on only one side, the size of any gap is unknown, so all its bases lie as that anchor has
    them.
    """
    _, left_end, right_start, left, right = fit.tolist()
    if segment["anchors"] != BOTH:
        left_end = right_start = len(codes) if segment["anchors"] == LEFT else 0
    has_gap = left_end > 0 and right_start < len(codes)
    if has_gap:  # a slip reads some bases twice, and the first reading is drawn as the insertion
        left_end = max(min(left_end, right_start + right - left), 0)

    bases, strand = haplotype["base"].tolist(), int(segment["strand"])
    cells = [[_BLANK] for _ in bases]
    for i in (*range(left_end), *range(right_start, len(codes))):
        if 0 <= (at := i + (left if i < left_end else right)) < len(bases):
            cells[at] = [_compare(codes[i], strand, bases, at, chemistry)]
    if has_gap and left + left_end <= len(bases):
        for at in range(left + left_end, right + right_start):
            cells[at] = [_MISSING]
        cells[left + left_end - 1] += [Cell(_letter(code), Mark.GAP) for code in codes[left_end:right_start]]
    return tuple((place, cell) for place, some in zip(haplotype["place"].tolist(), cells, strict=True) for cell in some)


def _letter(code: int) -> str:
    return LETTERS[unpack(code, SEGMENT_BASE)] if unpack(code, HALF_QUALITY) else "?"


def _compare(code: int, strand: int, haplotype: Sequence[int], at: int, chemistry: ChemistryTable) -> Cell:
    """Return the cell of a segment's base that lies at index `at` of a haplotype."""
    base, step = unpack(code, SEGMENT_BASE), onward(strand)
    if not unpack(code, HALF_QUALITY):
        return Cell(_letter(code), Mark.POOR)
    is_converted = (
        (haplotype[at], base) == (unconverted_base(strand), converted_base(strand))
        and 0 <= at + 2 * step < len(haplotype)
        and chemistry.may_convert(strand, haplotype[at + step], haplotype[at + 2 * step])
    )
    return Cell(
        _letter(code), Mark.MATCH if base == haplotype[at] else Mark.CONVERTED if is_converted else Mark.MISMATCH
    )


def _has_gap(placed: _Placed) -> bool:
    return any(cell.mark is Mark.GAP for _, cell in placed)


def _choose(counts: Counter[tuple[int, _Placed]], site: int) -> list[tuple[int, _Placed]]:
    """Choose up to `MOST_ROWS` rows to draw.

    The commonest rows of each sort are taken in turn, so that the cap hides no strand, no gap and no mismatch at the
    site.
    """

    def rarity(key: tuple[int, _Placed]) -> tuple[int, int, list[str]]:
        return -counts[key], sum(cell == _BLANK for _, cell in key[1]), [cell.letter for _, cell in key[1]]

    seen: Counter[tuple[int, bool, bool]] = Counter()
    turns = {}
    for strand, placed in sorted(counts, key=lambda key: (rarity(key), key[0])):
        sort = strand, _has_gap(placed), any(place == site and cell.mark is Mark.MISMATCH for place, cell in placed)
        seen[sort] += 1
        turns[strand, placed] = seen[sort]
    return sorted(sorted(turns, key=turns.__getitem__)[:MOST_ROWS], key=lambda key: (key[0], rarity(key)))


def _spread(placed: _Placed, widths: dict[int, int], filler: Cell) -> Cells:
    """Return a row's cells, with each place padded by `filler` to the width of the row that inserts most after it."""
    by_place = defaultdict(list)
    for place, cell in placed:
        by_place[place].append(cell)
    return tuple(cell for place, width in widths.items() for cell in (by_place[place] + [filler] * width)[:width])
