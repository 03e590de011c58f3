"""Whose weights an estimator trains on."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import clone

from shmtune import GridSearchCV
from shmtune.linear import HogwildClassifier, HogwildRegressor
from shmtune.linear.schedule import Epochs
from shmtune.memory.store import ParameterStore, SharedParameterStore

ALL = slice(None)


class Own(ParameterStore):
    """Its lock cannot be pickled or copied."""

    failing = False

    def __init__(self, size, dtype=float):
        self.values, self.lock = np.zeros(size, dtype), threading.Lock()

    def pull(self, keys):
        with self.lock:
            if self.failing and self.values.any():
                raise ConnectionError
            return self.values[keys].copy()

    def push(self, keys, deltas):
        assert np.isfinite(deltas).all()
        with self.lock:
            np.add.at(self.values, keys, deltas)


KINDS = pytest.mark.parametrize("kind", [Own, SharedParameterStore])


def classifier(**arguments):
    return HogwildClassifier(alpha=0.01, max_iter=6, tol=None, random_state=0, **arguments)


@KINDS
@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
def test_any_store_gives_the_same_model_and_holds_it(problem, kind, penalty):
    X, y = problem()
    y = y + (X[:, [0]].toarray().ravel() > 1)
    model = classifier(store=kind, penalty=penalty).fit(X, y)
    assert_allclose(model.coef_, classifier(penalty=penalty).fit(X, y).coef_, atol=1e-10)
    assert_array_equal(model.store_.pull(ALL), np.append(model.coef_, model.intercept_))
    assert model.coef_.shape == (3, 200)


class Lagging(Own):
    """As with 16 workers in step: they all pull before any of them pushes."""

    def __init__(self, size, dtype):
        super().__init__(size, dtype)
        self.waiting = []

    def pull(self, keys):
        if len(self.waiting) >= 16 or isinstance(keys, slice):  # a block's keys are an array
            while self.waiting:
                super().push(*self.waiting.pop())
        return super().pull(keys)

    def push(self, keys, deltas):
        self.waiting.append((keys, deltas))


@pytest.mark.parametrize("kind", [Own, Lagging])
def test_many_workers_do_not_overshoot_through_a_store(in_turn, kind):
    random = np.random.default_rng(0)
    X = random.normal(1, 1, (4096, 5))
    y = X @ np.arange(5.0) + random.normal(0, 0.1, len(X))
    model = HogwildRegressor(store=kind, n_jobs=16, max_iter=10, tol=None, random_state=0).fit(X, y)
    assert_allclose(model.coef_, np.arange(5), atol=0.05)


def test_real_threads_push_each_rows_step_once(problem):
    """At so small a rate the steps hardly act on each other, so their order does not matter."""
    X, y = problem("squared_error")
    options = {"penalty": None, "learning_rate": "constant", "eta0": 1e-12, "tol": None}
    model = HogwildRegressor(store=Own, n_jobs=8, max_iter=2, **options).fit(X, y)
    assert model.n_workers_ == 8
    assert_allclose(model.coef_, 2e-12 * (y @ X), 1e-5, 1e-17)


def test_a_shared_store_is_the_only_copy(problem):
    model = classifier(store=SharedParameterStore(300)).fit(*problem())
    before = model.coef_[0, 0]
    model.store.push([0], [1])
    assert model.coef_[0, 0] == before + 1


@KINDS
def test_a_second_fit_starts_afresh(problem, kind):
    model = classifier(store=kind(201))
    first = model.fit(*problem()).coef_.copy()
    assert_array_equal(model.fit(*problem()).coef_, first)


@KINDS
def test_anothers_weights_are_refused_and_left_alone(problem, kind):
    store = kind(201)
    first = classifier(store=store).fit(*problem()).store_.pull(ALL)
    for other in (classifier(store=store), classifier(store=lambda *_: store, warm_start=True)):
        with pytest.raises(ValueError, match="did not put there"):
            other.fit(*problem())
        with pytest.raises(ValueError, match="did not put there"):
            other.partial_fit(*problem(), classes=[0, 1])
    assert_array_equal(store.pull(ALL), first)


def test_a_warm_start_takes_up_a_saved_store(problem, tmp_path):
    first = classifier(store=SharedParameterStore).fit(*problem())
    first.store_.save(tmp_path / "weights.npy")
    store = SharedParameterStore.load(tmp_path / "weights.npy")
    second = classifier(store=store, warm_start=True, eta0=1e-12).fit(*problem())
    assert_allclose(store.pull(ALL), first.store_.pull(ALL), atol=1e-6)
    assert_allclose(second.coef_, first.coef_, atol=1e-6)


@KINDS
def test_an_interrupted_warm_start_keeps_the_weights_that_it_took_up(problem, kind, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    store = kind(201)
    store.push(ALL, np.ones(201))
    model = classifier(store=store, warm_start=True, eta0=1e-12)
    with monkeypatch.context() as patch:
        patch.setattr(Epochs, "report", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(*problem())
    assert_allclose(model.fit(*problem()).store_.pull(ALL), 1, atol=1e-6)


def test_a_copy_of_a_stores_weights_can_be_replaced_but_not_edited(problem):
    model = classifier(store=Own(201)).fit(*problem())
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0, 0] = 7
    model.coef_ = np.full((1, 200), 7.0)
    model.set_params(eta0=1e-12).partial_fit(*problem())
    assert_allclose(model.store.pull(slice(200)), 7)


def test_a_clone_never_gets_the_originals_store(problem):
    model = classifier(store=SharedParameterStore(201), warm_start=True).fit(*problem())
    first = model.coef_.copy()
    assert_array_equal(clone(model).fit(*problem()).coef_, first)
    assert_array_equal(model.coef_, first)
    with pytest.raises(TypeError, match="cannot be cloned"):
        GridSearchCV(classifier(store=Own(201)), {"alpha": [1]}, n_jobs=1).fit(*problem())


def test_a_search_makes_a_store_per_fit_and_scores_as_scikit_learn_does(problem):
    def scores(kind, store):
        search = kind(classifier(store=store), {"alpha": [0.01, 1]}, cv=2, n_jobs=1)
        return search.fit(*problem()).cv_results_["mean_test_score"]

    for store in (None, Own, SharedParameterStore(201)):
        assert_array_equal(scores(GridSearchCV, store), scores(model_selection.GridSearchCV, None))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("make", [lambda: None, lambda: Own, lambda: Own(201)])
def test_a_fitted_model_is_copied_by_value_and_can_go_on(problem, duplicate, make):
    X, y = problem()
    model = classifier(store=make()).fit(X, y)
    first, other = model.coef_.copy(), duplicate(model)
    other.partial_fit(X, y)
    assert_array_equal(model.coef_, first)
    assert_allclose(other.coef_, model.partial_fit(X, y).coef_, atol=1e-10)


def test_a_pickle_holds_the_weights_once(problem):
    model = classifier(store=SharedParameterStore(100_001)).fit(*problem(n_features=100_000))
    assert len(pickle.dumps(model)) < 1.01 * model.coef_.nbytes


def test_a_store_that_fails_costs_only_that_call(problem):
    X, y = problem()
    model, expected = classifier(store=Own(201)).fit(X, y), classifier().fit(X, y)
    model.store.failing = True
    with pytest.raises(ConnectionError):
        model.partial_fit(X, y)
    model.store.values[:5], model.store.failing = 99, False
    assert_allclose(model.partial_fit(X, y).coef_, expected.partial_fit(X, y).coef_, atol=1e-10)


@KINDS
def test_divergence_leaves_a_store_of_zeros(problem, kind):
    model = HogwildRegressor(store=kind(201), learning_rate="constant", eta0=1)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(*problem("squared_error"))
    assert not model.store.pull(ALL).any()


def test_a_store_that_cannot_serve_is_named(problem):
    with pytest.raises(ValueError, match="needs 201 values"):
        classifier(store=SharedParameterStore(200)).fit(*problem())
    with pytest.raises(TypeError, match="holds int64"):
        classifier(store=SharedParameterStore(201, int)).fit(*problem())
    with pytest.raises(TypeError, match="subclass of ParameterStore"):
        classifier(store=np.zeros).fit(*problem())
