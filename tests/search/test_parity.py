"""Plain fits give exactly scikit-learn's results."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from callbacks import Recorder, needs_callbacks
from comparing import assert_same_results, both
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn import model_selection
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GroupKFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from troubles import Describer, Trouble, table
from xgboost import XGBClassifier

import shmtune

X, y = make_classification(120, 8, random_state=0)
TREE, DEPTHS = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, None]}
PLAIN = {"shortcuts": False}


@pytest.mark.parametrize("n_jobs", [None, 1, 3, -1])
def test_scores_do_not_depend_on_the_number_of_workers(n_jobs):
    wide, labels = make_classification(6000, 200, random_state=0)  # large enough to be gathered
    ours, theirs = both(
        LogisticRegression(),
        {"C": [0.01, 1.0]},
        wide.astype(np.float32),
        labels,
        cv=3,
        scoring="neg_log_loss",
        ours={"n_jobs": n_jobs},
    )
    assert_same_results(ours, theirs)


@pytest.mark.parametrize(
    "estimator", [RandomForestRegressor(20, random_state=0, n_jobs=-1), XGBClassifier()]
)
def test_spare_threads_leave_scores_alone(estimator):
    cv = ShuffleSplit(1, random_state=0)
    serial = clone(estimator).set_params(n_jobs=1)
    theirs = model_selection.GridSearchCV(serial, {"max_depth": [3]}, cv=cv).fit(X, y)
    ours = shmtune.GridSearchCV(estimator, {"max_depth": [3]}, cv=cv, **PLAIN).fit(X, y)
    assert_same_results(ours, theirs)
    assert ours.best_estimator_.get_params()["n_jobs"] == estimator.n_jobs


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    scoring=st.sampled_from([None, "roc_auc", "f1", "neg_log_loss"]),
    weighted=st.booleans(),
    train=st.booleans(),
    kind=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame]),
)
def test_random_searches_agree(seed, scoring, weighted, train, kind):
    ours, theirs = both(
        TREE,
        {"max_depth": stats.randint(1, 6), "max_features": stats.uniform(0.2, 0.8)},
        kind(X),
        y,
        kind="RandomizedSearchCV",
        n_iter=4,
        random_state=seed,
        cv=ShuffleSplit(3, test_size=0.3, random_state=seed),
        scoring=scoring,
        return_train_score=train,
        fit={"sample_weight": np.random.default_rng(seed).random(len(y))} if weighted else None,
    )
    assert_same_results(ours, theirs)


@pytest.mark.parametrize(
    "arguments",
    [
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc", "return_train_score": True},
        {"scoring": ["accuracy", "f1"], "refit": False},
        {"scoring": lambda model, X, y: {"depth": model.get_depth(), "one": 1}, "refit": "depth"},
        {"refit": lambda results: int(np.argmin(results["mean_test_score"]))},
        {"cv": [(list(range(60)), list(range(60, 120))), (np.arange(120) > 30, [-1, -2, 0])]},
    ],
)
def test_arguments_mean_what_they_mean_to_scikit_learn(arguments):
    assert_same_results(*both(TREE, DEPTHS, X, y, **arguments))


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_splitter_fit_and_scorer(routing):
    fit = {"groups": np.arange(120) % 7, "sample_weight": np.random.default_rng(0).random(120)}
    with sklearn.config_context(enable_metadata_routing=routing):
        tree, scorer = clone(TREE), make_scorer(accuracy_score)
        if routing:
            tree.set_fit_request(sample_weight=True)
            scorer.set_score_request(sample_weight=True)
        assert_same_results(*both(tree, DEPTHS, X, y, cv=GroupKFold(3), scoring=scorer, fit=fit))


@pytest.mark.parametrize("rows", [120, 800])
def test_precomputed_kernels_are_sliced_on_both_axes(rows):
    points, labels = make_classification(rows, 8, random_state=0)
    assert_same_results(
        *both(SVC(kernel="precomputed"), {"C": [0.1, 1]}, points @ points.T, labels)
    )


def test_no_y():
    assert_same_results(*both(KMeans(n_init=1, random_state=0), {"n_clusters": [2, 3]}, X))


def test_texts_in_a_list():
    texts = [f"word{i % 5} other{i % 3}" for i in range(120)]
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    assert_same_results(*both(pipeline, {"multinomialnb__alpha": [0.1, 1]}, texts, y, ours=PLAIN))


def test_parameter_values_that_are_estimators_tuples_or_arrays_are_kept():
    scalers = [StandardScaler(), MinMaxScaler((0, 2)), "passthrough"]
    grid = {"standardscaler": scalers, "multinomialnb__class_prior": [np.array([0.3, 0.7]), (1, 1)]}
    pipeline = make_pipeline(StandardScaler(), MultinomialNB())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ours, theirs = both(pipeline, grid, np.abs(X), y, ours=PLAIN)
    assert_same_results(ours, theirs)
    assert ours.cv_results_["params"][0]["standardscaler"] is scalers[0]


def _mixed_frame(rows):
    random = np.random.default_rng(0)
    columns = {
        "kind": pd.Categorical(random.choice(["a", "b"], rows)),
        "text": pd.array(random.choice(["x", "yy", None], rows), "string"),
        "count": pd.array(random.choice([1, 2, None], rows), "Int64"),
        "when": pd.date_range("2020-01-01", periods=rows, freq="min"),
        "value": random.random(rows),
    }
    return pd.DataFrame(columns, index=random.permutation(rows))


@pytest.mark.parametrize("rows", [50, 200_000])
@pytest.mark.parametrize(
    "make",
    [
        _mixed_frame,
        lambda rows: pl.from_pandas(_mixed_frame(rows)),
        lambda rows: np.asfortranarray(table(rows, 4)[0]),
        lambda rows: table(rows, 5)[0][:, :-1],
        lambda rows: shmtune.share(table(rows, 4)[0]),
    ],
)
def test_each_fit_sees_what_scikit_learn_would_give_it(make, rows):
    assert_same_results(*both(Describer(), {"unused": [0, 1]}, make(rows), np.arange(rows), cv=2))


def test_a_memmap_is_searched(tmp_path):
    data, target = table(3000, 200)
    np.save(tmp_path / "x.npy", data)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_same_results(*both(Trouble(), {"value": [0, 1]}, mapped, target, cv=2))


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("rows", [20, 400_000])
def test_an_estimator_that_writes_into_X_harms_nobody(rows, n_jobs):
    data, target = table(rows)
    grid = {"act": ["scribble", None], "value": [0, 1, 2]}
    search = shmtune.GridSearchCV(Trouble(), grid, cv=2, refit=False, n_jobs=n_jobs)
    assert search.fit(data, target).cv_results_["mean_test_score"].max() < 3
    assert data.max() < 1


def test_copy_X_false_works():
    data, target = table(6000, 100)
    grid = {"fit_intercept": [True, False]}
    assert_same_results(*both(LinearRegression(copy_X=False), grid, data, target, refit=False))


def test_a_nan_score_ranks_last():
    with pytest.warns(UserWarning, match="non-finite"):
        search = shmtune.GridSearchCV(Trouble(), {"value": [np.nan, -5.0]}).fit(*table())
    assert search.best_index_ == 1


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_search_nests_in_cross_val_score(n_jobs):
    ours = cross_val_score(shmtune.GridSearchCV(TREE, DEPTHS), X, y, cv=2, n_jobs=n_jobs)
    theirs = cross_val_score(model_selection.GridSearchCV(TREE, DEPTHS), X, y, cv=2)
    assert ours.tolist() == theirs.tolist()


def test_a_search_nests_in_a_search_on_one_thread():
    def threads(inner, X, y):
        return inner.plan_.n_threads * inner.plan_.n_workers + inner.plan_.in_process / 2

    outer = shmtune.GridSearchCV(
        shmtune.GridSearchCV(TREE, DEPTHS), {"cv": [2, 3]}, scoring=threads
    )
    assert outer.fit(X, y).best_score_ == 1.5


def test_clone_keeps_on_result_and_pickling_drops_it():
    seen = []
    search = shmtune.GridSearchCV(TREE, DEPTHS, on_result=seen.append)
    twin = clone(search).fit(X, y)
    assert len(seen) == 3
    loaded = pickle.loads(pickle.dumps(twin))
    assert loaded.on_result is None
    assert twin.on_result == seen.append
    assert loaded.predict(X).tolist() == twin.predict(X).tolist()
    assert str(loaded.plan_) == str(twin.plan_)


@pytest.mark.parametrize("verbose", [1, 2, 3, 10])
@pytest.mark.parametrize("scoring", [None, ["accuracy", "f1"]])
def test_verbose_prints_scikit_learns_lines(verbose, scoring, capsys):
    def lines(module):
        arguments = {"scoring": scoring, "refit": False, "return_train_score": bool(scoring)}
        module.GridSearchCV(TREE, DEPTHS, verbose=verbose, **arguments).fit(X, y)
        return sorted(re.sub(r"time= +[\d.]+s", "", capsys.readouterr().out).splitlines())

    assert lines(shmtune) == lines(model_selection)


@needs_callbacks
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_callbacks_see_the_tasks_they_see_in_scikit_learn(n_jobs, tmp_path):
    def logged(module):
        path = tmp_path / module.__name__
        search = module.GridSearchCV(XGBClassifier(), {"n_estimators": [1, 2]}, cv=2)
        search.set_callbacks(Recorder(path))
        if module is shmtune:
            search.set_params(n_jobs=n_jobs)
        search.fit(X, y)
        return sorted(path.read_text().splitlines())

    assert logged(shmtune) == logged(model_selection) != []
