"""Draw the report's plots as SVG. A line carries its sample's number, and only the page knows the name."""

import html
import io
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from tapwood.evidence.classes import CLASS_NAMES
from tapwood.explain.words import DESCRIPTIONS, INDEL_DESCRIPTIONS
from tapwood.qc.controls import Rate
from tapwood.qc.density import DENSITY_NAMES
from tapwood.report import curves
from tapwood.report.curves import END_TITLES, Curve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#444444")
"""Colour-blind readers can tell these apart; the first six are Okabe and Ito's. More samples all get `CROWD`."""
CROWD = "#6b8aa6"

VARIANTS = {"snv": "SNVs", "indel": "Indels"}
"""The kinds of variant have these titles, by their keys in an evaluation."""

_INK = "#1d2733"  # Text has this colour.
_RULE = "#8792a0"  # Axes and guide lines have this one.
_FAINT = "#e3e7ec"  # The grid has this one.
_WIDTH = 11  # Every figure is this many inches wide, so that all text has one size on the page.
_TOP_FEATURES = 12  # A plot of importances has room for this many features.
_LONGEST_NAME = 22  # A sample's name is cut to this many characters, to fit beside the dendrogram.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _RULE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": _FAINT,
    "text.color": _INK,
    "figure.labelsize": 9.5,
    "figure.constrained_layout.use": True,
}
_UNUSED_IDS = re.compile(
    r' id="(?:figure|axes|patch|line2d|text|(?:Line|Path)Collection|[xy]tick|matplotlib\.axis)_\d+"'
)


class Series(NamedTuple):
    """A series holds one sample's JSON, with its row in the table and its colour."""

    number: int
    colour: str
    data: Mapping[str, Any]


def svg(draw: Callable[[Figure, Any], None], data: Any, height: float, salt: str = "") -> str:
    """Return an `<svg>` element, `height` inches high, of what `draw(figure, data)` draws.

    Its ids differ from those of another `draw` or `salt`, so they can share a page. Equal data gives equal text.
    """
    text = io.StringIO()
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "svg.hashsalt": draw.__name__ + salt})
        figure = Figure(figsize=(_WIDTH, height))
        draw(figure, data)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    element = _UNUSED_IDS.sub("", text.getvalue()[text.getvalue().index("<svg") :])
    return re.sub(r' id="sample-(\d+)"', r' data-sample="\1"', element)


def name_mark(number: int) -> str:
    """Return the text that stands for a sample's name in a plot, until `with_names` replaces it."""
    return f"name-{number}"


def with_names(element: str, names: Sequence[str]) -> str:
    """Return an SVG element with each `name_mark` replaced by its sample's name, shortened and escaped."""
    short = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in names]
    return re.sub(r">name-(\d+)<", lambda mark: f">{html.escape(short[int(mark[1])])}<", element)


def m_bias(figure: Figure, samples: Sequence[Series]) -> None:
    """Draw β by position in the read, for each strand and read end. Masked positions are dotted."""
    grid = figure.subplots(2, len(END_TITLES), sharex="col", sharey=True)
    for row, strand in zip(grid, ("OT", "OB"), strict=True):
        for place, (axes, end) in enumerate(zip(row, END_TITLES, strict=True)):
            for sample in samples:
                curve, mask = curves.m_bias(sample.data, strand, end), sample.data["masks"]["used"][strand][place]
                kept = {number: beta for number, beta in curve.items() if number > mask}
                _line(axes, sample, kept, len(samples))
                masked = dict(itertools.islice(curve.items(), len(curve) - len(kept) + 1))
                _line(axes, sample, masked if len(kept) < len(curve) else {}, len(samples), linestyle=":")
            axes.set(title=f"{strand}, {END_TITLES[end]}", ylim=(-0.02, 1.02))
            note_if_empty(axes, "too few bases")
        row[0].set_ylabel("β")
    longest = max([10, *(line.get_xdata()[-1] for axes in grid.flat for line in axes.lines)])
    for axes, end in zip(grid[0], END_TITLES, strict=True):
        axes.set_xlim((-0.02 * longest, longest)[:: -1 if "3prime" in end else 1])
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    figure.supxlabel("bases from the end")


def beta_and_depth(figure: Figure, samples: Sequence[Series]) -> None:
    beta, depth = figure.subplots(1, 2)
    for sample in samples:
        _line(beta, sample, curves.betas(sample.data), len(samples), marker="o" if sample.colour != CROWD else "")
        _line(depth, sample, curves.depths(sample.data), len(samples))
    beta.set(title="Methylation", xlabel="β", ylabel="% of CpGs", xlim=(0, 1), ylim=(0, None))
    depth.set(title="Depth", xlabel="fragments", ylabel="% of CpG bases with at least this depth", ylim=(0, 102))
    deepest = [line.get_xdata()[-1] for line in depth.lines] or [1]
    if max(deepest) > 5 * np.median(deepest):  # A deep panel would squeeze the genomes beside it.
        depth.set_xscale("log")
        depth.xaxis.set_major_formatter("{x:,.0f}")
    depth.set_xlim(1 if depth.get_xscale() == "log" else 0, max(*deepest, 2))
    for axes in (beta, depth):
        note_if_empty(axes, "too few CpGs")


def cpg_density(figure: Figure, samples: Sequence[Series]) -> None:
    beta, depth = figure.subplots(1, 2, sharex=True)
    for axes, key in ((beta, "beta"), (depth, "depth")):
        for sample in samples:
            _line(axes, sample, curves.by_density(sample.data, key), len(samples), marker="o")
        axes.set_xticks(range(len(DENSITY_NAMES)), DENSITY_NAMES)
        note_if_empty(axes, "too few CpGs")
    beta.set(title="Methylation", xlabel="CpGs in 100 bases", ylabel="β", ylim=(-0.02, 1.02))
    depth.set(title="Depth", xlabel="CpGs in 100 bases", ylabel="% of the mean", ylim=(0, 1.1 * depth.get_ylim()[1]))


def fragment_lengths(figure: Figure, samples: Sequence[Series]) -> None:
    axes = figure.subplots()
    for sample in samples:
        _line(axes, sample, curves.fragment_lengths(sample.data), len(samples))
    axes.set(xlabel="bases", ylabel=f"% of fragments in {curves.LENGTH_BIN} bases", xlim=(0, None), ylim=(0, None))
    note_if_empty(axes, "no reads")


def slippage(figure: Figure, samples: Sequence[Series]) -> None:
    for axes, repeat in zip(figure.subplots(1, 2, sharey=True), ("homopolymer", "dinucleotide"), strict=True):
        for sample in samples:
            _line(axes, sample, curves.slippage(sample.data, repeat), len(samples))
        axes.set(title=f"{repeat.capitalize()} repeats", xlabel="copies", yscale="log", ylim=(0.005, 100))
        axes.yaxis.set_major_formatter("{x:g}")
        note_if_empty(axes, "no reads")
    figure.axes[0].set_ylabel("% of molecules that slip")


def accuracy(figure: Figure, samples: Sequence[Series]) -> None:
    for (ranked, calibrated), (key, title) in zip(figure.subplots(len(VARIANTS), 2), VARIANTS.items(), strict=True):
        _accuracy(ranked, calibrated, [sample._replace(data=sample.data[key]) for sample in samples], title)


def importance(figure: Figure, forests: Mapping[str, Mapping[str, float]]) -> None:
    """Draw each forest's most important features. Indels have features of their own, and so get their own row."""
    of_snvs, of_indels = figure.subfigures(2, squeeze=False).flat
    _importance(of_snvs, {name: forests[name] for name in CLASS_NAMES}, DESCRIPTIONS)
    _importance(of_indels, {"indel": forests["indel"]}, INDEL_DESCRIPTIONS)


def _accuracy(ranked: Axes, calibrated: Axes, samples: Sequence[Series], title: str) -> None:
    """Draw the precision-recall and reliability plots. The samples' data are those of one kind of variant."""
    for sample in samples:
        _precision_recall(ranked, sample, len(samples))
        _calibration(calibrated, sample, len(samples))
    for axes in (ranked, calibrated):
        note_if_empty(axes, "no calls")

    # All that matters lies in the corner around the calls as they were made.
    worst = min(sample.data["allele"][rate] for sample in samples for rate in ("precision", "recall"))
    span = min(max(4 * (1 - worst), 0.02), 1)
    limits = 1 - span, 1 + 0.05 * span
    ranked.set(title=f"{title}: precision and recall", xlabel="recall", ylabel="precision", xlim=limits, ylim=limits)
    ranked.locator_params(nbins=5, steps=[1, 2, 5, 10])
    calibrated.plot([0, 1], [0, 1], color=_RULE, linewidth=0.8, linestyle="--", zorder=1)
    calibrated.set(title=f"{title}: calibration", xlabel="probability given (ML)", ylabel="share that is true")


def _importance(figure: SubFigure, forests: Mapping[str, Mapping[str, float]], words: Mapping[str, str]) -> None:
    features = {feature: max(each.get(feature, 0) for each in forests.values()) for feature in words}
    top = sorted(features, key=features.__getitem__)[-_TOP_FEATURES:]
    grid = figure.subplots(1, len(forests), sharex=True, sharey=True, squeeze=False).flat
    for axes, (name, shares) in zip(grid, forests.items(), strict=True):
        axes.barh([words[feature] for feature in top], [100 * shares.get(feature, 0) for feature in top], color=CROWD)
        axes.set(title=f"{name} forest", xlabel="% of importance")
        axes.grid(False, axis="y")
        axes.tick_params(axis="y", length=0, labelsize=9)


def _precision_recall(axes: Axes, sample: Series, count: int) -> None:
    def points(*rows: Mapping[str, Any]) -> list[tuple[float, float]]:
        return [(row["allele"]["recall"], row["allele"]["precision"]) for row in rows if row["allele"]["tp"]]

    _points(axes, sample, points(*sample.data["precision_recall"]["table"]), count, marker=".")
    _points(axes, sample, points(sample.data), count, marker="o", markersize=9, markerfacecolor="none")


def _calibration(axes: Axes, sample: Series, count: int) -> None:
    calibration = sample.data["calibration"]
    bins = calibration["overall"]["reliability"] if calibration else []
    for row in bins:
        true = round(row["true_fraction"] * row["alleles"])
        bounds = Rate(row["alleles"] - true, true).interval or []
        _points(axes, sample, [(row["mean_probability"], bound) for bound in bounds], count, linewidth=0.8, alpha=0.5)
    points = [(row["mean_probability"], row["true_fraction"]) for row in bins]
    _points(axes, sample, points, count, marker="o", markersize=5, linestyle="")


def _line(axes: Axes, sample: Series, curve: Curve, count: int, **style: Any) -> None:
    _points(axes, sample, list(curve.items()), count, **style)


def _points(axes: Axes, sample: Series, points: Sequence[tuple[float, float]], count: int, **style: Any) -> None:
    """Draw a sample's points as a line, which is fainter the larger the `count` of samples in a crowd."""
    if points:
        look: dict[str, Any] = (
            {"linewidth": 1.5}
            if sample.colour != CROWD
            else {"linewidth": 0.9, "alpha": max(min(4 / count**0.5, 0.8), 0.2)}
        )
        look |= {"markersize": 4, "color": sample.colour, "gid": f"sample-{sample.number}"}
        axes.plot(*np.transpose(points), **look | style)


def note_if_empty(axes: Axes, note: str) -> None:
    if not axes.lines:
        axes.text(0.5, 0.5, note, transform=axes.transAxes, ha="center", color="#6a7685")
