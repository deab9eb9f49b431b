"""Hold a phased VCF to the reads: refuse another individual's, and report where the reads contradict its phase."""

import logging

import numpy as np

from tapwood.engine.loop import Sink
from tapwood.engine.products import Result
from tapwood.engine.recipe import Recipe
from tapwood.evidence.keys import are_indels, keys_between, positions_of
from tapwood.genome.window import Window
from tapwood.qc.controls import Rate
from tapwood.qc.tally import contradiction_warnings
from tapwood.reads.depths import BIN
from tapwood.runtime.errors import TapwoodError

log = logging.getLogger(__name__)

_LEAST_SHARED = 0.7
"""The reads must be able to have this share of the file's heterozygous SNVs. A sibling or a parent has about 0.55."""
_ENOUGH_SITES = 50_000
"""With this many of those SNVs, another individual's file is refused at once, and not only at the run's end."""


class PhaseCheck(Sink):
    """This sink writes nothing. It raises before any output has its name."""

    needs = ("phases", "genotyped_bins")

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._counts = recipe, np.zeros(5, np.int64)

    def prepare(self, result: Result) -> list[int]:
        window, rows = result.window, result.phases.rows
        keys = self._recipe.phase_file.on(window.contig).keys
        keys = keys[keys_between(keys, window.start, window.end)]
        places = positions_of(keys[~are_indels(keys)])
        is_deep = result.genotyped_bins[places // BIN - window.start // BIN] & window.reaches(places)
        places = places[is_deep & ~self._recipe.haploid.contains(window.contig, places)]
        shared = np.isin(places, rows["position"][rows["anchor"]["phase_set"] > 0]).sum()
        return [len(places), shared, *(rows[name].sum() for name in ("in_long_set", "is_checked", "is_contradicted"))]

    def add(self, window: Window, prepared: list[int]) -> None:
        self._counts += prepared
        if self._counts[0] >= _ENOUGH_SITES:
            self._refuse_another_individual()

    def finish(self) -> None:
        self._refuse_another_individual()
        path, (_, _, phased, checked, contradicted) = self._recipe.calling.phased_vcf, self._counts.tolist()
        log.info(
            "%s: gave its phase to %s heterozygotes; the reads contradict %s of the %s links that they can check",
            *(path, f"{phased:,}", f"{contradicted:,}", f"{checked:,}"),
        )
        for warning in contradiction_warnings(checked, contradicted):
            log.warning("%s: %s", path, warning)

    def _refuse_another_individual(self) -> None:
        deep, shared = self._counts[:2].tolist()
        if (interval := Rate(deep - shared, shared).interval) and interval[1] < _LEAST_SHARED:
            raise TapwoodError(
                f"{self._recipe.calling.phased_vcf}: the reads have only {shared:,} of its {deep:,} heterozygous SNVs "
                "that they cover well, so it is of another individual; check for a swap"
            )
