"""One sample's QC, from its profile, the tallies of its calls and its controls. docs/qc.md gives the keys."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.slippage import slip_table
from tapwood.profile.library import Profile, bias_warning
from tapwood.profile.mbias import STRANDS
from tapwood.qc.controls import LEAST_CONVERSION, MOST_BACKGROUND, Rate, unused_controls
from tapwood.qc.drops import drop_warnings
from tapwood.qc.settings import SpikeIns
from tapwood.qc.tally import Tally, figures
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import OUTCOMES

Summary = dict[str, Any]

_LOW_CONVERSION, _HIGH_BACKGROUND, _LOW_DEPTH = 0.95, 0.01, 10
_PERIODS = {"homopolymer": 1, "dinucleotide": 2}


class Tallies(NamedTuple):
    """What a call leaves behind for its QC, in values that JSON can hold."""

    read_counts: list[int]
    """By `OUTCOMES`."""
    by_contig: dict[str, Tally]


def summarise(sample: str, profile: Profile, settled: ParseSettings, tallies: Tallies, spike_ins: SpikeIns) -> Summary:
    """The QC JSON's content. `settled` are the settings that the reads were parsed with."""
    rates = {contig: Rate(*counts) for contig, counts in profile.controls.items()}
    conversion, unmethylated = (
        Rate() if contig is None else rates[contig]
        for contig in (spike_ins.methylated_control, spike_ins.unmethylated_control)
    )
    summary = {
        "sample": sample,
        "strand_convention": profile.strand_convention,
        "wrong_strand_share": profile.wrong_strand_share,
        **_rate_figures("conversion", conversion),
        **_rate_figures("background", unmethylated if unmethylated.bases else Rate(*profile.cpc)),
        "background_source": "control" if unmethylated.bases else "CpC",
        "context_rates": profile.context_rates,
        "methylated_contexts": list(profile.priors),
        "reads": dict(zip((name.lower().replace(" ", "_") for name in OUTCOMES), tallies.read_counts, strict=True)),
        **figures(tallies.by_contig, spike_ins.contigs),
        "masks": {
            "used": dict(zip(STRANDS, map(list, (settled.mask_ot, settled.mask_ob)), strict=True)),
            "needed": profile.masks,
        },
        "m_bias": profile.m_bias,
        "slippage": _slippage(profile),
    }
    warnings = [
        *profile.warnings,
        *unused_controls(rates, spike_ins, profile.control_rates),
        *_rate_warnings(summary),
        *drop_warnings(tallies.read_counts),
        *_call_warnings(summary),
    ]
    return {"warnings": warnings, **summary}


def as_json(summary: Summary) -> str:
    """A key a line, since the histograms would otherwise run to thousands of lines."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in summary.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _rate_figures(name: str, rate: Rate) -> dict[str, Any]:
    return {f"{name}_rate": rate.value, f"{name}_interval": rate.interval, f"{name}_bases": rate.bases}


def _slippage(profile: Profile) -> dict[str, list[float]] | None:
    """By the kind of repeat and its copies, the share of molecules that slip. Without reads, nothing is fitted."""
    if not profile.depth:
        return None
    rates = 10 ** (slip_table(profile.slippage) / -10)
    return {name: rates[period].round(6).tolist() for name, period in _PERIODS.items()}


def _rate_warnings(summary: Summary) -> Iterator[str]:
    """A rate is judged by its whole interval, so that chance alone raises no alarm."""
    conversion, background = summary["conversion_rate"], summary["background_rate"]
    if (
        conversion is not None
        and conversion >= LEAST_CONVERSION
        and summary["conversion_interval"][1] < _LOW_CONVERSION
    ):
        yield f"conversion is {conversion:.1%}, under {_LOW_CONVERSION:.0%}; β understates methylation"
    is_misnamed = summary["background_source"] == "control" and background > MOST_BACKGROUND
    if background is not None and not is_misnamed and summary["background_interval"][0] > _HIGH_BACKGROUND:
        is_blurred = summary["background_source"] == "CpC" and any(
            name.startswith("CC") for name in summary["methylated_contexts"]
        )
        advice = "CpCs may be methylated, so name a control" if is_blurred else "β overstates low methylation"
        yield f"background is {background:.1%}, over {_HIGH_BACKGROUND:.0%}; {advice}"


def _call_warnings(summary: Summary) -> Iterator[str]:
    used, needed = summary["masks"]["used"], summary["masks"]["needed"]
    if (enough := {strand: np.maximum(used[strand], needed[strand]).tolist() for strand in STRANDS}) != used:
        yield bias_warning(enough)
    depth = summary["depth"]["median"]
    if depth is not None and depth < _LOW_DEPTH:
        yield f"the median depth is {depth}, under {_LOW_DEPTH}; many heterozygous variants will be missed"
