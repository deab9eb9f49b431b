"""Count the votes of forests that stay resident on a device."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

from tapwood.forest.ensemble import Forest
from tapwood.forest.layout import HAS_INFINITY
from tapwood.forest.tables import INFINITE, NotFiniteError, as_table, on_host
from tapwood.forest.vote_cpu import CpuVoter
from tapwood.runtime.device import Device


class _DeviceVoter(Protocol):
    def votes(self, tables: Sequence[Any]) -> tuple[list[Any], set[int]]:
        """Return each table's votes, and the set of its batches' flaws: 0, or the bits `HAS_NAN` and `HAS_INFINITY`."""


class Voter:
    """Several forests, ready to vote. Any number of threads may use one voter at once.

    `threads` is how many more threads one call may start to get through a large table.
    """

    def __init__(self, forests: Sequence[Forest], device: Device, threads: int = 1) -> None:
        self._forests, self._device, self._threads = forests, device, threads
        self._is_raw = device == "wgpu" or not all(forest.is_binned for forest in forests)
        self._usual = self._load(self._is_raw)

    def votes(self, tables: Sequence[Any]) -> list[Any]:
        """Take one table for each forest, and return for each its rows' int32 sums of their leaves' votes.

        The shape is (rows,) for two classes, and else (rows, outputs). A CuPy table given to a GPU voter is read in
        place, and its votes stay on the GPU.
        """
        tables = [as_table(table) for table in tables]
        widths, wanted = [table.shape[1] for table in tables], [forest.n_features for forest in self._forests]
        if widths != wanted:
            raise ValueError(f"the forests take tables of {wanted} features, not of {widths}")
        tables = tables if self._device == "gpu" else list(map(on_host, tables))
        votes, flaws = self._usual.votes(tables)
        if any(flaws) and any(forest.missing_right is None for forest in self._forests):
            raise NotFiniteError
        if any(flaws) and not self._is_raw:
            votes, flaws = self._raw.votes(tables)
        if any(flaw & HAS_INFINITY for flaw in flaws):
            raise ValueError(INFINITE)
        return votes

    @functools.cached_property
    def _raw(self) -> _DeviceVoter:
        """The voter on raw nodes, which is loaded only when a table first holds a value that is not finite."""
        return self._load(is_raw=True)

    def _load(self, is_raw: bool) -> _DeviceVoter:
        if self._device == "gpu":
            from tapwood.forest.vote_gpu import GpuVoter

            return GpuVoter(self._forests, self._threads, is_raw)
        if self._device == "wgpu":
            from tapwood.forest.vote_wgpu import WgpuVoter

            return WgpuVoter(self._forests, self._threads)
        return CpuVoter(self._forests, self._threads, is_raw)
