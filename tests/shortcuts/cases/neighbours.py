from shortcut_cases import AWKWARD, Case, table
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

SIZES = {"n_neighbors": [2, 9, 14]}
GRID = {"n_neighbors": [2, 8, 14], "weights": ["uniform", "distance"]}


def classifier(name, data, grid=SIZES, methods="neighbours", params=None, **options):
    return Case(name, KNeighborsClassifier(**params or {}), grid, data, methods, **options)


def regressor(name, data, grid=SIZES, **params):
    return Case(f"regressor, {name}", KNeighborsRegressor(**params), grid, data, "neighbours")


CASES = [
    *(classifier(kind, table(kind, "classes")) for kind in AWKWARD),
    *(
        regressor(f"{kind} by brute force", table(kind), algorithm="brute", weights="distance")
        for kind in ("tied", "integers", "repeated", "timestamp", "float32", "sparse")
    ),
    *(
        classifier(metric, table("tied", "binary", columns=17), params={"metric": metric})
        for metric in ("manhattan", "chebyshev", "cosine")
    ),
    *(classifier(t, table("tied", t)) for t in ("names", "labels", "binary column", "one class")),
    *(
        classifier(f"names by {metric}", table(target="names", columns=17), GRID, methods, params)
        # Before version 1.9, scikit-learn fails to count uniform votes by Manhattan distance.
        for metric, methods in [("euclidean", "neighbours"), ("manhattan", None)]
        for params in [{"metric": metric}]
    ),
    regressor("several targets", table("tied", "numbers"), algorithm="ball_tree", p=3),
    regressor("half the rows", table("tied"), {"n_neighbors": [3, 79, 80, 160]}),
    classifier("weights", table("tied", "classes"), GRID, on_workers=True),
    classifier("probabilities", table("repeated", "classes"), GRID, scoring="neg_log_loss"),
    classifier(
        "k above the rows",
        table(target="binary", rows=100),
        {"n_neighbors": [0, 1, 5, 67, 68]},
        {"neighbours", "plain"},
        reason="number of training rows",
    ),
    classifier("NaN", table("nan", "binary"), methods=None),
    classifier("a continuous target", table(), methods="plain"),
    *(
        classifier(reason, table(target="binary"), methods="plain", reason=reason, **options)
        for reason, options in {
            "Minkowski": {"params": {"metric": "canberra"}},
            "neither uniform": {"params": {"weights": lambda distances: 1 / (1 + distances)}},
            "inside": {"scoring": lambda model, X, y: model.kneighbors(X)[0].mean()},
            "not fit in": {"options": {"memory_limit": 20_000}},
        }.items()
    ),
    Case(
        "tied behind a scaler",
        make_pipeline(StandardScaler(), KNeighborsClassifier(algorithm="brute")),
        {"kneighborsclassifier__n_neighbors": SIZES["n_neighbors"]},
        table("tied", "classes"),
        "pipeline+neighbours",
    ),
    classifier("letter", "letter", GRID, rows=900),
    classifier(
        "screened",
        table("tied", "classes", rows=660, columns=17),
        {"n_neighbors": [1, 4], "weights": ["uniform", "distance"], "p": [1]},
        scoring=["accuracy", "neg_log_loss"],
    ),
    regressor("screened", table("tied", rows=660, columns=17), {"n_neighbors": [1, 4]}, p=1),
    classifier("a9a", "a9a", rows=600, scoring="roc_auc"),
    regressor("casp", "casp"),
]
