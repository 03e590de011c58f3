"""Fixtures for GPUs: the machine's own, or GPUs described by a test and made of host memory."""

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from shmtune.backends.cuda.devices import NoGpu, find_gpus
from shmtune.workers.process import PROCESSES

HOST_GPU = Path(__file__).with_name("site-packages")  # so they pass for installed libraries
GB = 10**9
_REPLACED = ("cupy", "pynvml", "host_gpus")


@pytest.fixture(name="host_gpus")
def host_gpus_fixture(tmp_path, monkeypatch):
    """A function that installs GPUs of the given sizes, and returns the module that logs them."""
    before = {name: sys.modules.pop(name) for name in _REPLACED if name in sys.modules}
    monkeypatch.syspath_prepend(HOST_GPU)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus = import_module("host_gpus")
    monkeypatch.setenv(gpus.VARIABLE, str(tmp_path))
    PROCESSES._modules.clear()  # or it takes the stand-ins for reloaded modules

    def install(*sizes, **facts):
        described = [{"total": size, **facts} for size in sizes]
        (tmp_path / "gpus.json").write_text(json.dumps(described))
        return gpus

    yield install
    assert not gpus.events("freed while open")
    for name in _REPLACED:
        sys.modules.pop(name, None)
    sys.modules.update(before)


@pytest.fixture(name="real_gpus")
def real_gpus_fixture():
    """Skips where there are none, unless SHMTUNE_TEST_GPU says that there must be."""
    give_up = pytest.fail if os.environ.get("SHMTUNE_TEST_GPU") else pytest.skip
    try:
        gpus = find_gpus()
    except NoGpu as why:
        give_up(f"no GPU: {why}")
    if find_spec("cupy") is None:
        give_up("CuPy is not installed")
    return gpus
