"""Slide an indel along the repeat that holds it, to find its one normal place."""

import functools

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.truth.edits import Edit

MOST_SHIFT = 2000
"""No indel slides further, which bounds the work in a satellite."""

REPEAT_NAMES = ("none", "short_homopolymer", "long_homopolymer", "tandem")
_NONE, _SHORT_HOMOPOLYMER, _LONG_HOMOPOLYMER, _TANDEM = range(len(REPEAT_NAMES))
_SHORTEST_REPEAT, _LONG_RUN = 4, 10
_BLOCK = 1 << 16


class ContigText:
    """A contig's letters, quick for many small reads near one another. Threads may share it."""

    def __init__(self, reference: Reference, contig: str) -> None:
        self._block = functools.lru_cache(4)(lambda n: decode(reference.fetch(contig, n * _BLOCK, (n + 1) * _BLOCK)))

    def between(self, start: int, end: int) -> str:
        """The letters from `start` up to `end`, with N beyond the contig's ends."""
        number, offset = divmod(start, _BLOCK)
        text = self._block(number)[offset : offset + max(end - start, 0)]
        while len(text) < end - start:
            number += 1
            text += self._block(number)[: end - start - len(text)]
        return text


def left_aligned(indel: Edit, text: ContigText) -> Edit:
    """The leftmost edit with the same effect: in `GCACAT`, `AC` inserted after `GCAC` is `CA` inserted after `G`."""
    start, end, inserted = indel
    moved, before = inserted or text.between(start, end), text.between(start - MOST_SHIFT, start)
    shift = 0
    while shift < MOST_SHIFT and "N" != before[-1 - shift] == moved[(-1 - shift) % len(moved)]:
        shift += 1
    turn = -shift % len(moved)
    return Edit(start - shift, end - shift, inserted[turn:] + inserted[:turn])


def repeat_end(indel: Edit, text: ContigText) -> int:
    """Where a left-aligned indel would end if it were right-aligned."""
    start, end, inserted = indel
    moved, after = inserted or text.between(start, end), text.between(end, end + MOST_SHIFT)
    shift = 0
    while shift < MOST_SHIFT and "N" != after[shift] == moved[shift % len(moved)]:
        shift += 1
    return end + shift


def repeat_kind(indel: Edit, end: int, text: ContigText) -> int:
    """The place in `REPEAT_NAMES` of the reference's repeat, up to `end`, whose units a left-aligned indel changes."""
    moved = indel.bases or text.between(indel.start, indel.end)
    unit, length = (moved + moved).index(moved, 1), end - indel.start
    if length < max(_SHORTEST_REPEAT, 2 * unit):
        return _NONE
    if unit > 1:
        return _TANDEM
    return _LONG_HOMOPOLYMER if length >= _LONG_RUN else _SHORT_HOMOPOLYMER
