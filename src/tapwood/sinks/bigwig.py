"""Write the bedGraph's rows, each a cytosine's percentage of methylation, as a bigWig."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.genome.window import Window
from tapwood.output.bigwig import ROW, ZOOMS, BigWigWriter
from tapwood.output.files import Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.runtime.errors import TapwoodError


class BigWigSink(Sink):
    """This sink writes the bigWig.

    Rows wait until their record of the coarsest zoom level is complete, so the file does not depend on where windows
    end.
    """

    needs = ("methylation",)

    def __init__(self, outputs: Outputs, path: Path, lengths: dict[str, int]) -> None:
        self._path, self._file = path, outputs.reserve(path).open("wb")
        outputs.callback(self._abandon)
        self._stretch, self._waiting = ("", 0), list[np.ndarray]()
        with self._writing():
            self._writer = BigWigWriter(self._file, lengths)

    def prepare(self, result: Result) -> np.ndarray:
        chosen = LAYOUTS["bedgraph"].select(result.methylation)
        rows = np.empty(len(chosen), ROW)
        rows["position"], rows["value"] = chosen["position"], 100.0 * chosen["mod"] / (chosen["mod"] + chosen["unmod"])
        return rows

    def add(self, window: Window, prepared: np.ndarray) -> None:
        stretches = prepared["position"] // ZOOMS[-1]
        for number in np.unique(stretches).tolist():
            if (window.contig, number) != self._stretch:
                self._write_waiting()
                self._stretch = window.contig, number
            self._waiting.append(prepared[stretches == number])

    def finish(self) -> None:
        self._write_waiting()
        with self._writing():
            self._writer.finish()
            self._file.close()

    def _write_waiting(self) -> None:
        if self._waiting:
            with self._writing():
                self._writer.add(self._stretch[0], np.concatenate(self._waiting))
            self._waiting.clear()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TapwoodError(f"{self._path}: cannot be written ({error.strerror}); free some space") from error

    def _abandon(self) -> None:
        """Close the file quietly. After a failed write, closing fails too, and that must not hide the first error."""
        with contextlib.suppress(OSError):
            self._file.close()
