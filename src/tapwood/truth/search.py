"""Search for the edits under which two representations of some nearby variants give the same haplotypes.

One representation is the truth's, and the other is made of calls or candidates. Both are replayed along the reference,
as in vcfeval (Cleary et al. 2015).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tapwood.truth.edits import Edit
from tapwood.truth.repeats import ContigText

MOST_CHOICES = 200
"""The most records and candidates in a group that is searched."""
_MOST_PATHS = 128
"""The most partial solutions that the search keeps at a time."""

Edits = tuple[Edit, ...]


class Option(NamedTuple):
    """One way to decide about a record: its cost, and the edits that it puts on each haplotype."""

    cost: int
    edits: tuple[Edits, ...]


class Choice(NamedTuple):
    """The options of one record or candidate, and whether it belongs to the truth's representation or the other."""

    is_truth: bool
    options: Sequence[Option]

    @property
    def start(self) -> int:
        return min(edit.start for option in self.options for edits in option.edits for edit in edits)


class _Haplotype(NamedTuple):
    """One haplotype of one representation, replayed as far as position `cursor` of the reference.

    `lead` is its bases that the other representation has yet to match, and `waiting` its chosen edits that are yet to
    be applied.
    """

    cursor: int
    lead: str
    waiting: Edits


_Path = tuple[tuple[_Haplotype, _Haplotype], ...]
"""The state of a partial solution: for each haplotype, the other representation and then the truth's."""


def cheapest_agreement(choices: Sequence[Choice], text: ContigText) -> list[Option] | None:
    """Return the cheapest options, one for each choice, under which both representations agree on every haplotype.

    Return None if none are found, or if there are more than `MOST_CHOICES` choices.

    The choices are made from left to right. A path ends as soon as its two representations differ, and paths that have
    come to the same state are merged, so few are alive at once. Beyond `_MOST_PATHS`, the dearest are dropped.
    """
    if len(choices) > MOST_CHOICES:
        return None
    order = sorted((choice.start, number) for number, choice in enumerate(choices))
    blank = _Haplotype(order[0][0], "", ())
    paths: dict[_Path, tuple[int, tuple[Option, ...]]] = {((blank, blank),) * len(choices[0].options[0].edits): (0, ())}
    end = max(edit.end for choice in choices for option in choice.options for edits in option.edits for edit in edits)
    for (_, number), until in zip(order, [*(start for start, _ in order[1:]), end + 1], strict=True):
        longer: dict[_Path, tuple[int, tuple[Option, ...]]] = {}
        for path, (cost, taken) in paths.items():
            for option in choices[number].options:
                after = _extended(path, choices[number].is_truth, option, until, text)
                if after and cost + option.cost < longer.get(after, (math.inf,))[0]:
                    longer[after] = cost + option.cost, (*taken, option)
        paths = dict(sorted(longer.items(), key=lambda item: item[1][0])[:_MOST_PATHS])
    for path, (_, taken) in paths.items():
        if not any(haplotype.lead for pair in path for haplotype in pair):
            by_number = dict(zip((number for _, number in order), taken, strict=True))
            return [by_number[number] for number in range(len(choices))]
    return None


def _extended(path: _Path, is_truth: bool, option: Option, until: int, text: ContigText) -> _Path | None:
    """Return the path with one more option taken and replayed up to `until`, or None if it then cannot agree."""
    pairs = []
    for (other_before, true_before), edits in zip(path, option.edits, strict=True):
        other = _spelt(other_before, () if is_truth else edits, until, text)
        true = _spelt(true_before, edits if is_truth else (), until, text)
        if not other or not true:
            return None
        common = min(len(other.lead), len(true.lead))
        if other.lead[:common] != true.lead[:common]:
            return None
        pairs.append(
            (
                _Haplotype(other.cursor, other.lead[common:], other.waiting),
                _Haplotype(true.cursor, true.lead[common:], true.waiting),
            )
        )
    return tuple(pairs)


def _spelt(haplotype: _Haplotype, added: Edits, until: int, text: ContigText) -> _Haplotype | None:
    """Return the haplotype with `added` among its edits, and those that start before `until` applied.

    Return None if two edits overlap, or are indels at one anchor base.
    """
    cursor, lead, waiting = haplotype
    edits, last_indel, applied = sorted(waiting + added), None, 0
    for edit in edits:
        if edit.start >= until:
            break
        if edit.start < cursor or (edit.start == last_indel and edit.is_indel):
            return None
        lead += text.between(cursor, edit.start) + edit.bases
        cursor, last_indel, applied = edit.end, edit.start if edit.is_indel else None, applied + 1
    return _Haplotype(max(cursor, until), lead + text.between(cursor, until), tuple(edits[applied:]))
