"""Each library's own ways to ask for a GPU."""

import numpy as np
import pytest
from catboost import CatBoostRegressor as Cat
from gpu_estimators import Hog
from lightgbm import LGBMRegressor as Light
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from xgboost import XGBRegressor as XGB

from shmtune.backends.cuda.requests import RequestFinder, for_one_gpu
from shmtune.backends.select import _may_ask_for_gpu
from shmtune.estimators import GpuRequest
from shmtune.folds.fitting import build

ANY, FIXED = GpuRequest(), GpuRequest(is_movable=False)


@pytest.mark.parametrize(
    ("kind", "params", "expected"),
    [
        (Hog, {"device": "cpu"}, None),
        (Hog, {"device": "cuda:2"}, GpuRequest(2, {"device": "cuda:0"})),
        (XGB, {}, None),
        (XGB, {"device": "cuda"}, GpuRequest(falls_back=True)),
        (XGB, {"device": "gpu:1"}, GpuRequest(1, {"device": "gpu:0"}, falls_back=True)),
        (XGB, {"tree_method": "hist", "gpu_id": -1}, None),
        (XGB, {"tree_method": "gpu_hist"}, GpuRequest(falls_back=True)),
        (XGB, {"gpu_id": 0}, GpuRequest(0, {"gpu_id": 0}, falls_back=True)),
        (XGB, {"tree_method": "gpu_hist", "gpu_id": 1}, GpuRequest(1, {"gpu_id": 0}, True, True)),
        (Cat, {"task_type": "CPU", "devices": "1"}, None),
        (Cat, {"task_type": "GPU"}, ANY),
        (Cat, {"task_type": "GPU", "devices": "1"}, GpuRequest(1, {"devices": "0"})),
        (Cat, {"task_type": "GPU", "devices": (3,)}, GpuRequest(3, {"devices": "0"})),
        (Cat, {"task_type": "GPU", "devices": "0:1"}, FIXED),
        (Cat, {"task_type": "GPU", "devices": "0-3"}, FIXED),
        (Light, {"gpu_device_id": 1}, None),
        (Light, {"device": "cuda", "device_type": "cpu"}, None),
        (Light, {"device": "CUDA", "gpu_device_id": -1, "num_gpu": 1}, ANY),
        (Light, {"device_type": "cuda", "gpu_device_id": 1}, GpuRequest(1, {"gpu_device_id": 0})),
        (Light, {"device": "cuda", "num_gpu": 2}, FIXED),
        (Light, {"device": "cuda", "gpu_device_id_list": "1,2"}, FIXED),
        (Light, {"device": "gpu"}, ANY),
        (Light, {"device": "gpu", "gpu_platform_id": 1, "gpu_device_id": 0}, FIXED),
    ],
)
def test_a_request_is_read_from_the_estimator_a_parameter_or_a_step(kind, params, expected):
    given, plain = Pipeline([("model", kind(**params))]), Pipeline([("model", kind())])
    nested = {f"model__{name}": value for name, value in params.items()}
    ways = [(given, {}), (plain, nested), (Pipeline([("model", SVC())]), {"model": kind(**params)})]
    for base, candidate in ways:
        requests = RequestFinder(base).of(candidate)
        assert requests == ({"model__": expected} if expected else {})
        assert not expected or _may_ask_for_gpu([base, {k: [v] for k, v in candidate.items()}])
        in_worker = RequestFinder(build(base, candidate | for_one_gpu(requests))).of({})
        assert all(request.ordinal in (None, 0) for request in in_worker.values())


def test_a_candidate_can_take_a_request_back():
    finder = RequestFinder(Pipeline([("model", XGB(device="cuda"))]))
    assert finder.of({"model__device": "cpu"}) == finder.of({"model": SVC(kernel="cuda")}) == {}
    assert finder.of({"model__device": "gpu", "model": Hog("cpu")}) == {"model__": ANY}
    assert finder.of({}).keys() == {"model__"}


def test_looking_for_requests_draws_no_seed():
    generator = np.random.default_rng(0)
    assert RequestFinder(XGB(device="cuda", random_state=generator)).of({})
    assert generator.random() == np.random.default_rng(0).random()
