from imblearn import FunctionSampler
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from shortcut_cases import Case, table
from sklearn import pipeline
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

BINARY = table(target="binary")
TREE, DEPTHS = DecisionTreeClassifier(random_state=0), {"model__max_depth": [3]}
OVER, UNDER = SMOTE(random_state=0), RandomUnderSampler(random_state=0)


def chain(model=TREE, kind=Pipeline, **steps):
    return kind([*steps.items(), ("model", model)])


def case(name, estimator, grid=DEPTHS, data=BINARY, methods="pipeline+trees", **options):
    return Case(name, estimator, grid, data, methods, **{"scoring": "roc_auc", **options})


def flipped(X, y):
    return X, 1 - y


def inside(whole, X, y):
    assert type(whole) is Pipeline
    return whole["sample"].sample_indices_.sum() + whole.score(X, y)


class Backwards(Pipeline):
    def fit(self, X, y):
        return super().fit(X[::-1], y[::-1])


Backwards.__name__ = "Pipeline"

CASES = [
    case("before a tree", chain(sample=OVER), data=table("frame", "binary"), tolerance=0),
    case(
        "between transformers, and swapped by the grid",
        chain(RidgeClassifier(), scale=StandardScaler(), sample=OVER, again=StandardScaler()),
        {
            "sample": [TomekLinks(), "passthrough"],
            "again__with_mean": [True, False],
            "model__alpha": [0.1, 10, 300],
        },
        methods="pipeline+ridge",
    ),
    case(
        "before XGBoost",
        chain(XGBClassifier(n_estimators=2), sample=OVER),
        methods="pipeline+booster",
        tolerance=1e-6,
    ),
    case("one that changes y alone", chain(sample=FunctionSampler(func=flipped))),
    case("a scorer that looks inside", chain(sample=UNDER), scoring=inside),
    case(
        "at the end of scikit-learn's pipeline",
        chain(chain(sample=OVER), pipeline.Pipeline, scale=StandardScaler()),
        {"model__model__max_depth": [3]},
    ),
    case(
        "inside a wrapper",
        CalibratedClassifierCV(chain(sample=UNDER), cv=2),
        {"estimator__model__max_depth": [3]},
        methods="wrapper+pipeline+trees",
    ),
    case(
        "before a wrapper",
        chain(CalibratedClassifierCV(TREE, cv=2), sample=OVER),
        {"model__estimator__max_depth": [3]},
        methods="pipeline+wrapper+trees",
    ),
    case("a subclass", chain(kind=Backwards, sample=UNDER), methods="plain"),
    case("in scikit-learn's pipeline", chain(kind=pipeline.Pipeline, sample=OVER), methods="plain"),
    case(
        "after a nested pipeline",
        chain(first=pipeline.make_pipeline(StandardScaler()), sample=OVER),
        methods="plain",
    ),
    case(
        "weights for the rows as they were",
        chain(sample=UNDER),
        fit_params={"model__sample_weight": [1.0] * 240},
        methods="plain",
    ),
]
