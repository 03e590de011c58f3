"""Searches that each release pickles and checkpoints, for all later releases to open.

python tests/support/stored_searches.py tests/release/fixtures/VERSION
"""

import json
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import sklearn
from sklearn.linear_model import Ridge

import shmtune
from shmtune.fingerprint import libraries

X = np.arange(240.0).reshape(60, 4) ** 2 % 17
Y = X @ [1, -2, 0, 3] + np.arange(60) % 7
SPACE = {"alpha": [0.1, 10.0, 100.0, 1000.0], "fit_intercept": [True, False]}
ARGUMENTS = {
    "GridSearchCV": {"return_train_score": True},
    "RandomizedSearchCV": {"n_iter": 3, "scoring": ["r2", "neg_max_error"], "refit": "r2"},
    "HalvingGridSearchCV": {"random_state": 0},
    "HalvingRandomSearchCV": {"random_state": 1, "n_candidates": 6},
    "HyperbandSearchCV": {"random_state": 2, "min_resources": 20},
    "BayesSearchCV": {"random_state": 3, "n_iter": 4, "scoring": "neg_mean_absolute_error"},
}


def fitted(name, checkpoint):
    """Fingerprints leave out the libraries' builds here, which no two installs need share."""
    search = getattr(shmtune, name)(
        Ridge(), SPACE, cv=3, n_jobs=1, checkpoint=checkpoint, **ARGUMENTS[name]
    )
    uncached = libraries._installed_version.__wrapped__  # other searches have the true builds
    with mock.patch.multiple(
        libraries, _recorded_builds=lambda _: ["any"], _installed_version=uncached
    ):
        return search.fit(X, Y)


def store(folder):
    folder.mkdir(parents=True)
    searches = {}
    for name in ARGUMENTS.keys() & shmtune.__all__:
        searches[name] = fitted(name, folder / "searches.db").set_params(checkpoint=None)
    (folder / "searches.pkl").write_bytes(pickle.dumps(searches))
    best = {name: search.best_score_ for name, search in sorted(searches.items())}
    facts = {"scikit-learn": sklearn.__version__, "best_score": best}
    (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")


if __name__ == "__main__":
    store(Path(sys.argv[1]))
