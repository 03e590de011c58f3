import numpy as np
from shortcut_cases import AWKWARD, Case, table
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ALPHAS = {"alpha": [1e-3, 1.0, 300]}
DENSE = [kind for kind in AWKWARD if kind != "sparse"]
MIXED = {"ridge", "plain"}


class Subclass(Ridge):
    pass


def size_of_coefficients(estimator, X, y):
    return np.abs(estimator.coef_).sum() + estimator.score(X, y)


def ridge(name, data, estimator=None, grid=ALPHAS, methods="ridge", **options):
    return Case(name, estimator or Ridge(), grid, data, methods, **options)


def classifier(name, data, grid=ALPHAS, **options):
    return ridge(f"classifier, {name}", data, RidgeClassifier(), grid, **options)


CASES = [
    *(ridge(kind, table(kind), weighted=i % 2) for i, kind in enumerate(DENSE)),
    *(
        ridge(f"svd, {kind}", table(kind, "numbers", 90), Ridge(solver="svd"), weighted=True)
        for kind in ("collinear", "wide", "float32")
    ),
    *(ridge(target, table(target=target)) for target in ("numbers", "column", "count")),
    *(
        classifier(kind, table(kind, "binary"), scoring="roc_auc")
        for kind in ("repeated", "integers", "timestamp", "float32", "wide")
    ),
    *(classifier(t, table("frame", t)) for t in ("names", "labels", "binary column", "one class")),
    classifier(
        "class weights",
        table(target="classes"),
        {**ALPHAS, "class_weight": ["balanced", {0: 3}]},
        weighted=True,
    ),
    ridge("intercepts", table(), grid={**ALPHAS, "fit_intercept": [True, False]}, on_workers=True),
    ridge("sparse", table("sparse"), methods="plain", reason="iterative"),
    ridge(
        "sparse, solved directly",
        table("sparse"),
        Ridge(solver="cholesky", fit_intercept=False),
        weighted=True,
    ),
    ridge("a singular system", table("wide", rows=60), grid={"alpha": [0, 1, 2]}, methods=None),
    ridge("no penalty", table("collinear"), grid={"alpha": [0, 1e-14, 1]}, methods=None),
    ridge("a bad alpha", table(), grid={"alpha": [-1, 1, 2, 3]}, methods=MIXED, reason="rejects"),
    ridge("a misspelt name", table(), grid={"alfa": [1, 2, 3]}, methods="plain"),
    ridge("NaN", table("nan"), methods="plain"),
    ridge("positive", table(), Ridge(positive=True), methods="plain", reason="iterative"),
    ridge("in place", table(), Ridge(copy_X=False), methods="plain", reason="copy_X"),
    ridge("a subclass", table(), Subclass(), methods="plain"),
    ridge("two candidates", table(), grid={"alpha": [1, 2]}, methods="plain", reason="fewer than"),
    ridge(
        "no memory", table(), methods="plain", reason="not fit in", options={"memory_limit": 20_000}
    ),
    ridge("a scorer that looks inside", table("frame"), scoring=size_of_coefficients),
    ridge(
        "behind a scaler",
        table("scales"),
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": ALPHAS["alpha"]},
        methods="pipeline+ridge",
    ),
    ridge("casp", "casp", scoring="neg_mean_squared_error"),
    classifier("letter", "letter"),
    classifier("isolet", "isolet", rows=400),
]
