"""Put fragments together from their epireads, each with its CpG calls and its haplotype.

A CpG call is one fragment's state at one CpG, methylated or not. The code packs it into an integer, called a *mark*.
Beside indels the state comes from realignment, as a *sighting*, and not from an epiread. Mates find each other by a key
that is made from their name, and distinct fragments that share a key are *namesakes*.
"""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.chemistry.readout import is_methylated
from tapwood.evidence.epireads import CONVERTED, HAS_BOTH, HAS_REWRITTEN, IS_OB, REACH, UNSEEN, Epireads
from tapwood.evidence.layout import Field, pack, unpack
from tapwood.genome.window import HALO, Window
from tapwood.phasing.fragment_cpgs import BLURRED, FRAGMENT_CPG, UNUSED
from tapwood.phasing.heterozygotes import HETEROZYGOTE
from tapwood.phasing.neighbours import Neighbourhood
from tapwood.reads.molecules import SIDE, molecule_key
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

FRAGMENT = np.dtype(
    [
        ("key", "i8"),
        ("first", "i8"),  # Its marks start at this index of `Fragments.marks`.
        ("name", "i8"),  # Its name starts at this index of `Fragments.names`.
        ("count", "i4"),  # It has this many marks.
        ("start", "i4"),  # The start and end are those of the reads that were used.
        ("end", "i4"),
        ("insert", "i4"),
        ("namesake", "i4"),  # This is the previous row with the same key, or -1.
        ("twin", "i4"),  # This is the row of its molecule's other strand, if they have a haplotype, or -1.
        ("phase_set", "i4"),  # This is 0 if it has no haplotype.
        ("weight", "i2"),  # This is the evidence for its haplotype, in phreds.
        ("haplotype", "u1"),  # This is 1 or 2, or 0 for none.
        ("strand", "u1"),
        ("reads", "u1"),  # This holds HAS_READ1, HAS_READ2 and HAS_REWRITTEN, as an epiread's flags do.
        ("mapq", "u1"),
        ("name_size", "u1"),
    ],
    align=True,
)

# These are the fields of a mark, which fits in 63 bits. The CpG's row comes highest, so marks sort by their CpGs.
IS_METHYLATED = Field(0, 1)
"""This is 1 if the fragment is methylated at the CpG."""
IN_SEGMENT = Field(1, 1)
"""This is 1 if the call comes from realignment beside an indel. Only then are the next two fields set."""
IN_READ2 = Field(2, 1)
"""This is 1 if the cytosine is in read 2."""
OFFSET = Field(3, (1 << 24) - 1)
"""This is the cytosine's offset in that read."""
CPG_ROW = Field(27, (1 << 32) - 1)
"""This is the CpG's row in `Fragments.cpgs`."""

MOST_NAMESAKES = 16
"""The run stops with an error if more fragments than this share a key in and around one window."""


class Fragments(NamedTuple):
    """This holds a window's fragments and those around it, as `FRAGMENT` rows in no exact order.

    Only the fragments near the window are sure to be whole.
    """

    rows: np.ndarray
    marks: np.ndarray
    """This holds the fragments' CpG calls. Those of one fragment lie together, in order of position."""
    names: np.ndarray
    cpgs: np.ndarray
    """These are the `FRAGMENT_CPG` rows that marks point to, in order of position."""
    heterozygotes: np.ndarray
    table: np.ndarray
    """This hash table gives the last row that has each key. An empty slot holds -1."""
    start: int
    end: int
    """The window owns the fragments that start from `start` up to `end`. The windows' ranges tile the contig."""


class _Batch(NamedTuple):
    """A batch holds one pileup's epireads, with the CpGs that they index.

    `places` gives each of those CpGs' rows in `Fragments.cpgs`, and `after` is where the previous window ends.
    """

    epireads: Epireads
    cpgs: np.ndarray
    places: np.ndarray
    after: int
    owners: np.ndarray
    """This gives the row of each epiread's fragment, or -1 if the epiread is not used."""


def join_fragments(around: Neighbourhood, polarity: bool) -> Fragments:
    """Return the fragments in and around a window. `polarity` is that of the library's chemistry."""
    cpgs = joined([chosen(part.cpgs.rows, part.cpgs.rows["is_listed"]) for part in around.parts])
    cpgs = cpgs.take(np.unique(cpgs["position"], return_index=True)[1])
    positions, batches = np.ascontiguousarray(cpgs["position"]), []
    for part in around.parts:
        indexed = part.cpgs.rows[: part.cpgs.indexed]
        places = np.searchsorted(positions, indexed["position"])
        for epireads in part.epireads:
            rows = epireads.rows[slice(*_between(epireads.rows["start"], around.start - epireads.longest, around.end))]
            batches.append(
                _Batch(epireads._replace(rows=rows), indexed, places, part.after, np.empty(len(rows), np.int32))
            )

    most, count = sum(len(batch.owners) for batch in batches), 0
    rows, table = np.empty(most, FRAGMENT), np.full(1 << (most + most // 2).bit_length(), -1, np.int32)
    for batch in batches:
        count = _pair(batch, rows, count, table)
        if count < 0:
            raise _too_many_namesakes(around.own.window)
    rows, sightings = rows[:count], joined([part.cpgs.sightings for part in around.parts])
    owners = np.empty(len(sightings), np.int32)
    marks, names = _make_room(rows, table, sightings, owners)
    heterozygotes = joined([part.phases.rows for part in around.parts])
    arrays = np.empty(marks, np.int64), np.empty(names, np.uint8), cpgs, heterozygotes, table
    found = Fragments(rows, *arrays, around.own.after, around.own.window.end)
    for part in around.parts:
        tags = part.phases.tags
        _tag(found, tags[slice(*_between(tags["position"], around.start - HALO, around.end + HALO))])
    for batch in batches:
        _mark_epireads(batch, found, polarity)
    _finish_marks(found, sightings, owners, polarity)
    return found


def no_fragments() -> Fragments:
    rows, marks, names, cpgs, sites = (
        np.empty(0, kind) for kind in (FRAGMENT, np.int64, np.uint8, FRAGMENT_CPG, HETEROZYGOTE)
    )
    return Fragments(rows, marks, names, cpgs, sites, np.full(1, -1, np.int32), 0, 0)


def _too_many_namesakes(window: Window) -> TapwoodError:
    return TapwoodError(
        f"{window.contig}:{window.start + 1}-{window.end}: over {MOST_NAMESAKES} fragments share a name, so their "
        "mates cannot be found; give each fragment a name of its own"
    )


@shared
def marks_of(row: np.void) -> slice:
    """Return the slice of `Fragments.marks` that holds a fragment's CpG calls."""
    return slice(row["first"], row["first"] + row["count"])


@shared
def position_of(fragments: Fragments, mark: int) -> int:
    """Return the position of the C of a mark's CpG."""
    return wide(fragments.cpgs[unpack(mark, CPG_ROW)]["position"])


@shared
def last_with_key(rows: np.ndarray, table: np.ndarray, key: int) -> int:
    """Return the last row that has a key, or -1 if none has. Its `namesake` leads to the others."""
    return wide(table[_slot(rows, table, key)])


@shared
def _slot(rows: np.ndarray, table: np.ndarray, key: int) -> int:
    """Return the slot of the hash table that holds a key, or else the empty slot where it would go."""
    slot = _first_slot(table, key)
    while table[slot] >= 0 and rows[table[slot]]["key"] != key:
        slot = slot + 1 & len(table) - 1
    return slot


@shared
def _first_slot(table: np.ndarray, key: int) -> int:
    """Return where the search for a key starts, which is the same for both strands of a molecule."""
    return molecule_key(key) >> 20 & len(table) - 1


@shared
def _is_near(row: np.void, position: int) -> bool:
    """Return whether a position lies within `HALO` of a fragment, since realignment also uses clipped bases."""
    return bool(row["start"] - HALO <= position < row["end"] + HALO)


@kernel
def _between(positions: np.ndarray, start: int, end: int) -> tuple[int, int]:
    return count_below(positions, start), count_below(positions, end)


@shared
def _belongs_to(epiread: np.void, after: int, row: np.void) -> bool:
    """Return whether an epiread is part of a fragment that has its key.

    It is if it repeats a span that the previous window listed too, or if it is the other mate and lies within `REACH`.
    """
    if epiread["flags"] & row["reads"] & HAS_BOTH:
        return bool(epiread["start"] < after and epiread["start"] < row["end"] and row["start"] < epiread["end"])
    return bool(max(epiread["end"], row["end"]) - min(epiread["start"], row["start"]) <= REACH)


@shared
def _state_count(batch: _Batch, epiread: np.void) -> int:
    """Return how many CpGs lie wholly within an epiread, which has a state for each."""
    end = wide(epiread["first_cpg"])
    while end < len(batch.cpgs) and batch.cpgs[end]["position"] + 1 < epiread["end"]:
        end += 1
    return end - epiread["first_cpg"]


@kernel
def _pair(batch: _Batch, rows: np.ndarray, count: int, table: np.ndarray) -> int:
    """Add each epiread to its fragment among the first `count` rows, or start a new fragment after them.

    Return the new number of fragments, or -1 if too many share a key.
    """
    for index in range(len(batch.owners)):
        epiread = batch.epireads.rows[index]
        batch.owners[index] = -1
        if not epiread["flags"]:
            continue
        slot, namesakes = _slot(rows, table, epiread["key"]), 0
        owner = wide(table[slot])
        while owner >= 0 and not _belongs_to(epiread, batch.after, rows[owner]):
            owner, namesakes = wide(rows[owner]["namesake"]), namesakes + 1
        if namesakes >= MOST_NAMESAKES:
            return -1
        if owner < 0:
            _begin(rows[count], epiread, wide(table[slot]))
            table[slot] = owner = count
            count += 1
        row, batch.owners[index] = rows[owner], owner
        row["start"], row["end"] = min(row["start"], epiread["start"]), max(row["end"], epiread["end"])
        row["insert"], row["mapq"] = max(row["insert"], epiread["insert"]), min(row["mapq"], epiread["mapq"])
        row["reads"] |= epiread["flags"] & (HAS_BOTH | HAS_REWRITTEN)
        row["name_size"] = max(row["name_size"], epiread["name_size"])
        row["count"] += _state_count(batch, epiread)
    return count


@shared
def _begin(row: np.void, epiread: np.void, namesake: int) -> None:
    row["key"], row["namesake"], row["strand"] = epiread["key"], namesake, OB if epiread["flags"] & IS_OB else OT
    row["start"], row["end"], row["mapq"] = epiread["start"], epiread["end"], epiread["mapq"]
    row["count"] = row["insert"] = row["phase_set"] = row["weight"] = row["haplotype"] = row["reads"] = 0
    row["name_size"], row["twin"] = 0, -1


@kernel
def _make_room(rows: np.ndarray, table: np.ndarray, sightings: np.ndarray, owners: np.ndarray) -> tuple[int, int]:
    """Find each sighting's fragment, and say where each fragment's marks and name go. Return both arrays' sizes."""
    for index in range(len(sightings)):
        owner = last_with_key(rows, table, sightings[index]["key"])
        while owner >= 0 and not _is_near(rows[owner], sightings[index]["position"]):
            owner = wide(rows[owner]["namesake"])
        owners[index] = owner
        if owner >= 0:
            rows[owner]["count"] += 1
    marks = names = 0
    for row in rows:
        row["first"], row["name"], marks, names = marks, names, marks + row["count"], names + row["name_size"]
        row["count"] = 0
    return marks, names


@kernel
def _tag(fragments: Fragments, tags: np.ndarray) -> None:
    """Give each fragment the phase set and the haplotype of its molecule's haplotag, and find its twin.

    A read that is longer than `REACH` may have several haplotags, and takes the first of the strongest.
    """
    rows, table = fragments.rows, fragments.table
    for tag in tags:
        slot, weight, before = _first_slot(table, tag["key"]), min(tag["weight"], (1 << 15) - 1), -1
        while table[slot] >= 0:
            owner = wide(table[slot]) if molecule_key(rows[table[slot]]["key"]) == tag["key"] else -1
            while owner >= 0:
                row = rows[owner]
                if _is_near(row, tag["position"]) and weight > row["weight"]:
                    row["phase_set"], row["haplotype"], row["weight"] = tag["phase_set"], tag["haplotype"], weight
                    if before >= 0 and (rows[before]["key"] ^ row["key"]) & SIDE:
                        row["twin"], rows[before]["twin"] = before, owner
                    before = owner
                owner = wide(row["namesake"])
            slot = slot + 1 & len(table) - 1


@shared
def _add_mark(fragments: Fragments, row: np.void, mark: int) -> None:
    """Insert a mark among a fragment's, keeping them in order."""
    at = row["first"] + row["count"]
    while at > row["first"] and fragments.marks[at - 1] > mark:
        fragments.marks[at], at = fragments.marks[at - 1], at - 1
    fragments.marks[at] = mark
    row["count"] += 1


@kernel
def _mark_epireads(batch: _Batch, fragments: Fragments, polarity: bool) -> None:
    """Copy each epiread's name to its fragment, and turn its usable states into the fragment's marks."""
    data = batch.epireads.data
    for index in range(len(batch.owners)):
        if batch.owners[index] < 0:
            continue
        epiread, row = batch.epireads.rows[index], fragments.rows[batch.owners[index]]
        name, states = wide(epiread["first"]), wide(epiread["first"]) + epiread["name_size"]
        for i in range(epiread["name_size"]):
            fragments.names[row["name"] + i] = data[name + i]
        for i in range(_state_count(batch, epiread)):
            number, state = epiread["first_cpg"] + i, data[states + i]
            cpg, use = batch.cpgs[number], batch.cpgs[number]["uses"][row["strand"]]
            if state == UNSEEN or use == UNUSED:
                continue
            if use != BLURRED or _has_cytosine(fragments.heterozygotes, row, cpg["position"] + row["strand"]):
                mark = pack(IS_METHYLATED, is_methylated(polarity, state == CONVERTED))
                _add_mark(fragments, row, mark | pack(CPG_ROW, batch.places[number]))


@shared
def _has_cytosine(heterozygotes: np.ndarray, row: np.void, position: int) -> bool:
    """Return whether the fragment's other alleles put it on the haplotype that has the cytosine at a position.

    If they do not, even an unconverted base is left out, or the CpG would seem less converted than it is.
    """
    at = count_below(heterozygotes["position"], position) if row["haplotype"] else len(heterozygotes)
    if at == len(heterozygotes) or heterozygotes[at]["position"] != position:
        return False
    site = heterozygotes[at]
    base = site["bases"][row["haplotype"] - 1 ^ wide(site["is_flipped"])]
    return bool(site["phase_set"] == row["phase_set"] and base == unconverted_base(row["strand"]))


@kernel
def _finish_marks(fragments: Fragments, sightings: np.ndarray, owners: np.ndarray, polarity: bool) -> None:
    """Add a mark for each sighting. A sighting among a read's clipped bases widens its fragment."""
    for index in range(len(sightings)):
        if owners[index] >= 0:
            seen, row = sightings[index], fragments.rows[owners[index]]
            mark = pack(CPG_ROW, count_below(fragments.cpgs["position"], seen["position"])) | pack(IN_SEGMENT, 1)
            mark |= pack(IN_READ2, seen["is_read2"]) | pack(OFFSET, seen["offset"])
            _add_mark(fragments, row, mark | pack(IS_METHYLATED, is_methylated(polarity, seen["is_converted"])))
            row["start"], row["end"] = min(row["start"], seen["position"]), max(row["end"], seen["position"] + 1)
