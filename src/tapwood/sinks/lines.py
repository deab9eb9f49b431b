"""Write the outputs that are lines in order of position: the VCF, the gVCF, the callable regions and most tables."""

import collections
import itertools
import sys
from collections.abc import Callable

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.engine.recipe import Recipe, needed
from tapwood.evidence.given import NO_ALLELES
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.genotyping.given import unobserved_calls
from tapwood.output.callable import format_runs
from tapwood.output.files import OutputFile
from tapwood.output.given import format_given
from tapwood.output.gvcf import format_blocks, format_gvcf
from tapwood.output.pieces import Piece
from tapwood.output.text import Lines, interleave
from tapwood.output.vcf import format_vcf


class LinesSink(Sink):
    """This sink writes a file of lines in order of position.

    `lines_of` formats one window's lines. It takes the contig's name, and then the products that are named in `needs`.
    """

    def __init__(self, file: OutputFile, lines_of: Callable[..., Lines], *needs: str) -> None:
        self._file, self._lines_of, self.needs = file, lines_of, needs

    def prepare(self, result: Result) -> Piece:
        lines = self._lines_of(result.window.contig, *(getattr(result, name) for name in self.needs))
        return self._file.piece_of(lines)

    def add(self, window: Window, prepared: Piece) -> None:
        self._file.add(window.contig, prepared)


class CallableSink(Sink):
    """This sink writes the callable intervals within the targets.

    Each window's last interval is held back, since the next window may continue it.
    """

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


class VcfSink(Sink):
    """This sink writes the VCF, with a record for each given allele if there are any.

    Given alleles that lie far from reads have no window, so they are written as the sink passes their positions.
    """

    def __init__(self, file: OutputFile, recipe: Recipe) -> None:
        self._file, self._recipe, self._records = file, recipe, _records_for(recipe)
        self.needs = (self._records, "given_calls") if recipe.given else (self._records,)
        self._contigs, self._done = collections.deque(needed(recipe.reference).lengths if recipe.given else ()), 0

    def prepare(self, result: Result) -> Piece:
        contig, records = result.window.contig, getattr(result, self._records)
        lines = format_vcf(contig, records, self._recipe.calling.variants_only)
        if self._recipe.given:
            given = format_given(contig, self._recipe.given_in(result.window), result.given_calls, records)
            lines = interleave([lines, given])
        return self._file.piece_of(lines)

    def add(self, window: Window, prepared: Piece) -> None:
        self._pass_on_to(window.contig, window.start)
        self._file.add(window.contig, prepared)
        self._done = window.end

    def finish(self) -> None:
        self._pass_on_to("", 0)

    def _pass_on_to(self, contig: str, position: int) -> None:
        """Write the given alleles from the end of the last window up to a position."""
        while self._contigs:
            passed = self._contigs[0]
            end = position if passed == contig else sys.maxsize
            if len((given := self._recipe.given.get(passed, NO_ALLELES).between(self._done, end)).rows):
                calls = unobserved_calls(given, self._recipe.haploid[passed])
                self._file.add(passed, self._file.piece_of(format_given(passed, given, calls)))
            if passed == contig:
                return
            self._contigs.popleft()
            self._done = 0


class GvcfSink(LinesSink):
    """This sink writes the gVCF.

    A contig without reads has no window, so its blocks are written as the sink passes it.
    """

    def __init__(self, file: OutputFile, recipe: Recipe) -> None:
        super().__init__(file, format_gvcf, _records_for(recipe), "blocks")
        self._joiner = recipe.block_joiner()
        self._contigs, self._contig = iter(self._joiner.contigs), ""

    def add(self, window: Window, prepared: Piece) -> None:
        if window.contig != self._contig:
            self._pass_on_to(window.contig)
        super().add(window, prepared)

    def finish(self) -> None:
        self._pass_on_to("")

    def _pass_on_to(self, contig: str) -> None:
        """Write the blocks of the windowless contigs before `contig`, or of all that are left if it is empty."""
        self._contig = contig
        for passed in itertools.takewhile(contig.__ne__, self._contigs):
            self._file.add(
                passed, self._file.piece_of(format_blocks(passed, self._joiner.blocks_without_reads(passed)))
            )


def _records_for(recipe: Recipe) -> str:
    return "phased_records" if recipe.calling.phase else "records"
