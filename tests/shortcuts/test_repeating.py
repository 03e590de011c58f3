"""Steps that draw in `transform`, or write into their input, get scikit-learn's scores anywhere."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from shortcut_cases import table
from sklearn import model_selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import VotingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsTransformer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import shmtune

X, y = table(target="binary", rows=90, columns=4)()
X = 3 * X + 2
GAPS = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
TWO_CALLS = ["accuracy", "neg_log_loss"]
SMOOTH = {"model__var_smoothing": [1e-9, 0.5]}


class Step(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.random_, self.n_calls_ = np.random.default_rng(0), 0
        return self


class Jitter(Step):
    def transform(self, X):
        return X + self.random_.standard_normal(X.shape)


class Tires(Step):
    """Its first calls agree, so only its state gives it away."""

    def transform(self, X):
        self.n_calls_ += 1
        return X + (self.n_calls_ > 3)


class Hides(Step):
    def fit(self, X, y=None):
        random = np.random.default_rng(0)
        self.noise_ = lambda shape: random.standard_normal(shape)
        return self

    def transform(self, X):
        return X + self.noise_(X.shape)


class WritesInFit(Step):
    def fit(self, X, y=None):
        X += 1
        return super().fit(X)

    def transform(self, X):
        return X.copy()


STEPS = {
    "jitter": Jitter(),
    "tires": Tires(),
    "hides": Hides(),
    "writes in fit": WritesInFit(),
    "scales in place": StandardScaler(copy=False),
    "clips in place": FunctionTransformer(lambda X: np.clip(X, 0, 3, out=X)),
    "view": FunctionTransformer(lambda X: X[:, ::-1]),
    "identity": FunctionTransformer(),
    "copies": MinMaxScaler((-2, 5)),
}
LASTS = [
    GaussianNB(),
    GaussianNB(),
    VotingClassifier(
        [("a", make_pipeline(StandardScaler(copy=False), GaussianNB()))], voting="soft"
    ),
]


def twice(model, X, y):
    return log_loss(y, model.predict_proba(X)) + model.score(X, y) + X.mean()


def compare(pipeline, grid, X=X, **options):
    options = {"cv": 2, "refit": False, "scoring": TWO_CALLS, "error_score": "raise"} | options
    theirs = model_selection.GridSearchCV(pipeline, grid, **options).fit(X.copy(), y)
    ours = shmtune.GridSearchCV(pipeline, grid, n_jobs=1, **options).fit(X.copy(), y)
    for key in (key for key in theirs.cv_results_ if key.startswith("split")):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], 1e-8, err_msg=key)
    return ours


def random_search(seed):
    random = np.random.default_rng(seed)

    def pick(values):
        return values[random.integers(len(values))]

    def step():
        return STEPS[pick([*STEPS, "identity", "view", "copies", "copies"])]

    def columns():
        return pick([[0, 1], [0, 1, 2, 3], slice(0, 2), slice(0, 4)])

    steps, grid = [], {}
    for name in "abc"[: random.integers(1, 4)]:
        shape = pick(["bare", "bare", "nested", "union", "columns"]) if name != "c" else "bare"
        pair = Pipeline([("x", step()), ("y", step())])
        joined = [("x", step(), columns()), ("y", pair, [0, 1]), ("z", "passthrough", columns())]
        made, path = {
            "bare": (step(), name),
            "nested": (pair, f"{name}__y"),
            "union": (FeatureUnion([("x", step()), ("y", step())]), f"{name}__y"),
            "columns": (ColumnTransformer(joined), f"{name}__y__y"),
        }[shape]
        steps.append((name, made))
        if random.random() < 0.5:
            grid[path] = [step(), step()]
    last = pick(LASTS)
    if not grid or random.random() < 0.5:
        grid |= SMOOTH if last is not LASTS[-1] else {"model__weights": [[1], [2]]}
    options = {
        "scoring": pick([TWO_CALLS, TWO_CALLS, "neg_log_loss", twice]),
        "return_train_score": pick([False, True]),
    }
    return Pipeline([*steps, ("model", last)]), grid, options


@pytest.mark.parametrize("seed", range(60))
def test_any_arrangement_of_awkward_steps_gets_scikit_learns_scores(seed):
    pipeline, grid, options = random_search(seed)
    compare(pipeline, grid, **options)


DRAWS = IterativeImputer(sample_posterior=True, random_state=0, max_iter=1)


@pytest.mark.parametrize(
    "step",
    [
        DRAWS,
        make_pipeline(FunctionTransformer(), DRAWS),
        FeatureUnion([("a", SimpleImputer()), ("b", DRAWS)]),
        ColumnTransformer([("a", SimpleImputer(), [0]), ("b", DRAWS, [1, 2, 3])]),
    ],
    ids=lambda step: type(step).__name__,
)
def test_an_imputer_that_draws_in_transform_is_not_shared(step):
    pipeline = Pipeline([("fill", step), ("model", LogisticRegression())])
    found = compare(pipeline, {"model__C": [0.1, 1]}, GAPS, return_train_score=True)
    assert set(found.trials_["method"]) == {"plain"}
    assert "gives another result" in str(found.plan_)


@pytest.mark.parametrize(("copy", "method"), [(False, "plain"), (True, "pipeline")])
@pytest.mark.parametrize("grid", [{}, SMOOTH])
def test_a_tuned_step_may_work_in_place_only_on_a_copy(grid, copy, method):
    steps = [("fill", SimpleImputer(copy=copy)), ("scale", StandardScaler(copy=False))]
    pipeline = Pipeline([*steps, ("model", GaussianNB())])
    found = compare(pipeline, {"scale__with_std": [True, False], **grid})
    assert set(found.trials_["method"]) == {method}


def test_a_last_step_that_writes_as_it_predicts_gets_scikit_learns_scores():
    pipeline = Pipeline([("scale", MinMaxScaler()), ("model", LASTS[-1])])
    assert "writes into its input" in str(compare(pipeline, {"model__weights": [[1], [2]]}).plan_)


@pytest.mark.parametrize(
    "step",
    [
        IterativeImputer(random_state=0),
        make_pipeline(PCA(), StandardScaler(copy=False)),
        make_pipeline(KNeighborsTransformer(), FunctionTransformer(lambda X: X.toarray())),
    ],
)
def test_steps_that_repeat_themselves_are_still_shared(step):
    found = compare(Pipeline([("a", step), ("model", GaussianNB())]), SMOOTH)
    assert set(found.trials_["method"]) == {"pipeline"}
