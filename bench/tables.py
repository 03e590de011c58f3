"""Classification tables for the benchmarks of model quality, each with held-out rows.

Defaults are chosen on the TUNING tables and reported on the others.
"""

import os
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from public_tables import table_of

TUNING = ("digits", "blurred", "housing", "casp")
REPORTED = ("isolet", "letter", "adult", "bank")
CLASSES = {"housing": 5, "casp": 2}  # their targets are cut at quantiles


def table(name):
    if name == "digits":
        return load_digits(return_X_y=True)
    if name == "blurred":
        return blurred_digits()
    X, y = table_of(Path(os.environ["SHMTUNE_TEST_DATA"]), name)
    if name in CLASSES:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, CLASSES[name] + 1)[1:-1]))
    return X, y


def blurred_digits(copies=9):
    """Many rows, few columns and classes that can be told apart: noisy 4 × 4 digits."""
    X, y = load_digits(return_X_y=True)
    coarse = np.tile(X.reshape(-1, 4, 2, 4, 2).sum(axis=(2, 4)).reshape(-1, 16), (copies, 1))
    return np.round(np.random.default_rng(0).normal(coarse, 3) / 4), np.tile(y, copies)


def held_out(name, seed):
    """X_train, X_test, y_train, y_test"""
    X, y = table(name)
    return train_test_split(X, y, test_size=0.25, stratify=y, random_state=seed)
