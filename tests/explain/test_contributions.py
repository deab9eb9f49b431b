from pathlib import Path

import numpy as np
import pysam
import pytest
from builders import evidence_of, lines_of, tapwood

from tapwood.chemistry.rates import Chemistry
from tapwood.explain.contributions import ModelExplainer
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genotyping.settings import CallSettings
from tapwood.model.file import load_model, save_model
from tapwood.model.scoring import Scorer
from tapwood.model.starter import STARTER_MODEL
from tapwood.pipeline.jobs import samples as jobs
from tapwood.qc.settings import SpikeIns
from tapwood.reads.settings import ParseSettings
from tapwood.runtime.device import Compute

DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def starter():
    return load_model(STARTER_MODEL)


@pytest.fixture(scope="module")
def without_baselines(starter, tmp_path_factory):
    path = tmp_path_factory.mktemp("earlier") / "model.tapwood"
    forests = {name: entry._replace(baselines=None) for name, entry in starter.forests.items()}
    save_model(starter._replace(forests=forests), path)
    return path


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_contributions_sum_to_the_calibrated_log_odds_in_both_depth_bands(starter, demo, device):
    [(_, found)] = evidence_of([demo / "patient.bam"], demo / "reference.fa", "features", regions=["demo1:1-17000"])
    kinds, table = found.alleles.rows["kind"], found.features
    assert set(kinds) == {0, 1, 2, 3}
    assert set(table[:, FEATURE_NAMES.index("depth")] < 16) == {True, False}
    found, probabilities = (
        ModelExplainer(starter, device).explain(kinds, table),
        Scorer(starter, "cpu").score(kinds, table),
    )
    log_odds = np.log(probabilities / (1 - probabilities))
    np.testing.assert_allclose(found.start + found.by_feature.sum(axis=1), log_odds, rtol=0, atol=1e-8)
    assert np.abs(found.start).max() < 1


def test_a_row_that_equals_the_only_baseline_has_no_contributions(starter):
    entry = starter.forests["cpg"]
    model = starter._replace(forests={**starter.forests, "cpg": entry._replace(baselines=entry.baselines[:1])})
    table = np.zeros((1, len(FEATURE_NAMES)), np.float32)
    table[0, [FEATURE_NAMES.index(name) for name in entry.features]] = entry.baselines[0]
    assert not ModelExplainer(model, "cpu").explain(np.zeros(1, int), table).by_feature.any()


@pytest.mark.slow
def test_a_model_of_the_first_release_explains_indels_with_the_starters_forest(demo, capfd):
    given, first = [demo / "patient.bam", "-r", demo / "reference.fa"], Path(__file__).parents[1] / "release/0.1.0"
    with pysam.VariantFile(demo / "patient.truth.vcf.gz") as truth:
        sites = {len(record.ref) == len(record.alts[0]): f"{record.chrom}:{record.pos}" for record in truth}

    def steps(site, model):
        assert tapwood("explain", *given, "-l", site, "--model", model) == 0
        return capfd.readouterr().out.partition("Scored by the ")[2]

    assert steps(sites[False], STARTER_MODEL).startswith("indel forest")
    assert steps(sites[False], first / "model.tapwood") == steps(sites[False], STARTER_MODEL)
    features = load_model(first / "model.tapwood").forests["other"].features
    assert f"the other {len(features) - 8} features" in steps(sites[True], first / "model.tapwood")


@pytest.mark.slow
def test_a_model_without_baselines_calls_and_borrows_the_starters(demo, without_baselines, starter, tmp_path, capfd):
    given = [demo / "patient.bam", "-r", demo / "reference.fa"]
    for name, model in (("a.vcf", without_baselines), ("b.vcf", STARTER_MODEL)):
        assert tapwood("call", *given, "-l", "demo1:1-9000", "--model", model, "-o", tmp_path / name) == 0
    assert lines_of(tmp_path / "a.vcf") == lines_of(tmp_path / "b.vcf") != []
    assert tapwood("explain", *given, "-l", "demo1:5000", "--model", without_baselines) == 0
    assert "holds no baselines" in capfd.readouterr().err
    for name, entry in load_model(without_baselines).forests.items():
        np.testing.assert_array_equal(entry.baselines, starter.forests[name].baselines)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (["--all", "--ml", 0.00001], CallSettings(ml=0.00001, all_candidates=True)),
        (["-c", "--haploid", "demo1"], CallSettings(cpgs_only=True, haploid=("demo1",))),
    ],
)
@pytest.mark.slow
def test_the_table_has_the_top_features_of_the_vcfs_passing_alleles(demo, tmp_path, device, options, settings):
    reads, reference, table = [demo / "patient.bam"], demo / "reference.fa", tmp_path / "a.tsv.gz"
    regions, profile, compute = "demo1:1-17000 demo2:1-17000", tmp_path / "profile.json", Compute(device, 2)
    evidence, features, scores = ([tmp_path / f"{n}.{kind}" for n in range(3)] for kind in "efs")  # one shard is empty
    jobs.profile(reads, reference, ParseSettings(), "auto", SpikeIns(), 1, profile)
    for shard, path in enumerate(evidence):
        choices = ParseSettings(), Chemistry(), settings
        jobs.parse(reads, reference, profile, None, [regions], *choices, 0, [], [], shard, 3, compute, path)
    jobs.features(evidence, profile, Chemistry(), compute, features)
    jobs.score(features, profile, STARTER_MODEL, compute, scores)
    jobs.explain(evidence, features, scores, reference, profile, STARTER_MODEL, settings, 3, compute, table)

    given = ["-r", reference, "-l", regions, *options, "--device", "cpu"]
    assert tapwood("call", demo / "patient.bam", *given, "-o", tmp_path / "a.vcf") == 0
    with pysam.VariantFile(tmp_path / "a.vcf") as vcf:
        expected = {
            (record.chrom, str(record.pos), record.ref, record.alleles[number]): record.samples[0]["ML"][number - 1]
            for record in vcf
            for number in sorted(set(record.samples[0]["GT"]) - {0, None})
            if record.alleles[number] != "*"
        }
    rows = [line.split("\t") for line in lines_of(table)]
    assert len(expected) > 20
    assert [(*row[:4], row[7]) for row in rows] == [(*allele, rank) for allele in expected for rank in "123"]
    log_odds, contributions = (np.array([row[column] for row in rows], float).reshape(-1, 3) for column in (6, 10))
    np.testing.assert_allclose(1 / (1 + np.exp(-log_odds[:, 0])), list(expected.values()), atol=2e-4)
    assert (np.diff(np.abs(contributions)) <= 0).all()
    with pysam.TabixFile(str(table)) as indexed:
        position = int(rows[-1][1])
        assert list(indexed.fetch("demo2", position - 1, position))[-3:] == lines_of(table)[-3:]
