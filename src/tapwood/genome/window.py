"""The stretch of a contig that goes through the stages as one."""

from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import within

HALO = 320
"""Reads this far beyond a window are read too, so that no site's result depends on where its window ends."""
RESTORING_REACH = 800
"""The longest fragment in which an unmapped read is placed. Records this far beyond the halo are looked at, since
their reads may reach into it once they are restored."""
MARGIN = 2
"""Sites and CpGs are found this far past a window, since a cytosine's context depends on their genotypes."""


class Window(NamedTuple):
    """The unit of work. It owns the positions from `start` up to `end`, and reports those that are targets.

    A CpG with one base in a target is reported whole, so windows reach one base past each target.
    """

    contig: str
    start: int
    end: int
    targets: np.ndarray
    volume: int
    """Roughly the compressed bytes of its reads."""
    previous_end: int = 0
    """Where the contig's window before this one ends. Reads that start earlier are counted there."""

    def reaches(self, positions: np.ndarray) -> np.ndarray:
        """Which positions lie in a target."""
        return within(self.targets, positions)

    def owns(self, positions: np.ndarray) -> np.ndarray:
        """Which positions are this window's, and not a neighbour's."""
        return (self.start <= positions) & (positions < self.end)
