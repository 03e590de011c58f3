"""Estimators that misbehave on demand. Workers import them from here."""

import ctypes
import os
import signal
import threading
import time
import warnings
import zlib
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


class Trouble(RegressorMixin, BaseEstimator):
    """Scores `value` plus the mean of its training data, after doing what `act` says."""

    def __init__(self, act=None, value=0.0, folder=None, seconds=0.0):
        self.act, self.value, self.folder, self.seconds = act, value, folder, seconds

    def fit(self, X, y):
        self.mean_ = float(np.mean(X))
        if self.act is not None:
            getattr(self, f"_{self.act}")(X)
        time.sleep(self.seconds)
        return self

    def predict(self, X):
        return np.zeros(len(X))

    def score(self, X, y):
        return self.value + self.mean_

    def _segfault(self, X):
        ctypes.string_at(0)

    def _exit(self, X):
        os._exit(3)

    def _quit(self, X):
        raise SystemExit(4)

    def _kill(self, X):
        os.kill(os.getpid(), signal.SIGKILL)

    def _kill_once(self, X):
        marker = Path(self.folder, "killed")
        if not marker.exists():
            marker.touch()
            self._kill(X)

    def _raise(self, X):
        raise ZeroDivisionError("as asked")

    def _unpicklable(self, X):
        raise Unpicklable

    def _hang(self, X):
        """In C, holding the GIL, where no signal handler or thread can run."""
        if self.folder:
            Path(self.folder, f"hanging-{os.getpid()}").touch()
        while True:
            ctypes.PyDLL(None).sleep(1000)

    def _warn(self, X):
        warnings.warn("as asked", DeprecationWarning, stacklevel=1)

    def _scribble(self, X):
        X[:] = 1e9

    def _refuse_all_rows(self, X):
        if len(X) == 20:
            raise ZeroDivisionError("as asked")

    def _hog(self, X):
        """Hold 300 MB until somebody removes the sign of it, and leave a record of when."""
        start, held = time.monotonic(), np.ones(300_000_000 // 8)
        (sign := Path(self.folder, f"holding-{os.getpid()}")).touch()
        while sign.exists():
            time.sleep(0.01)
        Path(self.folder, f"{start}_{time.monotonic()}").touch()
        del held


class Describer(BaseEstimator):
    """Scores with a checksum of all that it can see of its training data."""

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y):
        layout = np.asarray(X).flags.c_contiguous if isinstance(X, np.ndarray) else None
        described = (type(X), getattr(X, "dtypes", None), getattr(X, "index", None), layout)
        self.seen_ = zlib.crc32(repr((described, X[:5], X[-5:], y[:5])).encode())
        return self

    def score(self, X, y):
        return self.seen_


def table(rows=20, columns=2):
    return np.random.default_rng(0).random((rows, columns)), np.arange(rows, dtype=float)
