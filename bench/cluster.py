"""Searches on a Dask cluster of this host. Usage: cluster.py PART [ARGUMENT...]

peers [NAME]      a workload of `shmtune bench` against dask-ml and the local pool; needs dask-ml
script [ROWS]     a random XGBoost search on Dask frames of 3,000 columns in 30 partitions
adult             one model over 8 shards against one machine's; needs SHMTUNE_TEST_DATA
costs [WORKERS]   what a job costs the caller and the scheduler, with fits that only sleep
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

import shmtune
from shmtune.cli.bench.workloads import WORKLOADS, generated
from shmtune.workers.machine import Machine

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from public_tables import frame_of

HOST = "127.0.0.1"
CORES = Machine.here().cores
BRIEF = 20  # seconds; a shorter search is repeated


@contextmanager
def cluster(n_workers=CORES):
    """`dask scheduler`, and `dask worker` with one thread each."""
    unset = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    with ExitStack() as stack:
        file = f"{stack.enter_context(tempfile.TemporaryDirectory())}/scheduler.json"
        where = f"--host {HOST} --no-dashboard --dashboard-address {HOST}:0 --scheduler-file {file}"
        for role in ("scheduler --port 0", f"worker --nthreads 1 --nworkers {n_workers}"):
            command = [sys.executable, "-m", "dask", *role.split(), *where.split()]
            process = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
        client = stack.enter_context(Client(scheduler_file=file, timeout=60))
        client.wait_for_workers(n_workers, timeout=120)
        yield client


def timed(search, X, y):
    start = time.perf_counter()
    search.fit(X, y)
    return time.perf_counter() - start


def scores(search):
    return np.array([search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)])


def peers(name="wide"):
    from dask_ml import model_selection

    workload = WORKLOADS[name]
    X, y = workload.table(workload.rows, workload.columns)
    with cluster() as client:
        peer = workload.search.build(model_selection, scheduler=client)
        searches = {
            "cluster": workload.search.build(shmtune, client=client, progress=False),
            "local": workload.search.build(shmtune, progress=False),
            "dask-ml": peer.set_params(estimator=clone(peer.estimator).set_params(n_jobs=1)),
        }
        first, again = {}, {}
        for side, search in searches.items():
            with warnings.catch_warnings():
                if search is peer:
                    warnings.filterwarnings("ignore", "Sending large graph")
                first[side] = timed(search, X, y)
                repeats = min(5, int(BRIEF / first[side]))
                later = [timed(search, X, y) for _ in range(repeats)]
            again[side] = np.median(later or first[side])
            print(f"{side}: first {first[side]:.2f} s, again {again[side]:.2f} s of {repeats}")
    for label, seconds in (("first", first), ("again", again)):
        print(
            f"{label}: {seconds['dask-ml'] / seconds['cluster']:.1f}x dask-ml, "
            f"{seconds['cluster'] / seconds['local'] - 1:+.0%} of the local pool's time"
        )
    ours = searches["cluster"]
    difference = np.abs(scores(ours) - scores(peer)).max()
    print(f"largest difference from dask-ml's scores: {difference:.2g}")
    assert np.array_equal(scores(ours), scores(searches["local"]))
    assert difference <= workload.search.tolerance
    assert ours.best_index_ == np.argmax(peer.cv_results_["mean_test_score"])


class Stamped:
    """A stream that notes when it is first written to."""

    def __init__(self, stream):
        self.stream, self.first = stream, None

    def write(self, text):
        self.first = self.first or time.perf_counter()
        return self.stream.write(text)

    def __getattr__(self, name):
        return getattr(self.stream, name)


def script(rows=20_000):
    X, y = generated(int(rows), 3000)
    X = dd.from_pandas(pd.DataFrame(X, copy=False).add_prefix("x"), npartitions=30)
    y = dd.from_pandas(pd.Series(y), npartitions=30)
    space = {**WORKLOADS["random"].search.grid, "n_estimators": [10, 15, 20]}
    with (
        cluster() as client,
        warnings.catch_warnings(record=True) as caught,
        redirect_stderr(Stamped(sys.stderr)) as stderr,
    ):
        warnings.simplefilter("always")
        search = shmtune.RandomizedSearchCV(
            XGBClassifier(), space, n_iter=3, random_state=0, client=client
        )
        start, seconds = time.perf_counter(), timed(search, X, y)
    large = [each for each in caught if "large graph" in str(each.message)]
    print(f"first progress after {stderr.first - start:.1f} s; {len(large)} large-graph warnings")
    print(f"{seconds:.1f} s in all, of which the refit {search.refit_time_:.1f} s")
    for params, fit_time in zip(
        *map(search.cv_results_.get, ("params", "mean_fit_time")), strict=True
    ):
        print(f"{fit_time / params['n_estimators']:.3f} s a round: {params}")
    assert not large


def adult():
    from xgboost.collective import Config
    from xgboost.dask import DaskXGBClassifier

    X, y = frame_of(Path(os.environ["SHMTUNE_TEST_DATA"]), "adult")
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    space = {"max_depth": [4, 6], "n_estimators": [50, 100]}
    shared = {"cv": 3, "scoring": "neg_log_loss", "progress": False}
    settings = {"enable_categorical": True, "learning_rate": 0.1}
    with tempfile.TemporaryDirectory() as folder, cluster() as client:
        for index, rows in enumerate(np.array_split(np.arange(len(X)), 8)):
            X.assign(target=y).iloc[rows].to_csv(f"{folder}/{index}.csv", index=False)
        here = shmtune.GridSearchCV(XGBClassifier(**settings), space, **shared)
        X, y = shmtune.load_dataset(folder, target="target")
        X_held, seconds = X_held.astype(X.dtypes.to_dict()), timed(here, X, y)
        alone = log_loss(y_held, here.predict_proba(X_held))
        print(f"one machine: {alone:.5f} with {here.best_params_} in {seconds:.1f} s")
        model = DaskXGBClassifier(**settings, coll_cfg=Config(tracker_host_ip=HOST), verbosity=0)
        there = shmtune.GridSearchCV(model, space, client=client, **shared)
        seconds = timed(there, *shmtune.load_dataset(folder, target="target", client=client))
        lazy = dd.from_pandas(X_held, npartitions=2, sort=False)
        across = log_loss(y_held, there.predict_proba(lazy).compute())
    print(f"8 shards: {across:.5f} with {there.best_params_} in {seconds:.1f} s")
    print(f"{across / alone - 1:+.2%} of one machine's held-out log-loss")
    assert abs(across / alone - 1) < 0.01


class Sleeper(BaseEstimator):
    def __init__(self, seconds=0.0, number=0):
        self.seconds, self.number = seconds, number

    def fit(self, X, y):
        time.sleep(self.seconds)
        return self

    def score(self, X, y):
        return self.number


def costs(n_workers=16):
    n_workers = int(n_workers)
    with cluster(n_workers) as client:

        def run(seconds, jobs_each):
            space = {"number": range(jobs_each * n_workers // 2)}
            search = shmtune.GridSearchCV(
                Sleeper(seconds), space, cv=2, refit=False, client=client, progress=False
            )
            before = [time.process_time(), client.run_on_scheduler(time.process_time)]
            wall = timed(search, np.zeros((10, 1)), np.zeros(10))
            after = [time.process_time(), client.run_on_scheduler(time.process_time)]
            return np.array([wall, *np.subtract(after, before)])

        run(1, 4)  # starts the worker processes
        print(f"{n_workers} workers; a search of one empty job each: {run(0, 1)[0]:.2f} s")
        for seconds, jobs_each in ((0.2, 40), (2, 5)):
            wall, *cpu = run(seconds, jobs_each)
            caller, scheduler = 1000 * np.array(cpu) / (jobs_each * n_workers)
            print(
                f"jobs of {seconds} s: workers busy {seconds * jobs_each / wall:.0%} of the time, "
                f"idle {1000 * (wall / jobs_each - seconds):.0f} ms a job; CPU a job: caller "
                f"{caller:.1f} ms, scheduler {scheduler:.1f} ms"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, script, adult, costs)}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    parts[sys.argv[1]](*sys.argv[2:])
