"""Count reads for the log, calls for the QC, and what compares a sample with others."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets, TargetSums
from tapwood.genome.window import Window
from tapwood.qc.disputes import tally_disputes
from tapwood.qc.drops import drop_warnings, lesser_drop_warnings
from tapwood.qc.fingerprint import Fingerprint, contig_origins, take_fingerprint, write_fingerprint
from tapwood.qc.fractions import MOST_SNVS, tally_fractions, tally_loci
from tapwood.qc.summary import Tallies
from tapwood.qc.tally import Tally, tally_phases, tally_window
from tapwood.reads.depths import PART
from tapwood.reads.filter import OUTCOMES, PLACED, READ_COUNTS, UNCLIPPED
from tapwood.runtime.arrays import joined

log = logging.getLogger(__name__)


class ReadCounter(Sink):
    """This sink logs at the end how many reads were used and restored, and how many each filter dropped."""

    needs: Collection[str] = ("read_counts",)
    _warns = True

    def __init__(self, label: str) -> None:
        self._label, self._read_counts = label, np.zeros(len(READ_COUNTS), np.int64)

    def prepare(self, result: Result) -> Any:
        return result.read_counts

    def add(self, window: Window, prepared: Any) -> None:
        self._read_counts += prepared

    def finish(self) -> None:
        counts = self._read_counts.tolist()
        used, *dropped = counts[: len(OUTCOMES)]
        reasons = ", ".join(f"{count:,} {name}" for name, count in zip(OUTCOMES[1:], dropped, strict=True) if count)
        log.info("%s: used %s reads; dropped %s", self._label, f"{used:,}", reasons or "none")
        if counts[UNCLIPPED] or counts[PLACED]:
            restored = f"{counts[UNCLIPPED]:,} clipped reads and {counts[PLACED]:,} unmapped ones"
            log.info("%s: of those used, put back %s", self._label, restored)
        for warning in (*lesser_drop_warnings(counts), *(drop_warnings(counts) if self._warns else ())):
            log.warning("%s: %s", self._label, warning)


class TallySink(ReadCounter):
    """This sink tallies what the QC needs of a run.

    Contigs are tallied apart, so that the controls can be named afterwards.
    """

    _warns = False  # The QC gives those warnings itself.

    def __init__(self, label: str, targets: Targets, phase: bool = False) -> None:
        super().__init__(label)
        self.needs = ("read_counts", "snv_counts", "target_parts", "records", "methylation", "genotyped_bins")
        self.needs += ("densities", "disputes", *("phases",) * phase)
        self._by_contig: dict[str, Tally] = defaultdict(Counter)
        self._by_target = TargetSums(targets, *PART["sums"].shape)
        self._snvs: dict[str, list[np.ndarray]] = defaultdict(list)

    def prepare(self, result: Result) -> tuple[np.ndarray, Tally, np.ndarray, np.ndarray]:
        tally = tally_window(result.records, result.methylation)
        tally.update(result.densities)
        tally.update(tally_disputes(result.window, result.records.alleles, result.disputes))
        tally.update(tally_fractions(result.snv_counts))
        tally.update(tally_loci(result.window, result.records, result.genotyped_bins))
        tally.update(tally_phases(result.records, result.phases) if "phases" in self.needs else {})
        return result.read_counts, tally, result.target_parts, result.snv_counts

    def add(self, window: Window, prepared: tuple[np.ndarray, Tally, np.ndarray, np.ndarray]) -> None:
        read_counts, tally, parts, snvs = prepared
        self._snvs[window.contig].append(snvs)
        super().add(window, read_counts)
        self._by_contig[window.contig].update(tally)
        self._by_target.add(window.contig, parts["start"], parts["sums"])

    @property
    def tallies(self) -> Tallies:
        step = 1 + sum(len(part) for parts in self._snvs.values() for part in parts) // MOST_SNVS
        snvs = {contig: joined(parts)[::step].tolist() for contig, parts in self._snvs.items()}
        return Tallies(self._read_counts.tolist(), self._by_contig, self._by_target.totals().tolist(), snvs)


class FingerprintSink(Sink):
    """This sink writes the fingerprint by which a sample is compared with others. It uses only the named `contigs`."""

    needs = ("records", "genotyped_bins")

    def __init__(self, path: Path, reference: Reference, regions: Regions, contigs: Collection[str]) -> None:
        self._path, self._regions, self._origins = path, regions, contig_origins(reference.lengths)
        self._contigs = set(contigs)
        self._parts: list[Fingerprint] = []

    def prepare(self, result: Result) -> list[Fingerprint]:
        window = result.window
        if window.contig not in self._contigs:
            return []
        return [take_fingerprint(self._origins[window.contig], window, result.records, result.genotyped_bins)]

    def add(self, window: Window, prepared: list[Fingerprint]) -> None:
        self._parts += prepared

    def finish(self) -> None:
        write_fingerprint(self._path, self._parts, self._regions, self._origins)


class RegionSumSink(Sink):
    """This sink sums the genotype-corrected counts over the cytosines in each of some regions."""

    needs = ("methylation",)

    def __init__(self, regions: Targets) -> None:
        self.sums = TargetSums(regions, 2)
        """Each region has two sums: its cytosines' methylated counts, and their total counts."""

    def prepare(self, result: Result) -> np.ndarray:
        return result.methylation.cytosines

    def add(self, window: Window, prepared: np.ndarray) -> None:
        counts = np.column_stack([prepared["mod"], prepared["mod"] + prepared["unmod"]])
        self.sums.add(window.contig, prepared["position"], counts)
