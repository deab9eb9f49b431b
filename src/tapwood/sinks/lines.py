"""Where results go: a sample's files. `store`, `training` and the modules named for sinks have others."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

from tapwood.engine.loop import Sink
from tapwood.engine.result import Result
from tapwood.engine.stages import Recipe
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.genotyping.blocks import BlockJoiner
from tapwood.genotyping.settings import CallSettings
from tapwood.hts.tabix import BED_COLUMNS, VCF_COLUMNS
from tapwood.output.bed import BED_HEADER, format_bed
from tapwood.output.callable import format_runs
from tapwood.output.cytosine_report import CX_COLUMNS, format_cytosines
from tapwood.output.files import OutputFile, Outputs
from tapwood.output.formats import LAYOUTS
from tapwood.output.gvcf import format_blocks, format_gvcf
from tapwood.output.pieces import Piece
from tapwood.output.settings import BIGWIG, CALLABLE, CX
from tapwood.output.text import Lines
from tapwood.output.vcf import format_vcf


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

    def __init__(self, file: OutputFile, joiner: BlockJoiner, records: str) -> None:
        super().__init__(file, format_gvcf, records, "blocks")
        self._joiner, self._contigs, self._contig = joiner, iter(joiner.contigs), ""

    def add(self, window: Window, prepared: Piece) -> None:
        if window.contig != self._contig:
            self._pass_on_to(window.contig)
        super().add(window, prepared)

    def finish(self) -> None:
        self._pass_on_to("")

    def _pass_on_to(self, contig: str) -> None:
        self._contig = contig
        for passed in itertools.takewhile(contig.__ne__, self._contigs):
            self._file.add(
                passed, self._file.piece_of(format_blocks(passed, self._joiner.blocks_without_reads(passed)))
            )


def vcf_sink(outputs: Outputs, path: Path, header: str, calling: CallSettings) -> Sink:
    lines_of = functools.partial(format_vcf, variants_only=calling.variants_only)
    return LinesSink(outputs.open(path, header, VCF_COLUMNS), lines_of, _records_for(calling))


def gvcf_sink(outputs: Outputs, path: Path, header: str, recipe: Recipe) -> Sink:
    return GvcfSink(outputs.open(path, header, VCF_COLUMNS), recipe.joiner(), _records_for(recipe.calling))


def _records_for(calling: CallSettings) -> str:
    return "phased_records" if calling.phase else "records"


def bed_sink(outputs: Outputs, path: Path) -> Sink:
    return LinesSink(outputs.open(path, BED_HEADER, BED_COLUMNS), format_bed, "records")


def format_sink(outputs: Outputs, name: str, path: Path, lengths: dict[str, int]) -> Sink:
    """`name` is `CALLABLE`, or one of `FORMATS`. `lengths` are the contigs'."""
    if name == BIGWIG:
        from tapwood.sinks.bigwig import BigWigSink

        return BigWigSink(outputs, path, lengths)
    if name == CALLABLE:
        return CallableSink(outputs.open(path, "", BED_COLUMNS))
    if name == CX:
        return LinesSink(outputs.open(path, "", CX_COLUMNS), format_cytosines, "cytosines")
    layout = LAYOUTS[name]
    return LinesSink(outputs.open(path, layout.header, layout.columns), layout.lines, "methylation")
