"""The control contigs, and the limits that a sample is held to."""

import re
from dataclasses import dataclass
from typing import Any

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting

NORMAL, TUMOUR, PLASMA = KINDS = "normal", "tumour", "plasma"
"""The kinds of sample."""
_OTHER_WORDS = {"cfdna": PLASMA, "ctdna": PLASMA}
_OF_A_TUMOUR = re.compile(r"((primary|recurrent|metastatic|solid)[ _-]+)*tumou?r|metastasis|metastatic|relapse")


def read_kind(given: Any) -> str:
    word = str(given).strip().lower()
    word = TUMOUR if _OF_A_TUMOUR.fullmatch(word) else word
    if (kind := _OTHER_WORDS.get(word, word)) not in KINDS:
        raise ValueError(f"{given!r} should be {NORMAL}, {TUMOUR} or {PLASMA}")
    return kind


@dataclass(frozen=True)
class SpikeIns:
    """The names of the control contigs.

    Only the user knows which is which: lambda is methylated in TAPS kits, and unmethylated in those of 5-Base,
    bisulfite and EM-seq.
    """

    methylated_control: str | None = setting(
        None,
        "Gives the conversion rate, or in bisulfite the over-conversion.",
        "--methylated-control",
        metavar="CONTIG",
    )
    unmethylated_control: str | None = setting(
        None,
        "Gives the background rate, or in bisulfite the conversion efficiency. Without it, CpCs do.",
        "--unmethylated-control",
        metavar="CONTIG",
    )

    def __post_init__(self) -> None:
        if len(set(self.contigs)) < len(self.contigs):
            raise TapwoodError(f"control {self.methylated_control}: named as methylated and as unmethylated; choose")

    @property
    def contigs(self) -> list[str]:
        return [contig for contig in (self.methylated_control, self.unmethylated_control) if contig is not None]


def _share(default: float, help: str) -> Any:
    return setting(default, help, minimum=0, maximum=1)


@dataclass(frozen=True)
class Limits:
    """The limits on a sample's figures. The defaults are those past which it gets a warning."""

    min_conversion: float = _share(0.95, "Of the methylated control, in TAPS.")
    max_background: float = _share(0.01, "The conversion of unmethylated cytosines, in TAPS.")
    min_depth: float = setting(10, "The median at covered CpGs or, with targets, the mean over them.", minimum=0)
    max_contamination: float = _share(0.03, "The share of fragments from another person.")
    min_mapped: float = _share(0.8, "Of the reads that the workflow aligned.")
    max_duplicates: float = _share(0.4, "Of the mapped reads.")
    max_lost_targets: float = _share(
        0.05, "The share of the targets' bases that have no reads, or whose target dropped out."
    )
    min_efficiency: float = _share(0.98, "The conversion of unmethylated cytosines, in bisulfite.")
    max_over_conversion: float = _share(0.05, "The conversion of the methylated control, in bisulfite.")
    max_escaped: float = _share(0.02, "The share of molecules that escaped conversion whole, in bisulfite.")


FAILING = Limits(0.85, 0.05, 3, 0.1, 0.5, 0.9, 0.3, 0.95, 0.15, 0.1)
"""The default limits past which a sample fails."""
