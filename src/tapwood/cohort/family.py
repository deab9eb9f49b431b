"""Check a child's pedigree by the reads, and write its family's VCF and its de novo variants."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tapwood.cohort.genotypes import MISSING, Joint, genotype_together, record_starts
from tapwood.cohort.inheritance import (
    CHILD,
    FATHER,
    MOTHER,
    SURE_GQ,
    de_novo_probabilities,
    mendelian_errors,
    phase_by_transmission,
)
from tapwood.cohort.observed import read_observed
from tapwood.cohort.relatedness import Pair, relate
from tapwood.cohort.union import Block
from tapwood.evidence.keys import are_indels
from tapwood.genome.bases import A, C, G, T
from tapwood.genome.reference import Reference
from tapwood.genotyping.copies import unobserved_copies
from tapwood.genotyping.ploidy import mitochondrial, sex_contigs
from tapwood.genotyping.settings import PARENT_SEXES, PARENTS
from tapwood.hts.tabix import VCF_COLUMNS
from tapwood.output.files import Outputs
from tapwood.output.header import DE_NOVO_FIELDS, family_header
from tapwood.output.joint import format_joint
from tapwood.output.text import Lines
from tapwood.qc.controls import Rate
from tapwood.qc.identity import LEAST_DEPTH_FOR_SEX, sex_of

_COLUMNS = dict(zip(PARENTS, (FATHER, MOTHER), strict=True))
_MOST_OPPOSITE = 0.01
"""A true parent shares no allele with the child at under this share of SNVs. A sibling has 0.02, and a stranger 0.1."""
_MOST_ERRORS = 0.05
"""A true trio has Mendelian errors at under this share of SNVs."""
_FEWEST_FOR_IDENTITY = 500
"""Over fewer SNVs than this, a parent and its child may have the same genotypes by chance."""
_FEWEST_FOR_SEX = 100
"""A parent's sex is judged if the family has this many alleles on X, and on the autosomes."""
_LISTED, _PASSING = 0.01, 0.5
"""A de novo variant is written from the first of these probabilities, and passes from the second."""
_FILTER, _INFO = 6, 7


class Family(NamedTuple):
    child: str
    parents: Mapping[str, str]
    """The names of one or both parents, by their roles."""
    union: Path
    observed: Sequence[Path]
    """The child's observations, and then those of `parents`."""

    @property
    def columns(self) -> list[int]:
        """The members' columns in a trio."""
        return [CHILD, *(_COLUMNS[role] for role in self.parents)]

    def trios(self) -> Iterator[tuple[Block, np.ndarray, Joint]]:
        """Yield each block with its trio and its genotypes, in which no member informs another."""
        for block, table in read_observed(self.union, self.observed):
            trio = unobserved_copies(np.full(3 * len(table), 2)).reshape(-1, 3)
            trio[:, self.columns] = table
            yield block, trio, genotype_together(trio, record_starts(block.keys), pooled=False)


def write_family(family: Family, reference: Reference, vcf: Path, de_novo: Path) -> dict[str, Any]:
    """Write both VCFs, and return the family's figures.

    A parent whom the reads belie gives no phase, and the child then has no de novo variants.
    """
    (x, y), organelles = sex_contigs(reference), mitochondrial(reference)
    figures = _check(family, x, {*x, *y, *organelles})
    doubted = [column for role, column in _COLUMNS.items() if not (figures[role] and figures[role]["is_trusted"])]
    givers, counts = dict.fromkeys(x, (MOTHER,)) | dict.fromkeys(y, (FATHER,)), Counter[str]()
    with Outputs(reference.longest) as outputs:
        all_file, new_file = (
            outputs.open(path, family_header(reference, family.child, family.parents, more), VCF_COLUMNS)
            for path, more in ((vcf, ""), (de_novo, DE_NOVO_FIELDS))
        )
        for block, trio, joint in family.trios():
            contig, trusted = block.contig, trio.copy()
            trusted["is_known"][:, doubted] = False
            if contig not in organelles:
                phase_by_transmission(trusted, joint)
                child = joint.genotypes[:, CHILD]
                counts["heterozygous"] += int(((child[:, 0] != child[:, 1]) & (child != MISSING).all(axis=1)).sum())
                counts["phased"] += int(joint.is_phased.sum())
            all_file.add(contig, all_file.piece_of(_format(family, block, trio, joint)))
            if not doubted and contig not in organelles:
                chances = de_novo_probabilities(trio, list(givers.get(contig, ())))
                new_file.add(
                    contig, new_file.piece_of(_format_de_novo(family, reference, block, trio, chances, counts))
                )
    found = {name: counts[name] for name in ("listed", "passing", "passing_at_cpgs", "passing_indels")}
    return (
        figures | {name: counts[name] for name in ("heterozygous", "phased")} | {"de_novo": None if doubted else found}
    )


def _check(family: Family, x: list[str], left_out: set[str]) -> dict[str, Any]:
    """Return the figures of the pedigree, from the autosomes, with a warning for each that belies it."""
    groups = {role: [_COLUMNS[role]] for role in family.parents} | {"all": family.columns[1:]}
    counts, copies = {name: np.zeros((2, 2), np.int64) for name in groups}, [np.zeros((0, 3), np.int8)]
    on_x, on_autosomes = [np.zeros((0, 3), np.int32)], [np.zeros((0, 3), np.int32)]
    for block, trio, joint in family.trios():
        if block.contig in x:
            on_x.append(trio["depth"].copy())
        if block.contig in left_out:
            continue
        on_autosomes.append(trio["depth"].copy())
        is_diploid = (trio["ploidy"][joint.starts[:-1]] == 2).all(axis=1)
        is_indel = are_indels(block.keys[joint.starts[:-1]])
        for name, parents in groups.items():
            masks = mendelian_errors(joint, parents)
            counts[name] += [[(mask & is_diploid & kind).sum() for mask in masks] for kind in (~is_indel, is_indel)]
        is_sure = (joint.qualities >= SURE_GQ) & (joint.genotypes != MISSING).all(axis=2)
        own = np.where(is_sure, (joint.genotypes > 0).sum(axis=2), MISSING).astype(np.int8)
        copies.append(own[is_diploid & ~is_indel & (np.diff(joint.starts) == 1)])
    pairs = dict(zip(PARENTS, relate(np.concatenate(copies).T), strict=False))
    sexes = _sexes(np.concatenate(on_x), np.concatenate(on_autosomes))
    faults = {role: _fault(role, pairs[role], counts[role][0], sexes[_COLUMNS[role]]) for role in family.parents}
    (snvs, snv_errors), (indels, indel_errors) = counts["all"].tolist()
    if not any(faults.values()) and Rate(snvs - snv_errors, snv_errors).exceeds(_MOST_ERRORS):
        faults = dict.fromkeys(faults, f"{snv_errors / snvs:.0%} of the trio's SNVs are Mendelian errors")
    found: dict[str, Any] = {"child": family.child, **dict.fromkeys(PARENTS)}
    for role, name in family.parents.items():
        kinship, (sites, opposite) = pairs[role].kinship, counts[role][0].tolist()
        found[role] = {
            "sample": name,
            "kinship": kinship,
            "snvs": sites,
            "unshared": opposite,
            "is_trusted": not faults[role],
        }
    found["mendelian"] = {"snvs": snvs, "snv_errors": snv_errors, "indels": indels, "indel_errors": indel_errors}
    found["warnings"] = [
        f"the sheet gives {family.parents[role]} as its {role}, but {fault}; check for a swap. That parent gives no "
        "phase, and no de novo variants are sought"
        for role, fault in faults.items()
        if fault
    ]
    return found


def _sexes(on_x: np.ndarray, on_autosomes: np.ndarray) -> list[str | None]:
    """Return the sex that each member's depths show. They are given at the family's alleles, in shape (alleles, 3)."""
    if min(len(on_x), len(on_autosomes)) < _FEWEST_FOR_SEX:
        return [None] * 3
    depths = zip(np.median(on_x, axis=0), np.median(on_autosomes, axis=0), strict=True)
    return [sex_of(own / usual) if usual >= LEAST_DEPTH_FOR_SEX else None for own, usual in depths]


def _fault(role: str, pair: Pair, counts: np.ndarray, sex: str | None) -> str:
    """Return why a sample cannot be the parent that it is said to be, or nothing if it can.

    `counts` holds the number of SNVs that were judged, and of those at which it shares no allele with the child.
    """
    sites, opposite = counts.tolist()
    if sex not in (None, PARENT_SEXES[role]):
        return f"its reads look {sex}"
    if Rate(sites - opposite, opposite).exceeds(_MOST_OPPOSITE):
        return f"they share no allele at {opposite / sites:.1%} of their SNVs (kinship {pair.kinship or 0:.2f})"
    is_copy = (
        pair.sites >= _FEWEST_FOR_IDENTITY and pair.is_one_person(False) and (pair.concordance or 0) > 1 - _MOST_ERRORS
    )
    return "they are one person" if is_copy else ""


def _format(family: Family, block: Block, trio: np.ndarray, joint: Joint) -> Lines:
    table, *called = (each.take(family.columns, axis=1) for each in (trio, *joint[1:]))
    return format_joint(block.contig, block.alleles, table, joint.starts, *called)


def _format_de_novo(
    family: Family, reference: Reference, block: Block, trio: np.ndarray, chances: np.ndarray, counts: Counter[str]
) -> Lines:
    """Return a record for each allele that is likely enough to be de novo, and add them to the counts."""
    numbers = np.flatnonzero(chances >= _LISTED)
    some, trio = Block(block.contig, block.keys[numbers], block.alleles.take(numbers)), trio[numbers]
    lines = _format(family, some, trio, genotype_together(trio, np.arange(len(numbers) + 1), pooled=False))
    texts = []
    for text, allele, is_indel, chance in zip(
        lines.text.tobytes().splitlines(), some.alleles.rows, are_indels(some.keys), chances[numbers], strict=True
    ):
        at, cells = int(allele["position"]), text.split(b"\t")
        before, ref, after = reference.fetch(block.contig, at - 1, at + 2).tolist()
        alt = int(some.alleles.bases[allele["first"] + 1])
        in_cpg = not is_indel and ((ref, after, alt) == (C, G, T) or (before, ref, alt) == (C, G, A))
        cells[_FILTER] = b"PASS" if chance >= _PASSING else b"LowDNP"
        cells[_INFO] += b";DNP=%.4g" % chance + b";CPGti" * in_cpg
        texts.append(b"\t".join(cells) + b"\n")
        counts["listed"] += 1
        if chance >= _PASSING:
            counts.update(passing=1, passing_at_cpgs=int(in_cpg), passing_indels=int(is_indel))
    return Lines.of(texts, lines.positions, lines.ends)
