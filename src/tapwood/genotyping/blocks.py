"""Join runs of similar reference confidence into a gVCF's reference blocks.

The blocks and the gVCF's variants together cover the requested regions, and nothing else.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from tapwood.evidence.alleles import Alleles
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, clipped
from tapwood.genome.window import Window
from tapwood.genotyping.calls import PASS, TOO_TANGLED, UNSPANNED, longest_ref, ploidy_at
from tapwood.genotyping.reference_confidence import RUN, band_of
from tapwood.runtime.arrays import joined
from tapwood.runtime.jit import kernel, shared

_NONE = np.zeros(0, RUN)


@shared
def in_gvcf(calls: np.ndarray) -> np.ndarray:
    """Return whether a call, or each of several, has a line of its own in the gVCF, as all but rejected ones do.

    A rejected candidate has none. A block lies over it, with the quality that its reads leave the reference.
    """
    is_kept = (calls["filter"] == PASS) | (calls["filter"] == TOO_TANGLED) | (calls["filter"] == UNSPANNED)
    return calls["in_target"] & (calls["listed"] > 1) & is_kept


class BlockJoiner:
    """The maker of one sample's reference blocks, which are `RUN` rows. They do not depend on where windows end."""

    def __init__(self, reference: Reference, regions: Regions, haploid: Regions) -> None:
        self._reference, self._regions, self._haploid = reference, regions, haploid
        self.contigs = [contig for contig in reference.lengths if len(regions[contig])]

    def blocks(self, windows: Iterator[tuple[Window, np.ndarray, np.ndarray, Alleles]]) -> Iterator[np.ndarray]:
        """Yield an array of finished blocks for each window, given with its runs, its calls and their alleles.

        A block that reaches the window's end is held back, since the next window may extend it. The stretches before
        and between windows, and after a contig's last, count as having no reads.
        """
        for contig, some in itertools.groupby(windows, lambda products: products[0].contig):
            held, done, reach = _NONE, 0, 0
            for (window, runs, calls, alleles), following in itertools.pairwise(itertools.chain(some, [None])):  # type: ignore[misc]
                end = window.end if following else self._reference.lengths[contig]
                before, after = (
                    self._without_reads(contig, done, window.start),
                    self._without_reads(contig, window.end, end),
                )
                runs = joined([held, before, runs, after])
                blocks, reach = self._join(contig, runs, calls, alleles, reach)
                finished = len(blocks) - bool(following and len(blocks) and blocks["end"][-1] == end)
                held, done = blocks[finished:], end
                yield blocks[:finished]

    def blocks_without_reads(self, contig: str) -> np.ndarray:
        """Return the blocks, all of depth 0, of a contig that has no window."""
        runs = self._cut(contig, self._without_reads(contig, 0, self._reference.lengths[contig]), 0)
        runs["ploidy"] = 2 - self._haploid.contains(contig, runs["start"])
        return runs

    def _without_reads(self, contig: str, start: int, end: int) -> np.ndarray:
        """Return a run of depth 0 for each part of the regions between `start` and `end`."""
        if start >= end:
            return _NONE
        spans = clipped(self._regions[contig], start, end)
        runs = np.zeros(len(spans), RUN)
        runs["start"], runs["end"] = spans.T
        runs["ref"] = [self._base(contig, at) for at in spans[:, 0].tolist()]
        return runs

    def _join(
        self, contig: str, runs: np.ndarray, calls: np.ndarray, alleles: Alleles, reach: int
    ) -> tuple[np.ndarray, int]:
        """Return the blocks that the runs make, and the new `reach`, where the REFs of the variants so far end."""
        runs = self._cut(contig, runs, reach)
        regions = clipped(self._regions[contig], runs["start"][0], runs["end"][-1])
        count, reach = _join_runs(runs, regions, self._haploid[contig], calls, alleles, reach)
        return runs[:count], reach

    def _cut(self, contig: str, runs: np.ndarray, reach: int) -> np.ndarray:
        """Split the runs wherever the ploidy changes, and at `reach`, where an earlier window's variant ends."""
        for at in [reach, *self._haploid[contig].ravel().tolist()]:
            index = int(np.searchsorted(runs["end"], np.int32(at), "right"))
            if index < len(runs) and runs["start"][index] < at:
                runs = joined([runs[: index + 1], runs[index:]])
                left, right = runs[index], runs[index + 1]
                left["depths"] = left["depths"] * (at - left["start"]) // (left["end"] - left["start"])
                right["depths"] -= left["depths"]
                left["end"], right["start"], right["ref"] = at, at, self._base(contig, at)
        return runs

    def _base(self, contig: str, position: int) -> int:
        return int(self._reference.fetch(contig, position, position + 1)[0])


@kernel
def _join_runs(
    runs: np.ndarray, regions: np.ndarray, haploid: np.ndarray, calls: np.ndarray, alleles: Alleles, reach: int
) -> tuple[int, int]:
    """Merge adjacent runs of one band and ploidy in place, leaving the blocks at the front of `runs`.

    Runs under a variant's REF or outside the regions are dropped. The run at a rejected SNV takes its call's GQ, which
    uses each base's quality and is also the CpG BED's, as far as indels allow. That at a rejected indel is no surer
    than its call. Returns the number of blocks, and how far the variants reach.
    """
    count = region = passed = 0
    for run in runs:
        while passed < len(calls) and calls[passed]["position"] <= run["start"]:
            call, passed = calls[passed], passed + 1
            if in_gvcf(call):
                row = longest_ref(call, alleles)
                reach = max(reach, call["position"] + (alleles.rows[row]["span"] if row >= 0 else 1))
            elif call["position"] == run["start"] and call["filter"] not in (PASS, TOO_TANGLED):
                most = run["least_quality"] if call["is_indel"] else run["limit"]
                for column in range(2):
                    run["least_quality"][column] = min(call["gq"], most[column])
        while region < len(regions) and regions[region, 1] <= run["start"]:
            region += 1
        if run["start"] < reach or region == len(regions) or run["start"] < regions[region, 0]:
            continue
        run["ploidy"], last = ploidy_at(haploid, run["start"]), runs[max(count - 1, 0)]
        column = run["ploidy"] - 1
        quality, last_quality = run["least_quality"][column], last["least_quality"][column]
        is_alike = band_of(run["least_depth"], quality) == band_of(last["least_depth"], last_quality)
        if count and is_alike and last["end"] == run["start"] and last["ploidy"] == run["ploidy"]:
            last["end"], last["depths"] = run["end"], last["depths"] + run["depths"]
            last["least_depth"] = min(last["least_depth"], run["least_depth"])
            for each in range(2):
                last["least_quality"][each] = min(last["least_quality"][each], run["least_quality"][each])
        else:
            runs[count] = run
            count += 1
    return count, reach
