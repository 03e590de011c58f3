"""Libraries' own fits begin on one thread of the calling process, and workers may join it."""

import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import lightgbm
import numpy as np
import pytest
import sklearn
import xgboost
from leaks import eventually
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings
from shortcut_cases import table
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVR
from threadpoolctl import threadpool_info
from troubles import Trouble

from shmtune import GridSearchCV
from shmtune.backends.head_start import Outlook, StandIn
from shmtune.workers.process import PROCESSES, ProcessWorker

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ALPHAS = {"alpha": [0.01, 0.1, 1]}
SMOOTHING = {"var_smoothing": [1e-9, 1e-3]}
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core")


@pytest.fixture
def alone(monkeypatch):
    """No process joins a stand-in, however slow this machine is."""
    monkeypatch.setattr(Outlook, "n_joining", lambda *_: 0)
    monkeypatch.setattr(Outlook, "hands_over", lambda *_: False)


def join_at_once(monkeypatch):
    def preload(worker, modules, preload=ProcessWorker.preload):
        preload(worker, modules)
        worker.future.result()

    monkeypatch.setattr(ProcessWorker, "preload", preload)
    monkeypatch.setattr(Outlook, "n_joining", lambda *_: 1)


def network(**options):
    return MLPRegressor(**{"hidden_layer_sizes": 3, "max_iter": 3} | options)


def scores(search):
    return [search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)]


def process_state():
    generator = np.random.get_state()[1].tolist()
    return generator, list(warnings.filters), threadpool_info(), sys.getswitchinterval()


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (network(random_state=0), ALPHAS),
        (LinearSVC(penalty="l1", random_state=0), {"C": [0.1, 1, 10]}),  # liblinear's generator
    ],
)
def test_a_small_search_needs_no_worker_and_leaves_the_caller_as_it_was(estimator, grid, alone):
    data = table(target="binary")()
    expected, before = model_selection.GridSearchCV(estimator, grid).fit(*data), process_state()
    search = GridSearchCV(estimator, grid).fit(*data)
    assert_array_equal(scores(search), scores(expected))
    assert search.plan_.head_start
    assert list(search.memory_) == ["caller"]
    assert process_state() == before


@needs_two_cores
def test_unseeded_fits_score_the_same_wherever_they_run(alone, monkeypatch):
    def outcome(**options):
        np.random.seed(0)
        search = GridSearchCV(network(), ALPHAS, **options).fit(*table()())
        results = scores(search), search.best_estimator_.loss_, np.random.rand()
        return set(search.trials_["worker"]), results

    _, expected = outcome(n_jobs=2)
    workers, results = outcome()
    assert workers == {0}
    np.testing.assert_equal(results, expected)

    join_at_once(monkeypatch)
    workers, results = outcome()
    assert workers == {0, 1}
    np.testing.assert_equal(results, expected)

    def submit(stand_in, call, submit=StandIn.submit):
        """Or the process may end the search before the stand-in is idle again."""
        submit(stand_in, call)
        stand_in.future.result()

    looks, closed, close = count(), [], StandIn.close
    monkeypatch.setattr(StandIn, "submit", submit)
    monkeypatch.setattr(Outlook, "hands_over", lambda *_: next(looks) == 1)
    monkeypatch.setattr(
        StandIn, "close", lambda self: closed.append(PROCESSES.lent.copy()) or close(self)
    )
    np.testing.assert_equal(outcome()[1], expected)
    assert len(closed[0]) >= 2  # the process that has joined, and the one in the stand-in's place


@needs_two_cores
def test_on_result_draws_from_the_callers_generator(alone, monkeypatch):
    join_at_once(monkeypatch)
    drawn, grid = [], {"max_iter": range(1, 9)}
    search = GridSearchCV(network(random_state=0), grid)
    np.random.seed(0)
    search.set_params(on_result=lambda _: drawn.append(np.random.rand())).fit(*table()())
    assert drawn == np.random.RandomState(0).rand(8).tolist()


def test_a_search_does_not_wait_for_the_workers_that_it_has_started(alone, monkeypatch):
    def suspend(worker, _):
        worker.process.submit(lambda _: os.kill(os.getpid(), signal.SIGSTOP))

    monkeypatch.setattr(ProcessWorker, "preload", suspend)
    monkeypatch.setattr(Outlook, "n_joining", lambda *_: 1)
    search = GridSearchCV(GaussianNB(), SMOOTHING).fit(*table(target="binary")())
    assert set(search.trials_["worker"]) == {0}
    assert not PROCESSES.lent
    PROCESSES.idle.pop(0).close()


def test_ctrl_c_ends_a_fit_that_would_swallow_it(alone, monkeypatch):
    """A network takes Ctrl-C for a wish to stop training, and would be scored as it is."""
    endless = network(n_iter_no_change=10**9, random_state=0)
    grid, one_split = {"max_iter": [1, 10**9]}, model_selection.ShuffleSplit(1, random_state=0)
    looks = count()

    def n_joining(outlook, *_):
        if not outlook.left and outlook.spent > 0.1 and next(looks) == 0:
            signal.raise_signal(signal.SIGINT)
        return 0

    monkeypatch.setattr(Outlook, "n_joining", n_joining)
    search, before = GridSearchCV(endless, grid, cv=one_split), process_state()
    with pytest.raises(KeyboardInterrupt):
        search.fit(*table()())
    assert search.trials_["status"].tolist() == ["ok", "skipped"]
    assert eventually(lambda: "shmtune-stand-in" not in [t.name for t in threading.enumerate()])
    assert process_state() == before


def test_warnings_follow_the_callers_filters(alone):
    search = GridSearchCV(network(), ALPHAS, cv=2, refit=False)
    for action, n_warnings in (("ignore", 0), ("always", 6)):
        with recorded_warnings(action) as caught:
            search.fit(*table()())
        assert len(caught) == n_warnings
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(ValueError, match="All the 6 fits failed"):
            search.fit(*table()())


def test_what_the_boosting_libraries_say_reaches_python(alone, capsys):
    options = {"cv": 2, "refit": False, "shortcuts": False}
    GridSearchCV(lightgbm.LGBMRegressor(n_estimators=1), {}, **options).fit(*table()())
    assert "[LightGBM] [Info]" in capsys.readouterr().out
    search = GridSearchCV(xgboost.XGBRegressor(n_estimators=1), {"max_dept": [2]}, **options)
    with pytest.warns(UserWarning, match="max_dept"):
        search.fit(*table()())
    with xgboost.config_context(verbosity=0), recorded_warnings() as caught:
        search.fit(*table()())
    assert not caught


def test_the_settings_of_the_callers_thread_hold(alone):
    X, y = table(target="binary")()
    logarithm = make_pipeline(FunctionTransformer(np.log), GaussianNB())
    search = GridSearchCV(logarithm, {}, error_score="raise", refit=False)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        search.fit(X, y)
    with sklearn.config_context(assume_finite=True), np.errstate(all="ignore"):
        assert search.fit(X, y).plan_.head_start


@pytest.mark.parametrize("n_jobs", [(None, None), (None, 1), (1, None), (1, 1)], ids=str)
def test_searches_that_overlap_leave_the_process_as_it_was(n_jobs, monkeypatch):
    """The first to begin is the first to end, so neither can put back what it has found."""
    monkeypatch.setattr(PROCESSES, "idle", [])  # or warm workers would take the threads' place
    data, runs = table()(), []
    expected, before = GridSearchCV(Ridge(), ALPHAS).fit(*data).best_score_, process_state()

    def best(n_jobs, begun, go):
        def wait(_):
            begun.set()
            assert go.wait(60)

        return GridSearchCV(Ridge(), ALPHAS, n_jobs=n_jobs, on_result=wait).fit(*data).best_score_

    with ThreadPoolExecutor(2) as threads:
        for each in n_jobs:
            begun, go = threading.Event(), threading.Event()
            runs.append((threads.submit(best, each, begun, go), go))
            assert begun.wait(60)
        for future, go in runs:
            go.set()
            assert future.result() == expected
    assert process_state()[1:] == before[1:]


def test_another_thread_of_the_users_keeps_the_global_generators_to_itself():
    """A stand-in would reseed and rewind NumPy's under it, and share liblinear's with its fits."""
    search, data, done = GridSearchCV(network(), ALPHAS), table()(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert search.plan(*data).head_start
        assert not pool.submit(search.plan, *data).result().head_start
        began = threading.Event()
        pool.submit(lambda: began.set() or done.wait())
        began.wait()
        plan = search.plan(*data)
        done.set()
    assert not plan.head_start


@pytest.mark.parametrize("seed", [None, 0])
def test_a_brief_search_with_an_unseeded_step_leaves_them_to_it_too(seed, monkeypatch):
    monkeypatch.setattr("shmtune.backends.local.is_brief", lambda *_: True)
    monkeypatch.setattr("shmtune.backends.local.PROCESSES.idle", [])
    model = make_pipeline(PCA(2, svd_solver="randomized", random_state=seed), Ridge())
    search, data = GridSearchCV(model, {"ridge__alpha": [1, 2, 3]}), table()()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(search.plan, *data).result().head_start == (seed is not None)


@pytest.mark.parametrize(
    ("estimator", "grid", "n_rows", "is_endless"),
    [
        (SVC(), {"C": [1, 1e6], "gamma": [1, "scale"]}, 100, False),
        (SVC(), {"kernel": ["linear", "poly"]}, 100, False),
        (SVC(), {"C": [1, "wrong"], "kernel": ["linear"]}, 100, False),
        (SVC(kernel="linear"), {"C": [1, 1e4]}, 100, True),
        (make_pipeline(SVC(gamma=1)), {"svc__kernel": ["rbf", "poly"]}, 100, True),
        (make_pipeline(StandardScaler(), SVC(kernel="poly", gamma=1)), {}, 100, False),
        (NuSVR(), {}, 20_000, True),
        (LinearSVC(), {}, 20_000, False),
    ],
)
def test_an_svm_that_may_not_end_is_left_to_workers(estimator, grid, n_rows, is_endless):
    X, y = 1000 * np.random.default_rng(0).random((n_rows, 3)), np.arange(n_rows) % 2
    assert GridSearchCV(estimator, grid, shortcuts=False).plan(X, y).head_start != is_endless


def test_a_process_has_one_stand_in_at_a_time():
    first = StandIn.hire()
    assert StandIn.hire() is None
    first.close()
    StandIn.hire().close()


class Subclass(MLPRegressor):
    pass


class Rows(list):
    pass


@pytest.mark.parametrize(
    ("estimator", "options", "is_known"),
    [
        (network(), {"n_jobs": -1, "scoring": ["r2", "neg_max_error"], "refit": False}, True),
        (make_pipeline(SelectKBest(mutual_info_regression), network()), {}, True),
        (make_pipeline(FunctionTransformer(np.log1p), network()), {}, True),
        (lightgbm.LGBMRegressor(), {"shortcuts": False}, True),
        (Trouble(), {}, False),
        (Subclass(), {}, False),
        (make_pipeline(FunctionTransformer(lambda X: X), network()), {}, False),
        (make_pipeline(FunctionTransformer(os._exit), network()), {}, False),
        (make_pipeline(network()), {"param_grid": {"mlpregressor": [Trouble()]}}, False),
        (network(), {"scoring": lambda *_: 0}, False),
        (network(), {"n_jobs": 2}, False),
        (network(), {"fit_timeout": 60}, False),
        (network(), {"time_budget": 60}, False),
        (network(), {"memory_limit": "1GB"}, False),
    ],
)
def test_only_known_code_that_need_not_be_stopped_begins_here(estimator, options, is_known):
    search = GridSearchCV(estimator, **{"param_grid": {}} | options)
    assert search.plan(*table()()).head_start == is_known


def test_the_users_code_may_also_come_with_the_data(monkeypatch):
    X, y = table()()
    search = GridSearchCV(lightgbm.LGBMRegressor(), {}, shortcuts=False)
    assert search.plan(X, y, sample_weight=abs(y)).head_start
    assert not search.plan(X, y, callbacks=[lightgbm.record_evaluation({})]).head_start
    assert not search.plan(Rows(X), y).head_start
    with np.errstate(all="call", call=print):
        assert not search.plan(X, y).head_start
    monkeypatch.setattr(MLPRegressor, "predict", lambda _, X: X[:, 0])
    assert not GridSearchCV(network(), {}).plan(X, y).head_start


def test_the_users_estimator_in_a_later_iteration_gets_workers(alone):
    class WhereAmI(Trouble):
        def score(self, X, y):
            return os.getpid()

    class TwoSteps(GridSearchCV):
        def _run_search(self, evaluate):
            evaluate([{"last": network()}])
            evaluate([{"last": WhereAmI()}])

    pipeline = sklearn.pipeline.Pipeline([("last", network())])
    trials = TwoSteps(pipeline, {}, cv=2, refit=False).fit(*table()()).trials_
    assert trials["status"].tolist() == ["ok"] * 4
    assert os.getpid() not in trials["test_score"]


@pytest.mark.parametrize(
    ("outlook", "n_warm", "n_joining", "hands_over"),
    [
        (Outlook(0.01, 100), 8, 0, False),  # too early to tell
        (Outlook(0.05, 0.05), 8, 0, False),
        (Outlook(0.05, 0.3), 8, 7, True),
        (Outlook(0.05, 0.3), 3, 3, False),
        (Outlook(0.05, 5), 0, 0, False),  # first calls are slow
        (Outlook(0.2, 0.3), 0, 0, False),
        (Outlook(0.05, 0.3, earlier=1), 0, 5, False),
        (Outlook(0.2, 1), 0, 4, False),
        (Outlook(0.2, 100), 0, 7, False),
        (Outlook(3, 10), 7, 7, False),
        (Outlook(3, 100), 7, 7, True),
    ],
)
def test_processes_come_when_they_are_worth_their_start(outlook, n_warm, n_joining, hands_over):
    assert outlook.n_joining(8, n_warm) == n_joining
    assert outlook.hands_over(8, n_warm) == hands_over


LEAVING = """
import os, signal, numpy as np, shmtune
from sklearn.svm import NuSVC
from shmtune.backends import endless
from shmtune.backends.head_start import Outlook
from shmtune.workers.process import ProcessWorker

def n_joining(outlook, *_):
    if outlook.spent > 1:
        os.kill(os.getpid(), signal.SIGINT)
    return 1

Outlook.n_joining, Outlook.hands_over = n_joining, lambda *_: False
ProcessWorker.preload = lambda worker, _: worker.process.submit(lambda _: signal.pause())
endless.MOST_ROWS = 10**6
X = np.random.default_rng(0).random((400_000, 20))
try:
    shmtune.GridSearchCV(NuSVC(), {}, cv=2, progress=False).fit(X, np.arange(len(X)) % 2)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_script_ends_without_waiting_for_an_endless_fit_or_a_worker_that_is_not_ready():
    run = subprocess.run([sys.executable, "-c", LEAVING], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "interrupted\n", "")
