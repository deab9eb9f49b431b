"""Put a sample's run together. Every command and job that calls a sample goes through `SampleRun`."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tapwood.chemistry.rates import TITLES, Chemistry
from tapwood.chemistry.table import ChemistryTable
from tapwood.engine.loop import Collector, Engine, Report, Sink, Source
from tapwood.engine.recipe import Recipe, needed
from tapwood.engine.recovery import Recovery
from tapwood.engine.sources import ReadsSource
from tapwood.evidence.given import GivenAlleles
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets, regions_and_targets
from tapwood.genotyping.settings import CallSettings
from tapwood.model.file import Model, load_model
from tapwood.model.somatic import GERMLINE, SOMATIC
from tapwood.model.starter import STARTER_MODEL, starter_for
from tapwood.output.settings import OutputSettings
from tapwood.phasing.known_phase import PhaseFile
from tapwood.profile.library import Profile, profile_library, read_profile
from tapwood.qc.controls import Rate, check_controls, control_counts, sound_rates, unused_controls
from tapwood.qc.settings import SpikeIns
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import AUTO, ParseSettings
from tapwood.runtime.arrays import chosen
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)


@dataclasses.dataclass
class SampleRun:
    """What was asked of one sample, and all that follows from it.

    Each property is worked out when it is first used, so a command can check its cheap inputs before the costly
    profile, and a job names only the files that its stages need.
    """

    compute: Compute
    fasta: Path | None = None
    reads: Sequence[Path] = ()
    region_texts: Sequence[str] = ()
    """The regions as the user wrote them. With none, the whole reference is called."""
    model_path: Path | None = None
    profile_path: Path | None = None
    """Where an earlier job left the library's profile. Without one, it is made from the reads."""
    parse: ParseSettings = dataclasses.field(default_factory=ParseSettings)
    rates: Chemistry = dataclasses.field(default_factory=Chemistry)
    spike_ins: SpikeIns = dataclasses.field(default_factory=SpikeIns)
    calling: CallSettings = dataclasses.field(default_factory=CallSettings)
    outputs: OutputSettings = dataclasses.field(default_factory=OutputSettings)
    given: Mapping[str, GivenAlleles] = dataclasses.field(default_factory=dict)
    """The alleles of `calling.sites`, by contig. Only those in the regions are genotyped."""
    phase_file: PhaseFile = dataclasses.field(default_factory=PhaseFile)
    """What `calling.phased_vcf` says of the sample."""
    thorough: bool = False
    """Whether the profile is for the QC, which needs a larger sample of the reads."""
    is_tumour: bool = False
    """Whether somatic alleles are sought, at any fraction and with a somatic model."""

    @functools.cached_property
    def reference(self) -> Reference:
        return Reference(needed(self.fasta))

    @functools.cached_property
    def alignments(self) -> Alignments:
        return Alignments(self.reads, self.reference)

    @functools.cached_property
    def _regions_and_targets(self) -> tuple[Regions, Targets]:
        return regions_and_targets(self.region_texts, self.reference) if self.fasta else (Regions({}), Targets())

    @property
    def regions(self) -> Regions:
        return self._regions_and_targets[0]

    @property
    def named_regions(self) -> Regions | None:
        """The regions, or None if the user named none."""
        return self.regions if self.region_texts else None

    @property
    def targets(self) -> Targets:
        return self._regions_and_targets[1]

    @property
    def model_file(self) -> Path:
        """The user's model, or else the starter model of the library's chemistry."""
        path = needed(self.model_path)
        return starter_for(self.profile.chemistry_name, self._purpose) if path == STARTER_MODEL else path

    @functools.cached_property
    def model(self) -> Model:
        model = load_model(self.model_file)
        if model.purpose != self._purpose:
            raise TapwoodError(
                f"{self.model_path}: a {model.purpose} model, which cannot call {self._purpose} variants; name no "
                f"model, to get the starter model, or train one with{'' if self.is_tumour else 'out'} --germline"
            )
        if self.model_path != STARTER_MODEL and model.chemistry != (name := self.profile.chemistry_name):
            raise TapwoodError(
                f"{self.model_path}: trained on {TITLES[model.chemistry]} reads, but {', '.join(self.profile.files)} "
                f"has {TITLES[name]} reads; name no model, to get that chemistry's starter model, or train one on it"
            )
        return model

    @functools.cached_property
    def profile(self) -> Profile:
        """The library's profile, with its controls measured, whatever regions are to be called."""
        found = read_profile(self.profile_path) if self.profile_path else self._take_profile()
        return found._replace(is_even=False) if self.is_tumour else found  # A tumour's depth follows its copy number.

    def _take_profile(self) -> Profile:
        check_controls(self.reference, self.spike_ins)
        compute, contigs = self._bare_engine.compute, self.spike_ins.contigs
        compute.expect(("profile", "sites", "records") if self.model_path else ("profile",))
        found = profile_library(self.alignments, self.parse, compute.threads, self.thorough, contigs, self.rates.name)
        if self.thorough:
            found = self._recovery.judge_losses_again(found, self.parse, contigs)
        controls = {contig: self._measure_control(found, contig) for contig in contigs}
        rates = sound_rates(controls, self.spike_ins, found.wrong_strand, found.chemistry_name)
        for warning in () if self.thorough else unused_controls(controls, self.spike_ins, rates):
            log.warning("%s: %s", self.alignments.label, warning)
        return found._replace(controls=controls, control_rates=rates)

    @property
    def settled(self) -> ParseSettings:
        """The settings of parsing, with what the profile learnt."""
        return self.profile.settle(self.parse)

    @functools.cached_property
    def engine(self) -> Engine:
        """The engine with this sample's recipe."""
        regions, has_library = self.regions, bool(self.reads or self.profile_path)
        given = {
            contig: found._replace(rows=chosen(found.rows, regions.contains(contig, found.rows["position"])))
            for contig, found in self.given.items()
        }
        recipe = Recipe(
            reference=self.reference if self.fasta else None,
            regions=regions,
            targets=self.targets,
            model=self.model if self.model_path else None,
            chemistry=self.profile.chemistry(self.rates) if has_library else ChemistryTable(),
            calling=self.calling,
            callable_depth=self.outputs.callable_depth,
            names=self.outputs.per_read,
            given=given,
            phase_file=self.phase_file,
            is_tumour=self.is_tumour,
        )
        return self._bare_engine.following(recipe)

    def matched(self, reads: Sequence[Path]) -> "SampleRun | None":
        """Return the run of this tumour's normal, if it has reads. That finds its own chemistry, masks and strands."""
        parse = dataclasses.replace(self.parse, mask_ot=AUTO, mask_ob=AUTO, strand_convention=AUTO)
        return SampleRun(self.compute, self.fasta, reads, self.region_texts, parse=parse) if reads else None

    def read(
        self,
        regions: Regions | None = None,
        thinnings: Sequence[ParseSettings] | None = None,
        shard: int = 0,
        shards: int = 1,
    ) -> ReadsSource:
        """Return the source of the reads over the run's regions or others, as settled or under each of `thinnings`."""
        compute, regions = self.engine.compute, self.regions if regions is None else regions
        views = [self.settled] if thinnings is None else thinnings
        return ReadsSource(self.alignments_over(regions), regions, compute, *views, shard=shard, shards=shards)

    def alignments_over(self, regions: Regions) -> Alignments:
        """Return the sample's reads, with any that are recovered from its unplaced ones and may bear on `regions`."""
        return self._recovery.over(regions, self.settled)

    def feed(self, sinks: Iterable[Sink], source: Source | None = None, report: Report | None = None) -> None:
        """Run the engine from a source, by default the reads, to some sinks."""
        self.engine.run(source or self.read(), list(sinks), report)

    @property
    def _purpose(self) -> str:
        return SOMATIC if self.is_tumour else GERMLINE

    @functools.cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.alignments, self.compute.threads)

    @functools.cached_property
    def _bare_engine(self) -> Engine:
        return Engine(self.compute)

    def _measure_control(self, profile: Profile, contig: str) -> Rate:
        engine = self._bare_engine.following(Recipe(chemistry=profile.usual_table))
        counts = Collector(lambda result: control_counts(result.window, result.cpgs), "cpgs")
        whole = Regions.whole({contig: self.reference.lengths[contig]})
        engine.run(ReadsSource(self.alignments, whole, engine.compute, profile.settle(self.parse)), [counts])
        return Rate(*np.sum([[0, 0], *counts.found], axis=0).tolist())
