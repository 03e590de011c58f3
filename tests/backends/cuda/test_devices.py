import sys
from contextlib import closing

import pytest
from gpus import GB, host_gpus_fixture  # noqa: F401

from shmtune.backends.cuda.devices import Gauge, NoGpu, Survey, find_gpus


def test_gpus_are_found_in_the_users_order_without_cupy(host_gpus, monkeypatch):
    host_gpus(8 * GB, 16 * GB, 24 * GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0,7,1")
    found = [(gpu.ordinal, gpu.selector, gpu.free) for gpu in find_gpus()]
    assert found == [(0, "2", 24 * GB), (1, "0", 8 * GB)]
    assert "cupy" not in sys.modules


@pytest.mark.parametrize(
    ("facts", "has_nvml", "known_as"),
    [
        ({}, True, "GPU-"),
        ({"mig": True}, True, "MIG-"),
        ({"unified": True}, True, ""),
        ({}, False, ""),
    ],
)
def test_cuda_answers_where_nvml_does_not(host_gpus, facts, has_nvml, known_as):
    host_gpus(GB, mode=3, **facts)
    import cupy

    if not has_nvml:
        sys.modules["pynvml"] = None  # the fixture puts back what was there
    _held = cupy.cuda.Memory(1000)
    (gpu,) = find_gpus()
    assert (gpu.uuid[:4], gpu.total, gpu.free, gpu.exclusive) == (known_as, GB, GB - 1000, True)


def test_each_lack_of_gpus_names_its_cause(host_gpus, monkeypatch):
    host_gpus()
    with pytest.raises(NoGpu, match=r"^cuInit gives CUDA_ERROR_NO_DEVICE$"):
        find_gpus()
    host_gpus(GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NoGpu, match="with CUDA_VISIBLE_DEVICES=''"):
        find_gpus()


def test_the_real_driver_and_xgboost_find_no_gpu_if_all_are_hidden(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NoGpu, match=r"libcuda|cuInit"):
        find_gpus()
    assert "XGBoost would fit on the CPU" in Survey().xgboost_fallback


def test_a_gauge_follows_the_free_memory(host_gpus):
    host_gpus(GB)
    import cupy

    with closing(Gauge(find_gpus()[0].uuid)) as gauge:
        held = cupy.cuda.Memory(1000)
        assert gauge.free() == GB - 1000
        del held
        assert gauge.free() == GB
