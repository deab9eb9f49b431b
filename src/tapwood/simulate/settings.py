"""Define what a user can choose about a simulated library."""

import re
from dataclasses import dataclass, replace

from tapwood.chemistry.rates import USUAL_BACKGROUND, USUAL_CONVERSION
from tapwood.runtime.errors import TapwoodError

MIN_INSERT = 40
"""The fewest bases in a fragment."""
MAX_INSERT = 1200
"""The most bases in a fragment."""

METHYLOMES = {
    "somatic": (("CA.", 0.01),),
    "neuron": (("CAC", 0.3), ("CA.", 0.08)),
    "plant": (("C.G", 0.5), ("C..", 0.1)),
}
"""The named choices of `SimulatedChemistry.outside_cpgs`."""
DIRECTIONAL, PBAT, NON_DIRECTIONAL, RRBS = PROTOCOLS = "directional", "pbat", "non-directional", "rrbs"
"""The kinds of library. Read 1 is of the original strand, but in PBAT of its copy, and if non-directional of either."""
SLIPPAGES = ("heavy", "pcr", "pcr-free")
PARALOGS = ("mild", "hard")
MAX_PARALOG_SHARE = 0.25
"""The highest share of the genome that may have a paralog."""


def _require(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        raise TapwoodError(f"{name} {value:g}: cannot be simulated; choose a value from {least:g} to {most:g}")


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise TapwoodError(f"{name} {value}: cannot be simulated; choose one of {', '.join(choices)}")


@dataclass(frozen=True)
class SimulatedChemistry:
    """How much is methylated, and how well it converts. The two rates decide whether it is TAPS or bisulfite."""

    conversion_rate: float = USUAL_CONVERSION
    """The chance that a methylated C reads as T."""
    background_rate: float = USUAL_BACKGROUND
    """The chance that an unmethylated C reads as T."""
    methylation: float = 0.85
    """The median β of the genome's methylated bulk. 0 leaves every CpG unmethylated, and 1 methylates every one."""
    outside_cpgs: tuple[tuple[str, float], ...] = METHYLOMES["somatic"]
    """Patterns of trinucleotides, each with its mean β. The first that fits counts."""
    site_spread: float = 0
    """With 0, every site outside CpGs has its context's β. With 1, most lie below it and a few far above."""
    wrong_strand: float = 0
    """The share of fragments that are converted as if they came from the other strand."""
    escaped: float = 0
    """The share of molecules that escape conversion whole, so that all their Cs read as C."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            for share in dict(value).values() if isinstance(value, tuple) else [value]:
                _require(name.replace("_", " "), share, 0, 1)


DEFAULT_CHEMISTRY = SimulatedChemistry()


@dataclass(frozen=True)
class Epialleles:
    """How the methylation of CpGs differs between molecules."""

    correlation: float = 0.0
    """The chance that a CpG follows its molecule's own level. With 1, a molecule's CpGs of equal β are all alike."""
    cpg_spread: float = 0.7
    """The standard deviation of a CpG's log odds of methylation around those of its region."""
    asm_share: float = 0.02
    """The share of the genome with allele-specific methylation (ASM), in which the haplotypes differ."""
    asm_length: int = 1_000
    """The bases in each allele-specific region."""
    asm_betas: tuple[float, float] = (0.92, 0.06)
    """The β of the two haplotypes in such a region. Each region draws which haplotype has which."""

    def __post_init__(self) -> None:
        _require("correlation", self.correlation, 0, 1)
        _require("CpG spread", self.cpg_spread, 0, 10)
        _require("ASM share", self.asm_share, 0, 1)
        _require("ASM length", self.asm_length, 100, 1_000_000)
        for beta in self.asm_betas:
            _require("ASM β", beta, 0, 1)


DEFAULT_EPIALLELES = Epialleles()


@dataclass(frozen=True)
class SimulationSettings:
    """A paired-end library. The defaults are a whole-genome TAPS library."""

    depth: float = 30
    """The mean read depth. Overlapping mates count twice, and adapter bases not at all."""
    seed: int = 1
    read_length: int = 150
    insert_size: float = 420
    """The mean bases in a fragment. `insert_sd` is their standard deviation."""
    insert_sd: float = 100
    binned_qualities: bool = False
    chemistry: SimulatedChemistry = DEFAULT_CHEMISTRY
    m_bias: float = 2
    """The mean number of bases at read 2's 5' end that end repair fills in, and that so read as unmethylated."""
    converted: bool = True
    """False gives the same fragments, errors and alignments with no base converted."""
    sample_name: str | None = None
    """The read group's SM. With None, it is the name of the truth set's sample."""
    slippage: str = "heavy"
    """How often repeats change length. "heavy" is more often than in a usual PCR library, and by one unit only."""
    paralogs: str = "mild"
    """The copies that the reference lacks. "hard" ones vary in size and divergence, have indels, and can be deep."""
    paralog_share: float = 0.025
    """The share of the genome that has such a copy."""
    epialleles: Epialleles = DEFAULT_EPIALLELES
    protocol: str = DIRECTIONAL
    """One of `PROTOCOLS`. RRBS has the sizes and ends that its enzyme gives, and its depth is that of its fragments."""

    draw: int = 0
    """Libraries that differ only in this have other fragments, but the same methylome, paralogs and hard places."""

    def __post_init__(self) -> None:
        _require("depth", self.depth, 0.01, 10_000)
        _require("read length", self.read_length, 50, 250)
        _require("insert size", self.insert_size, MIN_INSERT, MAX_INSERT)
        _require("insert size deviation", self.insert_sd, 0, MAX_INSERT)
        _require("M-bias", self.m_bias, 0, MAX_INSERT)
        _require_choice("slippage", self.slippage, SLIPPAGES)
        _require_choice("paralogs", self.paralogs, PARALOGS)
        _require_choice("protocol", self.protocol, PROTOCOLS)
        _require("paralog share", self.paralog_share, 0, MAX_PARALOG_SHARE)

    def as_cfdna(self) -> "SimulationSettings":
        """Return the same library with the short inserts of cell-free DNA: nine in ten have 120 to 170 bases."""
        return replace(self, insert_size=145, insert_sd=15)


def described(settings: SimulationSettings | SimulatedChemistry) -> str:
    """Return the settings as a BAM's header gives them. Some are named only if they are set."""
    return re.sub(rf", (escaped=0(\.0)?|draw=0|protocol='{DIRECTIONAL}')(?=[,)])", "", str(settings))
