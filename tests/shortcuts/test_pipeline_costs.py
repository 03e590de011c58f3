"""Known steps have a finite time and a width, and the user's code has neither."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from shmtune.shortcuts.contract import Setting
from shmtune.shortcuts.equality import EqualityKeys
from shmtune.shortcuts.pipeline.costs import Costs
from shmtune.shortcuts.pipeline.steps import Step

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": RANDOM.random(3000),
        "b": RANDOM.random(3000),
        "kind": RANDOM.choice(list("xyz"), 3000),
        "town": pd.Categorical(RANDOM.integers(20, size=3000)),
    }
)
NUMBERS, NAMES = FRAME[["a", "b"]].to_numpy(), FRAME.columns[2:]
FILLED = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())


def guess(estimator, X, **params):
    setting = Setting(X, np.arange(3000) % 2, {}, 2400, 600, X.shape[1], 5, False, False, 2**40)
    return Costs(setting, EqualityKeys()).of([Step("step", estimator, params)])


def joiner(transformer, columns=NAMES, remainder="passthrough"):
    return ColumnTransformer([("names", transformer, columns)], remainder=remainder)


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (joiner(OneHotEncoder()), FRAME),
        (joiner(FILLED, ["kind"], "drop"), FRAME),
        (joiner(OneHotEncoder(max_categories=5), slice(2, 4)), FRAME),
        (joiner(OrdinalEncoder(), make_column_selector(dtype_exclude="number")), FRAME),
        (joiner(StandardScaler(), [0, 1], OneHotEncoder()), FRAME.to_numpy()),
        (FeatureUnion([("a", PolynomialFeatures(3)), ("b", FunctionTransformer(np.exp))]), NUMBERS),
        (KBinsDiscretizer(strategy="uniform"), NUMBERS),
        (SimpleImputer(), (9 * NUMBERS).astype(int)),
    ],
)
def test_known_steps_are_brief_and_as_wide_as_guessed(estimator, X):
    (seconds,), n_columns = guess(estimator, X)
    assert 0 < seconds < 0.1
    assert n_columns == estimator.fit_transform(X).shape[1]


class Own(StandardScaler):
    pass


@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        (joiner(Own()), {}),
        (joiner(OneHotEncoder()), {"names": Own()}),
        (joiner(OneHotEncoder(), lambda X: ["kind"]), {}),
        (joiner(OneHotEncoder(), ["no such column"]), {}),
        (joiner(KNNImputer(), ["a"]), {}),
        (SimpleImputer(), {"strategy": lambda values: 0}),
        (SelectKBest(mutual_info_classif), {}),
        (OneHotEncoder(), {}),  # which makes a column for each number
    ],
)
def test_other_steps_may_take_any_time(estimator, params):
    assert guess(estimator, FRAME, **params) == ((math.inf,), None)
