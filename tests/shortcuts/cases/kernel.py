import numpy as np
from shortcut_cases import AWKWARD, Case, table
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

C = {"C": [0.3, 5]}
BINARY, CLASSES = table(target="binary"), table(target="classes")


def case(name, estimator, data, methods="kernel", grid=C, **options):
    return Case(name, estimator, grid, data, methods, **options)


def declined(name, estimator, data, reason, **options):
    return case(name, estimator, data, "plain", reason=reason, **options)


CASES = [
    *(case(kind, SVR(), table(kind), weighted=i % 2) for i, kind in enumerate(AWKWARD)),
    *(
        case(f"{kernel}, {kind}", SVR(kernel=kernel, coef0=0.5, gamma=0.05), table(kind, rows=150))
        for kernel in ("linear", "poly", "sigmoid")
        for kind in ("ordinary", "sparse")
    ),
    case("gammas", SVC(), CLASSES, grid={**C, "gamma": ["auto", 2]}, on_workers=True),
    case("ranks of repeated rows", SVC(), table("repeated", "binary"), scoring="roc_auc"),
    case("balanced", SVC(class_weight="balanced"), table(target="names"), weighted=True),
    case("broken ties", SVC(break_ties=True, class_weight={0: 2}), CLASSES),
    case("probabilities", SVC(probability=True, random_state=0), CLASSES, scoring="neg_log_loss"),
    case("no probabilities", SVC(), BINARY, None, scoring="neg_log_loss"),
    case("no convergence", SVC(max_iter=5), BINARY),
    case("a column of labels", SVC(), table(target="binary column")),
    case("a bad C", SVC(), BINARY, {"kernel", "plain"}, {"C": [-1, 1, 2]}),
    case("one class", SVC(), table(target="one class"), "plain"),
    case("NaN", SVR(), table("nan"), "plain"),
    declined("a timestamp with a narrow kernel", SVR(gamma=0.1), table("timestamp"), "cancel"),
    declined("a kernel of its own", SVC(kernel=lambda a, b: a @ b.T), BINARY, "knows only"),
    declined("one for each kernel", SVC(), BINARY, "too few", grid={"gamma": [0.1, 1]}),
    declined("no memory", SVC(), BINARY, "not fit in", options={"memory_limit": 200_000}),
    declined("a scorer", SVC(), BINARY, "inside", scoring=lambda m, X, y: m.support_vectors_.sum()),
    declined(
        "few support vectors",
        SVC(),
        lambda: make_blobs(1500, centers=[[0, 0], [20, 20]], random_state=0),
        "so little",
    ),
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
    case("isolet", SVC(), "isolet", rows=300),
    case("a9a", SVC(), "a9a", rows=500, scoring="roc_auc"),
    case("casp", SVR(), "casp", rows=500),
]
