"""Every backend meets every fault in the same way. Only public names are used."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from clusters import held_by_workers, is_clean
from faulty import ONE_HANGS, Backend, SuspendsOnArrival
from gpus import GB, host_gpus_fixture  # noqa: F401
from leaks import eventually, is_gone, segments
from sklearn.exceptions import FitFailedWarning
from troubles import table

from shmtune import Pool

SEARCHES = ["local", "gpu", "cluster"]
searches = pytest.mark.parametrize("backend", SEARCHES, indirect=True)
pools = pytest.mark.parametrize("backend", ["pool"], indirect=True)
everywhere = pytest.mark.parametrize("backend", [*SEARCHES, "pool"], indirect=True)
pytestmark = pytest.mark.filterwarnings("ignore:One or more of the test scores")


@pytest.fixture
def backend(request, tmp_path):
    """Fails a test that leaves a hung process, shared memory, device memory or a Dask task."""
    name, before = request.param, segments()
    (folder := tmp_path / "pids").mkdir()
    client = request.getfixturevalue("cluster") if name == "cluster" else None
    gpus = request.getfixturevalue("host_gpus")(8 * GB) if name == "gpu" else None
    dask_workers = client and set(client.nthreads())
    yield (backend := Backend(name, folder, client))
    assert os.getpid() not in backend.pids("fitting")
    assert eventually(lambda: not backend.alive("hanging"))
    assert eventually(lambda: segments() <= before)
    if client:
        assert eventually(lambda: is_clean(client))
        assert eventually(lambda: not any(client.run(n_executing).values()))
        assert set(client.nthreads()) == dask_workers
    if gpus:
        assert not backend.alive("fitting")  # as a GPU worker ends with its search
        assert eventually(lambda: gpus.used(0) == 0)


def n_executing(dask_worker):
    return len(dask_worker.active_threads)


n_executing.__module__ = "__main__"  # workers cannot import a test's module


@pytest.fixture
def caller(backend):
    """A program in a process group of its own, with one piece of work done and one hung."""
    code = "import sys, faulty; faulty.call(*sys.argv[1:])"
    address = [backend.client.scheduler.address] if backend.client else []
    with subprocess.Popen(
        [sys.executable, "-c", code, backend.name, backend.folder, *address],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            assert process.stdout.readline() == "under way\n"
            assert eventually(lambda: backend.alive("hanging"), 100)
            yield process
        finally:
            process.kill()


@searches
def test_a_crash_costs_one_fit(backend):
    fates = {
        None: ("ok", ""),
        "segfault": ("crashed", "Candidate 1 (act='segfault') was killed by SIGSEGV on split 0"),
        "exit": ("crashed", "Candidate 2 (act='exit') exited with code 3 on split 0"),
        "kill": ("crashed", "out-of-memory killer"),
        "quit": ("failed", "SystemExit: 4"),
        "unpicklable": ("failed", "Unpicklable: holds a lock"),
        "kill_once": ("ok", ""),
    }
    search = backend.search({"act": list(fates)}, error_score=-1)
    with pytest.warns(FitFailedWarning, match="5 fits failed out of a total of 7"):
        trials = search.fit(*table()).trials_
    assert trials["status"].tolist() == [status for status, _ in fates.values()]
    for (_, message), error in zip(fates.values(), trials["error"], strict=True):
        assert message in (error or "")
    assert search.cv_results_["mean_test_score"][1:-1].tolist() == [-1] * 5
    assert (backend.folder / "killed").exists()


@pools
@pytest.mark.parametrize(
    ("act", "fate"), [("segfault", "was killed by SIGSEGV"), ("exit", "exited with code 3")]
)
def test_a_crash_ends_a_map_and_names_its_item(backend, act, fate):
    with Pool(2, progress=False) as pool:
        with pytest.raises(RuntimeError, match=f"{fate} on item 1"):
            backend.map(pool, [None, act, None])
        assert backend.map(pool, [None] * 3) == [0, 1, 2]


@searches
def test_a_fit_that_hangs_or_is_suspended_is_stopped_at_its_timeout(backend):
    grid = {"act": [None, "hang", "suspend", None]}
    search = backend.search(grid, error_score=-1, fit_timeout=2)
    with pytest.warns(FitFailedWarning, match="2 fits failed out of a total of 4"):
        trials = search.fit(*table()).trials_
    assert trials["status"].tolist() == ["ok", "timeout", "timeout", "ok"]
    assert "Candidate 1 (act='hang') was stopped on split 0" in trials["error"][1]
    assert search.cv_results_["mean_test_score"][1:3].tolist() == [-1, -1]


@searches
@pytest.mark.parametrize(
    ("act", "error", "message"),
    [("exit", RuntimeError, "exited with code 3"), ("hang", TimeoutError, "fit_timeout")],
)
def test_error_score_raise_raises_the_fault(backend, act, error, message):
    with pytest.raises(error, match=message):
        backend.search({"act": [act]}, error_score="raise", fit_timeout=1).fit(*table())


# No GPU worker outlives its search. The next test suspends those.
@pytest.mark.parametrize("backend", ["local", "cluster", "pool"], indirect=True)
def test_workers_that_were_suspended_while_idle_hold_nothing_up(backend):
    assert backend.works()
    idle = backend.alive("fitting")
    assert idle
    # A host lets go of a search a moment after its end, and wakes its processes to do so.
    assert not backend.client or eventually(lambda: is_clean(backend.client))

    def is_suspended(process):
        process.suspend()
        return process.status() == psutil.STATUS_STOPPED

    assert eventually(lambda: all(map(is_suspended, idle)))
    assert backend.works()


@searches
def test_a_worker_that_is_suspended_before_its_fit_begins_costs_no_fit(backend):
    grid = {"folder": [SuspendsOnArrival(backend.folder)]}
    search = backend.search(grid, fit_timeout=60).fit(*table())
    assert search.trials_["status"].tolist() == ["ok"]
    assert backend.pids("suspended")


@searches
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_workers_that_are_suspended_in_mid_search_cost_at_most_their_fits(backend):
    suspended = []

    def suspend_once(result):
        if not suspended:
            suspended.extend(backend.alive("fitting"))
            for process in suspended:
                process.suspend()

    grid = {"value": range(6), "seconds": [0.15]}
    search = backend.search(grid, fit_timeout=2, on_result=suspend_once)
    statuses = search.fit(*table()).trials_["status"].tolist()
    assert suspended
    assert set(statuses) <= {"ok", "timeout"}
    assert statuses.count("timeout") <= len(suspended)


@searches
def test_on_result_cancels_a_running_fit(backend):
    search = backend.search(ONE_HANGS, on_result=lambda _: True).fit(*table())
    assert search.trials_["status"].tolist() == ["ok", "skipped"]
    assert backend.pids("hanging")


@pools
def test_a_failure_cancels_a_maps_other_items(backend):
    with Pool(2, progress=False) as pool:
        with pytest.raises(ZeroDivisionError, match="as asked"):
            backend.map(pool, ["raise_beside_hang", "hang"])
        assert not backend.alive("hanging")
        assert backend.map(pool, [None] * 2) == [0, 1]


@everywhere
def test_ctrl_c_keeps_what_is_finished_and_the_next_work_runs(backend, caller):
    children = psutil.Process(caller.pid).children(recursive=True)
    os.killpg(caller.pid, signal.SIGINT)  # as a terminal does
    kept = "[0, 1]" if backend.name == "pool" else "[True, False] 1 False"
    assert caller.stdout.read().splitlines() == [kept, "True True"]
    assert caller.wait() == 0
    assert eventually(lambda: all(map(is_gone, children)))


@pytest.mark.parametrize(
    ("backend", "number"),
    [("local", signal.SIGTERM), *((name, signal.SIGKILL) for name in (*SEARCHES, "pool"))],
    indirect=["backend"],
)
def test_a_killed_caller_leaves_nothing(backend, caller, number):
    children = psutil.Process(caller.pid).children(recursive=True)
    if backend.client:
        assert any(held_by_workers(backend.client).values())
    else:
        assert len(children) >= 2
    caller.send_signal(number)

    # Segments and descriptors have no names, so they go with the last process that holds them.
    assert eventually(lambda: all(map(is_gone, children)))
    assert eventually(lambda: not backend.alive("hanging"))
    assert list(Path("/dev/shm").glob(f"*-{caller.pid}-*")) == []
