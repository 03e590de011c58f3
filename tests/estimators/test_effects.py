"""Candidates that differ only in parameters without effect are one fit, and the plan says so."""

import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings
from sklearn import linear_model, model_selection, neighbors, svm
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import shmtune
from shmtune.estimators import adapter_of
from shmtune.shortcuts.contract import Candidate, Setting
from shmtune.shortcuts.effects import Effects

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((120, 4))
NUMBERS = X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.standard_normal(120)
LABELS = (NUMBERS > 0).astype(int)
N_PAIRS = 2  # for each parameter
# Each is also tried for each parameter. Where the library rejects one, it must get its own fit.
ODD = [None, -1, 0, 1, 1.0, 2, 0.5, -0.5, 300, 2**40, True, np.nan, np.inf, "nonsense"]

KERNELS = {
    "kernel": ["linear", "rbf", "poly", "sigmoid"],
    "gamma": [0.1, 1.5],
    "degree": [2, 3],
    "coef0": [0.0, 0.7],
}
SVM = KERNELS | {"gamma": [0.1, "scale", "auto"]}
NEIGHBOURS = {
    "metric": ["minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "l1", "l2"],
    "algorithm": ["auto", "brute"],
    "p": [1, 2, 3.5],
    "leaf_size": [2, 30],
}
LOGISTIC = {
    "solver": ["lbfgs", "saga", "liblinear", "newton-cg", "newton-cholesky"],
    "penalty": ["l2", "l1", "elasticnet", None],
    "l1_ratio": [0.0, 0.2, 0.7],
    "C": [0.1, 1.0, 3.0],
    "intercept_scaling": [1, 5.0],
}
PERCEPTRON = {
    "penalty": ["l2", "l1", "elasticnet", None],
    "alpha": [0.01, 0.1],
    "l1_ratio": [0.1, 0.9],
    "early_stopping": [False, True],
    "validation_fraction": [0.2, 0.4],
}
SGD = PERCEPTRON | {
    "loss": ["squared_error", "huber", "epsilon_insensitive"],
    "learning_rate": ["optimal", "constant", "adaptive", "invscaling"],
    "eta0": [0.01, 0.05],
    "power_t": [0.25, 0.5],
    "epsilon": [0.1, 0.6],
}
SGD_LOSSES = ["hinge", "squared_hinge", "log_loss", "modified_huber", "perceptron", "huber"]
MLP = {
    "solver": ["adam", "sgd", "lbfgs"],
    "learning_rate": ["constant", "invscaling", "adaptive"],
    "learning_rate_init": [0.001, 0.01],
    "batch_size": ["auto", 40],
    "n_iter_no_change": [1, 10],
    "max_fun": [2, 100],
    **{name: [0.3, 0.8] for name in ("power_t", "momentum", "beta_1", "beta_2", "epsilon")},
    **{name: [False, True] for name in ("nesterovs_momentum", "shuffle", "early_stopping")},
    "validation_fraction": [0.2, 0.4],
}
LIGHTGBM = {
    "subsample": [0.5, 0.8, 1.0],
    "subsample_freq": [0, 1, 2],
    "colsample_bytree": [0.5, 1.0],
    "num_leaves": [2, 3, 4, 5, 8, 31],
    "max_depth": [-1, 0, 1, 2, 3, 4, 7],
    "min_child_samples": [2, 5, 20],
    "min_child_weight": [0.001, 1.5, 4.9, 5, 19.5],
    "random_state": [None, 0, 7],
}
CATBOOST = {
    "grow_policy": ["SymmetricTree", "Depthwise"],
    "min_data_in_leaf": [1, 40],
    "bagging_temperature": [0.2, 5],
    "fold_len_multiplier": [1.2, 2],
    "one_hot_max_size": [2, 10],
    "max_ctr_complexity": [1, 4],
    "od_wait": [1, 5],
}

lightgbm = {"n_estimators": 4, "n_jobs": 1, "verbose": -1}
catboost = {"iterations": 4, "depth": 3, "border_count": 8, "thread_count": 1, "verbose": 0}
catboost["allow_writing_files"] = False
brief = {"max_iter": 4, "random_state": 0}
SPACES = [
    *((kind(max_iter=500), SVM) for kind in (svm.SVC, svm.SVR, svm.NuSVC, svm.NuSVR)),
    (svm.OneClassSVM(), SVM),
    (KernelRidge(), KERNELS | {"kernel": ["linear", "cosine", "rbf", "laplacian", "sigmoid"]}),
    (neighbors.KNeighborsClassifier(), NEIGHBOURS),
    (neighbors.KNeighborsRegressor(), NEIGHBOURS),
    (neighbors.RadiusNeighborsClassifier(), NEIGHBOURS),
    (neighbors.RadiusNeighborsRegressor(), NEIGHBOURS),
    (linear_model.LogisticRegression(**brief), LOGISTIC),
    (linear_model.SGDClassifier(**brief), SGD | {"loss": SGD_LOSSES}),
    (linear_model.SGDRegressor(**brief), SGD),
    (linear_model.Perceptron(**brief), PERCEPTRON),
    (MLPClassifier(hidden_layer_sizes=3, **brief), MLP),
    (MLPRegressor(hidden_layer_sizes=3, **brief), MLP),
    (LGBMRegressor(**lightgbm), LIGHTGBM),
    (LGBMClassifier(**lightgbm), LIGHTGBM),
    (CatBoostRegressor(**catboost), CATBOOST),
    (CatBoostClassifier(**catboost), CATBOOST),
]


def target_of(base):
    return LABELS if is_classifier(base) else NUMBERS


def effects_on(y, rows=X, **fit_params):
    return Effects(Setting(rows, y, fit_params, len(y), 0, 4, 1, False, False, 2**30))


def outcome(base, params):
    """Return a fit's raw predictions or its type of error, and its kinds of warning."""
    with recorded_warnings() as warned:
        try:
            model = Candidate(0, base, params).estimator.fit(X, target_of(base))
            methods = ("decision_function", "predict_proba", "predict")
            predict = next(getattr(model, name) for name in methods if hasattr(model, name))
            result = predict(X).tobytes()
        except Exception as error:
            return type(error), None
    return result, {each.category for each in warned}


@pytest.mark.parametrize(("base", "space"), SPACES, ids=[type(b).__name__ for b, _ in SPACES])
def test_candidates_with_one_key_fit_warn_and_fail_alike(base, space):
    draw, effects = random.Random(0), effects_on(target_of(base))
    space = {k: v for k, v in space.items() if adapter_of(base).name_for(base, k)}
    proved = set()

    def key(params):
        return effects.key(Candidate(0, base, params))

    for name in (name for name in space if name in adapter_of(base).conditional):
        n_pairs, odd = 0, ODD
        for _ in range(60 * N_PAIRS):
            first = {each: draw.choice(values) for each, values in space.items()}
            second = first | {name: draw.choice(space[name])}
            if first == second or key(first) != key(second):
                continue
            for other in space:  # several at once
                if key(changed := second | {other: draw.choice(space[other])}) == key(first):
                    second = changed
            expected = outcome(base, first)
            if isinstance(expected[0], type):
                continue
            for each in (second, *(first | {name: value} for value in odd)):
                assert key(each) != key(first) or outcome(base, each) == expected, (first, each)
            proved.add(name)
            n_pairs, odd = n_pairs + 1, ()
            if n_pairs == N_PAIRS:
                break
    needs_alias = {"colsample_bytree", "min_child_samples"}
    needs_alias |= {"min_child_weight"} if is_classifier(base) else set()
    unproved = space.keys() & set(adapter_of(base).conditional) - proved - needs_alias
    assert unproved <= (set() if "penalty" in base.get_params() else {"l1_ratio"})


def test_of_lightgbms_names_for_one_parameter_the_same_one_counts_as_in_lightgbm():
    from shmtune.estimators.effects.lightgbm import _SYNONYMS

    base = LGBMRegressor(**lightgbm, subsample=0.7, subsample_freq=1, min_child_samples=2)
    values = {"bagging_freq": (1, 2), "num_leaves": (3, 9), "min_data_in_leaf": (3, 30)}
    values |= {"seed": (1, 2), "min_sum_hessian_in_leaf": (5, 30), "min_gain_to_split": (0.1, 20)}
    for names in _SYNONYMS:
        one, other = values.get(names[0], (0.3, 0.9))
        for at, first in enumerate(names[:-1]):
            unset = dict.fromkeys(names[:at]) if at else {}
            unset = {name: None for name in unset if name in base.get_params()}
            same = unset | dict.fromkeys(names[at:], one)
            overruled = same | dict.fromkeys(names[at + 1 :], other)
            keys = [effects_on(NUMBERS).key(Candidate(0, base, p)) for p in (same, overruled)]
            assert keys[0] == keys[1]
            assert outcome(base, same) == outcome(base, overruled), first
            assert outcome(base, same) != outcome(base, overruled | {first: other}), first


@pytest.mark.parametrize(
    ("base", "name", "values", "fit_params"),
    [
        (LGBMRegressor(), "min_child_weight", (1, 2), {"sample_weight": NUMBERS**2}),
        (LGBMRegressor(objective="poisson"), "min_child_weight", (1, 2), {}),
        (LGBMRegressor(subsample_for_bin=50), "random_state", (1, 2), {}),
        (LGBMRegressor(bin_construct_sample_cnt=50), "random_state", (1, 2), {}),
        (LGBMRegressor(boosting="rf"), "subsample", (0.5, 0.7), {}),
        (LGBMRegressor(extra_trees=True), "random_state", (1, 2), {}),
        (LGBMRegressor(), "subsample", (0.5, 1), {"callbacks": [print]}),
        (LGBMClassifier(pos_bagging_fraction=0.5), "subsample_freq", (0, 1), {}),
        (CatBoostClassifier(), "bagging_temperature", (1, 2), {}),
        (CatBoostRegressor(bootstrap_type="Bayesian"), "bagging_temperature", (1, 2), {}),
        (CatBoostRegressor(boosting_type="Ordered"), "fold_len_multiplier", (1.5, 2), {}),
        (CatBoostRegressor(), "one_hot_max_size", (2, 9), {"cat_features": [0]}),
        (CatBoostRegressor(), "od_wait", (2, 9), {"eval_set": (X, NUMBERS)}),
        (CatBoostRegressor(task_type="GPU"), "fold_len_multiplier", (1.5, 2), {}),
        (type("Own", (svm.SVC,), {})(kernel="linear"), "gamma", (1, 2), {}),
    ],
)
def test_a_parameter_that_may_act_keeps_candidates_apart(base, name, values, fit_params):
    effects = effects_on(np.arange(120) % 3, **fit_params)
    first, second = (effects.key(Candidate(0, base, {name: value})) for value in values)
    assert first is None or first != second


def searched(estimator, grid, **options):
    kinds = partial(shmtune.GridSearchCV, n_jobs=1, progress=False), model_selection.GridSearchCV
    y = target_of(estimator)
    ours, theirs = (kind(estimator, grid, cv=2, **options).fit(X, y) for kind in kinds)
    scores = [each.cv_results_["mean_test_score"] for each in (ours, theirs)]
    np.testing.assert_allclose(*scores, rtol=1e-9)
    assert ours.best_params_ == theirs.best_params_
    return ours


def n_fits(search):
    return pd.Series(search.trials_["fit_time"]).nunique()  # copies have their original's time


def test_lightgbms_subsample_is_one_fit_and_the_plan_says_why():
    search = searched(LGBMRegressor(**lightgbm), {"subsample": [0.5, 0.7, 1.0]})
    assert n_fits(search) == 2
    assert "subsample does nothing while subsample_freq is 0." in search.plan_.reasons
    assert search.best_estimator_.subsample == 0.5


def test_the_note_needs_no_duplicates_and_no_fit():
    grid = [{"subsample": [0.5], "num_leaves": [4]}, {"subsample": [0.7], "num_leaves": [5]}]
    plan = shmtune.GridSearchCV(LGBMRegressor(**lightgbm), grid).plan(X, NUMBERS)
    assert plan.reasons.count("subsample does nothing while subsample_freq is 0.") == 1


def test_a_candidate_that_comes_later_gets_its_note_too():
    class Later(shmtune.GridSearchCV):
        def _run_search(self, evaluate):
            for kernel in ("rbf", "linear", "linear"):
                evaluate([{"kernel": kernel, "gamma": 0.1}])

    search = Later(svm.SVR(), {}, cv=2, n_jobs=1, progress=False).fit(X, NUMBERS)
    assert search.plan_.reasons.count("gamma does nothing while kernel is 'linear'.") == 1


@pytest.mark.parametrize("caches", [False, True])
def test_a_pipelines_last_step_is_served_even_if_the_grid_swaps_it(caches, tmp_path):
    steps = [("scale", StandardScaler()), ("model", svm.SVR())]
    grid = {
        "scale__with_std": [False, True],
        "model": [svm.SVR(kernel="linear"), svm.NuSVR(kernel="linear"), svm.NuSVR()],
        "model__gamma": [0.1, 1],
    }
    search = searched(Pipeline(steps, memory=str(tmp_path) if caches else None), grid)
    assert n_fits(search) == 2 * 2 * 4
    assert "model__gamma does nothing while kernel is 'linear'." in search.plan_.reasons


@pytest.mark.filterwarnings("ignore")
def test_a_value_that_is_rejected_fails_where_it_would_have_no_effect():
    search = searched(svm.SVR(kernel="linear"), {"gamma": [0.1, -1, 1]})
    assert_array_equal(np.isnan(search.cv_results_["mean_test_score"]), [False, True, False])


def test_a_scorer_that_looks_at_the_estimator_sees_each_candidates_own_value():
    grid = {"gamma": [0.1, 2.0]}
    search = searched(svm.SVR(kernel="linear"), grid, scoring=lambda model, *_: model.gamma)
    assert list(search.cv_results_["mean_test_score"]) == grid["gamma"]


@pytest.mark.filterwarnings("ignore")
def test_unseeded_candidates_keep_their_own_draws():
    search = shmtune.GridSearchCV(
        MLPRegressor(max_iter=2), {"momentum": [0.5, 0.9]}, cv=2, n_jobs=1
    )
    assert len(set(search.fit(X, NUMBERS).cv_results_["mean_test_score"])) == 2
    assert "momentum does nothing while solver is 'adam'." in search.plan_.reasons
