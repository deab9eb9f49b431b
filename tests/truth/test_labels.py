import numpy as np
import pytest

from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.regions import Regions
from tapwood.genome.window import Window
from tapwood.truth.labeller import Labeller
from tapwood.truth.labels import TruthSet


@pytest.fixture
def files(write_vcf, write_bed, reference):
    truth = write_vcf(
        "1 A C 0/1",
        "3 CG TA 0/1",
        "5 T A 0/1 low",
        "7 AGCAT ANNNNNT,AGGAT 1/2",
        "16 TTT T 0/1",
        "23 A ACG 1/1",
        "28 G A,T 0/2",
        "31 A C 1/1",
    )
    return truth, write_bed((2, 30)), reference


@pytest.fixture
def labels(candidates):
    def label(truth, *alleles, contig="chr1"):
        found = truth.label(contig, candidates(*alleles))
        assert found.dtype == np.int8
        return found.tolist()

    return label


def test_only_the_alleles_in_a_passing_genotype_are_true(files, labels):
    assert labels(TruthSet(*files), "28 G T", "3 C T", "4 G A", "3 C A", "5 T A", "28 G A") == [1, 1, 1, 0, 0, 0]


def test_an_indel_is_true_only_with_the_normalised_truths_length_and_bases(files, labels):
    indels = ["23 A ACG", "23 A AGC", "23 A AC", "14 ATT A", "14 AT A", "14 A ATT"]
    assert labels(TruthSet(*files), "28 G T", *indels) == [1, 1, 0, 0, 1, 0, 0]


def test_nothing_is_known_outside_the_confident_regions(files, labels):
    truth = TruthSet(*files)
    assert labels(truth, "1 A C", "2 A C", "30 C A", "31 A C", "31 AG A") == [-1, -1, 0, -1, -1]
    assert labels(truth, "3 C T", contig="chr2") == [-1]
    assert labels(truth) == []


def test_snvs_beside_or_under_a_plain_indel_are_false(files, labels):
    assert labels(TruthSet(*files), "13 C T", "14 A T", "15 T A", "16 T A", "17 T A") == [0] * 5


def test_snvs_in_an_allele_that_cannot_be_split_are_unknown_unless_the_truth_lists_them(files, labels):
    assert labels(TruthSet(*files), "7 A C", "8 G T", "9 C G", "9 C T", "10 A T", "11 T C") == [0, -1, 1, -1, -1, 0]


def test_regions_cut_the_confident_set_but_not_a_record_that_reaches_into_them(files, labels):
    truth = TruthSet(*files, regions=Regions({"chr1": [(9, 40)], "chr2": [(0, 40)]}))
    assert {contig: truth.confident[contig].tolist() for contig in truth.confident} == {"chr1": [[9, 30]]}
    assert labels(truth, "3 C T", "10 A T", "28 G T") == [-1, -1, 1]


# Each of these turns CATTTTACG, from position 13, into CATTTAACG.
ONE_SNV, TWO_INDELS, STUTTER = ["18 T A"], ["14 AT A", "18 T TA"], ["14 ATT A", "14 A AT"]


@pytest.mark.parametrize("genotype", ["0/1", "1/1"])
@pytest.mark.parametrize(
    ("truth", "true", "false"),
    [
        pytest.param(ONE_SNV, TWO_INDELS, STUTTER, id="indels for an SNV"),
        pytest.param(TWO_INDELS, ONE_SNV, STUTTER, id="an SNV for indels"),
        pytest.param(ONE_SNV, ONE_SNV, TWO_INDELS, id="the truth's own spelling is there"),
        pytest.param(ONE_SNV, [], TWO_INDELS[:1] + STUTTER, id="half of a spelling"),
        pytest.param(["14 ATTT A"], [], ["14 AT A", "14 ATT A"], id="two indels at one anchor"),
        pytest.param(["17 TT T", "19 A AA"], ONE_SNV, ["18 T TAA", "14 ATT A"], id="only the fewest"),
        pytest.param([*TWO_INDELS, "28 G T"], ONE_SNV, STUTTER, id="a neighbour is no candidate"),
    ],
)
def test_candidates_that_spell_a_true_haplotype_are_true(
    truth, true, false, genotype, labels, write_vcf, write_bed, reference
):
    truth_set = TruthSet(write_vcf(*(f"{row} {genotype}" for row in truth)), write_bed((0, 40)), reference)
    assert labels(truth_set, *false, *true) == [0] * len(false) + [1] * len(true)


def test_a_stand_in_may_be_anchored_at_the_far_end_of_a_repeat(labels, make_reference, write_vcf, write_bed):
    reference = make_reference(chr1="GC" + "T" * 60 + "ACGGATC")
    truth = TruthSet(write_vcf("62 T A 1/1"), write_bed((0, 69)), reference)
    assert labels(truth, "2 CT C", "2 CTT C", "62 T TA") == [1, 0, 1]


def test_each_allele_at_a_position_gets_its_own_mark_in_any_table(files, candidates):
    labeller, window = Labeller(TruthSet(*files), files[2], 0), Window("chr1", 0, 40, np.array([[0, 40]]), 0)

    def marks(*alleles):
        features = np.zeros((len(alleles), len(FEATURE_NAMES)), np.float32)
        return labeller.label(window, candidates(*alleles), features).marks["allele"].tolist()

    alleles = ["14 A C", "14 A T", "14 AT A", "14 ATT A", "14 A AA", "14 A AAA", "14 A ACG", "14 A AGC"]
    assert len(set(marks(*alleles))) == len(alleles)
    assert marks(*alleles[::-1]) == marks(*alleles)[::-1]
