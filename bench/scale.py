"""The cost of a tiny fit in a search of 10,000 fits and in one of 100,000, on warm workers."""

import time

import numpy as np
from sklearn.dummy import DummyRegressor

from shmtune import GridSearchCV


def seconds_per_fit(n_fits):
    X, y = np.zeros((100, 1)), np.arange(100.0)
    grid = {"constant": np.arange(n_fits // 5, dtype=float).tolist()}
    search = GridSearchCV(DummyRegressor(strategy="constant"), grid, refit=False, progress=False)
    start = time.perf_counter()
    search.fit(X, y)
    assert set(search.trials_["status"]) == {"ok"}
    return (time.perf_counter() - start) / n_fits


if __name__ == "__main__":
    seconds_per_fit(1000)
    for n_fits in (10_000, 100_000):
        print(f"{n_fits:,} fits: {1e3 * seconds_per_fit(n_fits):.3f} ms each")
