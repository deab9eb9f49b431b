"""Find the fragments in a batch of FASTQ text, check and trim them, and give mates one name.

A UMI goes to the end of that name, which every aligner keeps.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tapwood.align.fastq_files import LINES, TextBatch, check_records, out_of_step
from tapwood.align.settings import IN_TAG, AlignSettings, Umi
from tapwood.align.trimming import (
    COPY,
    ORIGINAL,
    before_adapter,
    before_tail,
    describe_adapters,
    is_believed,
    molecule_length,
)
from tapwood.output.text import COLON, NEWLINE, SLASH, literal, put_byte, put_text
from tapwood.runtime.backend import Backend, Share, step
from tapwood.runtime.bits import mixed
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.jit import shared, unsigned, wide

_RX = literal("RX:Z:")
"""The start of a comment that holds a UMI."""
# These are the places of a read's lines in a FASTQ record.
_TITLE, _BASES, _PLUS, _QUALITIES = range(LINES)
_SPACE, _TILDE, _RETURN, _AT, _PLUS_SIGN, _ONE, _THREE, _JOIN = b" ~\r@+13-"
_UMI_BASE = ord("M")
"""The letter that marks a base of the UMI in a read structure."""
_NO_TITLE = literal("\n+\n")
"""The text between a read's bases and its qualities: a `+` line that does not repeat the title."""
_LONGEST_NAME = 254
"""The most letters that BAM allows in a read's name."""
_TILE = 256
"""One thread of the GPU looks for the ends of lines in this many bytes."""

_SOUND, _MALFORMED, _OUT_OF_STEP, _NO_UMI, _LONG_NAME = range(5)
"""What may be wrong with a fragment."""
FRAGMENT = np.dtype(
    [
        ("serial", "i8"),  # its number among all of the sample's fragments
        ("hash", "i8"),  # of its name
        ("name", "i4", 2),  # where its name starts and ends in the text
        ("umi", "i4", 2),  # where the UMI of an RX comment does
        ("bases", "i4", 2),  # where each mate's template starts, after any prefix
        ("qualities", "i4", 2),
        ("lengths", "i4", 2),  # of each mate, once it is trimmed
    ],
    align=True,
)


class Layout(NamedTuple):
    """How a lane's reads are taken apart, in a form that a step can take."""

    prefixes: np.ndarray
    """The bytes of `Umi.prefixes`, in a row for each mate, padded with spaces."""
    lengths: np.ndarray
    """The length of each mate's prefix. Both are 0 for a mate that the lane does not have."""
    from_comment: int
    """1 if the UMI is in an `RX:Z:` comment on the title line."""
    adapters: np.ndarray
    least_length: int
    strands: np.ndarray
    """For each mate, the strands that it may be of, as the bits `ORIGINAL` and `COPY`."""
    after_sites: int
    """1 if even one base of adapter is trimmed after an MspI site."""

    def directed(self, is_reversed: bool, is_mixed: bool) -> "Layout":
        """Return the layout for a lane in which read 1 is the copy, or in which it may be either strand."""
        strands = [ORIGINAL | COPY] * 2 if is_mixed else [COPY, ORIGINAL] if is_reversed else [ORIGINAL, COPY]
        return self._replace(strands=np.array(strands))


class Fragments(NamedTuple):
    """The fragments of a batch that are long enough to align."""

    text: np.ndarray
    rows: np.ndarray
    layout: Layout
    mates: int
    longest: int
    """The length of the longest read."""


class Trimmed(NamedTuple):
    """A batch's fragments, and counts of its reads."""

    fragments: Fragments
    counts: dict[str, int]


class _Lines(NamedTuple):
    """Where a batch's lines start. Read m of fragment f begins at line `f * fragment_step + m * mate_step`."""

    starts: np.ndarray
    fragment_step: int
    mate_step: int


class _Findings(NamedTuple):
    """What was found of each fragment."""

    faults: np.ndarray
    is_kept: np.ndarray
    longest: np.ndarray
    with_adapter: np.ndarray


def layout_of(umi: Umi, settings: AlignSettings) -> Layout:
    """Return the layout of a directional lane that is not of RRBS."""
    lengths = np.array([len(prefix) for prefix in umi.prefixes])
    prefixes = np.stack([literal(prefix.ljust(lengths.max() + 1)) for prefix in umi.prefixes])
    adapters, strands = describe_adapters(settings.adapters), np.array([ORIGINAL, COPY])
    return Layout(prefixes, lengths, int(umi.place == IN_TAG), adapters, settings.min_length, strands, 0)


def trim_batch(
    backend: Backend, batch: TextBatch, paths: Sequence[Path], mates: int, layout: Layout, serial: int
) -> Trimmed:
    """Return a batch's fragments on a back end's device. `serial` is that of its lane's first fragment."""
    text, count = backend.upload_joined(batch.texts), batch.fragments
    sizes = backend.empty(-(-len(text) // _TILE), np.int64)
    backend.launch(_count_lines, len(sizes), text, sizes)
    firsts, total = backend.scan(sizes)
    steps = (LINES, LINES * count) if len(paths) == 2 else (LINES * mates, LINES)
    lines = _Lines(backend.zeros(total + 1, np.int32), *steps)
    backend.launch(_list_lines, len(sizes), text, firsts, lines.starts)

    fragments = Fragments(text, backend.empty(count, FRAGMENT), backend.upload(layout), mates, 0)
    found = _Findings(*(backend.zeros(count, kind) for kind in (np.int64, np.bool_, np.int64, np.int64)))
    backend.launch(_trim, count, lines, serial + batch.first, fragments, found)
    if backend.largest(found.faults):
        _refuse(batch, paths, mates, backend.download(found.faults))
    kept = backend.nonzero(found.is_kept)
    counts = {
        "reads": mates * count,
        "with_adapter": backend.scan(found.with_adapter)[1],
        "too_short": mates * (count - len(kept)),
    }
    return Trimmed(
        fragments._replace(rows=backend.take(fragments.rows, kept), longest=backend.largest(found.longest)), counts
    )


def as_fastq(backend: Backend, fragments: Fragments) -> np.ndarray:
    """Return trimmed fragments as interleaved FASTQ text on the host, for another aligner."""
    sizes = backend.zeros(len(fragments.rows), np.int64)
    backend.launch(_put_fastq, len(sizes), fragments, sizes, fragments.text[:0])
    starts, total = backend.scan(sizes)
    out = backend.empty(total, np.uint8)
    backend.launch(_put_fastq, len(sizes), fragments, starts, out)
    return backend.download(out)


def _refuse(batch: TextBatch, paths: Sequence[Path], mates: int, faults: np.ndarray) -> None:
    """Raise the error for a batch's first faulty fragment."""
    fragment, step = int(np.flatnonzero(faults)[0]), LINES * mates // len(paths)
    names = []
    for path, text in zip(paths, batch.texts, strict=True):
        lines = text.tobytes().split(b"\n", (fragment + 1) * step)[fragment * step : (fragment + 1) * step]
        check_records(path, np.frombuffer(b"\n".join([*lines, b""]), np.uint8), (batch.first + fragment) * step)
        names += [title[1:].split()[0].decode(errors="replace") for title in lines[::LINES]]
    label = " and ".join(map(str, paths))
    if faults[fragment] == _OUT_OF_STEP:
        raise out_of_step(paths, f"{names[0]} comes with {names[1]}")
    if faults[fragment] == _NO_UMI:
        raise TapwoodError(f"{label}: the read {names[0]} has no RX:Z: after its name; correct the umi")
    raise TapwoodError(
        f"{label}: a name with its UMI passes BAM's limit of {_LONGEST_NAME} letters; shorten {names[0]}"
    )


@step
def _count_lines(share: Share, text: np.ndarray, sizes: np.ndarray) -> None:
    for tile in range(share.first, share.end):
        part, count = text[tile * _TILE : (tile + 1) * _TILE], wide(0)
        for at in range(len(part)):
            count += part[at] == NEWLINE
        sizes[tile] = count


@step
def _list_lines(share: Share, text: np.ndarray, firsts: np.ndarray, starts: np.ndarray) -> None:
    for tile in range(share.first, share.end):
        at = tile * _TILE
        for line in range(firsts[tile], firsts[tile + 1]):
            while text[unsigned(at)] != NEWLINE:
                at += 1
            starts[line + 1] = at = at + 1


@shared
def _line(text: np.ndarray, lines: _Lines, number: int) -> slice:
    """Return where a line lies in the text, without its end."""
    start, end = wide(lines.starts[number]), wide(lines.starts[number + 1]) - 1
    return slice(start, end - (end > start and text[end - 1] == _RETURN))


@shared
def _word_end(title: np.ndarray, at: int) -> int:
    while at < len(title) and title[at] > _SPACE:
        at += 1
    return at


@shared
def _starts_with(text: np.ndarray, at: int, word: np.ndarray) -> bool:
    same = 0
    while same < len(word) and at + same < len(text) and text[at + same] == word[same]:
        same += 1
    return same == len(word)


@shared
def _is_sound(text: np.ndarray, lines: _Lines, first: int) -> bool:
    """Return whether the record that begins at a line is what `check_records` asks for."""
    title, plus, qualities = (
        text[_line(text, lines, first)],
        text[_line(text, lines, first + _PLUS)],
        text[_line(text, lines, first + _QUALITIES)],
    )
    odd = wide(0)
    for at in range(len(qualities)):
        odd += (qualities[at] <= _SPACE) | (qualities[at] > _TILDE)
    is_titled = (
        len(title) > 1 and title[0] == _AT and _SPACE < title[1] <= _TILDE and len(plus) > 0 and plus[0] == _PLUS_SIGN
    )
    return bool(is_titled and not odd and len(qualities) == len(text[_line(text, lines, first + _BASES)]))


@shared
def _are_mates(one: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two titles have one name, but perhaps for a last digit from 1 to 3."""
    end = _word_end(one, 0)
    if end != _word_end(other, 0):
        return False
    is_numbered = _ONE <= one[end - 1] <= _THREE and _ONE <= other[end - 1] <= _THREE
    return _starts_with(other, 0, one[: end - is_numbered])


@step
def _trim(share: Share, lines: _Lines, serial: int, fragments: Fragments, found: _Findings) -> None:
    text, layout = fragments.text, fragments.layout
    for fragment in range(share.first, share.end):
        row, first, fault, shortest = fragments.rows[fragment], fragment * lines.fragment_step, _SOUND, len(text)
        one = text[_line(text, lines, first + _BASES)]
        other = text[_line(text, lines, first + lines.mate_step + _BASES)] if fragments.mates == 2 else one[:0]
        adapters = (
            before_adapter(one, layout.strands[0], layout.after_sites, layout.adapters),
            before_adapter(other, layout.strands[1], layout.after_sites, layout.adapters),
        )
        for mate in range(fragments.mates):
            line, prefix, end = first + mate * lines.mate_step, layout.lengths[mate], adapters[mate]
            fault, letters = fault if _is_sound(text, lines, line) else _MALFORMED, other if mate else one
            mates_letters, mates_prefix = one if mate else other, layout.lengths[1 - mate]
            is_known = is_believed(letters, end, mates_letters, adapters[1 - mate])
            if not is_known:
                end = molecule_length(letters, mates_letters, mates_prefix, len(layout.adapters) > 0)
            if is_known or end:
                found.with_adapter[fragment] += end < len(letters)
                end -= mates_prefix  # A read that runs into its adapter has first read its mate's prefix.
            else:  # A read that had no signal at all must not cost its fragment the other.
                end = min(max(before_tail(letters), prefix + layout.least_length), len(letters))
            row["bases"][mate] = lines.starts[line + _BASES] + prefix
            row["qualities"][mate] = lines.starts[line + _QUALITIES] + prefix
            row["lengths"][mate], shortest = end - prefix, min(shortest, end - prefix)
            found.longest[fragment] = max(found.longest[fragment], end - prefix)
        title = text[_line(text, lines, first)]
        if (
            fault == _SOUND
            and fragments.mates == 2
            and not _are_mates(title, text[_line(text, lines, first + lines.mate_step)])
        ):
            fault = _OUT_OF_STEP
        if fault == _SOUND and not _find_name(title, wide(lines.starts[first]), layout.from_comment, row):
            fault = _NO_UMI
        is_kept = fault == _SOUND and shortest >= layout.least_length
        if is_kept and put_name(text[:0], wide(0), fragments, fragment) > _LONGEST_NAME:
            fault = _LONG_NAME
        row["serial"], found.faults[fragment], found.is_kept[fragment] = serial + fragment, fault, is_kept


@shared
def _find_name(title: np.ndarray, start: int, from_comment: int, row: np.void) -> bool:
    """Note a fragment's name, without any `/1`, and its hash and UMI. Return False if a UMI is missing."""
    end, hashed = _word_end(title, 0), wide(0)
    name_end = end - 2 * (end > 3 and title[end - 2] == SLASH and title[end - 1] == _ONE)
    for at in range(1, name_end):
        hashed = (hashed ^ title[at]) * 0x100000001B3
    row["name"][0], row["name"][1], row["hash"] = start + 1, start + name_end, mixed(hashed)
    while from_comment and end < len(title) and not _starts_with(title, end + 1, _RX):
        end = _word_end(title, end + 1)
    row["umi"][0], row["umi"][1] = start + end + 1 + len(_RX), start + _word_end(title, end + 1)
    return not from_comment or end < len(title)


@shared
def put_name(out: np.ndarray, at: int, fragments: Fragments, fragment: int) -> int:
    """Write a fragment's name, with any UMI from its comment or its bases, as in `name:ACG-TTA`. Return its end."""
    text, layout, row = fragments.text, fragments.layout, fragments.rows[fragment]
    begin = at = put_text(out, at, text[row["name"][0] : row["name"][1]])
    if layout.from_comment:
        at = put_byte(out, at, COLON)
        for letter in text[row["umi"][0] : row["umi"][1]]:
            at = put_byte(out, at, _JOIN if letter == COLON else letter)
    for mate in range(fragments.mates):
        before = at
        for place in range(layout.lengths[mate]):
            if layout.prefixes[mate, place] == _UMI_BASE:
                if at == before:
                    at = put_byte(out, at, COLON if at == begin else _JOIN)
                at = put_byte(out, at, text[row["bases"][mate] - layout.lengths[mate] + place])
    return at


@step
def _put_fastq(share: Share, fragments: Fragments, starts: np.ndarray, out: np.ndarray) -> None:
    """Write each fragment at its start. If `out` is empty and the starts are 0, leave each one's size there instead."""
    for fragment in range(share.first, share.end):
        row, at = fragments.rows[fragment], starts[fragment]
        for mate in range(fragments.mates):
            at = put_byte(out, put_name(out, put_byte(out, at, _AT), fragments, fragment), NEWLINE)
            at = put_text(
                out, put_text(out, at, fragments.text[row["bases"][mate] :][: row["lengths"][mate]]), _NO_TITLE
            )
            at = put_byte(
                out, put_text(out, at, fragments.text[row["qualities"][mate] :][: row["lengths"][mate]]), NEWLINE
            )
        if not len(out):
            starts[fragment] = at
