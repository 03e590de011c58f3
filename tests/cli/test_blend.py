"""`run` with several kinds of model."""

import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from commands import orders, shmtune, tuned
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file, make_friedman1
from sklearn.ensemble import VotingClassifier, VotingRegressor

from shmtune.cli.families import USUAL

ONE_EACH = ("--n-iter", len(USUAL), "--workers", 1, "--folds", 2)


@pytest.fixture(scope="module")
def friedman(tmp_path_factory):
    """Half of this target is linear, and half is for trees."""
    folder = tmp_path_factory.mktemp("blend")
    X, y = make_friedman1(300, 6, noise=0.5, random_state=0)
    rows = pd.DataFrame(X).add_prefix("x").assign(y=y)
    rows.to_csv(folder / "t.csv", index=False)
    argv = ("t.csv", "--target", "y", "--estimator", "linear", "--estimator", "xgboost")
    argv += ("--n-iter", 3, "--workers", 1, "--folds", 2)
    return folder, rows, argv, *tuned(folder, *argv)[:2]


def test_a_blend_is_a_voting_model_whose_members_are_listed(friedman):
    _, rows, _, told, model = friedman
    voting, members = model.estimator_, told["model_params"]
    assert type(voting) is VotingRegressor
    assert {each["estimator"] for each in members} == {"linear", "xgboost"}
    assert [each["name"] for each in members] == list(voting.named_estimators_)
    assert [each["weight"] for each in members] == voting.weights
    for each in members:
        fitted = voting.named_estimators_[each["name"]]
        own = (fitted[-1] if each["estimator"] == "linear" else fitted).get_params()
        assert each["params"] == {name: own[name] for name in each["params"]}
    again = clone(voting).fit(model.transform(rows), rows["y"])
    assert model.predict(rows) == pytest.approx(again.predict(model.transform(rows)), rel=1e-6)


def test_the_best_is_the_best_single_candidate_of_any_kind(friedman):
    folder, _, _, told, _ = friedman
    scored = [each for each in told["candidates"] if each["status"] == "ok"]
    assert told["best"]["mean_score"] == max(each["mean_score"] for each in scored)
    kinds = list(
        pd.read_csv(folder / told["files"]["results.csv"]).sort_values("candidate")["estimator"]
    )
    assert kinds == ["linear", "linear", "xgboost"]


def test_the_checkpoints_report_has_every_family(friedman):
    folder, _, _, told, _ = friedman
    found = json.loads(shmtune(folder, "report", "t-tuned/checkpoint.db", "--json").out)
    ours, its = (
        [(each["estimator"], each["split_scores"]) for each in results["candidates"]]
        for results in (told, found)
    )
    assert ours == its and found["search"] == "BayesSearchCV(linear, xgboost)"


def test_xgboost_members_are_stored_in_xgboosts_own_format(friedman):
    folder, _, _, told, _ = friedman
    saved = (folder / told["files"]["model.pkl"]).read_bytes()
    payload = next(arg for _, arg, _ in pickletools.genops(saved) if isinstance(arg, bytes))
    assert b"xgboost.sklearn" not in payload and saved.count(b"shmtune") == 1
    assert pickle.loads(payload)["estimator"]["members"]["xgboost_1"]["kind"] == "XGBRegressor"


def test_a_blend_repeats_exactly(friedman):
    folder, rows, argv, told, model = friedman
    again, other, _ = tuned(folder, *argv)
    assert (again["model_params"], again["estimate"]) == (told["model_params"], told["estimate"])
    assert np.array_equal(other.predict(rows), model.predict(rows))


@pytest.mark.parametrize("target", ["verdict", "weight [kg]"])
def test_every_usual_family_copes_with_text_dates_and_missing_values(tmp_path, target):
    orders(120).to_csv(tmp_path / "t.csv", index=False)
    told, model, _ = tuned(tmp_path, "t.csv", "--target", target, *ONE_EACH)
    assert {each["estimator"] for each in told["candidates"]} == set(USUAL)
    assert not told["failures"] and np.isfinite(told["estimate"])
    orders(20, 1).to_csv(tmp_path / "new.csv", index=False)
    found = json.loads(shmtune(tmp_path, "predict", "t-tuned", "new.csv", "--json").out)
    assert found["prediction"] == pytest.approx(list(model.predict(orders(20, 1))))
    if target == "verdict":
        assert type(model.estimator_) is VotingClassifier
        assert found["prediction"] == list(orders(20, 1)["verdict"])


def test_eight_rows_give_a_model(tmp_path):
    pd.DataFrame({"x": np.sin(np.arange(8)), "y": list("abababab")}).to_csv(
        tmp_path / "t.csv", index=False
    )
    told, _, _ = tuned(tmp_path, "t.csv", "--target", "y", "--n-iter", 2, "--workers", 1)
    assert told["estimate"] is None and not told["failures"]


def test_a_sparse_file_and_a_rare_class_are_blended_too(tmp_path):
    X = (np.random.default_rng(0).random((120, 9)) < 0.4).astype(float)
    y = np.where(np.arange(120) == 5, 7, X[:, 1])
    dump_svmlight_file(X, y, str(tmp_path / "t.svm"))
    told, model, _ = tuned(tmp_path, "t.svm", *ONE_EACH)
    assert not told["failures"] and next(iter(told["importances"])) == "feature 1"
    assert model.predict_proba(X).shape == (120, 3) and np.mean(model.predict(X) == y) > 0.98


@pytest.mark.parametrize("n_rare", [1, 2, 5])
def test_a_rare_class_does_not_keep_the_svm_out(tmp_path, n_rare):
    X = np.random.default_rng(0).normal(size=(150, 2))
    y = np.where(np.arange(150) < n_rare, "rare", np.where(np.hypot(*X.T) < 1.1, "in", "out"))
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    told, model, err = tuned(tmp_path, "t.csv", "--target", "y", *ONE_EACH)
    assert "svm" in {each["estimator"] for each in told["model_params"]}
    assert not told["failures"] and "warning" not in err
    assert model.predict_proba(X).shape == (150, 3) and np.mean(model.predict(X) == y) > 0.9


def test_a_family_that_fails_costs_only_itself(friedman):
    folder, *_ = friedman
    (folder / "own_broken.py").write_text(
        "from sklearn.linear_model import Ridge\nmodel = Ridge(solver='none')\n"
    )
    kinds = ("--estimator", "own_broken:model", "--estimator", "knn")
    told, _, _ = tuned(folder, "t.csv", "--target", "y", *kinds, "--n-iter", 2, "--workers", 1)
    assert [each["estimator"] for each in told["model_params"]] == ["knn"]
    assert "'solver' parameter" in told["failures"][0]["cause"]


@pytest.mark.parametrize(
    "option", [("--set", "max_depth=2"), ("--space", "space.json"), ("--strategy", "halving")]
)
def test_options_for_one_family_keep_xgboost(friedman, option):
    out = shmtune(friedman[0], "plan", "t.csv", "--target", "y", "--json", *option).out
    assert json.loads(out)["estimators"] == ["XGBRegressor"]


def test_a_large_table_is_scored_on_fewer_folds_unless_they_are_given(tmp_path):
    X, y = make_friedman1(20_000, 5, random_state=0)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "t.parquet")
    argv = ("plan", "t.parquet", "--target", "y", "--json", "--time-budget", 30)
    assert json.loads(shmtune(tmp_path, *argv).out)["splits"] == 2
    assert json.loads(shmtune(tmp_path, *argv, "--folds", 5).out)["splits"] == 5
