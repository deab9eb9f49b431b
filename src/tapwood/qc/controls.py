"""Conversion and background rates from the control contigs."""

import math
from typing import NamedTuple

import numpy as np

from tapwood.engine.windows import plan_windows
from tapwood.evidence.parse import parse_window
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.profile.library import is_variant
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.threads import ordered_map

_Z = 1.959964  # of a 95% interval


class Rate(NamedTuple):
    """How many fragments show a cytosine kept, and turned."""

    kept: int = 0
    turned: int = 0

    @property
    def bases(self) -> int:
        return self.kept + self.turned

    @property
    def value(self) -> float | None:
        return self.turned / self.bases if self.bases else None

    @property
    def interval(self) -> list[float] | None:
        """Wilson's, which stays sound near 0 and 1."""
        if not self.bases:
            return None
        centre, reach = self.turned + _Z**2 / 2, _Z * math.sqrt(self.turned * self.kept / self.bases + _Z**2 / 4)
        return [min(max((centre + sign * reach) / (self.bases + _Z**2), 0), 1) for sign in (-1, 1)]


def check_controls(reference: Reference, spike_ins: SpikeIns) -> None:
    for contig in spike_ins.contigs:
        if contig not in reference.lengths:
            raise reference.no_such_contig(f"control {contig}", contig)


def control_rate(alignments: Alignments, contig: str | None, settings: ParseSettings, threads: int) -> Rate:
    """Of the fragments that show both bases of a reference CpG, outside the end masks and the control's variants."""
    if contig is None:
        return Rate()

    def count(window: Window) -> list[int]:
        cpgs = parse_window(alignments, window, settings)[0].cpgs
        cpgs = cpgs[window.owns(cpgs["position"]) & (cpgs["ref"] == (C, G)).all(axis=1)]
        plain = ~is_variant(cpgs["no_snp"], cpgs["snp"])
        return [cpgs[name][plain].sum(dtype=np.int64) for name in ("paired_unmod", "paired_mod")]

    windows = plan_windows(alignments, Regions.whole({contig: alignments.reference.lengths[contig]}))
    return Rate(*np.sum([[0, 0], *ordered_map(count, windows, threads)], axis=0).tolist())
