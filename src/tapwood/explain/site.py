"""Take one site through the stages of a call, and keep what each made of it."""

from typing import NamedTuple

import numpy as np

from tapwood.calling.variants import LOW_ML, listed_base
from tapwood.chemistry.conversion import FOREST_NAMES, OB, OT
from tapwood.engine.loop import Engine
from tapwood.engine.sinks import Collector
from tapwood.engine.sources import ReadsSource
from tapwood.explain.contributions import ModelExplainer
from tapwood.explain.words import DESCRIPTIONS, value_in_words
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.model.file import Model
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.errors import TapwoodError


class Contribution(NamedTuple):
    """What a feature, or all the lesser ones together, added to the log-odds."""

    change: float
    words: str
    value: str


class Allele(NamedTuple):
    base: int
    forest: str
    probability: float
    start: float
    steps: list[Contribution]

    @property
    def log_odds(self) -> float:
        return self.start + sum(step.change for step in self.steps)


class Site(NamedTuple):
    contig: str
    position: int
    flank: np.ndarray
    """The reference's bases before the site, at it and after it."""
    counts: np.ndarray
    """Fragments by strand and base."""
    methylable: tuple[bool, ...]
    """By strand, whether the reference would put a cytosine here in a context that the library methylates."""
    filter: int = LOW_ML
    genotype: tuple[int, ...] = ()
    """The called bases, if any passed the gate."""
    alleles: tuple[Allele, ...] = ()
    """The bases that passed the gate, the likeliest first."""

    @property
    def name(self) -> str:
        return f"{self.contig}:{self.position + 1}"

    @property
    def ref(self) -> int:
        return int(self.flank[1])


def parse_site(text: str, reference: Reference) -> tuple[str, int]:
    """The contig and the 0-based position of `chr:position`."""
    regions = parse_regions([text], reference) if ":" in text else Regions({})
    if regions.bases != 1:
        raise TapwoodError(f"site {text}: not one position; write chr:position, such as chr20:123456")
    [contig] = regions
    return contig, int(regions[contig][0, 0])


def explain_site(
    engine: Engine, model: Model, alignments: Alignments, settled: ParseSettings, contig: str, position: int, top: int
) -> Site:
    """What the engine makes of a site, with a step for each allele's `top` features."""
    results = Collector(lambda result: result, "counts", "features", "probabilities", "records")
    engine.run(
        ReadsSource(alignments, Regions({contig: [(position, position + 1)]}), engine.compute, settled), [results]
    )
    bases = alignments.reference.fetch(contig, position - 2, position + 3)
    ahead = {OT: bases[3:].tolist(), OB: bases[1::-1].tolist()}
    methylable = tuple(engine.recipe.chemistry.methylates(strand, *two) for strand, two in ahead.items())
    site = Site(contig, position, bases[1:-1], np.zeros((2, 4), int), methylable)
    result = next((found for found in results.found if found.window.start <= position < found.window.end), None)
    if result is None:
        return site
    site = site._replace(counts=result.counts.fragments[position - result.counts.reference.origin])
    calls, table = result.records.calls, result.records.alleles
    if position not in calls["position"]:
        return site

    [call], own = calls[calls["position"] == position], np.flatnonzero(table.rows["position"] == position)
    own = own[np.argsort(-result.probabilities[own], kind="stable")]
    found = ModelExplainer(model, engine.device).explain(table.rows["kind"][own], result.features[own])
    alleles = [
        Allele(
            base=int(table.bases[table.rows["alt"][row]]),
            forest=FOREST_NAMES[table.rows["kind"][row]],
            probability=float(result.probabilities[row]),
            start=float(start),
            steps=_steps(result.features[row], changes, columns),
        )
        for row, start, changes, columns in zip(own, *found, found.largest(top), strict=True)
    ]
    genotype = [int(listed_base(table, call, place)) for place in call["genotype"][: call["ploidy"]]]
    return site._replace(filter=int(call["filter"]), genotype=tuple(genotype), alleles=tuple(alleles))


def _steps(values: np.ndarray, changes: np.ndarray, columns: np.ndarray) -> list[Contribution]:
    names = [FEATURE_NAMES[column] for column in columns]
    steps = [
        Contribution(float(changes[column]), DESCRIPTIONS[name], value_in_words(name, float(values[column])))
        for name, column in zip(names, columns, strict=True)
    ]
    rest = np.delete(changes, columns)
    return [*steps, Contribution(float(rest.sum()), f"the other {len(rest)} features", "")] if len(rest) else steps
