import itertools

import numpy as np
import pytest
from builders import (
    EVIDENCE,
    Read,
    alts_of,
    edited,
    molecules,
    random_bases,
    random_reads,
    results_of,
    snv_sites,
    write_bam,
    write_fasta,
)
from scipy.stats import chi2_contingency, entropy

from tapwood.chemistry.table import ChemistryTable
from tapwood.engine.recipe import Recipe
from tapwood.evidence import layout
from tapwood.evidence.classes import CLASS_NAMES
from tapwood.evidence.layout import Observations, unpack
from tapwood.features.columns import FEATURE_NAMES, UNDEFINED
from tapwood.features.extract import extract_features
from tapwood.genome.bases import LETTERS
from tapwood.genotyping.likelihoods import likelihood_tables, mixture_index, weigh_sites
from tapwood.runtime.backend import CPU

PLAIN = edited(random_bases(300, without_cpg=True), 98, "AACGTT")
NOISY = ChemistryTable(0.95, 0.01)


def described(tmp_path, bases, reads, chemistry=None):
    bam, fasta = write_bam(tmp_path / "a.bam", {"chr1": bases}, reads), write_fasta(tmp_path / "a.fa", {"chr1": bases})
    return results_of(
        [bam], fasta, (*EVIDENCE, "costs", "features"), recipe=Recipe(chemistry=chemistry or ChemistryTable())
    )[0]


def row_of(result, position, alt):
    row = alts_of(result).index((position, alt))
    kind = CLASS_NAMES[result.alleles.rows["kind"][row]]
    return dict(zip(FEATURE_NAMES, result.features[row].tolist(), strict=True)) | {"kind": kind}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    bases = random_bases(700, 5)
    return described(tmp_path_factory.mktemp("noisy"), bases, random_reads(bases, 150, 5), NOISY)


def naive_likelihood(site, words, genotype, chemistry):
    """The model in floating point, in phreds."""
    prior, total = np.array([15, 5, 4, 4, 4, 5, 5, 7, 11, 18, 22]) / 100, 0
    for strand, (plain, converted, partner, field) in enumerate(
        [("C", "T", "G", layout.AFTER), ("G", "A", "C", layout.BEFORE)]
    ):
        by_beta = np.ones(11)
        for word in words[unpack(words, layout.STRAND) == strand]:
            base, neighbour = LETTERS[unpack(word, layout.BASE)], LETTERS[unpack(word, field)]
            most = 10 if unpack(word, layout.TO_CLIP) < 5 or unpack(word, layout.MATES_DIFFER) else 40
            error = 10 ** (-np.clip(min(unpack(word, layout.QUALITY), unpack(word, layout.MAPQ)), 2, most) / 10)
            beta = np.linspace(0, 1, 11) * (site["in_cpg"][strand] if neighbour == "N" else neighbour == partner)
            rate = beta * chemistry.conversion_rate + (1 - beta) * chemistry.background_rate
            molecules = [{plain: 1 - rate, converted: rate} if allele == plain else {allele: 1} for allele in genotype]
            share = sum(molecule.get(base, 0) for molecule in molecules) / 2
            by_beta *= share * (1 - error) + (1 - share) * error / 3
        total += 10 * np.log10(prior @ by_beta)
    return total


def test_likelihoods_equal_the_model_in_floating_point(noisy):
    assert noisy.sites["in_cpg"].sum() > 10
    assert noisy.sites["alleles"].max() > 1
    for (site, words), costs in zip(snv_sites(noisy), noisy.costs, strict=False):
        expected = {
            pair: naive_likelihood(site, words, pair, NOISY)
            for pair in map("".join, itertools.product("ACGT", repeat=2))
        }
        alleles = [LETTERS[site["ref"]], *(alt for _, alt in alts_of(noisy)[site["first_allele"] :][: site["alleles"]])]
        in_vcf_order = [expected[low + high] for n, high in enumerate(alleles) for low in alleles[: n + 1]]
        assert costs[: len(in_vcf_order)] / 100 == pytest.approx(
            max(expected.values()) - np.array(in_vcf_order), abs=0.3
        )


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.8])
def test_a_grid_of_allele_fractions_finds_a_minor_allele_at_a_methylated_cpg(tmp_path, fraction):
    grid, mutant = np.linspace(0, 1, 21), round(200 * fraction)
    reads = molecules(PLAIN, 200 - mutant, methylated=0.6) + molecules(edited(PLAIN, 100, "T"), mutant)
    result = described(tmp_path, PLAIN, reads)
    evidence = result.sites, result.alleles, result.observations
    [costs], [diploid] = weigh_sites(CPU, likelihood_tables(ChemistryTable(), grid), *evidence)[1], result.costs
    by_fraction = costs[[mixture_index(0, 1, place, 20) for place in range(21)]]
    assert grid[by_fraction.argmin()] == pytest.approx(fraction)
    assert np.diff(by_fraction[[0, 10, 20]]).tolist() == np.diff(diploid[:3]).tolist()


def test_a_worked_heterozygote_at_a_methylated_cpg(tmp_path):
    reads = molecules(PLAIN, 8, methylated=0.75) + molecules(edited(PLAIN, 100, "T"), 6)
    row = row_of(described(tmp_path, PLAIN, reads), 100, "T")
    expected = {
        "kind": "cpg",
        "depth": 28,
        "ref_reads_fragments": 10,  # two unconverted on OT, and eight on OB
        "alt_reads_fragments": 6,
        "alt_reads_own_strand_fragments": 0,
        "ambiguous_fraction": 12 / 28,
        "clear_depth": 14,
        "clear_alt_fraction": 6 / 14,
        "clear_balance": -4 / 14,
        "own_strand_turned_fraction": 12 / 14,
        "partner_depth": 8,
        "partner_beta": 0.75,
        "alt_reads_mean_quality": 35,
        "strand_bias": chi2_contingency([[0, 6], [2, 8]], correction=False).statistic,
        "is_transition": 1,
        "ref_run": 1,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["entropy"] == pytest.approx(entropy([PLAIN[80:121].count(b) for b in "ACGT"], base=2), abs=1e-3)
    assert row["margin"] > 100 > 0 > row["homozygous_margin"]


def test_repeats_are_measured_with_each_allele_and_missing_reads_are_undefined(tmp_path):
    bases = edited(PLAIN, 90, "GCACACACACTCACAG")
    row = row_of(described(tmp_path, bases, molecules(edited(bases, 100, "A"), 3)), 100, "A")
    assert (row["alt_repeat"], row["nearby_repeat"], row["kind"]) == (14, 9, "other")
    assert row["ref_repeat"] < 9
    assert row["ref_reads_mean_quality"] == UNDEFINED


def longest_repeat(flank, periods, reach=0):
    """By trying every stretch that comes within reach of the middle."""
    middle = len(flank) // 2
    stretches = [flank[start:end] for start in range(middle + reach + 1) for end in range(middle - reach + 1, 42)]
    repeats = [s for s in stretches for p in periods if len(s) >= 2 * p and s[p:] == s[:-p] and "N" not in s]
    return max(map(len, repeats), default=1)


@pytest.mark.parametrize("seed", range(8))
def test_repeats_are_those_that_a_search_of_every_stretch_finds(tmp_path, seed):
    random = np.random.default_rng(seed)
    units = ["".join(random.choice(list("ACT"), random.integers(1, 7))) * random.integers(1, 9) for _ in range(40)]
    flank = edited("".join(units)[:41], random.integers(0, 15), "N")
    bases, alt = edited(PLAIN, 80, flank), "T" if flank[20] == "A" else "A"
    row = row_of(described(tmp_path, bases, molecules(edited(bases, 100, alt), 3)), 100, alt)
    for allele, some in (("ref", flank), ("alt", edited(flank, 20, alt))):
        assert row[f"{allele}_run"] == longest_repeat(some, [1])
        assert row[f"{allele}_repeat"] == longest_repeat(some, range(2, 7))
    assert row["nearby_repeat"] == longest_repeat(flank, range(1, 7), reach=5)


@pytest.mark.parametrize(
    ("context", "alt", "kind"), [("ACG", "T", "cpg"), ("ATG", "C", "denovo"), ("CCG", "G", "denovo")]
)
def test_an_allele_and_its_mirror_on_the_other_strand_have_the_same_features(tmp_path, context, alt, kind):
    def mirror(text):
        return text[::-1].translate(str.maketrans("ACGT", "TGCA"))

    bases = edited(PLAIN, 99, context)
    reads = (
        molecules(bases, 7, 0.6)
        + molecules(edited(bases, 100, alt), 5, 0.4)
        + molecules(bases, 2, strands="T", label="x")
    )
    mirrored = [Read(r.name, r.flag ^ 16, len(bases) - r.start - 100, mirror(r.bases)) for r in reads]
    row = row_of(described(tmp_path, bases, reads), 100, alt)
    assert row["kind"] == kind
    assert row == row_of(described(tmp_path, mirror(bases), mirrored), len(bases) - 101, mirror(alt))


def test_a_batch_of_windows_gives_each_its_own_features(demo):
    regions = ["demo1:1-40000", "demo2:1-1", "demo3"]
    results = results_of([demo / "control.bam"], demo / "reference.fa", (*EVIDENCE, "costs", "features"), 1, regions)
    assert {len(result.sites) > 0 for result in results} == {True, False}
    for result in results:
        assert_same((result.costs, result.features), extract(CPU, result))


def test_no_feature_is_nan(noisy):
    assert np.isfinite(noisy.features).all()


def extract(backend, result, sites=None):
    """The costs and the features of a result's first sites."""
    rows, (starts, words) = result.sites[:sites], result.observations
    alleles = result.alleles._replace(rows=result.alleles.rows[: rows["alleles"].sum()])
    inputs = backend.upload((rows, alleles, Observations(starts[: len(rows) + 1], words)))
    likelihoods, costs = weigh_sites(backend, likelihood_tables(ChemistryTable()), *inputs)
    return backend.download((costs, extract_features(backend, *inputs, likelihoods, True)))


def assert_same(found, expected):
    assert np.array_equal(found[0], expected[0])
    assert np.array_equal(found[1].view(np.uint32), expected[1].view(np.uint32))


@pytest.mark.gpu
@pytest.mark.parametrize("sites", [0, 1, 31, 32, 33, None])
def test_the_gpu_equals_the_cpu_at_awkward_sizes(noisy, sites):
    from tapwood.runtime.cuda_backend import CudaBackend

    with (backend := CudaBackend()).working():
        assert_same(extract(backend, noisy, sites), extract(CPU, noisy, sites))
