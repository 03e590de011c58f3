"""The real thing: CuPy, NVML and XGBoost on the machine's own GPUs."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from gpu_estimators import Centroids, Hog, HostCentroids
from gpus import real_gpus_fixture  # noqa: F401
from leaks import eventually, is_gone, workers
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.datasets import make_classification
from xgboost import XGBClassifier, XGBRegressor

from shmtune import GridSearchCV, Pool, share
from shmtune.backends.cuda.devices import Gauge, find_gpus
from shmtune.backends.cuda.server import DataServer, borrow_rows
from shmtune.memory import SharedObject
from shmtune.workers.process import PROCESSES

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("real_gpus")]

GRID = {"max_depth": [3, 5], "n_estimators": [5, 10, 20]}
ONE_SPLIT = [(np.arange(10), np.arange(10, 20))]


@pytest.fixture(scope="module")
def table():
    X, y = make_classification(20_000, 40, n_informative=12, n_classes=3, random_state=0)
    return X.astype(np.float32), y


def scores(search):
    return np.array([column for name, column in search.cv_results_.items() if "split" in name])


def python(script, *arguments):
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", script, *arguments], env=os.environ | path)


def test_planning_starts_no_cuda_in_the_caller():
    script = (
        "import sys, numpy, shmtune, xgboost\n"
        "search = shmtune.GridSearchCV(xgboost.XGBRegressor(device='cuda'), {'max_depth': [2]})\n"
        "assert search.plan(numpy.eye(20, 3), numpy.arange(20)).gpu_slots\n"
        "assert 'cupy' not in sys.modules and 'nvidia-uvm' not in open('/proc/self/maps').read()"
    )
    assert python(script).wait() == 0


def test_the_driver_lists_the_gpus_that_cupy_sees(real_gpus, monkeypatch):
    from cupy.cuda import runtime

    seen = [runtime.getDeviceProperties(ordinal) for ordinal in range(runtime.getDeviceCount())]
    expected = [(each["name"].decode(), each["totalGlobalMem"]) for each in seen]
    assert [(gpu.name, gpu.total) for gpu in real_gpus] == expected
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert 0 < find_gpus()[0].free < real_gpus[0].total


def test_the_workers_of_a_cpu_search_over_xgboost_take_nothing_of_a_gpu():
    script = (
        "import numpy, psutil, shmtune, xgboost\n"
        "search = shmtune.GridSearchCV(xgboost.XGBRegressor(), {'max_depth': [2]}, n_jobs=2)\n"
        "search.set_params(shortcuts=False).fit(numpy.eye(20, 3), numpy.arange(20))\n"
        "maps = [open(f'/proc/{each.pid}/maps').read() for each in psutil.Process().children()]\n"
        "assert any('libxgboost' in each for each in maps)\n"
        "assert not any('nvidia-uvm' in each for each in maps)"
    )
    assert python(script).wait() == 0


def test_catboost_fits_on_the_gpu_that_it_names(real_gpus, table):
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(task_type="GPU", devices=str(len(real_gpus) - 1), iterations=10)
    search = GridSearchCV(model, {"depth": [4]}, cv=2, refit=False, error_score="raise")
    assert search.fit(*table).best_score_ > 0.5
    assert search.plan_.gpu_slots[-1] == sum(search.plan_.gpu_slots) > 0


def test_a_servers_rows_open_in_another_process(real_gpus, table):
    rows = np.arange(0, 20_000, 3)
    with (
        closing(DataServer(real_gpus[0].selector, 10**9)) as server,
        SharedObject(table[0]) as shared_object,
    ):
        server.upload(shared_object.ticket)
        assert eventually(lambda: server.poll() or not server.starting, 120)
        assert server.failure is None
        assert_array_equal(borrow_rows(server.name, rows).get(), table[0][rows])


def test_a_pool_writes_into_a_view_of_a_shared_array():
    import cupy

    shared = share(cupy.array(np.zeros((4, 2))))
    column = shared[:, 1]

    def write(index):
        column[index] = index + 1
        column.device.synchronize()

    try:
        with Pool(2) as pool:
            pool.map(write, range(4))
    finally:
        PROCESSES.close()
    assert shared.get().tolist() == [[0, 1], [0, 2], [0, 3], [0, 4]]


@pytest.mark.parametrize("given", ["numpy", "cupy", "pandas"])
@pytest.mark.parametrize("kind", [XGBClassifier, XGBRegressor])
def test_xgboost_scores_as_in_scikit_learns_search(table, kind, given):
    import cupy
    import pandas

    X, y = table[0].copy(), table[1]
    X[::7, 3] = np.nan
    X = {"numpy": np.asarray, "cupy": cupy.array, "pandas": pandas.DataFrame}[given](X)
    model = kind(device="cuda", subsample=0.8, colsample_bytree=0.8, random_state=0)
    options = {"cv": 3, "scoring": "neg_log_loss" if kind is XGBClassifier else None}
    ours = GridSearchCV(model, GRID, **options).fit(X, cupy.array(y) if given == "cupy" else y)
    peer = model_selection.GridSearchCV(model, GRID, **options).fit(X, y)
    assert set(ours.trials_["method"]) == {"cuda"}, ours.plan_
    assert_allclose(scores(ours), scores(peer), rtol=0, atol=1e-6)
    assert ours.best_params_ == peer.best_params_


def test_four_workers_hold_one_copy_of_the_data(real_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", real_gpus[0].selector)
    X = np.random.default_rng(0).standard_normal((400_000, 500), dtype=np.float32)
    grid = {"max_depth": [2, 3, 4, 5], "n_estimators": [20]}
    search = GridSearchCV(XGBClassifier(device="cuda"), grid, cv=3, fits_per_gpu=4, refit=False)
    search.fit(X, X[:, 0] > 0)
    assert set(search.trials_["method"]) == {"cuda"}, search.plan_
    assert search.plan_.gpu_slots == (4,)
    if real_gpus[0].uuid:
        assert (
            search.memory_["gpu 0"]["shared"] <= (1 + 3) * X.nbytes
        )  # the data, and each fold once


def test_an_estimator_that_takes_cupy_gets_device_folds(table):
    import cupy

    grid, options = {"power": [1, 2]}, {"scoring": ["accuracy", "roc_auc_ovr"], "refit": False}
    ours = GridSearchCV(Centroids(), grid, **options).fit(*map(cupy.array, table))
    peer = model_selection.GridSearchCV(HostCentroids(), grid, **options).fit(*table)
    assert_array_equal(scores(ours), scores(peer))


def test_scikit_learns_array_api_gets_device_folds():
    script = (
        "import os; os.environ['SCIPY_ARRAY_API'] = '1'\n"
        "import cupy, numpy, shmtune, sklearn.datasets, sklearn.linear_model as linear\n"
        "X, y = sklearn.datasets.make_regression(500, 20, noise=5, random_state=0)\n"
        "search = shmtune.GridSearchCV(linear.Ridge(solver='svd'), {'alpha': [1, 100]})\n"
        "expected = search.fit(X, y).cv_results_['mean_test_score']\n"
        "sklearn.set_config(array_api_dispatch=True)\n"
        "search.fit(cupy.array(X), cupy.array(y))\n"
        "assert type(search.best_estimator_.coef_) is cupy.ndarray and search.plan_.gpu_slots\n"
        "numpy.testing.assert_allclose(search.cv_results_['mean_test_score'], expected)"
    )
    assert python(script).wait() == 0


def test_running_out_of_device_memory_lowers_the_workers(table, tmp_path):
    hog = Hog("cuda:0", nbytes=int(0.6 * find_gpus()[0].free), folder=tmp_path, party=2)
    search = GridSearchCV(hog, {"seed": [1, 2]}, cv=ONE_SPLIT, fits_per_gpu=2, refit=False)
    assert search.fit(*table).trials_["status"].tolist() == ["ok", "ok"]
    assert "ran out of memory" in repr(search.plan_)


def test_a_killed_server_is_replaced(table, monkeypatch):
    started, killed, keep = [], [], DataServer.upload
    monkeypatch.setattr(
        DataServer, "upload", lambda self, X: started.append(self.process.pid) or keep(self, X)
    )

    def kill_once(result):
        if not killed:
            killed.append(server := psutil.Process(started[0]))
            server.kill()
            assert eventually(lambda: is_gone(server))

    model, grid = XGBClassifier(device="cuda:0", n_estimators=10), {"max_depth": [2, 3, 4, 5]}
    search = GridSearchCV(model, grid, fits_per_gpu=1, on_result=kill_once).fit(*table)
    assert "data server of GPU 0 died" in repr(search.plan_)
    assert set(search.trials_["method"]) == {"cuda"}
    peer = model_selection.GridSearchCV(model, grid).fit(*table)
    assert_allclose(scores(search), scores(peer), rtol=0, atol=1e-6)


def test_no_device_memory_outlives_a_killed_caller(real_gpus, tmp_path):
    if not real_gpus[0].uuid:
        pytest.skip("NVML cannot watch this GPU's memory")
    script = (
        "import sys, cupy, numpy, shmtune; from gpu_estimators import Hog\n"
        "hog = Hog('cuda:0', nbytes=10**9, folder=sys.argv[1], party=9)\n"
        "X = cupy.array(numpy.eye(9, 3))\n"
        "shmtune.GridSearchCV(hog, {'seed': [1]}, fits_per_gpu=1).fit(X, numpy.arange(9))"
    )
    with closing(Gauge(real_gpus[0].uuid)) as gauge, python(script, tmp_path) as caller:
        before = gauge.free()
        try:
            assert eventually(lambda: any(tmp_path.iterdir()), 120)
            children = workers(caller.pid)
            assert gauge.free() < before - 10**9
        finally:
            caller.kill()
        assert eventually(lambda: all(map(is_gone, children)))
        assert eventually(lambda: gauge.free() > before - 10**8)
