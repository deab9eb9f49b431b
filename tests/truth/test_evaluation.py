import json

import pytest

from tapwood.genome.regions import Regions
from tapwood.runtime.errors import TapwoodError
from tapwood.truth.evaluation import evaluate, write_json
from tapwood.truth.summary import summarise

TRUTH = ["3 C T 0/1", "5 T A 1/1", "7 A C 0/1", "14 ATT A 0/1", "21 G A 1/1", "28 G T 0/1"]
CALLS = ["3 C T 1|0", "5 T A 0/1", "10 A G 1/1", "21 G A 1/1", "24 T TC 0/1", "28 G C 0/1"]


@pytest.fixture
def score(write_vcf, write_bed, reference):
    def run(calls=CALLS, truth=TRUTH, confident=((0, 40),), **options):
        files = write_vcf(*truth, name="truth.vcf"), write_bed(*confident)
        result = evaluate(write_vcf(*calls), reference, *files, **options)
        assert json.loads(json.dumps(result, allow_nan=False)) == result
        assert summarise(result)
        return result

    return run


def counts(group):
    """(tp, fp, fn) by allele, then by genotype."""
    return [tuple(group[match][key] for key in ("tp", "fp", "fn")) for match in ("allele", "genotype")]


def test_a_wrong_genotype_is_one_false_positive_and_one_false_negative(score):
    result = score(calls=[*CALLS, "30 C A 0/1"])
    assert counts(result["snv"]) == [(3, 3, 2), (2, 4, 3)]
    assert [result["snv"]["genotype"][key] for key in ("precision", "recall", "f1")] == [2 / 6, 2 / 5, 4 / 11]
    assert counts(result["indel"]) == [(0, 1, 1), (0, 1, 1)]
    assert result["not_assessed"] == {"truth_indels": 0, "called_indels": 0, "called_snvs_in_complex_truth": 0}
    assert result["evaluated_bases"] == 40
    assert result["training_overlap"] is None


def test_counts_are_split_by_class_zygosity_and_stratum(score):
    snv = score(strata={"start": Regions({"chr1": [(0, 7)], "chr2": [(0, 40)]})})["snv"]
    assert {name: counts(group) for name, group in snv["by_class"].items()} == {
        "cpg": [(2, 0, 0), (2, 0, 0)],
        "denovo": [(0, 1, 1), (0, 1, 1)],
        "other": [(1, 1, 1), (0, 2, 2)],
    }
    assert counts(snv["by_zygosity"]["heterozygous"]) == [(1, 1, 2), (1, 2, 2)]
    assert counts(snv["by_zygosity"]["homozygous"]) == [(2, 1, 0), (1, 1, 1)]
    assert counts(snv["by_stratum"]["start"]) == [(2, 0, 1), (1, 1, 2)]
    assert snv["by_stratum"]["start"]["evaluated_bases"] == 7


@pytest.mark.parametrize(
    ("truth", "calls", "expected"),
    [
        (["3 CG TA 0|1"], ["3 C T 0/1", "4 G A 0/1"], [(2, 0, 0), (2, 0, 0)]),
        (["3 C T,A 1/2"], ["3 C A 0/1", "3 C T 1/0"], [(2, 0, 0), (2, 0, 0)]),
        (["3 C T,A 1/2"], ["3 C T 0/1"], [(1, 0, 1), (0, 1, 2)]),
        (["3 C T 0/1"], ["3 C T,A 0/1:0.9,0.1"], [(1, 0, 0), (1, 0, 0)]),
        (["3 C T 1/1"], ["3 C T 1"], [(1, 0, 0), (1, 0, 0)]),
        (["3 C T 0/1"], ["3 C T 1"], [(1, 0, 0), (0, 1, 1)]),
        (["14 ATT A 0/1"], ["15 T C 0/1"], [(0, 1, 0), (0, 1, 0)]),
        ([], [], [(0, 0, 0), (0, 0, 0)]),
    ],
)
def test_alleles_are_compared_whatever_their_spelling(truth, calls, expected, score):
    assert counts(score(calls, truth)["snv"]) == expected


def test_structural_alleles_and_calls_inside_one_that_cannot_be_split_are_not_assessed(score):
    calls = ["8 G T 0/1", "11 T A 0/1", "20 C <INS> 0/1", "28 G <DEL> 0/0"]
    result = score(calls, ["7 AGCAT ANNNNNT 0/1", "30 C <DEL> 0/1", "38 C <DEL> 0/1"], confident=[(0, 35)])
    assert counts(result["snv"])[0] == (0, 1, 0)
    assert result["not_assessed"] == {"truth_indels": 2, "called_indels": 1, "called_snvs_in_complex_truth": 1}


def test_at_a_confident_edge_each_base_counts_by_its_own_position(score):
    result = score(["3 C T 0/1", "4 G A 0/1", "7 A C 0/1", "8 G C 0/1"], ["3 CG TA 0/1"], confident=[(3, 7)])
    assert counts(result["snv"])[0] == (1, 1, 0)


def test_an_empty_call_set_has_recall_zero(score):
    snv = score([])["snv"]
    assert snv["allele"] == snv["genotype"] == {"tp": 0, "fp": 0, "fn": 5, "precision": 0, "recall": 0, "f1": 0}
    assert snv["precision_recall"] == {"ranked_by": None, "table": []}
    assert snv["calibration"] is None


def test_qual_ranks_the_passing_calls_of_other_callers(score):
    snv = score(["3 C T 0/1 . 50", "5 T A 0/1 . 20", "7 A C 0/1 low 99", "10 A G 0/1 . 19.9", "21 G A 1/1"])["snv"]
    rows = {row["threshold"]: counts(row) for row in snv["precision_recall"]["table"]}
    assert snv["precision_recall"]["ranked_by"] == "QUAL"
    assert rows[0] == counts(snv) == [(3, 1, 2), (2, 2, 3)]
    assert rows[20] == [(3, 0, 2), (2, 1, 3)]
    assert rows[60] == [(1, 0, 4), (1, 0, 4)]


def test_probabilities_of_rejected_candidates_count_for_ranking_and_calibration(score):
    calls = ["3 C T,A 0/1:0.9,0.1", "5 T A 1/1:1", "7 A C 0/0:0.3 low", "10 A G 0/0:0.34 low", "21 G A 0/1:0.7"]
    snv = score(calls)["snv"]
    assert counts(snv) == [(3, 0, 2), (2, 1, 3)]

    rows = {row["threshold"]: counts(row) for row in snv["precision_recall"]["table"]}
    assert snv["precision_recall"]["ranked_by"] == "ML"
    assert rows[0.3] == [(4, 1, 1), (2, 1, 3)]
    assert rows[0.9] == [(2, 0, 3), (2, 0, 3)]

    calibration = snv["calibration"]
    assert calibration["rejected_alleles"] == 3
    assert [list(row.values()) for row in calibration["overall"]["reliability"]] == [
        [0.1, 0.2, 1, 0.1, 0],
        [0.3, 0.4, 2, pytest.approx(0.32), 0.5],
        [0.7, 0.8, 1, 0.7, 1],
        [0.9, 1, 2, 0.95, 1],
    ]
    errors = [
        group["expected_calibration_error"]
        for group in (calibration["overall"], calibration["uncertain"], *calibration["by_class"].values())
    ]
    assert errors == pytest.approx([(0.1 + 0.36 + 0.3 + 0.1) / 6, (0.36 + 0.3) / 3, 0.4 / 2, 0.36 / 2, 0.1 / 2])


@pytest.mark.parametrize("exclude", [False, True])
def test_training_overlap_is_excluded_or_flagged(exclude, score, caplog):
    result = score(trained_on=Regions({"chr1": [(0, 15)], "chr2": [(0, 40)]}), exclude_trained=exclude)
    assert result["training_overlap"] == {"bases": 15, "truth_snvs": 3, "excluded": exclude}
    assert result["evaluated_bases"] == (25 if exclude else 40)
    assert counts(result["snv"])[0] == ((1, 1, 1) if exclude else (3, 2, 2))
    assert ("trained on 15 of the 40 bases" in caplog.text) != exclude


def test_training_elsewhere_is_no_cause_for_a_warning(score, caplog):
    assert score(trained_on=Regions({"chr2": [(0, 40)]}))["training_overlap"]["bases"] == 0
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confident": []}, "holds no regions"),
        ({"regions": Regions({"chr2": [(0, 40)]})}, "none of its regions meets"),
        ({"trained_on": Regions({"chr1": [(0, 40)]}), "exclude_trained": True}, "trained on all"),
    ],
)
def test_nothing_to_evaluate_is_an_error(options, message, score):
    with pytest.raises(TapwoodError, match=message):
        score(**options)


def test_the_json_file_holds_the_result(score, tmp_path):
    write_json(score(), tmp_path / "new" / "result.json")
    assert json.loads((tmp_path / "new" / "result.json").read_text()) == score()
