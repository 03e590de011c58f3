import numpy as np
from logistic_problems import both_penalties, penalty, rows_of
from scipy import sparse
from shortcut_cases import Case, table
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import shmtune.logistic.kernels  # noqa: F401  With them loaded, the kernels serve small fits too.
from shmtune.logistic.sklearn_private import HAS_MULTI_CLASS

MODEL, BINARY = LogisticRegression(random_state=0, max_iter=30), table(target="binary")
SAGA = LogisticRegression(solver="saga", random_state=0, max_iter=30)
COSTS = {"C": [0.01, 1, 100]}
SOLVERS = [{"solver": ["lbfgs", "sag"]}, {"solver": ["saga", "liblinear"], **both_penalties()}]
MIXES = {"penalty": ["elasticnet"]} if HAS_MULTI_CLASS else {}
MIXED = {"logistic", "plain"}


def case(name, model, grid, rows, methods="logistic", **options):
    options = {"scoring": "neg_log_loss", "tolerance": 0} | options
    return Case(name, model, grid, rows, methods, **options)


def long_indices():
    X, y = rows_of(0, "sparse")
    return sparse.csr_array((X.data, X.indices.astype(int), X.indptr.astype(int)), X.shape), y


def repeated_cells():
    X, y = rows_of(0, "sparse")
    return sparse.csr_array((X.data, X.indices // 2, X.indptr), X.shape), y


def norm(model, X, y):
    return float(abs(model.coef_).sum() + model.n_iter_[0])


CASES = [
    case("ordinary", MODEL, SOLVERS, BINARY, on_workers=True),
    *(
        case(kind, MODEL, SOLVERS, table(kind, "binary"))
        for kind in ("collinear", "timestamp", "float32", "fortran", "sparse", "frame", "integers")
    ),
    case(
        "weights",
        MODEL,
        [{**grid, "class_weight": ["balanced"]} for grid in SOLVERS],
        BINARY,
        weighted=True,
        scoring=None,
    ),
    case(
        "three classes",
        MODEL,
        SOLVERS,
        table(target="names"),
        "logistic" if HAS_MULTI_CLASS else MIXED,
    ),
    case("a column of classes", MODEL, COSTS, table(target="binary column")),
    case("no penalty", SAGA, {"C": [1, np.inf], "l1_ratio": [0, 0.5]} | MIXES, BINARY),
    case("dual", MODEL, {"solver": ["liblinear"], "dual": [True], **COSTS}, BINARY),
    case(
        "rejected",
        MODEL,
        {"solver": ["lbfgs"], **both_penalties(), **COSTS},
        BINARY,
        MIXED,
        reason="rejects",
    ),
    case("a rejected value", MODEL, {"warm_start": [False, 3], **COSTS}, BINARY, None),
    case("no tolerance", MODEL, {"solver": ["liblinear"], "tol": [0, 0.1, 1]}, BINARY, MIXED),
    case("an unknown class", MODEL, {"class_weight": [None, {7: 2}], **COSTS}, BINARY, MIXED),
    case("a generator", SAGA, {"random_state": [np.random.RandomState(0)], **COSTS}, BINARY),
    case("long indices", MODEL, SOLVERS, long_indices, None),
    case("repeated cells", MODEL, SOLVERS, repeated_cells),
    case("gaps", MODEL, COSTS, table("nan", "binary"), "plain"),
    case("one class", MODEL, COSTS, table(target="one class"), "plain"),
    case("too few", MODEL, {"C": [1, 2]}, BINARY, "plain", reason="fewer than 3"),
    case("a callable scorer", MODEL, SOLVERS, BINARY, scoring=norm),
    case(
        "behind an encoder",
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), SAGA),
        {"logisticregression__C": [0.1, 10], **both_penalties("logisticregression__")},
        table("tied", "classes"),
        "pipeline+logistic",
    ),
    case(
        "one against the rest",
        OneVsRestClassifier(LogisticRegression(solver="liblinear", **penalty(1), random_state=0)),
        {"estimator__C": COSTS["C"]},
        table(target="classes"),
        "wrapper+logistic",
    ),
    case(
        "calibrated",
        CalibratedClassifierCV(SAGA, cv=2),
        {"estimator__C": COSTS["C"]},
        BINARY,
        "wrapper+logistic",
    ),
]
