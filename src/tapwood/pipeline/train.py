"""Train a model in memory, from one or more samples with truth sets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tapwood.chemistry.rates import Chemistry
from tapwood.engine.windows import plan_windows
from tapwood.evidence.parse import parse_window
from tapwood.features.extract import FeatureExtractor
from tapwood.genome.window import Window
from tapwood.model.examples import Examples, Pool
from tapwood.model.file import Model
from tapwood.model.settings import ModelSettings
from tapwood.model.training import calibrate_model, grow_forests
from tapwood.pipeline.common import thinned
from tapwood.profile.library import profile_library
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Device
from tapwood.runtime.threads import ordered_map
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet


class Control(NamedTuple):
    """A sample with a truth set."""

    name: str
    alignments: Alignments
    truth: TruthSet


@dataclasses.dataclass(frozen=True)
class TrainJob:
    """All that training needs but its samples."""

    device: Device = "cpu"
    threads: int = 1
    parse: ParseSettings = dataclasses.field(default_factory=ParseSettings)
    chemistry: Chemistry = dataclasses.field(default_factory=Chemistry)
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)


def train_model(controls: Sequence[Control], job: TrainJob, report: Callable[[int, int], None] | None = None) -> Model:
    """The samples must share a reference. `report` is told each one's work done and work in all."""
    pool = Pool(job.model.max_rows)
    for control in controls:
        collect_examples(control, job, pool, report)
    examples, reference = pool.examples(), controls[0].alignments.reference
    forests = grow_forests(examples, job.model, job.device, job.threads)
    return calibrate_model(examples, [forests], reference, job.model, job.device, [c.name for c in controls])


def collect_examples(
    control: Control, job: TrainJob, pool: Pool, report: Callable[[int, int], None] | None = None
) -> None:
    """Add a sample's labelled rows, at its own depth and thinned, to the pool."""
    profile = profile_library(control.alignments, job.parse, job.threads)
    full = profile.settle(job.parse)
    extractor = FeatureExtractor(job.chemistry, job.device)
    labeller = Labeller(control.truth, control.alignments.reference, job.model.seed)

    def process(task: tuple[Window, ParseSettings]) -> Examples:
        evidence, _ = parse_window(control.alignments, *task)
        return labeller.label(task[0], extractor.extract(evidence))

    views = [full, *thinned(full, profile.depth, job.model.depths)]
    tasks = [(window, view) for window in plan_windows(control.alignments, control.truth.confident) for view in views]
    for done, examples in enumerate(ordered_map(process, tasks, job.threads), 1):
        pool.add(examples)
        if report:
            report(done, len(tasks))
