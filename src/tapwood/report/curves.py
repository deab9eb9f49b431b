"""The lines that the report and MultiQC both draw, from the QC JSON's content."""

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
"""A point of M-bias from fewer is only noise."""
LENGTH_BIN, _LONGEST_SHOWN = 5, 1000
_FEWEST_CPGS = 20
_FEWEST_COPIES = 4  # shorter repeats are not measured


def m_bias(summary: Mapping[str, Any], strand: str, end: str) -> Curve:
    """β by the base's number, from 1 at the read's end."""
    curve = summary["m_bias"][strand][end]
    points = enumerate(zip(curve["bases"], curve["beta"], strict=True), 1)
    return {number: beta for number, (bases, beta) in points if bases >= FEWEST_BASES}


def betas(summary: Mapping[str, Any]) -> Curve:
    """The percentage of CpGs by the middle of each bin."""
    counts = summary["beta"]["histogram"]
    return {round((index + 0.5) / len(counts), 4): share for index, share in enumerate(_percentages(counts))}


def depths(summary: Mapping[str, Any]) -> Curve:
    """The percentage of CpG bases that have at least each depth."""
    curve: Curve = {}
    left = 100.0
    for depth, share in enumerate(_percentages(summary["depth"]["histogram"])):
        curve[depth], left = round(left, 3), left - share
    return curve


def by_density(summary: Mapping[str, Any], key: str) -> Curve:
    """`depth` or `beta` by the number of each class of CpG density. Depth is a percentage of that of all CpGs."""
    figures = summary["cpg_density"]
    scale = 100 / summary["depth"]["mean"] if key == "depth" and summary["depth"]["mean"] else 1
    points = enumerate(zip(figures["cpgs"], figures[key], strict=True))
    return {number: scale * value for number, (cpgs, value) in points if cpgs >= _FEWEST_CPGS and value is not None}


def fragment_lengths(summary: Mapping[str, Any]) -> Curve:
    """The percentage of fragments in each few bases of length, without the longest."""
    shares = _percentages(summary["fragment_length"]["histogram"]) if summary["fragment_length"] else []
    starts = range(0, min(len(shares) + LENGTH_BIN, _LONGEST_SHOWN), LENGTH_BIN) if shares else ()
    return {start + LENGTH_BIN // 2: round(sum(shares[start : start + LENGTH_BIN]), 3) for start in starts}


def slippage(summary: Mapping[str, Any], repeat: str) -> Curve:
    """The percentage of molecules that slip, by the repeat's copies."""
    rates = summary["slippage"][repeat] if summary["slippage"] else []
    return {copies: 100 * rate for copies, rate in enumerate(rates) if copies >= _FEWEST_COPIES}


def _percentages(counts: list[int]) -> list[float]:
    total = sum(counts)
    return [100 * count / total for count in counts] if total else []
