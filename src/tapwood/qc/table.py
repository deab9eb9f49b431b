"""The headline figures of a sample's QC, as the command, the report and MultiQC all show them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from tapwood.chemistry.rates import BISULFITE, TAPS, TITLES
from tapwood.profile.library import mask_text
from tapwood.qc.contexts import CHG, CHH, context_levels, mean_level

MISSING = "-"
"""The text that is shown for a figure that a sample lacks."""
_SLIPPERY_RUN = 12
"""The length, in bases, of the homopolymer whose stutter is the headline figure."""


class Column(NamedTuple):
    """One headline figure, with how to find it and how to show it."""

    key: str
    title: str
    about: str
    find: Callable[[Mapping[str, Any]], float | None]
    """Takes the QC JSON's content, and returns the figure or None."""
    digits: int = 0
    percent: bool = False
    chemistry: str | None = None
    """If only one chemistry has the figure, this names it."""
    rate: str | None = None
    """The start of the QC JSON's keys for the figure's interval and source, if that is not `key`."""

    def applies_to(self, summary: Mapping[str, Any]) -> bool:
        return self.chemistry in (None, summary["chemistry"])

    def number(self, summary: Mapping[str, Any]) -> float | None:
        value = self.find(summary) if self.applies_to(summary) else None
        return 100 * value if self.percent and value is not None else value

    def show(self, number: float | None) -> str:
        return MISSING if number is None else f"{number:,.{self.digits}f}{'%' * self.percent}"

    def text(self, summary: Mapping[str, Any]) -> str:
        return self.show(self.number(summary))

    def note(self, summary: Mapping[str, Any]) -> str:
        """Return a rate's 95% interval as text, with its source if it has a choice of two. Other figures get no
        text.
        """
        bounds, source = (summary.get(f"{self.rate or self.key}_{part}") for part in ("interval", "source"))
        if not (bounds and self.applies_to(summary)):
            return ""
        interval = " to ".join(f"{bound:.{self.digits}%}" for bound in bounds)
        return f"{interval}, from {'the control' if source == 'control' else source}" if source else interval


def _in(section: str, key: str) -> Callable[[Mapping[str, Any]], float | None]:
    """Return a function that finds a key in a section of the QC JSON, or None if the whole section is None."""
    return lambda summary: summary[section] and summary[section][key]


def headline_depth(summary: Mapping[str, Any]) -> float | None:
    """Return the mean depth over the targets or, without targets, the median depth at covered CpG bases.

    In RRBS, stray reads cover many CpGs once, so there each base is weighted by its depth.
    """
    if summary["digested"] and summary["depth"]["median"]:
        reach = list(accumulate(depth * bases for depth, bases in enumerate(summary["depth"]["histogram"])))
        return bisect_left(reach, reach[-1] / 2)
    return summary["targets"]["mean_depth"] if summary["targets"] else summary["depth"]["median"]


def duplicate_share(summary: Mapping[str, Any]) -> float | None:
    """Return the share of reads that are duplicates, or None if there are no reads.

    Where the workflow marked them, its own count is used, which is of all reads wherever they lie.
    """
    if summary["alignment"]:
        return summary["alignment"]["duplicates"]
    total = sum(summary["reads"].values())
    return summary["reads"]["duplicate"] / total if total else None


def _share_used(summary: Mapping[str, Any]) -> float | None:
    total = sum(summary["reads"].values())
    return summary["reads"]["used"] / total if total else None


def _ins_del(summary: Mapping[str, Any]) -> float | None:
    variants = summary["variants"]
    return variants["insertions"] / variants["deletions"] if variants["deletions"] else None


def _slippage(summary: Mapping[str, Any]) -> float | None:
    return summary["slippage"]["homopolymer"][_SLIPPERY_RUN] if summary["slippage"] else None


COLUMNS = (
    Column(
        "conversion", "Conversion", "Of CpGs in the methylated control", itemgetter("conversion_rate"), 1, True, TAPS
    ),
    Column(
        "background",
        "Background",
        "Conversion of CpGs in the unmethylated control, or without one of CpCs",
        itemgetter("background_rate"),
        2,
        True,
        TAPS,
    ),
    Column(
        "used",
        "Placed reads used",
        "Of reads with a position, the share that passed every filter",
        _share_used,
        1,
        True,
    ),
    Column(
        "depth",
        "Depth",
        "Median fragments at a covered CpG base or, with targets, the mean over all their bases",
        headline_depth,
    ),
    Column("contamination", "Contamination", "Fragments from another person", itemgetter("contamination"), 1, True),
    Column("beta", "Mean β", "Over CpGs, with strands merged", _in("beta", "mean"), 3),
    Column("snvs", "SNVs", "Sites with a passing SNV", _in("variants", "snvs")),
    Column("ti_tv", "Ti/Tv", "Transitions for each transversion", _in("variants", "ti_tv"), 2),
    Column("het_hom", "Het/hom", "Heterozygous SNVs for each homozygous one", _in("variants", "het_hom"), 2),
    Column("destroyed", "Destroyed CpGs", "Reference CpGs that no chromosome has", _in("cpgs", "destroyed")),
    Column("de_novo", "De-novo CpGs", "CpGs that a variant creates", _in("cpgs", "de_novo")),
    Column(
        "chg",
        "CHG",
        "Cytosines that read as methylated, as a mean of the three trinucleotides",
        partial(mean_level, pattern=CHG),
        1,
        True,
    ),
    Column(
        "chh",
        "CHH",
        "Cytosines that read as methylated, as a mean of the nine trinucleotides",
        partial(mean_level, pattern=CHH),
        1,
        True,
    ),
    Column(
        "wrong_strand",
        "Wrong strand",
        "Fragments converted as if from the other strand",
        itemgetter("wrong_strand_share"),
        1,
        True,
    ),
    Column("indels", "Indels", "Passing insertions and deletions", _in("variants", "indels")),
    Column("ins_del", "Ins/del", "Insertions for each deletion", _ins_del, 2),
    Column(
        "slippage",
        "Slippage",
        f"Molecules that gain or lose bases in a homopolymer of {_SLIPPERY_RUN}, as fitted",
        _slippage,
        1,
        True,
    ),
    Column(
        "fragment_length", "Fragment length", "The median, or that of single reads", _in("fragment_length", "median")
    ),
    Column("duplicates", "Duplicates", "Of the mapped reads", duplicate_share, 1, True),
)
ALIGNMENT_COLUMNS = (
    Column("reads", "Reads", "In the FASTQ files", _in("alignment", "reads")),
    Column("with_adapter", "Trimmed", "Reads in which an adapter was found", _in("alignment", "with_adapter"), 1, True),
    Column("too_short", "Too short", "Reads that were dropped after trimming", _in("alignment", "too_short"), 1, True),
    Column("mapped", "Mapped", "Of the reads that trimming kept", _in("alignment", "mapped"), 1, True),
)
TARGET_COLUMNS = (
    Column("targets", "Targets", "Ranges and BED lines", _in("targets", "count")),
    Column("on_target", "On target", "Mapped reads that overlap a target", _in("targets", "on_target"), 1, True),
    Column("covered", "Covered", "Target bases with a fragment", _in("targets", "covered"), 1, True),
    Column("covered_10x", "At 10x", "Target bases with ten fragments", _in("targets", "covered_10x"), 1, True),
    Column("dropouts", "Dropped out", "Targets with next to no reads", _in("targets", "dropouts")),
)
BISULFITE_COLUMNS = (
    Column(
        "efficiency",
        "Conversion efficiency",
        "Conversion of CpGs in the unmethylated control, or without one of CpCs",
        itemgetter("background_rate"),
        2,
        True,
        BISULFITE,
        "background",
    ),
    Column(
        "over_conversion",
        "Over-conversion",
        "Conversion of CpGs in the methylated control",
        itemgetter("conversion_rate"),
        1,
        True,
        BISULFITE,
        "conversion",
    ),
    Column(
        "escaped",
        "Escaped",
        "Molecules that escaped conversion whole, and are left out of β",
        itemgetter("escaped_share"),
        2,
        True,
        BISULFITE,
    ),
)


def applying(columns: Sequence[Column], summaries: Sequence[Mapping[str, Any]]) -> list[Column]:
    """Return the columns that belong to the chemistry of any of the samples."""
    return [column for column in columns if any(map(column.applies_to, summaries))]


def mixed_warning(summaries: Sequence[Mapping[str, Any]]) -> str | None:
    """Return the warning for a cohort whose samples differ in their chemistry, or None if they do not."""
    counts = Counter(TITLES[summary["chemistry"]] for summary in summaries)
    if len(counts) < 2:
        return None
    return (
        f"the samples mix chemistries ({'; '.join(f'{count} {title}' for title, count in counts.items())}); each "
        "biases β in its own way, so compare methylation only within one, though genotypes can be compared across them"
    )


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.1%}"


def outcome_name(key: str) -> str:
    """Return a key of the QC JSON's `reads` in words."""
    return key.replace("_", " ").replace("qc", "QC").replace("mapq", "MAPQ")


def describe(summary: Mapping[str, Any]) -> str:
    """Return a sample's QC as a table for the terminal."""
    dropped = [f"{count:,} {outcome_name(key)}" for key, count in summary["reads"].items() if count and key != "used"]
    notes = {
        **dict.fromkeys(("conversion", "over_conversion"), "needs a methylated control"),
        **dict.fromkeys(("background", "efficiency"), "needs an unmethylated control"),
        "used": f"dropped {', '.join(dropped) or 'none'}",
        "ins_del": "{insertions:,} to {deletions:,}".format(**summary["variants"]),
        "slippage": f"in a homopolymer of {_SLIPPERY_RUN}",
    }
    lines = {
        "Sample": summary["sample"],
        "Status": summary["status"],
        "Strand convention": summary["strand_convention"],
        "Chemistry": TITLES[summary["chemistry"]],
        "Library": summary["library"],
    }
    for column in applying((*COLUMNS, *TARGET_COLUMNS * bool(summary["targets"]), *BISULFITE_COLUMNS), [summary]):
        note = column.note(summary) or notes.get(column.key)
        lines[column.title] = column.text(summary) + (f" ({note})" if note else "")
    levels, lines["Inferred sex"] = context_levels(summary), summary["inferred_sex"] or MISSING
    lines["Methylated outside CpGs"] = (
        ", ".join(f"{name} {percent(levels[name])}" for name in summary["methylated_contexts"]) or "no context"
    )
    density = summary["cpg_density"]
    for name, depth, beta in zip(density["cpgs_in_100"], density["depth"], density["beta"], strict=True):
        if depth is not None and beta is not None:
            lines[f"{name.capitalize()} CpGs in 100 bases"] = f"depth {depth:.1f}, β {beta:.3f}"
    lines |= {f"Masks {kind}": mask_text(masks) for kind, masks in summary["masks"].items()}
    width = max(map(len, lines)) + 2
    rows = [*lines.items(), *(("Warning", warning) for warning in summary["reasons"])]
    return "\n".join(f"{title:{width}}{text}" for title, text in rows)
