"""Join heterozygous calls into phase sets, and give each fragment the haplotype that its alleles point to.

An island is a run of variants that fragments bridge. It is phased only once it is whole, however many windows that
takes, so where they end plays no part.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tapwood.evidence.epireads import REACH
from tapwood.genome.window import Window
from tapwood.methylation.reported import Records
from tapwood.phasing.heterozygotes import HETEROZYGOTE, SUPPORT, Heterozygotes
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

LONGEST_ISLAND = 250_000
"""An island is cut here, which bounds the windows that wait for it."""

TAG = np.dtype(
    [("key", "i8"), ("position", "i4"), ("phase_set", "i4"), ("weight", "i4"), ("haplotype", "u1")], align=True
)
"""A fragment's haplotype, 1 or 2, with the evidence for it in phreds. `position` is that of its last variant."""

_LINK = np.dtype([("sites", "i4", (2,)), ("same", "i4"), ("crossed", "i4")])
"""The evidence in phreds that two variants' first alleles lie on one chromosome, and that they do not."""
_CHAIN = np.dtype([("site", "i4"), ("earlier", "i4"), ("weight", "i4"), ("copies", "u1"), ("is_last", "?")], align=True)
"""A vote, which points to its fragment's vote before it, or to -1."""
_NODE = np.dtype([("parent", "i4"), ("is_flipped", "?"), ("is_doubtful", "?"), ("size", "i4")], align=True)

_LEAST_LINK, _LEAST_TAG = 15, 14
_AGREEMENT = 4  # a link needs this many times more evidence for it than against it
_DISCORD = 60  # this much against a link that fails is no chance error, and one of its variants is likely false
_LOOK_BACK, _NEIGHBOURS = 6, 32  # a vote is linked to so many of its fragment's earlier ones, among so many variants
_NEVER = 1 << 40


class Phases(NamedTuple):
    """A window's `HETEROZYGOTE` rows, phased, and the `TAG`s whose positions are theirs, in order of those."""

    rows: np.ndarray
    tags: np.ndarray


def phase_windows(windows: Iterable[tuple[Window, Heterozygotes]]) -> Iterator[Phases]:
    """Each window's phases in turn, some windows later."""
    phaser, contig = _Phaser(), None
    for window, found in windows:
        if window.contig != contig:
            yield from phaser.advance(_NEVER)
        contig = window.contig
        phaser.add(window, found)
        yield from phaser.advance(window.end)
    yield from phaser.advance(_NEVER)


def with_phases(records: Records, phases: Phases) -> Records:
    calls, rows = joined([records.calls]), phases.rows
    calls["phase_set"][rows["call"]], calls["is_flipped"][rows["call"]] = rows["phase_set"], rows["is_flipped"]
    return records._replace(calls=calls)


class _Phaser:
    """For one contig at a time."""

    def __init__(self) -> None:
        self._open = Heterozygotes(np.empty(0, HETEROZYGOTE), np.empty(0, SUPPORT))
        self._done = Phases(np.empty(0, HETEROZYGOTE), np.empty(0, TAG))
        self._waiting: collections.deque[tuple[int, int]] = collections.deque()

    def add(self, window: Window, found: Heterozygotes) -> None:
        self._waiting.append((window.end, len(found.rows)))
        if len(found.rows):
            self._open = Heterozygotes(*map(joined, zip(self._open, found, strict=True)))

    def advance(self, seen: int) -> Iterator[Phases]:
        """Yield the windows that are finished, given that every variant before position `seen` has been added."""
        if len(self._open.rows):
            phased, votes = _phase_islands(self._open, seen)
            self._open = Heterozygotes(self._open.rows[len(phased.rows) :], self._open.votes[votes:])
            self._done = Phases(*map(joined, zip(self._done, phased, strict=True)))
        while self._waiting and self._waiting[0][1] <= len(self._done.rows):
            (end, count), (rows, tags) = self._waiting.popleft(), self._done
            cut = _count_tags(tags, end)
            yield Phases(rows[:count], tags[:cut])
            self._done = Phases(rows[count:], tags[cut:])


def _phase_islands(found: Heterozygotes, seen: int) -> tuple[Phases, int]:
    """The islands that are whole, and how many votes they have. The strongest links are made first."""
    rows, votes = found
    chains, islands = np.empty(len(votes), _CHAIN), np.empty(len(rows), np.int64)
    count, used = _find_islands(found, seen, np.full(2 << len(votes).bit_length(), -1, np.int32), chains, islands)
    rows, chains, links = rows[:count], chains[:used], np.empty(min(_NEIGHBOURS * count, _LOOK_BACK * used), _LINK)
    links = links[: _find_links(rows, chains, np.zeros((_NEIGHBOURS + 1, 2), np.int64), links)]
    order = np.argsort(-np.abs(links["same"] - links["crossed"]), kind="stable")
    _join_sets(links, order, np.empty(count, _NODE), rows)
    tags = np.empty(used, TAG)
    return Phases(rows, tags[: _tag_fragments(rows, votes, chains, tags)]), used


@kernel
def _count_tags(tags: np.ndarray, end: int) -> int:
    return count_below(tags["position"], end)


@kernel
def _find_islands(
    found: Heterozygotes, seen: int, table: np.ndarray, chains: np.ndarray, farthest: np.ndarray
) -> tuple[int, int]:
    """Chain each fragment's votes within an island. Returns the variants and the votes of those that are whole."""
    rows = found.rows
    _chain_votes(found, table, chains, farthest)
    first = whole = votes = whole_votes = reach = 0
    for site in range(len(rows)):
        reach, position = max(reach, farthest[site]), wide(rows[site]["position"])
        for at in range(votes, votes + rows[site]["votes"]):
            earlier = chains[at]["earlier"]
            if earlier >= 0 and chains[earlier]["site"] < first:
                chains[at]["earlier"], chains[earlier]["is_last"] = -1, True
        votes += rows[site]["votes"]
        is_cut = site + 1 < len(rows) and rows[site + 1]["position"] - rows[first]["position"] >= LONGEST_ISLAND
        if position + REACH >= seen:
            break
        if reach == site or is_cut:
            first, whole, whole_votes, reach = site + 1, site + 1, votes, 0
    for at in range(whole_votes, len(chains)):
        if 0 <= chains[at]["earlier"] < whole_votes:
            chains[chains[at]["earlier"]]["is_last"] = True
    return whole, whole_votes


@shared
def _chain_votes(found: Heterozygotes, table: np.ndarray, chains: np.ndarray, farthest: np.ndarray) -> None:
    """Both mates may vote at one site, and are added. More votes than that come from reads that share a name."""
    rows, votes, first = found.rows, found.votes, 0
    for site in range(len(rows)):
        farthest[site] = site
        for at in range(first, first + rows[site]["votes"]):
            key, chain = votes[at]["key"], chains[at]
            slot = key >> 20 & len(table) - 1
            while table[slot] >= 0 and votes[table[slot]]["key"] != key:
                slot = slot + 1 & len(table) - 1
            chain["site"], chain["earlier"], chain["weight"] = site, -1, votes[at]["weight"]
            chain["copies"], chain["is_last"] = 1, True
            before = chains[max(table[slot], 0)]
            if table[slot] >= first:
                before["copies"] = min(before["copies"] + 1, 3)
                before["weight"] = before["weight"] + chain["weight"] if before["copies"] == 2 else 0
                chain["weight"], chain["is_last"] = 0, False
                continue
            if table[slot] >= 0 and rows[site]["position"] - rows[before["site"]]["position"] <= REACH:
                chain["earlier"], before["is_last"], farthest[before["site"]] = table[slot], False, site
            table[slot] = at
        first += rows[site]["votes"]


@kernel
def _find_links(rows: np.ndarray, chains: np.ndarray, sums: np.ndarray, links: np.ndarray) -> int:
    """A fragment says as much of a link as its weaker vote does."""
    count = first = 0
    for site in range(len(rows)):
        farthest = 0
        for chain in chains[first : first + rows[site]["votes"]]:
            earlier = chain["earlier"]
            for _ in range(_LOOK_BACK):
                if earlier < 0 or site - chains[earlier]["site"] > _NEIGHBOURS:
                    break
                weight, back = chains[earlier]["weight"], site - chains[earlier]["site"]
                sums[back, wide((weight > 0) != (chain["weight"] > 0))] += min(abs(weight), abs(chain["weight"]))
                earlier, farthest = chains[earlier]["earlier"], max(farthest, back)
        for back in range(1, farthest + 1):
            if sums[back, 0] or sums[back, 1]:
                link, count = links[count], count + 1
                link["sites"][0], link["sites"][1] = site - back, site
                link["same"], link["crossed"] = sums[back, 0], sums[back, 1]
                sums[back, 0] = sums[back, 1] = 0
        first += rows[site]["votes"]
    return count


@shared
def _root(nodes: np.ndarray, site: int) -> tuple[int, bool]:
    """A variant's set, and whether its first allele lies apart from that of the set's root."""
    is_flipped = False
    while nodes[site]["parent"] != site:
        is_flipped, site = is_flipped ^ nodes[site]["is_flipped"], wide(nodes[site]["parent"])
    return site, is_flipped


@kernel
def _join_sets(links: np.ndarray, order: np.ndarray, nodes: np.ndarray, rows: np.ndarray) -> None:
    """A variant that joins no other is a set of its own, unless it has no votes or they contradict a neighbour's."""
    for site in range(len(rows)):
        nodes[site]["parent"], nodes[site]["size"] = site, 1
        nodes[site]["is_flipped"] = nodes[site]["is_doubtful"] = False
    for number in order:
        link = links[number]
        most, least = max(link["same"], link["crossed"]), min(link["same"], link["crossed"])
        one, one_flipped = _root(nodes, wide(link["sites"][0]))
        other, other_flipped = _root(nodes, wide(link["sites"][1]))
        if most < _AGREEMENT * least:
            for site in link["sites"]:
                nodes[site]["is_doubtful"] |= least >= _DISCORD
        elif most - least >= _LEAST_LINK and one != other:
            small, large = (one, other) if nodes[one]["size"] < nodes[other]["size"] else (other, one)
            nodes[small]["parent"], nodes[large]["size"] = large, nodes[large]["size"] + nodes[small]["size"]
            nodes[small]["is_flipped"] = one_flipped ^ other_flipped ^ (link["crossed"] > link["same"])
    _name_sets(nodes, rows)


@shared
def _name_sets(nodes: np.ndarray, rows: np.ndarray) -> None:
    """The first variant of a set is never flipped. Until a root's own turn comes, its row holds its set's name."""
    for site in range(len(rows) - 1, -1, -1):
        root, is_flipped = _root(nodes, site)
        rows[root]["phase_set"], rows[root]["is_flipped"] = rows[site]["position"] + 1, is_flipped
        rows[root]["set_end"] = max(rows[root]["set_end"], rows[site]["position"] + 1)
    for site in range(len(rows)):
        row, (root, is_flipped) = rows[site], _root(nodes, site)
        row["phase_set"], row["set_end"] = rows[root]["phase_set"], rows[root]["set_end"]
        row["is_flipped"] = is_flipped ^ rows[root]["is_flipped"]
        if root == site and nodes[site]["size"] == 1 and (nodes[site]["is_doubtful"] or row["votes"] == 0):
            row["phase_set"] = 0
    last = 0
    for site in range(len(rows)):  # an SNV and an indel may share a position, but their sets cannot share a name
        if rows[site]["phase_set"] == rows[site]["position"] + 1:
            is_other_set = rows[last]["phase_set"] == rows[site]["phase_set"]
            if is_other_set and _root(nodes, last)[0] != _root(nodes, site)[0]:
                _unphase(nodes, rows, site)
            last = site


@shared
def _unphase(nodes: np.ndarray, rows: np.ndarray, first: int) -> None:
    site, root, end = first, _root(nodes, first)[0], rows[first]["set_end"]
    while site < len(rows) and rows[site]["position"] < end:
        if _root(nodes, site)[0] == root:
            rows[site]["phase_set"], rows[site]["is_flipped"] = 0, False
        site += 1


@kernel
def _tag_fragments(rows: np.ndarray, votes: np.ndarray, chains: np.ndarray, tags: np.ndarray) -> int:
    """A fragment that has variants of several sets belongs to the one of which it says most."""
    count = 0
    for last in range(len(chains)):
        best, best_set, at = 0, 0, last if chains[last]["is_last"] else -1
        tried = 0
        while at >= 0:
            phase_set = wide(rows[chains[at]["site"]]["phase_set"])
            if phase_set not in (0, best_set, tried):
                weight, tried = _weigh_set(rows, chains, last, phase_set), phase_set
                best, best_set = (weight, phase_set) if abs(weight) >= abs(best) else (best, best_set)
            at = chains[at]["earlier"]
        if abs(best) >= _LEAST_TAG:
            tag, count = tags[count], count + 1
            tag["key"], tag["position"] = votes[last]["key"], rows[chains[last]["site"]]["position"]
            tag["phase_set"], tag["weight"], tag["haplotype"] = best_set, abs(best), 1 if best > 0 else 2
    return count


@shared
def _weigh_set(rows: np.ndarray, chains: np.ndarray, at: int, phase_set: int) -> int:
    """A fragment's evidence for haplotype 1 of a set."""
    total = 0
    while at >= 0:
        row = rows[chains[at]["site"]]
        if row["phase_set"] == phase_set:
            total += -chains[at]["weight"] if row["is_flipped"] else chains[at]["weight"]
        at = chains[at]["earlier"]
    return total
