"""The bedGraph's rows as a bigWig."""

from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import pybigtools

from tapwood.engine.loop import Sink
from tapwood.engine.result import Result
from tapwood.genome.window import Window
from tapwood.output.files import Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import work_folder

_ROW = np.dtype([("position", "i4"), ("percent", "f4")])


class BigWigSink(Sink):
    """pybigtools takes all rows in one call, so they wait in a file until the end."""

    needs = ("methylation",)

    def __init__(self, outputs: Outputs, path: Path, lengths: dict[str, int]) -> None:
        self._path, self._partial, self._lengths = path, outputs.reserve(path), lengths
        self._folder = Path(outputs.enter_context(work_folder(path)))
        self._rows = outputs.enter_context((self._folder / "rows").open("w+b"))
        self._counts: list[tuple[str, int]] = []

    def prepare(self, result: Result) -> np.ndarray:
        chosen = LAYOUTS["bedgraph"].select(result.methylation)
        rows = np.empty(len(chosen), _ROW)
        rows["position"], rows["percent"] = (
            chosen["position"],
            100.0 * chosen["mod"] / (chosen["mod"] + chosen["unmod"]),
        )
        return rows

    def add(self, window: Window, prepared: np.ndarray) -> None:
        self._rows.write(prepared.tobytes())
        self._counts.append((window.contig, len(prepared)))

    def finish(self) -> None:
        self._rows.seek(0)
        made = self._folder / "track.bw"  # it goes by the suffix
        count = sum(count for _, count in self._counts)
        # It takes no empty track, so one base is then said to have no value.
        rows = chain.from_iterable(map(self._read, self._counts)) if count else [(min(self._lengths), 0, 1, np.nan)]
        pybigtools.open(str(made), "w").write(self._lengths, iter(rows))
        try:  # it only prints a failure to write
            pybigtools.open(str(made)).close()
        except pybigtools.BBIReadError as error:
            raise TapwoodError(f"{self._path}: cannot be written; free some space") from error
        made.replace(self._partial)

    def _read(self, window: tuple[str, int]) -> Iterator[tuple[str, int, int, float]]:
        rows = np.frombuffer(self._rows.read(window[1] * _ROW.itemsize), _ROW)
        starts = rows["position"]
        return zip(repeat(window[0]), starts.tolist(), (starts + 1).tolist(), rows["percent"].tolist())
