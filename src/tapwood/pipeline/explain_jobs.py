"""The workflow's jobs that write the top features of each passing variant."""

from pathlib import Path

import numpy as np

from tapwood.calling.records import Caller
from tapwood.calling.settings import CallSettings
from tapwood.chemistry.rates import Chemistry
from tapwood.engine.store import Store
from tapwood.evidence.layout import Evidence
from tapwood.explain.contributions import ModelExplainer, load_with_baselines
from tapwood.explain.table import COLUMNS, HEADER, format_top_features, passing_alleles
from tapwood.features.extract import Features
from tapwood.genome.reference import Reference
from tapwood.genome.window import Window
from tapwood.hts.tabix import CHUNK
from tapwood.model.scores import Scores
from tapwood.output.files import Outputs
from tapwood.output.pieces import Piece, make_piece
from tapwood.pipeline import intermediates as kept
from tapwood.pipeline.common import announce_device
from tapwood.runtime.threads import ordered_map

_PIECES = Store([np.dtype("u1"), np.dtype("u1"), CHUNK], level=0)
"""For each window, the contig's name and the piece of the table."""


def explain(
    evidence: list[Path],
    features: list[Path],
    scores: list[Path],
    reference: Path,
    model: Path,
    chemistry: Chemistry,
    settings: CallSettings,
    top: int,
    device: str,
    threads: int,
    outputs: list[Path],
) -> None:
    """Each list has a file for each shard. The sites are genotyped again, since ploidy too decides what passes."""
    caller = Caller(Reference(reference), chemistry, settings)
    explainer = ModelExplainer(load_with_baselines(model), announce_device(device))

    def process(item: tuple[tuple[Window, Evidence], tuple[Window, Features], Scores]) -> bytes:
        (window, found), (_, rows), scored = item
        passing = passing_alleles(caller.call(window, found, scored), rows, settings.cpgs_only)
        lines = format_top_features(window.contig, rows, *passing, explainer, top)
        return _PIECES.encode([kept.text_array(window.contig), *make_piece(lines, compressed=True)])

    for evidence_file, features_file, scores_file, output in zip(evidence, features, scores, outputs, strict=True):
        counts = kept.read_evidence(evidence_file, observations=False)
        readers = counts, kept.read_features(features_file), kept.read_scores(scores_file)
        _PIECES.write(output, ordered_map(process, zip(*readers, strict=True), threads))


def merge_explanations(pieces: list[Path], reference: Path, output: Path) -> None:
    """Join a sample's shards, without recompression, and index them."""
    with Outputs(max(Reference(reference).lengths.values())) as outputs:
        sink = outputs.open(output, HEADER, COLUMNS)
        for path in pieces:
            for name, data, chunks in _PIECES.read(path):
                sink.add(name.tobytes().decode(), Piece(data, chunks))
