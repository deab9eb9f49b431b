"""Hold reads and assembled haplotypes as sets of bases, and place a read on a haplotype without gaps.

A byte has a bit for each base that may lie at its place. So a T that may be a converted C matches both, and a
haplotype's base stays open until a fragment of the other strand settles it. A probe has one bit for each of `PROBE`
bases, which is set for a pyrimidine. Conversion changes no probe, so probes find a read's place whatever its
methylation.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from tapwood.chemistry.contexts import onward
from tapwood.chemistry.conversion import converted_base, unconverted_base
from tapwood.genome.bases import A, C, G, T
from tapwood.reads.clips import Fitting, faces
from tapwood.reads.records import REVERSE, base_code
from tapwood.reads.restore import Ends
from tapwood.runtime.jit import shared, unsigned, wide

ANY_BASE = 15
"""The set of all four bases, and the mask of a byte's set."""
IS_GOOD = 16
"""The flag of a read's base whose quality is at least `GOOD_QUALITY`."""
GOOD_QUALITY = 15
"""In phreds, the least quality of a base that votes, or that counts as a mismatch."""
PROBE = 16
"""The bases in a probe."""
ROOM = 768
"""The most bases in an assembled haplotype."""
INSERTED = -32767
"""The place of a haplotype's base that the reference lacks."""
UNPLACED = -32768
"""The place of a base beyond the part that aligns to the reference."""
MISMATCH_COST = 5
"""What a mismatch takes from a score that counts one for each base, as in BWA-MEM."""
_BUCKETS = 512
"""The size of a haplotype's hash table of probes."""

ASSEMBLED = np.dtype(
    [
        ("first", "i4"),  # its bases are those from `first` up to `end`; an unused row has none
        ("end", "i4"),
        ("origin", "i4"),  # where index 0 would lie on the reference, by the alignment of the read that it grew from
        ("bases", "u1", (ROOM,)),
        ("depths", "u1", (ROOM,)),  # how many reads voted for each base
        ("probes", "u2", (ROOM,)),  # the probe that starts at each base
        ("lasts", "i2", (_BUCKETS,)),  # by a probe's hash, the last base at which such a probe starts, or -1
        ("earlier", "i2", (ROOM,)),  # for each base, the one before it whose probe has the same hash, or -1
        ("places", "i2", (ROOM,)),  # each base's position less `origin`, or INSERTED, or UNPLACED
    ],
    align=True,
)
"""One assembled haplotype."""

_PROBES = 6
"""The number of probes that are spread along a read."""
_MOST_OCCURRENCES = 24
"""A probe that a haplotype has more often than this lies in a repeat, and places no read."""
_LEAST_OVERLAP = 24
"""The fewest bases by which a read must overlap a haplotype."""
_BASES_A_MISMATCH = 38
"""A read that fits a haplotype has at most one mismatch in this many bases."""
_ONE_BASE = sum(1 << (1 << base) for base in range(4))
"""A bit for each of BAM's codes that stands for just one base."""
_u8, _i16, _u16 = (cast(Any, kind) for kind in (np.uint8, np.int16, np.uint16))


class ReadBases(NamedTuple):
    """What `base_set` needs of a read's row, which a loop that writes bytes would otherwise load again and again."""

    data: np.ndarray
    first: int
    length: int
    strand: int
    converts_outside_cpgs: bool


class Placement(NamedTuple):
    """Where a read's first base lies on a haplotype, and how well it fits there. An overlap of 0 means nowhere."""

    at: int
    overlap: int
    mismatches: int
    is_unique: bool
    """Whether every other place has more mismatches. In a repeat, many may not."""


@shared
def usable_range(rows: np.ndarray, row: np.void, ends: Ends) -> tuple[int, int]:
    """Return the first and the end of a read's bases that come from its molecule.

    Left out are the clips that the library has on purpose, and the adapter past the mate's 5' end.
    """
    is_reverse, mate = row["flag"] & REVERSE != 0, rows[max(row["mate"], 0)]
    left = wide(row["left_clip"]) * (ends.three_prime if is_reverse else ends.five_prime)
    right = wide(row["right_clip"]) * (ends.five_prime if is_reverse else ends.three_prime)
    if row["mate"] >= 0 and faces(row, mate):
        if is_reverse:
            left = min(left, max(row["start"] - mate["start"] + mate["left_clip"] * ends.five_prime, 0))
        else:
            right = min(right, max(mate["end"] + mate["right_clip"] * ends.five_prime - row["end"], 0))
    return row["left_clip"] - left, row["length"] - row["right_clip"] + right


@shared
def bases_of(fitting: Fitting, row: np.void) -> ReadBases:
    length, first = wide(row["length"]), wide(row["record"] + row["seq"])
    return ReadBases(fitting.data, first, length, wide(row["strand"]), fitting.converts_outside_cpgs)


@shared
def base_set(read: ReadBases, offset: int) -> int:
    """Return the byte of a read's base. Nothing branches on the bases, which no CPU could predict.

    A converted base may stand for the cytosine too. That needs a CpG in the read, or the read's end, unless the library
    converts outside CpGs. BAM's code for a base is already its bit.
    """
    data, first, length, strand, has_context = read
    code, after = base_code(data, first, offset), offset + onward(strand)
    has_context |= base_code(data, first, min(max(after, 0), length - 1)) == 1 << unconverted_base(1 - strand)
    has_context |= (after < 0) | (after == length)
    byte = code | wide(has_context & (code == 1 << converted_base(strand))) << unconverted_base(strand)
    byte |= IS_GOOD * (data[unsigned(first + (length + 1 >> 1) + offset)] >= GOOD_QUALITY)
    return byte if _ONE_BASE >> code & 1 else ANY_BASE


@shared
def plainest(bases: int) -> int:
    """Return one base of a set. Where conversion leaves two open, it is the one that was read."""
    return T if bases >> T & 1 else A if bases >> A & 1 else C if bases >> C & 1 else G


@shared
def probe_at(bases: np.ndarray, at: int) -> int:
    """Return the probe of the bytes from `at` on."""
    probe = _u16(0)
    for i in range(PROBE):
        probe = _u16(probe | _u16(_u16(_u8(bases[unsigned(at + i)] & _u8(1 << C | 1 << T)) != _u8(0)) << _u16(i)))
    return wide(probe)


@shared
def _bucket(probe: int) -> int:
    return unsigned((probe * 40_503 >> 7) % _BUCKETS)


@shared
def index_probes(haplotype: np.void) -> None:
    """Fill a haplotype's hash table from its probes."""
    for bucket in range(_BUCKETS):
        haplotype["lasts"][bucket] = -1
    for at in range(haplotype["first"], haplotype["end"] - PROBE + 1):
        bucket = _bucket(wide(haplotype["probes"][unsigned(at)]))
        haplotype["earlier"][unsigned(at)], haplotype["lasts"][bucket] = haplotype["lasts"][bucket], at


@shared
def _occurrence(haplotype: np.void, probe: int, at: int) -> int:
    """Return the first base with a probe on the chain of the hash table that starts at `at`, or -1."""
    while at >= 0 and haplotype["probes"][unsigned(at)] != probe:
        at = wide(haplotype["earlier"][unsigned(at)])
    return at


@shared
def score_of(placement: Placement) -> int:
    return placement.overlap - MISMATCH_COST * placement.mismatches


@shared
def place_read(read: np.ndarray, haplotype: np.void) -> Placement:
    """Return the best of the places at which a read fits a haplotype, which it may overhang.

    The search ends at a probe that occurs just once, if the whole read fits best there.
    """
    best, fewest_elsewhere = Placement(wide(0), wide(0), wide(0), False), wide(ROOM)
    first, end = wide(haplotype["first"]), wide(haplotype["end"])
    for number in range(_PROBES if min(len(read), end - first) >= _LEAST_OVERLAP else 0):
        offset = number * (len(read) - PROBE) // (_PROBES - 1)
        probe, count = probe_at(read, offset), 0
        there = last = _occurrence(haplotype, probe, wide(haplotype["lasts"][_bucket(probe)]))
        while there >= 0 and count <= _MOST_OCCURRENCES:
            there, count = _occurrence(haplotype, probe, wide(haplotype["earlier"][there])), count + 1
        there = last
        for _ in range(count * (count <= _MOST_OCCURRENCES)):
            at, there = there - offset, _occurrence(haplotype, probe, wide(haplotype["earlier"][there]))
            if best.overlap and at == best.at:
                continue
            start, stop = max(first - at, 0), min(end - at, len(read))
            found = Placement(at, stop - start, _mismatches(read, haplotype["bases"], at, start, stop), True)
            if found.overlap >= _LEAST_OVERLAP and found.mismatches * _BASES_A_MISMATCH <= found.overlap:
                if score_of(found) > score_of(best):
                    best, found = found, best
                fewest_elsewhere = min(fewest_elsewhere, found.mismatches) if found.overlap else fewest_elsewhere
        if count == 1 and best.overlap == len(read) and best.at == last - offset:
            break
    return Placement(best.at, best.overlap, best.mismatches, best.mismatches < fewest_elsewhere)


@shared
def _mismatches(read: np.ndarray, bases: np.ndarray, at: int, start: int, stop: int) -> int:
    count = _i16(0)
    for i in range(stop - start):
        byte = read[unsigned(start + i)]
        count = _i16(count + ((byte >= _u8(IS_GOOD)) & (_u8(byte & bases[unsigned(at + start + i)]) == _u8(0))))
    return wide(count)
