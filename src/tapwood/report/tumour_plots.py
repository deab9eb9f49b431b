"""Draw a tumour's copy number, its allele fractions and its spectrum of mutations."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tapwood.report.plots import COLOURS, CROWD, note_if_empty

HEIGHT = 6.2
"""The figure's height, in inches."""
CHANGE_COLOURS = {"neutral": COLOURS[7], "gain": COLOURS[1], "loss": COLOURS[0], "loh": COLOURS[2]}
_FARTHEST = 2.0
"""Log ratios are drawn up to this far from 0."""
_NAMED_SHARE = 0.012
"""A contig is named on the axis if it has this share of its length."""


def tumour(figure: Figure, figures: Mapping[str, Any]) -> None:
    """Draw the content of a tumour's JSON."""
    axes = figure.subplot_mosaic("DDD;MMM;FSS", height_ratios=[3, 1.6, 3])
    _copy_number(axes["D"], axes["M"], figures["copy_number"] or {})
    _fractions(axes["F"], figures["fractions"])
    _spectrum(axes["S"], figures["spectrum"])


def _copy_number(depth: Axes, balance: Axes, contigs: Mapping[str, Any]) -> None:
    """Lay the contigs end to end, each from its first segment to its last."""
    spans = np.array([(own["segments"][0]["start"], own["segments"][-1]["end"]) for own in contigs.values()])
    sizes = np.diff(spans.reshape(-1, 2)).ravel()
    ends = np.cumsum(sizes)
    for own, span, end in zip(contigs.values(), spans, ends, strict=True):
        shift, ratios = end - span[1], np.clip(own["log2_ratios"], -_FARTHEST, _FARTHEST)
        depth.plot(np.add(own["positions"], shift), ratios, ".", color=CROWD, markersize=2.5, alpha=0.6)
        for each in own["segments"]:
            place, colour = (each["start"] + shift, each["end"] + shift), CHANGE_COLOURS[each["change"]]
            depth.plot(place, [np.clip(each["log2_ratio"], -_FARTHEST, _FARTHEST)] * 2, color=colour, linewidth=2.5)
            if each["minor_fraction"] is not None:
                balance.plot(place, [each["minor_fraction"]] * 2, color=colour, linewidth=2.5)
    is_named = sizes >= _NAMED_SHARE * sizes.sum()
    for axes in (depth, balance):
        note_if_empty(axes, "too few bases")
        axes.set_xlim(0, max(sizes.sum(), 1))
        axes.set_xticks(ends, [])
    names = [name.removeprefix("chr") for name in itertools.compress(contigs, is_named)]
    balance.set_xticks((ends - sizes / 2)[is_named], names, minor=True, parse_math=False)
    balance.tick_params(axis="x", which="minor", length=0)
    depth.set(title="Copy number", ylabel="log2 of the depth ratio", ylim=(-1.05 * _FARTHEST, 1.05 * _FARTHEST))
    balance.set(ylabel="minor fraction", ylim=(-0.02, 0.55))


def _fractions(axes: Axes, counts: list[int]) -> None:
    axes.stairs(counts, np.linspace(0, 1, len(counts) + 1), fill=True, color=CROWD)
    axes.set(title="Allele fractions", xlabel="fraction", ylabel="somatic variants", ylim=(0, 1.05 * max(*counts, 1)))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _spectrum(axes: Axes, counts: Mapping[str, int]) -> None:
    """Draw the 96 substitutions in six groups. Within a group they go from A[.]A to T[.]T."""
    changes = [name[2:-2] for name in counts]
    groups = list(dict.fromkeys(changes))
    axes.bar(range(len(counts)), list(counts.values()), color=[COLOURS[groups.index(each)] for each in changes])
    axes.set_xticks([changes.index(each) + (changes.count(each) - 1) / 2 for each in groups], groups)
    axes.set(title="Spectrum", xlabel="by the bases on each side", ylim=(0, 1.05 * max(*counts.values(), 1)))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(False, axis="x")
