import sys

import pytest
from gpus import GB, host_cards_fixture  # noqa: F401

from shmtune.workers.cards import Gauge, NoCards, find_cards, visible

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
def test_visible_cards_are_those_that_cuda_would_show(listed, expected):
    assert visible(UUIDS, listed) == expected


def test_cards_are_found_in_the_users_order_without_cupy(host_cards, monkeypatch):
    host_cards(8 * GB, 16 * GB, 24 * GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    found = [(card.ordinal, card.selector, card.free) for card in find_cards()]
    assert found == [(0, "2", 24 * GB), (1, "0", 8 * GB)]
    assert "cupy" not in sys.modules


def test_each_lack_of_cards_names_its_cause(host_cards, monkeypatch):
    host_cards()
    with pytest.raises(NoCards, match="driver cannot be asked: Driver Not Loaded"):
        find_cards()
    host_cards(GB)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(NoCards, match="CUDA_VISIBLE_DEVICES='' names none"):
        find_cards()
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(NoCards, match=r"shmtune\[gpu\]"):
        find_cards()


def test_a_gauge_follows_the_free_memory(host_cards):
    host_cards(GB)
    import cupy

    gauge, held = Gauge(find_cards()[0]), cupy.cuda.Memory(1000)
    assert gauge.free() == GB - 1000
    del held
    assert gauge.free() == GB
    gauge.close()
