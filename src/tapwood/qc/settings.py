"""The control contigs."""

from dataclasses import dataclass

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting


@dataclass(frozen=True)
class SpikeIns:
    """Only the user knows them: lambda is methylated in TAPS kits, and unmethylated in 5-Base."""

    methylated_control: str | None = setting(
        None, "Gives the conversion rate.", "--methylated-control", metavar="CONTIG"
    )
    unmethylated_control: str | None = setting(
        None, "Gives the background rate, which otherwise comes from CpCs.", "--unmethylated-control", metavar="CONTIG"
    )

    def __post_init__(self) -> None:
        if len(set(self.contigs)) < len(self.contigs):
            raise TapwoodError(f"control {self.methylated_control}: named as methylated and as unmethylated; choose")

    @property
    def contigs(self) -> list[str]:
        return [contig for contig in (self.methylated_control, self.unmethylated_control) if contig is not None]
