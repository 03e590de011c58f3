"""A long search without a shortcut is told of the change that gives it one."""

import re

import numpy as np
import pytest
import sklearn
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import Lasso, LogisticRegression, MultiTaskLasso, Ridge
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.multioutput import MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from shmtune import GridSearchCV
from shmtune.records import Listener, Work
from shmtune.report import board as boards
from shmtune.report import frame
from shmtune.report.board import Board
from shmtune.shortcuts.advice import _ADVICE
from shmtune.versions import version_of

X = np.random.default_rng(0).standard_normal((200, 4))
LABELS = (X[:, 0] > 0).astype(int)
ALPHAS, KS = {"alpha": [0.1, 1, 10]}, {"n_neighbors": [1, 3, 5]}


class MyRidge(Ridge):
    pass


class MyPipeline(Pipeline):
    pass


def scaled(model, grid, kind=Pipeline, first=None, **options):
    pipeline = kind([("scale", first or StandardScaler()), ("model", model)], **options)
    return pipeline, {f"model__{name}": values for name, values in grid.items()}


def own_score(model, X, y):
    return model.score(X, y)


def search(estimator, grid, **options):
    return GridSearchCV(estimator, grid, cv=2, n_jobs=1, refit=False, **options)


@pytest.fixture
def advice(monkeypatch):
    """Plans a search, and returns what it was advised and the methods that serve it."""

    def planned(search, y=LABELS, X=X, **fit_params):
        told = []
        monkeypatch.setattr(Listener, "advise", lambda self, find: told.append(find() or ""))
        methods = set(search.plan(X, y, **fit_params).shortcuts)
        return " ".join(told), methods

    return planned


CHANGES = {
    "Use Ridge itself": (search(MyRidge(), ALPHAS), search(Ridge(), ALPHAS)),
    "MyRidge is a subclass": (search(*scaled(MyRidge(), ALPHAS)), search(*scaled(Ridge(), ALPHAS))),
    "Use Pipeline itself": (
        search(*scaled(Ridge(), ALPHAS, MyPipeline)),
        search(*scaled(Ridge(), ALPHAS)),
    ),
    "has a memory": (
        search(*scaled(Ridge(), ALPHAS, memory="unused")),
        search(*scaled(Ridge(), ALPHAS)),
    ),
    "pipeline's verbose is set": (
        search(*scaled(Ridge(), ALPHAS, verbose=True)),
        search(*scaled(Ridge(), ALPHAS)),
    ),
    "make_scorer": (
        search(*scaled(KNeighborsClassifier(), KS), scoring=own_score),
        search(*scaled(KNeighborsClassifier(), KS), scoring=make_scorer(accuracy_score)),
    ),
    "return_train_score=False": (
        search(*scaled(KNeighborsClassifier(), KS, first=PCA()), return_train_score=True),
        search(*scaled(KNeighborsClassifier(), KS, first=PCA())),
    ),
    "copy_X is False": (
        search(Ridge(copy_X=False), ALPHAS, return_train_score=True),
        search(Ridge(), ALPHAS, return_train_score=True),
    ),
    "warm_start": (
        search(RandomForestClassifier(warm_start=True), {"n_estimators": [2, 3]}),
        search(RandomForestClassifier(), {"n_estimators": [2, 3]}),
    ),
    "monotonic_cst is not covered": (
        search(RandomForestClassifier(monotonic_cst=[1, 0, 0, 0]), {"max_depth": [2, 3]}),
        search(RandomForestClassifier(), {"max_depth": [2, 3]}),
    ),
    "Raise memory_limit": (
        search(KNeighborsClassifier(), KS, memory_limit=10_000),
        search(KNeighborsClassifier(), KS),
    ),
}


@pytest.mark.parametrize("words", CHANGES)
def test_following_the_advice_gives_a_shortcut(words, advice):
    (told, before), (told_again, after) = map(advice, CHANGES[words])
    assert words in told
    assert not told_again
    assert before <= {"plain", "pipeline", "seeded"}
    assert not after & {"plain", "pipeline", "seeded"}


CS, ROUNDS, DEPTHS = {"C": [0.1, 1, 3, 10]}, {"n_estimators": [2, 3]}, {"max_depth": [2, 3]}


def catboost_without_a_rate(advice):
    model = pytest.importorskip("catboost").CatBoostClassifier()
    return advice(search(model, {"iterations": [300, 400]}))


def catboost_with_a_fit_parameter(advice):
    model = pytest.importorskip("catboost").CatBoostClassifier(learning_rate=0.1)
    return advice(search(model, {"iterations": [300, 400]}), other=1)


def lightgbm_with_a_generator(advice):
    model = pytest.importorskip("lightgbm").LGBMClassifier(random_state=np.random.RandomState(0))
    return advice(search(model, ROUNDS))


def stopping_by_itself(advice):
    model, n_rows = HistGradientBoostingClassifier(), 20_400
    rows = np.arange(n_rows) % len(X)
    return advice(search(model, {"max_iter": [2, 3]}, memory_limit=10_000), LABELS[rows], X[rows])


def with_callbacks(advice):
    callbacks = pytest.importorskip("sklearn.callback")
    return advice(search(Ridge(), ALPHAS).set_callbacks(callbacks.ScoringMonitor(scoring="r2")))


def with_dispatch(advice):
    if version_of(sklearn) < (1, 7):
        pytest.importorskip("array_api_compat")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCIPY_ARRAY_API", "1")
        with config_context(array_api_dispatch=True):
            return advice(search(Ridge(), ALPHAS))


def planning(estimator, grid, fit_params=(), **options):
    return lambda advice: advice(search(estimator, grid, **options), **dict(fit_params))


# Advice goes by the words of a refusal, so each is drawn from the shortcuts that use them.
REFUSED = [
    ("estimator's verbose", planning(SVC(verbose=True), CS)),
    ("estimator's verbose", planning(LogisticRegression(verbose=1), CS)),
    ("the fit parameter check_input", planning(Lasso(), ALPHAS, {"check_input": True})),
    ("the fit parameter other", planning(DecisionTreeClassifier(), DEPTHS, {"other": 1})),
    ("how other acts on the rounds", catboost_with_a_fit_parameter),
    ("Pass an integer", lightgbm_with_a_generator),
    ("Raise memory_limit", planning(*scaled(Ridge(), ALPHAS), memory_limit=10_000)),
    ("Raise memory_limit", planning(LogisticRegression(), CS, memory_limit=10_000)),
    ("Raise memory_limit", planning(SVC(), CS, memory_limit=10_000)),
    ("Raise memory_limit", planning(DecisionTreeClassifier(), DEPTHS, memory_limit=1000)),
    ("its own learning_rate", catboost_without_a_rate),
    ("early_stopping=False", stopping_by_itself),
    ("Use on_result", with_callbacks),
    ("array_api_dispatch is on", with_dispatch),
]


@pytest.mark.parametrize(("words", "plan"), REFUSED)
def test_a_refusal_is_worded_as_its_advice_expects(words, plan, advice):
    assert words in plan(advice)[0]


@pytest.mark.parametrize("template", _ADVICE.values())
def test_each_advice_has_a_search_that_draws_it(template):
    tested = [*CHANGES, *(words for words, _ in REFUSED)]
    filled = [re.sub(r"\\1", name, template) for name in ("verbose", "monotonic_cst", "other")]
    assert any(words in each for words in tested for each in filled)


def test_a_subclass_is_found_inside_a_wrapper(advice):
    wrapped = search(MultiOutputRegressor(MyRidge()), {"estimator__alpha": [1, 2, 3]})
    assert "Use Ridge itself" in advice(wrapped, X[:, :2])[0]


@pytest.mark.parametrize(
    "hopeless",
    [
        search(GaussianNB(), {"var_smoothing": [0.1, 1]}, scoring=own_score),
        search(MultiTaskLasso(), ALPHAS, scoring="r2"),
        search(Lasso(), {"alpha": [1]}),
        search(MyRidge(), ALPHAS, shortcuts=False),
        search(KNeighborsClassifier(), KS, scoring=own_score, shortcuts=False),
    ],
)
def test_nothing_is_said_where_no_small_change_would_help(hopeless, advice):
    assert advice(hopeless) == ("", {"plain"})


@pytest.mark.parametrize(("n_jobs", "is_long"), [(3, False), (100, True)])
def test_the_live_views_show_advice_once_the_search_is_known_to_be_long(n_jobs, is_long):
    board, work = Board("Search", 0.0), Work("plain", n_jobs, params={"a": 1})
    board.advise(0, lambda: "Leave it out.")
    board.phase(0, "fitting")
    board.expect(0, [work], n_jobs, 1)
    board.begin(0, 0, work, 0)
    board.tick(0.5)
    assert not board.notes
    board.end(1, 0, 1.0)
    board.tick(1)
    board.tick(2)
    for lines in (frame.running(board, 2), frame.final(board, 2, "done")):
        assert [line.text for line in lines].count("Leave it out.") == is_long


@pytest.mark.parametrize(("long", "n_lines"), [(0.0, 1), (1e9, 0)])
def test_a_log_gets_the_advice_of_a_long_search_once(long, n_lines, monkeypatch, capfd):
    monkeypatch.setattr(boards, "_LONG", long)
    search(MyRidge(), ALPHAS, progress=True).fit(X, LABELS)
    assert capfd.readouterr().err.count("Use Ridge itself") == n_lines
