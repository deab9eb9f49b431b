"""Give each aligned read its read group, its UMI and the key by which its duplicates are found.

An OT and an OB fragment with the same ends are two strands, each with its own methylation. samtools markdup takes them
for duplicates unless their barcodes differ, so the key is the direction of read 1, followed by any UMI.
"""

import string
from typing import NamedTuple

import numpy as np

from tapwood.align.fastq_text import RX, starts_with
from tapwood.align.settings import APPENDED, IN_NAME, IN_TAG, Umi
from tapwood.output.text import COLON, NEWLINE, TAB, ZERO, literal, put_byte, put_text
from tapwood.reads.records import (
    MATE_REVERSE,
    MATE_UNMAPPED,
    PAIRED,
    READ2,
    REVERSE,
    SECONDARY,
    SUPPLEMENTARY,
    UNMAPPED,
)
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared, wide

KEY_TAG = "dk"
"""The SAM tag that holds the key, which samtools markdup reads as a barcode."""
COUNTS = READS, PAIRED_READS, MAPPED = range(3)
"""The indexes into `Tagger.counts`, which counts all primary records, the paired ones and the mapped ones."""

_KEY = literal(f"{KEY_TAG}:Z:")
_GROUP = literal("RG:Z:")
_FORWARD = ord("F")
"""The key's first letter if read 1 lies on the forward strand."""
_BACKWARD = ord("R")
"""The key's first letter if read 1 lies on the reverse strand."""
_HYPHEN = ord("-")
_HASH = ord("#")
_IS_BASE = np.isin(np.arange(256), list(b"ACGTN"))
_IS_JOINER = np.isin(np.arange(256), list(string.punctuation.encode()))
"""For each byte, whether it may separate a UMI from the rest of a name, or the parts of a UMI."""
_REVERSED = ord("r")
"""The letter that BCL Convert puts before a UMI that it reversed."""
_SHORTEST_UMI = 2
"""The fewest bases at the end of a name that are taken for a UMI."""
_COLUMNS = 11
"""The number of mandatory fields in a SAM record."""
_ADDED_BYTES = 20
"""The room for a record's new tags, in bytes, besides the read group's name and the UMI."""
_NOT_SAM = -1
"""What `_tag` returns in place of a size if a line has too few fields."""
_NO_UMI = -2
"""What `_tag` returns in place of a size if a read lacks its UMI."""


class _Plan(NamedTuple):
    """A lane's read group and the place of its UMIs, in a form that a kernel can take."""

    group: np.ndarray
    from_name: bool
    after_colon: bool
    """Whether a UMI in the name is known to follow its last colon."""
    from_tag: bool


class Tagger:
    """The tagging of one lane's SAM records, which it also counts. If `group` is empty, they keep their read groups."""

    def __init__(self, label: str, group: str, umi: Umi) -> None:
        self._label, self._place = label, umi.place
        self._plan = _Plan(literal(group), umi.place in (IN_NAME, APPENDED), umi.place == APPENDED, umi.place == IN_TAG)
        self.counts = np.zeros(len(COUNTS), np.int64)

    def tag(self, chunk: bytes) -> np.ndarray:
        """Return whole lines of SAM with their new tags, as a uint8 array, and add them to `counts`."""
        text = np.frombuffer(chunk, np.uint8)
        starts = np.append(0, np.flatnonzero(text == NEWLINE) + 1)
        out = np.empty(3 * len(text) + len(starts) * (_ADDED_BYTES + len(self._plan.group)), np.uint8)
        size, stop = _tag(text, starts, self._plan, out, self.counts)
        if size >= 0:
            return out[:size]
        if size == _NOT_SAM:
            raise TapwoodError(f"{self._label}: the aligner wrote something other than SAM; correct alignment.aligner")
        name = chunk[starts[stop] : starts[stop + 1]].partition(b"\t")[0].decode(errors="replace")
        place = "RX tag" if self._place == IN_TAG else "UMI at the end of its name"
        raise TapwoodError(f"{self._label}: the read {name} has no {place}; correct the sheet's umi")


@kernel
def _tag(text: np.ndarray, starts: np.ndarray, plan: _Plan, out: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Write the tagged lines into `out`. Return the bytes written and 0, or a fault's code and its line's index."""
    at = 0
    for number in range(len(starts) - 1):
        line = text[starts[number] : starts[number + 1] - 1]
        name_end = end = _field_end(line, 0)
        flag = 0
        for digit in line[name_end + 1 : _field_end(line, name_end + 1)]:
            flag = 10 * flag + wide(digit) - ZERO
        for _ in range(_COLUMNS - 1):
            if end == len(line):
                return _NOT_SAM, number
            end = _field_end(line, end + 1)
        at, umi = put_text(out, at, line[:end]), line[:0]
        if plan.from_name:
            umi = line[_umi_start(line[:name_end], plan.after_colon) : name_end]
        while end < len(line):
            tag = line[end : _field_end(line, end + 1)]
            is_umi, is_group = starts_with(tag, 1, RX), starts_with(tag, 1, _GROUP)
            if is_umi and plan.from_tag:
                umi = tag[1 + len(RX) :]
            elif not ((is_umi and plan.from_name) or (is_group and len(plan.group)) or starts_with(tag, 1, _KEY)):
                at = put_text(out, at, tag)
            end += len(tag)
        if (plan.from_name or plan.from_tag) and not len(umi):
            return _NO_UMI, number
        at = _put_tag(out, _put_tag(out, at, _GROUP, plan.group), RX, umi[: len(umi) * plan.from_tag])
        if plan.from_name:
            begin = put_text(out, put_byte(out, at, TAB), RX)
            at = _put_umi(out, begin, umi)
            umi = out[begin:at]
        at = put_byte(out, put_text(out, put_byte(out, at, TAB), _KEY), _BACKWARD if _runs_back(flag) else _FORWARD)
        at = put_byte(out, put_text(out, at, umi), NEWLINE)
        if not flag & (SECONDARY | SUPPLEMENTARY):
            counts[READS] += 1
            counts[PAIRED_READS] += flag & PAIRED != 0
            counts[MAPPED] += flag & UNMAPPED == 0
    return at, 0


@shared
def _field_end(line: np.ndarray, at: int) -> int:
    while at < len(line) and line[at] != TAB:
        at += 1
    return min(at, len(line))


@shared
def _umi_start(name: np.ndarray, after_colon: bool) -> int:
    """Return the offset at which the UMI that ends a name begins, or the name's length if it has none.

    The UMI is one or more words of bases, joined by any punctuation: `r1:ACGT_TGCA`, `r1_ACGT+rTGCA` and
    `r1:8,8:ACGT,TGCA` each end in a UMI of two parts. Bases after a `#` are the sample's index, in the names of older
    Illumina software.
    """
    start, bases = len(name), 0
    for at in range(len(name) - 1, -1, -1):
        letter = name[at]
        if letter == _HASH or not (_IS_BASE[letter] or _IS_JOINER[letter] or letter == _REVERSED):
            break
        bases += _IS_BASE[letter]
        if _IS_JOINER[letter] and bases >= _SHORTEST_UMI:
            start = at + 1
        if after_colon and letter == COLON:
            break
    return start


@shared
def _put_tag(out: np.ndarray, at: int, key: np.ndarray, value: np.ndarray) -> int:
    """Write a tab and a tag, unless its value is empty. Return the offset after it."""
    return put_text(out, put_text(out, put_byte(out, at, TAB), key), value) if len(value) else at


@shared
def _put_umi(out: np.ndarray, at: int, umi: np.ndarray) -> int:
    """Write a UMI from a name as the SAM specification recommends: only bases, with - between the parts."""
    begin, is_new_part = at, False
    for letter in umi:
        if _IS_BASE[letter]:
            at = put_byte(out, put_byte(out, at, _HYPHEN) if is_new_part and at > begin else at, letter)
        is_new_part = bool(_IS_JOINER[letter]) or (is_new_part and letter == _REVERSED)
    return at


@shared
def _runs_back(flag: int) -> bool:
    """Return whether the fragment's read 1 lies on the reverse strand, or would if it were mapped."""
    if not flag & READ2:
        return flag & REVERSE != 0
    return flag & REVERSE == 0 if flag & MATE_UNMAPPED else flag & MATE_REVERSE != 0
