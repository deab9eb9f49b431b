"""Describe the repeat that an indel lies in, and tell what a fragment shows of that repeat's length."""

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.chemistry.slippage import MOST_COPIES, MOST_PERIOD
from tapwood.evidence.alleles import PHRED, Alleles
from tapwood.evidence.haplotypes import Scoring, growth
from tapwood.evidence.layout import unpack
from tapwood.evidence.segments import BOTH, HALF_QUALITY, LEFT, SEGMENT_BASE
from tapwood.runtime.jit import shared, wide

_LEAST_PERIODIC = 40
"""An insertion of this many bases counts as a repeat even if errors or conversion have spoilt its copies."""
_PAST_THE_REPEAT = 5
"""A fragment shows an indel's length if it fits for this many bases on both sides of the repeat."""
_ONE_OF_THE_CHANGES = 3
"""The phreds added to an indel's prior, since it is only one of the ways in which its repeat can vary."""
_MOST_FOR_SIZE = 10
"""The most phreds that an indel's size adds to its prior."""
_OVERRUN = 8
"""A fragment outruns a repeat if the repeat's unit goes on in it for this many more bases, but for one mismatch."""
_LEAST_UNLIKE = 3
"""That tells nothing unless the reference has this many of those bases otherwise."""


@shared
def describe_repeat(indel: np.void, allele: np.void, bases: np.ndarray, scoring: Scoring) -> None:
    """Fill an indel's period, repeat length, stutter rate and prior.

    The repeat's unit is the shortest of which the inserted or deleted bases are whole copies.
    """
    size = abs(wide(indel["size"]))
    changed, period = bases[(allele["alt"] if indel["size"] > 0 else allele["ref"]) + 1 :], size
    for unit in range(min(size // 2, MOST_PERIOD), 0, -1):
        is_unit = size % unit == 0
        for i in range(unit, size):
            is_unit = is_unit and changed[i] == changed[i - unit]
        period = unit if is_unit else period
    allele["period"], allele["repeat"] = period, indel["end"] - indel["position"]
    allele["is_in_repeat"] = (
        allele["repeat"] >= period or period < size or _is_periodic(changed[: indel["size"] * (indel["size"] > 0)])
    )
    row, copies = period if period <= MOST_PERIOD else 0, min(allele["repeat"] // period, MOST_COPIES)
    allele["slip"] = scoring.slips[row, copies]
    for_size = min(2 * (size // period - 1) if copies > 1 else size - 1, _MOST_FOR_SIZE)
    allele["prior"] = PHRED * (scoring.variants[row, copies] + _ONE_OF_THE_CHANGES + for_size)


@shared
def _is_periodic(bases: np.ndarray) -> bool:
    """Return whether nine in ten of a long insertion's purines and pyrimidines repeat, with some period."""
    for period in range(1, len(bases) // 2 + 1 if len(bases) >= _LEAST_PERIODIC else 0):
        unlike = 0
        for i in range(period, len(bases)):
            unlike += side_of(bases[i]) != side_of(bases[i - period])
        if 10 * unlike <= len(bases) - period:
            return True
    return False


@shared
def crosses(cluster: np.void, alleles: Alleles, members: int, member: int, segment: np.void) -> bool:
    """Return whether the haplotype `members` has an indel, and a segment of it reaches across that indel's repeat."""
    allele, earlier = alleles.rows[cluster["rows"][member]], wide(0)
    for other in range(cluster["members"]):
        earlier |= wide(alleles.rows[cluster["rows"][other]]["position"] < allele["position"]) << other
    first = allele["position"] + 1 - cluster["start"] + growth(cluster, alleles, members & earlier)
    end = first + allele["repeat"] + allele["length"] - allele["span"]
    width = cluster["end"] - cluster["start"] + growth(cluster, alleles, members)
    needed = end if segment["anchors"] == LEFT else width - first
    return bool(
        members >> member & 1 and (segment["anchors"] == BOTH or segment["length"] >= needed + _PAST_THE_REPEAT)
    )


@shared
def outruns(
    cluster: np.void, alleles: Alleles, allele: np.void, has_it: int, segment: np.void, bases: np.ndarray
) -> bool:
    """Return whether a segment with one anchor shows more of an indel's repeat than a haplotype has.

    That haplotype has the indel alone if `has_it` is 1, and is the reference if it is 0. Homopolymers are left out,
    since a sequencer that loses its phase in one goes on reading its base.
    """
    size, period, is_left = wide(allele["length"]) - allele["span"], wide(allele["period"]), segment["anchors"] == LEFT
    unit, first = (allele["alt"] if size > 0 else allele["ref"]) + 1, allele["position"] + 1 - cluster["start"]
    copied = allele["repeat"] + size * has_it
    # These are where the bases to be tested start: in the segment, in the cluster's reference, and along the repeat.
    at, flank, phase = first + copied, first + allele["repeat"], copied
    if not is_left:
        at = segment["length"] - (cluster["end"] - cluster["start"] + size * has_it) + first - _OVERRUN
        flank, phase = first - _OVERRUN, period * _OVERRUN - _OVERRUN
    if period == 1 or at < 0 or at + _OVERRUN > segment["length"] or flank + cluster["pad"] < 0:
        return False
    mismatches = unlike = 0
    cytosine, thymine = unconverted_base(segment["strand"]), converted_base(segment["strand"])
    for i in range(_OVERRUN):
        expected, code = alleles.bases[unit + (phase + i) % period], wide(bases[segment["first"] + at + i])
        read, ref = unpack(code, SEGMENT_BASE), cluster["reference"][cluster["pad"] + flank + i]
        fits = read == expected or (read == thymine and expected == cytosine)
        mismatches += not (fits and unpack(code, HALF_QUALITY) > 0)
        unlike += fits and read != ref and not (read == thymine and ref == cytosine)
    return mismatches <= 1 and unlike >= _LEAST_UNLIKE
