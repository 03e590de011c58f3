"""A search that could ask for a GPU gets the CUDA backend, and no other search imports it."""

import subprocess
import sys
from collections import deque

import numpy as np
import pytest
from gpu_estimators import Hog
from scipy.stats import randint, uniform
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC

from shmtune import GridSearchCV
from shmtune.backends.cuda.backend import CudaBackend
from shmtune.backends.select import place
from shmtune.records import Listener

PIPELINE = Pipeline([("model", Hog("cpu"))])


class TorchDevice:
    def __str__(self):
        return "cuda:1"


class Drawn:
    def rvs(self, random_state=None):
        return Hog("cuda")


def may_use_gpu(estimator, space, kind=GridSearchCV):
    with place(kind(estimator, {}), space, (np.eye(2), None, {}), Listener()) as placement:
        return isinstance(placement.backend, CudaBackend)


@pytest.mark.parametrize(
    ("estimator", "space"),
    [
        (Hog("gpu"), {}),
        (Hog(TorchDevice()), {}),
        (Pipeline([("model", Hog("cuda:0"))]), {}),
        (PIPELINE, [{"model__seed": [1]}, {"model__device": ("cpu", "cuda")}]),
        (PIPELINE, [({"model__device_type": [None, "gpu"]}, 5)]),
        (PIPELINE, {"model__device": np.array(["cpu"] * 999 + ["cuda"] + ["cpu"] * 999)}),
        (PIPELINE, {"model__device": deque([TorchDevice()])}),
        (PIPELINE, {"model": np.array([Ridge(), Hog("cuda")])}),
        (PIPELINE, {"model": [Pipeline([("inner", Hog("cuda"))])]}),
        (PIPELINE, {"model": Drawn()}),
    ],
)
def test_each_way_to_ask_for_a_gpu_is_seen(estimator, space):
    assert may_use_gpu(estimator, space)


@pytest.mark.parametrize(
    "space",
    [
        None,
        {"model__device": ["cpu", None], "model__seed": range(10**12)},
        {"model": [SVC(kernel="cuda"), Hog], "model__folder": ["cuda"]},
        {"model__seed": randint(0, 9), "model__nbytes": uniform(), "model__party": np.arange(9)},
    ],
)
def test_other_searches_stay_on_the_cpu(space):
    assert not may_use_gpu(PIPELINE, space)


def test_optunas_choices_are_seen():
    distributions = pytest.importorskip("optuna.distributions")
    choices, numbers = distributions.CategoricalDistribution, distributions.IntDistribution
    assert may_use_gpu(PIPELINE, {"model__device": choices(["cpu", "cuda"])})
    assert not may_use_gpu(PIPELINE, {"model__device": choices(["cpu"]), "a": numbers(1, 2)})


def test_a_subclass_may_propose_anything():
    class Own(GridSearchCV):
        def _run_search(self, evaluate_candidates):
            evaluate_candidates([{"model__device": "cuda"}])

    assert may_use_gpu(PIPELINE, {}, Own)


def test_a_cpu_search_and_the_command_line_import_no_gpu_code():
    script = (
        "import sys, numpy, shmtune, shmtune.cli.bench.command, sklearn.svm\n"
        "X = shmtune.share(numpy.eye(10))\n"
        "shmtune.GridSearchCV(sklearn.svm.SVC(), {'C': [1]}, n_jobs=1).fit(X, [0, 1] * 5)\n"
        "gpu_code = 'shmtune.backends.cuda', 'shmtune.memory.device'\n"
        "assert not [name for name in sys.modules if name.startswith(gpu_code)]"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
