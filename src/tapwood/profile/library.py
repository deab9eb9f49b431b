"""The profile stage: survey a library, and then measure its methylated contexts, slippage, depth and M-bias."""

import dataclasses
import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from tapwood.chemistry.contexts import CHH, CONTEXTS, KIND_OF_CONTEXT
from tapwood.chemistry.rates import CHEMISTRIES, TAPS, TITLES, Chemistry
from tapwood.chemistry.table import ChemistryTable
from tapwood.profile import mbias
from tapwood.profile.alternates import alternate_warnings
from tapwood.profile.context_rates import OWN_STRAND, fit_priors
from tapwood.profile.losses import LEAST_DENSITIES, lossy_classes
from tapwood.profile.slippage import fit_slippage
from tapwood.profile.subsample import Subsample
from tapwood.profile.survey import Survey, group_name, rule_name
from tapwood.reads.alignments import Alignments
from tapwood.reads.molecules import NAMES_MOLECULES
from tapwood.reads.records import DUPLICATE
from tapwood.reads.settings import AUTO, NO_MASK, NON_DIRECTIONAL, EndMask, ParseSettings
from tapwood.reads.strands import BY_BASES
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_WELL_BELOW = 0.8
"""A library is thinned only to depths under this share of its own."""


class Profile(NamedTuple):
    """What later stages need to know of a library, in values that JSON can hold."""

    files: list[str]
    """The paths of the library's BAM or CRAM files."""
    strand_convention: str
    """This is `standard`, `reversed`, `non-directional` or `tags`, or else `mixed` if the read groups differ."""
    strand_rules: list[int]
    """The rule of each read group, as `reads/strands.py` defines them."""
    wrong_strand_share: float | None
    """The measured share of wrong-strand fragments, or None if there is too little methylation to show it."""
    wrong_strand: float
    """The share of wrong-strand fragments that calls allow for. It is 0 unless it is plainly above the usual."""
    context_rates: dict[str, float | None]
    """For each trinucleotide, the share of its cytosines that read as T, or None if the subsample covers none."""
    priors: dict[str, list[float]]
    """For each methylated context outside CpGs, the share of its sites at each of `BETAS`."""
    slippage: list[list[int]]
    """The share of molecules that slip in a tandem repeat (stutter), in phreds, by period and copies."""
    depth: int
    """The depth, in fragments, at which the subsample's median base lies."""
    masks: dict[str, list[int]]
    """The end masks that the M-bias calls for, by the strand's name."""
    m_bias: mbias.Curves
    """The M-bias curves, for the QC."""
    cpc: list[int]
    """The numbers of fragments that show a CpC's first cytosine unconverted, and converted."""
    warnings: list[str]
    controls: Mapping[str, Sequence[int]] = {}
    """The unconverted and converted counts at the CpGs of each control contig, once the engine has measured them."""
    control_rates: Sequence[float | None] = (None, None)
    """The conversion rate and the background rate. Each is None unless a control gave a sound one."""
    cohort_masks: dict[str, list[int]] | None = None
    """The cohort's end masks, which the workflow fills in for the strands that ask for them."""
    lengths: Sequence[Sequence[int]] = ((), ())
    """Two histograms in bases: of the aligned lengths of single reads, and of the fragment lengths of pairs."""
    deliberate_clips: Sequence[bool] = (False, False)
    """Whether the reads' 5' ends, and their 3' ends, were soft-clipped on purpose."""
    lossy_classes: Sequence[bool] = (False,) * len(LEAST_DENSITIES)
    """For each class of CpG density, whether its reads show that methylated ones were lost."""
    chemistry_name: str = TAPS
    """The name of the library's row in `CHEMISTRIES`."""
    is_even: bool = False
    """Whether most bases lie at about `depth`. They do not in an exome or a panel."""
    is_digested: bool = False
    """Whether a restriction enzyme cut the fragments, as in RRBS."""
    ignores_duplicates: bool = False
    """Whether reads that are marked as duplicates are used, since in a digested library their ends prove nothing."""
    primed: Sequence[int] = (0, 0)
    """The bases at the 5' ends of read 1 and read 2 that are a random primer's, and not the sample's."""
    escaped_share: float | None = None
    """The share of molecules that escaped conversion whole, or None in a chemistry where they cannot be told."""
    has_molecules: bool = False
    """Whether `tapwood align` has numbered the library's molecules by their UMIs."""
    end_motifs: Sequence[int] = ()
    """The sampled fragment ends that have each of `MOTIFS`."""

    @property
    def usual_table(self) -> ChemistryTable:
        """The library's table, at the rates of its controls or its chemistry."""
        return self.chemistry(Chemistry())

    def settle(self, settings: ParseSettings) -> ParseSettings:
        """Return the settings with what the profile has learnt filled in, and no mask left as `auto` or `cohort`."""
        derived = self.masks | (self.cohort_masks or {})
        mask_ot, mask_ob = (
            cast(EndMask, tuple(derived[strand])) if isinstance(asked, str) else asked
            for strand, asked in zip(mbias.STRANDS, (settings.mask_ot, settings.mask_ob), strict=True)
        )
        return dataclasses.replace(
            settings,
            strand_rules=tuple(self.strand_rules),
            exclude_flags=settings.exclude_flags & ~(DUPLICATE * self.ignores_duplicates),
            converts_outside_cpgs=self.usual_table.converts_outside_cpgs,
            converts_nearly_all=self.usual_table.converts_nearly_all,
            is_chh_methylated=_has_chh(self.priors),
            is_digested=self.is_digested,
            has_molecules=self.has_molecules
            and bool(settings.exclude_flags & DUPLICATE and not self.ignores_duplicates),
            primed=cast(tuple[int, int], tuple(self.primed)),
            deliberate_clips=cast(tuple[bool, bool], tuple(self.deliberate_clips)),
            usual_depth=self.depth * self.is_even,
            mask_ot=mask_ot,
            mask_ob=mask_ob,
        )

    def thinned(self, settings: ParseSettings, depths: Iterable[int]) -> list[ParseSettings]:
        """Return settled settings that downsample the library to each of the `depths` that is well below its own."""
        lower = [depth for depth in depths if depth < _WELL_BELOW * self.depth]
        return [dataclasses.replace(self.settle(settings), keep_fraction=depth / self.depth) for depth in lower]

    def chemistry(self, asked: Chemistry) -> ChemistryTable:
        """Return the library's table, with any rates that the user asked for."""
        conversion, background = self.control_rates
        rates, usual = asked.rates(conversion, background, self.chemistry_name), CHEMISTRIES[self.chemistry_name]
        guesses_strands = usual.converts_methylated and any(rule & BY_BASES for rule in self.strand_rules)
        return ChemistryTable(*rates, self.wrong_strand, self.priors, self.slippage, usual, guesses_strands)


def profile_library(
    alignments: Alignments,
    settings: ParseSettings,
    threads: int = 1,
    thorough: bool = False,
    controls: Collection[str] = (),
    chemistry: str = AUTO,
) -> Profile:
    """Check a library, warn of what looks odd, and learn what `Profile.settle` and `Profile.chemistry` need.

    A `thorough` profile is for the QC, which is left to warn of M-bias. Its M-bias curves, its background rate and its
    test for lost reads come from a second, larger subsample. Nothing that decides a call does. A `chemistry` that is
    named overrules what the reads show.
    """
    alignments.warn_of_skipped_contigs()
    survey = Survey(alignments, settings, threads, controls, chemistry)
    usual, subsample = survey.usual, survey.subsample()
    priors = fit_priors(subsample.cytosines, dataclasses.replace(usual, wrong_strand=survey.allowed_wrong_strand))
    # An aligner clips some reads for their methylation outside CpGs. That would pass for M-bias, so the ends are
    # measured again with those clips restored, and without taking that methylation for an escape from conversion.
    more: dict[str, Any] = {"converts_outside_cpgs": True, "is_chh_methylated": _has_chh(priors)} if priors else {}
    ends = survey.subsample(**more)
    larger = survey.subsample(thorough=True, **more) if thorough else ends
    found = Profile(
        files=list(map(str, alignments.paths)),
        strand_convention=survey.convention,
        strand_rules=list(survey.rules),
        wrong_strand_share=survey.wrong_strand_share,
        wrong_strand=survey.allowed_wrong_strand,
        context_rates=_context_rates(subsample, survey.allowed_wrong_strand),
        priors=priors,
        slippage=fit_slippage(subsample.slips),
        depth=subsample.depth,
        is_even=subsample.is_even,
        # In a digested library each distance from an end has CpGs of its own, so a bias cannot be told from their β.
        masks=mbias.needed_masks(np.zeros_like(ends.ends) if survey.settings.is_digested else ends.ends),
        m_bias=mbias.curves(larger.ends, usual.polarity),
        cpc=larger.by_context[[name.startswith("CC") for name in CONTEXTS], OWN_STRAND].sum(axis=0).tolist(),
        warnings=[*survey.warnings, *alternate_warnings(alignments)],
        lengths=[np.trim_zeros(counts, "b").tolist() for counts in larger.lengths],
        end_motifs=larger.motifs.tolist(),
        deliberate_clips=survey.settings.deliberate_clips,
        lossy_classes=lossy_classes(larger.losses, usual.polarity),
        chemistry_name=survey.chemistry,
        is_digested=survey.settings.is_digested,
        primed=survey.settings.primed,
        has_molecules=any(NAMES_MOLECULES in header.text for _, header in alignments.opened),
        ignores_duplicates=survey.settings.exclude_flags != settings.exclude_flags,
        escaped_share=round(larger.escaped_share, 5) if usual.converts_nearly_all else None,
    )
    _say(alignments, found, (settings.mask_ot, settings.mask_ob), settings.strand_convention, thorough)
    return found


def read_profile(path: Path) -> Profile:
    """Read a profile from the JSON file in which the workflow keeps it."""
    try:
        return Profile(**json.loads(path.read_text()))
    except (TypeError, ValueError) as error:
        raise TapwoodError(f"{path}: damaged, or left by another release; delete it and run again") from error


def mask_text(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    """Return both strands' masks as a user would set them, such as `nOT 5,0,0,0 nOB 0,0,0,0`."""
    return " ".join(f"{prefix}n{strand} {','.join(map(str, mask))}" for strand, mask in masks.items())


def bias_warning(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    return f"methylation is biased at the ends of reads; set {mask_text(masks, prefix)}, or set both to auto"


def _has_chh(priors: Collection[str]) -> bool:
    return any(KIND_OF_CONTEXT[CONTEXTS.index(name)] == CHH for name in priors)


def _context_rates(subsample: Subsample, wrong_strand: float) -> dict[str, float | None]:
    return {
        name: round(min(counts[1] / sum(counts) / (1 - wrong_strand), 1), 4) if any(counts) else None
        for name, counts in zip(CONTEXTS, subsample.by_context[:, OWN_STRAND].tolist(), strict=True)
    }


def _say(alignments: Alignments, found: Profile, masks: tuple[EndMask | str, ...], asked: str, thorough: bool) -> None:
    """Log what the profile found. `masks` and `asked` are the user's end masks and strand convention."""
    label, convention = alignments.label, found.strand_convention
    log.info("%s: called as %s", label, TITLES[found.chemistry_name])
    if found.is_digested:
        unmarked = ", and its marks of duplicates are ignored" * found.ignores_duplicates
        log.info("%s: cut by an enzyme, as in RRBS, so its filled-in ends give no methylation%s", label, unmarked)
    if any(found.primed):
        log.info("%s: ignoring the first %s bases of read 1 and %s of read 2, as random primers", label, *found.primed)
    if found.escaped_share:
        log.info(
            "%s: %.2f%% of molecules escaped conversion, and give no methylation", label, 100 * found.escaped_share
        )
    if asked == AUTO and convention == "reversed":
        log.info("%s: a reversed library (read 2 is the original strand)", label)
    elif asked == AUTO and convention == NON_DIRECTIONAL:
        log.info("%s: a non-directional library, so each fragment's own bases tell its strand", label)
    elif convention == "tags":
        log.info("%s: the XG, XR or YD tags tell the strand", label)
    elif convention == "mixed":
        odd = [(group, rule) for group, rule in zip(alignments.groups, found.strand_rules, strict=True) if rule]
        named = [pair for pair in odd if pair[0].name is not None] or odd
        listed = ", ".join(f"{rule_name(rule)} for {group_name(group)}" for group, rule in named[:4])
        log.info("%s: strand conventions differ: %s%s", label, listed, ", and more" * (len(named) > 4))
    if found.wrong_strand:
        log.info("%s: allowing for %.1f%% of fragments converted on the wrong strand", label, 100 * found.wrong_strand)
    if found.priors:
        log.info("%s: allowing for methylation outside CpGs, at %s", label, " ".join(found.priors))
    if ends := [end for end, is_deliberate in zip(("5'", "3'"), found.deliberate_clips, strict=True) if is_deliberate]:
        log.info(
            "%s: the reads' %s ends were clipped on purpose, as primers are, and stay so", label, " and ".join(ends)
        )
    for warning in found.warnings:
        log.warning("%s: %s", label, warning)
    if masks == (NO_MASK, NO_MASK) and any(map(any, found.masks.values())) and not thorough:
        log.warning("%s: %s", label, bias_warning(found.masks, prefix="--"))
    elif AUTO in masks and any(map(any, found.masks.values())):
        log.info("%s: the M-bias calls for the masks %s", label, mask_text(found.masks, prefix="--"))
