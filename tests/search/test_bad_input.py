"""Bad input gets scikit-learn's error or a clearer one. The folder's fixture looks for leaks."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from troubles import Trouble, table
from xgboost import XGBClassifier

from shmtune import GridSearchCV, RandomizedSearchCV

X, y = make_classification(60, 5, random_state=0)
ROUNDS = {"n_estimators": [2, 3]}


@pytest.mark.parametrize(
    ("grid", "labels", "error", "message"),
    [
        ({"C": [1]}, y[:-1], ValueError, "inconsistent numbers of samples"),
        ({"see": [1]}, y, ValueError, "Invalid parameter 'see'"),
        ([], y, ValueError, "No fits were performed"),
        ({"C": []}, y, ValueError, "non-empty sequence"),
        ({"C": 1}, y, TypeError, "needs to be a list"),
        ({"C": [-1]}, y, ValueError, "All the 5 fits failed"),
    ],
)
def test_errors_of_scikit_learn(grid, labels, error, message):
    with pytest.raises(error, match=message):
        GridSearchCV(LogisticRegression(), grid).fit(X, labels)


def test_a_parameter_that_lacks_its_step_is_given_in_full():
    pipeline = Pipeline([("model", LogisticRegression())])
    with pytest.raises(ValueError, match="Invalid parameter 'tol'") as caught:
        GridSearchCV(pipeline, {"tol": [1]}).fit(X, y)
    assert caught.value.__notes__ == ["For 'tol', write 'model__tol'."]


@pytest.mark.parametrize("error_score", [np.nan, "raise"])
@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (np.where(X > 1, np.inf, X), y, "Input data contains `inf`"),
        (X, y + 1, "Invalid classes inferred"),
        (X, np.array(["no", "yes"])[y], "Invalid classes inferred"),
    ],
)
def test_errors_of_xgboost(data, labels, message, error_score):
    with pytest.raises(ValueError, match=message):
        GridSearchCV(XGBClassifier(), ROUNDS, cv=2, error_score=error_score).fit(data, labels)


def test_a_parameter_that_xgboost_ignores_gets_its_warning():
    with pytest.warns(UserWarning, match="max_dept.*not used"):
        GridSearchCV(XGBClassifier(), {"max_dept": [2], **ROUNDS}, cv=2, refit=False).fit(X, y)


def test_the_booster_does_not_silence_xgboost():
    code = (
        "import numpy as np, shmtune, xgboost; X = np.arange(40.0).reshape(20, 2);"
        "shmtune.GridSearchCV(xgboost.XGBRegressor(), {}, n_jobs=1, refit=False).fit(X, X[:, 0]);"
        "print(xgboost.get_config()['verbosity'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def __deepcopy__(self, memo):
        return self

    def __call__(self, model, X, y):
        return 1.0


@pytest.mark.parametrize(
    ("estimator", "arguments", "named"),
    [
        (Trouble(folder=Locked()), {}, "the estimator"),
        (Trouble(), {"scoring": Locked()}, "the scorer"),
        (Trouble(), {"param_grid": {"folder": [Locked()]}}, "a candidate's parameters"),
    ],
)
def test_what_cannot_be_pickled_is_named_and_works_in_process(estimator, arguments, named):
    search = GridSearchCV(estimator, **{"param_grid": {"value": [0, 1]}} | arguments)
    assert f"sent {named}" in repr(search.fit(*table()).plan_)
    with pytest.raises(pickle.PicklingError, match=f"sent {named}.*drop n_jobs"):
        search.set_params(n_jobs=2).fit(*table())
    assert search.set_params(n_jobs=1).fit(*table()).best_score_ > 0


def test_data_beyond_the_machines_memory_is_refused():
    huge = np.broadcast_to(np.float64(1), (100, 10**11))
    with pytest.raises(MemoryError, match="No room for"):
        GridSearchCV(Trouble(), {"value": [0, 1]}).fit(huge, np.zeros(100))


def test_data_beyond_the_memory_limit_is_refused():
    with pytest.raises(MemoryError, match="more than the memory_limit"):
        GridSearchCV(Trouble(), {"value": [0, 1]}, memory_limit="1MB").fit(*table(100_000))


@pytest.mark.parametrize(
    "arguments",
    [
        {"n_jobs": 0},
        {"progress": "loud"},
        {"fit_timeout": 0},
        {"memory_limit": "plenty"},
        {"on_result": 3},
        {"checkpoint": 3},
    ],
)
def test_our_own_arguments_are_checked(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}|plenty"):
        GridSearchCV(Trouble(), {"value": [0]}, **arguments).fit(*table())


@pytest.mark.parametrize("size", [2000, 10**9])
def test_a_huge_search_is_refused_before_it_is_expanded(size):
    grid = dict.fromkeys(["value", "seconds", "folder"], range(size))
    with pytest.raises(ValueError, match="the limit is 10,000,000"):
        GridSearchCV(Trouble(), grid).fit(*table())
    with pytest.raises(ValueError, match="the limit is 10,000,000"):
        RandomizedSearchCV(Trouble(), {"value": range(10**9)}, n_iter=10**8).fit(*table())


def test_a_split_beyond_the_rows_is_an_error():
    with pytest.raises(IndexError, match="out of bounds"):
        GridSearchCV(Trouble(), {"value": [0]}, cv=[(np.array([0, 20]), [1])]).fit(*table())
