"""The rates that a user may set."""

from dataclasses import dataclass

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting

USUAL_CONVERSION, USUAL_BACKGROUND = 0.98, 0.003


@dataclass(frozen=True)
class Chemistry:
    """A sample's own reads cannot tell these from its methylation. A control's can."""

    conversion_rate: float | None = setting(
        None,
        f"How often a methylated C reads as T. Unless set, the methylated control's rate, or else {USUAL_CONVERSION}.",
        "--conversion-rate",
        minimum=0,
        maximum=1,
    )
    background_rate: float | None = setting(
        None,
        f"How often an unmethylated C does. Unless set, the unmethylated control's rate, or else {USUAL_BACKGROUND}.",
        "--background-rate",
        minimum=0,
        maximum=1,
    )

    def __post_init__(self) -> None:
        self.rates()

    def rates(self, conversion: float | None = None, background: float | None = None) -> tuple[float, float]:
        """The conversion and background rates: each the user's, or else the one given here, or else the usual one."""
        conversion = next(rate for rate in (self.conversion_rate, conversion, USUAL_CONVERSION) if rate is not None)
        background = next(rate for rate in (self.background_rate, background, USUAL_BACKGROUND) if rate is not None)
        if not 0 <= background < conversion <= 1:
            raise TapwoodError(
                f"conversion rate {conversion} and background rate {background}: give rates from 0 to 1, with the "
                "conversion rate the higher"
            )
        return conversion, background
