"""Correct the bases of candidate insertions by a consensus of both strands.

One read cannot give an insertion's bases: on OT its converted Cs read as T, and on OB its converted Gs as A. So OB
fragments vote on C against T, and OT fragments on G against A.
"""

import numpy as np

from tapwood.chemistry.contexts import side_of
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.evidence.clusters import CLUSTER_FLANK, Clusters, indels_of
from tapwood.evidence.indel_rows import SHORT, left_align
from tapwood.evidence.layout import unpack
from tapwood.evidence.segments import BOTH, HALF_QUALITY, LEFT, RIGHT, SEGMENT_BASE
from tapwood.genome.bases import transition
from tapwood.reads.pileup import ReferenceSlice, reference_base
from tapwood.runtime.backend import Array, Backend, Share, meet, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, wide

_CONTEXT = 3
"""The number of reference bases on each side of an insertion that are also compared when looking for it in a
segment."""
_MAJORITY = 3
"""A base gives way to its transition partner only if that has more than this many times its votes."""
_FOR_A_SECOND_VOTE = 15
"""Any base needs this many more votes against it for each of its own after the first. The sample may have both."""
_NO_VOTE = -1 << 20
"""The place of an insertion in a segment that does not have it. It lies far outside any segment."""
_COUNT_BITS = 15
"""The width of each base's count of votes, where all four counts are packed in one integer."""


def polish_insertions(backend: Backend, reference: ReferenceSlice, clusters: Clusters, indels: Array) -> Array:
    """Return a copy of the `INDEL_CANDIDATE` rows, with each insertion's bases replaced by their consensus.

    An insertion that thereby becomes the same as another gives that one its weight. Given alleles are not changed.
    """
    indels = backend.join(indels, backend.empty(0, indels.dtype))
    scratch = backend.empty(len(clusters.segments), np.int32), backend.zeros(len(clusters.rows), np.bool_)
    backend.launch(_polish, len(clusters.rows), reference, clusters, indels, *scratch)
    return indels


@team_step(WARP, meets=True)
def _polish(
    share: Share,
    reference: ReferenceSlice,
    clusters: Clusters,
    indels: np.ndarray,
    places: np.ndarray,
    is_changed: np.ndarray,
) -> None:
    for index in range(share.first, share.end):
        cluster, first, end = clusters.rows[index], clusters.starts[index], clusters.starts[index + 1]
        own = indels[indels_of(cluster)]
        for number in range(len(own) if first < end else 0):
            indel = own[number]
            if indel["size"] <= 0 or indel["is_given"]:
                continue
            for at in range(first + share.member, end, share.team):
                places[at] = _find_insertion(reference, cluster, clusters.segments[at], clusters.bases, indel)
            meet()
            for i in range(share.member, indel["size"], share.team):
                base = _vote(clusters, places, first, end, i, wide(indel["bases"][i]))
                if base != indel["bases"][i]:
                    indel["bases"][i], is_changed[index] = base, True
            meet()
            if share.member == 0 and is_changed[index]:
                _settle(reference, cluster, own, number)
                is_changed[index] = False
            meet()


@shared
def _settle(reference: ReferenceSlice, cluster: np.void, indels: np.ndarray, number: int) -> None:
    """Left-align a corrected insertion again. Its weight becomes 0 if it is no longer usable or repeats another."""
    indel = indels[number]
    if (
        not left_align(reference, indel)
        or indel["is_adrift"]
        or indel["position"] < cluster["start"] + CLUSTER_FLANK // 2
    ):
        indel["weight"] = 0
    for other in range(len(indels)):
        is_same = indels[other]["key"] == indel["key"] and indels[other]["spelling"] == indel["spelling"]
        if is_same and other != number and indels[other]["weight"]:
            indels[other]["weight"] += indel["weight"]
            indel["weight"] = 0


@shared
def _find_insertion(
    reference: ReferenceSlice, cluster: np.void, segment: np.void, bases: np.ndarray, indel: np.void
) -> int:
    """Return the index at which a segment has the insertion, ignoring transitions and a few errors, or `_NO_VOTE`.

    A short insertion in a segment with both anchors is recognised by the segment's length. Otherwise the bases must fit
    the insertion clearly better than they fit the reference.
    """
    size, length = wide(indel["size"]), wide(segment["length"])
    is_told_by_length = size <= SHORT and segment["anchors"] == BOTH
    if is_told_by_length and length != cluster["end"] - cluster["start"] + size:
        return _NO_VOTE
    for anchor in (LEFT, RIGHT):
        from_left, from_right = (
            indel["position"] - cluster["start"],
            length - (cluster["end"] - indel["position"]) - size,
        )
        place = wide(from_left if anchor == LEFT else from_right)
        seen = unlike = unlike_reference = 0
        for i in range(max(-_CONTEXT, -place), min(size + _CONTEXT, length - place)):
            code, position = wide(bases[segment["first"] + place + i]), indel["position"] + i
            base = indel["bases"][i] if 0 <= i < size else reference_base(reference, position - size * (i > 0))
            if unpack(code, HALF_QUALITY):
                without = reference_base(reference, position - size * (anchor == RIGHT))
                seen, unlike = seen + 1, unlike + (side_of(unpack(code, SEGMENT_BASE)) != side_of(base))
                unlike_reference += side_of(unpack(code, SEGMENT_BASE)) != side_of(without)
        is_told = is_told_by_length or unlike_reference > unlike + 1
        if segment["anchors"] & anchor and is_told and 12 * unlike <= seen:
            return place
    return _NO_VOTE


@shared
def _vote(clusters: Clusters, places: np.ndarray, first: int, end: int, i: int, present: int) -> int:
    """Return the consensus for the insertion's base i, which is now `present`, over segments `first` up to `end`.

    All votes decide between C or T and G or A. A vote for a strand's converted base tells no more than that, so only
    the other votes decide within the pair.
    """
    clear = blurred = 0  # Each packs a count of votes for each of the four bases.
    for at in range(first, end):
        segment = clusters.segments[at]
        code = wide(clusters.bases[segment["first"] + places[at] + i]) if 0 <= places[at] + i < segment["length"] else 0
        vote = wide(unpack(code, HALF_QUALITY) > 0) << _COUNT_BITS * unpack(code, SEGMENT_BASE)
        if unpack(code, SEGMENT_BASE) == converted_base(segment["strand"]):
            blurred += vote
        else:
            clear += vote
    side = side_of(present)
    own = _on_side(clear + blurred, side)
    if _on_side(clear + blurred, 1 - side) > max(_FOR_A_SECOND_VOTE * (own - 1), own):
        present = converted_base(1 - side)
    partner, own = transition(present), _votes(clear, present)
    return partner if _votes(clear, partner) > max(_MAJORITY * own, _FOR_A_SECOND_VOTE * (own - 1)) else present


@shared
def _votes(packed: int, base: int) -> int:
    return packed >> _COUNT_BITS * base & (1 << _COUNT_BITS) - 1


@shared
def _on_side(packed: int, side: int) -> int:
    return _votes(packed, converted_base(side)) + _votes(packed, unconverted_base(side))
