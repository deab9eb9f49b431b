"""Write the BED of the positions that had enough fragments to show a variant."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pysam

from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.output.blocks import block_writer, compress
from tapwood.output.text import NEWLINE, TAB, literal, put_byte, put_number, put_text
from tapwood.runtime.errors import TapwoodError
from tapwood.runtime.files import whole_file
from tapwood.runtime.jit import kernel

_LONGEST_LINE = 24  # but for the contig's name


def write_callable(windows: Iterable[tuple[Window, np.ndarray]], output: Path, index: Path) -> None:
    """From each window's `Evidence.callable`, in order. The file is bgzipped, and its index a `.tbi` or a `.csi`."""
    with whole_file(index) as partial_index, whole_file(output) as partial:
        with block_writer(partial, "") as write:
            for contig, runs in _joined_runs(windows):
                name = literal(contig)
                text = np.empty(len(runs) * (len(name) + _LONGEST_LINE), np.uint8)
                write(compress(text[: _format(name, runs, text)]))
        try:
            pysam.tabix_index(
                str(partial), preset="bed", index=str(partial_index), csi=index.suffix == ".csi", force=True
            )
        except OSError as error:
            raise TapwoodError(f"{output}: its index cannot be written; free some space") from error


def _joined_runs(windows: Iterable[tuple[Window, np.ndarray]]) -> Iterator[tuple[str, np.ndarray]]:
    """The runs within the targets. Each window's last is held back, since the next window may go on with it."""
    held = Regions({})
    for window, runs in windows:
        contig = window.contig
        held |= Regions({contig: runs}) & Regions({contig: window.targets})
        for name in held:
            yield name, held[name][:-1] if name == contig else held[name]
        held = Regions({contig: held[contig][-1:]})
    for name in held:
        yield name, held[name]


@kernel
def _format(contig: np.ndarray, runs: np.ndarray, out: np.ndarray) -> int:
    at = 0
    for run in runs:
        at = put_number(out, put_number(out, put_text(out, at, contig), TAB, run[0]), TAB, run[1])
        at = put_byte(out, at, NEWLINE)
    return at
