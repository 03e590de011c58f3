"""Random XGBoost searches inside wrappers beside scikit-learn with n_jobs=2, as a Markdown table.

Name a wrapper for its usual table, or WRAPPER:TABLE for another, such as `calibrated target:casp`.
Both sides run in fresh processes and refit. The public tables are read from the folder that
SHMTUNE_TEST_DATA names.
"""

import argparse
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

import numpy as np
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import Pipeline
from public_tables import table_of
from scipy.stats import loguniform, uniform
from sklearn import model_selection
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.utils import resample
from xgboost import XGBClassifier, XGBRegressor

import shmtune
from shmtune import cli
from shmtune.cli.bench.fresh_process import run_fresh
from shmtune.cli.search_spec import SearchSpec

# No two candidates share anything but bins.
SPACE = {
    "n_estimators": [100, 200, 300],
    "max_depth": [4, 6, 8],
    "learning_rate": loguniform(0.01, 0.3),
    "subsample": uniform(0.6, 0.4),
    "colsample_bytree": uniform(0.6, 0.4),
    "reg_lambda": loguniform(0.1, 10),
}
TOLERANCE = 1e-5  # on each split's score
HEADER = """\
| Wrapper | Table | scikit-learn | shmtune | Ratio | Peak memory, theirs / ours | Scores | Method |
|---|---|---|---|---|---|---|---|"""


def sampler(X, y):
    pipeline = Pipeline([("sample", SMOTE(random_state=0)), ("model", XGBClassifier())])
    return pipeline, "model", "neg_log_loss", np.nan_to_num(X, nan=-1), y


def target(X, y):
    wrapper = TransformedTargetRegressor(XGBRegressor(), func=np.log1p, inverse_func=np.expm1)
    return wrapper, "regressor", "r2", X, y


def outputs(X, y):
    """The first two columns become targets too."""
    targets = np.column_stack([y, X[:, :2]])
    return MultiOutputRegressor(XGBRegressor()), "estimator", "r2", X[:, 2:], targets


def classes(X, y):
    """A target of numbers is cut into five classes."""
    if y.dtype.kind == "f":
        y = np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))
    return OneVsRestClassifier(XGBClassifier()), "estimator", "neg_log_loss", X, y


def calibrated(X, y):
    return CalibratedClassifierCV(XGBClassifier()), "estimator", "neg_log_loss", X, y


def threshold(X, y):
    wrapper = model_selection.TunedThresholdClassifierCV(XGBClassifier())
    return wrapper, "estimator", "balanced_accuracy", X, y


WRAPPERS = {  # each with its usual table
    "sampler": (sampler, "adult"),
    "target": (target, "housing"),
    "outputs": (outputs, "casp"),
    "classes": (classes, "housing"),
    "calibrated": (calibrated, "adult"),
    "threshold": (threshold, "adult"),
}


def search_of(name, table, arguments):
    """Return the search and its data. The rows are shuffled, as some tables are sorted."""
    X, y = table_of(Path(os.environ["SHMTUNE_TEST_DATA"]), table)
    X, y = resample(X, y, replace=False, n_samples=min(arguments.rows, len(y)), random_state=0)
    estimator, inner, scoring, X, y = WRAPPERS[name][0](X, y)
    space = {f"{inner}__{each}": values for each, values in SPACE.items()}
    return SearchSpec(estimator, space, arguments.cv, scoring, arguments.candidates, True), X, y


def compare(name, table, arguments):
    search, X, y = search_of(name, table, arguments)
    run = run_fresh([(search.build(shmtune), X, y)])
    peer = run_fresh([(search.build(model_selection, n_jobs=2), X, y)])
    (ours,), (theirs,) = run.outcomes, peer.outcomes
    gap = np.abs(np.subtract(ours["scores"], theirs["scores"])).max()
    agree = gap <= TOLERANCE and ours["winner"] == theirs["winner"]
    cells = [
        *(name, table, f"{theirs['seconds']:.1f} s", f"{ours['seconds']:.1f} s"),
        f"{theirs['seconds'] / ours['seconds']:.1f}×",
        f"{peer.peak_pss / 1e9:.2f} / {run.peak_pss / 1e9:.2f} GB",
        ("within " if agree else "DIFFER by ") + f"{gap:.0e}" if gap else "equal",
        ", ".join(ours["methods"]),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return agree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("wanted", nargs="+", metavar="WRAPPER[:TABLE]", help=" ".join(WRAPPERS))
    add("--candidates", type=int, default=20)
    add("--cv", type=int, default=3)
    add("--rows", type=int, default=50_000, help="the most of each table")
    arguments = parser.parse_args()
    wanted = [each.partition(":")[::2] for each in arguments.wanted]
    if any(name not in WRAPPERS for name, _ in wanted):
        parser.error(f"name one of {', '.join(WRAPPERS)}")
    cli.main(["compile", "xgboost"])
    print(HEADER, flush=True)
    agree = [compare(name, table or WRAPPERS[name][1], arguments) for name, table in wanted]
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
