"""On a machine with a GPU, the workers of a search on the CPU keep XGBoost off it."""

import numpy as np
import pytest
from gpus import GB, host_gpus_fixture  # noqa: F401
from sklearn import model_selection
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBRegressor

from shmtune import BayesSearchCV, GridSearchCV
from shmtune.backends import local
from shmtune.workers.process import PROCESSES

X, y = np.eye(20, 3), np.arange(20.0)
BOOSTER = XGBRegressor(n_estimators=2)
OPTIONS = {"cv": [np.split(np.arange(20), 2)], "n_jobs": 2, "shortcuts": False, "refit": False}


def test_xgboost_sees_no_gpu_and_its_process_is_never_lent_to_code_that_may_want_one(host_gpus):
    gpus = host_gpus(GB)
    PROCESSES.close()  # only new processes log XGBoost's fits
    GridSearchCV(BOOSTER, {}, **OPTIONS).fit(X, y)
    (blind,) = PROCESSES.idle
    GridSearchCV(Ridge(), {}, **OPTIONS).fit(X, y)
    assert PROCESSES.idle == [blind]

    model = Pipeline([("first", None), ("model", BOOSTER)])
    space = {"first": [FunctionTransformer(lambda X: X), None]}
    search = BayesSearchCV(model, space, n_iter=2, random_state=0, **OPTIONS).fit(X, y)
    assert search.cv_results_["params"][0] == {"first": None}  # the user's code comes later
    fits = [(each["pid"] == blind.pid, each["hidden"]) for each in gpus.events("XGBoosterCreate")]
    assert list(dict.fromkeys(fits)) == [(True, True), (False, False)]


@pytest.mark.parametrize(
    ("estimator", "options", "expected"),
    [
        (Pipeline([("model", BOOSTER)]), {}, "hidden"),
        (Ridge(), {}, "unused"),
        (BOOSTER, {"scoring": lambda model, X, y: 0.0}, "needed"),
        (model_selection.GridSearchCV(BOOSTER, {"device": ["cuda"]}), {}, "needed"),
    ],
)
def test_gpus_are_hidden_only_where_nothing_can_want_one(
    host_gpus, monkeypatch, estimator, options, expected
):
    host_gpus(GB)

    def refuse(index, leave, gpus):
        raise InterruptedError(gpus)

    monkeypatch.setattr(local, "ProcessWorker", refuse)
    with pytest.raises(InterruptedError, match=expected):
        GridSearchCV(estimator, {}, **OPTIONS, **options).fit(X, y)
