"""The stages in their order, each with the products that it gives. To add a product, add a stage here.

A stage's parameters after the recipe and the back end are named for the products that it takes. Only the stages
between a run's source and its sinks are run. Any number of threads may run them at once.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from tapwood.assembly.assemble import Assemblies
from tapwood.engine.products import BYTES, INTEGERS, PAIRS, Place, Product, Stage
from tapwood.engine.recipe import Recipe, needed
from tapwood.evidence.alleles import ALLELE, Alleles, kinds_of
from tapwood.evidence.clusters import CLUSTER, Clusters
from tapwood.evidence.cytosine_counts import CYTOSINE_COUNTS, count_cytosines
from tapwood.evidence.epireads import Epireads, make_epireads
from tapwood.evidence.layout import CPG_COUNTS, SITE, Observations
from tapwood.evidence.observe import Evidence, observe_alleles
from tapwood.evidence.propose import Proposal, propose_from_reads
from tapwood.evidence.segments import SEGMENT
from tapwood.features.columns import FEATURE_NAMES
from tapwood.features.extract import extract_features
from tapwood.genome.window import Window
from tapwood.genotyping import heteroplasmy
from tapwood.genotyping.calls import Scored, call_snvs
from tapwood.genotyping.copies import weigh_copies
from tapwood.genotyping.given import GIVEN_CALL, genotype_given
from tapwood.genotyping.haplotype_pairs import Genotypes, call_clusters
from tapwood.genotyping.likelihoods import GENOTYPES, Likelihoods, weigh_sites
from tapwood.genotyping.reference_confidence import RUN, cpg_confidence, reference_runs
from tapwood.methylation.any_context import call_any_context
from tapwood.methylation.cpgs import Methylation, call_cpgs
from tapwood.methylation.realigned_cpgs import CalledHaplotypes, place_cpgs
from tapwood.methylation.reported import Records, choose_reported
from tapwood.model.guard import grade_evidence, guard
from tapwood.model.rare_guard import least_odds
from tapwood.model.scoring import SCORE
from tapwood.phasing.asm import Scan, scan_sets
from tapwood.phasing.fragment_cpgs import FragmentCpgs, list_cpgs
from tapwood.phasing.fragments import Fragments, join_fragments
from tapwood.phasing.haplotype_counts import Sets, by_phase_set, count_haplotypes
from tapwood.phasing.heterozygotes import Heterozygotes, Shown
from tapwood.phasing.neighbours import Neighbourhood, Part, neighbourhoods
from tapwood.phasing.phase_sets import Phases, phase_windows, with_phases
from tapwood.qc.density import tally_densities
from tapwood.qc.snv_counts import count_snvs
from tapwood.reads.cells import MASKED
from tapwood.reads.counts import Counts, count_fragments, deep_runs
from tapwood.reads.depths import PART, genotyped_bins, target_parts
from tapwood.reads.pileup import Pileup, ReferenceSlice
from tapwood.reads.restore import usable_ends
from tapwood.reads.settings import NO_MASK, ParseSettings
from tapwood.runtime.backend import Array, Backend

Pileups = Iterable[Pileup]

STAGES: list[Stage] = []
PRODUCTS = {
    "window": Product("The `Window` itself.", (BYTES, INTEGERS, PAIRS)),
    "parse": Product("The `ParseSettings` by which the reads were filtered."),
    "read_counts": Product("`READ_COUNTS` of the records that overlap this window and no earlier one.", (INTEGERS,)),
    "reference": Product("The `ReferenceSlice` under the window and its halo."),
    "assemblies": Product("The `Assemblies` of the troubled tiles, by which their reads were aligned anew."),
    "pileups": Product("The window's reads, as one `Pileup` or, where they are too many for memory, several."),
}
"""Every product by its name: first those that a source of reads gives, and then those that the stages add."""


def stages_leading_to(recipe: Recipe, needs: Collection[str], given: Collection[str]) -> list[Stage]:
    """Return the stages that make the needed products from the given ones, with the recipe ready for them."""
    chosen: list[Stage] = []
    missing = {*needs} - {*given, "window"}
    for stage in reversed(STAGES):
        if missing.intersection(stage.gives):
            chosen.insert(0, stage)
            missing = missing.difference(stage.gives).union(stage.takes) - {*given, "window"}
    if missing:
        raise ValueError(f"neither the source nor a stage gives {', '.join(sorted(missing))}")
    for name in itertools.chain.from_iterable(stage.loads for stage in chosen):
        getattr(recipe, name)
    return chosen


def _stage(place: Place, loads: str = "", takes: str = "", **gives: Product) -> Callable[[Callable[..., Any]], None]:
    """Declare a stage. One that runs in order names what it `takes`, since it has no parameter for each."""

    def declare(run: Callable[..., Any]) -> None:
        taken = tuple(takes.split()) or tuple(inspect.signature(run).parameters)[2:]
        STAGES.append(Stage(run, taken, tuple(gives), place, tuple(loads.split())))
        PRODUCTS.update(gives)

    return declare


@_stage(Place.WITH_READS, counts=Product("The `Counts` of fragments at each position of the window and its halo."))
def count(recipe: Recipe, backend: Backend, reference: ReferenceSlice, pileups: Pileups) -> Counts:
    return count_fragments(backend, reference, pileups)


@_stage(
    Place.WITH_READS,
    callable_runs=Product(
        "The (start, end) of each run of positions that is deep enough, in a target or not.", (PAIRS,)
    ),
)
def find_callable(recipe: Recipe, backend: Backend, window: Window, counts: Counts) -> np.ndarray:
    depth = recipe.callable_depth
    return deep_runs(backend, counts, window.start, window.end, depth) if depth else np.empty((0, 2), np.int64)


@_stage(
    Place.WITH_READS,
    genotyped_bins=Product("Whether each bin of the window is deep enough to compare samples in.", (np.dtype("?"),)),
)
def find_genotyped_bins(recipe: Recipe, backend: Backend, window: Window, counts: Counts) -> Array:
    return genotyped_bins(backend, window, counts)


@_stage(Place.WITH_READS, target_parts=Product("`PART` rows: the depths between the edges of the targets.", (PART,)))
def sum_targets(recipe: Recipe, backend: Backend, window: Window, counts: Counts) -> Array:
    return target_parts(backend, window, counts, recipe.targets.edges(window.contig))


@_stage(
    Place.WITH_READS,
    cytosine_counts=Product(
        "A row for each base in a target that may be a cytosine.", (CYTOSINE_COUNTS,), most_tiles=128
    ),
)
def count_any_context(
    recipe: Recipe,
    backend: Backend,
    window: Window,
    parse: ParseSettings,
    reference: ReferenceSlice,
    pileups: Pileups,
    counts: Counts,
) -> Array:
    if parse.masks != (NO_MASK, NO_MASK) or parse.hides_bases:
        counts = count_fragments(backend, reference, pileups, skip=MASKED)
    return count_cytosines(backend, counts, window)


@_stage(
    Place.WITH_READS,
    "context_rates mitochondrial",
    proposal=Product("The `Proposal` of the alleles that the reads show."),
)
def propose(
    recipe: Recipe, backend: Backend, window: Window, pileups: Pileups, assemblies: Assemblies, counts: Counts
) -> Proposal:
    rarest = recipe.rarest(window.contig)
    return propose_from_reads(backend, window, pileups, assemblies, counts, recipe.context_rates, rarest)


@_stage(
    Place.WITH_READS,
    "scoring",
    sites=Product("`SITE` rows over the window and its `MARGIN`, and over any cluster that reaches in.", (SITE,)),
    alleles=Product("The sites' candidate `Alleles`.", (ALLELE, BYTES), Alleles),
    cpgs=Product("`CPG_COUNTS` rows for the CpGs that the reference has or a candidate would make.", (CPG_COUNTS,)),
    clusters=Product("The `Clusters` that were realigned.", (CLUSTER, INTEGERS, SEGMENT, BYTES), Clusters),
    observations=Product("What each fragment shows at each site.", (INTEGERS, INTEGERS), Observations),
    fragment_ids=Product("The id of the fragment behind each observation.", (INTEGERS,), names_fragments=True),
)
def observe(
    recipe: Recipe, backend: Backend, window: Window, proposal: Proposal, pileups: Pileups, parse: ParseSettings
) -> Evidence:
    return observe_alleles(backend, proposal, pileups, recipe.observing(window.contig, parse), recipe.scoring)


@_stage(
    Place.WITH_READS,
    "mitochondrial",
    mitochondrial_observations=Product(
        "The `observations` of a mitochondrial window, and none of another's.", (INTEGERS, INTEGERS), Observations
    ),
)
def keep_mitochondrial(recipe: Recipe, _: Backend, window: Window, observations: Observations) -> Observations:
    """Calls by fraction are made on the host, to which no other window's observations need be copied."""
    return observations if window.contig in recipe.mitochondrial else Observations(*np.zeros((2, 0), INTEGERS))


@_stage(
    Place.WITH_READS,
    "scoring tables haploid",
    given_calls=Product("A `GIVEN_CALL` for each allele of the recipe's list that the window owns.", (GIVEN_CALL,)),
)
def call_given(
    recipe: Recipe, backend: Backend, window: Window, proposal: Proposal, pileups: Pileups, parse: ParseSettings
) -> Array:
    parse = recipe.observing(window.contig, parse)
    observed = functools.partial(observe_alleles, backend, pileups=pileups, settings=parse, scoring=recipe.scoring)
    haploid = recipe.haploid[window.contig]
    return genotype_given(backend, recipe.given_in(window), proposal, observed, recipe.tables, haploid)


@_stage(
    Place.WITH_READS,
    "confidence_model",
    cpg_confidence=Product("The reference confidence at both bases of each of `cpgs`.", (np.dtype(("u1", (2, 2))),)),
)
def grade_cpgs(recipe: Recipe, backend: Backend, counts: Counts, cpgs: Array) -> Array:
    return cpg_confidence(backend, counts, cpgs, recipe.confidence_model)


@_stage(
    Place.WITH_READS,
    "confidence_model",
    reference_runs=Product("`RUN` rows: the reference confidence over the whole window.", (RUN,)),
)
def grade_reference(
    recipe: Recipe,
    backend: Backend,
    window: Window,
    parse: ParseSettings,
    counts: Counts,
    pileups: Pileups,
    alleles: Alleles,
) -> Array:
    return reference_runs(backend, window, counts, pileups, usable_ends(parse), alleles.rows, recipe.confidence_model)


@_stage(
    Place.WITH_READS,
    epireads=Product("The `Epireads` of each pileup.", names_fragments=True, most_record_bytes=320 << 20),
)
def list_epireads(recipe: Recipe, backend: Backend, window: Window, pileups: Pileups, cpgs: Array) -> list[Epireads]:
    return [make_epireads(backend, window, pileup, cpgs, recipe.names) for pileup in pileups]


@_stage(
    Place.DEVICE,
    "tables",
    likelihoods=Product("The sites' `Likelihoods`. They never leave the device.", by_site=True),
    costs=Product("The costs of each site's genotypes.", (np.dtype(("i4", (GENOTYPES,))),), by_site=True),
)
def weigh(
    recipe: Recipe, backend: Backend, sites: Array, alleles: Alleles, observations: Observations
) -> tuple[Likelihoods, Array]:
    return weigh_sites(backend, recipe.tables, sites, alleles, observations)


@_stage(Place.DEVICE, features=Product("A row for each allele.", (np.dtype(("f4", (len(FEATURE_NAMES),))),)))
def describe(
    recipe: Recipe,
    backend: Backend,
    sites: Array,
    alleles: Alleles,
    observations: Observations,
    likelihoods: Likelihoods,
) -> Array:
    return extract_features(backend, sites, alleles, observations, likelihoods, recipe.chemistry.polarity)


@_stage(Place.DEVICE, "scorer", scores=Product("A `SCORE` for each allele, from the forest of its class."))
def score(recipe: Recipe, backend: Backend, alleles: Alleles, features: Array) -> np.ndarray:
    kinds = kinds_of(backend, alleles)
    return recipe.scorer.vote(backend, kinds, features) if len(kinds) else np.empty(0, SCORE)


@_stage(Place.DEVICE, grades=Product("How plain each allele's evidence is, by the guard's rules.", (BYTES,)))
def grade(recipe: Recipe, backend: Backend, features: Array) -> Array:
    return grade_evidence(backend, features)


@_stage(Place.DEVICE, rare_odds=Product("The `least_odds` of each allele, by which a tumour's rare ones are guarded."))
def grade_rare(recipe: Recipe, backend: Backend, features: Array) -> Array:
    return least_odds(backend, features)


@_stage(
    Place.HOST,
    "scorer",
    probabilities=Product("The chance that each allele is real.", (np.dtype("f8"),)),
    disputes=Product("The grade of each allele that its forest rejects, and `ORDINARY` for the others.", (BYTES,)),
)
def calibrate(
    recipe: Recipe, _: Backend, alleles: Alleles, scores: np.ndarray, grades: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return guard(recipe.scorer.calibrate(alleles.rows["kind"], scores), grades)


@_stage(Place.HOST, "ceilings haploid", genotypes=Product("The `Genotypes` of all sites, in the margin too."))
def genotype(
    recipe: Recipe,
    _: Backend,
    window: Window,
    sites: np.ndarray,
    costs: np.ndarray,
    alleles: Alleles,
    probabilities: np.ndarray,
    clusters: Clusters,
    mitochondrial_observations: Observations,
) -> Genotypes:
    scored, rules = Scored(sites, costs, alleles, probabilities), recipe.rules(window.contig)
    genotypes = call_clusters(scored, clusters.rows, rules, call_snvs(scored, rules))
    if recipe.by_fraction(window.contig) and len(sites):
        tables = recipe.fraction_tables
        return heteroplasmy.call_by_fraction(scored, mitochondrial_observations, tables, rules, genotypes)
    return genotypes


@_stage(Place.HOST, copies=Product("A `COPIES` row for each allele of the recipe's list that the window owns."))
def weigh_given(
    recipe: Recipe, _: Backend, window: Window, given_calls: np.ndarray, genotypes: Genotypes
) -> np.ndarray:
    by_fraction = recipe.by_fraction(window.contig)
    return weigh_copies(recipe.given_in(window), given_calls, genotypes, recipe.calling.ml, by_fraction)


@_stage(
    Place.HOST,
    "scoring readout haploid",
    records=Product("The `Records` of variants and CpGs at the window's own positions."),
    methylation=Product("The `Methylation` of the same CpGs, which a finished CpG BED can give too."),
)
def call_methylation(
    recipe: Recipe,
    _: Backend,
    window: Window,
    genotypes: Genotypes,
    cpgs: np.ndarray,
    cpg_confidence: np.ndarray,
    clusters: Clusters,
) -> tuple[Records, Methylation]:
    called = _called_haplotypes(recipe, window, clusters, genotypes)
    rows = call_cpgs(cpgs, cpg_confidence, genotypes.snvs, genotypes.alleles, called.haploid, recipe.readout)
    return choose_reported(window, genotypes, *place_cpgs(called, rows, cpgs), recipe.calling)


@_stage(Place.HOST, "readout", cytosines=Product("A `CYTOSINE_CALL` for each covered cytosine, in any context."))
def call_cytosines(
    recipe: Recipe,
    _: Backend,
    window: Window,
    cytosine_counts: np.ndarray,
    sites: np.ndarray,
    genotypes: Genotypes,
    records: Records,
    clusters: Clusters,
) -> np.ndarray:
    return call_any_context(window, cytosine_counts, sites, genotypes.snvs, records, clusters.rows, recipe.readout)


@_stage(Place.HOST, snv_counts=Product("The `SNV_COUNTS` of the passing SNVs, from which allele balance is judged."))
def count_alleles(recipe: Recipe, _: Backend, records: Records, sites: np.ndarray) -> np.ndarray:
    return count_snvs(records, sites)


@_stage(Place.HOST, densities=Product("The QC's tally of depth and methylation by the density of CpGs."))
def tally_by_density(
    recipe: Recipe, _: Backend, window: Window, records: Records, methylation: Methylation
) -> dict[str, int]:
    return tally_densities(needed(recipe.reference), window, methylation, records.cpgs)


@_stage(
    Place.HOST, "support_finder", heterozygotes=Product("The `Heterozygotes`, with each fragment's allele at each.")
)
def list_heterozygotes(
    recipe: Recipe,
    _: Backend,
    window: Window,
    records: Records,
    sites: np.ndarray,
    observations: Observations,
    fragment_ids: np.ndarray,
    clusters: Clusters,
) -> Heterozygotes:
    shown = Shown(sites, observations, fragment_ids, clusters)
    return recipe.support_finder.find(records, shown, recipe.phase_file.on(window.contig))


@_stage(Place.HOST, "scoring readout haploid", fragment_cpgs=Product("The `FragmentCpgs` at which fragments count."))
def list_fragment_cpgs(
    recipe: Recipe,
    _: Backend,
    window: Window,
    cpgs: np.ndarray,
    clusters: Clusters,
    genotypes: Genotypes,
    records: Records,
    methylation: Methylation,
) -> FragmentCpgs:
    return list_cpgs(methylation, records.cpgs, len(cpgs), _called_haplotypes(recipe, window, clusters, genotypes))


@_stage(
    Place.IN_ORDER,
    takes="window reference_runs records",
    blocks=Product("A gVCF's blocks, as `RUN` rows. The first may start in an earlier window."),
)
def join_blocks(recipe: Recipe, windows: Iterator[tuple[Window, np.ndarray, Records]]) -> Iterator[np.ndarray]:
    return recipe.block_joiner().blocks((window, runs, found.calls, found.alleles) for window, runs, found in windows)


@_stage(
    Place.IN_ORDER, takes="window heterozygotes", phases=Product("The `Phases` of the heterozygotes and fragments.")
)
def phase(recipe: Recipe, windows: Iterator[tuple[Window, Heterozygotes]]) -> Iterator[Phases]:
    return phase_windows(windows)


@_stage(
    Place.IN_ORDER,
    takes="window epireads fragment_cpgs phases",
    neighbourhood=Product("The `Neighbourhood`: what the windows around know of fragments that reach into this one."),
)
def gather_neighbours(recipe: Recipe, windows: Iterator[tuple[Any, ...]]) -> Iterator[Neighbourhood]:
    return neighbourhoods(itertools.starmap(Part, windows), bool(recipe.phase_file.contigs))


@_stage(Place.LAST, phased_records=Product("The `Records` again, with their phase."))
def phase_records(recipe: Recipe, _: Backend, records: Records, phases: Phases) -> Records:
    return with_phases(records, phases)


@_stage(Place.LAST, fragments=Product("Whole `Fragments`, each with its haplotype and its state at each CpG."))
def join_mates(recipe: Recipe, _: Backend, neighbourhood: Neighbourhood) -> Fragments:
    return join_fragments(neighbourhood, recipe.chemistry.polarity)


@_stage(Place.LAST, sets=Product("The fragments that have a haplotype, sorted into their phase `Sets`."))
def sort_by_set(recipe: Recipe, _: Backend, fragments: Fragments) -> Sets:
    return by_phase_set(fragments)


@_stage(Place.LAST, haplotype_counts=Product("`HAPLOTYPE_COUNTS` rows: each haplotype's methylation at each CpG."))
def count_by_haplotype(recipe: Recipe, _: Backend, window: Window, fragments: Fragments, sets: Sets) -> np.ndarray:
    return count_haplotypes(window, fragments, sets)


@_stage(Place.LAST, scan=Product("The `Scan` for regions of allele-specific methylation."))
def scan_for_asm(recipe: Recipe, _: Backend, window: Window, fragments: Fragments, sets: Sets) -> Scan:
    return scan_sets(window, fragments, sets, recipe.phase_file.on(window.contig).long_sets)


def _called_haplotypes(recipe: Recipe, window: Window, clusters: Clusters, genotypes: Genotypes) -> CalledHaplotypes:
    places = window.targets, recipe.haploid[window.contig]
    return CalledHaplotypes(clusters, genotypes.pairs, genotypes.alleles, recipe.scoring, *places, recipe.readout)
