import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import tapwood
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from tapwood.engine.sample_run import SampleRun
from tapwood.features.columns import FEATURE_NAMES
from tapwood.genome.reference import Reference
from tapwood.model import file as model_file
from tapwood.model import scoring
from tapwood.model.examples import BLOCK, CALIBRATE, TEST, TRAIN, Examples, Reservoir
from tapwood.model.file import load_model, save_model
from tapwood.model.scoring import Scorer
from tapwood.model.settings import ModelSettings
from tapwood.model.starter import STARTER_MODEL
from tapwood.model.training import calibrate_model, grow_forests
from tapwood.runtime.device import Compute
from tapwood.runtime.errors import TapwoodError
from tapwood.sinks.examples import collect_examples
from tapwood.truth.labels import TruthSet

SETTINGS = ModelSettings(trees=20, depths=(6, 12))


@pytest.fixture(scope="module")
def reference(demo):
    return Reference(demo / "reference.fa")


@pytest.fixture(scope="module")
def examples(demo, reference):
    pool = Reservoir(10**6)
    for name in ("control", "patient"):
        truth = TruthSet(demo / f"{name}.truth.vcf.gz", demo / "control.confident.bed", reference)
        collect_examples(SampleRun(Compute("cpu"), reference.path, [demo / f"{name}.bam"]), truth, SETTINGS, pool)
    return pool.examples()


def train(examples, reference, device="cpu", parts=(None,)):
    forests = [grow_forests(examples, SETTINGS, device, 1, trees) for trees in parts]
    return calibrate_model(examples, forests, reference, SETTINGS, device, ["control"], "taps")


@pytest.fixture(scope="module")
def saved(examples, reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.tapwood"
    save_model(train(examples, reference), path)
    return path


def subset(examples, chosen):
    return Examples(examples.table[chosen], examples.marks[chosen], examples.blocks)


def test_an_allele_has_one_role_at_every_depth_and_test_blocks_stay_unseen(examples, reference):
    marks = examples.marks
    train, calibrate, test = (set(marks["allele"][marks["split"] == split]) for split in (TRAIN, CALIBRATE, TEST))
    assert min(map(len, (train, calibrate, test))) > 100
    assert len(train | calibrate | test) == len(train) + len(calibrate) + len(test)
    assert len(marks) > 1.4 * len(train | calibrate | test)
    assert 0.6 < examples.regions(reference).bases / sum(reference.lengths.values()) < 1
    assert examples.regions(reference).bases % BLOCK == 0


def test_the_pool_keeps_the_same_bounded_sample_in_any_order(examples):
    def pooled(seed):
        pool = Reservoir(500)
        for some in np.array_split(np.random.default_rng(seed).permutation(len(examples.marks)), 40):
            pool.add(subset(examples, some))
        return pool.examples()

    one, other = pooled(1), pooled(2)
    assert np.bincount(one.marks["kind"]).tolist() == [500] * 4
    assert np.array_equal(one.table, other.table)
    natural = examples.marks["is_true"][examples.marks["kind"] == 2].mean()
    assert one.marks["is_true"][one.marks["kind"] == 2].mean() == pytest.approx(natural, abs=0.07)


def test_held_out_rows_are_ranked_as_well_as_by_scikit_learn_and_calibrated(examples, saved):
    training, test = (subset(examples, examples.marks["split"] == split) for split in (TRAIN, TEST))
    ours = Scorer(load_model(saved), "cpu").score(test.marks["kind"], test.table)
    peer = RandomForestClassifier(20, min_samples_leaf=5, random_state=0).fit(training.table, training.marks["is_true"])
    truth = test.marks["is_true"]
    assert roc_auc_score(truth, ours) > roc_auc_score(truth, peer.predict_proba(test.table)[:, 1]) - 0.005
    assert ours.mean() == pytest.approx(truth.mean(), abs=0.02)


def test_a_probability_is_the_documented_curve_for_its_depth():
    entry = load_model(STARTER_MODEL).forests["other"]
    votes = np.full(2, entry.forest.full_vote * 3 // 4)
    expected = [1 / (1 + np.exp(-c.slope * np.log(0.751 / 0.251) - c.intercept)) for c in entry.curves.values()]
    assert list(entry.curves)[-2:] == [8, 16]
    assert entry.probability(votes, np.array([15, 16])) == pytest.approx(expected[-2:])


def test_each_forest_stores_rows_of_its_class_as_baselines_half_of_them_true(examples, saved):
    for kind, entry in enumerate(load_model(saved).forests.values()):
        own = subset(examples, examples.marks["kind"] == kind)
        table = own.table[:, [FEATURE_NAMES.index(name) for name in entry.features]]
        truths = [own.marks["is_true"][(table == row).all(axis=1)][0] for row in entry.baselines]
        assert truths == [False] * 16 + [True] * 16
        assert len(np.unique(entry.baselines, axis=0)) == 32


@pytest.mark.parametrize("spoil", [lambda rows: rows[:0], lambda rows: rows[:, 1:], lambda rows: rows * np.nan])
def test_unusable_baselines_are_refused(saved, tmp_path, spoil):
    model = load_model(saved)
    model.forests["cpg"] = model.forests["cpg"]._replace(baselines=spoil(model.forests["cpg"].baselines))
    save_model(model, tmp_path / "a")
    with pytest.raises(TapwoodError, match="baselines are not rows"):
        load_model(tmp_path / "a")


def test_trees_grown_in_parts_give_the_same_file(examples, reference, saved, tmp_path):
    save_model(train(examples, reference, parts=(range(7), range(7, 20))), tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == saved.read_bytes()


@pytest.mark.gpu
def test_the_gpu_trains_the_same_file_and_gives_the_same_scores(examples, reference, saved, tmp_path):
    save_model(train(examples, reference, "gpu"), tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == saved.read_bytes()
    cpu, gpu = (
        Scorer(load_model(STARTER_MODEL), on).score(examples.marks["kind"], examples.table) for on in ("cpu", "gpu")
    )
    assert np.array_equal(cpu, gpu)


def test_a_class_with_too_few_examples_takes_the_starter_forest_and_says_so(examples, reference, caplog):
    marks = examples.marks
    model = train(subset(examples, (marks["kind"] != 0) | marks["is_true"]), reference)
    assert "too few cpg alleles" in caplog.text
    assert model.forests["cpg"].curves == load_model(STARTER_MODEL).forests["cpg"].curves
    assert model.forests["denovo"].forest.n_trees == SETTINGS.trees


def test_a_truth_set_that_lacks_half_the_variants_gets_a_warning_which_the_model_keeps(examples, reference, saved):
    marks = examples.marks.copy()
    marks["is_true"] &= marks["allele"] // 4 % 2 == 0
    warnings = train(examples._replace(marks=marks), reference).provenance["warnings"]
    assert re.match(r"the truth set lacks [45]\d% of the alleles", warnings[0])
    assert "the truth set lacks" not in str(load_model(saved).provenance)


def test_training_on_too_little_is_refused_and_leaves_no_file(demo, tmp_path, capfd):
    truth = ["--truth", demo / "control.truth.vcf.gz", "--confident", demo / "control.confident.bed"]
    options = ["-r", demo / "reference.fa", *truth, "-l", "demo1:1-3000", "-o", tmp_path / "a"]
    assert tapwood("train", demo / "control.bam", *options) == 1
    assert "too few labelled alleles" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_model_keeps_working_when_features_are_added_or_reordered(examples, saved, monkeypatch):
    before = Scorer(load_model(saved), "cpu").score(examples.marks["kind"], examples.table)
    for module in (model_file, scoring):
        monkeypatch.setattr(module, "FEATURE_NAMES", ("new", *reversed(FEATURE_NAMES)))
    table = np.insert(examples.table[:, ::-1], 0, 7, axis=1)
    assert np.array_equal(Scorer(load_model(saved), "cpu").score(examples.marks["kind"], table), before)


def rewritten(saved, path, change):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        manifest = json.loads(source.read("model.json"))
        change(manifest)
        for name in source.namelist():
            target.writestr(name, json.dumps(manifest) if name == "model.json" else source.read(name))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(format_version=2), "upgrade Tapwood"),
        (lambda manifest: manifest["forests"][0]["features"].append("novel"), "'novel', unknown here"),
        (lambda manifest: manifest["forests"][0]["features"].pop(), "does not fit"),
        (lambda manifest: manifest["forests"][1]["platt"][0].update(slope=float("nan")), "does not fit"),
        (lambda manifest: manifest["forests"][1]["platt"][0].update(slope=1e308), "does not fit"),
        (lambda manifest: manifest["forests"][1]["platt"][0].update(from_depth=3), "does not fit"),
        (lambda manifest: manifest["forests"].pop(0), "damaged"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(saved, tmp_path, change, message):
    with pytest.raises(TapwoodError, match=message):
        load_model(rewritten(saved, tmp_path / "a", change))


def test_a_forest_for_another_kind_of_variant_is_passed_over(saved, tmp_path):
    path = rewritten(
        saved, tmp_path / "a", lambda manifest: manifest["forests"].append({"name": "x", "variant": "inversion"})
    )
    assert list(load_model(path).forests) == ["cpg", "denovo", "other", "indel"]


def test_a_model_of_the_first_release_gains_the_starters_indel_forest_with_its_regions(tmp_path, caplog):
    caplog.set_level("INFO")
    path, starter = Path(__file__).parents[1] / "release/0.1.0/model.tapwood", load_model(STARTER_MODEL)
    model = load_model(path)
    assert model.forests["indel"].curves == starter.forests["indel"].curves
    assert model.forests["other"].curves != starter.forests["other"].curves
    assert (model.trained_on & starter.trained_on).bases == starter.trained_on.bases < model.trained_on.bases
    assert caplog.messages == [f"{path}: {model.provenance['warnings'][-1]}"]
    save_model(model, tmp_path / "migrated")
    assert load_model(tmp_path / "migrated").provenance == model.provenance
    assert len(caplog.messages) == 1


def test_a_mutated_file_is_refused_or_reads_as_before(saved, tmp_path):
    rng, data, refused = np.random.default_rng(0), saved.read_bytes(), 0
    for _ in range(150):
        mutated = bytearray(data)
        mutated[rng.choice([rng.integers(len(data)), -rng.integers(1, 1500)])] ^= 1 << rng.integers(8)
        (tmp_path / "a").write_bytes(mutated)
        try:
            save_model(load_model(tmp_path / "a"), tmp_path / "b")
        except TapwoodError:
            refused += 1
        else:
            assert (tmp_path / "b").read_bytes() == data
    assert refused > 50


def test_the_starter_model_is_small_and_never_saw_the_real_test_window():
    assert STARTER_MODEL.stat().st_size <= 5_000_000
    trained_on = load_model(STARTER_MODEL).trained_on
    assert set(trained_on) == {"6", "20", "chr20"}
    assert not trained_on.contains("6", np.arange(30_500_000, 33_500_000, 100)).any()
    for contig in "20", "chr20":
        assert not trained_on.contains(contig, np.arange(7_500_000, 10_100_000, 100)).any()
