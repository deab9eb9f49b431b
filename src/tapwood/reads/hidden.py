"""Find the bases that cannot tell their molecule's methylation, and note them in each read's `hidden`.

They are all the bases of a molecule that escaped conversion, as some do in EM-seq when their strands stay together; and
in RRBS, the two with which end repair filled in the overhang of a cut site, shown here in lower case:

    reference   C C G G . . . . C C G G
    OT            C G G . . . . C c g
    OB            g c C . . . . G G C
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.contexts import CHH, kind_of, onward, seen_from
from tapwood.chemistry.conversion import OT, converted_base, unconverted_base
from tapwood.genome.bases import C, G, T
from tapwood.genome.window import RESTORING_REACH
from tapwood.reads.cigar import first_operation, next_operation
from tapwood.reads.clips import Fitting
from tapwood.reads.mates import near_mate
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.reads.records import UNMAPPED, is_aligned
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import ALL_HIDDEN, read_base
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide

BEYOND_THE_CUT = 3
"""The most bases that a read may have aligned beyond a cut site, of an adapter or added for diversity."""

_FEWEST_UNCONVERTED = 4
"""The fewest unconverted CHH cytosines in a fragment that escaped conversion."""
_FEWEST_IF_METHYLATED = 10
"""The same in a library that is methylated at CHH, as a plant's or a neuron's is."""
_FOR_EACH_CONVERTED = 8
"""Such a fragment has at least this many unconverted ones for each that is converted, which is a variant or an
error."""
_PLAINLY_CONVERTED = 4
"""A fragment with this many converted ones, and with more of them than unconverted ones so far, has not escaped."""
_FILLED_IN = 2
"""The bases that end repair fills in at a cut site."""


class _Hiding(NamedTuple):
    fewest_unconverted: int
    """With 0, no molecule is taken to have escaped."""
    is_digested: bool


def hide_bases(backend: Backend, fitting: Fitting, rows: np.ndarray, settings: ParseSettings) -> None:
    """Set each read's `hidden`. The reads must have their mates paired, and their clips restored."""
    fewest = _FEWEST_IF_METHYLATED if settings.is_chh_methylated else _FEWEST_UNCONVERTED
    hiding = _Hiding(fewest * settings.converts_nearly_all, settings.is_digested)
    backend.launch(_hide, len(rows), fitting, rows, hiding)


@shared
def is_cut_site(reference: ReferenceSlice, position: int) -> bool:
    """Return whether a position is the C of the CpG in a site of MspI (C^CGG) or of TaqI (T^CGA)."""
    before, after = reference_base(reference, position - 1), reference_base(reference, position + 2)
    is_cpg = reference_base(reference, position) == C and reference_base(reference, position + 1) == G
    return is_cpg and before in (C, T) and after == T - before


@step
def _hide(share: Share, fitting: Fitting, rows: np.ndarray, hiding: _Hiding) -> None:
    """The earlier of two mates does the work of both."""
    for index in range(share.first, share.end):
        other = near_mate(rows, index)
        if other < index:
            continue
        unconverted = converted = wide(0)
        for read in range(1 + (other != index) if hiding.fewest_unconverted else 0):
            unconverted, converted = _count_chh(fitting, rows[other if read else index], unconverted, converted)
        has_escaped = unconverted >= max(hiding.fewest_unconverted, _FOR_EACH_CONVERTED * converted, 1)
        for row in (rows[index], rows[other]):
            row["hidden"] = ALL_HIDDEN if has_escaped else _filled_in(fitting.reference, row) * hiding.is_digested


@shared
def _count_chh(fitting: Fitting, row: np.void, unconverted: int, converted: int) -> tuple[int, int]:
    """Add a read's unconverted and converted CHH cytosines to the counts, until it is plain that it was converted.

    A cytosine counts only if the read, too, has no G after it. A long read has none, as it may outrun the window.
    """
    (data, reference, _), strand = fitting, wide(row["strand"])
    if row["flag"] & UNMAPPED or row["end"] - row["start"] > RESTORING_REACH:
        return unconverted, converted
    here, ahead = first_operation(data, row), onward(strand)
    while here.number < row["operations"]:
        for i in range(here.length if is_aligned(here.kind) else 0):
            position, offset = here.position + i, here.offset + i
            if reference_base(reference, position) != unconverted_base(strand):
                continue
            if converted >= max(_PLAINLY_CONVERTED, unconverted + 1):
                return unconverted, converted
            first = seen_from(strand, reference_base(reference, position + ahead))
            second = seen_from(strand, reference_base(reference, position + 2 * ahead))
            if kind_of(first, second) == CHH and seen_from(strand, read_base(data, row, offset + ahead)) != G:
                unconverted += read_base(data, row, offset) == unconverted_base(strand)
                converted += read_base(data, row, offset) == converted_base(strand)
        here = next_operation(data, row, here)
    return unconverted, converted


@shared
def _filled_in(reference: ReferenceSlice, row: np.void) -> int:
    """Return how many bases at the 3' end of a read's original strand may have been filled in, or lie beyond those.

    The last two always may, since a variant can make a cut site that the reference lacks.
    """
    for bases in range(_FILLED_IN + BEYOND_THE_CUT, _FILLED_IN, -1):
        if is_cut_site(reference, row["end"] - bases if row["strand"] == OT else row["start"] + bases - 2):
            return bases
    return _FILLED_IN
