import warnings

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterSampler
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators

import shmtune
from shmtune import default_space
from shmtune.search.spaces import known_names

CLASSES = dict(all_estimators()) | vars(xgboost) | vars(lightgbm) | vars(catboost)
X, y = make_classification(80, 5, random_state=0)


@pytest.mark.parametrize("name", [name for name in known_names() if not name.startswith("Dask")])
def test_every_space_gives_candidates_that_fit(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where CatBoost writes its logs
    base = model = (CLASSES.get(name) or getattr(shmtune, name))()
    space = default_space(model)
    assert space
    space |= {key: [3] for key in ("n_estimators", "max_iter", "iterations") if key in space}
    space |= {"n_jobs": [1]} if "n_jobs" in model.get_params() else {}
    for params in ParameterSampler(space, 4, random_state=0):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = clone(base).set_params(**params)
            model.fit(X, y if is_classifier(model) else y + 1.0)
        assert np.isfinite(model.predict(X)).all()


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_space_of_a_logistic_regression_names_nothing_deprecated():
    (params,) = ParameterSampler(default_space(LogisticRegression()), 1, random_state=0)
    tuned, plain = LogisticRegression(**params).fit(X, y), LogisticRegression().fit(X, y)
    assert not np.allclose(tuned.coef_, plain.coef_)


def test_nested_pipelines_and_subclasses_get_their_last_steps_space():
    class Mine(SVC):
        pass

    model = make_pipeline(StandardScaler(), make_pipeline(Mine(kernel="linear")))
    assert list(default_space(model)) == ["pipeline__mine__C"]


@pytest.mark.parametrize("model", [GaussianNB(), xgboost.XGBRFClassifier()], ids=repr)
def test_an_unknown_estimator_is_told_the_known_ones(model):
    with pytest.raises(ValueError, match=f"{type(model).__name__}.*XGBClassifier.*KNeighbors"):
        default_space(model)
