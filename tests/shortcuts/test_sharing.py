"""What pipelines, rounds and duplicates fit only once, and what they must fit every time."""

import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from shortcut_cases import table
from sklearn import model_selection
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import shmtune
from shmtune.shortcuts.choose import choose
from shmtune.shortcuts.contract import Candidate, Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.versions import version_of

X, y = table(target="binary")()


@pytest.fixture
def fits(tmp_path, monkeypatch):
    """Counts in a file, since a step that changed a variable would get plain fits."""
    monkeypatch.chdir(tmp_path)
    return lambda: Counter(Path("fits").read_text().split())


class Counted(StandardScaler):
    def __init__(self, name="", *, with_std=True):
        super().__init__(with_std=with_std)
        self.name = name

    def fit(self, X, y=None):
        with open("fits", "a") as file:
            print(self.name, file=file)
        return super().fit(X)


def search(estimator, grid, library=shmtune, params=None, **options):
    options = {"cv": 2, "n_jobs": 1, "refit": False, "scoring": "neg_log_loss", **options}
    return library.GridSearchCV(estimator, grid, **options).fit(X, y, **params or {})


def scores(found):
    return found.cv_results_["mean_test_score"]


def test_each_distinct_prefix_is_fitted_once_a_fold(fits):
    pipeline = Pipeline([("a", Counted("a")), ("b", Counted("b")), ("model", GaussianNB())])
    search(pipeline, {"b__with_std": [True, False], "model__var_smoothing": [0.1, 1, 10]})
    assert fits() == {"a": 2, "b": 4}


def test_a_candidates_own_steps_transform_the_test_rows_too():
    pipeline = make_pipeline(StandardScaler(), FunctionTransformer(), GaussianNB())
    grid = {"functiontransformer__func": [np.tanh, np.exp]}
    found = search(pipeline, grid)
    assert set(found.trials_["method"]) == {"pipeline"}
    assert list(scores(found)) == list(scores(search(pipeline, grid, model_selection)))


@pytest.mark.parametrize("smoothings", [[1], [1, 2]])
def test_the_start_of_each_branch_is_fitted_once_a_fold(fits, smoothings):
    varied = Pipeline([("first", Counted("first")), ("second", Counted("second"))])
    joiner = ColumnTransformer([("fixed", Counted("fixed"), [0, 1]), ("varied", varied, [2, 3])])
    pipeline = Pipeline([("start", Counted("start")), ("join", joiner), ("model", GaussianNB())])
    grid = {"join__varied__second__with_std": [True, False], "model__var_smoothing": smoothings}
    expected = scores(search(pipeline, grid, model_selection))
    Path("fits").unlink()
    assert_allclose(scores(search(pipeline, grid)), expected, rtol=1e-12)
    assert fits() == {"start": 2, "fixed": 2, "first": 2, "second": 4}


def with_noise(X):
    return X + np.random.standard_normal(X.shape)


@pytest.mark.parametrize(
    "step",
    [
        GaussianRandomProjection(2),
        PCA(2, svd_solver="randomized", n_oversamples=1, iterated_power=0),
        ColumnTransformer([("a", GaussianRandomProjection(2), [0, 1, 2]), ("b", PCA(), [3])]),
    ],
)
def test_an_unseeded_step_draws_once_a_fold_and_again_for_an_equal_candidate(step):
    def run(**options):
        pipeline, split = make_pipeline(step, GaussianNB()), (np.arange(150), np.arange(150, 240))
        grid = {"gaussiannb__var_smoothing": [1e-30, 2e-30, 1e-30, 2e-30]}
        found = search(pipeline, grid, cv=[split] * 2, **options)
        assert set(found.trials_["method"]) == {"pipeline"}
        return [*found.cv_results_["split0_test_score"], *found.cv_results_["split1_test_score"]]

    np.random.seed(0)
    first, second = run(), run()
    assert first[::2] == first[1::2]
    assert len({*first, *second}) == 8
    for n_jobs in (None, 2):
        np.random.seed(0)
        assert (run(n_jobs=n_jobs), run(n_jobs=n_jobs)) == (first, second)


def test_two_unseeded_steps_draw_other_numbers():
    def overlap(pipeline, X, y):
        return np.abs(pipeline[0].components_ - pipeline[1].components_).min()

    steps = GaussianRandomProjection(8), GaussianRandomProjection(8), GaussianNB()
    grid = {"gaussianrandomprojection-2__eps": [0.1, 0.2], "gaussiannb__var_smoothing": [1, 2]}
    assert scores(search(make_pipeline(*steps), grid, scoring=overlap)).min() > 0


def test_a_step_that_draws_whenever_it_transforms_is_not_shared():
    grid = {"gaussiannb__var_smoothing": [1e-30, 2e-30, 3e-30]}
    found = search(make_pipeline(FunctionTransformer(with_noise), GaussianNB()), grid)
    assert len(set(scores(found))) == 3
    assert "gives another result" in str(found.plan_)


@pytest.mark.parametrize("seed", [None, np.random.RandomState(0)])
def test_equal_candidates_without_a_seed_are_each_fitted(seed):
    found = search(DummyClassifier(random_state=seed), {"strategy": ["stratified", "stratified"]})
    assert set(found.trials_["method"]) == {"plain"}
    assert "DummyClassifier has no seed" in str(found.plan_)


@pytest.mark.usefixtures("only_endless_fits_time_out")
@pytest.mark.parametrize("init", [None, "zero"])  # on the tree engine, and off it
def test_a_short_ensemble_is_scored_although_the_long_one_times_out(init):
    booster = GradientBoostingClassifier(random_state=0, learning_rate=1e-6, init=init)
    one_split = [(np.arange(100), np.arange(100, 200))]
    with pytest.warns(Warning):
        found = search(booster, {"n_estimators": [2, 10**6]}, cv=one_split, fit_timeout=0.2)
    assert list(found.trials_["status"]) == ["ok", "timeout"]


def test_only_steps_of_a_known_cost_may_begin_in_the_calling_process():
    def stage_seconds(*steps):
        pipeline = make_pipeline(*steps)
        name = "gaussiannb__var_smoothing"
        name = name if isinstance(steps[-1], GaussianNB) else "randomforestclassifier__max_depth"
        candidates = [Candidate(at, pipeline, {name: at + 1}) for at in range(2)]
        setting = Setting(
            X, y, {}, 120, 120, 8, 2, False, False, 1 << 30, frozenset({"duplicates"})
        )
        return sum(stage.seconds for stage in choose(candidates, setting).groups[0].stages)

    assert stage_seconds(StandardScaler(), GaussianNB()) < 0.1
    assert stage_seconds(Counted(), GaussianNB()) == np.inf
    assert stage_seconds(StandardScaler(), RandomForestClassifier()) < 0.1
    assert stage_seconds(Counted(), RandomForestClassifier()) == np.inf


def test_routed_weights_and_a_cache_get_plain_fits(tmp_path):
    grid = {"gaussiannb__var_smoothing": [0.1, 1]}
    cached = make_pipeline(StandardScaler(), GaussianNB(), memory=str(tmp_path))
    assert "memory is set" in str(search(cached, grid).plan_)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            GaussianNB().set_fit_request(sample_weight=True).set_score_request(sample_weight=True),
        )
        options = {"params": {"sample_weight": 1 + y / 2}, "scoring": None}
        if version_of(sklearn) < (1, 8):  # whose searches route nothing to a pipeline's `score`
            options["scoring"] = get_scorer("accuracy").set_score_request(sample_weight=True)
        ours = search(pipeline, grid, **options)
        assert list(scores(ours)) == list(
            scores(search(pipeline, grid, model_selection, **options))
        )
    assert "metadata routing" in str(ours.plan_)


def test_values_are_alike_only_if_no_fit_could_tell_them_apart():
    def values():
        numbers = [1, 1.0, True, "1", np.int64(1), np.float64(1), np.float32(1), 0.0, -0.0, np.nan]
        steps = [StandardScaler(), StandardScaler().set_output(transform="pandas"), StandardScaler]
        return [*numbers, *steps, [1], (1,), {1: 1}, np.ones(2), np.ones((2, 1)), np.log, None]

    equality = EqualityKeys()
    keys = [equality.of(value) for value in values()]
    assert keys == [equality.of(value) for value in values()]
    strangers = [lambda: 1, lambda: 2, threading.Lock(), threading.Lock()]
    assert len({*keys, *map(equality.of, strangers)}) == len(keys) + len(strangers)
