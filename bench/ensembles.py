"""Test loss of `search.ensemble` against that of the single winner, on the public tables.

    SHMTUNE_TEST_DATA=... python bench/ensembles.py [--rows 3000] [--seeds 3] [TABLE ...]

Each search draws candidates of four families. Its rows are a sample of the table, and up to 10,000
of the others are the test rows. The loss is log loss, or squared error for housing and casp.
"""

import argparse
import os
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.stats import loguniform, randint, uniform
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterSampler, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

from shmtune import GridSearchCV

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from public_tables import table_of

TABLES = ("adult", "bank", "a9a", "letter", "isolet", "housing", "casp")
REGRESSION = ("housing", "casp")
TEST_ROWS = 10_000


def candidates(classifies, n_columns, seed):
    """Return a grid for each candidate: six of XGBoost, and three of each other family."""
    kinds = (
        (XGBClassifier, ExtraTreesClassifier, KNeighborsClassifier)
        if classifies
        else (XGBRegressor, ExtraTreesRegressor, KNeighborsRegressor)
    )
    share = min(1, 30 / n_columns)  # of the columns, so that a wide table takes no longer
    boosting = {
        "max_depth": randint(2, 8),
        "learning_rate": loguniform(0.05, 0.3),
        "subsample": uniform(0.6, 0.4),
        "colsample_bytree": uniform(0.4 * share, 0.6 * share),
    }
    forest = {"min_samples_leaf": randint(1, 10), "max_features": uniform(0.2 * share, 0.8 * share)}
    penalty = {"C" if classifies else "alpha": loguniform(0.01, 10)}
    families = [
        (kinds[0](n_estimators=80, max_bin=64, random_state=seed), boosting, 6),
        (kinds[1](60, random_state=seed), forest, 3),
        (kinds[2](weights="distance"), {"n_neighbors": randint(5, 60)}, 3),
        (LogisticRegression(max_iter=500) if classifies else Ridge(), penalty, 3),
    ]
    return [
        {"model": [model], **{f"model__{name}": [value] for name, value in params.items()}}
        for model, space, count in families
        for params in ParameterSampler(space, count, random_state=seed)
    ]


def losses(name, seed, n_rows):
    """Return the test losses of the winner and of the ensemble, and the number of its members."""
    X, y = table_of(Path(os.environ["SHMTUNE_TEST_DATA"]), name)
    X, classifies = X.toarray() if sparse.issparse(X) else X, name not in REGRESSION
    n_train = min(n_rows, len(y) * 2 // 3)
    X, X_test, y, y_test = train_test_split(
        X,
        y,
        train_size=n_train,
        test_size=min(TEST_ROWS, len(y) - n_train),
        stratify=y if classifies else None,
        random_state=seed,
    )
    grid = candidates(classifies, X.shape[1], seed)
    steps = [("fill", SimpleImputer()), ("scale", StandardScaler()), ("model", grid[0]["model"][0])]
    scoring = "neg_log_loss" if classifies else "neg_mean_squared_error"
    search = GridSearchCV(
        Pipeline(steps),
        grid,
        scoring=scoring,
        cv=3,
        n_jobs=1,
        progress=False,
        keep_predictions=True,
    )
    model, score = search.fit(X, y).ensemble(X, y), get_scorer(scoring)
    return -score(search, X_test, y_test), -score(model, X_test, y_test), len(model.weights)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=3)
    options, ratios = parser.parse_args(), []
    # A VotingClassifier averages XGBoost's single-precision probabilities in double precision.
    warnings.filterwarnings("ignore", "The y_prob values do not sum to one")
    print("| Table | Winner | Ensemble | Change | Seeds won | Members |\n|---|---|---|---|---|---|")
    for name in options.tables:
        runs = [losses(name, seed, options.rows) for seed in range(options.seeds)]
        single, blend, members = np.transpose(runs)
        ratios += list(blend / single)
        change = np.mean(blend / single) - 1
        print(
            f"| {name} | {single.mean():.4g} | {blend.mean():.4g} | {change:+.1%} "
            f"| {np.sum(blend < single)} of {len(runs)} | {members.mean():.1f} |",
            flush=True,
        )
    n_won = sum(ratio < 1 for ratio in ratios)
    print(f"| all | | | {np.mean(ratios) - 1:+.1%} | {n_won} of {len(ratios)} | |")


if __name__ == "__main__":
    sys.exit(main())
