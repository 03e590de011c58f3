import os
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shmtune.memory import SharedObject, empty, share
from shmtune.records import Activity


def test_a_ticket_is_small_hashable_and_plainly_picklable():
    with SharedObject([np.arange(n) for n in range(500)]) as shared_object:
        pickled = pickle.dumps(shared_object.ticket)
        assert len(pickled) < 400
        assert {pickle.loads(pickled)} == {shared_object.ticket}


def test_buffers_are_aligned_and_one_array_stays_one():
    arrays = [np.ones(n, np.uint8) for n in (1, 63, 65)]
    with SharedObject([*arrays, arrays[0]]) as shared_object:
        opened = shared_object.ticket.open()
    assert [array.ctypes.data % 64 for array in opened] == [0] * 4
    assert opened[0] is opened[3]


def test_100_000_candidates_come_back_with_their_types():
    candidates = [{"depth": np.int64(n), "rate": np.float64(n / 7), "n": n} for n in range(100_000)]
    with SharedObject(candidates) as shared_object:
        opened = shared_object.ticket.open()
    assert opened == candidates
    assert [type(value) for value in opened[-1].values()] == [np.int64, np.float64, int]


@pytest.mark.parametrize("prepare", [np.copy, share])
def test_a_private_view_is_writable_and_its_writes_harm_nobody(prepare, elsewhere):
    def scribble(ticket):
        view = ticket.open()
        view[:] = -1
        return view.sum(), ticket.open().sum()

    original = prepare(np.ones(5000))
    original.flags.writeable = False
    with SharedObject(original) as shared_object:
        assert elsewhere(scribble, shared_object.ticket) == (-5000, 5000)
        assert shared_object.ticket.open().sum() == original.sum() == 5000


def test_workers_fill_one_object_side_by_side(elsewhere):
    def fill(ticket, column):
        ticket.open(private=False)["bins"][:, column] = column + 1

    bins = empty((100, 2), np.uint8)
    with SharedObject({"bins": bins}) as shared_object:
        elsewhere(fill, shared_object.ticket, 0)
        fill(shared_object.ticket, 1)
    assert_array_equal(bins, [[1, 2]] * 100)


def test_shared_buffers_travel_by_reference_and_count_once():
    X = share(np.zeros((1000, 100)))
    with SharedObject([X, X.T, X[::-2, :-1]]) as shared_object:
        assert X.nbytes < shared_object.nbytes < X.nbytes + 2000
        X[-1, 0] = 7
        whole, transposed, strided = shared_object.ticket.open()
    assert whole[-1, 0] == transposed[0, -1] == strided[0, 0] == 7


def test_a_shared_object_keeps_lent_segments_alive_and_no_longer(held, elsewhere):
    shared_object = SharedObject(share(np.arange(1000)))
    assert elsewhere(lambda ticket: ticket.open().sum(), shared_object.ticket) == 499_500
    shared_object.close()
    assert not held()


def test_closing_a_shared_object_leaves_the_lender_lendable():
    X = share(np.arange(10))
    SharedObject(X).close()
    with SharedObject(X) as shared_object:
        assert_array_equal(shared_object.ticket.open(), X)


def test_a_private_view_never_travels_by_reference():
    with SharedObject(share(np.zeros(5000))) as first:
        scaled = first.ticket.open()
        scaled += 1
        with SharedObject(scaled) as second:
            assert second.ticket.open().sum() == 5000


def test_an_opened_object_outlives_the_shared_object_but_the_ticket_does_not(held):
    with SharedObject(np.arange(10)) as shared_object:
        opened = shared_object.ticket.open(), shared_object.ticket.open(private=False)
    shared_object.close()
    assert_array_equal(opened, [range(10)] * 2)
    private = opened[0]
    del opened
    with pytest.raises(OSError, match="gone"):
        shared_object.ticket.open()
    assert_array_equal(private, range(10))
    del private
    assert not held()


def test_a_shared_object_does_not_hold_the_original():
    original = np.ones(10)
    before = sys.getrefcount(original)
    with SharedObject(original):
        assert sys.getrefcount(original) == before


def test_adopting_does_not_unpickle():
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    with (
        SharedObject(Unloadable()) as shared_object,
        SharedObject.adopt(shared_object.ticket) as adopted,
        pytest.raises(ValueError, match="not a number"),
    ):
        adopted.ticket.open()


def test_a_pickling_error_leaves_nothing_behind(held):
    with pytest.raises(TypeError, match="lock") as _traceback_still_held:
        SharedObject([np.ones(1000), threading.Lock()])
    assert not held()


def test_a_progress_callback_that_cancels_leaves_nothing_behind(held):
    def cancel(activity, done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as _traceback_still_held:
        SharedObject(np.zeros(2_000_000), cancel)
    assert not held()


@pytest.mark.parametrize("source", ["strided", "one long row", "memmap"])
def test_a_big_array_is_copied_in_blocks_with_progress(source, tmp_path):
    if source == "memmap":
        X = np.memmap(tmp_path / "X", np.float64, "w+", shape=(5000, 1000))
        X[::50] = 3
    elif source == "strided":
        X = np.arange(5e6).reshape(5000, 1000)[:, :-1]
    else:
        X = np.arange(1e7).reshape(1, -1)[:, ::2]
    beats = []
    tracemalloc.start()
    with SharedObject(X, lambda *beat: beats.append(beat)) as shared_object:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.array_equal(shared_object.ticket.open(), X)
    assert peak < X.nbytes / 4
    activities, done, totals = zip(*beats, strict=True)
    assert set(activities) == {Activity.BYTES} and set(totals) == {shared_object.nbytes}
    assert len(done) > 5 and sorted(done) == list(done) and done[-1] == shared_object.nbytes


def test_a_class_defined_in_main_reaches_a_worker(script):
    code = """
        import numpy as np
        from shmtune.memory import SharedObject
        from shmtune.workers.process import WorkerProcess

        class Model:
            def total(self):
                return self.weights.sum() * FACTOR

        FACTOR, model = 2, Model()
        model.weights = np.ones(4)
        process, shared_object = WorkerProcess("os"), SharedObject(model)
        process.submit(lambda link, t: link.send(t.open().total()), shared_object.ticket)
        process.future.result()
        print(*process.receive())
        process.close()
    """
    assert script(code) == "8.0"


def test_threads_share_and_open_at_once_and_leak_no_descriptor():
    def churn(seed):
        for n in range(100):
            with SharedObject(share(np.full(50, seed + n))) as shared_object:
                assert set(shared_object.ticket.open(private=n % 2 == 0)) == {seed + n}

    before = len(os.listdir("/proc/self/fd"))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(0, 4000, 1000)))
    assert len(os.listdir("/proc/self/fd")) <= before
