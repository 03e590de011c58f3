import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from shmtune.folds.fitting import Builder, build, limit_threads
from shmtune.shortcuts.equality import digest


@pytest.mark.parametrize(
    ("base", "params"),
    [
        (DummyClassifier(), {"random_state": np.int64(3)}),
        (DummyClassifier().fit([[0], [1]], [0, 1]), {"strategy": "uniform"}),
        (RandomForestClassifier(), {"max_depth": 3}),
        (XGBClassifier(n_jobs=1), {"max_depth": 3, "subsample": np.float64(0.5)}),
        (XGBRegressor(n_jobs=1), {"eta": 0.5}),
        (XGBRegressor(n_jobs=1, eta=0.5), {"eta": 0.1}),
        (StandardScaler().set_output(transform="pandas"), {"with_std": False}),
        (make_pipeline(StandardScaler(), DummyClassifier()), {"standardscaler__copy": False}),
    ],
)
def test_a_built_estimator_is_a_clone_with_the_parameters_set(base, params):
    builder = Builder(base)
    builder.build(params, 1).mark = "of an earlier fit"
    assert digest(builder.build(params, 1)) == digest(clone(base).set_params(**params))
    assert digest(builder.build({}, 1)) == digest(clone(base))


def test_no_fit_shares_a_mutable_parameter():
    weights = {0: 1, 1: 2}
    built = Builder(DecisionTreeClassifier()).build({"class_weight": weights}, 1)
    assert built.class_weight == weights
    assert built.class_weight is not weights


def test_a_bad_name_is_scikit_learns_error():
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        Builder(DecisionTreeClassifier()).build({"depth": 1}, 1)


def test_a_built_estimator_keeps_to_its_threads():
    assert Builder(KNeighborsClassifier()).build({"n_jobs": -1}, 1).n_jobs == 1
    assert Builder(XGBRegressor()).build({}, 1).n_jobs == 1


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"last__max_depth": 3, "scale__with_mean": False},
        {"last__class_weight": {0: 2}, "inner__columns__n_jobs": -1},
        {"scale": "passthrough", "verbose": True},
    ],
)
def test_a_pipeline_that_is_built_step_by_step_equals_a_clone(params, n_threads):
    columns = ColumnTransformer([("range", MinMaxScaler(), [0])], n_jobs=2)
    steps = [("scale", StandardScaler()), ("inner", Pipeline([("columns", columns)]))]
    base = Pipeline([*steps, ("last", RandomForestClassifier(n_jobs=-1))])
    for pipeline in (base, clone(base).set_output(transform="pandas")):
        builder, expected = Builder(pipeline), build(pipeline, params)
        limit_threads(expected, n_threads)
        first, second = builder.build(params, n_threads), builder.build(params, n_threads)
        assert digest(first) == digest(expected)
        parts = [
            {id(part) for part in each.get_params().values() if hasattr(part, "fit")}
            for each in (pipeline, first, second)
        ]
        assert len(set.union(*parts)) == sum(map(len, parts))
