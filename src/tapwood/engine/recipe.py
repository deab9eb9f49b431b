"""Hold what the stages need to know besides their windows. `sample_run` puts a sample's recipe together."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from tapwood.chemistry.readout import Readout, readout_of
from tapwood.chemistry.table import ChemistryTable, ContextRates
from tapwood.evidence.gate import RAREST, RAREST_SOMATIC
from tapwood.evidence.given import NO_ALLELES, GivenAlleles
from tapwood.evidence.haplotypes import Scoring, scoring_for
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets
from tapwood.genome.window import Window
from tapwood.genotyping import heteroplasmy
from tapwood.genotyping.blocks import BlockJoiner
from tapwood.genotyping.calls import Rules
from tapwood.genotyping.likelihoods import Tables, likelihood_tables
from tapwood.genotyping.ploidy import haploid_regions, mitochondrial
from tapwood.genotyping.reference_confidence import ConfidenceModel
from tapwood.genotyping.settings import CallSettings
from tapwood.model.file import Model
from tapwood.model.scoring import Scorer
from tapwood.phasing.heterozygotes import SupportFinder
from tapwood.phasing.known_phase import PhaseFile
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Device

Needed = TypeVar("Needed")
_DEEPER = 5
"""Where rare alleles are sought, this many times the usual cap on fragments are observed at a site."""


def needed(part: Needed | None) -> Needed:
    """Return a part of a recipe that only some stages need, or raise `ValueError` if it was left out."""
    if part is None:
        raise ValueError("a stage needs a part of the recipe that was left out")
    return part


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A recipe holds the choices of a run, and the tables that are derived from them on first use."""

    reference: Reference | None = None
    chemistry: ChemistryTable = dataclasses.field(default_factory=ChemistryTable)
    model: Model | None = None
    calling: CallSettings = dataclasses.field(default_factory=CallSettings)
    callable_depth: int = 0
    """A position is callable if it has at least this many fragments. With 0, none is."""
    names: bool = False
    """This says whether fragments keep their names."""
    regions: Regions | None = None
    """A gVCF's blocks cover these regions."""
    targets: Targets = dataclasses.field(default_factory=Targets)
    """Depths are summed over these intervals."""
    given: Mapping[str, GivenAlleles] = dataclasses.field(default_factory=dict)
    """For each contig, this holds the alleles to genotype whatever the reads say."""
    phase_file: PhaseFile = dataclasses.field(default_factory=PhaseFile)
    """This is what a phased VCF says of the sample."""
    is_tumour: bool = False
    """This says that an allele may have any fraction, on every contig."""
    device: Device = "cpu"
    """The forests score on this device. The engine sets it."""

    @functools.cached_property
    def context_rates(self) -> ContextRates:
        return self.chemistry.context_rates()

    @functools.cached_property
    def scoring(self) -> Scoring:
        return scoring_for(self.chemistry)

    @functools.cached_property
    def tables(self) -> Tables:
        return likelihood_tables(self.chemistry)

    @functools.cached_property
    def fraction_tables(self) -> Tables:
        return likelihood_tables(self.chemistry, heteroplasmy.FRACTIONS.tolist())

    @functools.cached_property
    def mitochondrial(self) -> list[str]:
        return mitochondrial(self.reference) if self.reference else []

    @functools.cached_property
    def confidence_model(self) -> ConfidenceModel:
        return ConfidenceModel(self.chemistry)

    @functools.cached_property
    def readout(self) -> Readout:
        return readout_of(self.chemistry)

    @functools.cached_property
    def support_finder(self) -> SupportFinder:
        return SupportFinder(self.chemistry)

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(needed(self.model), self.device)

    @functools.cached_property
    def ceilings(self) -> np.ndarray:
        return needed(self.model).ceilings()

    @functools.cached_property
    def haploid(self) -> Regions:
        return haploid_regions(self.reference, self.calling) if self.reference else Regions({})

    def by_fraction(self, contig: str) -> bool:
        """Return whether a contig is called by allele fraction: it is mitochondrial, and not named as haploid."""
        return contig in self.mitochondrial and contig not in self.calling.haploid

    def rarest(self, contig: str) -> int:
        """Return in how many of a contig's fragments a candidate must be shown by one."""
        return RAREST_SOMATIC if self.is_tumour else heteroplasmy.RAREST if contig in self.mitochondrial else RAREST

    def observing(self, contig: str, parse: ParseSettings) -> ParseSettings:
        """Return the settings by which a contig's alleles are observed. A rare allele needs many fragments."""
        return (
            dataclasses.replace(parse, max_coverage=_DEEPER * parse.max_coverage)
            if self.rarest(contig) > RAREST
            else parse
        )

    def rules(self, contig: str) -> Rules:
        return Rules(self.ceilings, self.haploid[contig], float(self.calling.ml), self.calling.all_candidates)

    def given_in(self, window: Window) -> GivenAlleles:
        """Return the given alleles at a window's own positions."""
        return self.given.get(window.contig, NO_ALLELES).between(window.start, window.end)

    def block_joiner(self) -> BlockJoiner:
        return BlockJoiner(needed(self.reference), needed(self.regions), self.haploid)
