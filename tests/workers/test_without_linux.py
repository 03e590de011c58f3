"""A search and a pool on what macOS offers, as far as Linux can pretend to be it."""

import os
import subprocess
import sys

import psutil
from leaks import eventually, is_gone

# Every process runs this first. psutil and others have code of their own for macOS.
SITECUSTOMIZE = """
import fcntl, os, signal, socket, sys
from shmtune import _native

LINUX_ONLY = {
    _native: "memfd_create",
    fcntl: "F_SETSIG F_SETPIPE_SZ",
    os: "memfd_create O_TMPFILE O_PATH posix_fallocate posix_fadvise preadv pwritev pipe2 fdatasync"
    " sched_getaffinity sched_setaffinity getresuid getresgid setresuid setresgid pidfd_open",
    signal: "SIGRTMIN SIGRTMAX",
    socket: "SO_PEERCRED SOCK_SEQPACKET MSG_CMSG_CLOEXEC MSG_NOSIGNAL",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)

def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith(("shmtune", "pathlib"))
        if is_ours and str(arguments[0]).startswith(("/proc", "/sys", "/dev/shm")):
            raise FileNotFoundError(2, "macOS has no such file", arguments[0])
    elif event == "socket.bind":
        assert not str(arguments[1]).startswith("\\0"), "macOS has no abstract sockets"

sys.addaudithook(refuse)
"""
PROGRAM = """
import ctypes, os, subprocess, sys
import numpy as np
from sklearn import model_selection
from sklearn.linear_model import LinearRegression
from shmtune import GridSearchCV, Pool, share

X = np.random.default_rng(0).random((40_000, 20))  # large enough for workers to share the folds
arguments, y = (LinearRegression(), {"fit_intercept": [True, False]}), X[:, 0] ** 2
ours = GridSearchCV(*arguments, cv=2, n_jobs=2, checkpoint=sys.argv[1], progress=False).fit(X, y)
peer = model_selection.GridSearchCV(*arguments, cv=2).fit(X, y)
assert np.allclose(ours.cv_results_["mean_test_score"], peer.cv_results_["mean_test_score"])
assert not ours.plan_.in_process and ours.memory_["caller"]["private"] > X.nbytes

def double(k):
    table[:, k] *= 2
    X[:, k] = 0  # stays in the worker
    return np.tile(table[:, k], 4)

def hang(_):
    subprocess.Popen(["sleep", "600"])
    os.write(1, b"hanging\\n")
    ctypes.PyDLL(None).pause()

table = share(X)
with Pool(2, progress=False) as pool:
    assert np.array_equal(pool.map(double, range(20)), np.tile(2 * X.T, 4))
    assert np.array_equal(table, 2 * X)
    pool.map(hang, [0])
"""


def test_workers_share_memory_and_die_with_the_caller(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (temporary := tmp_path / "tmp").mkdir()
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, tmp_path / "checkpoint"],
        env=os.environ | {"PYTHONPATH": path, "TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
    ) as caller:
        try:
            assert caller.stdout.readline() == b"hanging\n"
            children = psutil.Process(caller.pid).children(recursive=True)
            folder = f"/proc/{caller.pid}/fd"
            held = [os.readlink(f"{folder}/{name}") for name in os.listdir(folder)]
        finally:
            caller.kill()
    assert any(each.startswith(str(temporary)) for each in held)
    assert not any("memfd:shmtune" in each for each in held)
    assert eventually(lambda: all(map(is_gone, children)))
    assert not list(temporary.iterdir())
