"""Count each haplotype's methylated and unmethylated fragments at each CpG."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.layout import unpack
from tapwood.genome.window import Window
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of
from tapwood.runtime.jit import kernel, shared, wide

HAPLOTYPE_COUNTS = np.dtype([("position", "i4"), ("phase_set", "i4"), ("counts", "i4", (2, 2))])
"""A row holds the position of a CpG's C, and `counts` by haplotype and then unmethylated and methylated."""


class Sets(NamedTuple):
    """This holds the rows of the fragments that have a haplotype and a CpG call, grouped by phase set.

    Set i has the fragments `members[starts[i]:starts[i + 1]]`, in order of their starts.
    """

    starts: np.ndarray
    members: np.ndarray


def by_phase_set(fragments: Fragments) -> Sets:
    """Group the fragments that have a haplotype and a CpG call by their phase sets."""
    members, names = np.empty((2, len(fragments.rows)), np.int64)
    count = _list_members(fragments.rows, members, names)
    order = np.argsort(names[:count], kind="stable")
    return Sets(np.flatnonzero(np.diff(names[order] >> 32, prepend=-1, append=-2)), members[order])


def count_haplotypes(window: Window, fragments: Fragments, sets: Sets) -> np.ndarray:
    """Return `HAPLOTYPE_COUNTS` for those of the window's CpGs that phased fragments cover.

    Where the fragments of two phase sets cover a CpG, it is reported for the set that has more of them there.
    """
    rows, sums = np.zeros(len(fragments.cpgs), HAPLOTYPE_COUNTS), np.zeros((len(fragments.cpgs), 2, 2), np.int32)
    return rows[: _count(fragments, sets, window.start, window.end, sums, rows)]


@kernel
def _list_members(rows: np.ndarray, members: np.ndarray, names: np.ndarray) -> int:
    count = 0
    for index in range(len(rows)):
        if rows[index]["haplotype"] and rows[index]["count"]:
            members[count], names[count] = index, wide(rows[index]["phase_set"]) << 32 | rows[index]["start"]
            count += 1
    return count


@shared
def _total(counts: np.ndarray, haplotype: int) -> int:
    return int(counts[haplotype, 0] + counts[haplotype, 1])


@kernel
def _count(fragments: Fragments, sets: Sets, start: int, end: int, sums: np.ndarray, rows: np.ndarray) -> int:
    for number in range(len(sets.starts) - 1):
        members, low, high = sets.members[sets.starts[number] : sets.starts[number + 1]], len(rows), 0
        for member in members:
            for mark in fragments.marks[marks_of(fragments.rows[member])]:
                cpg = unpack(mark, CPG_ROW)
                sums[cpg, fragments.rows[member]["haplotype"] - 1, unpack(mark, IS_METHYLATED)] += 1
                low, high = min(low, cpg), max(high, cpg + 1)
        for cpg in range(low, high):
            _offer(fragments.cpgs[cpg], fragments.rows[members[0]]["phase_set"], sums[cpg], rows[cpg])
    count = 0
    for cpg in range(len(rows)):
        if rows[cpg]["phase_set"] and start <= rows[cpg]["position"] < end:
            rows[count], count = rows[cpg], count + 1
    return count


@shared
def _offer(cpg: np.void, phase_set: int, sums: np.ndarray, row: np.void) -> None:
    """Copy one set's counts at a CpG into its row if they outnumber those that are there, and clear `sums`.

    If only one haplotype has the CpG, the counts of the one with fewer calls are dropped: a fragment that shows a CpG
    which its haplotype lacks has an error there, or the wrong haplotag.
    """
    if cpg["is_single"]:
        lacking = int(_total(sums, 0) >= _total(sums, 1))
        sums[lacking, 0] = sums[lacking, 1] = 0
    is_better = _total(sums, 0) + _total(sums, 1) > _total(row["counts"], 0) + _total(row["counts"], 1)
    if is_better:
        row["position"], row["phase_set"] = cpg["position"], phase_set
    for haplotype in range(2):
        for state in range(2):
            if is_better:
                row["counts"][haplotype, state] = sums[haplotype, state]
            sums[haplotype, state] = 0
