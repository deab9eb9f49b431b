"""The workflow's jobs from reads to results. Each runs one stage on one or more shards, from files to files."""

import json
from pathlib import Path

import numpy as np

from tapwood.calling.records import Caller
from tapwood.calling.settings import CallSettings
from tapwood.chemistry.rates import Chemistry
from tapwood.engine.windows import deal_shards, plan_windows
from tapwood.evidence.layout import Evidence
from tapwood.evidence.parse import parse_window
from tapwood.features.extract import FeatureExtractor, Features
from tapwood.genome.reference import Reference
from tapwood.genome.regions import parse_regions
from tapwood.genome.window import Window
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.model.file import load_model, model_hash
from tapwood.model.scores import Scores
from tapwood.model.scoring import Scorer
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.files import Outputs
from tapwood.output.header import Provenance, vcf_header
from tapwood.output.pieces import Piece, make_piece
from tapwood.output.vcf import format_vcf
from tapwood.pipeline import intermediates as kept
from tapwood.pipeline.call import CallJob, call_sample
from tapwood.pipeline.common import announce_device, device_batches, log_fates, thinned
from tapwood.profile.library import profile_library, read_profile
from tapwood.reads.alignments import Alignments
from tapwood.reads.settings import ParseSettings
from tapwood.reads.view import FATES
from tapwood.runtime.files import write_text
from tapwood.runtime.threads import Workers, ordered_map


def profile(reads: list[Path], reference: Path, settings: ParseSettings, threads: int, output: Path) -> None:
    found = profile_library(Alignments(reads, Reference(reference)), settings, threads, thorough=True)
    write_text(output, json.dumps(found._asdict()))


def parse(
    reads: list[Path],
    reference: Path,
    profile: Path,
    regions: list[str],
    settings: ParseSettings,
    thin_to: list[int],
    shard: int,
    shards: int,
    threads: int,
    output: Path,
    fates: Path,
) -> None:
    """With `thin_to`, the evidence at each of those depths; else at the sample's own."""
    alignments = Alignments(reads, Reference(reference))
    settings, depth = _settled(settings, profile)
    views = list(thinned(settings, depth, thin_to)) if thin_to else [settings]
    windows = deal_shards(plan_windows(alignments, parse_regions(regions, alignments.reference)), shards)[shard]
    all_fates = [np.zeros(len(FATES), np.int64)]

    def process(task: tuple[Window, ParseSettings]) -> bytes:
        evidence, counts = parse_window(alignments, *task)
        all_fates.append(counts)
        return kept.EVIDENCE.encode([*kept.window_arrays(task[0]), *evidence])

    kept.EVIDENCE.write(output, ordered_map(process, [(window, view) for window in windows for view in views], threads))
    write_text(fates, json.dumps(np.sum(all_fates, axis=0).tolist()))
    if windows and not thin_to:
        log_fates(f"{alignments.label}, shard {shard}", np.sum(all_fates, axis=0))


def features(evidence: list[Path], chemistry: Chemistry, device: str, threads: int, outputs: list[Path]) -> None:
    extractor = FeatureExtractor(chemistry, announce_device(device))

    def process(batch: list[tuple[Window, Evidence]]) -> bytes:
        windows, parts = zip(*batch, strict=True)
        found = zip(windows, extractor.extract_batch(parts), strict=True)
        return b"".join(kept.FEATURES.encode([*kept.window_arrays(window), *rows]) for window, rows in found)

    with Workers(threads) as workers:
        for shard, output in zip(evidence, outputs, strict=True):
            batches = device_batches(kept.read_evidence(shard, workers), lambda item: len(item[1].sites))
            kept.FEATURES.write(output, workers.map(process, batches))


def score(features: list[Path], model: Path, device: str, threads: int, outputs: list[Path]) -> None:
    scorer = Scorer(load_model(model), announce_device(device))

    def process(batch: list[Features]) -> bytes:
        return b"".join(map(kept.SCORES.encode, scorer.score_batch(batch)))

    with Workers(threads) as workers:
        for shard, output in zip(features, outputs, strict=True):
            tables = (rows for _, rows in kept.read_features(shard, workers))
            kept.SCORES.write(output, workers.map(process, device_batches(tables, lambda rows: len(rows.alleles))))


def write(
    evidence: list[Path],
    scores: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    sample: str,
    command: str,
    settings: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    threads: int,
    vcf: Path,
    bed: Path,
) -> None:
    genome = Reference(reference)
    caller = Caller(genome, chemistry, calling)
    made = Provenance(sample, command, model_hash(model), _settled(settings, profile)[0], chemistry)

    def process(item: tuple[tuple[Window, Evidence], Scores]) -> tuple[str, Piece, Piece]:
        (window, found), scored = item
        records = caller.call(window, found, scored)
        vcf_piece = make_piece(format_vcf(window.contig, records, calling), compressed=True)
        return window.contig, vcf_piece, make_piece(format_bed(window.contig, records), compressed=True)

    with Outputs(max(genome.lengths.values())) as outputs, Workers(threads) as workers:
        all_evidence = (item for shard in evidence for item in kept.read_evidence(shard, workers, observations=False))
        all_scores = (scored for shard in scores for scored in kept.read_scores(shard, workers))
        vcf_sink = outputs.open(vcf, vcf_header(genome.lengths, made), VCF_COLUMNS)
        bed_sink = outputs.open(bed, BED_HEADER, BED_COLUMNS)
        for contig, vcf_piece, bed_piece in workers.map(process, zip(all_evidence, all_scores, strict=True)):
            vcf_sink.add(contig, vcf_piece)
            bed_sink.add(contig, bed_piece)


def call(
    reads: list[Path],
    reference: Path,
    profile: Path,
    model: Path,
    regions: list[str],
    sample: str,
    command: str,
    settings: ParseSettings,
    chemistry: Chemistry,
    calling: CallSettings,
    device: str,
    gpu_memory: float,
    threads: int,
    vcf: Path,
    bed: Path,
    fates: Path,
) -> None:
    """Every stage from `parse` to `write`, through memory."""
    alignments, settled = Alignments(reads, Reference(reference)), _settled(settings, profile)[0]
    job = CallJob(vcf, bed, sample, command, model, device, threads, settled, chemistry, calling, gpu_memory=gpu_memory)
    called = call_sample(alignments, parse_regions(regions, alignments.reference), job)
    write_text(fates, json.dumps(called.fates.tolist()))


def _settled(settings: ParseSettings, profile: Path) -> tuple[ParseSettings, int]:
    found = read_profile(profile)
    return found.settle(settings), found.depth
