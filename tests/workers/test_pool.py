"""What `Pool.map` returns, raises and shares."""

import ctypes
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import numpy as np
import psutil
import pytest
from leaks import eventually, is_gone, segments, workers
from numpy.testing import assert_array_equal
from recording_warnings import recorded_warnings

from shmtune import share
from shmtune.memory import usage
from shmtune.workers.machine import Machine
from shmtune.workers.pool import Pool
from shmtune.workers.pool.inputs import MapInput
from shmtune.workers.pool.mapper import Mapper, count_workers
from shmtune.workers.pool.progress import status
from shmtune.workers.process import PROCESSES

MB = 1 << 20


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    before = segments()
    yield
    assert len(PROCESSES.lent) == 0
    assert eventually(lambda: segments() <= before)


@pytest.fixture
def pool():
    with Pool(2) as pool:
        yield pool


def shared_bytes(before):
    """The size of the segments that this process holds open, and did not `before`."""
    sizes = {}
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            found = os.stat(f"/proc/self/fd/{name}")
            sizes[found.st_ino] = found.st_size
    return sum(sizes[inode] for inode in segments() - before)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("count", [0, 1, 3, 5000])
def test_results_come_in_the_order_of_the_items(n_jobs, count):
    with Pool(n_jobs) as pool:
        assert pool.map(lambda i: -i, iter(range(count))) == [-i for i in range(count)]


@pytest.mark.parametrize(
    "items",
    [
        np.arange(600_000).reshape(3, -1).T[::-50],
        np.arange(5.0),
        np.empty((0, 3)),
        np.array([(1, "a"), (2, "b")], "i4,U1"),
        np.array([str(i) * 500 for i in range(1000, 2000)], object),
    ],
)
def test_an_array_of_items_gives_its_rows(pool, items):
    def describe(row):
        return type(row), np.asarray(row).tolist()

    assert pool.map(describe, items) == list(map(describe, items))


def test_a_slow_item_hands_back_the_rest_of_its_job(pool):
    def work(i):
        time.sleep(0.25 * (i == 20))
        return i

    assert pool.map(work, range(400)) == list(range(400))


def test_the_first_items_run_at_the_same_time(pool):
    arrived = share(np.zeros(2, bool))

    def meet(i):
        arrived[i] = True
        while not arrived.all():
            time.sleep(0.001)
        return os.getpid()

    assert len({os.getpid(), *pool.map(meet, range(2))}) == 3


@pytest.mark.parametrize("way", ["closure", "partial", "item", "view", "row"])
def test_writes_to_a_shared_array_are_seen_by_everyone(pool, way):
    table = share({"cells": np.zeros((4, 3))})["cells"]
    table[:, 0] = range(4)
    function, items = {
        "closure": (lambda i: table[i].fill(i), range(4)),
        "partial": (partial(lambda t, i: t[i].fill(i), table), range(4)),
        "item": (lambda item: item[0][item[1]].fill(item[1]), [(table, i) for i in range(4)]),
        "view": (lambda item: item[1].fill(item[0]), enumerate(table)),
        "row": (lambda row: row.fill(row[0]), table),
    }[way]
    pool.map(function, items)
    assert table[:, 2].tolist() == [0, 1, 2, 3]
    table += 1
    assert pool.map(lambda _: table.sum(), range(2)) == [30, 30]


@pytest.mark.parametrize("size", [10, MB])
def test_writes_to_other_arrays_reach_no_other_process_and_no_later_map(pool, size):
    array = np.zeros(size)

    def scribble(view):
        view += 1
        array[0] += 1
        return view[-1]

    for _ in range(2):
        assert pool.map(scribble, [array[1:], array[2:]]) == [1, 1]
    assert not array.any()


@pytest.mark.parametrize(
    "items_of",
    [
        lambda big: [big] * 50,
        lambda big: [{"data": big.T, "i": i} for i in range(50)],
        lambda big: [big[i:] for i in range(50)],
        lambda big: [big[::-1, : 500 + i] for i in range(50)],
    ],
)
def test_a_private_array_is_copied_once_however_the_items_view_it(pool, items_of):
    big = np.random.default_rng(0).random((1000, 1000))
    items, before = items_of(big), segments()

    def corners(item):
        view = item["data"] if isinstance(item, dict) else item
        return view.shape, view[0, 0], view[-1, -1], view[1, 2], big[3, 4]

    with closing(MapInput(corners, items, None)):
        assert shared_bytes(before) < 1.1 * big.nbytes
    assert pool.map(corners, items) == [corners(item) for item in items]


def test_a_large_python_object_in_every_item_is_pickled_once():
    text, before = "x" * (2 * MB), segments()
    with closing(MapInput(len, [(text, i) for i in range(300)], None)):
        assert shared_bytes(before) < 3 * MB


def test_a_worker_unpickles_only_its_share_of_many_items(pool):
    items = [str(i) * 500 for i in range(1000, 3000)]
    with closing(MapInput(len, items, None)) as shared:
        assert shared.group_size < 10
    assert pool.map(lambda text: text[:4], items) == [text[:4] for text in items]


@pytest.mark.parametrize("shared", [True, False])
def test_workers_read_an_array_without_a_private_copy(pool, shared):
    big = np.ones(8 * MB)
    big = share(big) if shared else big
    before = pool.map(lambda _: usage(os.getpid()).private, range(2))
    after = pool.map(lambda _: (big.sum(), usage(os.getpid()).private), range(2))

    for idle, (total, private) in zip(before, after, strict=True):
        assert total == big.size
        assert private - idle < big.nbytes / 8
    memory = pool.memory()
    assert list(memory) == ["caller", "worker 0", "worker 1"]
    assert memory["worker 1"]["shared"] >= big.nbytes
    assert memory["worker 1"]["private"] > 0


def test_small_large_and_shared_results_come_back_from_one_job(pool):
    sizes, shared = np.random.default_rng(0).integers(1, 10_000, 300).tolist(), share(np.ones(9))
    assert [each.sum() for each in pool.map(np.ones, sizes)] == sizes
    results = pool.map(lambda i: np.ones(3000) if i % 20 else shared[2:], range(300))
    assert [each.sum() for each in results] == [3000 if i % 20 else 7 for i in range(300)]


def test_large_results_are_mapped_and_hold_no_descriptor(pool):
    before, descriptors = usage(os.getpid()), len(os.listdir("/proc/self/fd"))
    results = pool.map(lambda i: np.full(MB // 4, i), range(40))

    assert [result[::512].max() for result in results] == list(range(40))
    assert usage(os.getpid()).shared - before.shared >= 79 * MB
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    results[0][0] = 7
    pool.map(lambda result: result.fill(9), results[:1])  # it was never shared
    assert results[0][:2].tolist() == [7, 0]


@pytest.mark.parametrize("rows", [0, 5, 5000, 200_000])
def test_results_keep_their_type_and_layout_at_every_size(pool, rows):
    def make(_):
        numbers = np.arange(2 * rows).reshape(-1, 2)
        return numbers.T, numbers[::-1, 0].astype("M8[s]"), np.ma.masked_less(numbers, 3), "é"

    for got, expected in zip(pool.map(make, [0])[0], make(0), strict=True):
        assert type(got) is type(expected)
        assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("kind", [list, bytearray, np.array, dict.fromkeys])
def test_a_result_is_as_it_was_when_its_item_returned(pool, kind):
    reused = kind([0])

    def overwrite(i):
        reused[0] = i
        return reused

    assert [result[0] for result in pool.map(overwrite, range(200))] == list(range(200))


@pytest.mark.parametrize(
    "value", [(), (b"", 1), b"ab", "é" * 40_000, b"x" * 40_000, {1: {2}}, [[1]], 1j], ids=type
)
def test_pythons_own_values_come_back_as_they_are(pool, value):
    assert pool.map(lambda _: value, range(50)) == [value] * 50


def test_a_result_that_cannot_be_rebuilt_is_named_in_the_middle_of_a_job(pool):
    class Odd:
        def __reduce__(self):
            return int, ("odd",)

    with pytest.raises(ValueError, match="odd") as caught:
        pool.map(lambda i: Odd() if i == 700 else i, range(1000))
    assert caught.value.__notes__ == ["Raised for the result of item 700 (700)."]


def test_a_returned_view_of_a_shared_array_is_that_array(pool):
    table = share(np.zeros((2000, 2)))
    rows = pool.map(lambda i: table[i], range(2000))
    table[1999] = 4
    assert rows[1999].tolist() == [4, 4]
    assert all(np.shares_memory(row, table) for row in rows)


def test_workers_let_go_of_the_data_even_in_a_cycle():
    cycle = [share(np.ones(MB)), np.ones(MB)]
    cycle.append(cycle)
    with Pool(2) as pool:
        pids = pool.map(lambda _: cycle[0].sum() and cycle[1].sum() and os.getpid(), range(2))
    assert eventually(lambda: all(usage(pid).shared < MB and not segments(pid) for pid in pids))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_exception_keeps_its_type_and_names_the_item(n_jobs):
    with Pool(n_jobs) as pool:
        with pytest.raises(ValueError, match="invalid literal") as caught:
            pool.map(int, ["1"] * 700 + ["seven"] + ["2"] * 300)
        assert caught.value.__notes__ == ["Raised for item 700 ('seven')."]
        assert pool.map(int, "12") == [1, 2]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_stop_iteration_is_raised_as_itself(n_jobs):
    with Pool(n_jobs) as pool, pytest.raises(StopIteration) as raised:
        pool.map(lambda items: next(iter(items)), [[1], [], [3]])
    assert raised.value.__notes__ == ["Raised for item 1 ([])."]


def test_what_cannot_travel_back_still_names_the_item(pool):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    def odd(_):
        raise Odd("ab", "cd")

    def locked(_):
        raise KeyError(threading.Lock())

    for function, kind, text in [
        (odd, RuntimeError, "Odd: abcd"),
        (locked, RuntimeError, "KeyError"),
        (lambda _: threading.Lock(), TypeError, "cannot pickle"),
        (lambda _: Odd("ab", "cd"), TypeError, "missing 1 required"),
    ]:
        with pytest.raises(kind, match=rf"(?s){text}.*item 0 \('x'\)"):
            pool.map(function, "x")


@pytest.mark.parametrize(
    ("die", "fate"),
    [
        (lambda: os._exit(3), "exited with code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed by SIGKILL"),
    ],
)
def test_a_dead_worker_names_its_item_and_is_replaced(pool, die, fate):
    with pytest.raises(RuntimeError, match=rf"{fate} on item 2500 \(2600\)"):
        pool.map(lambda i: die() if i == 2600 else i, range(100, 4000))
    assert len(set(pool.map(lambda _: os.getpid(), range(2)))) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR1])
def test_a_worker_that_died_between_maps_is_replaced(pool, how):
    def prepare(_):
        """SIGUSR1 holds the moment of a death in which there is no exit code yet."""
        signal.signal(signal.SIGUSR1, lambda *_: ctypes.CDLL(None).pthread_exit(None))
        threading.Thread(target=time.sleep, args=(5,), daemon=True).start()
        return os.getpid()

    victim = psutil.Process(pool.map(prepare, range(2))[0])
    victim.send_signal(how)
    assert eventually(lambda: is_gone(victim))
    assert pool.map(abs, [-1, -2]) == [1, 2]


def test_nothing_of_a_failed_map_goes_on_running(pool):
    spinner = share(np.zeros(1, int))

    def work(i):
        if i == 0:
            spinner[0] = os.getpid()
        while i == 0 or not spinner[0]:
            time.sleep(0.001)
        raise LookupError

    with pytest.raises(LookupError):
        pool.map(work, range(2))
    assert spinner[0] not in [worker.pid for worker in workers() if not is_gone(worker)]


def test_warnings_obey_the_callers_filters(pool):
    def warn(text):
        warnings.warn(text, stacklevel=1)

    with pytest.warns(UserWarning, match="careful"):
        pool.map(warn, ["careful"])
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        pool.map(warn, ["careful"])


@pytest.mark.parametrize(("action", "counts"), [("default", {1, 2}), ("always", {30})])
def test_a_repeated_warning_shows_once_for_each_worker_unless_asked(pool, action, counts):
    def warn(_):
        time.sleep(0.01)  # so that the map takes many calls
        warnings.warn("careful", stacklevel=1)

    with recorded_warnings(action) as shown:
        pool.map(warn, range(30))
    assert len(shown) in counts


def test_a_pool_in_a_worker_takes_no_more_cores_unless_told_to(pool):
    cells = share(np.zeros(2, int))

    def outer(n_jobs):
        with Pool(n_jobs) as inner:
            inner.map(lambda i: cells.put(i, os.getpid()), range(2))
        return os.getpid()

    assert pool.map(outer, [None]) * 2 == cells.tolist()
    (parent,) = pool.map(outer, [2])
    assert len({parent, *cells}) == 3
    inner = [psutil.Process(int(pid)) for pid in cells]
    psutil.Process(parent).kill()
    assert eventually(lambda: all(map(is_gone, inner)))


def test_threads_may_use_one_pool(pool):
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda k: pool.map(lambda i: k * i, range(50)), range(6))
    assert list(results) == [[k * i for i in range(50)] for k in range(6)]


def test_a_dropped_pool_gives_its_workers_back():
    assert Pool(2).map(abs, [-1, -2]) == [1, 2]
    assert len(PROCESSES.lent) == 0


def test_a_lazy_map_works_only_so_far_ahead():
    begun = share(np.zeros(100, bool))
    with closing(Mapper(2)) as mapper:
        results = mapper.lazy_map(lambda i: begun.put(i, True), range(100), ahead=3)
        for taken in range(1, 30):
            next(results)
            assert eventually(lambda: begun[taken])  # noqa: B023
            assert not begun[taken + 3 :].any()
        results.close()


def test_n_jobs_counts_as_in_joblib():
    cores = Machine.here().cores
    counts = [count_workers(n_jobs) or 1 for n_jobs in (None, -1, -2, -999, 1, np.int64(5))]
    assert counts == [cores, cores, max(1, cores - 1), 1, 1, 5]


def test_bad_input_is_named(pool):
    for n_jobs in (0, 1.5, "2", True):
        with pytest.raises(ValueError, match="n_jobs is"):
            Pool(n_jobs)
    with pytest.raises(ValueError, match="progress is"):
        Pool(progress="yes")
    with pytest.raises(TypeError, match="a function and then the items"):
        pool.map([1], abs)
    with pytest.raises(pickle.PicklingError, match=r"cannot be sent.*n_jobs=1"):
        pool.map(id, [threading.Lock()])
    with pytest.raises(pickle.PicklingError, match="open another inside"):
        pool.map(lambda _: pool, [0])
    with Pool(1) as ended:
        pass
    with pytest.raises(ValueError, match="has ended"):
        ended.map(abs, [1])


@pytest.mark.parametrize(("progress", "shown"), [(True, True), ("auto", False), (False, False)])
def test_progress_goes_to_stderr_and_auto_skips_a_short_map(capsys, progress, shown):
    Pool(1, progress=progress).map(abs, range(1200))
    out, err = capsys.readouterr()
    assert not out
    assert "1,200/1,200 items" in err if shown else not err


def test_the_status_says_what_is_left():
    assert status(1, 4, 20, over=False).endswith("1/4 items in 0:00:20, 0:01:00 left")
    assert status(1, 4, 20, over=True).endswith("stopped")
    assert status(0, 4, 20, over=False).endswith("0/4 items in 0:00:20")
