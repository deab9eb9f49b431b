"""Assemble one sample's QC from its profile, the tallies of its calls and its controls.

docs/reference/qc.md gives the keys.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.rates import TAPS
from tapwood.chemistry.slippage import slip_table
from tapwood.genome.reference import Reference
from tapwood.genome.targets import Targets
from tapwood.profile.end_motifs import MOTIFS
from tapwood.profile.library import Profile, bias_warning
from tapwood.profile.mbias import STRANDS
from tapwood.qc.contexts import is_methylated_outside_cpgs, methylates
from tapwood.qc.controls import Rate, unused_controls
from tapwood.qc.density import DENSITY_NAMES, density_warnings
from tapwood.qc.disputes import dispute_warnings
from tapwood.qc.drops import drop_warnings
from tapwood.qc.identity import identity_figures, identity_warnings
from tapwood.qc.limits import judge
from tapwood.qc.settings import FAILING, NORMAL, Limits, SpikeIns
from tapwood.qc.tally import Tally, contradiction_warnings, figures
from tapwood.qc.targets import target_figures
from tapwood.reads.filter import OUTCOMES, PLACED, UNCLIPPED
from tapwood.reads.settings import ParseSettings

Summary = dict[str, Any]

_MIXED_LANES = "its lanes differ in which read is the original strand, as if one had fastq_1 and fastq_2 swapped"
_LIBRARIES = {"standard": "directional", "reversed": "reversed or PBAT", "tags": "tagged by strand"}
"""The kind of library that a strand convention shows, where the two differ in name."""
_PERIODS = {"homopolymer": 1, "dinucleotide": 2}
"""The kinds of repeat whose stutter is reported, with the length of their units in bases."""


class Tallies(NamedTuple):
    """What a call leaves behind for its QC, in values that JSON can hold."""

    read_counts: list[int]
    """The counts of reads, in the order of `READ_COUNTS`."""
    by_contig: dict[str, Tally]
    by_target: list[list[int]]
    """For each target, the three `sums` of its `PART` rows, added up."""
    snvs: dict[str, list[list[int]]]
    """Some of each contig's `SNV_COUNTS` rows."""


class Known(NamedTuple):
    """What is known of a sample besides its profile and its calls."""

    name: str
    reference: Reference
    spike_ins: SpikeIns
    targets: Targets
    on_target: float | None
    """The share of the mapped reads that overlap a target, or None if it was not counted."""
    sex: str = "unknown"
    alignment: Summary | None = None
    """The figures of the alignment, if the workflow made it."""
    warn: Limits = Limits()
    fail: Limits = FAILING
    kind: str = NORMAL


def summarise(known: Known, profile: Profile, settled: ParseSettings, tallies: Tallies) -> Summary:
    """Return the QC JSON's content. `settled` are the settings that the reads were parsed with."""
    spike_ins = known.spike_ins
    rates = {contig: Rate(*counts) for contig, counts in profile.controls.items()}
    conversion, unmethylated = (
        Rate() if contig is None else rates[contig]
        for contig in (spike_ins.methylated_control, spike_ins.unmethylated_control)
    )
    summary: Summary = {
        "sample": known.name,
        "kind": known.kind,
        "chemistry": profile.chemistry_name,
        "library": _library_kind(profile),
        "digested": profile.is_digested,
        "escaped_share": profile.escaped_share,
        "strand_convention": profile.strand_convention,
        "wrong_strand_share": profile.wrong_strand_share,
        **_rate_figures("conversion", conversion),
        **_rate_figures("background", unmethylated if unmethylated.bases else Rate(*profile.cpc)),
        "background_source": "control" if unmethylated.bases else "CpC",
        "context_rates": profile.context_rates,
        "methylated_contexts": list(profile.priors),
        "reads": dict(zip((name.lower().replace(" ", "_") for name in OUTCOMES), tallies.read_counts, strict=False)),
        "restored": {"clipped": tallies.read_counts[UNCLIPPED], "unmapped": tallies.read_counts[PLACED]},
        **figures(tallies.by_contig, spike_ins.contigs),
        "masks": {
            "used": dict(zip(STRANDS, map(list, settled.masks), strict=True)),
            "needed": profile.masks,
        },
        "m_bias": profile.m_bias,
        "slippage": _slippage(profile),
        **identity_figures(tallies.by_contig, tallies.snvs, known.reference, spike_ins.contigs),
        "fragment_length": _length_figures(profile),
        "end_motifs": dict(zip(MOTIFS, profile.end_motifs, strict=False)),
        "alignment": known.alignment,
        "targets": target_figures(known.targets, tallies.by_target, known.reference, known.on_target),
    }
    if not unmethylated.bases and methylates(summary, "CC") and is_methylated_outside_cpgs(summary):
        summary |= _rate_figures("background", Rate())
    summary["cpg_density"]["lost_reads"] = list(profile.lossy_classes)
    if profile.chemistry_name != TAPS or profile.is_digested:
        # Bisulfite breaks molecules by their cytosines, and RRBS selects them by their CpGs, so depth shows no loss.
        summary["cpg_density"]["missing"] = [None] * len(DENSITY_NAMES)
    links = summary["phasing"]
    warnings = [
        *profile.warnings,
        *unused_controls(rates, spike_ins, profile.control_rates),
        *drop_warnings(tallies.read_counts),
        *_mask_warnings(summary),
        *dispute_warnings(summary["variants"]),
        *density_warnings(summary["cpg_density"], profile.chemistry_name),
        *[_MIXED_LANES] * bool(known.alignment and profile.strand_convention == "mixed"),
        *(identity_warnings(summary, known.sex) if known.kind == NORMAL else ()),  # A tumour may gain or lose any copy.
        *(contradiction_warnings(links["links_checked"], links["links_contradicted"]) if links else ()),
    ]
    return judge(summary, warnings, known.warn, known.fail) | summary


def as_json(summary: Summary) -> str:
    """Return the summary as JSON with one key on a line, or else the histograms would run to thousands of lines."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in summary.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _library_kind(profile: Profile) -> str:
    return _LIBRARIES.get(profile.strand_convention, profile.strand_convention) + ", RRBS" * profile.is_digested


def _rate_figures(name: str, rate: Rate) -> dict[str, Any]:
    return {f"{name}_rate": rate.value, f"{name}_interval": rate.interval, f"{name}_bases": rate.bases}


def _length_figures(profile: Profile) -> dict[str, Any] | None:
    """Return the QC JSON's `fragment_length`. It describes pairs, unless most of the subsample's reads are single."""
    single, paired = profile.lengths
    of, histogram = ("pairs", np.array(paired)) if 2 * sum(paired) >= sum(single) else ("reads", np.array(single))
    if not histogram.any():
        return None
    return {
        "of": of,
        "median": int(np.searchsorted(np.cumsum(histogram), histogram.sum() / 2)),
        "mean": float(np.average(np.arange(len(histogram)), weights=histogram)),
        "histogram": histogram.tolist(),
    }


def _slippage(profile: Profile) -> dict[str, list[float]] | None:
    """Return the share of molecules that slip, by the kind of repeat and its copies, or None if there are no reads."""
    if not profile.depth:
        return None
    rates = 10 ** (slip_table(profile.slippage) / -10)
    return {name: rates[period].round(6).tolist() for name, period in _PERIODS.items()}


def _mask_warnings(summary: Summary) -> Iterator[str]:
    used, needed = summary["masks"]["used"], summary["masks"]["needed"]
    if (enough := {strand: np.maximum(used[strand], needed[strand]).tolist() for strand in STRANDS}) != used:
        yield bias_warning(enough)
