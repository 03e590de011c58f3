import numpy as np
from shortcut_cases import AWKWARD, Case, table
from sklearn.linear_model import ElasticNet, Lasso
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ALPHAS = {"alpha": [1e-3, 0.1, 30]}
DECLINED = {"timestamp": "scale the columns", "wide": "many columns", "float32": "float32"}
SERVED = [kind for kind in AWKWARD if kind not in DECLINED]


def lasso(name, data, estimator=None, grid=ALPHAS, methods="gram", **options):
    return Case(name, estimator or Lasso(), grid, data, methods, **options)


def declined(name, data, reason, estimator=None, **options):
    return lasso(name, data, estimator, methods="plain", reason=reason, **options)


def correlated():
    X, y = table(rows=120, columns=24)()
    return (X + 4 * X[:, -1:]) * np.geomspace(0.2, 5, 24), y


CASES = [
    *(lasso(kind, table(kind), weighted=i % 2) for i, kind in enumerate(SERVED)),
    *(lasso(kind, table(kind), methods=None, reason=why) for kind, why in DECLINED.items()),
    *(lasso(target, table(target=target)) for target in ("numbers", "column", "count")),
    lasso("sparse, weighted targets", table("sparse", "numbers"), ElasticNet(), weighted=True),
    lasso(
        "ratios and intercepts",
        table("collinear"),
        ElasticNet(),
        {"alpha": [0.1], "l1_ratio": [0, 0.5, 1], "fit_intercept": [True, False]},
        on_workers=True,
    ),
    lasso("positive", table(), Lasso(positive=True, precompute=True, warm_start=True)),
    lasso("random order", table("collinear"), Lasso(selection="random", random_state=0)),
    lasso(
        "random order while columns are screened out",
        correlated,
        Lasso(selection="random", random_state=0, tol=1e-2),
        {"alpha": np.geomspace(0.02, 2, 30)},
    ),
    lasso("no convergence", table("collinear"), Lasso(max_iter=2)),
    lasso("zero and bad alphas", table(), grid={"alpha": [0, -1, 1, 2]}, methods={"gram", "plain"}),
    lasso("NaN", table("nan"), methods="plain"),
    declined(
        "random order with a constant column",
        table("constant"),
        "random order",
        ElasticNet(selection="random", random_state=0),
    ),
    lasso(
        "a timestamp without an intercept",
        table("timestamp"),
        Lasso(fit_intercept=False),
        methods=None,
        reason="scale the columns",
    ),
    declined("a tiny tol", table(), "tol below", Lasso(tol=1e-14)),
    declined("a scorer that looks inside", table(), "inside", scoring=lambda m, X, y: m.n_iter_),
    declined("no memory", table(), "not fit in", options={"memory_limit": 20_000}),
    lasso(
        "a timestamp behind a scaler",
        table("timestamp"),
        make_pipeline(StandardScaler(), Lasso()),
        {"lasso__alpha": ALPHAS["alpha"]},
        methods="pipeline+gram",
    ),
    lasso("casp", "casp", scoring="neg_mean_squared_error"),
    lasso("a9a", "a9a", grid={"alpha": [1e-4, 1e-3, 1e-2, 0.03, 0.1]}),
]
