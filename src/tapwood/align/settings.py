"""Define how reads are trimmed and aligned, and where their UMIs are."""

import logging
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tapwood.runtime.setting import setting

log = logging.getLogger(__name__)

AUTO, OWN, MINIBWA = ALIGNERS = "auto", "tapwood", "minibwa"
"""The aligners that may be chosen by name."""
IN_NAME = "name"
"""The place of a UMI that came at the end of the read's name."""
IN_TAG = "RX"
"""The place of a UMI that came in an RX tag, or in an `RX:Z:` comment of a FASTQ file."""
APPENDED = "appended"
"""The place of a UMI that Tapwood has moved to the end of the read's name, after the last colon."""
_BLIND_ALIGNERS = "bwa", "bwamem", "bwamem2", "minimap2", "mappy"
"""The aligners that know nothing of conversion. A stored config may name one, and then gets `auto`."""
_TRUSEQ = "AGATCGGAAGAGC"
"""The first bases of Illumina's TruSeq adapters."""
_NEXTERA = "CTGTCTCTTATACACATCT"
"""The Nextera (Tn5) adapter."""
_SHORT_NEXTERA = _NEXTERA[:12]
"""The bases by which stored configs give that adapter. They also occur in the genome, so all 19 are used instead."""
_STRUCTURE = re.compile(r"((?:\d{1,2}[MSB])*)(?:\+|\d+)T")
"""Matches one read structure, such as `3M2S+T`, and captures what precedes the template."""
_UMI_WORDS = {"name": IN_NAME, "names": IN_NAME, "readname": IN_NAME, "readnames": IN_NAME, "rx": IN_TAG}
"""The place that each word in the sheet's `umi` column stands for."""
_UMI_WORDS |= {"rxtag": IN_TAG, "tag": IN_TAG}


def aligner_meant(aligner: str) -> str:
    """Return the aligner that a setting stands for: `OWN`, `MINIBWA`, or the user's own command."""
    return OWN if aligner == AUTO else aligner


def _read_aligner(given: Any) -> str:
    """Return one of `ALIGNERS`, or the user's own command, for the config's value. Raise `ValueError` for others."""
    word = re.sub(r"[\s_-]", "", str(given).lower())
    if word in _BLIND_ALIGNERS:
        log.warning(
            "the aligner %s takes conversion for error and loses methylated reads, so %s aligns in its place; write %s "
            "as alignment.aligner or --aligner",
            *(given, aligner_meant(AUTO), AUTO),
        )
        return AUTO
    if word not in ALIGNERS and not re.search(r"[\s/]", str(given).strip()):
        raise ValueError(f"{given!r} should be {', '.join(ALIGNERS)}, or a whole command")
    return word if word in ALIGNERS else str(given)


def read_adapters(given: Any) -> list[str]:
    """Return the adapters in the config's list or text, in upper case."""
    words = re.findall(r"[^\s,]+", " ".join(map(str, given)) if isinstance(given, list) else str(given))
    if odd := [word for word in words if not re.fullmatch("[ACGTN]{5,}", word, re.IGNORECASE)]:
        raise ValueError(f"{odd[0]!r} should be five or more bases; for no trimming, give an empty list")
    return [_NEXTERA if word == _SHORT_NEXTERA else word for word in map(str.upper, words)]


@dataclass(frozen=True)
class AlignSettings:
    aligner: str = setting(
        AUTO,
        f"{', '.join(ALIGNERS)}, or a command that turns interleaved FASTQ on its standard input into SAM.",
        "--aligner",
        metavar="NAME",
        read=_read_aligner,
    )
    adapters: tuple[str, ...] = setting((_TRUSEQ, _NEXTERA), "Trimmed from the reads' 3' ends.", read=read_adapters)
    min_length: int = setting(20, "A fragment is dropped if trimming leaves a read shorter.", "--min-length", minimum=1)
    mark_duplicates: bool = setting(True, "Turn this off for amplicons without UMIs.")
    gpu_memory: float = setting(
        21.0,  # A GPU of 24 GB has this many GiB free.
        "The most GiB of GPU memory for aligning. A human genome needs 14; with too little, the CPU aligns.",
        "--gpu-memory",
        metavar="GIB",
        minimum=0,
        maximum=1024,
    )


class Umi(NamedTuple):
    """Where a sample's UMIs are, if it has any."""

    place: str = ""
    """One of `IN_NAME`, `IN_TAG` and `APPENDED`. It is empty if the UMIs are among the bases, or there are none."""
    prefixes: tuple[str, str] = ("", "")
    """For each mate, a letter for each base before the template: M for a base of the UMI, and S or B for others."""

    @property
    def is_given(self) -> bool:
        return bool(self.place or "M" in "".join(self.prefixes))


def read_umi(text: str) -> Umi:
    """Parse a cell of the sheet's `umi` column, or raise `ValueError`.

    Read structures are written as for fgbio: `3M2S+T 3M2S+T` gives the prefix `MMMSS` twice.
    """
    if (word := re.sub(r"[\s_-]", "", text.lower())) in ("", "none", "no", "false", *_UMI_WORDS):
        return Umi(_UMI_WORDS.get(word, ""))
    matches = [_STRUCTURE.fullmatch(word) for word in re.findall(r"[^\s,;]+", text.upper())]
    prefixes = [re.sub(r"(\d+)(\D)", lambda part: int(part[1]) * part[2], match[1]) for match in matches if match]
    if not 0 < len(prefixes) == len(matches) <= 2:
        raise ValueError(
            f"{text!r} should be {IN_NAME}, {IN_TAG}, or a read structure for one read or for both, such as 8M+T or "
            "3M2S+T 3M2S+T"
        )
    return Umi("", (prefixes[0], "".join(prefixes[1:])))
