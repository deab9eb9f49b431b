"""Tell each read's original strand, from its flags or its aligner's tags, by the rule of its read group."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.hts.bgzf import read_u16, read_u32
from tapwood.reads.records import FLAG, PAIRED, READ2, REVERSE, record_end, tag_end, tags_start
from tapwood.reads.settings import NON_DIRECTIONAL, ParseSettings
from tapwood.runtime.jit import shared, wide
from tapwood.runtime.search import count_below

# A read group's rule is `STANDARD`, or any of the bits after it.
STANDARD = 0
"""A forward read 1 or a reverse read 2 is of OT, and the others are of OB."""
REVERSED = 1
"""The flags mean the opposite strand."""
BY_TAG = 2
"""The aligner's tag gives the strand. Flags serve only for reads that have no tag."""
TAG_REVERSED = 4
"""The tag means the opposite strand."""
SURVEY = 8
"""This bit changes no strand, but has each read's group and tag noted."""
BY_BASES = 16
"""Where no tag gives the strand, the fragment's own conversions do. Flags serve only for fragments that show none."""
UNTAGGED, TAG_AGREES, TAG_DIFFERS, UNTOLD = range(4)
"""The values of a read's `tag`, which say how its tag compares with its flags when neither is reversed. A read is
`UNTOLD` until `own_strands` has told its strand from its bases."""
RULES = {"standard": STANDARD, "reversed": REVERSED, NON_DIRECTIONAL: BY_BASES}
"""The rule of each strand convention that a user may ask for."""
MOST_GROUPS = 1 << 16
"""The most read groups in a sample. A read's row has 16 bits for its group."""

_RG, _XG, _XR, _YD = (int.from_bytes(name, "little") for name in (b"RG", b"XG", b"XR", b"YD"))
"""The names of four tags, as the integers that their two bytes read as."""
_AS_TOP, _AS_BOTTOM = (int.from_bytes(value, "little") for value in (b"ZCT\0", b"ZGA\0"))
"""The type and value of an `XG` or `XR` tag that says `CT`, and of one that says `GA`, as integers."""
_NO_STRAND = -1
"""The strand of a read whose tags give none."""
_HASH_BASE = 257
"""The base of the polynomial hash of a read group's name."""
_HASH_PRIME = (1 << 53) - 111
"""The hash's modulus. It exceeds every hash, and so also ends each list of keys."""


class FileStrands(NamedTuple):
    """The strand rules of one file, and what else its records must be read by.

    Its read groups are numbered from `first_group` on, and the first is for reads that name no group of the header.
    """

    file: int
    first_group: int
    reads_tags: bool
    """Whether each record's tags must be read, to find its group or its strand."""
    keys: np.ndarray
    """The hashes of the named groups' names in rising order, if `reads_tags`, and then `_HASH_PRIME`."""
    rules: np.ndarray
    """The rule of each group of the file, the nameless one first."""
    has_bowtie_mapqs: bool
    """Whether its MAPQs are on the scale of Bowtie 2, as Bismark's are."""
    is_recovered: bool = False
    """Whether the reads are those that were recovered from the file's unplaced ones, which follow the same rules."""
    has_molecules: bool = False
    """Whether a read's `MOLECULE` tag gives its fragment's id."""


def file_strands(
    file: int, first_group: int, names: Sequence[str], rules: Sequence[int], has_bowtie_mapqs: bool = False
) -> FileStrands:
    """Build a file's `FileStrands`.

    `names` must be sorted by `group_key`, and `rules` has the nameless group's rule and then theirs.
    """
    reads_tags = len(set(rules)) > 1 or bool(rules[0] & (BY_TAG | SURVEY))
    keys = np.array([*(map(group_key, names) if reads_tags else ()), _HASH_PRIME])
    return FileStrands(file, first_group, reads_tags, keys, np.array(rules, np.uint8), has_bowtie_mapqs)


def rules_of(settings: ParseSettings) -> tuple[int, ...]:
    """Return a strand rule for each read group, or a single rule for all of them."""
    return settings.strand_rules or (RULES.get(settings.strand_convention, STANDARD),)


def group_key(name: str) -> int:
    """Return the hash of a read group's name, as compiled code computes it from an `RG` tag."""
    text = np.frombuffer(name.encode(), np.uint8)
    return int(_hash(text, 0, len(text)))


@shared
def is_read2(flag: int) -> bool:
    return flag & PAIRED != 0 and flag & READ2 != 0


@shared
def find_strand(data: np.ndarray, record: int, strands: FileStrands, row: np.void) -> None:
    """Set `strand`, `file`, `group` and `tag` in a read's row, from its record and its group's rule."""
    flag = read_u16(data, record + FLAG)
    by_flags = OB if (flag & REVERSE != 0) ^ is_read2(flag) else OT
    group, by_tag = _read_tags(data, record, flag, strands.keys) if strands.reads_tags else (0, _NO_STRAND)
    rule = wide(strands.rules[group])
    row["file"], row["group"] = strands.file, strands.first_group + group
    row["tag"] = UNTAGGED if by_tag == _NO_STRAND else TAG_AGREES if by_tag == by_flags else TAG_DIFFERS
    if rule & BY_TAG and by_tag != _NO_STRAND:
        row["strand"] = by_tag ^ (rule & TAG_REVERSED != 0)
    else:
        row["strand"] = by_flags ^ (rule & REVERSED != 0)
        row["tag"] = UNTOLD if rule & BY_BASES else row["tag"]


@shared
def _read_tags(data: np.ndarray, record: int, flag: int, keys: np.ndarray) -> tuple[int, int]:
    """Return a read's group within its file, and the strand that its tags give, or `_NO_STRAND`.

    As Bismark writes them, `XG` is the conversion along the reference, `CT` or `GA`, and `XR` that along the read as it
    was sequenced. `XG` counts where a read has both. bwa-meth and BISCUIT write `YD`, which is `f` for OT and `r` for
    OB.
    """
    group, by_genome, by_read = 0, _NO_STRAND, _NO_STRAND
    tag, end = tags_start(data, record), record_end(data, record)
    while tag + 4 <= end:
        name, after = read_u16(data, tag), tag_end(data, tag, end)
        if name == _RG and after <= end:
            key = _hash(data, tag + 3, after - 1)
            place = count_below(keys, key)
            group = place + 1 if keys[place] == key else 0
        elif name in (_XG, _XR) and tag + 6 <= end and read_u32(data, tag + 2) in (_AS_TOP, _AS_BOTTOM):
            strand = OT if read_u32(data, tag + 2) == _AS_TOP else OB
            by_genome = strand if name == _XG else by_genome
            by_read = strand ^ (flag & REVERSE != 0) if name == _XR else by_read
        elif name == _YD and data[tag + 2] in (ord("A"), ord("Z")) and data[tag + 3] in (ord("f"), ord("r")):
            by_genome = OT if data[tag + 3] == ord("f") else OB
        tag = after
    return group, by_read if by_genome == _NO_STRAND else by_genome


@shared
def _hash(data: np.ndarray, start: int, end: int) -> int:
    value = 0
    for at in range(start, end):
        value = (value * _HASH_BASE + wide(data[at])) % _HASH_PRIME
    return value
