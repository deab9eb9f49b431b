"""Run forests that stay resident on a device."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tapwood.forest.binning import on_host
from tapwood.forest.ensemble import Forest
from tapwood.forest.tables import as_table
from tapwood.forest.vote_cpu import CpuVoter
from tapwood.runtime.device import Device


class _DeviceVoter(Protocol):
    def votes(self, tables: Sequence[Any]) -> list[Any]: ...


class Voter:
    """Several forests, ready to vote. Any number of threads may use one voter at once.

    `threads` is how many more threads one call may start to get through a large table.
    """

    def __init__(self, forests: Sequence[Forest], device: Device, threads: int = 1) -> None:
        self._widths = [forest.n_features for forest in forests]
        self._device = device
        self._engine: _DeviceVoter
        if device == "cpu":
            self._engine = CpuVoter(forests, threads)
        else:
            from tapwood.forest.vote_gpu import GpuVoter

            self._engine = GpuVoter(forests, threads)

    def votes(self, tables: Sequence[Any]) -> list[np.ndarray]:
        """For one table a forest, each row's int32 votes, from 0 to that forest's `full_vote`.

        A CuPy table given to a GPU voter is read in place, and its votes stay on the GPU.
        """
        tables = [as_table(table) for table in tables]
        widths = [table.shape[1] for table in tables]
        if widths != self._widths:
            raise ValueError(f"the forests take tables of {self._widths} features, not of {widths}")
        return self._engine.votes([on_host(table) for table in tables] if self._device == "cpu" else tables)
