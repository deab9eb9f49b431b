"""How reads are trimmed and aligned, and where their UMIs are."""

import re
import shutil
from dataclasses import dataclass
from typing import Any, NamedTuple

from tapwood.runtime.setting import setting

AUTO, BWA_MEM2, BWA, MINIMAP2 = ALIGNERS = "auto", "bwa-mem2", "bwa", "minimap2"
IN_NAME, IN_TAG = "name", "RX"
_TRUSEQ, _NEXTERA = "AGATCGGAAGAGC", "CTGTCTCTTATA"
_STRUCTURE = re.compile(r"((?:\d{1,2}[MSB])*)(?:\+|\d+)T")
_UMI_WORDS = {"name": IN_NAME, "names": IN_NAME, "readname": IN_NAME, "readnames": IN_NAME, "rx": IN_TAG}
_UMI_WORDS |= {"rxtag": IN_TAG, "tag": IN_TAG}


def aligners_for(asked: str) -> list[str]:
    """Those that may run here, the best first."""
    return (list(filter(shutil.which, (BWA_MEM2, BWA))) or [MINIMAP2]) if asked == AUTO else [asked]


def _read_aligner(given: Any) -> str:
    word = re.sub(r"[\s_-]", "", str(given).lower())
    named = {name.replace("-", ""): name for name in ALIGNERS} | {"bwamem": BWA, "mappy": MINIMAP2}
    if word not in named and not re.search(r"[\s/]", str(given).strip()):
        raise ValueError(f"{given!r} should be {', '.join(ALIGNERS)}, or a whole command")
    return named.get(word, str(given))


def _read_adapters(given: Any) -> list[str]:
    words = re.findall(r"[^\s,]+", " ".join(map(str, given)) if isinstance(given, list) else str(given))
    if odd := [word for word in words if not re.fullmatch("[ACGTN]{5,}", word, re.IGNORECASE)]:
        raise ValueError(f"{odd[0]!r} should be five or more bases; for no trimming, write []")
    return [word.upper() for word in words]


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
    """`IN_NAME` or `IN_TAG`, unless they are among the bases."""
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
