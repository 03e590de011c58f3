"""Compiles the kernels of LightGBM's rules ahead of their use. It does not need LightGBM."""

import numpy as np

from shmtune.booster.lightgbm import objectives
from shmtune.booster.lightgbm.binning import bin_rows
from shmtune.booster.lightgbm.bundles import Occupancy
from shmtune.booster.lightgbm.labels import Labels
from shmtune.booster.lightgbm.mappers import MAPPER, NO_BUNDLE, Mappers
from shmtune.booster.lightgbm.recipe import BINARY, L1, default_recipe
from shmtune.booster.lightgbm.tables import Table
from shmtune.booster.lightgbm.training import Training
from shmtune.records import no_progress


def compile_kernels() -> None:
    """Compile or load every entry, by a fit of one round on two rows."""
    recipe, y = default_recipe(), np.arange(2, dtype=np.float32)
    mappers = Mappers(np.array([(0, 2, 0, 0, 0, 0, NO_BUNDLE, 0)], MAPPER), np.array([0.5, np.inf]))
    tables = [Table(y[:, None])]
    binned = bin_rows(tables, mappers, recipe.bins, lambda n: np.zeros(n, np.uint8), no_progress)
    Training(recipe, Labels(L1, 1, y, None), binned.for_fit(0)).advance(1, no_progress, 1)
    objectives.predictions(BINARY, np.zeros((1, 2)))
    one = np.ones(1, np.int64)
    Occupancy(one[None], one, one, 2, 2).find_bundles(np.arange(1))
