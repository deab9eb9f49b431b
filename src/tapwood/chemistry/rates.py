"""The usual rates of each chemistry, and the rates that a user may set."""

from dataclasses import dataclass
from typing import NamedTuple

from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.setting import setting


class Rates(NamedTuple):
    """The chances that a methylated cytosine and an unmethylated one read as T."""

    conversion: float
    """The chance that a methylated cytosine reads as T."""
    background: float
    """The chance that an unmethylated cytosine reads as T."""

    @property
    def converts_methylated(self) -> bool:
        """Whether it is the methylated cytosines that read as T, as in TAPS, and not the others, as after bisulfite."""
        return self.conversion > self.background


TAPS = "taps"
CHEMISTRIES = {TAPS: Rates(0.98, 0.003), "bisulfite": Rates(0.03, 0.995)}
"""The usual rates of each chemistry. A library's profile names its row. 5-Base counts as TAPS, and EM-seq as bisulfite.
The engine can count bisulfite reads, but the profile refuses them, since no forest has been trained on them."""
USUAL_CONVERSION, USUAL_BACKGROUND = CHEMISTRIES[TAPS]

_SOUND_RATES = {True: (0.5, 1.0), False: (0.0, 0.2)}
"""The range in which a control's rate is believed, by whether its cytosines should convert. Outside it, the control is
likelier to be misnamed than the chemistry to be so poor."""


def is_sound(rate: float, is_methylated: bool, chemistry: str = TAPS) -> bool:
    """Return whether a methylated control, or an unmethylated one, could have this rate in a chemistry."""
    least, most = _SOUND_RATES[is_methylated == CHEMISTRIES[chemistry].converts_methylated]
    return least <= rate <= most


@dataclass(frozen=True)
class Chemistry:
    """The rates that a user sets. A sample's own reads cannot tell them from its methylation, but a control's can."""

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

    def rates(self, conversion: float | None = None, background: float | None = None, chemistry: str = TAPS) -> Rates:
        """Return each rate as the user set it, or else as it is given here, or else as the chemistry usually has it."""
        usual = CHEMISTRIES[chemistry]
        choices = zip((self.conversion_rate, self.background_rate), (conversion, background), usual, strict=True)
        found = Rates(*(next(rate for rate in some if rate is not None) for some in choices))
        low, high = found[::-1] if usual.converts_methylated else found
        if not 0 <= low < high <= 1:
            raise TapwoodError(
                f"conversion rate {found.conversion} and background rate {found.background}: give rates from 0 to 1, "
                f"with the conversion rate the {'higher' if usual.converts_methylated else 'lower'}"
            )
        return found
