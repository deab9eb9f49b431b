"""Join heterozygous calls into phase sets, and give each fragment the haplotype that its alleles point to.

Variants are the nodes of a graph. A *link* is an edge: the summed evidence of the fragments that support an allele at
both of two variants. Links are accepted from the strongest down, as in Kruskal's algorithm for a maximum spanning
forest, and each tree is a phase set. A *tag* is a fragment's haplotag: its phase set and its haplotype there.

An *island* is a block of consecutive variants that fragments bridge. It is phased only once it is whole, however many
windows that takes, so where the windows end plays no part.
"""

import collections
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tapwood.evidence.epireads import REACH
from tapwood.genome.window import Window
from tapwood.methylation.reported import Records
from tapwood.phasing.heterozygotes import HETEROZYGOTE, SUPPORT, Heterozygotes
from tapwood.phasing.known_phase import join_long_sets
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

LONGEST_ISLAND = 250_000
"""An island is cut at this many bases, which bounds the windows that wait for it."""

TAG = np.dtype(
    [("key", "i8"), ("position", "i4"), ("phase_set", "i4"), ("weight", "i4"), ("haplotype", "u1")], align=True
)
"""A haplotag holds a fragment's haplotype, 1 or 2, and the evidence for it in phreds.

`position` is that of the fragment's last variant.
"""

_LINK = np.dtype([("sites", "i4", (2,)), ("same", "i4"), ("crossed", "i4")])
"""A link holds the evidence in phreds that two variants' first alleles are in cis (`same`) and in trans (`crossed`)."""
_CHAIN = np.dtype([("site", "i4"), ("earlier", "i4"), ("weight", "i4"), ("copies", "u1"), ("is_last", "?")], align=True)
"""A row holds one support, and in `earlier` the index of its fragment's previous support, or -1.

`copies` counts the supports with its key at its site, up to 3, and `is_last` says that it ends its fragment's chain.
"""
_NODE = np.dtype([("parent", "i4"), ("is_flipped", "?"), ("is_doubtful", "?"), ("size", "i4")], align=True)
"""A node is one variant in a union-find forest.

`is_flipped` says that its first allele and its parent's are in trans.
"""

_LEAST_LINK = 15
"""A link joins two sets only if the evidence for it exceeds that against it by at least this many phreds."""
_LEAST_TAG = 14
"""A fragment gets a haplotype only with at least this many phreds of evidence for it."""
_AGREEMENT = 4
"""A link needs at least this many times as much evidence for it as against it."""
_DISCORD = 60
"""This many phreds against a link that fails is no chance error, so one of its variants is likely false."""
_LOOK_BACK = 6
"""A support is linked to at most this many of its fragment's earlier supports."""
_NEIGHBOURS = 32
"""A link reaches back over at most this many variants."""
_NEVER = 1 << 40
"""This position lies past the end of every contig."""


class Phases(NamedTuple):
    """This holds a window's phased `HETEROZYGOTE` rows, and the `TAG`s at their positions, in order of position."""

    rows: np.ndarray
    tags: np.ndarray


def phase_windows(windows: Iterable[tuple[Window, Heterozygotes]]) -> Iterator[Phases]:
    """Yield each window's phases in order, once every island that reaches into it is whole."""
    phaser, contig = _Phaser(), None
    for window, found in windows:
        if window.contig != contig:
            yield from phaser.advance(_NEVER)
        contig = window.contig
        phaser.add(window, found)
        yield from phaser.advance(window.end)
    yield from phaser.advance(_NEVER)


def with_phases(records: Records, phases: Phases) -> Records:
    """Return a copy of the records whose calls have their phase sets and the order of their alleles."""
    calls, rows = joined([records.calls]), phases.rows
    for name in ("phase_set", "is_flipped", "is_contradicted"):
        calls[name][rows["call"]] = rows[name]
    return records._replace(calls=calls)


class _Phaser:
    """A phaser holds the windows that wait for their islands to be whole. It works on one contig at a time."""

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
            phased, used = _phase_islands(self._open, seen)
            self._open = Heterozygotes(self._open.rows[len(phased.rows) :], self._open.supports[used:])
            self._done = Phases(*map(joined, zip(self._done, phased, strict=True)))
        while self._waiting and self._waiting[0][1] <= len(self._done.rows):
            (end, count), (rows, tags) = self._waiting.popleft(), self._done
            cut = _count_tags(tags, end)
            yield Phases(rows[:count], tags[:cut])
            self._done = Phases(rows[count:], tags[cut:])


def _phase_islands(found: Heterozygotes, seen: int) -> tuple[Phases, int]:
    """Phase the leading islands that are whole. Return their phases, and how many supports they used up.

    Every variant before position `seen` must be in `found`. The strongest links are made first.
    """
    rows, supports = found
    chains, farthest = np.empty(len(supports), _CHAIN), np.empty(len(rows), np.int64)
    count, used = _find_islands(found, seen, np.full(2 << len(supports).bit_length(), -1, np.int32), chains, farthest)
    rows, chains, links = rows[:count], chains[:used], np.empty(min(_NEIGHBOURS * count, _LOOK_BACK * used), _LINK)
    links = links[: _find_links(rows, chains, np.zeros((_NEIGHBOURS + 1, 2), np.int64), links)]
    order = np.argsort(-np.abs(links["same"] - links["crossed"]), kind="stable")
    _join_sets(links, order, np.empty(count, _NODE), rows)
    join_long_sets(rows)
    tags = np.empty(used, TAG)
    return Phases(rows, tags[: _tag_fragments(rows, supports, chains, tags)]), used


@kernel
def _count_tags(tags: np.ndarray, end: int) -> int:
    return count_below(tags["position"], end)


@kernel
def _find_islands(
    found: Heterozygotes, seen: int, table: np.ndarray, chains: np.ndarray, farthest: np.ndarray
) -> tuple[int, int]:
    """Chain each fragment's supports within an island. Return how many variants and supports the whole islands have."""
    rows = found.rows
    _chain_supports(found, table, chains, farthest)
    first = whole = passed = whole_supports = reach = 0
    for site in range(len(rows)):
        reach, position = max(reach, farthest[site]), wide(rows[site]["position"])
        for at in range(passed, passed + rows[site]["supports"]):
            earlier = chains[at]["earlier"]
            if earlier >= 0 and chains[earlier]["site"] < first:
                chains[at]["earlier"], chains[earlier]["is_last"] = -1, True
        passed += rows[site]["supports"]
        is_cut = site + 1 < len(rows) and rows[site + 1]["position"] - rows[first]["position"] >= LONGEST_ISLAND
        if position + REACH >= seen:
            break
        if reach == site or is_cut:
            first, whole, whole_supports, reach = site + 1, site + 1, passed, 0
    for at in range(whole_supports, len(chains)):
        if 0 <= chains[at]["earlier"] < whole_supports:
            chains[chains[at]["earlier"]]["is_last"] = True
    return whole, whole_supports


@shared
def _chain_supports(found: Heterozygotes, table: np.ndarray, chains: np.ndarray, farthest: np.ndarray) -> None:
    """Point each support to its fragment's previous one, and note the `farthest` variant that each is chained to.

    Both mates may give a support at one site, and the two are added. More than two come from reads that share a name,
    and count for nothing.
    """
    rows, supports, first = found.rows, found.supports, 0
    for site in range(len(rows)):
        farthest[site] = site
        for at in range(first, first + rows[site]["supports"]):
            key, chain = supports[at]["key"], chains[at]
            # `table` is a hash table of each key's last support. A key's low bits are its strand's and read group's.
            slot = (key >> 20) & (len(table) - 1)
            while table[slot] >= 0 and supports[table[slot]]["key"] != key:
                slot = slot + 1 & len(table) - 1
            chain["site"], chain["earlier"], chain["weight"] = site, -1, supports[at]["weight"]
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
        first += rows[site]["supports"]


@kernel
def _find_links(rows: np.ndarray, chains: np.ndarray, sums: np.ndarray, links: np.ndarray) -> int:
    """Fill `links` and return their number. A fragment adds the weight of its weaker support to a link."""
    count = first = 0
    for site in range(len(rows)):
        farthest = 0
        for chain in chains[first : first + rows[site]["supports"]]:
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
        first += rows[site]["supports"]
    return count


@shared
def _root(nodes: np.ndarray, site: int) -> tuple[int, bool]:
    """Return the root of a variant's set, and whether their first alleles are in trans."""
    is_flipped = False
    while nodes[site]["parent"] != site:
        is_flipped, site = is_flipped ^ nodes[site]["is_flipped"], wide(nodes[site]["parent"])
    return site, is_flipped


@kernel
def _join_sets(links: np.ndarray, order: np.ndarray, nodes: np.ndarray, rows: np.ndarray) -> None:
    """Join the variants by their links in the given order, and write each one's phase into `rows`.

    A variant that joins no other is a set of its own, unless it has no supports or they contradict a neighbour's.
    """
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
    """Name each set by the 1-based position of its first variant, and orient it so that this variant is not flipped.

    A pass from right to left leaves each set's name and ends in its root's row, and a second copies them to the rest.
    """
    for site in range(len(rows) - 1, -1, -1):
        root, is_flipped = _root(nodes, site)
        rows[root]["phase_set"], rows[root]["is_flipped"] = rows[site]["position"] + 1, is_flipped
        rows[root]["set_end"] = max(rows[root]["set_end"], rows[site]["position"] + 1)
    for site in range(len(rows)):
        row, (root, is_flipped) = rows[site], _root(nodes, site)
        row["phase_set"], row["set_end"] = rows[root]["phase_set"], rows[root]["set_end"]
        row["is_flipped"] = is_flipped ^ rows[root]["is_flipped"]
        if root == site and nodes[site]["size"] == 1 and (nodes[site]["is_doubtful"] or row["supports"] == 0):
            row["phase_set"] = 0
    last = 0
    for site in range(len(rows)):  # An SNV and an indel may share a position, but their sets cannot share a name.
        if rows[site]["phase_set"] == rows[site]["position"] + 1:
            is_other_set = rows[last]["phase_set"] == rows[site]["phase_set"]
            if is_other_set and _root(nodes, last)[0] != _root(nodes, site)[0]:
                _unphase(nodes, rows, site)
            last = site


@shared
def _unphase(nodes: np.ndarray, rows: np.ndarray, first: int) -> None:
    """Take the phase from every variant of the set that starts at variant `first`."""
    site, root, end = first, _root(nodes, first)[0], rows[first]["set_end"]
    while site < len(rows) and rows[site]["position"] < end:
        if _root(nodes, site)[0] == root:
            rows[site]["phase_set"], rows[site]["is_flipped"] = 0, False
        site += 1


@kernel
def _tag_fragments(rows: np.ndarray, supports: np.ndarray, chains: np.ndarray, tags: np.ndarray) -> int:
    """Write a haplotag for each fragment that has enough evidence, and return their number.

    A fragment with variants of several sets belongs to the set in which its evidence is strongest.
    """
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
            tag["key"], tag["position"] = supports[last]["key"], rows[chains[last]["site"]]["position"]
            tag["phase_set"], tag["weight"], tag["haplotype"] = best_set, abs(best), 1 if best > 0 else 2
    return count


@shared
def _weigh_set(rows: np.ndarray, chains: np.ndarray, at: int, phase_set: int) -> int:
    """Return the evidence in phreds for haplotype 1 of a set, from the fragment whose chain ends at `at`."""
    total = 0
    while at >= 0:
        row = rows[chains[at]["site"]]
        if row["phase_set"] == phase_set:
            total += -chains[at]["weight"] if row["is_flipped"] else chains[at]["weight"]
        at = chains[at]["earlier"]
    return total
