"""Check a sample's files by their first lines, before any job starts. The workflow's planning loads this module."""

import codecs
import contextlib
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from tapwood.runtime.errors import TapwoodError

_LINE_BYTES = 1 << 16
"""The most bytes that are read as one line, since a binary file may have no line ends."""
_LINES = 5
"""The number of lines that are read: one FASTQ record, and the title of the next."""
_ALIGNED = "holds aligned reads; name it in the column reads"
"""What to say of a BAM or CRAM that is named as a FASTQ file."""
_FASTQ = "is a FASTQ file; name it in a column fastq_1"
"""What to say of a FASTQ file that is named as aligned reads."""
_KINDS = {
    rb"BAM\x01|CRAM": _ALIGNED,
    rb"@(HD|SQ|RG|PG|CO)\t": "is a SAM file; make a BAM of it with samtools sort, and name that in the column reads",
    rb"@": _FASTQ,
    rb">": "is a FASTA file, without qualities; name a FASTQ file, or a sorted BAM or CRAM",
    rb"##fileformat=VCF|BCF\x02": "is a file of variants; name a FASTQ file, or a sorted BAM or CRAM",
    rb"(BAI|CSI)\x01": "is an index; name its BAM",
}
"""What to say of a file that is in the wrong column of the sheet, by a pattern for its first bytes."""
_FASTQ_NAME = re.compile(r"\.(fastq|fq)(\.(gz|bz2|xz|zst|ora))?$", re.IGNORECASE)
_MATE_IN_TITLE = re.compile(rb"@\S+(?:/([12])(?:\s|$)|\s+([12]):[YN]:)")
"""Captures the mate's number in a read's title, as in `@name/1` or `@name 1:N:`."""
_MATE_IN_NAME = re.compile(r"(?:[._-](?:r|read)([12])(?:_\d+)?|[._]([12]))\.f(?:ast)?q\b", re.IGNORECASE)
"""Captures the mate's number in a file's name, as in `a_R1_001.fastq` or `a_1.fq`."""


def check_aligned(path: Path) -> None:
    """Refuse a file that is named as aligned reads, but is clearly of another kind.

    A file that may be a damaged BAM or CRAM is left to its own job, so that the other samples can go on.
    """
    if (kind := _kind(path) or (_FASTQ_NAME.search(path.name) and _FASTQ)) and kind != _ALIGNED:
        raise TapwoodError(f"{path}: {kind}")


def check_fastqs(paths: Sequence[Path], in_sheet: bool = True) -> None:
    """Refuse a lane's files if they are not FASTQ, or if its mates are swapped. Damage is left to the lane's job.

    The cure names the sheet's columns, unless the files were given on the command line.
    """
    first, second = ("fastq_1", "fastq_2") if in_sheet else ("the first file", "the second file")
    for path in paths:
        if (kind := _kind(path)) and kind != _FASTQ:
            raise TapwoodError(f"{path}: {kind if in_sheet else kind.partition(';')[0] + '; give FASTQ files'}")
    by_title = [_mate(_MATE_IN_TITLE.match(head[0])) if head else 0 for head in map(_first_lines, paths)]
    by_name = [_mate(_MATE_IN_NAME.search(path.name)) for path in paths]
    if by_title == [2, 1] or (by_name == [2, 1] and by_title != [1, 2]):
        raise TapwoodError(f"{paths[0]} holds read 2, and {paths[1]} read 1; swap {first} and {second}")
    if by_title == [2]:
        raise TapwoodError(f"{paths[0]}: holds read 2; name it as {second}, with read 1's file as {first}")


def refuse_repeats(paths: Sequence[Path]) -> None:
    """Refuse a file that is given twice, under any names."""
    for one, other in itertools.combinations(paths, 2):
        if one.samefile(other):
            raise TapwoodError(f"{other}: is given twice; name each lane's read 1 and read 2 once")


def copies_among(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Return the pairs of distinct files that seem to be copies: they have the same size and the same first lines."""
    firsts: dict[object, Path] = {}
    pairs = [
        (firsts.setdefault((path.stat().st_size, *head), path), path) for path in paths if (head := _first_lines(path))
    ]
    return [(first, path) for first, path in pairs if not first.samefile(path)]


def _kind(path: Path) -> str | None:
    """Return the entry of `_KINDS` for a file, or None if its first bytes are of no known kind."""
    head = b"".join(_first_lines(path))
    return next((words for start, words in _KINDS.items() if re.match(start, head)), None)


def _mate(match: re.Match[bytes] | re.Match[str] | None) -> int:
    """Return the mate's number that a pattern captured, 1 or 2, or 0 if the pattern did not match."""
    return int(match[1] or match[2]) if match else 0


def _first_lines(path: Path) -> list[bytes]:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as inflated:
        return _lines_of(inflated)
    with path.open("rb") as file:
        return _lines_of(file)


def _lines_of(file: io.BufferedIOBase) -> list[bytes]:
    lines = itertools.islice(iter(lambda: file.readline(_LINE_BYTES), b""), _LINES)
    return [line.removeprefix(codecs.BOM_UTF8) for line in lines]
