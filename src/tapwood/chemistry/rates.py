"""The usual rates of each chemistry, and the rates that a user may set."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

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


TAPS, BISULFITE = "taps", "bisulfite"
CHEMISTRIES = {TAPS: Rates(0.98, 0.003), BISULFITE: Rates(0.03, 0.995)}
"""The usual rates of each chemistry. A library's profile names its row."""
TITLES = {TAPS: "TAPS or 5-Base", BISULFITE: "bisulfite or EM-seq"}
"""What messages call each chemistry."""
AUTO = "auto"
"""In place of a chemistry's name, this asks for the one that the reads show."""
_SPELLINGS = {
    **dict.fromkeys(("", AUTO), AUTO),
    **dict.fromkeys((TAPS, "taps+", "5base", "fivebase"), TAPS),
    **dict.fromkeys((BISULFITE, "bisulphite", "bs", "bsseq", "wgbs", "rrbs", "pbat", "emseq"), BISULFITE),
}
"""The chemistry that each word stands for, once it is in lower case and has no spaces, hyphens or underscores."""
USUAL_CONVERSION, USUAL_BACKGROUND = CHEMISTRIES[TAPS]

_SOUND_RATES = {True: (0.5, 1.0), False: (0.0, 0.2)}
"""The range in which a control's rate is believed, by whether its cytosines should convert. Outside it, the control is
likelier to be misnamed than the chemistry to be so poor."""


def is_sound(rate: float, is_methylated: bool, chemistry: str = TAPS) -> bool:
    """Return whether a methylated control, or an unmethylated one, could have this rate in a chemistry."""
    least, most = _SOUND_RATES[is_methylated == CHEMISTRIES[chemistry].converts_methylated]
    return least <= rate <= most


def read_chemistry(given: Any) -> str:
    """Return `AUTO` or a name in `CHEMISTRIES`, for a chemistry as a user spells it, or raise `ValueError`."""
    if (word := re.sub(r"[\s_-]", "", str(given).lower())) not in _SPELLINGS:
        raise ValueError(f"{given!r} should be {AUTO}, {TAPS} (also for 5-Base) or {BISULFITE} (also for EM-seq)")
    return _SPELLINGS[word]


def _usual(field: str) -> str:
    return " and ".join(f"{getattr(rates, field)} for {name}" for name, rates in CHEMISTRIES.items())


@dataclass(frozen=True)
class Chemistry:
    """What a user says of the chemistry. Only a control's reads can tell its rates from their methylation."""

    conversion_rate: float | None = setting(
        None,
        "How often a methylated C reads as T. Unless set, the methylated control's rate, or else "
        f"{_usual('conversion')}.",
        "--conversion-rate",
        minimum=0,
        maximum=1,
    )
    background_rate: float | None = setting(
        None,
        "How often an unmethylated C does. Unless set, the unmethylated control's rate, or else "
        f"{_usual('background')}.",
        "--background-rate",
        minimum=0,
        maximum=1,
    )
    name: str = setting(
        AUTO,
        f"{TAPS} (also for 5-Base) or {BISULFITE} (also for EM-seq). With {AUTO}, the one that the reads show.",
        "--chemistry",
        metavar="|".join((AUTO, *CHEMISTRIES)),
        read=read_chemistry,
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
                f"with the conversion rate the {'higher' if usual.converts_methylated else 'lower'}, since in "
                f"{TITLES[chemistry]} it is how often a methylated C reads as T"
            )
        return found
