"""Tell a fragment's original strand from its own bases, in a library whose flags and tags do not.

Each C>T that conversion could have made is a vote for OT, and each such G>A a vote for OB. A TAPS fragment without
methylation has no votes. It keeps the strand of its flags, which in a non-directional library is a fair draw, so that
such fragments fall on both strands alike and β stays unbiased. The likelihoods allow for its being of either.

Bisulfite leaves so many votes that they are counted in every such library. Even in a directional one, a few fragments
are of the other strand than their flags say, and each would show dozens of false SNVs.
"""

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.genome.window import RESTORING_REACH
from tapwood.reads.cigar import first_operation, next_operation
from tapwood.reads.clips import Fitting, is_conversion
from tapwood.reads.mates import near_mate
from tapwood.reads.records import UNMAPPED, is_aligned
from tapwood.reads.strands import UNTAGGED, UNTOLD
from tapwood.reads.view import SURE_OF_STRAND, read_quality
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.jit import shared, wide

_PLAIN_LEAD = 6
"""Counting stops once one strand has this many votes more than the other."""
_LEAD_IF_ALL_CONVERT = 2
"""Where nearly all cytosines convert, a lead of one is likelier to be a variant's, and does not overrule the flags."""
_LEAST_QUALITY = 10
"""A base of lower quality has no vote."""
_MAPQ_IN_A_TIE = 3
"""The most MAPQ of a fragment that has votes, but no lead for its strand. One side's are variants or errors, and on
the wrong strand the other's would pass for variants too."""


def tell_strands(backend: Backend, fitting: Fitting, rows: np.ndarray, converts_nearly_all: bool) -> None:
    """Give a strand to each `UNTOLD` read. The reads must have their mates paired."""
    backend.launch(_tell, len(rows), fitting, rows, _LEAD_IF_ALL_CONVERT if converts_nearly_all else 1)


@step
def _tell(share: Share, fitting: Fitting, rows: np.ndarray, least_lead: int) -> None:
    """The earlier of two mates does the work of both. A mate whose tag told its strand tells the other's too."""
    for index in range(share.first, share.end):
        other = near_mate(rows, index)
        one, two = rows[index], rows[other]
        if other < index or UNTOLD not in (one["tag"], two["tag"]):
            continue
        is_tied, own_lead = False, wide(SURE_OF_STRAND)
        if one["tag"] == two["tag"]:
            lead, votes = _count_votes(fitting, one, wide(0), wide(0))
            if other != index:
                lead, votes = _count_votes(fitting, two, lead, votes)
            by_flags = wide(two["strand"] if one["flag"] & UNMAPPED else one["strand"])
            strand = by_flags if abs(lead) < least_lead else OT if lead > 0 else OB
            own_lead = lead if strand == OT else -lead
            is_tied = votes > 0 and own_lead <= 0
        else:
            strand = wide(two["strand"] if one["tag"] == UNTOLD else one["strand"])
        for row in (one, two):
            row["strand"], row["tag"] = strand, UNTAGGED if row["tag"] == UNTOLD else row["tag"]
            row["lead"] = max(own_lead, 0) if least_lead == 1 else SURE_OF_STRAND
            row["mapq"] = min(row["mapq"], _MAPQ_IN_A_TIE) if is_tied else row["mapq"]


@shared
def _count_votes(fitting: Fitting, row: np.void, lead: int, votes: int) -> tuple[int, int]:
    """Add a read's votes to OT's lead, and to their number. A long read has none, as it may outrun the window."""
    if row["flag"] & UNMAPPED or row["end"] - row["start"] > RESTORING_REACH:
        return lead, votes
    here = first_operation(fitting.data, row)
    while here.number < row["operations"]:
        for i in range(here.length if is_aligned(here.kind) else 0):
            if abs(lead) >= _PLAIN_LEAD:
                return lead, votes
            for strand in range(2):
                is_vote = is_conversion(fitting, row, strand, here.offset + i, here.position + i)
                if is_vote and read_quality(fitting.data, row, here.offset + i) >= _LEAST_QUALITY:
                    lead, votes = lead + (1 if strand == OT else -1), votes + 1
        here = next_operation(fitting.data, row, here)
    return lead, votes
