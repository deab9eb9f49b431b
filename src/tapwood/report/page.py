"""Render the report, which is one page that needs no other file and no network."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from tapwood import __version__
from tapwood.chemistry.rates import BISULFITE, TITLES
from tapwood.explain.picture import Picture
from tapwood.explain.picture_plot import draw_picture, picture_height
from tapwood.profile.library import mask_text
from tapwood.qc.contexts import context_levels
from tapwood.qc.limits import STATUSES
from tapwood.qc.table import (
    ALIGNMENT_COLUMNS,
    BISULFITE_COLUMNS,
    COLUMNS,
    TARGET_COLUMNS,
    Column,
    applying,
    mixed_warning,
    outcome_name,
    percent,
)
from tapwood.qc.tally import BETA_DEPTH
from tapwood.report import plots, tumour_plots
from tapwood.report.cohort_plots import Compared, components_and_tree
from tapwood.report.curves import FEWEST_BASES
from tapwood.report.facts import RunFacts, versions

Json = Mapping[str, Any]

_MOST_DRAWN = 6  # At most this many allele-specific regions get a picture, which keeps the page small.
_NO_FACTS = RunFacts()


class ModelNote(NamedTuple):
    """This holds the name of the model that made the calls, and the warnings of its training."""

    name: str
    warnings: Sequence[str]


def render(
    summaries: Sequence[Json],
    evaluations: Mapping[str, Json],
    importances: Mapping[str, Mapping[str, float]],
    model: ModelNote,
    asm: Mapping[str, Json] | None = None,
    comparison: Json | None = None,
    run: RunFacts = _NO_FACTS,
    families: Sequence[Json] = (),
    tumours: Sequence[Json] = (),
) -> str:
    """Return the page's HTML, from each sample's QC JSON, the evaluations by sample, and each forest's importances.

    `asm` has each sample's number of allele-specific regions, and its strongest ones.
    """
    names = [summary["sample"] for summary in summaries]
    samples, columns = _series(dict(enumerate(summaries))), applying(COLUMNS, summaries)
    judged = {names.index(name): evaluation for name, evaluation in evaluations.items()}
    # A sample keeps its colour if it has one.
    evaluated = (
        _series(judged)
        if samples[0].colour == plots.CROWD
        else [samples[number]._replace(data=evaluation) for number, evaluation in judged.items()]
    )
    figures = {
        "m_bias": plots.svg(plots.m_bias, samples, 4.4),
        "beta_and_depth": plots.svg(plots.beta_and_depth, samples, 3.4),
        "cpg_density": plots.svg(plots.cpg_density, samples, 3),
        "slippage": plots.svg(plots.slippage, samples, 3),
        "fragment_lengths": plots.svg(plots.fragment_lengths, samples, 2.8),
    }
    colours_left = itertools.chain(plots.COLOURS, itertools.repeat(plots.CROWD))
    groups = dict(zip(dict.fromkeys(filter(None, run.groups.values())), colours_left, strict=False))
    if comparison and comparison["likeness"]:
        colours = [groups.get(run.groups.get(name) or "", plots.CROWD) for name in names]
        compared = Compared(comparison["likeness"], colours if groups else [sample.colour for sample in samples])
        figures["likeness"] = plots.with_names(plots.svg(components_and_tree, compared, compared.height), names)
    if evaluated:
        figures["accuracy"] = plots.svg(plots.accuracy, evaluated, 6.8)
        figures["importance"] = plots.svg(plots.importance, importances, 6.4)

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("page.html").render(
        version=__version__,
        date=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        run=run,
        versions=versions(summaries, run),
        statuses=STATUSES,
        groups=groups,
        comparison=comparison,
        families=families,
        tumours=tumours,
        tumour_figures=[plots.svg(tumour_plots.tumour, own, tumour_plots.HEIGHT, own["sample"]) for own in tumours],
        change_colours=tumour_plots.CHANGE_COLOURS,
        aligned=[sample for sample in samples if sample.data["alignment"]],
        targeted=[sample for sample in samples if sample.data["targets"]],
        bisulfite=[sample for sample in samples if sample.data["chemistry"] == BISULFITE],
        bisulfite_columns=BISULFITE_COLUMNS,
        chemistries=TITLES,
        mixed=mixed_warning(summaries),
        context_levels=context_levels,
        alignment_columns=ALIGNMENT_COLUMNS,
        target_columns=TARGET_COLUMNS,
        model=model,
        names=names,
        samples=samples,
        evaluated=evaluated,
        phased=[sample for sample in samples if sample.data.get("phasing")],
        asm=asm or {},
        drawn=_drawn_regions(asm or {}, names),
        variants=plots.VARIANTS,
        crowd=plots.CROWD,
        columns=columns,
        medians=[_median(column, summaries) for column in columns],
        failures={text for each in summaries for text in each["reasons"] if text not in each["warnings"]},
        warnings=_grouped_warnings(summaries),
        figures=figures,
        outcome_name=outcome_name,
        percent=percent,
        mask_text=mask_text,
        beta_depth=BETA_DEPTH,
        fewest_bases=FEWEST_BASES,
    )


def _series(data: Mapping[int, Json]) -> list[plots.Series]:
    """Return a series for each numbered sample, with a colour of its own if there are enough for all."""
    colours = plots.COLOURS if len(data) <= len(plots.COLOURS) else [plots.CROWD] * len(data)
    return [plots.Series(number, colour, data[number]) for number, colour in zip(data, colours, strict=False)]


def _drawn_regions(asm: Mapping[str, Json], names: list[str]) -> list[Json]:
    """Return the strongest allele-specific regions with their figures. Each sample's first precedes any's second."""
    ranked = [
        (rank, region["q"], names.index(name)) for name in asm for rank, region in enumerate(asm[name]["strongest"])
    ]
    drawn: list[Json] = []
    for rank, _, number in sorted(ranked)[:_MOST_DRAWN]:
        region = asm[names[number]]["strongest"][rank]
        picture = Picture.from_json(region["picture"])
        figure = plots.svg(draw_picture, picture, picture_height(picture), salt=str(len(drawn)))
        drawn.append({**region, "sample": number, "figure": figure})
    return drawn


def _median(column: Column, summaries: Sequence[Json]) -> str:
    values = [value for value in map(column.number, summaries) if value is not None]
    return column.show(statistics.median(values) if values else None)


def _grouped_warnings(summaries: Sequence[Json]) -> list[list[tuple[str, list[int]]]]:
    """Return groups of warnings that differ only in their numbers, with the rarest group first.

    A group lists each text with the numbers of the samples that have it.
    """
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, summary in enumerate(summaries):
        for warning in summary["reasons"]:
            groups[re.sub(r"[\d.,]+", "", warning)][warning].append(number)
    ranked = sorted(groups.values(), key=lambda group: sum(map(len, group.values())))
    return [sorted(group.items(), key=lambda item: -len(item[1])) for group in ranked]
