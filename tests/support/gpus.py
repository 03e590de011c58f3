"""Fixtures for GPUs: the machine's own, or GPUs described by a test and made of host memory."""

import ctypes
import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from shmtune.backends.cuda.devices import NoGpu, Survey, find_gpus
from shmtune.workers import machine
from shmtune.workers.process import PROCESSES

HOST_GPU = Path(__file__).with_name("site-packages")  # so they pass for installed libraries
GB = 10**9
_REPLACED = ("cupy", "pynvml", "host_gpus", "host_cuda")


@pytest.fixture(name="host_gpus")
def host_gpus_fixture(tmp_path, monkeypatch):
    """A function that installs GPUs of the given sizes, and returns the module that logs them."""
    before = {name: sys.modules.pop(name) for name in _REPLACED if name in sys.modules}
    monkeypatch.syspath_prepend(HOST_GPU)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus = import_module("host_gpus")
    monkeypatch.setenv(gpus.VARIABLE, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(HOST_GPU), prepend=os.pathsep)  # for `sitecustomize`
    monkeypatch.setattr(machine, "DRIVER_FILES", [tmp_path / "gpus.json"])
    for name, function in import_module("host_cuda").XGBOOST.items():
        monkeypatch.setattr(ctypes.CDLL, name, function, raising=False)
    PROCESSES._modules.clear()  # or it takes the stand-ins for reloaded modules

    def install(*sizes, **facts):
        described = [{"total": size, **facts} for size in sizes]
        (tmp_path / "gpus.json").write_text(json.dumps(described))
        return gpus

    yield install
    assert not gpus.events("freed while open")
    for process in [each for each in PROCESSES.idle if each.is_blind]:
        PROCESSES.idle.remove(process)
        process.close()
    for name in _REPLACED:
        sys.modules.pop(name, None)
    sys.modules.update(before)


@pytest.fixture(name="real_gpus", scope="module")
def real_gpus_fixture():
    """Skips where there are none, unless SHMTUNE_TEST_GPU says that there must be."""
    give_up = pytest.fail if os.environ.get("SHMTUNE_TEST_GPU") else pytest.skip
    try:
        gpus = find_gpus()
    except NoGpu as why:
        give_up(f"no GPU: {why}")
    if find_spec("cupy") is None:
        give_up("CuPy is not installed")
    if fallback := Survey().xgboost_fallback:
        give_up(fallback)
    return gpus
