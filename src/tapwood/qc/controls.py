"""Conversion and background rates from the control contigs."""

import math
from typing import NamedTuple

import numpy as np

from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.profile.cytosines import is_variant
from tapwood.qc.settings import SpikeIns

_Z = 1.959964  # of a 95% interval


class Rate(NamedTuple):
    """How many fragments show a cytosine unconverted, and converted."""

    unconverted: int = 0
    converted: int = 0

    @property
    def bases(self) -> int:
        return self.unconverted + self.converted

    @property
    def value(self) -> float | None:
        return self.converted / self.bases if self.bases else None

    @property
    def interval(self) -> list[float] | None:
        """Wilson's, which stays sound near 0 and 1."""
        if not self.bases:
            return None
        centre, reach = (
            self.converted + _Z**2 / 2,
            _Z * math.sqrt(self.converted * self.unconverted / self.bases + _Z**2 / 4),
        )
        return [min(max((centre + sign * reach) / (self.bases + _Z**2), 0), 1) for sign in (-1, 1)]


def check_controls(reference: Reference, spike_ins: SpikeIns) -> None:
    for contig in spike_ins.contigs:
        if contig not in reference.lengths:
            raise reference.no_such_contig(f"control {contig}", contig)


def control_counts(window: Window, cpgs: np.ndarray) -> np.ndarray:
    """A `Rate`'s counts, from fragments that show both bases of a reference CpG, outside end masks and variants."""
    cpgs = cpgs[window.owns(cpgs["position"]) & (cpgs["ref"] == (C, G)).all(axis=1)]
    plain = ~is_variant(cpgs["no_snp"], cpgs["snp"])
    return np.array([cpgs[name][plain].sum(dtype=np.int64) for name in ("paired_unmod", "paired_mod")])
