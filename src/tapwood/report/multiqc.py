"""Make MultiQC's custom content, which is a JSON file for each section."""

import html
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tapwood.output.spreadsheet import FORMULA_SIGNS
from tapwood.qc.limits import FAIL
from tapwood.qc.table import (
    ALIGNMENT_COLUMNS,
    BISULFITE_COLUMNS,
    COLUMNS,
    TARGET_COLUMNS,
    applying,
    mixed_warning,
    outcome_name,
)
from tapwood.report import curves
from tapwood.report.facts import RunFacts, versions

Json = Mapping[str, Any]

_SHOWN = (
    "conversion",
    "background",
    "depth",
    "contamination",
    "beta",
    "ti_tv",
    "duplicates",
    "with_adapter",
    "mapped",
    "on_target",
    "efficiency",
    "over_conversion",
    "escaped",
)
_COLUMNS = (*COLUMNS, *ALIGNMENT_COLUMNS, *TARGET_COLUMNS, *BISULFITE_COLUMNS)
_LABELS = {"chemistry": {"title": "Chemistry"}, "library": {"title": "Library"}}
"""These keys of the QC JSON hold words, and end the table of general statistics."""
_MARKUP = "<>&\"'"


def sections(summaries: Sequence[Json], run: RunFacts) -> dict[str, Json]:
    """Return each section's content by its id, from the samples' QC JSONs."""

    def each(find: Callable[[Json], Any]) -> dict[str, Any]:
        return {_escaped(summary["sample"]): values for summary in summaries if (values := find(summary))}

    def lines(find: Callable[[Json], curves.Curve]) -> dict[str, Any]:
        """Return each sample's curve as (x, y) pairs, since MultiQC would sort JSON's keys as text."""
        return each(lambda summary: list(find(summary).items()))

    panels = {
        f"{strand} {title.replace('read ', 'R').replace(',', '').removesuffix(' end')}": lines(
            partial(curves.m_bias, strand=strand, end=end)
        )
        for strand in ("OT", "OB")
        for end, title in curves.END_TITLES.items()
    }
    headers = {
        column.key: {
            "title": column.title,
            "description": column.about,
            "format": f"{{:,.{column.digits}f}}",
            "suffix": "%" * column.percent,
            "min": 0,
            "hidden": column.key not in _SHOWN,
        }
        for column in applying(_COLUMNS, summaries)
    }
    stats = each(lambda summary: {c.key: c.number(summary) for c in _COLUMNS if c.number(summary) is not None})
    labels, mixed = each(lambda summary: {key: summary[key] for key in _LABELS}), mixed_warning(summaries)
    caution = f" Warning: {mixed}." if mixed else ""
    reads = each(lambda summary: {outcome_name(key): count for key, count in summary["reads"].items()})
    statuses = each(lambda summary: _status(summary["status"], summary["reasons"]))
    statuses |= {_escaped(name): _status(FAIL, [f"did not finish; {why}"]) for name, why in run.unfinished.items()}
    stats = {
        name: {"status": status["Status"], **stats.get(name, {}), **labels.get(name, {})}
        for name, status in statuses.items()
    }
    return {
        "tapwood_mqc_versions": {"Tapwood": versions(summaries, run)},
        "tapwood_stats": {"id": "tapwood_stats", "namespace": "Tapwood", "plot_type": "generalstats"}
        | {"headers": {"status": {"title": "Status"}, **headers, **_LABELS}, "data": stats},
        **_section("status", "Status", f"Each sample's status, with its warnings.{caution}", "table", statuses),
        **_section(
            "fragment_length",
            "Fragment lengths",
            "Of sampled pairs, or of single reads.",
            "linegraph",
            lines(curves.fragment_lengths),
            xlab="bases",
            ylab=f"% of fragments in {curves.LENGTH_BIN} bases",
        ),
        **_section("reads", "Reads", "What each filter dropped.", "bargraph", reads, ylab="reads"),
        **_section(
            "m_bias",
            "M-bias",
            "Methylation by a base's place in its read, before masking. Lines should be flat.",
            "linegraph",
            list(panels.values()),
            data_labels=[{"name": name} for name in panels],
            xlab="bases from the end",
            ylab="β",
            ymin=0,
            ymax=1,
        ),
        **_section(
            "beta", "Methylation", f"CpGs by β.{caution}", "linegraph", lines(curves.betas), xlab="β", ylab="% of CpGs"
        ),
        **_section(
            "depth",
            "Depth",
            "Covered CpG bases that have at least each depth.",
            "linegraph",
            lines(curves.depths),
            xlab="fragments",
            ylab="% of CpG bases",
        ),
    }


def _status(status: str, reasons: Sequence[str]) -> dict[str, str]:
    return {"Status": status, "Warnings": html.escape(" | ".join(reasons))}


def _escaped(name: str) -> str:
    """Percent-encode the markup in a sample's name, and a first sign that would start a spreadsheet's formula.

    MultiQC puts a name as it is into its page, and into the tables that it exports.
    """
    return "".join(
        f"%{ord(sign):02X}" if sign in _MARKUP or (at == 0 and sign in FORMULA_SIGNS) else sign
        for at, sign in enumerate(name)
    )


def _section(key: str, title: str, about: str, kind: str, data: Any, **config: Any) -> dict[str, Json]:
    name = f"tapwood_{key}"
    return {
        name: {
            "id": name,
            "parent_id": "tapwood",
            "parent_name": "Tapwood",
            "parent_description": "SNVs, indels and methylation from TAPS, 5-Base, bisulfite and EM-seq reads.",
            "section_name": title,
            "description": about,
            "plot_type": kind,
            "pconfig": {"id": f"{name}_plot", "title": f"Tapwood: {title}", **config},
            "data": data,
        }
    }
