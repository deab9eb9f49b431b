"""Describe a region's fragments, laid out by haplotype, in values that JSON can hold, and draw them as text."""

import textwrap
from typing import Any, NamedTuple

CIRCLES = "○●"
"""The signs of an unmethylated CpG and of a methylated one."""
KEY = "● methylated  ○ unmethylated"
_TEXT_WIDTH = 120
"""The number of characters at which a haplotype's list of alleles is wrapped."""


class Fragment(NamedTuple):
    """A fragment that covers the positions from `start` up to `end`, with the CpGs that it shows in the region."""

    start: int
    end: int
    cpgs: list[int]
    """The 0-based position of each CpG's C."""
    states: list[int]
    """For each CpG, 1 if it is methylated and 0 if not."""


class Group(NamedTuple):
    """The fragments of one haplotype of a phase set. `phase_set` and `haplotype` are 0 for fragments that have none."""

    phase_set: int
    haplotype: int
    fragments: int
    beta: float
    alleles: list[tuple[int, str]]
    """The position of each of the set's variants in the region, with the haplotype's allele there."""
    lanes: list[list[Fragment]]
    """The fragments that there is room to draw. A lane is one line of the picture, whose fragments do not overlap."""

    @property
    def title(self) -> str:
        name = f"phase set {self.phase_set}, haplotype {self.haplotype}" if self.haplotype else "no haplotype"
        drawn = sum(map(len, self.lanes))
        note = f" ({drawn} drawn)" if drawn < self.fragments else ""
        return f"{name}: {self.fragments:,} fragment{'s' * (self.fragments > 1)}{note}, β {self.beta:.2f}"


class Picture(NamedTuple):
    """The fragments over one region, grouped by haplotype."""

    contig: str
    start: int
    end: int
    groups: list[Group]

    @classmethod
    def from_json(cls, values: list[Any]) -> "Picture":
        picture = cls(*values)
        groups = [Group(*group) for group in picture.groups]
        lanes = [[[Fragment(*each) for each in lane] for lane in group.lanes] for group in groups]
        return picture._replace(groups=[group._replace(lanes=own) for group, own in zip(groups, lanes, strict=True)])

    @property
    def name(self) -> str:
        return f"{self.contig}:{self.start + 1}-{self.end}"

    @property
    def cpgs(self) -> list[int]:
        return sorted({at for group in self.groups for lane in group.lanes for each in lane for at in each.cpgs})


def picture_text(picture: Picture) -> str:
    """Return a picture as text, with a column for each CpG. A line joins the CpGs of one fragment."""
    if not (cpgs := picture.cpgs):
        return f"{picture.name}: no fragment shows a CpG here"
    columns = {position: 2 * number for number, position in enumerate(cpgs)}
    lines = [f"{picture.name}  a column for each of {len(cpgs)} CpGs, from {cpgs[0] + 1} to {cpgs[-1] + 1}  {KEY}"]
    for group in picture.groups:
        alleles = ", ".join(f"{position + 1}:{allele}" for position, allele in group.alleles)
        lines += [
            "",
            group.title,
            *textwrap.wrap(alleles, _TEXT_WIDTH, initial_indent="  with ", subsequent_indent="  "),
        ]
        lines += [f"  {_lane_text(lane, columns)}" for lane in group.lanes]
    return "\n".join(lines)


def _lane_text(lane: list[Fragment], columns: dict[int, int]) -> str:
    text = ""
    for fragment in lane:
        for number, (position, state) in enumerate(zip(fragment.cpgs, fragment.states, strict=True)):
            text = text.ljust(columns[position], "─" if number else " ") + CIRCLES[state]
    return text
