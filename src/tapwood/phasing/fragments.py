"""Put fragments together from their epireads, each with its CpGs' states and its haplotype."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT, unconverted_base
from tapwood.chemistry.readout import is_methylated
from tapwood.evidence.epireads import CONVERTED, HAS_BOTH, IS_OB, REACH, UNSEEN, Epireads
from tapwood.evidence.layout import Field, pack, unpack
from tapwood.genome.window import HALO, Window
from tapwood.phasing.fragment_cpgs import BLURRED, CPG, UNUSED
from tapwood.phasing.heterozygotes import HETEROZYGOTE
from tapwood.phasing.neighbours import Neighbourhood
from tapwood.runtime.arrays import chosen, joined
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared, wide
from tapwood.runtime.search import count_below

FRAGMENT = np.dtype(
    [
        ("key", "i8"),
        ("first", "i8"),  # where its marks start
        ("name", "i8"),  # and its name
        ("count", "i4"),  # of its marks
        ("start", "i4"),  # of the reads that were used
        ("end", "i4"),
        ("insert", "i4"),
        ("namesake", "i4"),  # the row before it that has its key, or -1
        ("phase_set", "i4"),  # or 0
        ("weight", "i2"),  # of its tag
        ("haplotype", "u1"),  # 1, 2, or 0 for none
        ("strand", "u1"),
        ("reads", "u1"),  # as in an epiread's flags
        ("mapq", "u1"),
        ("name_size", "u1"),
    ],
    align=True,
)

# A mark is one fragment's state at one CpG, in 63 bits. It sorts by its CpG.
IS_METHYLATED = Field(0, 1)
IN_SEGMENT, IN_READ2, OFFSET = Field(1, 1), Field(2, 1), Field(3, (1 << 24) - 1)  # beside an indel, which base it is
CPG_ROW = Field(27, (1 << 32) - 1)

MOST_NAMESAKES = 16


class Fragments(NamedTuple):
    """A window's fragments, and those around it, in no exact order. Only those near the window are sure to be whole."""

    rows: np.ndarray
    marks: np.ndarray
    """Each fragment's are in order."""
    names: np.ndarray
    cpgs: np.ndarray
    """The `CPG` rows that marks point to, in order."""
    heterozygotes: np.ndarray
    table: np.ndarray
    """A hash table of the last row that has each key."""
    start: int
    end: int
    """The window owns the fragments that start in this range. With those of the others, it tiles the contig."""


class _Batch(NamedTuple):
    """Epireads, with their window's CpGs and the place of each among all."""

    epireads: Epireads
    cpgs: np.ndarray
    places: np.ndarray
    after: int
    owners: np.ndarray
    """The fragment of each epiread, or -1."""


def join_fragments(around: Neighbourhood, polarity: bool) -> Fragments:
    """Return the fragments in and around a window. `polarity` is the library's chemistry's."""
    cpgs = joined([chosen(part.cpgs.rows, part.cpgs.rows["is_listed"]) for part in around.parts])
    cpgs = cpgs.take(np.unique(cpgs["position"], return_index=True)[1])
    positions, batches = np.ascontiguousarray(cpgs["position"]), []
    for part in around.parts:
        traced = part.cpgs.rows[: part.cpgs.traced]
        places = np.searchsorted(positions, traced["position"])
        for epireads in part.epireads:
            rows = epireads.rows[slice(*_between(epireads.rows["start"], around.start - epireads.longest, around.end))]
            batches.append(
                _Batch(epireads._replace(rows=rows), traced, places, part.after, np.empty(len(rows), np.int32))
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
    rows, marks, names, cpgs, sites = (np.empty(0, kind) for kind in (FRAGMENT, np.int64, np.uint8, CPG, HETEROZYGOTE))
    return Fragments(rows, marks, names, cpgs, sites, np.full(1, -1, np.int32), 0, 0)


def _too_many_namesakes(window: Window) -> TapwoodError:
    return TapwoodError(
        f"{window.contig}:{window.start + 1}-{window.end}: over {MOST_NAMESAKES} fragments share a name, so their "
        "mates cannot be found; give each fragment a name of its own"
    )


@shared
def marks_of(row: np.void) -> slice:
    return slice(row["first"], row["first"] + row["count"])


@shared
def position_of(fragments: Fragments, mark: int) -> int:
    """That of its CpG's C."""
    return wide(fragments.cpgs[unpack(mark, CPG_ROW)]["position"])


@shared
def last_with_key(rows: np.ndarray, table: np.ndarray, key: int) -> int:
    """A row, from which `namesake` leads to the others; or -1."""
    return wide(table[_slot(rows, table, key)])


@shared
def _slot(rows: np.ndarray, table: np.ndarray, key: int) -> int:
    slot = key >> 20 & len(table) - 1
    while table[slot] >= 0 and rows[table[slot]]["key"] != key:
        slot = slot + 1 & len(table) - 1
    return slot


@shared
def _is_near(row: np.void, position: int) -> bool:
    """Realignment also uses a read's clipped bases."""
    return bool(row["start"] - HALO <= position < row["end"] + HALO)


@kernel
def _between(positions: np.ndarray, start: int, end: int) -> tuple[int, int]:
    return count_below(positions, start), count_below(positions, end)


@shared
def _belongs_to(epiread: np.void, after: int, row: np.void) -> bool:
    """It is a span that the window before has traced too, or it is the fragment's other read."""
    if epiread["flags"] & row["reads"]:
        return bool(epiread["start"] < after and epiread["start"] < row["end"] and row["start"] < epiread["end"])
    return bool(max(epiread["end"], row["end"]) - min(epiread["start"], row["start"]) <= REACH)


@shared
def _state_count(batch: _Batch, epiread: np.void) -> int:
    end = wide(epiread["first_cpg"])
    while end < len(batch.cpgs) and batch.cpgs[end]["position"] + 1 < epiread["end"]:
        end += 1
    return end - epiread["first_cpg"]


@kernel
def _pair(batch: _Batch, rows: np.ndarray, count: int, table: np.ndarray) -> int:
    """Add the epireads to the first `count` fragments, or after them. Returns their new number, or -1 for a refusal."""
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
        row["reads"] |= epiread["flags"] & HAS_BOTH
        row["name_size"] = max(row["name_size"], epiread["name_size"])
        row["count"] += _state_count(batch, epiread)
    return count


@shared
def _begin(row: np.void, epiread: np.void, namesake: int) -> None:
    row["key"], row["namesake"], row["strand"] = epiread["key"], namesake, OB if epiread["flags"] & IS_OB else OT
    row["start"], row["end"], row["mapq"] = epiread["start"], epiread["end"], epiread["mapq"]
    row["count"] = row["insert"] = row["phase_set"] = row["weight"] = row["haplotype"] = row["reads"] = 0
    row["name_size"] = 0


@kernel
def _make_room(rows: np.ndarray, table: np.ndarray, sightings: np.ndarray, owners: np.ndarray) -> tuple[int, int]:
    """Find each sighting's fragment, and say where marks and names go. Returns the room that both need."""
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
    """A read that is longer than `REACH` may have several tags, and takes the first of the strongest."""
    for tag in tags:
        owner = last_with_key(fragments.rows, fragments.table, tag["key"])
        while owner >= 0:
            row, weight = fragments.rows[owner], min(tag["weight"], (1 << 15) - 1)
            if _is_near(row, tag["position"]) and weight > row["weight"]:
                row["phase_set"], row["haplotype"], row["weight"] = tag["phase_set"], tag["haplotype"], weight
            owner = wide(row["namesake"])


@shared
def _add_mark(fragments: Fragments, row: np.void, mark: int) -> None:
    at = row["first"] + row["count"]
    while at > row["first"] and fragments.marks[at - 1] > mark:
        fragments.marks[at], at = fragments.marks[at - 1], at - 1
    fragments.marks[at] = mark
    row["count"] += 1


@kernel
def _mark_epireads(batch: _Batch, fragments: Fragments, polarity: bool) -> None:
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
    """Whether the fragment's other alleles put it on the haplotype that has the cytosine at a position.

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
    """Add the sightings. One among a read's clipped bases widens its fragment."""
    for index in range(len(sightings)):
        if owners[index] >= 0:
            seen, row = sightings[index], fragments.rows[owners[index]]
            mark = pack(CPG_ROW, count_below(fragments.cpgs["position"], seen["position"])) | pack(IN_SEGMENT, 1)
            mark |= pack(IN_READ2, seen["is_read2"]) | pack(OFFSET, seen["offset"])
            _add_mark(fragments, row, mark | pack(IS_METHYLATED, is_methylated(polarity, seen["is_converted"])))
            row["start"], row["end"] = min(row["start"], seen["position"]), max(row["end"], seen["position"] + 1)
