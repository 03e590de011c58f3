"""Searches on a cluster of two hosts: two workers under nannies, and one with PIDs of its own."""

import os
import pickle
import signal
import sys
import threading
import types
import warnings
from contextlib import suppress
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from callbacks import Recorder, needs_callbacks
from clusters import (
    Worker,
    bytes_received,
    can_make_hosts,
    is_clean,
)
from comparing import assert_same_results, both
from leaks import eventually
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier
from troubles import Trouble, table
from xgboost import XGBClassifier

import shmtune

TREE, DEPTHS = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 2, 4]}
BOOSTS = {"max_depth": [2, 4], "n_estimators": [3, 6]}


@pytest.fixture(scope="module")
def two_host_cluster(cluster):
    with Worker(cluster, own_host=can_make_hosts()) as far:
        cluster.far = far.address
        yield cluster


@pytest.fixture
def client(two_host_cluster):
    yield two_host_cluster
    assert eventually(lambda: is_clean(two_host_cluster))


def two_hosts():
    if not can_make_hosts():
        pytest.skip("this machine allows no PID namespaces")


def labelled(rows=300, columns=6):
    X = np.random.default_rng(0).standard_normal((rows, columns))
    return X, (X[:, 0] + X[:, 1] ** 2 + X[:, -1] > 1).astype(int)


def mixed_frame(rows=90):
    random = np.random.default_rng(0)
    numbers = random.random(rows)
    columns = {
        "a": numbers,
        "town": pd.Categorical(random.choice(["Graz", "Bern", "Oslo"], rows)),
        "b": np.arange(rows),
        "word": pd.array(random.choice(["x", "y"], rows), "string[pyarrow]"),
        "gaps": pd.array(np.where(numbers < 0.2, None, 1), "Int64"),
        "day": pd.date_range("2020-01-01", periods=rows),
        "zoned": pd.date_range("2020-01-01", periods=rows, tz="UTC"),
        "c": numbers.astype(np.float32),
        "d": -numbers,
        "flag": numbers > 0.5,
    }
    return pd.DataFrame(columns, index=random.permutation(rows))


class Witness(BaseEstimator):
    """Keeps what it was fitted on, and where."""

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y, **params):
        self.seen_, self.pid_ = (X.copy(), y, params), os.getpid()
        return self

    def score(self, X, y):
        return X.shape[0]


def by_value(kind):
    """Workers cannot import a test's module."""
    kind.__module__ = "__main__"
    return kind


by_value(Witness)


@pytest.mark.parametrize(
    ("estimator", "space", "method", "atol"),
    [
        (TREE, DEPTHS, "trees", 0),
        (RandomForestClassifier(2, random_state=0, warm_start=True), DEPTHS, "plain", 0),
        (Ridge(), {"alpha": [0.1, 1, 10, 100]}, "ridge", 1e-9),
        (XGBClassifier(subsample=0.8), BOOSTS, "booster", 0),
    ],
    ids=["trees", "plain", "ridge", "booster"],
)
def test_results_are_those_of_scikit_learn(client, estimator, space, method, atol):
    X, y = labelled()
    ours, theirs = both(estimator, space, X, y, ours={"client": client}, return_train_score=True)
    assert_same_results(ours, theirs, atol)
    assert set(ours.trials_["method"]) == {method}
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.plan_.n_workers == 3
    assert set(ours.trials_["worker"]) <= {0, 1, 2}
    assert ours.memory_["worker 0"]["private"] > 0
    assert clone(ours).client is client
    assert pickle.loads(pickle.dumps(ours)).client is None


@pytest.mark.parametrize(
    ("kind", "space", "arguments"),
    [
        ("HalvingGridSearchCV", DEPTHS, {"random_state": 0}),
        (
            "HyperbandSearchCV",
            {"max_depth": [1, 2, 3, 4, 5], "learning_rate": [0.1, 0.3]},
            {"resource": "n_estimators", "max_resources": 9, "random_state": 0},
        ),
        ("GridSearchCV", DEPTHS, {"racing": True, "cv": 6, "early_stopping_rounds": 2}),
        ("BayesSearchCV", DEPTHS, {"n_iter": 3, "n_jobs": 1, "random_state": 0}),
    ],
)
def test_every_strategy_gets_the_results_of_one_machine(client, kind, space, arguments):
    X, y = labelled()
    search = getattr(shmtune, kind)(XGBClassifier(n_estimators=5), space, **{"cv": 2} | arguments)
    here = clone(search).set_params(n_jobs=1).fit(X, y)
    there = search.set_params(client=client).fit(da.from_array(X, (70, 4)), y)
    assert_same_results(there, here)
    assert_array_equal(there.trials_["status"], here.trials_["status"])


def test_a_time_budget_stops_running_fits_and_leaves_the_refit_a_worker(client):
    space = [{"value": [1]}, {"act": ["hang"]}]
    search = shmtune.GridSearchCV(Trouble(), space, cv=2, time_budget=0.5, client=client)
    assert list(search.fit(*table()).trials_["status"]) == ["ok", "ok", "skipped", "skipped"]
    assert search.best_estimator_.value == 1


def test_one_search_after_another_uses_the_same_processes(client):
    search = shmtune.GridSearchCV(Witness(), {}, cv=2, client=client, n_jobs=1)
    assert len({search.fit(*table()).best_estimator_.pid_ for _ in range(4)}) == 1


def _sparse_blocks(X):
    return da.from_array(X, (25, -1)).map_blocks(sparse.csr_matrix)


@pytest.mark.parametrize("with_client", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda: dd.from_pandas(mixed_frame(), npartitions=4, sort=False),
        lambda: dd.from_pandas(mixed_frame(), npartitions=4).astype({"word": "category"}),
        lambda: dd.from_pandas(mixed_frame(200), npartitions=5).query("b < 90"),
        lambda: dd.from_pandas(mixed_frame()[["word", "day"]], npartitions=3),
        lambda: dd.from_pandas(mixed_frame().word, npartitions=3),
        lambda: da.from_array(labelled(90)[0], (40, 4)),
        lambda: dd.from_array(labelled(90)[0], chunksize=50).values,
        lambda: _sparse_blocks(labelled(90)[0]),
    ],
    ids=["mixed", "levels", "filtered", "no-numbers", "series", "array", "unsized", "sparse"],
)
def test_a_collection_reaches_the_estimator_as_compute_gives_it(client, make, with_client):
    X, y = make(), da.arange(90, chunks=7)
    where = {"client": client} if with_client else {"n_jobs": 1}
    search = shmtune.GridSearchCV(Witness(), {"unused": [0]}, cv=GroupKFold(2), **where)
    best = search.fit(X, y, groups=y // 60, weights=2 * y).best_estimator_
    seen, expected = best.seen_[0], X.compute(scheduler="sync")
    if sparse.issparse(expected):
        assert_array_equal(seen.toarray(), expected.toarray(), strict=True)
    elif isinstance(expected, np.ndarray):
        assert_array_equal(seen, expected, strict=True)
    else:
        pd.testing.assert_frame_equal(pd.DataFrame(seen), pd.DataFrame(expected))
    assert_array_equal(best.seen_[1], np.arange(90), strict=True)
    assert_array_equal(best.seen_[2]["weights"], 2 * np.arange(90), strict=True)
    assert list(search.trials_["test_score"]) == [60, 30]
    assert (best.pid_ != os.getpid()) == with_client
    assert type(best) is Witness
    assert Witness.fit.__globals__ is globals()


def test_a_splitter_that_reads_X_reads_the_real_one(client):
    class BySign:
        def get_n_splits(self, X, y=None, groups=None):
            return len(np.unique(X[:, 2] > 0))

        def split(self, X, y=None, groups=None):
            yield from ((side, ~side) for side in (X[:, 2] > 0, X[:, 2] <= 0))

    X, y = labelled()
    here = shmtune.GridSearchCV(TREE, DEPTHS, cv=BySign(), n_jobs=1).fit(X, y)
    there = shmtune.GridSearchCV(TREE, DEPTHS, cv=BySign(), client=client)
    assert there.plan(da.from_array(X, 100), y).n_workers == 3
    assert_same_results(there.fit(da.from_array(X, 100), y), here)


def test_a_checkpoint_moves_between_a_machine_and_a_cluster(client, tmp_path):
    X, y = labelled()
    frame, path = pd.DataFrame(X), tmp_path / "search.db"
    here = shmtune.GridSearchCV(TREE, DEPTHS, checkpoint=path, n_jobs=1).fit(frame, y)
    there = shmtune.GridSearchCV(TREE, {"max_depth": [1, 2, 4, 5]}, checkpoint=path, client=client)
    there.fit(dd.from_pandas(frame, npartitions=3), y)
    assert list(there.trials_["method"]) == ["resumed"] * 15 + ["trees"] * 5
    assert_array_equal(there.trials_["test_score"][:15], here.trials_["test_score"])
    there.fit(dd.from_pandas(frame + 1, npartitions=3), y)
    assert "resumed" not in there.trials_["method"]


def test_warnings_errors_and_callbacks_reach_the_caller(client, tmp_path):
    search = shmtune.GridSearchCV(Trouble(), {"act": ["warn"]}, cv=2, client=client)
    with pytest.warns(DeprecationWarning, match="as asked"):
        search.fit(*table())
    with pytest.raises(ZeroDivisionError, match="as asked"):
        search.set_params(param_grid={"act": ["raise"]}, error_score="raise").fit(*table())
    with pytest.raises(ZeroDivisionError, match="The refit failed"):
        search.set_params(param_grid={"act": ["refuse_all_rows"]}).fit(*table())


@needs_callbacks
def test_callbacks_are_told_of_fits_on_the_cluster(client, tmp_path):
    search = shmtune.GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2, client=client)
    search.set_callbacks(Recorder(tmp_path / "told")).fit(*labelled())
    assert (tmp_path / "told").read_text().count("end of candidate-split-evaluation") == 2


def test_code_that_only_the_caller_has_is_fitted_and_refitted_with_its_state(client, monkeypatch):
    own = types.ModuleType("only_in_the_callers_memory")
    own.Trouble, own.OFFSET = Trouble, 7
    exec("class Own(Trouble):\n def score(self, X, y): return OFFSET", vars(own))
    monkeypatch.setitem(sys.modules, own.__name__, own)
    search = shmtune.GridSearchCV(own.Own(), {}, cv=2, client=client).fit(*table())
    assert search.best_score_ == 7
    assert type(search.best_estimator_) is own.Own


def test_what_cannot_be_sent_is_named(client):
    class Locked(list):
        lock = threading.Lock()

        def get_n_splits(self, X, y=None, groups=None):
            return 2

        split = get_n_splits

    X, y = table()
    with pytest.raises(pickle.PicklingError, match="the splitter"):
        shmtune.GridSearchCV(Trouble(), {}, cv=Locked(), client=client).fit(da.from_array(X), y)
    with pytest.raises(pickle.PicklingError, match="a candidate's parameters"):
        shmtune.GridSearchCV(Trouble(), {"folder": [Locked()]}, cv=2, client=client).fit(X, y)


def test_a_refit_that_crashes_says_how(client):
    class CrashesOnAllRows(Trouble):
        def fit(self, X, y):
            return os._exit(3) if len(X) == 20 else super().fit(X, y)

    search = shmtune.GridSearchCV(CrashesOnAllRows(), {}, cv=2, client=client)
    with pytest.raises(RuntimeError, match="on the cluster exited with code 3"):
        search.fit(*table())
    assert search.best_params_ == {}


def test_a_large_message_does_not_hide_a_hang_from_the_timeout(client):
    class Loud(Trouble):
        def fit(self, X, y):
            warnings.warn("long" * 10_000, stacklevel=1)
            return super().fit(X, y)

    search = shmtune.GridSearchCV(Loud("hang"), {}, cv=2, client=client, n_jobs=1, fit_timeout=1)
    with pytest.warns(UserWarning, match="long"), pytest.raises(TimeoutError):
        search.set_params(error_score="raise").fit(*table())


def test_a_plan_counts_hosts_by_what_can_share_memory(client):
    two_hosts()
    search = shmtune.GridSearchCV(TREE, DEPTHS, client=client)
    assert "3 worker process(es) on 2 host(s)" in str(search.plan(*labelled()))
    assert search.set_params(n_jobs=2).plan(*labelled()).n_workers == 2


@pytest.mark.parametrize("source", ["caller", "cluster"])
def test_data_moves_once_to_a_host_whose_workers_share_it(client, source, tmp_path):
    two_hosts()

    class Meeting(Trouble):
        """No fit ends before three have begun, which takes every worker."""

        def fit(self, X, y):
            Path(self.folder, os.urandom(8).hex()).touch()
            assert eventually(lambda: len(os.listdir(self.folder)) >= 3, 100)
            return super().fit(X, y)

    rows, columns, seen = 50_000, 100, []
    X = da.random.default_rng(0).random((rows, columns), chunks=(5000, -1))
    with client.as_current():
        near = [address for address in client.nthreads() if address != client.far]
        X = X.compute(scheduler="sync") if source == "caller" else client.persist(X, workers=near)
    before = bytes_received(client)[client.far]

    def look(result):
        seen.append(client.run(_large_segments, 8 * rows * columns))

    search = shmtune.GridSearchCV(
        Meeting(folder=tmp_path), {"value": range(12)}, cv=2, client=client, on_result=look
    )
    search.set_params(shortcuts=False, refit=False).fit(X, np.zeros(rows))
    assert set(search.trials_["worker"]) == {0, 1, 2}
    (first,), (second,), (far,) = (seen[-1][address] for address in (*near, client.far))
    assert first == second != far
    moved = bytes_received(client)[client.far] - before
    assert moved / X.nbytes == pytest.approx(int(source == "cluster"), abs=0.1)
    del X


@by_value
def _large_segments(nbytes):
    """Those that hold the data. A gathered fold is two segments of half its size."""
    found = []
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # another thread has closed it since
            found.append(os.stat(f"/proc/self/fd/{name}"))
    return {each.st_ino for each in found if nbytes <= each.st_size < 1.1 * nbytes}


def test_a_killed_worker_has_its_jobs_rerun_and_its_folds_remade(client):
    X, y = labelled(6000, 100)  # large enough for its folds to be shared
    space, killed = {"value": range(8)}, []

    def kill(result):
        if not killed:
            near = [address for address in client.nthreads() if address != client.far]
            killed.extend(client.run(os.getpid, workers=near).values())
            for pid in killed:
                os.kill(pid, signal.SIGKILL)

    here = shmtune.GridSearchCV(Trouble(), space, cv=3, n_jobs=1).fit(X, y)
    there = shmtune.GridSearchCV(Trouble(seconds=0.1), space, cv=3, client=client, on_result=kill)
    assert_same_results(there.fit(da.from_array(X, (1000, -1)), y), here)
    assert len(killed) == 2
    client.wait_for_workers(3)


def test_a_host_that_joins_gets_the_data_and_work_and_may_leave_again(client, tmp_path):
    two_hosts()

    class Waiting(Trouble):
        """The first workers wait until the newcomer has begun a fit, which it never ends."""

        def fit(self, X, y):
            if self.value and os.environ.get("NEWCOMER"):
                self._hang(X)
            assert not self.value or eventually(lambda: any(self.folder.glob("hanging-*")), 100)
            return super().fit(X, y)

    newcomers = []

    def invite_or_kill(result):
        if not newcomers:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("NEWCOMER", "1")
                newcomers.append(Worker(client, own_host=True, wait=False))
        elif any(tmp_path.glob("hanging-*")):
            newcomers[0].kill()

    X, y = table(400)
    space = {"value": [0, *range(1, 6)]}
    search = shmtune.GridSearchCV(Waiting(folder=tmp_path), space, cv=2, client=client)
    try:
        search.set_params(on_result=invite_or_kill, time_budget=200).fit(da.from_array(X, 100), y)
    finally:
        newcomers[0].__exit__()
    assert list(tmp_path.glob("hanging-*"))
    assert_same_results(search, shmtune.GridSearchCV(Trouble(), space, cv=2, n_jobs=1).fit(X, y))


def test_the_first_users_script_sends_no_large_graph_and_shows_the_move(client, capfd):
    X, y = labelled(6000, 300)
    frame = pd.DataFrame(X).add_prefix("x").assign(target=y)
    space = {"learning_rate": [0.1, 0.2], "max_depth": [2, 3], "n_estimators": [2, 3]}
    search = shmtune.RandomizedSearchCV(XGBClassifier(), space, n_iter=2, cv=2, random_state=0)
    here = clone(search).set_params(n_jobs=1).fit(frame.drop(columns="target"), frame.target)
    lazy = dd.from_pandas(frame, npartitions=30)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        search.set_params(client=client, n_jobs=-1, progress=True)
        search.fit(lazy.drop(columns="target"), lazy.target)
    assert not [each for each in caught if "large graph" in str(each.message)]
    assert "sharing" in capfd.readouterr().err.lower()
    assert_same_results(search, here)
    assert list(search.feature_names_in_) == list(frame.columns[:-1])


def test_data_too_large_for_a_host_is_refused_before_it_moves(client):
    search = shmtune.GridSearchCV(TREE, DEPTHS, client=client, memory_limit="1kB")
    with pytest.raises(MemoryError, match=r"xgboost\.dask"):
        search.fit(*labelled())


def test_a_failed_search_holds_nothing_while_its_traceback_lives(client):
    X, y = labelled()
    search = shmtune.GridSearchCV(TREE, {"max_depth": [-1]}, error_score="raise", client=client)
    with pytest.raises(ValueError, match="max_depth") as raised:
        search.fit(dd.from_pandas(pd.DataFrame(X), npartitions=3), da.from_array(y, 70))
    assert eventually(lambda: is_clean(client)), raised


def test_a_search_that_fails_while_its_data_moves_leaves_nothing(client, monkeypatch):
    absent = types.ModuleType("only_in_the_caller")
    absent.__file__ = "/lib/site-packages/only_in_the_caller.py"  # or it would travel by value
    absent.Tree = type("Tree", (DecisionTreeClassifier,), {"__module__": absent.__name__})
    monkeypatch.setitem(sys.modules, absent.__name__, absent)
    X, y = dd.from_pandas(mixed_frame(), npartitions=4, sort=False), da.arange(90, chunks=7)
    search = shmtune.GridSearchCV(absent.Tree(), {}, cv=GroupKFold(2), client=client)
    for _ in range(15):  # the first host fails while the second is still being served
        with pytest.raises(ModuleNotFoundError, match="only_in_the_caller"):
            search.fit(X, y, groups=y // 60, sample_weight=2 * y)


def test_predictions_come_back_and_an_ensemble_is_refitted_on_the_cluster(client):
    X = np.random.default_rng(0).normal(size=(90, 3))
    y = (X.sum(axis=1) > 0).astype(int)
    lazy = da.from_array(X, (30, 3)), da.from_array(y, 30)
    search = shmtune.GridSearchCV(TREE, DEPTHS, cv=3, client=client, keep_predictions=True)
    deepest = clone(TREE).set_params(max_depth=4)
    expected = cross_val_predict(deepest, X, y, cv=3, method="predict_proba")
    assert_array_equal(search.fit(*lazy).cv_predictions(2), expected)
    model = search.ensemble(*lazy, scoring="roc_auc")
    assert_array_equal(model.predict_proba(X), clone(model).fit(X, y).predict_proba(X))
