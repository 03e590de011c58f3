"""The searches that people run most, beside scikit-learn with n_jobs=-1, as a Markdown table.

Name some searches, or none for all of them and their weighted geometric mean. Each has five folds
and the refit. Each side is a fresh process, timed from `fit` to its end, with kernels compiled.
The public tables are read from the folder that SHMTUNE_TEST_DATA names.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from public_tables import frame_of, table_of
from scipy.stats import randint, uniform
from sklearn import model_selection
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import resample
from xgboost import XGBClassifier, XGBRegressor

import shmtune
from shmtune import cli
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.bench.workloads import FOREST_GRID
from shmtune.cli.search_spec import SearchSpec


class Row(NamedTuple):
    weight: int  # its share, in percent, of a model-labelled tally of 117 public searches
    table: str
    n_rows: int
    estimator: Any
    space: Any
    n_iter: int | None = None
    tolerance: float = 1e-9  # on each split's score

    def search(self):
        return SearchSpec(self.estimator, self.space, 5, n_iter=self.n_iter, refit=True)


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def encoded(model):
    numbers = ["age", "fnlgwt", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
    columns = ColumnTransformer(
        [("numbers", StandardScaler(), numbers)], remainder=OneHotEncoder(handle_unknown="ignore")
    )
    return Pipeline([("columns", columns), ("model", model)])


def of_model(**values):
    return {f"model__{name}": each for name, each in values.items()}


STRENGTHS = [0.001, 0.01, 0.1, 1, 10, 100]
SUITE = {
    "forest-grid": Row(22, "adult", 8_000, RandomForestClassifier(random_state=42), FOREST_GRID),
    "forest-random": Row(
        11,
        "housing",
        5_000,
        RandomForestRegressor(random_state=42),
        {
            "n_estimators": randint(50, 301),
            "max_depth": [None, 10, 20, 30],
            "min_samples_split": randint(2, 11),
            "min_samples_leaf": randint(1, 5),
            "max_features": ["sqrt", "log2", 1.0],
        },
        n_iter=20,
    ),
    "svc": Row(
        13,
        "bank",
        3_000,
        scaled(SVC()),
        # A linear kernel with C=100 takes libsvm minutes a fit on this table.
        of_model(C=[0.1, 1, 10], gamma=[1, 0.1, 0.01, 0.001], kernel=["rbf", "linear"]),
    ),
    "svr": Row(
        4,
        "casp",
        3_000,
        scaled(SVR()),
        of_model(C=[0.1, 1, 10, 100], gamma=["scale", 0.1, 0.01], kernel=["rbf", "linear"]),
        tolerance=1e-8,
    ),
    "xgboost-grid": Row(
        8,
        "bank",
        20_000,
        XGBClassifier(random_state=42),
        {
            "n_estimators": [100, 200, 300],
            "max_depth": [3, 5, 7],
            "learning_rate": [0.01, 0.1, 0.2],
            "subsample": [0.8, 1.0],
        },
    ),
    "xgboost-random": Row(
        8,
        "housing",
        20_000,
        XGBRegressor(random_state=42),
        {
            "n_estimators": randint(100, 501),
            "max_depth": randint(3, 11),
            "learning_rate": uniform(0.01, 0.29),
            "subsample": uniform(0.6, 0.4),
            "colsample_bytree": uniform(0.6, 0.4),
            "min_child_weight": randint(1, 8),
        },
        n_iter=20,
    ),
    "logistic": Row(
        11,
        "adult-frame",
        10_000,
        encoded(LogisticRegression(max_iter=1000, random_state=42)),
        [
            of_model(C=STRENGTHS, l1_ratio=[0], solver=["lbfgs"]),
            of_model(C=STRENGTHS, l1_ratio=[0, 1], solver=["liblinear", "saga"]),
        ],
        tolerance=1e-6,
    ),
    "neighbours": Row(
        5,
        "letter",
        10_000,
        scaled(KNeighborsClassifier()),
        of_model(
            n_neighbors=range(1, 22, 2),
            weights=["uniform", "distance"],
            metric=["euclidean", "manhattan"],
        ),
    ),
    "tree": Row(
        4,
        "adult",
        20_000,
        DecisionTreeClassifier(random_state=42),
        {
            "criterion": ["gini", "entropy"],
            "max_depth": [None, 5, 10, 15, 20],
            "min_samples_split": [2, 5, 10],
            "min_samples_leaf": [1, 2, 4],
        },
    ),
    "boosting": Row(
        4,
        "bank",
        5_000,
        GradientBoostingClassifier(random_state=42),
        {"n_estimators": [50, 100, 200], "learning_rate": [0.01, 0.1, 0.2], "max_depth": [3, 4, 5]},
    ),
    "text": Row(
        4,
        "pages",
        20_000,
        Pipeline([("words", TfidfVectorizer()), ("model", SGDClassifier(random_state=42))]),
        {
            "words__ngram_range": [(1, 1), (1, 2)],
            "words__min_df": [1, 3],
            "words__max_df": [0.5, 0.75, 1.0],
            "words__use_idf": [True, False],
            "model__alpha": [1e-4, 1e-5],
        },
    ),
    "ridge": Row(
        3, "casp", 20_000, scaled(Ridge()), of_model(alpha=np.logspace(-3, 3, 50)), tolerance=1e-8
    ),
    "lightgbm": Row(
        3,
        "adult",
        20_000,
        LGBMClassifier(random_state=42, verbose=-1, n_jobs=1),  # its best setting beside n_jobs=-1
        {
            "n_estimators": randint(100, 501),
            "num_leaves": randint(20, 151),
            "learning_rate": uniform(0.01, 0.19),
            "min_child_samples": randint(10, 101),
            "colsample_bytree": uniform(0.6, 0.4),
        },
        n_iter=20,
    ),
}
HEADER = """\
| Search | Weight | Table | scikit-learn | shmtune | Ratio | Scores | Method |
|---|---|---|---|---|---|---|---|"""


def load(row):
    """Return a seeded sample of the table. "pages" is the names of Facebook pages, by kind."""
    folder = Path(os.environ["SHMTUNE_TEST_DATA"])
    if row.table == "pages":
        pages = pd.read_csv(folder / "facebook_target.csv.gz", keep_default_na=False)
        X, y = pages["page_name"], pages["page_type"]
    else:
        name, _, as_frame = row.table.partition("-")
        X, y = (frame_of if as_frame else table_of)(folder, name)
    return resample(X, y, replace=False, n_samples=row.n_rows, random_state=0)


def compare(name):
    """Print one row. Return its ratio, and whether the scores and the winner agree."""
    row = SUITE[name]
    search, (X, y) = row.search(), load(row)
    (ours,) = run_fresh([(search.build(shmtune), X, y)]).outcomes
    (theirs,) = run_fresh([(search.build(model_selection, n_jobs=-1), X, y)]).outcomes
    gap = np.abs(np.subtract(ours["scores"], theirs["scores"])).max()
    agree = gap <= row.tolerance and ours["winner"] == theirs["winner"]
    ratio = theirs["seconds"] / ours["seconds"]
    scores = f"within {gap:.0e}" if gap else "equal"
    cells = [
        *(name, str(row.weight), f"{row.table}, {row.n_rows:,}"),
        *(f"{theirs['seconds']:.1f} s", f"{ours['seconds']:.2f} s", f"{ratio:.2f}×"),
        scores if agree else f"DIFFER by {gap:.0e}",
        ", ".join(ours["methods"]),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio, agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SEARCH", help=" ".join(SUITE))
    names = parser.parse_args().names or list(SUITE)
    if any(name not in SUITE for name in names):
        parser.error(f"name some of {', '.join(SUITE)}")
    cli.main(["compile"])
    print(HEADER, flush=True)
    ratios, agreements = zip(*map(compare, names), strict=True)
    mean = np.exp(np.average(np.log(ratios), weights=[SUITE[name].weight for name in names]))
    print(f"\nWeighted geometric mean: {mean:.2f}×, from {min(ratios):.2f}× to {max(ratios):.2f}×")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
