"""Turn a sample's QC JSON into the lines that both the report and MultiQC draw, each as a map from x to y."""

from collections.abc import Mapping
from typing import Any

Curve = dict[float, float]

END_TITLES = {
    "read1_5prime": "read 1, 5' end",
    "read1_3prime": "read 1, 3' end",
    "read2_5prime": "read 2, 5' end",
    "read2_3prime": "read 2, 3' end",
}
FEWEST_BASES = 30
"""A point of M-bias needs this many bases, since one from fewer is only noise."""
LENGTH_BIN = 5  # Fragment lengths are summed in bins of this many bases, which smooths the line.
_LONGEST_SHOWN = 1000  # The line ends at this many bases, so that rare long fragments do not stretch the axis.
_FEWEST_CPGS = 20  # A class of CpG density needs this many CpGs to be drawn, since a mean of fewer is only noise.
_FEWEST_COPIES = 4  # Slippage is not measured in repeats of fewer copies.


def m_bias(summary: Mapping[str, Any], strand: str, end: str) -> Curve:
    """Return β by position in the read, counted from 1 at the given end."""
    curve = summary["m_bias"][strand][end]
    points = enumerate(zip(curve["bases"], curve["beta"], strict=True), 1)
    return {number: beta for number, (bases, beta) in points if bases >= FEWEST_BASES}


def betas(summary: Mapping[str, Any]) -> Curve:
    """Return the percentage of CpGs in each bin of β, keyed by the bin's middle."""
    counts = summary["beta"]["histogram"]
    return {round((index + 0.5) / len(counts), 4): share for index, share in enumerate(_percentages(counts))}


def depths(summary: Mapping[str, Any]) -> Curve:
    """Return the percentage of CpG bases that have at least each depth."""
    curve: Curve = {}
    left = 100.0
    for depth, share in enumerate(_percentages(summary["depth"]["histogram"])):
        curve[depth], left = round(left, 3), left - share
    return curve


def by_density(summary: Mapping[str, Any], key: str) -> Curve:
    """Return `depth` or `beta` for each numbered class of CpG density.

    Depth is a percentage of the mean at all CpGs.
    """
    figures = summary["cpg_density"]
    scale = 100 / summary["depth"]["mean"] if key == "depth" and summary["depth"]["mean"] else 1
    points = enumerate(zip(figures["cpgs"], figures[key], strict=True))
    return {number: scale * value for number, (cpgs, value) in points if cpgs >= _FEWEST_CPGS and value is not None}


def fragment_lengths(summary: Mapping[str, Any]) -> Curve:
    """Return the percentage of fragments in each bin of length, keyed by the bin's middle."""
    shares = _percentages(summary["fragment_length"]["histogram"]) if summary["fragment_length"] else []
    starts = range(0, min(len(shares) + LENGTH_BIN, _LONGEST_SHOWN), LENGTH_BIN) if shares else ()
    return {start + LENGTH_BIN // 2: round(sum(shares[start : start + LENGTH_BIN]), 3) for start in starts}


def slippage(summary: Mapping[str, Any], repeat: str) -> Curve:
    """Return the percentage of molecules that gain or lose a repeat unit (stutter), by the repeat's copies."""
    rates = summary["slippage"][repeat] if summary["slippage"] else []
    return {copies: 100 * rate for copies, rate in enumerate(rates) if copies >= _FEWEST_COPIES}


def _percentages(counts: list[int]) -> list[float]:
    total = sum(counts)
    return [100 * count / total for count in counts] if total else []
