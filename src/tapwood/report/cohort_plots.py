"""Draw the plots that compare the samples' methylation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tapwood.report.plots import CROWD, name_mark

_MOST_NAMED = 80  # The dendrogram names its leaves for up to this many samples. More would make it too tall.
_INCHES_A_NAME = 0.17  # Each name needs this much height to be legible.
_USUAL_HEIGHT = 4.2  # The figure is at least this many inches high.
_NAMES_WIDTH = 0.45  # The names get this share of the dendrogram's width, beside it.


class Compared(NamedTuple):
    likeness: Mapping[str, Any]
    """This has the fields of a `Likeness`."""
    colours: Sequence[str]
    """Every sample of the run has a colour here, whether or not it was compared."""

    @property
    def height(self) -> float:
        count = len(self.likeness["samples"])
        return max(_USUAL_HEIGHT, _INCHES_A_NAME * count + 0.8) if count <= _MOST_NAMED else 1.5 * _USUAL_HEIGHT


def components_and_tree(figure: Figure, compared: Compared) -> None:
    """Draw the first two principal components, beside the average-linkage (UPGMA) dendrogram."""
    scatter, tree = figure.subplots(1, 2)
    for number, place in zip(compared.likeness["samples"], compared.likeness["components"], strict=True):
        _dot(scatter, compared, number, *place)
    first, second = (f"PC{n} ({share:.0%} of the variance)" for n, share in enumerate(compared.likeness["variance"], 1))
    scatter.set(title="Principal components", xlabel=first, ylabel=second)
    scatter.set_aspect("equal", "datalim")
    _tree(tree, compared)


def _tree(axes: Axes, compared: Compared) -> None:
    samples, joins = compared.likeness["samples"], compared.likeness["joins"]
    leaves = [[leaf] for leaf in range(len(samples))]
    for one, other, _ in joins:
        leaves.append(leaves[one] + leaves[other])
    rows = {leaf: row for row, leaf in enumerate(leaves[-1])}
    places: list[tuple[float, float]] = [(0, rows[leaf]) for leaf in range(len(samples))]
    for one, other, height in joins:
        (x1, y1), (x2, y2) = places[one], places[other]
        axes.plot([x1, height, height, x2], [y1, y1, y2, y2], color=CROWD, linewidth=0.9)
        places.append((height, (y1 + y2) / 2))
    is_named, top = len(samples) <= _MOST_NAMED, joins[-1][2] or 1
    for leaf, number in enumerate(samples):
        _dot(axes, compared, number, 0, rows[leaf])
        if is_named:
            axes.text(-0.03 * top, rows[leaf], name_mark(number), va="center", fontsize=9, in_layout=False)
    axes.set(title="Average linkage", xlabel="root mean square difference in β", yticks=[])
    axes.set_xticks([tick for tick in axes.get_xticks() if tick >= 0])
    axes.set(xlim=(1.05 * top, -top * (_NAMES_WIDTH if is_named else 0.03)), ylim=(len(samples) - 0.4, -0.6))
    axes.spines["left"].set_visible(False)


def _dot(axes: Axes, compared: Compared, number: int, x: float, y: float) -> None:
    size = 6 if len(compared.colours) <= _MOST_NAMED else 3
    axes.plot(x, y, "o", markersize=size, color=compared.colours[number], gid=f"sample-{number}")
