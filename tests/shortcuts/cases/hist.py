import numpy as np
import pandas as pd
from shortcut_cases import Case, table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from shmtune.booster.sklearn.sklearn_private import TAKES_X_VAL

SIZES = {"max_iter": [3, 1]}
SMALL = {"max_depth": 3, "max_iter": 2, "max_bins": 12, "min_samples_leaf": 5, "random_state": 0}
NUMBERS, CLASSES = table(), table(target="classes")


def regressor(**settings):
    return HistGradientBoostingRegressor(**SMALL | settings)


def classifier(**settings):
    return HistGradientBoostingClassifier(**SMALL | settings)


def case(name, estimator, data=NUMBERS, grid=SIZES, methods="booster", **options):
    return Case(name, estimator, grid, data, methods, tolerance=0, **options)


def refused(name, estimator, reason, data=NUMBERS, **options):
    return case(name, estimator, data, {"max_iter": [2]}, "plain", reason=reason, **options)


def rejected(name, estimator, data=NUMBERS, **options):
    return case(name, estimator, data, {"max_iter": [2]}, None, **options)


def categories():
    X, y = table(target="names")()
    frame = pd.DataFrame(X).add_prefix("x")
    levels = np.round(2 * X[:, 2]).astype(int).astype(str)
    return frame.assign(x2=pd.Categorical(np.where(X[:, 0] > 1, None, levels))), y


def one_category():
    X, y = NUMBERS()
    return np.column_stack([np.where(X[:, 0] > 0, 1, np.nan), X[:, 1]]), y


def inside(model, X, y):
    gains = sum(tree.nodes["gain"].sum() for trees in model._predictors for tree in trees)
    return gains + model.n_iter_ + model.train_score_.sum() + model.score(X, y)


STOPPING = {"early_stopping": True, "n_iter_no_change": 1, "learning_rate": 1.0}
HALVING = {"resource": "max_iter", "min_resources": 1, "max_resources": 4, "factor": 2}
X_VAL, Y_VAL = table(rows=50)()

CASES = [
    case("classes", classifier(max_features=0.5), CLASSES, scoring="neg_log_loss", on_workers=True),
    case("categories", classifier(class_weight="balanced"), categories, weighted=True),
    case("decision values", classifier(), table("integers", "binary"), scoring="roc_auc"),
    *(case(kind, regressor(), table(kind)) for kind in ("fortran", "lists")),
    case("a column as y", regressor(), table("nan", "column")),
    case("its own early stopping", regressor(**STOPPING), grid={"max_iter": [1, 9, 12]}),
    (case if TAKES_X_VAL else rejected)(
        "given rows to stop on", regressor(**STOPPING), fit_params={"X_val": X_VAL, "y_val": Y_VAL}
    ),
    case("a generator as seed", regressor(**STOPPING, random_state=np.random.RandomState(3))),
    case("a scorer that reads the trees", classifier(**STOPPING), categories, scoring=inside),
    case("halving", regressor(max_features=0.5), grid={"max_depth": [1, 2, 3, 4]}, halving=HALVING),
    case(
        "behind a scaler",
        make_pipeline(StandardScaler(), regressor(**STOPPING)),
        grid={"histgradientboostingregressor__max_iter": [1, 3]},
        methods="pipeline+booster",
    ),
    case(
        "sizes that are none", regressor(), grid={"max_iter": [0, 2]}, methods={"booster", "plain"}
    ),
    *(
        case(
            name,
            OneVsRestClassifier(classifier(early_stopping=stops)),
            CLASSES,
            {"estimator__max_iter": [1, 2]},
            "wrapper+booster",
            scoring="neg_log_loss",
        )
        for name, stops in (("one binning for all classes", False), ("a split by class", True))
    ),
    refused("a rate in float32", regressor(learning_rate=np.float32(0.3)), "float32"),
    refused("a warm start", regressor(warm_start=True), "warm_start"),
    refused("a function to stop on", regressor(scoring=inside), "scoring is a function"),
    refused("one category", regressor(categorical_features=[0]), None, one_category),
    rejected("sparse rows", regressor(), table("sparse")),
    rejected("negative counts", regressor(loss="poisson")),
    rejected("no quantile", regressor(loss="quantile")),
    rejected("monotone classes", classifier(monotonic_cst=[1] * 8), CLASSES),
    rejected("one class", classifier(), table(target="one class")),
    rejected(
        "unused rows", regressor(early_stopping=False), fit_params={"X_val": X_VAL, "y_val": Y_VAL}
    ),
]
