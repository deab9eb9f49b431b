"""Call one sample, streaming each window through every stage in memory."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tapwood.calling.records import Caller
from tapwood.calling.variants import Scores
from tapwood.device import choose_device, describe_device
from tapwood.evidence.parse import parse_window
from tapwood.features.extract import FeatureExtractor
from tapwood.genome.regions import Regions
from tapwood.model.file import load_model, model_hash
from tapwood.model.scoring import Scorer
from tapwood.model.starter import STARTER_MODEL
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.files import Outputs, is_compressed
from tapwood.output.header import Provenance, vcf_header
from tapwood.output.pieces import Piece, make_piece
from tapwood.output.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.output.vcf import format_vcf
from tapwood.pipeline.common import log_fates
from tapwood.qc.profile import profile_library
from tapwood.reads.alignments import Alignments
from tapwood.reads.view import FATES
from tapwood.reads.windows import Window, plan_windows
from tapwood.settings import CallSettings, Chemistry, ParseSettings
from tapwood.threads import ordered_map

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


def call_sample(
    alignments: Alignments, regions: Regions, job: CallJob, report: Callable[[int, int], None] | None = None
) -> None:
    """Write the VCF, the BED or both. `report` is told the work done and the work in all."""
    reference, model = alignments.reference, load_model(job.model)
    device = choose_device(job.device)
    caller = Caller(reference, job.chemistry, job.calling)
    profile = profile_library(alignments, job.parse, job.threads)
    parse = dataclasses.replace(job.parse, strand_convention=profile.strand_convention)
    log.info("running on %s", describe_device(device))
    extractor, scorer = FeatureExtractor(job.chemistry, device), Scorer(model, device)

    def process(window: Window) -> tuple[Window, list[Piece], np.ndarray]:
        evidence, fates = parse_window(alignments, window, parse)
        features = extractor.extract(evidence)
        probabilities = scorer.score(features.alleles["kind"], features.table)
        records = caller.call(window, evidence, Scores(features.alleles, probabilities, features.likelihoods))
        pieces = []
        if job.vcf:
            pieces.append(make_piece(format_vcf(window.contig, records, job.calling), is_compressed(job.vcf)))
        if job.bed:
            pieces.append(make_piece(format_bed(window.contig, records), is_compressed(job.bed)))
        return window, pieces, fates

    windows = plan_windows(alignments, regions)
    done, total, all_fates = 0, sum(window.volume for window in windows), np.zeros(len(FATES), np.int64)
    made = Provenance(job.sample, job.command, model_hash(job.model), parse, job.chemistry)
    with Outputs(max(reference.lengths.values())) as outputs:
        sinks = [outputs.open(job.vcf, vcf_header(reference.lengths, made), VCF_COLUMNS)] if job.vcf else []
        sinks += [outputs.open(job.bed, BED_HEADER, BED_COLUMNS)] if job.bed else []
        for window, pieces, fates in ordered_map(process, windows, job.threads):
            for sink, piece in zip(sinks, pieces, strict=True):
                sink.add(window.contig, piece)
            all_fates += fates
            done += window.volume
            if report:
                report(done, total)
    log_fates(alignments.label, all_fates)
