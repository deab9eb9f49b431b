"""Give each window what its neighbours know of the fragments and the phase sets that reach into it."""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tapwood.evidence.epireads import REACH, Epireads
from tapwood.genome.window import Window
from tapwood.phasing.fragment_cpgs import FragmentCpgs
from tapwood.phasing.phase_sets import Phases

_PAD = 2 * REACH
"""A window looks this many bases past its ends.

A fragment may lie `REACH` beyond a phase set, and have its mate up to `REACH` farther on.
"""
TILE = 1 << 16
"""A phased VCF's long sets are scanned in tiles of this many bases. The first window that reaches a tile owns it."""
BEFORE_ALL = -(1 << 31)
"""This position lies before every real one."""


class Part(NamedTuple):
    """A part holds what one window knows: its epireads, its CpGs and its phased variants."""

    window: Window
    epireads: list[Epireads]
    cpgs: FragmentCpgs
    phases: Phases
    after: int = BEFORE_ALL
    """The previous window on this contig ends here. It is `BEFORE_ALL` for the first window."""

    @property
    def reach(self) -> tuple[int, int]:
        """The start and end of the range that this window's fragments can touch."""
        distance = _PAD + max((some.longest for some in self.epireads), default=0)
        return self.window.start - distance, self.window.end + distance


class Neighbourhood(NamedTuple):
    """A neighbourhood holds a window's own part, and all the parts that overlap the range from `start` to `end`."""

    own: Part
    parts: list[Part]
    start: int
    end: int


def neighbourhoods(parts: Iterable[Part], has_long_sets: bool) -> Iterator[Neighbourhood]:
    """Yield each window's neighbourhood in order, once all the later windows that it needs have arrived."""
    held: collections.deque[Part] = collections.deque()
    done = 0  # This many of the held parts have been yielded.

    def release(is_last: bool) -> Iterator[Neighbourhood]:
        nonlocal done
        while done < len(held):
            found = _around(held[done], held, has_long_sets)
            if not is_last and found.end > held[-1].window.end:
                return
            yield found
            done += 1
            while done > 1 and held[0].reach[1] <= found.own.window.end:
                held.popleft()
                done -= 1

    for part in parts:
        if held and held[-1].window.contig != part.window.contig:
            yield from release(is_last=True)
            held.clear()
            done = 0
        held.append(part._replace(after=held[-1].window.end) if held else part)
        yield from release(is_last=False)
    yield from release(is_last=True)


def _around(own: Part, held: Iterable[Part], has_long_sets: bool) -> Neighbourhood:
    """Return a window's neighbourhood, which takes in the whole of each phase set that starts in the window.

    Of long sets, it takes in only the tiles that the window owns.
    """
    rows, window = own.phases.rows, own.window
    ends = rows["set_end"][(rows["phase_set"] > window.start) & ~rows["in_long_set"]]
    last, last_tile = max(window.end, int(ends.max(initial=0))), (window.end - 1) // TILE * TILE
    if has_long_sets and last_tile >= own.after:
        last = max(last, last_tile + TILE)
    reaches = [part.reach for part in held if window.start <= part.window.start < last]
    start, end = min(start for start, _ in reaches), max(last + _PAD, *(end for _, end in reaches))
    return Neighbourhood(
        own, [part for part in held if part.window.end > start and part.window.start < end], start, end
    )
