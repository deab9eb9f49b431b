"""What the first reads of a lane's FASTQ files say of them. The workflow's planning loads this module."""

import contextlib
import gzip
import itertools
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from tapwood.runtime.errors import TapwoodError

_LINE_BYTES, _LINES = 1 << 16, 5
_MISTAKES = {
    rb"BAM\x01|CRAM": "holds aligned reads; name it in the column reads",
    rb"@(HD|SQ|RG|PG|CO)\t": "is a SAM file; make a BAM of it with samtools sort, and name that in the column reads",
    rb">": "is a FASTA file, without qualities; name the FASTQ file",
}
_MATE_IN_TITLE = re.compile(rb"@\S+(?:/([12])(?:\s|$)|\s+([12]):[YN]:)")
_MATE_IN_NAME = re.compile(r"(?:[._-](?:r|read)([12])(?:_\d+)?|[._]([12]))\.f(?:ast)?q\b", re.IGNORECASE)


def check_fastqs(paths: Sequence[Path]) -> None:
    """Refuse files of other kinds, and mates in each other's columns. Damage is left to the lane's own job."""
    heads = [_first_lines(path) for path in paths]
    for path, head in zip(paths, heads, strict=True):
        if mistake := next((words for start, words in _MISTAKES.items() if head and re.match(start, head[0])), None):
            raise TapwoodError(f"{path}: {mistake}")
    by_title = [_mate(_MATE_IN_TITLE.match(head[0])) if head else 0 for head in heads]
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


def _mate(match: re.Match[bytes] | re.Match[str] | None) -> int:
    return int(match[1] or match[2]) if match else 0


def _first_lines(path: Path) -> list[bytes]:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as inflated:
        return list(itertools.islice(iter(lambda: inflated.readline(_LINE_BYTES), b""), _LINES))
    with path.open("rb") as file:
        return list(itertools.islice(iter(lambda: file.readline(_LINE_BYTES), b""), _LINES))
