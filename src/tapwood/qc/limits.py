"""Hold a sample's figures to the limits, and give it a status."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tapwood.chemistry.rates import BISULFITE, TAPS, is_sound
from tapwood.qc.contexts import is_methylated_outside_cpgs, methylates
from tapwood.qc.settings import NORMAL, PLASMA, Limits
from tapwood.qc.table import duplicate_share, headline_depth

PASS, WARN, FAIL = STATUSES = ("pass", "warn", "fail")
"""A sample's statuses, from the best to the worst."""
_DEEPER = 3
"""A tumour or a plasma sample is warned of under this many times the usual least depth, since its alleles are rarer."""
_RATES = {
    TAPS: {"conversion": ("min_conversion", "conversion"), "background": ("max_background", "background")},
    BISULFITE: {
        "conversion": ("max_over_conversion", "over-conversion"),
        "background": ("min_efficiency", "conversion efficiency"),
    },
}
"""For each chemistry, the field of `Limits` that each rate is held to, and the name that its users know it by."""


class _Figure(NamedTuple):
    """One of a sample's figures, ready to be compared with its limits."""

    words: str
    """The message for a breach, with `{}` where the limit goes."""
    to_warn: float
    """The value that is compared with the limit for a warning."""
    to_fail: float | None
    """The value that is compared with the limit for a failure, or None if the figure is too unsure to fail a sample."""


def judge(summary: Mapping[str, Any], others: Sequence[str], warn: Limits, fail: Limits) -> dict[str, Any]:
    """Return the QC JSON's `status`, `reasons` and `warnings`. `others` are the warnings that no limit decides."""
    failures, lesser, warnings = [], [], []
    if summary["kind"] != NORMAL:
        warn = dataclasses.replace(warn, min_depth=_DEEPER * warn.min_depth)
    for name, figure in _figures(summary):
        warning = _breach(name, figure.words, figure.to_warn, warn)
        failure = [] if figure.to_fail is None else _breach(name, figure.words, figure.to_fail, fail)
        failures += failure
        lesser += [] if failure else warning
        warnings += warning or failure
    if not summary["reads"]["used"]:
        failures = ["no read could be used", *failures]
    reasons = [*failures, *others, *lesser]
    return {
        "status": FAIL if failures else WARN if reasons else PASS,
        "reasons": reasons,
        "warnings": [*others, *warnings],
    }


def with_warning(summary: Mapping[str, Any], warning: str) -> dict[str, Any]:
    """Return a judged sample's summary with one more warning, which was found later."""
    more = {key: [*summary[key], warning] for key in ("reasons", "warnings")}
    return {**summary, **more, "status": FAIL if summary["status"] == FAIL else WARN}


def _breach(name: str, words: str, value: float, limits: Limits) -> list[str]:
    """Return a list of the one message if `value` is past the limit called `name`, or else an empty list."""
    limit, is_least = dataclasses.asdict(limits)[name], name.startswith("min_")
    shown = f"{limit:g}" if name == "min_depth" else f"{100 * limit:g}%"
    is_past = value < limit if is_least else value > limit
    return [words.replace("{}", f"{'under' if is_least else 'over'} {shown}", 1)] if is_past else []


def _figures(summary: Mapping[str, Any]) -> Iterator[tuple[str, _Figure]]:
    """Yield each figure that the sample has, after the name of its field in `Limits`."""
    yield from _rate_figures(summary)
    if share := summary["escaped_share"]:
        words = f"{share:.1%} of molecules escaped conversion, {{}}; they are left out of β, but check the denaturation"
        yield "max_escaped", _Figure(words, share, share)
    if (share := summary["contamination"]) is not None:
        low, high = summary["contamination_interval"]
        words = f"contamination is {share:.1%} ({low:.1%} to {high:.1%}), {{}}; it gives false heterozygotes"
        yield "max_contamination", _Figure(words, share, low)
    yield from _coverage_figures(summary)


def _rate_figures(summary: Mapping[str, Any]) -> Iterator[tuple[str, _Figure]]:
    """Yield the rates of methylated and of unmethylated cytosines, under the names that the chemistry gives them.

    A rate is judged by the bound of its interval that favours the sample, so that chance raises no alarm. A control
    whose rate shows that it was misnamed is not judged, and nor are the CpCs of a plant or a neuron.
    """
    chemistry = summary["chemistry"]
    for key, is_methylated in (("conversion", True), ("background", False)):
        rate, from_cpcs = summary[f"{key}_rate"], summary.get(f"{key}_source") == "CpC"
        if rate is None:
            continue
        if is_methylated_outside_cpgs(summary) if from_cpcs else not is_sound(rate, is_methylated, chemistry):
            continue
        name, title = _RATES[chemistry][key]
        is_least, is_blurred = name.startswith("min_"), from_cpcs and methylates(summary, "CC")
        harm = "β understates methylation" if is_methylated else "β overstates low methylation"
        advice = "CpCs may be methylated, so name a control" if is_blurred else harm
        bound = summary[f"{key}_interval"][is_least]
        yield name, _Figure(f"{title} is {rate:.1%}, {{}}; {advice}", bound, None if is_blurred else bound)


def _coverage_figures(summary: Mapping[str, Any]) -> Iterator[tuple[str, _Figure]]:
    """Yield the figures of depth and of lost reads.

    An RRBS library covers little of any target, and its molecules share their ends, so neither counts against it.
    Plasma is read many times over on purpose.
    """
    targets = None if summary["digested"] else summary["targets"]
    if (depth := headline_depth(summary)) is not None:
        subject = f"the targets' mean depth is {depth:.1f}" if targets else f"the median depth is {depth}"
        sought = "heterozygous" if summary["kind"] == NORMAL else "somatic"
        yield "min_depth", _Figure(f"{subject}, {{}}; many {sought} variants will be missed", depth, depth)
    if targets:
        lost, dropped = targets["lost"], f"{targets['dropouts']:,} of {targets['count']:,} targets dropped out"
        words = f"{lost:.0%} of the targets' bases are uncovered or nearly so, {{}}; {dropped}"
        yield "max_lost_targets", _Figure(words, lost, lost)
    if summary["alignment"] and (mapped := summary["alignment"]["mapped"]) is not None:
        words = f"{mapped:.0%} of reads were mapped, {{}}; check the reference, the adapters and the library"
        yield "min_mapped", _Figure(words, mapped, mapped)
    if (share := duplicate_share(summary)) and not summary["digested"] and summary["kind"] != PLASMA:
        words = f"{share:.0%} of reads are duplicates, {{}}; the library has few molecules"
        yield "max_duplicates", _Figure(words, share, share)
