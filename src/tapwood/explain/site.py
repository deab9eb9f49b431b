"""Take one site through the stages of a call, and keep what each made of it."""

from typing import NamedTuple

import numpy as np

from tapwood.chemistry.conversion import OB, OT
from tapwood.chemistry.readout import is_methylated
from tapwood.engine.loop import Collector
from tapwood.engine.products import Result
from tapwood.engine.sample_run import SampleRun
from tapwood.evidence.alleles import REALIGNED, TANGLED
from tapwood.evidence.classes import INDEL
from tapwood.evidence.keys import key_of_row
from tapwood.explain.contributions import Contributions, ModelExplainer
from tapwood.explain.drawing import Drawing, draw_cluster
from tapwood.explain.spelling import as_in_vcf, genotype_text, ref_and_alt
from tapwood.explain.words import DESCRIPTIONS, INDEL_DESCRIPTIONS, value_in_words
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference
from tapwood.genome.regions import Regions, parse_regions
from tapwood.genotyping.calls import TOO_TANGLED, called_alleles
from tapwood.model.examples import FOREST_NAMES
from tapwood.model.guard import PLAIN
from tapwood.runtime.errors import TapwoodError


class Contribution(NamedTuple):
    """What a feature, or all the lesser ones together, added to the log-odds."""

    change: float
    words: str
    value: str


class Allele(NamedTuple):
    """A candidate allele that a forest scored, with the explanation of its score."""

    ref: str
    alt: str
    forest: str
    probability: float
    start: float
    """The log-odds of the baselines, to which the `steps` are added."""
    steps: list[Contribution]
    filter: int
    """The filter of its record, as an index into `FILTERS`."""
    genotype: str
    """The genotype of its record in letters, or an empty string if the genotype lacks this allele."""
    is_realigned: bool
    groups: np.ndarray | None
    """For an indel, the counts of fragments by strand and by the group that they fit. For an SNV it is None."""
    is_guarded: bool = False
    """Whether its `probability` is the guard's, and so higher than its `log_odds` give."""
    key: int = 0
    outcome: str = ""
    """What became of it in words, where no diploid or haploid genotype decides that."""

    @property
    def log_odds(self) -> float:
        return self.start + sum(step.change for step in self.steps)


class Tangle(NamedTuple):
    """A candidate indel that was not realigned, and so not judged."""

    ref: str
    alt: str
    proposals: int
    """The number of fragments that proposed it."""
    depth: int
    is_crowded_out: bool
    """Whether its cluster was realigned without it. If not, the whole cluster was passed over."""
    is_written: bool
    """Whether the VCF has it even without `--all`."""


class Neighbour(NamedTuple):
    """A candidate indel that deletes the site, or could slide over it."""

    position: int
    ref: str
    alt: str
    is_called: bool


class Site(NamedTuple):
    """All that the stages of a call made of one 0-based position."""

    contig: str
    position: int
    flank: np.ndarray
    """The reference's bases before the site, at it and after it."""
    counts: np.ndarray
    """The counts of fragments, in shape (strands, bases)."""
    convertible: tuple[bool, ...]
    """By strand, whether the reference would put a cytosine here in a context that may convert."""
    converts_methylated: bool
    """Whether it is the methylated cytosines that convert."""
    alleles: tuple[Allele, ...] = ()
    """The scored alleles: SNVs before indels, and of each kind the likeliest first."""
    tangles: tuple[Tangle, ...] = ()
    neighbours: tuple[Neighbour, ...] = ()
    drawing: Drawing | None = None
    """The drawing of the site's cluster, if that was realigned."""

    @property
    def name(self) -> str:
        return f"{self.contig}:{self.position + 1}"

    @property
    def ref(self) -> int:
        return int(self.flank[1])


def parse_place(text: str, reference: Reference) -> tuple[str, int, int]:
    """Return the contig, and the 0-based start and end, of the one site or region that a text names."""
    regions = parse_regions([text], reference)
    places = [(contig, start, end) for contig in regions for start, end in regions[contig].tolist()]
    if len(places) != 1:
        raise TapwoodError(f"region {text}: not one place; write chr:position or chr:start-end, such as chr20:123456")
    return places[0]


def explain_site(run: SampleRun, contig: str, position: int, top: int) -> Site:
    """Run the engine on a site and return what it made of it, with a step for each of an allele's `top` features."""
    results = Collector(
        lambda result: result, "counts", "sites", "clusters", "features", "probabilities", "disputes", "records"
    )
    run.feed([results], run.read(Regions({contig: [(position, position + 1)]})))
    engine, bases = run.engine, run.reference.fetch(contig, position - 2, position + 3)
    ahead = {OT: bases[3:].tolist(), OB: bases[1::-1].tolist()}
    chemistry = engine.recipe.chemistry
    convertible = tuple(chemistry.may_convert(strand, *two) for strand, two in ahead.items())
    converts_methylated = is_methylated(chemistry.polarity, True)
    site = Site(contig, position, bases[1:-1], np.zeros((2, 4), int), convertible, converts_methylated)
    result = next((found for found in results.found if found.window.start <= position < found.window.end), None)
    if result is None:
        return site
    site = site._replace(counts=result.counts.fragments[position - result.counts.reference.origin])
    rows = result.records.alleles.rows
    own = np.flatnonzero((rows["position"] == position) & (rows["state"] != TANGLED))
    if len(own):
        own = own[np.lexsort((-result.probabilities[own], rows["kind"][own] == INDEL))]
        found = ModelExplainer(run.model, engine.device).explain(rows["kind"][own], result.features[own])
        site = site._replace(
            alleles=tuple(_allele(result, int(row), found, number, top) for number, row in enumerate(own))
        )

    clusters = result.clusters.rows
    for index in np.flatnonzero((clusters["start"] <= position) & (position < clusters["end"])).tolist():
        cluster, pair = clusters[index], result.records.pairs[index]
        site = site._replace(
            tangles=_tangles(result, cluster, position), neighbours=_neighbours(result, cluster, pair, position)
        )
        if cluster["members"]:
            alleles, chemistry = result.records.alleles, engine.recipe.chemistry
            site = site._replace(drawing=draw_cluster(result.clusters, index, pair, alleles, chemistry, position))
    return site


def _allele(result: Result, row: int, found: Contributions, number: int, top: int) -> Allele:
    """Describe the allele in `row` of the result's table of alleles. `number` is its row in `found`."""
    table, calls = result.records.alleles, result.records.calls
    allele, is_indel = table.rows[row], table.rows[row]["kind"] == INDEL
    is_own = (calls["position"] == allele["position"]) & (calls["is_indel"] == is_indel)
    [call] = record = calls[is_own & (calls["filter"] != TOO_TANGLED)]
    words = INDEL_DESCRIPTIONS if is_indel else DESCRIPTIONS
    return Allele(
        *as_in_vcf(table, call, row),
        forest=FOREST_NAMES[allele["kind"]],
        probability=float(result.probabilities[row]),
        start=float(found.start[number]),
        steps=_steps(result.features[row], found.by_feature[number], found.ranked(number), words, top),
        filter=int(call["filter"]),
        genotype=genotype_text(table, call) if row in called_alleles(record) else "",
        is_realigned=bool(allele["state"] == REALIGNED),
        groups=result.sites[allele["site"]]["counts"] if is_indel else None,
        is_guarded=bool(result.disputes[row] == PLAIN),
        key=int(key_of_row(table, row)),
        outcome=_by_fraction(call, row) if call["by_fraction"] else "",
    )


def _by_fraction(call: np.void, row: int) -> str:
    """Return what became of a mitochondrial allele."""
    places = 1 + np.flatnonzero(call["alleles"][1:] == row - call["first_allele"] + 1)
    told = "".join(f": {call['fractions'][at]:.1%}, with probability {call['ml'][at]:.4f}" for at in places)
    return f"plays no part, since this contig is called by allele fraction{told}"


def _steps(
    values: np.ndarray, changes: np.ndarray, ranked: np.ndarray, words: dict[str, str], top: int
) -> list[Contribution]:
    """Return a contribution for each of the `top` ranked features, and then one for all the others together."""
    names = [FEATURE_NAMES[column] for column in ranked[:top]]
    steps = [
        Contribution(float(changes[column]), words[name], value_in_words(name, float(values[column])))
        for name, column in zip(names, ranked[:top], strict=True)
    ]
    rest = changes[ranked[top:]]
    return [*steps, Contribution(float(rest.sum()), f"the other {len(rest)} features", "")] if len(rest) else steps


def _tangles(result: Result, cluster: np.void, position: int) -> tuple[Tangle, ...]:
    table, calls = result.records.alleles, result.records.calls
    tangles = [
        Tangle(
            *ref_and_alt(table, call["first_allele"]),
            proposals=int(table.rows[call["first_allele"]]["proposals"]),
            depth=int(call["depth"]),
            is_crowded_out=not cluster["is_tangled"],
            is_written=bool(call["listed"] > 1),
        )
        for call in calls[(calls["position"] == position) & (calls["filter"] == TOO_TANGLED)]
    ]
    return tuple(sorted(tangles, key=lambda tangle: -tangle.proposals))


def _neighbours(result: Result, cluster: np.void, pair: np.ndarray, position: int) -> tuple[Neighbour, ...]:
    table = result.records.alleles
    called = [row for member, row in enumerate(cluster["rows"]) if (pair[0] | pair[1]) >> member & 1]
    return tuple(
        Neighbour(int(table.rows[row]["position"]), *ref_and_alt(table, row), row in called)
        for row in range(cluster["first_indel"], cluster["first_indel"] + cluster["indels"])
        if 0 < position - table.rows[row]["position"] <= table.rows[row]["repeat"]
    )
