import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform, uniform
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import HyperbandSearchCV
from shmtune.search.brackets import count_entries, levels, subsample

X, y = make_classification(300, n_informative=6, n_classes=3, random_state=0)
BOOSTED = {"learning_rate": uniform(0.05, 0.5), "subsample": [0.7], "max_depth": [2, 4]}
ROUNDS = {"resource": "n_estimators", "max_resources": 9, "cv": 3, "scoring": "neg_log_loss"}


def test_the_brackets_are_those_of_the_paper():
    assert levels(1, 81, 3) == [(1, 81), (3, 34), (9, 15), (27, 8), (81, 5)]
    assert levels(5, 5, 3) == [(5, 1)]


@settings(derandomize=True)
@given(st.integers(0, 999), st.floats(0.01, 1), st.floats(0.01, 1))
def test_subsamples_are_nested_ordered_and_hold_every_class(seed, a, b):
    classes = np.random.default_rng(seed).geometric(0.5, 200)
    rows = np.arange(200)
    small, large = (subsample(rows, classes, share, seed) for share in sorted((a, b)))
    assert set(small) <= set(large)
    assert set(classes[small]) == set(classes)
    assert list(large) == sorted(large)
    assert abs(len(large) - 200 * max(a, b)) <= len(set(classes))


def test_over_rounds_each_score_is_that_of_a_fit_from_scratch():
    search = HyperbandSearchCV(XGBClassifier(), BOOSTED, random_state=0, **ROUNDS).fit(X, y)
    results = search.cv_results_
    assert search.n_candidates_ == [9, 8, 5]
    assert len(results["params"]) == count_entries(levels(1, 9, 3), 3)
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        model = XGBClassifier(**params, n_jobs=1)
        assert_allclose(cross_val_score(model, X, y, cv=3, scoring="neg_log_loss").mean(), score)
    assert search.best_estimator_.n_estimators == 9
    assert results["rank_test_score"][search.best_index_] == 1


def test_over_rows_the_best_of_each_bracket_survive():
    space = {"value": uniform(0, 1000)}
    search = HyperbandSearchCV(Trouble(), space, min_resources=100, random_state=0)
    results = search.fit(*table(900)).cv_results_
    assert search.n_resources_ == [100, 300, 900]
    values = results["param_value"].data
    first, second = (values[(results["bracket"] == 0) & (results["iter"] == i)] for i in (0, 1))
    assert sorted(second) == sorted(first)[-3:]
    assert search.best_params_ == {"value": values.max()}


def test_over_partial_fit_the_estimator_gets_that_many_calls():
    def by_hand(params, n_calls, rows):
        model = SGDClassifier(random_state=0, **params)
        for _ in range(n_calls):
            model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
        return model

    space, options = {"alpha": loguniform(1e-5, 1)}, {"max_resources": 9, "cv": 2}
    base = SGDClassifier(random_state=0)
    search = HyperbandSearchCV(base, space, resource="partial_fit", **options).fit(X, y)
    results, (train, test) = search.cv_results_, next(StratifiedKFold(2).split(X, y))
    expected = [
        by_hand(params, n_calls, train).score(X[test], y[test])
        for params, n_calls in zip(results["params"], results["n_resources"], strict=True)
    ]
    assert_array_equal(results["split0_test_score"], expected)
    assert_array_equal(search.best_estimator_.coef_, by_hand(search.best_params_, 9, ...).coef_)


def test_calls_of_partial_fit_are_no_parameter_even_if_the_search_ends_early():
    heard = []

    def enough(result):
        heard.append(result.params)
        return len(heard) == 10

    options = {"resource": "partial_fit", "max_resources": 9, "cv": 2, "n_jobs": 1}
    space = {"alpha": loguniform(1e-5, 1)}
    search = HyperbandSearchCV(SGDClassifier(), space, on_result=enough, **options).fit(X, y)
    assert heard == search.cv_results_["params"][:10]
    assert set(search.best_params_) == {"alpha"}
    assert [name for name in search.cv_results_ if name.startswith("param_")] == ["param_alpha"]


def test_a_scorer_of_several_metrics_is_refused():
    search = HyperbandSearchCV(Trouble(), {"value": [1]}, scoring=lambda *_: {"a": 1}, n_jobs=1)
    with pytest.raises(ValueError, match="ranks by one metric"):
        search.fit(*table())


def test_with_racing_and_early_stopping_it_resumes_unseeded(tmp_path):
    options = {"racing": True, "early_stopping_rounds": 3, "checkpoint": tmp_path / "a.db", "cv": 4}
    first, again = (
        HyperbandSearchCV(XGBClassifier(n_estimators=9), BOOSTED, **options).fit(X, y)
        for _ in range(2)
    )
    assert set(again.trials_["method"]) <= {"resumed", ""}
    assert again.best_params_ == first.best_params_
    assert again.best_estimator_.n_estimators == first.best_estimator_.n_estimators


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resource": "n_estimators", "max_resources": 9}, "no parameter 'n_estimators'"),
        ({"resource": "partial_fit", "max_resources": 9}, "Trouble has no partial_fit"),
        ({"resource": "seconds"}, "needs max_resources"),
        ({"resource": "value", "max_resources": 9}, "Remove it from param_distributions"),
        ({"max_resources": 999}, "more than the 20 rows"),
        ({"min_resources": 21}, "min_resources=21 is more"),
        ({"factor": 1}, "'factor' parameter"),
    ],
)
def test_bad_arguments_are_refused_before_any_fit(options, message):
    with pytest.raises(ValueError, match=message):
        HyperbandSearchCV(Trouble("hang"), {"value": [1]}, **options).fit(*table())
