"""Where results go: a sample's files, and its tallies. `store` and `training` have sinks too."""

import functools
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from tapwood.calling.blocks import Tiler
from tapwood.calling.settings import CallSettings
from tapwood.engine.loop import Sink
from tapwood.engine.result import Result
from tapwood.engine.stages import Recipe
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.callable import format_runs
from tapwood.output.cytosines import CX_COLUMNS, format_cytosines
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.output.gvcf import format_blocks, format_gvcf
from tapwood.output.pieces import Piece
from tapwood.output.settings import CALLABLE, CX
from tapwood.output.text import Lines
from tapwood.output.vcf import format_vcf
from tapwood.qc.drops import drop_warnings
from tapwood.qc.summary import Tallies
from tapwood.qc.tally import Tally, tally_phases, tally_window
from tapwood.reads.view import OUTCOMES

log = logging.getLogger(__name__)


class LinesSink(Sink):
    """A file of lines in order of position. `lines_of` takes the contig's name, and then the products that it needs."""

    def __init__(self, file: OutputFile, lines_of: Callable[..., Lines], *needs: str) -> None:
        self._file, self._lines_of, self.needs = file, lines_of, needs

    def prepare(self, result: Result) -> Piece:
        lines = self._lines_of(result.window.contig, *(getattr(result, name) for name in self.needs))
        return self._file.piece_of(lines)

    def add(self, window: Window, prepared: Piece) -> None:
        self._file.add(window.contig, prepared)


class CallableSink(Sink):
    """The callable runs within the targets. Each window's last is held back, since the next may go on with it."""

    needs = ("callable_runs",)

    def __init__(self, file: OutputFile) -> None:
        self._file, self._held = file, Regions({})

    def prepare(self, result: Result) -> Regions:
        contig = result.window.contig
        return Regions({contig: result.callable_runs}) & Regions({contig: result.window.targets})

    def add(self, window: Window, prepared: Regions) -> None:
        runs = self._held | prepared
        self._held = Regions({window.contig: runs[window.contig][-1:]})
        self._write(runs - self._held)

    def finish(self) -> None:
        self._write(self._held)

    def _write(self, runs: Regions) -> None:
        for contig in runs:
            self._file.add(contig, self._file.piece_of(format_runs(contig, runs[contig])))


class GvcfSink(LinesSink):
    """A contig without reads has no window, so its blocks are written in passing."""

    def __init__(self, file: OutputFile, tiler: Tiler, records: str) -> None:
        super().__init__(file, format_gvcf, records, "blocks")
        self._tiler, self._contigs, self._contig = tiler, iter(tiler.contigs), ""

    def add(self, window: Window, prepared: Piece) -> None:
        if window.contig != self._contig:
            self._pass_on_to(window.contig)
        super().add(window, prepared)

    def finish(self) -> None:
        self._pass_on_to("")

    def _pass_on_to(self, contig: str) -> None:
        self._contig = contig
        for passed in itertools.takewhile(contig.__ne__, self._contigs):
            self._file.add(passed, self._file.piece_of(format_blocks(passed, self._tiler.blocks_without_reads(passed))))


class Collector(Sink):
    """Keeps what a function makes of each window's products."""

    def __init__(self, function: Callable[[Result], Any], *needs: str) -> None:
        self._function, self.needs = function, needs
        self.found: list[Any] = []

    def prepare(self, result: Result) -> Any:
        return self._function(result)

    def add(self, window: Window, prepared: Any) -> None:
        self.found.append(prepared)


class ReadCounter(Sink):
    """Says at the end how many reads were used, and what each filter dropped."""

    needs: Collection[str] = ("read_counts",)
    _warns = True

    def __init__(self, label: str) -> None:
        self._label, self._read_counts = label, np.zeros(len(OUTCOMES), np.int64)

    def prepare(self, result: Result) -> Any:
        return result.read_counts

    def add(self, window: Window, prepared: Any) -> None:
        self._read_counts += prepared

    def finish(self) -> None:
        used, *dropped = self._read_counts.tolist()
        reasons = ", ".join(f"{count:,} {name}" for name, count in zip(OUTCOMES[1:], dropped, strict=True) if count)
        log.info("%s: used %s reads; dropped %s", self._label, f"{used:,}", reasons or "none")
        for warning in drop_warnings(self._read_counts.tolist()) if self._warns else ():
            log.warning("%s: %s", self._label, warning)


class TallySink(ReadCounter):
    """What the QC needs of a call. Contigs are tallied apart, so that the controls can be named afterwards."""

    _warns = False  # the QC does

    def __init__(self, label: str, phase: bool = False) -> None:
        super().__init__(label)
        self.needs = ("read_counts", "records", "methylation", *["phases"] * phase)
        self._by_contig: dict[str, Tally] = defaultdict(Counter)

    def prepare(self, result: Result) -> tuple[np.ndarray, Tally]:
        tally = tally_window(result.records, result.methylation)
        tally.update(tally_phases(result.records, result.phases) if "phases" in self.needs else {})
        return result.read_counts, tally

    def add(self, window: Window, prepared: tuple[np.ndarray, Tally]) -> None:
        super().add(window, prepared[0])
        self._by_contig[window.contig].update(prepared[1])

    @property
    def tallies(self) -> Tallies:
        return Tallies(self._read_counts.tolist(), self._by_contig)


def vcf_sink(outputs: Outputs, path: Path, header: str, calling: CallSettings) -> Sink:
    lines_of = functools.partial(format_vcf, variants_only=calling.variants_only)
    return LinesSink(
        outputs.open(path, header, VCF_COLUMNS), lines_of, "phased_records" if calling.phase else "records"
    )


def gvcf_sink(outputs: Outputs, path: Path, header: str, recipe: Recipe) -> Sink:
    records = "phased_records" if recipe.calling.phase else "records"
    return GvcfSink(outputs.open(path, header, VCF_COLUMNS), recipe.tiler(), records)


def bed_sink(outputs: Outputs, path: Path) -> Sink:
    return LinesSink(outputs.open(path, BED_HEADER, BED_COLUMNS), format_bed, "records")


def format_sink(outputs: Outputs, name: str, path: Path) -> Sink:
    """`name` is `CALLABLE`, or one of `FORMATS`."""
    if name == CALLABLE:
        return CallableSink(outputs.open(path, "", BED_COLUMNS))
    if name == CX:
        return LinesSink(outputs.open(path, "", CX_COLUMNS), format_cytosines, "cytosines")
    layout = LAYOUTS[name]
    return LinesSink(outputs.open(path, layout.header, layout.columns), layout.lines, "methylation")
