import pickle

import numpy as np
from gpus import GB, host_gpus_fixture  # noqa: F401
from numpy.testing import assert_array_equal

from shmtune import Pool, share
from shmtune.memory import SharedObject, device
from shmtune.workers.process import PROCESSES


def test_share_keeps_a_cupy_array_on_its_gpu_and_copies_it_once(host_gpus):
    gpus = host_gpus(GB)
    import cupy

    original = cupy.array(np.arange(12.0).reshape(4, 3))
    shared = share({"X": original, "again": original, "y": np.arange(4)})
    assert type(shared["X"]) is cupy.ndarray
    assert shared["again"] is shared["X"]
    assert_array_equal(shared["X"].get(), original.get())
    assert device.ticket_of(original) is None
    assert share(shared["X"]).data.ptr == shared["X"].data.ptr
    del original, shared
    assert gpus.used(0) == 0


def test_a_view_of_a_shared_array_travels_as_a_ticket(host_gpus):
    host_gpus(GB)
    import cupy

    shared = share(cupy.array(np.arange(90_000.0).reshape(300, 300)))
    assert len(pickle.dumps(device.ticket_of(shared))) < 1000
    with SharedObject(shared[200:, ::2]) as shared_object:
        assert shared_object.nbytes < 10_000
        shared_object.ticket.open()[0, 1] = -1
    assert shared.get()[200, 2] == -1


def test_a_pools_workers_write_into_a_shared_cupy_array(host_gpus):
    host_gpus(GB)
    import cupy

    shared = share(cupy.array(np.zeros(4)))
    try:
        with Pool(2, progress=False) as pool:
            pool.map(lambda index: shared.__setitem__(index, index + 1), range(4))
    finally:
        PROCESSES.close()  # these workers have imported the stand-in
    assert shared.get().tolist() == [1, 2, 3, 4]
