"""Whatever changes between two runs, the second has scikit-learn's scores."""

import importlib.util
import json
import linecache
import os
import signal
import socketserver
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from socket import create_connection
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from callbacks import FitCallback, needs_callbacks
from clusters import local_cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_regression
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from xgboost import XGBRegressor

from shmtune import BayesSearchCV, GridSearchCV, HalvingGridSearchCV
from shmtune.checkpoint.checkpoint import Checkpoint
from shmtune.checkpoint.provenance import Provenance
from shmtune.checkpoint.sources import describes_machine
from shmtune.records import Trial
from shmtune.shortcuts.first_use import KERNELS

X, y = make_regression(60, 4, noise=5, random_state=0)
ALPHAS = {"model__alpha": [1.0, 30.0]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMN_a", "0")
    monkeypatch.setenv("COLUMN_b", "0")


class Pick(TransformerMixin, BaseEstimator):
    """Keeps the column that `read(name)` gives."""

    def __init__(self, read=None, name="a"):
        self.read, self.name = read, name

    def fit(self, X, y=None):
        self.column_ = int(self.read(self.name))
        return self

    def transform(self, X):
        return X[:, [self.column_]]


def behind(step, model=None):
    return Pipeline([("step", step), ("model", model or Ridge())])


def resumed(estimator, grid=ALPHAS, data=(X, y), n_jobs=1, kind=GridSearchCV, **arguments):
    """Search on the checkpoint, compare with scikit-learn, and count the fits that resumed."""
    arguments = {"cv": 3, "refit": False, "error_score": "raise"} | arguments
    search = kind(estimator, grid, n_jobs=n_jobs, checkpoint="search.db", **arguments).fit(*data)
    truth = model_selection.GridSearchCV(estimator, grid, **arguments).fit(*data)
    assert_allclose(search.cv_results_["mean_test_score"], truth.cv_results_["mean_test_score"])
    return list(search.trials_["method"]).count("resumed")


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_looking_at_the_free_memory_is_no_input(n_jobs):
    """Shared memory for a large stage is reserved only after such a look."""
    wide = np.random.default_rng(0).normal(size=(3000, 400))
    data, model = (wide, wide[:, 0]), XGBRegressor(n_estimators=2, max_bin=16)
    assert [resumed(model, {"max_depth": [1, 2]}, data, n_jobs) for _ in range(2)] == [0, 6]


@pytest.mark.parametrize(
    ("path", "is_input"),
    [
        *[(path, True) for path in ("/dev/shm", "/dev/shm/", "//dev/shm/part.npy", "proc/a")],
        *[(path, True) for path in ("/System/Volumes/Data/Users/a.csv", "/process/a.csv")],
        *[(path, False) for path in ("/proc", "//sys/fs/cgroup/memory.max", "/dev/./urandom")],
    ],
)
def test_only_the_machines_own_paths_are_no_input(path, is_input):
    assert describes_machine(path) != is_input


ON_KERNELS = """
import sys
from lightgbm import LGBMClassifier
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from xgboost import XGBClassifier
from shmtune import GridSearchCV
from shmtune.shortcuts import first_use
from shmtune.shortcuts.logistic import fit

first_use.COMPILE_SECONDS = 0
fit.loading_seconds = lambda: 0
model, grid = {
    "xgboost": (XGBClassifier(n_estimators=5), {"max_depth": [2, 3]}),
    "lightgbm": (LGBMClassifier(n_estimators=5, verbose=-1), {"max_depth": [2, 3]}),
    "hist": (HistGradientBoostingClassifier(max_iter=5), {"max_depth": [2, 3]}),
    "trees": (RandomForestClassifier(5, random_state=0), {"max_depth": [2, 3]}),
    "svm": (SVC(), {"C": [1, 2, 3]}),
    "logistic": (LogisticRegression(solver="saga", random_state=0), {"C": [1, 2, 3]}),
}[sys.argv[1]]
search = GridSearchCV(model, grid, cv=2, n_jobs=1, refit=False, checkpoint="search.db")
print(*set(search.fit(*make_classification(2000, random_state=0)).trials_["method"]))
assert "shmtune.compiled.jit" in sys.modules
"""


@pytest.mark.parametrize("kernels", KERNELS)
def test_the_sources_of_kernels_are_no_input(kernels):
    """Or an upgrade would lose the fits. Only a fresh process reads those sources."""
    methods = subprocess.check_output([sys.executable, "-c", ON_KERNELS, kernels], text=True)
    assert "plain" not in methods
    with Checkpoint("search.db") as checkpoint:
        (scope,) = checkpoint.file.scopes("provenance")
        stored = checkpoint.file.read("provenance", scope, Provenance.decode)
    assert [each.inputs for each in stored.values()] == [{}]


def write(name, column):
    """Put the column's number in every place from which the readers below take it."""
    Path(f"{name}.txt").write_text(str(column))
    Path(f"{name}_column.py").write_text(f"COLUMN = {column}" + "\n" * column)  # a new size
    os.environ[f"COLUMN_{name}"] = str(column)
    pq.write_table(pa.table({"column": [column]}), f"{name}.parquet")
    Path(f"{name}.csv").write_text(f"column\n{column}\n")
    Path(name).mkdir(exist_ok=True)
    for old in Path(name).iterdir():
        old.unlink()
    Path(name, str(column)).touch()
    with closing(sqlite3.connect(f"{name}.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {column}")


def from_database(name):
    with closing(sqlite3.connect(f"{name}.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def from_thread(name):
    found = []
    thread = threading.Thread(target=lambda: found.append(Path(f"{name}.txt").read_text()))
    thread.start()
    thread.join()
    return found[0]


def from_source(name):
    spec = importlib.util.spec_from_file_location("column", f"{name}_column.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.COLUMN


def from_line(name):
    linecache.clearcache()
    return linecache.getline(f"{name}.txt", 1)


def imported_late(name):
    from pyarrow import csv

    return csv.read_csv(name + ".csv")["column"][0].as_py()


READERS = {
    "text": lambda name: Path(f"{name}.txt").read_text(),
    "numpy": lambda name: np.loadtxt(f"{name}.txt"),
    "pandas": lambda name: pd.read_csv(f"{name}.csv").iloc[0, 0],
    "variable": lambda name: os.getenv(f"COLUMN_{name}"),
    "folder": lambda name: os.listdir(name)[0],
    "sqlite": from_database,
    "thread": from_thread,
    "source": from_source,
    "line": from_line,
    "pyarrow": lambda name: pq.read_table(f"{name}.parquet")["column"][0].as_py(),
    "polars": lambda name: pl.read_csv(f"{name}.csv").item(),
    "late import": imported_late,
}


@pytest.mark.parametrize(
    ("reader", "n_jobs"), [*((name, 1) for name in READERS), ("text", 2), ("variable", 2)]
)
def test_what_only_one_candidate_reads_counts(reader, n_jobs):
    model, grid = behind(Pick(READERS[reader])), ALPHAS | {"step__name": ["a", "b"]}
    write("a", 0)
    write("b", 1)
    assert [resumed(model, grid, n_jobs=n_jobs) for _ in range(2)] == [0, 12]
    write("b", 2)
    assert resumed(model, grid, n_jobs=n_jobs) <= 6
    assert resumed(model, grid, n_jobs=n_jobs) == 12


class LastSplit(Pick):
    """Heeds what it reads only if it is fitted on the first row and scored on the last."""

    def fit(self, rows, y=None):
        column = int(self.read(self.name))
        self.column_ = column if (rows[[0, -1]] == X[[0, 39]]).all() else 0
        return self


@pytest.mark.parametrize(
    "reader", ["text", "variable", "sqlite", "pyarrow", "polars", "source", "line"]
)
def test_a_change_counts_that_leaves_most_scores_equal(reader):
    for column in (1, 2):
        write("a", column)
        assert resumed(behind(LastSplit(READERS[reader]))) == 0


def test_what_a_pool_that_is_older_than_the_search_reads_for_a_fit_counts(monkeypatch):
    def read(name):
        return threading.library_pool.submit(Path(f"{name}.txt").read_text).result()

    counts = []
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(threading, "library_pool", pool, raising=False)
        pool.submit(int).result()
        for column in (1, 1, 2):
            write("a", column)
            counts.append(resumed(behind(LastSplit(read))))
    assert counts == [0, 6, 0]


@settings(max_examples=5)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 2), st.booleans()), max_size=4))
def test_any_history_of_edits_and_grids_ends_with_the_right_scores(history):
    Path("search.db").unlink(missing_ok=True)
    write("a", 0)
    write("b", 0)
    for name, column, both in history:
        write(name, column)
        grid = ALPHAS | {"step__name": ["a", "b"] if both else [name]}
        resumed(behind(Pick(READERS["text"])), grid)
        assert resumed(behind(Pick(READERS["text"])), grid) == (12 if both else 6)


def from_link(name):
    return os.readlink(name + "_link")  # which raises no audit event


def link(name, column):
    Path(name + "_link").unlink(missing_ok=True)
    Path(name + "_link").symlink_to(str(column))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_what_leaves_no_record_is_found_by_repeating_a_fit(n_jobs):
    counts = []
    for column in (0, 0, 1, 1, 0):
        link("a", column)
        counts.append(resumed(behind(Pick(from_link)), n_jobs=n_jobs))
    assert counts == [0, 6, 0, 6, 6]


def test_each_earlier_run_is_checked_by_a_fit_of_its_own():
    for column, alpha in enumerate(ALPHAS["model__alpha"]):
        link("a", column)
        resumed(behind(Pick(from_link)), {"model__alpha": [alpha]})
    assert resumed(behind(Pick(from_link))) == 3


def test_each_candidate_with_other_code_is_checked_by_a_fit_of_its_own():
    grid = {"step__read": [lambda name: 0, from_link, lambda name: 1]}
    for column in (2, 3):
        link("a", column)
        assert resumed(behind(Pick()), grid) == 0


def test_a_file_that_appears_counts():
    model = behind(Pick(lambda name: os.path.exists("flag") and name == "b"))
    grid = {"step__name": ["a", "b", "c"]}
    assert resumed(model, grid) == 0
    Path("flag").touch()
    assert resumed(model, grid) == 0


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (BayesSearchCV, {"n_iter": 2}),
        (HalvingGridSearchCV, {"factor": 2}),
        (HalvingGridSearchCV, {"resource": "model__max_iter", "max_resources": 9}),
    ],
)
def test_other_strategies_check_their_stored_fits_too(kind, arguments):
    told, counts, arguments = [], [], arguments | {"cv": 3, "n_jobs": 1, "random_state": 0}
    for column in (0, 0, 1):
        link("a", column)
        search = kind(behind(Pick(from_link)), ALPHAS, checkpoint="search.db", **arguments)
        search.set_params(on_result=told.append).fit(X, y)
        counts.append(np.mean(search.trials_["method"] == "resumed"))
    assert counts == [0, 1, 0]
    assert len(told) == len(search.trials_["method"])  # three runs, and three fits for each result


@lru_cache
def cached(name):
    return Path(f"{name}.txt").read_text()


@pytest.mark.parametrize(("n_jobs", "is_warm"), [(1, False), (1, True), (2, False)])
def test_a_read_behind_a_cache_counts(n_jobs, is_warm):
    counts = []
    for column in (1, 1, 2):
        write("a", column)
        cached.cache_clear()
        if is_warm:
            cached("a")
        counts.append(resumed(behind(LastSplit(cached)), n_jobs=n_jobs))
    assert counts == [0, 6, 0]


class Noisy(Pick):
    def transform(self, X):
        return super().transform(X) + np.random.default_rng().normal(size=(len(X), 1))


@pytest.mark.parametrize(("reader", "n_unchanged"), [("text", 6), ("pyarrow", 0)])
def test_unseeded_fits_resume_if_all_that_they_read_is_known(reader, n_unchanged):
    search = GridSearchCV(
        behind(Noisy(READERS[reader])), ALPHAS, cv=3, n_jobs=1, checkpoint="search.db"
    )
    counts = []
    for column in (0, None, 1):
        if column is not None:
            write("a", column)
        counts.append(list(search.fit(X, y).trials_["method"]).count("resumed"))
    assert counts == [0, n_unchanged, 0]


def test_fits_that_ask_a_server_or_a_program_are_made_again(capfd):
    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(b"1")

    def ask(_):
        with create_connection(address) as connection:
            return connection.recv(1)

    with socketserver.TCPServer(("127.0.0.1", 0), Answer) as server:
        address = server.server_address
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        try:
            assert [resumed(behind(Pick(ask))) for _ in range(2)] == [0, 0]
        finally:
            server.shutdown()
            thread.join()
    model = behind(Pick(lambda _: subprocess.check_output(["echo", "1"])))
    assert resumed(model) == 0
    GridSearchCV(model, ALPHAS, cv=3, n_jobs=1, checkpoint="search.db", progress=True).fit(X, y)
    assert "must run again: they used another program" in capfd.readouterr().err


def with_scratch_files(name):
    with open("fits.log", "a") as log, tempfile.TemporaryDirectory() as scratch:
        log.write("fit\n")
        Path(scratch, name).write_text("1")
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).read_text()
        return Path(scratch, name).read_text()


def test_logs_and_temporary_files_do_not_count_and_one_fit_is_repeated():
    search = GridSearchCV(
        behind(Pick(with_scratch_files)), ALPHAS, refit=False, n_jobs=1, checkpoint="search.db"
    )
    search.fit(X, y)
    Path("fits.log").write_text("")
    assert set(search.fit(X, y).trials_["method"]) == {"resumed"}
    assert Path("fits.log").read_text() == "fit\n"
    assert type(os.environ) is os._Environ


@pytest.mark.parametrize("memory", [None, "cache"])
def test_a_search_of_library_code_resumes_without_a_fit(memory):
    model = behind(StandardScaler()).set_params(memory=memory)
    search = GridSearchCV(model, ALPHAS, refit=False, n_jobs=1, checkpoint="search.db")
    search.fit(X, y)
    with mock.patch("shmtune.engine.execution.Executor.run") as run:
        assert set(search.fit(X, y).trials_["method"]) == {"resumed"}
    run.assert_not_called()


def test_what_fits_read_on_a_cluster_is_checked_there(tmp_path):
    """The caller's file of that name never changes."""
    (there := tmp_path / "there").mkdir()
    write("a", 0)
    grid = ALPHAS | {"step__name": ["a"]}
    search = GridSearchCV(behind(LastSplit(READERS["text"])), grid, cv=3, checkpoint="search.db")
    counts = []
    with local_cluster(1) as client:
        client.run(os.chdir, there)
        for column in (0, 0, 1, 1):
            (there / "a.txt").write_text(str(column))
            search.set_params(client=client, refit=False).fit(X, y)
            counts.append(list(search.trials_["method"]).count("resumed"))
    assert counts == [0, 6, 0, 6]


def test_the_files_that_a_vectorizer_reads_count():
    model = behind(CountVectorizer(input="filename"), LogisticRegression())
    data, counts = ([f"{row}.txt" for row in range(12)], np.arange(12) % 2), []
    for period in (2, 2, 3):
        for row, name in enumerate(data[0]):
            Path(name).write_text(f"word{row % period}")
        counts.append(resumed(model, {"model__C": [1.0, 9.0]}, data))
    assert counts == [0, 6, 0]


def test_a_file_that_a_library_is_given_counts():
    model = LGBMRegressor(
        n_estimators=3, min_child_samples=2, forcedsplits_filename="splits.json", verbose=-1
    )
    counts = []
    for feature in (0, 0, 1):
        Path("splits.json").write_text(json.dumps({"feature": feature, "threshold": 0.0}))
        counts.append(resumed(model, {"num_leaves": [2, 3]}))
    assert counts == [0, 6, 0]


@pytest.mark.parametrize("method", [lambda self, X: X[:, :1], MinMaxScaler.inverse_transform])
def test_a_patch_to_a_library_counts(method, monkeypatch):
    model = behind(MinMaxScaler())
    assert resumed(model) == 0
    with monkeypatch.context() as patched:
        patched.setattr(MinMaxScaler, "transform", method)
        assert resumed(model) == 0
    assert resumed(model) == 6


def test_a_setting_of_a_library_counts():
    model = behind(StandardScaler())
    assert resumed(model) == 0
    with pd.option_context("mode.string_storage", "python"):
        assert [resumed(model), resumed(model)] == [0, 6]
    with pd.option_context("compute.use_numexpr", False):  # as importing Dask does
        assert resumed(model) == 6


def test_the_order_of_keys_that_a_library_is_given_counts():
    frame = pd.DataFrame(X, columns=list("abcd"))
    for order in ("abcd", "dcba"):
        arguments = {"func": dict.fromkeys(order, "abs")}
        step = FunctionTransformer(pd.DataFrame.transform, kw_args=arguments)
        model = behind(step, Pipeline([("scale", StandardScaler()), ("model", Ridge())]))
        assert resumed(model, {"model__model__alpha": [1.0, 2.0]}, (frame, y)) == 0


class Stopper(FitCallback):
    def __init__(self, after):
        self.after = after

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        return context.task_id >= self.after


@needs_callbacks
@pytest.mark.filterwarnings("ignore")
def test_a_callback_of_the_user_counts():
    counts = []
    for after in (1, 1, 5):
        model = LogisticRegression().set_callbacks(Stopper(after))
        counts.append(resumed(model, {"C": [1.0, 9.0]}, (X, y > 0), scoring="neg_log_loss"))
    assert counts == [0, 6, 0]


class Rolled(model_selection.KFold):
    def __init__(self, read):
        super().__init__(3)
        self.read = read

    def split(self, X, y=None, groups=None):
        shift = int(self.read("a"))
        return ([(rows + shift) % 60 for rows in split] for split in super().split(X))


@pytest.mark.parametrize("read", [READERS["text"], from_link])
def test_what_a_splitter_reads_counts(read):
    counts = []
    for shift in (1, 1, 2):
        write("a", shift)
        link("a", shift)
        counts.append(resumed(behind(StandardScaler()), cv=Rolled(read)))
    assert counts == [0, 6, 0]


def test_a_patch_to_a_splitter_counts(monkeypatch):
    def folds(*_):
        return np.roll(np.arange(60), int(from_link("a"))).reshape(3, 20)

    model, cv = behind(StandardScaler()), model_selection.KFold(3)
    assert resumed(model, cv=cv) == 0
    monkeypatch.setattr(model_selection.KFold, "_iter_test_indices", folds)
    for shift in (1, 2):
        link("a", shift)
        assert resumed(model, cv=cv) == 0


class Shuffled(model_selection.KFold):
    pass


def test_an_unseeded_splitter_of_the_user_keeps_its_splits():
    cv = Shuffled(3, shuffle=True)
    search = GridSearchCV(Ridge(), {"alpha": [1.0]}, cv=cv, n_jobs=1, checkpoint="search.db")
    search.fit(X, y)
    assert set(search.fit(X, y).trials_["method"]) == {"resumed"}


SCRIPT = """
import dataclasses, importlib, sys, types
import numpy as np, pandas as pd
LIMIT_a = 1
class Cols:
    "a"
    b: float
    first = 1
    second = 2
OPTIONS = types.SimpleNamespace(one=1, two=2)
def typed(c: float): ...
def read(name):
    return int(%s)
"""
LOOKUPS = [
    ('list(Cols.__annotations__) == ["b"]', "b: float", "d: float"),
    ("Cols.__annotations__['b'] is float", "b: float", "b: int"),
    ("typed.__annotations__['c'] is float", "c: float", "c: int"),
    ('Cols.__doc__ == "a"', '    "a"\n', '    "z"\n'),
    (
        "[v for v in vars(Cols).values() if v in (1, 2)][0]",
        "first = 1\n    second = 2",
        "second = 2\n    first = 1",
    ),
    ("[*vars(OPTIONS).values()][0]", "one=1, two=2", "two=2, one=1"),
    ('globals()["LIMIT_a"]', "a = 1", "a = 2"),
    ('globals()[f"LIMIT_{name}"]', "a = 1", "a = 2"),
    ('eval("LIMIT_a + 1")', "a = 1", "a = 2"),
    ('len(pd.DataFrame({"x": [1, 2, 3]}).query("x > @LIMIT_a"))', "a = 1", "a = 2"),
]


@pytest.mark.parametrize(("expression", "old", "new"), LOOKUPS)
def test_what_code_finds_without_naming_it_counts(expression, old, new):
    counts = []
    for source in (SCRIPT, SCRIPT, SCRIPT.replace(old, new)):
        exec(source % expression, names := {"__name__": "__main__"})
        counts.append(resumed(behind(LastSplit(names["read"]))))
    assert counts == [0, 6, 0]


LIBRARY = """
from sklearn.preprocessing import FunctionTransformer
COLUMNS = [0]
def pick(X): return X[:, COLUMNS] + 0
"""
USES_LIBRARY = """
import sys, numpy as np, picking, shmtune
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
def run():
    model = make_pipeline(picking.FunctionTransformer(picking.pick), Ridge())
    search = shmtune.GridSearchCV(model, {}, cv=2, n_jobs=1, checkpoint="search.db")
    print(sum(search.fit(np.eye(8), np.arange(8)).trials_["method"] == "resumed"))
run()
picking.COLUMNS.append(1)
run()
"""


def install(name, version, requires="", file_hash="sha256=first"):
    (info := Path(f"{name}-1.dist-info")).mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{requires}")
    (info / "RECORD").write_text(f"{name}.py,{file_hash},1\n")


def test_a_score_without_provenance_of_another_library_is_checked_by_a_fit(monkeypatch):
    Path("choosing.py").write_text(LIBRARY + "def score(model, X, y): return pick(X).sum()")
    install("choosing", 1, file_hash="")  # so that it does not count as edited
    monkeypatch.syspath_prepend(Path.cwd())
    import choosing

    count = partial(resumed, Ridge(), {"alpha": [1.0, 2.0]}, scoring=choosing.score)
    save = Checkpoint.save

    def as_earlier_versions(checkpoint, entries):
        save(checkpoint, [(fold, key.partition(" @")[0], trial) for fold, key, trial in entries])

    with mock.patch.object(Checkpoint, "save", as_earlier_versions):
        assert count() == 0
    assert count() == 6
    choosing.COLUMNS.append(1)
    assert [count(), count()] == [0, 6]


def test_an_installed_library_counts_with_its_edits_variables_and_requirements():
    def counts():
        return subprocess.check_output([sys.executable, "-c", USES_LIBRARY], text=True).split()

    Path("picking.py").write_text(LIBRARY)
    install("picking", 1, "Requires-Dist: helping>=1\n")
    install("helping", 1)
    assert [counts(), counts()] == [["0", "0"], ["2", "2"]]
    install("helping", 2)
    assert counts() == ["0", "0"]
    Path("picking.py").write_text(LIBRARY.replace("+ 0", "+ 1"))
    assert counts() == ["0", "0"]


def test_ctrl_c_at_any_moment_is_never_taken_for_damage():
    """Interrupts at each call of a Python function in turn, also those that SQLite makes."""

    def interrupt_at(moment):
        calls = iter(range(moment, -1, -1))

        def trace(frame, event, _):
            if "checkpoint/" in frame.f_code.co_filename and next(calls, None) == 0:
                signal.raise_signal(signal.SIGINT)

        return trace

    for moment in range(10_000):
        sys.settrace(interrupt_at(moment))
        try:
            with Checkpoint("search.db") as checkpoint:
                checkpoint.save([("fold", "key", Trial(0, 0, "ok", 1.0))])
                stored = checkpoint.load("fold")
        except KeyboardInterrupt:
            continue
        finally:
            sys.settrace(None)
        break
    assert moment > 20
    assert stored["key"].test_scores == 1.0
