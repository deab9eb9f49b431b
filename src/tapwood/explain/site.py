"""Take one site through the stages of a call, and keep what each made of it."""

from typing import NamedTuple

import numpy as np

from tapwood.calling.records import Caller
from tapwood.chemistry.conversion import CLASS_NAMES
from tapwood.evidence.parse import Piler, parse_window
from tapwood.explain.contributions import ModelExplainer, load_with_baselines
from tapwood.explain.words import DESCRIPTIONS, value_in_words
from tapwood.features.columns import FEATURE_NAMES
from tapwood.features.extract import FeatureExtractor
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.genome.window import HALO, Window
from tapwood.model.scoring import Scorer
from tapwood.pipeline.call import CallJob
from tapwood.profile.library import profile_library
from tapwood.reads.alignments import Alignments
from tapwood.reads.batches import Batches, read_filter
from tapwood.reads.count import add_counts
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import choose_device
from tapwood.runtime.errors import TapwoodError


class Step(NamedTuple):
    """What a feature, or all the lesser ones together, added to the log-odds."""

    change: float
    words: str
    value: str


class Allele(NamedTuple):
    base: int
    forest: str
    probability: float
    start: float
    steps: list[Step]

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
    call: np.void | None = None
    """The `CALL`, if any base passed the gate."""
    alleles: tuple[Allele, ...] = ()
    """Those bases, the likeliest first."""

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


def explain_site(alignments: Alignments, contig: str, position: int, job: CallJob, top: int) -> Site:
    """What `job` would make of a site, with a step for each allele's `top` features."""
    model, device = load_with_baselines(job.model), choose_device(job.device)
    caller = Caller(alignments.reference, job.chemistry, job.calling)
    settings = profile_library(alignments, job.parse, job.threads).settle(job.parse)
    flank = alignments.reference.fetch(contig, position - 1, position + 2)
    site = Site(contig, position, flank, _count(alignments, contig, position, settings))

    window = Window(contig, position, position + 1, np.array([[position, position + 1]]), volume=0)
    evidence, _ = parse_window(alignments, window, settings)
    if position not in evidence.sites["position"]:
        return site
    features = FeatureExtractor(job.chemistry, device).extract(evidence)
    [scores] = Scorer(model, device).score_batch([features])
    [call] = caller.call(window, evidence, scores).calls

    own = np.flatnonzero(features.alleles["position"] == position)
    own = own[np.argsort(-scores.probabilities[own], kind="stable")]
    found = ModelExplainer(model, device).explain(features.alleles["kind"][own], features.table[own])
    alleles = [
        Allele(
            base=int(features.alleles["alt"][row]),
            forest=CLASS_NAMES[features.alleles["kind"][row]],
            probability=float(scores.probabilities[row]),
            start=float(start),
            steps=_steps(features.table[row], changes, columns),
        )
        for row, start, changes, columns in zip(own, *found, found.largest(top), strict=True)
    ]
    return site._replace(call=call, alleles=tuple(alleles))


def _count(alignments: Alignments, contig: str, position: int, settings: ParseSettings) -> np.ndarray:
    """Evidence has counts only for the sites that pass the gate."""
    piler = Piler(alignments.reference, contig, position, position + 1, settings)
    counts = piler.empty_counts()
    for reads in Batches(alignments, contig, read_filter(position, position + 1, settings, HALO)):
        add_counts(piler.pile_up(reads), counts)
    return counts.fragments[0]


def _steps(values: np.ndarray, changes: np.ndarray, columns: np.ndarray) -> list[Step]:
    names = [FEATURE_NAMES[column] for column in columns]
    steps = [
        Step(float(changes[column]), DESCRIPTIONS[name], value_in_words(name, float(values[column])))
        for name, column in zip(names, columns, strict=True)
    ]
    rest = np.delete(changes, columns)
    return [*steps, Step(float(rest.sum()), f"the other {len(rest)} features", "")] if len(rest) else steps
