"""Format wgbstools' PAT: each pattern of states along the reference's CpGs, with how many fragments have it."""

from typing import NamedTuple

import numpy as np

from tapwood.evidence.layout import unpack
from tapwood.genome.window import Window
from tapwood.hts.tabix import Columns
from tapwood.output.text import TAB, Lines, end_line, format_lines, put_byte, put_number, put_text
from tapwood.phasing.fragments import CPG_ROW, IS_METHYLATED, Fragments, marks_of, position_of
from tapwood.runtime.jit import kernel, shared, wide

PAT_COLUMNS = Columns(preset=0, contig=1, start=2, end=2, tile_bits=12)
"""A PAT is indexed by the number of each line's first CpG, and not by position."""

_USUAL_LINE = 20
"""A line usually takes about this many bytes, without the contig's name."""
_LETTERS = np.frombuffer(b"\0.CT", np.uint8)
_END, _UNKNOWN, _METHYLATED, _UNMETHYLATED = range(4)
"""These are a pattern's symbols, of two bits each. They index `_LETTERS`, and sort as those do."""


class _Patterns(NamedTuple):
    """Pattern i is `symbols[starts[i]:starts[i + 1]]`, and starts at the CpG that has the number `firsts[i]`."""

    firsts: np.ndarray
    starts: np.ndarray
    symbols: np.ndarray
    keys: np.ndarray
    """A pattern's sort key packs its first CpG's row, and then as many of its symbols as fit."""


def format_pat(window: Window, fragments: Fragments, numbers: np.ndarray) -> Lines:
    """Return a line for each distinct pattern that starts in a window.

    `numbers` gives the number in the CpG index of each of `fragments.cpgs`. De-novo CpGs count as 0, and are left out.
    """
    numbers, most = np.where(fragments.cpgs["is_new"], 0, numbers), len(fragments.rows)
    firsts, keys, starts = np.empty(most, np.int64), np.empty(most, np.int64), np.zeros(most + 1, np.int64)
    patterns = _Patterns(firsts, starts, np.empty(2 * len(fragments.marks), np.uint8), keys)
    bounds, in_key = (window.start, window.end), (63 - len(numbers).bit_length()) // 2
    count = _spell(fragments, numbers, bounds, in_key, patterns)
    if starts[count] > len(patterns.symbols):
        patterns = patterns._replace(symbols=np.empty(starts[count], np.uint8))
        _spell(fragments, numbers, bounds, in_key, patterns)
    order = np.argsort(keys[:count])
    _break_ties(patterns, order, in_key)
    return format_lines(_format, window.contig, count, _USUAL_LINE, patterns, order)


@kernel
def _spell(fragments: Fragments, numbers: np.ndarray, bounds: tuple[int, int], in_key: int, out: _Patterns) -> int:
    """Write the pattern of each fragment whose first numbered CpG lies within `bounds`, and return their number.

    A key holds `in_key` symbols. If `out.symbols` is too short, `out.starts` still says how much room is needed.
    """
    count = 0
    for row in fragments.rows:
        at, last, key = out.starts[count], 0, 0
        for mark in fragments.marks[marks_of(row)]:
            number = numbers[unpack(mark, CPG_ROW)]
            if number <= last:
                continue
            if not last:
                if not bounds[0] <= position_of(fragments, mark) < bounds[1]:
                    break
                out.firsts[count], last, key = number, number - 1, unpack(mark, CPG_ROW)
            for skipped in range(number - last - 1, -1, -1):
                symbol = _UNKNOWN if skipped else _METHYLATED if unpack(mark, IS_METHYLATED) else _UNMETHYLATED
                key = key << 2 | symbol if at - out.starts[count] < in_key else key
                at = put_byte(out.symbols, at, symbol)
            last = number
        if last:
            out.keys[count], out.starts[count + 1] = key << 2 * max(in_key - (at - out.starts[count]), 0), at
            count += 1
    return count


@shared
def _place(patterns: _Patterns, index: int) -> slice:
    return slice(patterns.starts[index], patterns.starts[index + 1])


@shared
def _compare(patterns: _Patterns, first: int, second: int) -> int:
    """Return a number that is negative if the first pattern sorts first, 0 if they are equal, or else positive."""
    if patterns.keys[first] != patterns.keys[second]:
        return int(patterns.keys[first] - patterns.keys[second])
    one, other = patterns.symbols[_place(patterns, first)], patterns.symbols[_place(patterns, second)]
    for i in range(min(len(one), len(other))):
        if one[i] != other[i]:
            return wide(one[i]) - wide(other[i])
    return len(one) - len(other)


@kernel
def _break_ties(patterns: _Patterns, order: np.ndarray, in_key: int) -> None:
    """Finish sorting `order` by Shellsort, within each group of patterns that are too long for their equal keys."""
    first = 0
    for end in range(1, len(order) + 1):
        if end < len(order) and patterns.keys[order[end]] == patterns.keys[order[first]]:
            continue
        gap = end - first if len(patterns.symbols[_place(patterns, order[first])]) >= in_key else 1
        while gap > 1:
            gap = (gap + 1) // 3 if gap > 2 else 1
            for place in range(first + gap, end):
                moved, at = order[place], place
                while at - gap >= first and _compare(patterns, order[at - gap], moved) > 0:
                    order[at], at = order[at - gap], at - gap
                order[at] = moved
        first = end


@kernel
def _format(lines: Lines, contig: np.ndarray, patterns: _Patterns, order: np.ndarray) -> int:
    out, count, first = lines.text, 0, 0
    for end in range(1, len(order) + 1):
        if end < len(order) and _compare(patterns, order[first], order[end]) == 0:
            continue
        number = patterns.firsts[order[first]]
        at = put_byte(out, put_number(out, put_text(out, lines.starts[count], contig), TAB, number), TAB)
        for symbol in patterns.symbols[_place(patterns, order[first])]:
            at = put_byte(out, at, _LETTERS[wide(symbol)])
        end_line(lines, count, put_number(out, at, TAB, end - first), number - 1, number)
        count, first = count + 1, end
    return count
