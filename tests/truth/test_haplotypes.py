"""Worked examples of indels, and of haplotypes that two files spell differently."""

import itertools
import random

import pytest

from tapwood.genome.regions import Regions
from tapwood.truth.edits import split_allele
from tapwood.truth.evaluation import evaluate

# From position 13 the reference is CATTTTACG. Both of these make it CATTTAACG.
ONE_SNV, TWO_INDELS = ["18 T A 0/1"], ["14 AT A 0/1", "18 T TA 0/1"]
NONE = (0, 0, 0)


@pytest.fixture
def score(write_vcf, write_bed, reference):
    def run(truth, calls, confident=((0, 40),), reference=reference, **options):
        files = write_vcf(*truth, name="truth.vcf"), write_bed(*confident)
        return evaluate(write_vcf(*calls), reference, *files, **options)

    return run


def counts(group, match="genotype"):
    return tuple(group[match][key] for key in ("tp", "fp", "fn"))


@pytest.mark.parametrize(
    ("truth", "calls", "snvs", "indels"),
    [
        pytest.param(["14 AT A 0/1"], ["17 TTAC TAC 1|0"], NONE, (1, 0, 0), id="shifted and padded"),
        pytest.param(["14 AT A 1/1"], ["14 AT A 1"], NONE, (1, 0, 0), id="haploid"),
        pytest.param(["14 AT A 1/1"], ["14 AT A 0/1"], NONE, (0, 1, 1), id="wrong zygosity"),
        pytest.param(["14 A AC 0/1"], ["14 A AG 0/1"], NONE, (0, 1, 1), id="wrong base"),
        pytest.param(["14 ATT A,ATTT 1/2"], ["14 A AT 0/1", "16 TTT T 0/1"], NONE, (2, 0, 0), id="split 1/2"),
        pytest.param(["14 AT A 0/1"], ["14 ATT A,ATTT 1/2"], NONE, (0, 2, 1), id="1/2 is two haplotypes"),
        pytest.param(["14 AT A 0/1"], ["14 ATT A 0/1", "14 A AT 0/1"], NONE, (0, 2, 1), id="and so is one anchor"),
        pytest.param(["14 AT A,AC 1/2"], ["14 AT A 0/1", "15 T C,* 1/2"], (1, 0, 0), (1, 0, 0), id="star"),
        pytest.param(["14 AT A,AC 1/2"], ["14 AT A 0/1", "15 T C 1/1"], (0, 1, 1), (1, 0, 0), id="no star"),
        pytest.param(["20 CG T 1/1"], ["20 C T 1/1", "20 CG C 1/1"], (1, 0, 0), (1, 0, 0), id="SNV at an anchor"),
        pytest.param(["23 A G 0/1", "23 A ACC 0/1"], ["23 A GCC 0/1"], (1, 0, 0), (1, 0, 0), id="and an insertion's"),
        pytest.param(ONE_SNV, TWO_INDELS, (1, 0, 0), NONE, id="indels for an SNV"),
        pytest.param(TWO_INDELS, ONE_SNV, NONE, (2, 0, 0), id="an SNV for indels"),
        pytest.param([], ["14 AT A 1/1", "17 T TT 1/1"], NONE, NONE, id="indels that cancel"),
        pytest.param(TWO_INDELS, ["18 T A 1/1"], (0, 1, 0), (0, 0, 2), id="that on too many haplotypes"),
        pytest.param(TWO_INDELS, [*ONE_SNV, "24 T G 0/1"], (0, 1, 0), (2, 0, 0), id="one error costs one"),
        pytest.param(ONE_SNV, [*ONE_SNV, *TWO_INDELS], (1, 0, 0), (0, 2, 0), id="called in both ways"),
        pytest.param(["18 T A 1/1"], [*ONE_SNV, *TWO_INDELS], (1, 0, 0), NONE, id="each haplotype in its own way"),
        pytest.param(["19 ACGGATC AGGGTC 0/1"], ["19 AC A 0/1"], (0, 0, 1), (1, 0, 0), id="half a complex allele"),
    ],
)
def test_haplotypes_are_compared_and_counted_in_the_truths_alleles(truth, calls, snvs, indels, score):
    result = score(truth, calls)
    assert (counts(result["snv"]), counts(result["indel"])) == (snvs, indels)


def test_a_group_reaches_along_a_repeat(score, make_reference):
    reference = make_reference(chr1="GC" + "T" * 60 + "ACGGATC")
    result = score(["62 T A 1/1"], ["2 CT C 1/1", "62 T TA 1/1"], [(0, 69)], reference)
    assert (counts(result["snv"]), counts(result["indel"])) == ((1, 0, 0), NONE)


@pytest.mark.parametrize(("confident", "snvs"), [((0, 16), NONE), ((16, 40), (1, 0, 0))])
@pytest.mark.parametrize("calls", [ONE_SNV, TWO_INDELS])
def test_a_confident_edge_inside_a_group_counts_every_spelling_alike(calls, confident, snvs, score):
    result = score(ONE_SNV, [*calls, "2 A T 1/1 low"], [confident])
    assert (counts(result["snv"]), counts(result["indel"])) == (snvs, NONE)


@pytest.mark.parametrize(("confident", "indels"), [((0, 14), (0, 1, 0)), ((14, 40), NONE)])
@pytest.mark.parametrize("call", ["14 AT A 0/1", "17 TT T 0/1"])
def test_an_indel_lies_at_its_left_aligned_anchor(call, confident, indels, score):
    assert counts(score([], [call], [confident])["indel"]) == indels


def test_indels_are_split_by_class_length_repeat_zygosity_and_stratum(score, make_reference):
    reference = make_reference(chr1="G" + "A" * 10 + "GCTTTTGT" + "CA" * 4 + "GTCGATGCTAGT")
    truth = ["1 GA G 1/1", "13 C CTT 0/1", "19 TCACACA T 0/1"]
    calls = ["1 GA G 0/1", "13 C CTT 0/1", f"30 C C{'GT' * 8} 1/1"]
    indel = score(truth, calls, [(0, 39)], reference, strata={"start": Regions({"chr1": [(0, 13)]})})["indel"]
    assert (counts(indel), counts(indel, "allele")) == ((1, 2, 2), (2, 1, 1))
    splits = {key: {name: counts(group) for name, group in indel[key].items()} for key in indel if key[:3] == "by_"}
    assert splits == {
        "by_class": {"insertion": (1, 1, 0), "deletion": (0, 1, 2)},
        "by_length": {"1": (0, 1, 1), "2-5": (1, 0, 0), "6-15": (0, 0, 1), "16-50": (0, 1, 0), "51+": NONE},
        "by_repeat": {
            "none": (0, 1, 0),
            "short_homopolymer": (1, 0, 0),
            "long_homopolymer": (0, 1, 1),
            "tandem": (0, 0, 1),
        },
        "by_zygosity": {"heterozygous": (1, 1, 1), "homozygous": (0, 1, 1)},
        "by_stratum": {"start": (1, 1, 1)},
    }


def test_a_respelt_allele_ranks_by_its_weakest_call_and_each_call_is_calibrated_as_true(score):
    calls = ["14 AT A 0/1:0.9", "18 T TA 0/1:0.6", "23 AT *,A 0/0:.,0.2 low"]
    result = score(ONE_SNV, calls)
    found = {row["threshold"]: counts(row) for row in result["snv"]["precision_recall"]["table"]}
    assert (found[0.6], found[0.7]) == ((1, 0, 0), (0, 0, 1))
    false = {row["threshold"]: row["allele"]["fp"] for row in result["indel"]["precision_recall"]["table"]}
    assert (false[0.2], false[0.3]) == (1, 0)
    calibration = result["indel"]["calibration"]
    bins = [(row["mean_probability"], row["true_fraction"]) for row in calibration["overall"]["reliability"]]
    assert bins == [(0.2, 0), (0.6, 1), (0.9, 1)]
    assert (calibration["rejected_alleles"], calibration["by_class"]["deletion"]["alleles"]) == (1, 2)


@pytest.mark.parametrize("records", [90, 900])
@pytest.mark.slow
def test_a_tangled_group_is_finished_and_loses_no_allele(records, score, make_reference):
    """Every subset of these insertions stays alive to the repeat's end, so an unbounded search would never finish."""
    reference = make_reference(chr1="G" + "T" * 1990 + "C")
    truth = [f"{2 * i + 1} {'T' if i else 'G'} {'T' if i else 'G'}{'T' * (i + 1)} 0/1" for i in range(records)]
    result = score(truth, [*truth[1:], "1992 C A 0/1"], [(0, 1992)], reference)
    assert counts(result["indel"], "allele") == (records - 1, 0, 1)


def test_the_edits_of_any_allele_spell_it():
    rng = random.Random(0)
    for _ in range(2000):
        ref, alt = ("".join(rng.choices("ACT", k=rng.randint(1, 12))) for _ in range(2))
        edits, spelt = split_allele(ref, alt), ref
        assert all(one.end <= other.start for one, other in itertools.pairwise(edits))
        for start, end, bases in reversed(edits):
            spelt = spelt[:start] + bases + spelt[end:]
        assert spelt == alt
