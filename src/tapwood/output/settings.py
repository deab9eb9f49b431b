"""The outputs besides the VCF and the CpG BED."""

from dataclasses import dataclass

from tapwood.runtime.setting import setting

FORMATS = {
    "merged": "merged.bed.gz",
    "methylkit": "methylkit.txt.gz",
    "bismark": "bismark.cov.gz",
    "bedgraph": "bedGraph.gz",
    "bedmethyl": "bedmethyl.gz",
    "modkit": "modkit.bed.gz",
    "cx": "CX_report.txt.gz",
}
"""The further formats of methylation, with their suffixes in the workflow."""
CALLABLE, CX = "callable", "cx"


@dataclass(frozen=True)
class OutputSettings:
    formats: tuple[str, ...] = setting((), "Further formats of methylation.", choices=tuple(FORMATS))
    callable_depth: int = setting(
        10, "The fragments that make a position callable.", "--callable-depth", minimum=0, config_default=0
    )
    matrices: bool = setting(False, "Write counts for the whole cohort, as CpGs by samples.")
    top_features: int = setting(0, "Write this many of the features behind each passing variant.", minimum=0)
