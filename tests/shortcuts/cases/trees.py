import numpy as np
import pandas as pd
from scipy import sparse
from shortcut_cases import AWKWARD, Case, table
from sklearn import ensemble, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

GRID = {"n_estimators": [3, 1], "max_depth": [None, 2, 30], "min_samples_split": [2, 9]}
SIZES = {"n_estimators": [3, 1]}
CLASSES = table(target="classes")
FOREST = ensemble.RandomForestClassifier(random_state=0)
MEANS = ensemble.RandomForestRegressor(random_state=0)
BOOSTER = ensemble.GradientBoostingClassifier(random_state=0, subsample=0.7)
TREE = tree.DecisionTreeClassifier(random_state=0)
HALVING = {"resource": "n_estimators", "min_resources": 2, "max_resources": 8, "factor": 2}


def case(name, estimator, grid=SIZES, data=CLASSES, methods="trees", **options):
    scoring = "neg_log_loss" if hasattr(estimator, "predict_proba") else None
    return Case(
        name, estimator, grid, data, methods, **{"scoring": scoring, "tolerance": 0} | options
    )


def left(name, estimator, reason, methods="rounds", **options):
    return case(name, estimator, methods=methods, reason=reason, **options)


def inside(model, X, y):
    last = np.ravel(model.estimators_)[-1].tree_
    return model.feature_importances_[0] + last.impurity.sum() + len(model.feature_names_in_)


def words():
    X, y = CLASSES()
    return pd.DataFrame(X.round().astype(str)).add_prefix("x"), y


def with_value(value):
    X, y = CLASSES()
    X[5, 2] = value
    return X, y


def nearly_empty():
    return sparse.eye_array(3000, format="csr"), np.arange(3000) % 2


CASES = [
    case("a forest", FOREST, GRID, on_workers=True),
    case("a forest of means", MEANS, GRID, table("tied"), weighted=True),
    *(case(f"{kind} rows", FOREST, data=table(kind, "names")) for kind in [*AWKWARD, "nan"]),
    case("a public table", FOREST, data="adult", scoring=["roc_auc", "f1", "neg_log_loss"]),
    case("extra trees", ensemble.ExtraTreesRegressor(random_state=0), GRID, table("nan")),
    case("one tree", TREE, {"ccp_alpha": np.linspace(0, 0.05, 40), "max_leaf_nodes": [9]}),
    case("boosting", BOOSTER, {**SIZES, "learning_rate": [0.1, 1]}, weighted=True),
    case("decision values", BOOSTER, data=table(target="binary"), scoring="roc_auc"),
    case("a generator", ensemble.ExtraTreesClassifier(random_state=np.random.RandomState(0))),
    case("a scorer that reads a forest", FOREST, GRID, table("frame", "names"), scoring=inside),
    case("a scorer that reads the rounds", BOOSTER, data=table("frame", "names"), scoring=inside),
    case("equal candidates", FOREST, {"n_estimators": [2, 3, 2]}, methods="duplicates+trees"),
    case("a continued forest", FOREST, {"max_depth": [1, 2, 3, 4]}, halving=HALVING),
    case("continued boosting", BOOSTER, {"max_depth": [1, 2, 3, 4]}, halving=HALVING),
    case("halving by rows", TREE, {"max_depth": [1, 2, 3, 4]}, halving={"random_state": 0}),
    case(
        "behind a one-hot encoder",
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), FOREST),
        {"randomforestclassifier__n_estimators": [3, 1]},
        words,
        "pipeline+trees",
        on_workers=True,
    ),
    case("sizes that are none", FOREST, {"n_estimators": [0, 2, 2.5]}, methods={"trees", "plain"}),
    case("NaN, which boosting rejects", BOOSTER, data=table("nan", "classes"), methods=None),
    case("infinity", FOREST, data=lambda: with_value(np.inf), methods=None),
    case("a value beyond float32", FOREST, data=lambda: with_value(1e300), methods=None),
    case("words", FOREST, data=lambda: (np.full((240, 2), "a"), CLASSES()[1]), methods=None),
    case("continuous classes", FOREST, data=table(), methods=None),
    left("several targets", MEANS, "several targets", data=table(target="numbers")),
    left("a column of targets", MEANS, "not one vector", data=table(target="column")),
    left("a nearly empty matrix", FOREST, "too sparse", data=nearly_empty),
    left(
        "another criterion",
        ensemble.RandomForestRegressor(criterion="absolute_error", max_depth=1, random_state=0),
        "criterion='absolute_error'",
        data=table(),
    ),
    left(
        "too few trees for out-of-bag scores",
        ensemble.RandomForestClassifier(oob_score=True, random_state=0),
        "out-of-bag",
    ),
    left("no room", FOREST, "would not fit", options={"memory_limit": 30_000}),
]
