"""A search with a checkpoint repeats nothing that it finished, and reuses nothing that changed."""

import json
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from sklearn import config_context, model_selection
from sklearn.datasets import make_regression
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.model_selection import GroupKFold, KFold, cross_validate
from sklearn.tree import DecisionTreeRegressor

from shmtune import BayesSearchCV, GridSearchCV, HyperbandSearchCV, RandomizedSearchCV, share

X, y = make_regression(60, 4, noise=5, random_state=0)
TREE = DecisionTreeRegressor(random_state=0)
GRID = {"max_depth": [1, 2, 3]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "search.db"


@pytest.fixture
def grid_search(path):
    def build(estimator=TREE, param_grid=GRID, **arguments):
        defaults = {"cv": 3, "n_jobs": 1, "progress": False, "checkpoint": path}
        return GridSearchCV(estimator, param_grid, **defaults | arguments)

    return build


def n_resumed(search):
    return list(search.trials_["method"]).count("resumed")


def assert_same_scores(search, other):
    assert list(search.cv_results_) == list(other.cv_results_)
    for name, column in search.cv_results_.items():
        if not name.endswith("_time"):
            assert_array_equal(column, other.cv_results_[name], err_msg=name)
    assert search.best_params_ == other.best_params_


def test_a_second_run_fits_nothing_but_the_winner(grid_search):
    arguments = {"scoring": ["r2", "neg_max_error"], "refit": "r2", "return_train_score": True}
    first = grid_search(**arguments).fit(X, y)
    second = grid_search(**arguments).fit(share(X), y)
    assert (n_resumed(first), n_resumed(second)) == (0, 9)
    expected = model_selection.GridSearchCV(TREE, GRID, cv=3, **arguments).fit(X, y)
    assert_same_scores(second, expected)
    assert_array_equal(second.trials_["fit_time"], first.trials_["fit_time"])
    assert_array_equal(second.predict(X), expected.predict(X))


def test_a_grid_that_grew_reuses_what_still_applies(grid_search):
    grid_search().fit(X, y)
    grown = {"max_depth": [5, 3, 4, 1]}
    search = grid_search(param_grid=grown).fit(X, y)
    assert n_resumed(search) == 6
    assert_same_scores(search, model_selection.GridSearchCV(TREE, grown, cv=3).fit(X, y))


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        (RandomizedSearchCV, {"n_iter": 2}, {"n_iter": 4}),
        (BayesSearchCV, {"n_iter": 4, "racing": True}, {"n_iter": 6}),
        (HyperbandSearchCV, {"min_resources": 6}, {}),
    ],
)
def test_the_fits_from_a_checkpoint_are_told_as_one_total(kind, first, second, path, capfd):
    space = {"min_impurity_decrease": stats.loguniform(1, 1000)}
    search = kind(TREE, space, cv=3, n_jobs=1, random_state=0, checkpoint=path, **first).fit(X, y)
    search.set_params(progress=True, **second).fit(X, y)
    told = [line for line in capfd.readouterr().err.splitlines() if "checkpoint" in line]
    assert [line.split(": ")[1] for line in told] == [
        f"{n_resumed(search)} fits come from the checkpoint."
    ]


def test_shared_rounds_resume_in_part(grid_search):
    model = GradientBoostingRegressor(max_depth=2, random_state=0)
    grid_search(model, {"n_estimators": [4]}).fit(X, y)
    grown = {"n_estimators": [2, 4, 6]}
    search = grid_search(model, grown).fit(X, y)
    assert n_resumed(search) == 3
    assert_same_scores(search, grid_search(model, grown, checkpoint=None).fit(X, y))


def nudged(array):
    changed = array.copy()
    changed.flat[-1] = np.nextafter(changed.flat[-1], np.inf)
    return changed


WEIGHTS = np.linspace(1, 2, len(y))
CHANGES = {
    "a cell of X": ({}, {"X": nudged(X)}),
    "a cell of y": ({}, {"y": nudged(y)}),
    "a weight": ({}, {"sample_weight": nudged(WEIGHTS)}),
    "the type of X": ({}, {"X": pd.DataFrame(X)}),
    "the scorer": ({"scoring": "neg_mean_absolute_error"}, {}),
    "the estimator": ({"estimator": DecisionTreeRegressor(random_state=1)}, {}),
    "the splits": ({"cv": KFold(3, shuffle=True, random_state=0)}, {}),
    "train scores": ({"return_train_score": True}, {}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reuses_nothing_and_destroys_nothing(grid_search, change):
    arguments, changed = CHANGES[change]
    data = {"X": X, "y": y, "sample_weight": WEIGHTS}
    grid_search().fit(**data)
    assert n_resumed(grid_search(**arguments).fit(**data | changed)) == 0
    assert n_resumed(grid_search().fit(**data)) == 9


def test_changed_groups_make_new_splits(grid_search):
    grid_search(cv=GroupKFold(3)).fit(X, y, groups=np.arange(60) % 6)
    assert n_resumed(grid_search(cv=GroupKFold(3)).fit(X, y, groups=np.arange(60) // 10)) == 0


def test_settings_count_unless_they_only_change_the_display(grid_search):
    grid_search().fit(X, y)
    with config_context(display="text"):
        assert n_resumed(grid_search(refit=False, fit_timeout=60).fit(X, y)) == 9
    with config_context(transform_output="pandas"):
        assert n_resumed(grid_search().fit(X, y)) == 0


def test_an_estimator_that_was_fitted_before_resumes(grid_search):
    grid_search(RandomForestRegressor(2).fit(X, y)).fit(X, y)
    assert n_resumed(grid_search(RandomForestRegressor(2).fit(X, y)).fit(X, y)) == 9


def test_metrics_listed_in_another_order_come_back_in_that_order(grid_search):
    grid_search(scoring=["r2", "neg_max_error"], refit="r2").fit(X, y)
    arguments = {"scoring": ["neg_max_error", "r2"], "refit": "r2"}
    search = grid_search(**arguments).fit(X, y)
    assert n_resumed(search) == 9
    assert_same_scores(search, grid_search(**arguments, checkpoint=None).fit(X, y))


@pytest.mark.filterwarnings("ignore")
def test_failed_fits_are_tried_again(grid_search):
    for _ in range(2):
        search = grid_search(param_grid={"max_depth": [-1, 2]}).fit(X, y)
    assert list(search.trials_["status"]) == ["failed"] * 3 + ["ok"] * 3
    assert n_resumed(search) == 3


def fails_on_stumps(estimator, X, y):
    if estimator.max_depth == 1:
        raise ZeroDivisionError
    return estimator.score(X, y)


@pytest.mark.filterwarnings("ignore")
def test_the_error_score_of_a_scorer_that_raised_is_not_taken_for_a_score(grid_search):
    for error_score, expected in [(-9, 0), (-9, 9), (np.nan, 6), (np.nan, 9), (-7, 6)]:
        search = grid_search(scoring=fails_on_stumps, error_score=error_score).fit(X, y)
        assert n_resumed(search) == expected
        assert_array_equal(search.cv_results_["mean_test_score"][0], error_score)
    with pytest.raises(ZeroDivisionError):
        grid_search(scoring=fails_on_stumps, error_score="raise").fit(X, y)


def unseeded_search(path, n_iter=4, **arguments):
    space = {"max_depth": stats.randint(1, 9), "ccp_alpha": stats.loguniform(1, 100)}
    arguments |= {"cv": KFold(3, shuffle=True), "n_jobs": 1, "progress": False}
    return RandomizedSearchCV(TREE, space, n_iter=n_iter, checkpoint=path, **arguments)


def test_unseeded_candidates_and_splits_resume(path):
    stopped = unseeded_search(path, on_result=lambda result: True).fit(X, y)
    finished = stopped.trials_["status"] == "ok"
    search = unseeded_search(path).fit(X, y)
    assert 0 < n_resumed(search) == finished.sum() < 12
    assert search.cv_results_["params"] == stopped.cv_results_["params"]
    assert n_resumed(unseeded_search(path, n_iter=6).fit(X, y)) == 12
    elsewhere = unseeded_search(path.with_name("other.db")).fit(X, y)
    assert elsewhere.cv_results_["params"] != search.cv_results_["params"]


def test_searches_that_share_a_generator_resume_in_turn(grid_search):
    def script():
        cv = KFold(3, shuffle=True, random_state=np.random.RandomState(0))
        return [grid_search(cv=cv).fit(X, y) for _ in range(2)]

    for first, second in zip(script(), script(), strict=True):
        assert (n_resumed(first), n_resumed(second)) == (0, 9)
        assert_same_scores(first, second)


def test_a_search_nested_in_cross_validation_resumes_on_each_outer_fold(path):
    first, second = (
        cross_validate(unseeded_search(path), X, y, cv=3, return_estimator=True) for _ in range(2)
    )
    assert [n_resumed(search) for search in first["estimator"]] == [0] * 3
    assert [n_resumed(search) for search in second["estimator"]] == [12] * 3
    assert_array_equal(first["test_score"], second["test_score"])


def test_two_searches_at_once_agree_and_keep_each_others_fits(path):
    with ThreadPoolExecutor(2) as pool:
        short, long = pool.map(lambda n: unseeded_search(path, n).fit(X, y), [20, 30])
    for name in ("params", "mean_test_score"):
        assert_array_equal(short.cv_results_[name], long.cv_results_[name][:20])
    assert n_resumed(unseeded_search(path, 30).fit(X, y)) == 90


def test_a_bad_file_or_an_unreadable_scorer_stops_the_search_at_once(grid_search, path):
    rows = (row for row in X)
    with pytest.raises(TypeError, match="Cannot fingerprint a generator in 'rows'"):
        grid_search(scoring=lambda *_: next(rows)[0]).fit(X, y)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a SQLite file"):
        grid_search().fit(X, y)
    assert path.read_text() == "a,b\n1,2\n"


# Unseeded, and with its estimator in __main__. Each fit logs its candidate and fold as it starts.
SCRIPT = """
import json, os, sys, time
import numpy as np
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_regression
from sklearn.model_selection import KFold, cross_val_score
from shmtune import RandomizedSearchCV

class Model(RegressorMixin, BaseEstimator):
    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y):
        with open("fits.log", "a") as log:
            log.write(f"{self.alpha!r},{float(y.sum())!r}\\n")
        time.sleep(float(os.readlink("pause")))  # which a checkpoint does not look at
        self.coef_ = np.linalg.solve(X.T @ X + self.alpha * np.eye(4), X.T @ y)
        return self

    def predict(self, X):
        return X @ self.coef_

X, y = make_regression(60, 4, noise=5, random_state=0)
search = RandomizedSearchCV(
    Model(), {"alpha": loguniform(0.1, 100)}, n_iter=40, cv=KFold(3, shuffle=True), refit=False,
    n_jobs=int(sys.argv[1]), checkpoint="search.db",
)
"""
ALONE = """
search.fit(X, y)
scores = [search.cv_results_[f"split{i}_test_score"].tolist() for i in range(3)]
print(json.dumps([list(search.trials_["method"]).count("resumed"), scores]))
"""
# The same draws, as an edited model shares the script's seed and splits but none of its fits.
UNBROKEN = """
Model.edited = True
search.fit(X, y)
assert "resumed" not in search.trials_["method"]
assert scores == [search.cv_results_[f"split{i}_test_score"].tolist() for i in range(3)]
"""
NESTED = """
search.set_params(n_iter=2, refit=True)
print(cross_val_score(search, X, y, cv=2, n_jobs=2, error_score="raise").tolist())
"""


def start(folder, source, n_jobs=1, pause=0.0):
    (folder / "fits.log").touch()
    command = [sys.executable, "-c", source, str(n_jobs)]
    (folder / "next").symlink_to(str(pause))
    (folder / "next").replace(folder / "pause")
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)


def finish(process):
    printed, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(printed)


def fits(folder):
    return (folder / "fits.log").read_text().splitlines()


def kill_after(process, folder, n_fits):
    with process:
        while len(fits(folder)) < n_fits:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL


# The fits of workers take too long to travel in batches, so each is stored as it ends.
@pytest.mark.parametrize(("n_jobs", "n_kills", "pause"), [(1, 2, 0.02), (2, 1, 0.15)])
def test_a_killed_script_repeats_only_the_fits_that_were_running(tmp_path, n_jobs, n_kills, pause):
    moments = random.Random(n_jobs)
    for _ in range(n_kills):
        process = start(tmp_path, SCRIPT + ALONE, n_jobs, pause)
        kill_after(process, tmp_path, len(fits(tmp_path)) + moments.randint(6, 14))
    n_begun = len(fits(tmp_path))
    n_stored, _ = finish(start(tmp_path, SCRIPT + ALONE + UNBROKEN))
    # To check it, each run repeats one fit of each run before it.
    n_checks = sum(range(n_kills))
    assert n_begun - n_checks - n_kills * n_jobs <= n_stored <= n_begun - n_checks
    assert len(fits(tmp_path)) == n_begun + n_kills + (120 - n_stored) + 120
    assert len(set(fits(tmp_path))) == 120


def test_two_scripts_at_once_agree_and_an_edited_line_reuses_nothing(tmp_path):
    one, two = (start(tmp_path, SCRIPT + ALONE, pause=0.005) for _ in range(2))
    with one, two:
        assert finish(one)[1] == finish(two)[1]
    edited = SCRIPT.replace("X @ self.coef_", "X @ self.coef_ + 1")
    assert finish(start(tmp_path, edited + ALONE))[0] == 0


def test_a_script_resumes_inside_parallel_cross_validation(tmp_path):
    first = finish(start(tmp_path, SCRIPT + NESTED))
    n_fits = len(fits(tmp_path))
    assert finish(start(tmp_path, SCRIPT + NESTED)) == first
    assert (n_fits, len(fits(tmp_path))) == (2 * 7, 2 * 7 + 2 * 2)  # a check and a refit each
