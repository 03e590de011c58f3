"""What early stopping adds to a round of the booster, and XGBoost's time for the same fit.

python bench/stopping.py
"""

import time

import numpy as np
from sklearn.datasets import make_classification
from xgboost import XGBClassifier

from shmtune.folds.fold import Data, Fold, Stopping
from shmtune.records import no_progress
from shmtune.shortcuts.booster.xgboost.planning import booster_groups
from shmtune.shortcuts.contract import PLAIN, Candidate, Setting

SHAPES = [(1_500, 2, 300), (50_000, 2, 60), (20_000, 26, 8)]  # rows, classes, rounds
N_COLUMNS = 16


def seconds(method, model, fold, repeats):
    times = []
    for _ in range(repeats):
        estimator = Candidate(0, model, {}).estimator
        start = time.process_time()
        list(method.fit([estimator], fold, no_progress))
        times.append(time.process_time() - start)
    return min(times)


def binned(model, fold):
    X, patience = fold.data.X, fold.stopping and fold.stopping.patience
    sizes = len(fold.train), len(fold.test), N_COLUMNS, 1
    setting = Setting(X, fold.data.y, {}, *sizes, False, False, 2**40, patience=patience)
    (group,) = booster_groups([Candidate(0, model, {})], setting)
    (stage,) = group.stages
    made = stage.make(fold, no_progress)
    for part in range(stage.n_parts):
        stage.fill(made, part, fold, no_progress)
    return group.method, model, stage.apply(made, fold)


def main():
    for n_rows, n_classes, n_rounds in SHAPES:
        X, y = make_classification(
            n_rows, N_COLUMNS, n_informative=12, n_classes=n_classes, random_state=0
        )
        train, stop, test = np.split(np.arange(n_rows), [n_rows * 72 // 100, n_rows * 80 // 100])
        model = XGBClassifier(n_estimators=n_rounds, max_depth=4, learning_rate=0.02, n_jobs=1)
        data = Data(X, y, {}, {})
        # The same rows follow the splits in both, and a patience this long lets every round run.
        unjudged = Fold(data, train, np.r_[test, stop], model)
        judged = Fold(data, train, test, model, Stopping(stop, n_rounds))
        bare, ours = (seconds(*binned(model, fold), repeats=9) for fold in (unjudged, judged))
        theirs = seconds(PLAIN, model, judged, repeats=3)
        print(
            f"{n_rows:,} rows, {n_classes} classes, {n_rounds} rounds; ms a round: "
            f"{1e3 * bare / n_rounds:.3f} without stopping, {1e3 * ours / n_rounds:.3f} with, "
            f"XGBoost {1e3 * theirs / n_rounds:.3f}"
        )


if __name__ == "__main__":
    main()
