import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from shortcut_cases import Case, table
from sklearn import ensemble
from xgboost import XGBClassifier, XGBRegressor

SIZES = {"n_estimators": [4, 1, 7]}
ITERATIONS = {"max_iter": [4, 1, 7]}
CLASSES = table(target="classes")
SEEDED = {"random_state": 0, "max_depth": 2}
# The booster leaves this way of finding splits to XGBoost.
APPROX = {"tree_method": "approx", "n_jobs": 1, "max_depth": 3}
QUIET = {"verbose": -1, "n_jobs": 1}


def case(name, estimator, grid=SIZES, data=CLASSES, methods="rounds", **options):
    scoring = "neg_log_loss" if hasattr(estimator, "predict_proba") else None
    options = {"scoring": scoring, "without": ("trees", "booster"), **options}
    return Case(name, estimator, grid, data, methods, **options)


def refused(name, estimator, reason, grid=SIZES, **options):
    return case(name, estimator, grid, methods="plain", reason=reason, **options)


def categories():
    X, y = CLASSES()
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(x0=pd.Categorical(np.round(X[:, 0]).clip(-1, 1).astype(str))), y


def importance(model, X, y):
    return float(model.feature_importances_[0]) + model.n_estimators + model.score(X, y)


def losses(model, X, y):
    staged = sum(1 for _ in model.staged_predict(X))
    return model.oob_score_ + model.train_score_.sum() + model.n_estimators_ + staged


FOREST = ensemble.RandomForestClassifier(**SEEDED)

CASES = [
    case("a forest", FOREST, {**SIZES, "max_features": [1, 1.0]}, weighted=True, on_workers=True),
    case("a forest on sparse rows", FOREST, data=table("sparse", "names")),
    case("a forest on a real table", FOREST, data="adult"),
    case("a scorer that reads the forest", FOREST, scoring=importance),
    case("extra trees", ensemble.ExtraTreesRegressor(**SEEDED), data=table("nan", "numbers")),
    case(
        "sizes that are none", FOREST, {"n_estimators": [0, 2, 2.5, 3]}, methods={"rounds", "plain"}
    ),
    case(
        "gradient boosting",
        ensemble.GradientBoostingClassifier(**SEEDED, subsample=0.6, max_features=3),
        weighted=True,
    ),
    case(
        "a scorer that reads the stages",
        ensemble.GradientBoostingRegressor(**SEEDED, subsample=0.6, loss="huber"),
        data=table("tied"),
        scoring=losses,
    ),
    case(
        "histograms", ensemble.HistGradientBoostingClassifier(max_depth=1), ITERATIONS, categories
    ),
    case(
        "histograms of sampled columns",
        ensemble.HistGradientBoostingRegressor(**SEEDED, max_features=0.5),
        ITERATIONS,
        table("nan"),
        scoring=lambda model, X, y: model.n_iter_ + model.score(X, y),
    ),
    case("XGBoost", XGBClassifier(**APPROX, subsample=0.7, colsample_bynode=0.5), weighted=True),
    case(
        "XGBoost on categories", XGBClassifier(**APPROX, enable_categorical=True), data=categories
    ),
    case(
        "a scorer that reads XGBoost's trees",
        XGBRegressor(**APPROX, num_parallel_tree=2, subsample=0.5),
        data=table("sparse", "numbers"),
        scoring=importance,
    ),
    case("LightGBM", LGBMClassifier(**QUIET, colsample_bytree=0.5), data=categories, weighted=True),
    case(
        "LightGBM rounds that find no split",
        LGBMRegressor(**QUIET, colsample_bytree=0.1, min_split_gain=15),
        {"n_estimators": [5, 12, 30]},
        table(),
    ),
    refused("a linear booster", XGBClassifier(booster="gblinear", n_jobs=1), "later rounds change"),
    refused(
        "LightGBM's dart", LGBMClassifier(**QUIET, boosting_type="dart"), "later rounds change"
    ),
    refused("an alias of the size", LGBMClassifier(**QUIET, num_trees=3), "num_trees"),
    refused("a scorer that reads LightGBM", LGBMClassifier(**QUIET), "inside", scoring=importance),
    refused("warm starts", ensemble.ExtraTreesClassifier(**SEEDED, warm_start=True), "warm_start"),
    refused(
        "early stopping",
        ensemble.GradientBoostingClassifier(**SEEDED, n_iter_no_change=1),
        "stops early",
    ),
    refused(
        "early stopping on histograms",
        ensemble.HistGradientBoostingClassifier(random_state=0, max_depth=1, early_stopping=True),
        "stops early",
        ITERATIONS,
    ),
]
