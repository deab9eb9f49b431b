"""Tell true methylation outside CpGs, as plants and neurons have it, from a fault of the conversion.

A fault makes every context look about equally methylated. An enzyme has its favourites: CHG in plants, and CA in
neurons.
"""

import re
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from tapwood.chemistry.rates import CHEMISTRIES
from tapwood.chemistry.readout import methylated_share

CHG, CHH = "C[ACT]G", "C[ACT][ACT]"
"""These patterns match the trinucleotides of each kind."""
_FAVOURED = (CHG, "CA.")
"""These patterns match the trinucleotides that plants, and neurons, methylate most."""
_SPARED = "CC[ACT]"
"""This pattern matches those that both methylate least."""
_LEAST_RATIO = 2
"""The favoured trinucleotides of a truly methylated sample have at least this many times the methylation of those."""


def context_levels(summary: Mapping[str, Any]) -> dict[str, float | None]:
    """Return the share of each trinucleotide's cytosines that read as methylated, from a sample's QC JSON."""
    rates, polarity = summary["context_rates"], CHEMISTRIES[summary["chemistry"]].converts_methylated
    levels = methylated_share(polarity, np.array(list(rates.values()), float)).tolist()
    return {name: None if rates[name] is None else level for name, level in zip(rates, levels, strict=True)}


def mean_level(summary: Mapping[str, Any], pattern: str) -> float | None:
    """Return the mean of those shares over the trinucleotides that match a pattern, or None if none was covered."""
    levels = [level for name, level in context_levels(summary).items() if re.match(pattern, name) and level is not None]
    return fmean(levels) if levels else None


def methylates(summary: Mapping[str, Any], pattern: str) -> bool:
    """Return whether any trinucleotide that starts as the pattern does is among the sample's methylated contexts."""
    return any(re.match(pattern, name) for name in summary["methylated_contexts"])


def is_methylated_outside_cpgs(summary: Mapping[str, Any]) -> bool:
    """Return whether the contexts differ too much for a fault of the conversion. CpCs then cannot measure one."""
    least = _LEAST_RATIO * (mean_level(summary, _SPARED) or 0)
    return any(methylates(summary, pattern) and (mean_level(summary, pattern) or 0) >= least for pattern in _FAVOURED)
