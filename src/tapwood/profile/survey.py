"""Survey a library: tell its chemistry, its kind and its strands from a subsample, and refuse what cannot be called."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from tapwood.chemistry.contexts import CG, KIND_OF_CONTEXT
from tapwood.chemistry.rates import CHEMISTRIES, TAPS, TITLES
from tapwood.chemistry.table import ChemistryTable
from tapwood.profile.chemistry import failure_of_bisulfite, likelier_chemistry, shares_of
from tapwood.profile.clipping import deliberate_clips
from tapwood.profile.consensus import blanked_share
from tapwood.profile.context_rates import OTHER_STRAND
from tapwood.profile.digestion import is_digested, is_marked_by_ends
from tapwood.profile.priming import primed_bases
from tapwood.profile.strands import StrandRules, WrongStrand, measure_wrong_strand, settle_rules
from tapwood.profile.subsample import Effort, Subsample, take_subsample
from tapwood.reads.alignments import Alignments, ReadGroup
from tapwood.reads.filter import IS_DUPLICATE, USED
from tapwood.reads.header import PREPARED
from tapwood.reads.records import DUPLICATE
from tapwood.reads.settings import AUTO, NO_MASK, NON_DIRECTIONAL, ParseSettings
from tapwood.reads.strands import BY_BASES, BY_TAG, RULES, SURVEY
from tapwood.runtime.errors import TapwoodError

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
_MOST_NAMESAKES = 0.002
"""The share of the used reads that may have the name of another fragment's read without a warning."""
_SURVEY = (SURVEY,)
"""The strand rules of the survey, or first subsample. It takes the standard flags, and notes groups and tags."""


class Survey:
    """What kind of library some reads are of, and so how they are to be taken. One that cannot be called is refused."""

    def __init__(
        self, alignments: Alignments, settings: ParseSettings, threads: int, controls: Collection[str], chemistry: str
    ) -> None:
        self._alignments, self._threads, self._controls = alignments, threads, controls
        self.settings = dataclasses.replace(settings, mask_ot=NO_MASK, mask_ob=NO_MASK, strand_rules=_SURVEY)
        """The user's settings without masks, and with what has been learnt of the library."""
        self._take_first()
        shares = shares_of(self._first.cytosines)
        self.chemistry = likelier_chemistry(shares) if chemistry == AUTO else chemistry
        self.usual = ChemistryTable(*CHEMISTRIES[self.chemistry])
        self._learn(_with_kind_of_library(self.usual, self.settings, self._first))
        self._learn(_with_clips(alignments, self.settings, self._first))
        own = self._settle_strands(settings.strand_convention)

        failure = None
        if self.usual.converts_nearly_all:
            failure = failure_of_bisulfite(shares, shares_of(own.cytosines), own.escaped_share)
        if failure and chemistry == AUTO:
            raise TapwoodError(
                f"{alignments.label}: fits no chemistry, as after a failed conversion: {failure}, where TAPS gives "
                "under 1% at CHH, and bisulfite and EM-seq over 99%; check the library, or name its chemistry to call "
                "it all the same"
            )
        _refuse_wrong_strand(alignments.label, _wrong_strand(own))
        misfit = failure or (f"C reads as T in {shares}" if self.chemistry != likelier_chemistry(shares) else None)
        self._wrong = _wrong_strand(self.subsample())
        self.warnings = [
            *[f"called as {TITLES[self.chemistry]}, as asked, but {misfit}"] * bool(misfit),
            *_strand_warnings(self._first, self._seen, settings.strand_convention, self._is_overruled, self._wrong),
            *_duplicate_warnings(alignments, self._first, self.settings),
        ]

    @property
    def wrong_strand_share(self) -> float | None:
        return round(self._wrong.share, 4) if self._wrong.converted >= _LEAST_CONVERTED else None

    @property
    def allowed_wrong_strand(self) -> float:
        is_plain = self._wrong.least > _USUAL_WRONG_STRAND and not self.usual.converts_nearly_all
        return min(round(self._wrong.share, 3), MOST_WRONG_STRAND) if is_plain else 0.0

    def subsample(self, rules: tuple[int, ...] = (), thorough: bool = False, **changes: Any) -> Subsample:
        """Return a subsample by some strand rules, or else by the settled ones, with any changes to the settings."""
        effort = Effort.THOROUGH if thorough and self._effort is Effort.QUICK else self._effort
        rules = rules or self.rules
        key = dataclasses.replace(self.settings, strand_rules=rules if any(rules) else _SURVEY, **changes), effort
        if key not in self._taken:
            self._taken[key] = take_subsample(self._alignments, *key, self._threads, self._controls)
        return self._taken[key]

    def _take_first(self) -> None:
        """Take a subsample by the standard flags, and see which strand rules it calls for.

        If a quick subsample covers too few CpGs, it is taken again with all the reads of many places.
        """
        for effort in (Effort.QUICK, Effort.WHOLE):
            self._first = take_subsample(self._alignments, self.settings, effort, self._threads, self._controls)
            _check_reference(self._alignments, self._first)
            _refuse_consensus(self._alignments.label, self._first)
            self._seen = settle_rules(self._first.cpgs, self._alignments.groups)
            enough = _ENOUGH_IF_CLEAR if self._seen.is_clear else _ENOUGH_SITES
            if _cpg_count(self._first) >= enough or not self._first.read_counts[USED]:
                break
        self._effort, self._taken = effort, {(self.settings, effort): self._first}

    def _learn(self, settings: ParseSettings) -> None:
        """Adopt settings, and if they change how reads are taken, begin again."""
        if settings != self.settings:
            self.settings = settings
            self._take_first()

    def _settle_strands(self, asked: str) -> Subsample:
        """Set `rules` and `convention`. Return a subsample by the rules that the reads call for, whatever was asked."""
        wrong = _wrong_strand(self.subsample(tuple(self._seen.rules)))
        if _is_past_the_limit(wrong):
            self._seen = self._seen._replace(rules=[rule | BY_BASES for rule in self._seen.rules], is_clear=True)
        named = self._seen.rules if asked == AUTO else [RULES[asked]] * len(self._seen.rules)
        self.convention = _convention(named, self._first)
        self._is_overruled = self._seen.is_clear and named != self._seen.rules
        mended = BY_BASES * self.usual.converts_nearly_all
        self.rules: tuple[int, ...] = tuple(rule | mended for rule in named)
        return self.subsample(tuple(rule | mended for rule in self._seen.rules))


def shows_conversion(alignments: Alignments, threads: int = 1) -> bool:
    """Return whether a quick subsample of the reads is plainly converted, by either chemistry."""
    subsample = take_subsample(alignments, ParseSettings(strand_rules=_SURVEY), Effort.QUICK, threads)
    is_clear = settle_rules(subsample.cpgs, alignments.groups).is_clear
    has_converted_cpgs = is_clear and _wrong_strand(subsample).converted >= _LEAST_CONVERTED
    return has_converted_cpgs or likelier_chemistry(shares_of(subsample.cytosines)) != TAPS


def _with_kind_of_library(usual: ChemistryTable, settings: ParseSettings, survey: Subsample) -> ParseSettings:
    """Return the settings for a library of a chemistry, and for a digested or primed one if the survey shows that."""
    digested = is_digested(survey.cuts)
    ignores_duplicates = digested and is_marked_by_ends(survey.cuts, survey.read_counts[IS_DUPLICATE])
    return dataclasses.replace(
        settings,
        exclude_flags=settings.exclude_flags & ~(DUPLICATE * ignores_duplicates),
        converts_outside_cpgs=usual.converts_outside_cpgs,
        converts_nearly_all=usual.converts_nearly_all,
        is_digested=digested,
        primed=(0, 0) if digested else primed_bases(survey.cycles),
    )


def _with_clips(alignments: Alignments, settings: ParseSettings, survey: Subsample) -> ParseSettings:
    deliberate = deliberate_clips(alignments, survey.needless_clips, survey.read_counts[USED])
    return dataclasses.replace(settings, deliberate_clips=deliberate) if any(deliberate) else settings


def _cpg_count(subsample: Subsample) -> int:
    return len(np.unique(subsample.cpgs["cpg"]))


def _wrong_strand(subsample: Subsample) -> WrongStrand:
    """Measure the wrong-strand share. The error rate comes from the other strand of cytosines outside CpGs."""
    unconverted, converted = subsample.by_context[KIND_OF_CONTEXT != CG, OTHER_STRAND].sum(axis=0).tolist()
    return measure_wrong_strand(subsample.cpgs, min(converted / max(unconverted + converted, 1), _MOST_ERROR))


def _convention(rules: Sequence[int], survey: Subsample) -> str:
    """Return `Profile.strand_convention`, from the rules of the read groups that the survey saw at CpGs."""
    in_use = {rules[group] for group in np.unique(survey.cpgs["group"]).tolist()} or {rules[0]}
    names = {rule_name(rule) for rule in in_use}
    return names.pop() if len(names) == 1 else "mixed"


def rule_name(rule: int) -> str:
    return "tags" if rule & BY_TAG else NON_DIRECTIONAL if rule & BY_BASES else "reversed" if rule else "standard"


def group_name(group: ReadGroup) -> str:
    return f"{group.path.name} ({'no read group' if group.name is None else f'read group {group.name}'})"


def _check_reference(alignments: Alignments, subsample: Subsample) -> None:
    """Refuse a reference that has only N under the reads, or that differs from too many of their bases."""
    wrong = f"{alignments.reference.path}: not the reference that {alignments.label} was aligned to"
    covered, (bases, mismatches) = subsample.depths[1:].sum(), subsample.fidelity
    if covered >= 1000 and bases == 0:
        raise TapwoodError(f"{wrong} (it has only N where the reads lie); give that one")
    if covered >= _ENOUGH_SITES and mismatches > _MOST_MISMATCHES * bases:
        raise TapwoodError(f"{wrong} ({mismatches / bases:.0%} of bases differ); give that one")


def _refuse_consensus(label: str, subsample: Subsample) -> None:
    if share := blanked_share(subsample.blanks):
        raise TapwoodError(
            f"{label}: {share:.0%} of the bases that conversion could change are N or poor, as in a duplex consensus, "
            "which has lost its methylation; give the reads from before any consensus"
        )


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
        yield f"the reads of {group_name(seen.wrong_tags[0])} contradict their strand tags, so their flags are used"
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
