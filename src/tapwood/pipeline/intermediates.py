"""What each of the workflow's intermediate files holds. Most have a record for each window of a shard."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapwood.engine.store import Store
from tapwood.evidence.layout import CPG_COUNTS, SITE, Evidence
from tapwood.features.columns import ALLELE, FEATURE_NAMES
from tapwood.features.extract import Features
from tapwood.features.likelihood import GENOTYPES
from tapwood.genome.window import Window
from tapwood.model.examples import MARK
from tapwood.model.scores import Scores
from tapwood.runtime.threads import Workers

_BYTES, _INTEGERS, _PAIRS = np.dtype("u1"), np.dtype("i8"), np.dtype(("i8", (2,)))
_WINDOW: list[np.dtype] = [_BYTES, _INTEGERS, _PAIRS]
_TABLE, _LIKELIHOODS = np.dtype(("f4", (len(FEATURE_NAMES),))), np.dtype(("i4", (GENOTYPES,)))

EVIDENCE = Store([*_WINDOW, SITE, _INTEGERS, _INTEGERS, CPG_COUNTS, _PAIRS])
FEATURES = Store([*_WINDOW, ALLELE, _TABLE, _LIKELIHOODS])
SCORES = Store([ALLELE, np.dtype("f8"), _LIKELIHOODS])
EXAMPLES = Store([_TABLE, MARK, _PAIRS])


def text_array(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def window_arrays(window: Window) -> list[np.ndarray]:
    return [text_array(window.contig), np.array([window.start, window.end, window.volume]), window.targets]


def read_evidence(
    path: Path, workers: Workers | None = None, observations: bool = True
) -> Iterator[tuple[Window, Evidence]]:
    """The observations are most of the file, and only the features need them."""
    skip = () if observations else (len(_WINDOW) + Evidence._fields.index("observations"),)
    return ((_window(record), Evidence(*record[len(_WINDOW) :])) for record in EVIDENCE.read(path, workers, skip))


def read_features(path: Path, workers: Workers | None = None) -> Iterator[tuple[Window, Features]]:
    return ((_window(record), Features(*record[len(_WINDOW) :])) for record in FEATURES.read(path, workers))


def read_scores(path: Path, workers: Workers | None = None) -> Iterator[Scores]:
    return (Scores(*record) for record in SCORES.read(path, workers))


def _window(record: list[np.ndarray]) -> Window:
    contig, numbers, targets = record[: len(_WINDOW)]
    start, end, volume = numbers.tolist()
    return Window(contig.tobytes().decode(), start, end, targets, volume)
