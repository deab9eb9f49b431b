"""Draw a region's fragments as lines, with a filled or an open circle at each CpG."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tapwood.explain.picture import KEY, Picture

_COLOURS = ("#6a7685", "#0072b2", "#d55e00")
"""The colours of fragments with no haplotype, of haplotype 1 and of haplotype 2."""
_LANE_HEIGHT = 0.1
"""The height of one lane of fragments, in inches."""
_TITLE_LANES = 4.5
"""The room above a group for its title and alleles, in lanes."""
_MARGIN = 0.9
"""The height that a figure has besides its groups, in inches."""
_CIRCLE = 22
"""The size of a CpG's circle, in square points."""


def picture_height(picture: Picture) -> float:
    """Return the height, in inches, that a figure needs for a picture."""
    return _MARGIN + _LANE_HEIGHT * sum(len(group.lanes) + _TITLE_LANES for group in picture.groups)


def draw_picture(figure: Figure, picture: Picture) -> None:
    axes, top = figure.subplots(), 0.0
    for group in picture.groups:
        colour, top = _COLOURS[group.haplotype], top + _TITLE_LANES
        axes.text(0, top - 2.6, group.title, transform=axes.get_yaxis_transform(), color=colour, weight="bold")
        for position, allele in group.alleles:
            axes.vlines(position + 1, top - 0.6, top + len(group.lanes) - 0.5, color=colour, linewidth=0.6, alpha=0.5)
            axes.text(position + 1, top - 0.9, allele, ha="center", fontsize="x-small", color=colour)
        placed = [(top + number, each) for number, lane in enumerate(group.lanes) for each in lane]
        lanes, starts, ends = zip(*((y, each.start + 1, each.end) for y, each in placed), strict=True)
        axes.hlines(lanes, starts, ends, colour, linewidth=0.6)
        xs, ys = zip(*((at + 1, y) for y, each in placed for at in each.cpgs), strict=True)
        fills = [colour if state else "white" for _, each in placed for state in each.states]
        axes.scatter(xs, ys, _CIRCLE, fills, edgecolors=colour, linewidths=0.6, zorder=3)
        top += len(group.lanes)
    if not picture.groups:
        axes.text(0.5, 0.5, "no fragment shows a CpG here", transform=axes.transAxes, ha="center")
    edge = (picture.end - picture.start) / 100 + 1
    axes.set(xlim=(picture.start - edge, picture.end + edge), ylim=(top + 0.5, 0), yticks=[])
    axes.set_xlabel(f"{picture.name}    {KEY}", parse_math=False)  # a contig's name may hold dollar signs
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(False)
