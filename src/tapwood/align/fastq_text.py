"""Give mates one name, and move a UMI to the end of that name, which every aligner keeps."""

from typing import NamedTuple

import numpy as np

from tapwood.align.settings import IN_TAG, Umi
from tapwood.output.text import COLON, NEWLINE, SLASH, literal, put_byte, put_text
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import kernel, shared

RX = literal("RX:Z:")
_TITLE, _BASES, _QUALITIES, _LINES = 0, 1, 3, 4
_SPACE, _ONE, _UMI_BASE, _JOIN = b" 1M-"
_NO_TITLE = literal("\n+\n")


class _Plan(NamedTuple):
    prefixes: np.ndarray
    """`Umi.prefixes`, a row for each mate."""
    lengths: np.ndarray
    from_tag: bool


def rename_reads(chunk: memoryview, mates: int, umi: Umi, label: str) -> np.ndarray:
    """Of whole fragments, as cutadapt writes them: four lines a read, each read longer than its prefix."""
    text, prefixes = np.frombuffer(chunk, np.uint8), umi.prefixes[:mates]
    lengths = np.array([len(prefix) for prefix in prefixes])
    plan = _Plan(np.stack([literal(prefix.ljust(lengths.max())) for prefix in prefixes]), lengths, umi.place == IN_TAG)
    starts, out = np.append(0, np.flatnonzero(text == NEWLINE) + 1), np.empty(3 * len(text), np.uint8)
    starts = starts[: len(starts) - (len(starts) - 1) % (_LINES * mates)]  # if cutadapt failed, it may have left more
    size, stop = _rename(text, starts, plan, out)
    if stop < len(starts) - 1:
        name = text[starts[stop] + 1 : starts[stop + 1]].tobytes().decode(errors="replace").strip()
        raise TapwoodError(f"{label}: the read {name} has no RX:Z: after its name; correct the sheet's umi")
    return out[:size]


@shared
def starts_with(text: np.ndarray, at: int, word: np.ndarray) -> bool:
    same = 0
    while same < len(word) and at + same < len(text) and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@kernel
def _rename(text: np.ndarray, starts: np.ndarray, plan: _Plan, out: np.ndarray) -> tuple[int, int]:
    """Returns the bytes written, and the line that it stopped at."""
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
    """`:ACG-TTA`, from the mates' first bases."""
    begin = at
    for mate in range(len(plan.lengths)):
        before = at
        for place in range(plan.lengths[mate]):
            if plan.prefixes[mate, place] == _UMI_BASE:
                if at == before:
                    at = put_byte(out, at, COLON if at == begin else _JOIN)
                at = put_byte(out, at, text[lines[_LINES * mate + _BASES] + place])
    return at
