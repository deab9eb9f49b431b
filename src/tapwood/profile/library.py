"""The profile stage: learn a library's strands, chemistry and M-bias, and refuse what cannot be called."""

import dataclasses
import functools
import json
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from tapwood.chemistry.contexts import CG, CHH, CONTEXTS, KIND_OF_CONTEXT
from tapwood.chemistry.rates import CHEMISTRIES, TAPS, TITLES, Chemistry
from tapwood.chemistry.table import ChemistryTable
from tapwood.profile import mbias
from tapwood.profile.alternates import alternate_warnings
from tapwood.profile.chemistry import failure_of_bisulfite, likelier_chemistry, shares_of
from tapwood.profile.clipping import deliberate_clips
from tapwood.profile.context_rates import OTHER_STRAND, OWN_STRAND, fit_priors
from tapwood.profile.digestion import is_digested, is_marked_by_ends
from tapwood.profile.losses import LEAST_DENSITIES, lossy_classes
from tapwood.profile.slippage import fit_slippage
from tapwood.profile.strands import StrandRules, WrongStrand, measure_wrong_strand, settle_rules
from tapwood.profile.subsample import Effort, Subsample, take_subsample
from tapwood.reads.alignments import Alignments, ReadGroup
from tapwood.reads.filter import IS_DUPLICATE, USED
from tapwood.reads.header import PREPARED
from tapwood.reads.records import DUPLICATE
from tapwood.reads.settings import AUTO, NO_MASK, NON_DIRECTIONAL, EndMask, ParseSettings
from tapwood.reads.strands import BY_BASES, BY_TAG, RULES, SURVEY
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

MOST_WRONG_STRAND = 0.12
"""The largest share of wrong-strand fragments that calls can allow for. A library plainly above it is refused."""
_USUAL_WRONG_STRAND = 0.007
"""The share of wrong-strand fragments that chimeras may give any library. The forests have learnt to allow for it."""
_ENOUGH_SITES = 50
"""The fewest CpGs from which conversion is judged, and the fewest positions from which mismatches are."""
_ENOUGH_IF_CLEAR = 20
"""The fewest CpGs that a quick subsample needs if they plainly tell the strand rules."""
_ENOUGH_READS = 1000
"""The fewest used reads among which a lack of marked duplicates is worth a warning."""
_MOST_MISMATCHES = 0.15
"""The share of mismatches over the reference's As and Ts above which it is taken to be the wrong reference."""
_MOST_ERROR = 0.003
"""The cap on the measured rate at which sequencing errors make a base look converted."""
_LEAST_CONVERTED = 0.02
"""The share of converted CpG bases under which a library is taken to show no methylation."""
_WELL_BELOW = 0.8
"""A library is thinned only to depths under this share of its own."""
_MOST_NAMESAKES = 0.002
"""The share of the used reads that may have the name of another fragment's read without a warning."""
_SURVEY = (SURVEY,)
"""The strand rules of the survey, or first subsample. It takes the standard flags, and notes groups and tags."""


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
    escaped_share: float | None = None
    """The share of molecules that escaped conversion whole, or None in a chemistry where they cannot be told."""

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
        return ChemistryTable(*rates, self.wrong_strand, self.priors, self.slippage, usual)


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
    label, masks, asked = alignments.label, (settings.mask_ot, settings.mask_ob), settings.strand_convention
    plain = dataclasses.replace(settings, mask_ot=NO_MASK, mask_ob=NO_MASK, strand_rules=_SURVEY)
    survey, seen, effort = _survey(alignments, plain, threads, controls)
    shares = shares_of(survey.cytosines)
    name = likelier_chemistry(shares) if chemistry == AUTO else chemistry
    usual = ChemistryTable(*CHEMISTRIES[name])
    # Each thing that is learnt here changes how reads are taken, so the survey is then taken again.
    for learn in (functools.partial(_with_kind_of_library, usual), functools.partial(_with_clips, alignments)):
        if (learnt := learn(plain, survey)) != plain:
            plain = learnt
            survey, seen, effort = _survey(alignments, plain, threads, controls)

    @functools.cache
    def subsample_by(rules: tuple[int, ...], effort: Effort = effort, **more: bool) -> Subsample:
        settled = dataclasses.replace(plain, strand_rules=rules, **more)  # type: ignore[arg-type]
        is_the_survey = not (any(rules) or more or effort is Effort.THOROUGH)
        return survey if is_the_survey else take_subsample(alignments, settled, effort, threads, controls)

    if _is_past_the_limit(by_flags := _wrong_strand(subsample_by(tuple(seen.rules)))):
        seen = seen._replace(rules=[rule | BY_BASES for rule in seen.rules], is_clear=True)
    named = seen.rules if asked == AUTO else [RULES[asked]] * len(seen.rules)
    # Where nearly all cytosines convert, a fragment's bases leave no doubt of its strand, so none stays on the wrong
    # one.
    mended = BY_BASES * (usual.converts_nearly_all and by_flags.least > _USUAL_WRONG_STRAND)
    told, rules = (tuple(rule | mended for rule in some) for some in (seen.rules, named))
    own = subsample_by(told)
    failure = failure_of_bisulfite(shares_of(own.cytosines), own.escaped_share) if usual.converts_nearly_all else None
    if failure and chemistry == AUTO:
        raise TapwoodError(
            f"{label}: fits no chemistry, as after a failed conversion: {failure}, where TAPS gives under 1% at CHH, "
            f"and bisulfite and EM-seq over 99%; check the library, or name its chemistry to call it all the same"
        )
    _refuse_wrong_strand(label, _wrong_strand(own))
    subsample = subsample_by(rules)
    is_overruled, wrong = seen.is_clear and rules != told, _wrong_strand(subsample)
    allowed = min(round(wrong.share, 3), MOST_WRONG_STRAND) if wrong.least > _USUAL_WRONG_STRAND and not mended else 0.0
    misfit = failure or (f"C reads as T in {shares}" if name != likelier_chemistry(shares) else None)
    warnings = [
        *[f"called as {TITLES[name]}, as asked, but {misfit}"] * bool(misfit),
        *_strand_warnings(survey, seen, asked, is_overruled, wrong),
        *_duplicate_warnings(alignments, survey, plain),
        *alternate_warnings(alignments),
    ]

    priors = fit_priors(subsample.cytosines, dataclasses.replace(usual, wrong_strand=allowed))
    # An aligner clips some reads for their methylation outside CpGs. That would pass for M-bias, so the ends are
    # measured again with those clips restored, and without taking that methylation for an escape from conversion.
    more = {"converts_outside_cpgs": True, "is_chh_methylated": _has_chh(priors)} if priors else {}
    ends = subsample_by(rules, **more)
    larger = subsample_by(rules, Effort.THOROUGH, **more) if thorough and effort is Effort.QUICK else ends
    found = Profile(
        files=list(map(str, alignments.paths)),
        strand_convention=_convention(named, survey),
        strand_rules=list(rules),
        wrong_strand_share=round(wrong.share, 4) if wrong.converted >= _LEAST_CONVERTED else None,
        wrong_strand=allowed,
        context_rates=_context_rates(subsample, allowed),
        priors=priors,
        slippage=fit_slippage(subsample.slips),
        depth=subsample.depth,
        is_even=subsample.is_even,
        masks=mbias.needed_masks(ends.ends),
        m_bias=mbias.curves(larger.ends, usual.polarity),
        cpc=larger.by_context[[name.startswith("CC") for name in CONTEXTS], OWN_STRAND].sum(axis=0).tolist(),
        warnings=warnings,
        lengths=[np.trim_zeros(counts, "b").tolist() for counts in larger.lengths],
        deliberate_clips=plain.deliberate_clips,
        lossy_classes=lossy_classes(larger.losses, usual.polarity),
        chemistry_name=name,
        is_digested=plain.is_digested,
        ignores_duplicates=plain.exclude_flags != settings.exclude_flags,
        escaped_share=round(larger.escaped_share, 5) if usual.converts_nearly_all else None,
    )
    _say(alignments, found, masks, asked, thorough)
    return found


def shows_conversion(alignments: Alignments, threads: int = 1) -> bool:
    """Return whether a quick subsample of the reads is plainly converted, by either chemistry."""
    subsample = take_subsample(alignments, ParseSettings(strand_rules=_SURVEY), Effort.QUICK, threads)
    is_clear = settle_rules(subsample.cpgs, alignments.groups).is_clear
    has_converted_cpgs = is_clear and _wrong_strand(subsample).converted >= _LEAST_CONVERTED
    return has_converted_cpgs or likelier_chemistry(shares_of(subsample.cytosines)) != TAPS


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


def _survey(
    alignments: Alignments, settings: ParseSettings, threads: int, controls: Collection[str]
) -> tuple[Subsample, StrandRules, Effort]:
    """Take a subsample by the standard flags. Return it, the strand rules that it calls for, and the effort it took.

    If a quick subsample covers too few CpGs, it is taken again with all the reads of many places.
    """
    for effort in (Effort.QUICK, Effort.WHOLE):
        subsample = take_subsample(alignments, settings, effort, threads, controls)
        _check_reference(alignments, subsample)
        seen = settle_rules(subsample.cpgs, alignments.groups)
        enough = _ENOUGH_IF_CLEAR if seen.is_clear else _ENOUGH_SITES
        if _cpg_count(subsample) >= enough or not subsample.read_counts[USED]:
            break
    return subsample, seen, effort


def _with_kind_of_library(usual: ChemistryTable, settings: ParseSettings, survey: Subsample) -> ParseSettings:
    """Return the settings for a library of a chemistry, and for a digested one if the survey shows that."""
    digested = is_digested(survey.cuts)
    ignores_duplicates = digested and is_marked_by_ends(survey.cuts, survey.read_counts[IS_DUPLICATE])
    return dataclasses.replace(
        settings,
        exclude_flags=settings.exclude_flags & ~(DUPLICATE * ignores_duplicates),
        converts_outside_cpgs=usual.converts_outside_cpgs,
        converts_nearly_all=usual.converts_nearly_all,
        is_digested=digested,
    )


def _with_clips(alignments: Alignments, settings: ParseSettings, survey: Subsample) -> ParseSettings:
    deliberate = deliberate_clips(alignments, survey.needless_clips, survey.read_counts[USED])
    return dataclasses.replace(settings, deliberate_clips=deliberate) if any(deliberate) else settings


def _has_chh(priors: Collection[str]) -> bool:
    return any(KIND_OF_CONTEXT[CONTEXTS.index(name)] == CHH for name in priors)


def _cpg_count(subsample: Subsample) -> int:
    return len(np.unique(subsample.cpgs["cpg"]))


def _wrong_strand(subsample: Subsample) -> WrongStrand:
    """Measure the wrong-strand share. The error rate comes from the other strand of cytosines outside CpGs."""
    unconverted, converted = subsample.by_context[KIND_OF_CONTEXT != CG, OTHER_STRAND].sum(axis=0).tolist()
    return measure_wrong_strand(subsample.cpgs, min(converted / max(unconverted + converted, 1), _MOST_ERROR))


def _context_rates(subsample: Subsample, wrong_strand: float) -> dict[str, float | None]:
    return {
        name: round(min(counts[1] / sum(counts) / (1 - wrong_strand), 1), 4) if any(counts) else None
        for name, counts in zip(CONTEXTS, subsample.by_context[:, OWN_STRAND].tolist(), strict=True)
    }


def _convention(rules: Sequence[int], survey: Subsample) -> str:
    """Return `Profile.strand_convention`, from the rules of the read groups that the survey saw at CpGs."""
    in_use = {rules[group] for group in np.unique(survey.cpgs["group"]).tolist()} or {rules[0]}
    names = {_rule_name(rule) for rule in in_use}
    return names.pop() if len(names) == 1 else "mixed"


def _rule_name(rule: int) -> str:
    return "tags" if rule & BY_TAG else NON_DIRECTIONAL if rule & BY_BASES else "reversed" if rule else "standard"


def _group_name(group: ReadGroup) -> str:
    return f"{group.path.name} ({'no read group' if group.name is None else f'read group {group.name}'})"


def _check_reference(alignments: Alignments, subsample: Subsample) -> None:
    """Refuse a reference that has only N under the reads, or that differs from too many of their bases."""
    wrong = f"{alignments.reference.path}: not the reference that {alignments.label} was aligned to"
    covered, (bases, mismatches) = subsample.depths[1:].sum(), subsample.fidelity
    if covered >= 1000 and bases == 0:
        raise TapwoodError(f"{wrong} (it has only N where the reads lie); give that one")
    if covered >= _ENOUGH_SITES and mismatches > _MOST_MISMATCHES * bases:
        raise TapwoodError(f"{wrong} ({mismatches / bases:.0%} of bases differ); give that one")


def _is_past_the_limit(wrong: WrongStrand) -> bool:
    return wrong.share > MOST_WRONG_STRAND and wrong.least > MOST_WRONG_STRAND / 2


def _refuse_wrong_strand(label: str, wrong: WrongStrand) -> None:
    if _is_past_the_limit(wrong):
        raise TapwoodError(
            f"{label}: {wrong.share:.0%} of conversions are on the wrong strand even by each fragment's own bases, and "
            f"the limit is {MOST_WRONG_STRAND:.0%}, as in a duplex consensus; give the reads from before any consensus"
        )


def _strand_warnings(
    survey: Subsample, seen: StrandRules, asked: str, is_overruled: bool, wrong: WrongStrand
) -> Iterator[str]:
    if is_overruled:
        looks = _convention(seen.rules, survey).replace("tags", "as if only its aligner's tags tell the strand")
        yield f"called as a {asked} library, as asked, but it looks {looks}"
    elif seen.wrong_tags and asked == AUTO:
        yield f"the reads of {_group_name(seen.wrong_tags[0])} contradict their strand tags, so their flags are used"
    if (cpgs := _cpg_count(survey)) >= _ENOUGH_SITES:
        if wrong.converted < _LEAST_CONVERTED:
            yield f"no methylation was seen ({wrong.converted:.1%} of CpGs read as converted)"
    elif not seen.is_clear and asked == AUTO and survey.read_counts[USED]:
        yield (
            f"the reads cover {cpgs} CpG(s), with too little methylation to tell the strands by; they are taken as "
            "standard, so set the strand convention if the library is reversed"
        )


def _duplicate_warnings(alignments: Alignments, survey: Subsample, settings: ParseSettings) -> Iterator[str]:
    duplicates_count = settings.exclude_flags & DUPLICATE and survey.read_counts[USED] >= _ENOUGH_READS
    is_prepared = all(PREPARED in header.values("PG", "DS") for _, header in alignments.opened)
    if duplicates_count and not (is_prepared or settings.is_digested or survey.read_counts[IS_DUPLICATE]):
        yield "no sampled read is marked as a duplicate; mark them, unless they are removed"
    if survey.namesakes > _MOST_NAMESAKES * max(survey.read_counts[USED], _ENOUGH_READS):
        yield (
            "different fragments of one read group share a name, which misleads phasing and the outputs of fragments; "
            "give each lane a read group or a file of its own"
        )


def _say(alignments: Alignments, found: Profile, masks: tuple[EndMask | str, ...], asked: str, thorough: bool) -> None:
    """Log what the profile found. `masks` and `asked` are the user's end masks and strand convention."""
    label, convention = alignments.label, found.strand_convention
    log.info("%s: called as %s", label, TITLES[found.chemistry_name])
    if found.is_digested:
        unmarked = ", and its marks of duplicates are ignored" * found.ignores_duplicates
        log.info("%s: cut by an enzyme, as in RRBS, so its filled-in ends give no methylation%s", label, unmarked)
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
        listed = ", ".join(f"{_rule_name(rule)} for {_group_name(group)}" for group, rule in named[:4])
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
