"""Compiles the kernels of XGBoost's rules ahead of their use."""

from contextlib import suppress

import numpy as np

from shmtune.booster.errors import UnsupportedFit
from shmtune.booster.xgboost import probe, sampling
from shmtune.booster.xgboost.labels import read_labels
from shmtune.booster.xgboost.recipe import Recipe


def compile_kernels() -> None:
    """Compile or load every entry, by running the probes that between them call all."""
    for objective in ("binary:logistic", "count:poisson"):
        recipe = Recipe(objective, early_stopping_rounds=1)
        with suppress(UnsupportedFit):  # each search hears of it from its own probe
            probe.check(recipe, read_labels(recipe, np.arange(2), None, 2), categorical=True)
    sampling.finish_twist(np.zeros(sampling.WORDS + 1, np.int64))
