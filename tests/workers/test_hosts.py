"""Programs on hosts that differ from the usual one, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

# Large enough for a worker to gather each fold, which the caller then takes over.
WORK = """
import ctypes, os, sys
import numpy as np
from sklearn.linear_model import LinearRegression
from shmtune import GridSearchCV, Pool, share

X = np.random.default_rng(0).random((40_000, 20))
table = share(X)

def search(**options):
    grid = {"fit_intercept": [True, False]}
    search = GridSearchCV(LinearRegression(), grid, cv=2, shortcuts=False, progress=False)
    return search.set_params(**options).fit(X, X[:, 0] ** 2).trials_["test_score"]

def work():
    assert np.allclose(search(n_jobs=2), search(n_jobs=1))
    with Pool(2, progress=False) as pool:
        answers = pool.map(lambda k: (os.geteuid(), table[:, k] + X[:, k]), range(2))
    for k, (user, column) in enumerate(answers):
        assert user == os.geteuid() and (column == 2 * X[:, k]).all()
"""


def run(code, prefix=()):
    if prefix and subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not permitted here")
    command = [*prefix, sys.executable, "-c", WORK + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_python_without_memfd_create_gets_past_a_small_dev_shm():
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    code = """
        vars(os).pop("memfd_create", None)
        work()
    """
    run(code, ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"])


def test_a_caller_whose_descriptors_are_closed_to_others_serves_its_workers():
    code = """
        import subprocess
        ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE, as os.setuid leaves it
        assert subprocess.run(["cat", f"/proc/{os.getpid()}/fd/0"], capture_output=True).returncode
        work()
    """
    run(code, ["unshare", "--map-user=1000", "--map-group=1000"])


@pytest.mark.parametrize("change", ["os.setuid", "os.seteuid"])
def test_workers_follow_a_caller_that_changes_its_user(change):
    probe = [sys.executable, "-c", "import shmtune"]
    try:
        subprocess.run(probe, user=65534, check=True, capture_output=True)
    except (PermissionError, subprocess.CalledProcessError):
        pytest.skip("needs root, and an installation that another user can run")
    run(f"work(); {change}(65534); work()")


def test_descriptors_above_1024_are_no_obstacle_here_or_on_a_cluster():
    pytest.importorskip("distributed")
    run("""
        import logging, resource
        from distributed import Client

        logging.getLogger("asyncio").setLevel(50)  # on a busy machine, Dask leaves timeouts there
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        crowd = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
        with Pool(2, progress=False) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        # The Dask worker is a thread of this process, and so has its descriptors.
        one = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "silence_logs": 50}
        ports = dict(dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"})
        with Client(host="127.0.0.1", protocol="tcp://", **one, **ports) as client:
            assert np.allclose(search(client=client), search(n_jobs=1))
    """)


def test_a_forked_child_ends_quietly_and_leaves_its_parents_workers():
    run("""
        import warnings
        warnings.filterwarnings("ignore", ".*use of fork")
        work()
        if not (child := os.fork()):
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        work()
    """)
