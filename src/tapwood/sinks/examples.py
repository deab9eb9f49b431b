"""Collect labelled feature rows from a sample with a truth set."""

from tapwood.engine.loop import Engine, Report, Sink
from tapwood.engine.result import Result
from tapwood.engine.sources import ReadsSource
from tapwood.genome.window import Window
from tapwood.model.examples import Examples, Reservoir
from tapwood.model.settings import ModelSettings
from tapwood.profile.library import Profile
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet


class ExampleSink(Sink):
    needs = ("alleles", "features")

    def __init__(self, labeller: Labeller, reservoir: Reservoir) -> None:
        self._labeller, self._reservoir = labeller, reservoir

    def prepare(self, result: Result) -> Examples:
        return self._labeller.label(result.window, result.alleles, result.features)

    def add(self, window: Window, prepared: Examples) -> None:
        self._reservoir.add(prepared)


def collect_examples(
    engine: Engine,
    alignments: Alignments,
    profile: Profile,
    truth: TruthSet,
    parse: ParseSettings,
    training: ModelSettings,
    reservoir: Reservoir,
    report: Report | None = None,
) -> None:
    """Add a sample's labelled rows, at its own depth and thinned, to the reservoir."""
    views = profile.settle(parse), *profile.thinned(parse, training.depths)
    sink = ExampleSink(Labeller(truth, alignments.reference, training.seed), reservoir)
    engine.run(ReadsSource(alignments, truth.confident, engine.compute, *views), [sink], report)
