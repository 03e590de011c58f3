import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from shortcut_cases import Case, table
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shmtune.versions import version_of

READS_POLARS = version_of(lightgbm) >= (4, 7)
SIZES = {"n_estimators": [3, 1]}
SMALL = {"n_estimators": 2, "num_leaves": 6, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
NUMBERS, CLASSES, BINARY = table(), table(target="classes"), table(target="binary")


def regressor(**settings):
    return LGBMRegressor(**SMALL | settings)


def classifier(**settings):
    return LGBMClassifier(**SMALL | settings)


def case(name, estimator, data=NUMBERS, grid=SIZES, methods="booster", **options):
    return Case(name, estimator, grid, data, methods, tolerance=0, **options)


def refused(name, estimator, reason, data=NUMBERS, **options):
    return case(name, estimator, data, {"n_estimators": [2]}, "plain", reason=reason, **options)


def rejected(name, estimator, data=NUMBERS, **options):
    return case(name, estimator, data, {"n_estimators": [2]}, None, **options)


def changed(change, data=NUMBERS):
    return lambda: (change(data()[0]), data()[1])


def with_categories(X):
    levels = np.round(2 * X[:, 2]).astype(int).astype(str)
    frame = pd.DataFrame(X).add_prefix("x ")
    return frame.assign(level=pd.Categorical(np.where(X[:, 0] > 1, None, levels)))


def inside(model, X, y):
    gains, shares = model.booster_.feature_importance("gain"), model.predict(X, pred_contrib=True)
    return gains[0] + shares[:, 1].sum() + model.n_iter_ + model.n_estimators + model.score(X, y)


GROUPS = {"min_data_per_group": 5, "cat_smooth": 2}
NAMED = changed(with_categories, table(target="names"))
HALVING = {"resource": "n_estimators", "min_resources": 1, "max_resources": 4, "factor": 2}
LEAVES = {"min_child_samples": [3, 30], "colsample_bytree": [0.5]}

CASES = [
    case("classes", classifier(), CLASSES, SIZES | LEAVES, scoring="neg_log_loss", on_workers=True),
    case("categories", classifier(class_weight={"a": 3}, **GROUPS), NAMED, weighted=True),
    case("decision values", classifier(), table("integers", "binary"), scoring="roc_auc"),
    case("a real table", classifier(is_unbalance=True), "adult", scoring="neg_brier_score"),
    *(case(kind, regressor(), table(kind)) for kind in ("timestamp", "sparse", "frame")),
    case("sparse columns", regressor(), changed(sparse.csc_matrix, table("tied"))),
    case(
        "polars",
        regressor(),
        changed(pl.DataFrame, table("nan")),
        methods="booster" if READS_POLARS else "rounds",
    ),
    case(
        "categories by number",
        regressor(**GROUPS),
        table("integers"),
        fit_params={"categorical_feature": [0, 2]},
    ),
    case("no first score", regressor(boost_from_average=False, feature_pre_filter=False)),
    case("another name for the rounds", regressor(num_trees=4)),
    case("a scorer that reads the model", classifier(**GROUPS), NAMED, scoring=inside),
    case("halving", regressor(subsample=0.7, subsample_freq=2), grid=LEAVES, halving=HALVING),
    case(
        "behind a scaler",
        make_pipeline(StandardScaler(), regressor()),
        grid={"lgbmregressor__n_estimators": [3, 1]},
        methods="pipeline+booster",
    ),
    case(
        "one class against the rest",
        OneVsRestClassifier(classifier()),
        CLASSES,
        {"estimator__n_estimators": [3, 1]},
        "wrapper+booster",
    ),
    refused("dart", regressor(boosting_type="dart"), "boosting_type='dart' is not covered"),
    refused("an unknown parameter", regressor(path_smooth=2.0), "path_smooth=2.0 is not covered"),
    refused("a generator", regressor(random_state=np.random.RandomState(0)), "is a generator"),
    refused("lists", regressor(), "X of type list", table("lists")),
    refused("one class", classifier(), "1 class", table(target="one class")),
    refused(
        "no usable column", regressor(min_child_samples=100), "can leave min_child_samples rows"
    ),
    refused("first scores", regressor(), "init_score", fit_params={"init_score": np.ones(240)}),
    rejected("a fraction of a leaf", regressor(num_leaves=6.0)),
    rejected("negative counts", regressor(objective="poisson")),
    rejected("a metric for other classes", classifier(metric="multi_error"), BINARY),
    rejected("a class that y lacks", classifier(class_weight={5: 2}), BINARY),
    rejected("a colon in a name", regressor(), changed(lambda X: pd.DataFrame(X).add_prefix("a:"))),
]
