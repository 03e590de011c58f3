from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shmtune.backends.cuda.devices import AS_NAMED, Gpu
from shmtune.backends.cuda.sizing import CONTEXT_BYTES, GpuDemand, allot, workers_within

GB = 10**9
DEMAND = GpuDemand(None, n_parallel=99, cores=32, fit_bytes=2 * GB, data_bytes=GB, n_splits=3)


def gpus(*free, **facts):
    return [Gpu(i, str(i), f"GPU-{i}", "A", 80 * GB, n * GB, **facts) for i, n in enumerate(free)]


def workers(described, **changes):
    allotments, _ = allot(described, replace(DEMAND, **changes))
    return {allotment.gpu.ordinal: allotment.n_workers for allotment in allotments}


@pytest.mark.parametrize(
    ("free", "changes", "expected"),
    [
        ((16, 16), {"n_parallel": 4}, {0: 2, 1: 2}),
        ((80, 8), {}, {0: 4, 1: 2}),
        ((8, 80), {"n_parallel": 3}, {0: 1, 1: 2}),
        ((0, 16), {}, {1: 4}),
        ((0, 1), {}, {1: 1}),
        ((16, 16), {"cores": 2}, {0: 1, 1: 1}),
        ((16, 16), {"cores": 2, "fits_per_gpu": 6}, {0: 6, 1: 6}),
        ((16, 0), {"fits_per_gpu": 2}, {0: 2}),
    ],
)
def test_workers_spread_as_evenly_as_memory_jobs_and_cores_allow(free, changes, expected):
    assert workers(gpus(*free), **changes) == expected


def test_the_reasons_name_a_full_gpu():
    _, reasons = allot(gpus(0, 16), DEMAND)
    assert "GPU 0 (A, 0 B free of 80.0 GB) is left out: it has no room" in "".join(reasons)


@pytest.mark.parametrize("described", [gpus(3), gpus(80, exclusive=True)])
def test_a_gpu_that_cannot_hold_a_server_gets_a_worker_without_one(described):
    (allotment,), _ = allot(described, DEMAND)
    assert (allotment.n_workers, allotment.fold_bytes) == (1, None)


@given(st.lists(st.integers(5, 80), min_size=1, max_size=8), st.integers(1, 40))
def test_what_is_allotted_fits_on_its_gpu(free, cores):
    allotments, _ = allot(gpus(*free), replace(DEMAND, cores=cores))
    assert 1 <= sum(allotment.n_workers for allotment in allotments) <= cores
    for gpu, n_workers, fold_bytes in allotments:
        assert GB <= fold_bytes <= 3 * GB
        assert CONTEXT_BYTES + GB + fold_bytes + n_workers * DEMAND.fit_bytes <= gpu.free


def test_a_measured_need_settles_the_workers():
    assert [workers_within(10 * GB, need) for need in (0, 4 * GB, 20 * GB)] == [4, 2, 1]


def test_a_gpu_whose_memory_cannot_be_watched_gets_one_worker_unless_more_are_asked_for():
    unwatched = [replace(gpu, uuid="") for gpu in gpus(80, 80)]
    assert workers(unwatched) == {0: 1, 1: 1}
    assert workers(unwatched, fits_per_gpu=3) == {0: 3, 1: 3}
    assert workers([AS_NAMED]) == {0: 1}
    assert workers([AS_NAMED], fits_per_gpu=3) == {0: 3}
