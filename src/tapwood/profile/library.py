"""The profile stage: learn a library's strands, chemistry and M-bias, and refuse what cannot be called."""

import dataclasses
import json
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from tapwood.chemistry.contexts import CG, CHH, CONTEXTS, KIND_OF_CONTEXT
from tapwood.chemistry.rates import TAPS, Chemistry
from tapwood.chemistry.table import ChemistryTable
from tapwood.profile import mbias
from tapwood.profile.alternates import alternate_warnings
from tapwood.profile.clipping import deliberate_clips
from tapwood.profile.context_rates import OTHER, OWN, converted_share, fit_priors
from tapwood.profile.losses import LEAST_DENSITIES, lossy_classes
from tapwood.profile.slippage import fit_slippage
from tapwood.profile.strands import StrandRules, WrongStrand, measure_wrong_strand, settle_rules
from tapwood.profile.subsample import Effort, Subsample, take_subsample
from tapwood.reads.alignments import Alignments, ReadGroup
from tapwood.reads.filter import OUTCOMES, USED
from tapwood.reads.header import PREPARED
from tapwood.reads.records import DUPLICATE
from tapwood.reads.settings import AUTO, NO_MASK, EndMask, ParseSettings
from tapwood.reads.strands import BY_TAG, REVERSED, STANDARD, SURVEY
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

MOST_WRONG_STRAND = 0.12
_USUAL_WRONG_STRAND = 0.007
"""Chimeras give any library up to this share, and the forests have learnt to allow for it."""
_ENOUGH_SITES, _ENOUGH_IF_CLEAR, _ENOUGH_READS, _FEWEST_SITES = 50, 20, 1000, 10
_MOST_MISMATCHES, _MOST_ERROR = 0.15, 0.003
_LEAST_CONVERTED = 0.02
_BISULFITE_LIKE, _NEVER_METHYLATED = 0.25, 0.7
_WELL_BELOW = 0.8
_MOST_NAMESAKES = 0.002  # of the sampled reads
_SURVEY = (SURVEY,)


class Profile(NamedTuple):
    """What later stages need to know of a library, in values that JSON can hold."""

    files: list[str]
    strand_convention: str
    """`standard`, `reversed`, `tags`, or `mixed` if the read groups differ."""
    strand_rules: list[int]
    wrong_strand_share: float | None
    """As measured, where there is methylation to show it."""
    wrong_strand: float
    """The share that calls allow for."""
    context_rates: dict[str, float | None]
    """By trinucleotide, the share of the sampled cytosines that read as T."""
    priors: dict[str, list[float]]
    slippage: list[list[int]]
    depth: int
    masks: dict[str, list[int]]
    """By the strand's name, the end masks that the M-bias calls for."""
    m_bias: mbias.Curves
    cpc: list[int]
    """The fragments that show a CpC's first cytosine unconverted, and converted."""
    warnings: list[str]
    controls: Mapping[str, Sequence[int]] = {}
    """The same for the CpGs of each control contig, once the engine has measured them."""
    control_rates: Sequence[float | None] = (None, None)
    """The conversion and background rates, where a control gave a sound one."""
    cohort_masks: dict[str, list[int]] | None = None
    """The workflow fills these in for the strands that ask for them."""
    lengths: Sequence[Sequence[int]] = ((), ())
    """The sampled single reads by their aligned lengths, and the pairs by their fragments'."""
    deliberate_clips: Sequence[bool] = (False, False)
    """Whether the reads' 5' ends, and their 3' ends, were soft-clipped on purpose."""
    lossy_classes: Sequence[bool] = (False,) * len(LEAST_DENSITIES)
    """For each class of CpG density, whether its reads show that methylated ones were lost."""
    chemistry_name: str = TAPS
    """The library's row of `CHEMISTRIES`."""

    def settle(self, settings: ParseSettings) -> ParseSettings:
        """The settings, with the strand rules, and with what was learnt in place of each mask that is `auto`."""
        derived = self.masks | (self.cohort_masks or {})
        mask_ot, mask_ob = (
            cast(EndMask, tuple(derived[strand])) if isinstance(asked, str) else asked
            for strand, asked in zip(mbias.STRANDS, (settings.mask_ot, settings.mask_ob), strict=True)
        )
        return dataclasses.replace(
            settings,
            strand_rules=tuple(self.strand_rules),
            converts_outside_cpgs=self.chemistry(Chemistry()).converts_outside_cpgs,
            deliberate_clips=cast(tuple[bool, bool], tuple(self.deliberate_clips)),
            mask_ot=mask_ot,
            mask_ob=mask_ob,
        )

    def thinned(self, settings: ParseSettings, depths: Iterable[int]) -> list[ParseSettings]:
        """Settled settings that thin the library to each of the `depths` that is well below its own."""
        lower = [depth for depth in depths if depth < _WELL_BELOW * self.depth]
        return [dataclasses.replace(self.settle(settings), keep_fraction=depth / self.depth) for depth in lower]

    def chemistry(self, asked: Chemistry) -> ChemistryTable:
        """Return the library's table, with any rates that the user asked for."""
        conversion, background = self.control_rates
        return ChemistryTable(
            *asked.rates(conversion, background, self.chemistry_name), self.wrong_strand, self.priors, self.slippage
        )


def profile_library(
    alignments: Alignments,
    settings: ParseSettings,
    threads: int = 1,
    thorough: bool = False,
    controls: Collection[str] = (),
) -> Profile:
    """Check a library, warn of what looks odd, and learn what `Profile.settle` and `Profile.chemistry` need.

    A `thorough` profile is for the QC, which is left to warn of M-bias. Its curves, its background and its test
    for lost reads come from a second, larger sample. Nothing that decides a call does.
    """
    alignments.warn_of_skipped_contigs()
    label, masks = alignments.label, (settings.mask_ot, settings.mask_ob)
    plain = dataclasses.replace(settings, mask_ot=NO_MASK, mask_ob=NO_MASK, strand_rules=_SURVEY)
    survey, seen, extent = _survey(alignments, plain, threads, controls)
    if any(deliberate := deliberate_clips(alignments, survey.needless_clips, survey.read_counts[USED])):
        plain = dataclasses.replace(plain, deliberate_clips=deliberate)
        survey, seen, extent = _survey(alignments, plain, threads, controls)
    _refuse_bisulfite(label, survey)
    asked = settings.strand_convention
    rules = seen.rules if asked == AUTO else [REVERSED * (asked == "reversed")] * len(seen.rules)

    def sample_by(rules: list[int], extent: Effort, outside_cpgs: bool = False) -> Subsample:
        settled = dataclasses.replace(plain, strand_rules=tuple(rules), converts_outside_cpgs=outside_cpgs)
        return take_subsample(alignments, settled, extent, threads, controls)

    sample = sample_by(rules, extent) if any(rules) else survey
    is_overruled = seen.is_clear and rules != seen.rules
    wrong = _wrong_strand(sample)
    _refuse_wrong_strand(label, _wrong_strand(sample_by(seen.rules, extent)) if is_overruled else wrong)
    allowed = min(round(wrong.share, 3), MOST_WRONG_STRAND) if wrong.least > _USUAL_WRONG_STRAND else 0.0
    warnings = [
        *_strand_warnings(survey, seen, asked, is_overruled, wrong),
        *_duplicate_warnings(alignments, survey, settings),
        *alternate_warnings(alignments),
    ]

    priors = fit_priors(sample.cytosines, allowed)
    # Methylation outside CpGs is what clips some reads, and would pass for M-bias until they are restored.
    ends = sample_by(rules, extent, outside_cpgs=True) if priors else sample
    larger = sample_by(rules, Effort.THOROUGH, bool(priors)) if thorough and extent is Effort.QUICK else ends
    found = Profile(
        files=list(map(str, alignments.paths)),
        strand_convention=_convention(rules, survey),
        strand_rules=rules,
        wrong_strand_share=round(wrong.share, 4) if wrong.converted >= _LEAST_CONVERTED else None,
        wrong_strand=allowed,
        context_rates=_context_rates(sample, allowed),
        priors=priors,
        slippage=fit_slippage(sample.slips),
        depth=sample.depth,
        masks=mbias.needed_masks(ends.ends),
        m_bias=mbias.curves(larger.ends),
        cpc=larger.by_context[[name.startswith("CC") for name in CONTEXTS], OWN].sum(axis=0).tolist(),
        warnings=warnings,
        lengths=[np.trim_zeros(counts, "b").tolist() for counts in larger.lengths],
        deliberate_clips=deliberate,
        lossy_classes=lossy_classes(larger.losses),
    )
    _say(alignments, found, masks, asked, thorough)
    return found


def shows_conversion(alignments: Alignments, threads: int = 1) -> bool:
    """Whether CpGs are plainly converted."""
    sample = take_subsample(alignments, ParseSettings(strand_rules=_SURVEY), Effort.QUICK, threads)
    is_clear = settle_rules(sample.cpgs, alignments.groups).is_clear
    return is_clear and _wrong_strand(sample).converted >= _LEAST_CONVERTED


def read_profile(path: Path) -> Profile:
    """From the JSON in which the workflow keeps it."""
    try:
        return Profile(**json.loads(path.read_text()))
    except (TypeError, ValueError) as error:
        raise TapwoodError(f"{path}: damaged, or left by another release; delete it and run again") from error


def mask_text(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    """Both strands' masks, as a user would set them."""
    return " ".join(f"{prefix}n{strand} {','.join(map(str, mask))}" for strand, mask in masks.items())


def bias_warning(masks: Mapping[str, list[int]], prefix: str = "") -> str:
    return f"methylation is biased at the ends of reads; set {mask_text(masks, prefix)}, or set both to auto"


def _survey(
    alignments: Alignments, settings: ParseSettings, threads: int, controls: Collection[str]
) -> tuple[Subsample, StrandRules, Effort]:
    """A sample by the standard flags, and the rules that it calls for. Where CpGs are few, all reads are needed."""
    for extent in (Effort.QUICK, Effort.WHOLE):
        sample = take_subsample(alignments, settings, extent, threads, controls)
        _check_reference(alignments, sample)
        seen = settle_rules(sample.cpgs, alignments.groups)
        enough = _ENOUGH_IF_CLEAR if seen.is_clear else _ENOUGH_SITES
        if _cpg_count(sample) >= enough or not sample.read_counts[USED]:
            break
    return sample, seen, extent


def _cpg_count(sample: Subsample) -> int:
    return len(np.unique(sample.cpgs["cpg"]))


def _wrong_strand(sample: Subsample) -> WrongStrand:
    unconverted, converted = sample.by_context[KIND_OF_CONTEXT != CG, OTHER].sum(axis=0).tolist()
    return measure_wrong_strand(sample.cpgs, min(converted / max(unconverted + converted, 1), _MOST_ERROR))


def _context_rates(sample: Subsample, wrong_strand: float) -> dict[str, float | None]:
    return {
        name: round(min(counts[1] / sum(counts) / (1 - wrong_strand), 1), 4) if any(counts) else None
        for name, counts in zip(CONTEXTS, sample.by_context[:, OWN].tolist(), strict=True)
    }


def _convention(rules: list[int], survey: Subsample) -> str:
    in_use = {rules[group] for group in np.unique(survey.cpgs["group"]).tolist()} or {rules[0]}
    names = {_rule_name(rule) for rule in in_use}
    return names.pop() if len(names) == 1 else "mixed"


def _rule_name(rule: int) -> str:
    return "tags" if rule & BY_TAG else "standard" if rule == STANDARD else "reversed"


def _group_name(group: ReadGroup) -> str:
    return f"{group.path.name} ({'no read group' if group.name is None else f'read group {group.name}'})"


def _check_reference(alignments: Alignments, sample: Subsample) -> None:
    wrong = f"{alignments.reference.path}: not the reference that {alignments.label} was aligned to"
    covered, (bases, mismatches) = sample.depths[1:].sum(), sample.fidelity
    if covered >= 1000 and bases == 0:
        raise TapwoodError(f"{wrong} (it has only N where the reads lie); give that one")
    if covered >= _ENOUGH_SITES and mismatches > _MOST_MISMATCHES * bases:
        raise TapwoodError(f"{wrong} ({mismatches / bases:.0%} of bases differ); give that one")


def _refuse_bisulfite(label: str, survey: Subsample) -> None:
    """Every methylome favours CpGs. So where it is the bare cytosines that convert, CpGs convert least."""
    (at_cpgs, cpgs), (elsewhere, sites) = (converted_share(survey.cytosines, kind) for kind in (CG, CHH))
    share = min(elsewhere.sum(), 1)
    favours_cpgs = cpgs >= _FEWEST_SITES and at_cpgs.sum() > share
    if sites >= _FEWEST_SITES and share > (_NEVER_METHYLATED if favours_cpgs else _BISULFITE_LIKE):
        raise TapwoodError(
            f"{label}: {share:.0%} of cytosines outside CpGs read as T, as in a bisulfite or EM-seq library; "
            "Tapwood calls only TAPS and 5-Base reads, so use a caller made for that chemistry"
        )


def _refuse_wrong_strand(label: str, wrong: WrongStrand) -> None:
    if wrong.share > MOST_WRONG_STRAND and wrong.least > MOST_WRONG_STRAND / 2:
        raise TapwoodError(
            f"{label}: {wrong.share:.0%} of converted CpGs are on the wrong strand, and the limit is "
            f"{MOST_WRONG_STRAND:.0%}, as in a non-directional or duplex-consensus library; give the reads of a "
            "directional library, before any duplex consensus, or reads whose XG or XR tags tell the strand"
        )


def _strand_warnings(
    survey: Subsample, seen: StrandRules, asked: str, is_overruled: bool, wrong: WrongStrand
) -> Iterator[str]:
    if is_overruled:
        looks = _convention(seen.rules, survey).replace("tags", "as if only its XG or XR tags tell the strand")
        yield f"called as a {asked} library, as asked, but it looks {looks}"
    elif seen.wrong_tags and asked == AUTO:
        yield f"the reads of {_group_name(seen.wrong_tags[0])} contradict their XG or XR tags, so their flags are used"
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
    if duplicates_count and not (is_prepared or survey.read_counts[OUTCOMES.index("duplicate")]):
        yield "no sampled read is marked as a duplicate; mark them, unless they are removed"
    if survey.namesakes > _MOST_NAMESAKES * max(survey.read_counts[USED], _ENOUGH_READS):
        yield (
            "different fragments of one read group share a name, which misleads phasing and the outputs of fragments; "
            "give each lane a read group or a file of its own"
        )


def _say(alignments: Alignments, found: Profile, masks: tuple[EndMask | str, ...], asked: str, thorough: bool) -> None:
    label, convention = alignments.label, found.strand_convention
    if asked == AUTO and convention == "reversed":
        log.info("%s: a reversed library (read 2 is the original strand)", label)
    elif convention == "tags":
        log.info("%s: the XG or XR tags tell the strand", label)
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
