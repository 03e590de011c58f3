"""How good the time left is on real searches: `python bench/estimate.py xgboost|plain|tiny`.

Exits with 1 if the estimate is more than 30% off when a tenth of the work is done.
"""

import argparse
import sys
from unittest import mock

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from shmtune import GridSearchCV
from shmtune.cli.bench.workloads import generated
from shmtune.report import ticker

SEARCHES = {
    "xgboost": (
        XGBClassifier(),
        {
            "max_depth": [3, 5, 8],
            "n_estimators": [50, 150],
            "learning_rate": [0.03, 0.2],
            "subsample": [0.7, 0.9],
        },
        (12_000, 200),
    ),
    "plain": (
        BaggingClassifier(DecisionTreeClassifier(), random_state=0),
        {
            "n_estimators": [2, 5, 12],
            "estimator__max_depth": [2, 6, None],
            "max_features": [0.3, 1.0],
            "estimator__min_samples_leaf": [1, 20],
        },
        (6000, 30),
    ),
    "tiny": (DummyClassifier(), {"random_state": range(2000)}, (700, 5)),
}


class Estimates:
    """A view that keeps the estimates that the others would show."""

    def __init__(self):
        self.times, self.seconds_left = [], []

    def draw(self, board, now):
        working = self.times or board.n_done or any(j.done for j in board.jobs.values() if j.work)
        if board.phase_name == "fitting" and working:
            self.times.append(now)
            self.seconds_left.append(board.seconds_left(now))

    def close(self, board, now, outcome):
        self.finish = now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search", choices=SEARCHES)
    estimator, grid, shape = SEARCHES[parser.parse_args().search]
    view = Estimates()
    with mock.patch.object(ticker, "_choose_view", lambda: (lambda: view, 0.0)):
        GridSearchCV(estimator, grid, cv=5, refit=False).fit(*generated(*shape))

    times, left = np.array(view.times), np.array(view.seconds_left, dtype=float)
    span, errors = view.finish - times[0], left / (view.finish - times) - 1
    first = times[np.isfinite(left)][0] - times[0]
    print(f"{span:.1f} s of work; first estimate {first:.1f} s after the first sign of work")
    at = {s: errors[np.searchsorted(times, times[0] + s * span)] for s in (0.1, 0.25, 0.5, 0.75)}
    print(", ".join(f"{error:+.0%} at {share:.0%}" for share, error in at.items()))
    return 0 if abs(at[0.1]) <= 0.3 else 1


if __name__ == "__main__":
    sys.exit(main())
