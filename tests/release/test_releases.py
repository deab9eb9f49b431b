"""All that a release offered, and all that users stored with it, still works. `release_survey.py` pins a release."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import release_survey
from builders import tapwood

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/offered.json"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def expected(release):
    return json.loads((release / "probabilities.json").read_text())


@pytest.mark.slow
def test_its_folder_runs_and_gives_every_name_that_it_offered(release, demo, tmp_path):
    pytest.importorskip("snakemake")
    results = release_survey.run_workflow(shutil.copytree(release / "init", tmp_path / "run"), demo)
    today = release_survey.survey(results)
    for kind, names in json.loads((release / "offered.json").read_text()).items():
        if kind.endswith("columns"):
            assert today[kind][: len(names)] == names
        else:
            assert not set(names) - set(today[kind]), kind


def test_its_model_gives_the_same_probabilities(release):
    found = release_survey.baseline_probabilities(release / "model.tapwood")
    for name, probabilities in expected(release)["model"].items():
        assert found[name] == pytest.approx(probabilities, rel=1e-12)


def test_its_model_calls_a_sample(release, demo, tmp_path):
    vcf, figures = tmp_path / "a.vcf", tmp_path / "a.json"
    options = ["-r", demo / "reference.fa", "--model", release / "model.tapwood"]
    assert tapwood("call", demo / "patient.bam", *options, "--variants-only", "-o", vcf) == 0
    truth = ["--truth", demo / "patient.truth.vcf.gz", "--confident", demo / "control.confident.bed"]
    assert tapwood("evaluate", vcf, *options, *truth, "--json", figures) == 0
    scores = json.loads(figures.read_text())
    assert scores["snv"]["genotype"]["f1"] > 0.95
    assert scores["indel"]["genotype"]["f1"] > 0.9


def test_its_pickled_forests_predict_the_same(release):
    assert pickle.loads((release / "forest.pickle").read_bytes()).classes_.tolist() == ["no", "yes"]
    for kind in expected(release).keys() - {"model"}:
        forest = pickle.loads((release / f"{kind}.pickle").read_bytes())
        assert release_survey.predictions(kind, forest) == expected(release)[kind]
