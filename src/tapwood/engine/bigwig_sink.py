"""The bedGraph's rows as a bigWig."""

from pathlib import Path

import numpy as np
import pyBigWig

from tapwood.engine.loop import Sink
from tapwood.engine.result import Result
from tapwood.genome.window import Window
from tapwood.output.files import Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.runtime.errors import TapwoodError

_ROW = np.dtype([("position", "i4"), ("percent", "f4")])
_MAGIC = b"\x26\xfc\x8f\x88"


class BigWigSink(Sink):
    needs = ("methylation",)

    def __init__(self, outputs: Outputs, path: Path, lengths: dict[str, int]) -> None:
        self._path, self._partial = path, outputs.reserve(path)
        self._track = pyBigWig.open(str(self._partial), "w")
        self._track.addHeader(list(lengths.items()))

    def prepare(self, result: Result) -> np.ndarray:
        chosen = LAYOUTS["bedgraph"].select(result.methylation)
        rows = np.empty(len(chosen), _ROW)
        rows["position"], rows["percent"] = (
            chosen["position"],
            100.0 * chosen["mod"] / (chosen["mod"] + chosen["unmod"]),
        )
        return rows

    def add(self, window: Window, prepared: np.ndarray) -> None:
        if len(prepared):
            self._track.addEntries(
                window.contig, prepared["position"].copy(), values=prepared["percent"].copy(), span=1
            )

    def finish(self) -> None:
        """pyBigWig only prints a failure to finish the file, which then lacks its last four bytes."""
        self._track.close()
        with self._partial.open("rb") as file:
            file.seek(max(self._partial.stat().st_size - len(_MAGIC), 0))
            if file.read() != _MAGIC:
                raise TapwoodError(f"{self._path}: cannot be written; free some space")
