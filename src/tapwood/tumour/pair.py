"""Run the engine over a tumour, which proposes and scores alleles, and then over its normal, which observes them."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tapwood.engine.loop import Collector, Report, Sink
from tapwood.engine.products import Result
from tapwood.engine.sample_run import SampleRun
from tapwood.evidence.given import GivenAlleles
from tapwood.evidence.keys import keys_between
from tapwood.genome.regions import Regions
from tapwood.genome.targets import Targets, TargetSums
from tapwood.genome.window import Window
from tapwood.genotyping.given import GIVEN_CALL
from tapwood.genotyping.ploidy import autosomes, sex_contigs
from tapwood.model.rare_guard import guard_rare
from tapwood.qc.controls import Rate
from tapwood.qc.imbalance import Mixture, at_positions, minor_fractions
from tapwood.qc.snv_counts import SNV_COUNTS
from tapwood.reads.depths import PART
from tapwood.runtime.arrays import joined
from tapwood.sinks.tallies import ReadCounter
from tapwood.tumour.bins import Bins, depth_ratios, noise_of, tiles_of
from tapwood.tumour.candidates import CANDIDATE, NORMAL, TUMOUR, Candidates, add_normal, fractions_of, list_candidates
from tapwood.tumour.monitoring import Listed, TumourFraction, estimate_fraction, molecules_at, with_decoys
from tapwood.tumour.posterior import GERMLINE, MAYBE_GERMLINE, Verdicts, judge
from tapwood.tumour.purity import Call, call_segments, fit_purity
from tapwood.tumour.segments import Balance, find_segments

log = logging.getLogger(__name__)

_GOOD_BASE = 20
"""At a known mutation only bases of this quality count. Poorer ones can be wrong at one site in a hundred molecules."""
_SURE_GENOTYPE = 20
"""An SNV gives allele balance if the normal is heterozygous there by this many phreds."""
_EVEN_IN_NORMAL = 0.25
"""Each allele must also have this share of the normal's fragments, which a paralog's seldom has."""
_REAL_ALONE = 0.5
"""Without a normal, an SNV gives allele balance if its forest gives it this probability."""
_FEWEST_UNSEEN, _MOST_UNSEEN = 5, 0.2
"""A normal gets a warning if it is too shallow at this many alleles that could be inherited, and at over this share."""
_DEEP = 20
"""Only alleles at which the tumour has this many fragments count for that."""
_TOLD = 6
"""A tumour and its normal are compared where this many fragments of each tell the alleles apart."""
_ABSENT, _FEWEST_ABSENT = 0.1, 3
"""A normal lacks an SNV under this fraction. It must lack this many to be another person's."""
_MOST_ABSENT = {0.9: 0.08, 0.35: 0.2}
"""Of the tumour's SNVs from each of these fractions on, its own normal lacks at most this share."""
_NO_FRACTION = "no known mutation is an SNV with ten molecules in the regions, so there is no tumour fraction"


class CopyNumber(NamedTuple):
    bins: dict[str, Bins]
    calls: list[Call]
    purity: float | None


class Findings(NamedTuple):
    """All that is found in a tumour or a plasma sample."""

    candidates: dict[str, Candidates]
    verdicts: Verdicts
    """These are of all the contigs' candidates, end to end."""
    bases: int
    """The number of bases that are deep enough to show a mutation."""
    copy_number: CopyNumber | None
    known: dict[str, Listed]
    molecules: dict[str, np.ndarray]
    tumour_fraction: TumourFraction | None
    warnings: list[str]


class _Keeper(Sink):
    """This sink hands each window's products to a function, which any thread may run, and sums the tiles' depths."""

    def __init__(self, tiles: Targets, take: Callable[[Result], Any], *needs: str) -> None:
        self.needs, self._take = ("target_parts", *needs), take
        self.sums, self.taken = TargetSums(tiles, *PART["sums"].shape), defaultdict[str, list[Any]](list)

    def prepare(self, result: Result) -> tuple[np.ndarray, Any]:
        return result.target_parts, self._take(result)

    def add(self, window: Window, prepared: tuple[np.ndarray, Any]) -> None:
        self.sums.add(window.contig, prepared[0]["start"], prepared[0]["sums"])
        self.taken[window.contig].append(prepared[1])


def examine(
    tumour: SampleRun,
    normal: SampleRun | None,
    mutations: Mapping[str, GivenAlleles],
    with_copy_number: bool,
    report: Report | None = None,
) -> Findings:
    """Find a tumour's somatic variants and copy number, and count the molecules at some known `mutations`."""
    tiles = tiles_of(tumour.regions)

    def take_tumour(result: Result) -> Candidates:
        probabilities = guard_rare(result.probabilities, result.rare_odds)
        return list_candidates(result.window, result.sites, result.alleles, probabilities)

    def take_normal(result: Result) -> None:
        if own := candidates.get(result.window.contig):
            inside = keys_between(keys[result.window.contig], result.window.start, result.window.end)
            add_normal(own.rows[inside], result.given_calls)

    keepers = [_Keeper(tiles, take_tumour, "sites", "alleles", "probabilities", "rare_odds")]
    _feed(tumour, {}, tiles, keepers[0], report)
    candidates = {contig: Candidates.join(parts) for contig, parts in keepers[0].taken.items()}
    if normal:
        keys = {contig: own.rows["key"].copy() for contig, own in candidates.items()}
        keepers.append(_Keeper(tiles, take_normal, "given_calls"))
        _feed(normal, {contig: own.alleles for contig, own in candidates.items()}, tiles, keepers[1], report)

    sums, balances = [keeper.sums.totals() for keeper in keepers], _balances(candidates, bool(normal))
    rows, minors = every_row(candidates), [np.zeros(0)]
    for contig, own in candidates.items():
        minors.append(
            at_positions(balances[contig].snvs["position"], balances[contig].minors, own.alleles.rows["position"])
        )
    bases = int(sums[0][:, -1].sum())
    verdicts = judge(rows, np.concatenate(minors), bases, bool(normal), tumour.calling.ml)
    copy_number = _copy_number(tumour, tiles, sums, balances) if with_copy_number else None
    known = {contig: with_decoys(tumour.reference, contig, some) for contig, some in mutations.items()}
    molecules = _count_molecules(tumour, known) if known else {}
    fraction, warnings = (
        estimate_fraction(known, molecules),
        [*_mismatch_warnings(rows), *_coverage_warnings(rows, verdicts)] if normal else [],
    )
    warnings += [_NO_FRACTION] * bool(known and not fraction)
    return Findings(candidates, verdicts, bases, copy_number, known, molecules, fraction, warnings)


def _count_molecules(run: SampleRun, known: Mapping[str, Listed]) -> dict[str, np.ndarray]:
    """Read a sample again at some mutations and their decoys, and return their `molecules_at`, by good bases alone."""
    given = {contig: own.alleles for contig, own in known.items()}
    places = Regions({contig: own.rows["position"][:, None] + [0, 1] for contig, own in given.items()}) & run.regions
    calls = {contig: np.zeros(len(own.rows), GIVEN_CALL) for contig, own in given.items()}

    def take(result: Result) -> None:
        contig = result.window.contig
        calls[contig][result.window.owns(given[contig].rows["position"])] = result.given_calls

    run.engine = run.engine.following(dataclasses.replace(run.engine.recipe, given=given, targets=Targets()))
    strict = dataclasses.replace(run.settled, min_baseq=max(run.settled.min_baseq, _GOOD_BASE))
    run.feed([Collector(take, "given_calls")], run.read(places, [strict]))
    return {
        contig: molecules_at(own, calls[contig]) * places.contains(contig, own.alleles.rows["position"])[:, None]
        for contig, own in known.items()
    }


def every_row(candidates: Mapping[str, Candidates]) -> np.ndarray:
    """Return all the contigs' `CANDIDATE` rows, end to end."""
    return joined([np.zeros(0, CANDIDATE), *(own.rows for own in candidates.values())])


def _feed(
    run: SampleRun, given: dict[str, GivenAlleles], tiles: Targets, keeper: _Keeper, report: Report | None
) -> None:
    run.engine = run.engine.following(dataclasses.replace(run.engine.recipe, given=given, targets=tiles))
    run.feed([keeper, ReadCounter(run.alignments.label)], report=report)


def _balances(candidates: Mapping[str, Candidates], has_normal: bool) -> defaultdict[str, Balance]:
    """Return each contig's germline SNVs, with the tumour's minor fraction along them."""
    contigs = []
    for own in candidates.values():
        one, two = own.rows["germline"].T
        is_even = np.abs(fractions_of(own.rows)[:, NORMAL] - 0.5) <= 0.5 - _EVEN_IN_NORMAL
        is_heterozygous = (np.minimum(one, one - two) >= _SURE_GENOTYPE) & is_even
        is_used = ~own.rows["is_indel"] & (is_heterozygous if has_normal else own.rows["probability"] >= _REAL_ALONE)
        contigs.append(snvs := np.zeros(np.count_nonzero(is_used), SNV_COUNTS))
        snvs["position"] = own.alleles.rows["position"][is_used]
        snvs["refs"], snvs["alts"] = own.rows["refs"][is_used, TUMOUR], own.rows["alts"][is_used, TUMOUR]
    found = map(Balance, contigs, minor_fractions(contigs, Mixture(are_heterozygous=has_normal)))
    return defaultdict(lambda: Balance(np.zeros(0, SNV_COUNTS), np.zeros(0)), zip(candidates, found, strict=True))


def _copy_number(run: SampleRun, tiles: Targets, sums: list[np.ndarray], balances: Mapping[str, Balance]) -> CopyNumber:
    diploid, (x, y) = autosomes(run.reference, run.spike_ins.contigs, run.calling.haploid), sex_contigs(run.reference)
    bins = depth_ratios(run.reference, tiles, sums, diploid, [*x, *y], run.compute.threads)
    if not bins:
        return CopyNumber({}, [], None)
    segments, noise = find_segments(bins, balances, are_heterozygous=len(sums) > 1), noise_of(bins)
    fit = fit_purity(segments, noise)
    return CopyNumber(bins, call_segments(segments, fit, noise), fit and fit.purity)


def _coverage_warnings(rows: np.ndarray, verdicts: Verdicts) -> list[str]:
    filters = verdicts.filters[rows["depths"][:, TUMOUR] >= _DEEP]
    unseen, inherited = (int((filters == each).sum()) for each in (MAYBE_GERMLINE, GERMLINE))
    if unseen < _FEWEST_UNSEEN or not Rate(inherited, unseen).exceeds(_MOST_UNSEEN):
        return []
    return [
        f"the normal has too few reads at {unseen:,} of the tumour's alleles, which cannot be told from inherited ones "
        "and do not pass; check that it covers the same regions"
    ]


def _mismatch_warnings(rows: np.ndarray) -> list[str]:
    """Return a warning if the normal lacks more of the tumour's commonest SNVs than can be somatic."""
    fractions = fractions_of(rows[~rows["is_indel"] & ((rows["refs"] + rows["alts"]).min(axis=1) >= _TOLD)])
    for least, most in _MOST_ABSENT.items():
        is_absent = fractions[fractions[:, TUMOUR] >= least, NORMAL] < _ABSENT
        absent = Rate(int((~is_absent).sum()), int(is_absent.sum()))
        if absent.converted >= _FEWEST_ABSENT and absent.exceeds(most):
            return [
                f"the normal lacks {absent.value:.0%} of the tumour's SNVs with a fraction of {least:.0%} or more, so "
                "it is another person's, and the calls are mostly germline; check for a swap"
            ]
    return []
