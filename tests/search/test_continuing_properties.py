"""Under any drawn settings, a fit that is continued or cut short equals one from scratch."""

from contextlib import suppress

import lightgbm
import numpy as np
import pytest
from ensembles import FAMILIES, random_ensemble
from lightgbm import LGBMClassifier, LGBMRegressor
from lightgbm.basic import LightGBMError
from numpy.testing import assert_array_equal
from one_fold import OneFold, predictions
from scipy import sparse
from shortcut_cases import table
from sklearn import cluster, linear_model, multiclass, naive_bayes, neural_network
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_diabetes
from xgboost import XGBRegressor

import shmtune
from shmtune.folds.fitting import PASSES
from shmtune.records import no_progress
from shmtune.shortcuts.choose import choose
from shmtune.shortcuts.contract import Candidate, Setting
from shmtune.shortcuts.rounds.families import family_of

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("one_thread")]
NO_KERNELS = frozenset({"booster", "trees"})


def climb(one, resource, sizes=(1, 4, 9)):
    outcome = None
    for size in sizes:
        earlier_state = outcome and outcome.warm_state
        outcome = one.fit({resource: size}, earlier_state, resource=resource, excluded=NO_KERNELS)
    return outcome


def fresh(one, resource, size=9):
    return one.fit({resource: size}, excluded=NO_KERNELS).predictions


@pytest.mark.parametrize("name", FAMILIES)
def test_continued_and_shortened_ensembles_equal_fresh_ones(name):
    methods = []
    for seed in range(50 if name in ("xgboost", "lightgbm") else 15):
        one, expected = random_ensemble(name, seed), None
        family = family_of(one.base)
        with suppress(ValueError, LightGBMError):  # the library rejects the combination
            expected = fresh(one, family.rounds)
        if expected is None:
            continue
        continued, fold = climb(one, family.rounds), one.fold()
        assert_array_equal(continued.predictions, expected, f"seed {seed}, continued")
        cut = family.grow(clone(one.base).set_params(**{family.rounds: 13}), fold, no_progress)
        assert_array_equal(predictions(cut(9), fold.X_test), expected, f"seed {seed}, shortened")
        methods.append(continued.method)
    assert methods.count("continued") >= 10


def test_halving_over_approximate_cuts_of_sampled_rows_equals_plain_fits():
    model = XGBRegressor(tree_method="approx", subsample=0.7)
    options = {"resource": "n_estimators", "min_resources": 5, "max_resources": 20, "factor": 2}
    ours, plain = (
        shmtune.HalvingGridSearchCV(
            model, {"max_depth": [2, 3, 4, 5]}, **options, cv=2, n_jobs=1, shortcuts=shortcuts
        ).fit(*load_diabetes(return_X_y=True))
        for shortcuts in (True, False)
    )
    assert_array_equal(ours.trials_["test_score"], plain.trials_["test_score"])


@pytest.mark.parametrize(
    ("params", "reason"), [({"device": "cuda"}, "only on the CPU"), ({"novelty": 1}, "novelty")]
)
def test_xgboost_continues_only_under_known_settings(params, reason):
    model = XGBRegressor()
    vars(model).update(params)  # as a later version's constructor would
    setting = Setting(
        None, None, {}, 9, 9, 2, 2, False, False, 2**30, NO_KERNELS, None, "n_estimators"
    )
    choice = choose([Candidate(0, model, {"n_estimators": 2})], setting)
    assert [group.method.name for group in choice.groups] == ["plain"]
    assert reason in choice.refusals[0].reason


def test_lightgbm_starts_over_where_its_bundles_hide_values():
    """Its defaults let one row in 10,000 have values in two columns of a bundle."""
    random, n_rows = np.random.default_rng(0), 28_000
    X = np.eye(4)[random.integers(4, size=n_rows)] * (1 + random.random((n_rows, 1)))
    X[1] = [0, 1.5, 1.5, 0]
    y = X @ [9, -7, 5, -3] + random.standard_normal(n_rows)
    one = OneFold(LGBMRegressor(verbose=-1, n_jobs=1, force_col_wise=True), sparse.csr_matrix(X), y)
    assert_array_equal(climb(one, "n_estimators").predictions, fresh(one, "n_estimators"))


@pytest.mark.parametrize("target", ["binary", "names", "number"])
def test_lightgbm_keeps_its_trees_on_ordinary_rows(target, monkeypatch):
    kind, rounds, train = (
        LGBMRegressor if target == "number" else LGBMClassifier,
        [],
        lightgbm.train,
    )

    def counting(**given):
        rounds.append(given["num_boost_round"])
        return train(**given)

    monkeypatch.setattr(lightgbm.sklearn, "train", counting)
    climb(OneFold(kind(verbose=-1, n_jobs=1), *table("frame", target)()), "n_estimators")
    assert rounds == [1, 3, 5]


SGD = {"loss": "log_loss", "random_state": 0}
INCREMENTAL = [
    *(linear_model.SGDClassifier(**SGD, average=average) for average in (False, True, 500)),
    linear_model.SGDClassifier(**SGD, penalty="elasticnet", learning_rate="adaptive", eta0=0.1),
    linear_model.SGDRegressor(average=500, penalty="l1", random_state=0),
    linear_model.SGDOneClassSVM(average=True, random_state=0),
    linear_model.Perceptron(random_state=np.random.RandomState(0)),
    neural_network.MLPClassifier((4,), solver="sgd", learning_rate="invscaling", random_state=0),
    neural_network.MLPRegressor(hidden_layer_sizes=(4,), batch_size=16, random_state=0),
    naive_bayes.BernoulliNB(),
    cluster.MiniBatchKMeans(3, random_state=0),
    multiclass.OneVsRestClassifier(linear_model.SGDClassifier(**SGD, average=True)),
    shmtune.HogwildClassifier(n_jobs=1, random_state=0),
    shmtune.HogwildRegressor(n_jobs=1, random_state=0),
]


@pytest.mark.parametrize(("kind", "target"), [("ordinary", "binary"), ("sparse", "classes")])
@pytest.mark.parametrize("model", INCREMENTAL, ids=lambda model: type(model).__name__)
def test_library_models_go_on_from_their_calls_of_partial_fit(model, kind, target):
    one = OneFold(model, *table(kind, target)())
    continued = climb(one, PASSES)
    assert continued.beats == [5, 6, 7, 8, 9]
    assert_array_equal(continued.predictions, fresh(one, PASSES))


def test_birch_starts_over_since_a_pickle_parts_its_centroids_from_their_views():
    one = OneFold(cluster.Birch(threshold=2), *table()())
    assert_array_equal(climb(one, PASSES).predictions, fresh(one, PASSES))


class Descent(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        return self.partial_fit(X, y)

    def partial_fit(self, X, y):
        if not hasattr(self, "coef_"):
            self.coef_ = np.zeros(X.shape[1])
            self.start()
        self.step(X.T @ (y - X @ self.coef_) / (9 * len(y)))
        return self

    def start(self):
        pass

    def step(self, change):
        self.coef_ += change

    def predict(self, X):
        return X @ self.coef_


class Forgets(Descent):
    def step(self, change):
        self.speed_ = 0.9 * getattr(self, "speed_", 0) + change
        self.coef_ += self.speed_

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "speed_"}


class Views(Descent):
    def start(self):
        self.head_ = self.coef_[:4]

    def step(self, change):
        self.head_ += change[:4]


class HoldsItself(Descent):
    def start(self):
        self.owner_ = self

    def step(self, change):
        self.owner_.coef_ = self.owner_.coef_ + change


class Writes(Descent):
    def partial_fit(self, X, y):
        X *= 0.9
        return super().partial_fit(X, y)


@pytest.mark.parametrize("kind", [Descent, Forgets, Views, HoldsItself, Writes])
def test_a_model_of_the_users_goes_on_only_if_a_pickle_holds_all_that_its_calls_did(kind):
    one = OneFold(kind(), *table()())
    continued = climb(one, PASSES)
    assert continued.beats[0] == (5 if kind is Descent else 1)
    assert_array_equal(continued.predictions, fresh(one, PASSES))
