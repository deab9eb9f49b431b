"""Write a table of the features that moved each passing variant's log-odds most."""

import functools
from pathlib import Path

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.sample_run import SampleRun
from tapwood.explain.contributions import ModelExplainer
from tapwood.explain.spelling import as_in_vcf
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genotyping.calls import called_alleles
from tapwood.hts.tabix import Columns
from tapwood.methylation.reported import Records
from tapwood.model.examples import FOREST_NAMES
from tapwood.output.files import Outputs
from tapwood.output.text import Lines
from tapwood.sinks.lines import LinesSink

_HEADER = "#chrom\tpos\tref\talt\tforest\tbaseline_log_odds\tlog_odds\trank\tfeature\tvalue\tcontribution\n"
_COLUMNS = Columns(preset=0, contig=1, start=2, end=2)


def top_features_sink(run: SampleRun, outputs: Outputs, path: Path) -> Sink:
    """Return a sink that writes a line for each top feature of each ALT of each passing variant, in the VCF's order."""
    explainer = ModelExplainer(run.model, run.engine.device)
    lines_of = functools.partial(_format, explainer, run.outputs.top_features)
    return LinesSink(outputs.open(path, _HEADER, _COLUMNS), lines_of, "records", "features")


def _format(explainer: ModelExplainer, top: int, contig: str, records: Records, features: np.ndarray) -> Lines:
    calls, alleles = records.calls[records.calls["reported"] & records.calls["in_target"]], records.alleles
    rows = called_alleles(calls)
    found = explainer.explain(alleles.rows["kind"][rows], features[rows])
    owners = [call for index, call in enumerate(calls) for _ in called_alleles(calls[index : index + 1])]
    lines, positions = [], []
    for number, (row, call) in enumerate(zip(rows, owners, strict=True)):
        (ref, alt), start, changes = as_in_vcf(alleles, call, row), found.start[number], found.by_feature[number]
        head = (
            f"{contig}\t{call['position'] + 1}\t{ref}\t{alt}\t"
            f"{FOREST_NAMES[alleles.rows[row]['kind']]}\t{start:.3f}\t{start + changes.sum():.3f}"
        )
        for rank, column in enumerate(found.ranked(number)[:top], 1):
            values = f"{FEATURE_NAMES[column]}\t{features[row, column]:.5g}\t{changes[column]:.3f}"
            lines.append(f"{head}\t{rank}\t{values}\n".encode())
            positions.append(call["position"])
    starts = np.array(positions, np.int64)
    return Lines(np.frombuffer(b"".join(lines), np.uint8), np.cumsum([0, *map(len, lines)]), starts, starts + 1)
