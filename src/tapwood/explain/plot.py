"""An explained site as a picture: its fragments by strand, and a waterfall of each allele's log-odds."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

from tapwood.explain.site import Allele, Site
from tapwood.explain.text import START, unscored_lines, verdict
from tapwood.genome.bases import LETTERS, N
from tapwood.runtime.files import whole_file

_BASE_COLOURS = ("#009e73", "#56b4e9", "#e69f00", "#cc79a7")
_FOR, _AGAINST, _INK = "#0072b2", "#d55e00", "#444444"
_WIDTH, _COUNTS_HEIGHT, _ROW_HEIGHT, _MARGIN_ROWS = 11, 1.9, 0.3, 5


def plot_site(site: Site, ml: float, path: Path) -> None:
    """The suffix of `path` chooses the format."""
    heights = [_COUNTS_HEIGHT, *(_ROW_HEIGHT * (len(allele.steps) + _MARGIN_ROWS) for allele in site.alleles)]
    figure = Figure((_WIDTH, sum(heights)), dpi=150, layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.06))
    first, *others = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat
    title = [f"{site.name}  reference {LETTERS[site.ref]}", *([] if site.alleles else unscored_lines(site))]
    _draw_counts(_panel(first, "\n".join(title)), site.counts)
    for part, allele in zip(others, site.alleles, strict=True):
        _draw_waterfall(_panel(part, f"{verdict(site, allele, ml)}  ({allele.forest} forest)"), allele, ml)
    with whole_file(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower())


def _panel(part: SubFigure, title: str) -> Axes:
    part.suptitle(title, x=0.01, ha="left", parse_math=False)  # a contig's name may hold dollar signs
    axes = part.subplots()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.invert_yaxis()
    return axes


def _draw_counts(axes: Axes, counts: np.ndarray) -> None:
    depth = max(counts.sum(axis=1).max(), 1)
    for base, colour in zip(range(N), _BASE_COLOURS, strict=True):
        bars = axes.barh(["OT", "OB"], counts[:, base], left=counts[:, :base].sum(axis=1), color=colour)
        labels = [f"{count} {LETTERS[base]}" if count > depth / 40 else "" for count in counts[:, base]]
        axes.bar_label(bars, labels, label_type="center")
    axes.set(xlabel="fragments", xlim=(0, depth))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_waterfall(axes: Axes, allele: Allele, ml: float) -> None:
    changes = np.array([step.change for step in allele.steps])
    levels, rows = allele.start + np.append(0, np.cumsum(changes)), np.arange(len(changes) + 2)
    colours = np.where(changes > 0, _FOR, _AGAINST)
    bars = axes.barh(rows[1:-1], changes, left=levels[:-1], height=0.7, color=colours)
    axes.bar_label(bars, [f"{change:+.2f}" for change in changes], padding=4, fontsize="small")
    axes.vlines(levels, rows[:-1], rows[1:], color=_INK, linewidth=0.6)
    for row, level in ((0, levels[0]), (rows[-1], levels[-1])):
        axes.plot(level, row, "o", color=_INK)
        axes.annotate(f"{level:.2f}", (level, row), (7, 0), textcoords="offset points", va="center", weight="bold")
    label = "log-odds of a variant"
    if 0 < ml < 1:
        axes.axvline(math.log(ml / (1 - ml)), color=_INK, linestyle=":", linewidth=1, zorder=0)
        label += " (it passes from the dotted line)"
    names = [f"{step.words}: {step.value}" if step.value else step.words for step in allele.steps]
    axes.set_yticks(rows, [START, *names, "this allele"])
    axes.set_xlabel(label)
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
