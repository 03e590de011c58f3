"""Whole searches with real servers and workers, on GPUs made of host memory."""

import os
import pickle
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from gpu_estimators import Centroids, Dozing, Hog, HostCentroids, Passing
from gpus import GB, HOST_GPU, host_gpus_fixture  # noqa: F401
from leaks import eventually
from lightgbm import LGBMClassifier
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.pipeline import Pipeline
from xgboost import XGBClassifier

from shmtune import (
    BayesSearchCV,
    GridSearchCV,
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
    HyperbandSearchCV,
    RandomizedSearchCV,
)

X, y = make_classification(900, 8, n_informative=5, n_classes=3, random_state=0)
BOOSTER = XGBClassifier(device="cuda", subsample=0.8, n_jobs=1)
GRID = {"max_depth": [2, 3], "n_estimators": [3, 5]}
SCORED = {"cv": 3, "scoring": "neg_log_loss", "return_train_score": True}
ONE_SPLIT = [(np.arange(10), np.arange(10, 20))]

# The real XGBoost does the fitting, on the CPU.
pytestmark = pytest.mark.filterwarnings("ignore:.*(No visible GPU|changed from GPU to CPU)")


@pytest.fixture
def meeting(tmp_path):
    (folder := tmp_path / "meeting").mkdir()
    return folder


def assert_scores_equal(search, estimator=None, **params):
    options = {name: getattr(search, name) for name in (*SCORED, "refit")}
    peer = model_selection.GridSearchCV(estimator or search.estimator, search.param_grid, **options)
    for name, expected in peer.fit(X, y, **params).cv_results_.items():
        if name.startswith("split"):
            assert_array_equal(search.cv_results_[name], expected, name)


def test_xgboost_on_two_gpus_scores_as_scikit_learn_does(host_gpus):
    gpus, weights = host_gpus(8 * GB, 8 * GB), np.linspace(0.5, 2, len(y))
    search = GridSearchCV(BOOSTER, GRID, fits_per_gpu=1, **SCORED)
    assert search.plan(X, y).gpu_slots == (1, 1)
    search.fit(X, y, sample_weight=weights)
    assert_scores_equal(search, sample_weight=weights)
    assert set(search.trials_["method"]) == {"cuda"}
    assert sorted(upload["gpu"] for upload in gpus.events("upload")) == [0, 1]
    assert max(Counter(each["gpu"] for each in gpus.events("gather")).values()) <= 6
    assert search.memory_["gpu 0"]["shared"] >= X.nbytes
    assert "a data server holds the data once" in repr(pickle.loads(pickle.dumps(search)).plan_)
    assert "cupy" not in sys.modules
    assert gpus.used(0) == gpus.used(1) == 0


def test_the_caller_stays_out_of_xgboost_whose_every_call_starts_cuda(host_gpus, monkeypatch):
    host_gpus(8 * GB)
    for name in [name for name in sys.modules if name.startswith("xgboost.")]:
        if "_LIB" in vars(sys.modules[name]):
            monkeypatch.setattr(sys.modules[name], "_LIB", None)
    halves = [np.split(np.arange(900), 2)]
    search = GridSearchCV(BOOSTER, {"n_estimators": [3, 5]}, cv=halves, n_jobs=2, refit=False)
    assert set(search.fit(X, y).trials_["method"]) == {"cuda"}
    assert "a fit was measured at 5" in repr(search.plan_)  # with the context that binning made


def test_a_worker_bins_each_fold_of_a_cupy_array_once(host_gpus):
    gpus = host_gpus(8 * GB)
    import cupy

    search = GridSearchCV(BOOSTER, GRID, cv=3, scoring="neg_log_loss", fits_per_gpu=1)
    assert_scores_equal(search.fit(cupy.array(X), cupy.array(y)))
    assert set(search.trials_["method"]) == {"cuda"}
    assert len(gpus.events("gather")) == 6
    assert gpus.events("XGProxyDMatrixSetDataCudaArrayInterface")
    assert len(gpus.events("XGBoosterPredictFromCudaArray")) == 4 * 3
    assert len(gpus.events("open")) == 3 + 6  # each training fold once, the test rows per job


@pytest.mark.parametrize("options", [{"fits_per_gpu": 1}, {"n_jobs": 1}])
def test_an_estimator_that_takes_cupy_gets_folds_that_it_may_write_to(host_gpus, options):
    gpus = host_gpus(8 * GB)
    import cupy

    def on_gpu(model, X, y):
        return float(type(X) is type(y) is sys.modules["cupy"].ndarray)

    given, grid = (cupy.array(X), cupy.array(y)), {"power": [1, 2, 3]}
    metrics = {"scoring": ["accuracy", "neg_log_loss", "roc_auc_ovr"], "refit": "accuracy"}
    search = GridSearchCV(Centroids(), grid, cv=3, **metrics, **options).fit(*given)
    assert_scores_equal(search, HostCentroids())
    assert type(search.best_estimator_.classes_) is cupy.ndarray
    assert len(gpus.events("gather")) == (0 if "n_jobs" in options else 6)
    if "n_jobs" in options:
        assert search.set_params(scoring=on_gpu, refit=False).fit(*given).best_score_ == 1


def test_the_default_score_works_in_a_pipeline_and_an_estimators_own_gets_its_y(host_gpus):
    host_gpus(8 * GB)
    import cupy

    class Own(Centroids):
        def score(self, X, y):
            return float(np.mean(self.predict(X).get() == y.get()))

    grid = {"model": [Centroids(), Own()]}
    search = GridSearchCV(Pipeline([("model", Own())]), grid, n_jobs=1, error_score="raise")
    search.fit(cupy.array(X), cupy.array(y))
    expected = model_selection.cross_val_score(HostCentroids(), X, y).mean()
    assert search.cv_results_["mean_test_score"].tolist() == [expected] * 2


def test_four_fits_go_two_to_a_gpu_while_a_cpu_fit_runs(host_gpus, meeting):
    gpus = host_gpus(8 * GB, 8 * GB)
    grid = [{"seed": [1, 2, 3, 4]}, {"device": ["cpu"]}]
    search = GridSearchCV(
        Hog(folder=meeting, party=5), grid, cv=ONE_SPLIT, fits_per_gpu=2, refit=False
    )
    assert search.fit(X, y).cv_results_["mean_test_score"].tolist() == [1, 2, 3, 4, 0]
    assert sorted(start["gpu"] for start in gpus.events("start")) == [0, 0, 1, 1]
    assert len(set(search.trials_["worker"])) == 5


def test_the_first_fits_need_settles_the_workers_of_the_gpu_that_was_named(host_gpus):
    gpus = host_gpus(80 * GB, 10 * GB)
    hog = Hog("cuda:1", nbytes=6 * GB, watched=True)
    search = GridSearchCV(hog, {"seed": [1, 2]}, cv=2, refit=False).fit(X, y)
    assert set(search.trials_["status"]) == {"ok"}
    assert [start["gpu"] for start in gpus.events("start")] == [1]
    assert "GPU 1: a fit was measured at 6.0 GB, so it gets 1 worker(s)" in repr(search.plan_)
    assert search.memory_["gpu 1"]["private"] == 6 * GB


def test_running_out_of_device_memory_lowers_the_workers_and_retries(host_gpus, meeting):
    host_gpus(10 * GB)
    grid = [{"seed": [1, 2]}, {"nbytes": [11 * GB]}]
    hog = Hog(nbytes=6 * GB, folder=meeting, party=2)
    search = GridSearchCV(hog, grid, cv=ONE_SPLIT, fits_per_gpu=2, refit=False)
    with pytest.warns(Warning, match="cudaErrorMemoryAllocation|non-finite"):
        search.fit(X, y)
    assert search.trials_["status"].tolist() == ["ok", "ok", "failed"]
    assert "GPU 0 ran out of memory, so it gets 1 worker(s)" in repr(search.plan_)


def test_a_fit_that_has_no_memory_to_be_scored_gets_the_gpu_to_itself_and_then_fails(host_gpus):
    gpus = host_gpus(8 * GB)
    import cupy

    search = GridSearchCV(Hog(), {"seed": [-1, 1]}, cv=ONE_SPLIT, fits_per_gpu=1, refit=False)
    with pytest.warns(Warning, match="out of memory|non-finite"):
        search.fit(cupy.array(X), y)
    assert search.trials_["status"].tolist() == ["failed", "ok"]
    assert "has no data server: a fit needed its memory" in repr(search.plan_)
    assert len(gpus.events("upload")) == 2  # the server came back for the next fit


def test_a_cuda_error_costs_its_fit_and_its_process(host_gpus):
    gpus = host_gpus(8 * GB)
    grid = {"fault": ["cudaErrorIllegalAddress", None, None]}
    search = GridSearchCV(Hog(), grid, cv=ONE_SPLIT, fits_per_gpu=1, refit=False)
    with pytest.warns(Warning, match="cudaErrorIllegalAddress|non-finite"):
        search.fit(X, y)
    assert Counter(search.trials_["status"]) == {"ok": 2, "failed": 1}
    assert len(gpus.events("start")) == 2


def test_a_search_inside_a_fit_does_not_read_the_rows_of_the_search_around_it(host_gpus):
    host_gpus(8 * GB)
    import cupy

    inner = GridSearchCV(Centroids(), {"power": [1, 2]}, n_jobs=1, progress=False)
    options = {"cv": 2, "scoring": lambda model, X, y: model.best_score_, "refit": False}
    ours = GridSearchCV(inner, {"cv": [3]}, n_jobs=2, fits_per_gpu=1, **options)
    peer = model_selection.GridSearchCV(HostCentroids(), {"power": [1, 2]})
    peer = model_selection.GridSearchCV(peer, {"cv": [3]}, **options)
    assert ours.fit(cupy.array(X), cupy.array(y)).best_score_ == peer.fit(X, y).best_score_


def test_a_fit_that_changes_the_users_state_takes_the_search_off_the_gpus_workers(host_gpus):
    gpus = host_gpus(8 * GB)
    import cupy

    seen = []

    def scorer(model, X, y):
        getattr(seen, "app" + "end")(os.getpid())  # which no look at the code foresees
        return 1.0

    search = GridSearchCV(Centroids(), {"power": [1, 2]}, cv=2, scoring=scorer, refit=False)
    search.fit(cupy.array(X), cupy.array(y))
    assert seen == [os.getpid()] * 4
    assert search.plan_.in_process and not search.plan_.gpu_slots
    (upload,) = gpus.events("upload")
    assert not gpus.is_alive(upload["pid"])


def test_a_killed_server_is_replaced(host_gpus):
    gpus = host_gpus(8 * GB)

    def kill_once(result):
        if len(uploads := gpus.events("upload")) == 1 and gpus.is_alive(uploads[0]["pid"]):
            os.kill(uploads[0]["pid"], signal.SIGKILL)
            assert eventually(lambda: not gpus.is_alive(uploads[0]["pid"]))

    grid = {"max_depth": [1, 2, 3, 4], "n_estimators": [3]}
    search = GridSearchCV(BOOSTER, grid, fits_per_gpu=1, on_result=kill_once, **SCORED).fit(X, y)
    assert_scores_equal(search)
    assert set(search.trials_["method"]) == {"cuda"}
    assert len(gpus.events("upload")) == 2
    assert "data server of GPU 0 died" in repr(search.plan_)


def test_a_suspended_server_holds_nothing_up(host_gpus):
    gpus = host_gpus(8 * GB)

    def suspend(result):
        os.kill(gpus.events("upload")[0]["pid"], signal.SIGSTOP)

    grid = {"max_depth": [1, 2, 3], "n_estimators": [3]}
    search = GridSearchCV(BOOSTER, grid, fits_per_gpu=1, on_result=suspend, **SCORED).fit(X, y)
    assert_scores_equal(search)
    assert set(search.trials_["method"]) == {"cuda"}


def test_a_worker_that_is_suspended_after_its_job_has_ended_holds_nothing_up(host_gpus):
    host_gpus(8 * GB)
    search = GridSearchCV(Dozing("cuda"), {}, cv=ONE_SPLIT, n_jobs=2, refit=False)
    assert search.fit(X, y).best_score_ == 1


def test_without_cuda_ipc_the_gpus_workers_fit_on_their_own(host_gpus):
    host_gpus(8 * GB, no_ipc=True)
    search = GridSearchCV(BOOSTER, GRID, fits_per_gpu=1, **SCORED).fit(X, y)
    assert_scores_equal(search)
    assert set(search.trials_["method"]) == {"rounds"}
    assert "cudaErrorNotSupported" in repr(search.plan_)


def test_no_device_memory_outlives_a_killed_caller(host_gpus, meeting):
    gpus = host_gpus(8 * GB)
    script = (
        "import sys, cupy, numpy, shmtune; from gpu_estimators import Hog\n"
        "hog, X = Hog(folder=sys.argv[1], party=9), cupy.array(numpy.eye(9, 3))\n"
        "shmtune.GridSearchCV(hog, {'seed': [1]}, fits_per_gpu=1).fit(X, numpy.arange(9))"
    )
    environment = os.environ | {"PYTHONPATH": f"{HOST_GPU}:{HOST_GPU.parent}"}
    with subprocess.Popen([sys.executable, "-c", script, meeting], env=environment) as caller:
        try:
            assert eventually(lambda: any(meeting.iterdir()), 120)
            assert len({start["pid"] for start in gpus.events("start")}) == 3
        finally:
            caller.kill()
    assert eventually(lambda: gpus.used(0) == 0)
    assert eventually(lambda: not any(gpus.is_alive(s["pid"]) for s in gpus.events("start")))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_without_a_gpu_there_is_one_warning_and_the_plan_says_the_same(host_gpus, n_jobs):
    host_gpus()
    search = GridSearchCV(BOOSTER, GRID, n_jobs=n_jobs, **SCORED)
    with recorded_warnings() as caught:
        search.fit(X, y)
    (warning,) = caught
    assert warning.category is UserWarning
    assert "GPU" in str(warning.message)
    assert str(warning.message) in repr(search.plan_)
    assert set(search.trials_["method"]) == {"rounds"}
    assert_scores_equal(search)


@pytest.mark.parametrize(
    "search",
    [
        RandomizedSearchCV(BOOSTER, GRID, n_iter=2, racing=True),
        HalvingGridSearchCV(BOOSTER, GRID, factor=2),
        HalvingRandomSearchCV(BOOSTER, GRID, n_candidates=3, min_resources=300),
        HyperbandSearchCV(BOOSTER, {"max_depth": [2]}, resource="n_estimators", max_resources=3),
        BayesSearchCV(BOOSTER, GRID, n_iter=2),
    ],
    ids=lambda search: type(search).__name__,
)
def test_every_other_search_warns_once_of_no_gpu(host_gpus, search):
    host_gpus()
    with pytest.warns(UserWarning, match="asks for a GPU") as caught:
        search.set_params(cv=2, n_jobs=1).fit(X, y)
    assert sum("GPU" in str(each.message) for each in caught) == 1
    assert search.plan_.no_gpu and "booster" not in search.trials_["method"]


@pytest.mark.filterwarnings("ignore:The search asks for a GPU")
@pytest.mark.parametrize("sizes", [(), (8 * GB,)], ids=["no GPU", "XGBoost sees none"])
def test_a_gpu_does_not_resume_scores_that_were_made_for_want_of_one(host_gpus, tmp_path, sizes):
    grid = {"device": ["cpu", "cuda"]}
    model = XGBClassifier(n_estimators=2)
    search = GridSearchCV(model, grid, cv=ONE_SPLIT, shortcuts=False, n_jobs=1, refit=False)
    search.set_params(checkpoint=tmp_path / "s.db")
    host_gpus(*sizes, no_xgboost="anywhere")
    with pytest.warns(UserWarning, match="asks for a GPU"):
        search.fit(X, y)
    assert search.fit(X, y).trials_["method"].tolist() == ["resumed", "resumed"]
    host_gpus(8 * GB)
    assert search.fit(X, y).trials_["method"].tolist() == ["resumed", "plain"]


def test_an_xgboost_that_cannot_use_the_gpu_is_not_said_to_have(host_gpus):
    gpus = host_gpus(8 * GB, no_xgboost="anywhere")
    search = GridSearchCV(BOOSTER, GRID, **SCORED)
    with pytest.warns(UserWarning, match=r"XGBoost would fit on the CPU: .*built.* CUDA"):
        search.fit(X, y)
    assert search.plan_.no_gpu and not search.plan_.gpu_slots and not gpus.events("upload")
    assert set(search.trials_["method"]) == {"rounds"}
    assert_scores_equal(search)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_no_score_is_kept_if_xgboost_loses_the_gpu_where_it_fits(host_gpus, tmp_path, n_jobs):
    host_gpus(8 * GB, no_xgboost="where it fits")
    results, model = [], Pipeline([("model", BOOSTER)])
    search = GridSearchCV(model, {}, cv=ONE_SPLIT, n_jobs=n_jobs, on_result=results.append)
    with pytest.raises(RuntimeError, match="was to fit on a GPU, but would use the CPU"):
        search.set_params(checkpoint=tmp_path / "s.db").fit(X, y)
    assert not results


def test_without_nvml_a_gpu_gets_one_worker(host_gpus):
    gpus = host_gpus(8 * GB)
    sys.modules["pynvml"] = None  # the fixture puts back what was there
    search = GridSearchCV(Hog(), {"seed": [1, 2, 3]}, cv=2, n_jobs=4, refit=False).fit(X, y)
    assert search.plan_.gpu_slots == (1,) and not search.plan_.no_gpu
    assert len(gpus.events("start")) == 1
    assert "gpu 0" not in search.memory_


@pytest.mark.parametrize(
    ("sizes", "params", "slots"),
    [
        ((8 * GB, 8 * GB), {"device": "cuda", "gpu_device_id": 1}, (0, 4)),
        ((8 * GB, 8 * GB), {"device": "cuda", "num_gpu": 2}, (1,)),
        ((), {"device": "gpu"}, (1,)),  # OpenCL may have one
    ],
)
def test_lightgbm_gets_the_gpu_that_it_names_or_else_one_worker(host_gpus, sizes, params, slots):
    host_gpus(*sizes)
    plan = GridSearchCV(LGBMClassifier(**params), {"num_leaves": [2, 3]}, n_jobs=4).plan(X, y)
    assert (plan.gpu_slots, plan.n_workers) == (slots, sum(slots))


def test_a_fit_that_cannot_be_moved_sees_every_gpu_and_keeps_its_parameters(host_gpus):
    host_gpus(8 * GB, 8 * GB)

    def is_as_given(model, X, y):
        return float("CUDA_VISIBLE_DEVICES" not in os.environ and model[1].device == "cuda:1")

    model = Pipeline([("a", Passing("cuda:0")), ("b", Passing("cuda:1"))])
    search = GridSearchCV(model, {}, cv=ONE_SPLIT, scoring=is_as_given, n_jobs=2, refit=False)
    assert search.fit(X, y).best_score_ == 1


def test_a_later_candidate_that_asks_for_a_gpu_gets_a_worker_there(host_gpus):
    gpus = host_gpus(8 * GB)

    space, options = {"device": ["cuda", "cpu"]}, {"n_jobs": 2, "refit": False, "random_state": 0}
    search = BayesSearchCV(Hog(), space, n_iter=2, cv=ONE_SPLIT, **options).fit(X, y)
    assert search.cv_results_["param_device"].tolist() == ["cpu", "cuda"]
    assert search.plan_.gpu_slots == (1,)
    assert len(gpus.events("start")) == 1


def test_a_gpu_that_is_not_there_is_refused_by_name(host_gpus):
    host_gpus(8 * GB)
    with pytest.raises(ValueError, match=r"names GPU 3, but this process sees 1"):
        GridSearchCV(Hog("cuda:3"), {"seed": [1]}).fit(X, y)


def test_a_cpu_search_looks_for_no_gpu(host_gpus):
    host_gpus(8 * GB)
    GridSearchCV(HostCentroids(), {"power": [1, 2]}, n_jobs=1).fit(X, y)
    assert not {"cupy", "pynvml"} & sys.modules.keys()


def test_kept_predictions_come_to_the_host(host_gpus):
    host_gpus(8 * GB)
    import cupy

    search = GridSearchCV(Centroids(), {"power": [2]}, cv=3, fits_per_gpu=1, keep_predictions=True)
    found = search.fit(cupy.array(X), cupy.array(y)).cv_predictions()
    expected = model_selection.cross_val_predict(
        HostCentroids(power=2), X, y, cv=3, method="predict_proba"
    )
    assert_array_equal(found, expected, strict=True)
    assert search.ensemble(cupy.array(X), cupy.array(y)).weights == [1]
