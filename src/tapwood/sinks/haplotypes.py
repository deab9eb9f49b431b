"""Write the outputs that are made of whole fragments: allele-specific regions, the per-read table and the PAT."""

import collections
import logging
import tempfile
import weakref
from pathlib import Path

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.engine.sample_run import SampleRun
from tapwood.genome.cpg_index import CpgIndex, in_index_order
from tapwood.genome.reference import Reference, name_a_few
from tapwood.genome.same_build import pair_contigs
from tapwood.genome.window import Window
from tapwood.output.files import OutputFile
from tapwood.output.haplotypes import format_regions
from tapwood.output.pat import format_pat
from tapwood.output.per_read import format_fragments
from tapwood.output.pieces import Piece, by_rows
from tapwood.phasing.asm import REGION, Scan, join_regions, q_values
from tapwood.phasing.known_phase import PhaseFile
from tapwood.phasing.mixed_cells import discounted_p
from tapwood.qc.imbalance import at_positions, minor_fractions
from tapwood.runtime.arrays import joined
from tapwood.runtime.threads import Workers

log = logging.getLogger(__name__)


class AsmSink(Sink):
    """This sink writes the regions of allele-specific methylation whose q-value is at most `most_q`.

    A q-value depends on every test of the run, and a p-value on the allele balance far around, so the candidate regions
    wait in memory until its end.
    """

    needs = ("scan", "snv_counts")

    def __init__(self, file: OutputFile, most_q: float, phase_file: PhaseFile) -> None:
        self._file, self._most_q, self._phase_file = file, most_q, phase_file
        self._by_contig: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._snvs: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._tests = self._weight = 0
        self.passed: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        """After `finish`, this holds each contig's `REGION`s that were written, and their q-values."""

    def prepare(self, result: Result) -> tuple[Scan, np.ndarray]:
        return result.scan, result.snv_counts

    def add(self, window: Window, prepared: tuple[Scan, np.ndarray]) -> None:
        scan, snvs = prepared
        self._tests, self._weight = self._tests + scan.tests, self._weight + scan.weight
        self._snvs[window.contig].append(snvs)
        if len(scan.regions):
            self._by_contig[window.contig].append(scan.regions)

    def finish(self) -> None:
        found = {contig: np.concatenate(parts) for contig, parts in self._by_contig.items()}
        snvs = [joined(self._snvs[contig]) for contig in found]
        for regions, rows, minors in zip(found.values(), snvs, minor_fractions(snvs), strict=True):
            regions["p"] = discounted_p(regions, at_positions(rows["position"], minors, regions["start"]))
        every = np.concatenate([np.empty(0, REGION), *found.values()])
        q = q_values(every["p"], every["weight"] / self._weight)
        for contig, regions in found.items():
            own, q = q[: len(regions)], q[len(regions) :]
            order = np.lexsort((regions["phase_set"], regions["end"], regions["start"]))
            order = order[own[order] <= self._most_q]
            self.passed[contig] = join_regions(regions[order], own[order], self._phase_file.on(contig).long_sets)
            self._file.add(contig, self._file.piece_of(format_regions(self._phase_file, contig, *self.passed[contig])))
        count = sum(len(regions) for regions, _ in self.passed.values())
        log.info("%s allele-specific regions at q <= %g, from %s tests", f"{count:,}", self._most_q, f"{self._tests:,}")


class PerReadSink(Sink):
    """This sink writes a row for each fragment. A window's text would be large, so it is compressed part by part."""

    needs = ("fragments",)

    def __init__(self, file: OutputFile) -> None:
        self._file = file

    def prepare(self, result: Result) -> list[Piece]:
        parts = format_fragments(result.window.contig, result.fragments)
        return [self._file.piece_of(lines, by_rows) for lines in parts]

    def add(self, window: Window, prepared: list[Piece]) -> None:
        for piece in prepared:
            self._file.add(window.contig, piece)


class PatSink(Sink):
    """This sink writes wgbstools' PAT.

    The contigs take their names and their CpGs' numbers from the run's `pat_reference`, or else from its reference.
    Where the reference's order of contigs is not that of the CpG index, a contig that comes too soon waits in a
    temporary file.
    """

    needs = ("fragments",)

    def __init__(self, file: OutputFile, run: SampleRun) -> None:
        reference, numbered_by = run.reference, run.outputs.pat_reference
        self._file, self._fasta = file, Reference(Path(numbered_by)) if numbered_by else reference
        names = pair_contigs(reference, self._fasta) if numbered_by else {name: name for name in reference.lengths}
        with_reads = run.alignments_over(run.regions).volumes
        called = [name for name in reference.lengths if name in with_reads and len(run.regions[name])]
        log.info("the PAT numbers the CpGs of %s", self._fasta.path)
        if lacking := [name for name in called if name not in names]:
            log.warning(
                "the PAT leaves out %d contig(s) that %s lacks (%s)", len(lacking), numbered_by, name_a_few(lacking)
            )
        self._names = {name: names[name] for name in called if name in names}
        contigs = list(self._names.values())
        self._contigs = set(contigs)
        self._waiting: dict[str, list[tuple[int, int, np.ndarray]]] = collections.defaultdict(list)
        self._late = collections.deque(in_index_order(filter(self._contigs.__contains__, self._fasta.lengths)))
        self._in_turn = set()
        for contig in contigs:
            if contig == self._late[0]:
                self._in_turn.add(self._late.popleft())
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._spool.close)

    def begin(self, workers: Workers) -> None:
        self._index = CpgIndex(self._fasta, self._contigs, workers)

    def prepare(self, result: Result) -> Piece | None:
        if result.window.contig not in self._names:
            return None
        window, fragments = result.window._replace(contig=self._names[result.window.contig]), result.fragments
        numbers = self._index.numbers(window.contig, fragments.cpgs["position"])
        return self._file.piece_of(format_pat(window, fragments, numbers))

    def add(self, window: Window, prepared: Piece | None) -> None:
        if prepared is None:
            return
        if (contig := self._names[window.contig]) in self._in_turn:
            self._file.add(contig, prepared)
        else:
            self._waiting[contig].append(
                (self._spool.tell(), self._spool.write(prepared.data.data), prepared.chunks.copy())
            )

    def finish(self) -> None:
        for contig in self._late:
            for start, size, chunks in self._waiting[contig]:
                self._spool.seek(start)
                self._file.add(contig, Piece(np.frombuffer(self._spool.read(size), np.uint8), chunks))
