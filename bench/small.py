"""Small searches, beside scikit-learn's default and its n_jobs=-1, as a Markdown table.

Name some cases, or none for all. Each side is a fresh process, timed from `fit` to its end, with
kernels compiled. A case passes if it takes at most 10% or 0.3 s longer than the faster peer, with
equal scores. The first search with an estimator of the user's waits for workers, and is left out.
"""

import argparse
import os
import sys
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import shmtune
from shmtune import cli
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.search_spec import SearchSpec


class ShrunkenMeans(ClassifierMixin, BaseEstimator):
    """An estimator of the user's own."""

    def __init__(self, shrinkage=0.0):
        self.shrinkage = shrinkage

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        means = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        self.means_ = means + self.shrinkage * (X.mean(axis=0) - means)
        return self

    def predict(self, X):
        return self.classes_[((X[:, None] - self.means_) ** 2).sum(axis=2).argmin(axis=1)]


class Case(NamedTuple):
    estimator: Any
    grid: Any
    load: Any = load_iris
    n_searches: int = 1
    n_exempt: int = 0


def network(max_iter):
    return MLPClassifier(max_iter=max_iter, random_state=0)


STRENGTHS = {"C": [0.01, 0.1, 1, 10]}
ALPHAS = {"alpha": [1e-4, 1e-2]}
SHRINKAGES = {"shrinkage": [0, 0.1, 0.3, 0.5]}
CASES = {
    "first-logistic": Case(LogisticRegression(max_iter=1000), STRENGTHS),
    "first-svc": Case(SVC(), STRENGTHS | {"kernel": ["linear", "rbf"]}),
    "first-tree": Case(DecisionTreeClassifier(random_state=0), {"max_depth": [2, 3, 5, None]}),
    "first-xgboost": Case(XGBClassifier(n_estimators=20), {"max_depth": [2, 3]}),
    "fifteen": Case(SVC(), STRENGTHS | {"kernel": ["linear", "rbf"]}, n_searches=15),
    "mlp-small": Case(network(200), ALPHAS),
    "mlp-four-small": Case(network(200), ALPHAS, n_searches=4),
    "mlp-middling": Case(network(40), ALPHAS | {"hidden_layer_sizes": [50, 100]}, load_digits),
    "own": Case(ShrunkenMeans(), SHRINKAGES, n_searches=2, n_exempt=1),
    "own-fifteen": Case(ShrunkenMeans(), SHRINKAGES, n_searches=15, n_exempt=1),
}
HEADER = """\
| Case | scikit-learn | with n_jobs=-1 | shmtune | Allowed | Verdict |
|---|---|---|---|---|---|"""


def run(case, library, **options):
    """Return the seconds of all the searches that count, and their scores."""
    spec, (X, y) = SearchSpec(case.estimator, case.grid, 5, refit=True), case.load(return_X_y=True)
    fits = [(spec.build(library, **options), X, y) for _ in range(case.n_searches)]
    outcomes = run_fresh(fits).outcomes
    seconds = sum(each["seconds"] for each in outcomes[case.n_exempt :])
    return seconds, [each["scores"] for each in outcomes]


def compare(name):
    """Print one row, and return whether it passes."""
    case = CASES[name]
    (serial, expected), (parallel, _) = (run(case, model_selection, n_jobs=n) for n in (None, -1))
    ours, scores = run(case, shmtune)
    faster = min(serial, parallel)
    allowed = max(1.1 * faster, faster + 0.3)
    verdict = "passes" if ours <= allowed else "TOO SLOW"
    verdict = verdict if np.array_equal(scores, expected) else "SCORES DIFFER"
    times = (f"{seconds:.2f} s" for seconds in (serial, parallel, ours, allowed))
    print(f"| {' | '.join([name, *times, verdict])} |", flush=True)
    return verdict == "passes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=" ".join(CASES))
    names = parser.parse_args().names or list(CASES)
    if any(name not in CASES for name in names):
        parser.error(f"name some of {', '.join(CASES)}")
    os.environ["PYTHONWARNINGS"] = "ignore:Stochastic Optimizer"
    cli.main(["compile"])
    print(HEADER, flush=True)
    verdicts = [compare(name) for name in names]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
