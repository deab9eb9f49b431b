"""The settings of each stage, with the defaults that the commands and the workflow share."""

from dataclasses import dataclass

from tapwood.errors import TapwoodError

MAX_MASK = 250

EndMask = tuple[int, int, int, int]
"""Bases masked at read 1's 5' and 3' ends, then at read 2's."""

AUTO, COHORT = "auto", "cohort"
"""In place of a mask: the one that the library's M-bias calls for, and the widest such among a run's samples."""

FORMATS = {
    "merged": "merged.bed.gz",
    "methylkit": "methylkit.txt.gz",
    "bismark": "bismark.cov.gz",
    "bedgraph": "bedGraph.gz",
    "bedmethyl": "bedmethyl.gz",
}
"""The further formats of methylation, with their files' suffixes."""

STRAND_CONVENTIONS = ("auto", "standard", "reversed")
SEXES = ("unknown", "female", "male")


@dataclass(frozen=True)
class ParseSettings:
    """Which reads and bases become evidence."""

    min_mapq: int = 1
    min_baseq: int = 10
    include_flags: int = 3
    exclude_flags: int = 3852
    mask_ot: EndMask | str = (0, 0, 0, 0)
    mask_ob: EndMask | str = (0, 0, 0, 0)
    """`Profile.settle` puts a mask in place of `AUTO` or `COHORT`, before any read is parsed."""
    max_coverage: int = 1000
    strand_convention: str = "auto"
    callable_depth: int = 0
    """Evidence notes the positions that have this many fragments. With 0, it notes none."""
    keep_fraction: float = 1.0
    """The share of fragments to use. Training thins its samples to learn other depths."""


@dataclass(frozen=True)
class Chemistry:
    """How often a C reads as T. Reads alone cannot tell the first rate from methylation."""

    conversion_rate: float = 0.98
    background_rate: float = 0.003

    def __post_init__(self) -> None:
        if not 0 <= self.background_rate < self.conversion_rate <= 1:
            raise TapwoodError(
                f"conversion rate {self.conversion_rate} and background rate {self.background_rate}: give rates from "
                "0 to 1, with the conversion rate the higher"
            )


@dataclass(frozen=True)
class CallSettings:
    """Which alleles pass, and which rows the VCF holds."""

    ml: float = 0.5
    variants_only: bool = False
    cpgs_only: bool = False
    all_candidates: bool = False
    sex: str = "unknown"
    haploid: tuple[str, ...] = ()


@dataclass(frozen=True)
class SpikeIns:
    """The control contigs. Only the user knows them: lambda is methylated in TAPS kits, and unmethylated in 5-Base."""

    methylated_control: str | None = None
    unmethylated_control: str | None = None

    def __post_init__(self) -> None:
        if len(set(self.contigs)) < len(self.contigs):
            raise TapwoodError(f"control {self.methylated_control}: named as methylated and as unmethylated; choose")

    @property
    def contigs(self) -> list[str]:
        return [contig for contig in (self.methylated_control, self.unmethylated_control) if contig is not None]


@dataclass(frozen=True)
class ModelSettings:
    """How a model is trained."""

    trees: int = 400
    max_depth: int = 20
    min_leaf: int = 5
    depths: tuple[int, ...] = (8, 12, 20, 30, 45)
    """Each sample is also thinned to those of these depths that are well below its own."""
    max_rows: int = 2_000_000
    """The most rows of each class that are held in memory."""
    seed: int = 1


def parse_mask(text: str, words: tuple[str, ...] = (AUTO,)) -> EndMask | str:
    """Read `a,b,c,d`, or one of `words`."""
    if text.strip().lower() in words:
        return text.strip().lower()
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 4 or not all(part.isdecimal() and int(part) <= MAX_MASK for part in parts):
        raise TapwoodError(
            f"end mask {text!r}: give four whole numbers from 0 to {MAX_MASK}, such as 5,0,10,0, "
            f"or {' or '.join(words)}"
        )
    return int(parts[0]), int(parts[1]), int(parts[2]), int(parts[3])
