"""Define the window: the stretch of a contig that goes through the stages as one."""

from typing import NamedTuple

import numpy as np

from tapwood.genome.regions import within

HALO = 640
"""Reads up to this many bases beyond a window are read too, so that no site's result depends on where it ends."""
NEIGHBOURHOOD = 2048
"""Fragments are counted up to this many bases beyond a window, for the variants there tell of its own zygosity."""
ASSEMBLY_REACH = 640
"""Reads up to this many bases beyond that help to assemble the haplotypes by which those in it are realigned."""
RESTORING_REACH = 800
"""The longest fragment, in bases, in which an unmapped read is placed beside its mate.

Records this much further out are looked at, since their reads may reach in once they are restored.
"""
MARGIN = 2
"""Sites and CpGs are found this many bases past a window, since a cytosine's context depends on their genotypes."""


class Window(NamedTuple):
    """The unit of work. It owns the positions from `start` up to `end`, and reports those that are targets.

    A CpG with one base in a target is reported whole, so windows reach one base past each target.
    """

    contig: str
    start: int
    end: int
    targets: np.ndarray
    """The intervals to report: sorted, disjoint, 0-based and half-open, as an array of shape (n, 2)."""
    volume: int
    """An estimate of the compressed bytes that the window's reads take."""
    previous_end: int = 0
    """The end of the previous window on this contig, or 0. Reads that start before it are counted there."""

    def reaches(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the positions that lie in a target."""
        return within(self.targets, positions)

    def owns(self, positions: np.ndarray) -> np.ndarray:
        """Return a mask of the positions that belong to this window, and not to a neighbour."""
        return (self.start <= positions) & (positions < self.end)
