"""Measure the conversion rate and the background rate on the control contigs (spike-ins)."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.rates import is_sound
from tapwood.genome.bases import C, G
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.profile.context_rates import is_variant
from tapwood.qc.settings import SpikeIns

_Z = 1.959964
"""The normal quantile of a two-sided 95% interval."""
_FEW_BASES = 1000
"""The fewest CpG bases in usable reads with which calls take a rate from a control."""
_KINDS = {"methylated": True, "unmethylated": False}
"""The controls in the order of `SpikeIns`, each with whether its CpGs are methylated."""


class Rate(NamedTuple):
    """The numbers of fragments that show a cytosine unconverted, and converted."""

    unconverted: int = 0
    converted: int = 0

    @property
    def bases(self) -> int:
        return self.unconverted + self.converted

    @property
    def value(self) -> float | None:
        """The converted share, or None if there are no bases."""
        return self.converted / self.bases if self.bases else None

    def exceeds(self, most: float) -> bool:
        """Return whether all of the share's 95% interval lies over `most`."""
        return (self.interval or [0])[0] > most

    @property
    def interval(self) -> list[float] | None:
        """The 95% score interval of Wilson (1927), which stays sound near 0 and 1. It is None if there are no bases."""
        if not self.bases:
            return None
        centre, reach = (
            self.converted + _Z**2 / 2,
            _Z * math.sqrt(self.converted * self.unconverted / self.bases + _Z**2 / 4),
        )
        return [min(max((centre + sign * reach) / (self.bases + _Z**2), 0), 1) for sign in (-1, 1)]


def check_controls(reference: Reference, spike_ins: SpikeIns) -> None:
    """Refuse a control contig that the reference lacks."""
    for contig in spike_ins.contigs:
        if contig not in reference.lengths:
            raise reference.no_such_contig(f"control {contig}", contig)


def sound_rates(
    controls: Mapping[str, Rate], spike_ins: SpikeIns, wrong_strand: float, chemistry: str
) -> list[float | None]:
    """Return the conversion rate and the background rate that calls can take from the controls.

    Each allows for the `wrong_strand` share of fragments. It is None if its control is not named, has too few bases, or
    gives a rate that is not plausible for the chemistry.
    """
    rates = []
    for contig, is_methylated in zip(astuple(spike_ins), _KINDS.values(), strict=True):
        rate = controls.get(contig, Rate())
        value = rate.converted / max(rate.converted + rate.unconverted * (1 - wrong_strand), 1)
        rates.append(
            round(value, 4) if rate.bases >= _FEW_BASES and is_sound(value, is_methylated, chemistry) else None
        )
    return rates


def unused_controls(controls: Mapping[str, Rate], spike_ins: SpikeIns, rates: Sequence[float | None]) -> Iterator[str]:
    """Yield a warning for each named control that `sound_rates` passed over."""
    for contig, kind, sound in zip(astuple(spike_ins), _KINDS, rates, strict=True):
        if contig is None or sound is not None:
            continue
        if (rate := controls[contig]).bases < _FEW_BASES:
            seen = f"only {rate.bases:,}" if rate.bases else "no"
            yield f"the control {contig} has {seen} CpG bases in usable reads; check that it was spiked in"
        else:
            yield f"the control {contig} is {rate.value:.1%} converted, so calls do not use it; check that it is {kind}"


def control_counts(window: Window, cpgs: np.ndarray) -> np.ndarray:
    """Return a `Rate`'s two counts from a window's `CPG_COUNTS`.

    Only fragments that show both bases of a reference CpG count, outside end masks and variants.
    """
    cpgs = cpgs[window.owns(cpgs["position"]) & (cpgs["ref"] == (C, G)).all(axis=1)]
    plain = ~is_variant(cpgs["no_snp"], cpgs["snp"])
    return np.array([cpgs[name][plain].sum(dtype=np.int64) for name in ("paired_unconverted", "paired_converted")])
