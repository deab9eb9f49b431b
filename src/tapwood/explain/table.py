"""The top features of each passing variant, as lines of a table."""

import numpy as np

from tapwood.calling.records import Records
from tapwood.calling.variants import PASS
from tapwood.chemistry.conversion import CLASS_NAMES
from tapwood.explain.contributions import ModelExplainer
from tapwood.features.columns import FEATURE_NAMES
from tapwood.features.extract import Features
from tapwood.genome.bases import LETTERS
from tapwood.hts.tabix import Columns
from tapwood.output.text import Lines

HEADER = "#chrom\tpos\tref\talt\tforest\tbaseline_log_odds\tlog_odds\trank\tfeature\tvalue\tcontribution\n"
COLUMNS = Columns(preset=0, contig=1, start=2, end=2)


def passing_alleles(records: Records, features: Features, cpgs_only: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each ALT of each passing variant of the VCF, in its order: the row of `features`, and the reference base."""
    calls = records.calls[(records.calls["filter"] == PASS) & records.in_target]
    if cpgs_only:
        calls = calls[np.isin(calls["position"], records.cytosines["position"])]
    # The passing alleles come first, so the genotype's highest number is how many there are.
    call, number = np.nonzero(np.arange(1, 3) <= calls["genotype"][:, 1:])
    known = _keys(features.alleles["position"], features.alleles["alt"])
    rows = np.searchsorted(known, _keys(calls["position"][call], calls["alleles"][call, number + 1]))
    return rows, calls["alleles"][call, 0]


def format_top_features(
    contig: str, features: Features, rows: np.ndarray, refs: np.ndarray, explainer: ModelExplainer, top: int
) -> Lines:
    """A line for each of the `top` features of each of those rows."""
    alleles, table = features.alleles[rows], features.table[rows]
    found = explainer.explain(alleles["kind"], table)
    columns, lines = found.largest(top), []
    for allele, ref, values, start, changes, largest in zip(alleles, refs, table, *found, columns, strict=True):
        head = (
            f"{contig}\t{allele['position'] + 1}\t{LETTERS[ref]}\t{LETTERS[allele['alt']]}\t"
            f"{CLASS_NAMES[allele['kind']]}\t{start:.3f}\t{start + changes.sum():.3f}"
        )
        lines += [
            f"{head}\t{rank}\t{FEATURE_NAMES[column]}\t{values[column]:.5g}\t{changes[column]:.3f}\n".encode()
            for rank, column in enumerate(largest, 1)
        ]
    return Lines(
        text=np.frombuffer(b"".join(lines), np.uint8),
        starts=np.cumsum([0, *map(len, lines)]),
        positions=np.repeat(alleles["position"].astype(np.int64), columns.shape[1]),
    )


def _keys(positions: np.ndarray, bases: np.ndarray) -> np.ndarray:
    return positions.astype(np.int64) * len(LETTERS) + bases
