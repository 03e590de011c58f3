import sys

import pytest
from gpus import GB, host_gpus_fixture  # noqa: F401

from shmtune.backends.cuda.devices import Gauge, NoGpu, find_gpus, visible

UUIDS = ["GPU-aa11", "GPU-ab22", "GPU-cc33"]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        (None, [("0", "GPU-aa11"), ("1", "GPU-ab22"), ("2", "GPU-cc33")]),
        ("2, 0", [("2", "GPU-cc33"), ("0", "GPU-aa11")]),
        ("GPU-c,1", [("GPU-c", "GPU-cc33"), ("1", "GPU-ab22")]),
        ("0,-1,1", [("0", "GPU-aa11")]),
        ("1,7,0", [("1", "GPU-ab22")]),
        ("MIG-77", [("MIG-77", "MIG-77")]),
        ("GPU-a", []),
        ("0,0", []),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_visible_gpus_are_those_that_cuda_would_show(listed, expected):
    assert visible(UUIDS, listed) == expected


def test_gpus_are_found_in_the_users_order_without_cupy(host_gpus, monkeypatch):
    host_gpus(8 * GB, 16 * GB, 24 * GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    found = [(gpu.ordinal, gpu.selector, gpu.free) for gpu in find_gpus()]
    assert found == [(0, "2", 24 * GB), (1, "0", 8 * GB)]
    assert "cupy" not in sys.modules


def test_each_lack_of_gpus_names_its_cause(host_gpus, monkeypatch):
    host_gpus()
    with pytest.raises(NoGpu, match="driver cannot be asked: Driver Not Loaded"):
        find_gpus()
    host_gpus(GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NoGpu, match="CUDA_VISIBLE_DEVICES='' names none"):
        find_gpus()
    sys.modules["pynvml"] = None  # the fixture puts back what was there
    with pytest.raises(NoGpu, match=r"shmtune\[gpu\]"):
        find_gpus()


def test_a_gauge_follows_the_free_memory(host_gpus):
    host_gpus(GB)
    import cupy

    gauge, held = Gauge(find_gpus()[0]), cupy.cuda.Memory(1000)
    assert gauge.free() == GB - 1000
    del held
    assert gauge.free() == GB
    gauge.close()
