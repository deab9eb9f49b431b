"""Plot an explained site: its fragments by strand and by haplotype, and each allele's log-odds."""

import math
import re
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from tapwood.explain.drawing import Cells, Drawing, Mark
from tapwood.explain.picture import Picture
from tapwood.explain.picture_plot import draw_picture, picture_height
from tapwood.explain.site import Allele, Site
from tapwood.explain.text import START, STRANDS, cell_sign, drawing_title, stack_note, unscored_lines, verdict
from tapwood.genome.bases import LETTERS, N
from tapwood.runtime.files import whole_file

_BASE_COLOURS = ("#009e73", "#56b4e9", "#e69f00", "#cc79a7")
"""The colours of A, C, G and T."""
_FOR = "#0072b2"
"""The colour of a feature that raises the log-odds."""
_AGAINST = "#d55e00"
"""The colour of a feature that lowers them."""
_INK = "#444444"
"""The colour of lines and notes."""
_MARKS = {
    Mark.MATCH: ("#e3e7ec", "match"),
    Mark.CONVERTED: ("#9fd3f2", "converted"),
    Mark.MISMATCH: ("#f29a5c", "mismatch"),
    Mark.GAP: ("#d9a3e0", "missing or extra base"),
    Mark.POOR: ("#f7f7f2", "too poor to use"),
}
"""The colour of each mark, and its words in the legend."""
_WIDTH = 11
"""A figure's width in inches, unless a wide cluster needs more."""
_COUNTS_HEIGHT = 1.7
"""The height of the panel of base counts without its title, in inches."""
_ROW_HEIGHT = 0.3
"""The height of one feature's bar and its spacing, in inches."""
_MARGIN_ROWS = 5
"""The rows or lines that a panel gets besides those of its features or fragments."""
_LINE_HEIGHT = 0.19
"""The height of a line of a title or of bases, in inches."""
_CELL_WIDTH = 0.11
"""The least width of one drawn base, in inches."""
_LABEL_WIDTH = 1.5
"""The room for the labels beside the bases, in inches."""
_FEWEST_COLUMNS = 50
"""A narrower cluster's bases are drawn as wide as if it had this many columns."""


def plot_site(site: Site, ml: float, path: Path) -> None:
    """Write a site's figure to `path`, whose suffix chooses the format. An allele passes from probability `ml`."""
    title, drawing = [f"{site.name}  reference {LETTERS[site.ref]}", *unscored_lines(site)], site.drawing
    width, heights = float(_WIDTH), [_COUNTS_HEIGHT + _LINE_HEIGHT * len(title)]
    if drawing:
        width = max(width, _LABEL_WIDTH + _CELL_WIDTH * len(drawing.reference))
        heights.append(_LINE_HEIGHT * (_line_count(drawing) + _MARGIN_ROWS))
    heights += [_ROW_HEIGHT * (len(allele.steps) + _MARGIN_ROWS) for allele in site.alleles]
    figure = Figure((width, sum(heights)), dpi=150, layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.06))
    parts = iter(figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)
    _draw_counts(_panel(next(parts), "\n".join(title)), site.counts)
    if drawing:
        _draw_haplotypes(_panel(next(parts), drawing_title(site.contig, drawing)), drawing)
    for part, allele in zip(parts, site.alleles, strict=True):
        _draw_waterfall(_panel(part, f"{verdict(allele, ml)}  ({allele.forest} forest)"), allele, ml)
    _save(figure, path)


def plot_region(picture: Picture, path: Path) -> None:
    figure = Figure((_WIDTH, picture_height(picture)), dpi=150, layout="constrained")
    draw_picture(figure, picture)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with whole_file(path) as partial, partial.open("wb") as file:  # given a name, Pillow refuses a pipe
        figure.savefig(file, format=path.suffix[1:].lower())


def _shortened(text: str) -> str:
    """Return the text with each long allele cut down to its first bases and its length."""
    return re.sub(r"[ACGT]{17,}", lambda bases: f"{bases[0][:6]}…[{len(bases[0])}]", text)


def _panel(part: SubFigure, title: str) -> Axes:
    # A contig's name may hold dollar signs.
    part.suptitle(_shortened(title), x=0.01, ha="left", fontsize=11, parse_math=False)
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


def _line_count(drawing: Drawing) -> int:
    """Count a drawing's lines: the reference, and for each haplotype a space, its note, its bases and its rows."""
    return 1 + sum(3 + len(stack.rows) for stack in drawing.stacks)


def _draw_haplotypes(axes: Axes, drawing: Drawing) -> None:
    line = 0
    _draw_cells(axes, line, drawing.reference, is_fragment=False)
    labels = {line: "reference"}
    for stack in drawing.stacks:
        line += 3
        axes.text(-0.5, line - 1, _shortened(stack_note(stack)), va="center", fontsize="small", color=_INK)
        _draw_cells(axes, line, stack.cells, is_fragment=False)
        labels[line] = stack.name
        for row in stack.rows:
            line += 1
            _draw_cells(axes, line, row.cells, is_fragment=True)
            labels[line] = f"{row.fragments} {STRANDS[row.strand]}"
    axes.plot(drawing.site_column, -1, "v", color=_INK, clip_on=False)
    axes.set_yticks(list(labels), list(labels.values()), fontsize="small")
    axes.set(xticks=[], xlim=(-0.5, max(len(drawing.reference), _FEWEST_COLUMNS) - 0.5), ylim=(line + 0.5, -1.5))
    axes.spines["bottom"].set_visible(False)
    keys = [Patch(facecolor=colour, edgecolor=_INK, linewidth=0.3, label=words) for colour, words in _MARKS.values()]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(0, 0), ncols=len(keys), fontsize="small", frameon=False)


def _draw_cells(axes: Axes, line: int, cells: Cells, is_fragment: bool) -> None:
    """Draw one line of bases.

    A fragment is a grey bar with letters only where it differs. A haplotype has all its letters.
    """
    boxes = []
    for column, cell in enumerate(cells):
        is_match = cell.mark is Mark.MATCH
        if cell.mark in _MARKS and (is_fragment or not is_match):
            boxes.append(Rectangle((column - 0.5, line - 0.42), 1, 0.84, facecolor=_MARKS[cell.mark][0], linewidth=0))
        if not (is_fragment and is_match):
            letter, weight = (cell_sign(cell), "normal") if is_fragment else (cell.letter, "bold")
            axes.text(column, line, letter, ha="center", va="center_baseline", family="monospace", weight=weight)
    axes.add_collection(PatchCollection(boxes, match_original=True, antialiased=False))


def _draw_waterfall(axes: Axes, allele: Allele, ml: float) -> None:
    """Draw a waterfall chart, which goes feature by feature from the baselines' log-odds to the allele's."""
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
