"""How often a cytosine reads as T."""

from dataclasses import dataclass

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting


@dataclass(frozen=True)
class Chemistry:
    """Reads alone cannot tell the conversion rate from methylation."""

    conversion_rate: float = setting(0.98, "How often a methylated C reads as T.", "--conversion-rate")
    background_rate: float = setting(0.003, "How often an unmethylated C does.", "--background-rate")

    def __post_init__(self) -> None:
        if not 0 <= self.background_rate < self.conversion_rate <= 1:
            raise TapwoodError(
                f"conversion rate {self.conversion_rate} and background rate {self.background_rate}: give rates from "
                "0 to 1, with the conversion rate the higher"
            )
