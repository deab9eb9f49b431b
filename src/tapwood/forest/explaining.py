"""Compute exact integrated gradients (Sundararajan et al. 2017) of a forest that stays resident on a device."""

from typing import Any, Protocol

import numpy as np

from tapwood.forest.ensemble import Forest
from tapwood.forest.explain_cpu import CpuExplainer
from tapwood.forest.lines import Baselines, check_values
from tapwood.forest.tables import as_table, on_host
from tapwood.runtime.device import Device


class _DeviceExplainer(Protocol):
    def hold(self, baselines: np.ndarray, scales: np.ndarray) -> Any: ...

    def attributions(self, table: Any, starts: Any) -> Any: ...


class Explainer:
    """A forest, and the baselines last used with it. Any number of threads may use one explainer at once."""

    def __init__(self, forest: Forest, device: Device, threads: int = 1) -> None:
        self._forest, self._device = forest, device
        self._held: tuple[Baselines, Any] | None = None
        self._engine: _DeviceExplainer
        if device != "gpu":
            self._engine = CpuExplainer(forest, threads)
        else:
            from tapwood.forest.explain_gpu import GpuExplainer

            self._engine = GpuExplainer(forest)

    def attributions(self, table: Any, baselines: Baselines) -> Any:
        """Return each feature's part in the change from the baselines' mean output to each row's output.

        The result is float64 of shape (rows, features), and more than two classes give a last axis. A CuPy table given
        to a GPU explainer is read in place, and its attributions stay on the GPU.
        """
        table = as_table(table)
        if not table.shape[1] == baselines.rows.shape[1] == self._forest.n_features:
            raise ValueError(f"the forest takes rows and baselines of {self._forest.n_features} features")
        check_values(table, self._forest)
        held = self._held
        if held is None or not held[0].equals(baselines):
            check_values(baselines.rows, self._forest)
            held = self._held = baselines, self._engine.hold(baselines.rows, baselines.scales(self._forest))
        found = self._engine.attributions(table if self._device == "gpu" else on_host(table), held[1])
        return found[:, :, 0] if found.shape[2] == 1 else found
