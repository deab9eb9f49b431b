import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from forest import naive

import tapwood.forest
from tapwood.forest import ForestClassifier, ForestRegressor

X, Y = naive.make_table(400)


def small(**settings):
    return ForestClassifier(**{"n_estimators": 10, "random_state": 0, "device": "cpu"} | settings)


def test_only_the_estimators_are_public():
    assert tapwood.forest.__all__ == ["ForestClassifier", "ForestRegressor"]


@pytest.mark.slow
def test_held_out_auc_matches_scikit_learns(device):
    pytest.importorskip("sklearn")
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import roc_auc_score

    rows, labels = naive.make_table(12_000)
    settings = {"n_estimators": 100, "min_samples_leaf": 3, "random_state": 0}
    ours, theirs = (
        roc_auc_score(labels[2000:], model.fit(rows[:2000], labels[:2000]).predict_proba(rows[2000:])[:, 1])
        for model in (ForestClassifier(**settings, device=device), RandomForestClassifier(**settings))
    )
    assert ours > theirs - 0.002


def test_it_works_in_a_cross_validated_pipeline(device):
    pytest.importorskip("sklearn")
    from sklearn.model_selection import cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    pipeline = make_pipeline(StandardScaler(), small(device=device))
    pipeline.set_params(forestclassifier__max_depth=6)
    assert cross_val_score(pipeline, X, Y, cv=3, scoring="roc_auc").min() > 0.85


@pytest.mark.parametrize("kind", [ForestClassifier, ForestRegressor])
@pytest.mark.parametrize("bootstrap", [False, True])
@pytest.mark.slow
def test_both_pass_scikit_learns_estimator_checks(kind, bootstrap):
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it does not inherit from scikit-learn
        results = checks.check_estimator(kind(10, bootstrap=bootstrap, device="cpu"), on_fail=None)
    assert len(results) > 50
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    if bootstrap:  # a row of weight 2 is drawn otherwise than two rows are; scikit-learn's forests fail this too
        del failed["check_sample_weight_equivalence_on_dense_data"]
    assert failed == {}


def test_it_works_without_scikit_learn():
    code = """
import sys
sys.modules["sklearn"] = None
from tapwood.forest import ForestClassifier
model = ForestClassifier(5, bootstrap=False, device="cpu")
try:
    model.predict([[0]])
except ValueError as error:
    print(error)
print(model.fit([[0], [1]], ["no", "yes"]).predict([[1], [0]]))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "this ForestClassifier is not fitted yet; call fit first\n['yes' 'no']\n"


def test_a_data_frame_keeps_its_labels_and_column_names(device):
    frame = pd.DataFrame(X, columns=list("abcdefghij"))
    labels = pd.Series(np.where(Y, "variant", "error"))
    model = small(device=device).fit(frame, labels)
    assert model.classes_.tolist() == ["error", "variant"]
    assert model.feature_names_in_.tolist() == list("abcdefghij")
    assert model.score(frame, labels) > 0.95
    np.testing.assert_array_equal(model.predict_proba(frame), small().fit(X, Y).predict_proba(X))
    with pytest.raises(ValueError, match="names and the order"):
        model.predict(frame[list("bacdefghij")])


def test_a_used_model_can_be_pickled_and_fitted_again(device):
    model = small(device=device).fit(X, Y)
    before = model.predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), before)
    np.testing.assert_allclose(model.fit(X, ~Y).predict_proba(X), before[:, ::-1], atol=1e-4)


def test_treelite_predicts_the_same_even_on_the_thresholds():
    treelite = pytest.importorskip("treelite")
    model = small(min_samples_leaf=3).fit(np.round(X * 4), Y)
    rows = np.round(X * 8) / 2
    exported = treelite.Model.deserialize_bytes(model.to_treelite().serialize_bytes())
    predicted = treelite.gtil.predict(exported, rows, nthread=1).ravel()
    np.testing.assert_allclose(predicted, model.predict_proba(rows)[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("table", "labels", "problem"),
    [
        (X, np.zeros(400), "one class"),
        (X, X[:, 0], "continuous"),
        (X, X[:, 0].astype(object), "continuous"),
        (np.tile(X, (3, 1)), np.arange(1200), "1,200 classes"),
        (X, np.where(Y, 1, np.nan), "NaN"),
        (X, np.where(Y, "yes", None), "missing labels"),
        (X, Y[:-1], "400 rows"),
        (X[:, 0], Y, "2D table"),
        (X[:, :0], Y, "0 feature"),
        (np.where(X > 2, np.inf, X), Y, "infinity"),
    ],
)
def test_unusable_training_data_is_explained(table, labels, problem):
    with pytest.raises(ValueError, match=problem):
        small().fit(table, labels)


def test_a_table_of_another_width_is_explained():
    with pytest.raises(ValueError, match=r"9 features.*expecting 10"):
        small().fit(X, Y).predict(X[:, :9])


def test_a_long_table_gets_the_probabilities_of_its_parts():
    model = small(n_estimators=2, n_jobs=2).fit(X, Y)
    np.testing.assert_array_equal(model.predict_proba(np.tile(X, (400, 1))), np.tile(model.predict_proba(X), (400, 1)))


def test_a_missing_value_of_pandas_or_a_mask_is_like_nan():
    table = pd.DataFrame({"a": [1, 2, None, 4], "b": [1, 2, 3, 4]}, dtype="Float64")
    plain = np.array([[1, 1], [2, 2], [np.nan, 3], [4, 4]])
    for other in (table, np.ma.masked_equal(np.nan_to_num(plain, nan=-999), -999)):
        naive.assert_same_forest(small().fit(other, [0, 0, 1, 1])._forest, small().fit(plain, [0, 0, 1, 1])._forest)


def test_a_column_may_have_the_name_of_a_masked_arrays_method():
    frame = pd.DataFrame(X).rename(columns=str).rename(columns={"0": "filled"})
    np.testing.assert_array_equal(small().fit(frame, Y).predict_proba(frame), small().fit(X, Y).predict_proba(X))


def test_labels_of_another_type_are_not_scored():
    with pytest.raises(ValueError, match="labels are like"):
        small().fit(X, np.where(Y, "1", "0")).score(X, Y * 1)


def test_a_pipeline_that_routes_metadata_passes_the_weights_on():
    sklearn, pipeline = pytest.importorskip("sklearn"), pytest.importorskip("sklearn.pipeline")
    with sklearn.config_context(enable_metadata_routing=True):
        assert pipeline.make_pipeline(small()).fit(X, Y, sample_weight=Y).score(X, Y) == Y.mean()


def test_labels_may_be_scored_as_a_column():
    table, labels = np.arange(40.0).reshape(20, 2), np.arange(20) >= 10
    model = small().fit(table, labels)
    assert model.score(table, labels[:, None]) == model.score(table, labels) > 0.8


@pytest.mark.parametrize("setting", [{"device": "cuda"}, {"random_state": -1}])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        ForestClassifier(**setting).fit([[0], [1]], [0, 1])
