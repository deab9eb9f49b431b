"""Grow a tile's haplotypes from its reads, by overlap and consensus.

A haplotype starts as one troubled read. In each round the reads that fit it at one place become its members, and vote
on its bases and on those beyond its ends. It then grows as far as some member agrees with the vote, so at a fork it
follows one chromosome, and the other's reads no longer fit. A converted base votes for both bases that it may be, so
each strand settles what the other cannot.

Votes are sums, and ties go by the reads' names, so nothing depends on the order of the reads.
"""

import numpy as np

from tapwood.assembly.sequences import ANY_BASE, IS_GOOD, MISMATCH_COST, PROBE, ROOM, index_probes, place_read, probe_at
from tapwood.assembly.tiles import Samples
from tapwood.runtime.backend import Share, meet, team_step
from tapwood.runtime.gpu import WARP
from tapwood.runtime.jit import shared, unsigned, wide

MOST_ASSEMBLED = 4
"""The most haplotypes of a tile: a diploid's two, and room for a paralog or a chimera."""

_TEAM = 4 * WARP
"""The GPU threads that grow a tile's haplotypes, which is one for each read of a usual sample."""
_ROUNDS = 4
"""The most rounds of growth. Each can add nearly a read's length at both ends."""
_LITTLE = 12
"""A haplotype is finished once a round adds fewer bases than this."""
_SPREAD = 1 | 1 << 7 | 1 << 14 | 1 << 21
"""Multiplying a set of bases by this, and masking with `_ONE_EACH`, gives a vote in the byte of each of its bases."""
_ONE_EACH = 0x01010101


@team_step(_TEAM, meets=True)
def grow_haplotypes(share: Share, samples: Samples, votes: np.ndarray, haplotypes: np.ndarray) -> None:
    """Fill each tile's `MOST_ASSEMBLED` rows. Item i has row i of `votes`, and every `len(votes)`th tile from i on."""
    for item in range(share.first, share.end):
        for index in range(item, len(samples.tiles), len(votes)):
            tile = samples.tiles[index]
            reads = samples.reads[samples.first_reads[index] :][: tile["taken"] * (tile["taken"] <= tile["room"])]
            for haplotype in haplotypes[index * MOST_ASSEMBLED : (index + 1) * MOST_ASSEMBLED]:
                seed = _next_seed(reads)
                meet()
                haplotype["first"] = haplotype["end"] = 0
                if seed >= 0:
                    _grow(share, reads, samples.bases, seed, votes[item], haplotype)
                meet()


@shared
def _next_seed(reads: np.ndarray) -> int:
    seed, best = -1, 0
    for number in range(len(reads)):
        if reads[number]["rank"] > best:
            seed, best = number, reads[number]["rank"]
    return seed


@shared
def _grow(share: Share, reads: np.ndarray, bases: np.ndarray, seed: int, votes: np.ndarray, haplotype: np.void) -> None:
    """Grow one haplotype from a seed. No read that it then holds whole can seed another."""
    first = (ROOM - wide(reads[seed]["length"])) // 2
    end, added = first + reads[seed]["length"], wide(ROOM)
    haplotype["origin"], reads[seed]["rank"] = reads[seed]["origin"] - first, 0
    for i in range(share.member, end - first, share.team):
        haplotype["bases"][first + i] = bases[reads[seed]["first"] + i] & ANY_BASE
    for turn in range(_ROUNDS + 1):
        meet()
        haplotype["first"], haplotype["end"] = first, end
        for at in range(first + share.member, end - PROBE + 1, share.team):
            haplotype["probes"][unsigned(at)] = probe_at(haplotype["bases"], at)
        meet()
        if share.member == 0:
            index_probes(haplotype)
        meet()
        if turn == _ROUNDS or added < _LITTLE:
            break
        for number in range(share.member, len(reads), share.team):
            read = reads[number]
            if turn == 0 or not read["is_settled"]:
                found = place_read(bases[read["first"] : read["first"] + read["length"]], haplotype)
                read["at"], read["is_member"] = found.at, found.overlap > 0 and found.is_unique
                read["is_settled"] = found.overlap == read["length"]
                read["rank"] *= found.overlap < read["length"] - _LITTLE
        meet()
        _vote(share, reads, bases, votes, haplotype)
        meet()
        for side in range(2):  # The votes are counted, so their room serves the team to pool its overhangs.
            votes[2 * share.member + side] = _best_overhang(share, reads, bases, haplotype, 2 * side - 1)
        meet()
        left = right = wide(0)
        for member in range(share.team):
            left, right = max(left, wide(votes[2 * member])), max(right, wide(votes[2 * member + 1]))
        left, right = left % ROOM, right % ROOM
        first, end, added = first - left, end + right, left + right


@shared
def _vote(share: Share, reads: np.ndarray, bases: np.ndarray, votes: np.ndarray, haplotype: np.void) -> None:
    """Set each base that a member covers to those with most votes. Each thread has its own columns.

    A base without votes stays as it was. If it matched everything, any read would fit a poor seed's haplotype.
    """
    low, high = wide(haplotype["first"]), wide(haplotype["end"])
    for at in range(share.member, ROOM, share.team):
        votes[unsigned(at)] = 0
    for read in reads:
        if read["is_member"]:
            start, stop = max(wide(read["at"]), 0), min(wide(read["at"]) + read["length"], ROOM)
            low, high, source = min(low, start), max(high, stop), read["first"] + start - read["at"]
            for i in range((share.member - start) % share.team, stop - start, share.team):
                byte = np.uint32(bases[unsigned(source + i)])
                vote = np.uint32(np.uint32(byte & ANY_BASE) * np.uint32(_SPREAD)) & np.uint32(_ONE_EACH)
                votes[unsigned(start + i)] += vote if byte >= IS_GOOD else np.uint32(0)
    for at in range(low + (share.member - low) % share.team, high, share.team):
        packed, most, winners = wide(votes[unsigned(at)]), 0, 0
        for base in range(4):
            most = max(most, packed >> 8 * base & 255)
        for base in range(4):
            winners |= wide(packed >> 8 * base & 255 == most) << base
        haplotype["depths"][unsigned(at)] = most
        if most or not haplotype["first"] <= at < haplotype["end"]:
            haplotype["bases"][unsigned(at)] = winners


@shared
def _best_overhang(share: Share, reads: np.ndarray, bases: np.ndarray, haplotype: np.void, direction: int) -> int:
    """Return the best overhang to the left (-1) or right (1) of a thread's members: its score times `ROOM`, plus its
    length. Poor bases count against it, since they have no votes."""
    edge, best = wide(haplotype["end"] if direction > 0 else haplotype["first"] - 1), wide(0)
    for number in range(share.member, len(reads), share.team):
        read, score = reads[number], 0
        overhang = min(read["at"] + read["length"], ROOM) - edge if direction > 0 else edge + 1 - max(read["at"], 0)
        for done in range(overhang if read["is_member"] and overhang >= best // ROOM else 0):
            at = edge + direction * done
            byte = bases[unsigned(read["first"] + at - read["at"])]
            score += 1 - MISMATCH_COST * (byte & haplotype["bases"][unsigned(at)] == 0) if byte >= IS_GOOD else -1
            best = max(best, (score * ROOM + done + 1) * (score > 0))
    return best
