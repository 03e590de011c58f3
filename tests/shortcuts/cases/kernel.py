import numpy as np
from shortcut_cases import AWKWARD, Case, table
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

C = {"C": [0.3, 5]}
KERNELS = {"kernel": ["rbf", "linear", "poly", "sigmoid"], "C": [0.3, 30]}
BINARY, CLASSES = table(target="binary"), table(target="classes")
PROBABILITIES = SVC(probability=True, random_state=0)


def case(name, estimator, data, methods="kernel", grid=C, **options):
    return Case(name, estimator, grid, data, methods, tolerance=0, **options)


def declined(name, estimator, data, reason, **options):
    return case(name, estimator, data, "plain", reason=reason, **options)


def inside(model, X, y):
    return model.support_vectors_.sum() + model.dual_coef_.sum() + model.score(X, y)


CASES = [
    *(case(kind, SVR(), table(kind), weighted=i % 2) for i, kind in enumerate(AWKWARD)),
    *(
        case(f"kernels, {kind}", SVR(coef0=0.5, gamma=0.05), table(kind, rows=90), grid=KERNELS)
        for kind in ("ordinary", "sparse")
    ),
    case("gammas", SVC(), CLASSES, grid={**C, "gamma": ["auto", 2]}, on_workers=True),
    case("wide gammas", SVR(), table("wide"), grid={"gamma": ["scale", 1e-3, 1e-2]}),
    case("ranks of repeated rows", SVC(), table("repeated", "binary"), scoring="roc_auc"),
    case("balanced", SVC(class_weight="balanced"), table(target="names"), weighted=True),
    case("broken ties", SVC(break_ties=True, class_weight={0: 2}), CLASSES),
    case("ties of pairs", SVC(break_ties=True, decision_function_shape="ovo"), CLASSES, None),
    case("probabilities", PROBABILITIES, CLASSES, scoring="neg_log_loss"),
    case("no probabilities", SVC(), BINARY, None, scoring="neg_log_loss"),
    case("no convergence", SVC(max_iter=5), BINARY),
    case("a hard margin", SVC(), BINARY, grid={"C": [1e5, 1e6, np.inf]}),
    case("no support vectors", SVR(epsilon=100), table()),
    case("a column of labels", SVC(), table(target="binary column")),
    case("a bad C", SVC(), BINARY, {"kernel", "plain"}, {"C": [-1, 1, 2]}),
    case("a bad tol", SVC(), BINARY, None, {"tol": [-1, 0.1]}),
    case("one class", SVC(), table(target="one class"), "plain"),
    case("NaN", SVR(), table("nan"), "plain"),
    case("a timestamp that drowns distances", SVR(gamma=1e-4), table("timestamp")),
    declined("a timestamp with a narrow kernel", SVR(gamma=0.1), table("timestamp"), "overflows"),
    case("a scorer", PROBABILITIES, table("frame", "names"), scoring=inside),
    case(
        "room for a few rows",
        SVC(),
        table(target="binary", rows=600),
        options={"memory_limit": 7_000_000},
    ),
    case(
        "few support vectors",
        SVC(),
        lambda: make_blobs(1500, centers=[[0, 0], [20, 20]], random_state=0),
        grid={"gamma": [0.01, 0.02, 0.03]},
    ),
    case(
        "overflow", SVC(kernel="poly", gamma=1, max_iter=9), table("timestamp", "binary"), "plain"
    ),
    declined("tiny classes", SVC(), lambda: make_blobs(180, centers=45, random_state=0), "so few"),
    declined("a kernel of its own", SVC(kernel=lambda a, b: a @ b.T), BINARY, "knows only"),
    declined("no memory", SVC(), BINARY, "not fit in", options={"memory_limit": 200_000}),
    declined(
        "a class without weight",
        SVC(),
        CLASSES,
        "no weight",
        fit_params={"sample_weight": np.minimum(CLASSES()[1], 1.0)},
    ),
    case(
        "behind a scaler",
        make_pipeline(StandardScaler(), SVC()),
        table("timestamp", "classes"),
        "pipeline+kernel",
        {"svc__C": C["C"]},
    ),
    case(
        "behind an encoder",
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), SVC()),
        table("tied", "binary"),
        "pipeline+kernel",
        {"svc__C": C["C"], "svc__gamma": ["scale", 0.5]},
        scoring="roc_auc",
    ),
    case("isolet", SVC(), "isolet", rows=300),
    case("a9a", SVC(), "a9a", rows=500, scoring="roc_auc"),
    case("casp", SVR(), "casp", rows=500),
]
