"""List each base that a read shows at a CpG, and how it compares with the other fragments at that cytosine.

Such a comparison does not depend on which CpGs were sampled, or how deeply. The tests of M-bias and of lost reads
both rest on it.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import C, G
from tapwood.reads.cells import AGREED, FROM_SECOND, MASKED, base_of
from tapwood.reads.cigar import locate
from tapwood.reads.pileup import Pileup, cell_at
from tapwood.reads.records import REVERSE
from tapwood.reads.strands import is_read2
from tapwood.runtime.jit import kernel, shared, wide

CPG_BASE = np.dtype(
    [
        ("excess", "f8"),  # 1 if the base is converted, else 0, minus the β of the other fragments at its cytosine
        ("density", "f8"),  # the number of other reference CpGs for each 100 bases of its span
        ("cpg", "i4"),  # the CpG's index among those of the pileup's reference
        ("span", "i4"),  # the span's index in the pileup
        ("distance", "i4"),  # bases from the nearer end of its read
        ("end", "u1"),  # which end that is, in the order of an `EndMask`
        ("strand", "u1"),
        ("converted", "u1"),
    ],
    align=True,
)
"""One base that a read shows at the cytosine of a reference CpG."""
_SPANS_BACK = 64
"""The most earlier spans with the same start that are searched for a duplicate."""


class _Found(NamedTuple):
    """The arrays that `_observe` fills."""

    seen: np.ndarray
    """Room for the `CPG_BASE` rows."""
    fragments: np.ndarray
    """The counts of fragments, in shape (CpGs, strands, unconverted or converted)."""


def list_cpg_bases(pileup: Pileup) -> np.ndarray:
    """Return a `CPG_BASE` row for each base that the pileup's reads show at a reference CpG's cytosine."""
    bases, spans = pileup.reference.bases, pileup.spans
    cpgs = pileup.reference.origin + np.flatnonzero((bases[:-1] == C) & (bases[1:] == G))
    firsts, ends = np.searchsorted(cpgs, spans["start"]), np.searchsorted(cpgs, spans["end"])
    found = _Found(np.empty(2 * (ends - firsts).sum(), CPG_BASE), np.zeros((len(cpgs), 2, 2), np.int64))
    seen = found.seen[: _observe(pileup, cpgs, firsts, ends, found)]

    converted, depth = found.fragments[..., 1], found.fragments.sum(axis=2)
    # The strand's mean β counts as one more fragment, so that it stands in where a cytosine has no other.
    mean = converted.sum(axis=0) / np.maximum(depth.sum(axis=0), 1)
    site = seen["cpg"], seen["strand"]
    seen["excess"] = seen["converted"] - (converted[site] - seen["converted"] + mean[site[1:]]) / depth[site]
    seen["density"] = (100 * (ends - firsts - 1) / (spans["end"] - spans["start"]))[seen["span"]]
    return seen


@kernel
def _observe(pileup: Pileup, cpgs: np.ndarray, firsts: np.ndarray, ends: np.ndarray, found: _Found) -> int:
    """Fill `found`, and return the number of its rows. Span i covers the CpGs from `firsts[i]` up to `ends[i]`.

    As for β, a fragment counts only if its base is not masked, and it also shows the CpG's other base.
    """
    count = 0
    for index in range(len(pileup.spans)):
        span = pileup.spans[index]
        side = wide(span["strand"])
        for cpg in range(firsts[index], firsts[index] if _is_copy(pileup, index) else ends[index]):
            cell, partner = cell_at(pileup, span, cpgs[cpg] + side), cell_at(pileup, span, cpgs[cpg] + 1 - side)
            converted = base_of(cell) == converted_base(side)
            is_cytosine = converted or base_of(cell) == unconverted_base(side)
            if not is_cytosine or cell & MASKED or base_of(partner) != unconverted_base(1 - side):
                continue
            found.fragments[cpg, side, wide(converted)] += 1
            for which in range(2):
                if cell & AGREED or which == wide(cell & FROM_SECOND != 0):
                    seen = found.seen[count]
                    seen["cpg"], seen["span"], seen["strand"], seen["converted"] = cpg, index, side, converted
                    is_3prime = _place(pileup.reads.data, pileup.reads.rows[span["reads"][which]], cpgs[cpg], seen)
                    # Drop a base near a 3' end if the mate shows it too. A 3' mask would spare it, and a bias there may
                    # belong to the mate's 5' end.
                    count += not (is_3prime and cell & AGREED)
    return count


@shared
def _is_copy(pileup: Pileup, index: int) -> bool:
    """Return whether an earlier span has the same ends, strand and mate position.

    Such a span is skipped, since unmarked duplicates would make noise look significant.
    """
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
    """Note in `seen` the read's nearer end and the distance to it, with soft clips. Return whether it is the 3' end."""
    offset, _ = locate(data, row, cpg + seen["strand"], 0)
    cycle = row["length"] - 1 - offset if row["flag"] & REVERSE else offset
    is_3prime = 2 * cycle >= row["length"]
    seen["end"] = 2 * is_read2(row["flag"]) + is_3prime
    seen["distance"] = row["length"] - 1 - cycle if is_3prime else cycle
    return bool(is_3prime)
