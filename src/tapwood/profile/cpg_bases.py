"""List each base that a read shows at a CpG, and how it compares with the other fragments at that cytosine.

Such a comparison does not depend on which CpGs were sampled, or how deeply. The tests of M-bias and of lost reads
both rest on it.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import C, G
from tapwood.reads.cells import AGREED, FROM_SECOND, base_of
from tapwood.reads.cigar import locate
from tapwood.reads.pileup import Pileup, cell_at
from tapwood.reads.records import REVERSE
from tapwood.reads.strands import is_read2
from tapwood.runtime.jit import kernel, shared, wide

CPG_BASE = np.dtype(
    [
        ("excess", "f8"),  # 1 if the base is converted, else 0, less the β of the other fragments at its cytosine
        ("density", "f8"),  # the reference's other CpGs in 100 bases of its span
        ("cpg", "i4"),
        ("span", "i4"),
        ("distance", "i4"),  # from the nearer end of its read
        ("end", "u1"),  # which that is, in the order of an `EndMask`
        ("strand", "u1"),
        ("converted", "u1"),
    ],
    align=True,
)
_SPANS_BACK = 64
"""How many of the spans with the same start are searched for a copy."""


class _Found(NamedTuple):
    """`fragments` is by CpG, strand and conversion."""

    seen: np.ndarray
    fragments: np.ndarray


def list_cpg_bases(pileup: Pileup) -> np.ndarray:
    bases, spans = pileup.reference.bases, pileup.spans
    cpgs = pileup.reference.origin + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    firsts, ends = np.searchsorted(cpgs, spans["start"]), np.searchsorted(cpgs, spans["end"])
    found = _Found(np.empty(2 * (ends - firsts).sum(), CPG_BASE), np.zeros((len(cpgs), 2, 2), np.int64))
    seen = found.seen[: _observe(pileup, cpgs, firsts, ends, found)]

    converted, depth = found.fragments[..., 1], found.fragments.sum(axis=2)
    # One fragment's worth of the mean stands in where a cytosine has no other.
    mean = converted.sum(axis=0) / np.maximum(depth.sum(axis=0), 1)
    site = seen["cpg"], seen["strand"]
    seen["excess"] = seen["converted"] - (converted[site] - seen["converted"] + mean[site[1:]]) / depth[site]
    seen["density"] = (100 * (ends - firsts - 1) / (spans["end"] - spans["start"]))[seen["span"]]
    return seen


@kernel
def _observe(pileup: Pileup, cpgs: np.ndarray, firsts: np.ndarray, ends: np.ndarray, found: _Found) -> int:
    """As for β, a fragment counts only if it shows the CpG's other base."""
    count = 0
    for index in range(len(pileup.spans)):
        span = pileup.spans[index]
        side = wide(span["strand"])
        for cpg in range(firsts[index], firsts[index] if _is_copy(pileup, index) else ends[index]):
            cell, partner = cell_at(pileup, span, cpgs[cpg] + side), cell_at(pileup, span, cpgs[cpg] + 1 - side)
            converted = base_of(cell) == converted_base(side)
            is_cytosine = converted or base_of(cell) == unconverted_base(side)
            if not is_cytosine or base_of(partner) != unconverted_base(1 - side):
                continue
            found.fragments[cpg, side, wide(converted)] += 1
            for which in range(2):
                if cell & AGREED or which == wide(cell & FROM_SECOND != 0):
                    seen = found.seen[count]
                    seen["cpg"], seen["span"], seen["strand"], seen["converted"] = cpg, index, side, converted
                    is_3prime = _place(pileup.reads.data, pileup.reads.rows[span["reads"][which]], cpgs[cpg], seen)
                    # A 3' mask spares what the mate shows too, and a bias there may be the mate's 5' end's.
                    count += not (is_3prime and cell & AGREED)
    return count


@shared
def _is_copy(pileup: Pileup, index: int) -> bool:
    """Whether an earlier span has the same ends, strand and mate. Unmarked duplicates would make noise look sure."""
    span, rows = pileup.spans[index], pileup.reads.rows
    for earlier in range(index - 1, max(index - _SPANS_BACK, 0) - 1, -1):
        other = pileup.spans[earlier]
        if other["start"] != span["start"]:
            break
        has_the_ends = other["end"] == span["end"] and other["strand"] == span["strand"]
        if has_the_ends and rows[other["reads"][0]]["mate_start"] == rows[span["reads"][0]]["mate_start"]:
            return True
    return False


@shared
def _place(data: np.ndarray, row: np.void, cpg: int, seen: np.void) -> bool:
    """Note the read's nearer end and the distance to it, soft clips counted. Returns whether that is the 3' end."""
    offset, _ = locate(data, row, cpg + seen["strand"], 0)
    cycle = row["length"] - 1 - offset if row["flag"] & REVERSE else offset
    is_3prime = 2 * cycle >= row["length"]
    seen["end"] = 2 * is_read2(row["flag"]) + is_3prime
    seen["distance"] = row["length"] - 1 - cycle if is_3prime else cycle
    return bool(is_3prime)
