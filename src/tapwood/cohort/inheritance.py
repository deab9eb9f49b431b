"""Apply Mendel's laws to a child and its parents.

A *trio* here is a table of `COPIES` rows in the shape (alleles, 3), for the child, the father and the mother. A parent
who is absent or not trusted has rows without evidence.
"""

import numpy as np

from tapwood.cohort.genotypes import MISSING, Joint
from tapwood.genotyping.copies import OWN_PRIOR

CHILD, FATHER, MOTHER = range(3)
SURE_GQ = 20
"""Mendelian errors are counted among genotypes of at least this quality."""

_LEAST_GQ = 10
"""A child's heterozygote is phased only if it has at least this quality."""
_LEAST_LEAD = 17
"""One order of its alleles must also be likelier than the other by this many phreds."""
_BY_LINKAGE = 20
"""A parent's own phase counts for this many phreds."""
_SUREST = 3e-4
"""A parent passes an allele on, or withholds it, with at least this chance. So a de novo variant stays unphased."""
_DE_NOVO_SHARE = 5e-5
"""The share of a child's alleles that are de novo, before any reads are seen: about 70 in 1.4 million that only one
of the parents' four chromosomes could have given. A CpG's high mutation rate raises both numbers alike.
"""
_PLAIN = 200
"""Chance cannot give an allele this many phreds of likelihood, so a forest that doubts it suspects an artefact."""
_NOT_IN_PARENTS = 0.01
"""The share of such artefacts that no fragment of either parent shows. The child has its paralogs from them too."""


def mendelian_errors(joint: Joint, parents: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return which records can be judged by one or both of `FATHER` and `MOTHER`, and which of those break the laws.

    A record is judged if all those genotypes are whole and sure, and one of them has an ALT.
    """
    members, child = [CHILD, *parents], joint.genotypes[:, CHILD]
    genotypes = joint.genotypes[:, members]
    is_judged = (joint.qualities[:, members] >= SURE_GQ).all(axis=1) & (genotypes != MISSING).all(axis=(1, 2))
    is_judged &= genotypes.any(axis=(1, 2))
    # For each parent, this says whether it has the child's first allele, and whether it has the second.
    has = [(joint.genotypes[:, parent, None, :] == child[:, :, None]).any(axis=2) for parent in parents]
    fits = (has[0] & has[1][:, ::-1] if len(parents) == 2 else has[0]).any(axis=1)
    return is_judged, is_judged & ~fits


def phase_by_transmission(trio: np.ndarray, joint: Joint) -> None:
    """Put the father's allele first in each of the child's heterozygotes whose order the parents tell.

    Where all three are heterozygous their genotypes cannot tell, but a parent's own reads may: they link the allele to
    a neighbour at which it is plain which chromosome was passed on.
    """
    parents, chances = trio[:, FATHER:], _chances(trio["costs"][:, FATHER:])
    passed = (chances @ [0, 0.5, 1] / chances.sum(axis=-1)).clip(_SUREST, 1 - _SUREST)
    is_usable = parents["is_known"] & (parents["deleted"] == 0)
    leads = np.where(is_usable, 10 * np.log10(passed / (1 - passed)), 0)
    is_open = np.abs(leads[:, 0] - leads[:, 1]) < _LEAST_LEAD
    linked = [_lead_by_linkage(trio[:, CHILD], parents[:, own], leads[:, 1 - own]) for own in range(2)]
    leads = leads + np.column_stack(linked) * is_usable * is_open[:, None]
    child, paternal = joint.genotypes[:, CHILD], leads[:, 0] - leads[:, 1]
    by_copy = np.where(child > 0, paternal.take(joint.starts[:-1, None] + child - 1, mode="clip"), 0)
    lead = by_copy[:, 0] - by_copy[:, 1]
    is_mixed = (child[:, 0] != child[:, 1]) & (child != MISSING).all(axis=1) & (joint.qualities[:, CHILD] >= _LEAST_GQ)
    is_phased = is_mixed & (np.abs(lead) >= _LEAST_LEAD) & (by_copy[:, 0] * by_copy[:, 1] <= 0)
    child[is_phased & (lead < 0)] = child[is_phased & (lead < 0), ::-1]
    joint.is_phased[:, CHILD] = is_phased


def _lead_by_linkage(child: np.ndarray, parent: np.ndarray, others_lead: np.ndarray) -> np.ndarray:
    """Return the phreds for a parent's having passed on each allele, by the other alleles of its phase set.

    An allele was plainly passed on if the child has two copies, or one that the other parent cannot have given, by
    `others_lead`. It plainly was not in the opposite cases. A set in which such alleles disagree tells nothing.
    """
    copies, gaps = child["costs"].argmin(axis=1), np.sort(child["costs"], axis=1)[:, 1]
    votes = np.where(copies == 1, -np.sign(others_lead) * (np.abs(others_lead) >= _LEAST_LEAD), copies - 1)
    is_sure = child["is_known"] & (gaps >= SURE_GQ) & (child["ploidy"] == 2) & (child["deleted"] == 0)
    sides = np.where(parent["phase_set"] > 0, 1 - 2 * parent["haplotype"].astype(int), 0)
    votes, sets = votes * is_sure * sides, np.unique(parent["phase_set"], return_inverse=True)[1]
    first, second = (np.bincount(sets, votes == sign) > 0 for sign in (1, -1))
    return np.asarray(_BY_LINKAGE * (first.astype(int) - second)[sets] * sides)


def de_novo_probabilities(trio: np.ndarray, givers: list[int]) -> np.ndarray:
    """Return, for each allele, the probability that the child has it and neither parent has.

    `givers` are the parents who could have given a haploid child the allele: the mother on X, and the father on Y.

    The alternatives are an error in the child, at the odds of its own call, and inheritance. The parents are weighed
    by their likelihoods alone, since a few fragments that no forest would call still make inheritance likely. In a
    population without selection, a quarter of a child's alleles are in the father alone, a quarter in the mother alone,
    and the rest in two or more of their chromosomes.
    """
    child, is_diploid = trio[:, CHILD], trio["ploidy"][:, CHILD] == 2
    own, ratios = _chances(child["costs"]), _chances(trio["pl"][:, FATHER:] - trio["pl"][:, FATHER:, :1])
    once, twice = ratios[..., 1], ratios[..., 2]
    either = np.where(trio["ploidy"][:, FATHER:] == 2, once, twice)
    inherited = either.sum(axis=1) / 4 + either.prod(axis=1) / 4 + twice.sum(axis=1) / 8
    inherited_alone = (once / 2 + twice / 2)[:, [giver - FATHER for giver in givers]].sum(axis=1)
    one_copy, any_copies = np.where(is_diploid, own[:, 1], own[:, 2]), own[:, 1:].sum(axis=1)
    de_novo, error = _DE_NOVO_SHARE * one_copy, own[:, 0] * 10 ** (OWN_PRIOR / 10)
    is_plain = (child["pl"][:, 0] >= _PLAIN) & (child["refs"] > 0) & ~trio["alts"][:, FATHER:].any(axis=1)
    error = error * np.where(is_plain, _NOT_IN_PARENTS, 1)
    found = de_novo / (de_novo + error + any_copies * np.where(is_diploid, inherited, inherited_alone))
    return np.where(child["is_known"] & (is_diploid | bool(givers)), found, 0)


def _chances(phreds: np.ndarray) -> np.ndarray:
    return np.asarray(10 ** (-np.clip(phreds, -1_000, 1_000) / 10))
