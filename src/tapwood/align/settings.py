"""How reads are trimmed and aligned, and where their UMIs are."""

import logging
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tapwood.runtime.setting import setting

log = logging.getLogger(__name__)

AUTO, MINIBWA = ALIGNERS = "auto", "minibwa"
IN_NAME, IN_TAG = "name", "RX"
APPENDED = "appended"
"""The place of a UMI that Tapwood has moved to the end of the read's name, after the last colon."""
_BLIND_ALIGNERS = "bwa", "bwamem", "bwamem2", "minimap2", "mappy"
"""Stored configs may name these, which know nothing of conversion."""
_TRUSEQ, _NEXTERA = "AGATCGGAAGAGC", "CTGTCTCTTATACACATCT"
_SHORT_NEXTERA = _NEXTERA[:12]
"""Stored configs give the adapter by these bases. They also occur in the genome, so all 19 are used in their place."""
_STRUCTURE = re.compile(r"((?:\d{1,2}[MSB])*)(?:\+|\d+)T")
_UMI_WORDS = {"name": IN_NAME, "names": IN_NAME, "readname": IN_NAME, "readnames": IN_NAME, "rx": IN_TAG}
_UMI_WORDS |= {"rxtag": IN_TAG, "tag": IN_TAG}


def _read_aligner(given: Any) -> str:
    word = re.sub(r"[\s_-]", "", str(given).lower())
    if word in _BLIND_ALIGNERS:
        log.warning(
            "config: alignment.aligner: %s takes conversion for error and loses methylated reads, so %s aligns in its "
            "place; write %s there",
            *(given, MINIBWA, AUTO),
        )
        return AUTO
    if word not in ALIGNERS and not re.search(r"[\s/]", str(given).strip()):
        raise ValueError(f"{given!r} should be {', '.join(ALIGNERS)}, or a whole command")
    return word if word in ALIGNERS else str(given)


def _read_adapters(given: Any) -> list[str]:
    words = re.findall(r"[^\s,]+", " ".join(map(str, given)) if isinstance(given, list) else str(given))
    if odd := [word for word in words if not re.fullmatch("[ACGTN]{5,}", word, re.IGNORECASE)]:
        raise ValueError(f"{odd[0]!r} should be five or more bases; for no trimming, write []")
    return [_NEXTERA if word == _SHORT_NEXTERA else word for word in map(str.upper, words)]


@dataclass(frozen=True)
class AlignSettings:
    aligner: str = setting(
        AUTO,
        f"{', '.join(ALIGNERS)}, or a command that turns interleaved FASTQ on its standard input into SAM.",
        read=_read_aligner,
    )
    adapters: tuple[str, ...] = setting((_TRUSEQ, _NEXTERA), "Trimmed from the reads' 3' ends.", read=_read_adapters)
    min_length: int = setting(20, "A fragment is dropped if trimming leaves a read shorter.", minimum=1)
    mark_duplicates: bool = setting(True, "Turn this off for amplicons without UMIs.")


class Umi(NamedTuple):
    """Where a sample's UMIs are, if it has any."""

    place: str = ""
    """`IN_NAME`, `IN_TAG` or `APPENDED`, unless they are among the bases."""
    prefixes: tuple[str, str] = ("", "")
    """What comes before the template in each read: an M for a base of the UMI, and another letter for any other."""

    @property
    def is_given(self) -> bool:
        return bool(self.place or "M" in "".join(self.prefixes))


def read_umi(text: str) -> Umi:
    """From the sheet's cell. Read structures are written as for fgbio: `3M2S+T 3M2S+T` gives `MMMSS` twice."""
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
