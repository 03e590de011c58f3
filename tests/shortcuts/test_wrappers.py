"""Meta-estimators and samplers: what they share, their seeds, their routing and their refit."""

import pickle
import warnings
from collections import Counter
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from imblearn import FunctionSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from shortcut_cases import table
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import get_scorer, make_scorer
from sklearn.model_selection import GroupKFold, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import shmtune
from shmtune.backends.local import is_brief
from shmtune.estimators import adapter_of
from shmtune.folds.contents import objects_in
from shmtune.folds.fold import Data, Fold
from shmtune.records import no_progress
from shmtune.shortcuts import choose, first_use
from shmtune.shortcuts.contract import Candidate, RefitOptions, Setting
from shmtune.shortcuts.kernel import fit as solving
from shmtune.shortcuts.meta import recording
from shmtune.shortcuts.trees import fit as growing
from shmtune.versions import version_of

X, BINARY = table("frame", "binary")()
CLASSES, LABELS, NUMBERS = (table(target=each)()[1] for each in ("classes", "labels", "numbers"))
FOREST, TREE = RandomForestClassifier(3, random_state=0), DecisionTreeClassifier(random_state=0)
WEIGHTS = np.arange(240) % 3 + 0.5
FINE = make_scorer(lambda y, p: np.sqrt(np.arange(len(p))) @ p, response_method="predict_proba")
ONE_SPLIT = (np.arange(150), np.arange(150, 240))


def search(estimator, grid, y, library=shmtune, params=None, **options):
    options = {"cv": 2, "n_jobs": 1, "refit": False, "error_score": "raise", **options}
    return library.GridSearchCV(estimator, grid, **options).fit(X, y, **params or {})


def scores(found):
    return found.cv_results_["mean_test_score"].tolist()


def calls_of(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_one_table_of_distances_a_fold_serves_every_class_and_candidate(monkeypatch):
    made = calls_of(monkeypatch, solving, "measure_fold")
    search(OneVsRestClassifier(SVC()), {"estimator__C": [0.1, 1, 10]}, CLASSES)
    assert len(made) == 2


def test_one_ranking_a_fold_serves_every_inner_split_and_each_grows_its_trees_once(monkeypatch):
    ranked, grown = (calls_of(monkeypatch, growing, name) for name in ("rank_fold", "predictions"))
    search(CalibratedClassifierCV(FOREST, cv=3), {"estimator__n_estimators": [1, 2, 3]}, BINARY)
    assert (len(ranked), len(grown)) == (2, 2 * 3)


def test_sizes_and_ways_to_calibrate_are_one_job_that_may_run_on_threads():
    grid = {"estimator__n_estimators": [2, 5], "method": ["sigmoid", "isotonic"]}
    base, every = CalibratedClassifierCV(FOREST), model_selection.ParameterGrid(grid)
    setting = Setting(X, BINARY, {}, 160, 80, 10, 3, False, False, 2**30)
    groups = choose.choose([Candidate(at, base, p) for at, p in enumerate(every)], setting).groups
    assert [sorted(group.members) for group in groups] == [[0, 1, 2, 3]]
    assert is_brief(groups, 3, 2)


@pytest.mark.skipif(version_of(sklearn) < (1, 8), reason="this scikit-learn calls no resetwarnings")
def test_threads_take_turns_wherever_a_wrapper_resets_the_warning_filters(monkeypatch):
    wrapper, in_turn = MultiOutputClassifier(TREE), []
    monkeypatch.setattr(
        warnings, "resetwarnings", lambda: in_turn.append(recording._TURN._is_owned())
    )
    runner = recording.Runner(adapter_of(wrapper), None, False)
    recording.record(
        runner, wrapper, Fold(Data(X, LABELS, {}, {}), *ONE_SPLIT, wrapper), False, False
    )
    assert in_turn == [True] * 6  # three fits and three predictions


def noted(X, y):
    with open("samples", "a") as file:
        print(len(y), file=file)
    return X[::2], y[::2]


def test_a_sampler_runs_once_a_fold_on_its_training_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline = make_pipeline(FunctionSampler(func=noted), TREE)
    search(pipeline, {"decisiontreeclassifier__max_depth": [1, 2, 3]}, BINARY, cv=3)
    assert Counter(Path("samples").read_text().split()) == {"160": 3}


@pytest.mark.parametrize(
    ("estimator", "name"),
    [
        (make_pipeline(RandomUnderSampler(), TREE), "decisiontreeclassifier"),
        (CalibratedClassifierCV(TREE, cv=KFold(2, shuffle=True)), "estimator"),
        (CalibratedClassifierCV(RandomForestClassifier(2), cv=2), "estimator"),
    ],
)
def test_without_a_seed_only_different_candidates_on_one_fold_share_their_draws(estimator, name):
    def run():
        grid = {f"{name}__max_depth": [50, 60, 50]}  # which no tree reaches
        found = search(estimator, grid, BINARY, cv=[ONE_SPLIT] * 2, scoring=FINE)
        assert all("trees" in method for method in found.trials_["method"])
        return [found.cv_results_[f"split{split}_test_score"].tolist() for split in (0, 1)]

    np.random.seed(0)
    (first, other, equal), (next_fold, *_) = found = run()
    assert first == other
    assert len({first, equal, next_fold, run()[0][0]}) == 4
    np.random.seed(0)
    assert run() == found


def test_each_inner_fit_has_a_seed_of_its_own():
    def spread(y_true, y_pred):
        return abs(y_pred[:, 0] - y_pred[:, 1]).mean()

    wrapper = MultiOutputRegressor(RandomForestRegressor())
    grid = {"estimator__n_estimators": [1, 2]}
    found = search(wrapper, grid, NUMBERS[:, [0, 0]], scoring=make_scorer(spread))
    assert set(found.trials_["method"]) == {"wrapper+trees"}
    assert min(scores(found)) > 0


def test_metadata_is_routed_as_the_wrapper_routes_it():
    with sklearn.config_context(enable_metadata_routing=True):
        tree = clone(TREE).set_fit_request(sample_weight="for_fits")
        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight="for_scores")
        wrapper = CalibratedClassifierCV(tree, cv=GroupKFold(2)).set_fit_request(sample_weight=True)
        params = {"for_fits": WEIGHTS, "for_scores": WEIGHTS**2, "sample_weight": 1 / WEIGHTS}
        params["groups"] = np.arange(240) % 7
        given = wrapper, {"estimator__max_depth": [2, 3]}, BINARY
        options = {"params": params, "scoring": scorer, "cv": GroupKFold(2), "refit": True}
        ours, theirs = (search(*given, each, **options) for each in (shmtune, model_selection))
    assert set(ours.trials_["method"]) == {"wrapper+trees"}
    assert_allclose(scores(ours), scores(theirs), rtol=1e-12)
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))


def test_inner_estimators_that_take_different_metadata_by_one_name_each_get_their_own():
    with sklearn.config_context(enable_metadata_routing=True):
        models = [
            LGBMClassifier(n_jobs=1, verbose=-1).set_fit_request(
                sample_weight=one, init_score=other
            )
            for one, other in ("ab", "ba")
        ]
        grid = {"estimator": models, "estimator__n_estimators": [1, 2]}
        given = OneVsRestClassifier(models[0]), grid, BINARY
        options = {"params": {"a": 1.0 + 2 * BINARY, "b": WEIGHTS}, "scoring": FINE}
        ours, theirs = (search(*given, each, **options) for each in (shmtune, model_selection))
    assert all(method.startswith("wrapper+") for method in ours.trials_["method"])
    assert_allclose(scores(ours), scores(theirs), rtol=1e-9)


def test_inner_fits_that_would_not_fit_in_memory_together_are_plain():
    base = CalibratedClassifierCV(SVC(), cv=20)
    candidates = [Candidate(at, base, {"estimator__C": at + 1}) for at in range(3)]
    setting = Setting(X, BINARY, {}, 2000, 500, 500, 3, False, False, 2**28)
    choice = choose.choose(candidates, setting)
    assert {group.method.name for group in choice.groups} == {"plain"}
    assert "inner fits would share does not fit in memory" in choice.refusals[0].reason


WINNERS = [
    (
        TransformedTargetRegressor(RandomForestRegressor(2), func=np.sinh, inverse_func=np.arcsinh),
        NUMBERS[:, 0],
    ),
    (MultiOutputClassifier(FOREST), LABELS),
    (CalibratedClassifierCV(XGBClassifier(n_estimators=2, n_jobs=1), cv=2), BINARY),
    (OneVsRestClassifier(CalibratedClassifierCV(FOREST, cv=2, ensemble=False)), CLASSES),
    (TunedThresholdClassifierCV(FOREST, cv=KFold(2, shuffle=True), thresholds=5), BINARY),
    (CalibratedClassifierCV(make_pipeline(RandomUnderSampler(), FOREST), cv=2), BINARY),
    (make_pipeline(RandomUnderSampler(), CalibratedClassifierCV(FOREST, cv=2)), BINARY),
]


def refitted(estimator, y):
    choose.fit_whole(winner := clone(estimator), X, y, {}, RefitOptions(1, True), no_progress)
    return winner


def outline(model):
    """Return the class and the attributes' names of each estimator in a model."""
    found = [each for each in objects_in(model) if isinstance(each, BaseEstimator)]
    return Counter((type(each), frozenset(vars(each))) for each in found)


@pytest.mark.parametrize(("estimator", "y"), WINNERS)
def test_the_refit_runs_on_the_engine_and_equals_the_wrappers_own_fit(estimator, y, monkeypatch):
    own_fits = calls_of(monkeypatch, choose, "fit_estimator")
    monkeypatch.setattr(first_use, "loading_seconds", lambda: -1.0)  # or so small a fit is its own
    np.random.seed(0)
    ours = refitted(estimator, y)
    np.random.seed(0)
    theirs, method = clone(estimator).fit(X, y), "predict_proba" if y.dtype == int else "predict"
    assert not own_fits
    assert_array_equal(getattr(ours, method)(X), getattr(theirs, method)(X))
    assert outline(ours) == outline(theirs)
    assert repr(ours) == repr(theirs)
    assert b"shmtune" not in pickle.dumps(ours)


def test_a_refit_that_no_engine_takes_keeps_the_wrappers_own_parallel_fits(monkeypatch):
    own_fits = calls_of(monkeypatch, choose, "fit_estimator")
    splitter = KFold(2, shuffle=True, random_state=np.random.RandomState(0))
    wrapper = CalibratedClassifierCV(
        clone(FOREST).set_params(warm_start=True), cv=splitter, n_jobs=2
    )
    with joblib.parallel_config(backend="threading"):
        ours, theirs = refitted(wrapper, CLASSES), clone(wrapper).fit(X, CLASSES)
    assert not own_fits
    assert ours.n_jobs == 2
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_refit_that_fails_raises_the_wrappers_error_and_leaves_its_estimator():
    wrapper = MultiOutputClassifier(forest := clone(FOREST))
    with pytest.raises(ValueError, match="at least two dimensions"):
        choose.fit_whole(wrapper, X, BINARY, {}, RefitOptions(1, True), no_progress)
    assert wrapper.estimator is forest
    assert vars(forest).keys() == vars(FOREST).keys()
