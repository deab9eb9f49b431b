"""What the first lines of a sample's files say of them, before any job starts. The workflow's planning loads this."""

import contextlib
import gzip
import itertools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from tapwood.runtime.errors import TapwoodError

_LINE_BYTES, _LINES = 1 << 16, 5
_ALIGNED, _FASTQ = "holds aligned reads; name it in the column reads", "is a FASTQ file; name it in a column fastq_1"
_KINDS = {
    rb"BAM\x01|CRAM": _ALIGNED,
    rb"@(HD|SQ|RG|PG|CO)\t": "is a SAM file; make a BAM of it with samtools sort, and name that in the column reads",
    rb"@": _FASTQ,
    rb">": "is a FASTA file, without qualities; name a FASTQ file, or a sorted BAM or CRAM",
    rb"##fileformat=VCF|BCF\x02": "is a file of variants; name a FASTQ file, or a sorted BAM or CRAM",
    rb"(BAI|CSI)\x01": "is an index; name its BAM",
}
"""By its first bytes, what to say of a file that is in the wrong column."""
_FASTQ_NAME = re.compile(r"\.(fastq|fq)(\.(gz|bz2|xz|zst|ora))?$", re.IGNORECASE)
_MATE_IN_TITLE = re.compile(rb"@\S+(?:/([12])(?:\s|$)|\s+([12]):[YN]:)")
_MATE_IN_NAME = re.compile(r"(?:[._-](?:r|read)([12])(?:_\d+)?|[._]([12]))\.f(?:ast)?q\b", re.IGNORECASE)


def check_aligned(path: Path) -> None:
    """A file that may be a damaged BAM or CRAM is left to its own job, so that the other samples can go on."""
    if (kind := _kind(path) or (_FASTQ_NAME.search(path.name) and _FASTQ)) and kind != _ALIGNED:
        raise TapwoodError(f"{path}: {kind}")


def check_fastqs(paths: Sequence[Path]) -> None:
    """Refuse files of other kinds, and mates in each other's columns. Damage is left to the lane's own job."""
    for path in paths:
        if (kind := _kind(path)) and kind != _FASTQ:
            raise TapwoodError(f"{path}: {kind}")
    by_title = [_mate(_MATE_IN_TITLE.match(head[0])) if head else 0 for head in map(_first_lines, paths)]
    by_name = [_mate(_MATE_IN_NAME.search(path.name)) for path in paths]
    if by_title == [2, 1] or (by_name == [2, 1] and by_title != [1, 2]):
        raise TapwoodError(f"{paths[0]} holds read 2, and {paths[1]} read 1; swap fastq_1 and fastq_2")
    if by_title == [2]:
        raise TapwoodError(f"{paths[0]}: holds read 2; name it as fastq_2, with read 1's file as fastq_1")


def is_interleaved(path: Path) -> bool:
    """Whether one file holds both mates in turn."""
    names = [re.split(rb"(?:/[12])?\s", title)[0] for title in _first_lines(path)[::4]]
    return len(names) == 2 and names[0] == names[1]


def copies_among(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Pairs of different files that have one size and one first read."""
    firsts: dict[object, Path] = {}
    pairs = [
        (firsts.setdefault((path.stat().st_size, *head), path), path) for path in paths if (head := _first_lines(path))
    ]
    return [(first, path) for first, path in pairs if not first.samefile(path)]


def _kind(path: Path) -> str | None:
    head = b"".join(_first_lines(path))
    return next((words for start, words in _KINDS.items() if re.match(start, head)), None)


def _mate(match: re.Match[bytes] | re.Match[str] | None) -> int:
    return int(match[1] or match[2]) if match else 0


def _first_lines(path: Path) -> list[bytes]:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as inflated:
        return list(itertools.islice(iter(lambda: inflated.readline(_LINE_BYTES), b""), _LINES))
    with path.open("rb") as file:
        return list(itertools.islice(iter(lambda: file.readline(_LINE_BYTES), b""), _LINES))
