"""The headline figures of a sample's QC, as the command, the report and MultiQC all show them."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

from tapwood.chemistry.contexts import CHG, CHH, CONTEXTS, KIND_OF_CONTEXT
from tapwood.profile.library import mask_text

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

    def number(self, summary: Mapping[str, Any]) -> float | None:
        value = self.find(summary)
        return 100 * value if self.percent and value is not None else value

    def show(self, number: float | None) -> str:
        return MISSING if number is None else f"{number:,.{self.digits}f}{'%' * self.percent}"

    def text(self, summary: Mapping[str, Any]) -> str:
        return self.show(self.number(summary))

    def note(self, summary: Mapping[str, Any]) -> str:
        """Return a rate's 95% interval as text, with its source if it has a choice of two. Other figures get no
        text.
        """
        bounds, source = summary.get(f"{self.key}_interval"), summary.get(f"{self.key}_source")
        if not bounds:
            return ""
        interval = " to ".join(f"{bound:.{self.digits}%}" for bound in bounds)
        return f"{interval}, from {'the control' if source == 'control' else source}" if source else interval


def _in(section: str, key: str) -> Callable[[Mapping[str, Any]], float | None]:
    """Return a function that finds a key in a section of the QC JSON, or None if the whole section is None."""
    return lambda summary: summary[section] and summary[section][key]


def _mean_rate(kind: int) -> Callable[[Mapping[str, Any]], float | None]:
    def find(summary: Mapping[str, Any]) -> float | None:
        rates = [
            summary["context_rates"][name] for name, its in zip(CONTEXTS, KIND_OF_CONTEXT, strict=True) if its == kind
        ]
        return fmean(known) if (known := [rate for rate in rates if rate is not None]) else None

    return find


def headline_depth(summary: Mapping[str, Any]) -> float | None:
    """Return the mean depth over the targets or, without targets, the median depth at covered CpG bases."""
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
    Column("conversion", "Conversion", "Of CpGs in the methylated control", itemgetter("conversion_rate"), 1, True),
    Column(
        "background",
        "Background",
        "Conversion of CpGs in the unmethylated control, or without one of CpCs",
        itemgetter("background_rate"),
        2,
        True,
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
    Column("chg", "CHG", "Cytosines that read as T, as a mean of the three trinucleotides", _mean_rate(CHG), 1, True),
    Column("chh", "CHH", "Cytosines that read as T, as a mean of the nine trinucleotides", _mean_rate(CHH), 1, True),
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


def percent(rate: float | None) -> str:
    return MISSING if rate is None else f"{rate:.1%}"


def outcome_name(key: str) -> str:
    """Return a key of the QC JSON's `reads` in words."""
    return key.replace("_", " ").replace("qc", "QC").replace("mapq", "MAPQ")


def describe(summary: Mapping[str, Any]) -> str:
    """Return a sample's QC as a table for the terminal."""
    dropped = [f"{count:,} {outcome_name(key)}" for key, count in summary["reads"].items() if count and key != "used"]
    notes = {
        "conversion": "" if summary["conversion_bases"] else "needs a methylated control",
        "used": f"dropped {', '.join(dropped) or 'none'}",
        "ins_del": "{insertions:,} to {deletions:,}".format(**summary["variants"]),
        "slippage": f"in a homopolymer of {_SLIPPERY_RUN}",
    }
    lines = {
        "Sample": summary["sample"],
        "Status": summary["status"],
        "Strand convention": summary["strand_convention"],
    }
    for column in (*COLUMNS, *TARGET_COLUMNS * bool(summary["targets"])):
        note = column.note(summary) or notes.get(column.key)
        lines[column.title] = column.text(summary) + (f" ({note})" if note else "")
    rates, lines["Inferred sex"] = summary["context_rates"], summary["inferred_sex"] or MISSING
    lines["Methylated outside CpGs"] = (
        ", ".join(f"{name} {percent(rates[name])}" for name in summary["methylated_contexts"]) or "no context"
    )
    density = summary["cpg_density"]
    for name, depth, beta in zip(density["cpgs_in_100"], density["depth"], density["beta"], strict=True):
        if depth is not None and beta is not None:
            lines[f"{name.capitalize()} CpGs in 100 bases"] = f"depth {depth:.1f}, β {beta:.3f}"
    lines |= {f"Masks {kind}": mask_text(masks) for kind, masks in summary["masks"].items()}
    width = max(map(len, lines)) + 2
    rows = [*lines.items(), *(("Warning", warning) for warning in summary["reasons"])]
    return "\n".join(f"{title:{width}}{text}" for title, text in rows)
