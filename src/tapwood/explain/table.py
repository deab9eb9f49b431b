"""The top features of each passing variant, as a table."""

import functools
from pathlib import Path

import numpy as np

from tapwood.calling.records import Records
from tapwood.calling.variants import called_alleles
from tapwood.chemistry.conversion import FOREST_NAMES
from tapwood.engine.loop import Sink
from tapwood.engine.sinks import LinesSink
from tapwood.evidence.alleles import allele_extent
from tapwood.explain.contributions import ModelExplainer
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.bases import decode
from tapwood.hts.tabix import Columns
from tapwood.model.file import Model
from tapwood.output.files import Outputs
from tapwood.output.text import Lines
from tapwood.runtime.device import Device

_HEADER = "#chrom\tpos\tref\talt\tforest\tbaseline_log_odds\tlog_odds\trank\tfeature\tvalue\tcontribution\n"
_COLUMNS = Columns(preset=0, contig=1, start=2, end=2)


def top_features_sink(outputs: Outputs, path: Path, model: Model, device: Device, top: int) -> Sink:
    """A line for each of the `top` features of each ALT of each passing variant, in the VCF's order."""
    explainer = ModelExplainer(model, device)
    lines_of = functools.partial(_format, explainer, top)
    return LinesSink(outputs.open(path, _HEADER, _COLUMNS), lines_of, "records", "features")


def _format(explainer: ModelExplainer, top: int, contig: str, records: Records, features: np.ndarray) -> Lines:
    rows = called_alleles(records.calls[records.calls["reported"] & records.calls["in_target"]])
    alleles, table = records.alleles.rows[rows], features[rows]
    found = explainer.explain(alleles["kind"], table)
    columns, lines = found.largest(top), []
    for row, allele, values, start, changes, largest in zip(rows, alleles, table, *found, columns, strict=True):
        extents = (allele_extent(records.alleles, row, number) for number in range(2))
        ref, alt = (decode(records.alleles.bases[first:end]) for first, end in extents)
        head = (
            f"{contig}\t{allele['position'] + 1}\t{ref}\t{alt}\t"
            f"{FOREST_NAMES[allele['kind']]}\t{start:.3f}\t{start + changes.sum():.3f}"
        )
        lines += [
            f"{head}\t{rank}\t{FEATURE_NAMES[column]}\t{values[column]:.5g}\t{changes[column]:.3f}\n".encode()
            for rank, column in enumerate(largest, 1)
        ]
    positions = np.repeat(alleles["position"].astype(np.int64), columns.shape[1])
    return Lines(np.frombuffer(b"".join(lines), np.uint8), np.cumsum([0, *map(len, lines)]), positions, positions + 1)
