"""Sum up what was found in a tumour, for its JSON, the report and the log. docs/reference/tumours.md has the keys."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tapwood.genome.bases import LETTERS, A, G, N
from tapwood.tumour.candidates import TUMOUR, fractions_of
from tapwood.tumour.pair import CopyNumber, Findings, every_row
from tapwood.tumour.posterior import MAYBE_GERMLINE, PASS
from tapwood.tumour.purity import ploidy_of

FRACTION_BINS = 50
"""The number of equal intervals in the histogram of allele fractions."""
CHANNELS = [
    f"{before}[{ref}>{alt}]{after}"
    for ref, alt, before, after in itertools.product("CT", "ACGT", "ACGT", "ACGT")
    if ref != alt
]
"""The 96 substitutions in their trinucleotides, each read along the strand of its pyrimidine, in COSMIC's order."""
_MOST_POINTS = 1_500
"""The depth ratios are averaged down to about this many points, for the report to draw."""


def figures_of(sample: str, normal: str | None, found: Findings) -> dict[str, Any]:
    """Return the content of a tumour's JSON."""
    rows, filters = every_row(found.candidates), found.verdicts.filters
    passing, copy_number = rows[filters == PASS], found.copy_number
    return {
        "sample": sample,
        "normal": normal,
        "bases": found.bases,
        "snvs": int((~passing["is_indel"]).sum()),
        "indels": int(passing["is_indel"].sum()),
        "maybe_germline": int((filters == MAYBE_GERMLINE).sum()),
        "tumour_in_normal": found.verdicts.tumour_in_normal,
        "purity": copy_number and copy_number.purity,
        "ploidy": copy_number and ploidy_of(copy_number.calls),
        "tumour_fraction": found.tumour_fraction and found.tumour_fraction._asdict(),
        "warnings": found.warnings,
        "fractions": np.histogram(fractions_of(passing)[:, TUMOUR], FRACTION_BINS, (0, 1))[0].tolist(),
        "spectrum": _spectrum(found),
        "copy_number": copy_number and _profile(copy_number),
    }


def in_words(figures: Mapping[str, Any]) -> Iterator[str]:
    """Yield a tumour's main figures, for the log."""
    yield "{snvs:,} somatic SNVs and {indels:,} indels, in {bases:,} bases with ten fragments".format(**figures)
    if figures["tumour_in_normal"]:
        yield f"allowing for {figures['tumour_in_normal']:.0%} of the tumour's allele fractions in the normal"
    if figures["purity"]:
        yield "purity {purity:.0%}, ploidy {ploidy}".format(**figures)
    elif figures["copy_number"]:
        yield "the purity cannot be told, since too little copy number has changed"
    elif figures["copy_number"] is not None:
        yield "there are no segments, since no autosome is covered"
    if own := figures["tumour_fraction"]:
        yield (
            f"tumour fraction {own['estimate']:.3%} ({own['interval'][0]:.3%} to {own['interval'][1]:.3%}), "
            f"{'' if own['is_detected'] else 'not '}detected: {own['mutant_molecules']:,} of {own['molecules']:,} "
            f"molecules at {own['sites']:,} sites are mutant, where errors would give {own['expected_errors']:g}"
        )


def _spectrum(found: Findings) -> dict[str, int]:
    counts, first = dict.fromkeys(CHANNELS, 0), 0
    for (rows, bases), own in found.candidates.values():
        is_counted = (found.verdicts.filters[first : first + len(own)] == PASS) & ~own["is_indel"]
        firsts, first = rows["first"][is_counted], first + len(own)
        table = np.column_stack(
            [own["flanks"][is_counted, 0], bases[firsts], bases[firsts + 1], own["flanks"][is_counted, 1]]
        )
        for codes, count in zip(*np.unique(table[(table < N).all(axis=1)], axis=0, return_counts=True), strict=True):
            before, ref, alt, after = (N - 1 - codes)[[3, 1, 2, 0]] if codes[1] in (A, G) else codes
            counts[f"{LETTERS[before]}[{LETTERS[ref]}>{LETTERS[alt]}]{LETTERS[after]}"] += int(count)
    return counts


def _profile(copy_number: CopyNumber) -> dict[str, Any]:
    """Return for each contig some points of (position, log2 ratio), and its segments."""
    run = 1 + sum(len(own.ratios) for own in copy_number.bins.values()) // _MOST_POINTS
    profile: dict[str, Any] = {}
    for contig, own in copy_number.bins.items():
        firsts = np.arange(0, len(own.ratios), run)
        means = np.add.reduceat(np.log2(own.ratios), firsts) / np.diff(firsts, append=len(own.ratios))
        profile[contig] = {
            "positions": own.spans[firsts, 0].tolist(),
            "log2_ratios": means.round(3).tolist(),
            "segments": [],
        }
    for segment, copies, _, change in copy_number.calls:
        place = {"start": segment.start, "end": segment.end, "log2_ratio": round(segment.log2_ratio, 3)}
        profile[segment.contig]["segments"].append(
            place | {"minor_fraction": segment.minor_fraction, "copies": copies, "change": change}
        )
    return profile
