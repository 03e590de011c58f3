"""Estimators that use CuPy, or its stand-in, as a GPU library's would."""

import gc
import os
import signal
import time
import weakref
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class Centroids(ClassifierMixin, BaseEstimator):
    """Like cuML's: it takes CuPy arrays only, and answers with them. It also writes into X."""

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        import cupy

        assert isinstance(X, cupy.ndarray) and isinstance(y, cupy.ndarray)
        self.classes_ = cupy.array(np.unique(y.get()))
        self.means_ = np.array([X.get()[y.get() == c].mean(0) for c in self.classes_.get()])
        X[...] = 0
        return self

    def predict_proba(self, X):
        import cupy

        return cupy.array(centroid_odds(self.means_, X.get(), self.power))

    def predict(self, X):
        import cupy

        return cupy.array(self.classes_.get()[self.predict_proba(X).get().argmax(1)])


class HostCentroids(ClassifierMixin, BaseEstimator):
    """The twin of `Centroids`."""

    def __init__(self, power=2):
        self.power = power

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.means_ = np.array([X[y == c].mean(0) for c in self.classes_])
        return self

    def predict_proba(self, X):
        return centroid_odds(self.means_, X, self.power)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


def centroid_odds(means, X, power):
    nearness = 1 / (np.abs(X[:, None] - means) ** power).sum(2)
    return nearness / nearness.sum(1, keepdims=True)


class Passing(BaseEstimator):
    """A step that names a device, and does nothing."""

    def __init__(self, device):
        self.device = device

    def fit(self, X, y):
        return self

    def transform(self, X):
        return X


class Dozing(Passing):
    """Leaves garbage that suspends its worker, which collects it once the job has ended."""

    def fit(self, X, y):
        gc.disable()
        garbage = Passing(None)
        garbage.device = garbage
        weakref.finalize(garbage, os.kill, os.getpid(), signal.SIGSTOP)
        return self

    def score(self, X, y):
        return 1.0


class Hog(BaseEstimator):
    """Holds `nbytes` of its GPU, from before it signs in at `folder` until `party` fits have.

    It scores its seed. With a negative one, it runs out of memory while it is scored. With a
    `fault`, its fit raises those words. If `watched`, it waits until NVML has seen its memory.
    """

    def __init__(
        self, device="cuda", nbytes=1, folder=None, party=1, watched=False, seed=0, fault=None
    ):
        self.fault = fault
        self.device, self.nbytes, self.seed = device, nbytes, seed
        self.folder, self.party, self.watched = folder, party, watched

    def fit(self, X, y):
        try:
            held = self._allocate()
        finally:
            self._sign_in()
        if self.fault:
            raise RuntimeError(self.fault)
        deadline = time.monotonic() + 60
        while self._must_wait():
            assert time.monotonic() < deadline, "the other fits or the gauge never came"
            time.sleep(0.02)
        del held
        return self

    def score(self, X, y):
        if self.seed < 0:
            raise MemoryError("cudaErrorMemoryAllocation: out of memory")
        return float(self.seed)

    def _must_wait(self):
        if self.watched:
            import host_gpus

            return all(each["used"] < self.nbytes for each in host_gpus.events("read"))
        return self.folder and len(list(Path(self.folder).iterdir())) < self.party

    def _allocate(self):
        if self.device == "cpu":
            return None
        import cupy

        assert self.device in ("cuda", "cuda:0"), "a worker sees one GPU"
        return cupy.cuda.Memory(self.nbytes)

    def _sign_in(self):
        if self.folder:
            Path(self.folder, str(time.monotonic_ns())).touch()
