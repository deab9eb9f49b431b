"""Tell the files that users mistake for aligned reads by their first bytes, before any job starts."""

import contextlib
import gzip
import re
import zlib
from pathlib import Path

from tapwood.runtime.errors import TapwoodError

_HEAD_BYTES = 16
_FASTQ = "a FASTQ file; name it in a column fastq_1"
_MISTAKES = {
    rb"@(HD|SQ|RG|PG|CO)\t": "a SAM file; make a BAM of it with samtools sort",
    rb"@": _FASTQ,
    rb">": "a FASTA file; name a sorted BAM or CRAM",
    rb"##fileformat=VCF|BCF\x02": "a file of variants; name a sorted BAM or CRAM",
    rb"(BAI|CSI)\x01": "an index; name its BAM",
}
_FASTQ_NAME = re.compile(r"\.(fastq|fq)(\.(gz|bz2|xz|zst|ora))?$", re.IGNORECASE)


def refuse_other_kinds(reads: Path) -> None:
    """A file that may be a damaged BAM or CRAM is left to its own job, so that the other samples can go on."""
    head = _head(reads)
    if head.startswith((b"BAM\1", b"CRAM")):
        return
    by_name = _FASTQ if _FASTQ_NAME.search(reads.name) else None
    if mistake := next((words for start, words in _MISTAKES.items() if re.match(start, head)), by_name):
        raise TapwoodError(f"{reads}: is {mistake}")


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError, EOFError, zlib.error), gzip.open(path) as inflated:
        return inflated.read(_HEAD_BYTES)
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
