"""Cut from each fragment its segment: the part of a read that lies over a cluster, soft clips included."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tapwood.evidence.clusters import Clusters
from tapwood.evidence.gather import describe_read
from tapwood.evidence.layout import Field, pack
from tapwood.evidence.observations import LOCUS, locus_of
from tapwood.genome.bases import N
from tapwood.reads.cigar import aligned_offset, position_of, source_of
from tapwood.reads.filter import DRAWS
from tapwood.reads.laying import LayingRules, base_quality, laying_rules
from tapwood.reads.masks import fragment_end_range, unmasked_range
from tapwood.reads.molecules import drawn_strand
from tapwood.reads.pileup import Pileup, reference_base, spans_near
from tapwood.reads.records import base_code
from tapwood.reads.settings import ParseSettings
from tapwood.reads.strands import is_read2
from tapwood.reads.view import fragment_id, read_base
from tapwood.runtime.backend import Array, Backend, Share, add_to, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, wide

LEFT = 1
"""A segment has this anchor if its first base is aligned to the cluster's first position."""
RIGHT = 2
"""A segment has this anchor if its last base is aligned to the cluster's last position."""
BOTH = LEFT | RIGHT

SEGMENT = np.dtype(
    [
        ("fragment", "i8"),  # the fragment's id
        ("word", "i8"),  # the fields of an observation that describe the read
        ("first", "i8"),  # where its bases start in `Clusters.bases`
        ("cluster", "i4"),
        ("offset", "i4"),  # where it starts in its read
        ("length", "i2"),
        ("locus", LOCUS),  # the fragment's locus
        ("anchors", "u1"),  # LEFT if it starts at the cluster's first position, RIGHT if it ends at its last
        ("strand", "u1"),
        ("is_read2", "?"),
    ],
    align=True,
)

# Each base of a segment is one byte with these fields. A base that is N or too poor to use has quality 0.
SEGMENT_BASE = Field(0, 3)
HALF_QUALITY = Field(2, 31)  # half the base quality, rounded down
IS_MASKED = Field(7, 1)  # whether it lies under an end mask, and so is not counted at a CpG

_NEVER_MORE = 1 << 14
"""A cluster is thinned to about this depth even if the user sets no cap, or a higher one."""


class _Cut(NamedTuple):
    """A segment before it is copied: its read's row, where it starts in that read, its length and its anchors."""

    read: int
    offset: int
    length: int
    anchors: int


class _Places(NamedTuple):
    """For each cluster, an index among the segments and an index among their bases."""

    segments: np.ndarray
    bases: np.ndarray


def cut_segments(backend: Backend, pileups: Iterable[Pileup], rows: Array, settings: ParseSettings) -> Clusters:
    """Return the `CLUSTER` rows with the segments of the fragments over them.

    A tangled cluster gets none. A cluster that is deeper than the settings' `max_coverage` is thinned to about that
    depth, by fragment id.
    """
    most, count = min(settings.max_coverage or _NEVER_MORE, _NEVER_MORE), len(rows)
    counts, sizes = backend.zeros(count, np.int64), backend.zeros(count, np.int64)
    for pileup in pileups if count else ():
        backend.launch(_count_segments, count, pileup, rows, most, counts, sizes)
    (starts, total), (first_bases, size) = backend.scan(counts), backend.scan(sizes)
    clusters = Clusters(rows, starts, backend.empty(total, SEGMENT), backend.zeros(size, np.uint8))
    rules, firsts = laying_rules(backend, settings), _Places(starts, first_bases)
    for pileup in pileups if count else ():
        ends = _Places(backend.empty(count, np.int64), backend.empty(count, np.int64))
        backend.launch(_fill_segments, count, pileup, clusters, most, rules, firsts, ends)
        firsts = ends
    return clusters


@shared
def _spans_over(pileup: Pileup, cluster: np.void) -> slice:
    first, end = spans_near(pileup, wide(cluster["start"]), wide(cluster["end"]) - 1)
    return slice(first, first if cluster["is_tangled"] else end)


@shared
def _choose(pileup: Pileup, span: np.void, cluster: np.void, most: int) -> _Cut:
    """Return a span's cut of a cluster, or one of length 0 if its twin speaks for their molecule."""
    cut = _better_cut(pileup, span, cluster, most)
    if span["twin"] >= 0 and cut.length:
        room = wide(cluster["segment_room"])
        lead = _worth(cut, room) - _worth(_better_cut(pileup, pileup.spans[span["twin"]], cluster, most), room)
        if lead < 0 or (lead == 0 and span["strand"] != drawn_strand(pileup.reads.rows[cut.read]["fragment"])):
            return _Cut(wide(0), wide(0), wide(0), wide(0))
    return cut


@shared
def _better_cut(pileup: Pileup, span: np.void, cluster: np.void, most: int) -> _Cut:
    """Return the cut of whichever of a span's reads shows more of a cluster.

    Its length is 0 if neither shows any. Mates share their molecule's stutter, so only one of them counts.
    """
    best = _Cut(wide(0), wide(0), wide(0), wide(0))
    for which in range(2 if span["end"] > cluster["start"] else 0):
        read = wide(span["reads"][which])
        row = pileup.reads.rows[read]
        if read < 0 or row["fragment"] // DRAWS % DRAWS * cluster["depth"] >= most * DRAWS:
            continue
        first = aligned_offset(pileup.cigars[source_of(row)], row, wide(cluster["start"]))
        end = aligned_offset(pileup.cigars[source_of(row)], row, wide(cluster["end"]) - 1) + 1
        room = wide(cluster["segment_room"])
        if first >= 0 and 0 < end - first <= room:
            cut = _Cut(read, first, end - first, wide(BOTH))
        elif first >= 0:
            cut = _Cut(read, first, min(row["length"] - first, room), wide(LEFT))
        else:
            cut = _Cut(read, max(end - room, 0), min(end, room), wide(RIGHT))
        if _worth(cut, room) > _worth(best, room):
            best = cut
    return best


@shared
def _worth(cut: _Cut, room: int) -> int:
    """Return the rank of a cut: one with both anchors beats any other, and otherwise the longer wins."""
    return room + 1 if cut.anchors == BOTH else cut.length


@team_step(WARP)
def _count_segments(
    share: Share, pileup: Pileup, clusters: np.ndarray, most: int, counts: np.ndarray, sizes: np.ndarray
) -> None:
    for index in range(share.first, share.end):
        spans = pileup.spans[_spans_over(pileup, clusters[index])]
        for number in range(share.member, len(spans), share.team):
            length = _choose(pileup, spans[number], clusters[index], most).length
            if length:
                add_to(counts, index, wide(1))
                add_to(sizes, index, length)


@team_step(WARP)
def _fill_segments(
    share: Share, pileup: Pileup, clusters: Clusters, most: int, rules: LayingRules, firsts: _Places, ends: _Places
) -> None:
    """Write one pileup's segments of each cluster from `firsts` on, and set `ends` to where they stop.

    Each thread of a team measures all the segments, so as to know where its own go.
    """
    for index in range(share.first, share.end):
        cluster, at, first = clusters.rows[index], firsts.segments[index], firsts.bases[index]
        spans = pileup.spans[_spans_over(pileup, cluster)]
        for start in range(0, len(spans), share.team):
            own, own_at, own_first = _Cut(wide(0), wide(0), wide(0), wide(0)), at, first
            for number in range(start, min(start + share.team, len(spans))):
                cut = _choose(pileup, spans[number], cluster, most)
                if number == start + share.member:
                    own, own_at, own_first = cut, at, first
                at, first = at + (cut.length > 0), first + cut.length
            if own.length:
                segment = clusters.segments[own_at]
                segment["cluster"], segment["first"] = index, own_first
                _describe(pileup, spans[start + share.member], cluster, own, segment)
                _copy_bases(pileup, own, rules, clusters.bases[own_first:])
        ends.segments[index], ends.bases[index] = at, first


@shared
def _describe(pileup: Pileup, span: np.void, cluster: np.void, cut: _Cut, segment: np.void) -> None:
    row = pileup.reads.rows[cut.read]
    middle = min(max((cluster["start"] + cluster["end"]) // 2, row["start"]), row["end"] - 1)
    segment["fragment"] = fragment_id(pileup.reads.rows[span["reads"][0]])
    segment["locus"] = locus_of(pileup.reads, pileup.reads.rows[span["reads"][0]])
    segment["word"] = describe_read(pileup, cut.read, middle, False, False)
    segment["length"], segment["anchors"], segment["strand"] = cut.length, cut.anchors, span["strand"]
    segment["offset"], segment["is_read2"] = cut.offset, is_read2(row["flag"])


@shared
def _copy_bases(pileup: Pileup, cut: _Cut, rules: LayingRules, out: np.ndarray) -> None:
    """Pack a cut's bases into `out`, which starts as zeros, and flag those under its own or its mate's end masks."""
    data, row = pileup.reads.data, pileup.reads.rows[cut.read]
    first = end = mate_first = mate_end = wide(0)
    masking, cigars = rules.masking or row["hidden"] != 0, pileup.cigars[source_of(row)]
    if masking:
        first, end = unmasked_range(cigars, row, rules.masks)
        if row["mate"] >= 0:
            mate = pileup.reads.rows[row["mate"]]
            mate_first, mate_end = fragment_end_range(pileup.cigars[source_of(mate)], mate, rules.masks)
        low, high = position_of(cigars, row, cut.offset), position_of(cigars, row, cut.offset + cut.length - 1)
        masking = low < first or high >= end or (mate_first <= high and low < mate_end)
    for i in range(cut.length):
        base, is_masked = read_base(data, row, cut.offset + i), False
        if base == N or masking:
            position = position_of(cigars, row, cut.offset + i)
            is_masked = masking and (not first <= position < end or mate_first <= position < mate_end)
            # BAM's "=" means the reference's base.
            if base_code(data, row["record"] + row["seq"], cut.offset + i) == 0:
                base = reference_base(pileup.reference, position)
        quality = base_quality(data, row, cut.offset + i, rules)
        if base != N and quality >= rules.min_baseq:
            out[i] = pack(SEGMENT_BASE, base) | pack(HALF_QUALITY, quality // 2) | pack(IS_MASKED, is_masked)
