"""One model over partitions, from the files to the command line, on a cluster of two workers."""

import json
import os
import pickle
import re
import signal
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from clusters import is_clean
from leaks import eventually
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor
from xgboost.core import XGBoostError
from xgboost.dask import DaskXGBClassifier, DaskXGBRegressor

import shmtune
from shmtune.cli import main, reading
from shmtune.cli.cluster_frames import Partitions
from shmtune.files.options import FileOptions
from shmtune.versions import version_of

pytestmark = pytest.mark.skipif(
    version_of(xgboost) < (3, 0) or version_of(dask) < (2025, 5),
    reason="searches over xgboost.dask need XGBoost 3.0 and Dask 2025.5",
)

ONE_SPLIT = [(np.arange(0, 400, 2), np.arange(1, 400, 2))]
ENDLESS = 10**6
PLAINLY = {"n_jobs": 1, "shortcuts": False}


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster
    assert eventually(lambda: is_clean(cluster))


def homes(rows=400):
    """Few distinct values, so that the workers' cuts are those of one machine."""
    random = np.random.default_rng(0)
    rooms, town = random.integers(1, 9, rows), random.choice(["Graz", "Bern", "Oslo"], rows)
    town[: rows // 4] = "Wien"  # a level that only the first partition has
    X = pd.DataFrame({"rooms": rooms, "town": town, "age": random.integers(0, 20, rows) / 2})
    y = rooms + 3 * (town == "Bern") + random.standard_normal(rows) > 5
    y[0] = True  # so that the classes are not met in their order
    return X, pd.Series(y.astype(int), name="sold")


def write_shards(frame, folder, n_shards):
    for index, rows in enumerate(np.array_split(np.arange(len(frame)), n_shards)):
        frame.iloc[rows].to_csv(folder / f"t-{index:05}-of-{n_shards:05}", index=False)
    return f"csv:{folder}/t@{n_shards}"


def test_candidates_share_rounds_and_score_as_on_one_machine(cluster, capfd):
    X, y = homes()
    weights, space = 1.0 + np.arange(400) % 2, {"n_estimators": [2, 5]}
    settings = {"enable_categorical": True, "max_depth": 3, "n_jobs": 1}
    shared = {
        "scoring": ["neg_log_loss", "roc_auc"],
        "refit": "roc_auc",
        "return_train_score": True,
    }
    shared["cv"] = KFold(2, shuffle=True, random_state=0)
    lazy = dd.from_pandas(X.assign(sold=y), npartitions=12).astype({"town": "category"})
    plain = lazy.drop(columns="sold").compute()  # the order of the levels breaks ties
    theirs = GridSearchCV(XGBClassifier(**settings), space, **shared)
    theirs.fit(plain, y, sample_weight=weights)
    ours = shmtune.GridSearchCV(
        DaskXGBClassifier(**settings), space, client=cluster, progress=True, **shared
    )
    ours.fit(lazy.drop(columns="sold"), lazy.sold, sample_weight=da.from_array(weights, 64))
    for column in ("mean_test_neg_log_loss", "mean_train_neg_log_loss", "mean_test_roc_auc"):
        assert_allclose(ours.cv_results_[column], theirs.cv_results_[column], rtol=1e-5)
    assert set(ours.trials_["method"]) == {"rounds"}
    assert list(ours.trials_["n_rounds"]) == [2, 2, 5, 5]
    assert "across the 2 Dask worker(s)" in str(ours.plan_)
    assert "4/4 fits" in capfd.readouterr().err
    assert type(ours.best_estimator_) is DaskXGBClassifier
    assert ours.best_estimator_.callbacks is None
    with cluster.as_current():  # which XGBoost needs, and the search does not
        predicted = ours.predict_proba(dd.from_pandas(plain, npartitions=2)).compute()
    assert_allclose(predicted, theirs.predict_proba(plain), rtol=1e-5)


def test_every_worker_trains_and_local_data_is_spread_for_them(client, tmp_path):
    from xgboost.callback import TrainingCallback

    class SignsIn(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            (tmp_path / str(os.getpid())).touch()

    X, y = homes()
    X, space = X[["rooms", "age"]].to_numpy(), {"n_estimators": [200]}
    first_half = [(np.arange(200), np.arange(200, 400))]  # which is one worker's partition
    shared = {"cv": first_half, "early_stopping_rounds": 2, "refit": False}
    here = shmtune.GridSearchCV(XGBRegressor(), space, **PLAINLY, **shared).fit(X, y)
    there = shmtune.GridSearchCV(DaskXGBRegressor(callbacks=[SignsIn()]), space, **shared).fit(X, y)
    assert there.best_score_ == pytest.approx(here.best_score_, rel=1e-5)
    assert there.trials_["n_rounds"][0] == here.trials_["n_rounds"][0] < 200
    assert {int(path.name) for path in tmp_path.iterdir()} == set(client.run(os.getpid).values())


def numbers():
    X, y = homes()
    return da.from_array(X[["rooms", "age"]].to_numpy(), (100, -1)), y.to_numpy()


def test_a_classifier_predicts_on_an_array_and_a_scorer_may_take_the_model(client):
    def lazily(model, X, y):
        return float(log_loss(y.compute(), model.predict_proba(X).compute()))

    search = shmtune.GridSearchCV(DaskXGBClassifier(n_estimators=2), {}, cv=ONE_SPLIT, refit=False)
    named = search.set_params(scoring="neg_log_loss").fit(*numbers()).best_score_
    assert search.set_params(scoring=lazily).fit(*numbers()).best_score_ == pytest.approx(-named)


def test_a_subclass_is_scored_by_its_own_method(client):
    class Counting(DaskXGBRegressor):
        def score(self, X, y):
            return float(y.sum().compute())

    X, y = numbers()
    search = shmtune.GridSearchCV(Counting(n_estimators=1), {}, cv=ONE_SPLIT, refit=False)
    assert search.fit(X, y).best_score_ == y[1::2].sum()


def test_halving_tells_three_classes_apart_as_on_one_machine(client):
    X, y = homes()
    X, y, space = X[["rooms", "age"]], y + (X.age > 7), {"max_depth": [1, 2]}
    shared = {"cv": ONE_SPLIT, "factor": 2, "resource": "n_estimators", "max_resources": 2}
    shared |= {"scoring": "neg_log_loss", "refit": False, "return_train_score": False}
    here = shmtune.HalvingGridSearchCV(XGBClassifier(), space, **PLAINLY, **shared).fit(X, y)
    there = shmtune.HalvingGridSearchCV(DaskXGBClassifier(), space, **shared)
    there.fit(dd.from_pandas(X, npartitions=3), y)
    assert_allclose(there.trials_["test_score"], here.trials_["test_score"], rtol=1e-5)
    assert set(there.plan_.shortcuts) == set(there.trials_["method"]) == {"plain"}


def test_a_value_that_one_worker_refuses_fails_the_fit_on_all(client):
    X, y = numbers()
    X[2, 0] = np.inf
    search = shmtune.GridSearchCV(DaskXGBRegressor(), {}, cv=ONE_SPLIT, error_score="raise")
    with pytest.raises(XGBoostError, match=r"`inf`|get_worker_logs"):  # whichever comes first
        search.fit(X, y)


@pytest.mark.usefixtures("only_endless_fits_time_out")
def test_a_failure_and_a_timeout_cost_one_fit_each(client):
    space = [{"n_estimators": [2, ENDLESS]}, {"max_depth": [-1]}]
    search = shmtune.GridSearchCV(
        DaskXGBRegressor(), space, cv=ONE_SPLIT, fit_timeout=0.2, refit=False, client=client
    )
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        search.fit(*numbers())
    assert list(search.trials_["status"]) == ["ok", "timeout", "failed"]
    assert "max_depth" in search.trials_["error"][2]


def test_a_worker_that_dies_in_a_round_costs_nothing(client, tmp_path):
    from xgboost.callback import TrainingCallback

    class KillsOnce(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1 and not os.system(f"mkdir {tmp_path}/killed 2>/dev/null"):
                os.kill(os.getpid(), signal.SIGKILL)

    (X, y), space = numbers(), {"n_estimators": [4]}
    search = shmtune.GridSearchCV(
        DaskXGBRegressor(callbacks=[KillsOnce()]), space, cv=ONE_SPLIT, refit=False, client=client
    )
    here = GridSearchCV(XGBRegressor(n_jobs=1), space, cv=ONE_SPLIT).fit(X.compute(), y)
    assert search.fit(X, y).best_score_ == pytest.approx(here.best_score_, rel=1e-5)
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2)


def test_a_fit_that_a_lost_lease_has_cut_short_is_run_again(client, tmp_path):
    from xgboost.callback import TrainingCallback

    class StopsOnce(TrainingCallback):
        """As a worker that retires, whose leases move to the others."""

        def before_training(self, model):
            from distributed import get_worker

            self.first = not os.system(f"mkdir {tmp_path}/stopped 2>/dev/null")
            if self.first:
                self.tasks = get_worker().state.tasks
                self.leases = [t for key, t in self.tasks.items() if "shmtune-lease" in str(key)]
                for lease in self.leases:
                    del self.tasks[lease.key]
            return model

        def after_training(self, model):
            if self.first:
                self.tasks.update({lease.key: lease for lease in self.leases})
            return model

    model = DaskXGBRegressor(n_estimators=4, callbacks=[StopsOnce()])
    search = shmtune.GridSearchCV(model, {}, cv=ONE_SPLIT, refit=False).fit(*numbers())
    assert (tmp_path / "stopped").exists()
    assert list(search.trials_["n_rounds"]) == [4]


DYING_CALLER = f"""
import sys, numpy, distributed, shmtune
from xgboost.dask import DaskXGBRegressor
client, rows = distributed.Client(sys.argv[1]), numpy.random.rand(100, 2)
search = shmtune.GridSearchCV(DaskXGBRegressor(n_estimators={ENDLESS}), {{}}, progress=True)
search.fit(rows, rows[:, 0])
"""


def test_the_workers_are_free_again_when_the_caller_dies(client):
    command = [sys.executable, "-c", DYING_CALLER, client.scheduler.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as caller:
        try:
            assert any("round" in line and "left" in line for line in caller.stderr)
        finally:
            caller.kill()
    X, y = numbers()
    assert DaskXGBRegressor(n_estimators=1).fit(X, da.from_array(y, 100)).n_features_in_ == 2


CALLER_THAT_DIES_WITH_THE_LOCK = """
import os, sys, numpy, distributed, shmtune, xgboost.dask
client, rows = distributed.Client(sys.argv[1]), numpy.random.rand(100, 2)
enter = distributed.MultiLock.__aenter__
async def enter_and_die(lock):
    await enter(lock)
    os._exit(7)
distributed.MultiLock.__aenter__ = enter_and_die
shmtune.GridSearchCV(xgboost.dask.DaskXGBRegressor(), {}).fit(rows, rows[:, 0])
"""


def test_the_workers_are_unlocked_when_the_caller_dies_before_the_first_round(client):
    command = [sys.executable, "-c", CALLER_THAT_DIES_WITH_THE_LOCK, client.scheduler.address]
    assert subprocess.run(command).returncode == 7
    assert eventually(lambda: not client.cluster.scheduler.extensions["multi_locks"].requests)
    X, y = numbers()
    assert DaskXGBRegressor(n_estimators=1).fit(X, da.from_array(y, 100)).n_features_in_ == 2


@pytest.mark.parametrize(("library", "version"), [(xgboost, "2.1.4"), (dask, "2025.2.0")])
def test_versions_that_would_spoil_the_scores_are_refused(library, version, monkeypatch):
    monkeypatch.setattr(library, "__version__", version)
    with pytest.raises(ImportError, match=r"needs XGBoost 3\.0 and Dask 2025\.5.* XGBRegressor"):
        shmtune.GridSearchCV(DaskXGBRegressor(), {}).fit(*numbers())


def test_a_pipeline_is_refused_with_the_fix(client):
    search = shmtune.GridSearchCV(make_pipeline(DaskXGBRegressor()), {}, client=client)
    with pytest.raises(ValueError, match="Transform X first"):
        search.fit(*numbers())


def test_each_worker_loads_its_own_shards_and_each_row_arrives_once(client, tmp_path, monkeypatch):
    # Or Dask may move the shards of a worker that is slow to begin.
    stealing = client.cluster.scheduler.extensions["stealing"]
    monkeypatch.setattr(stealing, "move_task_request", lambda *_: None)
    X, y = homes()
    path = write_shards(X.assign(sold=y), tmp_path, 5)
    (tmp_path / "t-00002-of-00005").write_text("rooms,town,age,sold\n")
    lazy, here = (shmtune.load_dataset(path, target="sold", client=c) for c in (client, None))
    assert lazy[0].npartitions == 4
    pd.testing.assert_frame_equal(lazy[0].compute(), here[0], check_index_type=False)
    pd.testing.assert_series_equal(lazy[1].compute(), here[1], check_index_type=False)
    holders = client.who_has(client.futures_of(lazy[0])).values()
    assert {address for each in holders for address in each} == set(client.nthreads())
    with pytest.raises(MemoryError):
        shmtune.load_dataset(path, target="sold", memory_limit=3000, client=client)


def test_arrays_and_sparse_files_load_as_dask_arrays(client, tmp_path):
    values = np.random.default_rng(0).integers(0, 3, (2, 10, 4)).astype(float)
    for index, each in enumerate(values):
        np.save(tmp_path / f"{index}.npy", each)
        dump_svmlight_file(each[:, 1:], each[:, 0], str(tmp_path / f"{index}.svm"))
    whole = np.concatenate(values)
    X, y = shmtune.load_dataset(tmp_path / "*.npy", client=client)
    assert_array_equal(X.compute(), whole)
    assert y is None
    X, y = shmtune.load_dataset(tmp_path / "*.svm", client=client)
    search = shmtune.GridSearchCV(
        DaskXGBClassifier(n_estimators=2), {}, cv=2, scoring="neg_log_loss"
    )
    assert search.fit(X, y).best_score_ < 0
    assert_array_equal(X.compute().toarray(), whole[:, 1:])
    assert_array_equal(y.compute(), whole[:, 0])


def test_the_held_out_loss_on_adult_in_8_shards_is_a_single_machines(client, real_frame, tmp_path):
    X, y = real_frame("adult")
    X, X_held, y, y_held = train_test_split(X, y, test_size=0.25, random_state=0)
    path = write_shards(X.assign(target=y), tmp_path, 8)
    space, shared = {"n_estimators": [20, 40]}, {"cv": 2, "scoring": "neg_log_loss"}
    here = shmtune.GridSearchCV(XGBClassifier(enable_categorical=True), space, **PLAINLY, **shared)
    there = shmtune.GridSearchCV(DaskXGBClassifier(enable_categorical=True), space, **shared)
    here.fit(*shmtune.load_dataset(path, target="target"))
    there.fit(*shmtune.load_dataset(path, target="target", client=client))
    assert there.best_score_ == pytest.approx(here.best_score_, rel=0.01)
    X_held = X_held.astype(shmtune.load_dataset(path, target="target")[0].dtypes.to_dict())
    predicted = there.predict_proba(dd.from_pandas(X_held, npartitions=2, sort=False)).compute()
    expected = log_loss(y_held, here.predict_proba(X_held))
    assert log_loss(y_held, predicted) == pytest.approx(expected, rel=0.01)


def test_the_command_line_shows_how_far_the_workers_have_read(
    client, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(reading, "_FIRST_LINE", 0)
    monkeypatch.setattr(reading, "_LINE_INTERVAL", 0)
    Partitions(client).read([write_shards(homes()[0], tmp_path, 4)], FileOptions())
    shares = [int(share) for share in re.findall(r"Reading: (\d+)%", capsys.readouterr().err)]
    assert shares == pytest.approx([12, 25, 37, 50, 62, 75, 87], abs=2)


@pytest.mark.parametrize("flags", [[], ["--distributed"]])
def test_the_command_line_tunes_on_a_cluster(client, tmp_path, flags):
    X, y = homes()
    labels = y.map({0: "no", 1: "yes"}).mask(X.index == 7).mask(X.index == 9, "rare")
    path = write_shards(X.assign(sold=labels, street=X.index // 10), tmp_path, 3)
    (tmp_path / "space.json").write_text('{"n_estimators": [2, 4]}')
    options = ["--target", "sold", "--groups", "street", "--folds", "2", "--strategy", "grid"]
    options += ["--space", f"{tmp_path}/space.json"]
    scores = []
    for where in (["--workers", "1"], ["--scheduler", client.scheduler.address, *flags]):
        output = tmp_path / f"out{len(where)}{where[0]}"
        assert main(["run", path, *options, *where, "-o", str(output)]) == 0
        candidates = json.loads((output / "results.json").read_text())["candidates"]
        model = pickle.loads((output / "model.pkl").read_bytes())
        scores.append(([each["mean_score"] for each in candidates], model.predict_proba(X)))
        assert list(model.classes_) == ["no", "rare", "yes"]
    assert_allclose(scores[1][0], scores[0][0], rtol=1e-5)
    assert_allclose(scores[1][1], scores[0][1], rtol=1e-3)


def test_predictions_come_back_in_the_order_of_the_rows(client):
    X, y = homes()
    X, rows = X.drop(columns="town").to_numpy(), np.random.default_rng(0).permutation(400)
    cv = [(np.sort(rows[:200]), rows[200:]), (np.sort(rows[200:]), rows[:200])]
    estimator = DaskXGBClassifier(max_depth=3, n_jobs=1)
    options = {"cv": cv, "refit": False, "keep_predictions": True, "client": client}
    search = shmtune.GridSearchCV(estimator, {"n_estimators": [2, 4]}, **options).fit(X, y)
    local = XGBClassifier(max_depth=3, n_estimators=2, n_jobs=1)
    expected = cross_val_predict(local, X, y, cv=cv, method="predict_proba")
    assert_allclose(search.cv_predictions(0), expected, rtol=1e-5)
