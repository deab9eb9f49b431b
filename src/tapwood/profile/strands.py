"""From fragments' CpGs, settle each read group's strand rule, and measure conversion on the wrong strand.

Where nearly all cytosines convert, as after bisulfite, CpGs are the ones that seldom do. GpCs then take their place
throughout: they too have a cytosine on each strand.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.bases import A, C, G, T
from tapwood.reads.alignments import ReadGroup
from tapwood.reads.cells import BASE_BITS, HAS_BASE
from tapwood.reads.pileup import Pileup, ReferenceSlice
from tapwood.reads.strands import BY_TAG, MOST_GROUPS, REVERSED, STANDARD, TAG_AGREES, TAG_DIFFERS, TAG_REVERSED

CPG_STATES = np.dtype([("cpg", "i8"), ("group", "i8"), ("fragments", "i8", (3, 2, 2, 2))])
"""One read group's fragments at one CpG. `cpg` tells it from the subsample's other CpGs. `fragments` is indexed by the
read's `tag`, by its strand, by whether the C reads as T, and by whether the G reads as A.
"""

_MOST_WEIGHT = 30
"""The most fragments that one CpG counts as in a read group's lean, which `_Lean` defines."""
_SIGMAS = 4
"""The standard errors by which a lean must differ from 0 to tell the strands."""
_LEAST_LEAN = 0.003
"""The least such lean, as a share of the fragments."""
_VARIANT_VARIANCE = 0.1
"""The weight with which an imbalance between the strands' depths adds to the variance of a CpG's lean. A variant would
make a lean where only one strand covers it.
"""
_BOTH_STRANDS = 3
"""The fewest fragments on each strand with which a variant at a CpG can be told from conversion."""
_LOPSIDED = 0.3
"""A CpG is taken for a variant if the converted shares of its C and its G, averaged over the strands, differ by
more.
"""
_CONVERTED_BY_VARIANTS = 0.008
"""The share of a human's CpG bases that variants make look converted."""


class StrandRules(NamedTuple):
    """The strand rules that a library's reads call for."""

    rules: list[int]
    """The rule of each read group, as `reads/strands.py` defines them."""
    is_clear: bool
    """Whether the reads told any of the rules. If not, all are `STANDARD`."""
    wrong_tags: list[ReadGroup]
    """The groups whose reads contradict their tags."""


class WrongStrand(NamedTuple):
    """A measurement of conversion on the wrong strand."""

    share: float
    """The share of the converted CpG bases that are on the wrong strand."""
    least: float
    """A lower confidence bound on that share."""
    converted: float
    """The share of fragments' CpGs that are converted, on either strand."""


def cpg_states(pileup: Pileup, reference: ReferenceSlice, place: int, of_gpcs: bool) -> np.ndarray:
    """Return `CPG_STATES` rows for the CpGs in a slice of the reference. A fragment must show CG, TG, CA or TA.

    `place` is the slice's number in the subsample, which keeps its CpGs apart from those of other slices.
    """
    spans, (left, right) = pileup.spans, (G, C) if of_gpcs else (C, G)
    cpgs = reference.origin + np.flatnonzero((reference.bases[:-1] == left) & (reference.bases[1:] == right))
    firsts = np.searchsorted(cpgs, spans["start"])
    sizes = np.maximum(np.searchsorted(cpgs, spans["end"] - 1) - firsts, 0)
    span = np.repeat(np.arange(len(spans)), sizes)
    cpg = np.arange(len(span)) + (firsts - np.cumsum(sizes) + sizes)[span]
    at = (spans["cells"] - spans["start"])[span] + cpgs[cpg]
    at_c, at_g = (pileup.cells[at + (side ^ of_gpcs)] & (HAS_BASE | BASE_BITS) ^ HAS_BASE for side in (OT, OB))
    shown = ((at_c == C) | (at_c == T)) & ((at_g == G) | (at_g == A))

    read = spans["reads"][span[shown], 0]
    group, tag, strand = (pileup.reads.rows[name][read] for name in ("group", "tag", "strand"))
    keys, row = np.unique(cpg[shown] * MOST_GROUPS + group, return_inverse=True)
    rows = np.zeros(len(keys), CPG_STATES)
    rows["cpg"], rows["group"] = place << 32 | keys // MOST_GROUPS, keys % MOST_GROUPS
    shape = rows["fragments"].shape
    cells = np.ravel_multi_index((row, tag, strand, at_c[shown] == T, at_g[shown] == A), shape) if len(rows) else row
    rows["fragments"] = np.bincount(cells, minlength=rows["fragments"].size).reshape(shape)
    return rows


def settle_rules(cpgs: np.ndarray, groups: Sequence[ReadGroup]) -> StrandRules:
    """Choose each read group's strand rule, from `CPG_STATES` rows whose strands follow the standard flags.

    A group that tells too little follows its file, or else the whole library, or else the standard.
    """
    fragments = cpgs["fragments"]
    fragments = fragments * np.minimum(_MOST_WEIGHT / fragments.sum(axis=(1, 2, 3, 4), keepdims=True), 1)
    agreeing, differing = fragments[:, TAG_AGREES], fragments[:, TAG_DIFFERS]
    by_cpg = [
        _lean(fragments.sum(axis=1)),
        _lean(agreeing + differing[:, ::-1]),
        _lean(agreeing),
        _lean(differing),
    ]
    leans = np.zeros((len(groups), len(by_cpg), len(_Lean._fields)))
    np.add.at(leans, cpgs["group"], np.transpose(by_cpg, (2, 0, 1)))

    paths = np.array([str(group.path) for group in groups])
    overall = _choose_rule(leans.sum(axis=0))[0]
    by_file = {path: _choose_rule(leans[paths == path].sum(axis=0))[0] for path in set(paths)}
    rules, wrong_tags, is_clear = [], [], overall is not None
    for group, path, lean in zip(groups, paths, leans, strict=True):
        rule, has_wrong_tags = _choose_rule(lean)
        rules.append(next(found for found in (rule, by_file[path], overall, STANDARD) if found is not None))
        wrong_tags += [group] * has_wrong_tags
        is_clear |= rule is not None
    return StrandRules(rules, is_clear, wrong_tags)


def measure_wrong_strand(cpgs: np.ndarray, error: float) -> WrongStrand:
    """Measure the wrong-strand share, from `CPG_STATES` rows whose strands follow the settled rules.

    `error` is the rate at which a base looks converted by mistake. A variant looks converted on both strands too, but
    at only one base of its CpG. Such CpGs are left out where both strands are deep enough to show them, and elsewhere
    the usual share of variants is subtracted.
    """
    _, cpg = np.unique(cpgs["cpg"], return_inverse=True)
    fragments = np.zeros((cpg.max(initial=-1) + 1, 2, 2, 2))
    np.add.at(fragments, cpg, cpgs["fragments"].sum(axis=1))
    depths = fragments.sum(axis=(2, 3))
    at_c, at_g = fragments[:, :, 1].sum(axis=2), fragments[..., 1].sum(axis=2)
    is_deep = depths.min(axis=1) >= _BOTH_STRANDS
    is_variant = is_deep & (np.abs(((at_c - at_g) / np.maximum(depths, 1)).mean(axis=1)) > _LOPSIDED)

    depth = depths.sum(axis=1)
    weights = ~is_variant * np.minimum(4 * _MOST_WEIGHT / depth, 1)
    weights /= max(weights @ depth, 1)
    right, wrong = at_c[:, OT] + at_g[:, OB], at_c[:, OB] + at_g[:, OT]
    noise = np.sqrt(max(weights**2 @ (wrong - weights @ wrong * depth) ** 2, weights**2 @ wrong))
    unseen = _CONVERTED_BY_VARIANTS * (weights @ (depth * ~is_deep))
    on_right, on_wrong = (max(weights @ some - error - unseen, 0) for some in (right, wrong))
    least = max(on_wrong - 3 * noise - unseen / 2 - error / 2, 0)
    converted = float(on_right + on_wrong)
    return WrongStrand(float(on_wrong / (converted or 1)), float(least / (converted or 1)), converted)


class _Lean(NamedTuple):
    """A lean: how many more fragments are converted on their own strand than on the other.

    `excess` is that number, `variance` is its variance, and `fragments` is the number of all fragments.
    """

    excess: np.ndarray
    variance: np.ndarray
    fragments: np.ndarray

    def is_reversed(self) -> bool | None:
        """Return whether conversion is mostly on the other strand, or None if the lean is not significant."""
        is_plain = abs(self.excess) > max(_SIGMAS * np.sqrt(self.variance), _LEAST_LEAN * self.fragments)
        return bool(self.excess < 0) if is_plain else None


def _lean(fragments: np.ndarray) -> _Lean:
    """Return each CpG's lean, from counts in shape (CpGs, strands, C converted, G converted).

    A variant adds to both sides alike, as long as both strands cover it.
    """
    right = fragments[:, OT, 1, 0] + fragments[:, OB, 0, 1]
    wrong = fragments[:, OT, 0, 1] + fragments[:, OB, 1, 0]
    depths = fragments.sum(axis=(2, 3))
    imbalance = np.maximum((depths[:, OT] - depths[:, OB]) ** 2 - depths.sum(axis=1), 0)
    return _Lean(right - wrong, right + wrong + _VARIANT_VARIANCE * imbalance, depths.sum(axis=1))


def _choose_rule(leans: np.ndarray) -> tuple[int | None, bool]:
    """Return the rule, or None if neither the reads nor their tags tell it, and whether the reads contradict the tags.

    `leans` has four rows: of all reads by their flags, of all reads by their tags, and then by their flags of the reads
    whose tags agree with the flags, and of those whose tags differ.
    """
    flags, tags, agreeing, differing = (_Lean(*lean) for lean in leans)
    by_flags = None if flags.is_reversed() is None else REVERSED * bool(flags.is_reversed())
    disputed = agreeing if bool(flags.is_reversed()) != bool(tags.is_reversed()) else differing
    if not disputed.fragments:
        return by_flags, False
    if abs(agreeing.excess + differing.excess) - abs(tags.excess) > _SIGMAS * np.sqrt(disputed.variance):
        return by_flags, True
    return (by_flags or STANDARD) | BY_TAG | TAG_REVERSED * bool(tags.is_reversed()), False
