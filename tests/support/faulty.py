"""Work that misbehaves in the same ways on every backend, and a caller that a test may signal."""

import os
import signal
from pathlib import Path

import numpy as np
import psutil
from leaks import eventually, is_gone
from troubles import Trouble, table

import shmtune

ONE_SPLIT = [(np.arange(10), np.arange(10, 20))]
ONE_HANGS = [{"act": ["await_hang"], "value": [1]}, {"act": ["hang"]}]


class Faulty(Trouble):
    """Leaves its process's number in `folder`. With `device="cuda"` a GPU worker fits it."""

    def __init__(self, act=None, value=0.0, folder=None, seconds=0.0, device="cpu"):
        super().__init__(act, value, folder, seconds)
        self.device = device

    def fit(self, X, y):
        Path(self.folder, f"fitting-{os.getpid()}").touch()
        return super().fit(X, y)

    def _suspend(self, X):
        Path(self.folder, f"hanging-{os.getpid()}").touch()
        os.kill(os.getpid(), signal.SIGSTOP)

    def _await_hang(self, X):
        assert eventually(lambda: any(Path(self.folder).glob("hanging-*")), 100)

    def _raise_beside_hang(self, X):
        self._await_hang(X)
        self._raise(X)


class SuspendsOnArrival(os.PathLike):
    """A folder's path that suspends the first other process to unpickle it."""

    def __init__(self, folder):
        self.folder, self.caller = folder, os.getpid()

    def __fspath__(self):
        return str(self.folder)

    def __setstate__(self, state):
        vars(self).update(state)
        if os.getpid() != self.caller and not any(self.folder.glob("suspended-*")):
            (self.folder / f"suspended-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGSTOP)


class Backend:
    """Two workers of one kind: "local", "gpu", "cluster" or "pool"."""

    def __init__(self, name, folder, client=None):
        self.name, self.folder, self.client = name, Path(folder), client

    def search(self, grid, **options):
        on_gpu = self.name == "gpu"
        estimator = Faulty(folder=str(self.folder), device="cuda" if on_gpu else "cpu")
        usual = {"cv": ONE_SPLIT, "n_jobs": 2, "client": self.client, "progress": False}
        usual |= {"refit": False, "fits_per_gpu": 2 if on_gpu else None}
        return shmtune.GridSearchCV(estimator, grid, **usual | options)

    def map(self, pool, acts):
        """Fit once for each act, on shared data. The results are the items' positions."""
        folder, X = str(self.folder), shmtune.share(table()[0])
        return pool.map(
            lambda item: Faulty(item[1], folder=folder).fit(X, None) and item[0], enumerate(acts)
        )

    def works(self, **options):
        """Whether sound work gets the right answer."""
        if self.name == "pool":
            with shmtune.Pool(2, progress=False) as pool:
                return self.map(pool, [None, None]) == [0, 1]
        X, y = table()
        search = self.search({"value": [1, 2]}, **options).fit(X, y)
        return search.trials_["test_score"].tolist() == [1 + X[:10].mean(), 2 + X[:10].mean()]

    def pids(self, doing):
        """The processes that have been "fitting" or "hanging"."""
        return [int(path.name.partition("-")[2]) for path in self.folder.glob(f"{doing}-*")]

    def alive(self, doing):
        found = []
        for pid in self.pids(doing):
            try:
                found.append(psutil.Process(pid))
            except psutil.NoSuchProcess:
                continue
        return [process for process in found if not is_gone(process)]


def call(name, folder, address=None):
    """Finish one piece of work, hang in another, and after Ctrl-C say what is left."""
    client = None
    if address:
        from distributed import Client

        client = Client(address)
    backend = Backend(name, folder, client)
    if name == "pool":
        with shmtune.Pool(2, progress=False) as pool:
            try:
                print("under way", flush=True)
                backend.map(pool, [None] + ["hang"] * 8)
            except KeyboardInterrupt:
                assert not backend.alive("hanging")
                print(backend.map(pool, [None, None]))
    else:
        search = backend.search(
            ONE_HANGS, refit=True, on_result=lambda _: print("under way", flush=True)
        )
        try:
            search.fit(*table())
        except KeyboardInterrupt:
            finished = np.isfinite(search.cv_results_["mean_test_score"]).tolist()
            print(finished, search.best_params_["value"], hasattr(search, "best_estimator_"))
    print(eventually(lambda: not backend.alive("hanging")), backend.works())
    if client:
        client.close()
