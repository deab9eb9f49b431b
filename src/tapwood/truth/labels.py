"""Label candidate alleles from a truth set, for training."""

from pathlib import Path

import numpy as np
import pandas as pd

from tapwood.evidence.alleles import Alleles
from tapwood.genome.bases import decode
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, read_bed
from tapwood.genome.window import HALO
from tapwood.truth.codes import candidate_codes, mix
from tapwood.truth.edits import Edit
from tapwood.truth.groups import GROUP_GAP, Key, Record, Spelling, group_starts
from tapwood.truth.places import along_genome, inside, rows_by_value
from tapwood.truth.repeats import ContigText, repeat_end
from tapwood.truth.search import MOST_CHOICES, Choice, Edits, Option, cheapest_agreement
from tapwood.truth.variants import complex_regions, read_variants, surroundings

UNKNOWN = -1
"""The label of a candidate of which the truth set says nothing certain."""
FALSE = 0
"""The label of a candidate that is on no true haplotype."""
TRUE = 1
"""The label of a candidate that is on one."""


class TruthSet:
    """The true alleles of one sample in its confident regions. It never changes, so threads may share it."""

    def __init__(
        self,
        vcf: Path,
        confident: Path,
        reference: Reference,
        regions: Regions | None = None,
        germline: Path | None = None,
    ) -> None:
        """With a VCF of the `germline`, `vcf` holds a tumour's somatic variants, and the germline's are unknown."""
        self._germline = TruthSet(germline, confident, reference, regions) if germline else None
        everywhere = read_bed(confident, reference)
        self.confident = everywhere if regions is None else everywhere & regions
        """The confident regions, cut to `regions`."""
        truth = read_variants(vcf, reference, surroundings(self.confident), is_truth=True)
        contigs = list(reference.lengths)
        self._unambiguous = self.confident - complex_regions(truth.unassessed, contigs)
        alleles, spelling = truth.alleles[truth.alleles.copies > 0], Spelling(truth.edits)
        are_indels = alleles.length[inside(alleles, self.confident, contigs)] > 0
        self.counts = int((~are_indels).sum()), int(are_indels.sum())
        """The numbers of true SNVs and indels in the confident regions."""
        self._contigs = {
            contigs[number]: _TrueContig(alleles.iloc[rows], spelling, ContigText(reference, contigs[number]))
            for number, rows in rows_by_value(alleles.contig.to_numpy())
        }

    def label(self, contig: str, alleles: Alleles) -> np.ndarray:
        """Return `TRUE`, `FALSE` or `UNKNOWN`, as int8, for each row. Rows may be in any order; indels are normalised.

        A candidate is true if it is a normalised truth allele. Where a truth allele is no candidate, the fewest
        candidates that give a true haplotype with that allele are true in its place. A candidate is unknown if its
        position is outside the confident regions, or on a complex truth allele that is too long to split, unless the
        truth lists it too.
        """
        positions = alleles.rows["position"].astype(np.int64)
        labels = np.where(self._unambiguous.contains(contig, positions), FALSE, UNKNOWN).astype(np.int8)
        if len(positions) and contig in self._contigs:
            labels[self._contigs[contig].is_true(alleles) & self.confident.contains(contig, positions)] = TRUE
        if self._germline:
            labels[(labels == FALSE) & (self._germline.label(contig, alleles) != FALSE)] = UNKNOWN
        return labels


class _TrueContig:
    """The true alleles of one contig, in order, and their groups."""

    def __init__(self, alleles: pd.DataFrame, spelling: Spelling, text: ContigText) -> None:
        self._spelling, self._text = spelling, text
        self._positions, self._alts = alleles.position.to_numpy(), alleles.alt.to_numpy()
        self._places = along_genome(alleles.contig, alleles.position)
        starts = group_starts(alleles)
        self._edges = np.append(starts, len(alleles))
        self._lefts = self._positions[starts] - GROUP_GAP
        self._rights = np.maximum.reduceat(alleles.reach.to_numpy(), starts) + GROUP_GAP
        self._has_indel = np.logical_or.reduceat(alleles.length.to_numpy() > 0, starts)

    def is_true(self, alleles: Alleles) -> np.ndarray:
        """Return whether each candidate is a true allele, or part of another representation of one."""
        order = np.argsort(alleles.rows["position"], kind="stable")
        candidates = Alleles(alleles.rows[order], alleles.bases)
        positions = candidates.rows["position"].astype(np.int64)
        first_group = np.searchsorted(self._rights, positions[0])
        groups = np.arange(first_group, np.searchsorted(self._lefts, positions[-1] + HALO, side="right"))
        near = slice(self._edges[first_group], self._edges[first_group + len(groups)])
        keys, true_keys = _keys(positions, candidate_codes(candidates)), _keys(self._positions[near], self._alts[near])
        is_listed, is_missing = np.isin(keys, true_keys), ~np.isin(true_keys, keys)

        # A group can have another representation only if a true allele is missing from the candidates, some candidate
        # is not in the truth, and the truth or the candidates have an indel.
        # An indel's anchor lies at the start of its repeat, which may be far to the left of the group.
        is_indel = candidates.rows["span"] != candidates.rows["length"]
        far, starts = (np.searchsorted(positions, self._lefts[groups] - margin) for margin in (HALO, 0))
        ends = np.searchsorted(positions, self._rights[groups], side="right")
        lacking = _any_between(is_missing, self._edges[groups] - near.start, self._edges[groups + 1] - near.start)
        spare_snv = self._has_indel[groups] & _any_between(~is_listed, starts, ends)
        is_true = is_listed.copy()
        for i in np.flatnonzero(lacking & (spare_snv | _any_between(~is_listed & is_indel, far, ends))):
            rows = [*(far[i] + np.flatnonzero(is_indel[far[i] : starts[i]])), *range(starts[i], ends[i])]
            first, end = self._edges[groups[i] : groups[i] + 2]
            lacked = first + np.flatnonzero(is_missing[first - near.start : end - near.start])
            is_true[self._stand_ins(groups[i], lacked, candidates, rows, is_listed)] = True
        in_order = np.empty_like(is_true)
        in_order[order] = is_true
        return in_order

    def _stand_ins(
        self, group: int, lacked: np.ndarray, candidates: Alleles, rows: list[int], is_listed: np.ndarray
    ) -> list[int]:
        """Return those candidates among `rows` that represent a group's true alleles `lacked` in another way."""
        edits = {row: _edit(candidates, row) for row in rows}
        left = self._lefts[group]
        edits = {row: edit for row, edit in edits.items() if edit.end >= left or repeat_end(edit, self._text) >= left}
        if is_listed[list(edits)].all():
            return []
        records = self._spelling.records(self._places[self._edges[group]], self._places[self._edges[group + 1] - 1])
        missing = set(zip(self._positions[lacked].tolist(), self._alts[lacked].tolist(), strict=True))
        chosen = _smallest_spellings(records, missing, sorted(set(edits.values())), self._text)
        return [row for row, edit in edits.items() if edit in chosen]


def _smallest_spellings(
    records: list[Record], missing: set[Key], candidates: list[Edit], text: ContigText
) -> set[Edit]:
    """Return the fewest candidates that give each true haplotype on which a `missing` allele lies."""
    offers = [Choice(False, [Option(0, ((),)), Option(1, ((edit,),))]) for edit in candidates]
    either = [_either_side(record) for record in records]
    chosen: set[Edit] = set()
    for number, record in enumerate(records):
        sides = zip(record.edits, record.alleles, strict=True)
        for wanted in {edits for edits, alleles in sides if alleles & missing}:
            truth = [*either[:number], Choice(True, [Option(0, (wanted,))]), *either[number + 1 :]]
            if taken := cheapest_agreement([*truth, *offers], text):
                chosen.update(*(option.edits[0] for option in taken[len(truth) :]))
    return chosen


def _either_side(record: Record) -> Choice:
    """Return a true record's options for one haplotype: the edits of either of its sides, or to be left out.

    Leaving it out costs more than all candidates together. So that happens if the candidates cannot represent the
    record at all, but never to save candidates.
    """
    costs: dict[Edits, int] = {(): MOST_CHOICES} | dict.fromkeys(record.edits, 0)
    return Choice(True, [Option(cost, (edits,)) for edits, cost in costs.items()])


def _edit(alleles: Alleles, number: int) -> Edit:
    """Return a candidate allele as an `Edit`, without an indel's anchor base."""
    row = alleles.rows[number]
    position, anchor = int(row["position"]), int(row["span"] != row["length"])
    bases = decode(alleles.bases[row["alt"] + anchor : row["alt"] + row["length"]])
    return Edit(position + anchor, position + int(row["span"]), bases)


def _keys(positions: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Hash each allele's position and code into one integer."""
    return mix(positions.astype(np.uint64)) + codes.astype(np.uint64)


def _any_between(flags: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return, for each range of indexes from a start up to an end, whether any flag in it is set."""
    before = np.append(0, np.cumsum(flags))
    return before[ends] > before[starts]
