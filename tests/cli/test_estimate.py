"""The score that `run` says to expect, its baseline, and the importances."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import QUICK, orders, tuned
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shmtune.cli.importances import importances

LINEAR = ("t.csv", "--target", "y", "--estimator", "linear", "--workers", 1)
ALPHAS = [0.01, 3, 10, 30, 100]


def numbers(n_rows=100, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 12))).add_prefix("x")
    return X, X["x0"] + random.normal(size=n_rows)


def ridge(alpha):
    return make_pipeline(StandardScaler(), Ridge(alpha))


def run_on(folder, X, y, *options):
    X.assign(y=y).to_csv(folder / "t.csv", index=False)
    (folder / "space.json").write_text(json.dumps({"alpha": ALPHAS}))
    return tuned(folder, *LINEAR, "--space", "space.json", *options)[0]


@pytest.mark.parametrize("seed", range(3))
def test_a_grids_last_fold_scores_the_candidate_that_the_others_choose(tmp_path, seed):
    X, y = numbers(seed=seed)
    told = run_on(tmp_path, X, y, "--strategy", "grid")
    *others, (train, test) = KFold(5, shuffle=True, random_state=0).split(X)
    options = {"scoring": "neg_root_mean_squared_error", "cv": others}
    alpha = GridSearchCV(ridge(1), {"ridge__alpha": ALPHAS}, **options).fit(X, y).best_params_
    model = ridge(alpha["ridge__alpha"]).fit(X.iloc[train], y[train])
    assert -told["estimate"] == pytest.approx(
        root_mean_squared_error(y[test], model.predict(X.iloc[test]))
    )
    assert -told["baseline"] == pytest.approx(np.sqrt(np.mean((y[test] - y[train].mean()) ** 2)))
    assert told["estimate_rows"] == 20 and 0.05 < told["estimate_error"] < 0.4


@pytest.mark.parametrize("strategy", ["bayes", "random", "halving"])
def test_the_estimates_rows_have_no_say_in_a_search_that_adapts(tmp_path, strategy):
    X, y = numbers()
    options = ("--strategy", strategy, "--n-iter", 4)
    told = run_on(tmp_path, X, y, *options)
    train, test = next(KFold(5, shuffle=True, random_state=0).split(X))
    model = ridge(told["best"]["params"]["alpha"]).fit(X.iloc[train], y[train])
    assert -told["estimate"] == pytest.approx(
        root_mean_squared_error(y[test], model.predict(X.iloc[test]))
    )
    other = run_on(tmp_path, X, y.mask(y.index.isin(test), -y), *options)
    assert other["estimate"] < told["estimate"]
    assert [each["split_scores"] for each in other["candidates"]] == [
        each["split_scores"] for each in told["candidates"]
    ]


@pytest.mark.parametrize("strategy", ["grid", "bayes"])
def test_half_of_a_validation_file_estimates_what_the_other_half_chooses(tmp_path, strategy):
    (X, y), (X_other, y_other) = numbers(), numbers(60, seed=1)
    X_other.assign(y=y_other).to_csv(tmp_path / "other.csv", index=False)
    options = ("--strategy", strategy, *(["--n-iter", 5] if strategy == "bayes" else []))
    told = run_on(tmp_path, X, y, "--validation", "other.csv", *options)
    errors = [
        (y_other - ridge(alpha).fit(X, y).predict(X_other)).to_numpy() ** 2 for alpha in ALPHAS
    ]
    choosing, checking = next(KFold(2, shuffle=True, random_state=0).split(X_other))
    chosen = min(errors, key=lambda each: each[choosing].mean())
    assert -told["estimate"] == pytest.approx(np.sqrt(chosen[checking].mean()))
    scored = slice(None) if strategy == "grid" else choosing
    assert -told["best"]["mean_score"] == pytest.approx(
        min(np.sqrt(e[scored].mean()) for e in errors)
    )


def test_a_metric_of_margins_is_estimated_too(tmp_path):
    orders().to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "space.json").write_text('{"C": [1]}')
    options = ("--estimator", "svm", "--metric", "auc")
    told, _, _ = tuned(tmp_path, "t.csv", "--target", "verdict", *QUICK, *options)
    assert (told["estimate"], told["baseline"]) == (1, 0.5)
    assert next(iter(told["importances"])) == "town"
    assert set(told["importances"]) == {"town", "day", "remark", "weight [kg]", "paid"}


def test_a_table_too_small_for_an_estimate_still_gives_a_model(tmp_path):
    numbers(4)[0][["x0", "x1"]].assign(y=[0.1, 0.5, 0.2, 0.9]).to_csv(
        tmp_path / "t.csv", index=False
    )
    told, _, err = tuned(tmp_path, *LINEAR, "--n-iter", 1)
    assert told["estimate"] is None and "too few rows to set any aside" in err


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_a_linear_models_importances_follow_its_weights(form, monkeypatch):
    monkeypatch.setattr("shmtune.cli.importances._BATCH_CELLS", 2500)  # two columns at a time
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = Ridge(1e-9).fit(X, X @ [1, 0, -3])
    found = importances(model, form(X), {"a": [0], "b": [1], "c": [2]}, seconds=1e9)
    assert list(found) == ["c", "a", "b"]
    assert list(found.values()) == pytest.approx([0.75, 0.25, 0], abs=0.04)
