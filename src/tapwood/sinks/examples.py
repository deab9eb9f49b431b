"""Collect labelled feature rows from a sample with a truth set."""

from tapwood.engine.loop import Report, Sink
from tapwood.engine.products import Result
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.window import Window
from tapwood.model.examples import Examples, Reservoir
from tapwood.model.settings import ModelSettings
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet


class ExampleSink(Sink):
    """This sink labels each window's feature rows by the truth set, and adds them to a reservoir for training."""

    needs = ("alleles", "features")

    def __init__(self, labeller: Labeller, reservoir: Reservoir) -> None:
        self._labeller, self._reservoir = labeller, reservoir

    def prepare(self, result: Result) -> Examples:
        return self._labeller.label(result.window, result.alleles, result.features)

    def add(self, window: Window, prepared: Examples) -> None:
        self._reservoir.add(prepared)


def collect_examples(
    run: SampleRun, truth: TruthSet, training: ModelSettings, reservoir: Reservoir, report: Report | None = None
) -> None:
    """Add a sample's labelled rows, at its own depth and thinned, to the reservoir."""
    source = run.read(truth.confident, [run.settled, *run.profile.thinned(run.parse, training.depths)])
    run.feed([ExampleSink(Labeller(truth, run.reference, training.seed), reservoir)], source, report)
