"""The stages in their order, each with the products that it takes and gives."""

import dataclasses
import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tapwood.chemistry.table import ChemistryTable, ContextRates
from tapwood.evidence.alleles import Alleles, kinds_of
from tapwood.evidence.clusters import Clusters
from tapwood.evidence.collect import Evidence, collect_evidence
from tapwood.evidence.cytosine_counts import count_cytosines
from tapwood.evidence.epireads import Epireads, make_epireads
from tapwood.evidence.haplotypes import Scoring, scoring_for
from tapwood.evidence.layout import Observations
from tapwood.features.extract import extract_features
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets
from tapwood.genome.window import Window
from tapwood.genotyping.blocks import BlockJoiner
from tapwood.genotyping.calls import Scored
from tapwood.genotyping.likelihoods import Tables, likelihood_tables
from tapwood.genotyping.ploidy import haploid_regions
from tapwood.genotyping.reference_confidence import reference_runs
from tapwood.genotyping.settings import CallSettings
from tapwood.methylation.any_context import call_any_context, mend_beside_indels
from tapwood.methylation.cpgs import Methylation
from tapwood.methylation.reported import Caller, Records
from tapwood.model.file import Model
from tapwood.model.scoring import SCORE, Scorer
from tapwood.phasing.asm import Scan, scan_sets
from tapwood.phasing.fragment_cpgs import FragmentCpgs, list_cpgs
from tapwood.phasing.fragments import Fragments, join_fragments
from tapwood.phasing.haplotype_counts import Sets, by_phase_set, count_haplotypes
from tapwood.phasing.heterozygotes import Heterozygotes, Shown, SupportFinder
from tapwood.phasing.neighbours import Neighbourhood, Part, neighbourhoods
from tapwood.phasing.phase_sets import Phases, phase_windows, with_phases
from tapwood.qc.density import tally_densities
from tapwood.reads.cells import MASKED
from tapwood.reads.counts import Counts, count_fragments, deep_runs
from tapwood.reads.depths import genotyped_bins, target_parts
from tapwood.reads.pileup import Pileup, ReferenceSlice
from tapwood.reads.settings import NO_MASK, ParseSettings
from tapwood.runtime.backend import Array, Backend
from tapwood.runtime.device import Device


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What the stages need to know besides their windows. Scoring needs the model, and calling the reference too."""

    reference: Reference | None = None
    chemistry: ChemistryTable = dataclasses.field(default_factory=ChemistryTable)
    model: Model | None = None
    calling: CallSettings = dataclasses.field(default_factory=CallSettings)
    callable_depth: int = 0
    """With 0, no position is callable."""
    names: bool = False
    """Whether fragments keep their names."""
    regions: Regions | None = None
    """What a gVCF's blocks cover."""
    targets: Targets = dataclasses.field(default_factory=Targets)
    """Those whose depths are wanted."""

    def joiner(self) -> BlockJoiner:
        if self.reference is None or self.regions is None:
            raise ValueError("blocks need the reference and the regions")
        return BlockJoiner(self.reference, self.regions, haploid_regions(self.reference, self.calling))


class Place(enum.IntEnum):
    """Where a stage runs."""

    WITH_READS = enum.auto()
    """On the device that has the window's reads."""
    DEVICE = enum.auto()
    """On the run's device. Small windows go there in batches, so it may take only sites and what belongs to them."""
    HOST = enum.auto()
    IN_ORDER = enum.auto()
    """On one thread. It iterates over the windows' products, and yields its own for each in turn, when it can."""
    LAST = enum.auto()
    """On the host again."""


class Stage(NamedTuple):
    run: Callable[..., Any]
    """A method of `Stages`. After the back end, its parameters are named for the products that it takes, unless it
    runs in order."""
    takes: tuple[str, ...]
    gives: tuple[str, ...]
    place: Place
    loads: str
    """A costly property that it uses, which is made before any thread starts."""


_STAGES: list[Stage] = []


def _stage(
    place: Place, gives: str, loads: str = "", takes: str = ""
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(run: Callable[..., Any]) -> Callable[..., Any]:
        named = tuple(takes.split()) or tuple(inspect.signature(run).parameters)[2:]
        _STAGES.append(Stage(run, named, tuple(gives.split()), place, loads))
        return run

    return register


class Stages:
    """Any number of threads may run them at once."""

    def __init__(self, recipe: Recipe, device: Device) -> None:
        self._recipe, self._device = recipe, device

    def leading_to(self, needs: Collection[str], given: Collection[str]) -> list[Stage]:
        """The stages that make what is needed from what is given, ready to run."""
        chosen: list[Stage] = []
        missing = {*needs} - {*given, "window"}
        for stage in reversed(_STAGES):
            if missing.intersection(stage.gives):
                chosen.insert(0, stage)
                missing = missing.difference(stage.gives).union(stage.takes) - {*given, "window"}
        if missing:
            raise ValueError(f"neither the source nor a stage gives {', '.join(sorted(missing))}")
        for stage in chosen:
            if stage.loads:
                getattr(self, stage.loads)
        return chosen

    @_stage(Place.WITH_READS, "counts")
    def count(self, backend: Backend, stretch: ReferenceSlice, pileups: Iterable[Pileup]) -> tuple[Counts]:
        return (count_fragments(backend, stretch, pileups),)

    @_stage(Place.WITH_READS, "callable_runs")
    def callable(self, backend: Backend, window: Window, counts: Counts) -> tuple[np.ndarray]:
        depth = self._recipe.callable_depth
        return (deep_runs(backend, counts, window.start, window.end, depth) if depth else np.empty((0, 2), np.int64),)

    @_stage(Place.WITH_READS, "genotyped_bins")
    def mark_bins(self, backend: Backend, window: Window, counts: Counts) -> tuple[Array]:
        return (genotyped_bins(backend, window, counts),)

    @_stage(Place.WITH_READS, "target_parts")
    def sum_targets(self, backend: Backend, window: Window, counts: Counts) -> tuple[Array]:
        return (target_parts(backend, window, counts, self._recipe.targets.edges(window.contig)),)

    @_stage(Place.WITH_READS, "cytosine_counts")
    def count_cytosines(
        self,
        backend: Backend,
        window: Window,
        parse: ParseSettings,
        stretch: ReferenceSlice,
        pileups: Iterable[Pileup],
        counts: Counts,
    ) -> tuple[Array]:
        if parse.masks != (NO_MASK, NO_MASK):
            counts = count_fragments(backend, stretch, pileups, skip=MASKED)
        return (count_cytosines(backend, counts, window),)

    @_stage(Place.WITH_READS, "sites alleles cpgs clusters observations fragment_ids", loads="_library")
    def evidence(
        self, backend: Backend, window: Window, parse: ParseSettings, pileups: Iterable[Pileup], counts: Counts
    ) -> Evidence:
        return collect_evidence(backend, window, parse, pileups, counts, *self._library)

    @_stage(Place.WITH_READS, "reference_runs", loads="_library")
    def grade(self, backend: Backend, window: Window, counts: Counts, alleles: Alleles) -> tuple[Array]:
        return (reference_runs(backend, window, counts, alleles.rows, self._library[0]),)

    @_stage(Place.WITH_READS, "epireads")
    def epiread(
        self, backend: Backend, window: Window, pileups: Iterable[Pileup], cpgs: Array
    ) -> tuple[list[Epireads]]:
        return ([make_epireads(backend, window, pileup, cpgs, self._recipe.names) for pileup in pileups],)

    @_stage(Place.DEVICE, "costs features", loads="_tables")
    def features(self, backend: Backend, sites: Array, alleles: Alleles, observations: Observations) -> tuple[Any, Any]:
        return extract_features(backend, self._tables, sites, alleles, observations)

    @_stage(Place.DEVICE, "votes", loads="_scorer")
    def score(self, backend: Backend, alleles: Alleles, features: Array) -> tuple[np.ndarray]:
        kinds = kinds_of(backend, alleles)
        return (self._scorer.vote(backend, kinds, features) if len(kinds) else np.empty(0, SCORE),)

    @_stage(Place.HOST, "probabilities")
    def calibrate(self, _: Backend, alleles: Alleles, votes: np.ndarray) -> tuple[np.ndarray]:
        return (self._scorer.calibrate(alleles.rows["kind"], votes),)

    @_stage(Place.HOST, "calls records methylation", loads="_caller")
    def call(
        self,
        _: Backend,
        window: Window,
        sites: np.ndarray,
        costs: np.ndarray,
        alleles: Alleles,
        probabilities: np.ndarray,
        cpgs: np.ndarray,
        clusters: Clusters,
    ) -> tuple[np.ndarray, Records, Methylation]:
        return self._caller.call(window, Scored(sites, costs, alleles, probabilities), cpgs, clusters)

    @_stage(Place.HOST, "cytosines")
    def call_cytosines(
        self,
        _: Backend,
        window: Window,
        cytosine_counts: np.ndarray,
        calls: np.ndarray,
        records: Records,
        clusters: Clusters,
    ) -> tuple[np.ndarray]:
        rows = call_any_context(cytosine_counts, calls, records, self._recipe.chemistry)
        return (mend_beside_indels(rows, window, records, clusters.rows),)

    @_stage(Place.HOST, "densities")
    def tally_densities(
        self, _: Backend, window: Window, records: Records, methylation: Methylation
    ) -> tuple[dict[str, int]]:
        if self._recipe.reference is None:
            raise ValueError("densities need the reference")
        return (tally_densities(self._recipe.reference, window, methylation, records.cpgs),)

    @_stage(Place.HOST, "heterozygotes", loads="_voter")
    def vote(
        self,
        _: Backend,
        records: Records,
        sites: np.ndarray,
        observations: Observations,
        fragment_ids: np.ndarray,
        clusters: Clusters,
    ) -> tuple[Heterozygotes]:
        return (self._voter.vote(records, Shown(sites, observations, fragment_ids, clusters)),)

    @_stage(Place.HOST, "fragment_cpgs")
    def list_cpgs(
        self,
        _: Backend,
        window: Window,
        cpgs: np.ndarray,
        clusters: Clusters,
        records: Records,
        methylation: Methylation,
    ) -> tuple[FragmentCpgs]:
        sample = self._caller.sample(window, clusters, records.pairs, records.alleles)
        return (list_cpgs(methylation, records.cpgs, len(cpgs), sample),)

    @_stage(Place.IN_ORDER, "blocks", takes="window reference_runs records")
    def tile(self, windows: Iterator[tuple[Window, np.ndarray, Records]]) -> Iterator[tuple[np.ndarray]]:
        return zip(
            self._recipe.joiner().blocks(
                (window, runs, records.calls, records.alleles) for window, runs, records in windows
            )
        )

    @_stage(Place.IN_ORDER, "phases", takes="window heterozygotes")
    def phase(self, windows: Iterator[tuple[Window, Heterozygotes]]) -> Iterator[tuple[Phases]]:
        return zip(phase_windows(windows))

    @_stage(Place.IN_ORDER, "neighbourhood", takes="window epireads fragment_cpgs phases")
    def look_around(self, windows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Neighbourhood]]:
        return zip(neighbourhoods(itertools.starmap(Part, windows)))

    @_stage(Place.LAST, "phased_records")
    def phase_records(self, _: Backend, records: Records, phases: Phases) -> tuple[Records]:
        return (with_phases(records, phases),)

    @_stage(Place.LAST, "fragments")
    def join(self, _: Backend, neighbourhood: Neighbourhood) -> tuple[Fragments]:
        return (join_fragments(neighbourhood),)

    @_stage(Place.LAST, "sets")
    def sort_by_set(self, _: Backend, fragments: Fragments) -> tuple[Sets]:
        return (by_phase_set(fragments),)

    @_stage(Place.LAST, "haplotype_counts")
    def count_haplotypes(self, _: Backend, window: Window, fragments: Fragments, sets: Sets) -> tuple[np.ndarray]:
        return (count_haplotypes(window, fragments, sets),)

    @_stage(Place.LAST, "scan")
    def scan(self, _: Backend, window: Window, fragments: Fragments, sets: Sets) -> tuple[Scan]:
        return (scan_sets(window, fragments, sets),)

    @functools.cached_property
    def _voter(self) -> SupportFinder:
        return SupportFinder(self._recipe.chemistry)

    @functools.cached_property
    def _library(self) -> tuple[ContextRates, Scoring]:
        return self._recipe.chemistry.context_rates(), scoring_for(self._recipe.chemistry)

    @functools.cached_property
    def _tables(self) -> Tables:
        return likelihood_tables(self._recipe.chemistry)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        if self._recipe.model is None:
            raise ValueError("scoring needs a model")
        return Scorer(self._recipe.model, self._device)

    @functools.cached_property
    def _caller(self) -> Caller:
        recipe = self._recipe
        if recipe.reference is None or recipe.model is None:
            raise ValueError("calling needs the reference and the model")
        return Caller(recipe.reference, recipe.chemistry, recipe.calling, recipe.model.ceilings())
