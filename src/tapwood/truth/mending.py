"""Prepare lines of VCF text for htslib, which refuses some harmless ones and misreads a QUAL that is no number."""

import re
from pathlib import Path

from tapwood.runtime.errors import TapwoodError
from tapwood.truth.variant_lines import line_number

# These are the indexes of a VCF line's columns.
_CHROM = 0
_POS = 1
_QUAL = 5
_FILTER = 6
_INFO = 7
_FORMAT = 8
_SAMPLES = 9

_QUALITY = re.compile(rb" *(\.|[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)) *", re.IGNORECASE)
"""The pattern of a valid QUAL: a number or a dot."""
# For a name that the header lacks, htslib writes a header line of its own, which these characters would break.
_DECLARABLE = bytes.maketrans(b',<>"=[]', b"_______")


def mend(lines: bytes, path: Path, check_quality: bool) -> bytes:
    """Return the lines in a form that htslib accepts.

    With `check_quality`, refuse a QUAL that is no number. Blank lines and trailing spaces, which editors leave, are
    removed. So is INFO, which nothing reads.
    """
    mended = []
    for line in filter(bytes.strip, lines.split(b"\n")):
        columns = line.rstrip(b" \r").split(b"\t", _SAMPLES)
        if len(columns) > _INFO:
            if check_quality and not _QUALITY.fullmatch(columns[_QUAL]):  # htslib would read NA as 0, and 6,5 as 6
                raise _bad_quality(path, line)
            columns[_FILTER], columns[_INFO] = columns[_FILTER].translate(_DECLARABLE), b"."
        if len(columns) > _FORMAT:
            columns[_FORMAT] = columns[_FORMAT].translate(_DECLARABLE)
        mended.append(b"\t".join(columns) + b"\n")
    return b"".join(mended)


def _bad_quality(path: Path, line: bytes) -> TapwoodError:
    columns = line.decode(errors="replace").split("\t")
    return TapwoodError(
        f"{path}, line {line_number(path, line)}: QUAL {columns[_QUAL]!r} at {columns[_CHROM]}:{columns[_POS]} "
        "is no number; write one such as 6.5, or a dot for none"
    )
