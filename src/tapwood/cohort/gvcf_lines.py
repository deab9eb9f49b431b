"""Find the variant sites in a gVCF's text, and give a sample a line at each of a cohort's sites.

A site is a position and a kind, SNV or indel. The kind, `s` or `i`, is also the ID of the site's lines. A site's key,
which orders it among the others, is twice its 0-based position, plus 1 for an indel.
"""

import numpy as np

from tapwood.output.text import (
    COLON,
    COMMA,
    DOT,
    NEWLINE,
    SLASH,
    TAB,
    ZERO,
    Lines,
    end_line,
    format_lines,
    literal,
    put_byte,
    put_number,
    put_text,
)
from tapwood.runtime.jit import kernel, shared, wide

# These are the indexes of a VCF line's columns. `_END` is one past the last.
_POS = 1
_REF, _ALT, _QUAL, _FILTER, _INFO, _FORMAT, _SAMPLE, _END = range(3, 11)

_LINE = np.dtype([("start", "i8"), ("end", "i8"), ("key", "i8"), ("columns", "i8", (_END + 1,))])
"""One parsed line.

It covers the 0-based positions from `start` up to `end`, and `columns` has the offset in the text at which each column
begins. `key` is the site's key for a variant that passes, and otherwise `_BLOCK` or `_TANGLED`.
"""
_BLOCK = -1
"""The `key` of a reference block."""
_TANGLED = -2
"""The `key` of a variant that does not pass, which in a gVCF is an indel that is `Tangled` or `Unspanned`."""
_SYMBOLIC, _STAR, _BAR, _P = b"<*|P"
"""The bytes that begin a symbolic ALT, stand for a spanning deletion, part phased alleles, and begin PASS."""
_KINDS = literal("\ts\ti")
"""A tab and the ID of an SNV's line, then a tab and that of an indel's."""
_BLOCK_END = len("END=")
"""The bytes of a block's INFO before the number at which it ends."""
_AS_REFERENCE = literal("\t.\tPASS\t.\tGT:GQ:DP\t")
"""The columns from QUAL to FORMAT of a sample that has no line of its own at a site."""
_UNCOVERED = literal("./.:0:0")
"""The GT, GQ and DP of a sample whose genotype at a site is unknown."""
_GQ = 1
"""The index of GQ among a sample's colon-separated values."""
_TANGLED_DP = 1
"""The index of DP among them in a `Tangled` line."""
_BLOCK_DP = 2
"""The index of DP in a reference block."""
_VARIANT_DP = 3
"""The index of DP in the line of a variant that passes."""
_USUAL_SITE = 8
"""A first guess at the bytes of a site's REF and ALT, by which a buffer is sized."""
_USUAL_LINE = 70
"""A first guess at the bytes of a sample's line."""


class GvcfText:
    """The lines of one sample's gVCF that overlap a range of one contig, which begins at `start`."""

    def __init__(self, contig: str, start: int, text: bytes) -> None:
        self._contig, self._text = contig, np.frombuffer(text, np.uint8)
        self._lines, self._start = np.empty(text.count(b"\n"), _LINE), start
        if not _find_lines(self._text, self._lines):
            raise ValueError("a line lacks a column or a value, or has a column too many")

    def new_sites(self, known: np.ndarray) -> Lines:
        """Return the sample's sites in the range whose keys are not in `known`.

        Each is a line of REF and one ALT, with the site's key in place of its position.
        """
        keys = self._lines["key"]
        lines = self._lines[(keys >= 2 * self._start) & ~np.isin(keys, known)]
        return format_lines(_format_sites, "", len(lines), _USUAL_SITE, self._text, lines)

    def at_sites(self, sites: Lines) -> Lines:
        """Return a VCF line for the sample at each of `sites`, which are as `new_sites` gives them.

        It is the sample's own line where it has one, and else has the genotype of the block or variant that lies there.
        """
        return format_lines(_format, self._contig, len(sites.positions), _USUAL_LINE, self._text, self._lines, sites)


@kernel
def _find_lines(text: np.ndarray, lines: np.ndarray) -> bool:
    """Parse the text into `_LINE` rows. Return whether every line has the right columns and enough values."""
    at = 0
    for line in lines:
        columns, column = line["columns"], 0
        columns[0] = at
        while column < _END:
            if text[at] == TAB or text[at] == NEWLINE:
                column += 1
                columns[column] = at + 1
                if (text[at] == NEWLINE) != (column == _END):
                    return False
            at += 1
        line["start"], ref = _number(text, columns[_POS]) - 1, _size(text, columns[_REF])
        line["end"] = line["start"] + ref
        if text[columns[_ALT]] == _SYMBOLIC:
            line["end"], line["key"] = _number(text, columns[_INFO] + _BLOCK_END), _BLOCK
        elif text[columns[_FILTER]] != _P:
            line["key"] = _TANGLED
        else:
            alt, longest = columns[_ALT], ref
            while alt < columns[_QUAL]:
                longest, alt = max(longest, _size(text, alt)), alt + _size(text, alt) + 1
            line["key"] = 2 * line["start"] + (longest > 1)
        last_value = _TANGLED_DP if line["key"] == _TANGLED else _VARIANT_DP
        if text[_skip(text, columns[_SAMPLE], last_value, COLON)] == NEWLINE:
            return False
    return True


@shared
def _size(text: np.ndarray, at: int) -> int:
    """Return the length in bytes of the allele or the value that begins at `at`."""
    end = at
    while not (text[end] == TAB or text[end] == COMMA or text[end] == COLON or text[end] == NEWLINE):
        end += 1
    return end - at


@shared
def _number(text: np.ndarray, at: int) -> int:
    value = 0
    while ZERO <= text[at] <= ZERO + 9:
        value, at = 10 * value + wide(text[at]) - ZERO, at + 1
    return value


@shared
def _skip(text: np.ndarray, at: int, count: int, separator: int) -> int:
    """Return the offset just past `count` more separators, or that of the line's end if it has fewer."""
    while count and text[at] != NEWLINE:
        count, at = count - (text[at] == separator), at + 1
    return at


@kernel
def _format_sites(out: Lines, _: np.ndarray, text: np.ndarray, lines: np.ndarray) -> int:
    """Write each line's REF and its first ALT other than `*`. Return the number of lines."""
    for index in range(len(lines)):
        columns, key = lines[index]["columns"], lines[index]["key"]
        alt = columns[_ALT] + 2 * (text[columns[_ALT]] == _STAR)
        at = put_text(out.text, out.starts[index], text[columns[_REF] : columns[_ALT]])
        end_line(out, index, put_text(out.text, at, text[alt : alt + _size(text, alt)]), key, key + 1)
    return len(lines)


@kernel
def _format(out: Lines, contig: np.ndarray, text: np.ndarray, lines: np.ndarray, sites: Lines) -> int:
    """Write the lines that `GvcfText.at_sites` describes, and return their number.

    At each site, `own` is the sample's line for that very site, and `over` another line that spans its position; either
    may be -1.
    """
    first = 0
    for site in range(len(sites.positions)):
        key = sites.positions[site]
        position, kind = divmod(key, 2)
        while first < len(lines) and lines[first]["end"] <= position:
            first += 1
        over, own, index = -1, -1, first
        while index < len(lines) and lines[index]["start"] <= position:
            if lines[index]["key"] == key:
                own = index
            elif lines[index]["end"] > position and (over < 0 or _lacks(text, lines[index], position)):
                over = index
            index += 1
        at = put_number(out.text, put_text(out.text, out.starts[site], contig), TAB, position + 1)
        at = put_byte(out.text, put_text(out.text, at, _KINDS[2 * kind : 2 * kind + 2]), TAB)
        if own >= 0:
            at = put_text(out.text, at, text[lines[own]["columns"][_REF] : lines[own]["columns"][_END] - 1])
        else:
            at = put_text(out.text, at, sites.text[sites.starts[site] : sites.starts[site + 1] - 1])
            at = put_text(out.text, at, _AS_REFERENCE)
            if over < 0 or lines[over]["key"] == _TANGLED:
                at = put_text(out.text, at, _UNCOVERED)
            else:
                at = _put_without_alt(out.text, at, text, lines[over], position)
        end_line(out, site, at, position, position + 1)
    return len(sites.positions)


@shared
def _lacks(text: np.ndarray, line: np.void, position: int) -> bool:
    """Tell whether a line leaves any chromosome without a known base at a position that it spans."""
    at, lacks = line["columns"][_SAMPLE], False
    while text[at] != COLON:
        lacks |= (text[at - 1] == TAB or _ends_copy(text[at - 1])) and _copy_lacks(text, line, at, position)
        at += 1
    return lacks


@shared
def _ends_copy(letter: int) -> bool:
    """Tell whether a letter separates two alleles in a GT."""
    return (letter == SLASH) | (letter == _BAR)


@shared
def _copy_lacks(text: np.ndarray, line: np.void, at: int, position: int) -> bool:
    """Tell whether one chromosome, whose allele in the GT begins at `at`, lacks a known base at a position.

    It does if the allele is missing, is `*`, or deletes the position. A deletion takes the bases next to its anchor.
    """
    number = _number(text, at)
    if not number:
        return text[at] == DOT
    alt = _skip(text, line["columns"][_ALT], number - 1, COMMA)
    return text[alt] == _STAR or 0 < position - line["start"] <= line["end"] - line["start"] - _size(text, alt)


@shared
def _put_without_alt(out: np.ndarray, at: int, text: np.ndarray, line: np.void, position: int) -> int:
    """Write GT, GQ and DP for a site that another line spans, and return where the next byte goes.

    Each allele of the GT is 0, or `.` if that chromosome lacks a known base there.
    """
    values = place = line["columns"][_SAMPLE]
    while text[place] != COLON:
        if _ends_copy(text[place]):
            at = put_byte(out, at, SLASH)
        elif place == values or _ends_copy(text[place - 1]):
            at = put_byte(out, at, DOT if _copy_lacks(text, line, place, position) else ZERO)
        place += 1
    at = put_number(out, at, COLON, _number(text, _skip(text, values, _GQ, COLON)))
    depth = _skip(text, values, _BLOCK_DP if line["key"] == _BLOCK else _VARIANT_DP, COLON)
    return put_number(out, at, COLON, _number(text, depth))
