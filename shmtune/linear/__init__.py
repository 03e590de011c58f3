"""Linear models that many workers train at once, on one copy of the data and of the weights."""

from shmtune.linear.classifier import HogwildClassifier
from shmtune.linear.regressor import HogwildRegressor

__all__ = ["HogwildClassifier", "HogwildRegressor"]
