import numpy as np
import pandas as pd
import sklearn
from shortcut_cases import Case, doubled_in_place, table
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KernelCenterer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC
from xgboost import XGBClassifier

from shmtune.versions import version_of

BINARY = table(target="binary")
SMOOTH = {"model__var_smoothing": [1e-9, 0.5]}
WEIGHTS = np.arange(240) % 3 + 0.5


def chain(model=None, **steps):
    return Pipeline([*steps.items(), ("model", GaussianNB() if model is None else model)])


def case(name, estimator, grid=SMOOTH, data=BINARY, methods="pipeline", **options):
    return Case(name, estimator, grid, data, methods, **{"scoring": "neg_log_loss", **options})


def mixed():
    X, y = BINARY()
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 4] > 1, np.nan, X[:, 1])})
    frame["kind"] = pd.Categorical(np.round(X[:, 2]).clip(-1, 1).astype(int).astype(str))
    frame["text"] = [" ".join(f"w{int(3 * abs(value))}" for value in row) for row in X]
    return frame.set_axis(np.arange(len(y))[::-1]), y


def joiner(**options):
    numbers = Pipeline([("impute", SimpleImputer()), ("scale", MinMaxScaler(clip=True))])
    branches = [
        ("numbers", numbers, make_column_selector(dtype_include="number")),
        ("kind", OneHotEncoder(sparse_output=False), ["kind"]),
        ("none", StandardScaler(), []),
    ]
    return ColumnTransformer(branches, **options)


def with_text():
    both = joiner(sparse_threshold=1.0, transformer_weights={"text": 3})
    both.transformers.append(("text", TfidfVectorizer(), "text"))
    return both


def kernel():
    X, y = BINARY()
    return X @ X.T, y


def looks_inside(pipeline, X, y):
    assert type(pipeline) is Pipeline
    return pipeline[0].mean_.sum() + pipeline[:-1].transform(X).sum() + pipeline.score(X, y)


def clipped_in_place(X):
    return np.clip(X, -1, 1, out=X)


class Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X + 1


class Relabels(Stateless):
    def fit(self, X, y):
        y[:20] = 1
        return self


SCALED = chain(scale=StandardScaler())
REDUCED = chain(scale=StandardScaler(), pca=PCA(3))
NESTED = chain(chain(pca=PCA(2)), first=Pipeline([("a", MinMaxScaler()), ("b", "passthrough")]))
SPLITS = {"cv": KFold(3, shuffle=True, random_state=0)}
if version_of(sklearn) < (1, 9):  # whose encoder takes no splitter
    SPLITS = {"cv": 3, "random_state": 0}
ENCODED = chain(code=TargetEncoder(**SPLITS))
IMPUTED = {"join__numbers__impute__strategy": ["mean", "median"]}
FOREST = RandomForestClassifier(random_state=0, max_depth=3)
SIZES = {"model__n_estimators": [2, 5]}
IN_TWO_WAYS = ["accuracy", "neg_log_loss"]

CASES = [
    case(
        "unseeded steps that draw nothing",
        chain(rank=QuantileTransformer(n_quantiles=50), scale=StandardScaler(), pca=PCA(3)),
        on_workers=True,
    ),
    *(
        case(f"{kind} rows", chain(scale=MaxAbsScaler()), data=table(kind, "names"))
        for kind in ("float32", "fortran", "frame", "lists", "timestamp")
    ),
    case("a fork", REDUCED, {**SMOOTH, "pca__n_components": [2, 4]}, scoring=IN_TWO_WAYS),
    case("steps of a candidate's own", REDUCED, {"pca__n_components": [2, 4]}, scoring=None),
    case(
        "swapped and skipped steps",
        REDUCED,
        [
            {"scale": [MinMaxScaler(), "passthrough", None], **SMOOTH},
            {"pca": [SelectKBest()], "pca__k": [2, 3], "model": [GaussianNB(var_smoothing=0.1)]},
            {"steps": [[("x", MinMaxScaler()), ("y", GaussianNB())]], "y__var_smoothing": [1, 2]},
        ],
        methods={"pipeline", "pipeline+duplicates"},  # None is "passthrough"
    ),
    case("nested pipelines", NESTED, {"model__pca__n_components": [2, 3]}),
    case("fit_transform is not transform", ENCODED, data=table("tied", "binary")),
    case(
        "train scores of a shortcut behind a target encoder",
        chain(KNeighborsClassifier(algorithm="brute"), code=ENCODED[0]),
        {"model__n_neighbors": [3, 5, 9]},
        table("tied", "binary"),
        None,
    ),
    case(
        "weights for two steps",
        REDUCED,
        {**SMOOTH, "pca__n_components": [2, 4]},
        fit_params={"scale__sample_weight": WEIGHTS, "model__sample_weight": WEIGHTS[::-1]},
    ),
    case("weights for no step", SCALED, methods=None, weighted=True),
    case(
        "a scorer that looks inside", REDUCED, {"pca__n_components": [2, 4]}, scoring=looks_inside
    ),
    case("a joiner", chain(join=joiner()), data=mixed),
    case("branches of a joiner", chain(join=joiner()), IMPUTED, mixed, on_workers=True),
    case(
        "branches that give frames",
        chain(
            join=joiner().set_output(transform="pandas"),
            pick=FunctionTransformer(lambda X: X[["numbers__b", "kind__kind_0"]]),
        ),
        {**SMOOTH, **IMPUTED, "join__numbers__scale": [MinMaxScaler(), "passthrough"]},
        mixed,
    ),
    case(
        "sparse and weighted branches",
        chain(MultinomialNB(), join=with_text()),
        {**IMPUTED, "join__text__use_idf": [True, False], "join__kind": ["drop", OneHotEncoder()]},
        mixed,
        "pipeline+text",
    ),
    case(
        "a precomputed kernel",
        chain(SVC(kernel="precomputed"), centre=KernelCenterer()),
        {"model__C": [0.1, 1]},
        kernel,
        scoring="roc_auc",
    ),
    case(
        "a last step that writes into X",
        chain(LinearRegression(copy_X=False), scale=MinMaxScaler()),
        {"model__fit_intercept": [True, False]},
        table(target="numbers"),
        scoring=None,
    ),
    case(
        "a transformer that changes its input each time",
        chain(double=FunctionTransformer(doubled_in_place)),
        methods="plain",
        reason="writes into its input",
        scoring=IN_TWO_WAYS,
    ),
    case(
        "a transformer that changes its input once",
        chain(clip=FunctionTransformer(clipped_in_place)),
        scoring=IN_TWO_WAYS,
    ),
    case("a transformer that writes into y", chain(a=Relabels()), methods="plain", reason="into y"),
    case("a stateless transformer", chain(a=Stateless())),
    case(
        "a nested pipeline that never looks fitted",
        chain(a=Pipeline([("b", Stateless())])),
        methods="plain",
    ),
    case(
        "a bad last step", SCALED, {"model__var_smoothing": [-1, 1]}, methods={"plain", "pipeline"}
    ),
    case(
        "a bad transformer",
        REDUCED,
        {**SMOOTH, "pca__n_components": [2, 99]},
        methods={"plain", "pipeline"},
    ),
    case("a bad name", SCALED, {**SMOOTH, "scale__nothing": [1]}, methods=None),
    case("a step that is no transformer", chain(a=GaussianNB()), methods=None),
    case(
        "nothing in common",
        SCALED,
        {"scale__with_std": [True, False]},
        methods="plain",
        reason="with no other candidate",
    ),
    case(
        "a verbose pipeline",
        Pipeline(SCALED.steps, verbose=True),
        methods="plain",
        reason="verbose is set",
    ),
    case("a seeded projection", chain(project=GaussianRandomProjection(3, random_state=0))),
    case(
        "an unseeded function",
        chain(pick=SelectKBest(mutual_info_classif, k="all")),
    ),
    case(
        "no room",
        SCALED,
        methods="plain",
        reason="no room",
        options={"memory_limit": 40_000},
    ),
    case(
        "rounds behind a scaler",
        chain(FOREST, scale=MinMaxScaler()),
        SIZES,
        methods="pipeline+rounds",
        without=("trees",),
    ),
    case("trees behind nothing", chain(FOREST), SIZES, methods="pipeline+trees"),
    case(
        "rounds for a scorer that looks inside",
        chain(FOREST, scale=StandardScaler()),
        SIZES,
        methods="pipeline+rounds",
        scoring=looks_inside,
        without=("trees",),
    ),
    case(
        "trees for a scorer that looks inside",
        chain(FOREST, scale=StandardScaler()),
        SIZES,
        methods="pipeline+trees",
        scoring=looks_inside,
    ),
    case(
        "ridge behind a scaler",
        chain(Ridge(), fill=SimpleImputer(), scale=StandardScaler()),
        {"model__alpha": [0.1, 1, 10, 100]},
        "housing",
        "pipeline+ridge",
        scoring=None,
        fit_params={"model__sample_weight": np.arange(1200) % 3 + 0.5},
    ),
    case(
        "a kernel behind a scaler",
        chain(SVC(), scale=StandardScaler()),
        {"model__C": [0.1, 0.3, 1, 3, 10, 30]},
        table(target="binary", rows=300, columns=300),
        "pipeline+kernel",
        scoring=None,
    ),
    case(
        "neighbours behind steps that differ",
        chain(KNeighborsClassifier(), scale=StandardScaler()),
        {"model__n_neighbors": [3, 5, 9], "scale__with_std": [True, False]},
        methods="pipeline+neighbours",
        scoring="roc_auc",
    ),
    case(
        "the booster behind a joiner",
        chain(XGBClassifier(n_estimators=4, n_jobs=1), join=joiner()),
        {**IMPUTED, "model__max_depth": [2, 3]},
        mixed,
        "pipeline+booster",
        tolerance=1e-5,
    ),
    case(
        "a real table",
        chain(fill=SimpleImputer(), scale=StandardScaler(), pca=PCA()),
        {**SMOOTH, "pca__n_components": [2, 4]},
        "adult",
    ),
]
