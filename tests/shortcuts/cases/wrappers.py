import numpy as np
import sklearn
from shortcut_cases import Case, doubled_in_place, table
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, KFold, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from shmtune.versions import version_of

HAS_TEMPERATURE = version_of(sklearn) >= (1, 8)
BINARY, CLASSES = table(target="binary"), table(target="classes")
NUMBERS, LABELS = table(target="numbers"), table(target="labels")
FOREST = RandomForestClassifier(random_state=0, max_depth=3)
TREE = DecisionTreeClassifier(random_state=0)
BOOSTER = XGBClassifier(max_depth=2)
ALPHAS, SIZES = {"alpha": [0.1, 10, 300]}, {"n_estimators": [1, 3]}
DEPTHS, COSTS = {"max_depth": [3]}, {"C": [0.1, 3]}
HALVING = {"min_resources": 2, "max_resources": 4, "factor": 2}


def under(grid, *path):
    return {"__".join([*(path or ["estimator"]), name]): values for name, values in grid.items()}


def case(name, estimator, grid, data, inner, **options):
    method = inner if "wrapper" in inner or inner == "plain" else f"wrapper+{inner}"
    return Case(name, estimator, grid, data, method, **options)


def calibrated(model, **options):
    return CalibratedClassifierCV(model, **{"cv": 2, **options})


def tuned(model, **options):
    return TunedThresholdClassifierCV(model, **{"cv": 2, "thresholds": 5, **options})


def warped(model):
    return TransformedTargetRegressor(model, func=np.arcsinh, inverse_func=np.sinh)


def chain(model, step=None):
    return Pipeline([("step", step or StandardScaler()), ("model", model)])


def inside(wrapper, X, y):
    forests = [each.estimator for each in wrapper.calibrated_classifiers_]
    assert {type(each) for each in [wrapper.estimator, *forests]} == {RandomForestClassifier}
    return sum(each.feature_importances_[0] for each in forests) + wrapper.score(X, y)


def centred_by_batch(X):
    return X - X.mean(axis=0)


def with_a_constant_label():
    X, y = LABELS()
    return X, np.column_stack([y, np.ones(len(y), int)])


def with_a_rare_class():
    X, y = CLASSES()
    return X, np.where(np.arange(len(y)) < 3, 3, y)


class SortedFolds(KFold):
    def split(self, X, y=None, groups=None):
        order = np.argsort(X[:, 0])
        return ((order[train], order[test]) for train, test in super().split(X))


class Shifted(TransformedTargetRegressor):
    def fit(self, X, y):
        return super().fit(X + 1, y)


LOG_LOSS = {"scoring": "neg_log_loss"}
IN_A_CHAIN = under(DEPTHS, "estimator", "model")
RIDGES = under(ALPHAS, "regressor")

CASES = [
    case("a transformed target", warped(Ridge()), RIDGES, table("frame"), "ridge", weighted=True),
    case(
        "a warning of the wrapper's",
        TransformedTargetRegressor(Lasso(), func=np.tanh, inverse_func=np.sinh),
        under({"alpha": [0.01, 0.1, 1]}, "regressor"),
        table(),
        "gram",
    ),
    case(
        "a forest for each target",
        MultiOutputRegressor(RandomForestRegressor(random_state=0)),
        under(SIZES | {"max_depth": [2, 4]}),
        NUMBERS,
        "trees",
        weighted=True,
        tolerance=0,
    ),
    case(
        "neighbours for each label",
        MultiOutputClassifier(KNeighborsClassifier()),
        under({"n_neighbors": [1, 4]}),
        LABELS,
        "neighbours",
        options={"return_train_score": False},
    ),
    case(
        "probabilities for each label",
        MultiOutputClassifier(TREE),
        under(DEPTHS),
        table("sparse", "labels"),
        "trees",
        scoring=["roc_auc", "f1_macro"],
    ),
    case("one kernel", OneVsRestClassifier(SVC()), under(COSTS), table(target="names"), "kernel"),
    case(
        "XGBoost for each class",
        OneVsRestClassifier(BOOSTER),
        under(SIZES),
        CLASSES,
        "booster",
        tolerance=1e-6,
        on_workers=True,
        **LOG_LOSS,
    ),
    case(
        "a constant label",
        OneVsRestClassifier(RidgeClassifier()),
        under(ALPHAS),
        with_a_constant_label,
        "ridge",
    ),
    Case(
        "calibration in each way",
        calibrated(TREE),
        under(DEPTHS) | {"method": ["sigmoid", "isotonic", *["temperature"] * HAS_TEMPERATURE]},
        table("frame", "binary"),
        {"wrapper+duplicates+trees", *["wrapper+trees"] * HAS_TEMPERATURE},
        tolerance=0,
        weighted=True,
        **LOG_LOSS,
    ),
    case(
        "a calibrated machine behind a scaler",
        calibrated(chain(SVC()), ensemble=False),
        under(COSTS, "estimator", "model"),
        BINARY,
        "pipeline+kernel",
        **LOG_LOSS,
    ),
    case(
        "weights that a pipeline does not take",
        calibrated(chain(TREE)),
        IN_A_CHAIN,
        BINARY,
        "pipeline+trees",
        weighted=True,
        **LOG_LOSS,
    ),
    case(
        "a transformer that sees the whole batch",
        calibrated(chain(TREE, FunctionTransformer(centred_by_batch))),
        IN_A_CHAIN,
        BINARY,
        "pipeline+trees",
        **LOG_LOSS,
    ),
    case(
        "a shared step before a plain fit",
        OneVsRestClassifier(chain(GaussianNB())),
        under({"var_smoothing": [1e-9, 0.1, 0.5]}, "estimator", "model"),
        CLASSES,
        "pipeline",
    ),
    case(
        "a shared step that saves less than the wrapper costs",
        calibrated(chain(GaussianNB())),
        under({"var_smoothing": [1e-9, 0.5]}, "estimator", "model"),
        BINARY,
        "plain",
        reason="cost more than it saves",
    ),
    case(
        "a scorer that looks inside",
        calibrated(FOREST),
        under(SIZES),
        BINARY,
        "trees",
        scoring=inside,
    ),
    case("a tuned threshold", tuned(FOREST), under(SIZES), BINARY, "trees", tolerance=0),
    case(
        "a threshold from one split",
        tuned(RidgeClassifier(), cv=0.3, refit=False, random_state=0, scoring="f1"),
        under(ALPHAS),
        table("lists", "binary"),
        "ridge",
    ),
    case(
        "fixed thresholds share one fit",
        FixedThresholdClassifier(LogisticRegression()),
        {"threshold": [0.3, 0.6]},
        BINARY,
        "duplicates",
    ),
    case(
        "wrappers and pipelines in each other",
        chain(OneVsRestClassifier(calibrated(chain(TREE)))),
        under(IN_A_CHAIN, "model", "estimator"),
        BINARY,
        "pipeline+wrapper+wrapper+pipeline+trees",
        **LOG_LOSS,
    ),
    case(
        "behind a step with its own fit_transform",
        chain(warped(Ridge()), PCA(3)),
        under(RIDGES, "model"),
        table(),
        "pipeline+wrapper+ridge",
    ),
    case(
        "continued fits",
        calibrated(FOREST),
        under({"max_depth": [2, 4]}),
        BINARY,
        "trees",
        halving={"resource": "estimator__n_estimators", **HALVING},
        tolerance=0,
        **LOG_LOSS,
    ),
    case(
        "continued fits behind a pipeline",
        chain(OneVsRestClassifier(GradientBoostingClassifier(random_state=0))),
        under({"max_depth": [1, 2]}, "model", "estimator"),
        BINARY,
        "pipeline+wrapper+continued",
        halving={"resource": "model__estimator__n_estimators", **HALVING},
        tolerance=0,
        without=("trees",),
        **LOG_LOSS,
    ),
    case(
        "a step that writes into rows that the next fit reads",
        OneVsRestClassifier(chain(TREE, FunctionTransformer(doubled_in_place))),
        IN_A_CHAIN,
        CLASSES,
        "plain",
        reason="writes into its input",
    ),
    case(
        "an estimator that does so",
        MultiOutputRegressor(Ridge(copy_X=False)),
        under(ALPHAS),
        NUMBERS,
        "plain",
        reason="may write into rows",
    ),
    case(
        "a splitter that reads X",
        calibrated(TREE, cv=SortedFolds(2)),
        under(DEPTHS),
        BINARY,
        "plain",
        reason="may read X",
    ),
    case(
        "nothing to gain",
        OneVsRestClassifier(GaussianNB()),
        under({"var_smoothing": [1e-9, 0.5]}),
        CLASSES,
        "plain",
        reason="no shortcut serves the estimator that it wraps",
    ),
    case("a subclass", Shifted(Ridge()), RIDGES, table(), "plain"),
    case("too rare a class", calibrated(TREE, cv=3), under(DEPTHS), with_a_rare_class, "plain"),
    Case(
        "a bad value beside good ones",
        MultiOutputRegressor(Ridge()),
        under({"alpha": [-1, 1, 10, 100]}),
        NUMBERS,
        {"wrapper+ridge", "plain"},
    ),
    Case(
        "constant predictions beside good ones",
        tuned(TREE),
        under({"min_samples_split": [500, 20]}),
        BINARY,
        {"wrapper+trees", "plain"},
    ),
]
