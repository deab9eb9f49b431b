import numpy as np
import pytest

from tapwood.genome.bases import encode
from tapwood.genome.regions import Regions
from tapwood.truth.labels import TruthSet


@pytest.fixture
def files(write_vcf, write_bed, reference):
    truth = write_vcf(
        "1 A C 0/1",
        "3 CG TA 0/1",
        "5 T A 0/1 low",
        "7 AGCAT ATT,AGGAT 1/2",
        "14 ATT A 0/1",
        "28 G A,T 0/2",
        "31 A C 1/1",
    )
    return truth, write_bed((2, 30)), reference


def labels(truth, *alleles, contig="chr1"):
    positions = np.array([int(allele[:-1]) - 1 for allele in alleles], np.int32)
    found = truth.label(contig, positions, encode("".join(allele[-1] for allele in alleles)))
    assert found.dtype == np.int8
    return found.tolist()


def test_only_the_alleles_in_a_passing_genotype_are_true(files):
    assert labels(TruthSet(*files), "28T", "3T", "4A", "3A", "5A", "28A") == [1, 1, 1, 0, 0, 0]


def test_nothing_is_known_outside_the_confident_regions(files):
    truth = TruthSet(*files)
    assert labels(truth, "1C", "2C", "30A", "31C") == [-1, -1, 0, -1]
    assert labels(truth, "3T", contig="chr2") == [-1]
    assert labels(truth) == []


def test_snvs_beside_or_under_a_plain_indel_are_false(files):
    assert labels(TruthSet(*files), "13T", "14T", "15A", "16A", "17A") == [0] * 5


def test_snvs_in_a_complex_allele_are_unknown_unless_the_truth_lists_them(files):
    assert labels(TruthSet(*files), "7C", "8T", "9G", "9T", "10T", "11C") == [0, -1, 1, -1, -1, 0]


def test_regions_cut_the_confident_set_but_not_a_record_that_reaches_into_them(files):
    truth = TruthSet(*files, regions=Regions({"chr1": [(9, 40)], "chr2": [(0, 40)]}))
    assert {contig: truth.confident[contig].tolist() for contig in truth.confident} == {"chr1": [[9, 30]]}
    assert labels(truth, "3T", "10T", "28T") == [-1, -1, 1]
