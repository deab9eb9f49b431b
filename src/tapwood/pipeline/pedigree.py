"""Check the sheet's `father` and `mother` against its other cells. The reads check them again in each family's job."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from tapwood.genotyping.settings import PARENT_SEXES, SEXES
from tapwood.pipeline.sheet import Sample

log = logging.getLogger(__name__)

_NO_PARENT = ("0", "unknown", "none")
"""A PED file has 0 for a parent who is not in it."""


class Pedigree(NamedTuple):
    """The links between a sheet's samples that can be right."""

    parents: dict[str, dict[str, str]]
    """For each child, its parents' names by their roles."""
    warnings: list[tuple[str, str]]
    """A child's name and a warning, for each link that is left out."""

    def among(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Return `parents` for only some samples. A child is left out if it has no parent among them."""
        kept = set(names)
        found = {
            child: {role: name for role, name in parents.items() if name in kept}
            for child, parents in self.parents.items()
        }
        return {child: parents for child, parents in found.items() if parents and child in kept}


def read_pedigree(sheet: Path, samples: Mapping[str, Sample]) -> Pedigree:
    """Return the pedigree, and warn of each link that cannot be right. A parent may be named by its subject."""
    pedigree, subjects = Pedigree({}, []), dict[str | None, list[str]]()
    for sample in samples.values():
        subjects.setdefault(sample.subject, []).append(sample.name)
    named = {key: some[0] for key, some in subjects.items() if key and len(some) == 1}

    def sample_of(name: str) -> str:
        """pandas writes a column of whole numbers as 101.0 if one of its cells is empty."""
        name = name if name in samples or name in named else re.sub(r"^(\d+)\.0$", r"\1", name)
        return name if name in samples else named.get(name, name)

    for child in samples.values():
        links = {role: sample_of(name) for role, name in child.parents.items()}
        for role, name in links.items():
            if name not in samples and name.lower() in _NO_PARENT:
                continue
            if fault := _fault(child.name, role, links, samples, pedigree):
                pedigree.warnings.append(
                    (child.name, f"its {role} {name} is ignored, since {fault}; correct the sheet")
                )
                log.warning("%s, sample %s: %s", sheet, *pedigree.warnings[-1])
            else:
                pedigree.parents.setdefault(child.name, {})[role] = name
    return pedigree


def _fault(child: str, role: str, links: dict[str, str], samples: Mapping[str, Sample], known: Pedigree) -> str:
    """Return why one of a child's links cannot be right, or nothing if it can."""
    parent = samples.get(links[role])
    if parent is None:
        return "no sample has that name"
    if len(set(links.values())) < len(links):
        return "that sample is both parents"
    if parent.sex not in (SEXES[0], PARENT_SEXES[role]):
        return f"that sample is {parent.sex}"
    seen, pending = set(), {parent.name}
    while pending:
        seen |= pending
        pending = {name for each in pending for name in known.parents.get(each, {}).values()} - seen
    return "that would make it its own ancestor" if child in seen else ""
