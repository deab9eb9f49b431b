"""The settings that decide which reads and bases become evidence."""

from dataclasses import dataclass
from typing import Any

from tapwood.runtime.setting import setting

MAX_MASK = 250
"""The longest end mask, in bases."""

EndMask = tuple[int, int, int, int]
"""The numbers of bases that are masked at read 1's 5' and 3' ends, and then at read 2's."""
NO_MASK = (0, 0, 0, 0)

AUTO = "auto"
"""In place of a mask, this asks for the one that the library's M-bias calls for."""
NON_DIRECTIONAL = "non-directional"
"""The strand convention of a library in which either read may be of the original strand."""
COHORT = "cohort"
"""In place of a mask, this asks for the widest that any sample of a workflow's run calls for."""


def read_mask(given: Any) -> EndMask | str:
    """Parse an end mask from text like `5,0,10,0`, from four numbers, or from `AUTO` or `COHORT`."""
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if text.strip().lower() in (AUTO, COHORT):
        return text.strip().lower()
    parts = [part.strip() for part in text.split(",")]
    if len(parts) != 4 or not all(part.isdecimal() and int(part) <= MAX_MASK for part in parts):
        raise ValueError(
            f"end mask {text!r}: give four whole numbers from 0 to {MAX_MASK}, such as 5,0,10,0; or {AUTO}; or, in the "
            f"workflow, {COHORT}"
        )
    return int(parts[0]), int(parts[1]), int(parts[2]), int(parts[3])


def _read_flags(given: Any) -> Any:
    return int(given, 16) if str(given).lower().startswith("0x") else given


_FLAGS = {"metavar": "FLAGS", "minimum": 0, "maximum": 0xFFFF, "read": _read_flags}
_MASK = {"metavar": "A,B,C,D|auto", "read": read_mask}


@dataclass(frozen=True)
class ParseSettings:
    """The filters and end masks that reads are parsed with.

    `Profile.settle` fills in the fields that users do not set, and any mask that is `AUTO` or `COHORT`.
    """

    min_mapq: int = setting(1, "The least mapping quality of a read.", "-q --min-mapq", minimum=0, maximum=255)
    min_baseq: int = setting(10, "The least quality of a base.", "-Q --min-baseq", minimum=0, maximum=93)
    include_flags: int | None = setting(
        None,
        "A read needs all of these. Unless they are set, mates must face each other within 2,000 bases, with or "
        "without the proper-pair flag. Flags of pairs do not apply to single-end reads.",
        "-f --include-flags",
        **_FLAGS,
    )
    exclude_flags: int = setting(3852, "A read may have none of these.", "-F --exclude-flags", **_FLAGS)
    mask_ot: EndMask | str = setting(
        AUTO,
        "Bases of OT fragments that give no methylation: at read 1's 5' and 3' ends, then at read 2's. "
        "With auto, those that the library's M-bias calls for.",
        "--nOT",
        key="nOT",
        **_MASK,
    )
    mask_ob: EndMask | str = setting(AUTO, "The same for OB fragments.", "--nOB", key="nOB", **_MASK)
    max_coverage: int = setting(
        1000,
        "The most fragments that score and phase one site, or 0 for no cap. Counts use all.",
        "--max-coverage",
        minimum=0,
        maximum=100_000,
    )
    strand_convention: str = setting(
        AUTO,
        "In a reversed library, such as PBAT, read 2 is the original strand; in a non-directional one, either read is. "
        "With auto, each read group's own, or its aligner's XG, XR or YD tags.",
        "--strand-convention",
        choices=(AUTO, "standard", "reversed", NON_DIRECTIONAL),
    )
    keep_fraction: float = 1.0
    """The share of fragments to use. Training thins its samples to learn other depths."""
    strand_rules: tuple[int, ...] = ()
    """The rule for each of `Alignments.groups`, or one for all. Without any, all follow `strand_convention`."""
    converts_outside_cpgs: bool = False
    """Whether cytosines outside CpGs may read as T. If so, no converted base counts as one of its read's mismatches."""
    converts_nearly_all: bool = False
    """Whether nearly all of them do. If so, a molecule that escaped conversion is found, and gives no methylation."""
    is_chh_methylated: bool = False
    """Whether the library is methylated at CHH, so that it takes more unconverted cytosines to find such a molecule."""
    is_digested: bool = False
    """Whether a restriction enzyme cut the fragments, as in RRBS. Their filled-in ends then give no methylation."""
    primed: tuple[int, int] = (0, 0)
    """The bases at the 5' ends of read 1 and read 2 that are a random primer's. They count for nothing."""
    deliberate_clips: tuple[bool, bool] = (False, False)
    """Whether the reads' 5' ends, and their 3' ends, were clipped on purpose, as primers are. Such clips stay."""
    has_molecules: bool = False
    """Whether the reads have `MOLECULE` tags, by which the two strands of a duplex molecule are known for one."""
    usual_depth: int = 0
    """The library's depth in fragments, before any thinning, or 0 if its depth is uneven."""

    @property
    def masks(self) -> tuple[EndMask, EndMask]:
        """The end masks of OT and of OB. One that is yet to be settled masks nothing."""
        ot, ob = (NO_MASK if isinstance(mask, str) else mask for mask in (self.mask_ot, self.mask_ob))
        return ot, ob

    @property
    def hides_bases(self) -> bool:
        """Whether some reads may have bases that give no methylation, besides those under the end masks."""
        return self.converts_nearly_all or self.is_digested
