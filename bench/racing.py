"""What racing saves and loses: 60 XGBoost candidates on 10 folds of each public table.

The loss is the cross-validated log-loss of the raced winner less that of the true one.
"""

import sys
import time

from sklearn.model_selection import StratifiedKFold
from tables import REPORTED, table
from xgboost import XGBClassifier

from shmtune import RandomizedSearchCV, default_space

ROUNDS = {"isolet": [10, 20], "letter": [20, 40]}  # of 26 trees each


def search(name, racing):
    space = default_space(XGBClassifier()) | {"n_estimators": ROUNDS.get(name, [50, 100, 200])}
    cv, start = StratifiedKFold(10, shuffle=True, random_state=0), time.monotonic()
    options = {"scoring": "neg_log_loss", "random_state": 0, "refit": False, "progress": False}
    fitted = RandomizedSearchCV(XGBClassifier(), space, n_iter=60, cv=cv, racing=racing, **options)
    return fitted.fit(*table(name)), time.monotonic() - start


for name in sys.argv[1:] or REPORTED:
    (full, full_seconds), (raced, seconds) = search(name, False), search(name, True)
    n_fits = (raced.trials_["status"] == "ok").sum()
    print(
        f"{name}: {n_fits} of 600 fits, {seconds:.0f} s against {full_seconds:.0f} s, "
        f"log-loss {full.best_score_ - raced.best_score_:+.1e}",
        flush=True,
    )
