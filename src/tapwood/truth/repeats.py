"""Left-align an indel through the repeat that holds it, as in the normalisation of Tan et al. (2015)."""

import functools

from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.truth.edits import Edit

MOST_SHIFT = 2000
"""The most bases by which an indel slides, which bounds the work in a satellite."""

REPEAT_NAMES = ("none", "short_homopolymer", "long_homopolymer", "tandem")
"""The kinds of repeat by which indels are stratified. The constants below are their indexes."""
_NONE, _SHORT_HOMOPOLYMER, _LONG_HOMOPOLYMER, _TANDEM = range(len(REPEAT_NAMES))
_SHORTEST_REPEAT = 4
"""The fewest bases that count as a repeat. It must also have two whole units."""
_LONG_RUN = 10
"""The fewest bases in a long homopolymer."""
_BLOCK = 1 << 16
"""The bases of the reference that `ContigText` decodes and caches at a time."""


class ContigText:
    """A contig's letters, cached for many small look-ups near one another. Threads may share it."""

    def __init__(self, reference: Reference, contig: str) -> None:
        self._block = functools.lru_cache(4)(lambda n: decode(reference.fetch(contig, n * _BLOCK, (n + 1) * _BLOCK)))

    def between(self, start: int, end: int) -> str:
        """Return the letters from `start` up to `end`, with N beyond the contig's ends."""
        number, offset = divmod(start, _BLOCK)
        text = self._block(number)[offset : offset + max(end - start, 0)]
        while len(text) < end - start:
            number += 1
            text += self._block(number)[: end - start - len(text)]
        return text


def left_aligned(indel: Edit, text: ContigText) -> Edit:
    """Return the leftmost edit with the same effect.

    In `GCACAT`, `AC` inserted after `GCAC` becomes `CA` inserted after `G`.
    """
    start, end, inserted = indel
    moved, before = inserted or text.between(start, end), text.between(start - MOST_SHIFT, start)
    shift = 0
    while shift < MOST_SHIFT and "N" != before[-1 - shift] == moved[(-1 - shift) % len(moved)]:
        shift += 1
    turn = -shift % len(moved)
    return Edit(start - shift, end - shift, inserted[turn:] + inserted[:turn])


def repeat_end(indel: Edit, text: ContigText) -> int:
    """Return the position at which a left-aligned indel would end if it were right-aligned."""
    start, end, inserted = indel
    moved, after = inserted or text.between(start, end), text.between(end, end + MOST_SHIFT)
    shift = 0
    while shift < MOST_SHIFT and "N" != after[shift] == moved[shift % len(moved)]:
        shift += 1
    return end + shift


def repeat_kind(indel: Edit, end: int, text: ContigText) -> int:
    """Return the index in `REPEAT_NAMES` of the reference's repeat whose units a left-aligned indel changes.

    `end` is where that repeat ends, as `repeat_end` gives it.
    """
    moved = indel.bases or text.between(indel.start, indel.end)
    unit, length = (moved + moved).index(moved, 1), end - indel.start
    if length < max(_SHORTEST_REPEAT, 2 * unit):
        return _NONE
    if unit > 1:
        return _TANDEM
    return _LONG_HOMOPOLYMER if length >= _LONG_RUN else _SHORT_HOMOPOLYMER
