"""Trains linear models on many threads at once, with one copy of the data and the weights."""

from shmtune.linear.classifier import HogwildClassifier
from shmtune.linear.regressor import HogwildRegressor

__all__ = ["HogwildClassifier", "HogwildRegressor"]
