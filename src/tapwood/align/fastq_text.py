"""Give mates one name, and move a UMI to the end of that name, which every aligner keeps."""

from typing import NamedTuple

import numpy as np

from tapwood.align.settings import IN_TAG, Umi
from tapwood.output.text import COLON, NEWLINE, SLASH, literal, put_byte, put_text
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared

RX = literal("RX:Z:")
"""The start of the SAM tag that holds a UMI."""
# These are the places of a read's lines in a FASTQ record.
_TITLE = 0
_BASES = 1
_QUALITIES = 3
_LINES = 4
"""The number of lines in a FASTQ record."""
_SPACE = ord(" ")
_ONE = ord("1")
_UMI_BASE = ord("M")
"""The letter that marks a base of the UMI in a read structure."""
_JOIN = ord("-")
"""The separator between the parts of a UMI."""
_NO_TITLE = literal("\n+\n")
"""The text between a read's bases and its qualities: a `+` line that does not repeat the title."""


class _Plan(NamedTuple):
    """Where a lane's UMIs are, in a form that a kernel can take."""

    prefixes: np.ndarray
    """The bytes of `Umi.prefixes`, in a row for each mate, padded with spaces."""
    lengths: np.ndarray
    """The length of each mate's prefix, which is cut from its bases and qualities."""
    from_tag: bool
    """Whether the UMI is in an `RX:Z:` comment on the title line."""


def rename_reads(chunk: memoryview, mates: int, umi: Umi, label: str) -> np.ndarray:
    """Return FASTQ text as a uint8 array, with mates named alike, any UMI appended to the name, and prefixes cut off.

    `chunk` holds whole fragments, as cutadapt writes them: four lines a read, and each read longer than its prefix.
    `label` names the lane in errors.
    """
    text, prefixes = np.frombuffer(chunk, np.uint8), umi.prefixes[:mates]
    lengths = np.array([len(prefix) for prefix in prefixes])
    plan = _Plan(np.stack([literal(prefix.ljust(lengths.max())) for prefix in prefixes]), lengths, umi.place == IN_TAG)
    starts, out = np.append(0, np.flatnonzero(text == NEWLINE) + 1), np.empty(3 * len(text), np.uint8)
    # Only whole fragments are kept: if cutadapt failed, it may have left a partial one at the end.
    starts = starts[: len(starts) - (len(starts) - 1) % (_LINES * mates)]
    size, stop = _rename(text, starts, plan, out)
    if stop < len(starts) - 1:
        name = text[starts[stop] + 1 : starts[stop + 1]].tobytes().decode(errors="replace").strip()
        raise TapwoodError(f"{label}: the read {name} has no RX:Z: after its name; correct the sheet's umi")
    return out[:size]


@shared
def starts_with(text: np.ndarray, at: int, word: np.ndarray) -> bool:
    """Return whether `word` occurs in `text` at offset `at`."""
    same = 0
    while same < len(word) and at + same < len(text) and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@kernel
def _rename(text: np.ndarray, starts: np.ndarray, plan: _Plan, out: np.ndarray) -> tuple[int, int]:
    """Write the renamed reads into `out`. `starts` holds the offset of each line of `text`, and then the end.

    Return the bytes written and the number of lines done, which falls short if a read lacks its RX comment.
    """
    at, mates = 0, len(plan.lengths)
    for first in range(0, len(starts) - 1, _LINES * mates):
        title, begin = text[starts[first + _TITLE] : starts[first + _BASES]], at
        end = _word_end(title, 0)
        at = put_text(out, at, title[: end - 2 * (title[end - 2] == SLASH and title[end - 1] == _ONE)])
        if plan.from_tag:
            while end < len(title) and not starts_with(title, end + 1, RX):
                end = _word_end(title, end + 1)
            if end == len(title):
                return at, first
            at = put_byte(out, at, COLON)
            for letter in title[end + 1 + len(RX) : _word_end(title, end + 1)]:
                at = put_byte(out, at, _JOIN if letter == COLON else letter)
        name = out[begin : _put_umi(out, at, text, starts[first:], plan)]
        at = begin
        for mate in range(mates):
            lines, cut = starts[first + _LINES * mate :], plan.lengths[mate]
            at = put_byte(out, put_text(out, at, name), NEWLINE)
            at = put_text(out, put_text(out, at, text[lines[_BASES] + cut : lines[_BASES + 1] - 1]), _NO_TITLE)
            at = put_text(out, at, text[lines[_QUALITIES] + cut : lines[_QUALITIES + 1]])
    return at, len(starts) - 1


@shared
def _word_end(title: np.ndarray, at: int) -> int:
    while at < len(title) and title[at] > _SPACE:
        at += 1
    return at


@shared
def _put_umi(out: np.ndarray, at: int, text: np.ndarray, lines: np.ndarray, plan: _Plan) -> int:
    """Append the UMI in the mates' first bases to a name, as in `:ACG-TTA`. Return the offset after it."""
    begin = at
    for mate in range(len(plan.lengths)):
        before = at
        for place in range(plan.lengths[mate]):
            if plan.prefixes[mate, place] == _UMI_BASE:
                if at == before:
                    at = put_byte(out, at, COLON if at == begin else _JOIN)
                at = put_byte(out, at, text[lines[_LINES * mate + _BASES] + place])
    return at
