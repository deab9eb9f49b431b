"""Call one sample in memory: windows are parsed and scored on the GPU or by threads, and threads format them."""

import contextlib
import dataclasses
import itertools
import logging
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tapwood.calling.records import Caller
from tapwood.calling.settings import CallSettings
from tapwood.chemistry.rates import Chemistry
from tapwood.engine.windows import plan_windows
from tapwood.evidence.parse import parse_window
from tapwood.features.extract import FeatureExtractor
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.model.file import load_model, model_hash
from tapwood.model.scores import Scores
from tapwood.model.scoring import Scorer
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.files import Outputs, is_compressed
from tapwood.output.header import Provenance, vcf_header
from tapwood.output.pieces import Piece, make_piece
from tapwood.output.vcf import format_vcf
from tapwood.pipeline.common import Parsed, device_batches, log_fates
from tapwood.profile.library import Profile, profile_library
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import FATES
from tapwood.runtime.device import Compute, choose_device, describe_device
from tapwood.runtime.threads import Workers

if TYPE_CHECKING:
    from tapwood.pipeline.on_card import CardParser

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class CallJob:
    """All that a call needs but its reads and regions."""

    vcf: Path | None
    bed: Path | None
    sample: str
    command: str = ""
    model: Path = STARTER_MODEL
    device: str = "auto"
    threads: int = 1
    parse: ParseSettings = dataclasses.field(default_factory=ParseSettings)
    chemistry: Chemistry = dataclasses.field(default_factory=Chemistry)
    calling: CallSettings = dataclasses.field(default_factory=CallSettings)
    thorough_profile: bool = False
    gpu_memory: float = Compute.gpu_memory


class Called(NamedTuple):
    """What a call learnt of the library."""

    profile: Profile
    fates: np.ndarray
    """The records, counted by `FATES`."""


def call_sample(
    alignments: Alignments, regions: Regions, job: CallJob, report: Callable[[int, int], None] | None = None
) -> Called:
    """Write the VCF, the BED or both. `report` is told the work done and the work in all."""
    reference, stages = alignments.reference, _Stages(alignments, job)
    windows = stages.plan(regions)
    done, total, fates = 0, sum(window.volume for window in windows), np.zeros(len(FATES), np.int64)
    made = Provenance(job.sample, job.command, model_hash(job.model), stages.settings, job.chemistry)
    with Outputs(max(reference.lengths.values())) as outputs, Workers(job.threads) as workers:
        sinks = [outputs.open(job.vcf, vcf_header(reference.lengths, made), VCF_COLUMNS)] if job.vcf else []
        sinks += [outputs.open(job.bed, BED_HEADER, BED_COLUMNS)] if job.bed else []
        parts = itertools.chain.from_iterable(workers.map(stages.parse, windows, stages.ahead))
        batches = device_batches(parts, lambda parsed: len(parsed.evidence.sites))
        scored = itertools.chain.from_iterable(workers.map(stages.score, batches, lambda _: 2 + job.threads // 4))
        for parsed, pieces in workers.map(stages.write, scored):
            with stages.timed("join"):
                for sink, piece in zip(sinks, pieces, strict=True):
                    sink.add(parsed.window.contig, piece)
            fates += parsed.fates
            done += parsed.window.volume
            if report:
                report(done, total)
    log_fates(alignments.label, fates)
    log.info("seconds, summed over threads: %s", ", ".join(f"{name} {n:.1f}" for name, n in stages.seconds.items()))
    return Called(stages.profile, fates)


class _Stages:
    """Each stage as a function of its input alone, for any thread to run."""

    def __init__(self, alignments: Alignments, job: CallJob) -> None:
        self._alignments, self._job, self._lock = alignments, job, threading.Lock()
        self.seconds: dict[str, float] = defaultdict(float)
        with self.timed("load"):
            model, device = load_model(job.model), choose_device(job.device)
            self._caller = Caller(alignments.reference, job.chemistry, job.calling)
        with self.timed("profile"):
            self.profile = profile_library(alignments, job.parse, job.threads, job.thorough_profile)
        self.settings = self.profile.settle(job.parse)
        log.info("running on %s", describe_device(device, job.device))
        with self.timed("load"):
            self._extractor, self._scorer = FeatureExtractor(job.chemistry, device), Scorer(model, device)
            self._card = self._card_parser() if device == "gpu" else None

    def _card_parser(self) -> "CardParser | None":
        from tapwood.pipeline.on_card import CardParser, parser_memory

        memory = parser_memory(self._alignments, self._job.gpu_memory)
        return CardParser(self._alignments, self.settings, self._extractor, self._scorer, memory) if memory else None

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        with self._lock:
            self.seconds[stage] += time.perf_counter() - began

    def plan(self, regions: Regions) -> list[Window]:
        return self._card.plan(regions) if self._card else plan_windows(self._alignments, regions)

    def ahead(self, window: Window) -> int:
        """More windows than the card has a place for would only keep threads from writing."""
        return self._card.places if self._card and self._card.takes(window) else sys.maxsize

    def parse(self, window: Window) -> list[Parsed]:
        with self.timed("parse"):
            if self._card:
                return list(self._card.parse(window))
            return [Parsed(window, *parse_window(self._alignments, window, self.settings))]

    def score(self, batch: list[Parsed]) -> list[tuple[Parsed, Scores]]:
        scores: Iterator[Scores] = iter(())
        if unscored := [parsed.evidence for parsed in batch if parsed.scores is None]:
            with self.timed("features"):
                features = self._extractor.extract_batch(unscored)
            with self.timed("score"):
                scores = iter(self._scorer.score_batch(features))
        return [(parsed, parsed.scores or next(scores)) for parsed in batch]

    def write(self, item: tuple[Parsed, Scores]) -> tuple[Parsed, list[Piece]]:
        (parsed, scores), job, pieces = item, self._job, []
        with self.timed("write"):
            contig, records = parsed.window.contig, self._caller.call(parsed.window, parsed.evidence, scores)
            if job.vcf:
                pieces.append(make_piece(format_vcf(contig, records, job.calling), is_compressed(job.vcf)))
            if job.bed:
                pieces.append(make_piece(format_bed(contig, records), is_compressed(job.bed)))
        return parsed, pieces
